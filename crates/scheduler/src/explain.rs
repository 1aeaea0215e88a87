//! Read-only answers from the scheduler's own code: why something waits, and how the queues stand.

use std::fmt;

use serde::Serialize;
use sirdar_api::{
    core::{Condition, Key, Kind, Owner, Pod, Resources},
    group::{GroupPhase, PodGroup, Queue, condition},
    vnpu,
};
use sirdar_cluster::{Cluster, Scope};
use sirdar_placement::{Decision, Explanation, Place};

use crate::{Options, mirror::Mirror, now, read, sources::Sources, status};

const NONE_WAITS: &str = "None of its pods waits for the scheduler";

#[derive(Clone, Debug)]
pub enum Subject {
    Pod(Key),
    /// A PodGroup, or what owns one: an AscendJob, a Volcano Job, a StatefulSet, a Deployment.
    Job(Key),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    #[default]
    Waiting,
    /// There is room for it now, so a running scheduler is about to bind it.
    Placeable,
    Scheduled,
    /// It names a scheduler that is not Sirdar.
    OtherScheduler,
}

/// Where a pod or a job stands with the scheduler.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Why {
    pub state: State,
    pub summary: String,
    /// The reason in its PodGroup's condition, such as `NotEnoughResources`.
    pub reason: Option<&'static str>,
    pub group: Option<String>,
    pub phase: Option<GroupPhase>,
    pub queue: Option<String>,
    /// From 1. Counting stops after 100.
    pub place_in_queue: Option<u32>,
    /// How many nodes fail for each reason, the commonest first.
    pub nodes: Vec<NodeCount>,
    pub nearest: Option<NearestMiss>,
    pub remedy: Option<String>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct NodeCount {
    pub nodes: u32,
    pub reason: String,
}

#[derive(Clone, Debug, Serialize)]
pub struct NearestMiss {
    pub node: String,
    pub lacks: String,
}

/// A queue, whether or not it was created.
#[derive(Clone, Debug, Serialize)]
pub struct QueueUse {
    pub name: String,
    pub parent: String,
    pub state: &'static str,
    pub weight: u32,
    pub capability: Resources,
    pub allocated: Resources,
    /// Its fair share, given what all queues want now.
    pub deserved: Resources,
    pub pending: u32,
    pub inqueue: u32,
    pub running: u32,
}

/// `None` if there is no such pod, or no PodGroup of such a job.
///
/// `options` must be the scheduler's. A user who may not read the whole cluster gets what the scheduler last wrote.
pub async fn explain(
    cluster: &Cluster,
    subject: Subject,
    options: &Options,
) -> anyhow::Result<Option<Why>> {
    let (group, pod) = match subject {
        Subject::Job(key) => (group_of_job(cluster, &key).await?, None),
        Subject::Pod(key) => {
            let Some(pod) = cluster.get::<Pod>(&key).await? else { return Ok(None) };
            if let Some(settled) = settled(&pod, options) {
                return Ok(Some(settled));
            }
            (Some(PodGroup::key_of(&pod.metadata)), Some(pod))
        }
    };
    let Some(group) = group else { return Ok(None) };
    match load(cluster, options).await {
        Ok(mut mirror) => Ok(Some(of_group(&mut mirror, &group, pod.as_ref()))),
        Err(error) if error.code() == Some(403) => {
            Ok(Some(as_recorded(cluster, &group, pod.as_ref()).await))
        }
        Err(error) => Err(error.into()),
    }
}

/// Every queue, by name.
pub async fn queues(cluster: &Cluster, options: &Options) -> anyhow::Result<Vec<QueueUse>> {
    let mut mirror = load(cluster, options).await?;
    // What is held is read before deciding, which would count pods that are not bound yet.
    let held = mirror.engine.queues();
    mirror.engine.decide(now());
    let row = |queue: sirdar_placement::QueueStatus| {
        let recorded = mirror.sources.queues.get(&Key::cluster_wide(&*queue.name));
        let spec = recorded.as_ref().map(|queue| queue.spec.clone()).unwrap_or_default();
        let held = held.iter().find(|before| before.name == queue.name).unwrap_or(&queue);
        QueueUse {
            name: queue.name.to_string(),
            parent: if spec.parent.is_empty() { Queue::ROOT.to_owned() } else { spec.parent },
            state: status::queue_state(recorded.as_deref(), &queue),
            weight: spec.weight.unwrap_or(1),
            capability: spec.capability,
            allocated: status::amounts(&held.allocated),
            deserved: status::amounts(&queue.deserved),
            pending: queue.pending,
            inqueue: queue.inqueue,
            running: queue.running,
        }
    };
    let below_root = mirror.engine.queues().into_iter().filter(|queue| *queue.name != *Queue::ROOT);
    let mut rows: Vec<_> = below_root.map(row).collect();
    rows.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(rows)
}

