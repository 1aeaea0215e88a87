//! Watches jobs and what they own, and gives each job that has changed a turn.

mod attachments;
mod finished;
mod running;
mod workloads;

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use prometheus_client::{
    metrics::{counter::Counter, family::Family},
    registry::Registry,
};
use serde_json::Value;
use sirdar_api::{
    ascend_job::{self, AscendJob},
    core::{Deployment, Key, Kind, Meta, Object, Pod, StatefulSet, Timestamp},
    group::{PodGroup, Queue},
    recovery::JobRecord,
    volcano_job::{self, VolcanoJob},
};
use sirdar_cluster::{Cluster, Outcome, Result, Scope, Store, WorkQueue};

use crate::{
    Options,
    job::Manifest,
    plan::{Member, Presence},
    table::{TableMap, Tables},
};

const WORKERS: usize = 32;

/// The kinds that can have a rank table. Of several with one name, the first gets it.
const KINDS: [Kind; 4] =
    [ascend_job::KIND, volcano_job::KIND, Kind::STATEFUL_SET, Kind::DEPLOYMENT];

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Subject {
    kind: Kind,
    key: Key,
}

impl std::fmt::Debug for Subject {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.kind.kind, self.key)
    }
}

/// Finished pods that were deleted since their job's last turn.
type Remembered = Arc<Mutex<HashMap<Subject, Vec<Arc<Pod>>>>>;

