//! Decides which ranks are stragglers, and why.
//!
//! In every collective someone is last, so being charged for waiting is not enough. A straggler
//! also waits clearly less than the others do, by more than that varies from step to step, and
//! its own time shows where the difference went.

use super::{
    Cause, Moment, Straggler,
    compare::{Comparison, Slowdown},
    layout::Layout,
    waits::Account,
};
use crate::{
    Analysis,
    stats::{median, part},
};

/// The smallest share of the recorded time worth reporting, by what it is lost to. Kernel times
/// repeat almost exactly; a host's do not, least of all when the CPUs also do the computing.
const KERNELS: f64 = 0.015;
const WORK: f64 = 0.03;
const HOST: f64 = 0.05;
const ON_CPUS: f64 = 0.15;

/// One step that loses this share of its length is reported, however long the recording.
const STALL: f64 = 0.3;

/// Kernels are slow from this ratio on; against another stage, whose shapes differ, from the second.
const SLOW_RATIO: f64 = 1.03;
const SLOW_RATIO_ACROSS_STAGES: f64 = 1.1;

const KERNELS_LISTED: usize = 5;

pub fn stragglers(analysis: &Analysis, layout: &Layout, accounts: &[Account]) -> Vec<Straggler> {
    let straggler = |index: usize| {
        let (account, stage): (_, Vec<_>) = (&accounts[index], layout.stage_of(index).collect());
        let (_, matched) = account.worst?;
        let peers: Vec<_> = stage.iter().copied().filter(|&other| other != index).collect();
        let examine = |others: &[usize]| Case::open(analysis, accounts, index, others);
        let among_peers = examine(&peers).and_then(|case| Some((case.among_peers()?, case)));
        let (cause, case) = among_peers.or_else(|| {
            let case = examine(&layout.outside_stage_of(index).collect::<Vec<_>>())?;
            Some((
                case.across_stages(
                    stage.iter().map(|&index| analysis.digests[index].about.rank).collect(),
                )?,
                case,
            ))
        })?;
        let member = analysis.matches[matched].members.iter().find(|member| member.index == index);
        Some(Straggler {
            rank: analysis.digests[index].about.rank,
            cost_ns: account.cost.round() as i64,
            delay_ns: case.lead,
            share: case.lead as f64 / case.comparison.window() as f64,
            cause,
            worst: member.map(|member| Moment::of(analysis, matched, member)),
        })
    };
    (0..accounts.len()).filter_map(straggler).collect()
}

/// A rank that others wait for more than it waits for them.
struct Case<'a> {
    comparison: Comparison<'a>,
    lead: i64,
    /// The time that the thresholds are shares of.
    scale: i64,
    on_host: bool,
}

impl<'a> Case<'a> {
    fn open(
        analysis: &'a Analysis,
        accounts: &'a [Account],
        index: usize,
        others: &[usize],
    ) -> Option<Self> {
        let comparison = Comparison::new(analysis, accounts, index, others)?;
        let (mut lead, mut scale) = (comparison.lead(), comparison.window());
        let on_host = analysis.digests[index].on_host;
        if lead <= 0 || accounts[index].cost < lead as f64 / 4.0 {
            return None;
        }
        let steps = comparison.lead_by_step();
        if steps.len() >= 3 {
            let usual = median(steps.iter().map(|&(lead, _)| lead))?;
            let scatter = median(steps.iter().map(|&(lead, _)| (lead - usual).abs()))?;
            // Three standard errors of the sum; 1.48 turns a median deviation into a standard one.
            if lead <= part(scatter, 3.0 * 1.48 * (steps.len() as f64).sqrt()) {
                return None;
            }
            let step_length = median(steps.iter().map(|&(_, length)| length))?;
            if on_host {
                // Any process is descheduled now and then, so only a habit counts.
                lead = lead.min(usual.saturating_mul(steps.len() as i64));
            } else if steps.iter().any(|&(lead, _)| lead > part(step_length, STALL)) {
                scale = scale.min(step_length.saturating_mul(4));
            }
        }
        Some(Self { comparison, lead, scale, on_host })
    }

    /// Whether both the lead and `excess` are at least `share` of the time.
    fn matters(&self, excess: i64, share: f64) -> bool {
        let share = if self.on_host { ON_CPUS } else { share };
        self.lead.min(excess) > part(self.scale, share)
    }

    /// Against ranks that do the same work.
    fn among_peers(&self) -> Option<Cause> {
        let excess = self.comparison.excess();
        let lost = excess.computing.max(0).saturating_add(excess.free.max(0));
        let slow = self
            .comparison
            .slowdown()
            .filter(|slow| slow.ratio >= SLOW_RATIO && slow.excess >= lost / 3);
        match slow {
            Some(slow) if self.matters(slow.excess, KERNELS) => {
                let steady =
                    slow.typical_ratio >= SLOW_RATIO && self.comparison.computes_steadily_longer();
                Some(slow_kernels(slow, steady))
            }
            _ if excess.computing > excess.free => self
                .matters(excess.computing, WORK)
                .then_some(Cause::MoreWork { excess_ns: excess.computing }),
            _ => self.idle(excess.free, excess.before_steps),
        }
    }

    /// Against the other stages of a pipeline, for a rank that is no worse than its own stage.
    fn across_stages(&self, stage: Vec<u32>) -> Option<Cause> {
        let excess = self.comparison.excess();
        if excess.free > excess.computing {
            return self.idle(excess.free, excess.before_steps);
        }
        // With no peer to compare with, a bad chip shows in that kernels of every kind are slow.
        let is_chip = |slow: &Slowdown| {
            stage.len() == 1
                && slow.typical_ratio >= SLOW_RATIO_ACROSS_STAGES
                && slow.excess >= excess.computing / 2
        };
        let cause = match self.comparison.slowdown().filter(is_chip) {
            // Every stage gets the same inputs.
            Some(slow) => slow_kernels(slow, true),
            None => Cause::UnbalancedStage { excess_ns: excess.computing, stage },
        };
        self.matters(excess.computing, HOST).then_some(cause)
    }

    fn idle(&self, free: i64, before_steps: i64) -> Option<Cause> {
        self.matters(free, HOST).then_some(match before_steps > part(free, 0.6) {
            true => Cause::LateStart { excess_ns: before_steps },
            false => Cause::SlowHost { excess_ns: free },
        })
    }
}

fn slow_kernels(Slowdown { excess, ratio, mut kernels, .. }: Slowdown, steady: bool) -> Cause {
    kernels.truncate(KERNELS_LISTED);
    Cause::SlowKernels { excess_ns: excess, ratio, steady, kernels }
}
