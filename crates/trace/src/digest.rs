//! What alignment and the report need of a rank. It grows with the collectives, not the slices.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use foldhash::HashMap;
use serde::Serialize;

use crate::{
    About, Collective, Kind, Name, Names, Rank, Step,
    import::{Store, Summaries, Transfer},
    intervals::{Interval, Union},
    stats::part,
};

/// Work that lasts more than three days is a profiler's fault, and would swamp every total.
const LONGEST_WORK: i64 = 1 << 48;

#[derive(Clone, Debug)]
pub struct Digest {
    pub about: About,
    pub breakdown: Breakdown,
    pub steps: Vec<StepBreakdown>,
    /// In order of name.
    pub kernels: Vec<KernelTotal>,
    /// In order of start.
    pub collectives: Arc<[Collective]>,
    /// Whether it ran on the CPU alone, so that the outermost operators count as its kernels.
    pub on_host: bool,
    /// When the recording began: the first step's start, or else the first work.
    pub(crate) origin: i64,
    /// From the first to the last work.
    pub(crate) extent: Interval,
    pub(crate) step_times: Vec<Step>,
    /// For each step, how long the device was idle before its first kernel.
    pub(crate) step_gaps: Vec<i64>,
    pub(crate) transfers: BTreeMap<String, Transfer>,
    /// The usage so far at each moment that matters, in order.
    marks: Vec<(i64, Usage)>,
}

