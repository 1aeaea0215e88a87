//! Collects what an importer finds, in any order, and puts it in columns.

use foldhash::HashMap;

use super::{
    Keep, Origin, Sidecars, Store,
    classify::step_number,
    lanes::{Draft, Row},
};
use crate::{
    About, Collective, Counter, Flow, Format, Group, Instant, Kind, Lane, Name, Names, Op, Point,
    Rank, Role, SliceId, Slices, Step, collective::hccl_hash,
};

#[derive(Default)]
pub struct Builder<'a> {
    keep_all: bool,
    keep_name: Option<&'a str>,
    /// Whether a kernel has been kept. Operators stand in for kernels only in a job without any.
    has_kernels: bool,
    pub about: About,
    pub names: Names,
    pub drafts: Vec<Draft>,
    lane_by_ids: HashMap<(Name, Name), u32>,
    /// What the names and arguments of collectives say; their times come from their slices.
    pub calls: HashMap<Origin, Collective>,
    pub steps: Vec<Step>,
    pub flows: Vec<Flow>,
    pub instants: Vec<Instant>,
    counters: Vec<Counter>,
    counter_by_name: HashMap<(u32, Name), usize>,
}

impl<'a> Builder<'a> {
    pub fn new(keep: Keep<'a>) -> Self {
        let keep_name = if let Keep::WorkAnd(name) = keep { Some(name) } else { None };
        Self { keep_all: keep == Keep::All, keep_name, ..Self::default() }
    }

    pub fn keeps_all(&self) -> bool {
        self.keep_all
    }

    pub fn keeps_name(&self, name: impl FnOnce(&str) -> bool) -> bool {
        self.keep_all || self.keep_name.is_some_and(name)
    }

    pub fn is_work(&self, kind: Kind) -> bool {
        match kind {
            Kind::Task | Kind::Frame | Kind::Other => false,
            // They also tell the role of a lane, which aligning on a slice needs.
            Kind::Operator => !self.has_kernels || self.keep_name.is_some(),
            _ => true,
        }
    }

    pub fn lane(&mut self, pid: &str, tid: &str) -> u32 {
        let key = (self.names.intern(pid), self.names.intern(tid));
        *self.lane_by_ids.entry(key).or_insert_with(|| {
            let lane = Lane { pid: pid.to_owned(), tid: tid.to_owned(), ..Lane::default() };
            self.drafts.push(Draft { lane, ..Draft::default() });
            self.drafts.len() as u32 - 1
        })
    }

    /// Notes the time of an event, whether or not it is kept.
    pub fn saw(&mut self, time: i64) {
        self.about.first_event_ns =
            Some(self.about.first_event_ns.map_or(time, |first| first.min(time)));
    }

    /// Counts a slice, whether or not it is kept.
    pub fn count(&mut self, start: i64, duration: i64) {
        self.saw(start);
        let about = &mut self.about;
        about.slices += 1;
        about.start_ns = Some(about.start_ns.map_or(start, |first| first.min(start)));
        about.end_ns = about.end_ns.max(Some(start + duration));
    }

    /// Whether an operator lies inside the last outermost one of its lane. If not, it takes its place.
    pub fn is_nested(&mut self, lane: u32, start: i64, end: i64) -> bool {
        let outer = &mut self.drafts[lane as usize].operator;
        let nested = outer.is_some_and(|(from, to)| from < start && end <= to);
        if !nested {
            *outer = Some((start, end));
        }
        nested
    }

    pub fn push(&mut self, lane: u32, row: Row) {
        if row.kind == Kind::Kernel && !std::mem::replace(&mut self.has_kernels, true) {
            self.drop_operators();
        }
        self.drafts[lane as usize].rows.push(row);
    }

    fn drop_operators(&mut self) {
        if !self.keep_all && !self.is_work(Kind::Operator) {
            for draft in &mut self.drafts {
                draft.rows.retain(|row| row.kind != Kind::Operator);
                draft.rows.shrink_to_fit();
            }
        }
    }

