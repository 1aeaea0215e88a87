//! Registrations. Each lasts for as long as its one stream, or for a while if it never opens one.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::StreamExt;
use parking_lot::Mutex;
use sirdar_cluster::WorkQueue;
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::Status;

use super::{Signals, cut_off};

const UNUSED_LIFE: Duration = Duration::from_mins(10);

pub struct Sessions<T> {
    by_id: Mutex<HashMap<String, Session<T>>>,
    expiries: WorkQueue<String>,
}

struct Session<T> {
    value: Arc<T>,
    /// Limits apply to the sessions of a group together.
    group: String,
    expires: Instant,
    /// Dropping it ends the stream.
    stream: Option<DropGuard>,
}

#[derive(Debug, PartialEq)]
pub enum Refusal {
    NotRegistered,
    TooMany,
}

/// A session's right to stream. Dropping it ends the session, unless a later stream has taken that over.
pub struct Lease<T> {
    pub value: Arc<T>,
    id: String,
    replaced: CancellationToken,
    sessions: Arc<Sessions<T>>,
}

impl<T> Default for Sessions<T> {
    fn default() -> Self {
        Self { by_id: Mutex::default(), expiries: WorkQueue::new() }
    }
}

impl<T> Sessions<T> {
    /// Ends any session with this id, and starts one, unless its group has `most` others.
    pub fn register(&self, id: &str, group: String, most: usize, value: T) -> Result<(), Refusal> {
        let mut by_id = self.by_id.lock();
        by_id.remove(id);
        if by_id.values().filter(|other| other.group == group).count() >= most {
            return Err(Refusal::TooMany);
        }
        let session = Session {
            value: Arc::new(value),
            group,
            expires: Instant::now() + UNUSED_LIFE,
            stream: None,
        };
        by_id.insert(id.to_owned(), session);
        self.expiries.add_after(id.to_owned(), UNUSED_LIFE);
        Ok(())
    }

    pub fn get(&self, id: &str) -> Option<Arc<T>> {
        Some(self.by_id.lock().get(id)?.value.clone())
    }

    /// Ends any stream of the session, and lets it start one, unless its group has `most` others.
    pub fn open(self: &Arc<Self>, id: &str, most: usize) -> Result<Lease<T>, Refusal> {
        let mut by_id = self.by_id.lock();
        let group = &by_id.get(id).ok_or(Refusal::NotRegistered)?.group;
        let others = by_id
            .iter()
            .filter(|(other, it)| *other != id && it.group == *group && it.stream.is_some());
        if others.count() >= most {
            return Err(Refusal::TooMany);
        }
        let (session, replaced) =
            (by_id.get_mut(id).ok_or(Refusal::NotRegistered)?, CancellationToken::new());
        session.stream = Some(replaced.clone().drop_guard());
        Ok(Lease {
            value: session.value.clone(),
            id: id.to_owned(),
            replaced,
            sessions: self.clone(),
        })
    }

    /// Drops the sessions that stay unused, for ever.
    pub async fn expire(&self) -> anyhow::Result<()> {
        loop {
            for id in self.expiries.drain().await {
                self.drop_if_unused(id, Instant::now());
            }
        }
    }

    fn drop_if_unused(&self, id: String, now: Instant) {
        let mut by_id = self.by_id.lock();
        match by_id
            .get(&id)
            .filter(|session| session.stream.is_none())
            .map(|session| session.expires - now)
        {
            Some(Duration::ZERO) => drop(by_id.remove(&id)),
            Some(left) => self.expiries.add_after(id, left),
            None => {}
        }
    }
}

impl<T: Send + Sync + 'static> Lease<T> {
    /// The signals, for as long as the lease holds.
    pub fn over<M: Send + 'static>(self, signals: Signals<M>) -> Signals<M> {
        let replaced = self.replaced.clone();
        let holding = signals.inspect(move |_| {
            let _held = &self;
        });
        cut_off(
            holding.boxed(),
            replaced,
            Status::cancelled("a later call has taken over from this stream"),
        )
    }
}

impl<T> Drop for Lease<T> {
    fn drop(&mut self) {
        let mut by_id = self.sessions.by_id.lock();
        if !self.replaced.is_cancelled() {
            by_id.remove(&self.id);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sessions(ids: &[&str]) -> Arc<Sessions<()>> {
        let sessions = Arc::new(Sessions::default());
        ids.iter().for_each(|id| sessions.register(id, "group".into(), 2, ()).unwrap());
        sessions
    }

    #[test]
    fn a_second_stream_ends_the_first_and_the_id_dies_with_the_last() {
        let sessions = sessions(&["a"]);
        let (first, second) = (sessions.open("a", 1).unwrap(), sessions.open("a", 1).unwrap());
        assert!(first.replaced.is_cancelled() && !second.replaced.is_cancelled());
        drop(first);
        assert_eq!(sessions.by_id.lock().len(), 1);
        drop(second);
        assert_eq!(sessions.open("a", 1).err(), Some(Refusal::NotRegistered));
    }

    #[test]
    fn a_group_is_limited_and_its_unused_ids_expire() {
        let sessions = sessions(&["used", "unused"]);
        let _stream = sessions.open("used", 1).unwrap();
        assert_eq!(sessions.open("unused", 1).err(), Some(Refusal::TooMany));
        assert_eq!(sessions.register("third", "group".into(), 2, ()), Err(Refusal::TooMany));
        for (now, left) in [(Instant::now(), 2), (Instant::now() + UNUSED_LIFE, 1)] {
            ["used", "unused"].into_iter().for_each(|id| sessions.drop_if_unused(id.into(), now));
            assert_eq!(sessions.by_id.lock().len(), left);
        }
        assert_eq!(sessions.register("third", "group".into(), 2, ()), Ok(()));
    }
}
