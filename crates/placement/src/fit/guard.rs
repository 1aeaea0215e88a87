//! The constraints that other pods put on one pod: host ports, affinity and topology spread.
//!
//! The rules are those of kube-scheduler's NodePorts, InterPodAffinity and PodTopologySpread.

use foldhash::HashMap;
use smallvec::SmallVec;

use super::{Miss, barring_taint, check, selected};
use crate::{
    HostPort, Name, Spread,
    fleet::{Fleet, Node, Pod, PodId, TermId, Ties},
};

/// One pod's view of its peers, good until a pod is seated or lifted.
pub(crate) struct Guard<'a> {
    fleet: &'a Fleet,
    pod: &'a Pod,
    ties: &'a Ties,
    /// It is the first of pods with affinity to each other, and so may go anywhere.
    first_of_kind: bool,
    skews: Vec<Skew<'a>>,
}

/// Constraints under which a node, once ruled out, stays so while pods are only added.
#[derive(PartialEq)]
pub(crate) struct Lasting {
    anti_affinity: SmallVec<[TermId; 2]>,
    selected_by: SmallVec<[TermId; 2]>,
    ports: Vec<HostPort>,
}

struct Skew<'a> {
    spread: &'a Spread,
    counts: HashMap<&'a Name, i64>,
    /// The most pods that a domain may already hold.
    limit: i64,
}

static NO_TIES: Ties = Ties {
    affinity: Vec::new(),
    anti_affinity: Vec::new(),
    preferred: Vec::new(),
    spread: Vec::new(),
};

impl<'a> Guard<'a> {
    pub fn new(fleet: &'a Fleet, id: PodId) -> Self {
        let pod = &fleet.pods[id];
        let ties = pod.ties.as_deref().unwrap_or(&NO_TIES);
        let first_of_kind = ties.affinity.iter().all(|&term| {
            fleet.peers.terms[term].present.is_empty() && pod.selected_by.contains(&term)
        });
        let spreads = pod.spec.peers.spread.iter().zip(&ties.spread);
        let skews =
            spreads.map(|(spread, &term)| Skew::measure(fleet, pod, spread, term)).collect();
        Self { fleet, pod, ties, first_of_kind, skews }
    }

    pub fn check(&self, node: &Node) -> Result<(), Miss> {
        let (terms, labels) = (&self.fleet.peers.terms, &node.spec.labels);
        let ports_taken =
            || node.pods.iter().any(|&other| self.shares_port(&self.fleet.pods[other]));
        check(self.pod.spec.peers.ports.is_empty() || !ports_taken(), Miss::Port)?;
        for &term in &self.ties.affinity {
            let has_domain = labels.get(terms[term].topology_key()).is_some();
            check(
                has_domain && (self.first_of_kind || terms[term].present_at(labels) > 0),
                Miss::PodAffinity,
            )?;
        }
        check(
            self.ties.anti_affinity.iter().all(|&term| terms[term].present_at(labels) == 0),
            Miss::AntiAffinity,
        )?;
        check(
            !self.pod.selected_by.iter().any(|&term| terms[term].repels_from(labels)),
            Miss::AntiAffinity,
        )?;
        let mut hard = self.skews.iter().filter(|skew| !skew.spread.soft);
        check(
            hard.all(|skew| skew.count_at(node).is_some_and(|count| count <= skew.limit)),
            Miss::Spread,
        )
    }

    pub fn has_preferences(&self) -> bool {
        !self.ties.preferred.is_empty() || self.skews.iter().any(|skew| skew.spread.soft)
    }

