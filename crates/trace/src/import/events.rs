//! Imports trace events: Ascend's JSON, Kineto and plain Chrome traces.

use std::{collections::BTreeMap, fmt::Write, hash::BuildHasher, path::Path};

use foldhash::{HashMap, fast::RandomState};
use hashbrown::HashTable;

use super::{Builder, Origin, lanes::Row, sidecars::number};
use crate::{
    Collective, Error, Flow, Format, Group, Instant, Kind, Name, Op, Point, Progress, Result,
    Source,
    collective::fingerprint,
    discover::file_name,
    export, input,
    json::{self, Ending, Event, Outcome, Tally, member, members, text},
    time::LATEST,
};

pub fn import(
    source: &Source,
    threads: usize,
    progress: Progress<'_>,
    builder: &mut Builder<'_>,
) -> Result<()> {
    let mut importer = Importer::new(builder);
    let mut refusals = Vec::new();
    let mut base = 0;
    for (part, path) in source.files.iter().enumerate() {
        match importer.read(path, part, threads, progress) {
            Ok(outcome) if !source.named && outcome.member(export::MARK).is_some() => {
                return Err(Error::not_a_trace(path, "it is the output of `sirdar trace export`"));
            }
            Ok(outcome) => base = importer.describe(&outcome),
            Err(error) => refusals.push(error),
        }
    }
    if refusals.len() == source.files.len() {
        return Err(refusals.swap_remove(0));
    }
    importer.builder.about.warnings.extend(refusals.iter().map(Error::to_string));
    importer.finish(base);
    Ok(())
}

/// What metadata events say about a process.
#[derive(Default)]
struct Process {
    name: String,
    label: String,
    order: i64,
}

/// A `B` or an `E`.
struct Edge {
    begins: bool,
    row: Row,
}

/// An `s`, a `t` or an `f`.
struct FlowPoint {
    id: u64,
    category: Name,
    phase: u8,
    at: Point,
}

/// A lane by its ids as they are written, which spares decoding them for each event.
struct KnownLane {
    hash: u64,
    pid: Box<[u8]>,
    tid: Box<[u8]>,
    number: u32,
}

struct Importer<'a, 'k> {
    builder: &'a mut Builder<'k>,
    processes: HashMap<String, Process>,
    edges: BTreeMap<u32, Vec<Edge>>,
    flow_points: Vec<FlowPoint>,
    lanes: HashTable<KnownLane>,
    hasher: RandomState,
    latest: i64,
    /// The events of this file that have a phase, and those that cannot be placed.
    events: u64,
    unplaced: Tally,
}

impl<'a, 'k> Importer<'a, 'k> {
    fn new(builder: &'a mut Builder<'k>) -> Self {
        let (processes, edges, flow_points, lanes, hasher, unplaced) = Default::default();
        Self {
            builder,
            processes,
            edges,
            flow_points,
            lanes,
            hasher,
            latest: 0,
            events: 0,
            unplaced,
        }
    }

    fn read(
        &mut self,
        path: &Path,
        part: usize,
        threads: usize,
        progress: Progress<'_>,
    ) -> Result<Outcome> {
        (self.events, self.unplaced) = Default::default();
        let mut input = input::open(path, progress).map_err(Error::reading(path))?;
        let mut sink = |event: &Event<'_>, offset| self.take(event, Origin::new(part, offset));
        let outcome = json::read(&mut input, json::Options::with_threads(threads), &mut sink)
            .map_err(|reason| Error::not_a_trace(path, reason))?;
        if self.events == 0 {
            let reason = outcome.read_error.unwrap_or("it holds no trace events".to_owned());
            return Err(Error::not_a_trace(path, reason));
        }
        let problems = problems(&outcome, self.unplaced).into_iter();
        self.builder
            .about
            .warnings
            .extend(problems.map(|problem| format!("{}: {problem}", file_name(path))));
        Ok(outcome)
    }

