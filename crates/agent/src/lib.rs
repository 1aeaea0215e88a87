//! The node agent: device plugin, health, reset, slices and metrics.
//!
//! ```text
//! driver ─► keeper (warden) ─┐           ┌─► plugin ─► kubelet
//! pods, kubelet ─► tenants ──┼─► view ───┼─► publish ─► chip record, device report, node, pods
//! driver ─► slices ──────────┘           └─► metrics
//! ```
//!
//! Each part on the left owns its share of the [view](view::View), and each on the right makes something outside match
//! it. This crate must not know whether its chips are real.

mod agent;
mod config;
mod hardware;
mod host;
mod keeper;
mod kubelet;
mod metrics;
mod mirror;
mod offer;
pub mod operator;
mod plugin;
mod publish;
mod slices;
mod tenants;
mod time;
mod view;
mod warden;

use std::sync::Arc;

pub use config::{Config, Handover, HotReset, Mode, Timings};
use futures::{FutureExt, TryStreamExt, future::BoxFuture, stream::FuturesUnordered};
use sirdar_api::incumbent::{self, Incumbent};
use sirdar_cluster::{Cluster, Incumbents};
use sirdar_driver::Driver;

/// Two device plugins on a node would take each other's socket and report.
const RIVALS: &[Incumbent] = &[Incumbent::DevicePlugin];

/// Runs one node's agent. It returns only if it cannot start; drop it to stop.
pub fn run(
    config: Config,
    driver: Arc<dyn Driver>,
    cluster: Cluster,
) -> BoxFuture<'static, anyhow::Result<()>> {
    async move {
        // Probes are answered from the first moment, since the driver may take minutes to come up.
        let server = metrics::Server::bind(&config).await?;
        let exporter = server.exporter();
        tokio::try_join!(server.run(), work(config, driver, cluster, &exporter)).map(drop)
    }
    .boxed()
}

async fn work(
    config: Config,
    driver: Arc<dyn Driver>,
    cluster: Cluster,
    exporter: &metrics::Exporter,
) -> anyhow::Result<()> {
    let watched = agent::Watched::open(&cluster, &config.node).await?;
    let mut rivals =
        Incumbents::among(&watched.pods, incumbent::NAMESPACES.map(String::from).into());
    loop {
        if let Some((pod, rival)) = rivals.find(RIVALS) {
            tracing::warn!("the agent is passive while {rival} runs (pod {pod})");
            rivals.until(RIVALS, false).await;
        }
        let (agent, keeper) =
            keeper::start(config.clone(), driver.clone(), cluster.clone()).await?;
        exporter.attach(&agent);
        let parts = [
            rivals.until(RIVALS, true).map(Ok).boxed(),
            keeper.run(&agent).boxed(),
            tenants::follow(&agent).boxed(),
            slices::tend(&agent).boxed(),
            plugin::serve(&agent).boxed(),
            publish::report(&agent).boxed(),
            publish::record(&agent).boxed(),
            publish::node(&agent).boxed(),
            publish::pods(&agent).boxed(),
            publish::events(&agent).boxed(),
            mirror::run(&agent).boxed(),
        ];
        // A part ends well only when a rival has come or the node's mode has changed. All then starts anew, as
        // after a crash.
        FuturesUnordered::from_iter(parts).try_next().await?;
    }
}
