//! The engine: told what exists, it says what to do.

mod admission;
mod attempt;
mod blocked;
mod events;
mod preempt;
mod report;
mod reserve;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use foldhash::{HashMap, HashSet};

use crate::{
    BudgetSpec, Decision, Key, Name, Settings, Time,
    amounts::Amounts,
    fit::{self, Miss},
    fleet::{Fleet, NodeId, PodId, Room, TermId},
    gang::{Admission, Gang, GangId, Seniority},
    queues::Queues,
    ranking::Rankings,
    shape::{Ask, Interner, Shape},
    slab::Slab,
    waitlist::{Ticket, Waitlist},
};

/// All that a scheduler decides, as a state machine with no I/O and no clock.
///
/// Feed it with the `set_` and `remove_` methods, in any order; setting what is already so costs
/// next to nothing. Then call [`decide`](Self::decide), and again at [`next_wake`](Self::next_wake).
#[derive(Default)]
pub struct Engine {
    settings: Settings,
    fleet: Fleet,
    rankings: Rankings,
    asks: Interner<Ask>,
    pod_ids: HashMap<Name, PodId>,
    gangs: Slab<Gang>,
    gang_ids: HashMap<Key, GangId>,
    queues: Queues,
    budgets: BTreeMap<Key, BudgetSpec>,
    waitlist: Waitlist,
    /// Gangs that nodes are kept for.
    holders: BTreeSet<GangId>,
    /// Quota that is kept for gangs that have waited long for it.
    claims: BTreeMap<GangId, Amounts>,
    news: News,
    reporter: report::Reporter,
    /// Rises with every change that could alter why a gang waits.
    version: u64,
    /// While gangs look for victims: the version that they last saw, and when.
    victim_search: Option<(u64, Time)>,
    arrivals: u64,
    /// The last [`Gang::turn`] that was given.
    turns: u64,
    attempts: u64,
}

/// What has happened since waiting gangs were last woken.
#[derive(Default)]
struct News {
    /// Gangs whose members or settings changed.
    gangs: BTreeSet<GangId>,
    /// Nodes that lost a pod or a reservation.
    freed: BTreeSet<NodeId>,
    /// Nodes that are new, gone or different.
    changed: BTreeSet<NodeId>,
    terms: HashSet<TermId>,
    /// Any term may select other pods than before.
    all_terms: bool,
    quota: bool,
    reservations: bool,
}

impl Engine {
    pub fn new(settings: Settings) -> Self {
        Self { settings, ..Self::default() }
    }

    /// Tries every gang that has a new chance, and returns what is to be done, in order.
    pub fn decide(&mut self, now: Time) -> Vec<Decision> {
        let mut decisions = Vec::new();
        self.waitlist.ring_alarms(now);
        loop {
            self.spread_news();
            if self.next_victim_search().is_some_and(|at| at <= now) {
                self.victim_search = None;
                self.waitlist.wake_lines(|watch| watch.victims);
            }
            let Some(gang) = self.take_turn() else { break };
            self.attempt(gang, now, &mut decisions);
        }
        self.report(now, &mut decisions);
        decisions
    }

    /// When [`decide`](Self::decide) has work even if nothing else happens.
    pub fn next_wake(&self) -> Option<Time> {
        [self.waitlist.next_alarm(), self.next_victim_search(), self.next_report()]
            .into_iter()
            .flatten()
            .min()
    }

    fn next_victim_search(&self) -> Option<Time> {
        self.victim_search
            .filter(|(seen, _)| *seen != self.version)
            .map(|(_, at)| at + self.settings.retry_after.max(Time::from_millis(1)))
    }

    /// The due gang whose turn it is.
    fn take_turn(&mut self) -> Option<GangId> {
        let contested = self.waitlist.due().len() > 1;
        let turn = |queue| {
            if contested { self.queues.turn(queue, &self.fleet.capacity) } else { Vec::new() }
        };
        let (queue, ticket) = self
            .waitlist
            .due()
            .min_by_key(|&(queue, ticket)| (!ticket.is_half_bound(), turn(queue), ticket))?;
        self.waitlist.take_due(queue, &ticket);
        Some(ticket.gang)
    }

