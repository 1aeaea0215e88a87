//! Recovery: removes a job's pods from hardware that has failed, so that their owner makes them anew.
//!
//! It serves any owner of pods, and only ever deletes or marks them. The rules are in [`plan`] and [`breaker`], which
//! are pure. This crate must not know how pods are made or where they are placed.

mod breaker;
mod diagnosis;
mod driver;
mod metrics;
mod plan;
mod reset;

use std::time::Duration;

use futures::FutureExt;
use prometheus_client::registry::Registry;
use sirdar_cluster::{Cluster, Part};

#[derive(Clone, Debug)]
pub struct Options {
    /// How long a pod may take to stop before it is deleted by force.
    pub grace: Duration,
    /// How long a replacement may stay unplaced before its block is restarted, and as long again before its job is.
    pub widen_after: Duration,
    /// The circuit breaker opens when more than this share of all nodes turns faulty within five minutes.
    pub breaker_percent: u8,
    /// But never for fewer nodes than this.
    pub breaker_nodes: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            grace: Duration::from_secs(900),
            widen_after: Duration::from_secs(6),
            breaker_percent: 20,
            breaker_nodes: 10,
        }
    }
}

/// Opens the watches, and returns the work.
pub async fn start(
    cluster: &Cluster,
    options: Options,
    metrics: &mut Registry,
) -> anyhow::Result<Part> {
    Ok(driver::Driver::watch(cluster, options, metrics).await?.run().boxed())
}
