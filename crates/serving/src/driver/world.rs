//! The watches: what wakes a service, and how its snapshot is taken.

use std::{collections::HashSet, sync::Arc, time::Duration};

use parking_lot::Mutex;
use sirdar_api::{
    core::{ConfigMap, Key, Kind, Meta, Node, Object, Pod, Timestamp},
    group::POD_GROUP,
    recovery::Breaker,
    serving::{
        INFER_SERVICE, INFER_SERVICE_SET, INSTANCE_SET, InferService, InferServiceSet, InstanceSet,
        Status, names::label,
    },
};
use sirdar_cluster::{Cluster, Error, Result, Scope, WorkQueue};

use super::{
    Work,
    nodes::LostNodes,
    shelf::{Shelf, Writable},
};
use crate::{
    Options,
    set::Set,
    snapshot::{Snapshot, Watched},
};

pub struct World {
    pub cluster: Cluster,
    options: Options,
    queue: WorkQueue<Work>,
    sets: Shelf<InferServiceSet>,
    services: Shelf<InferService>,
    services_by_set: Shelf<InferService>,
    instance_sets: Shelf<InstanceSet>,
    /// Without PodGroups, if the cluster does not serve them.
    children: Vec<(Kind, Box<dyn ChildShelf>)>,
    pods: Shelf<Pod>,
    lost_nodes: Arc<Mutex<LostNodes>>,
}

type LostNodesChange<'a> = &'a dyn Fn(&mut LostNodes, Timestamp) -> bool;

trait ChildShelf: Writable {
    fn add_to(&self, snapshot: &mut Snapshot);
}

impl<const KIND: usize> ChildShelf for Shelf<Watched<KIND>> {
    fn add_to(&self, snapshot: &mut Snapshot) {
        let children = sort_out(self.group(&snapshot.key), &mut snapshot.deleted);
        snapshot
            .children
            .extend(children.iter().map(|child| (Watched::<KIND>::KIND, child.0.clone())));
    }
}

fn sort_out<T: Object>(group: Vec<(Arc<T>, bool)>, deleted: &mut HashSet<String>) -> Vec<Arc<T>> {
    deleted.extend(
        group.iter().filter(|(_, is_leaving)| *is_leaving).map(|(it, _)| it.meta().uid.clone()),
    );
    group.into_iter().map(|(object, _)| object).collect()
}

fn own_name(object: &Meta) -> Option<&str> {
    Some(&object.name)
}

fn service_of(object: &Meta) -> Option<&str> {
    object.labels.get(label::SERVICE)
}

fn wake(queue: &WorkQueue<Work>, work: fn(Key) -> Work) -> impl Fn(Key) + Send + use<> {
    let queue = queue.clone();
    move |key| queue.add(work(key))
}

async fn children<const KIND: usize>(
    cluster: &Cluster,
    queue: &WorkQueue<Work>,
) -> Result<(Kind, Box<dyn ChildShelf>)> {
    let store = cluster.watch_in::<Watched<KIND>>(Scope::all().has_label(label::SERVICE)).await?;
    Ok((Watched::<KIND>::KIND, Box::new(Shelf::new(store, service_of, wake(queue, Work::Service)))))
}

impl World {
    pub async fn watch(
        cluster: &Cluster,
        queue: &WorkQueue<Work>,
        options: Options,
    ) -> Result<Self> {
        let (sets, services, instance_sets, pods, nodes, breaker) = tokio::try_join!(
            cluster.watch::<InferServiceSet>(),
            cluster.watch::<InferService>(),
            cluster.watch::<InstanceSet>(),
            cluster.watch::<Pod>(),
            cluster.watch::<Node>(),
            cluster.watch_in::<ConfigMap>(Scope::object(&Breaker::key())),
        )?;
        let mut shelves = Vec::from(
            tokio::try_join!(
                children::<0>(cluster, queue),
                children::<1>(cluster, queue),
                children::<2>(cluster, queue),
                children::<3>(cluster, queue),
                children::<4>(cluster, queue),
            )
            .map(<[_; 5]>::from)?,
        );
        match children::<5>(cluster, queue).await {
            Err(Error::NotServed(_)) => {}
            pod_groups => shelves.push(pod_groups?),
        }

        let world = Self {
            cluster: cluster.clone(),
            options,
            queue: queue.clone(),
            sets: Shelf::new(sets, own_name, wake(queue, Work::Set)),
            services: Shelf::new(services.clone(), own_name, wake(queue, Work::Service)),
            services_by_set: Shelf::new(
                services,
                |it| it.labels.get(label::SET),
                wake(queue, Work::Set),
            ),
            // Those without the label form a nameless service, where they are told that they lack it.
            instance_sets: Shelf::new(
                instance_sets,
                |it| service_of(it).or(Some("")),
                wake(queue, Work::Service),
            ),
            children: shelves,
            pods: Shelf::new(pods, service_of, wake(queue, Work::Service)),
            lost_nodes: Arc::default(),
        };
        let update = world.lost_nodes_updater();
        nodes.on_change(move |old, new| {
            update(&|lost, now| lost.observe(old.map(|it| &**it), new.map(|it| &**it), now));
        });
        let update = world.lost_nodes_updater();
        breaker.on_change(move |_, map| {
            let is_open = Breaker::read(map.map(|it| &**it)).is_open();
            update(&|lost, now| lost.set_breaker(is_open, now));
        });
        Ok(world)
    }

