//! Whether one pod fits one node, which chips it would get there, and how good a place that is.

mod chips;
mod guard;

pub(crate) use chips::{Take, Want};
pub(crate) use guard::{Guard, Lasting};
use smallvec::SmallVec;

use crate::{
    ChipRequest, Effect, NodeHealth, NodeRules, NodeTerm, Packing,
    amounts::Resource,
    fleet::{Node, Room},
    mix::Mix,
    selects,
    shape::Shape,
};

const CORDON: &str = "node.kubernetes.io/unschedulable";

/// Why a node cannot take a pod, from the furthest miss to the nearest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Miss {
    Absent,
    Selector,
    Affinity,
    Volume,
    QueueNodes,
    NoSuchChips,
    Mode,
    Pin,
    Hint,
    /// The request at this position is one that the node could not serve even when idle.
    Shape(usize),
    Cordoned,
    Unhealthy,
    PreSeparated,
    SubHealthy,
    /// The taint at this position is not tolerated.
    Taint(usize),
    Chips,
    Slice,
    /// It has enough chips without a holder, but too many of them are faulty.
    FaultyChips,
    /// It has enough free chips, but not linked as they must be.
    Topology,
    Short(Resource),
    Port,
    PodAffinity,
    AntiAffinity,
    Spread,
    Reserved,
}

/// A way to seat a pod on a node.
pub(crate) struct Fit {
    /// What each chip request gets.
    pub takes: SmallVec<[Take; 1]>,
    /// The lower bits of the node's [`key`].
    pub score: u64,
}

/// Whether the node would take such a pod if nothing ran on it, leaving aside plain resources and
/// faulty chips.
pub(crate) fn admits(node: &Node, shape: &Shape) -> Result<(), Miss> {
    let rules = &shape.ask.rules;
    check(node.present, Miss::Absent)?;
    selected(node, rules)?;
    check(rules.volumes.iter().all(|terms| matches_any(node, terms)), Miss::Volume)?;
    check(
        shape.queue_rules.as_ref().is_none_or(|rules| selected(node, rules).is_ok()),
        Miss::QueueNodes,
    )?;
    for (at, request) in shape.ask.chips.iter().enumerate() {
        chips::offered(node, request)?;
        let want = Want::of(node, request, shape.usage).ok_or(Miss::Shape(at))?;
        if let (Want::Whole(count), Some(hint), Some(chips)) = (want, &shape.hint, &node.spec.chips)
        {
            check(hint.met_by(chips.layout, count), Miss::Hint)?;
        }
    }
    check(!node.spec.cordoned || tolerates(rules, CORDON, "", Effect::NoSchedule), Miss::Cordoned)?;
    check(node.spec.health != NodeHealth::Unhealthy, Miss::Unhealthy)?;
    check(node.spec.health != NodeHealth::PreSeparated, Miss::PreSeparated)?;
    check(!(node.sub_healthy && shape.avoids_sub_healthy), Miss::SubHealthy)?;
    barring_taint(node, rules).map_or(Ok(()), |at| Err(Miss::Taint(at)))
}

