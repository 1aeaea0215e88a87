//! What pods have asked for lately, and so how much of a node's free chips is likely to go unused.
//!
//! Chips go unused in three ways: a chip's remainder is too small for the shares that come; the
//! node runs out of CPU or memory first; or its free chips do not add up to the pods that want
//! several. A pod goes where it adds least to the sum of the three.

use std::collections::BTreeMap;

use crate::{
    Chip, Grant, Name, Part, Slicing,
    amounts::Resource,
    fleet::{Load, Node, Pod, Room},
};

/// The kinds of pod that a forecast keeps: the commonest.
const KINDS: usize = 32;
/// Forecasts are revised as the pods seen grow fourfold, up to this many, and then at this interval.
const WINDOW: usize = 2048;
/// A revision ranks every node again, so it is made only if this part of the mix has changed: at
/// first, and once the window is full.
const DRIFT: (f64, f64) = (0.02, 0.2);
/// The weight of chips that CPU or memory would leave idle if pods of one kind filled the node,
/// and the further weight if not even one such pod fits.
const STRANDED: (f64, f64) = (0.2, 0.3);
/// The odds that a remainder is never offered a share, against the frequency of those that fit:
/// for any remainder, and for each like it that even a perfect packing leaves.
const NEGLECT: (f64, f64) = (0.003, 0.5);
/// Waste is counted in this many parts of a percent of a chip.
const SCALE: f64 = 100.0;

/// A value for each percent of a chip.
type ByPercent = [f64; 101];

#[derive(Default)]
pub(crate) struct Mix {
    pools: Vec<Pool>,
    edition: u64,
}

/// The nodes that offer one resource in one mode, and the pods that they have been given.
struct Pool {
    resource: Name,
    slicing: Slicing,
    counts: BTreeMap<Kind, f64>,
    seen: usize,
    next_revision: usize,
    forecast: Forecast,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Kind {
    cpu: i64,
    memory: i64,
    chips: u32,
    /// Of each chip.
    percent: u32,
}

struct Forecast {
    /// The frequency of every kind when it was made.
    basis: BTreeMap<Kind, f64>,
    common: Vec<(Kind, f64)>,
    /// For each free percent of a chip, how much of it is likely to stay free.
    remainders: ByPercent,
}

impl Mix {
    /// Rises whenever [`waste`](Self::waste) may give other answers.
    pub fn edition(&self) -> u64 {
        self.edition
    }

    /// Learns from a pod that was seated on `node`, in a cluster of so many nodes.
    pub fn observe(&mut self, pod: &Pod, node: &Node, nodes: usize) {
        let (Some(chips), Some(kind)) = (&node.spec.chips, Kind::of(pod, node)) else { return };
        let at = self.position(node).unwrap_or_else(|| {
            let (resource, slicing, counts) =
                (chips.resource.clone(), chips.slicing, BTreeMap::new());
            self.pools.push(Pool {
                resource,
                slicing,
                forecast: Forecast::new(BTreeMap::new()),
                counts,
                seen: 0,
                next_revision: 8,
            });
            self.pools.len() - 1
        });
        self.edition += u64::from(self.pools[at].observe(kind, nodes));
    }

    /// How much of the free chips in `room` is likely to go unused.
    pub fn waste(&self, node: &Node, room: &Room) -> i64 {
        let Some(forecast) = self.forecast(node) else { return 0 };
        let idle = (node.healthy - room.taken).len();
        let open =
            room.sliced.iter().filter(|sliced| (node.healthy - room.closed).contains(sliced.chip));
        let (mut lost, mut usable) = (0.0, f64::from(100 * idle));
        for free in open.filter_map(|sliced| remainder(node.chip(sliced.chip)?, sliced.load)) {
            lost += forecast.remainders[free];
            usable += free as f64 - forecast.remainders[free];
        }
        let (cpu, memory) = (
            room.free.get(Resource::CPU).max(0) as f64,
            room.free.get(Resource::MEMORY).max(0) as f64,
        );
        for &(kind, frequency) in forecast.common.iter().filter(|_| usable > 0.0) {
            let times = |free: f64, each: i64| if each > 0 { free / each as f64 } else { f64::MAX };
            let pods = times(cpu, kind.cpu).min(times(memory, kind.memory)) as u32;
            let stranded =
                (usable - f64::from(pods) * f64::from(kind.chips * kind.percent)).max(0.0);
            // Only for powers of two, so that an idle node never looks worse than a used one.
            let odd = if kind.chips.is_power_of_two() { idle & (kind.chips - 1) } else { 0 };
            lost += frequency
                * (stranded * (STRANDED.0 + if pods == 0 { STRANDED.1 } else { 0.0 })
                    + f64::from(100 * odd));
        }
        (lost * SCALE + 0.5) as i64
    }

    /// The part of a node's [`waste`](Self::waste) that is the remainder of one shared chip.
    pub fn chip_waste(&self, node: &Node, chip: &Chip, load: Option<Load>) -> i64 {
        let lost = || Some(self.forecast(node)?.remainders[remainder(chip, load?)?]);
        (lost().unwrap_or(0.0) * SCALE + 0.5) as i64
    }

    fn forecast(&self, node: &Node) -> Option<&Forecast> {
        Some(&self.pools[self.position(node)?].forecast)
            .filter(|forecast| !forecast.common.is_empty())
    }

