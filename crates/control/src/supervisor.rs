//! Starts the parts, lets each work when it may, and starts afresh when one must stop.

use std::collections::BTreeSet;

use futures::FutureExt;
use prometheus_client::{
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};
use sirdar_cluster::{Cluster, Incumbents, Part};
use tokio::task::JoinSet;

use crate::{Options, PartName, http::Status};

/// The parts, with their caches filled, none of them working yet.
pub struct Prepared {
    cluster: Cluster,
    incumbents: Incumbents,
    parts: Vec<(PartName, Part, Gauge)>,
}

impl Prepared {
    pub async fn new(
        cluster: &Cluster,
        options: &Options,
        status: &Status,
    ) -> anyhow::Result<Self> {
        // Watches of its own, so that dropping this also drops everything that the parts attached to them.
        let cluster = Cluster::new((**cluster).clone());
        let namespaces: BTreeSet<_> = options.incumbent_namespaces.iter().cloned().collect();
        let incumbents = Incumbents::among(&cluster.watch().await?, namespaces);
        let mut prepared = Self { cluster, incumbents, parts: Vec::new() };
        let mut metrics = Registry::default();
        let active = Family::<[(&str, &str); 1], Gauge>::default();
        let help = "1 while the part works; 0 on a standby, or while the service that it replaces is running";
        metrics.register("sirdar_part_active", help, active.clone());
        for &name in &options.parts {
            let part = name.start(&prepared.cluster, options, &mut metrics).await?;
            prepared.parts.push((
                name,
                part,
                active.get_or_create(&[("part", name.name())]).clone(),
            ));
        }
        status.publish(metrics);
        Ok(prepared)
    }

    /// Lets the parts work. Returns, with all of them stopped, when a rival of a working part appears.
    pub async fn work(mut self) -> anyhow::Result<()> {
        let mut tasks = JoinSet::new();
        for (name, part, active) in self.parts.drain(..) {
            tasks.spawn(work_unless_rivalled(name, part, active, self.incumbents.clone()).boxed());
        }
        let first_to_end = tasks.join_next().await;
        tasks.shutdown().await;
        first_to_end.transpose()?.unwrap_or(Ok(()))
    }
}

impl Drop for Prepared {
    fn drop(&mut self) {
        self.cluster.stop_watching();
    }
}

async fn work_unless_rivalled(
    name: PartName,
    part: Part,
    active: Gauge,
    mut rivals: Incumbents,
) -> anyhow::Result<()> {
    if let Some((pod, rival)) = rivals.find(name.replaces()) {
        tracing::warn!(
            "{name} is passive while {rival} runs (pod {pod}), and takes over when that is gone"
        );
        rivals.until(name.replaces(), false).await;
    }
    tracing::info!("{name} is active");
    active.set(1);
    tokio::select! {
        biased;
        () = rivals.until(name.replaces(), true) => Ok(()),
        ended = part => Err(ended.err().unwrap_or_else(|| anyhow::anyhow!("{name} stopped by itself"))),
    }
}
