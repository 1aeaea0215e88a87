//! Finds the same collective on all of its ranks.

use std::{cmp::Reverse, collections::BTreeMap};

use super::series::{self, Noise, Pairing};
use crate::{Clock, Collective, Digest, Group, Op, stats::median};

/// How many groups a series is tried against when its own name does not single one out.
const MOST_TRIES: usize = 48;

/// One collective, or one send with its receive, on two or more ranks.
#[derive(Clone, Debug, PartialEq)]
pub struct Matched {
    pub op: Op,
    /// Tells the groups of synchronizing collectives apart.
    pub group: Option<usize>,
    /// The median of the members' ends, on the base's clock.
    pub end_ns: i64,
    /// In order of rank.
    pub members: Vec<Member>,
}

/// A rank's part in a [`Matched`]. [`crate::Analysis::call`] has its times and its slice.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Member {
    /// Into [`crate::Analysis::digests`].
    pub index: usize,
    /// Into that digest's collectives.
    pub call: usize,
    /// How long, from its start, it waited for the last member to arrive.
    pub wait_ns: i64,
}

impl Member {
    pub(crate) fn call<'a>(&self, digests: &'a [Digest]) -> &'a Collective {
        &digests[self.index].collectives[self.call]
    }
}

/// The calls that `wanted` picks, for each rank and group.
fn series(digests: &[Digest], wanted: fn(Op) -> bool) -> Vec<(Group, Vec<Member>)> {
    let of_rank = |(index, digest): (usize, &Digest)| {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (call, collective) in
            digest.collectives.iter().enumerate().filter(|(_, call)| wanted(call.op))
        {
            groups.entry(collective.group).or_default().push(Member { index, call, wait_ns: 0 });
        }
        groups
    };
    digests.iter().enumerate().flat_map(of_rank).collect()
}

/// Matches the synchronizing collectives, which needs no knowledge of the clocks.
pub fn by_pattern(digests: &[Digest]) -> Vec<Matched> {
    let mut all = series(digests, Op::synchronizes);
    all.sort_by_key(|(_, members)| Reverse(members.len()));
    let mut families = BTreeMap::<Group, Vec<Timeline>>::new();
    for (group, members) in all {
        let calls: Vec<_> = members.iter().map(|member| *member.call(digests)).collect();
        let timelines = families.entry(group.family()).or_default();
        let mut best: Option<(usize, Pairing)> = None;
        let open = timelines
            .iter()
            .enumerate()
            .rev()
            .filter(|(_, timeline)| timeline.admits(group, members[0].index));
        for (at, timeline) in open.take(MOST_TRIES) {
            let pairing = series::pair(&timeline.calls, &calls);
            let better = pairing
                .filter(|new| best.as_ref().is_none_or(|(_, old)| new.evidence > old.evidence));
            best = better.map(|pairing| (at, pairing)).or(best);
        }
        match best {
            Some((at, pairing)) => timelines[at].merge(&calls, &members, &pairing),
            None => timelines.push(Timeline {
                group,
                ranks: vec![members[0].index],
                calls,
                members: members.into_iter().map(|member| vec![member]).collect(),
            }),
        }
    }
    let mut matches = Vec::new();
    for (group, timeline) in families.into_values().flatten().enumerate() {
        let shared =
            timeline.calls.iter().zip(timeline.members).filter(|(_, members)| members.len() > 1);
        matches.extend(shared.map(|(call, members)| Matched {
            op: call.op,
            group: Some(group),
            end_ns: 0,
            members,
        }));
    }
    matches
}

/// The calls of one group that any rank so far has recorded, on the first rank's clock.
struct Timeline {
    group: Group,
    ranks: Vec<usize>,
    calls: Vec<Collective>,
    /// For each call.
    members: Vec<Vec<Member>>,
}

impl Timeline {
    fn admits(&self, group: Group, rank: usize) -> bool {
        self.group.could_be(group) && !self.ranks.contains(&rank)
    }

    fn merge(&mut self, calls: &[Collective], members: &[Member], pairing: &Pairing) {
        self.ranks.push(members[0].index);
        let mut unpaired = vec![true; calls.len()];
        for &(i, j) in &pairing.pairs {
            self.members[i].push(members[j]);
            unpaired[j] = false;
        }
        if pairing.pairs.len() == calls.len() {
            return;
        }
        let moved = |j: usize| {
            let [start, end] =
                [calls[j].start, calls[j].end].map(|time| pairing.fit.clock.to_base(time));
            (Collective { start, end, ..calls[j] }, vec![members[j]])
        };
        let mut all: Vec<_> = self.calls.drain(..).zip(self.members.drain(..)).collect();
        all.extend((0..calls.len()).filter(|&j| unpaired[j]).map(moved));
        all.sort_by_key(|(call, _)| call.start);
        (self.calls, self.members) = all.into_iter().unzip();
    }
}

