//! Runs of ranks that must lie close together: super-pod and rack blocks, and multilevel trees.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;

use super::Member;
use crate::{JobPolicy, Name, NodeSpec, Settings};

/// Every run of `pods` ranks must lie within one domain.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Level {
    pub domain: Domain,
    pub pods: u32,
    /// A run may lie anywhere if no domain has room for it.
    pub soft: bool,
    /// The emptiest domain is best, rather than the tightest.
    pub idlest: bool,
    /// Nodes of each domain that are used last.
    pub reserve: u32,
}

/// A way of dividing the nodes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Domain {
    SuperPod,
    Rack,
    Tree,
    /// A level of the tree, from 0.
    Branch(usize),
    Label(Name),
}

/// The members of a job that have chips.
pub(super) struct Size {
    pub pods: u32,
    /// `None` unless they ask for whole chips.
    pub chips_per_pod: Option<u32>,
    /// None is placed yet. Later, members come and go and their number proves nothing.
    pub is_final: bool,
}

impl Level {
    pub fn new(domain: Domain, pods: u32) -> Self {
        Self { domain, pods, soft: false, idlest: false, reserve: 0 }
    }

    /// `None` for a member without chips, which may lie anywhere.
    pub fn block_of(&self, member: &Member) -> Option<u32> {
        member.rank.filter(|_| !member.shape.ask.chips.is_empty()).map(|rank| rank / self.pods)
    }
}

impl Domain {
    /// A number that is equal for the nodes of one domain; `None` for a node in none.
    pub fn of(&self, node: &NodeSpec) -> Option<u64> {
        let (place, hasher) = (&node.location, FixedState::default());
        Some(match self {
            Self::SuperPod => place.super_pod?.into(),
            Self::Rack => {
                u64::from(place.super_pod.unwrap_or(u32::MAX)) << 32 | u64::from(place.rack?)
            }
            Self::Tree => hasher.hash_one(&place.tree),
            Self::Branch(level) => hasher.hash_one((
                &place.tree,
                place.levels.get(*level..).filter(|path| !path.is_empty())?,
            )),
            Self::Label(key) => hasher.hash_one(node.labels.get(key)?),
        })
    }

    pub fn noun(&self) -> String {
        match self {
            Self::SuperPod => "super-pod".to_owned(),
            Self::Rack => "rack".to_owned(),
            Self::Tree => "topology tree".to_owned(),
            Self::Branch(level) => format!("level-{} group", level + 1),
            Self::Label(key) => format!("{key} domain"),
        }
    }
}

/// The levels that a policy asks for, from the widest, or what is wrong with it.
pub(super) fn levels(
    policy: &JobPolicy,
    size: &Size,
    settings: &Settings,
) -> Result<Vec<Level>, String> {
    let Some(per_pod) = size.chips_per_pod.filter(|&chips| chips > 0) else {
        return Ok(Vec::new());
    };
    if let Some(runs) = policy.levels.as_ref().filter(|runs| !runs.is_empty()) {
        return tree_levels(runs, size);
    }
    let mut levels = Vec::new();
    let mut outer = size.is_final.then_some(size.pods);
    let hint = policy.hint.filter(|hint| hint.super_pod);
    if hint.is_some() || policy.super_pod_block.is_some() {
        if let Some(node) =
            hint.and_then(|hint| hint.node_chips).filter(|&node| size.pods > 1 && node != per_pod)
        {
            return Err(format!(
                "each pod of a distributed super-pod job takes a whole node: ask for {node} chips, not {per_pod}"
            ));
        }
        let pods = match policy.super_pod_block {
            Some(chips) => pods_in_block("sp-block", chips, per_pod, outer)?,
            None => size.pods,
        };
        if pods > settings.super_pod_size {
            let most = settings.super_pod_size;
            return Err(format!(
                "a block of {pods} nodes exceeds the super-pod size of {most}: set a smaller sp-block"
            ));
        }
        // Without a block size the job is one block, whatever ranks its members have.
        let run = if policy.super_pod_block.is_none() && pods > 1 { u32::MAX } else { pods };
        let (soft, idlest) =
            (pods == 1 || policy.soft_blocks == Some(true), policy.idlest == Some(true));
        levels.push(Level {
            domain: Domain::SuperPod,
            pods: run,
            soft,
            idlest,
            reserve: settings.reserve_nodes,
        });
        outer = policy.super_pod_block.map(|_| pods).or(outer);
    }
    if let Some(chips) = policy.rack_block {
        let pods = pods_in_block("ra-block", chips, per_pod, outer)?;
        levels.extend((pods > 1).then(|| Level::new(Domain::Rack, pods)));
    }
    Ok(levels)
}

/// The pods in a block of `chips`, which must divide the `outer` number of pods where that is known.
fn pods_in_block(
    setting: &str,
    chips: u32,
    per_pod: u32,
    outer: Option<u32>,
) -> Result<u32, String> {
    let valid = |pods: u32| pods > 0 && outer.is_none_or(|outer| outer.is_multiple_of(pods));
    if chips.is_multiple_of(per_pod) && valid(chips / per_pod) {
        return Ok(chips / per_pod);
    }
    let Some(outer) = outer else {
        return Err(format!("{setting} {chips} is not a multiple of the {per_pod} chips of a pod"));
    };
    let chips_of = |pods: u32| u64::from(pods) * u64::from(per_pod);
    let choices: Vec<_> =
        (1..=outer).filter(|&pods| valid(pods)).map(|pods| chips_of(pods).to_string()).collect();
    Err(format!(
        "{setting} {chips} does not divide {} chips into whole pods: choose one of {}",
        chips_of(outer),
        choices.join(", ")
    ))
}

fn tree_levels(runs: &[u32], size: &Size) -> Result<Vec<Level>, String> {
    for (at, &run) in runs.iter().enumerate() {
        let outer = runs.get(at + 1).copied().or(size.is_final.then_some(size.pods)).unwrap_or(0);
        if run == 0 || !outer.is_multiple_of(run) {
            return Err(format!(
                "level{}={run} does not divide {outer}: each level must divide the next, and the number of pods",
                at + 1
            ));
        }
    }
    let branches =
        runs.iter().enumerate().rev().map(|(at, &run)| Level::new(Domain::Branch(at), run));
    Ok([Level::new(Domain::Tree, u32::MAX)].into_iter().chain(branches).collect())
}
