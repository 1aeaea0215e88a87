//! PodGroups and queues, and the labels and annotations that steer placement.

pub mod homes;
mod queue;
pub mod steering;

use std::collections::BTreeMap;

pub use queue::{Guarantee, NodeGroups, Queue, QueueAffinity, QueueSpec, QueueStatus};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
pub use steering::Steering;

use crate::{
    core::{Condition, Key, Kind, Meta, Resources},
    crd::{Crd, schema},
};

/// The values of `schedulerName` that Sirdar answers to by default.
pub const SCHEDULER_NAMES: [&str; 2] = ["volcano", "sirdar"];
/// Pod annotation: its PodGroup, in the same namespace.
pub const GROUP_NAME: &str = "scheduling.k8s.io/group-name";
/// Pod annotation, else label: its role, the key into `minTaskMember`.
pub const TASK_SPEC: &str = "volcano.sh/task-spec";
/// Pod annotation: the queue of an automatic group.
pub const QUEUE_NAME: &str = "scheduling.volcano.sh/queue-name";
/// Annotation of a pod's owner: the minimum of its automatic group.
pub const GROUP_MIN_MEMBER: &str = "scheduling.volcano.sh/group-min-member";
/// Annotation that sets the minimum of a ReplicaSet's pods with chips, which is otherwise all of them.
pub const MIN_AVAILABLE: &str = "huawei.com/schedule_minAvailable";
/// Label of a PodGroup that the scheduler made for pods that named none.
pub const AUTOMATIC: &str = "sirdar/automatic";
/// Pod label: its name in a StatefulSet, which ends in its ordinal.
pub const STATEFUL_POD_NAME: &str = "statefulset.kubernetes.io/pod-name";
/// The queue that works without being created.
pub const DEFAULT_QUEUE: &str = "default";

const AUTOMATIC_PREFIX: &str = "podgroup-";
const API_GROUP: &str = "scheduling.volcano.sh";
const VERSION: &str = "v1beta1";
pub const POD_GROUP: Kind = Kind::namespaced(API_GROUP, VERSION, "PodGroup", "podgroups");
pub const QUEUE: Kind = Kind::cluster_wide(API_GROUP, VERSION, "Queue", "queues");

/// Pods that are bound together or not at all. It has no status subresource.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct PodGroup {
    pub metadata: Meta,
    pub spec: PodGroupSpec,
    pub status: PodGroupStatus,
}

