//! Rank tables for Deployments and StatefulSets, and which of several objects of one name gets the table.

use std::collections::BTreeSet;

use serde_json::json;
use sirdar_api::{
    ascend_job::delivery::WORKLOAD_NAME,
    assignment::{self, RANK},
    core::{Key, Kind, Meta, Pod, PodSpec, Workload},
    group::steering::RING_CONTROLLER,
};
use sirdar_cluster::{Outcome, Severity, write_all};

use super::{Driver, KINDS, Subject};
use crate::{
    plan::TablePods,
    table::{Delivery, RETRY, wants_file},
};

const TEMPLATE_HASH: &str = "pod-template-hash";
/// How much of its owner's name the API server keeps in a name that it generates.
const LONGEST_STEM: usize = 58;

/// The name of the Deployment or StatefulSet that a pod belongs to.
pub fn name_of(pod: &Meta) -> Option<&str> {
    match pod.controller() {
        Some(owner) if owner.is(Kind::STATEFUL_SET) => Some(&owner.name),
        Some(owner) if owner.is(Kind::REPLICA_SET) && pod.labels.contains_key(TEMPLATE_HASH) => {
            owner.name.strip_suffix(pod.labels.get(TEMPLATE_HASH)?)?.strip_suffix('-')
        }
        _ => pod.labels.get(WORKLOAD_NAME),
    }
}

fn wants_table(workload: &Workload) -> bool {
    workload.metadata.labels.contains_key(RING_CONTROLLER)
        || wants_file(&workload.spec.template.spec)
}

impl Driver {
    /// The turn of anything but an existing job.
    pub(super) async fn workload_turn(&self, subject: &Subject) -> Outcome {
        let key = &subject.key;
        let (set, deployment) = (self.stateful_sets.get(key), self.deployments.get(key));
        let workload = match subject.kind {
            Kind::STATEFUL_SET => set.as_deref().map(|set| &set.0),
            Kind::DEPLOYMENT => deployment.as_deref().map(|deployment| &deployment.0),
            _ => None,
        };
        match workload.filter(|workload| wants_table(workload)) {
            Some(workload) => self.sync_workload(subject.kind, workload).await,
            None if self.table_owner(key).is_none() => self.tables.remove(key).await.map(|()| None),
            None => Ok(None),
        }
    }

    async fn sync_workload(&self, kind: Kind, workload: &Workload) -> Outcome {
        let meta = &workload.metadata;
        let stem = &meta.name[..meta.name.floor_char_boundary(LONGEST_STEM)];
        let mut pods = self.pods.with_prefix(&meta.namespace, stem);
        pods.retain(|pod| {
            name_of(&pod.metadata) == Some(&meta.name)
                && workload.spec.selector.matches(&pod.metadata.labels)
                && !pod.is_finished()
                && !self.pods.is_leaving(pod)
        });
        let staying: Vec<_> = pods.iter().map(|pod| &**pod).collect();
        let whole = pods.len() == workload.spec.replicas as usize
            && pods.iter().all(|pod| pod.node().is_some());
        let ranks = if whole { missing_ranks(&staying) } else { Vec::new() };
        let table = if whole && ranks.is_empty() {
            TablePods::All(pods.iter().collect())
        } else {
            TablePods::Incomplete
        };
        let delivery = self.deliver(kind, meta, &[&workload.spec.template.spec], &table).await?;
        let ranks = ranks
            .into_iter()
            .map(|(pod, rank)| crate::annotate(&self.pods, pod, json!({RANK: rank.to_string()})));
        write_all(ranks).await?;
        self.tables.refresh_mounts(&delivery, &staying).await?;
        Ok(delivery.retry.then_some(RETRY))
    }

    /// Delivers the table, unless it is another's of this name, and reports what is wrong with it.
    pub(super) async fn deliver(
        &self,
        kind: Kind,
        job: &Meta,
        templates: &[&PodSpec],
        pods: &TablePods<'_>,
    ) -> anyhow::Result<Delivery> {
        let delivery = match self.table_owner(&job.key()).filter(|owner| *owner != kind) {
            Some(owner) => Delivery::refused(format!(
                "No rank table: the {} of the same name has it",
                owner.kind
            )),
            None => self.tables.deliver(job, templates, pods).await?,
        };
        if let Some(problem) = &delivery.problem {
            self.cluster.event(kind, job, Severity::Warning, "RankTableFailed", problem).await;
        }
        Ok(delivery)
    }

    /// The first kind that has a use for the table of this name, or else a job that is over.
    pub(super) fn table_owner(&self, key: &Key) -> Option<Kind> {
        let job = |kind| self.manifest(&Subject { kind, key: key.clone() });
        let uses = |kind: &Kind| match *kind {
            Kind::STATEFUL_SET => self.stateful_sets.get(key).is_some_and(|set| wants_table(&set)),
            Kind::DEPLOYMENT => {
                self.deployments.get(key).is_some_and(|deployment| wants_table(&deployment))
            }
            kind => job(kind).is_some_and(|job| job.aftermath().is_none()),
        };
        KINDS.into_iter().find(uses).or_else(|| KINDS.into_iter().find(|kind| job(*kind).is_some()))
    }
}

/// The lowest free ranks, for the pods that their scheduler gave none.
fn missing_ranks<'a>(pods: &[&'a Pod]) -> Vec<(&'a Pod, u32)> {
    let taken: BTreeSet<_> =
        pods.iter().filter_map(|pod| assignment::rank(&pod.metadata)).collect();
    let mut unranked: Vec<_> =
        pods.iter().copied().filter(|pod| !pod.metadata.annotations.contains_key(RANK)).collect();
    // By length first, so that the ordinals of a StatefulSet come in order.
    unranked.sort_by_key(|pod| (pod.metadata.name.len(), &pod.metadata.name));
    unranked.into_iter().zip((0..).filter(|rank| !taken.contains(rank))).collect()
}
