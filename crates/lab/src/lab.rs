//! A whole lab: the control plane and its nodes.

use std::{
    net::Ipv4Addr,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Result, anyhow, ensure};
use futures::{FutureExt, future::try_join_all};
use sirdar_api::{
    access::{self, Account},
    core::{ConfigMap, Key, Pod},
    report,
};
use sirdar_cluster::Cluster;
use tokio::{sync::mpsc, task::JoinSet, time::Instant};

use crate::{
    ControlPlane, ControlPlaneOptions, Fleet, Program, SimulatedNode,
    folder::{self, Folder},
    install_account, orders, process,
};

/// How long one node may keep the start waiting.
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Clone, Debug)]
pub struct LabOptions {
    /// Where the lab keeps everything. What an earlier lab left there is removed.
    pub dir: PathBuf,
    pub fleet: Fleet,
    /// The API server's port on loopback; 0 picks one.
    pub port: u16,
    /// Nodes in each super-pod, if not as many as the product allows. Not 0.
    pub super_pod_size: Option<u16>,
    /// Whether to run kube-scheduler too, for pods that name no scheduler.
    pub kube_scheduler: bool,
}

impl LabOptions {
    pub fn new(dir: impl Into<PathBuf>, fleet: Fleet) -> Self {
        Self { dir: dir.into(), fleet, port: 0, super_pod_size: None, kube_scheduler: false }
    }
}

/// A running lab, without Sirdar's own control plane. Dropping it ends all that it started.
pub struct Lab {
    tasks: JoinSet<Result<()>>,
    nodes: Arc<Nodes>,
    plane: ControlPlane,
    kubectl: Option<PathBuf>,
    folder: Folder,
}

/// In order of name.
pub(crate) struct Nodes(Vec<Arc<SimulatedNode>>);

impl Lab {
    /// Returns once every node offers its chips.
    pub async fn start(options: &LabOptions) -> Result<Self> {
        let folder = Folder::claim(&options.dir)?;
        process::allow_many_files();
        let plane = ControlPlaneOptions {
            address: (Ipv4Addr::LOCALHOST, options.port).into(),
            scheduler: options.kube_scheduler,
            ..ControlPlaneOptions::default()
        };
        // kubectl is a courtesy, and the lab works without it.
        let kubectl = Program::Kubectl.path().map(|path| Ok(path.ok()));
        let (plane, kubectl) =
            tokio::try_join!(ControlPlane::start(folder.path(), &plane).boxed(), kubectl)?;

        let build = |(plan, serial)| {
            SimulatedNode::new(plan, serial, options.super_pod_size, &folder, plane.cluster())
                .map(Arc::new)
        };
        let mut nodes = options.fleet.0.iter().zip(0..).map(build).collect::<Result<Vec<_>>>()?;
        nodes.sort_by(|a, b| a.name().cmp(b.name()));
        let mut lab =
            Self { tasks: JoinSet::new(), nodes: Arc::new(Nodes(nodes)), plane, kubectl, folder };
        lab.start_nodes().boxed().await?;
        Ok(lab)
    }

    pub fn kubeconfig(&self) -> &Path {
        self.plane.kubeconfig()
    }

    /// A kubectl that suits the lab, if one is at hand.
    pub fn kubectl(&self) -> Option<&Path> {
        self.kubectl.as_deref()
    }

    /// Where `sirdar control` should keep rank-table files.
    pub fn rank_table_dir(&self) -> PathBuf {
        self.folder.path().join(folder::RANK_TABLES)
    }

    /// A new connection as the administrator, with watches of its own.
    pub async fn connect(&self) -> Result<Cluster> {
        Ok(Cluster::connect(Some(self.kubeconfig())).await?)
    }

    /// As [`Self::connect`], with only the rights that the chart gives to this account.
    pub async fn connect_as(&self, account: &Account) -> Result<Cluster> {
        let kubeconfig = install_account(self.plane.cluster(), self.kubeconfig(), account).await?;
        Ok(Cluster::connect(Some(&kubeconfig)).await?)
    }

    pub fn node(&self, name: &str) -> Result<&SimulatedNode> {
        self.nodes.get(name)
    }

    pub fn nodes(&self) -> impl Iterator<Item = &SimulatedNode> {
        self.nodes.0.iter().map(|node| &**node)
    }

    pub fn control_plane(&mut self) -> &mut ControlPlane {
        &mut self.plane
    }

    /// Waits until a part of the lab fails, and says which and why.
    pub async fn failure(&mut self) -> anyhow::Error {
        tokio::select! {
            error = self.plane.failure() => error,
            Some(ended) = self.tasks.join_next() => match ended {
                Ok(outcome) => outcome.err().unwrap_or_else(|| anyhow!("a node of the lab stopped")),
                Err(panic) => panic.into(),
            },
        }
    }

    /// As dropping it, but the nodes stop first, and so do not complain that the cluster is gone.
    pub async fn stop(mut self) {
        self.tasks.shutdown().await;
        self.plane.cluster().stop_watching();
    }

    async fn start_nodes(&mut self) -> Result<()> {
        let (cluster, nodes) = (self.plane.cluster().clone(), self.nodes.clone());
        try_join_all(nodes.0.iter().map(|node| node.kubelet.start())).await?;
        // One watch serves all kubelets. Each agent has its own, so neither is always ahead.
        let kubelets = nodes.clone();
        cluster.watch::<Pod>().await?.on_change(move |old, new| {
            if let Some(pod) = new.or(old)
                && let Some(node) = pod.node().and_then(|name| kubelets.find(name))
            {
                node.kubelet.observe(&pod.metadata.uid, new);
            }
        });

        let (failures, mut failed) = mpsc::channel(1);
        let agents = self.connect_as(&access::AGENT).await?;
        for node in &nodes.0 {
            let (node, cluster, failures) = (node.clone(), agents.clone(), failures.clone());
            self.tasks.spawn(async move {
                tokio::try_join!(node.kubelet.run(), node.run_agent(cluster, failures).map(Ok))
                    .map(drop)
            });
        }
        self.tasks.spawn(orders::serve(&self.folder, nodes.clone())?);
        tokio::select! {
            ready = nodes.await_chips(&cluster) => ready,
            Some(error) = failed.recv() => Err(error),
            error = self.failure() => Err(error),
        }
    }
}

impl Nodes {
    pub fn get(&self, name: &str) -> Result<&SimulatedNode> {
        self.find(name).ok_or_else(|| {
            let names: Vec<_> = self.0.iter().take(12).map(|node| node.name()).collect();
            let more = if self.0.len() > names.len() { ", ..." } else { "" };
            anyhow!("the lab has no node {name:?}: choose from {}{more}", names.join(", "))
        })
    }

    fn find(&self, name: &str) -> Option<&SimulatedNode> {
        self.0.binary_search_by(|node| node.name().cmp(name)).ok().map(|found| &*self.0[found])
    }

    async fn await_chips(&self, cluster: &Cluster) -> Result<()> {
        for node in &self.0 {
            let (name, deadline) = (node.name(), Instant::now() + PATIENCE);
            let report = Key::new(report::DEVICE_NAMESPACE, [report::DEVICE_PREFIX, name].concat());
            while !node.kubelet.offers_devices()
                || cluster.get::<ConfigMap>(&report).await?.is_none()
            {
                ensure!(
                    Instant::now() < deadline,
                    "{name} offers no chips: try again with --log debug"
                );
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        }
        Ok(())
    }
}