    /// How far a node goes against the pod's preferences; lower is better.
    pub fn reluctance(&self, node: &Node) -> i64 {
        const PER_SPREAD_POD: i64 = 100;
        let weights = self.pod.spec.peers.preferred.iter().zip(&self.ties.preferred);
        let present =
            |term: TermId| i64::from(self.fleet.peers.terms[term].present_at(&node.spec.labels));
        let attraction: i64 =
            weights.map(|((weight, _), &term)| i64::from(*weight) * present(term)).sum();
        let soft = self.skews.iter().filter(|skew| skew.spread.soft);
        PER_SPREAD_POD
            * soft.map(|skew| skew.count_at(node).unwrap_or(i32::MAX.into())).sum::<i64>()
            - attraction
    }

    /// Whether the pod cannot be on the same node as `other`.
    pub fn clashes_with(&self, other: &Pod) -> bool {
        let theirs = other.ties.as_ref().map_or(&[][..], |ties| &ties.anti_affinity);
        self.shares_port(other)
            || self.ties.anti_affinity.iter().any(|term| other.selected_by.contains(term))
            || theirs.iter().any(|term| self.pod.selected_by.contains(term))
    }

    /// The label whose value it chooses for all its kind, if it is the first of them.
    pub fn founds_domain(&self) -> Option<&'a Name> {
        self.ties
            .affinity
            .first()
            .filter(|_| self.first_of_kind)
            .map(|&term| self.fleet.peers.terms[term].topology_key())
    }

    /// `None` if adding a pod somewhere could open a node to this one.
    pub fn lasting(&self) -> Option<Lasting> {
        (self.ties.affinity.is_empty() && self.skews.is_empty()).then(|| Lasting {
            anti_affinity: SmallVec::from_slice(&self.ties.anti_affinity),
            selected_by: self.pod.selected_by.clone(),
            ports: self.pod.spec.peers.ports.clone(),
        })
    }

    fn shares_port(&self, other: &Pod) -> bool {
        self.pod.spec.peers.ports.iter().any(|mine| {
            other.spec.peers.ports.iter().any(|theirs| {
                let same_address = mine.ip.is_none() || theirs.ip.is_none() || mine.ip == theirs.ip;
                mine.port == theirs.port && mine.protocol == theirs.protocol && same_address
            })
        })
    }
}

impl<'a> Skew<'a> {
    fn measure(fleet: &'a Fleet, pod: &'a Pod, spread: &'a Spread, term: TermId) -> Self {
        let siblings = || pod.spec.peers.spread.iter().filter(|other| other.soft == spread.soft);
        let domain_of = |node: &'a Node| {
            let eligible = node.present
                && siblings().all(|other| node.spec.labels.get(&other.topology_key).is_some())
                && (spread.ignore_node_affinity || selected(node, &pod.ask.rules).is_ok())
                && !(spread.honour_taints && barring_taint(node, &pod.ask.rules).is_some());
            node.spec.labels.get(&spread.topology_key).filter(|_| eligible)
        };
        let mut counts: HashMap<_, _> =
            fleet.nodes.iter().filter_map(|(_, node)| Some((domain_of(node)?, 0))).collect();
        // An empty selector selects the pod itself, and yet counts no other.
        if spread.selector.as_ref().is_some_and(|selector| !selector.is_empty()) {
            let peers = fleet.peers.terms[term].selected.iter().map(|&peer| &fleet.pods[peer]);
            for node in peers.filter(|peer| !peer.spec.terminating).filter_map(Pod::node) {
                if let Some(count) =
                    domain_of(&fleet.nodes[node]).and_then(|domain| counts.get_mut(domain))
                {
                    *count += 1;
                }
            }
        }
        let enough_domains = counts.len() >= spread.min_domains.unwrap_or(1) as usize;
        let least = counts.values().copied().min().filter(|_| enough_domains).unwrap_or(0);
        Self {
            spread,
            counts,
            limit: least + i64::from(spread.max_skew) - i64::from(pod.selected_by.contains(&term)),
        }
    }

    /// `None` if the node is in no domain.
    fn count_at(&self, node: &Node) -> Option<i64> {
        node.spec
            .labels
            .get(&self.spread.topology_key)
            .map(|domain| self.counts.get(domain).copied().unwrap_or(0))
    }
}
