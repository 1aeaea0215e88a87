//! Keeps a cache current: a list, then a watch from its version, and a new list whenever that cannot go on.

#[cfg(test)]
mod tests;

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::value::RawValue;
use sirdar_api::core::Revision;
use tokio::{
    task::AbortHandle,
    time::{Instant, sleep, timeout},
};

use crate::{
    Client, Error, Result, Severity,
    cache::Cache,
    client::{parse, refusal},
    list::{self, identify, reading},
};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// A watch is asked to end after a time in this range, so that those of many agents do not all renew together.
const WATCH_SECONDS: std::ops::Range<u64> = 240..480;
const WATCH_OVERDUE: Duration = Duration::from_secs(15);
/// A watch that lasts this long was not part of a run of failures.
const HEALTHY: Duration = Duration::from_secs(1);

/// A running watch. It ends when dropped.
pub(crate) struct Watch {
    cache: Arc<Cache>,
    task: AbortHandle,
}

impl Watch {
    /// Fills the cache, then keeps it current in the background.
    pub fn start(client: Client, cache: Cache) -> BoxFuture<'static, Result<Self>> {
        async move {
            let cache = Arc::new(cache);
            let feeder = Feeder { client, cache: cache.clone() };
            let revision = list::retried(|| feeder.list(None)).await?;
            Ok(Self { cache, task: tokio::spawn(feeder.follow(revision)).abort_handle() })
        }
        .boxed()
    }

    pub fn cache(&self) -> Arc<Cache> {
        self.cache.clone()
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.task.abort();
    }
}

struct Feeder {
    client: Client,
    cache: Arc<Cache>,
}

impl Feeder {
    async fn follow(self, mut revision: Revision) {
        let (mut pause, mut last_error, mut must_list) = (Pause::new(), String::new(), false);
        loop {
            let mut began = None;
            let attempt = async {
                if must_list {
                    revision = self.list_again(revision).await?;
                    must_list = false;
                }
                began = Some(Instant::now());
                self.watch(&mut revision).await
            };
            let outcome = attempt.await;
            if began.is_some_and(|began| began.elapsed() >= HEALTHY) {
                pause = Pause::new();
                last_error.clear();
                if outcome.is_ok() {
                    continue;
                }
            }
            if let Err(error) = outcome {
                // Whatever else the server says, it would say again about the same version.
                must_list |=
                    !matches!(error, Error::Unreachable { .. }) && error.code() != Some(429);
                let (is_routine, error) = (error.code() == Some(410), error.to_string());
                if !is_routine && error != last_error {
                    tracing::warn!(
                        "the watch on {} broke and will resume: {error}",
                        self.cache.kind
                    );
                    last_error = error;
                }
            }
            pause.take().await;
            // If etcd was restored meanwhile, a watch from our version would stay silent, and say nothing of it.
            must_list |= self.wait_for_server().await;
        }
    }

    /// A filtered list that must be the latest makes etcd read the whole kind, and after an outage every agent asks for
    /// one at once. So the server's cache is tried first, for a list that is no older than what we know.
    async fn list_again(&self, known: Revision) -> Result<Revision> {
        match self.list(Some(known).filter(|_| self.cache.scope.is_filtered())).await {
            Err(error) if matches!(error.code(), Some(410 | 504)) => self.list(None).await,
            outcome => outcome,
        }
    }

    async fn list(&self, floor: Option<Revision>) -> Result<Revision> {
        let Self { client, cache } = self;
        let newest = cache.begin_list();
        let floor = floor.map(|floor| floor.max(newest));
        let revision = list::list(client, cache.kind, &cache.scope, floor, &mut |json| {
            self.observe(json);
        })
        .await?;
        cache.end_list(revision);
        Ok(revision)
    }

    /// Applies events, moving `revision` along, until the server ends the watch.
    async fn watch(&self, revision: &mut Revision) -> Result<()> {
        let (kind, seconds) = (self.cache.kind, fastrand::u64(WATCH_SECONDS));
        let query = format!(
            "watch=true&allowWatchBookmarks=true&timeoutSeconds={seconds}&resourceVersion={}",
            revision.0
        );
        let events = async {
            let mut body = self.client.stream(&self.cache.scope.path(kind, &query)).await?;
            let mut pending = Vec::new();
            while let Some(frame) = body.frame().await {
                let frame = frame.map_err(|cause| self.client.unreachable(&cause))?;
                let mut data = frame.data_ref().map_or(&[][..], |data| data);
                while let Some(end) = memchr::memchr(b'\n', data) {
                    pending.extend_from_slice(&data[..end]);
                    *revision = self.apply(&pending)?.unwrap_or(*revision);
                    pending.clear();
                    data = &data[end + 1..];
                    // A long run of buffered events must not keep other tasks from this thread.
                    tokio::task::consume_budget().await;
                }
                pending.extend_from_slice(data);
            }
            Ok(())
        };
        let ended = timeout(Duration::from_secs(seconds) + WATCH_OVERDUE, events).await;
        ended.map_err(|late| self.client.unreachable(&late))?.map_err(|error| reading(kind, error))
    }

    /// Returns the version that the event brings the watch to.
    fn apply(&self, line: &[u8]) -> Result<Option<Revision>> {
        #[derive(Deserialize)]
        struct Event<'a> {
            r#type: &'a str,
            #[serde(borrow)]
            object: &'a RawValue,
        }
        let event: Event = parse(line, &"an event of a watch")?;
        let json = event.object.get().as_bytes();
        match event.r#type {
            "ADDED" | "MODIFIED" => Ok(self.observe(json)),
            "ERROR" => Err(refusal(String::new(), None, json)),
            other => {
                let object = identify(json)?;
                if other == "DELETED" {
                    self.cache.deleted(object.key(), object.resource_version);
                }
                Ok(Some(object.resource_version))
            }
        }
    }

    /// Puts an object in the cache, and returns its version. A malformed one gets an Event instead.
    fn observe(&self, json: &[u8]) -> Option<Revision> {
        let (key, revision, object) = match self.cache.parse(json) {
            Ok(object) => {
                (object.metadata().key(), object.metadata().resource_version, Some(object))
            }
            Err(error) => {
                let (client, kind) = (self.client.clone(), self.cache.kind);
                let about = list::log_malformed(kind, json, &error)?;
                let found = (about.key(), about.resource_version, None);
                tokio::spawn(async move {
                    client
                        .event(kind, &about, Severity::Warning, "Malformed", &error.to_string())
                        .await
                });
                found
            }
        };
        self.cache.observed(key, revision, object);
        Some(revision)
    }

    /// Returns whether it had to wait. A resumed watch is silent until something changes, so only asking shows that
    /// the server is back.
    async fn wait_for_server(&self) -> bool {
        let (mut pause, mut was_away) = (Pause::new(), false);
        loop {
            let outage = match self.client.version().await {
                Err(error @ Error::Unreachable { .. }) => Some(error.to_string()),
                _ => None,
            };
            let is_back = outage.is_none();
            self.client.outage.send_if_modified(|known| std::mem::replace(known, outage) != *known);
            if is_back {
                return was_away;
            }
            was_away = true;
            pause.take().await;
        }
    }
}

/// Pauses that grow, and that differ from one process to the next.
struct Pause(Duration);

impl Pause {
    fn new() -> Self {
        Self(FIRST_PAUSE)
    }

    async fn take(&mut self) {
        sleep(self.0.mul_f64(0.5 + fastrand::f64())).await;
        self.0 = LONGEST_PAUSE.min(self.0 * 2);
    }
}
