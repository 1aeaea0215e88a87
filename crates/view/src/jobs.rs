//! Jobs: AscendJobs, Volcano Jobs, and whatever else owns a PodGroup.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use serde::Serialize;
use sirdar_api::{
    ascend_job::{AscendJob, pod_label},
    assignment,
    core::{Key, Meta, Object, Owner, Phase, Pod, Timestamp},
    group::{self, GroupPhase, PodGroup},
    rank_table::{self, Placed, Table},
    recovery::{JobRecord, Record, hot_switch},
    serving,
    volcano_job::{self, VolcanoJob},
};
use sirdar_cluster::{Cluster, Result, Scope, Store};
use sirdar_npu::PhysicalId;

use crate::{Listener, chips::slice_name, natural, notify};

/// The longest value that a label, and so a selector, may have.
const LONGEST_LABEL: usize = 63;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct JobRow {
    pub namespace: String,
    pub name: String,
    pub kind: String,
    pub uid: String,
    pub created: Option<Timestamp>,
    /// As its own kind says it, except that a job for which there is no room is `Waiting`.
    pub state: String,
    /// Why it waits, failed or restarts.
    pub message: String,
    pub queue: Option<String>,
    pub running: usize,
    pub wanted: usize,
    /// The chips that its pods hold, whole or in part.
    pub chips: usize,
    pub restarts: u32,
    /// To restarts, the one under way included.
    pub time_lost_s: f64,
    /// The latest restarts and hot switches, oldest first.
    pub history: Vec<RestartRow>,
    /// By rank.
    pub pods: Vec<Member>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Member {
    pub name: String,
    pub rank: Option<u32>,
    pub phase: String,
    pub node: Option<String>,
    /// What it was given. A pod that has finished holds these no longer.
    pub chips: Vec<PhysicalId>,
    pub slice: Option<String>,
    pub started: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct RestartRow {
    pub began: Timestamp,
    pub ended: Option<Timestamp>,
    pub time_lost_s: f64,
    pub what: String,
}

pub struct Jobs {
    ascend: Option<Store<AscendJob>>,
    volcano: Option<Store<VolcanoJob>>,
    groups: Store<PodGroup>,
    pods: Store<Pod>,
    records: Store<JobRecord>,
}

/// What a job's own object says of it.
struct Subject<'a> {
    meta: &'a Meta,
    owner: Owner,
    state: Option<String>,
    message: String,
    wanted: Option<i64>,
}

impl Jobs {
    pub async fn watch(cluster: &Cluster, scope: Scope) -> Result<Self> {
        let (ascend, volcano, groups, pods, records) = tokio::try_join!(
            cluster.watch_if_served(scope.clone()),
            cluster.watch_if_served(scope.clone()),
            cluster.watch_in(scope.clone()),
            cluster.watch_in(scope.clone()),
            cluster.watch_in(scope.clone().has_label(JobRecord::LABEL)),
        )?;
        Ok(Self { ascend, volcano, groups, pods, records })
    }

    /// As [`Self::watch`], for a caller that wants only the jobs of one name. If that is a single AscendJob or Volcano
    /// Job, the pods of no other are read.
    pub async fn watch_named(cluster: &Cluster, scope: Scope, name: &str) -> Result<Self> {
        let named = scope.clone().field("metadata.name", name);
        let (ascend, volcano) = tokio::try_join!(
            cluster.watch_if_served(named.clone()),
            cluster.watch_if_served(named)
        )?;
        let of_ascend = ascend.iter().flat_map(Store::<AscendJob>::list);
        let of_volcano = volcano.iter().flat_map(Store::<VolcanoJob>::list);
        let found: Vec<_> = (of_ascend.map(|job| (job.metadata.clone(), pod_label::JOB_NAME[0])))
            .chain(of_volcano.map(|job| (job.metadata.clone(), volcano_job::JOB_NAME)))
            .collect();
        let ([(job, label)], ..=LONGEST_LABEL) = (&found[..], name.len()) else {
            return Self::watch(cluster, scope).await;
        };
        let (groups, pods, records) = tokio::try_join!(
            cluster.watch_in(Scope::object(&PodGroup::key_for_job(job))),
            cluster.watch_in(scope.namespace(&job.namespace).label(label, name)),
            cluster.watch_in(Scope::object(&JobRecord::key(&job.namespace, &job.uid))),
        )?;
        Ok(Self { ascend, volcano, groups, pods, records })
    }

    pub fn on_change(&self, listener: Listener) {
        self.ascend.iter().for_each(|store| notify(store, &listener));
        self.volcano.iter().for_each(|store| notify(store, &listener));
        notify(&self.groups, &listener);
        notify(&self.pods, &listener);
        notify(&self.records, &listener);
    }

    /// By namespace and name.
    pub fn rows(&self, now: Timestamp) -> Vec<JobRow> {
        let ascend: Vec<_> = self.ascend.iter().flat_map(Store::list).collect();
        let volcano: Vec<_> = self.volcano.iter().flat_map(Store::list).collect();
        let (groups, pods) = (self.groups.list(), self.pods.list());
        let mut members = HashMap::<Key, Vec<Arc<Pod>>>::new();
        for pod in pods {
            members.entry(PodGroup::key_of(&pod.metadata)).or_default().push(pod);
        }
        let jobs = ascend
            .iter()
            .map(|job| Subject::ascend(job))
            .chain(volcano.iter().map(|job| Subject::volcano(job)));
        let mut rows: Vec<_> = jobs
            .map(|job| {
                let group = self.groups.owned_by(&job.owner.uid).pop();
                let pods = self.pods.owned_by(&job.owner.uid);
                self.row(job, group.as_deref(), &pods, now)
            })
            .collect();
        let listed: BTreeSet<_> = rows.iter().map(|row| row.uid.clone()).collect();
        for group in &groups {
            let job = Subject::group(group);
            // The instances of inference services have a view of their own.
            if !listed.contains(&job.owner.uid)
                && job.owner.api_version != serving::INSTANCE_SET.api_version()
            {
                let pods = members.remove(&group.metadata.key()).unwrap_or_default();
                rows.push(self.row(job, Some(group), &pods, now));
            }
        }
        rows.sort_by(|a, b| {
            (&a.namespace, natural(&a.name), &a.kind).cmp(&(
                &b.namespace,
                natural(&b.name),
                &b.kind,
            ))
        });
        rows
    }

    /// Where each rank of a job runs now, by rank; or else why it has no rank table.
    pub fn ranks(&self, job: &JobRow) -> std::result::Result<Vec<Placed>, String> {
        let pods =
            job.pods.iter().filter_map(|pod| self.pods.get(&Key::new(&job.namespace, &pod.name)));
        let is_backup = |pod: &Pod| {
            pod.metadata.annotations.get(hot_switch::POD_TYPE) == Some(hot_switch::BACKUP)
        };
        let pods: Vec<_> =
            pods.filter(|pod| !pod.metadata.is_terminating() && !is_backup(pod)).collect();
        let table = Table::new(pods.iter().map(Arc::as_ref));
        if let Some(flaw) = table.flaw() {
            return Err(flaw.to_string());
        }
        if table.is_empty() {
            return Err("none of its pods has chips".to_owned());
        }
        rank_table::read(&table.summary(true, None, &|_| String::new()).concat())
            .map_err(|bad| bad.to_string())
    }

    fn row(
        &self,
        job: Subject,
        group: Option<&PodGroup>,
        pods: &[Arc<Pod>],
        now: Timestamp,
    ) -> JobRow {
        let stored = self.records.get(&JobRecord::key(&job.meta.namespace, &job.owner.uid));
        JobRow::new(
            job,
            group,
            pods,
            stored.as_ref().map_or(&Record::default(), |stored| &stored.record),
            now,
        )
    }
}

impl<'a> Subject<'a> {
    fn ascend(job: &'a AscendJob) -> Self {
        let latest = job.status.latest();
        Self {
            meta: &job.metadata,
            owner: job.metadata.as_controller(AscendJob::KIND),
            state: latest.map(|condition| format!("{:?}", condition.state)),
            message: latest.map(|condition| condition.message.clone()).unwrap_or_default(),
            wanted: Some(
                job.spec
                    .replica_specs
                    .values()
                    .fold(0, |sum, role| role.replicas.unwrap_or(1).saturating_add(sum)),
            ),
        }
    }

    fn volcano(job: &'a VolcanoJob) -> Self {
        Self {
            meta: &job.metadata,
            owner: job.metadata.as_controller(VolcanoJob::KIND),
            state: job.status.state.phase.map(|phase| format!("{phase:?}")),
            message: job.status.state.message.clone(),
            wanted: Some(
                job.spec.tasks.iter().fold(0, |sum, task| task.replicas.saturating_add(sum)),
            ),
        }
    }

    /// A job that is known only by its PodGroup.
    fn group(group: &'a PodGroup) -> Self {
        let meta = &group.metadata;
        let owner =
            meta.controller().cloned().unwrap_or_else(|| meta.as_controller(group::POD_GROUP));
        Self {
            meta,
            owner,
            state: Some(format!("{:?}", group.status.phase)),
            message: String::new(),
            wanted: None,
        }
    }
}

impl JobRow {
    fn new(
        job: Subject,
        group: Option<&PodGroup>,
        pods: &[Arc<Pod>],
        record: &Record,
        now: Timestamp,
    ) -> Self {
        let running = pods.iter().filter(|pod| pod.status.phase == Phase::Running).count();
        let least = group.map_or(0, |group| group.spec.min_member as usize);
        let wanted = job.wanted.map_or(least.max(pods.len()), |wanted| wanted.max(0) as usize);
        // Statuses are written after the fact, so the pods themselves have the last word.
        let is_whole = running >= wanted && wanted > 0 && record.current().is_none();
        let live = group.filter(|group| group.status.phase != GroupPhase::Completed && !is_whole);
        let obstacle =
            live.and_then(PodGroup::unschedulable).map(|condition| condition.message.clone());
        let (state, message) = match job.state.as_deref() {
            Some("Restarting" | "Created" | "Pending" | "Inqueue") | None if is_whole => {
                ("Running", String::new())
            }
            _ if obstacle.is_some() && running == 0 && record.current().is_none() => {
                ("Waiting", job.message)
            }
            state => (state.unwrap_or("New"), job.message),
        };
        let mut members: Vec<_> = pods.iter().map(|pod| Member::new(pod)).collect();
        let held = pods.iter().zip(&members).filter(|(pod, _)| !pod.is_finished());
        let chips = held
            .flat_map(|(_, it)| it.chips.iter().map(|chip| (&it.node, chip)))
            .collect::<BTreeSet<_>>()
            .len();
        members.sort_by(|a, b| (a.rank, natural(&a.name)).cmp(&(b.rank, natural(&b.name))));
        Self {
            namespace: job.meta.namespace.clone(),
            name: job.owner.name,
            kind: job.owner.kind,
            uid: job.owner.uid,
            created: job.meta.creation_timestamp,
            state: state.to_owned(),
            message: record
                .verdict
                .as_ref()
                .map(ToString::to_string)
                .or(obstacle)
                .unwrap_or(message),
            queue: group.map(|group| group.queue().to_owned()),
            running,
            wanted,
            chips,
            restarts: record.count,
            time_lost_s: record.time_lost(now).as_secs_f64(),
            history: (record.restarts.iter())
                .map(|restart| RestartRow {
                    began: restart.began,
                    ended: restart.ended,
                    time_lost_s: restart.time_lost(now).as_secs_f64(),
                    what: restart.to_string(),
                })
                .collect(),
            pods: members,
        }
    }
}

impl Member {
    fn new(pod: &Pod) -> Self {
        let held = pod.node().and_then(|_| assignment::holdings(pod).ok()).unwrap_or_default();
        Self {
            name: pod.metadata.name.clone(),
            rank: assignment::rank(&pod.metadata),
            phase: if pod.metadata.is_terminating() {
                "Terminating".to_owned()
            } else {
                format!("{:?}", pod.status.phase)
            },
            node: pod.node().map(str::to_owned),
            chips: held.iter().map(|it| it.chip).collect(),
            slice: held.into_iter().find_map(|it| slice_name(it.part)),
            started: pod.status.start_time,
        }
    }
}
