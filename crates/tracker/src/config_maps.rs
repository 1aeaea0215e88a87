//! Making a ConfigMap what it should be.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use serde_json::json;
use sirdar_api::{
    core::{ConfigMap, Key, Kind, Meta, Revision},
    report::SYSTEM_NAMESPACE,
};
use sirdar_cluster::{Cluster, Scope, Store};

/// The ConfigMaps that carry one label and that only the tracker writes.
#[derive(Clone)]
pub struct ConfigMaps {
    pub store: Store<ConfigMap>,
    cluster: Cluster,
    label: &'static str,
    /// The latest write to each ConfigMap, while it is under way.
    writing: Arc<Mutex<HashMap<Key, Arc<ConfigMap>>>>,
}

impl ConfigMaps {
    /// An empty `namespace` means all.
    pub async fn watch(
        cluster: &Cluster,
        namespace: &str,
        label: &'static str,
    ) -> sirdar_cluster::Result<Self> {
        let store =
            cluster.watch_in(Scope::all().namespace(namespace).label(label, "true")).await?;
        Ok(Self { store, cluster: cluster.clone(), label, writing: Arc::default() })
    }

    /// One of them in the system namespace, with a single key.
    pub fn single(&self, name: &str, key: &str, value: &str) -> ConfigMap {
        let labels = [(self.label, "true")].into_iter().collect();
        let metadata = Meta {
            namespace: SYSTEM_NAMESPACE.into(),
            name: name.into(),
            labels,
            ..Meta::default()
        };
        ConfigMap { metadata, data: [(key, value)].into_iter().collect() }
    }

    /// Writes `wanted` unless `present` is the same already. Fails with a conflict if `present` is out of date.
    ///
    /// Labels and annotations of others are lost in a write, but do not cause one.
    pub async fn put(&self, wanted: ConfigMap, present: Option<&ConfigMap>) -> anyhow::Result<()> {
        let present = present.filter(|present| !self.store.is_leaving(present));
        if present.is_some_and(|present| is_up_to_date(present, &wanted)) {
            return Ok(());
        }
        let (key, wanted) = (wanted.metadata.key(), Arc::new(wanted));
        self.writing.lock().insert(key.clone(), wanted.clone());
        let written = self.write(&wanted, present.map(|it| it.metadata.resource_version)).await;
        self.writing.lock().remove(&key);
        written
    }

    /// For a listener of the store: whether a change is one of our own writes, and so no news.
    pub fn echo_test(&self) -> impl Fn(&ConfigMap) -> bool + Send + 'static {
        let writing = self.writing.clone();
        move |map| writing.lock().get(&map.metadata.key()).is_some_and(|it| is_up_to_date(map, it))
    }

    /// Deletes this very version, so that whoever has just taken the ConfigMap over keeps it.
    pub async fn delete_unchanged(&self, map: &ConfigMap) -> sirdar_cluster::Result<()> {
        let Meta { namespace, name, uid, resource_version, .. } = &map.metadata;
        let path = format!("/api/v1/namespaces/{namespace}/{}/{name}", Kind::CONFIG_MAP.plural);
        let options = json!({"preconditions": {"uid": uid, "resourceVersion": resource_version}});
        match self
            .cluster
            .request(http::Method::DELETE, path, "application/json", options.to_string().into())
            .await
        {
            Err(error) if !error.is_not_found() => Err(error),
            _ => Ok(()),
        }
    }

    async fn write(&self, wanted: &ConfigMap, over: Option<Revision>) -> anyhow::Result<()> {
        let Err(error) = self.store.write(wanted, over).await else { return Ok(()) };
        // Without the label, the store will never show it.
        if over.is_none()
            && error.is_conflict()
            && let Some(present) = self.cluster.get::<ConfigMap>(&wanted.metadata.key()).await?
            && present.metadata.labels.get(self.label) != Some("true")
        {
            return Ok(self.store.write(wanted, Some(present.metadata.resource_version)).await?);
        }
        Err(error.into())
    }
}

fn is_up_to_date(present: &ConfigMap, wanted: &ConfigMap) -> bool {
    let ours = present.metadata.annotations.iter().filter(|(key, _)| key.starts_with("sirdar/"));
    present.data == wanted.data
        && wanted
            .metadata
            .labels
            .iter()
            .all(|(key, value)| present.metadata.labels.get(key) == Some(value))
        && ours.eq(wanted.metadata.annotations.iter())
}
