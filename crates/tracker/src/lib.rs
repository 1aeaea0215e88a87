//! Tells the world outside what state jobs and nodes are in: in ConfigMaps, and over gRPC.
//!
//! The tracker follows any PodGroup's owner, and must not know how jobs are made, placed or restarted. It also takes in
//! public faults, and leads a training agent through a hot switch.

mod board;
mod cluster_info;
mod config_maps;
mod grpc;
mod hot_switch;
mod jobs;
mod metrics;
mod pod_index;
mod public_faults;
mod summaries;
#[cfg(test)]
mod testing;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use futures::{FutureExt, future::try_join_all};
use prometheus_client::registry::Registry;
use sirdar_api::{core::Timestamp, report};
use sirdar_cluster::{Cluster, Part};

use crate::{
    board::Board, cluster_info::ClusterInfo, hot_switch::HotSwitch, jobs::Jobs, metrics::Metrics,
    public_faults::PublicFaults, summaries::Summaries,
};

#[derive(Clone, Debug)]
pub struct Options {
    /// Port 0 picks one, which is logged.
    pub grpc: SocketAddr,
    /// Pods in these namespaces may read every job, and they and ConfigMaps there may report public faults.
    pub system_namespaces: Vec<String>,
    /// How long a summary outlives its job.
    pub summary_ttl: Duration,
    /// How long a hot switch waits for the backup pod to run.
    pub backup_timeout: Duration,
    /// How long a hot switch waits at each later step.
    pub report_timeout: Duration,
    /// How long a public fault stays at least, so that nobody who reads now and then misses it.
    pub public_fault_hold: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            grpc: ([127, 0, 0, 1], 8899).into(),
            system_namespaces: [report::SYSTEM_NAMESPACE, "cluster-system"]
                .map(String::from)
                .into(),
            summary_ttl: Duration::from_secs(60),
            backup_timeout: Duration::from_secs(60),
            report_timeout: Duration::from_mins(15),
            public_fault_hold: Duration::from_secs(5),
        }
    }
}

/// Takes the gRPC port and opens the watches. Nothing is written or served until the part is polled.
pub async fn start(
    cluster: &Cluster,
    options: Options,
    registry: &mut Registry,
) -> anyhow::Result<Part> {
    let listener = grpc::bind(options.grpc).await?;
    let metrics = Metrics::register(registry);
    let board = Arc::new(Board::new(metrics.clone()));
    let jobs = Arc::new(Jobs::watch(cluster).await?);
    let hot_switch = Arc::new(HotSwitch::new(&jobs, &board, &options, &metrics));
    let (summaries, cluster_info, public_faults) = tokio::try_join!(
        Summaries::watch(&jobs, &board, &options, &metrics),
        ClusterInfo::watch(&jobs),
        PublicFaults::watch(&jobs, &options).map(|opened| opened.map(Arc::new)),
    )?;
    Ok(async move {
        summaries.recall();
        jobs.follow();
        let server =
            grpc::Server::new(&jobs, &board, &public_faults, &hot_switch, &options, &metrics);
        let work = [
            summaries.run().boxed(),
            hot_switch.run().boxed(),
            jobs.announce().boxed(),
            cluster_info.run().boxed(),
            public_faults.run().boxed(),
            server.serve(listener).boxed(),
        ];
        try_join_all(work).await.map(drop)
    }
    .boxed())
}

fn now_ms() -> i64 {
    Timestamp::now().as_millisecond()
}

/// The time `wait` after `start_ms`.
fn after(start_ms: i64, wait: Duration) -> i64 {
    start_ms.saturating_add(wait.as_millis().try_into().unwrap_or(i64::MAX))
}

/// What is left until `deadline_ms`, if anything.
fn until(deadline_ms: i64, now_ms: i64) -> Option<Duration> {
    u64::try_from(deadline_ms.saturating_sub(now_ms))
        .ok()
        .filter(|left| *left > 0)
        .map(Duration::from_millis)
}
