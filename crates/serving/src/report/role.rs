//! The status of one role: how it is, and what would unblock it.

use sirdar_api::{
    core::{Condition, Kind, Pod},
    group::condition::POD_SCHEDULED,
    recovery::FAULT_RETRY_TIMES,
    serving::{
        Detail, INSTANCE_SET, InstanceState, InstanceStatus, Phase, RolloutState, ScalingPolicy,
        ScalingStatus, Status, condition,
        names::{self, label},
        reason,
    },
};

use super::{Draft, Refusal, has_served, new_condition};
use crate::{
    gang,
    model::{Fault, Instance, Role, Service},
    moves::Moves,
    pods,
};

const INSTANCES_LISTED: usize = 8;
const NO_SNAPSHOTS: &str = "container snapshots are not supported, so its pods start normally";

pub fn draft<'a>(
    service: &Service,
    role: &Role<'a>,
    moves: &Moves,
    refusals: &[Refusal],
) -> Draft<'a> {
    let previous = &role.set.status;
    let refusals: Vec<_> =
        refusals.iter().filter(|it| it.role.as_deref() == Some(role.name)).collect();
    let mut instances: Vec<_> =
        role.wanted().filter_map(|index| unready(service, role, moves, index)).collect();
    // Those that need somebody come first.
    instances.sort_by_key(|it| {
        !matches!(it.state, InstanceState::Exhausted | InstanceState::Unschedulable)
    });
    instances.truncate(INSTANCES_LISTED);
    let failures = role.ledger.incidents.values().map(|incident| &incident.failure);
    let detail = Detail {
        waiting_for: moves.waits.values().next().map(|name| (*name).to_owned()),
        rollout: rollout(service, role),
        restarts: role.ledger.restarts,
        // The cause outlives its instance, in the status itself.
        last_failure: previous
            .detail
            .last_failure
            .iter()
            .chain(failures)
            .max_by_key(|it| it.at)
            .cloned(),
        instances,
    };
    let mut selector =
        format!("{}={},{}={}", label::SERVICE, service.name(), label::ROLE, role.name);
    if pods::has_leads(role) {
        selector += &format!(",{}=true", label::LEAD);
    }
    let mut status = Status {
        replicas: role.replicas,
        ready_replicas: role.ready(),
        updated_replicas: role.updated(),
        phase: phase(role, &detail),
        message: message(service, role, &detail),
        detail,
        label_selector: selector,
        scaling_resource_status: role
            .set
            .spec
            .scaling_policy
            .as_ref()
            .map(|it| scaling(service, role, it, &refusals)),
        ..Status::default()
    };
    if [&role.set.spec.metadata.labels, &role.set.metadata.labels]
        .iter()
        .any(|it| it.get(label::SNAPSHOT) == Some("true"))
    {
        status.conditions.push(new_condition(
            condition::SNAPSHOT,
            false,
            reason::NOT_SUPPORTED,
            NO_SNAPSHOTS,
        ));
        if status.message.is_empty() {
            status.message = NO_SNAPSHOTS.to_owned();
        }
    }
    let trouble = role
        .invalid
        .clone()
        .map(|why| (reason::INVALID, why))
        .or(refusals.first().map(|it| it.trouble()));
    Draft { kind: INSTANCE_SET, object: &role.set.metadata, previous, status, trouble }
}

fn rollout(service: &Service, role: &Role) -> Option<RolloutState> {
    if !role.is_rolling() || role.is_settled() {
        return None;
    }
    Some(if role.is_rolling_back && role.done() == role.replicas {
        RolloutState::RolledBack
    } else if service.rollout.paused {
        RolloutState::Paused
    } else if service.stalled.is_some() {
        RolloutState::Stalled
    } else if role.is_rolling_back {
        RolloutState::RollingBack
    } else {
        RolloutState::Progressing
    })
}

fn phase(role: &Role, detail: &Detail) -> Phase {
    let available = role.available();
    let is_moving =
        matches!(detail.rollout, Some(RolloutState::Progressing | RolloutState::RollingBack));
    let is_in_budget =
        is_moving && available.saturating_add(role.limits.unavailable) >= role.replicas;
    if role.replicas == 0 {
        Phase::Stopped
    } else if role.is_settled() {
        Phase::Ready
    } else if available >= gang::share(role).max(1) {
        if available >= role.replicas || is_in_budget { Phase::Updating } else { Phase::Degraded }
    } else if has_served(&role.set.status) || !role.ledger.incidents.is_empty() {
        Phase::Down
    } else if role.instances.is_empty() && detail.waiting_for.is_some() {
        Phase::Waiting
    } else {
        Phase::Starting
    }
}