    pub fn point(&mut self, lane: u32, time: i64) -> Point {
        self.drafts[lane as usize].used = true;
        Point { time, lane }
    }

    pub fn sample(&mut self, lane: u32, name: &str, time: i64, value: f64) {
        self.point(lane, time);
        self.saw(time);
        let index =
            *self.counter_by_name.entry((lane, self.names.intern(name))).or_insert_with(|| {
                self.counters.push(Counter { lane, name: name.to_owned(), ..Counter::default() });
                self.counters.len() - 1
            });
        self.counters[index].times.push(time);
        self.counters[index].values.push(value);
    }

    /// Adds `base` to every time so far.
    pub fn shift(&mut self, base: i64) {
        let rows =
            self.drafts.iter_mut().flat_map(|draft| &mut draft.rows).map(|row| &mut row.start);
        let samples = self.counters.iter_mut().flat_map(|counter| &mut counter.times);
        let extent = self
            .about
            .start_ns
            .iter_mut()
            .chain(&mut self.about.end_ns)
            .chain(&mut self.about.first_event_ns);
        rows.chain(samples).chain(extent).for_each(|time| *time += base);
        self.points().for_each(|point| point.time += base);
    }

    fn points(&mut self) -> impl Iterator<Item = &mut Point> {
        let flows = self.flows.iter_mut().flat_map(|flow| [&mut flow.from, &mut flow.to]);
        flows.chain(self.instants.iter_mut().map(|instant| &mut instant.at))
    }

    pub fn finish(mut self, store: Store, sidecars: Sidecars) -> Rank {
        let (lanes, slices) = self.columns();
        if self.steps.is_empty() {
            self.steps = steps(&slices, &self.names);
        }
        self.steps.sort_by_key(|step| step.start);
        self.steps.dedup_by_key(|step| step.number);
        self.flows.sort_by_key(|flow| flow.from.time);
        self.flows.shrink_to_fit();
        self.instants.sort_by_key(|instant| instant.at.time);
        self.counters.iter_mut().for_each(sort_samples);
        self.counters.sort_by(|a, b| (a.lane, &a.name).cmp(&(b.lane, &b.name)));

        let mut collectives = self.collectives(&lanes, &slices);
        collectives.iter_mut().for_each(|call| call.group.identify(&sidecars.group_hashes));
        self.names.shrink_to_fit();
        let Self { mut about, names, steps, flows, instants, counters, .. } = self;
        if about.format == Format::Chrome
            && lanes.iter().any(|lane| lane.process == "Ascend Hardware")
        {
            about.format = Format::AscendJson;
        }
        about.device = about.device.or_else(|| {
            lanes.iter().filter(|lane| lane.role == Role::Stream).find_map(|lane| lane.device)
        });
        about.rank = about.stated_rank.unwrap_or(0);
        about.steps.extend(steps.iter().map(|step| step.number));
        about.collectives += collectives.len();
        Rank {
            about,
            names,
            lanes,
            slices,
            flows,
            counters,
            instants,
            steps,
            collectives: collectives.into(),
            by_name: Default::default(),
            store,
            sidecars,
        }
    }

    /// Orders the lanes, drops the empty ones and moves their rows into columns.
    fn columns(&mut self) -> (Vec<Lane>, Slices) {
        let mut renumbered = vec![0; self.drafts.len()];
        let mut drafts: Vec<_> = std::mem::take(&mut self.drafts).into_iter().enumerate().collect();
        drafts.retain(|(_, draft)| draft.used || !draft.rows.is_empty());
        drafts.iter_mut().for_each(|(_, draft)| draft.settle());
        drafts.sort_by_cached_key(|(_, draft)| draft.place());

        let total = drafts.iter().map(|(_, draft)| draft.rows.len()).sum();
        let mut slices = Slices {
            start: Vec::with_capacity(total),
            duration: Vec::with_capacity(total),
            name: Vec::with_capacity(total),
            category: Vec::with_capacity(total),
            kind: Vec::with_capacity(total),
            origin: Vec::with_capacity(total),
        };
        let mut lanes = Vec::new();
        for (old, Draft { lane, rows, .. }) in drafts {
            renumbered[old] = lanes.len() as u32;
            lanes.push(Lane { slices: slices.len()..slices.len() + rows.len(), ..lane });
            for row in rows {
                slices.start.push(row.start);
                slices.duration.push(row.duration);
                slices.name.push(row.name);
                slices.category.push(row.category);
                slices.kind.push(row.kind);
                slices.origin.push(row.origin);
            }
        }
        self.points().for_each(|point| point.lane = renumbered[point.lane as usize]);
        self.counters
            .iter_mut()
            .for_each(|counter| counter.lane = renumbered[counter.lane as usize]);
        (lanes, slices)
    }

