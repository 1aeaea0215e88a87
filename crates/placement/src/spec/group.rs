//! Groups of pods, the queues that they wait in, and disruption budgets.

pub use sirdar_npu::CardUse;
use sirdar_npu::Hint;

use super::{Key, Name, NodeTerm, Resources, Selector, Time};

/// The queue of groups that name none. It exists without being set.
pub const DEFAULT_QUEUE: &str = "default";
/// The top of the tree of queues. It exists without being set.
pub const ROOT_QUEUE: &str = "root";

/// A PodGroup, real or made up for pods that have none.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GroupSpec {
    pub key: Key,
    /// Empty for [`DEFAULT_QUEUE`].
    pub queue: Name,
    /// Without one, the highest of its pods'.
    pub priority: Option<i32>,
    pub created: Time,
    /// Nothing is bound until this many members can be. Further members are placed singly.
    pub min_member: u32,
    /// Each must be met as well, unless their sum exceeds `min_member`.
    pub min_per_role: Vec<(Name, u32)>,
    /// The quota that admission sets aside before the pods exist.
    pub min_resources: Resources,
    /// Its pods do not talk to each other, so it is no distributed job and is never released for
    /// being partly bound.
    pub independent: bool,
    /// Its pods do not end by themselves, so no other gang waits for their room.
    pub lasting: bool,
    /// It has been whole before: its recorded phase is `Running` or `Unknown`. A gang that is
    /// partly bound and has not started is completed or released; one that has is under repair.
    pub started: bool,
    /// The node that each rank last had, for ranks that the engine has not seen bound itself.
    pub previous_nodes: Vec<(u32, Name)>,
    pub policy: JobPolicy,
    /// Why it can never run as written, if so.
    pub invalid: Option<String>,
}

/// Settings of a whole job, which may be written on its group or on its pods.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct JobPolicy {
    /// From the schedule policy, else the `accelerator-type` selector.
    pub hint: Option<Hint>,
    /// Chips in each block that must lie within one super-pod (`sp-block`).
    pub super_pod_block: Option<u32>,
    /// Chips in each block that must lie within one rack (`ra-block`).
    pub rack_block: Option<u32>,
    /// A block may span super-pods when nothing else fits (`super-pod-affinity: soft`).
    pub soft_blocks: Option<bool>,
    /// Blocks go to the emptiest super-pod (`sp-fit: idlest`).
    pub idlest: Option<bool>,
    /// Pods in each run that must share a label value, from level 1 up (`affinity-config`).
    pub levels: Option<Vec<u32>>,
    /// Groups with the same value prefer the same rack or super-pod (`inferserviceid`).
    pub service: Option<Name>,
    /// Sub-healthy nodes are barred (any `subHealthyStrategy` but `ignore`).
    pub avoid_sub_healthy: Option<bool>,
    /// How chips are taken from inference cards.
    pub cards: Option<CardUse>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct QueueSpec {
    pub name: Name,
    /// `None` for [`ROOT_QUEUE`].
    pub parent: Option<Name>,
    pub weight: u32,
    pub priority: i32,
    /// A ceiling on the resources that it names.
    pub capability: Resources,
    /// Its share of the resources that it names, in place of a share by weight.
    pub deserved: Resources,
    /// Never lent to other queues.
    pub guarantee: Resources,
    /// Others may take back what it holds above its share.
    pub reclaimable: bool,
    /// Nothing passes a blocked gang.
    pub fifo: bool,
    /// Admits no new groups.
    pub closed: bool,
    /// Its gangs may have pods of lower priority in this queue evicted.
    pub preempts: bool,
    /// Its gangs may have pods evicted from queues that are above their share, up to its own share.
    pub reclaims: bool,
    /// Nodes that its pods must use: one of the terms must match.
    pub nodes: Option<Vec<NodeTerm>>,
    /// Nodes that its pods prefer, with weights.
    pub preferred_nodes: Vec<(u32, NodeTerm)>,
}

impl QueueSpec {
    /// An open queue of weight 1 with no limits, which evicts nothing.
    pub fn new(name: impl Into<Name>) -> Self {
        Self {
            name: name.into(),
            parent: None,
            weight: 1,
            priority: 0,
            capability: Vec::new(),
            deserved: Vec::new(),
            guarantee: Vec::new(),
            reclaimable: true,
            fifo: false,
            closed: false,
            preempts: false,
            reclaims: false,
            nodes: None,
            preferred_nodes: Vec::new(),
        }
    }
}

/// A PodDisruptionBudget.
#[derive(Clone, Debug, PartialEq)]
pub struct BudgetSpec {
    pub key: Key,
    /// `None` matches no pod.
    pub selector: Option<Selector>,
    /// `status.disruptionsAllowed`.
    pub allowed: u32,
}