/// Seats a pod in `room`, on a node that [`admits`] it. Without a mix, waste is not weighed.
pub(crate) fn fit(node: &Node, room: &Room, shape: &Shape, mix: Option<&Mix>) -> Result<Fit, Miss> {
    if let Some(resource) = room.free.short_of(&shape.ask.requests) {
        // A lack of chips says more than the lack of the resource that counts them.
        let lack = shape
            .ask
            .chips
            .first()
            .and_then(|request| chips::take(node, room, shape, request, None).err());
        return Err(lack.unwrap_or(Miss::Short(resource)));
    }
    let mut after = room.clone();
    after.free -= &shape.ask.requests;
    let mut takes = SmallVec::<[Take; 1]>::new();
    for request in &shape.ask.chips {
        let take = chips::take(node, &after, shape, request, mix)?;
        take.apply(&mut after);
        takes.push(take);
    }
    let waste = || mix.map_or(0, |mix| mix.waste(node, &after) - mix.waste(node, room));
    let faulty = (node.chips - node.healthy).len();
    let mut score = Bits::default().push(1, takes.iter().any(Take::fell_back));
    score = match (shape.ask.chips.first(), takes.first()) {
        (Some(ChipRequest { node_order: Packing::Binpack, .. }), _) => {
            score.push(48, chips::FULL - chips::node_load(node, room))
        }
        (Some(ChipRequest { node_order: Packing::Spread, .. }), _) => {
            score.push(48, chips::node_load(node, room))
        }
        (_, Some(take)) => {
            let (faulty, rank, waste) = match *take {
                Take::Whole { rank, .. } => (faulty, rank, waste()),
                Take::Hard { opens, strands, .. } => (0, u8::from(opens), i64::from(strands)),
                Take::Soft { .. } => (0, 0, waste()),
            };
            score
                .push(4, faulty)
                .push(3, rank)
                .signed(24, waste)
                .push(17, chips::free_percent(node, &after))
        }
        (_, None) => {
            // Pods without chips keep away from free chips, and otherwise spread.
            let cpu = node.allocatable.get(Resource::CPU).max(1);
            let busy = 1000.0 * (1.0 - after.free.get(Resource::CPU) as f64 / cpu as f64);
            score
                .push(7, 0u8)
                .signed(24, waste())
                .push(7, (node.healthy - room.taken).len())
                .push(10, busy as u64)
        }
    };
    Ok(Fit { takes, score: score.0 })
}

/// Whether a node can take a pod now, by every rule but reservations.
pub(crate) fn judge(node: &Node, shape: &Shape, guard: &Guard) -> Result<(), Miss> {
    admits(node, shape)?;
    fit(node, &node.room, shape, None)?;
    guard.check(node)
}

/// How good a place a node is, given the score of its fit. Lower is better; the top bit is unused.
pub(crate) fn key(node: &Node, shape: &Shape, score: u64) -> u64 {
    let rules = &shape.ask.rules;
    let shunned = node.spec.taints.iter().filter(|taint| {
        taint.effect == Effect::PreferNoSchedule
            && !tolerates(rules, &taint.key, &taint.value, taint.effect)
    });
    let preferred =
        rules.preferred.iter().chain(shape.queue_rules.iter().flat_map(|rules| &rules.preferred));
    let unmet = preferred.filter(|(_, term)| !term.matches(&node.spec.name, &node.spec.labels));
    Bits::default()
        .push(1, node.sub_healthy)
        .push(3, shunned.count() as u64)
        .push(10, unmet.map(|(weight, _)| u64::from(*weight)).sum::<u64>())
        .push(49, score)
        .0
}

/// Whether a node passes the selector and the required node affinity.
fn selected(node: &Node, rules: &NodeRules) -> Result<(), Miss> {
    check(selects(&rules.selector, &node.spec.labels), Miss::Selector)?;
    check(rules.affinity.as_ref().is_none_or(|terms| matches_any(node, terms)), Miss::Affinity)
}

fn matches_any(node: &Node, terms: &[NodeTerm]) -> bool {
    terms.iter().any(|term| term.matches(&node.spec.name, &node.spec.labels))
}

fn barring_taint(node: &Node, rules: &NodeRules) -> Option<usize> {
    node.spec.taints.iter().position(|taint| {
        taint.effect != Effect::PreferNoSchedule
            && !tolerates(rules, &taint.key, &taint.value, taint.effect)
    })
}

fn tolerates(rules: &NodeRules, key: &str, value: &str, effect: Effect) -> bool {
    rules.tolerations.iter().any(|toleration| toleration.tolerates(key, value, effect))
}

fn check(holds: bool, otherwise: Miss) -> Result<(), Miss> {
    if holds { Ok(()) } else { Err(otherwise) }
}

/// Criteria packed into one integer, the weightiest first. Each saturates at its width.
#[derive(Clone, Copy, Default)]
struct Bits(u64);

impl Bits {
    fn push(self, width: u32, value: impl Into<u64>) -> Self {
        Self(self.0 << width | value.into().min((1 << width) - 1))
    }

    fn signed(self, width: u32, value: i64) -> Self {
        self.push(width, value.saturating_add(1 << (width - 1)).max(0) as u64)
    }
}
