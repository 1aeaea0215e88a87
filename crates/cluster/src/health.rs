//! The health of every node and its chips, merged from all that is reported about them.
//!
//! The sources are the Node, its device, switch and node reports, and its public faults. Each is parsed once, when it
//! changes, and only that node is merged again.

mod reports;
mod view;

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::{Mutex, RwLock};
pub use reports::Reports;
use sirdar_api::{
    core::{ConfigMap, Node},
    report::{self, public},
};
pub use view::{ChipHealth, NodeHealth, Presence, Trouble, TroubleKind};

use crate::{Cluster, Result, Scope};

/// The current health of all nodes. Get it from [`Cluster::health`]; clones share it.
#[derive(Clone, Default)]
pub struct Health(Arc<Shared>);

#[derive(Default)]
struct Shared {
    nodes: RwLock<BTreeMap<String, Entry>>,
    /// Held for the whole of a change, so that listeners hear changes in order and can still read the nodes.
    listeners: Mutex<Listeners>,
}

#[derive(Clone, Default)]
struct Entry {
    reports: Arc<Reports>,
    health: Arc<NodeHealth>,
}

type HealthListener = Box<dyn FnMut(&str, &NodeHealth, &NodeHealth) + Send>;
type ReportListener = Box<dyn FnMut(&str) + Send>;

#[derive(Default)]
struct Listeners {
    health: Vec<HealthListener>,
    reports: Vec<ReportListener>,
}

impl Cluster {
    /// The health of all nodes, complete when this returns and kept current from then on.
    pub async fn health(&self) -> Result<Health> {
        self.health.get_or_try_init(|| Health::watch(self)).await.cloned()
    }
}

/// The ConfigMaps in which public faults are kept.
pub fn public_fault_scope() -> Scope {
    Scope::all().namespace(report::SYSTEM_NAMESPACE).label(public::LABEL, "true")
}

impl Health {
    /// A node about which nothing is known is [`Presence::Missing`] and has no chips.
    pub fn get(&self, node: &str) -> Arc<NodeHealth> {
        self.entry(node).health
    }

    /// Every node that exists or has a report, by name.
    pub fn list(&self) -> Vec<(String, Arc<NodeHealth>)> {
        self.0
            .nodes
            .read()
            .iter()
            .map(|(name, entry)| (name.clone(), entry.health.clone()))
            .collect()
    }

    /// What [`Self::get`] was merged from.
    pub fn reports(&self, node: &str) -> Arc<Reports> {
        self.entry(node).reports
    }

    /// Calls `listener(node, old, new)` for every known node, and then whenever the health of one changes.
    ///
    /// A report that only has a later time, or another free list for known chips, is no change. The listener may read
    /// this and any store, but must be quick and must not add listeners.
    pub fn on_change(
        &self,
        mut listener: impl FnMut(&str, &NodeHealth, &NodeHealth) + Send + 'static,
    ) {
        let mut listeners = self.0.listeners.lock();
        for (node, health) in self.list() {
            listener(&node, &NodeHealth::default(), &health);
        }
        listeners.health.push(Box::new(listener));
    }

    /// As [`Self::on_change`], but for any change to a node's [`Reports`].
    pub fn on_report(&self, mut listener: impl FnMut(&str) + Send + 'static) {
        let mut listeners = self.0.listeners.lock();
        for (node, _) in self.list() {
            listener(&node);
        }
        listeners.reports.push(Box::new(listener));
    }

    async fn watch(cluster: &Cluster) -> Result<Self> {
        type Read = fn(&mut Reports, Option<&ConfigMap>);
        // The namespace matters: whoever may write a report decides which chips are used.
        let reports_in = |namespace| Scope::all().namespace(namespace).label(report::LABEL, "true");
        let (nodes, devices, parts, faults) = tokio::try_join!(
            cluster.watch::<Node>(),
            cluster.watch_in::<ConfigMap>(reports_in(report::DEVICE_NAMESPACE)),
            cluster.watch_in::<ConfigMap>(reports_in(report::SYSTEM_NAMESPACE)),
            cluster.watch_in::<ConfigMap>(public_fault_scope()),
        )?;
        let health = Self::default();
        let sink = health.clone();
        nodes.on_change(move |old, new| {
            let Some(node) = new.or(old) else { return };
            sink.update(&node.metadata.name, |reports| reports.read_node(new.map(Arc::as_ref)));
        });
        for (store, prefix, read) in [
            (devices, report::DEVICE_PREFIX, Reports::read_devices as Read),
            (parts, report::NODE_PREFIX, Reports::read_parts),
            (faults, public::PREFIX, Reports::read_public),
        ] {
            let sink = health.clone();
            store.on_change(move |old, new| {
                let Some(node) = new.or(old).and_then(|map| map.metadata.name.strip_prefix(prefix))
                else {
                    return;
                };
                sink.update(node, |reports| read(reports, new.map(Arc::as_ref)));
            });
        }
        Ok(health)
    }

    fn entry(&self, node: &str) -> Entry {
        self.0.nodes.read().get(node).cloned().unwrap_or_default()
    }

    fn update(&self, node: &str, change: impl FnOnce(&mut Reports)) {
        let mut listeners = self.0.listeners.lock();
        let old = self.entry(node);
        let mut reports = Reports::clone(&old.reports);
        change(&mut reports);
        if reports == *old.reports {
            return;
        }
        let new =
            Entry { health: Arc::new(NodeHealth::merge(&reports)), reports: Arc::new(reports) };
        if *new.reports == Reports::default() {
            self.0.nodes.write().remove(node);
        } else {
            self.0.nodes.write().insert(node.to_owned(), new.clone());
        }
        if new.health != old.health {
            listeners
                .health
                .iter_mut()
                .for_each(|listener| listener(node, &old.health, &new.health));
        }
        listeners.reports.iter_mut().for_each(|listener| listener(node));
    }
}

#[cfg(test)]
mod tests;
