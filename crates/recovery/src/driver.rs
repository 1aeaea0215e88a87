//! Watches pods and health, and gives a turn to each job that something may be wrong with.

mod fleet;
mod turn;

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use fleet::Fleet;
use parking_lot::Mutex;
use prometheus_client::registry::Registry;
use sirdar_api::{
    core::{ConfigMap, Key, Kind, Meta, Owner, Pod, Resources, Timestamp},
    group::PodGroup,
    recovery::{JobRecord, Record},
    report::ChipKind,
};
use sirdar_cluster::{Cluster, Result, Scope, Store, WorkQueue, health::Health};

use crate::{Options, diagnosis, metrics::Metrics, reset::Notice};

const WORKERS: usize = 32;

/// The pods of one controller, or a pod that has none.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Job {
    key: Key,
    uid: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Work {
    Job(Job),
    SaveBreaker,
}

pub struct Driver {
    cluster: Cluster,
    options: Options,
    pods: Store<Pod>,
    groups: Store<PodGroup>,
    records: Store<JobRecord>,
    stored_breaker: Store<ConfigMap>,
    health: Health,
    metrics: Metrics,
    queue: WorkQueue<Work>,
    /// The pods on each node.
    residents: Mutex<HashMap<String, BTreeSet<Key>>>,
    fleet: Mutex<Fleet>,
    /// What each job's `reset-config` is known to have been told. Only saves reads.
    told: Mutex<HashMap<Job, Notice>>,
}

impl Driver {
    pub async fn watch(
        cluster: &Cluster,
        options: Options,
        metrics: &mut Registry,
    ) -> Result<Self> {
        let (pods, groups, records, stored_breaker, health) = tokio::try_join!(
            cluster.watch(),
            cluster.watch(),
            cluster.watch_in(Scope::all().has_label(JobRecord::LABEL)),
            cluster.watch_in(Scope::object(&sirdar_api::recovery::Breaker::key())),
            cluster.health(),
        )?;
        Ok(Self {
            cluster: cluster.clone(),
            metrics: Metrics::register(metrics),
            queue: WorkQueue::new(),
            residents: Mutex::default(),
            fleet: Mutex::default(),
            told: Mutex::default(),
            options,
            pods,
            groups,
            records,
            stored_breaker,
            health,
        })
    }

    pub async fn run(self) -> anyhow::Result<()> {
        let driver = Arc::new(self);
        driver.listen();
        let work = async |work| match work {
            Work::Job(job) => driver.turn(&job).await,
            Work::SaveBreaker => driver.save_breaker().await,
        };
        driver.queue.clone().run(WORKERS, work).await
    }

    /// The listeners hold the driver weakly, so that they do nothing once the work is dropped.
    fn listen(self: &Arc<Self>) {
        let weak = Arc::downgrade(self);
        let driver = weak.clone();
        self.pods.on_change(move |old, new| {
            driver.upgrade().iter().for_each(|driver| driver.pod_changed(old, new))
        });
        self.restore_breaker();
        let driver = weak.clone();
        self.health.on_change(move |node, old, new| {
            let Some(driver) = driver.upgrade() else { return };
            // The breaker comes first, so that the fault which opens it evicts nothing.
            driver.node_changed(node, old, new);
            driver
                .pods_on(node)
                .iter()
                .filter(|pod| driver.is_troubled(pod))
                .for_each(|pod| driver.mark(&pod.metadata));
        });
        self.settle_breaker();
        let driver = weak.clone();
        self.stored_breaker.on_change(move |_, _| {
            driver.upgrade().iter().for_each(|it| it.queue.add(Work::SaveBreaker))
        });
        let driver = weak.clone();
        self.groups.on_change(move |old, new| {
            if let (Some(driver), Some(group)) = (driver.upgrade(), new)
                && old.is_none_or(|old| old.metadata.labels != group.metadata.labels)
            {
                driver.mark(&group.metadata);
            }
        });
        let (none, started) = (Record::default(), Timestamp::now());
        self.records.on_change(move |old, new| {
            let (Some(driver), Some(latest)) = (weak.upgrade(), new.or(old)) else { return };
            let is_news = old.is_some()
                || latest.record.current().is_some_and(|restart| restart.began > started);
            if let (true, Some(new)) = (is_news, new) {
                let chips = || driver.chips_of(&job_of(&new.metadata));
                driver.metrics.observe(old.map_or(&none, |old| &old.record), &new.record, chips);
            }
            if latest.record.count > 0 || latest.record.verdict.is_some() {
                driver.mark(&latest.metadata);
            }
        });
    }

