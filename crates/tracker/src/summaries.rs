//! Keeps each job's summary in the cluster what [`plan`] says it should be.

pub mod plan;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures::future::join_all;
use parking_lot::Mutex;
use sirdar_api::{
    core::{ConfigMap, Key},
    group::{POD_GROUP, PodGroup},
    job_summary::{self, Summary},
};
use sirdar_cluster::{Outcome, Severity, WorkQueue};

use crate::{
    Options, after,
    board::Board,
    config_maps::ConfigMaps,
    jobs::{Jobs, job_key},
    metrics::Metrics,
    now_ms, until,
};

/// Half of the writes that may be in flight, so that a cold start leaves the scheduler room.
const WORKERS: usize = 32;

pub struct Summaries {
    jobs: Arc<Jobs>,
    board: Arc<Board>,
    maps: ConfigMaps,
    queue: Arc<WorkQueue<String>>,
    ttl: Duration,
    metrics: Metrics,
    /// The jobs that wait for a ConfigMap which is another job's.
    blocked: Arc<Mutex<BTreeSet<String>>>,
}

impl Summaries {
    pub async fn watch(
        jobs: &Arc<Jobs>,
        board: &Arc<Board>,
        options: &Options,
        metrics: &Metrics,
    ) -> sirdar_cluster::Result<Self> {
        Ok(Self {
            maps: ConfigMaps::watch(&jobs.cluster, "", job_summary::LABEL).await?,
            queue: jobs.changes(None),
            jobs: jobs.clone(),
            board: board.clone(),
            ttl: options.summary_ttl,
            metrics: metrics.clone(),
            blocked: Arc::default(),
        })
    }

    /// Puts the summaries that are in the cluster on the board, whoever wrote them and whether or not their jobs remain.
    pub fn recall(&self) {
        // By name, the first part of a summary comes before its others.
        for map in self.maps.store.list() {
            if let Some((id, job)) = Summary::owner(&map)
                && self.board.get(id).is_none()
                && self.jobs.group(id).is_none_or(|group| job_key(&group) == job)
                && let Some(summary) = Summary::read(&map, |key| self.maps.store.get(key))
            {
                self.board.publish(summary);
            }
        }
    }

    pub async fn run(&self) -> anyhow::Result<()> {
        let (queue, blocked) = (WorkQueue::clone(&self.queue), self.blocked.clone());
        let unblock = move || blocked.lock().iter().for_each(|id| queue.add(id.clone()));
        let (queue, unblock_too) = (WorkQueue::clone(&self.queue), unblock.clone());
        let is_echo = self.maps.echo_test();
        self.maps.store.on_change(move |old, new| {
            let [was, is] = [old, new].map(|map| Some(Summary::owner(map?)?.0));
            let writer = is.filter(|_| new.is_some_and(|new| is_echo(new)));
            let concerned = [was, is].into_iter().filter(|id| *id != writer).flatten();
            concerned.for_each(|id| queue.add(id.to_owned()));
            if old.is_some() {
                unblock_too();
            }
        });
        self.jobs.groups.on_change(move |_, new| {
            if new.is_none() {
                unblock();
            }
        });
        WorkQueue::clone(&self.queue).run(WORKERS, |id| self.reconcile(id)).await
    }

    async fn reconcile(&self, id: String) -> Outcome {
        let (group, previous) = (self.jobs.group(&id), self.board.get(&id));
        let Some(job) =
            group.as_deref().map(job_key).or_else(|| Some(previous.as_ref()?.job.clone()))
        else {
            self.blocked.lock().remove(&id);
            return Ok(None);
        };
        self.metrics.count_pass();
        let previous = previous.filter(|previous| previous.job == job);
        let pods = self.jobs.pods_of(&id, &job);
        let serial = |node: &str| self.jobs.serial(node);
        let summary =
            plan::summarise(previous.as_deref(), group.as_deref(), &pods, &serial, now_ms() / 1000);
        // The job's last second may have been nearly over.
        let expiry =
            after(summary.end_time.unwrap_or(0).saturating_add(1).saturating_mul(1000), self.ttl);
        let left = until(expiry, now_ms()).filter(|_| summary.deleted);
        if summary.deleted && left.is_none() {
            return self.remove(&summary).await;
        }
        self.store(summary, previous.as_deref(), group.as_deref()).await?;
        Ok(left)
    }

