//! Recovery from a chip fault in the lab, and one very large job beside a bare client.

pub mod stage;

use std::{
    collections::BTreeMap,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use serde_json::{Value, json};
use sirdar_api::{
    ascend_job,
    assignment::{RANK, holdings},
    core::{ConfigMap, Key, Meta, Pod},
    group::{GROUP_NAME, TASK_SPEC},
    job_summary,
    rank_table::{self, KEY},
    report::{ChipKind, Chips, DEVICE_NAMESPACE, DEVICE_PREFIX, DeviceReport},
};
use sirdar_testkit::{Kind, Rig, Scope};
use stage::{arrivals, is_bound, is_running, job, kubelets, last_of};
use tokio::{sync::mpsc::unbounded_channel, time::sleep};

use crate::{
    scheduler::load::{Load, Shape},
    tracker::{each, median},
};

/// Lets the cluster finish with what came before.
const REST: Duration = Duration::from_millis(500);
/// Faults in a large job. Its one spare node has room for them all.
const REPAIRS: usize = 5;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    measure: Measure,
}

#[derive(clap::Subcommand)]
enum Measure {
    /// From a chip failing under a job to the replacements being bound, in the lab
    Fault {
        /// Pods of eight chips in the job
        #[arg(long, default_value_t = 8)]
        pods: usize,
        /// Faults for each way of rescheduling
        #[arg(long, default_value_t = 9)]
        rounds: usize,
    },
    /// From submitting one job to all of its pods Running and its summary complete; then chip faults in it
    Large {
        #[arg(long, default_value_t = 5000)]
        pods: usize,
        #[arg(long, default_value_t = 1)]
        rounds: usize,
    },
}

pub async fn run(args: Args, sirdar: &Path) -> anyhow::Result<()> {
    let (Measure::Fault { pods, rounds } | Measure::Large { pods, rounds }) = args.measure;
    ensure!(pods > 1 && rounds > 0, "there must be two pods and a round at least");
    match args.measure {
        Measure::Fault { .. } => faults(sirdar, pods, rounds).await,
        Measure::Large { .. } => large(sirdar, pods, rounds).await,
    }
}

async fn faults(sirdar: &Path, size: usize, rounds: usize) -> anyhow::Result<()> {
    println!(
        "{:<8} {:>8} {:>13} {:>10} {:>11} {:>12} {:>15}",
        "restart",
        "replaced",
        "median bound",
        "worst",
        "round trip",
        "round trips",
        "median Running"
    );
    for (name, replaced) in [("pod", 1), ("job", size)] {
        // Spare nodes, so that no replacement waits for a chip to be reset.
        let rig = Rig::lab(sirdar, &format!("910b={}", size + rounds)).on_disk().start().await;
        let pods = rig.cluster().watch::<Pod>().await?;
        let (mut bound, mut running) = (arrivals(&pods, is_bound), arrivals(&pods, is_running));
        let round_trip = rig.round_trip().await;
        rig.create(ascend_job::KIND, job(name, size, 8, replaced == 1)).await;
        last_of(size, &mut bound).await?;
        last_of(size, &mut running).await?;
        let (mut to_bound, mut to_running) = (Vec::new(), Vec::new());
        for _ in 0..rounds {
            sleep(REST).await;
            let victim = pods
                .get(&Key::new("default", format!("{name}-worker-0")))
                .context("the worker is gone")?;
            let start = Instant::now();
            rig.fault(&[victim.node().unwrap_or_default(), "3"]).await;
            to_bound.push(last_of(replaced, &mut bound).await? - start);
            to_running.push(last_of(replaced, &mut running).await? - start);
        }
        let worst = to_bound.iter().max().copied().unwrap_or_default();
        let (bound, running) = (median(to_bound), median(to_running));
        let trips = bound.div_duration_f64(round_trip);
        println!(
            "{name:<8} {replaced:>8} {bound:>13.1?} {worst:>10.1?} {round_trip:>11.2?} {trips:>12.1} {running:>15.1?}"
        );
    }
    Ok(())
}

async fn large(sirdar: &Path, pods: usize, rounds: usize) -> anyhow::Result<()> {
    println!(
        "{:>6} {:>10} {:>12} {:>7} {:>12} {:>12} {:>9} {:>15}",
        "pods",
        "Sirdar",
        "bare client",
        "ratio",
        "round trips",
        "Sirdar CPU",
        "peak MiB",
        "fault to bound"
    );
    for _ in 0..rounds {
        let rig = cluster_for(sirdar, pods).await?;
        let mut control = rig.control(&[]).await;
        control.wait_for_log("serving gRPC").await;
        sleep(REST).await;
        let (round_trip, idle) = (rig.round_trip().await, control.usage());
        let submit = async {
            rig.create(ascend_job::KIND, job("large", pods, 1, true)).await;
            Ok(())
        };
        let ours = until_whole(&rig, pods, submit, async { Ok(()) }).await?;
        let (usage, made) = (control.usage(), rig.list(Kind::POD).await);
        let summaries = rig.cluster().list::<ConfigMap>(&summary_scope()).await?;
        let parts: Vec<_> = summaries.iter().filter_map(|part| part.data.get(KEY)).collect();
        ensure!(
            rank_table::read(&parts.concat())?.len() == pods,
            "the summary does not list every chip"
        );
        let repair = median(repairs(&rig, pods).await?);
        drop((control, rig));

        let rig = cluster_for(sirdar, pods).await?;
        let copies = made.into_iter().map(Replica::of).collect::<anyhow::Result<Vec<_>>>()?;
        let place = each(copies.iter().map(async |copy| {
            rig.cluster().create(Kind::POD, "default", &copy.pod).await?;
            rig.cluster().bind(&copy.meta, &copy.node, &copy.assignment).await
        }));
        let summarise =
            each(summaries.iter().map(|part| rig.cluster().write_config_map(part, None)));
        let bare = until_whole(&rig, pods, place, summarise).await?;
        let (ratio, trips, cpu) =
            (ours.div_duration_f64(bare), ours.div_duration_f64(round_trip), usage.cpu - idle.cpu);
        println!(
            "{pods:>6} {ours:>10.2?} {bare:>12.2?} {ratio:>7.2} {trips:>12.0} {cpu:>12.1?} {:>9.0} {repair:>15.1?}",
            usage.peak_memory_mib
        );
    }
    Ok(())
}

