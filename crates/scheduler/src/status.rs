//! What must be written so that PodGroups, pods and queues say what the engine knows. Nothing, if they say it already.

use serde_json::{Value, json};
use sirdar_api::{
    core::{Condition, Key, Pod, Resources, Timestamp},
    group::{self, GroupPhase, PodGroup, PodGroupStatus, Queue, condition, homes},
};
use sirdar_placement::{Cause, Explanation, GroupStatus, Phase, QueueStatus};

use crate::{mirror::Record, read::group::Automatic};

/// A patch that is due.
#[derive(Debug)]
pub struct Write {
    pub patch: Value,
    /// It changes only the wording of a reason.
    pub is_cosmetic: bool,
}

pub fn group_patch(
    recorded: &PodGroup,
    status: &GroupStatus,
    record: &Record,
    now: Timestamp,
) -> Option<Write> {
    let status = group_status(status, &recorded.status.conditions, now);
    let mut patch = json!({"metadata": {"uid": recorded.metadata.uid}, "status": status});
    let mut is_cosmetic = without_messages(&status) == without_messages(&recorded.status);
    if let Some(homes) = record
        .homes
        .as_deref()
        .filter(|homes| recorded.metadata.annotations.get(homes::KEY) != Some(homes))
    {
        patch["metadata"]["annotations"] = json!({homes::KEY: homes});
        is_cosmetic = false;
    }
    if let Some(Automatic { spec, .. }) = &record.automatic
        && (spec.min_member, &spec.queue) != (recorded.spec.min_member, &recorded.spec.queue)
    {
        patch["spec"] = json!(spec);
        is_cosmetic = false;
    }
    (!is_cosmetic || status != recorded.status).then_some(Write { patch, is_cosmetic })
}

/// The PodGroup of an automatic group.
pub fn new_group(
    key: &Key,
    automatic: &Automatic,
    status: &GroupStatus,
    homes: Option<&str>,
    now: Timestamp,
) -> Value {
    json!({
        "apiVersion": group::POD_GROUP.api_version(),
        "kind": group::POD_GROUP.kind,
        "metadata": {
            "name": key.name,
            "labels": {group::AUTOMATIC: "true"},
            "annotations": homes.map(|homes| json!({homes::KEY: homes})),
            "ownerReferences": [automatic.owner],
        },
        "spec": automatic.spec,
        "status": group_status(status, &[], now),
    })
}

/// Marks a waiting pod as unschedulable. The patch fails if the pod has changed, so it cannot follow its Binding.
pub fn pod_patch(pod: &Pod, why: &Explanation, now: Timestamp) -> Option<Write> {
    // The API server keeps the condition of a gated pod.
    if pod.node().is_some()
        || pod.metadata.is_terminating()
        || !pod.spec.scheduling_gates.is_empty()
    {
        return None;
    }
    // The counts of nodes and the place in the queue change too often to be kept on every pod.
    let message = format!("{}. To unblock: {}.", why.summary, why.remedy);
    let earlier = &pod.status.conditions;
    let wanted =
        dated(condition::POD_SCHEDULED, false, condition::UNSCHEDULABLE, message, earlier, now);
    let recorded = Condition::find(earlier, condition::POD_SCHEDULED);
    (recorded != Some(&wanted)).then(|| Write {
        is_cosmetic: recorded.is_some_and(|recorded| recorded.reason == wanted.reason),
        patch: json!({"metadata": {"resourceVersion": pod.metadata.resource_version}, "status": {"conditions": [wanted]}}),
    })
}

/// The patch fails if the queue has changed, so it cannot reopen one that was just closed.
pub fn queue_patch(recorded: &Queue, status: &QueueStatus) -> Option<Value> {
    let wanted = group::QueueStatus {
        state: queue_state(Some(recorded), status).to_owned(),
        allocated: amounts(&status.allocated),
        pending: status.pending,
        inqueue: status.inqueue,
        running: status.running,
        unknown: status.unknown,
        completed: status.completed,
    };
    (wanted != recorded.status).then(|| {
        let mut patch = json!({"metadata": {"resourceVersion": recorded.metadata.resource_version}, "status": wanted});
        for (name, _) in recorded.status.allocated.iter().filter(|(name, _)| wanted.allocated.get(name).is_none()) {
            patch["status"]["allocated"][name] = Value::Null;
        }
        patch
    })
}

pub fn queue_state(recorded: Option<&Queue>, status: &QueueStatus) -> &'static str {
    match (recorded.is_none_or(Queue::is_open), status.inqueue + status.running + status.unknown) {
        (true, _) => Queue::OPEN,
        (false, 0) => Queue::CLOSED,
        (false, _) => Queue::CLOSING,
    }
}

