//! Utilisation, and waits by job size.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{Outcome, Workload, optional_seconds, seconds};
use crate::Time;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Summary {
    pub chips: u64,
    /// From the first arrival to the last arrival, start or end.
    #[serde(rename = "span_s", serialize_with = "seconds")]
    pub span: Time,
    /// The mean part of all chips in use over the span; if that is 0, the part in use at the end.
    pub utilisation: f64,
    /// The part of all chips held by jobs that never end.
    pub allocated_at_end: f64,
    /// Over all jobs.
    pub all: SizeSummary,
    /// From the smallest jobs to the largest.
    pub sizes: Vec<SizeSummary>,
}

/// The jobs of one size. Waits are those of the jobs that were placed, and `None` if none was.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct SizeSummary {
    /// The chips of the whole job; `shares` for jobs of slices; or `all`.
    pub size: String,
    pub jobs: usize,
    pub placed: usize,
    #[serde(rename = "mean_wait_s", serialize_with = "optional_seconds")]
    pub mean_wait: Option<Time>,
    #[serde(rename = "median_wait_s", serialize_with = "optional_seconds")]
    pub median_wait: Option<Time>,
    #[serde(rename = "p99_wait_s", serialize_with = "optional_seconds")]
    pub p99_wait: Option<Time>,
    #[serde(rename = "longest_wait_s", serialize_with = "optional_seconds")]
    pub longest_wait: Option<Time>,
}

impl Summary {
    /// Sums up what [`run`](super::run) returned for a workload.
    pub fn new(workload: &Workload, outcomes: &[Outcome]) -> Self {
        let nodes = workload.nodes.iter().filter_map(|node| node.spec().ok()?.chips);
        let chips: u64 = nodes.map(|chips| chips.chips.len() as u64).sum();
        let started = || {
            workload
                .jobs
                .iter()
                .zip(outcomes)
                .filter_map(|(job, outcome)| Some((job, outcome.start?)))
        };
        let arrivals = || workload.jobs.iter().map(|job| job.arrival());
        let ends = started().map(|(job, start)| start + job.duration().unwrap_or_default());
        let end = ends.chain(arrivals()).max().unwrap_or_default();
        let span = end - arrivals().min().unwrap_or_default();
        let part = |percent: f64| percent / (100 * chips.max(1)) as f64;
        let allocated_at_end = part(
            started()
                .filter(|(job, _)| job.duration_s.is_none())
                .map(|(job, _)| job.percent())
                .sum::<u64>() as f64,
        );
        let used = started().map(|(job, start)| {
            job.percent() as f64 * job.duration().unwrap_or(end - start).as_secs_f64()
        });
        let utilisation = if span.is_zero() {
            allocated_at_end
        } else {
            part(used.fold(0.0, |sum, used| sum + used)) / span.as_secs_f64()
        };

        // Shares sort after jobs without chips, and before those with one.
        let mut waits = BTreeMap::<(u64, bool), Vec<Option<Time>>>::new();
        for (job, outcome) in workload.jobs.iter().zip(outcomes) {
            let is_share = job.chips > 0 && job.share_percent.is_some_and(|percent| percent != 100);
            let size = if is_share { 0 } else { job.percent() / 100 };
            waits
                .entry((size, is_share))
                .or_default()
                .push(outcome.start.map(|start| start - job.arrival()));
        }
        let all = SizeSummary::new(
            "all".to_owned(),
            &waits.values().flatten().copied().collect::<Vec<_>>(),
        );
        let name = |(size, is_share): (u64, bool)| {
            if is_share { "shares".to_owned() } else { size.to_string() }
        };
        let sizes =
            waits.iter().map(|(&size, waits)| SizeSummary::new(name(size), waits)).collect();
        Self { chips, span, utilisation, allocated_at_end, all, sizes }
    }
}

impl SizeSummary {
    fn new(size: String, waits: &[Option<Time>]) -> Self {
        let mut placed: Vec<_> = waits.iter().flatten().copied().collect();
        placed.sort_unstable();
        let percentile = |percent: usize| {
            placed.get((placed.len() * percent).div_ceil(100).checked_sub(1)?).copied()
        };
        let (median_wait, p99_wait, longest_wait) =
            (percentile(50), percentile(99), percentile(100));
        let mean_wait = placed.iter().sum::<Time>().checked_div(placed.len() as u32);
        Self {
            mean_wait,
            size,
            jobs: waits.len(),
            placed: placed.len(),
            median_wait,
            p99_wait,
            longest_wait,
        }
    }
}
