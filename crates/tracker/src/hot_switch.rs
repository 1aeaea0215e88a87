//! Leads the replacement of a sub-healthy pod while its job goes on training.
//!
//! Each step is stored on the PodGroup before anything follows from it. The marks on pods, which the job controller and
//! recovery act on, and the signals to the training agent are both derived from the stored step.

mod plan;

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
pub use plan::Report;
use plan::{Facts, Timeouts};
use serde_json::json;
use sirdar_api::{
    ascend_job::job_label,
    core::Pod,
    group::{POD_GROUP, PodGroup},
    job_summary::{
        MINDSPORE, PYTORCH,
        switch::{Agent, State, Step},
    },
    recovery::{SUB_HEALTHY_STRATEGY, SubHealthyStrategy},
};
use sirdar_cluster::{Outcome, Severity, WorkQueue, health::TroubleKind};

use crate::{
    Options,
    board::Board,
    jobs::{Job, Jobs, chips_of},
    metrics::Metrics,
    now_ms, until,
};

pub const IN_PROCESS_IS_OFF: &str = "recovery inside the training processes is off: after a fault, the pod or the job is rescheduled";
const WORKERS: usize = 4;

pub struct HotSwitch {
    jobs: Arc<Jobs>,
    board: Arc<Board>,
    queue: Arc<WorkQueue<String>>,
    timeouts: Timeouts,
    metrics: Metrics,
    /// How many agents of each job listen for signals. No switch begins that nobody would hear of.
    listeners: Mutex<HashMap<String, usize>>,
    /// Held from reading a state to storing the next.
    writing: tokio::sync::Mutex<()>,
}

/// Counts an agent as listening until it is dropped.
pub struct Listening {
    switch: Arc<HotSwitch>,
    job: String,
}

/// Why a job gets no hot switch, if it does not.
pub fn unavailable(group: &PodGroup) -> Option<&'static str> {
    let labels = &group.metadata.labels;
    if !is_asked_for(group) {
        return Some(IN_PROCESS_IS_OFF);
    }
    let can_migrate = labels
        .get(job_label::FRAMEWORK)
        .is_some_and(|framework| [PYTORCH, MINDSPORE].contains(&framework));
    (!can_migrate).then_some("a hot switch needs the label framework: pytorch or mindspore")
}

fn is_asked_for(group: &PodGroup) -> bool {
    SubHealthyStrategy::parse(group.metadata.labels.get(SUB_HEALTHY_STRATEGY))
        == SubHealthyStrategy::HotSwitch
}

impl HotSwitch {
    pub fn new(jobs: &Arc<Jobs>, board: &Arc<Board>, options: &Options, metrics: &Metrics) -> Self {
        Self {
            jobs: jobs.clone(),
            board: board.clone(),
            queue: jobs.changes(None),
            timeouts: Timeouts { backup: options.backup_timeout, report: options.report_timeout },
            metrics: metrics.clone(),
            listeners: Mutex::default(),
            writing: Default::default(),
        }
    }

    pub async fn run(&self) -> anyhow::Result<()> {
        let summaries = self.board.subscribe(|_| true);
        let follow_summaries = async {
            while let Ok(summary) = summaries.next().await {
                self.queue.add(summary.id.clone());
            }
            anyhow::bail!("hot switch fell behind the job summaries")
        };
        tokio::select! {
            ended = follow_summaries => ended,
            ended = WorkQueue::clone(&self.queue).run(WORKERS, |id| self.reconcile(id)) => ended,
        }
    }

    pub fn listen(self: &Arc<Self>, job: &str) -> Listening {
        *self.listeners.lock().entry(job.to_owned()).or_default() += 1;
        self.queue.add(job.to_owned());
        Listening { switch: self.clone(), job: job.to_owned() }
    }

    /// Notes how far the job's agent has introduced itself.
    pub async fn introduce(&self, id: &str, agent: Agent) -> sirdar_cluster::Result<()> {
        self.update(id, |state, _| Some(State { agent: agent.max(state.agent), ..state.clone() }))
            .await
            .map(drop)
    }

    /// Takes a report from the job's agent. Says whether the switch was at a step that it fits.
    pub async fn report(&self, id: &str, report: Report) -> sirdar_cluster::Result<bool> {
        Ok(self.update(id, |state, facts| plan::hear(state, report, facts)).await?.is_some())
    }

