//! Finding slices by name, and adding them up.

use std::collections::HashMap;

use rayon::prelude::*;
use serde::Serialize;

use super::{communicates, computes};
use crate::{Rank, Side, SliceId};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Hit {
    pub rank: u32,
    pub slice: SliceId,
    /// Its place among all hits, from 1.
    pub number: usize,
    pub of: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Total<'a> {
    pub name: &'a str,
    pub count: u64,
    /// Of each slice, only the part that is within the range.
    pub total_ns: i64,
}

/// The slice after or before `from` whose name contains `text`, in any case. Hits are in order of rank and then of
/// time, and wrap around.
pub fn search<'a>(
    ranks: &'a [Rank],
    text: &str,
    from: Option<(u32, SliceId)>,
    backwards: bool,
) -> Option<Hit> {
    let text = text.to_lowercase();
    let matching = |rank: &'a Rank| -> Vec<&'a [SliceId]> {
        let names = rank.names.iter().filter(|(_, name)| name.to_lowercase().contains(&text));
        names.map(|(name, _)| rank.named(name)).collect()
    };
    let matches: Vec<_> = ranks.par_iter().map(matching).collect();
    // Each list holds the slices of one name on one rank.
    let lists = || {
        let of_ranks = ranks.iter().zip(&matches);
        of_ranks.flat_map(|(rank, lists)| lists.iter().map(move |list| (rank, *list)))
    };
    // The order of such a list, extended over names and ranks.
    let place = |rank: &Rank, id: SliceId| {
        let at = id.0 as usize;
        Some((
            rank.about.rank,
            *rank.slices.start.get(at)?,
            std::cmp::Reverse(rank.slices.duration[at]),
            id,
        ))
    };
    let from = from
        .and_then(|(number, id)| place(ranks.iter().find(|rank| rank.about.rank == number)?, id));
    let beyond = |from: Option<_>| {
        let nearest = lists().filter_map(|(rank, list)| {
            let id = match backwards {
                false => list.get(list.partition_point(|id| place(rank, *id) <= from)),
                true => list
                    [..list.partition_point(|id| from.is_none() || place(rank, *id) < from)]
                    .last(),
            };
            place(rank, *id?)
        });
        if backwards { nearest.max() } else { nearest.min() }
    };
    let found @ (rank, _, _, slice) = beyond(from).or_else(|| beyond(None))?;
    let number = lists()
        .map(|(rank, list)| list.partition_point(|id| place(rank, *id) <= Some(found)))
        .sum();
    Some(Hit { rank, slice, number, of: lists().map(|(_, list)| list.len()).sum() })
}

/// Time by name, most first, over some lanes of some ranks. Without lanes, a rank's computing and communication count.
///
/// `range` gives the stretch of time on each clock of a rank.
pub fn totals<'a>(
    chosen: &[(&'a Rank, Option<Vec<usize>>)],
    range: &(dyn Fn(&Rank, Side) -> (i64, i64) + Sync),
) -> Vec<Total<'a>> {
    let of_rank = |(rank, lanes): &(&'a Rank, Option<Vec<usize>>)| {
        let (slices, computes, mut sums) =
            (&rank.slices, computes(rank), vec![(0, 0i64); rank.names.iter().len()]);
        for (_, lane) in rank
            .lanes
            .iter()
            .enumerate()
            .filter(|(at, _)| lanes.as_ref().is_none_or(|it| it.contains(at)))
        {
            let (from, to) = range(rank, lane.side);
            for id in lane.slices.clone().take_while(|id| slices.start[*id] < to) {
                let (start, end, kind) = (slices.start[id], slices.end(id), slices.kind[id]);
                if (end > from || start >= from)
                    && (lanes.is_some() || computes(kind) || communicates(kind))
                {
                    let (count, total) = &mut sums[slices.name[id].0 as usize];
                    (*count, *total) =
                        (*count + 1, total.saturating_add(end.min(to) - start.max(from)));
                }
            }
        }
        rank.names.iter().zip(sums).filter(|(_, (count, _))| *count > 0).collect::<Vec<_>>()
    };
    let mut by_name = HashMap::new();
    for ((_, name), (count, total_ns)) in
        chosen.par_iter().map(of_rank).collect::<Vec<_>>().into_iter().flatten()
    {
        let sum = by_name.entry(name).or_insert(Total { name, count: 0, total_ns: 0 });
        (sum.count, sum.total_ns) = (sum.count + count, sum.total_ns.saturating_add(total_ns));
    }
    let mut totals: Vec<_> = by_name.into_values().collect();
    totals.sort_by_key(|total| (std::cmp::Reverse(total.total_ns), total.name));
    totals
}
