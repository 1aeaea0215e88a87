//! The objects beside a job's pods: its PodGroup, and what its kind attaches.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::bail;
use serde::Deserialize;
use serde_json::{Value, json};
use sirdar_api::{
    ascend_job::TRACKER_SERVICE,
    core::{Key, Kind, Meta, Service},
    group::{DEFAULT_QUEUE, POD_GROUP, PodGroup},
    recovery::{Adoption, ON, PROCESS_RECOVER, RECOVER_STRATEGY, Settings},
};
use sirdar_cluster::{Deletion, Result};

use super::{Driver, is_leftover};
use crate::job::{Attachment, Dialect, Job, PodContext, merge_patch};

/// What is read back from an attachment of any kind.
#[derive(Deserialize)]
struct Attached {
    metadata: Meta,
    #[serde(default)]
    spec: AttachedSpec,
}

#[derive(Default, Deserialize)]
struct AttachedSpec {
    #[serde(rename = "clusterIP")]
    cluster_ip: Option<String>,
}

impl Driver {
    /// Creates the job's PodGroup, or keeps it in step with the job.
    pub(super) async fn sync_group(&self, job: &Job<'_>, has_begun: bool) -> Result<Arc<PodGroup>> {
        let key = Key::new(&job.meta.namespace, job.group_name());
        let (mut labels, mut annotations) =
            (job.meta.labels.to_map(), job.meta.annotations.to_map());
        if annotations.contains_key(RECOVER_STRATEGY) {
            labels.entry(PROCESS_RECOVER.to_owned()).or_insert_with(|| ON.to_owned());
        }
        let Some(group) = self.groups.get(&key) else {
            annotations.extend((!has_begun).then(|| (Adoption::NEEDLESS.into(), "true".into())));
            let body = json!({"metadata": {"labels": labels, "annotations": annotations}, "spec": job.group});
            return self
                .groups
                .create(&key.namespace, &owned(job, POD_GROUP, &key.name, body))
                .await;
        };
        // Others may mark the group too, so nothing is taken away but the labels that ask for recovery.
        let now = &group.metadata;
        let dropped = Settings::LABELS.into_iter().filter(|key| !labels.contains_key(*key));
        let dropped = dropped.filter(|key| now.labels.contains_key(key)).map(|key| (key, None));
        let changed = labels.iter().filter(|(key, value)| now.labels.get(key) != Some(value));
        let labels: BTreeMap<_, _> =
            changed.map(|(key, value)| (key.as_str(), Some(value))).chain(dropped).collect();
        annotations.retain(|key, value| {
            Settings::ANNOTATIONS.contains(&key.as_str()) && now.annotations.get(key) != Some(value)
        });
        let mut wanted = job.group.clone();
        // Volcano's CRD fills this in.
        if wanted.queue.is_empty() && group.spec.queue == DEFAULT_QUEUE {
            wanted.queue = DEFAULT_QUEUE.to_owned();
        }
        if group.spec == wanted && labels.is_empty() && annotations.is_empty() {
            return Ok(group);
        }
        let spec = merge_patch(&json!(group.spec), json!(wanted));
        let metadata = json!({"labels": labels, "annotations": annotations});
        self.groups.patch(&key, &json!({"metadata": metadata, "spec": spec})).await
    }

    /// Makes sure of what new pods rely on, and finds the addresses that they are told.
    pub(super) async fn attach(
        &self,
        dialect: &dyn Dialect,
        context: &mut PodContext,
    ) -> anyhow::Result<()> {
        let (attachments, tracker) =
            (dialect.attachments()?, Key::new(TRACKER_SERVICE.0, TRACKER_SERVICE.1));
        let all = futures::future::try_join_all(
            attachments.into_iter().map(|it| self.attach_one(dialect.job(), it)),
        );
        let (addresses, tracker) = tokio::join!(all, self.cluster.get::<Service>(&tracker));
        context.service_ip = addresses?.into_iter().flatten().next();
        context.tracker_ip =
            tracker?.and_then(|service| service.spec.cluster_ip).filter(|ip| ip != "None");
        Ok(())
    }

    /// Returns the object's address, if it is a Service.
    async fn attach_one(
        &self,
        job: &Job<'_>,
        attachment: Attachment,
    ) -> anyhow::Result<Option<String>> {
        let Attachment { kind, name, body, refresh } = attachment;
        let key = Key::new(&job.meta.namespace, &name);
        match self.cluster.get_as::<Attached>(kind, &key).await? {
            None => {}
            Some(found)
                if found.metadata.controller().is_some_and(|owner| owner.uid == job.meta.uid) =>
            {
                if let Some(patch) = refresh {
                    self.cluster.patch(kind, &key, &patch).await?;
                }
                return Ok(found.spec.cluster_ip);
            }
            Some(found) if is_leftover(&found.metadata, job.kind, job.meta) => {
                self.cluster.delete(kind, &found.metadata, Deletion::Graceful).await?;
            }
            Some(_) => bail!(
                "{} {key} exists and is not this job's: delete it, or rename the job",
                kind.kind
            ),
        }
        let created =
            self.cluster.create(kind, &key.namespace, &owned(job, kind, &name, body)).await?;
        Ok(serde_json::from_slice::<Attached>(&created)?.spec.cluster_ip)
    }
}

fn owned(job: &Job, kind: Kind, name: &str, mut body: Value) -> Value {
    body["apiVersion"] = kind.api_version().into();
    body["kind"] = kind.kind.into();
    body["metadata"]["name"] = name.into();
    body["metadata"]["ownerReferences"] = json!([job.meta.as_controller(job.kind)]);
    body
}
