//! The jobs of the cluster as its watches show them, and word of which have changed.

use std::{
    collections::HashMap,
    net::IpAddr,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use sirdar_api::{
    assignment,
    core::{Key, Kind, Meta, Node, Pod},
    group::{PodGroup, steering},
    job_summary::NODE_SERIAL,
    rank_table,
};
use sirdar_cluster::{Cluster, Store, WorkQueue, health::Health};
use sirdar_npu::PhysicalId;

use crate::pod_index::{PodIndex, job_of};

pub struct Jobs {
    pub cluster: Cluster,
    pub groups: Store<PodGroup>,
    pub pods: Store<Pod>,
    pub nodes: Store<Node>,
    pub health: Health,
    index: Arc<Mutex<PodIndex>>,
    changed: WorkQueue<String>,
    /// By the job that they follow, or under `None` if they follow all.
    followers: Mutex<HashMap<Option<String>, Vec<Follower>>>,
}

type Follower = Weak<WorkQueue<String>>;

/// A job that has a PodGroup, with its pods.
pub struct Job {
    pub group: Arc<PodGroup>,
    pub pods: Vec<Arc<Pod>>,
}

impl Jobs {
    pub async fn watch(cluster: &Cluster) -> sirdar_cluster::Result<Self> {
        let (groups, pods, nodes, health) =
            tokio::try_join!(cluster.watch(), cluster.watch(), cluster.watch(), cluster.health())?;
        let (index, changed, followers) = Default::default();
        Ok(Self {
            cluster: cluster.clone(),
            groups,
            pods,
            nodes,
            health,
            index,
            changed,
            followers,
        })
    }

    /// The PodGroup of a job that is tracked. Of several the oldest counts, so that nobody can claim another's job.
    pub fn group(&self, id: &str) -> Option<Arc<PodGroup>> {
        let group = self
            .groups
            .owned_by(id)
            .into_iter()
            .min_by_key(|group| group.metadata.creation_timestamp)?;
        let shares_chips =
            |it: &Meta| it.annotations.get(steering::POLICY) == Some(steering::SOFT_SHARE_POLICY);
        let owner = group.metadata.controller().filter(|owner| owner.is(Kind::POD));
        let owner = owner
            .and_then(|owner| self.pods.get(&Key::new(&group.metadata.namespace, &owner.name)));
        (!shares_chips(&group.metadata) && !owner.is_some_and(|pod| shares_chips(&pod.metadata)))
            .then_some(group)
    }

    /// The pods of the job with this id, namespace and name.
    pub fn pods_of(&self, id: &str, job: &Key) -> Vec<Arc<Pod>> {
        let mut pods = self.pods.owned_by(id);
        pods.retain(|pod| pod.metadata.namespace == job.namespace);
        pods.extend(self.pods.get(job).filter(|pod| pod.metadata.uid == id));
        pods
    }

    pub fn get(&self, id: &str) -> Option<Job> {
        let group = self.group(id)?;
        Some(Job { pods: self.pods_of(id, &job_key(&group)), group })
    }

    /// The ids of all jobs that have a PodGroup.
    pub fn ids(&self) -> Vec<String> {
        self.groups
            .list()
            .iter()
            .filter_map(|group| Some(group.metadata.controller()?.uid.clone()))
            .collect()
    }

    pub fn pods_at(&self, address: IpAddr) -> Vec<Arc<Pod>> {
        let keys = self.index.lock().pods_at(address).to_vec();
        keys.iter().filter_map(|key| self.pods.get(key)).collect()
    }

    pub fn node(&self, name: &str) -> Option<Arc<Node>> {
        self.nodes.get(&Key::cluster_wide(name))
    }

    /// A node's serial number; empty if it has none.
    pub fn serial(&self, node: &str) -> String {
        self.node(node).as_deref().and_then(serial).unwrap_or_default().to_owned()
    }

    /// A queue that gets the id of a job, or of any job, whenever it or the hardware under it has changed.
    pub fn changes(&self, job: Option<&str>) -> Arc<WorkQueue<String>> {
        let queue = Arc::new(WorkQueue::new());
        let mut followers = self.followers.lock();
        followers.retain(|_, queues| {
            queues.retain(|queue| queue.strong_count() > 0);
            !queues.is_empty()
        });
        followers.entry(job.map(str::to_owned)).or_default().push(Arc::downgrade(&queue));
        queue
    }

    /// Notes every job as changed, and from then on each that does change.
    pub fn follow(&self) {
        let changed = self.changed.clone();
        self.groups.on_change(move |old, new| {
            // The scheduler's notes on its progress bear on nothing here.
            if old.zip(new).is_none_or(|(old, new)| !same_but_for_status(old, new)) {
                let owners =
                    old.into_iter().chain(new).filter_map(|group| group.metadata.controller());
                owners.for_each(|owner| changed.add(owner.uid.clone()));
            }
        });
        let (index, changed) = (self.index.clone(), self.changed.clone());
        self.pods.on_change(move |old, new| {
            let note = |old: Option<&Pod>, new: Option<&Pod>| {
                let Some(job) = new.or(old).map(job_of) else { return };
                let pause = index.lock().change(job, old, new);
                if pause.is_zero() {
                    changed.add(job.to_owned())
                } else {
                    changed.add_after(job.to_owned(), pause)
                }
            };
            let (old, new) = (old.map(Arc::as_ref), new.map(Arc::as_ref));
            if old.map(job_of) == new.map(job_of) {
                note(old, new);
            } else {
                note(old, None);
                note(None, new);
            }
        });
        let (index, changed) = (self.index.clone(), self.changed.clone());
        let touch =
            move |node: &str| index.lock().jobs_on(node).for_each(|job| changed.add(job.clone()));
        let touch_too = touch.clone();
        self.health.on_change(move |node, _, _| touch_too(node));
        self.nodes.on_change(move |old, new| {
            if let Some((old, new)) = old.zip(new)
                && (serial(old), old.ip()) != (serial(new), new.ip())
            {
                touch(&new.metadata.name);
            }
        });
    }

    /// Passes changes on to the queues of [`Self::changes`], for ever.
    pub async fn announce(&self) -> anyhow::Result<()> {
        loop {
            for id in self.changed.drain().await {
                let followers = self.followers.lock();
                let queues = [None, Some(id.clone())]
                    .into_iter()
                    .filter_map(|job| followers.get(&job))
                    .flatten();
                queues.filter_map(Weak::upgrade).for_each(|queue| queue.add(id.clone()));
            }
        }
    }
}

/// The namespace and name of the job that owns a PodGroup.
pub fn job_key(group: &PodGroup) -> Key {
    Key::new(&group.metadata.namespace, group.metadata.controller().map_or("", |owner| &owner.name))
}

pub fn serial(node: &Node) -> Option<&str> {
    node.metadata.annotations.get(NODE_SERIAL)
}

/// The chips of a pod, by its assignment or else by its device annotation.
pub fn chips_of(pod: &Pod) -> Vec<PhysicalId> {
    match assignment::holdings(pod) {
        Ok(held) if !held.is_empty() => held.into_iter().map(|holding| holding.chip).collect(),
        _ => {
            (rank_table::allocation(pod).ok().flatten().into_iter().flat_map(|given| given.devices))
                .filter_map(|device| device.device_id.parse().ok())
                .collect()
        }
    }
}

/// A PodGroup has no status subresource, so its generation rises with its status too.
fn same_but_for_status(old: &PodGroup, new: &PodGroup) -> bool {
    old.spec == new.spec
        && Meta { generation: new.metadata.generation, ..old.metadata.clone() } == new.metadata
}
