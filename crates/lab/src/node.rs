//! One node of the lab: simulated chips, a simulated kubelet, and the real agent between them.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use sirdar_agent::{Config, Mode};
use sirdar_cluster::{Client, Cluster};
use sirdar_driver::{Simulated, SuperPod};
use sirdar_npu::{PhysicalId, Product};
use tokio::sync::{Notify, mpsc};

use crate::{
    NodePlan,
    folder::{self, Folder},
    kubelet::{Kubelet, Machine},
};

pub struct SimulatedNode {
    chips: Simulated,
    config: Config,
    pub(crate) kubelet: Kubelet,
    agent_killer: Notify,
    /// The connection for the next agent, if not that of the last.
    agent_client: Mutex<Option<Client>>,
}

impl SimulatedNode {
    /// `serial` counts all nodes of the lab.
    pub(crate) fn new(
        plan: &NodePlan,
        serial: u32,
        super_pod_size: Option<u16>,
        folder: &Folder,
        cluster: &Cluster,
    ) -> Result<Self> {
        let chips = Simulated::new(plan.product, serial);
        chips.set_super_pod(seat(plan, super_pod_size));
        if plan.mode == Some(Mode::Static) {
            cut_static_slices(&chips, plan.product)?;
        }
        let name = plan.name();
        let mut config = Config::simulated(&name, folder.path().join(folder::NODES).join(&name));
        config.kubelet_dir = folder.short_path().join(folder::NODES).join(&name);
        config.mode = plan.mode.unwrap_or(config.mode);
        let machine = Machine::new(name, plan.product, serial);
        let kubelet = Kubelet::new((**cluster).clone(), machine, config.kubelet_dir.clone());
        Ok(Self {
            chips,
            config,
            kubelet,
            agent_killer: Notify::new(),
            agent_client: Mutex::default(),
        })
    }

    pub fn name(&self) -> &str {
        &self.config.node
    }

    /// Its chips, to break and repair.
    pub fn chips(&self) -> &Simulated {
        &self.chips
    }

    /// Stops the agent wherever it is, as `kill -9` would, and starts a new one.
    pub fn restart_agent(&self) {
        self.agent_killer.notify_one();
    }

    /// As [`Self::restart_agent`], with this connection from now on, such as one through a proxy.
    pub fn reconnect_agent(&self, client: Client) {
        *self.agent_client.lock() = Some(client);
        self.restart_agent();
    }

    /// Does what the restart of a kubelet does. That brings back a Node that was deleted.
    pub async fn restart_kubelet(&self) -> Result<()> {
        self.kubelet.start().await
    }

    /// Runs the agent, and like a DaemonSet starts it again whenever it stops.
    ///
    /// While somebody listens to `failures`, they are sent there and not logged.
    pub(crate) async fn run_agent(
        &self,
        mut cluster: Cluster,
        failures: mpsc::Sender<anyhow::Error>,
    ) {
        loop {
            let agent = sirdar_agent::run(
                self.config.clone(),
                Arc::new(self.chips.clone()),
                cluster.clone(),
            );
            tokio::select! {
                () = self.agent_killer.notified() => {}
                ended = agent => {
                    let ended = ended.with_context(|| format!("the agent of {} stopped", self.name()));
                    if let Err(error) = ended
                        && let Err(unheard) = failures.send(error).await
                    {
                        tracing::warn!("{:#}", unheard.0);
                    }
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
            }
            // A new process would know nothing, so it gets no warm caches.
            cluster = Cluster::new(self.agent_client.lock().take().unwrap_or((*cluster).clone()));
        }
    }
}

/// Nodes fill super-pods, and the racks in them, in order.
fn seat(plan: &NodePlan, size: Option<u16>) -> Option<SuperPod> {
    let Product { super_pod_nodes, rack_nodes, .. } = *plan.product;
    let size = u32::from(super_pod_nodes.map(|full| size.unwrap_or(full))?);
    let server = plan.number % size;
    Some(SuperPod {
        id: Some(plan.number / size),
        server: Some(server),
        rack: rack_nodes.map(|rack| server / u32::from(rack)),
        kind: u32::from(rack_nodes.is_some()),
    })
}

/// Fills one chip with each of the product's templates, and leaves the other chips whole.
fn cut_static_slices(chips: &Simulated, product: &Product) -> Result<()> {
    let Some(model) = product.model() else { return Ok(()) };
    for (chip, template) in (0..product.chips).map(PhysicalId).zip(model.templates.iter()) {
        for _ in (1..).take_while(|count| model.holds(std::iter::repeat_n(template, *count))) {
            chips.cut(chip, &template.name)?;
        }
    }
    Ok(())
}
