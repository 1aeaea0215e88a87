//! Charges every wait to the ranks that caused it.
//!
//! The last to arrive at a collective may itself have waited elsewhere. So collectives are taken
//! from the last to the first, and the part of a rank's lateness that its own waiting explains is
//! handed back to those earlier waits, until it reaches a rank that was late by itself.

use std::cmp::Reverse;

use foldhash::HashMap;

use crate::{Analysis, Group, Matched, Member, intervals::Union};

pub struct Account {
    /// The number of its calls that were matched.
    pub calls: usize,
    /// All its waiting.
    pub waited: i64,
    /// When it waited, on the base's clock, other than for a profiler to start.
    pub waiting: Union,
    /// How much later than another rank it began recording, as far as that made the other wait.
    pub excused: i64,
    /// The waiting of others that it caused.
    pub cost: f64,
    /// The highest cost in one collective, and the index of that match.
    pub worst: Option<(f64, usize)>,
}

/// One rank's part in one call.
#[derive(Clone, Copy, Default)]
struct Entry {
    /// The waiting that someone is to be charged for.
    wait: i64,
    /// The rank's first call since it last met the same ranks.
    since: usize,
    /// Over all the rank's earlier calls: the time spent waiting, and that spent moving data.
    waits_before: f64,
    transfers_before: f64,
    transfer: i64,
    /// Later waiting of others that this wait led to.
    handed_back: f64,
}

pub fn follow(analysis: &Analysis) -> Vec<Account> {
    let account = |_| Account {
        calls: 0,
        waited: 0,
        waiting: Union::of([]),
        excused: 0,
        cost: 0.0,
        worst: None,
    };
    let entries = analysis
        .digests
        .iter()
        .map(|digest| vec![Entry::default(); digest.collectives.len()])
        .collect();
    let mut ledger =
        Ledger { analysis, entries, accounts: analysis.digests.iter().map(account).collect() };
    ledger.record_waits();
    ledger.total_up();
    (0..analysis.matches.len()).rev().for_each(|matched| ledger.charge(matched));
    ledger.accounts
}

struct Ledger<'a> {
    analysis: &'a Analysis,
    /// By rank and call.
    entries: Vec<Vec<Entry>>,
    accounts: Vec<Account>,
}