    fn position(&self, node: &Node) -> Option<usize> {
        let chips = node.spec.chips.as_ref()?;
        self.pools
            .iter()
            .position(|pool| pool.slicing == chips.slicing && pool.resource == chips.resource)
    }
}

impl Pool {
    /// Returns whether the forecast was revised.
    fn observe(&mut self, kind: Kind, nodes: usize) -> bool {
        *self.counts.entry(kind).or_default() += 1.0;
        self.seen += 1;
        if self.seen < self.next_revision {
            return false;
        }
        let total: f64 = self.counts.values().sum();
        let frequencies: BTreeMap<_, _> =
            self.counts.iter().map(|(kind, count)| (*kind, count / total)).collect();
        let gained = |(kind, frequency): (&Kind, &f64)| {
            (frequency - self.forecast.basis.get(kind).unwrap_or(&0.0)).max(0.0)
        };
        let drifted = frequencies.iter().map(gained).sum::<f64>()
            > if self.seen <= WINDOW { DRIFT.0 } else { DRIFT.1 };
        if drifted {
            self.forecast = Forecast::new(frequencies);
        }
        if self.seen < WINDOW {
            self.next_revision *= 4;
        } else {
            self.next_revision += WINDOW.max(nodes);
            self.counts.values_mut().for_each(|count| *count /= 2.0);
            self.counts.retain(|_, count| *count > 0.1);
        }
        drifted
    }
}

impl Kind {
    /// `None` for a pod without chips or with hard slices, which have their own rule.
    fn of(pod: &Pod, node: &Node) -> Option<Self> {
        let (chips, percent) = match *pod.grants().first()? {
            Grant { part: Part::Whole, .. } => (pod.grants().len() as u32, 100),
            Grant { part: Part::Soft { percent, memory_mib, .. }, chip } => {
                (1, size(node.chip(chip)?, percent, memory_mib))
            }
            Grant { part: Part::Hard { .. }, .. } => return None,
        };
        let (cpu, memory) =
            (pod.ask.requests.get(Resource::CPU), pod.ask.requests.get(Resource::MEMORY));
        (percent > 0).then_some(Self { cpu, memory, chips, percent })
    }
}

impl Forecast {
    fn new(basis: BTreeMap<Kind, f64>) -> Self {
        let mut shares = [0.0; 101];
        basis.iter().for_each(|(kind, frequency)| shares[kind.percent as usize] += frequency);
        let mut common: Vec<_> =
            basis.iter().map(|(kind, frequency)| (*kind, *frequency)).collect();
        common.sort_by(|a, b| b.1.total_cmp(&a.1));
        common.truncate(KINDS);
        let kept: f64 = common.iter().map(|(_, frequency)| frequency).sum();
        common.iter_mut().for_each(|(_, frequency)| *frequency /= kept);
        Self { basis, common, remainders: expected_remainders(&shares) }
    }
}

/// A remainder is either neglected, and lost whole, or takes one of the shares that leave less to
/// lose than waiting on would. Each happens in proportion to its frequency.
fn expected_remainders(shares: &ByPercent) -> ByPercent {
    const ALIKE: usize = 10;
    let (unavoidable, mut expected) = (unavoidable_remainders(*shares), [0.0; 101]);
    for free in 1..100 {
        let rivals: f64 =
            unavoidable[(free + 1usize).saturating_sub(ALIKE).max(1)..=free].iter().sum();
        let mut odds = NEGLECT.0 + NEGLECT.1 * rivals;
        let mut lost = odds * free as f64;
        let mut offers: Vec<(f64, f64)> =
            (1..=free).map(|share| (expected[free - share], shares[share])).collect();
        offers.sort_by(|a, b| a.0.total_cmp(&b.0));
        for (left, frequency) in offers {
            if left < lost / odds {
                lost += left * frequency;
                odds += frequency;
            }
        }
        expected[free] = lost / odds;
    }
    expected
}

/// The remainders left when shares in these proportions are packed at leisure: the largest first,
/// each into the tightest chip.
fn unavoidable_remainders(mut shares: ByPercent) -> ByPercent {
    const NONE: f64 = 1e-9;
    let mut remainders = [0.0; 101];
    for share in (1..100).rev() {
        while let Some(free) =
            (share..100).find(|&free| shares[share] > NONE && remainders[free] > NONE)
        {
            let filled = f64::min(remainders[free], shares[share]);
            remainders[free] -= filled;
            remainders[free - share] += filled;
            shares[share] -= filled;
        }
        remainders[100 % share] += shares[share] / (100 / share) as f64;
    }
    remainders
}

/// The percent of a chip that shares take: of its cores or of its memory, whichever is more.
fn size(chip: &Chip, percent: u32, memory_mib: u32) -> u32 {
    let of_memory = 100 * u64::from(memory_mib) / u64::from(chip.memory_mib.max(1));
    of_memory.max(percent.into()).min(100) as u32
}

fn remainder(chip: &Chip, load: Load) -> Option<usize> {
    let Load::Soft(sum) = load else { return None };
    Some(100 - size(chip, sum.percent, sum.memory_mib) as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_remainder_is_worth_keeping_only_if_shares_come_that_fill_it() {
        let mut shares = [0.0; 101];
        (shares[30], shares[70], shares[81]) = (0.4, 0.3, 0.3);
        let expected = expected_remainders(&shares);
        assert!((expected[19] - 19.0).abs() < 1e-6, "nothing fits beside 81 percent");
        assert!(expected[30] < 1.0 && expected[70] < 2.0, "30 and 70 complete each other");
        assert!(expected[40] > 9.9, "40 takes one 30 and loses the rest");
    }
}
