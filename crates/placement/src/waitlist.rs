//! The gangs that wait: which are due for a try, and what would make the others worth one.
//!
//! A gang that failed sleeps in a line. Gangs that are bound to fail alike share one, and only its
//! first is woken; so an event costs one test for each line, however long the lines are.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use crate::{
    HostPort, Name, Time,
    amounts::Amounts,
    fleet::TermId,
    gang::{GangId, Seniority},
    job::Level,
    queues::QueueId,
    shape::Shape,
    slab::{Id, Slab},
};

#[derive(Default)]
pub(crate) struct Waitlist {
    entries: HashMap<GangId, Entry>,
    /// Due for a try, by queue. No set is empty.
    due: BTreeMap<QueueId, BTreeSet<Ticket>>,
    /// Waiting only for their turn or for room, by queue.
    queued: BTreeMap<QueueId, BTreeSet<Ticket>>,
    lines: Slab<Line>,
    line_ids: HashMap<LineKey, LineId>,
    alarms: BTreeSet<(Time, GangId)>,
}

/// A gang's place in its queue: by seniority, but extra members after every minimum of their priority.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket {
    urgency: Seniority,
    extra: bool,
    seniority: Seniority,
    pub gang: GangId,
}

pub(crate) type LineId = Id<Line>;

pub(crate) struct Line {
    key: LineKey,
    watch: Watch,
    gangs: BTreeSet<Ticket>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum LineKey {
    Alone(GangId),
    /// Behind another gang in a queue that serves in strict order.
    Behind(QueueId),
    Impossible(Shape),
    Quota {
        queue: QueueId,
        need: Amounts,
        hold: Amounts,
        admitted: bool,
    },
    Nodes {
        queue: QueueId,
        likeness: Likeness,
    },
}

/// All that the search for nodes sees of a gang that has nothing to do with other pods.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Likeness {
    pub members: Vec<(Shape, Vec<HostPort>)>,
    pub levels: Vec<Level>,
    /// The topology keys on which all its members repel each other.
    pub repels: Vec<Name>,
}

/// The events after which the first gang of a line is tried again.
#[derive(Default)]
pub(crate) struct Watch {
    /// A node gains room for one of these.
    pub shapes: Vec<Shape>,
    /// A pod that one of these selects or belongs to comes or goes, or any node changes.
    pub terms: Vec<TermId>,
    /// Quota is returned.
    pub quota: bool,
    /// A reservation ends, so that there may be place for its own.
    pub reservations: bool,
    /// Anything changes, as there may be new victims; but not more often than retries are allowed.
    pub victims: bool,
}

struct Entry {
    queue: QueueId,
    ticket: Ticket,
    line: Option<LineId>,
    alarm: Option<Time>,
}

impl Ticket {
    pub fn new(gang: GangId, seniority: Seniority, extra: bool) -> Self {
        Self { urgency: seniority.urgency(), extra, seniority, gang }
    }

    pub fn is_half_bound(&self) -> bool {
        self.seniority.is_half_bound()
    }
}

impl Waitlist {
    /// Makes a gang due, at this place.
    pub fn enter(&mut self, queue: QueueId, ticket: Ticket) {
        if self
            .entries
            .get(&ticket.gang)
            .is_none_or(|entry| (entry.queue, entry.ticket) != (queue, ticket))
        {
            self.leave(ticket.gang);
            self.entries.insert(ticket.gang, Entry { queue, ticket, line: None, alarm: None });
        }
        self.wake(ticket.gang);
    }

    pub fn leave(&mut self, gang: GangId) {
        self.park(gang, None, false);
        self.set_alarm(gang, None);
        if let Some(entry) = self.entries.remove(&gang) {
            remove(&mut self.due, entry.queue, &entry.ticket);
        }
    }

    pub fn wake(&mut self, gang: GangId) {
        if let Some(entry) = self.entries.get(&gang) {
            self.due.entry(entry.queue).or_default().insert(entry.ticket);
        }
    }

    /// Wakes the first gang of each line whose watch passes the test.
    pub fn wake_lines(&mut self, concerns: impl Fn(&Watch) -> bool) {
        let firsts = self
            .lines
            .iter()
            .filter(|(_, line)| concerns(&line.watch))
            .filter_map(|(_, line)| line.gangs.first());
        for gang in firsts.map(|ticket| ticket.gang).collect::<Vec<_>>() {
            self.wake(gang);
        }
    }

