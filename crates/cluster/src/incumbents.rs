//! The running pods of the services that Sirdar replaces.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use sirdar_api::{
    core::{Key, Pod},
    incumbent::Incumbent,
};
use tokio::sync::watch;

use crate::Store;

#[derive(Clone)]
pub struct Incumbents(watch::Receiver<BTreeMap<Key, Incumbent>>);

impl Incumbents {
    /// Follows those of `pods` that are in one of `namespaces`.
    pub fn among(pods: &Store<Pod>, namespaces: BTreeSet<String>) -> Self {
        let (running, receiver) = watch::channel(BTreeMap::new());
        pods.on_change(move |old, new| {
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
        Self(receiver)
    }

    /// A pod of one of these services, if there is one.
    pub fn find(&self, services: &[Incumbent]) -> Option<(Key, Incumbent)> {
        let running = self.0.borrow();
        running.iter().find(|(_, it)| services.contains(it)).map(|(pod, it)| (pod.clone(), *it))
    }

    /// Waits until one of these services runs, or until none does.
    pub async fn until(&mut self, services: &[Incumbent], any_runs: bool) {
        while self.find(services).is_some() != any_runs {
            if self.0.changed().await.is_err() {
                std::future::pending().await
            }
        }
    }
}