    /// The device's collectives; or gloo's, if it has none.
    fn collectives(&self, lanes: &[Lane], slices: &Slices) -> Vec<Collective> {
        let on_device = slices.kind.contains(&Kind::Collective);
        let wanted = if on_device { Kind::Collective } else { Kind::HostCollective };
        let mut calls = Vec::new();
        for (number, lane) in
            lanes.iter().enumerate().filter(|(_, lane)| lane.role != Role::Runtime)
        {
            let group_name = lane
                .thread
                .strip_prefix("Group ")
                .and_then(|name| name.strip_suffix(" Communication"));
            let group_hash = group_name.filter(|name| name.len() > 3).map(hccl_hash);
            for index in lane.slices.clone().filter(|&index| slices.kind[index] == wanted) {
                let mut call = self.calls.get(&slices.origin[index]).copied().unwrap_or_default();
                call.group.identify(group_hash.as_slice());
                if let Group::Stream(stream) = &mut call.group {
                    *stream = number as u32;
                }
                (call.start, call.end) = (slices.start[index], slices.end(index));
                call.step = Step::number_at(&self.steps, call.start);
                call.slice = Some(SliceId(index as u32));
                calls.push(call);
            }
        }
        calls.sort_by_key(|call| call.start);
        self.find_all_to_all(slices, &mut calls);
        calls
    }

    /// Older NCCL runs an all-to-all as a `SendRecv` kernel. Only the host's annotations tell.
    fn find_all_to_all(&self, slices: &Slices, calls: &mut [Collective]) {
        let enqueues = (0..slices.len()).filter(|&index| slices.kind[index] == Kind::Enqueue);
        let mut queued: Vec<_> = enqueues
            .map(|index| (slices.start[index], Op::named(&self.names[slices.name[index]])))
            .collect();
        queued.retain(|(_, op)| matches!(op, Op::AllToAll | Op::SendReceive | Op::Unknown));
        queued.sort();
        let unexplained = |call: &&mut Collective| {
            call.op == Op::SendReceive && matches!(call.group, Group::Stream(_))
        };
        let kernels: Vec<_> = calls.iter_mut().filter(unexplained).collect();
        let only_all_to_all =
            !queued.is_empty() && queued.iter().all(|&(_, op)| op == Op::AllToAll);
        let one_each = queued.len() == kernels.len();
        for (index, kernel) in kernels.into_iter().enumerate() {
            if only_all_to_all || one_each && queued[index].1 == Op::AllToAll {
                kernel.op = Op::AllToAll;
            }
        }
    }
}

fn steps(slices: &Slices, names: &Names) -> Vec<Step> {
    let step = |index: usize| {
        let number = step_number(&names[slices.name[index]])?;
        Some(Step { number, start: slices.start[index], end: slices.end(index) })
    };
    (0..slices.len()).filter(|&index| slices.kind[index] == Kind::Step).filter_map(step).collect()
}

fn sort_samples(counter: &mut Counter) {
    let mut samples: Vec<_> =
        counter.times.iter().copied().zip(counter.values.iter().copied()).collect();
    samples.sort_by_key(|&(time, _)| time);
    (counter.times, counter.values) = samples.into_iter().unzip();
}
