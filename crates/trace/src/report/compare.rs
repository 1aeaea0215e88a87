//! How one rank differs from a typical one among others, over the time that both recorded.

use std::{cmp::Reverse, collections::HashMap};

use super::{SlowKernel, waits::Account};
use crate::{
    Analysis, Breakdown, Digest, KernelTotal,
    intervals::Interval,
    stats::{median, part, spread, upper_median},
};

/// A median over this many ranks is steady enough, and keeps the report linear in the ranks.
const SAMPLE: usize = 31;

pub struct Comparison<'a> {
    analysis: &'a Analysis,
    accounts: &'a [Account],
    rank: usize,
    /// Each other rank with the time that both recorded, on the base's clock.
    others: Vec<(usize, Interval)>,
}

/// What the rank has more of than the typical other.
pub struct Excess {
    pub computing: i64,
    pub free: i64,
    /// The part of `free` that comes before the first kernel of a step.
    pub before_steps: i64,
}

/// The rank's kernels against those of the same name on the others.
pub struct Slowdown {
    pub excess: i64,
    pub ratio: f64,
    /// The median ratio over the names: high only if kernels of all kinds are slow.
    pub typical_ratio: f64,
    /// Worst first.
    pub kernels: Vec<SlowKernel>,
}

impl<'a> Comparison<'a> {
    /// `None` if none of `others` recorded at the same time.
    pub fn new(
        analysis: &'a Analysis,
        accounts: &'a [Account],
        rank: usize,
        others: &[usize],
    ) -> Option<Self> {
        let extent = |index: usize| {
            let ((start, end), clock) = (analysis.digests[index].extent, analysis.clocks[index]);
            (clock.to_base(start), clock.to_base(end))
        };
        let own = extent(rank);
        let common =
            |&other: &usize| (other, (own.0.max(extent(other).0), own.1.min(extent(other).1)));
        let mut others: Vec<_> = spread(others, SAMPLE).map(common).collect();
        let longest = others
            .iter()
            .map(|&(_, window)| length(window))
            .max()
            .filter(|&longest| longest > 0)?;
        others.retain(|&(_, window)| length(window) > longest / 2);
        Some(Self { analysis, accounts, rank, others })
    }

    pub fn window(&self) -> i64 {
        self.typical(|_, window| length(window))
    }

    /// How much longer the typical other waited. The rank that holds a job up waits least.
    pub fn lead(&self) -> i64 {
        self.lead_within((i64::MIN, i64::MAX))
    }

    /// The lead in each of its steps, and the length of that step.
    pub fn lead_by_step(&self) -> Vec<(i64, i64)> {
        let (digest, clock) = (&self.analysis.digests[self.rank], self.analysis.clocks[self.rank]);
        let edges = digest.step_times.iter().map(|step| step.start).chain([digest.extent.1]);
        let edges: Vec<_> = edges.map(|time| clock.to_base(time)).collect();
        edges
            .windows(2)
            .map(|step| (self.lead_within((step[0], step[1])), length((step[0], step[1]))))
            .collect()
    }

    fn lead_within(&self, limits: Interval) -> i64 {
        self.typical(|other, window| {
            let from = window.0.max(limits.0);
            let to = window.1.min(limits.1).max(from);
            let waited = |index: usize| {
                self.accounts[index].waiting.before(to) - self.accounts[index].waiting.before(from)
            };
            waited(other) - waited(self.rank)
        })
    }

    pub fn excess(&self) -> Excess {
        let more = |measure: fn(&Digest, Interval) -> i64| {
            self.typical(|other, window| {
                let [own, theirs] = [self.rank, other].map(|index| {
                    measure(&self.analysis.digests[index], self.on_own_clock(index, other, window))
                });
                own.saturating_sub(theirs)
            })
        };
        Excess {
            computing: more(|digest, window| digest.usage(window).computing),
            free: more(|digest, window| length(window) - digest.usage(window).busy),
            before_steps: more(|digest, (from, to)| {
                let steps = digest.step_times.iter().zip(&digest.step_gaps);
                steps
                    .filter(|(step, _)| (from..to).contains(&step.start))
                    .fold(0, |sum, (_, &gap)| sum.saturating_add(gap))
            }),
        }
    }

