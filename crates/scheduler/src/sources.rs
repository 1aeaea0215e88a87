//! Everything that the scheduler watches.

use std::{sync::Arc, time::Duration};

use sirdar_api::{
    core::{
        Budget, ConfigMap, Key, Meta, Namespace, Node, Object, PersistentVolume, Pod,
        PriorityClass, ReplicaSet, StatefulSet, VolumeClaim,
    },
    group::{PodGroup, Queue},
    vnpu::templates,
};
use sirdar_cluster::{Cluster, Result, Scope, Store, health::Health};
use sirdar_placement::PodRef;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

#[derive(Clone)]
pub struct Sources {
    pub pods: Store<Pod>,
    pub nodes: Store<Node>,
    pub health: Health,
    pub groups: Store<PodGroup>,
    pub queues: Store<Queue>,
    pub replica_sets: Store<ReplicaSet>,
    pub stateful_sets: Store<StatefulSet>,
    pub priorities: Store<PriorityClass>,
    pub budgets: Store<Budget>,
    pub namespaces: Store<Namespace>,
    pub claims: Store<VolumeClaim>,
    pub volumes: Store<PersistentVolume>,
    pub templates: Store<ConfigMap>,
}

/// Something that the mirror must look at again.
pub enum Change {
    Pod {
        old: Option<Arc<Pod>>,
        new: Option<Arc<Pod>>,
    },
    Node(String),
    /// A PodGroup, or the owner of an automatic one.
    Group(Key),
    Queue(Key),
    Budget(Key),
    Namespace(Key),
    Priorities,
    Volumes,
    /// Every version counts, since the last good one stays in force.
    Templates(Option<Arc<ConfigMap>>),
}

impl Sources {
    pub async fn open(cluster: &Cluster) -> Result<Self> {
        let (groups, queues, pods, nodes, health) = tokio::try_join!(
            cluster.watch(),
            cluster.watch(),
            cluster.watch(),
            cluster.watch(),
            cluster.health()
        )?;
        Ok(Self {
            pods,
            nodes,
            health,
            groups,
            queues,
            replica_sets: cluster.watch().await?,
            stateful_sets: cluster.watch().await?,
            priorities: cluster.watch().await?,
            budgets: cluster.watch().await?,
            namespaces: cluster.watch().await?,
            claims: cluster.watch().await?,
            volumes: cluster.watch().await?,
            templates: cluster.watch_in(Scope::object(&templates::config_map())).await?,
        })
    }

    /// Everything that exists. Unlike [`Self::subscribe`], this leaves no listener behind.
    pub fn snapshot(&self) -> Vec<Change> {
        fn keys<T: Object>(store: &Store<T>) -> impl Iterator<Item = Key> {
            store.list().into_iter().map(|object| object.meta().key())
        }
        std::iter::once(Change::Templates(self.templates.get(&templates::config_map())))
            .chain(keys(&self.namespaces).map(Change::Namespace))
            .chain(keys(&self.queues).map(Change::Queue))
            .chain(keys(&self.budgets).map(Change::Budget))
            .chain(keys(&self.nodes).map(|key| Change::Node(key.name)))
            .chain(keys(&self.groups).map(Change::Group))
            .chain(
                self.pods.list().into_iter().map(|pod| Change::Pod { old: None, new: Some(pod) }),
            )
            .collect()
    }

    /// Everything that exists, at once, and then every change.
    pub fn subscribe(&self) -> UnboundedReceiver<Change> {
        let (sender, receiver) = unbounded_channel();
        let of_owner =
            |owner: &Meta| Change::Group(PodGroup::automatic_key(&owner.namespace, &owner.uid));
        let templates = sender.clone();
        self.templates
            .on_change(move |_, new| drop(templates.send(Change::Templates(new.cloned()))));
        forward(&self.namespaces, &sender, |meta| Change::Namespace(meta.key()));
        forward(&self.queues, &sender, |meta| Change::Queue(meta.key()));
        forward(&self.budgets, &sender, |meta| Change::Budget(meta.key()));
        forward(&self.priorities, &sender, |_| Change::Priorities);
        forward(&self.claims, &sender, |_| Change::Volumes);
        forward(&self.volumes, &sender, |_| Change::Volumes);
        forward(&self.nodes, &sender, |meta| Change::Node(meta.name.clone()));
        forward(&self.groups, &sender, |meta| Change::Group(meta.key()));
        forward(&self.replica_sets, &sender, of_owner);
        forward(&self.stateful_sets, &sender, of_owner);
        let reports = sender.clone();
        self.health.on_report(move |node| drop(reports.send(Change::Node(node.to_owned()))));
        self.pods.on_change(move |old, new| {
            drop(sender.send(Change::Pod { old: old.cloned(), new: new.cloned() }))
        });
        receiver
    }

    /// Waits until the pod cache shows the last Bindings of the previous leader, whose chips would otherwise look free.
    pub async fn catch_up(&self, cluster: &Cluster) {
        const PAUSE: Duration = Duration::from_millis(20);
        let not_started = Scope::all().field("status.phase", "Pending");
        loop {
            match cluster.list::<Pod>(&not_started).await {
                Ok(mut missing) => {
                    // A pod that is deleted meanwhile never shows, so the list is made again after a while.
                    for _ in 0..100 {
                        missing.retain(|pod| pod.node().is_some() && !self.has_seen(&pod.metadata));
                        if missing.is_empty() {
                            return;
                        }
                        tokio::time::sleep(PAUSE).await;
                    }
                }
                Err(error) => {
                    tracing::warn!("not scheduling yet: {error}");
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
            }
        }
    }

    /// The very pod that the engine means, if it still exists.
    pub fn pod(&self, pod: &PodRef) -> Option<Arc<Pod>> {
        self.pods
            .get(&Key::new(&*pod.namespace, &*pod.name))
            .filter(|found| found.metadata.uid == *pod.uid)
    }

    fn has_seen(&self, pod: &Meta) -> bool {
        self.pods
            .get(&pod.key())
            .is_some_and(|cached| cached.metadata.resource_version >= pod.resource_version)
    }
}

fn forward<T: Object>(
    store: &Store<T>,
    sender: &UnboundedSender<Change>,
    change: fn(&Meta) -> Change,
) {
    let sender = sender.clone();
    store.on_change(move |old, new| {
        if let Some(object) = new.or(old) {
            // The receiver is gone once the scheduler has stopped.
            drop(sender.send(change(object.meta())));
        }
    });
}
