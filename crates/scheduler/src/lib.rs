//! The gang scheduler: from the cluster to placement and back.
//!
//! Watches feed a mirror of the cluster, which keeps the placement engine current. The engine decides, and the driver
//! carries its decisions out: one Binding for each pod, and status afterwards. This crate must not know how nodes and
//! chips are chosen.

mod annotate;
mod binder;
mod driver;
mod explain;
mod metrics;
mod mirror;
mod read;
mod reporter;
mod sources;
mod status;

use std::{collections::BTreeMap, time::SystemTime};

pub use explain::{QueueUse, State, Subject, Why, explain, feasible_nodes, queues};
use futures::FutureExt;
use prometheus_client::registry::Registry;
use sirdar_api::{core::Pod, group, node_info::label};
use sirdar_cluster::{Cluster, Part};
pub use sirdar_placement::Settings;
use sirdar_placement::Time;

use crate::{metrics::Metrics, sources::Sources};

#[derive(Clone, Debug)]
pub struct Options {
    /// The values of `schedulerName` to answer to.
    pub names: Vec<String>,
    /// For each network tree, the node label of each level from 1 up.
    pub levels: BTreeMap<String, Vec<String>>,
    pub settings: Settings,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            names: group::SCHEDULER_NAMES.map(str::to_owned).into(),
            levels: [(group::steering::DEFAULT_TREE.to_owned(), vec![label::SUPER_POD.to_owned()])]
                .into(),
            settings: Settings::default(),
        }
    }
}

impl Options {
    /// Whether the pod is this scheduler's to place.
    fn serves(&self, pod: &Pod) -> bool {
        self.names.contains(&pod.spec.scheduler_name)
    }
}

/// Lists the cluster. The returned future schedules until it is dropped.
pub async fn start(
    cluster: &Cluster,
    options: Options,
    metrics: &mut Registry,
) -> anyhow::Result<Part> {
    let standing_by = !cluster.fence().is_open();
    let sources = Sources::open(cluster).await?;
    let (cluster, metrics) = (cluster.clone(), Metrics::register(metrics));
    Ok(driver::run(cluster, sources, options, metrics, standing_by).boxed())
}

fn now() -> Time {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}
