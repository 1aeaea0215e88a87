//! What a gang needs now: its waiting members with their ranks and shapes, and how they must lie.

mod blocks;
mod policy;

pub(crate) use blocks::{Domain, Level};
use foldhash::{HashMap, HashSet};
pub(crate) use policy::merged_policy;
use sirdar_npu::Usage;

use crate::{
    Amount, Cause, Name, NodeRules, Obstacle, Settings, SharePolicy,
    amounts::Amounts,
    diagnosis,
    fleet::{Fleet, NodeId, Pod, PodId, Standing},
    gang::{Gang, Wait},
    ranking::Rankings,
    shape::{Interned, Shape},
};

pub(crate) struct Job {
    /// The waiting members that may be placed: those without a rank, then by rank.
    pub members: Vec<Member>,
    /// How many of them the gang needs to be whole, in all and in each role.
    missing: usize,
    missing_roles: Vec<(Name, u32)>,
    /// From the widest to the narrowest.
    pub levels: Vec<Level>,
    /// The ranks that have chips and a seat.
    pub seated: Vec<(u32, NodeId)>,
    pub distributed: bool,
    pub service: Option<Name>,
    /// Why some waiting pods are not among `members`, and the shape at fault if it is one.
    pub left_out: Option<Refusal>,
}

#[derive(Clone)]
pub(crate) struct Member {
    pub pod: PodId,
    pub shape: Shape,
    pub rank: Option<u32>,
    /// The node that its rank last had.
    pub previous: Option<NodeId>,
    /// The node of the member that it is to replace.
    pub avoid: Option<NodeId>,
}

/// Pods to be placed all at once or not at all: `count` of `members`, with enough in each role.
#[derive(Clone, Copy)]
pub(crate) struct Goal<'a> {
    pub members: &'a [Member],
    pub count: usize,
    pub roles: &'a [(Name, u32)],
}

/// Why a gang, or one of its pods, cannot even be tried.
pub(crate) struct Refusal {
    pub wait: Wait,
    /// A shape that a new kind of node could make possible.
    pub shape: Option<Shape>,
}

/// What a job is read from.
pub(crate) struct Reading<'a> {
    pub gang: &'a Gang,
    pub fleet: &'a Fleet,
    pub settings: &'a Settings,
    pub queue_rules: Option<&'a Interned<NodeRules>>,
}

impl From<Wait> for Refusal {
    fn from(wait: Wait) -> Self {
        Self { wait, shape: None }
    }
}

impl Member {
    /// Whether the two are sure to find the same nodes open.
    pub fn is_twin_of(&self, other: &Self, fleet: &Fleet) -> bool {
        let (mine, theirs) = (&fleet.pods[self.pod], &fleet.pods[other.pod]);
        (&self.shape, self.avoid) == (&other.shape, other.avoid)
            && (&mine.selected_by, &mine.spec.peers) == (&theirs.selected_by, &theirs.spec.peers)
    }
}

impl<'a> Goal<'a> {
    pub fn all(members: &'a [Member]) -> Self {
        Self { members, count: members.len(), roles: &[] }
    }

    /// What its first `count` members ask for together.
    pub fn requests(&self) -> Amounts {
        self.members.iter().take(self.count).map(|member| &member.shape.ask.cost).sum()
    }
}