    /// Makes due the gangs that the news concerns.
    fn spread_news(&mut self) {
        while let Some(gang) = self.news.gangs.pop_first() {
            self.review(gang);
        }
        let News { freed, changed, terms, all_terms, quota, reservations, .. } =
            std::mem::take(&mut self.news);
        if freed.is_empty()
            && changed.is_empty()
            && terms.is_empty()
            && !(all_terms || quota || reservations)
        {
            return;
        }
        let fleet = &self.fleet;
        let gained_room = |shape: &Shape| {
            let mut nodes = freed.iter().filter_map(|&id| fleet.nodes.get(id));
            nodes.any(|node| {
                node.room.free.short_of(&shape.ask.requests).is_none()
                    && fit::admits(node, shape).is_ok()
                    && fit::fit(node, &node.room, shape, None).is_ok()
            })
        };
        // A node that is full now may be worth waiting for, or may show that a shape is impossible.
        let gained_node = |shape: &Shape| {
            changed.iter().filter_map(|&id| fleet.nodes.get(id)).any(|node| {
                match fit::admits(node, shape) {
                    Ok(()) => {
                        fit::fit(node, &Room::new(node.allocatable.clone()), shape, None).is_ok()
                    }
                    Err(miss) => matches!(miss, Miss::Shape(_)),
                }
            })
        };
        self.waitlist.wake_lines(|watch| {
            (watch.quota && (quota || !changed.is_empty()))
                || (watch.reservations && reservations)
                || watch
                    .terms
                    .iter()
                    .any(|term| all_terms || !changed.is_empty() || terms.contains(term))
                || watch.shapes.iter().any(|shape| gained_room(shape) || gained_node(shape))
        });
    }

    /// Takes stock of a gang that changed, and makes it due if there is anything to decide.
    fn review(&mut self, id: GangId) {
        let gang = &mut self.gangs[id];
        let census = gang.census(&self.fleet);
        let (was_started, minimum) = (gang.started, gang.minimum());
        gang.started =
            (gang.started || census.bound + census.succeeded >= minimum) && census.placed() > 0;
        let ended = gang.completed || census.succeeded + census.failed >= minimum;
        gang.completed = ended && census.waiting + census.seated() == 0;
        let half_bound = gang.is_half_bound(&census);
        if gang.started || census.seated() == 0 {
            gang.torn_since = None;
        }
        if census.waiting + census.booked == 0 {
            gang.failed_rounds = 0;
        }
        let seniority = Seniority {
            half_bound: Reverse(half_bound),
            queue_priority: Reverse(self.queues.all[gang.queue].spec.priority),
            priority: Reverse(census.priority),
            created: gang.spec.as_ref().map_or(census.since, |spec| spec.created),
            arrival: gang.arrival,
        };
        let demoted =
            seniority.priority > std::mem::replace(&mut gang.seniority, seniority).priority;
        let (queue, unused) = (gang.queue, gang.spec.is_none() && gang.members.is_empty());
        let whole = census.placed() >= minimum;
        let idle = unused || gang.completed || (census.waiting == 0 && whole);
        self.version += u64::from(!idle || gang.wait.is_some());
        if idle || whole || (was_started && !gang.started) {
            self.set_admission(id, Admission::Waiting);
        }
        if idle || demoted {
            self.stop_keeping(id);
        }
        if idle {
            self.set_wanted(id, Amounts::default());
            self.gangs[id].wait = None;
            self.waitlist.leave(id);
        } else {
            let demand = self.demand(id);
            self.set_wanted(id, demand);
            self.waitlist.enter(queue, Ticket::new(id, seniority, whole));
        }
        if unused {
            self.gang_ids.remove(&self.gangs.remove(id).key);
            self.reporter.forget(id);
        } else {
            self.reporter.touch(id);
        }
    }
}
