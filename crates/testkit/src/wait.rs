//! Waiting for conditions, never for fixed times.

use std::{env, fmt::Display, time::Duration};

use serde_json::Value;
use tokio::time::{Instant, sleep};

use crate::{Kind, Rig, Scope};

/// Repeats `check` until it gives a value. Panics, naming `what`, if that takes too long.
///
/// The limit is 90 s, or as many as `SIRDAR_TEST_PATIENCE` says.
pub async fn eventually<T>(what: &str, mut check: impl AsyncFnMut() -> Option<T>) -> T {
    let mut patience = Patience::new();
    loop {
        if let Some(value) = check().await {
            return value;
        }
        assert!(patience.pause().await, "gave up waiting for {what}");
    }
}

impl Rig {
    /// Waits until the object exists and `holds`, and returns it.
    pub async fn wait_for(
        &self,
        kind: Kind,
        name: impl Display,
        holds: impl Fn(&Value) -> bool,
    ) -> Value {
        let mut patience = Patience::new();
        loop {
            match self.get(kind, &name).await {
                Some(object) if holds(&object) => return object,
                last => assert!(
                    patience.pause().await,
                    "gave up waiting for {} {name}, which is {}",
                    kind.kind,
                    brief(last.unwrap_or_default())
                ),
            }
        }
    }

    /// Waits until the objects of a kind in `scope` satisfy `holds`, and returns them.
    pub async fn wait_for_all(
        &self,
        kind: Kind,
        scope: Scope,
        holds: impl Fn(&[Value]) -> bool,
    ) -> Vec<Value> {
        let mut patience = Patience::new();
        loop {
            let objects = self.list_in(kind, &scope).await;
            if holds(&objects) {
                return objects;
            }
            let count = objects.len();
            assert!(
                patience.pause().await,
                "gave up waiting for {kind} in {scope:?}, of which there are {count}:\n{}",
                objects.into_iter().take(20).map(brief).collect::<Vec<_>>().join("\n")
            );
        }
    }

    /// Waits until `scope` holds exactly `count` pods, all Running and none terminating.
    pub async fn wait_for_running(&self, scope: Scope, count: usize) -> Vec<Value> {
        let runs = |pod: &Value| {
            pod["status"]["phase"] == "Running" && pod["metadata"]["deletionTimestamp"].is_null()
        };
        self.wait_for_all(Kind::POD, scope, |pods| pods.len() == count && pods.iter().all(runs))
            .await
    }

    /// Waits until there is no such object.
    pub async fn wait_until_gone(&self, kind: Kind, name: impl Display) {
        let what = format!("{} {name} to go", kind.kind);
        eventually(&what, async || self.get(kind, &name).await.is_none().then_some(())).await;
    }
}

/// An object without the parts that a test wrote itself or never reads.
fn brief(mut object: Value) -> String {
    for (parent, member) in
        [("/metadata", "managedFields"), ("/spec", "containers"), ("/spec", "volumes")]
    {
        if let Some(Value::Object(members)) = object.pointer_mut(parent) {
            members.remove(member);
        }
    }
    format!("{:.4000}", object.to_string())
}

/// Pauses that grow, so that a long wait leaves the processors to what it waits for.
pub(crate) struct Patience {
    start: Instant,
    limit: Duration,
}

impl Patience {
    pub fn new() -> Self {
        let seconds = env::var("SIRDAR_TEST_PATIENCE").ok().and_then(|text| text.parse().ok());
        Self { start: Instant::now(), limit: Duration::from_secs(seconds.unwrap_or(90)) }
    }

    /// False once the time is up.
    pub async fn pause(&mut self) -> bool {
        let waited = self.start.elapsed();
        sleep((waited / 4).clamp(Duration::from_millis(20), Duration::from_millis(250))).await;
        waited < self.limit
    }
}
