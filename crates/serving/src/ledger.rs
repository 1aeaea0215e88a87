//! What is decided and stored before it is done, so that dying half way neither repeats nor forgets it.

use std::collections::BTreeSet;

use serde_json::json;
use sirdar_api::{
    core::{Meta, Pod, Timestamp, wire_time},
    recovery::{FAULT_SCHEDULING, FaultScheduling},
    serving::{Failure, INSTANCE_SET, Incident, Ledger},
};

use crate::{
    gang,
    model::{Fault, Instance, Role, Service, after, is_own_failure},
    spec,
    write::{Step, Write},
};

/// An instance that lasts this long between faults starts its back-off afresh.
const QUIET_SECONDS: i64 = 600;

pub fn record(service: &Service) -> Vec<Step> {
    // All roles end a rollout together, so that until then all can be rolled back together.
    let is_rolled_out = service.valid_roles().all(|role| !role.is_rolling() || role.is_settled());
    let mut steps = Vec::new();
    for role in service.valid_roles() {
        let mut ledger = role.ledger.clone();
        ledger.rolling = role.is_rolling() && !is_rolled_out;
        ledger.stable.take_if(|_| is_rolled_out);
        ledger.vacant = vacancies(role);
        ledger.unplaced_since = gang::strands_others(service, role)
            .then(|| ledger.unplaced_since.unwrap_or(wire_time(service.snapshot.now)));
        record_faults(&mut ledger, role, service.snapshot.now);
        forget_retired_keys(&mut ledger, service, role);
        if ledger != role.ledger {
            let patch = json!({"metadata": {"annotations": {Ledger::ANNOTATION: ledger.write()}}});
            let writes = vec![Write::patch(INSTANCE_SET, &role.set.metadata, patch)];
            steps.push(Step { role: Some(role.name.to_owned()), writes });
        }
    }
    steps
}

fn record_faults(ledger: &mut Ledger, role: &Role, now: Timestamp) {
    ledger.incidents.retain(|index, _| role.is_wanted(*index));
    for (index, instance) in role.instances.iter().filter(|(index, _)| role.is_wanted(**index)) {
        let Some(Fault::New { cause, pod }) = instance.fault else { continue };
        let earlier = ledger.incidents.get(index).filter(|it| it.revision == instance.revision());
        let began = instance.meta().creation_timestamp.unwrap_or(now);
        let recent = earlier.filter(|_| now < after(began, QUIET_SECONDS));
        let incident = Incident {
            failure: failure(instance, cause, pod, now),
            workload: instance.meta().uid.clone(),
            revision: instance.revision().to_owned(),
            force: pod.or(instance.pods.first().copied()).and_then(forced_controller),
            retries: earlier
                .map_or(0, |it| it.retries)
                .saturating_add(is_own_failure(cause).into()),
            streak: recent.map_or(0, |it| it.streak.saturating_add(1)),
        };
        ledger.incidents.insert(*index, incident);
        ledger.restarts = ledger.restarts.saturating_add(1);
    }
}

fn failure(instance: &Instance, cause: &str, pod: Option<&Pod>, now: Timestamp) -> Failure {
    Failure {
        at: wire_time(now),
        instance: instance.meta().name.clone(),
        // Anybody who may annotate a pod chooses this text.
        cause: cause[..cause.floor_char_boundary(64)].to_owned(),
        pod: pod.map(|pod| pod.metadata.name.clone()).unwrap_or_default(),
        node: pod.and_then(Pod::node).unwrap_or_default().to_owned(),
    }
}

fn forced_controller(pod: &Pod) -> Option<String> {
    let mode = FaultScheduling::parse(pod.metadata.labels.get(FAULT_SCHEDULING));
    let controller =
        pod.metadata.controller().filter(|_| mode == FaultScheduling::ExternalForce)?;
    Some(controller.uid.clone())
}

/// The indexes to skip. Where no host name depends on an index, a scale-down keeps the ready instances, whichever they
/// are; the gaps close again as instances are added or replaced.
fn vacancies(role: &Role) -> BTreeSet<u32> {
    if role.set.spec.gang_instances > 0 {
        return BTreeSet::new();
    }
    let mut members: BTreeSet<u32> = role.members.iter().copied().collect();
    let mut swap = |old: &u32, new: u32| members.remove(old) && members.insert(new);
    let is_ready = |index: &u32| role.instances.get(index).is_some_and(Instance::is_ready);
    let is_empty = |index: &u32| !role.instances.contains_key(index);

    let mut spare = role
        .instances
        .keys()
        .filter(|index| !role.is_member(**index) && is_ready(index))
        .peekable();
    let is_free = !spec::has_instance_services(&role.set.spec, role.spec.version.kind);
    if is_free && !role.is_rolling() && spare.peek().is_some() {
        for (unready, ready) in
            role.members.iter().rev().filter(|index| !is_ready(index)).zip(spare)
        {
            swap(unready, *ready);
        }
    } else {
        let missing = role
            .members
            .iter()
            .rev()
            .filter(|index| is_empty(index) && !role.ledger.incidents.contains_key(index));
        for (high, low) in missing.zip(role.ledger.vacant.iter().filter(|index| is_empty(index))) {
            if low < high {
                swap(high, *low);
            }
        }
    }
    (0..members.last().copied().unwrap_or(0)).filter(|index| !members.contains(index)).collect()
}

fn forget_retired_keys(ledger: &mut Ledger, service: &Service, role: &Role) {
    let is_own =
        |child: &&Meta| child.controller().is_some_and(|owner| owner.uid == role.set.metadata.uid);
    let children =
        || service.snapshot.children.iter().map(|(_, child)| &child.metadata).filter(is_own);
    let (own, retired) = (&role.set.metadata, &mut ledger.retired);
    (retired.labels).retain(|key| {
        !own.labels.contains_key(key) && children().any(|child| child.labels.contains_key(key))
    });
    (retired.annotations).retain(|key| {
        !own.annotations.contains_key(key)
            && children().any(|child| child.annotations.contains_key(key))
    });
}
