//! Takes in public faults and keeps them in the cluster, one ConfigMap for each node, where every part reads them.

mod rules;

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use parking_lot::Mutex;
use rules::Change;
pub use rules::Invalid;
use serde_json::json;
use sirdar_api::{
    core::{ConfigMap, Key, Kind},
    report::{
        BadReport, SYSTEM_NAMESPACE,
        public::{self, Catalogue, Ledger},
    },
    services::public_fault::PublicFaultRequest,
};
use sirdar_cluster::{Deletion, Outcome, Scope, Severity, Store, WorkQueue, health::Presence};
use tokio::sync::mpsc;

use crate::{
    Options,
    config_maps::ConfigMaps,
    jobs::{Jobs, serial},
    now_ms,
};

const WRITES_AT_ONCE: usize = 16;
const RETRY: Duration = Duration::from_secs(1);

pub struct PublicFaults {
    jobs: Arc<Jobs>,
    ledgers: ConfigMaps,
    requests: Store<ConfigMap>,
    config: Store<ConfigMap>,
    catalogue: Arc<Mutex<Arc<Catalogue>>>,
    system_namespaces: Vec<String>,
    hold: Duration,
    /// Held from reading ledgers to writing them.
    writing: tokio::sync::Mutex<()>,
}

/// The changes that a valid request makes, by node.
pub struct Accepted(HashMap<String, Vec<Change>>);

impl PublicFaults {
    pub async fn watch(jobs: &Arc<Jobs>, options: &Options) -> sirdar_cluster::Result<Self> {
        let (ledgers, requests, config) = tokio::try_join!(
            ConfigMaps::watch(&jobs.cluster, SYSTEM_NAMESPACE, public::LABEL),
            jobs.cluster.watch_in(Scope::all().label(public::REQUEST_LABEL, "true")),
            jobs.cluster.watch_in(Scope::object(&Key::new(SYSTEM_NAMESPACE, public::CATALOGUE))),
        )?;
        Ok(Self {
            jobs: jobs.clone(),
            ledgers,
            requests,
            config,
            catalogue: Arc::default(),
            system_namespaces: options.system_namespaces.clone(),
            hold: options.public_fault_hold,
            writing: Default::default(),
        })
    }

    pub async fn run(&self) -> anyhow::Result<()> {
        // Each version of a request counts, so these are not coalesced.
        let (sender, mut arrivals) = mpsc::unbounded_channel();
        let (catalogue, bad_configs) = (self.catalogue.clone(), sender.clone());
        self.config.on_change(move |_, new| match new.map(|map| (map, read_catalogue(map))) {
            None => *catalogue.lock() = Arc::default(),
            Some((_, Ok(read))) => *catalogue.lock() = Arc::new(read),
            Some((map, Err(bad))) => drop(bad_configs.send((map.clone(), Some(bad)))),
        });
        self.requests.on_change(move |old, new| {
            let is_news = |new: &&Arc<ConfigMap>| match old {
                Some(old) => old.data != new.data,
                // After a restart, a request must not bring back a fault that has ended since.
                None => new.metadata.annotations.get(public::HANDLED) != digest(new).as_deref(),
            };
            if let Some(new) = new.filter(is_news) {
                drop(sender.send((new.clone(), None)));
            }
        });
        let expiries = WorkQueue::new();
        let changed = expiries.clone();
        self.ledgers.store.on_change(move |_, new| {
            if let Some(node) = new.and_then(|map| map.metadata.name.strip_prefix(public::PREFIX)) {
                changed.add(node.to_owned());
            }
        });
        let intake = async {
            while let Some((map, bad_config)) = arrivals.recv().await {
                match bad_config {
                    Some(bad) => {
                        self.warn(&map, &format!("{bad}. The catalogue stays as it was")).await
                    }
                    None => self.take(&map).await,
                }
            }
            Ok(())
        };
        tokio::try_join!(intake, expiries.run(1, |node| self.expire(node))).map(drop)
    }

    /// Checks a request. Invalid faults and unknown nodes are logged and left out, unless nothing else is in it.
    pub fn accept(&self, request: &PublicFaultRequest) -> Result<Accepted, Invalid> {
        let by_serial = std::cell::LazyCell::new(|| {
            let nodes = self.jobs.nodes.list();
            nodes
                .iter()
                .filter_map(|node| Some((serial(node)?.to_owned(), node.metadata.name.clone())))
                .collect::<HashMap<_, _>>()
        });
        let find = |name: &str, serial: &str| {
            if name.is_empty() {
                return by_serial.get(serial).cloned();
            }
            let known = self.jobs.health.reports(name);
            let is_known = known.presence != Presence::Missing
                || known.devices.is_some()
                || !known.public.0.is_empty();
            is_known.then(|| name.to_owned())
        };
        let catalogue = self.catalogue.lock().clone();
        let (changes, skipped) = rules::check(request, &catalogue, &find, now_ms())?;
        if let Some(why) = skipped {
            tracing::warn!("part of public-fault request {} was left out: {why}", request.id);
        }
        Ok(Accepted(changes))
    }