/// For each of these waiting pods, the nodes that could take it alone, as the cluster is now.
pub async fn feasible_nodes(cluster: &Cluster, pods: &[Key]) -> anyhow::Result<Vec<Vec<String>>> {
    let mirror = load(cluster, &Options::default()).await?;
    let nodes = |key| {
        let nodes =
            mirror.sources.pods.get(key).map(|pod| mirror.engine.feasible_nodes(&pod.metadata.uid));
        nodes.into_iter().flatten().map(|node| node.to_string()).collect()
    };
    Ok(pods.iter().map(nodes).collect())
}

impl Why {
    pub fn is_waiting(&self) -> bool {
        matches!(self.state, State::Waiting | State::Placeable)
    }

    fn waiting(self, why: Explanation) -> Self {
        Self {
            state: State::Waiting,
            summary: why.summary,
            reason: Some(status::reason(why.cause)),
            queue: why.place.as_ref().map(|place| place.queue.to_string()).or(self.queue),
            place_in_queue: why.place.map(|place| place.ahead + 1),
            nodes: why
                .nodes
                .into_iter()
                .map(|(reason, nodes)| NodeCount { nodes, reason })
                .collect(),
            nearest: why.nearest.map(|(node, lacks)| NearestMiss { node: node.to_string(), lacks }),
            remedy: Some(why.remedy),
            ..self
        }
    }
}

impl fmt::Display for Why {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Names and notes come from users, and must not steer a terminal.
        let plain = |text: &dyn fmt::Display| text.to_string().replace(char::is_control, " ");
        write!(f, "{}{}.", if self.is_waiting() { "Waiting: " } else { "" }, plain(&self.summary))?;
        let mut line =
            |label: &str, text: fmt::Arguments| write!(f, "\n  {label:<12} {}", plain(&text));
        if let Some((group, phase)) = self.group.as_ref().zip(self.phase) {
            line("Group", format_args!("{group} ({phase:?})"))?;
        }
        match (&self.queue, self.place_in_queue) {
            (Some(queue), Some(place)) if place > Place::FAR => {
                line("Queue", format_args!("{queue}, place over {}", Place::FAR))?
            }
            (Some(queue), Some(place)) => line("Queue", format_args!("{queue}, place {place}"))?,
            (Some(queue), None) => line("Queue", format_args!("{queue}"))?,
            (None, _) => {}
        }
        for (at, NodeCount { nodes, reason }) in self.nodes.iter().enumerate() {
            line(if at == 0 { "Nodes" } else { "" }, format_args!("{nodes} {reason}"))?;
        }
        if let Some(NearestMiss { node, lacks }) = &self.nearest {
            line("Nearest miss", format_args!("{node} {lacks}"))?;
        }
        self.warnings.iter().try_for_each(|warning| line("Warning", format_args!("{warning}")))?;
        self.remedy.iter().try_for_each(|remedy| line("To unblock", format_args!("{remedy}")))
    }
}

async fn load(cluster: &Cluster, options: &Options) -> sirdar_cluster::Result<Mirror> {
    let mut mirror = Mirror::new(Sources::open(cluster).await?, options.clone());
    mirror.apply(mirror.sources.snapshot());
    Ok(mirror)
}

/// The answer for a pod that does not wait for Sirdar.
fn settled(pod: &Pod, options: &Options) -> Option<Why> {
    let (state, summary) = match pod.node() {
        Some(node) => (State::Scheduled, format!("Bound to node {node}")),
        None if options.serves(pod) => return None,
        None => {
            (State::OtherScheduler, format!("It is left to scheduler {}", pod.spec.scheduler_name))
        }
    };
    let note = pod.metadata.annotations.get(vnpu::NOTE).into_iter().chain(said_of(pod));
    Some(Why { state, summary, warnings: note.map(str::to_owned).collect(), ..Why::default() })
}