fn message(service: &Service, role: &Role, detail: &Detail) -> String {
    let progress = format!("{} of {} instances updated", role.updated(), role.replicas);
    let rollout = detail.rollout.map(|state| match state {
        RolloutState::Progressing => progress,
        RolloutState::Paused => format!("rollout paused with {progress}"),
        RolloutState::Stalled => format!(
            "rollout stalled because the new version of {} has not become ready (correct it, or set rollout.rollback)",
            service.stalled.unwrap_or_default()
        ),
        RolloutState::RollingBack => format!("{} of {} instances rolled back", role.done(), role.replicas),
        RolloutState::RolledBack => "rolled back; the spec is not in effect while rollout.rollback is set".to_owned(),
    });
    let cause = match (detail.instances.first(), &detail.waiting_for) {
        (Some(first), _) if first.state != InstanceState::Waiting => {
            Some(format!("{}: {}", first.name, first.message))
        }
        (_, other) => other.as_ref().map(|other| format!("waiting for {other}")),
    };
    rollout.into_iter().chain(cause).collect::<Vec<_>>().join("; ")
}

/// Why the instance at an index does not serve, or needs attention.
fn unready(service: &Service, role: &Role, moves: &Moves, index: u32) -> Option<InstanceStatus> {
    let (state, mut message) = match role.instances.get(&index) {
        Some(instance) => existing(instance)?,
        None => missing(service, role, moves, index),
    };
    if state == InstanceState::Unschedulable && !role.is_member(index) {
        message += " (it is the rollout's extra instance; with no chips to spare, set rollout.maxSurge to 0)";
    }
    Some(InstanceStatus { name: names::workload(service.name(), role.name, index), state, message })
}

fn existing(instance: &Instance) -> Option<(InstanceState, String)> {
    if let Some(Fault::Exhausted { pod, allowed }) = instance.fault {
        let pod = &pod.metadata.name;
        let message = format!(
            "pod {pod} failed, and no rebuild is left ({FAULT_RETRY_TIMES} is {allowed}); \
             delete the workload to try once more"
        );
        return Some((InstanceState::Exhausted, message));
    }
    if instance.is_ready() {
        return None;
    }
    let unplaced = |pod: &Pod| {
        let scheduled = Condition::find(&pod.status.conditions, POD_SCHEDULED)?;
        (pod.node().is_none() && !scheduled.is_true()).then(|| scheduled.message.clone())
    };
    if let Some(why) = instance.crew().find_map(unplaced) {
        return Some((InstanceState::Unschedulable, why));
    }
    let (ready, wanted) =
        (instance.workload.status.ready_replicas, instance.workload.spec.replicas);
    let stuck = instance.crew().find_map(hold_up).unwrap_or_default();
    Some((InstanceState::Starting, format!("{ready} of {wanted} pods ready{stuck}")))
}

fn hold_up(pod: &Pod) -> Option<String> {
    if pod.node().is_none() {
        return Some(format!(
            ", {} is waiting for scheduler {}",
            pod.metadata.name, pod.spec.scheduler_name
        ));
    }
    let containers =
        pod.status.init_container_statuses.iter().chain(&pod.status.container_statuses);
    let mut waiting =
        containers.filter_map(|it| Some((&it.name, &it.state.waiting.as_ref()?.reason)));
    let (name, why) = waiting
        .find(|(_, why)| !matches!(why.as_str(), "ContainerCreating" | "PodInitializing"))?;
    Some(format!(", container {name} of {} in {why}", pod.metadata.name))
}

fn missing(service: &Service, role: &Role, moves: &Moves, index: u32) -> (InstanceState, String) {
    let back_off = role.back_off_ends(index, service.blueprint(role, index));
    if let Some(other) = moves.waits.get(&index) {
        (InstanceState::Waiting, format!("waiting for {other}"))
    } else if let Some(old) = role.draining.get(&index) {
        (InstanceState::Draining, format!("waiting for the old {} to go", old.name))
    } else if let Some(end) = back_off.filter(|end| *end > service.snapshot.now) {
        (InstanceState::BackingOff, format!("it keeps failing; the next try is at {end}"))
    } else {
        (InstanceState::Starting, "not created yet".to_owned())
    }
}

fn scaling(
    service: &Service,
    role: &Role,
    policy: &ScalingPolicy,
    refusals: &[&Refusal],
) -> ScalingStatus {
    let name = names::autoscaler(service.name(), role.name);
    let exists =
        service.snapshot.children_of_kind(Kind::AUTOSCALER).any(|it| it.metadata.name == name);
    let problem = match refusals.iter().find(|refusal| refusal.kind == Kind::AUTOSCALER) {
        _ if policy.kind != ScalingPolicy::HPA => {
            Some(format!("type {:?} is unknown; use HPA", policy.kind))
        }
        Some(refusal) => Some(refusal.message.clone()),
        None => (!exists).then(|| "HPA not created yet".to_owned()),
    };
    let ready = problem.is_none();
    let message = problem.unwrap_or_else(|| "HPA created successfully".to_owned());
    ScalingStatus { kind: policy.kind.clone(), name, ready, message }
}