    /// The first due gang of each queue that has one.
    pub fn due(&self) -> impl ExactSizeIterator<Item = (QueueId, Ticket)> {
        self.due.iter().map(|(queue, tickets)| (*queue, *tickets.first().expect("no set is empty")))
    }

    pub fn take_due(&mut self, queue: QueueId, ticket: &Ticket) {
        remove(&mut self.due, queue, ticket);
    }

    /// Moves a gang to a line, or out of any, and returns whether it is the first there.
    pub fn park(&mut self, gang: GangId, line: Option<(LineKey, Watch)>, queued: bool) -> bool {
        let Some(&Entry { queue, ticket, line: old, .. }) = self.entries.get(&gang) else {
            return false;
        };
        let mut is_first = true;
        let new = line.map(|(key, watch)| {
            let id = self.line_ids.get(&key).copied().unwrap_or_else(|| {
                let id = self.lines.insert(Line {
                    key: key.clone(),
                    watch: Watch::default(),
                    gangs: BTreeSet::new(),
                });
                self.line_ids.insert(key, id);
                id
            });
            let line = &mut self.lines[id];
            line.gangs.insert(ticket);
            is_first = line.gangs.first() == Some(&ticket);
            if is_first {
                line.watch = watch;
            }
            id
        });
        self.entries.entry(gang).and_modify(|entry| entry.line = new);
        if let Some(old) = old.filter(|&old| Some(old) != new) {
            self.lines[old].gangs.remove(&ticket);
            self.advance(old);
        }
        if queued {
            self.queued.entry(queue).or_default().insert(ticket);
        } else if remove(&mut self.queued, queue, &ticket)
            && let Some(&behind) = self.line_ids.get(&LineKey::Behind(queue))
        {
            self.advance(behind);
        }
        is_first
    }

    pub fn line_of(&self, gang: GangId) -> Option<LineId> {
        self.entries.get(&gang)?.line
    }

    pub fn first_in(&self, line: LineId) -> Option<GangId> {
        self.lines[line].gangs.first().map(|ticket| ticket.gang)
    }

    /// Whether a gang that is ahead of this one sleeps in the line with this key.
    pub fn is_led(&self, key: &LineKey, gang: GangId) -> bool {
        let first = self.line_ids.get(key).and_then(|&line| self.lines[line].gangs.first());
        first.zip(self.entries.get(&gang)).is_some_and(|(first, entry)| *first < entry.ticket)
    }

    /// The queued gangs ahead of this one in its queue.
    pub fn ahead(&self, gang: GangId) -> impl Iterator<Item = GangId> {
        let found = self
            .entries
            .get(&gang)
            .and_then(|entry| Some(self.queued.get(&entry.queue)?.range(..entry.ticket)));
        found.into_iter().flatten().map(|ticket| ticket.gang)
    }

    /// The first `count` queued gangs of every queue.
    pub fn fronts(&self, count: usize) -> Vec<GangId> {
        self.queued
            .values()
            .flat_map(|tickets| tickets.iter().take(count))
            .map(|ticket| ticket.gang)
            .collect()
    }

    pub fn any_queued(&self) -> bool {
        !self.queued.is_empty()
    }

    pub fn gangs(&self) -> Vec<GangId> {
        self.entries.keys().copied().collect()
    }

    pub fn set_alarm(&mut self, gang: GangId, at: Option<Time>) {
        let Some(entry) = self.entries.get_mut(&gang) else { return };
        if let Some(old) = std::mem::replace(&mut entry.alarm, at) {
            self.alarms.remove(&(old, gang));
        }
        self.alarms.extend(at.map(|at| (at, gang)));
    }

    pub fn next_alarm(&self) -> Option<Time> {
        self.alarms.first().map(|(at, _)| *at)
    }

    pub fn ring_alarms(&mut self, now: Time) {
        while let Some(&(_, gang)) = self.alarms.first().filter(|(at, _)| *at <= now) {
            self.set_alarm(gang, None);
            self.wake(gang);
        }
    }

    /// Gives the gang that is now first in a line its try, or drops the line if it is empty.
    fn advance(&mut self, id: LineId) {
        match self.lines[id].gangs.first() {
            Some(first) => self.wake(first.gang),
            None => _ = self.line_ids.remove(&self.lines.remove(id).key),
        }
    }
}

fn remove(sets: &mut BTreeMap<QueueId, BTreeSet<Ticket>>, queue: QueueId, ticket: &Ticket) -> bool {
    let Some(set) = sets.get_mut(&queue) else { return false };
    let was_there = set.remove(ticket);
    if set.is_empty() {
        sets.remove(&queue);
    }
    was_there
}
