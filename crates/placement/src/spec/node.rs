//! A node and its chips.

use sirdar_npu::{ChipModel, Family, Layout, PhysicalId};

use super::{Labels, Name, Resources, Slicing, Taint};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeSpec {
    pub name: Name,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub cordoned: bool,
    /// As the kubelet reports it, [`PODS`](super::PODS) and the chips' own resources included.
    pub allocatable: Resources,
    pub health: NodeHealth,
    pub chips: Option<NodeChips>,
    pub location: Location,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum NodeHealth {
    #[default]
    Healthy,
    /// Ranks last, and is barred to jobs that act on sub-health. So is a node with such a chip.
    SubHealthy,
    /// Keeps its pods and takes no new ones.
    PreSeparated,
    Unhealthy,
}

/// The chips of a node, which are all of one kind.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeChips {
    /// The resource through which pods ask for them.
    pub resource: Name,
    pub slicing: Slicing,
    pub family: Family,
    /// What [`ChipRequest::chip_name`](super::ChipRequest::chip_name) is compared with.
    pub chip_name: Name,
    /// See [`Layout::of_node`].
    pub layout: Layout,
    /// Totals and templates, needed for hard slices only. See [`sirdar_npu::Catalog`].
    pub model: Option<ChipModel>,
    /// Every chip, healthy or not, held or not. Ids may have gaps; those above 127 are not used.
    pub chips: Vec<Chip>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Chip {
    pub id: PhysicalId,
    pub health: ChipHealth,
    /// Withheld from jobs that need the network between nodes.
    pub network_unhealthy: bool,
    /// Memory that soft slices share.
    pub memory_mib: u32,
    /// The most slices at once; at most 128 are used.
    pub slots: u16,
    pub die: Option<Name>,
}

impl Chip {
    /// A healthy chip.
    pub fn new(id: PhysicalId, memory_mib: u32) -> Self {
        Self {
            id,
            health: ChipHealth::Healthy,
            network_unhealthy: false,
            memory_mib,
            slots: 100,
            die: None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum ChipHealth {
    #[default]
    Healthy,
    SubHealthy,
    /// Takes nothing new: faulty, pre-separated, isolated or being reset.
    Unhealthy,
}

/// Where a node stands in the network.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Location {
    pub super_pod: Option<u32>,
    /// Its rack within the super-pod.
    pub rack: Option<u32>,
    /// The label tree that it belongs to, for multilevel jobs.
    pub tree: Name,
    /// Its label value at each level of that tree, from level 1 up to the first that it lacks.
    pub levels: Vec<Name>,
}