pub struct Driver {
    cluster: Cluster,
    ascend_jobs: Store<AscendJob>,
    volcano_jobs: Store<VolcanoJob>,
    stateful_sets: Store<StatefulSet>,
    deployments: Store<Deployment>,
    pods: Store<Pod>,
    groups: Store<PodGroup>,
    queues: Store<Queue>,
    records: Store<JobRecord>,
    maps: Store<TableMap>,
    tables: Tables,
    remembered: Remembered,
    pods_created: Counter,
    jobs_ended: Family<[(&'static str, String); 1], Counter>,
}

impl Driver {
    pub async fn watch(
        cluster: &Cluster,
        options: Options,
        metrics: &mut Registry,
    ) -> Result<Self> {
        let (
            ascend_jobs,
            volcano_jobs,
            stateful_sets,
            deployments,
            pods,
            groups,
            queues,
            records,
            maps,
        ) = tokio::try_join!(
            cluster.watch(),
            cluster.watch(),
            cluster.watch(),
            cluster.watch(),
            cluster.watch::<Pod>(),
            cluster.watch(),
            cluster.watch(),
            cluster.watch_in(Scope::all().has_label(JobRecord::LABEL)),
            cluster.watch::<TableMap>(),
        )?;
        let (pods_created, jobs_ended) = (Counter::default(), Family::default());
        metrics.register("sirdar_job_pods_created", "Pods created for jobs", pods_created.clone());
        metrics.register("sirdar_jobs_ended", "Jobs that have ended, by how", jobs_ended.clone());
        Ok(Self {
            cluster: cluster.clone(),
            tables: Tables::new(options.rank_table_dir, maps.clone(), pods.clone()),
            remembered: Remembered::default(),
            ascend_jobs,
            volcano_jobs,
            stateful_sets,
            deployments,
            pods,
            groups,
            queues,
            records,
            maps,
            pods_created,
            jobs_ended,
        })
    }

    pub async fn run(self) -> anyhow::Result<()> {
        let queue = WorkQueue::new();
        self.listen(&queue);
        queue.run(WORKERS, |subject| self.turn(subject)).await
    }

    fn listen(&self, queue: &WorkQueue<Subject>) {
        mark_itself(&self.ascend_jobs, queue);
        mark_itself(&self.volcano_jobs, queue);
        mark_itself(&self.stateful_sets, queue);
        mark_itself(&self.deployments, queue);
        mark_its_job(&self.groups, queue);
        mark_its_job(&self.records, queue);
        let marks = queue.clone();
        self.maps.on_change(move |old, new| {
            old.or(new).and_then(|map| map.job()).iter().for_each(|job| mark_all(&marks, job))
        });
        let (marks, remembered) = (queue.clone(), self.remembered.clone());
        self.pods.on_change(move |old, new| {
            let Some(pod) = new.or(old) else { return };
            let Some(job) = job_of(Some(&pod.metadata)) else {
                let owner = workloads::name_of(&pod.metadata)
                    .map(|name| Key::new(&pod.metadata.namespace, name));
                return owner.iter().for_each(|owner| mark_all(&marks, owner));
            };
            let is_leaving = new.is_none_or(|new| new.metadata.is_terminating());
            if let Some(old) =
                old.filter(|old| is_leaving && old.is_finished() && !old.metadata.is_terminating())
            {
                remembered.lock().entry(job.clone()).or_default().push(old.clone());
            }
            marks.add(job);
        });
    }

    async fn turn(&self, subject: Subject) -> Outcome {
        let Some(job) = self.manifest(&subject).filter(|job| !job.meta().is_terminating()) else {
            self.remembered.lock().remove(&subject);
            return self.workload_turn(&subject).await;
        };
        let present = self
            .pods
            .owned_by(&job.meta().uid)
            .into_iter()
            .filter(|pod| pod.metadata.namespace == subject.key.namespace)
            .map(|pod| {
                let presence =
                    if self.pods.is_leaving(&pod) { Presence::Leaving } else { Presence::Live };
                Member { pod, presence }
            });
        let mut members: Vec<_> = present.collect();
        let remembered = self.remembered.lock().remove(&subject).unwrap_or_default();
        let own =
            remembered.iter().filter(|pod| !is_leftover(&pod.metadata, subject.kind, job.meta()));
        members.extend(own.map(|pod| Member { pod: pod.clone(), presence: Presence::Remembered }));
        let outcome = match job.aftermath() {
            Some(aftermath) => self.finished_turn(&*job, &aftermath, &members).await,
            None => self.running_turn(&*job, &members).await,
        };
        match outcome {
            _ if remembered.is_empty() => outcome,
            // Their seats are free only in the next turn, which no event would bring.
            Ok(_) => Ok(Some(Duration::ZERO)),
            Err(error) => {
                self.remembered.lock().entry(subject).or_default().extend(remembered);
                Err(error)
            }
        }
    }

    fn manifest(&self, subject: &Subject) -> Option<Arc<dyn Manifest>> {
        match subject.kind {
            ascend_job::KIND => Some(self.ascend_jobs.get(&subject.key)?),
            volcano_job::KIND => Some(self.volcano_jobs.get(&subject.key)?),
            _ => None,
        }
    }

    fn record(&self, job: &Meta) -> Option<Arc<JobRecord>> {
        self.records.get(&JobRecord::key(&job.namespace, &job.uid))
    }

    async fn write_status(&self, job: &dyn Manifest, patch: Option<Value>) -> Result<()> {
        let (Some(patch), key) = (patch, job.meta().key()) else { return Ok(()) };
        match job.kind() {
            ascend_job::KIND => self.ascend_jobs.patch_status(&key, &patch).await.map(drop),
            _ => self.volcano_jobs.patch_status(&key, &patch).await.map(drop),
        }
    }
}

/// An object that comes or goes may hand its rank table to another of its name.
fn mark_itself<T: Object>(store: &Store<T>, queue: &WorkQueue<Subject>) {
    let queue = queue.clone();
    store.on_change(move |old, new| match new {
        Some(new) => queue.add(Subject { kind: T::KIND, key: new.meta().key() }),
        None => old.iter().for_each(|old| mark_all(&queue, &old.meta().key())),
    });
}

fn mark_its_job<T: Object>(store: &Store<T>, queue: &WorkQueue<Subject>) {
    let queue = queue.clone();
    store.on_change(move |old, new| {
        job_of(new.or(old).map(|it| it.meta())).into_iter().for_each(|job| queue.add(job))
    });
}

fn mark_all(queue: &WorkQueue<Subject>, key: &Key) {
    KINDS.into_iter().for_each(|kind| queue.add(Subject { kind, key: key.clone() }));
}

/// The job that controls an object. It goes by name, so that a job hears of what its predecessor left behind.
fn job_of(object: Option<&Meta>) -> Option<Subject> {
    let (namespace, owner) = (&object?.namespace, object?.controller()?);
    let kind = [ascend_job::KIND, volcano_job::KIND].into_iter().find(|kind| owner.is(*kind))?;
    Some(Subject { kind, key: Key::new(namespace, &owner.name) })
}

/// Whether an earlier job of this kind and name left the object behind.
fn is_leftover(object: &Meta, kind: Kind, job: &Meta) -> bool {
    object
        .controller()
        .is_some_and(|owner| owner.is(kind) && owner.name == job.name && owner.uid != job.uid)
}

fn time_until(time: Timestamp) -> Duration {
    Timestamp::now().duration_until(time).try_into().unwrap_or_default()
}
