//! Assembles the control plane: its parts, leader election, health and metrics.
//!
//! The parts share one set of watches and meet only through Kubernetes objects. This crate must not know the driver
//! or the lab.

mod election;
mod http;
mod parts;

use std::{collections::BTreeSet, net::SocketAddr, path::PathBuf, time::Duration};

use futures::FutureExt;
pub use parts::PartName;
use prometheus_client::registry::Registry;
use sirdar_cluster::Cluster;
use tokio::task::JoinSet;

use crate::election::Election;

#[derive(Clone, Debug)]
pub struct Options {
    pub parts: BTreeSet<PartName>,
    pub grpc: SocketAddr,
    /// Where to serve health and metrics.
    pub http: Option<SocketAddr>,
    pub rank_table_dir: PathBuf,
    /// The duration of the leader's lease. Without one, this process is taken to be the only one.
    pub lease: Option<Duration>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            parts: PartName::ALL.into(),
            grpc: ([127, 0, 0, 1], 8899).into(),
            http: None,
            rank_table_dir: "/user/mindx-dl/ranktable".into(),
            lease: None,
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
    // A standby lists and watches too, so that it can take over at once.
    let mut metrics = Registry::default();
    let leading = status.register(&mut metrics);
    let mut parts = Vec::new();
    for part in &options.parts {
        parts.push(part.start(cluster, options, &mut metrics).await?);
    }
    status.set_ready(metrics);
    if let Some(election) = election {
        tasks.spawn(election.win().await?);
    }
    leading.set(1);
    for part in parts {
        tasks.spawn(part);
    }
    tracing::info!("running {} on {}", parts::list(&options.parts), cluster.server());
    while let Some(ended) = tasks.join_next().await {
        ended??;
    }
    Ok(())
}
