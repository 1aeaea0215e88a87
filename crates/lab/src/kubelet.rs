//! A kubelet that runs no containers, and treats device plugins just as a real one does.

mod devices;
mod life;
mod machine;
mod pods;
mod sockets;

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::Result;
use parking_lot::Mutex;
use serde_json::json;
use sirdar_api::core::{Key, Kind, Pod};
use sirdar_cluster::Client;

use self::{
    devices::{Counts, Devices},
    pods::Pods,
    sockets::Sockets,
};
pub use self::{
    life::{EXIT_ANNOTATION, LINGER_ANNOTATION},
    machine::Machine,
};

pub struct Kubelet {
    client: Client,
    machine: Machine,
    dir: PathBuf,
    devices: Arc<Devices>,
    pods: Pods,
    sockets: Mutex<Option<Sockets>>,
    /// What the Node's status says.
    reported: Mutex<Counts>,
}

impl Kubelet {
    /// `dir` stands for `/var/lib/kubelet`.
    pub fn new(client: Client, machine: Machine, dir: PathBuf) -> Self {
        let devices = Arc::new(Devices::default());
        let pods = Pods::new(client.clone(), machine.clone(), devices.clone(), dir.join("pods"));
        Self {
            client,
            machine,
            dir,
            devices,
            pods,
            sockets: Mutex::default(),
            reported: Mutex::default(),
        }
    }

    /// Creates the Node unless it exists, and opens the sockets afresh, so that plugins must
    /// register again. Running pods keep their devices.
    pub async fn start(&self) -> Result<()> {
        match self.client.create(Kind::NODE, "", &self.machine.manifest()).await {
            Err(error) if error.is_conflict() => {}
            created => drop(created?),
        }
        let mut sockets = self.sockets.lock();
        *sockets = None;
        *sockets = Some(Sockets::open(&self.dir, self.devices.clone())?);
        Ok(())
    }

    /// Takes the latest version of a pod that is bound to this node, or `None` once it is gone.
    pub fn observe(&self, uid: &str, pod: Option<&Arc<Pod>>) {
        self.pods.observe(uid, pod);
    }

    /// Whether there are plugins, and the Node shows the devices of them all.
    pub fn offers_devices(&self) -> bool {
        let plugins = self.sockets.lock().as_ref().map_or(0, Sockets::plugins);
        plugins > 0
            && self.reported.lock().values().filter(|(_, healthy)| *healthy > 0).count() >= plugins
    }

    /// Looks after the pods and the Node's status until dropped.
    pub async fn run(&self) -> Result<()> {
        tokio::try_join!(self.pods.run(), self.report_devices()).map(drop)
    }

    async fn report_devices(&self) -> Result<()> {
        let mut changes = self.devices.counts();
        let node = Key::cluster_wide(&self.machine.name);
        loop {
            let counts = changes.borrow_and_update().clone();
            let mut status = json!({});
            for (resource, (total, healthy)) in &counts {
                status["capacity"][resource] = total.to_string().into();
                status["allocatable"][resource] = healthy.to_string().into();
            }
            if !counts.is_empty() {
                let written =
                    self.client.patch_status(Kind::NODE, &node, &json!({"status": status})).await;
                if written.is_err_and(|error| !error.is_not_found()) {
                    tokio::time::sleep(Duration::from_millis(500)).await;
                    continue;
                }
            }
            *self.reported.lock() = counts;
            changes.changed().await?;
        }
    }
}