impl Job {
    pub fn read(from: &Reading, rankings: &mut Rankings) -> Result<Self, Refusal> {
        let Reading { gang, fleet, settings, .. } = *from;
        let pods = || gang.members.iter().map(|&pod| &fleet.pods[pod]);
        // A large gang is read after each of its pods arrives, so that must cost little.
        if gang.members.len() < gang.minimum() as usize
            && pods().all(|pod| pod.spec.obstacle.is_none())
        {
            let census = gang.census(fleet);
            return Err(too_few(
                gang,
                (gang.minimum() - census.placed() - census.waiting) as usize,
            )
            .into());
        }
        let policy = merged_policy(gang, fleet).0;
        let placed = || {
            pods().filter(|pod| {
                matches!(pod.standing(), Standing::Booked | Standing::Bound | Standing::Succeeded)
            })
        };
        let seated: Vec<_> = placed()
            .filter(|pod| pod.has_chips())
            .filter_map(|pod| Some((pod.rank?, pod.node()?)))
            .collect();
        let waiting = ranked(gang, fleet);

        let mut ranks: HashSet<_> =
            placed().filter(|pod| pod.has_chips()).filter_map(|pod| pod.rank).collect();
        let with_chips = || waiting.iter().filter(|(pod, _)| fleet.pods[*pod].has_chips());
        ranks.extend(with_chips().filter_map(|(_, rank)| *rank));
        let asks_for_blocks = policy.super_pod_block.is_some() || policy.levels.is_some();
        let distributed = ranks.len() > 1 && (asks_for_blocks || !gang.is_independent());
        let size = blocks::Size {
            pods: if distributed { ranks.len() as u32 } else { 1 },
            chips_per_pod: with_chips()
                .next()
                .and_then(|(pod, _)| fleet.pods[*pod].ask.whole_chips()),
            is_final: placed().next().is_none(),
        };
        let levels = blocks::levels(&policy, &size, settings);
        let in_one_super_pod = |level: &Level| {
            level.domain == Domain::SuperPod && level.pods >= size.pods && !level.soft
        };
        let needs_network = distributed && !levels.iter().flatten().any(in_one_super_pod);

        let seats: HashMap<_, _> = seated.iter().copied().collect();
        let group_hint = gang.spec.as_ref().and_then(|spec| spec.policy.hint);
        let (mut members, mut left_out) =
            (Vec::<Member>::with_capacity(waiting.len()), None::<Refusal>);
        for (id, rank) in waiting {
            let pod = &fleet.pods[id];
            let shape = Shape {
                queue_rules: from.queue_rules.cloned(),
                ..match pod.has_chips() {
                    false => Shape::plain(pod.ask.clone()),
                    true => Shape {
                        hint: group_hint.or(pod.spec.policy.hint),
                        usage: Usage { distributed, cards: policy.cards.unwrap_or_default() },
                        needs_network,
                        avoids_sub_healthy: policy.avoid_sub_healthy.unwrap_or(false),
                        ..Shape::plain(pod.ask.clone())
                    },
                }
            };
            let checked = pod.spec.obstacle.is_none()
                && members.last().is_some_and(|last| last.shape == shape);
            let is_invalid = |refusal: &Refusal| refusal.wait.cause() == Cause::Invalid;
            if !checked && let Some(refusal) = refusal(pod, &shape, fleet, rankings) {
                if !left_out.as_ref().is_some_and(is_invalid) {
                    left_out = Some(refusal);
                }
                continue;
            }
            let rank_with_chips = rank.filter(|_| pod.has_chips());
            let previous =
                rank_with_chips.filter(|_| settings.prefer_previous_node).and_then(|rank| {
                    let recorded = || {
                        gang.spec
                            .as_ref()?
                            .previous_nodes
                            .iter()
                            .find(|(had, _)| *had == rank)
                            .map(|(_, node)| node)
                    };
                    fleet.node_ids.get(gang.previous.get(&rank).or_else(recorded)?).copied()
                });
            let avoid = rank_with_chips.and_then(|rank| seats.get(&rank).copied());
            members.push(Member { pod: id, shape, rank, previous, avoid });
        }

        let missing = (gang.minimum() as usize).saturating_sub(placed().count());
        let missing_roles = (gang.role_minimums().iter())
            .map(|(role, minimum)| {
                (
                    role.clone(),
                    minimum.saturating_sub(
                        placed().filter(|pod| pod.spec.role == *role).count() as u32
                    ),
                )
            })
            .filter(|(_, missing)| *missing > 0)
            .collect();
        let mut job = Self {
            members,
            missing,
            missing_roles,
            levels: Vec::new(),
            seated,
            distributed,
            service: policy.service,
            left_out,
        };
        if let Some(lack) = job.lack_of_members(gang, fleet) {
            return Err(job.left_out.unwrap_or_else(|| lack.into()));
        }
        job.levels = levels.map_err(Wait::invalid)?;
        Ok(job)
    }

    /// Whether the gang has its minimum, so that the waiting members are extra.
    pub fn is_whole(&self) -> bool {
        self.missing == 0 && self.missing_roles.is_empty()
    }

    /// What to place next: the gang's minimum, or else each extra member or block by itself.
    pub fn goals(&self, fleet: &Fleet) -> Vec<Goal<'_>> {
        let block = self.levels.iter().find(|level| level.domain != Domain::Tree);
        let same_block = |a: &Member, b: &Member| {
            block.is_some_and(|level| level.block_of(a) == level.block_of(b))
        };
        if self.is_whole() {
            return self.members.chunk_by(same_block).map(Goal::all).collect();
        }
        if block.is_none() {
            let for_roles = self.missing_roles.iter().map(|(_, missing)| *missing as usize).sum();
            return vec![Goal {
                members: &self.members,
                count: self.missing.max(for_roles),
                roles: &self.missing_roles,
            }];
        }
        let mut end = 0;
        for block in self.members.chunk_by(same_block) {
            end += block.len();
            if end >= self.missing && self.short_role(&self.members[..end], fleet).is_none() {
                break;
            }
        }
        vec![Goal::all(&self.members[..end])]
    }

    /// The number of a member's super-pod block.
    pub fn super_pod_block(&self, member: &Member) -> Option<u32> {
        self.levels.iter().find(|level| level.domain == Domain::SuperPod)?.block_of(member)
    }

    fn short_role(&self, members: &[Member], fleet: &Fleet) -> Option<(&Name, usize)> {
        self.missing_roles.iter().find_map(|(role, missing)| {
            let have =
                members.iter().filter(|member| fleet.pods[member.pod].spec.role == *role).count();
            (have < *missing as usize).then(|| (role, *missing as usize - have))
        })
    }

    fn lack_of_members(&self, gang: &Gang, fleet: &Fleet) -> Option<Wait> {
        if self.members.len() < self.missing {
            return Some(too_few(gang, self.missing - self.members.len()));
        }
        let (role, lacking) = self.short_role(&self.members, fleet)?;
        let summary = format!("role {role} has fewer pods than its minimum");
        Some(Wait::because(Cause::RoleMembers, summary, more_pods(lacking)))
    }
}

