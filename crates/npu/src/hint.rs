//! The topology that a manifest says it was written for.

use crate::Layout;

/// What a manifest expects of a node. The node's own layout decides which chips a pod gets; a hint
/// only rules out nodes whose chips are linked less well than it expects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Hint {
    /// Its name as a schedule policy.
    pub policy: &'static str,
    /// The layout that it has in mind, followed on flat nodes whenever their free chips allow.
    pub layout: Layout,
    /// The chips that it expects to reach each other equally well.
    pub linked: u32,
    /// The chips of the node that it has in mind, where that limits a pod.
    pub node_chips: Option<u32>,
    /// The job's blocks must lie within super-pods.
    pub super_pod: bool,
}

/// A schedule policy that does not exist.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("unknown schedule policy {0:?}: choose one of {names}", names = HINTS.map(|hint| hint.policy).join(", "))]
pub struct UnknownPolicy(pub String);

const fn hint(policy: &'static str, layout: Layout, linked: u32, node_chips: Option<u32>) -> Hint {
    Hint { policy, layout, linked, node_chips, super_pod: false }
}

const fn super_pod(policy: &'static str, layout: Layout, linked: u32, node_chips: u32) -> Hint {
    Hint { super_pod: true, ..hint(policy, layout, linked, Some(node_chips)) }
}

const HINTS: [Hint; 17] = [
    hint("chip1-node2", Layout::Flat, 1, Some(8)),
    hint("chip1-node8", Layout::Flat, 1, Some(8)),
    hint("chip1-node16", Layout::Flat, 1, Some(16)),
    hint("chip2-node8", Layout::Pairs, 2, Some(8)),
    hint("chip2-node16", Layout::Pairs, 2, Some(16)),
    hint("module-a3-16", Layout::Pairs, 2, Some(16)),
    hint("chip4-node4", Layout::Flat, 4, Some(4)),
    hint("chip4-node8", Layout::MeshesOfFour, 4, Some(8)),
    hint("chip4-node16", Layout::MeshesOfFour, 4, Some(16)),
    hint("chip8-node8", Layout::Flat, 8, Some(8)),
    hint("chip8-node16", Layout::RingsOfEight, 8, Some(16)),
    super_pod("chip2-node8-sp", Layout::Pairs, 2, 8),
    super_pod("chip2-node16-sp", Layout::Pairs, 2, 16),
    super_pod("chip8-node8-sp", Layout::Flat, 8, 8),
    super_pod("chip8-node8-ra64-sp", Layout::Flat, 8, 8),
    hint("multilevel", Layout::Flat, 1, None),
    hint(Hint::SOFT_SHARE, Layout::Flat, 1, None),
];

impl Hint {
    /// The policy of a job that shares chips by quota.
    pub const SOFT_SHARE: &str = "chip1-softShareDev";

    /// The hint in a value of the annotation `huawei.com/schedule_policy`.
    pub fn from_policy(policy: &str) -> Result<Self, UnknownPolicy> {
        HINTS
            .into_iter()
            .find(|hint| hint.policy == policy)
            .ok_or_else(|| UnknownPolicy(policy.to_owned()))
    }

    /// The hint in a value of the node selector `accelerator-type`, if it holds one.
    pub fn from_accelerator_type(value: &str) -> Option<Self> {
        let policy = match value {
            "module" => "chip4-node8",
            "half" => "chip4-node4",
            "module-910b-8" => "chip8-node8",
            "module-910b-16" => "chip8-node16",
            "module-a3-16" => "chip2-node16",
            "module-a3-16-super-pod" => "chip2-node16-sp",
            "module-a3-8-super-pod" => "chip2-node8-sp",
            _ => return None,
        };
        Self::from_policy(policy).ok()
    }

    /// Whether `count` chips of such a node are linked at least as well as this expects.
    pub fn met_by(&self, layout: Layout, count: u32) -> bool {
        layout.linked() >= self.linked.min(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hint_is_met_by_chips_linked_at_least_as_well() {
        for (policy, layout, count, want) in [
            ("chip4-node8", Layout::RingsOfFour, 8, true),
            ("chip4-node8", Layout::Flat, 8, true),
            ("chip8-node8", Layout::RingsOfFour, 8, false),
            ("chip8-node8", Layout::RingsOfFour, 4, true),
            ("chip8-node16", Layout::Pairs, 16, true),
            ("chip1-node2", Layout::RingsOfEight, 2, true),
        ] {
            assert_eq!(
                Hint::from_policy(policy).unwrap().met_by(layout, count),
                want,
                "{policy} on {layout:?}"
            );
        }
        assert!(Hint::from_policy("chip3").unwrap_err().to_string().contains("chip8-node8"));
    }
}
