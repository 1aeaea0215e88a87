//! One rank's recording, in columns.

use std::{
    cmp::Reverse,
    ops::Range,
    path::PathBuf,
    sync::{Arc, OnceLock},
};

use serde::Serialize;

use crate::{
    Arguments, Collective, Name, Names,
    import::{Origin, Sidecars, Store},
    time::digits,
};

/// Everything that one rank recorded. A slice takes 33 bytes, and 4 more once any is looked up by name.
#[derive(Debug)]
pub struct Rank {
    pub about: About,
    pub names: Names,
    /// In display order: host before device, then as the file asks.
    pub lanes: Vec<Lane>,
    pub slices: Slices,
    /// In order of the time at which they begin.
    pub flows: Vec<Flow>,
    pub counters: Vec<Counter>,
    /// In order of time.
    pub instants: Vec<Instant>,
    /// In order of time.
    pub steps: Vec<Step>,
    /// In order of start. The rank's [`crate::Digest`] shares them.
    pub collectives: Arc<[Collective]>,
    /// Every slice, by name, then start, longer first, lane and order in the file.
    pub(crate) by_name: OnceLock<Vec<SliceId>>,
    pub(crate) store: Store,
    pub(crate) sidecars: Sidecars,
}

/// What a recording is, where it came from and what went wrong while reading it.
#[derive(Clone, Debug, Default, Serialize)]
pub struct About {
    /// The stated rank, or else the lowest number that no other trace has taken.
    #[serde(skip)]
    pub rank: u32,
    /// The rank according to the data.
    #[serde(rename = "rank")]
    pub stated_rank: Option<u32>,
    /// How many ranks the job has, according to the data.
    pub world_size: Option<u32>,
    pub path: PathBuf,
    pub format: Format,
    pub host: Option<String>,
    pub device: Option<u32>,
    /// Whether [`crate::synthetic`] made it, and no profiler.
    pub simulated: bool,
    pub slices: u64,
    /// The first start of a slice.
    #[serde(serialize_with = "digits::optional")]
    pub start_ns: Option<i64>,
    /// The last end of a slice.
    #[serde(serialize_with = "digits::optional")]
    pub end_ns: Option<i64>,
    /// The time of the first event of any kind. Counters can begin long before the slices.
    #[serde(serialize_with = "digits::optional")]
    pub first_event_ns: Option<i64>,
    pub steps: Vec<u32>,
    pub collectives: usize,
    /// Events of kinds that are not imported, such as samples and asynchronous spans.
    pub other_events: u64,
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Format {
    AscendJson,
    AscendDb,
    /// `communication.json` and CSV files, without a timeline.
    AscendSummaries,
    Kineto,
    #[default]
    Chrome,
}

impl Format {
    pub fn label(self) -> &'static str {
        match self {
            Self::AscendJson => "Ascend JSON",
            Self::AscendDb => "Ascend SQLite",
            Self::AscendSummaries => "Ascend summaries",
            Self::Kineto => "Kineto",
            Self::Chrome => "Chrome",
        }
    }
}

/// A thread, a stream or another row of the timeline.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Lane {
    /// As in the file. In a database: the `globalTid`, `Ascend Hardware` or `HCCL`.
    pub pid: String,
    pub tid: String,
    /// The name of the process; its id if it has none.
    pub process: String,
    /// The name of the thread; its id if it has none.
    pub thread: String,
    pub role: Role,
    pub side: Side,
    pub device: Option<u32>,
    /// Its part of [`Slices`]: by start, longer first, then in the order of the file.
    /// Slices may overlap without nesting.
    pub slices: Range<usize>,
}

/// What a lane is for. Ids differ from rank to rank; roles do not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// PyTorch operators and Python frames.
    Framework,
    /// CANN calls.
    Runtime,
    /// Calls into the operating system.
    System,
    /// The user's MSTX ranges.
    Markers,
    Stream,
    Collectives,
    /// The sub-tasks of collectives.
    Plane,
    /// The profiler's own time breakdown.
    Overlap,
    #[default]
    Other,
}

/// A clock domain. All lanes of one side of a rank move together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Side {
    #[default]
    Host,
    Device,
}

/// What a slice means to the analysis.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// A compute kernel.
    Kernel,
    /// A collective, send or receive on a device.
    Collective,
    /// A gloo collective, send or receive, which runs on the host.
    HostCollective,
    /// The host's call that queues an NCCL operation.
    Enqueue,
    /// Device work that is not computing: copies, events, waits.
    Task,
    /// A framework operator on the host.
    Operator,
    /// A Python stack frame.
    Frame,
    Step,
    #[default]
    Other,
}

