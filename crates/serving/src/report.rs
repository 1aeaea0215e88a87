//! Statuses, and the Events that their changes amount to.

mod role;

use sirdar_api::{
    core::{Condition, Kind, Meta, Timestamp, wire_time},
    serving::{
        Detail, INFER_SERVICE, INSTANCE_SET, InstanceState, Phase, RoleStatus, RolloutState,
        Status, condition, reason,
    },
};
use sirdar_cluster::Severity;

use crate::{model::Service, moves};

/// The status that an object should have.
#[derive(Clone, Debug)]
pub struct Report {
    pub kind: Kind,
    pub name: String,
    pub uid: String,
    pub status: Status,
}

/// A write that the API server would not make.
#[derive(Clone, Debug)]
pub struct Refusal {
    pub role: Option<String>,
    pub kind: Kind,
    pub message: String,
}

/// A status in the making: all but its conditions.
pub struct Draft<'a> {
    pub kind: Kind,
    pub object: &'a Meta,
    pub previous: &'a Status,
    /// Its phase takes no account of `trouble`.
    pub status: Status,
    /// A reason and a message, if the spec is invalid or a write was refused.
    pub trouble: Option<(&'static str, String)>,
}

pub fn service(service: &Service, refusals: &[Refusal]) -> Vec<Report> {
    let now = service.snapshot.now;
    let (mut reports, mut roles, mut health, mut troubles) =
        (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for (role, moves) in service.roles.iter().zip(moves::decide(service)) {
        let draft = role::draft(service, role, &moves, refusals);
        health.push(draft.status.phase);
        troubles.extend(
            draft.trouble.clone().map(|(reason, why)| (reason, format!("{}: {why}", role.name))),
        );
        let report = draft.finish(now);
        let Status { replicas, ready_replicas, updated_replicas, phase, message, detail, .. } =
            report.status.clone();
        let (name, priority) = (role.name.to_owned(), role.priority);
        roles.push(RoleStatus {
            name,
            priority,
            replicas,
            ready_replicas,
            updated_replicas,
            phase,
            message,
            detail,
        });
        reports.push(report);
    }
    let Some(parent) = service.parent else { return reports };
    for (name, priority) in &service.absent {
        let message = "its InstanceSet does not exist yet".to_owned();
        roles.push(RoleStatus {
            name: (*name).to_owned(),
            priority: *priority,
            message,
            ..Default::default()
        });
        health.push(Phase::Starting);
    }

    let is_serving = !health.is_empty()
        && health.iter().all(|phase| is_serving(*phase) || *phase == Phase::Stopped);
    let phase = overall(&health, is_serving, &parent.status);
    let cause = roles.iter().zip(&health).filter(|(role, _)| !role.message.is_empty());
    // The role to blame is the worst off, and then one that waits for no other.
    let cause =
        cause.min_by_key(|(role, phase)| (gravity(**phase), role.detail.waiting_for.is_some()));
    let message =
        cause.map(|(role, _)| format!("{}: {}", role.name, role.message)).unwrap_or_default();
    let detail = summary(roles.iter().map(|role| &role.detail));
    roles.sort_by_key(|role| role.priority);
    let status = Status {
        replicas: parent.spec.roles.len() as u32,
        ready_replicas: service.valid_roles().filter(|role| role.is_settled()).count() as u32,
        updated_replicas: service
            .valid_roles()
            .filter(|role| role.updated() == role.replicas)
            .count() as u32,
        phase,
        message,
        detail,
        roles,
        ..Status::default()
    };
    let trouble = (service.invalid.clone().map(|why| (reason::INVALID, why)))
        .or_else(|| refusals.iter().find(|refusal| refusal.role.is_none()).map(Refusal::trouble))
        .or(troubles.into_iter().next());
    let draft = Draft {
        kind: INFER_SERVICE,
        object: &parent.metadata,
        previous: &parent.status,
        status,
        trouble,
    };
    reports.push(draft.finish(now));
    reports
}

impl Refusal {
    pub fn trouble(&self) -> (&'static str, String) {
        let reason = match self.kind {
            Kind::SERVICE => reason::SERVICE_ERROR,
            Kind::AUTOSCALER => reason::SCALING_ERROR,
            _ => reason::WRITE_ERROR,
        };
        (reason, self.message.clone())
    }
}

pub fn is_serving(phase: Phase) -> bool {
    matches!(phase, Phase::Ready | Phase::Updating | Phase::Degraded)
}

/// Orders phases from the worst.
pub fn gravity(phase: Phase) -> Option<usize> {
    use Phase::*;
    [Invalid, Down, Starting, Waiting, Degraded, Updating, Ready, Stopped]
        .iter()
        .position(|it| *it == phase)
}

/// The phase of a whole, from those of its parts.
pub fn overall(parts: &[Phase], serves: bool, previous: &Status) -> Phase {
    let all = |allowed: &[Phase]| parts.iter().all(|part| allowed.contains(part));
    if !parts.is_empty() && all(&[Phase::Stopped]) {
        Phase::Stopped
    } else if !serves {
        if has_served(previous) || parts.contains(&Phase::Down) {
            Phase::Down
        } else {
            Phase::Starting
        }
    } else if all(&[Phase::Ready, Phase::Stopped]) {
        Phase::Ready
    } else if all(&[Phase::Ready, Phase::Stopped, Phase::Updating]) {
        Phase::Updating
    } else {
        Phase::Degraded
    }
}

/// The phase of a finished status as it would be if its spec were valid.
pub fn health(status: &Status) -> Phase {
    let available = Condition::find(&status.conditions, condition::AVAILABLE);
    let reason = available.map(|it| serde_json::Value::from(it.reason.as_str()));
    reason.and_then(|reason| serde_json::from_value(reason).ok()).unwrap_or(status.phase)
}

fn has_served(previous: &Status) -> bool {
    is_serving(health(previous)) || health(previous) == Phase::Down
}

pub fn summary<'a>(parts: impl Iterator<Item = &'a Detail> + Clone) -> Detail {
    Detail {
        rollout: parts.clone().filter_map(|part| part.rollout).max(),
        restarts: parts.clone().fold(0, |sum, part| sum.saturating_add(part.restarts)),
        last_failure: parts
            .filter_map(|part| part.last_failure.as_ref())
            .max_by_key(|it| it.at)
            .cloned(),
        ..Detail::default()
    }
}