pub fn amounts(resources: &sirdar_placement::Resources) -> Resources {
    resources.iter().filter(|(_, amount)| *amount > 0).cloned().collect()
}

pub fn phase(phase: Phase) -> GroupPhase {
    match phase {
        Phase::Pending => GroupPhase::Pending,
        Phase::Inqueue => GroupPhase::Inqueue,
        Phase::Running => GroupPhase::Running,
        Phase::Unknown => GroupPhase::Unknown,
        Phase::Completed => GroupPhase::Completed,
    }
}

/// The reason that Volcano and MindCluster give for such a wait.
pub fn reason(cause: Cause) -> &'static str {
    match cause {
        Cause::Invalid => condition::VALIDATE_FAILED,
        Cause::NoGroup | Cause::Queue | Cause::Quota => condition::ENQUEUE_FAILED,
        Cause::Members => condition::NOT_ENOUGH_TASKS,
        Cause::RoleMembers => condition::NOT_ENOUGH_PODS_OF_TASK,
        Cause::Nodes | Cause::Preempting => condition::NOT_ENOUGH_RESOURCES,
    }
}

fn group_status(status: &GroupStatus, earlier: &[Condition], now: Timestamp) -> PodGroupStatus {
    let scheduled = matches!(status.phase, Phase::Running | Phase::Completed).then(|| {
        dated(condition::SCHEDULED, true, condition::TASKS_READY, String::new(), earlier, now)
    });
    let waiting = (status.waiting.as_ref()).map(|why| {
        dated(condition::UNSCHEDULABLE, true, reason(why.cause), why.to_string(), earlier, now)
    });
    PodGroupStatus {
        phase: phase(status.phase),
        running: status.running,
        succeeded: status.succeeded,
        failed: status.failed,
        conditions: scheduled.into_iter().chain(waiting).collect(),
    }
}

/// A condition that keeps its earlier time for as long as its status does not change.
fn dated(
    kind: &str,
    holds: bool,
    reason: &str,
    message: String,
    earlier: &[Condition],
    now: Timestamp,
) -> Condition {
    let since = Condition::find(earlier, kind)
        .filter(|old| old.is_true() == holds)
        .and_then(|old| old.last_transition_time);
    Condition {
        kind: kind.to_owned(),
        status: if holds { "True" } else { "False" }.to_owned(),
        reason: reason.to_owned(),
        message,
        last_transition_time: since.or(Some(now)),
    }
}

fn without_messages(status: &PodGroupStatus) -> PodGroupStatus {
    let mut status = status.clone();
    status.conditions.iter_mut().for_each(|condition| condition.message.clear());
    status
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;

    fn waiting(summary: &str) -> GroupStatus {
        let why = Explanation {
            cause: Cause::Nodes,
            summary: summary.to_owned(),
            nodes: Vec::new(),
            nearest: None,
            place: None,
            remedy: "add a node".to_owned(),
        };
        GroupStatus { phase: Phase::Inqueue, waiting: Some(why), ..GroupStatus::default() }
    }

    #[test]
    fn a_group_is_written_only_when_something_changed() {
        let (then, later) = (Timestamp::UNIX_EPOCH, Timestamp::MAX);
        let patch =
            |group: &PodGroup, status, now| group_patch(group, &status, &Record::default(), now);
        let first = patch(&PodGroup::default(), waiting("no room"), then).unwrap();
        assert!(!first.is_cosmetic);
        let group = PodGroup::deserialize(&first.patch).unwrap();
        assert!(patch(&group, waiting("no room"), later).is_none());

        let reworded = patch(&group, waiting("still no room"), later).unwrap();
        assert!(reworded.is_cosmetic);
        assert_eq!(reworded.patch["status"]["conditions"][0]["lastTransitionTime"], json!(then));
        let running =
            patch(&group, GroupStatus { phase: Phase::Running, ..GroupStatus::default() }, then)
                .unwrap();
        assert_eq!(PodGroup::deserialize(&running.patch).unwrap().unschedulable(), None);
    }

    #[test]
    fn a_queue_drops_what_it_no_longer_holds_and_stays_closed() {
        let queue =
            json!({"status": {"state": "Closing", "allocated": {"cpu": "2"}, "running": 1}})
                .to_string();
        let patch =
            queue_patch(&serde_json::from_str(&queue).unwrap(), &QueueStatus::default()).unwrap();
        assert_eq!(
            (&patch["status"]["state"], &patch["status"]["allocated"]),
            (&json!("Closed"), &json!({"cpu": null}))
        );
    }
}
