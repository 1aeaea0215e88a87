//! Sorts a rank's slices and instants into rows in which nothing overlaps.

use std::{cmp::Reverse, collections::BinaryHeap};

use super::{Block, Level, Mark, Picture, TINTS, Window, communicates, pyramid::Pyramid};
use crate::{Counter, Kind, Lane, Rank};

pub struct Row {
    /// In order of time.
    pub ids: Vec<u32>,
    pyramid: Pyramid<Mark>,
}

impl Row {
    /// A lane's slices, each in the highest row that is free when it starts.
    pub fn stack(rank: &Rank, tints: &[u8], lane: &Lane) -> Vec<Self> {
        let (mut rows, mut busy, mut free) =
            (Vec::<Vec<u32>>::new(), BinaryHeap::new(), BinaryHeap::new());
        for id in lane.slices.clone() {
            while let Some(&Reverse((end, row))) = busy.peek()
                && end <= rank.slices.start[id]
            {
                busy.pop();
                free.push(Reverse(row));
            }
            let row = free.pop().map_or(rows.len(), |Reverse(row)| row);
            if row == rows.len() {
                rows.push(Vec::new());
            }
            rows[row].push(id as u32);
            busy.push(Reverse((rank.slices.end(id), row)));
        }
        rows.into_iter().map(|ids| Self::new(ids, |ids, at| slice(rank, tints, ids, at))).collect()
    }

    /// The slices of some kinds from all lanes, less those that earlier ones cover.
    pub fn outline(rank: &Rank, tints: &[u8], wanted: impl Fn(Kind) -> bool) -> Self {
        let slices = &rank.slices;
        let mut ids: Vec<_> =
            (0..slices.len() as u32).filter(|id| wanted(slices.kind[*id as usize])).collect();
        ids.sort_by_key(|id| slices.start[*id as usize]);
        let mut covered = i64::MIN;
        ids.retain(|id| {
            let end = slices.end(*id as usize);
            let shows = end > covered;
            covered = covered.max(end);
            shows
        });
        Self::new(ids, |ids, at| slice(rank, tints, ids, at))
    }

    /// One row for each lane.
    pub fn of_instants(rank: &Rank, tints: &[u8]) -> Vec<Self> {
        let mut rows = vec![Vec::new(); rank.lanes.len()];
        for (id, instant) in rank.instants.iter().enumerate() {
            rows[instant.at.lane as usize].push(id as u32);
        }
        rows.into_iter()
            .map(|ids| Self::new(ids, |ids, at| instant(rank, tints, ids[at])))
            .collect()
    }

    pub fn slices(&self, rank: &Rank, tints: &[u8], window: Window) -> Picture {
        Picture::Marks(self.pyramid.blocks(window, |at| slice(rank, tints, &self.ids, at)))
    }

    pub fn instants(&self, rank: &Rank, tints: &[u8], window: Window) -> Picture {
        Picture::Marks(self.pyramid.blocks(window, |at| instant(rank, tints, self.ids[at])))
    }

    fn new(mut ids: Vec<u32>, leaf: impl Fn(&[u32], usize) -> Block<Mark>) -> Self {
        ids.shrink_to_fit();
        Self { pyramid: Pyramid::new(ids.len(), |at| leaf(&ids, at)), ids }
    }
}

/// The slice at a place in a row, less the part that the one before it covers.
fn slice(rank: &Rank, tints: &[u8], ids: &[u32], at: usize) -> Block<Mark> {
    let (slices, id) = (&rank.slices, ids[at] as usize);
    let covered = at.checked_sub(1).map_or(i64::MIN, |before| slices.end(ids[before] as usize));
    let (start, end) = (slices.start[id].max(covered), slices.end(id));
    let tint =
        if communicates(slices.kind[id]) { TINTS } else { tints[slices.name[id].0 as usize] };
    let weight = (((end - start) as f32).to_bits() >> 16) as u16;
    Block { start, end, content: Mark { id: ids[at], tint, merged: false, weight } }
}

fn instant(rank: &Rank, tints: &[u8], id: u32) -> Block<Mark> {
    let instant = &rank.instants[id as usize];
    let content = Mark { id, tint: tints[instant.name.0 as usize], merged: false, weight: 0 };
    Block { start: instant.at.time, end: instant.at.time, content }
}

/// A counter keeps a value until its next sample.
pub fn sample(counter: &Counter, at: usize) -> Block<Level> {
    let (start, value) = (counter.times[at], counter.values[at] as f32);
    Block {
        start,
        end: counter.times.get(at + 1).copied().unwrap_or(start),
        content: Level { low: value, high: value },
    }
}