    /// Takes note of the members beside `traceEvents`. Returns the time that events count from.
    fn describe(&mut self, outcome: &Outcome) -> i64 {
        let about = &mut self.builder.about;
        let distributed = outcome.member("distributedInfo");
        if distributed.is_some() || outcome.member("schemaVersion").is_some() {
            about.format = Format::Kineto;
        }
        let stated = |key| number(distributed.as_ref()?.get(key)?);
        (about.stated_rank, about.world_size) = (stated("rank"), stated("world_size"));
        let host = outcome.member("host_name");
        about.host =
            host.and_then(|host| host.as_str().filter(|name| !name.is_empty()).map(str::to_owned));
        outcome.member("baseTimeNanoseconds").and_then(|base| number(&base)).unwrap_or(0)
    }

    fn take(&mut self, event: &Event<'_>, origin: Origin) {
        self.events += u64::from(event.phase != 0);
        let start = match (event.phase, event.start) {
            (b'M', _) => return self.metadata(event),
            (0, _) | (b'X' | b'B' | b'E' | b's' | b't' | b'f' | b'C' | b'i' | b'I', None) => {
                return self.unplaced.add(origin.position());
            }
            (_, Some(start)) => start,
            (_, None) => return self.builder.about.other_events += 1,
        };
        self.builder.saw(start);
        self.latest = self.latest.max(start);
        match event.phase {
            b'X' => self.slice(event, start, origin),
            b'B' | b'E' => {
                let edge =
                    Edge { begins: event.phase == b'B', row: self.row(event, start, origin) };
                let lane = self.lane(event);
                self.edges.entry(lane).or_default().push(edge);
            }
            b's' | b't' | b'f' | b'C' | b'i' | b'I' if !self.builder.keeps_all() => {}
            b's' | b't' | b'f' => {
                let (at, category) = (self.point(event, start), self.name(event.category));
                self.flow_points.push(FlowPoint {
                    id: fingerprint(event.id),
                    category,
                    phase: event.phase,
                    at,
                });
            }
            b'C' => self.counter(event, start),
            b'i' | b'I' => {
                let instant =
                    Instant { at: self.point(event, start), name: self.name(event.name), origin };
                self.builder.instants.push(instant);
            }
            _ => self.builder.about.other_events += 1,
        }
    }

    fn slice(&mut self, event: &Event<'_>, start: i64, origin: Origin) {
        let duration = event.duration.min(LATEST - start);
        self.builder.count(start, duration);
        let wanted = self.builder.keeps_name(|name| text(event.name) == name);
        if !wanted && !self.builder.is_work(event.kind) {
            return;
        }
        let lane = self.lane(event);
        if wanted
            || event.kind != Kind::Operator
            || !self.builder.is_nested(lane, start, start + duration)
        {
            let row = Row { duration, ..self.row(event, start, origin) };
            self.builder.push(lane, row);
        }
    }

    fn row(&mut self, event: &Event<'_>, start: i64, origin: Origin) -> Row {
        if matches!(event.kind, Kind::Collective | Kind::HostCollective) {
            self.builder.calls.insert(origin, collective(event));
        }
        let (name, category) = (self.name(event.name), self.name(event.category));
        Row { start, duration: 0, name, category, kind: event.kind, origin }
    }

    fn name(&mut self, escaped: &[u8]) -> Name {
        if escaped.is_empty() {
            return Name::default();
        }
        // Most names have come before, and need no decoding to be recognised.
        let names = &mut self.builder.names;
        let known = names.find(escaped).filter(|_| memchr::memchr(b'\\', escaped).is_none());
        known.unwrap_or_else(|| names.intern(&text(escaped)))
    }

