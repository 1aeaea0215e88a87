//! Assembles the control plane: its parts, leader election, health and metrics.
//!
//! The parts share one set of watches and meet only through Kubernetes objects. This crate must not know the driver
//! or the lab.

mod election;
mod http;
mod incumbents;
mod leader_label;
mod parts;
mod supervisor;

use std::{collections::BTreeSet, net::SocketAddr, path::PathBuf, time::Duration};

use futures::FutureExt;
pub use parts::PartName;
use sirdar_api::{core::Key, incumbent};
use sirdar_cluster::Cluster;
use tokio::task::JoinSet;

use crate::{election::Election, supervisor::Prepared};

#[derive(Clone, Debug)]
pub struct Options {
    pub parts: BTreeSet<PartName>,
    pub tracker: sirdar_tracker::Options,
    /// Where to serve health and metrics.
    pub http: Option<SocketAddr>,
    pub rank_table_dir: PathBuf,
    pub recovery: sirdar_recovery::Options,
    pub serving: sirdar_serving::Options,
    /// The duration of the leader's lease. Without one, this process is taken to be the only one.
    pub lease: Option<Duration>,
    /// The pod that this process runs in, which is labelled while it leads.
    pub pod_name: Option<String>,
    /// Where to look for the services that the parts replace.
    pub incumbent_namespaces: Vec<String>,
    pub scheduler: sirdar_scheduler::Options,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            parts: PartName::ALL.into(),
            tracker: sirdar_tracker::Options::default(),
            http: None,
            rank_table_dir: "/user/mindx-dl/ranktable".into(),
            recovery: Default::default(),
            serving: sirdar_serving::Options::default(),
            lease: None,
            pod_name: None,
            incumbent_namespaces: incumbent::NAMESPACES.map(String::from).into(),
            scheduler: sirdar_scheduler::Options::default(),
        }
    }
}

/// Runs the control plane until `stop` ends, a part fails, or the lease is lost.
pub async fn run(
    cluster: Cluster,
    options: Options,
    stop: impl Future<Output = ()> + Send,
) -> anyhow::Result<()> {
    let election = options.lease.map(|lease| Election::new(&cluster, lease)).transpose()?;
    let mut tasks = JoinSet::new();
    let outcome = tokio::select! {
        outcome = work(&cluster, &options, election.as_ref(), &mut tasks).boxed() => outcome,
        () = stop => Ok(()),
    };
    tasks.shutdown().await;
    if let Some(election) = election {
        election.resign().await;
    }
    outcome
}

async fn work(
    cluster: &Cluster,
    options: &Options,
    election: Option<&Election>,
    tasks: &mut JoinSet<anyhow::Result<()>>,
) -> anyhow::Result<()> {
    let status = http::Status::default();
    if let Some(address) = options.http {
        tasks.spawn(http::serve(address, status.clone()).await?);
    }
    let own_pod = options.pod_name.as_ref().map(|name| Key::new(cluster.default_namespace(), name));
    if let Some(pod) = &own_pod {
        leader_label::clear(cluster, pod).await?;
    }
    // A standby lists and watches too, so that it can take over at once.
    let mut prepared = Prepared::new(cluster, options, &status).await?;
    if let Some(election) = election {
        tasks.spawn(election.win().await?);
    }
    if let Some(pod) = own_pod {
        tasks.spawn(leader_label::take((**cluster).clone(), pod).map(Ok).boxed());
    }
    tracing::info!("running on {}", cluster.server());
    let parts = async {
        loop {
            prepared.work().await?;
            prepared = Prepared::new(cluster, options, &status).await?;
        }
    };
    tokio::select! {
        failed = parts => failed,
        failed = first_failure(tasks) => failed,
    }
}

async fn first_failure(tasks: &mut JoinSet<anyhow::Result<()>>) -> anyhow::Result<()> {
    while let Some(ended) = tasks.join_next().await {
        ended??;
    }
    std::future::pending().await
}
