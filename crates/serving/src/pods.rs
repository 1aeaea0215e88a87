//! The few things that are done to pods directly.

use sirdar_api::{
    core::{Kind, Pod, Timestamp},
    recovery::{FAULT_SCHEDULING, FaultScheduling},
    serving::{names::label, reason},
};

use crate::{
    model::{Instance, Role, Service, after, place_of},
    write::Write,
};

/// The value of `fault-scheduling` by which a pod opts out. An absent label does not.
const OFF: &str = "off";
const NODE_TAINTS: [&str; 2] = ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"];

/// Each pod that is to be deleted by force, with when, and the writes that do it.
pub fn doomed(service: &Service) -> Vec<(Timestamp, Vec<Write>)> {
    let snapshot = service.snapshot;
    // Forcing it again would change nothing: a finalizer keeps it, or the watch has yet to show it gone.
    let can_be_forced = |pod: &&Pod| match pod.metadata.deletion_grace_period_seconds {
        Some(grace) => grace > 0,
        None => !snapshot.is_leaving(&pod.metadata),
    };
    let strays = service.strays.iter().copied().filter(can_be_forced);
    let overstaying = strays
        .filter_map(|pod| Some((stray_deadline(service, pod)?, vec![Write::kill(&pod.metadata)])));
    let stranded = snapshot.pods.iter().map(|pod| &**pod).filter(can_be_forced).filter_map(|pod| {
        let (node, since) = snapshot.lost_nodes.get_key_value(pod.node()?)?;
        let patience = patience(service, pod)?;
        let message = format!("deleted by force: node {node} has not been ready for {patience} s");
        let warning = Write::warn(Kind::POD, &pod.metadata, reason::NODE_LOST, message);
        Some((after(*since, patience), vec![Write::kill(&pod.metadata), warning]))
    });
    overstaying.chain(stranded).collect()
}

fn role_of<'s, 'a>(service: &'s Service<'a>, pod: &Pod) -> Option<(&'s Role<'a>, u32)> {
    let (name, index) = place_of(&pod.metadata)?;
    Some((service.roles.iter().find(|role| role.name == name)?, index))
}

/// When a pod whose workload is gone has had its time. The time is the pod's own, so a restart does not reset it.
fn stray_deadline(service: &Service, pod: &Pod) -> Option<Timestamp> {
    let forced = role_of(service, pod)
        .and_then(|(role, index)| role.ledger.incidents.get(&index)?.force.as_ref());
    if forced.is_some() && forced == pod.metadata.controller().map(|owner| &owner.uid) {
        return Some(service.snapshot.now);
    }
    let mode = FaultScheduling::parse(pod.metadata.labels.get(FAULT_SCHEDULING));
    let is_ours_to_end =
        matches!(mode, FaultScheduling::ExternalForce | FaultScheduling::ExternalGrace);
    pod.metadata.deletion_timestamp.filter(|_| is_ours_to_end)
}

/// How many seconds a pod stays on a node that is not ready; `None` is for ever.
///
/// Tolerations are read from the role's template, since admission gives every pod some that nobody asked for.
fn patience(service: &Service, pod: &Pod) -> Option<i64> {
    if pod.metadata.labels.get(FAULT_SCHEDULING) == Some(OFF) {
        return None;
    }
    let template = role_of(service, pod)
        .map(|(role, index)| &service.blueprint(role, index).shape.template.spec);
    let tolerated = template.into_iter().flat_map(|spec| &spec.tolerations).filter(|toleration| {
        matches!(toleration.effect.as_deref(), None | Some("" | "NoExecute"))
            && toleration
                .key
                .as_deref()
                .is_none_or(|key| key.is_empty() || NODE_TAINTS.contains(&key))
    });
    let seconds: Option<Vec<_>> =
        tolerated.map(|toleration| toleration.toleration_seconds).collect();
    let default = i64::try_from(service.snapshot.node_lost_after.as_secs()).ok();
    seconds?.into_iter().max().or(default)
}

/// Whether the role's selector needs [`label::LEAD`] to count instances.
pub fn has_leads(role: &Role) -> bool {
    role.spec.pods() > 1
        || role.instances.values().any(|instance| instance.workload.spec.replicas > 1)
}

/// Once all of an instance's pods exist: notes which they are, if they are a gang, and names one of them its lead.
pub fn labels(instance: &Instance, is_gang: bool, has_lead: bool) -> Vec<Write> {
    let mut writes = Vec::new();
    if !instance.is_complete() || instance.pods.is_empty() {
        return writes;
    }
    if is_gang && !instance.meta().labels.contains_key(label::FORMED) {
        writes.push(Write::label(
            instance.kind.kind(),
            instance.meta(),
            label::FORMED,
            &instance.fingerprint(),
        ));
    }
    if has_lead && instance.crew().all(|pod| !pod.metadata.labels.contains_key(label::LEAD)) {
        let first =
            instance.crew().map(|pod| &pod.metadata).min_by_key(|pod| (pod.name.len(), &pod.name));
        writes.extend(first.map(|pod| Write::label(Kind::POD, pod, label::LEAD, "true")));
    }
    writes
}