impl Draft<'_> {
    pub fn finish(self, now: Timestamp) -> Report {
        let Self { kind, object, previous, mut status, trouble } = self;
        let invalid = trouble.as_ref().filter(|(reason, _)| *reason == reason::INVALID);
        let (all_ready, parts, counted) = match kind {
            INSTANCE_SET => (reason::WORKLOADS_READY, "WorkLoad", INFER_SERVICE.kind),
            INFER_SERVICE => (reason::INSTANCE_SETS_READY, INSTANCE_SET.kind, INSTANCE_SET.kind),
            _ => (reason::SERVICES_READY, INFER_SERVICE.kind, INFER_SERVICE.kind),
        };
        let Status { replicas, ready_replicas: ready, updated_replicas: updated, phase, .. } =
            status;
        let ready = if let Some((reason, why)) = invalid {
            new_condition(condition::READY, false, reason, why)
        } else if ready < replicas {
            let message = format!("{ready} of {replicas} {counted} replicas are ready");
            new_condition(condition::READY, false, reason::NOT_READY, &message)
        } else if updated < replicas {
            let message = format!("{updated} of {replicas} instances are of the current spec");
            new_condition(condition::READY, false, reason::NOT_UPDATED, &message)
        } else {
            new_condition(
                condition::READY,
                true,
                all_ready,
                &format!("All {parts} replicas are ready"),
            )
        };
        let available =
            new_condition(condition::AVAILABLE, is_serving(phase), &phase.to_string(), "");
        status.conditions.splice(0..0, [ready, available]);
        if invalid.is_some() {
            status.phase = Phase::Invalid;
        }
        if let Some((reason, why)) = trouble {
            status.conditions.push(new_condition(condition::RECONCILED, false, reason, &why));
            status.message = why;
        }
        for condition in &mut status.conditions {
            let before = Condition::find(&previous.conditions, &condition.kind);
            let since = before
                .filter(|it| it.status == condition.status)
                .and_then(|it| it.last_transition_time);
            condition.last_transition_time = since.or(Some(wire_time(now)));
        }
        status.observed_generation = object.generation;
        Report { kind, name: object.name.clone(), uid: object.uid.clone(), status }
    }
}

fn new_condition(kind: &str, holds: bool, reason: &str, message: &str) -> Condition {
    Condition {
        kind: kind.to_owned(),
        status: if holds { "True" } else { "False" }.to_owned(),
        reason: reason.to_owned(),
        message: message.to_owned(),
        last_transition_time: None,
    }
}

/// What is news in a status: a severity, a reason and a message each.
pub fn events<'a>(old: &Status, new: &'a Status) -> Vec<(Severity, &'a str, String)> {
    let mut events = Vec::new();
    for kind in [condition::RECONCILED, condition::SNAPSHOT] {
        let said = Condition::find(&old.conditions, kind).map(|it| &it.message);
        if let Some(now) =
            Condition::find(&new.conditions, kind).filter(|it| Some(&it.message) != said)
        {
            events.push((Severity::Warning, now.reason.as_str(), now.message.clone()));
        }
    }
    let (before, after) = (&old.detail, &new.detail);
    if let Some(failure) = after.last_failure.as_ref().filter(|_| after.restarts > before.restarts)
    {
        events.push((
            Severity::Warning,
            reason::REBUILT,
            format!("{failure} (rebuild {})", after.restarts),
        ));
    }
    for instance in after.instances.iter().filter(|it| it.state == InstanceState::Exhausted) {
        if !before.instances.contains(instance) {
            events.push((
                Severity::Warning,
                reason::EXHAUSTED,
                format!("{}: {}", instance.name, instance.message),
            ));
        }
    }
    if after.rollout != before.rollout {
        let severity = if after.rollout == Some(RolloutState::Stalled) {
            Severity::Warning
        } else {
            Severity::Normal
        };
        let state = after.rollout.map_or("Finished".to_owned(), |state| state.to_string());
        events.push((
            severity,
            reason::ROLLOUT,
            format!("{state} at generation {}", new.observed_generation),
        ));
    }
    events
}