    async fn reconcile(&self, id: String) -> Outcome {
        let is_concerned = |group: Arc<PodGroup>| {
            is_asked_for(&group) || group.metadata.annotations.contains_key(State::ANNOTATION)
        };
        if !self.jobs.group(&id).is_some_and(is_concerned) {
            return Ok(None);
        }
        let mut obstacle = None;
        let advance = |state: &State, facts: &Facts| {
            let next = plan::advance(state, facts);
            obstacle = plan::obstacle(&next, facts);
            Some(next)
        };
        let Some((state, job)) = self.update(&id, advance).await? else { return Ok(None) };
        if let Some(why) = obstacle.filter(|_| is_asked_for(&job.group)) {
            self.jobs
                .cluster
                .event(POD_GROUP, &job.group.metadata, Severity::Warning, "HotSwitchWaits", &why)
                .await;
        }
        let Some(switch) = state.switch else { return Ok(None) };
        for (pod, mut metadata) in plan::marks(&switch, &job.pods) {
            metadata["uid"] = json!(pod.metadata.uid);
            self.jobs.pods.patch(&pod.metadata.key(), &json!({"metadata": metadata})).await?;
        }
        Ok(until(switch.deadline_ms, now_ms())
            .or((switch.step.is_waiting()).then_some(Default::default())))
    }

    /// Stores the state that `next` gives, if it gives one, and returns it with the job that it was given for.
    async fn update(
        &self,
        id: &str,
        next: impl FnOnce(&State, &Facts) -> Option<State>,
    ) -> sirdar_cluster::Result<Option<(State, Job)>> {
        let _writing = self.writing.lock().await;
        let Some(job) = self.jobs.get(id) else { return Ok(None) };
        let (group, summary) = (&job.group.metadata, self.board.get(id));
        let old = State::of(group);
        let new = {
            let is_sub_healthy = |pod: &Pod| self.is_sub_healthy(pod);
            let facts = Facts {
                pods: &job.pods,
                summary: summary.as_deref(),
                may_begin: unavailable(&job.group).is_none()
                    && self.listeners.lock().contains_key(id),
                is_sub_healthy: &is_sub_healthy,
                timeouts: self.timeouts,
                now_ms: now_ms(),
            };
            next(&old, &facts)
        };
        let Some(new) = new else { return Ok(None) };
        if new != old {
            let patch = json!({"metadata": {"uid": group.uid, "annotations": {State::ANNOTATION: new.to_json()}}});
            self.jobs.groups.patch(&group.key(), &patch).await?;
            self.tell(&job.group, &old, &new).await;
        }
        Ok(Some((new, job)))
    }

    fn is_sub_healthy(&self, pod: &Pod) -> bool {
        let health = pod
            .node()
            .map(|node| self.jobs.health.get(node))
            .filter(|health| health.is_sub_healthy());
        let trouble = health.and_then(|health| health.trouble(&chips_of(pod)));
        trouble.is_some_and(|trouble| trouble.kind == TroubleKind::SubHealthy)
    }

    /// Makes the beginning and the end of a switch an Event.
    async fn tell(&self, group: &PodGroup, old: &State, new: &State) {
        let step = |state: &State| {
            state.switch.as_ref().map(|switch| (switch.source.uid.clone(), switch.step.clone()))
        };
        let reached = new.switch.as_ref().filter(|_| step(old) != step(new));
        let (severity, reason, message) = match (reached, &new.disabled) {
            (_, Some(why)) if old.disabled.is_none() => {
                self.metrics.count_switch("failed");
                (
                    Severity::Warning,
                    "HotSwitchOff",
                    format!("This job gets no more hot switches: {why}"),
                )
            }
            (Some(switch), _) if switch.step == Step::AwaitBackup => (
                Severity::Normal,
                "HotSwitchBegun",
                format!("Pod {} is sub-healthy, and gets a backup", switch.source.name),
            ),
            (Some(switch), _) if switch.step == Step::Done => {
                self.metrics.count_switch("done");
                let backup = switch.backup.as_ref().map_or("", |backup| &backup.name);
                (
                    Severity::Normal,
                    "HotSwitchDone",
                    format!("Pod {backup} has taken over from {}", switch.source.name),
                )
            }
            _ => return,
        };
        self.jobs.cluster.event(POD_GROUP, &group.metadata, severity, reason, &message).await;
    }
}

impl Drop for Listening {
    fn drop(&mut self) {
        self.switch.listeners.lock().retain(|job, count| {
            *count -= usize::from(*job == self.job);
            *count > 0
        });
    }
}
