//! Writes the status of PodGroups, waiting pods and queues, without ever holding up a Binding.
//!
//! There are three lanes. What others wait for is written at once. Ordinary status waits for a burst of Bindings to
//! end. A change of wording is written at a trickle, since thousands of groups can change theirs together.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use sirdar_api::{
    core::{Key, Kind, Timestamp, wire_time},
    group::{self, PodGroup},
};
use sirdar_cluster::{Client, Deletion, Outcome, Severity, WorkQueue};
use sirdar_placement::{Cause, Explanation, GroupStatus, Phase, PodRef, QueueStatus};
use tokio::{sync::watch, time::Instant};

use crate::{mirror::Record, read::group::Automatic, sources::Sources, status};

/// How long the changes of a group gather before they are written.
const GATHER: Duration = Duration::from_millis(100);
/// How long a gang may lack pods, as it does while they are being created, before they are marked as unschedulable.
const CREATION: Duration = Duration::from_secs(3);
/// With more Bindings than this to go, status waits; but no longer than [`LONGEST_BURST`].
const BURST: usize = 16;
const LONGEST_BURST: Duration = Duration::from_secs(10);
/// The pause after each change of wording.
const TRICKLE: Duration = Duration::from_millis(25);
/// The pods that are written before the next group has its turn.
const PODS_PER_TURN: usize = 16;

/// Clones share it.
#[derive(Clone)]
pub struct Reporter(Arc<Shared>);

struct Shared {
    client: Client,
    sources: Sources,
    groups: Mutex<HashMap<Key, Wanted>>,
    queues: Mutex<Vec<QueueStatus>>,
    /// When the present burst of Bindings began.
    burst: watch::Sender<Option<Instant>>,
    urgent: WorkQueue<Task>,
    ordinary: WorkQueue<Task>,
    wording: WorkQueue<Key>,
}

#[derive(Clone, Default)]
struct Wanted {
    /// The status, and when it last changed.
    status: Option<(Arc<GroupStatus>, Instant)>,
    record: Arc<Record>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Task {
    Group(Key),
    Queues,
    Release { pod: Key, uid: String },
}

impl Reporter {
    pub fn new(client: &Client, sources: Sources) -> Self {
        Self(Arc::new(Shared {
            client: client.clone(),
            sources,
            groups: Mutex::default(),
            queues: Mutex::default(),
            burst: watch::Sender::new(None),
            urgent: WorkQueue::new(),
            ordinary: WorkQueue::new(),
            wording: WorkQueue::new(),
        }))
    }

    pub async fn run(self) -> anyhow::Result<()> {
        let shared = &*self.0;
        let urgent = shared.urgent.clone().run(16, |task| shared.work(task));
        let ordinary = shared.ordinary.clone().run(8, async |task| {
            shared.let_bindings_pass().await;
            shared.work(task).await
        });
        let wording = shared.wording.clone().run(1, async |key| {
            shared.let_bindings_pass().await;
            shared.sync_group(&key, true).await
        });
        tokio::try_join!(urgent, ordinary, wording).map(drop)
    }

    pub fn set_status(&self, key: Key, status: GroupStatus) {
        // Job controllers create no pods until they see the admission.
        let is_awaited = status.phase == Phase::Inqueue
            && status.waiting.as_ref().is_none_or(lacks_pods)
            && self.0.sources.groups.get(&key).is_some_and(|group| !group.is_admitted())
            && (status.waiting.is_some() || status.pending.is_empty());
        self.0.groups.lock().entry(key.clone()).or_default().status =
            Some((Arc::new(status), Instant::now()));
        if is_awaited {
            self.0.urgent.add(Task::Group(key));
        } else {
            self.0.ordinary.add_after(Task::Group(key), GATHER);
        }
    }

    /// `None` forgets the group.
    pub fn set_record(&self, key: Key, record: Option<Record>) {
        let Some(record) = record else { return drop(self.0.groups.lock().remove(&key)) };
        self.0.groups.lock().entry(key.clone()).or_default().record = Arc::new(record);
        self.0.ordinary.add(Task::Group(key));
    }

    pub fn set_queues(&self, queues: Vec<QueueStatus>) {
        *self.0.queues.lock() = queues;
        self.0.ordinary.add(Task::Queues);
    }

    /// Deletes a bound pod of a gang that could not be completed.
    pub fn release(&self, pod: &PodRef) {
        self.0.urgent.add(Task::Release {
            pod: Key::new(&*pod.namespace, &*pod.name),
            uid: pod.uid.to_string(),
        });
    }

    /// Says how many Bindings have yet to end.
    pub fn set_backlog(&self, bindings: usize) {
        let in_burst = self.0.burst.borrow().is_some();
        if (in_burst && bindings == 0) || (!in_burst && bindings > BURST) {
            self.0.burst.send_replace((!in_burst).then(Instant::now));
        }
    }
}

impl Shared {
    async fn let_bindings_pass(&self) {
        let mut burst = self.burst.subscribe();
        let began = *burst.borrow_and_update();
        if let Some(began) = began {
            // Whether the burst ended or outlasted its time, the write goes ahead.
            let _ = tokio::time::timeout_at(began + LONGEST_BURST, burst.changed()).await;
        }
    }

