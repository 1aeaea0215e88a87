//! Queues: shares of the cluster.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::QUEUE;
use crate::{
    core::{Meta, Resources},
    crd::{Crd, schema},
};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Queue {
    pub metadata: Meta,
    pub spec: QueueSpec,
    pub status: QueueStatus,
}

crate::object!(Queue, QUEUE);

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct QueueSpec {
    /// Its share under contention; 1 if absent.
    pub weight: Option<u32>,
    /// A ceiling for each resource listed.
    pub capability: Resources,
    /// An explicit share, in place of the weight.
    pub deserved: Resources,
    pub guarantee: Guarantee,
    /// Whether others may take back what it has borrowed; true if absent.
    pub reclaimable: Option<bool>,
    pub priority: i32,
    /// Empty means [`Queue::ROOT`].
    pub parent: String,
    /// [`Queue::FIFO`] stops at a blocked group; anything else passes over it.
    pub dequeue_strategy: String,
    pub affinity: QueueAffinity,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Guarantee {
    /// Never lent to other queues.
    pub resource: Resources,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct QueueAffinity {
    pub node_group_affinity: NodeGroups,
    pub node_group_anti_affinity: NodeGroups,
}

/// Values of the node label [`Queue::NODE_GROUP`].
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct NodeGroups {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    pub required: Vec<String>,
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
    pub preferred: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct QueueStatus {
    pub state: String,
    pub allocated: Resources,
    /// This and the following count groups by phase.
    pub pending: u32,
    pub inqueue: u32,
    pub running: u32,
    pub unknown: u32,
    pub completed: u32,
}

impl Queue {
    pub const ROOT: &str = "root";
    pub const FIFO: &str = "fifo";
    pub const OPEN: &str = "Open";
    /// Closed, with groups that have yet to finish.
    pub const CLOSING: &str = "Closing";
    pub const CLOSED: &str = "Closed";
    pub const NODE_GROUP: &str = "volcano.sh/nodegroup-name";
    /// Annotation: what the queue's groups may evict. `priority`: pods of lower priority in the queue. `reclaim`: pods of
    /// queues that are above their share. `on`: both.
    pub const PREEMPTION: &str = "sirdar/preemption";

    /// Whether it admits groups. It is closed by setting `status.state`.
    pub fn is_open(&self) -> bool {
        !matches!(self.status.state.as_str(), Self::CLOSING | Self::CLOSED)
    }

    pub fn preempts(&self) -> bool {
        matches!(self.metadata.annotations.get(Self::PREEMPTION), Some("on" | "true" | "priority"))
    }

    pub fn reclaims(&self) -> bool {
        matches!(self.metadata.annotations.get(Self::PREEMPTION), Some("on" | "true" | "reclaim"))
    }
}

pub(super) fn crd() -> Value {
    let groups = schema::object(json!({
        "requiredDuringSchedulingIgnoredDuringExecution": schema::list(schema::string()),
        "preferredDuringSchedulingIgnoredDuringExecution": schema::list(schema::string()),
    }));
    let spec = schema::object(json!({
        "weight": {"type": "integer", "format": "int32", "minimum": 1, "maximum": 65535, "default": 1},
        "capability": schema::resources(),
        "deserved": schema::resources(),
        "guarantee": schema::object(json!({"resource": schema::resources()})),
        "reclaimable": schema::boolean(),
        "priority": {"type": "integer", "format": "int32"},
        "parent": schema::string(),
        "dequeueStrategy": schema::one_of(&["traverse", Queue::FIFO]),
        "affinity": schema::object(json!({"nodeGroupAffinity": groups, "nodeGroupAntiAffinity": groups})),
        "type": schema::string(),
    }));
    let status = schema::object(json!({
        "state": schema::string(),
        "allocated": schema::resources(),
        "pending": schema::integer(),
        "inqueue": schema::integer(),
        "running": schema::integer(),
        "unknown": schema::integer(),
        "completed": schema::integer(),
    }));
    Crd::new(QUEUE, "A share of the cluster, for the PodGroups that name it.", spec, status)
        .short_names(&["q"])
        .status_subresource()
        .column("Parent", "string", ".spec.parent")
        .column("State", "string", ".status.state")
        .build()
}
