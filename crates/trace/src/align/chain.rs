//! Fits each rank's clock to the base's, through other ranks where they share no group.

use std::cmp::Reverse;

use super::{
    Aligned, Alignment, Unaligned,
    clock::{Anchor, Fit},
};
use crate::{Clock, Digest, Matched};

/// A median of fewer anchors than this cannot outvote a stray one.
const ENOUGH_ANCHORS: usize = 3;

/// Also returns a clock for every rank: those that the base cannot reach are related among themselves.
pub fn align(digests: &[Digest], matches: &[Matched], base: usize) -> (Alignment, Vec<Clock>) {
    let mut chain = Chain::new(digests, matches);
    let mut ranks = chain.grow_from(base);
    ranks.sort_by_key(|aligned| aligned.rank);
    let unreached: Vec<_> =
        (0..digests.len()).filter(|&index| chain.clocks[index].is_none()).collect();
    let unaligned = |&index: &usize| Unaligned {
        rank: digests[index].about.rank,
        reason: chain.reason(index, base),
    };
    let unaligned = unreached.iter().map(unaligned).collect();
    for index in unreached {
        if chain.clocks[index].is_none() {
            chain.grow_from(index);
        }
    }
    let alignment = Alignment { base_rank: digests[base].about.rank, ranks, unaligned };
    (alignment, chain.clocks.into_iter().map(Option::unwrap_or_default).collect())
}

struct Chain<'a> {
    digests: &'a [Digest],
    matches: &'a [Matched],
    /// For each rank, the matches that it is in and its own end of each.
    ends: Vec<Vec<(usize, i64)>>,
    clocks: Vec<Option<Clock>>,
    /// For each match, its end on the base's clock and the rank that this is known from.
    known: Vec<Option<(i64, usize)>>,
    /// For each rank, how many of its matches are known.
    support: Vec<usize>,
}

impl<'a> Chain<'a> {
    fn new(digests: &'a [Digest], matches: &'a [Matched]) -> Self {
        let mut ends = vec![Vec::new(); digests.len()];
        for (index, matched) in matches.iter().enumerate() {
            matched
                .members
                .iter()
                .for_each(|member| ends[member.index].push((index, member.call(digests).end)));
        }
        let (clocks, support) = (vec![None; digests.len()], vec![0; digests.len()]);
        Self { digests, matches, ends, clocks, known: vec![None; matches.len()], support }
    }

    /// Aligns the best supported rank, again and again, until none is left within reach.
    fn grow_from(&mut self, base: usize) -> Vec<Aligned> {
        self.set(base, Clock::default());
        let mut aligned = Vec::new();
        loop {
            let reachable = (0..self.digests.len())
                .filter(|&index| self.clocks[index].is_none() && self.support[index] > 0);
            let Some(index) = reachable.min_by_key(|&index| Reverse(self.support[index])) else {
                return aligned;
            };
            let fitted = self.fit(index, base);
            self.set(index, fitted.clock);
            aligned.push(fitted);
        }
    }

    fn set(&mut self, index: usize, clock: Clock) {
        self.clocks[index] = Some(clock);
        for &(matched, end) in &self.ends[index] {
            if self.known[matched].is_none() {
                self.known[matched] = Some((clock.to_base(end), index));
                self.matches[matched]
                    .members
                    .iter()
                    .for_each(|member| self.support[member.index] += 1);
            }
        }
    }

    /// Anchors shared with the base carry no other rank's error, so they are used alone unless
    /// they are too few, or miss a drift that the others show.
    fn fit(&self, index: usize, base: usize) -> Aligned {
        let known = || {
            self.ends[index].iter().filter_map(|&(matched, own)| {
                self.known[matched].map(|(base, from)| (Anchor { base, own }, from))
            })
        };
        let fit = |mut anchors: Vec<Anchor>, via: Option<usize>| {
            let Fit { clock, residual } = Fit::of(&mut anchors);
            let rank_at = |index: usize| self.digests[index].about.rank;
            Aligned {
                rank: rank_at(index),
                clock,
                anchors: anchors.len(),
                residual_ns: residual,
                via: via.map(rank_at),
            }
        };
        let direct = fit(
            known().filter(|&(_, from)| from == base).map(|(anchor, _)| anchor).collect(),
            None,
        );
        let Some(via) = known().map(|(_, from)| from).find(|&from| from != base) else {
            return direct;
        };
        let all = fit(known().map(|(anchor, _)| anchor).collect(), Some(via));
        let misses_drift = direct.clock.drift_ppm == 0.0 && all.clock.drift_ppm != 0.0;
        if direct.anchors >= ENOUGH_ANCHORS && !misses_drift { direct } else { all }
    }

    fn reason(&self, index: usize, base: usize) -> String {
        let anchors = |index: usize| {
            self.digests[index].collectives.iter().filter(|call| call.op.synchronizes())
        };
        let base_rank = self.digests[base].about.rank;
        let kinds = "all-reduce, all-gather, reduce-scatter or all-to-all";
        let mut own: Vec<_> = anchors(index).map(|call| call.group).collect();
        own.sort();
        own.dedup();
        let mut reached =
            (0..self.digests.len()).filter(|&other| self.clocks[other].is_some()).flat_map(anchors);
        if own.is_empty() {
            format!("it recorded no {kinds} to anchor on")
        } else if anchors(base).next().is_none() {
            format!("rank {base_rank}, the base, recorded no {kinds} to anchor on")
        } else if reached.any(|call| own.iter().any(|group| group.could_be(call.group))) {
            "no consistent match: its collectives do not end in the same pattern as the others', so it may be from another run or other steps".to_owned()
        } else {
            format!("it shares no group with rank {base_rank}, directly or through other ranks")
        }
    }
}
