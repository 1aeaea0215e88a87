//! The job controller: turns AscendJobs and Volcano Jobs into pods, and delivers rank tables.
//!
//! Both kinds share one [plan](plan::plan), a pure function, and one driver. This crate must not know where pods are
//! placed or whether hardware is healthy.

mod ascend;
mod draft;
mod driver;
mod job;
mod plan;
mod table;
#[cfg(test)]
mod tests;
mod volcano;

use std::path::PathBuf;

use futures::FutureExt;
use prometheus_client::registry::Registry;
use serde_json::{Value, json};
use sirdar_api::core::Pod;
use sirdar_cluster::{Cluster, Part, Store};

#[derive(Clone, Debug)]
pub struct Options {
    /// Holds a folder `<namespace>.<job>` for each job that takes its rank table as a file.
    pub rank_table_dir: PathBuf,
}

/// Opens the watches, and returns the work.
pub async fn start(
    cluster: &Cluster,
    options: Options,
    metrics: &mut Registry,
) -> anyhow::Result<Part> {
    Ok(driver::Driver::watch(cluster, options, metrics).await?.run().boxed())
}

/// Merges annotations into this very pod, if it is still there.
async fn annotate(pods: &Store<Pod>, pod: &Pod, annotations: Value) -> sirdar_cluster::Result<()> {
    let patch = json!({"metadata": {"uid": pod.metadata.uid, "annotations": annotations}});
    match pods.patch(&pod.metadata.key(), &patch).await {
        Err(error) if !error.is_not_found() => Err(error),
        _ => Ok(()),
    }
}
