//! What the parts of one agent share.

use std::{collections::VecDeque, sync::Arc};

use parking_lot::Mutex;
use serde::Deserialize;
use sirdar_api::{
    chip_state,
    core::{ConfigMap, Key, Kind, Meta, Node, Object, Pod, Strings},
    report,
};
use sirdar_cluster::{Cluster, Scope, Store};
use sirdar_driver::Driver;
use tokio::sync::{Notify, watch};

use crate::{Config, host::Host, slices::Cutter, tenants::Ledger, view::View, warden::Notice};

/// Notices that wait to become Events. In a storm the oldest are dropped; the log has them all.
const QUEUED_NOTICES: usize = 64;

pub struct Agent {
    pub config: Config,
    pub host: Host,
    pub driver: Arc<dyn Driver>,
    pub cluster: Cluster,
    pub watched: Watched,
    pub view: watch::Sender<View>,
    /// Signals every change to the node's pods.
    pub pods_changed: watch::Sender<()>,
    pub ledger: Mutex<Ledger>,
    /// Held while slices are cut or destroyed, so that clean-up never sees one half made.
    pub cutter: tokio::sync::Mutex<Cutter>,
    notices: Mutex<VecDeque<Notice>>,
    noticed: Notify,
}

/// The objects that concern one node.
pub struct Watched {
    pub pods: Store<Pod>,
    pub node: One<Node>,
    pub state: One<ConfigMap>,
    pub report: One<ConfigMap>,
    pub fault_config: One<FaultConfig>,
}

/// The operator's ConfigMap of fault tables. kubectl files one that is not UTF-8 as binary.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FaultConfig {
    pub metadata: Meta,
    pub data: Strings,
    pub binary_data: Strings,
}

sirdar_api::object!(FaultConfig, Kind::CONFIG_MAP);

/// A watch on a single object, which need not exist.
pub struct One<T> {
    pub key: Key,
    pub store: Store<T>,
}

impl Agent {
    pub fn new(
        config: Config,
        driver: Arc<dyn Driver>,
        cluster: Cluster,
        watched: Watched,
        view: View,
    ) -> Arc<Self> {
        let pods_changed = watch::Sender::new(());
        let signal = pods_changed.clone();
        watched.pods.on_change(move |_, _| signal.send_replace(()));
        Arc::new(Self {
            host: Host::new(&config),
            config,
            driver,
            cluster,
            watched,
            view: watch::Sender::new(view),
            pods_changed,
            ledger: Mutex::default(),
            cutter: tokio::sync::Mutex::default(),
            notices: Mutex::default(),
            noticed: Notify::new(),
        })
    }

    pub fn view(&self) -> View {
        self.view.borrow().clone()
    }

    /// Sets one part of the view, and wakes its readers only if that changes it.
    pub fn show<T: PartialEq>(&self, part: fn(&mut View) -> &mut Arc<T>, value: T) {
        self.view.send_if_modified(|view| {
            let changed = **part(view) != value;
            if changed {
                *part(view) = Arc::new(value);
            }
            changed
        });
    }

    /// The pod with this UID, unless it has finished or gone.
    pub fn live_pod(&self, key: &Key, uid: &str) -> Option<Arc<Pod>> {
        self.watched.pods.get(key).filter(|pod| pod.metadata.uid == uid && !pod.is_finished())
    }

    pub fn notify(&self, notice: Notice) {
        let (node, reason) = (&self.config.node, notice.reason.name());
        if notice.reason.is_warning() {
            tracing::warn!(node, reason, "{}", notice.text);
        } else {
            tracing::info!(node, reason, "{}", notice.text);
        }
        let mut notices = self.notices.lock();
        if notices.len() == QUEUED_NOTICES {
            notices.pop_front();
        }
        notices.push_back(notice);
        self.noticed.notify_one();
    }

    pub async fn next_notice(&self) -> Notice {
        loop {
            if let Some(notice) = self.notices.lock().pop_front() {
                return notice;
            }
            self.noticed.notified().await;
        }
    }
}

/// Runs driver calls where they can block.
pub fn ask<T: Send + 'static, F: FnOnce(&dyn Driver) -> T + Send + 'static>(
    driver: &Arc<dyn Driver>,
    calls: F,
) -> impl Future<Output = T> + Send + use<T, F> {
    let driver = driver.clone();
    let task = tokio::task::spawn_blocking(move || calls(&*driver));
    async move {
        match task.await.map_err(tokio::task::JoinError::try_into_panic) {
            Ok(answer) => answer,
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            // The runtime is shutting down.
            Err(Err(_)) => std::future::pending().await,
        }
    }
}

impl Watched {
    pub async fn open(cluster: &Cluster, node: &str) -> sirdar_cluster::Result<Self> {
        let in_system = |name: String| Key::new(report::DEVICE_NAMESPACE, name);
        let (pods, node, state, report, fault_config) = tokio::try_join!(
            cluster.watch_in(Scope::all().field("spec.nodeName", node)),
            One::open(cluster, Key::cluster_wide(node)),
            One::open(cluster, chip_state::key(node)),
            One::open(cluster, in_system(format!("{}{node}", report::DEVICE_PREFIX))),
            One::open(cluster, in_system(chip_state::FAULT_CONFIG.to_owned())),
        )?;
        Ok(Self { pods, node, state, report, fault_config })
    }
}

impl<T: Object> One<T> {
    async fn open(cluster: &Cluster, key: Key) -> sirdar_cluster::Result<Self> {
        Ok(Self { store: cluster.watch_in(Scope::object(&key)).await?, key })
    }

    pub fn get(&self) -> Option<Arc<T>> {
        self.store.get(&self.key)
    }
}