    async fn work(&self, task: Task) -> Outcome {
        match task {
            Task::Group(key) => return self.sync_group(&key, false).await,
            Task::Queues => {
                let queues = self.queues.lock().clone();
                for wanted in queues {
                    let key = Key::cluster_wide(&*wanted.name);
                    if let Some(patch) = self
                        .sources
                        .queues
                        .get(&key)
                        .and_then(|it| status::queue_patch(&it, &wanted))
                    {
                        self.sources.queues.patch_status(&key, &patch).await?;
                    }
                }
            }
            Task::Release { pod, uid } => {
                if let Some(pod) = self.sources.pods.get(&pod).filter(|pod| pod.metadata.uid == uid)
                {
                    self.sources.pods.delete(&pod, Deletion::Graceful).await?;
                    let message = "deleted, because the rest of its gang could not be bound";
                    self.client
                        .event(Kind::POD, &pod.metadata, Severity::Warning, "GangReleased", message)
                        .await;
                }
            }
        }
        Ok(None)
    }

    /// Writes a group and its waiting pods. Changes of wording alone are made only with `reword`.
    async fn sync_group(&self, key: &Key, reword: bool) -> Outcome {
        let Some(Wanted { status: Some((wanted, changed)), record }) =
            self.groups.lock().get(key).cloned()
        else {
            return Ok(None);
        };
        let now = wire_time(Timestamp::now());
        let is_forming = |why: &Explanation| lacks_pods(why) || why.cause == Cause::NoGroup;
        let patience = CREATION
            .checked_sub(changed.elapsed())
            .filter(|_| wanted.waiting.as_ref().is_some_and(is_forming));
        let groups = &self.sources.groups;
        match (groups.get(key), &record.automatic) {
            (Some(recorded), _) if self.is_abandoned(&recorded) => {
                groups.delete(&recorded, Deletion::Graceful).await?
            }
            (Some(recorded), _) => {
                if let Some(write) = status::group_patch(&recorded, &wanted, &record, now)
                    && !(write.is_cosmetic && patience.is_some())
                    && self.is_due(key, &write, reword).await
                {
                    let written = groups.patch(key, &write.patch).await?;
                    self.warn(&written, &wanted).await;
                }
            }
            (None, Some(automatic)) if self.has_live_pods(key, automatic) => {
                let group =
                    status::new_group(key, automatic, &wanted, record.homes.as_deref(), now);
                let written = groups.create(&key.namespace, &group).await?;
                self.warn(&written, &wanted).await;
            }
            (None, _) => {}
        }
        let (Some(why), None) = (&wanted.waiting, patience) else { return Ok(patience) };
        let mut written = 0;
        for pod in wanted.pending.iter().filter_map(|pod| self.sources.pod(pod)) {
            let Some(write) = status::pod_patch(&pod, why, now) else { continue };
            if written == PODS_PER_TURN {
                return Ok(Some(Duration::ZERO));
            }
            if self.is_due(key, &write, reword).await {
                self.sources.pods.merge_status(&pod.metadata.key(), &write.patch).await?;
                written += 1;
            }
        }
        Ok(None)
    }

    /// Whether to make this write now. One that only rewords is left to its own lane, and paced there.
    async fn is_due(&self, group: &Key, write: &status::Write, reword: bool) -> bool {
        match (write.is_cosmetic, reword) {
            (true, true) => tokio::time::sleep(TRICKLE).await,
            (true, false) => self.wording.add(group.clone()),
            (false, _) => {}
        }
        !write.is_cosmetic || reword
    }

    async fn warn(&self, group: &PodGroup, status: &GroupStatus) {
        let invalid = status.waiting.iter().filter(|why| why.cause == Cause::Invalid);
        let invalid = invalid.map(|why| (group::condition::VALIDATE_FAILED, &why.summary));
        let warnings: Vec<_> = invalid
            .chain(status.warnings.iter().map(|text| ("ConflictingSettings", text)))
            .collect();
        for (reason, message) in warnings {
            self.client
                .event(group::POD_GROUP, &group.metadata, Severity::Warning, reason, message)
                .await;
        }
    }

    /// Whether this is the automatic group of a ReplicaSet that was scaled to nothing, as each rollout leaves one.
    fn is_abandoned(&self, group: &PodGroup) -> bool {
        let meta = &group.metadata;
        let owner = meta.controller().filter(|owner| {
            owner.is(Kind::REPLICA_SET) && meta.labels.contains_key(group::AUTOMATIC)
        });
        owner.is_some_and(|owner| {
            let set = self.sources.replica_sets.get(&Key::new(&meta.namespace, &owner.name));
            set.is_some_and(|set| set.spec.replicas == 0)
                && self.sources.pods.owned_by(&owner.uid).is_empty()
        })
    }

    /// A group that is made for pods on their way out would only have to be collected again.
    fn has_live_pods(&self, key: &Key, automatic: &Automatic) -> bool {
        let (pods, owner) = (&self.sources.pods, &automatic.owner);
        let own = pods
            .get(&Key::new(&key.namespace, &owner.name))
            .filter(|pod| pod.metadata.uid == owner.uid);
        own.into_iter().chain(pods.owned_by(&owner.uid)).any(|pod| !pod.metadata.is_terminating())
    }
}

fn lacks_pods(why: &Explanation) -> bool {
    matches!(why.cause, Cause::Members | Cause::RoleMembers)
}
