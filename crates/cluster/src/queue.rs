//! Keys that need work, each at most once however often it is marked.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    fmt::Debug,
    sync::Arc,
    time::Duration,
};

use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use crate::Error;

const FIRST_RETRY: Duration = Duration::from_millis(10);
const LONGEST_RETRY: Duration = Duration::from_secs(30);

/// How work on a key ended: done, to be looked at again after a while, or failed and to be retried with back-off.
pub type Outcome = anyhow::Result<Option<Duration>>;

/// A first-come, first-served set of keys, with timers. Clones share it; one of them takes the work.
pub struct WorkQueue<K>(Arc<Shared<K>>);

struct Shared<K> {
    state: Mutex<State<K>>,
    changed: Notify,
}

struct State<K> {
    /// Marked keys that nobody is working on, oldest first.
    ready: VecDeque<K>,
    marked: BTreeSet<K>,
    active: BTreeSet<K>,
    timers: BTreeSet<(Instant, K)>,
    due: BTreeMap<K, Instant>,
}

impl<K> Clone for WorkQueue<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K> Default for WorkQueue<K> {
    fn default() -> Self {
        let (marked, active, timers) = Default::default();
        let state = State { ready: VecDeque::new(), marked, active, timers, due: BTreeMap::new() };
        Self(Arc::new(Shared { state: Mutex::new(state), changed: Notify::new() }))
    }
}

impl<K: Ord + Clone + Debug> WorkQueue<K> {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn add(&self, key: K) {
        self.0.state.lock().mark(key);
        self.0.changed.notify_one();
    }

    /// Adds the key later. A key has one timer, and the earlier wins.
    pub fn add_after(&self, key: K, delay: Duration) {
        // Users set some delays, and one that the clock cannot hold never comes due.
        let Some(at) = Instant::now().checked_add(delay) else { return };
        let mut state = self.0.state.lock();
        if state.due.get(&key).is_none_or(|earlier| at < *earlier) {
            state.cancel_timer(&key);
            state.due.insert(key.clone(), at);
            state.timers.insert((at, key));
            self.0.changed.notify_one();
        }
    }

    /// Waits for work, then takes every key there is, oldest first. Safe to cancel.
    pub async fn drain(&self) -> Vec<K> {
        let first = self.next().await;
        let mut state = self.0.state.lock();
        state.marked.clear();
        std::iter::once(first).chain(state.ready.drain(..)).collect()
    }

    /// Works on up to `workers` keys at once, and never twice on one, until dropped.
    ///
    /// A key that is marked while it is worked on gets another turn. Each turn replaces the key's timer.
    pub async fn run<F: Future<Output = Outcome>>(
        self,
        workers: usize,
        work: impl Fn(K) -> F,
    ) -> anyhow::Result<()> {
        let mut running = FuturesUnordered::new();
        let mut failures = BTreeMap::<K, u32>::new();
        loop {
            tokio::select! {
                biased;
                Some((key, outcome)) = running.next() => self.finish(key, outcome, &mut failures),
                key = self.next(), if running.len() < workers => {
                    self.0.state.lock().begin(&key);
                    running.push(work(key.clone()).map(|outcome| (key, outcome)));
                }
            }
            tokio::task::consume_budget().await;
        }
    }

    fn finish(&self, key: K, outcome: Outcome, failures: &mut BTreeMap<K, u32>) {
        let again = match outcome {
            Ok(again) => {
                failures.remove(&key);
                again
            }
            Err(error) => {
                let count = failures.entry(key.clone()).or_default();
                // Losing a race to another writer is routine, unless it keeps happening.
                if *count > 3
                    || !error
                        .downcast_ref()
                        .is_some_and(|error: &Error| error.is_conflict() || error.is_not_found())
                {
                    tracing::warn!("{key:?} will be retried: {error:#}");
                }
                *count += 1;
                Some(LONGEST_RETRY.min(FIRST_RETRY * 2u32.pow((*count - 1).min(12))))
            }
        };
        if let Some(delay) = again {
            self.add_after(key.clone(), delay);
        }
        let mut state = self.0.state.lock();
        state.active.remove(&key);
        if state.marked.contains(&key) {
            state.ready.push_back(key);
        }
    }

    async fn next(&self) -> K {
        loop {
            let taken = self.0.state.lock().take(Instant::now());
            match taken {
                Ok(key) => return key,
                Err(Some(wake)) => {
                    drop(tokio::time::timeout_at(wake, self.0.changed.notified()).await)
                }
                Err(None) => self.0.changed.notified().await,
            }
        }
    }
}

impl<K: Ord + Clone> State<K> {
    fn mark(&mut self, key: K) {
        if self.marked.insert(key.clone()) && !self.active.contains(&key) {
            self.ready.push_back(key);
        }
    }

    /// The oldest ready key, or else when the next timer is due.
    fn take(&mut self, now: Instant) -> Result<K, Option<Instant>> {
        while let Some((_, key)) = self.timers.first().filter(|(at, _)| *at <= now).cloned() {
            self.cancel_timer(&key);
            self.mark(key);
        }
        let key = self.ready.pop_front().ok_or_else(|| self.timers.first().map(|(at, _)| *at))?;
        self.marked.remove(&key);
        Ok(key)
    }

    fn begin(&mut self, key: &K) {
        self.cancel_timer(key);
        self.active.insert(key.clone());
        // Another thread may have marked the key since it was taken.
        if self.marked.contains(key) {
            self.ready.retain(|other| other != key);
        }
    }

    fn cancel_timer(&mut self, key: &K) {
        if let Some((key, at)) = self.due.remove_entry(key) {
            self.timers.remove(&(at, key));
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::mpsc;

    use super::*;

    #[tokio::test]
    async fn marks_collapse_and_the_earlier_timer_wins() {
        let queue = WorkQueue::new();
        ["b", "a", "b"].into_iter().for_each(|key| queue.add(key));
        assert_eq!(queue.drain().await, ["b", "a"]);
        queue.add_after("c", Duration::from_secs(3600));
        queue.add_after("c", Duration::from_millis(1));
        queue.add_after("never", Duration::MAX);
        assert_eq!(queue.drain().await, ["c"]);
        assert!(queue.0.state.lock().timers.is_empty());
    }

    #[tokio::test]
    async fn a_key_gets_another_turn_after_a_mark_or_a_failure_but_never_two_at_once() {
        let (queue, (log, mut logged), turns) =
            (WorkQueue::new(), mpsc::unbounded_channel(), Mutex::new(0));
        queue.add("a");
        let work = queue.clone().run(4, async |key| {
            log.send("begin")?;
            let turn = std::mem::replace(&mut *turns.lock(), 1);
            if turn == 0 {
                queue.add(key);
            }
            tokio::task::yield_now().await;
            log.send("end")?;
            if turn == 0 { Ok(None) } else { anyhow::bail!("failed") }
        });
        let read = async {
            for want in ["begin", "end", "begin", "end", "begin", "end"] {
                assert_eq!(logged.recv().await, Some(want));
            }
        };
        tokio::select! { () = read => {}, ended = work => panic!("{ended:?}") }
    }
}