/// With the clocks known: drops members that cannot belong, adds the sends, receives and rooted
/// collectives, works out who waited, and sorts all by time.
pub fn by_time(digests: &[Digest], clocks: &[Clock], matches: &mut Vec<Matched>) {
    let placed = Placed { digests, clocks };
    matches.extend(placed.coincidences());
    matches.retain_mut(|matched| placed.settle(matched));
    matches.sort_by_key(|matched| matched.end_ns);
}

struct Placed<'a> {
    digests: &'a [Digest],
    clocks: &'a [Clock],
}

impl Placed<'_> {
    fn start(&self, member: &Member) -> i64 {
        self.clocks[member.index].to_base(member.call(self.digests).start)
    }

    fn end(&self, member: &Member) -> i64 {
        self.clocks[member.index].to_base(member.call(self.digests).end)
    }

    /// Returns whether at least two members remain.
    fn settle(&self, matched: &mut Matched) -> bool {
        let members = &mut matched.members;
        let duration = |member: &Member| member.call(self.digests).duration();
        let slack = 4 * Noise::of(members[0].call(self.digests).group).slack;
        let end = median(members.iter().map(|member| self.end(member))).unwrap_or(0);
        let start = median(members.iter().map(|member| self.start(member))).unwrap_or(0);
        members.retain(|member| {
            self.start(member).saturating_sub(end) < slack
                && start.saturating_sub(self.end(member)) < slack
        });
        members.sort_by_key(|member| member.index);
        matched.end_ns = end;

        let shortest = members.iter().map(duration).min().unwrap_or(0);
        let last_start = members.iter().map(|member| self.start(member)).max().unwrap_or(0);
        for member in members.iter_mut() {
            // Where the ends coincide, the durations tell the waiting without any error of the clocks.
            member.wait_ns = match matched.op.synchronizes() {
                true => duration(member) - shortest,
                false => last_start.saturating_sub(self.start(member)).min(duration(member)),
            };
        }
        members.len() > 1
    }

    /// Calls that promise no common end name no partner either. Those of one group that overlap
    /// and do end together are taken to have waited for each other.
    fn coincidences(&self) -> Vec<Matched> {
        let mut groups = BTreeMap::<_, Vec<Member>>::new();
        for (group, members) in series(self.digests, |op| !op.synchronizes()) {
            let key = if let Group::Stream(_) = group { group.family() } else { group };
            members.into_iter().for_each(|member| {
                groups.entry((key, member.call(self.digests).op)).or_default().push(member)
            });
        }
        let mut matches = Vec::new();
        for ((group, op), mut calls) in groups {
            calls.sort_by_key(|member| self.end(member));
            let mut rest = &calls[..];
            while !rest.is_empty() {
                let together =
                    |calls, slacks| self.ending_together(calls, Noise::of(group).slack, slacks);
                let mut count = together(rest, 1);
                // A send can end once its data is buffered, some time before the receive does.
                if count == 1 && rest.len() > 1 && together(&rest[1..], 1) == 1 {
                    count = together(&rest[..2], 16);
                }
                let (members, after) = rest.split_at(count);
                matches.push(Matched { op, group: None, end_ns: 0, members: members.to_vec() });
                rest = after;
            }
        }
        matches
    }

    /// How many of `calls`, which are in order of end, end within so many slacks of the first.
    fn ending_together(&self, calls: &[Member], slack: i64, slacks: i64) -> usize {
        let first_end = self.end(&calls[0]);
        let mut shortest = calls[0].call(self.digests).duration();
        let mut ranks = foldhash::HashSet::from_iter([calls[0].index]);
        let belongs = |member: &&Member| {
            shortest = shortest.min(member.call(self.digests).duration());
            self.start(member).saturating_sub(first_end) <= slack / 8
                && self.end(member).saturating_sub(first_end) <= slack * slacks + shortest / 4
                && ranks.insert(member.index)
        };
        1 + calls[1..].iter().take_while(belongs).count()
    }
}