    /// The window on the clock of `index`. Two ranks that began at the same point of the job are
    /// each measured from their own beginning, as one profiler may have started later.
    fn on_own_clock(&self, index: usize, other: usize, window: Interval) -> Interval {
        let digests = &self.analysis.digests;
        let [own, theirs] = [self.rank, other].map(|index| &digests[index]);
        let began_alike = match (own.about.steps.first(), theirs.about.steps.first()) {
            (Some(own), Some(theirs)) => own == theirs,
            _ => own.collectives.len() == theirs.collectives.len(),
        };
        let [from, to] = [window.0, window.1]
            .map(|time| time.saturating_add(self.analysis.clocks[index].offset_at(time)));
        (if began_alike { digests[index].origin } else { from }, to)
    }

    /// `None` if the rank and the others have no kernel in common.
    pub fn slowdown(&self) -> Option<Slowdown> {
        let digests = &self.analysis.digests;
        let (mut kernels, mut usual_total) = (Vec::new(), 0.0);
        for own in &digests[self.rank].kernels {
            let scaled = |&(other, _): &(usize, _)| {
                let all = &digests[other].kernels;
                let KernelTotal { count, total_ns, .. } =
                    all[all.binary_search_by(|kernel| kernel.name.cmp(&own.name)).ok()?];
                Some(part(total_ns, own.count as f64 / count as f64))
            };
            let Some(usual) =
                median(self.others.iter().filter_map(scaled)).filter(|&usual| usual > 0)
            else {
                continue;
            };
            usual_total += usual as f64;
            kernels.push(SlowKernel {
                name: own.name.clone(),
                ratio: own.total_ns as f64 / usual as f64,
                excess_ns: own.total_ns - usual,
            });
        }
        let typical_ratio =
            median(kernels.iter().map(|kernel| part(1000, kernel.ratio)))? as f64 / 1000.0;
        let excess = kernels.iter().fold(0i64, |sum, kernel| sum.saturating_add(kernel.excess_ns));
        kernels.retain(|kernel| kernel.excess_ns > 0);
        kernels.sort_by_key(|kernel| Reverse(kernel.excess_ns));
        Some(Slowdown { excess, ratio: 1.0 + excess as f64 / usual_total, typical_ratio, kernels })
    }

    /// Whether its computing exceeds that of the others by one ratio, whichever step and whichever
    /// other is taken. Inputs that vary in size give ratios that vary.
    pub fn computes_steadily_longer(&self) -> bool {
        const LEAST_PAIRS: usize = 6;
        const MILLION: i64 = 1_000_000;
        let digests = &self.analysis.digests;
        let own = &digests[self.rank];
        let mut pairs = Vec::new();
        for theirs in self.others.iter().map(|&(other, _)| &digests[other]) {
            let by_step: HashMap<_, _> =
                theirs.steps.iter().map(|it| (it.step, it.breakdown)).collect();
            pairs.extend(
                own.steps.iter().filter_map(|it| Some((it.breakdown, *by_step.get(&it.step)?))),
            );
            pairs.extend(own.steps.is_empty().then_some((own.breakdown, theirs.breakdown)));
        }
        let excess = |(own, theirs): &(Breakdown, Breakdown)| {
            part(MILLION, own.computing_ns as f64 / theirs.computing_ns.max(1) as f64 - 1.0)
        };
        let usual = median(pairs.iter().map(excess)).unwrap_or(0);
        let alike =
            pairs.iter().filter(|pair| excess(pair).saturating_sub(usual).abs() < usual / 6);
        pairs.len() >= LEAST_PAIRS && 3 * alike.count() >= 2 * pairs.len()
    }

    /// The upper median, so that a rank stands out even if half of the others are like it.
    fn typical(&self, measure: impl Fn(usize, Interval) -> i64) -> i64 {
        upper_median(self.others.iter().map(|&(other, window)| measure(other, window))).unwrap_or(0)
    }
}

fn length((from, to): Interval) -> i64 {
    to.saturating_sub(from).max(0)
}
