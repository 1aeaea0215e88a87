//! The labels and annotations by which a job steers its placement.

use crate::core::Meta;

/// Names a topology, such as `chip8-node8`.
pub const POLICY: &str = "huawei.com/schedule_policy";
/// The [`POLICY`] of a job that shares chips.
pub const SOFT_SHARE_POLICY: &str = sirdar_npu::Hint::SOFT_SHARE;
/// The [`POLICY`] of a job that is placed by [`LEVELS`].
pub const MULTILEVEL_POLICY: &str = "multilevel";
/// Chips in a block that must lie within one super-pod.
pub const SP_BLOCK: &str = "sp-block";
/// Chips in a block that must lie within one rack.
pub const RA_BLOCK: &str = "ra-block";
/// `idlest` prefers the emptiest super-pod.
pub const SP_FIT: &str = "sp-fit";
/// `soft` lets a block span super-pods when it must.
pub const SUPER_POD_AFFINITY: &str = "super-pod-affinity";
/// Groups with the same value prefer the same rack or super-pod.
pub const INFER_SERVICE_ID: &str = "inferserviceid";
/// Such as `level1=2,level2=4`: the pods that must share each level of the network.
pub const LEVELS: &str = "huawei.com/affinity-config";
/// Node label: the network tree that the node is in, for [`LEVELS`].
pub const TREE: &str = "huawei.com/topotree";
/// The tree of a node that names none.
pub const DEFAULT_TREE: &str = "default";
/// Affinity to leaf switches; `null` is off.
pub const TOR_AFFINITY: &str = "tor-affinity";
/// `card` keeps a pod's chips on one inference card.
pub const CARD_STRATEGY: &str = "npu-310-strategy";
/// `true` for jobs on the Atlas 300I Duo.
pub const DUO: &str = "duo";
/// `true` gives a job on the Atlas 300I Duo whole cards.
pub const DISTRIBUTED: &str = "distributed";
/// `false` protects a pod from preemption.
pub const PREEMPTABLE: &str = "volcano.sh/preemptable";
/// The family of chips that a job is for, such as `ascend-310P`.
pub const RING_CONTROLLER: &str = "ring-controller.atlas";
/// The [`RING_CONTROLLER`] of a job for the 310P.
pub const FOR_310P: &str = "ascend-310P";
/// The [`RING_CONTROLLER`] of a job for the 910B or A3.
pub const FOR_910B: &str = "ascend-910b";

/// Where a pod's steering keys are looked up.
#[derive(Clone, Copy, Debug)]
pub struct Steering<'a> {
    pub group: Option<&'a Meta>,
    pub pod: &'a Meta,
}

impl<'a> Steering<'a> {
    /// The value of a key, as an annotation or a label. The group's wins over the pod's.
    pub fn get(&self, key: &str) -> Option<&'a str> {
        self.group.and_then(|group| value(group, key)).or_else(|| value(self.pod, key))
    }
}

/// The value of a key on one object, as an annotation or else a label.
pub fn value<'a>(object: &'a Meta, key: &str) -> Option<&'a str> {
    object.annotations.get(key).or_else(|| object.labels.get(key))
}
