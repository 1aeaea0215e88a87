//! One shared set of watches on a Kubernetes cluster, and the writes to it.
//!
//! This crate moves objects and keeps them current. It must not know what anybody decides about them.

mod cache;
mod client;
mod config_maps;
mod error;
mod fence;
pub mod health;
mod incumbents;
mod list;
mod pace;
mod queue;
mod records;
mod scope;
mod store;
mod transport;
mod watch;
mod writes;

use std::{collections::HashMap, ops::Deref, path::Path, sync::Arc};

pub use client::Client;
pub use error::{Error, Result};
pub use fence::Fence;
pub use incumbents::Incumbents;
use parking_lot::Mutex;
pub use queue::{Outcome, WorkQueue};
pub use scope::Scope;
use sirdar_api::core::Object;
pub use store::Store;
use tokio::sync::OnceCell;
use watch::Watch;
pub use writes::{Deletion, Severity, write_all};

/// The work of one part of the control plane. It does nothing until polled, and stops when dropped.
pub type Part = futures::future::BoxFuture<'static, anyhow::Result<()>>;

/// A [`Client`], and the watches that its clones share. The watches end with the last clone.
#[derive(Clone)]
pub struct Cluster {
    client: Client,
    watches: Arc<Mutex<HashMap<WatchId, Arc<OnceCell<Watch>>>>>,
    health: Arc<OnceCell<health::Health>>,
}

type WatchId = (std::any::TypeId, Scope);

impl Cluster {
    /// Finds the cluster in `kubeconfig`, or else as kubectl does, and checks that it answers.
    pub async fn connect(kubeconfig: Option<&Path>) -> Result<Self> {
        let cluster = Self::new(Client::configure(kubeconfig).await?);
        cluster.version().await?;
        Ok(cluster)
    }

    /// A cluster with no watches yet.
    pub fn new(client: Client) -> Self {
        Self { client, watches: Arc::default(), health: Arc::default() }
    }

    /// All objects of a kind, listed before this returns and kept current from then on.
    pub async fn watch<T: Object>(&self) -> Result<Store<T>> {
        self.watch_in(Scope::all()).await
    }

    /// As [`Self::watch`], for some of the objects.
    pub async fn watch_in<T: Object>(&self, scope: Scope) -> Result<Store<T>> {
        let slot = self
            .watches
            .lock()
            .entry((std::any::TypeId::of::<T>(), scope.clone()))
            .or_default()
            .clone();
        let start = || Watch::start(self.client.clone(), cache::Cache::of::<T>(scope));
        Ok(Store::new(self.client.clone(), slot.get_or_try_init(start).await?.cache()))
    }

    /// As [`Self::watch_in`], but `None` if the cluster does not serve the kind.
    pub async fn watch_if_served<T: Object>(&self, scope: Scope) -> Result<Option<Store<T>>> {
        match self.watch_in(scope).await {
            Err(Error::NotServed(_)) => Ok(None),
            other => other.map(Some),
        }
    }

    /// Ends every watch now, whoever still holds a clone.
    pub fn stop_watching(&self) {
        self.watches.lock().clear();
    }
}

impl Deref for Cluster {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}
