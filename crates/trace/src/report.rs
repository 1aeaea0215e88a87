//! Where the time went, and which ranks held the others up.

mod cause;
mod compare;
mod diagnose;
mod layout;
mod links;
mod notes;
mod waits;

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

pub use cause::{Cause, SlowKernel};
use serde::{Serialize, ser::SerializeMap};

use self::{layout::Layout, waits::Account};
use crate::{Analysis, Breakdown, Digest, Member, Op, SliceId, StepBreakdown, time::digits};

#[derive(Clone, Debug, Serialize)]
pub struct Report {
    /// In order of rank, as [`Analysis::digests`].
    pub ranks: Vec<RankReport>,
    /// Worst first; empty in a healthy run.
    pub stragglers: Vec<Straggler>,
    /// All kernels over all ranks, most time first.
    pub kernels: Vec<Kernel>,
    /// The number of collectives found on two or more ranks.
    pub matched_collectives: usize,
    /// What limits the findings, and what was left out of them on purpose.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct RankReport {
    pub rank: u32,
    pub host: Option<String>,
    pub device: Option<u32>,
    #[serde(flatten)]
    pub breakdown: Breakdown,
    /// The part of its communication spent waiting for other ranks to arrive.
    pub waiting_ns: i64,
    pub steps: Vec<StepBreakdown>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Straggler {
    pub rank: u32,
    /// The waiting that it caused, directly or through others, summed over all who waited.
    pub cost_ns: i64,
    /// How much longer than this rank a typical other one waited: about what the job lost.
    pub delay_ns: i64,
    /// That as a share of the recorded time.
    pub share: f64,
    /// In JSON, `cause` is its sentence and `evidence` its members, with `kind`.
    #[serde(flatten, serialize_with = "sentence_and_evidence")]
    pub cause: Cause,
    /// The collective in which it cost most.
    pub worst: Option<Moment>,
}

/// One collective on the straggler.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Moment {
    pub op: Op,
    pub step: Option<u32>,
    /// When it arrived, on its own clock.
    #[serde(with = "digits")]
    pub start_ns: i64,
    #[serde(with = "digits")]
    pub end_ns: i64,
    /// How long after the first member it arrived.
    pub late_ns: i64,
    /// Only meaningful beside the [`crate::Rank`] that the digest was made from.
    #[serde(skip)]
    pub slice: Option<SliceId>,
    /// Into [`Analysis::matches`].
    #[serde(skip)]
    pub matched: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Kernel {
    pub name: Arc<str>,
    pub count: u64,
    pub total_ns: i64,
    /// The number of ranks that ran it.
    pub ranks: u32,
}

fn sentence_and_evidence<S: serde::Serializer>(cause: &Cause, to: S) -> Result<S::Ok, S::Error> {
    let mut map = to.serialize_map(None)?;
    map.serialize_entry("cause", &cause.to_string())?;
    map.serialize_entry("evidence", cause)?;
    map.end()
}

pub(crate) fn build(analysis: &Analysis) -> Report {
    let accounts = waits::follow(analysis);
    let layout = Layout::of(analysis);
    let mut stragglers = diagnose::stragglers(analysis, &layout, &accounts);
    stragglers.extend(links::stragglers(analysis, &layout));
    stragglers.sort_by_key(|straggler| (straggler.rank, Reverse(straggler.cost_ns)));
    stragglers.dedup_by_key(|straggler| straggler.rank);
    stragglers.sort_by_key(|straggler| Reverse(straggler.cost_ns));

    let rank = |(digest, account): (&Digest, &Account)| RankReport {
        rank: digest.about.rank,
        host: digest.about.host.clone(),
        device: digest.about.device,
        breakdown: digest.breakdown,
        waiting_ns: account.waited,
        steps: digest.steps.clone(),
        warnings: digest.about.warnings.clone(),
    };
    Report {
        notes: notes::notes(analysis, &accounts, !stragglers.is_empty()),
        ranks: analysis.digests.iter().zip(&accounts).map(rank).collect(),
        stragglers,
        kernels: kernels(&analysis.digests),
        matched_collectives: analysis
            .matches
            .iter()
            .filter(|matched| matched.op.synchronizes())
            .count(),
    }
}

impl Moment {
    fn of(analysis: &Analysis, matched: usize, member: &Member) -> Self {
        let call = analysis.call(member);
        let longest =
            analysis.matches[matched].members.iter().map(|other| other.wait_ns).max().unwrap_or(0);
        let late_ns = longest - member.wait_ns;
        Self {
            op: call.op,
            step: call.step,
            start_ns: call.start,
            end_ns: call.end,
            late_ns,
            slice: call.slice,
            matched,
        }
    }
}

fn kernels(digests: &[Digest]) -> Vec<Kernel> {
    let mut by_name = BTreeMap::new();
    for own in digests.iter().flat_map(|digest| &digest.kernels) {
        let all = by_name.entry(&own.name).or_insert_with(|| Kernel {
            name: own.name.clone(),
            count: 0,
            total_ns: 0,
            ranks: 0,
        });
        all.count += own.count;
        all.total_ns = all.total_ns.saturating_add(own.total_ns);
        all.ranks += 1;
    }
    let mut kernels: Vec<_> = by_name.into_values().collect();
    kernels.sort_by_key(|kernel| Reverse(kernel.total_ns));
    kernels
}

/// `rank 3`, or `ranks 0-7, 12`.
pub fn name_ranks(ranks: &[u32]) -> String {
    format!("rank{} {}", if ranks.len() == 1 { "" } else { "s" }, ranges(ranks))
}

/// Numbers in order, with runs shortened: `0-7, 12`.
pub fn ranges(numbers: &[u32]) -> String {
    let run = |run: &[u32]| match run {
        [first, _, .., last] => format!("{first}-{last}"),
        _ => run.iter().map(u32::to_string).collect::<Vec<_>>().join(", "),
    };
    numbers.chunk_by(|a, b| b.wrapping_sub(*a) == 1).map(run).collect::<Vec<_>>().join(", ")
}