/// A position in the [`Slices`] of one rank.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct SliceId(pub u32);

/// The slices of a rank, lane after lane, as parallel columns.
#[derive(Debug, Default, PartialEq)]
pub struct Slices {
    pub start: Vec<i64>,
    /// As written, so it can be negative.
    pub duration: Vec<i64>,
    pub name: Vec<Name>,
    pub category: Vec<Name>,
    pub kind: Vec<Kind>,
    pub(crate) origin: Vec<Origin>,
}

/// One row of [`Slices`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Slice<'a> {
    pub id: SliceId,
    /// An index into [`Rank::lanes`].
    pub lane: usize,
    pub start: i64,
    pub duration: i64,
    pub name: &'a str,
    pub category: &'a str,
    pub kind: Kind,
}

/// An arrow, such as from a launch to its kernel. [`Rank::slice_at`] finds the slices at its ends.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Flow {
    pub category: Name,
    pub from: Point,
    pub to: Point,
}

#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(C, packed(4))]
pub struct Point {
    pub time: i64,
    /// An index into [`Rank::lanes`].
    pub lane: u32,
}

/// One series of samples, in order of time.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Counter {
    /// An index into [`Rank::lanes`].
    pub lane: u32,
    pub name: String,
    pub times: Vec<i64>,
    pub values: Vec<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Instant {
    pub at: Point,
    pub name: Name,
    pub(crate) origin: Origin,
}

/// One training step, as the host saw it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Step {
    pub number: u32,
    pub start: i64,
    pub end: i64,
}

impl Step {
    /// The index of the step that `time` belongs to: the last one begun by then.
    pub fn index_at(steps: &[Self], time: i64) -> Option<usize> {
        steps.partition_point(|step| step.start <= time).checked_sub(1)
    }

    pub fn number_at(steps: &[Self], time: i64) -> Option<u32> {
        Self::index_at(steps, time).map(|index| steps[index].number)
    }
}

impl Slices {
    pub fn len(&self) -> usize {
        self.start.len()
    }

    pub fn is_empty(&self) -> bool {
        self.start.is_empty()
    }

    /// Never before the start.
    pub fn end(&self, index: usize) -> i64 {
        self.start[index] + self.duration[index].max(0)
    }
}

impl Rank {
    /// # Panics
    /// If `id` is not below `self.slices.len()`.
    pub fn slice(&self, id: SliceId) -> Slice<'_> {
        let (slices, index) = (&self.slices, id.0 as usize);
        Slice {
            id,
            lane: self.lanes.partition_point(|lane| lane.slices.end <= index),
            start: slices.start[index],
            duration: slices.duration[index],
            name: &self.names[slices.name[index]],
            category: &self.names[slices.category[index]],
            kind: slices.kind[index],
        }
    }

    /// The slices of one name: by start, longer first, then by lane and order in the file.
    pub fn named(&self, name: Name) -> &[SliceId] {
        let name_of = |id: &SliceId| self.slices.name[id.0 as usize];
        let by_name = self.by_name.get_or_init(|| self.index_by_name());
        let from = by_name.partition_point(|id| name_of(id) < name);
        &by_name[from..by_name.partition_point(|id| name_of(id) <= name)]
    }

    fn index_by_name(&self) -> Vec<SliceId> {
        let (slices, mut by_name) = (&self.slices, vec![Vec::new(); self.names.iter().len()]);
        for (index, name) in slices.name.iter().enumerate() {
            by_name[name.0 as usize].push(SliceId(index as u32));
        }
        for ids in &mut by_name {
            ids.sort_by_key(|id| {
                (slices.start[id.0 as usize], Reverse(slices.duration[id.0 as usize]))
            });
        }
        by_name.concat()
    }

    /// The innermost slice that covers a point, looking at most 4,096 slices back.
    pub fn slice_at(&self, Point { time, lane }: Point) -> Option<SliceId> {
        let range = self.lanes.get(lane as usize)?.slices.clone();
        let begun = self.slices.start[range.clone()].partition_point(|&start| start <= time);
        let mut earlier = (range.start..range.start + begun).rev().take(4096);
        earlier.find(|&index| self.slices.end(index) >= time).map(|index| SliceId(index as u32))
    }

    /// A reader of arguments, which stay in the source file until they are asked for.
    pub fn arguments(&self) -> Arguments<'_> {
        Arguments::new(self)
    }
}

impl AsMut<About> for Rank {
    fn as_mut(&mut self) -> &mut About {
        &mut self.about
    }
}