    async fn store(
        &self,
        mut summary: Summary,
        previous: Option<&Summary>,
        group: Option<&PodGroup>,
    ) -> anyhow::Result<()> {
        let keys = (0..summary.table.len()).map(|part| Summary::key(&summary.job, part));
        let mut present: Vec<_> = keys.map(|key| self.maps.store.get(&key)).collect();
        // Listed before looking, so that a holder who leaves meanwhile is not missed.
        self.blocked.lock().insert(summary.id.clone());
        let clash = present
            .iter()
            .enumerate()
            .find_map(|(part, map)| Some((part, self.clash(&summary, group, map.as_ref()?)?)));
        match (clash, group) {
            (None, _) => drop(self.blocked.lock().remove(&summary.id)),
            (Some((0, _)), None) => {
                // Its name has passed to a new job. Subscribers must still hear that this one is over.
                if !previous.is_some_and(|previous| previous.deleted) {
                    self.board.publish(plan::summarise(
                        Some(&summary),
                        None,
                        &[],
                        &|_| String::new(),
                        now_ms() / 1000,
                    ));
                }
                return self.remove(&summary).await.map(drop);
            }
            (Some((0, clash)), Some(group)) => {
                self.warn(group, "SummaryClash", &clash).await;
                return Ok(());
            }
            (Some((_, clash)), _) => {
                summary = plan::dated(
                    Summary { table: Summary::no_table(), problem: Some(clash), ..summary },
                    previous,
                    now_ms() / 1000,
                );
                present.truncate(1);
            }
        }
        let mut writes = (summary.parts().zip(&present))
            .map(|(wanted, present)| self.maps.put(wanted, present.as_deref()))
            .collect::<Vec<_>>();
        // The first part says how many there are, so it is written last. No write is dropped half way.
        let first = writes.remove(0);
        join_all(writes).await.into_iter().collect::<anyhow::Result<()>>()?;
        first.await?;
        self.delete_parts(&summary, present.len()).await?;
        if previous != Some(&summary) {
            let news = summary
                .problem
                .clone()
                .filter(|problem| previous.is_none_or(|it| it.problem.as_ref() != Some(problem)));
            self.board.publish(summary);
            if let Some((group, problem)) = group.zip(news) {
                self.warn(group, "RankTableIncomplete", &problem).await;
            }
        }
        Ok(())
    }

    /// Why a job may not have this ConfigMap, if it is that of another job which still exists.
    fn clash(
        &self,
        summary: &Summary,
        group: Option<&PodGroup>,
        map: &ConfigMap,
    ) -> Option<String> {
        let (holder, job) = Summary::owner(map).filter(|(holder, _)| *holder != summary.id)?;
        let has_group = self.jobs.group(holder).is_some_and(|group| job_key(&group) == job);
        // A job that is made again under its name need not wait for the old one's pods to go.
        let holds = has_group
            || group.is_none()
            || (job != summary.job && !self.jobs.pods_of(holder, &job).is_empty());
        holds.then(|| {
            let map = &map.metadata.name;
            format!(
                "ConfigMap {map} belongs to job {} ({holder}): rename one of the two jobs",
                job.name
            )
        })
    }

    async fn remove(&self, summary: &Summary) -> Outcome {
        self.delete_parts(summary, 0).await?;
        self.board.forget(&summary.id);
        self.blocked.lock().remove(&summary.id);
        Ok(None)
    }

    /// Deletes the job's parts but for the first `kept`.
    async fn delete_parts(&self, summary: &Summary, kept: usize) -> sirdar_cluster::Result<()> {
        let (store, Key { namespace, name }) = (&self.maps.store, Summary::key(&summary.job, 0));
        let mut parts = store.with_prefix(&namespace, &format!("{name}-"));
        parts.extend(store.get(&Key { namespace, name }));
        for part in parts {
            let is_own = Summary::owner(&part).is_some_and(|(holder, _)| holder == summary.id);
            let is_kept = || {
                (0..kept).any(|index| Summary::key(&summary.job, index).name == part.metadata.name)
            };
            if is_own && !is_kept() {
                self.maps.delete_unchanged(&part).await?;
            }
        }
        Ok(())
    }

    async fn warn(&self, group: &PodGroup, reason: &str, message: &str) {
        self.jobs
            .cluster
            .event(POD_GROUP, &group.metadata, Severity::Warning, reason, message)
            .await;
    }
}