    fn lane(&mut self, event: &Event<'_>) -> u32 {
        let hash = self.hasher.hash_one((event.pid, event.tid));
        let is_it = |known: &KnownLane| (&*known.pid, &*known.tid) == (event.pid, event.tid);
        let known = self.lanes.entry(hash, is_it, |known| known.hash).or_insert_with(|| {
            let number = self.builder.lane(&text(event.pid), &text(event.tid));
            KnownLane { hash, pid: event.pid.into(), tid: event.tid.into(), number }
        });
        known.get().number
    }

    fn point(&mut self, event: &Event<'_>, time: i64) -> Point {
        let lane = self.lane(event);
        self.builder.point(lane, time)
    }

    fn counter(&mut self, event: &Event<'_>, time: i64) {
        let (lane, mut name) = (self.lane(event), text(event.name).into_owned());
        let mut values = Vec::new();
        members(event.args, |key, value| match (key, text(json::unquoted(value)).parse::<f64>()) {
            (b"acc_id", _) => _ = write!(name, " {}", text(value)),
            (_, Ok(value)) if value.is_finite() => values.push((text(key).into_owned(), value)),
            _ => {}
        });
        for (key, value) in values {
            let series =
                if key == "value" || key == name { &name } else { &format!("{name} {key}") };
            self.builder.sample(lane, series, time, value);
        }
    }

    fn metadata(&mut self, event: &Event<'_>) {
        let argument = |key| {
            member(event.args, key).map(|value| text(value).trim().to_owned()).unwrap_or_default()
        };
        let order = || argument("sort_index").parse().unwrap_or(0);
        if event.name.starts_with(b"thread_") {
            let lane = self.lane(event);
            let draft = &mut self.builder.drafts[lane as usize];
            match event.name {
                b"thread_name" => draft.lane.thread = argument("name"),
                b"thread_sort_index" => draft.order.1 = order(),
                _ => {}
            }
        } else {
            let process = self.processes.entry(text(event.pid).into_owned()).or_default();
            match event.name {
                b"process_name" => process.name = argument("name"),
                b"process_labels" => process.label = argument("labels"),
                b"process_sort_index" => process.order = order(),
                _ => {}
            }
        }
    }

    fn finish(mut self, base: i64) {
        self.latest = self.latest.max(self.builder.about.end_ns.unwrap_or(0));
        self.pair_edges();
        self.builder.flows = join_flows(self.flow_points);
        for draft in &mut self.builder.drafts {
            if let Some(process) = self.processes.get(&draft.lane.pid) {
                draft.lane.process.clone_from(&process.name);
                draft.label.clone_from(&process.label);
                draft.order.0 = process.order;
            }
        }
        if !(0..=LATEST - self.latest).contains(&base) {
            self.builder
                .about
                .warnings
                .push(format!("baseTimeNanoseconds {base} is out of range, and was ignored"));
        } else if base != 0 {
            self.builder.shift(base);
        }
    }

    /// Makes slices of `B` and `E` events.
    fn pair_edges(&mut self) {
        let (mut unopened, mut unclosed) = (0, 0);
        for (lane, mut edges) in std::mem::take(&mut self.edges) {
            edges.sort_by_key(|edge| edge.row.start);
            let spare_ends = edges.iter().filter(|edge| edge.begins).count() * 2 < edges.len();
            let mut close = |row: Row, end: i64| {
                self.builder.count(row.start, end - row.start);
                self.builder.push(lane, Row { duration: end - row.start, ..row });
            };
            let mut open: Vec<Row> = Vec::new();
            for Edge { begins, row } in edges {
                if begins {
                    open.push(row);
                    continue;
                }
                // An end closes the slice of its name. Failing that it closes the innermost,
                // unless it has a name and there are ends to spare.
                let nearby = open.len().saturating_sub(256);
                let named = (nearby..open.len()).rfind(|&index| open[index].name == row.name);
                let innermost = open
                    .len()
                    .checked_sub(1)
                    .filter(|_| !spare_ends || row.name == Name::default());
                match named.or(innermost) {
                    Some(index) => close(open.remove(index), row.start),
                    None => unopened += 1,
                }
            }
            unclosed += open.len();
            open.into_iter().for_each(|row| close(row, self.latest));
        }
        let warnings = &mut self.builder.about.warnings;
        if unopened > 0 {
            warnings.push(format!("ignored {} with no beginning", events(unopened)));
        }
        if unclosed > 0 {
            warnings.push(format!(
                "{} began and never ended; shown up to the end of the trace",
                events(unclosed as u64)
            ));
        }
    }
}

