//! What the engine answers.

use crate::{Explanation, Grant, Key, Name, Resources, Time};

/// Something for the driver to do.
#[derive(Clone, Debug, PartialEq)]
pub enum Decision {
    /// Bind these pods. They are booked until each is set as bound, removed, or
    /// [released](crate::Engine::release).
    Bind {
        group: Key,
        pods: Vec<Binding>,
        /// The job has several pods with chips that work together.
        distributed: bool,
        /// When the gang began to wait.
        since: Time,
    },
    /// Evict these pods, within their budgets, to make room for `group`. The room is kept for it.
    /// Report a refusal with [`Engine::eviction_refused`](crate::Engine::eviction_refused).
    Evict { group: Key, victims: Vec<PodRef>, reason: String },
    /// Delete these pods: they are the bound part of a gang that could not be completed.
    Release { group: Key, pods: Vec<PodRef> },
    /// A group's status is not what was last reported. Admission is a change to [`Phase::Inqueue`].
    Status { group: Key, status: GroupStatus },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodRef {
    pub uid: Name,
    pub namespace: Name,
    pub name: Name,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Binding {
    pub pod: PodRef,
    pub node: Name,
    /// For each of the pod's [`chips`](crate::PodSpec::chips), what it gets, by rising id.
    pub grants: Vec<Vec<Grant>>,
    /// `None` for a pod that has no chips and came with no rank.
    pub rank: Option<u32>,
    /// The number of its super-pod block, in a super-pod job.
    pub block: Option<u32>,
    /// It takes every chip of the node.
    pub whole_node: bool,
    /// Where the grant differs from the request: fewer AI CPUs, or a whole chip for a percent.
    pub note: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct GroupStatus {
    pub phase: Phase,
    pub running: u32,
    pub succeeded: u32,
    pub failed: u32,
    /// Why members wait, if any do. Its `Display` is the message for conditions.
    pub waiting: Option<Explanation>,
    /// The members that wait.
    pub pending: Vec<PodRef>,
    /// Job settings on which the group and its pods disagree.
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Pending,
    Inqueue,
    Running,
    /// It was whole, and now only some members run.
    Unknown,
    Completed,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct QueueStatus {
    pub name: Name,
    /// Held by its pods and those of the queues below it.
    pub allocated: Resources,
    /// Its fair share, given what every queue wants now.
    pub deserved: Resources,
    /// Its groups in each phase.
    pub pending: u32,
    pub inqueue: u32,
    pub running: u32,
    pub unknown: u32,
    pub completed: u32,
}

/// Figures for metrics.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub healthy_chips: u64,
    /// Healthy chips that nobody holds.
    pub free_chips: u64,
    /// Those of the free chips that are on partly used nodes.
    pub fragmented_chips: u64,
    pub waiting_groups: u64,
    pub waiting_pods: u64,
    /// How often a gang has been tried, ever.
    pub attempts: u64,
}