/// Reports the chip of one worker after another as broken, as an agent would, and times each until its pod is bound again.
async fn repairs(rig: &Rig, count: usize) -> anyhow::Result<Vec<Duration>> {
    let pods = rig.cluster().watch::<Pod>().await?;
    let (mut bound, mut times) = (arrivals(&pods, is_bound), Vec::new());
    last_of(count, &mut bound).await?;
    for index in (0..count - 1).step_by(count.div_ceil(REPAIRS)) {
        sleep(REST * 3).await;
        let key = Key::new("default", format!("large-worker-{index}"));
        let victim = pods.get(&key).context("the worker is gone")?;
        let unhealthy = holdings(&victim)?.into_iter().map(|held| held.chip).collect();
        let report =
            DeviceReport::new(ChipKind::Ascend910, &Chips { unhealthy, ..Chips::default() }, 2);
        let map =
            format!("{DEVICE_NAMESPACE}/{DEVICE_PREFIX}{}", victim.node().unwrap_or_default());
        let start = Instant::now();
        rig.patch(Kind::CONFIG_MAP, map, json!({"data": {DeviceReport::KEY: report.to_json()}}))
            .await;
        times.push(last_of(1, &mut bound).await? - start);
        rig.patch_status(Kind::POD, &key, json!({"phase": "Running", "podIP": "10.244.0.1"})).await;
    }
    Ok(times)
}

/// A pod that Sirdar made and bound, as the two writes that would make it again.
struct Replica {
    pod: Value,
    meta: Meta,
    node: String,
    assignment: BTreeMap<String, String>,
}

impl Replica {
    fn of(mut pod: Value) -> anyhow::Result<Self> {
        let meta: Meta = serde_json::from_value(pod["metadata"].take())?;
        let (own, assignment): (BTreeMap<_, _>, _) = meta
            .annotations
            .to_map()
            .into_iter()
            .partition(|(key, _)| [GROUP_NAME, TASK_SPEC, RANK].contains(&key.as_str()));
        let node = serde_json::from_value(pod["spec"]["nodeName"].take())?;
        let metadata = json!({"name": meta.name, "labels": meta.labels, "annotations": own, "ownerReferences": meta.owner_references});
        Ok(Self {
            pod: json!({"metadata": metadata, "spec": pod["spec"]}),
            meta: Meta { uid: String::new(), ..meta },
            node,
            assignment,
        })
    }
}

async fn cluster_for(sirdar: &Path, pods: usize) -> anyhow::Result<Rig> {
    let rig = Rig::bare().sirdar(sirdar).on_disk().start().await;
    Load { shape: Shape::Reported, nodes: pods.div_ceil(8) + 1, pods }.create_nodes(&rig).await?;
    Ok(rig)
}

fn summary_scope() -> Scope {
    Scope::all().label(job_summary::LABEL, "true")
}

/// Times `begin`, then `finish` once all pods run, up to a complete summary. Meanwhile it stands in for the kubelets.
async fn until_whole(
    rig: &Rig,
    count: usize,
    begin: impl Future<Output = anyhow::Result<()>>,
    finish: impl Future<Output = anyhow::Result<()>>,
) -> anyhow::Result<Duration> {
    let pods = rig.cluster().watch_in::<Pod>(Scope::all()).await?;
    let (kubelets, mut running) = (kubelets(rig, &pods), arrivals(&pods, is_running));
    let (sender, mut complete) = unbounded_channel();
    let summaries = rig.cluster().watch_in::<ConfigMap>(summary_scope()).await?;
    let parts = summaries.clone();
    summaries.on_change(move |_, _| {
        let parts = parts.list();
        let is_done = |part: &ConfigMap| {
            part.data.get("total") == Some(&parts.len().to_string())
                && part.data.get("job_status") == Some(job_summary::Status::Running.name())
                && part.data.get(KEY).is_some_and(rank_table::is_complete)
        };
        if !parts.is_empty() && parts.iter().all(|part| is_done(part)) {
            let _ = sender.send((Instant::now(), ()));
        }
    });
    let start = Instant::now();
    let job = async {
        begin.await?;
        let all_run = last_of(count, &mut running).await?;
        finish.await?;
        Ok(all_run.max(last_of(1, &mut complete).await?) - start)
    };
    tokio::select! {
        time = job => time,
        failure = kubelets => Err(failure),
    }
}