    /// Returns once the changes are in the cluster. After a failure, storing them again is safe.
    pub async fn store(&self, Accepted(changes): &Accepted) -> anyhow::Result<()> {
        let _writing = self.writing.lock().await;
        let updates: Vec<_> =
            changes.iter().map(|(node, changes)| self.update(node, changes)).collect();
        let outcomes = stream::iter(updates).buffer_unordered(WRITES_AT_ONCE).collect::<Vec<_>>();
        outcomes.await.into_iter().try_for_each(|outcome| outcome.map(drop))
    }

    async fn expire(&self, node: String) -> Outcome {
        let _writing = self.writing.lock().await;
        self.update(&node, &[]).await
    }

    /// Applies changes to a node's ledger, and says when the next of its faults is due to go.
    async fn update(&self, node: &str, changes: &[Change]) -> Outcome {
        let (store, name) = (&self.ledgers.store, format!("{}{node}", public::PREFIX));
        let present =
            store.get(&Key::new(SYSTEM_NAMESPACE, &name)).filter(|map| !store.is_leaving(map));
        let mut ledger = match &present {
            None => Ledger::default(),
            Some(map) => match Ledger::parse(map.data.get(Ledger::KEY).unwrap_or_default()) {
                Ok(ledger) => ledger,
                // The node's health says so already, and there is nothing to retry.
                Err(_) if changes.is_empty() => return Ok(None),
                Err(bad) => anyhow::bail!(
                    "ConfigMap {SYSTEM_NAMESPACE}/{name}: {bad}. Correct or delete it"
                ),
            },
        };
        let due = rules::apply(&mut ledger, changes, self.hold, now_ms());
        anyhow::ensure!(
            ledger.0.len() <= rules::MOST_PER_NODE,
            "node {node} would have over {} public faults",
            rules::MOST_PER_NODE
        );
        if !ledger.0.is_empty() {
            self.ledgers
                .put(self.ledgers.single(&name, Ledger::KEY, &ledger.to_json()), present.as_deref())
                .await?;
        } else if let Some(map) = present {
            store.delete(&map, Deletion::Graceful).await?;
        }
        Ok(due)
    }

    /// Acts on the request in a ConfigMap, and marks it as handled.
    async fn take(&self, map: &ConfigMap) {
        let Some(json) = map.data.get(public::REQUEST_KEY) else { return };
        if !self.system_namespaces.contains(&map.metadata.namespace) {
            let allowed = self.system_namespaces.join(", ");
            return self
                .warn(map, &format!("public faults are taken only from the namespaces {allowed}"))
                .await;
        }
        let request = PublicFaultRequest::from_json(json)
            .map_err(|cause| format!("it is malformed: {cause}"));
        let accepted = match request
            .and_then(|request| self.accept(&request).map_err(|why| why.to_string()))
        {
            Ok(accepted) => accepted,
            Err(why) => {
                return self.warn(map, &format!("the public fault was refused: {why}")).await;
            }
        };
        while let Err(error) = self.store(&accepted).await {
            self.warn(map, &format!("the public fault was not stored: {error:#}")).await;
            if !error
                .downcast_ref()
                .is_some_and(|it: &sirdar_cluster::Error| it.is_transient() || it.is_conflict())
            {
                return;
            }
            tokio::time::sleep(RETRY).await;
        }
        let handled = json!({"metadata": {"annotations": {public::HANDLED: digest(map)}}});
        if let Err(error) = self.requests.patch(&map.metadata.key(), &handled).await
            && !error.is_not_found()
        {
            tracing::warn!(
                "ConfigMap {} will be read again after a restart: {error}",
                map.metadata.key()
            );
        }
    }

    async fn warn(&self, map: &ConfigMap, message: &str) {
        tracing::warn!("ConfigMap {}: {message}", map.metadata.key());
        self.jobs
            .cluster
            .event(
                Kind::CONFIG_MAP,
                &map.metadata,
                Severity::Warning,
                "PublicFaultRefused",
                message,
            )
            .await;
    }
}

fn read_catalogue(map: &ConfigMap) -> Result<Catalogue, BadReport> {
    map.data
        .get(Catalogue::KEY)
        .ok_or(BadReport::Missing(Catalogue::KEY))
        .and_then(Catalogue::parse)
}

fn digest(map: &ConfigMap) -> Option<String> {
    map.data.get(public::REQUEST_KEY).map(public::digest)
}