    /// Most changes are those of healthy pods, and cost no turn.
    fn pod_changed(&self, old: Option<&Arc<Pod>>, new: Option<&Arc<Pod>>) {
        let Some(pod) = new.or(old) else { return };
        let [was, is] = [old, new].map(|pod| pod?.node());
        if was != is {
            let mut residents = self.residents.lock();
            if let Some(node) = is {
                residents.entry(node.to_owned()).or_default().insert(pod.metadata.key());
            }
            if let Some(node) = was
                && residents
                    .get_mut(node)
                    .is_some_and(|pods| pods.remove(&pod.metadata.key()) && pods.is_empty())
            {
                residents.remove(node);
            }
        }
        let is_suspect =
            diagnosis::may_have_failed(pod, Timestamp::now()) || diagnosis::is_switched_out(pod);
        let record = || self.record(&job_of(&pod.metadata));
        if is_suspect
            || self.is_troubled(pod)
            || record()
                .is_some_and(|it| it.record.underway.is_some() || it.record.verdict.is_some())
        {
            self.mark(&pod.metadata);
        }
    }

    fn is_troubled(&self, pod: &Pod) -> bool {
        pod.node().is_some_and(|node| diagnosis::trouble(pod, &self.health.get(node)).is_some())
    }

    fn mark(&self, object: &Meta) {
        self.queue.add(Work::Job(job_of(object)));
    }

    fn record(&self, job: &Job) -> Option<Arc<JobRecord>> {
        self.records.get(&JobRecord::key(&job.key.namespace, &job.uid))
    }

    fn pods_on(&self, node: &str) -> Vec<Arc<Pod>> {
        let keys = self.residents.lock().get(node).cloned().unwrap_or_default();
        keys.iter().filter_map(|key| self.pods.get(key)).collect()
    }

    /// The whole chips that a job asks for. Its group knows, even while its pods are gone.
    fn chips_of(&self, job: &Job) -> i64 {
        let chips = |asked: &Resources| -> i64 {
            let whole = asked.iter().filter(|(name, _)| ChipKind::from_resource(name).is_some());
            whole.map(|(_, amount)| amount).fold(0, i64::saturating_add)
        };
        let of_pods = self.pods_of(job).into_iter().map(|pod| chips(&pod.spec.requests()));
        let groups = self.groups.owned_by(&job.uid);
        let of_groups = groups.iter().map(|group| chips(&group.spec.min_resources));
        of_groups.fold(of_pods.fold(0, i64::saturating_add), i64::max)
    }

    fn pods_of(&self, job: &Job) -> Vec<Arc<Pod>> {
        let mut pods = self.pods.owned_by(&job.uid);
        pods.retain(|pod| pod.metadata.namespace == job.key.namespace);
        pods.extend(self.pods.get(&job.key).filter(|pod| pod.metadata.uid == job.uid));
        pods
    }
}

fn job_of(object: &Meta) -> Job {
    let (name, uid) =
        object.controller().map_or((&object.name, &object.uid), |owner| (&owner.name, &owner.uid));
    Job { key: Key::new(&object.namespace, name), uid: uid.clone() }
}

/// The owner of a job's record, from the record or from one of its pods.
fn owner_of(object: &Meta) -> Owner {
    object.controller().cloned().unwrap_or_else(|| object.as_controller(Kind::POD))
}