fn said_of(pod: &Pod) -> Option<&str> {
    let said = Condition::find(&pod.status.conditions, condition::POD_SCHEDULED)?;
    Some(said.message.as_str()).filter(|message| !message.is_empty())
}

async fn as_recorded(cluster: &Cluster, group: &Key, pod: Option<&Pod>) -> Why {
    let group = cluster.get::<PodGroup>(group).await.ok().flatten();
    let said = group.as_ref().and_then(PodGroup::unschedulable).map(|said| said.message.as_str());
    let (state, summary) = match said.or(pod.and_then(said_of)) {
        Some(said) => (State::Waiting, said.trim_end_matches('.')),
        None if pod.is_some() => (State::Waiting, "the scheduler has not said why yet"),
        None => (State::Scheduled, NONE_WAITS),
    };
    Why {
        state,
        summary: summary.to_owned(),
        group: group.as_ref().map(|group| group.metadata.name.clone()),
        phase: group.as_ref().map(|group| group.status.phase),
        warnings: vec![
            "you may not read the whole cluster, so this is what the scheduler last wrote"
                .to_owned(),
        ],
        ..Why::default()
    }
}

/// Of a job's groups, the newest that waits, else the newest.
async fn group_of_job(cluster: &Cluster, job: &Key) -> sirdar_cluster::Result<Option<Key>> {
    let belongs = |group: &PodGroup| {
        // A Deployment names its ReplicaSets after itself and a hash.
        let of_deployment = |owner: &Owner| {
            owner.is(Kind::REPLICA_SET)
                && owner.name.rsplit_once('-').is_some_and(|(name, _)| name == job.name)
        };
        group.metadata.name == job.name
            || group
                .metadata
                .controller()
                .is_some_and(|owner| owner.name == job.name || of_deployment(owner))
    };
    let groups =
        cluster.list(&Scope::all().namespace(&job.namespace)).await?.into_iter().filter(belongs);
    let chosen = groups
        .max_by_key(|group| (group.unschedulable().is_some(), group.metadata.creation_timestamp));
    Ok(chosen.map(|group| group.metadata.key()))
}

fn of_group(mirror: &mut Mirror, key: &Key, pod: Option<&Pod>) -> Why {
    let (group, recorded) = (read::key(key), mirror.sources.groups.get(key));
    let placeable = mirror.engine.decide(now()).iter().any(|decision| match decision {
        Decision::Bind { group: placed, pods, .. } => {
            *placed == group
                && pod.is_none_or(|pod| pods.iter().any(|it| *it.pod.uid == *pod.metadata.uid))
        }
        _ => false,
    });
    let status = mirror.engine.status(&group).unwrap_or_default();
    let mut why = Why {
        group: Some(key.name.clone()),
        phase: Some(
            recorded.as_ref().map_or(status::phase(status.phase), |group| group.status.phase),
        ),
        queue: recorded.as_ref().map(|group| group.queue().to_owned()),
        warnings: status.warnings,
        ..Why::default()
    };
    // The scheduler knows more than can be read here: its flags, and the room that it keeps for others.
    // It cannot know the number of pods better, though: there, a difference only shows that it lags.
    let counts_pods = [condition::NOT_ENOUGH_TASKS, condition::NOT_ENOUGH_PODS_OF_TASK];
    let said = recorded.as_ref().and_then(|group| group.unschedulable());
    let said = said.filter(|said| !counts_pods.contains(&&*said.reason)).map(|said| &said.message);
    let differs = |said: &&String| {
        placeable || status.waiting.as_ref().is_some_and(|why| !said.starts_with(&why.summary))
    };
    why.warnings
        .extend(said.filter(differs).map(|said| format!("the scheduler last said: {said}")));
    match (placeable, status.waiting) {
        (true, _) => {
            let remedy = Some("check that `sirdar control` is running".to_owned());
            Why {
                state: State::Placeable,
                summary: "there is room for it now".to_owned(),
                remedy,
                ..why
            }
        }
        (false, Some(explanation)) => why.waiting(explanation),
        (false, None) => Why { state: State::Scheduled, summary: NONE_WAITS.to_owned(), ..why },
    }
}