crate::object!(PodGroup, POD_GROUP);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PodGroupSpec {
    pub min_member: u32,
    /// By role. Ignored if it sums to more than `min_member`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub min_task_member: BTreeMap<String, u32>,
    #[serde(skip_serializing_if = "Resources::is_empty")]
    pub min_resources: Resources,
    /// Empty means [`DEFAULT_QUEUE`].
    #[serde(skip_serializing_if = "String::is_empty")]
    pub queue: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub priority_class_name: String,
    /// Volcano's own topology features, which are read only to be refused by name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network_topology: Option<Box<Value>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sub_group_policy: Vec<Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PodGroupStatus {
    pub phase: GroupPhase,
    pub running: u32,
    pub succeeded: u32,
    pub failed: u32,
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum GroupPhase {
    /// Admitted to its queue.
    Inqueue,
    /// At least `minMember` members are bound.
    Running,
    /// Some members run, and the rest of the minimum cannot be placed.
    Unknown,
    Completed,
    /// Not admitted. Job controllers create no pods yet.
    #[default]
    #[serde(other)]
    Pending,
}

/// The types and reasons of a PodGroup's conditions.
pub mod condition {
    pub const SCHEDULED: &str = "Scheduled";
    /// Also the reason of a waiting pod's [`POD_SCHEDULED`] condition, for which autoscalers look.
    pub const UNSCHEDULABLE: &str = "Unschedulable";
    pub const POD_SCHEDULED: &str = "PodScheduled";

    pub const TASKS_READY: &str = "tasks in gang are ready to be scheduled";
    pub const NOT_ENOUGH_RESOURCES: &str = "NotEnoughResources";
    pub const NOT_ENOUGH_TASKS: &str = "NotEnoughTasks";
    pub const NOT_ENOUGH_PODS_OF_TASK: &str = "NotEnoughPodsOfTask";
    pub const ENQUEUE_FAILED: &str = "JobEnqueueFailed";
    pub const VALIDATE_FAILED: &str = "JobValidateFailed";
}

impl PodGroup {
    /// The group of an AscendJob or a Volcano Job.
    pub fn key_for_job(job: &Meta) -> Key {
        Key::new(&job.namespace, format!("{}-{}", job.name, job.uid))
    }

    /// The PodGroup that a pod names.
    pub fn named_by(pod: &Meta) -> Option<Key> {
        pod.annotations
            .get(GROUP_NAME)
            .filter(|name| !name.is_empty())
            .map(|name| Key::new(&pod.namespace, name))
    }

    /// The group of a pod: the one that it names, or else the automatic one of its controller or of itself.
    pub fn key_of(pod: &Meta) -> Key {
        Self::named_by(pod).unwrap_or_else(|| {
            Self::automatic_key(
                &pod.namespace,
                pod.controller().map_or(&pod.uid, |owner| &owner.uid),
            )
        })
    }

    /// The group of the pods that have this controller and name no other.
    pub fn automatic_key(namespace: &str, owner_uid: &str) -> Key {
        Key::new(namespace, format!("{AUTOMATIC_PREFIX}{owner_uid}"))
    }

    /// Whether a pod's group is an automatic one. Volcano writes the name of such a group on its pods.
    pub fn is_automatic_for(pod: &Meta) -> bool {
        let owner = pod.controller().map_or(&pod.uid, |owner| &owner.uid);
        let named = pod.annotations.get(GROUP_NAME).filter(|name| !name.is_empty());
        named.is_none_or(|name| name.strip_prefix(AUTOMATIC_PREFIX) == Some(owner))
    }

    pub fn queue(&self) -> &str {
        if self.spec.queue.is_empty() { DEFAULT_QUEUE } else { &self.spec.queue }
    }

    /// Whether its pods may be created.
    pub fn is_admitted(&self) -> bool {
        self.status.phase != GroupPhase::Pending
    }

    /// The condition that says why it waits.
    pub fn unschedulable(&self) -> Option<&Condition> {
        Condition::find(&self.status.conditions, condition::UNSCHEDULABLE)
            .filter(|found| found.is_true())
    }
}

/// A pod's role in its group; empty if it has none.
pub fn role(pod: &Meta) -> &str {
    pod.annotations.get(TASK_SPEC).or_else(|| pod.labels.get(TASK_SPEC)).unwrap_or_default()
}

pub fn crds() -> Vec<Value> {
    let count = || json!({"type": "integer", "format": "int32", "minimum": 0});
    let spec = schema::object(json!({
        "minMember": count(),
        "minTaskMember": schema::map(count()),
        "minResources": schema::resources(),
        "queue": schema::string(),
        "priorityClassName": schema::string(),
        "networkTopology": schema::open(),
        "subGroupPolicy": schema::list(schema::open()),
    }));
    let condition = schema::object(json!({
        "type": schema::string(),
        "status": schema::string(),
        "reason": schema::string(),
        "message": schema::string(),
        "transitionID": schema::string(),
        "lastTransitionTime": schema::time(),
    }));
    let status = schema::object(json!({
        "phase": schema::string(),
        "running": count(),
        "succeeded": count(),
        "failed": count(),
        "conditions": schema::list(condition),
    }));
    let pod_group =
        Crd::new(POD_GROUP, "Pods that are scheduled together or not at all.", spec, status)
            .short_names(&["pg"])
            .column("Status", "string", ".status.phase")
            .column("MinMember", "integer", ".spec.minMember")
            .column("Runnings", "integer", ".status.running")
            .column("Queue", "string", ".spec.queue");
    vec![pod_group.build(), queue::crd()]
}
