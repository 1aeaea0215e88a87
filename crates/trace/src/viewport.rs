//! What a viewer asks of a loaded rank: the picture of a window, and the slices around one slice.
//!
//! A picture has at most about one block for each pixel, and takes time in proportion to that, however many slices
//! the window holds. Indexes are built when first needed, and take 8 bytes a slice.

mod pyramid;
mod rows;
mod search;

use std::sync::OnceLock;

pub use pyramid::{Block, Window};
use pyramid::{Merge, Pyramid};
use rayon::prelude::*;
use rows::Row;
pub use search::{Hit, Total, search, totals};
use serde::Deserialize;

use crate::{Analysis, Digest, Flow, Kind, Rank, Result, Side, SliceId};

/// Slices are tinted by name, from 0 to below this. Collectives all have this tint.
pub const TINTS: u8 = 12;
/// The most flows that are followed from one slice in each direction.
const MOST_FLOWS: usize = 64;

/// Loaded ranks, analysed and ready to be looked at.
pub struct Recording {
    /// In order of rank, as the analysis has them.
    pub ranks: Vec<Rank>,
    pub analysis: Analysis,
    indexes: Vec<Index>,
}

/// One line of a rank's picture.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Track {
    /// The kernels of all lanes in one line; without kernels, the outermost slices.
    Computing,
    /// The collectives of all lanes in one line.
    Communication,
    /// Slices that overlap are in different rows of their lane, so a nested one is below its parent.
    Slices {
        lane: usize,
        row: usize,
    },
    Instants {
        lane: usize,
    },
    Counter {
        index: usize,
    },
}

pub enum Picture {
    Marks(Vec<Block<Mark>>),
    Levels(Vec<Block<Level>>),
}

/// A slice or an instant, or the longest of several that are too small to tell apart.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Mark {
    /// A [`SliceId`], or an index into the rank's instants.
    pub id: u32,
    pub tint: u8,
    pub merged: bool,
    /// Grows with the duration: the top half of its bits as a float.
    weight: u16,
}

/// The lowest and the highest value of a counter.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Level {
    pub low: f32,
    pub high: f32,
}

/// One rank of a [`Recording`].
#[derive(Clone, Copy)]
pub struct Viewport<'a> {
    pub rank: &'a Rank,
    /// Into the ranks, and into the analysis.
    pub position: usize,
    index: &'a Index,
}

#[derive(Default)]
struct Index {
    tints: OnceLock<Vec<u8>>,
    outline: OnceLock<Outline>,
    lanes: OnceLock<Lanes>,
    /// Flows by the lane and time at which they end.
    arrivals: OnceLock<Vec<u32>>,
}

struct Outline {
    computing: Row,
    communication: Row,
}

struct Lanes {
    slices: Vec<Vec<Row>>,
    instants: Vec<Row>,
    counters: Vec<Pyramid<Level>>,
}

impl Recording {
    /// # Errors
    /// If two of the ranks have the same number.
    pub fn new(mut ranks: Vec<Rank>) -> Result<Self> {
        ranks.sort_by_key(|rank| rank.about.rank);
        let analysis = Analysis::new(ranks.par_iter().map(Digest::of).collect(), None)?;
        Ok(Self { indexes: ranks.iter().map(|_| Index::default()).collect(), ranks, analysis })
    }

    pub fn rank(&self, rank: u32) -> Option<Viewport<'_>> {
        let position = self.analysis.index_of(rank)?;
        Some(Viewport { rank: &self.ranks[position], position, index: &self.indexes[position] })
    }
}

impl<'a> Viewport<'a> {
    /// The clock of a track. `None` if there is no such track.
    pub fn side(&self, track: Track) -> Option<Side> {
        let lane = match track {
            Track::Computing => self.lane_of_first(&self.outline().computing),
            Track::Communication => self.lane_of_first(&self.outline().communication),
            Track::Slices { lane, .. } | Track::Instants { lane } => lane,
            Track::Counter { index } => self.rank.counters.get(index)?.lane as usize,
        };
        self.rank.lanes.get(lane).map(|lane| lane.side)
    }

    /// What is in a window, given on the track's own clock. `None` if there is no such track.
    pub fn picture(&self, track: Track, window: Window) -> Option<Picture> {
        let (rank, tints) = (self.rank, self.tints());
        Some(match track {
            Track::Computing => self.outline().computing.slices(rank, tints, window),
            Track::Communication => self.outline().communication.slices(rank, tints, window),
            Track::Slices { lane, row } => {
                self.lanes().slices.get(lane)?.get(row)?.slices(rank, tints, window)
            }
            Track::Instants { lane } => {
                self.lanes().instants.get(lane)?.instants(rank, tints, window)
            }
            Track::Counter { index } => {
                let pyramid = self.lanes().counters.get(index)?;
                Picture::Levels(
                    pyramid.blocks(window, |at| rows::sample(&rank.counters[index], at)),
                )
            }
        })
    }

