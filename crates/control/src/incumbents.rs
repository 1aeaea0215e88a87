//! Keeps a part passive while the service that it replaces is running.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use sirdar_api::{
    core::{Key, Pod},
    incumbent::Incumbent,
};
use sirdar_cluster::Cluster;
use tokio::sync::watch;

use crate::PartName;

impl PartName {
    /// The services whose work this part would do a second time.
    pub fn replaces(self) -> &'static [Incumbent] {
        match self {
            // MindCluster reschedules after faults from inside Volcano's scheduler.
            Self::Scheduler | Self::Recovery => &[Incumbent::VolcanoScheduler],
            Self::Jobs => &[Incumbent::AscendOperator, Incumbent::VolcanoController],
            Self::Tracker => &[Incumbent::Clusterd],
            Self::Serving => &[Incumbent::InferOperator],
        }
    }
}

/// The running pods of such services.
#[derive(Clone)]
pub struct Incumbents(watch::Receiver<BTreeMap<Key, Incumbent>>);

impl Incumbents {
    pub async fn watch(
        cluster: &Cluster,
        namespaces: BTreeSet<String>,
    ) -> sirdar_cluster::Result<Self> {
        let (running, receiver) = watch::channel(BTreeMap::new());
        cluster.watch::<Pod>().await?.on_change(move |old, new| {
            if let Some(pod) =
                new.or(old).filter(|pod| namespaces.contains(&pod.metadata.namespace))
            {
                running.send_if_modified(|running| {
                    match new.map(Arc::as_ref).and_then(Incumbent::of) {
                        Some(incumbent) => running.insert(pod.metadata.key(), incumbent).is_none(),
                        None => running.remove(&pod.metadata.key()).is_some(),
                    }
                });
            }
        });
        Ok(Self(receiver))
    }

    /// A pod that does the work of `part`, if there is one.
    pub fn rival_of(&self, part: PartName) -> Option<(Key, Incumbent)> {
        let running = self.0.borrow();
        running
            .iter()
            .find(|(_, it)| part.replaces().contains(it))
            .map(|(pod, it)| (pod.clone(), *it))
    }

    /// Waits until `part` has a rival, or until it has none.
    pub async fn until(&mut self, part: PartName, rivalled: bool) {
        while self.rival_of(part).is_some() != rivalled {
            if self.0.changed().await.is_err() {
                std::future::pending().await
            }
        }
    }
}
