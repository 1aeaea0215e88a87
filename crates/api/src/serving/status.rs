//! What sets, services and roles say about themselves.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::is_default;
use crate::core::{Condition, Timestamp};

/// The types of conditions.
pub mod condition {
    /// Everything is ready, on the current spec.
    pub const READY: &str = "Ready";
    /// Requests can be served, if with fewer instances than wanted.
    pub const AVAILABLE: &str = "Available";
    /// Present, and false, while the spec is refused or a child cannot be written.
    pub const RECONCILED: &str = "Reconciled";
    /// Present, and false, on a role that asks for container snapshots.
    pub const SNAPSHOT: &str = "ContainerSnapshot";
}

/// The reasons of conditions and Events.
pub mod reason {
    pub const WORKLOADS_READY: &str = "AllWorkLoadReady";
    pub const INSTANCE_SETS_READY: &str = "AllInstanceSetsReady";
    pub const SERVICES_READY: &str = "AllInferServicesReady";
    pub const NOT_READY: &str = "ReplicasNotReady";
    pub const NOT_UPDATED: &str = "ReplicasNotUpdated";
    pub const NOT_SUPPORTED: &str = "NotSupported";
    pub const INVALID: &str = "ValidateError";
    pub const SERVICE_ERROR: &str = "ServiceCreateError";
    pub const SCALING_ERROR: &str = "ScalingResourceReconcileError";
    pub const WRITE_ERROR: &str = "WriteError";
    pub const UNKNOWN_FIELD: &str = "UnknownField";
    pub const REBUILT: &str = "InstanceRebuilt";
    pub const EXHAUSTED: &str = "RetriesExhausted";
    pub const CHIPS_RELEASED: &str = "ChipsReleased";
    pub const NODE_LOST: &str = "NodeLost";
    pub const ROLLOUT: &str = "Rollout";
}

/// The status of all three kinds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Status {
    pub observed_generation: i64,
    /// How many are wanted: services of a set, roles of a service, instances of a role.
    pub replicas: u32,
    pub ready_replicas: u32,
    pub updated_replicas: u32,
    pub phase: Phase,
    /// Why the phase is not `Ready`, in a sentence.
    #[serde(skip_serializing_if = "is_default")]
    pub message: String,
    pub conditions: Vec<Condition>,
    #[serde(flatten)]
    pub detail: Detail,
    /// Of a service: its roles, in the order in which they start.
    #[serde(skip_serializing_if = "is_default")]
    pub roles: Vec<RoleStatus>,
    /// Of an InstanceSet: selects one pod of each instance.
    #[serde(skip_serializing_if = "is_default")]
    pub label_selector: String,
    #[serde(skip_serializing_if = "is_default")]
    pub scaling_resource_status: Option<ScalingStatus>,
}

/// A role as its service reports it. The counts are of instances.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct RoleStatus {
    pub name: String,
    /// Absent under `Parallel`.
    #[serde(skip_serializing_if = "is_default")]
    pub priority: Option<i32>,
    pub replicas: u32,
    pub ready_replicas: u32,
    pub updated_replicas: u32,
    pub phase: Phase,
    #[serde(skip_serializing_if = "is_default")]
    pub message: String,
    #[serde(flatten)]
    pub detail: Detail,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Detail {
    /// Of a role: the role that keeps it from creating or replacing an instance.
    #[serde(skip_serializing_if = "is_default")]
    pub waiting_for: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub rollout: Option<RolloutState>,
    /// How many instances have been rebuilt after a fault.
    #[serde(skip_serializing_if = "is_default")]
    pub restarts: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub last_failure: Option<Failure>,
    /// Of a role: its first few instances that are not ready.
    #[serde(skip_serializing_if = "is_default")]
    pub instances: Vec<InstanceStatus>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    /// A role with no instance, held back by another role.
    Waiting,
    Ready,
    /// Serving, with a rollout unfinished; see [`Detail::rollout`].
    Updating,
    /// Serving, with fewer instances than wanted.
    Degraded,
    /// Not serving, after having served or failed.
    Down,
    /// Scaled to nothing.
    Stopped,
    /// The spec is refused. What ran before runs on.
    Invalid,
    /// Not serving yet.
    #[default]
    #[serde(other)]
    Starting,
}

/// In rising order of the need for somebody's attention.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum RolloutState {
    RolledBack,
    RollingBack,
    Progressing,
    Paused,
    /// No instance of the new version has become ready, so the old one is kept.
    Stalled,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct InstanceStatus {
    /// The name of its workload.
    pub name: String,
    pub state: InstanceState,
    pub message: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum InstanceState {
    /// Not created, because of another role.
    Waiting,
    /// Not created until the pods of its predecessor are gone.
    Draining,
    /// Not created until the pause after repeated faults is over.
    BackingOff,
    /// The scheduler cannot place a pod.
    Unschedulable,
    /// A pod failed, and `fault-retry-times` allows no more rebuilds.
    Exhausted,
    #[default]
    #[serde(other)]
    Starting,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Failure {
    pub at: Timestamp,
    /// The name of the instance's workload.
    pub instance: String,
    /// The fault type in the pod's mark, such as `CardUnhealthy` or `pod-failed`, or else [`Self::POD_DELETED`].
    pub cause: String,
    #[serde(skip_serializing_if = "is_default")]
    pub pod: String,
    #[serde(skip_serializing_if = "is_default")]
    pub node: String,
}

impl Failure {
    /// A gang lost one of its pods.
    pub const POD_DELETED: &str = "PodDeleted";
}

/// Such as `llm-0-decode-1: CardUnhealthy in pod llm-0-decode-1-0 on 910b-3`.
impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.instance, self.cause)?;
        for (before, name) in [("in pod", &self.pod), ("on", &self.node)] {
            if !name.is_empty() {
                write!(f, " {before} {name}")?;
            }
        }
        Ok(())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ScalingStatus {
    #[serde(rename = "type")]
    pub kind: String,
    pub name: String,
    pub ready: bool,
    pub message: String,
}

macro_rules! display_by_name {
    ($($type:ty),*) => {$(
        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&format!("{self:?}"))
            }
        }
    )*};
}

display_by_name!(Phase, RolloutState, InstanceState);