fn too_few(gang: &Gang, lacking: usize) -> Wait {
    let minimum = gang.minimum() as usize;
    let summary = format!(
        "the group has {} of the {minimum} pods that must start together",
        minimum - lacking
    );
    Wait::because(Cause::Members, summary, more_pods(lacking))
}

fn more_pods(lacking: usize) -> String {
    format!("create {}, or lower the minimum", diagnosis::count(lacking as u64, "more pod"))
}

/// The waiting pods in order, each with its rank. Ordinals become ranks only if all of them can.
fn ranked(gang: &Gang, fleet: &Fleet) -> Vec<(PodId, Option<u32>)> {
    let (mut waiting, mut taken) = (Vec::new(), HashSet::default());
    for &id in &gang.members {
        let pod = &fleet.pods[id];
        match pod.standing() {
            Standing::Waiting => waiting.push((id, pod.rank)),
            Standing::Leaving | Standing::Failed => continue,
            Standing::Booked | Standing::Bound | Standing::Succeeded => {}
        }
        taken.extend(pod.rank.filter(|_| pod.has_chips()));
    }
    waiting.sort_by_key(|&(id, _)| {
        let spec = &fleet.pods[id].spec;
        (&spec.role, spec.ordinal, &spec.name)
    });
    let needs_rank =
        |(id, rank): &(PodId, Option<u32>)| rank.is_none() && fleet.pods[*id].has_chips();
    let mut with_ordinals = taken.clone();
    let mut ordinals = waiting
        .iter()
        .filter(|entry| needs_rank(entry))
        .filter_map(|(id, _)| fleet.pods[*id].spec.ordinal);
    let use_ordinals = ordinals.all(|ordinal| with_ordinals.insert(ordinal));
    let taken = if use_ordinals { with_ordinals } else { taken };
    let mut unused = (0..).filter(|rank| !taken.contains(rank));
    for entry in waiting.iter_mut().filter(|entry| needs_rank(entry)) {
        entry.1 =
            fleet.pods[entry.0].spec.ordinal.filter(|_| use_ordinals).or_else(|| unused.next());
    }
    waiting.sort_by_key(|&(id, rank)| (fleet.pods[id].has_chips(), rank));
    waiting
}

/// Why a pod cannot even be tried, if so.
fn refusal(pod: &Pod, shape: &Shape, fleet: &Fleet, rankings: &mut Rankings) -> Option<Refusal> {
    let name = &pod.spec.name;
    Some(match (&pod.spec.obstacle, flaw(shape)) {
        (Some(Obstacle::NotYet(why)), _) => {
            Wait::because(Cause::Members, format!("pod {name}: {why}"), "clear that").into()
        }
        (Some(Obstacle::Invalid(why)), _) => Wait::invalid(format!("pod {name}: {why}")).into(),
        (None, Some(why)) => Wait::invalid(why).into(),
        (None, None) => {
            Refusal { wait: rankings.impossible(fleet, shape)?.clone(), shape: Some(shape.clone()) }
        }
    })
}

/// What is wrong with a shape on any hardware.
fn flaw(shape: &Shape) -> Option<String> {
    shape.ask.chips.iter().find_map(|request| match request.amount {
        Amount::Share { percent: 0, policy: SharePolicy::BestEffort, .. } => None,
        Amount::Percent { percent, .. } | Amount::Share { percent, .. }
            if !(1..=100).contains(&percent) =>
        {
            Some(format!(
                "{percent} percent of a chip cannot be had: choose 1 to 100, or whole chips"
            ))
        }
        Amount::Whole(count) => {
            let (policy, most) =
                shape.hint.and_then(|hint| Some((hint.policy, hint.node_chips?)))?;
            (count > most).then(|| {
                format!("{count} chips per pod exceed the {most} that policy {policy} allows")
            })
        }
        _ => None,
    })
}
