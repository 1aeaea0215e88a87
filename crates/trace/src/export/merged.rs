//! Many ranks as one Chrome trace, in the form that Perfetto loads without loss.
//!
//! Perfetto rounds large timestamps and drops slices that overlap without nesting. So times count
//! from the start of the export, and such slices move to extra threads beside their own.

use std::{fmt, io::Write, ops::RangeInclusive, path::Path};

use serde_json::{Value, json};

use super::MARK;
use crate::{
    About, Clock, Clocks, Error, Point, Rank, Result, SliceId, intervals::Interval, time::Micros,
};

/// Past this many extra threads, a lane's slices go to the last one, nested or not.
const MOST_TRACKS: usize = 1024;

/// A merged trace that is being written, one rank at a time.
pub struct Merged<'a> {
    out: &'a mut dyn Write,
    path: &'a Path,
    clocks: &'a Clocks,
    origin: i64,
    range: RangeInclusive<i64>,
    events: u64,
    slices: u64,
    /// The last id given to a process or thread, and to a flow.
    last_id: u32,
    last_flow: u64,
}

/// Where a lane is in the merged trace.
struct Place {
    clock: Clock,
    pid: u32,
    tid: u32,
}

impl<'a> Merged<'a> {
    /// The earliest time of these ranks on the base's clock. Perfetto drops what comes before 0.
    pub fn origin<'r>(ranks: impl Iterator<Item = &'r About>, clocks: &Clocks) -> i64 {
        let starts = ranks.filter_map(|about| Some((about.first_event_ns?, clocks.of(about.rank))));
        starts
            .map(|(start, sides)| sides.host.to_base(start).min(sides.device.to_base(start)))
            .min()
            .unwrap_or(0)
    }

    /// `range` counts from `origin`. Slices that reach into it are kept whole. `path` is for errors.
    pub fn begin(
        out: &'a mut dyn Write,
        path: &'a Path,
        clocks: &'a Clocks,
        origin: i64,
        range: RangeInclusive<i64>,
    ) -> Result<Self> {
        let mark =
            json!({"version": 1, "base_rank": clocks.base_rank, "origin_ns": origin.to_string()});
        write!(out, r#"{{"{MARK}":{mark},"displayTimeUnit":"ns","traceEvents":["#)
            .map_err(Error::writing(path))?;
        Ok(Self {
            out,
            path,
            clocks,
            origin,
            range,
            events: 0,
            slices: 0,
            last_id: 0,
            last_flow: 0,
        })
    }

    /// Adds a rank that was loaded whole, under the number `number`.
    pub fn add(&mut self, rank: &Rank, number: u32) -> Result<()> {
        let mut tids = vec![None; rank.slices.len()];
        let places = self.lay_out(rank, number, &mut tids)?;
        let quoted: Vec<_> =
            rank.names.iter().map(|(_, name)| Value::from(name).to_string()).collect();

        let mut arguments = rank.arguments();
        let mut kept: Vec<_> = (0..tids.len())
            .filter(|&index| tids[index].is_some())
            .map(|index| SliceId(index as u32))
            .collect();
        arguments.sort(&mut kept);
        self.slices += kept.len() as u64;
        for id in kept {
            let (index, place) = (id.0 as usize, &places[rank.slice(id).lane]);
            let (start, end) = self.interval(rank, index, place.clock);
            let (name, category) = (
                &quoted[rank.slices.name[index].0 as usize],
                &quoted[rank.slices.category[index].0 as usize],
            );
            let (pid, tid, ts, dur) = (
                place.pid,
                tids[index].unwrap_or(place.tid),
                Micros(start),
                Micros(end.saturating_sub(start)),
            );
            let args = arguments.of(id)?.unwrap_or_else(|| "{}".to_owned());
            self.event(format_args!(r#"{{"ph":"X","name":{name},"cat":{category},"pid":{pid},"tid":{tid},"ts":{ts},"dur":{dur},"args":{args}}}"#))?;
        }

        let mut instants: Vec<_> = rank.instants.iter().collect();
        instants.sort_by_key(|instant| instant.origin);
        for instant in instants {
            let Some((Place { pid, tid, .. }, ts)) = self.locate(&places, instant.at) else {
                continue;
            };
            let (name, args) = (
                &quoted[instant.name.0 as usize],
                arguments.of_instant(instant)?.unwrap_or_else(|| "{}".to_owned()),
            );
            self.event(format_args!(r#"{{"ph":"i","s":"t","name":{name},"pid":{pid},"tid":{tid},"ts":{ts},"args":{args}}}"#))?;
        }
        self.flows(rank, &places, &tids, &quoted)?;
        self.counters(rank, &places)
    }

    /// Closes the trace, and returns the number of its slices.
    pub fn finish(self) -> Result<u64> {
        writeln!(self.out, "\n]}}").map_err(Error::writing(self.path))?;
        Ok(self.slices)
    }

    /// Names a process and threads for each lane, and gives each slice in range a thread.
    fn lay_out(
        &mut self,
        rank: &Rank,
        number: u32,
        tids: &mut [Option<u32>],
    ) -> Result<Vec<Place>> {
        let mut places: Vec<Place> = Vec::new();
        for (index, lane) in rank.lanes.iter().enumerate() {
            let before = index.checked_sub(1).filter(|&before| {
                (&rank.lanes[before].pid, &rank.lanes[before].process) == (&lane.pid, &lane.process)
            });
            let pid = match before {
                Some(before) => places[before].pid,
                None => self.declare(
                    "process",
                    None,
                    &format!("rank {number} {} ({})", lane.process, lane.pid),
                )?,
            };
            let place = Place {
                clock: self.clocks.of(number).of(lane.side),
                pid,
                tid: self.declare("thread", Some(pid), &lane.thread)?,
            };
            // For each thread of the lane, its id and the ends of the slices open on it.
            let mut tracks = vec![(place.tid, Vec::new())];
            for slice in lane.slices.clone() {
                let (start, end) = self.interval(rank, slice, place.clock);
                if end < *self.range.start() || start > *self.range.end() {
                    continue;
                }
                let track = tracks.iter_mut().position(|(_, open)| nests(open, (start, end)));
                if track.is_none() && tracks.len() < MOST_TRACKS {
                    let name = format!("{} (overlap {})", lane.thread, tracks.len());
                    tracks.push((self.declare("thread", Some(pid), &name)?, vec![end]));
                }
                tids[slice] = Some(tracks[track.unwrap_or(tracks.len() - 1)].0);
            }
            places.push(place);
        }
        Ok(places)
    }

    /// Names a new process, or a new thread of `pid`. Returns its id, which is also its order.
    fn declare(&mut self, what: &str, pid: Option<u32>, name: &str) -> Result<u32> {
        self.last_id += 1;
        let (id, name) =
            (self.last_id, Value::from(if name.is_empty() { "unnamed" } else { name }));
        let ids = format!(r#""ph":"M","pid":{},"tid":{id}"#, pid.unwrap_or(id));
        self.event(format_args!(r#"{{{ids},"name":"{what}_name","args":{{"name":{name}}}}}"#))?;
        self.event(format_args!(
            r#"{{{ids},"name":"{what}_sort_index","args":{{"sort_index":{id}}}}}"#
        ))?;
        Ok(id)
    }

    fn flows(
        &mut self,
        rank: &Rank,
        places: &[Place],
        tids: &[Option<u32>],
        quoted: &[String],
    ) -> Result<()> {
        for flow in &rank.flows {
            let end = |point: Point| {
                let (place, ts) = self.locate(places, point)?;
                Some((place.pid, tids[rank.slice_at(point)?.0 as usize]?, ts))
            };
            let (Some(from), Some(to)) = (end(flow.from), end(flow.to)) else { continue };
            self.last_flow += 1;
            let (id, name) = (self.last_flow, &quoted[flow.category.0 as usize]);
            for (phase, (pid, tid, ts)) in [("s", from), ("f", to)] {
                self.event(format_args!(r#"{{"ph":"{phase}","bp":"e","id":{id},"name":{name},"cat":{name},"pid":{pid},"tid":{tid},"ts":{ts}}}"#))?;
            }
        }
        Ok(())
    }

    fn counters(&mut self, rank: &Rank, places: &[Place]) -> Result<()> {
        for counter in &rank.counters {
            let name = Value::from(counter.name.as_str());
            for (&time, value) in counter.times.iter().zip(&counter.values) {
                let Some((Place { pid, .. }, ts)) =
                    self.locate(places, Point { time, lane: counter.lane })
                else {
                    continue;
                };
                self.event(format_args!(
                    r#"{{"ph":"C","name":{name},"pid":{pid},"ts":{ts},"args":{{"value":{value}}}}}"#
                ))?;
            }
        }
        Ok(())
    }

    fn interval(&self, rank: &Rank, index: usize, clock: Clock) -> Interval {
        let [start, end] = [rank.slices.start[index], rank.slices.end(index)]
            .map(|time| clock.to_base(time).saturating_sub(self.origin));
        (start, end)
    }

    /// A point's place and time in the merged trace, if it is in range.
    fn locate<'p>(
        &self,
        places: &'p [Place],
        Point { time, lane }: Point,
    ) -> Option<(&'p Place, Micros)> {
        let place = &places[lane as usize];
        let time = place.clock.to_base(time).saturating_sub(self.origin);
        self.range.contains(&time).then_some((place, Micros(time)))
    }

    fn event(&mut self, event: fmt::Arguments<'_>) -> Result<()> {
        self.events += 1;
        let separator = if self.events > 1 { ",\n" } else { "\n" };
        write!(self.out, "{separator}{event}").map_err(Error::writing(self.path))
    }
}

/// Opens a slice on a thread if it lies within whatever is still open there.
fn nests(open: &mut Vec<i64>, (start, end): Interval) -> bool {
    while open.pop_if(|open_end| *open_end <= start).is_some() {}
    let fits = open.last().is_none_or(|&outer| end <= outer);
    open.extend(fits.then_some(end));
    fits
}