/// What a collective's name and arguments say about it.
fn collective(event: &Event<'_>) -> Collective {
    let (name, argument) = (text(event.name), |key| member(event.args, key));
    if event.category.is_empty() && event.kind == Kind::Collective {
        return Collective::hccl(&name).sized(argument("count"));
    }
    let op = argument("Collective name")
        .map(|name| Op::named(&text(name)))
        .filter(|&op| op != Op::Unknown);
    let group = match (argument("Process Group Name"), argument("Process Group Ranks")) {
        _ if event.kind == Kind::HostCollective => Group::Gloo,
        (None, None) => Group::Stream(0),
        (name, ranks) => {
            Group::Named(fingerprint(&[name, ranks].map(Option::unwrap_or_default).join(&0)))
        }
    };
    let sequence = argument("Seq").and_then(|number| text(number).parse().ok());
    Collective {
        op: op.unwrap_or_else(|| Op::named(&name)),
        group,
        sequence,
        ..Collective::default()
    }
    .sized(argument("In msg nelems").or_else(|| argument("Input Dims")))
}

/// Joins each start to its steps in turn, and the last of those to every end.
fn join_flows(mut points: Vec<FlowPoint>) -> Vec<Flow> {
    points.sort_unstable_by_key(|point| {
        (point.id, point.category, point.at.time, point.phase != b's', point.at.lane)
    });
    let mut flows = Vec::new();
    for points in points.chunk_by(|a, b| (a.id, a.category) == (b.id, b.category)) {
        // Host and device clocks differ, so an end can seem to come before its start.
        let mut from = points.iter().find(|point| point.phase == b's').map(|point| point.at);
        for point in points {
            if point.phase != b's' {
                flows.extend(from.map(|from| Flow {
                    category: point.category,
                    from,
                    to: point.at,
                }));
            }
            if point.phase != b'f' {
                from = Some(point.at);
            }
        }
    }
    flows
}

/// What was lost or mended, for people.
fn problems(outcome: &Outcome, unplaced: Tally) -> Vec<String> {
    let tallies = [
        (outcome.repaired, "repaired", "with invalid UTF-8, control characters or missing escapes"),
        (outcome.lost, "lost", "to malformed JSON or the limits on size and nesting"),
        (unplaced, "skipped", "with no `ph` or no usable `ts`"),
    ];
    let tallies = tallies.iter().filter(|(tally, ..)| tally.count > 0).map(|(tally, verb, why)| {
        format!("{verb} {} {why} (first at byte {})", events(tally.count), tally.first_offset)
    });
    let ending = match outcome.ending {
        Ending::Closed => None,
        Ending::Open => Some("the array of events is not closed, so the export may be incomplete; every whole event was kept".into()),
        Ending::Cut(at) => Some(format!("cut off inside the event at byte {at}: that event and any later ones are lost")),
        Ending::CutAfter => Some("cut off after the events: all were kept, but the rank or the base time may be lost".into()),
        Ending::Surplus(bytes) => Some(format!("ignored {bytes} bytes after the array of events")),
    };
    let unread = outcome
        .read_error
        .iter()
        .map(|error| format!("could not be read to its end ({error}); what came before was kept"));
    tallies.chain(unread).chain(ending).collect()
}

fn events(count: u64) -> String {
    format!("{count} event{}", if count == 1 { "" } else { "s" })
}
