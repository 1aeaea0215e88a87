//! Making a ConfigMap what it should be.

use anyhow::Context;
use serde::Serialize;
use serde_json::json;
use sirdar_api::{
    core::{ConfigMap, Kind, Meta, Revision, Strings},
    report::SYSTEM_NAMESPACE,
};
use sirdar_cluster::{Cluster, Scope, Store};

/// The ConfigMaps that carry one label and that only the tracker writes.
#[derive(Clone)]
pub struct ConfigMaps {
    pub store: Store<ConfigMap>,
    cluster: Cluster,
    label: &'static str,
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
        Ok(Self { store, cluster: cluster.clone(), label })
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
    pub async fn put(&self, wanted: &ConfigMap, present: Option<&ConfigMap>) -> anyhow::Result<()> {
        match present.filter(|present| !self.store.is_leaving(present)) {
            Some(present) if is_up_to_date(present, wanted) => Ok(()),
            Some(present) => self.replace(wanted, present).await,
            None => self.create(wanted).await,
        }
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

    async fn replace(&self, wanted: &ConfigMap, present: &ConfigMap) -> anyhow::Result<()> {
        self.store
            .replace(
                &wanted.metadata.key(),
                &Body::new(wanted, Some(present.metadata.resource_version)),
            )
            .await?;
        Ok(())
    }

    async fn create(&self, wanted: &ConfigMap) -> anyhow::Result<()> {
        let (namespace, body) = (&wanted.metadata.namespace, Body::new(wanted, None));
        let Err(error) = self.store.create(namespace, &body).await else { return Ok(()) };
        if error.is_not_found() && namespace == SYSTEM_NAMESPACE {
            let made = self
                .cluster
                .create(Kind::NAMESPACE, "", &json!({"metadata": {"name": namespace}}))
                .await;
            if made.as_ref().is_err_and(|error| !error.is_conflict()) {
                made.with_context(|| format!("namespace {namespace} is missing: create it"))?;
            }
            return Ok(self.store.create(namespace, &body).await.map(drop)?);
        }
        // Without the label, the store will never show it.
        if error.is_conflict()
            && let Some(present) = self.cluster.get::<ConfigMap>(&wanted.metadata.key()).await?
            && present.metadata.labels.get(self.label) != Some("true")
        {
            return self.replace(wanted, &present).await;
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

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Body<'a> {
    api_version: &'a str,
    kind: &'a str,
    metadata: BodyMeta<'a>,
    data: &'a Strings,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct BodyMeta<'a> {
    name: &'a str,
    labels: &'a Strings,
    annotations: &'a Strings,
    #[serde(skip_serializing_if = "Option::is_none")]
    resource_version: Option<Revision>,
}

impl<'a> Body<'a> {
    fn new(map: &'a ConfigMap, resource_version: Option<Revision>) -> Self {
        let Meta { name, labels, annotations, .. } = &map.metadata;
        let metadata = BodyMeta { name, labels, annotations, resource_version };
        Self {
            api_version: Kind::CONFIG_MAP.version,
            kind: Kind::CONFIG_MAP.kind,
            metadata,
            data: &map.data,
        }
    }
}
