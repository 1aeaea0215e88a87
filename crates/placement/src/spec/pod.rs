//! A pod: ours or another scheduler's, waiting or bound.

use super::{
    ChipRequest, Grant, JobPolicy, Labels, Name, NodeTerm, Resources, Selector, Time, Toleration,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodSpec {
    pub uid: Name,
    pub namespace: Name,
    pub name: Name,
    pub labels: Labels,
    /// Its group, in its own namespace. `None` for the pods of other schedulers, which are never
    /// placed or evicted but count once bound.
    pub group: Option<Name>,
    /// The key into [`GroupSpec::min_per_role`](super::GroupSpec::min_per_role).
    pub role: Name,
    /// A rank that it already has, and keeps.
    pub rank: Option<u32>,
    /// Its index among its siblings, which becomes its rank unless that would repeat one.
    pub ordinal: Option<u32>,
    pub priority: i32,
    /// Never evicted to make room.
    pub protected: bool,
    /// Never has others evicted for it (`preemptionPolicy: Never`).
    pub never_preempts: bool,
    pub created: Time,
    /// What the kubelet will count: containers, init containers, sidecars and overhead together,
    /// the chips' resources included. Leave out what nodes do not advertise.
    pub requests: Resources,
    /// Served in order. Whole chips are one entry for the pod, so that topology sees their sum;
    /// slices are one entry for each container.
    pub chips: Vec<ChipRequest>,
    pub nodes: NodeRules,
    pub peers: PeerRules,
    /// Job settings found on the pod. Those of its group win.
    pub policy: JobPolicy,
    /// Why it must not be placed, if so.
    pub obstacle: Option<Obstacle>,
    pub bound: Option<Bound>,
    pub phase: PodPhase,
    /// Being deleted. It holds its chips until it is removed or has ended.
    pub terminating: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// It can never run as written: a malformed request, or a hard constraint that is not supported.
    Invalid(String),
    /// It may run later: a scheduling gate, or a volume claim that is not bound yet.
    NotYet(String),
}

/// Where a pod is, as the cluster records it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Bound {
    pub node: Name,
    pub grants: Vec<Grant>,
}

/// A pod that has succeeded or failed holds nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PodPhase {
    #[default]
    Pending,
    Running,
    Succeeded,
    Failed,
}

/// Constraints that depend on the node alone.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct NodeRules {
    pub selector: Selector,
    /// Required node affinity: one of the terms must match.
    pub affinity: Option<Vec<NodeTerm>>,
    /// The node affinity of each bound volume: one term of each must match.
    pub volumes: Vec<Vec<NodeTerm>>,
    /// Preferred node affinity, with weights.
    pub preferred: Vec<(u32, NodeTerm)>,
    pub tolerations: Vec<Toleration>,
}

/// Constraints that depend on other pods.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PeerRules {
    pub ports: Vec<HostPort>,
    pub affinity: Vec<PodTerm>,
    pub anti_affinity: Vec<PodTerm>,
    /// Preferred affinity with its weight, and preferred anti-affinity with its weight negated.
    pub preferred: Vec<(i32, PodTerm)>,
    pub spread: Vec<Spread>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostPort {
    /// `None` for every address: empty, or `0.0.0.0`.
    pub ip: Option<Name>,
    pub protocol: Name,
    pub port: u16,
}

/// A pod affinity term.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PodTerm {
    /// `None` matches no pod.
    pub selector: Option<Selector>,
    /// With neither these nor a `namespace_selector`, the pod's own namespace is meant.
    pub namespaces: Vec<Name>,
    pub namespace_selector: Option<Selector>,
    pub topology_key: Name,
}

/// A topology spread constraint.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Spread {
    /// With `matchLabelKeys` merged in. `None` matches no pod.
    pub selector: Option<Selector>,
    pub topology_key: Name,
    pub max_skew: u32,
    pub min_domains: Option<u32>,
    /// `whenUnsatisfiable: ScheduleAnyway`.
    pub soft: bool,
    /// `nodeAffinityPolicy: Ignore`.
    pub ignore_node_affinity: bool,
    /// `nodeTaintsPolicy: Honor`.
    pub honour_taints: bool,
}
