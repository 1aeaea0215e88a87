//! What the engine is told: nodes, pods, groups and queues, already parsed.

mod chips;
mod group;
mod node;
mod pod;
mod selector;

use std::{fmt, sync::Arc, time::Duration};

pub use chips::*;
pub use group::*;
pub use node::*;
pub use pod::*;
pub use selector::*;

/// A string that is cheap to clone.
pub type Name = Arc<str>;

/// A moment, as the time since any fixed origin, such as the Unix epoch.
pub type Time = Duration;

/// The namespace and name of a group or a disruption budget.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key {
    pub namespace: Name,
    pub name: Name,
}

impl Key {
    pub fn new(namespace: impl Into<Name>, name: impl Into<Name>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// Amounts by resource name: [`CPU`] in thousandths of a core, all others in whole units.
pub type Resources = Vec<(Name, i64)>;

pub const CPU: &str = "cpu";
pub const MEMORY: &str = "memory";
/// The number of pods that a node takes. Every pod uses one without asking.
pub const PODS: &str = "pods";

/// The administrator's choices.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    /// The most nodes that one super-pod block may span.
    pub super_pod_size: u32,
    /// Nodes of each super-pod that are used last, so that a repair finds a spare.
    pub reserve_nodes: u32,
    /// Whether a recreated rank goes back to its node if it can.
    pub prefer_previous_node: bool,
    /// How long others may pass a waiting gang before nodes and quota are kept for it.
    pub reserve_after: Duration,
    /// How long an admitted group holds quota without being placed.
    pub admission_timeout: Duration,
    /// How long a half-bound gang may try to complete before its bound pods are released.
    pub completion_timeout: Duration,
    /// The pause before a gang is tried again after a failed bind or a refused eviction.
    pub retry_after: Duration,
    /// How often the reasons of waiting gangs are brought up to date while the cluster changes.
    /// With `None`, no [`Decision::Status`](crate::Decision::Status) is made at all.
    pub explain_every: Option<Duration>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            super_pod_size: 48,
            reserve_nodes: 2,
            prefer_previous_node: true,
            reserve_after: Duration::from_secs(120),
            admission_timeout: Duration::from_secs(300),
            completion_timeout: Duration::from_secs(30),
            retry_after: Duration::from_secs(1),
            explain_every: Some(Duration::from_secs(2)),
        }
    }
}