    /// Makes a change to the lost nodes and, if that says so, wakes the services that have pods on any.
    fn lost_nodes_updater(&self) -> impl Fn(LostNodesChange) + Send + use<> {
        let (lost_nodes, wake) =
            (Arc::downgrade(&self.lost_nodes), wake(&self.queue, Work::Service));
        let pods = self.pods.finder();
        move |change| {
            let Some(lost_nodes) = lost_nodes.upgrade() else { return };
            let mut lost_nodes = lost_nodes.lock();
            if change(&mut lost_nodes, Timestamp::now()) {
                let is_stranded =
                    |pod: &Pod| pod.node().and_then(|node| lost_nodes.since(node)).is_some();
                pods.having(&is_stranded).into_iter().for_each(&wake);
            }
        }
    }

    pub fn revisit_after(&self, service: Key, delay: Duration) {
        self.queue.add_after(Work::Service(service), delay);
    }

    /// `None` once the set is being deleted.
    pub fn set(&self, key: &Key) -> Option<Set> {
        let (set, _) = self.sets.group(key).into_iter().find(|(_, is_leaving)| !is_leaving)?;
        Some(Set {
            set,
            services: self.services_by_set.group(key),
            has_pod_groups: self.shelf(POD_GROUP).is_ok(),
        })
    }

    pub fn snapshot(&self, key: &Key, rejected: Option<String>) -> Snapshot {
        let mut deleted = HashSet::new();
        let mut snapshot = Snapshot {
            key: key.clone(),
            now: Timestamp::now(),
            service: sort_out(self.services.group(key), &mut deleted).pop(),
            instance_sets: sort_out(self.instance_sets.group(key), &mut deleted),
            pods: sort_out(self.pods.group(key), &mut deleted),
            deleted,
            node_lost_after: self.options.node_lost_after,
            has_pod_groups: self.shelf(POD_GROUP).is_ok(),
            rejected,
            ..Snapshot::default()
        };
        self.children.iter().for_each(|(_, shelf)| shelf.add_to(&mut snapshot));
        let lost_nodes = self.lost_nodes.lock();
        let nodes = snapshot.pods.iter().filter_map(|pod| pod.node());
        snapshot.lost_nodes = nodes
            .filter_map(|node| lost_nodes.since(node).map(|since| (node.to_owned(), since)))
            .collect();
        snapshot
    }

    pub fn shelf(&self, kind: Kind) -> Result<&dyn Writable> {
        Ok(match kind {
            INFER_SERVICE_SET => &self.sets,
            INFER_SERVICE => &self.services,
            INSTANCE_SET => &self.instance_sets,
            Kind::POD => &self.pods,
            _ => {
                &*self
                    .children
                    .iter()
                    .find(|(held, _)| *held == kind)
                    .ok_or(Error::NotServed(kind))?
                    .1
            }
        })
    }

    /// Calls `read` with the metadata and status of a set, service or InstanceSet.
    pub fn with_status<R>(
        &self,
        kind: Kind,
        key: &Key,
        read: impl FnOnce(&Meta, &Status) -> R,
    ) -> Option<R> {
        match kind {
            INFER_SERVICE_SET => self.sets.store.get(key).map(|it| read(&it.metadata, &it.status)),
            INFER_SERVICE => self.services.store.get(key).map(|it| read(&it.metadata, &it.status)),
            _ => self.instance_sets.store.get(key).map(|it| read(&it.metadata, &it.status)),
        }
    }
}
