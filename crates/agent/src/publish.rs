//! Makes the cluster match the view. Each object has one writer, which always sends the newest state, and sends it
//! again until the object matches.

mod node;
mod pods;
mod report;

use std::time::{Duration, Instant};

pub use node::node;
pub use pods::pods;
pub use report::report;
use serde_json::{Map, Value, json};
use sirdar_api::{
    chip_state::{self, Record},
    core::{ConfigMap, Kind},
};
use sirdar_cluster::Severity;
use tokio::sync::watch;

use crate::{
    agent::{Agent, One},
    view::View,
};

const FIRST_RETRY: Duration = Duration::from_millis(20);
const LAST_RETRY: Duration = Duration::from_secs(5);

/// Stores the warden's record, and in the same write removes the requests that it has taken account of.
pub async fn record(agent: &Agent) -> anyhow::Result<()> {
    let (target, mut writer) = (&agent.watched.state, Writer::new(agent, "the chip record"));
    loop {
        let status = writer.view().status;
        let (stored, json) = (target.get(), status.record.to_json());
        let old = stored.clone().unwrap_or_default();
        let done = status
            .taken
            .iter()
            .filter(|key| old.data.contains_key(key))
            .map(|key| (key.clone(), Value::Null));
        let mut data: Map<_, _> = done.collect();
        if old.data.get(Record::KEY) != Some(&json) {
            data.insert(Record::KEY.to_owned(), json.into());
        }
        if data.is_empty() || status.blind || Record::read(&old).is_err() {
            writer.rest(None).await;
            continue;
        }
        let metadata = json!({"labels": {chip_state::LABEL: "true"}});
        writer.wrote(put(target, stored.as_deref(), metadata, data).await).await;
    }
}

/// Turns notices into Events on the node.
pub async fn events(agent: &Agent) -> anyhow::Result<()> {
    let mut pace = Pace::new(40, Duration::from_secs(6));
    loop {
        let notice = agent.next_notice().await;
        // The report and the record are urgent, and go first.
        tokio::time::sleep(FIRST_RETRY).await;
        let severity =
            if notice.reason.is_warning() { Severity::Warning } else { Severity::Normal };
        if let Some(node) = agent.watched.node.get() {
            agent
                .cluster
                .event(Kind::NODE, &node.metadata, severity, notice.reason.name(), &notice.text)
                .await;
        }
        pace.spend().await;
    }
}

/// Merges `data` into a ConfigMap, provided that it is still the version `seen`, or creates it if there was none.
pub async fn put(
    target: &One<ConfigMap>,
    seen: Option<&ConfigMap>,
    mut metadata: Value,
    data: Map<String, Value>,
) -> sirdar_cluster::Result<()> {
    let One { key, store } = target;
    match seen {
        Some(seen) => {
            metadata["resourceVersion"] = json!(seen.metadata.resource_version);
            store.patch(key, &json!({"metadata": metadata, "data": data})).await.map(drop)
        }
        None => {
            metadata["name"] = json!(key.name);
            store
                .create(&key.namespace, &json!({"metadata": metadata, "data": data}))
                .await
                .map(drop)
        }
    }
}

/// When a writer looks again.
struct Writer<'a> {
    agent: &'a Agent,
    what: &'static str,
    view: watch::Receiver<View>,
    /// However fast a chip flaps, the API server gets five writes a second from one writer.
    pace: Pace,
    retry: Duration,
    last_error: String,
}

impl<'a> Writer<'a> {
    fn new(agent: &'a Agent, what: &'static str) -> Self {
        let (view, pace) = (agent.view.subscribe(), Pace::new(20, Duration::from_millis(200)));
        Self { agent, what, view, pace, retry: FIRST_RETRY, last_error: String::new() }
    }

    fn view(&mut self) -> View {
        self.view.borrow_and_update().clone()
    }

    /// Waits until something changes, or at most `limit`.
    async fn rest(&mut self, limit: Option<Duration>) {
        tokio::select! {
            _ = self.view.changed() => {}
            () = tokio::time::sleep(limit.unwrap_or_default()), if limit.is_some() => {}
        }
    }

    /// Waits for as long as is proper after a write.
    async fn wrote(&mut self, outcome: sirdar_cluster::Result<()>) {
        let Err(error) = outcome else {
            self.retry = FIRST_RETRY;
            self.last_error.clear();
            return self.pace.spend().await;
        };
        let text = error.to_string();
        if !error.is_conflict() && text != self.last_error {
            tracing::warn!(
                node = self.agent.config.node,
                "{} is not written yet: {text}",
                self.what
            );
            self.last_error = text;
        }
        tokio::time::sleep(self.retry).await;
        self.retry = LAST_RETRY.min(self.retry * 2);
    }
}

/// Allows a burst, and then one thing in each period.
struct Pace {
    period: Duration,
    burst: Duration,
    /// When all that has been spent will have been earned.
    square_at: Instant,
}

impl Pace {
    fn new(burst: u32, period: Duration) -> Self {
        Self { period, burst: period * burst, square_at: Instant::now() }
    }

    async fn spend(&mut self) {
        let now = Instant::now();
        self.square_at = self.square_at.max(now) + self.period;
        if let Some(debt) = (self.square_at - now).checked_sub(self.burst) {
            tokio::time::sleep(debt).await;
        }
    }
}
