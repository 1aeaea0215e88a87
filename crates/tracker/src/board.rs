//! The summaries that are stored in the cluster, and the mailboxes of those who follow them.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use sirdar_api::job_summary::Summary;
use tokio::sync::Notify;

use crate::metrics::Metrics;

/// How many jobs a subscriber may be behind with. Each job counts once, however often it changes.
pub const BACKLOG: usize = 100_000;

pub struct Board {
    state: Mutex<State>,
    metrics: Metrics,
}

#[derive(Default)]
struct State {
    summaries: BTreeMap<String, Arc<Summary>>,
    mailboxes: Vec<Weak<Mailbox>>,
}

/// The latest summary of each job that has changed since its subscriber last heard of it.
pub struct Mailbox {
    wants: Box<dyn Fn(&Summary) -> bool + Send + Sync>,
    unread: Mutex<Unread>,
    arrived: Notify,
}

#[derive(Default)]
struct Unread {
    /// In the order of their latest change, so that the end of a job comes before the next job of its name.
    in_order: BTreeMap<u64, Arc<Summary>>,
    places: HashMap<String, u64>,
    overflowed: bool,
}

/// A subscriber fell behind by more than [`BACKLOG`].
#[derive(Debug, PartialEq)]
pub struct Overflow;

impl Board {
    pub fn new(metrics: Metrics) -> Self {
        Self { state: Mutex::default(), metrics }
    }

    pub fn get(&self, id: &str) -> Option<Arc<Summary>> {
        self.state.lock().summaries.get(id).cloned()
    }

    pub fn publish(&self, summary: Summary) {
        let (summary, mut state) = (Arc::new(summary), self.state.lock());
        self.metrics.count_job(&summary, 1);
        if let Some(old) = state.summaries.insert(summary.id.clone(), summary.clone()) {
            self.metrics.count_job(&old, -1);
        }
        state
            .mailboxes
            .retain(|mailbox| mailbox.upgrade().map(|mailbox| mailbox.deliver(&summary)).is_some());
    }

    /// Subscribers hear nothing of this: they were told when the job went.
    pub fn forget(&self, id: &str) {
        if let Some(old) = self.state.lock().summaries.remove(id) {
            self.metrics.count_job(&old, -1);
        }
    }

    pub fn subscribe(
        &self,
        wants: impl Fn(&Summary) -> bool + Send + Sync + 'static,
    ) -> Arc<Mailbox> {
        let mailbox = Arc::new(Mailbox {
            wants: Box::new(wants),
            unread: Mutex::default(),
            arrived: Notify::new(),
        });
        let mailboxes = &mut self.state.lock().mailboxes;
        mailboxes.retain(|mailbox| mailbox.strong_count() > 0);
        mailboxes.push(Arc::downgrade(&mailbox));
        mailbox
    }

    /// All that a mailbox wants, as it is now. What was unread is covered by that, and dropped.
    pub fn catch_up(&self, mailbox: &Mailbox) -> Vec<Arc<Summary>> {
        let state = self.state.lock();
        *mailbox.unread.lock() = Unread::default();
        state.summaries.values().filter(|summary| (mailbox.wants)(summary)).cloned().collect()
    }
}

impl Mailbox {
    /// Waits for the next summary. Safe to cancel.
    pub async fn next(&self) -> Result<Arc<Summary>, Overflow> {
        loop {
            let arrival = self.arrived.notified();
            {
                let mut unread = self.unread.lock();
                if unread.overflowed {
                    return Err(Overflow);
                }
                if let Some((_, summary)) = unread.in_order.pop_first() {
                    unread.places.remove(&summary.id);
                    return Ok(summary);
                }
            }
            arrival.await;
        }
    }

    fn deliver(&self, summary: &Arc<Summary>) {
        let unread = &mut *self.unread.lock();
        if unread.overflowed || !(self.wants)(summary) {
            return;
        }
        let place = unread.in_order.last_key_value().map_or(0, |(last, _)| last + 1);
        if let Some(earlier) = unread.places.insert(summary.id.clone(), place) {
            unread.in_order.remove(&earlier);
        }
        unread.in_order.insert(place, summary.clone());
        if unread.places.len() > BACKLOG {
            *unread = Unread { overflowed: true, ..Unread::default() };
        }
        self.arrived.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    fn summary(id: usize, time: i64) -> Summary {
        Summary { id: id.to_string(), time, ..Summary::default() }
    }

    #[test]
    fn a_reader_at_any_pace_ends_up_with_the_latest_state_of_every_job() {
        for seed in 0..50 {
            let (mut random, board) =
                (fastrand::Rng::with_seed(seed), Board::new(Metrics::default()));
            let mailbox = board.subscribe(|summary| summary.id != "0");
            let mut heard = BTreeMap::new();
            let mut read = |most| {
                for summary in std::iter::from_fn(|| mailbox.next().now_or_never())
                    .take(most)
                    .map(Result::unwrap)
                {
                    assert!(heard.values().all(|time| *time < summary.time), "seed {seed}");
                    heard.insert(summary.id.clone(), summary.time);
                }
            };
            for time in 0..200 {
                board.publish(summary(random.usize(..16), time));
                read(usize::from(random.u64(..50) < seed));
            }
            read(usize::MAX);
            let latest = board
                .catch_up(&mailbox)
                .into_iter()
                .map(|summary| (summary.id.clone(), summary.time));
            assert_eq!(heard, latest.collect(), "seed {seed}");
        }
    }

    #[test]
    fn a_reader_that_is_too_far_behind_is_told() {
        let board = Board::new(Metrics::default());
        let mailbox = board.subscribe(|_| true);
        (0..=BACKLOG).for_each(|id| board.publish(summary(id, 0)));
        assert_eq!(mailbox.next().now_or_never(), Some(Err(Overflow)));
    }
}