/// Lengths of unions of intervals, from the first to the last kernel or collective.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Breakdown {
    pub computing_ns: i64,
    pub communication_ns: i64,
    pub communication_not_overlapped_ns: i64,
    pub free_ns: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct StepBreakdown {
    pub step: u32,
    #[serde(flatten)]
    pub breakdown: Breakdown,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct KernelTotal {
    pub name: Arc<str>,
    pub count: u64,
    pub total_ns: i64,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Usage {
    pub computing: i64,
    /// Computing or communicating.
    pub busy: i64,
}

impl Breakdown {
    /// The length of the window: computing, communication not overlapped, and free.
    pub fn total_ns(&self) -> i64 {
        self.computing_ns
            .saturating_add(self.communication_not_overlapped_ns)
            .saturating_add(self.free_ns)
    }

    fn of(kernels: &[Interval], calls: &[Interval]) -> Self {
        let computing = Union::of(kernels.iter().copied());
        let busy = Union::of(computing.parts().iter().chain(calls).copied());
        Self {
            computing_ns: computing.length(),
            communication_ns: Union::of(calls.iter().copied()).length(),
            communication_not_overlapped_ns: busy.length() - computing.length(),
            free_ns: busy.extent().map_or(0, |(start, end)| end - start) - busy.length(),
        }
    }

    fn plus(self, other: &Self) -> Self {
        Self {
            computing_ns: self.computing_ns.saturating_add(other.computing_ns),
            communication_ns: self.communication_ns.saturating_add(other.communication_ns),
            communication_not_overlapped_ns: self
                .communication_not_overlapped_ns
                .saturating_add(other.communication_not_overlapped_ns),
            free_ns: self.free_ns.saturating_add(other.free_ns),
        }
    }
}

impl Digest {
    /// The same whether the rank was loaded whole or with [`crate::Keep::Work`].
    pub fn of(rank: &Rank) -> Self {
        let mut digest = match &rank.store {
            Store::Summaries(summaries) => Self::of_summaries(rank.about.clone(), summaries),
            _ => Self::of_timeline(rank),
        };
        digest.transfers.clone_from(&rank.sidecars.transfers);
        digest
    }

    fn of_timeline(rank: &Rank) -> Self {
        let (mut about, slices) = (rank.about.clone(), &rank.slices);
        let has = |kind| slices.kind.contains(&kind);
        let on_device = has(Kind::Kernel) || has(Kind::Collective);
        let on_host = !on_device && has(Kind::HostCollective);
        let mut by_device = BTreeMap::<_, Vec<_>>::new();
        for lane in &rank.lanes {
            let mut outer_end = i64::MIN;
            for index in lane.slices.clone() {
                let interval = (slices.start[index], slices.end(index));
                match slices.kind[index] {
                    Kind::Kernel => {}
                    Kind::Operator if on_host && interval.1 > outer_end => outer_end = interval.1,
                    _ => continue,
                }
                by_device.entry(lane.device).or_default().push((slices.name[index], interval));
            }
        }
        let devices = by_device.len();
        let (device, kernels) = by_device
            .into_iter()
            .rev()
            .max_by_key(|(_, kernels)| kernels.len())
            .unwrap_or_default();
        let mut collectives = rank.collectives.clone();
        if let Some(device) = device.filter(|_| devices > 1) {
            about.warnings.push(format!(
                "{devices} devices were recorded; the analysis covers device {device}, the busiest"
            ));
            let device_of = |call: &Collective| rank.lanes[rank.slice(call.slice?).lane].device;
            retain(&mut collectives, |call| device_of(call).is_none_or(|other| other == device));
        }
        // Beside kernels, gloo's calls can align ranks but do not occupy the device.
        let calls_are_work = on_host || has(Kind::Collective);
        let work = Work {
            kernels,
            names: &rank.names,
            collectives,
            calls_are_work,
            steps: rank.steps.clone(),
        };
        Self { on_host, ..work.digest(about) }
    }

    fn of_summaries(about: About, summaries: &Summaries) -> Self {
        let whole =
            summaries.steps.iter().fold(Breakdown::default(), |sum, (_, step)| sum.plus(step));
        let work = Work {
            kernels: summaries.kernels.clone(),
            names: &summaries.names,
            collectives: summaries.collectives[..].into(),
            calls_are_work: true,
            steps: Vec::new(),
        };
        let mut digest = work.digest(about);
        if summaries.steps.is_empty() {
            return digest;
        }
        digest.breakdown = whole;
        let numbered =
            |&(step, breakdown): &(Option<u32>, _)| Some(StepBreakdown { step: step?, breakdown });
        digest.steps = summaries.steps.iter().filter_map(numbered).collect();
        // Not every rank need have a kernel list, so all date their beginning in the same way.
        if let Some(last_end) = digest.collectives.iter().map(|call| call.end).max() {
            digest.origin = digest.origin.min(last_end - whole.total_ns().min(LONGEST_WORK));
            digest.marks.insert(0, (digest.origin, Usage::default()));
            if summaries.kernels.is_empty() {
                digest.spread_computing();
            }
        }
        digest
    }

    /// With no kernel list, assumes that the computing filled the time between collectives evenly.
    fn spread_computing(&mut self) {
        self.extent.0 = self.origin;
        let computing = self.breakdown.computing_ns
            - (self.breakdown.communication_ns - self.breakdown.communication_not_overlapped_ns);
        let share = computing as f64 / (computing as f64 + self.breakdown.free_ns as f64).max(1.0);
        for (time, usage) in &mut self.marks {
            usage.computing = part(*time - self.origin - usage.busy, share.clamp(0.0, 1.0));
            usage.busy += usage.computing;
        }
    }

    /// The usage in an interval. It is exact at the ends of collectives and the starts of steps.
    pub(crate) fn usage(&self, (from, to): Interval) -> Usage {
        let (from, to) = (self.usage_before(from), self.usage_before(to));
        Usage { computing: to.computing - from.computing, busy: to.busy - from.busy }
    }

    fn usage_before(&self, time: i64) -> Usage {
        let next = self.marks.partition_point(|&(mark, _)| mark <= time);
        let Some((start, before)) = next.checked_sub(1).map(|last| self.marks[last]) else {
            return Usage::default();
        };
        let Some((end, after)) = self.marks.get(next) else { return before };
        let share = (time - start) as f64 / (end - start) as f64;
        Usage {
            computing: before.computing + part(after.computing - before.computing, share),
            busy: before.busy + part(after.busy - before.busy, share),
        }
    }

    pub(crate) fn share_names(&mut self, shared: &mut HashSet<Arc<str>>) {
        for kernel in &mut self.kernels {
            match shared.get(&kernel.name) {
                Some(name) => kernel.name = name.clone(),
                None => _ = shared.insert(kernel.name.clone()),
            }
        }
    }
}

impl AsMut<About> for Digest {
    fn as_mut(&mut self) -> &mut About {
        &mut self.about
    }
}

/// What kept one device busy.
struct Work<'a> {
    kernels: Vec<(Name, Interval)>,
    names: &'a Names,
    collectives: Arc<[Collective]>,
    calls_are_work: bool,
    steps: Vec<Step>,
}

impl Work<'_> {
    fn digest(mut self, about: About) -> Digest {
        self.kernels.retain(|(_, (start, end))| end - start < LONGEST_WORK);
        retain(&mut self.collectives, |call| call.duration() < LONGEST_WORK);
        let mut kernels: Vec<_> = self.kernels.iter().map(|&(_, interval)| interval).collect();
        kernels.sort();
        let calls = self.collectives.iter().filter(|_| self.calls_are_work);
        let calls: Vec<_> = calls.map(|call| (call.start, call.end)).collect();

        let computing = Union::of(kernels.iter().copied());
        let busy = Union::of(computing.parts().iter().chain(&calls).copied());
        let extent = busy.extent().unwrap_or_default();
        let origin = self.steps.first().map_or(extent.0, |step| step.start.min(extent.0));
        let edges = self.collectives.iter().flat_map(|call| [call.start, call.end]);
        let mut moments: Vec<_> = edges.chain(self.steps.iter().map(|step| step.start)).collect();
        moments.extend([origin, extent.0, extent.1]);
        moments.sort();
        moments.dedup();
        let usage =
            |time| (time, Usage { computing: computing.before(time), busy: busy.before(time) });

        Digest {
            about,
            breakdown: Breakdown::of(computing.parts(), &calls),
            steps: (0..self.steps.len()).map(|index| self.step(index, &kernels, &calls)).collect(),
            kernels: self.totals(),
            on_host: false,
            origin,
            extent,
            step_gaps: self.steps.iter().map(|step| idle_around(&busy, step.start)).collect(),
            transfers: BTreeMap::new(),
            marks: moments.into_iter().map(usage).collect(),
            step_times: self.steps,
            collectives: self.collectives,
        }
    }

    /// An interval belongs whole to the step in which it starts.
    fn step(&self, index: usize, kernels: &[Interval], calls: &[Interval]) -> StepBreakdown {
        let (step, next) =
            (self.steps[index], self.steps.get(index + 1).map_or(i64::MAX, |next| next.start));
        let [kernels, calls] = [kernels, calls].map(|all| {
            let before = |time| all.partition_point(|&(start, _)| start < time);
            &all[before(step.start)..before(next)]
        });
        StepBreakdown { step: step.number, breakdown: Breakdown::of(kernels, calls) }
    }

    fn totals(&self) -> Vec<KernelTotal> {
        let mut totals = HashMap::<Name, (u64, i64)>::default();
        for &(name, (start, end)) in &self.kernels {
            let (count, total) = totals.entry(name).or_default();
            (*count, *total) = (*count + 1, total.saturating_add(end - start));
        }
        let total = |(name, (count, total_ns))| KernelTotal {
            name: self.names[name].into(),
            count,
            total_ns,
        };
        let mut totals: Vec<_> = totals.into_iter().map(total).collect();
        totals.sort_by(|a, b| a.name.cmp(&b.name));
        totals
    }
}

/// Makes a copy only if some call must go.
fn retain(calls: &mut Arc<[Collective]>, keep: impl Fn(&Collective) -> bool) {
    if !calls.iter().all(&keep) {
        *calls = calls.iter().copied().filter(keep).collect();
    }
}

/// The length of the idle stretch that ends with the first work begun after `time`.
fn idle_around(busy: &Union, time: i64) -> i64 {
    let parts = busy.parts();
    let next = parts.partition_point(|&(start, _)| start < time);
    let since = next.checked_sub(1).map_or(time, |last| parts[last].1);
    parts.get(next).map_or(0, |&(start, _)| start - since)
}