impl Ledger<'_> {
    fn record_waits(&mut self) {
        let analysis = self.analysis;
        let mut origins: Vec<_> = analysis.digests.iter().map(|digest| digest.origin).collect();
        let mut waiting = vec![Vec::new(); origins.len()];
        let mut last_met = HashMap::<(usize, Group), Member>::default();
        for matched in &analysis.matches {
            let partners = partners(matched);
            let key =
                |member: &Member| (member.index, partners.unwrap_or(analysis.call(member).group));
            let Some(last) = matched.members.iter().min_by_key(|member| member.wait_ns) else {
                continue;
            };
            // If it had not met the others before, it may only have begun recording later. What
            // counts then is how much longer it took from the start of its own recording.
            let run_up = (!last_met.contains_key(&key(last)))
                .then(|| analysis.call(last).start - origins[last.index]);
            for member in &matched.members {
                let (call, previous) =
                    (analysis.call(member), last_met.insert(key(member), *member));
                // Calls can be under way together, and one wait must not count for each of them.
                let shared =
                    previous.map_or(0, |previous| analysis.call(&previous).end - call.start);
                let whole = member.wait_ns - shared.clamp(0, member.wait_ns);
                let longer =
                    run_up.map(|run_up| run_up.saturating_sub(call.start - origins[member.index]));
                let wait = longer.map_or(whole, |longer| longer.clamp(0, whole));
                origins[member.index] += whole - wait;
                if run_up.is_some() {
                    let began = |index: usize| {
                        analysis.clocks[index].to_base(analysis.digests[index].origin)
                    };
                    let later = began(last.index).saturating_sub(began(member.index));
                    let excused = &mut self.accounts[last.index].excused;
                    *excused = later.min(whole - wait).max(*excused);
                }

                let until = analysis.clocks[member.index].to_base(call.start + member.wait_ns);
                waiting[member.index]
                    .extend((wait > 0).then_some((until.saturating_sub(wait), until)));
                let account = &mut self.accounts[member.index];
                (account.calls, account.waited) =
                    (account.calls + 1, account.waited.saturating_add(whole));
                let since = previous.map_or(0, |previous| previous.call + 1).min(member.call);
                let transfer = call.duration() - member.wait_ns;
                self.entries[member.index][member.call] =
                    Entry { wait, since, transfer, ..Entry::default() };
            }
        }
        for (account, waiting) in self.accounts.iter_mut().zip(waiting) {
            account.waiting = Union::of(waiting);
        }
    }

    fn total_up(&mut self) {
        for entries in &mut self.entries {
            let (mut waits, mut transfers) = (0.0, 0.0);
            for entry in entries {
                (entry.waits_before, entry.transfers_before) = (waits, transfers);
                waits += entry.wait as f64;
                transfers += entry.transfer as f64;
            }
        }
    }

    /// Each moment of waiting is shared equally among the members that had not yet arrived.
    fn charge(&mut self, matched: usize) {
        let mut arrivals: Vec<_> = self.analysis.matches[matched]
            .members
            .iter()
            .map(|member| self.arrival(member))
            .collect();
        arrivals.sort_by_key(|arrival| Reverse(arrival.wait));
        let mut earlier = Earlier::default();
        let mut share = 0.0;
        for position in 1..arrivals.len() {
            let (before, arrival) = (arrivals[position - 1], arrivals[position]);
            earlier.add(&before);
            share += (before.wait - arrival.wait) as f64 * earlier.weight
                / (arrivals.len() - position) as f64;
            let lateness = earlier.wait / earlier.count - arrival.wait as f64;
            if share <= 0.0 || lateness <= 0.0 {
                continue;
            }
            let explained =
                |own: f64, others: f64| ((own - others / earlier.count) / lateness).clamp(0.0, 1.0);
            let by_waiting = explained(arrival.waits_since, earlier.waits_since);
            // Slow transfers are charged to links, and not to the ranks that they held up.
            let by_transfers = explained(arrival.transfers_since, earlier.transfers_since);
            self.hand_back(&arrival, share * by_waiting);
            let (account, own) = (
                &mut self.accounts[arrival.member.index],
                share * (1.0 - by_waiting - by_transfers).max(0.0),
            );
            account.cost += own;
            if account.worst.is_none_or(|(worst, _)| own >= worst) {
                account.worst = Some((own, matched));
            }
        }
    }

    fn arrival(&self, member: &Member) -> Arrival {
        let entries = &self.entries[member.index];
        let (entry, since) = (entries[member.call], entries[entries[member.call].since]);
        Arrival {
            member: *member,
            wait: entry.wait,
            weight: 1.0 + entry.handed_back / entry.wait.max(1) as f64,
            waits_since: entry.waits_before - since.waits_before,
            transfers_since: entry.transfers_before - since.transfers_before,
        }
    }

    fn hand_back(&mut self, arrival: &Arrival, cost: f64) {
        if cost > 0.0 {
            let (entries, call) = (&mut self.entries[arrival.member.index], arrival.member.call);
            let since = entries[call].since;
            entries[since..call].iter_mut().for_each(|entry| {
                entry.handed_back += cost * entry.wait as f64 / arrival.waits_since
            });
        }
    }
}

/// For a send and receive, a key that stands for its ranks: their group has others in it too.
fn partners(matched: &Matched) -> Option<Group> {
    let hash = matched.members.iter().fold(0u64, |hash, member| {
        hash.wrapping_mul(1_000_003).wrapping_add(member.index as u64 + 1)
    });
    matched.group.is_none().then_some(Group::Named(hash))
}

#[derive(Clone, Copy)]
struct Arrival {
    member: Member,
    wait: i64,
    /// What each nanosecond of its waiting cost, with the later waiting that it led to.
    weight: f64,
    /// Since it last met the same ranks.
    waits_since: f64,
    transfers_since: f64,
}

/// Sums over the members that have arrived so far.
#[derive(Default)]
struct Earlier {
    count: f64,
    wait: f64,
    weight: f64,
    waits_since: f64,
    transfers_since: f64,
}

impl Earlier {
    fn add(&mut self, arrival: &Arrival) {
        self.count += 1.0;
        self.wait += arrival.wait as f64;
        self.weight += arrival.weight;
        self.waits_since += arrival.waits_since;
        self.transfers_since += arrival.transfers_since;
    }
}