    pub fn rows_in(&self, lane: usize) -> usize {
        self.lanes().slices.get(lane).map_or(0, Vec::len)
    }

    pub fn has_instants(&self, lane: usize) -> bool {
        self.lanes().instants.get(lane).is_some_and(|row| !row.ids.is_empty())
    }

    /// The lowest and highest value of a counter that has any.
    pub fn range_of(&self, counter: usize) -> Option<Level> {
        let all = Window { from: i64::MIN, to: i64::MAX, grain: i64::MAX };
        let Picture::Levels(levels) = self.picture(Track::Counter { index: counter }, all)? else {
            return None;
        };
        levels.into_iter().map(|block| block.content).reduce(Level::merge)
    }

    /// The row of its lane that a slice is drawn in.
    pub fn row_of(&self, slice: SliceId) -> usize {
        let rows = &self.lanes().slices[self.rank.slice(slice).lane];
        rows.iter().position(|row| row.ids.binary_search(&slice.0).is_ok()).unwrap_or_default()
    }

    /// The flows that leave or reach a slice, or anything nested in it.
    pub fn flows(&self, id: SliceId) -> impl Iterator<Item = &'a Flow> {
        let (slice, flows) = (self.rank.slice(id), &self.rank.flows);
        let (lane, start, end) =
            (slice.lane as u32, slice.start, self.rank.slices.end(id.0 as usize));
        let leaving = flows[flows.partition_point(|flow| flow.from.time < start)..].iter();
        let leaving = leaving
            .take_while(move |flow| flow.from.time <= end)
            .filter(move |flow| flow.from.lane == lane);
        let arrival =
            move |flow: &u32| (flows[*flow as usize].to.lane, flows[*flow as usize].to.time);
        let arrivals = self.index.arrivals.get_or_init(|| {
            let mut order: Vec<_> = (0..flows.len() as u32).collect();
            order.sort_unstable_by_key(arrival);
            order
        });
        let reaching =
            arrivals[arrivals.partition_point(|flow| arrival(flow) < (lane, start))..].iter();
        // One that arrives just as the slice ends belongs to the next.
        let reaching = reaching.take_while(move |flow| arrival(flow) < (lane, end.max(start + 1)));
        leaving.take(MOST_FLOWS).chain(reaching.take(MOST_FLOWS).map(|flow| &flows[*flow as usize]))
    }

    fn lane_of_first(&self, row: &Row) -> usize {
        row.ids.first().map_or(0, |id| self.rank.slice(SliceId(*id)).lane)
    }

    /// By name. Digits are left out, so that numbered calls of one kind look alike.
    fn tints(&self) -> &'a [u8] {
        let tint = |name: &str| {
            let letters = name.bytes().filter(|byte| !byte.is_ascii_digit());
            (letters.fold(7u32, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte.into()))
                % u32::from(TINTS)) as u8
        };
        self.index
            .tints
            .get_or_init(|| self.rank.names.iter().map(|(_, name)| tint(name)).collect())
    }

    fn outline(&self) -> &'a Outline {
        self.index.outline.get_or_init(|| {
            let computes = computes(self.rank);
            Outline {
                computing: Row::outline(self.rank, self.tints(), computes),
                communication: Row::outline(self.rank, self.tints(), communicates),
            }
        })
    }

    fn lanes(&self) -> &'a Lanes {
        let (rank, tints) = (self.rank, self.tints());
        self.index.lanes.get_or_init(|| Lanes {
            slices: rank.lanes.iter().map(|lane| Row::stack(rank, tints, lane)).collect(),
            instants: Row::of_instants(rank, tints),
            counters: rank
                .counters
                .iter()
                .map(|it| Pyramid::new(it.times.len(), |at| rows::sample(it, at)))
                .collect(),
        })
    }
}

fn communicates(kind: Kind) -> bool {
    matches!(kind, Kind::Collective | Kind::HostCollective)
}

/// The kind of slice that is this rank's work.
fn computes(rank: &Rank) -> impl Fn(Kind) -> bool + use<> {
    let best =
        [Kind::Kernel, Kind::Operator].into_iter().find(|kind| rank.slices.kind.contains(kind));
    move |kind| kind == best.unwrap_or(Kind::Other)
}

impl Merge for Mark {
    fn merge(self, later: Self) -> Self {
        Self { merged: true, ..if later.weight > self.weight { later } else { self } }
    }
}

impl Merge for Level {
    fn merge(self, later: Self) -> Self {
        Self { low: self.low.min(later.low), high: self.high.max(later.high) }
    }
}
