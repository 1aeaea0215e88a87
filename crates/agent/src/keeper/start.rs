//! From nothing to a view that is safe to show.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, bail};
use futures::StreamExt;
use sirdar_api::chip_state::Record;
use sirdar_cluster::Cluster;
use sirdar_driver::{Driver, Error, Inventory};
use sirdar_npu::Family;
use tokio::sync::mpsc;

use super::{Keeper, Running, inputs};
use crate::{
    Config, Timings,
    agent::{Agent, Watched, ask},
    offer, slices, tenants, time,
    view::{Status, View},
    warden::{Rules, Warden},
};

/// Fault events that may wait. Beyond that they are dropped, and the next full read finds what is still active.
const QUEUED_EVENTS: usize = 4096;
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// Returns once every chip's health has been read and every stored isolation is in force, so that a restart never
/// shows a faulty chip as healthy.
pub async fn start(
    mut config: Config,
    driver: Arc<dyn Driver>,
    cluster: Cluster,
) -> anyhow::Result<(Arc<Agent>, Keeper)> {
    let watched = Watched::open(&cluster, &config.node).await?;
    if watched.node.get().is_none() {
        bail!("the cluster has no node {:?}: give its name with --node or NODE_NAME", config.node);
    }
    let found = discover(&driver, config.timings).await?;
    let (sink, events) = mpsc::channel(QUEUED_EVENTS);
    let subscribed =
        ask(&driver, |driver| driver.subscribe(Box::new(move |event| _ = sink.try_send(event))))
            .await;
    if let Err(cause) = subscribed {
        tracing::info!("faults are found only by reading every {:?}: {cause}", config.timings.poll);
    }
    if found.family == Family::A3 {
        let independent = config.single_die;
        match ask(&driver, move |driver| driver.set_independent_dies(independent)).await {
            Err(cause) if independent => bail!("cannot let containers use single dies: {cause}"),
            Err(cause) => tracing::debug!("the die policy is left as it is: {cause}"),
            Ok(()) => {}
        }
    }

    // The stored record takes the place of this blank one with the first input.
    let warden = Warden::new(
        (&config).into(),
        Rules::default(),
        found.clone(),
        Record::default(),
        time::now(),
    );
    let (default_mode, node) = (config.mode, watched.node.get().unwrap_or_default());
    config.mode = offer::mode_of(&node, default_mode, warden.hardware()).unwrap_or(default_mode);
    if let Some(why) = offer::refusal(config.mode, warden.hardware()) {
        bail!("{why}");
    }
    let mut keeper = Keeper {
        warden,
        events,
        inputs: inputs::listen(&watched),
        found,
        taken: BTreeSet::new(),
        blind: true,
        isolations_adopted: false,
        lists_adopted: false,
        complaints: BTreeMap::new(),
        tables_known: [false; 2],
        default_mode,
        mode_changed: false,
    };
    let status: Arc<Status> = Arc::new(keeper.status());
    let view = View { status, tenants: Arc::default(), cuts: Arc::default() };
    let agent = Agent::new(config, driver, cluster, watched, view);

    let mut running = Running::new();
    keeper.catch_up(&agent, &mut running);
    slices::survey(&agent, &mut *agent.cutter.lock().await).await;
    // The kubelet may not be up yet, and then the pods' annotations must do.
    let _ = tenants::refresh(&agent).await;
    keeper.step(&agent, &mut running);
    while let Some(done) = running.next().await {
        keeper.finish(&agent, done);
        keeper.step(&agent, &mut running);
    }
    drop(running);
    let Inventory { chips, chip_name, .. } = &keeper.found;
    let (node, mode, hot_reset) = (&agent.config.node, agent.config.mode, agent.config.hot_reset);
    tracing::info!(node, ?mode, ?hot_reset, "found {} {chip_name} chips", chips.len());
    Ok((agent, keeper))
}

/// Waits for the driver and for the chips that it announces. Those that are very late are found afterwards.
async fn discover(driver: &Arc<dyn Driver>, timings: Timings) -> anyhow::Result<Inventory> {
    let (began, mut pause) = (Instant::now(), Duration::from_millis(100));
    loop {
        let found = ask(driver, |driver| driver.discover()).await.and_then(|found| {
            if found.chips.is_empty() {
                Err(Error::Failed("it lists none".to_owned()))
            } else {
                Ok(found)
            }
        });
        match found {
            // Chips that are up are not kept waiting for long by one that may never be.
            Ok(found)
                if found.pending == 0 || began.elapsed() >= timings.start.min(timings.poll) =>
            {
                return Ok(found);
            }
            Ok(found) => tracing::info!("waiting for {} more chips or cards", found.pending),
            Err(cause) if began.elapsed() >= timings.start => {
                return Err(cause)
                    .context("the driver has found no chip (see whether `npu-smi info` does)");
            }
            Err(cause) => tracing::warn!("waiting for the driver to find a chip: {cause}"),
        }
        tokio::time::sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}
