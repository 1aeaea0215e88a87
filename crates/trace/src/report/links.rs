//! Finds slow links. They make no one wait for an arrival: the whole group just takes longer.

use std::collections::BTreeMap;

use super::{Cause, Moment, Straggler, layout::Layout};
use crate::{
    Analysis,
    stats::{median, part, spread},
};

/// A transfer is slow from this ratio on, and matters from this share of the recorded time.
const SLOW_RATIO: f64 = 1.4;
const SHARE: f64 = 0.03;

pub fn stragglers(analysis: &Analysis, layout: &Layout) -> Vec<Straggler> {
    let measured = by_measured_speed(analysis);
    if measured.is_empty() { by_sibling_groups(analysis, layout) } else { measured }
}

/// The time that transfers took, and what they would have taken at the usual speed.
#[derive(Clone, Copy, Default)]
struct Loss {
    taken: f64,
    usual: f64,
}

impl Loss {
    fn excess(&self) -> i64 {
        (self.taken - self.usual) as i64
    }

    fn matters(&self, analysis: &Analysis, index: usize) -> bool {
        self.taken > self.usual * SLOW_RATIO
            && self.excess() > part(analysis.digests[index].breakdown.total_ns(), SHARE)
    }

    /// `victims` is how many ranks' worth of the loss falls to this suspect.
    fn straggler(
        &self,
        analysis: &Analysis,
        index: usize,
        victims: f64,
        suspects: Vec<u32>,
    ) -> Straggler {
        let (digest, excess_ns) = (&analysis.digests[index], self.excess());
        Straggler {
            rank: digest.about.rank,
            cost_ns: part(excess_ns, victims),
            delay_ns: excess_ns,
            share: excess_ns as f64 / digest.breakdown.total_ns().max(1) as f64,
            cause: Cause::SlowLink { excess_ns, ratio: self.taken / self.usual.max(1.0), suspects },
            worst: None,
        }
    }
}

/// From the sizes and transit times in `communication.json`, link kind by link kind.
fn by_measured_speed(analysis: &Analysis) -> Vec<Straggler> {
    let mut by_kind = BTreeMap::<_, Vec<_>>::new();
    for (index, digest) in analysis.digests.iter().enumerate() {
        let timed = digest.transfers.iter().filter(|(_, transfer)| transfer.milliseconds > 0.0);
        timed.for_each(|(kind, transfer)| {
            by_kind.entry(kind).or_default().push((
                index,
                transfer.megabytes,
                transfer.milliseconds * 1e6,
            ))
        });
    }
    let mut stragglers = Vec::new();
    for (same_kind, &(index, megabytes, taken)) in
        by_kind.values().flat_map(|ranks| ranks.iter().map(move |own| (ranks, own)))
    {
        // Small messages move slowly on any link, so only ranks that moved about as much compare.
        let alike = spread(same_kind, 255)
            .filter(|(_, other, _)| (0.5..2.0).contains(&(other / megabytes)));
        let usual = median(alike.map(|(_, other, time)| (time / other * megabytes) as i64))
            .unwrap_or(i64::MAX);
        let loss = Loss { taken, usual: usual as f64 };
        if loss.matters(analysis, index) {
            let victims = (analysis.digests.len() - 1) as f64;
            stragglers.push(loss.straggler(
                analysis,
                index,
                victims,
                vec![analysis.digests[index].about.rank],
            ));
        }
    }
    stragglers
}

/// From groups that run the same collectives on other ranks. Where a rank is in more slow groups
/// than its fellow members, the link is its own.
fn by_sibling_groups(analysis: &Analysis, layout: &Layout) -> Vec<Straggler> {
    let mut slow = group_losses(analysis, layout);
    slow.retain(|group, (loss, _)| {
        layout.groups[group].iter().all(|&index| loss.matters(analysis, index))
    });
    let mut slow_groups = vec![0; analysis.digests.len()];
    slow.keys().flat_map(|group| &layout.groups[group]).for_each(|&index| slow_groups[index] += 1);

    let mut by_suspects = BTreeMap::<Vec<usize>, (Loss, f64, (i64, usize))>::new();
    for (group, (loss, worst)) in slow {
        let members = &layout.groups[&group];
        let most = members.iter().map(|&index| slow_groups[index]).max();
        let suspects =
            members.iter().copied().filter(|&index| Some(slow_groups[index]) == most).collect();
        let (total, cost, longest) = by_suspects.entry(suspects).or_default();
        (total.taken, total.usual) = (total.taken + loss.taken, total.usual + loss.usual);
        *cost += loss.excess() as f64 * members.len() as f64;
        *longest = worst.max(*longest);
    }
    let mut stragglers = Vec::new();
    for (suspects, (loss, cost, (_, matched))) in by_suspects {
        let ranks: Vec<_> =
            suspects.iter().map(|&index| analysis.digests[index].about.rank).collect();
        let victims = cost / loss.excess() as f64 / suspects.len() as f64;
        for index in suspects {
            let member =
                analysis.matches[matched].members.iter().find(|member| member.index == index);
            let worst = member.map(|member| Moment::of(analysis, matched, member));
            stragglers.push(Straggler {
                worst,
                ..loss.straggler(analysis, index, victims, ranks.clone())
            });
        }
    }
    stragglers
}

/// For each group that has siblings: its loss, and its longest transfer with the index of that match.
fn group_losses(analysis: &Analysis, layout: &Layout) -> BTreeMap<usize, (Loss, (i64, usize))> {
    let mut alike = BTreeMap::<_, BTreeMap<usize, Vec<(i64, usize)>>>::new();
    for (index, matched) in analysis.matches.iter().enumerate() {
        let (member, call) = (&matched.members[0], analysis.call(&matched.members[0]));
        let (Some(group), Some(size)) = (matched.group, call.size) else { continue };
        // With a member missing, the shortest call that is left may include waiting for it.
        if matched.members.len() == layout.groups[&group].len() {
            let kind = alike.entry((matched.op, size, matched.members.len())).or_default();
            kind.entry(group).or_default().push((call.duration() - member.wait_ns, index));
        }
    }
    let mut losses = BTreeMap::<_, (Loss, _)>::new();
    for groups in alike.into_values().filter(|groups| groups.len() > 1) {
        // Groups that share a rank are of different kinds, which use different links.
        let mut ranks: Vec<_> = groups.keys().flat_map(|group| &layout.groups[group]).collect();
        ranks.sort();
        if ranks.windows(2).any(|pair| pair[0] == pair[1]) {
            continue;
        }
        let typical = |calls: &Vec<(i64, usize)>| {
            median(calls.iter().map(|&(transfer, _)| transfer)).unwrap_or(0)
        };
        let usual = median(groups.values().map(typical)).unwrap_or(0);
        for (&group, calls) in &groups {
            let (loss, longest) = losses.entry(group).or_default();
            loss.taken += typical(calls) as f64 * calls.len() as f64;
            loss.usual += usual as f64 * calls.len() as f64;
            *longest = calls.iter().copied().fold(*longest, Ord::max);
        }
    }
    losses
}
