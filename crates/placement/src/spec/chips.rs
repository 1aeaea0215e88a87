//! The one request type behind every dialect, and what is granted for it.

use sirdar_npu::{CpuLevel, Dvpp, Family, PhysicalId};

use super::Name;

/// How a node shares its chips. A request is served only by nodes of its own mode.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Slicing {
    #[default]
    None,
    Hard,
    Soft,
}

/// What a container wants of a node's chips.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ChipRequest {
    /// Must equal the node's [`resource`](super::NodeChips::resource).
    pub resource: Name,
    /// Must equal the node's [`slicing`](super::NodeChips::slicing).
    pub slicing: Slicing,
    pub amount: Amount,
    /// The families that will do; any, if empty.
    pub families: Vec<Family>,
    /// Pins the type of chip.
    pub chip_name: Option<Name>,
    /// Pins one chip.
    pub die: Option<Name>,
    pub node_order: Packing,
    pub chip_order: Packing,
    /// A resource under which the queue is charged the percent of a chip that was granted, in
    /// place of whatever the pod requests of it.
    pub metered_as: Option<Name>,
}

impl ChipRequest {
    /// A request with no pins and the default order.
    pub fn new(resource: impl Into<Name>, slicing: Slicing, amount: Amount) -> Self {
        Self {
            resource: resource.into(),
            slicing,
            amount,
            families: Vec::new(),
            chip_name: None,
            die: None,
            node_order: Packing::default(),
            chip_order: Packing::default(),
            metered_as: None,
        }
    }
}

/// How much is wanted. Pass numbers on as users wrote them: the engine rejects impossible ones.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Amount {
    /// This many whole chips, in any mode.
    Whole(u32),
    /// A hard slice: the smallest template with this percent of the cores, else the whole chip.
    Percent { percent: u32, level: CpuLevel },
    /// A hard slice with exactly this many AI cores, or whole chips for a multiple of a chip's.
    Cores { cores: u32, level: CpuLevel, dvpp: Dvpp },
    /// A soft slice. Without `memory_mib` it takes all of the chip's memory.
    Share { percent: u32, memory_mib: Option<u32>, policy: SharePolicy },
}

impl Amount {
    /// The part of a chip that it takes at least, in percent.
    pub(crate) fn least_percent(&self) -> i64 {
        match *self {
            Self::Whole(chips) => 100 * i64::from(chips),
            Self::Percent { percent, .. } | Self::Share { percent, .. } => percent.into(),
            Self::Cores { .. } => 0,
        }
    }
}

/// How soft slices share time. All slices of a chip have the same policy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum SharePolicy {
    #[default]
    FixedShare,
    Elastic,
    BestEffort,
}

/// Which of the nodes, or chips, that fit is taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Packing {
    /// The one that strands least, judged by the requests seen so far; then the fullest.
    #[default]
    LeastWaste,
    /// The fullest.
    Binpack,
    /// The emptiest.
    Spread,
}

/// One chip, or a part of one, given to a pod.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Grant {
    pub chip: PhysicalId,
    pub part: Part,
}

/// A `slot` is the lowest number from 0 that no other slice of the chip had. Where a dialect
/// records none, any number will do when reporting a bound pod.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Part {
    Whole,
    /// A chip that holds a template unknown to its model takes nothing more.
    Hard {
        template: Name,
        slot: u16,
    },
    Soft {
        percent: u32,
        memory_mib: u32,
        policy: SharePolicy,
        slot: u16,
    },
}
