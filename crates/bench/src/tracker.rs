//! The tracker beside a bare client that makes the same writes and decides nothing.

mod grpc;

use std::{
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use sirdar_api::{
    assignment::{Devices, RANK},
    core::{ConfigMap, Key, Meta},
    group::POD_GROUP,
    job_summary::{self, NODE_SERIAL},
    rank_table,
    report::ChipKind,
};
use sirdar_cluster::{Cluster, Store};
use sirdar_testkit::{Daemon, Kind, Rig, Scope};
use tokio::{
    sync::mpsc,
    time::{sleep, timeout},
};

use crate::jobs::stage::{arrivals, is_running, last_of};

/// As many as the tracker has.
const WRITES_IN_FLIGHT: usize = 32;
const PATIENCE: Duration = Duration::from_secs(120);
/// Lets the API server finish with what came before.
const REST: Duration = Duration::from_millis(100);
const IDLE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    measure: Measure,
}

#[derive(clap::Subcommand)]
enum Measure {
    /// From a job's last pod turning Running to its complete summary
    Latency {
        #[arg(long, value_delimiter = ',', default_values_t = [8, 512])]
        pods: Vec<usize>,
        /// Jobs of each size
        #[arg(long, default_value_t = 9)]
        rounds: usize,
    },
    /// From starting the process to a complete summary of every running job
    ColdStart {
        #[arg(long, default_value_t = 1000)]
        jobs: usize,
        #[arg(long, default_value_t = 8)]
        pods: usize,
        #[arg(long, default_value_t = 3)]
        rounds: usize,
    },
    /// Every gRPC call, on clusters of several sizes
    Grpc {
        /// Each as JOBSxPODS
        #[arg(long, value_delimiter = ',', default_value = "100x8,1000x8,1x512,1x5120")]
        sizes: Vec<grpc::Size>,
    },
}

/// A cluster, and a watch on its summaries.
struct Bench {
    rig: Rig,
    summaries: Store<ConfigMap>,
    /// When each summary with a complete table was seen.
    completions: mpsc::UnboundedReceiver<Instant>,
}

pub async fn run(args: Args, sirdar: &Path) -> anyhow::Result<()> {
    match args.measure {
        Measure::Latency { pods, rounds } => {
            ensure!(rounds > 0 && !pods.contains(&0), "there must be a round and a pod at least");
            latency(
                Bench::new(sirdar, pods.iter().copied().max().unwrap_or(0)).await?,
                &pods,
                rounds,
            )
            .await
        }
        Measure::ColdStart { jobs, pods, rounds } => {
            ensure!(jobs * pods * rounds > 0, "there must be a round, a job and a pod at least");
            cold_start(Bench::new(sirdar, jobs.max(pods)).await?, jobs, pods, rounds).await
        }
        Measure::Grpc { sizes } => grpc::run(sirdar, &sizes).await,
    }
}

async fn latency(mut bench: Bench, sizes: &[usize], rounds: usize) -> anyhow::Result<()> {
    let mut tracker = bench.tracker().await;
    tracker.wait_for_log("serving gRPC").await;
    let round_trip = bench.rig.round_trip().await;
    println!("one round trip, from a small write to its watch event: {round_trip:.2?}");
    println!("{:>65} {:^32}", "", "a bare client's writes");
    println!(
        "{:>5} {:>9} {:>10} {:>10} {:>12} {:>14} {:>10} {:>10} {:>10}",
        "pods",
        "table kB",
        "median",
        "worst",
        "round trips",
        "beyond bare",
        "status",
        "summary",
        "as JSON"
    );
    for &pods in sizes {
        let (mut samples, mut table_bytes) = (<[Vec<_>; 4]>::default(), 0);
        for round in 0..rounds {
            let job = format!("of{pods}-{round}");
            bench.add_job(&job, pods).await?;
            each((0..pods).map(|rank| bench.add_pod(&job, rank, rank, rank > 0))).await?;
            // Work that the earlier pods cause is not part of this.
            sleep(REST * 2 + Duration::from_millis(pods as u64)).await;
            let key = job_summary::Summary::key(&Key::new("default", &job), 0);
            let pending = bench.summaries.get(&key).context("the job has no summary")?;
            let start = Instant::now();
            bench.run_pod(&job, 0).await?;
            let ours = bench.completed(1).await? - start;

            let complete = bench.summaries.get(&key).context("the summary is gone")?;
            table_bytes = complete.data.get(rank_table::KEY).map_or(0, str::len);
            let status = bench.bare_status(&format!("lone-{job}")).await?;
            let summary = bench.bare_summary(&pending, &complete, false).await?;
            let as_json = bench.bare_summary(&pending, &complete, true).await?;
            samples
                .iter_mut()
                .zip([ours, status, summary, as_json])
                .for_each(|(all, it)| all.push(it));
        }
        let worst = samples[0].iter().max().copied().unwrap_or_default();
        let [ours, status, summary, as_json] = samples.map(median);
        let (trips, beyond) =
            (ours.div_duration_f64(round_trip), ours.saturating_sub(status + summary));
        println!(
            "{pods:>5} {:>9} {ours:>10.1?} {worst:>10.1?} {trips:>12.1} {beyond:>14.1?} {status:>10.1?} {summary:>10.1?} {as_json:>10.1?}",
            table_bytes / 1000
        );
    }
    Ok(())
}

async fn cold_start(
    mut bench: Bench,
    jobs: usize,
    pods: usize,
    rounds: usize,
) -> anyhow::Result<()> {
    bench.add_running_jobs(jobs, pods).await?;
    let round_trip = bench.rig.round_trip().await;
    println!("{jobs} running jobs of {pods} pods; one round trip is {round_trip:.2?}");
    println!("{:>8} {:>12} {:>8} {:>9}", "Sirdar", "bare client", "its CPU", "peak MiB");
    let (mut ours, mut bare, mut idle) = (Vec::new(), Vec::new(), None);
    for _ in 0..rounds {
        let start = Instant::now();
        let mut tracker = bench.tracker().await;
        let time = bench.completed(jobs).await? - start;
        sleep(REST * 5).await;
        let usage = tracker.usage();
        if idle.is_none() {
            sleep(IDLE).await;
            idle = Some(tracker.usage().cpu - usage.cpu);
        }
        tracker.kill();
        let copies = bench.summaries.list();
        bench.clear().await?;

        let (start, client) = (Instant::now(), bench.rig.cluster());
        ensure!(client.list_as::<IgnoredAny>(Kind::POD, &Scope::all()).await?.len() == jobs * pods);
        each(copies.iter().map(|map| client.write_config_map(map, None))).await?;
        let theirs = bench.completed(jobs).await? - start;
        bench.clear().await?;
        println!("{time:>8.2?} {theirs:>12.2?} {:>8.2?} {:>9.0}", usage.cpu, usage.peak_memory_mib);
        ours.push(time);
        bare.push(theirs);
    }
    let (ours, bare) = (median(ours), median(bare));
    let (ratio, trips) = (ours.div_duration_f64(bare), ours.div_duration_f64(round_trip));
    println!("by the medians, {ratio:.2} times the bare client, or {trips:.0} round trips");
    println!("CPU in the next {IDLE:?}: {:?}", idle.unwrap_or_default());
    Ok(())
}

impl Bench {
    async fn new(sirdar: &Path, nodes: usize) -> anyhow::Result<Self> {
        let rig = Rig::bare().sirdar(sirdar).on_disk().start().await;
        let node = async |number| {
            let metadata = json!({"name": format!("n{number}"), "annotations": {NODE_SERIAL: format!("SN{number:08}")}});
            rig.cluster().create(Kind::NODE, "", &json!({"metadata": metadata})).await
        };
        each((0..nodes).map(node)).await?;
        let summaries: Store<ConfigMap> =
            rig.cluster().watch_in(Scope::all().label(job_summary::LABEL, "true")).await?;
        let (sender, completions) = mpsc::unbounded_channel();
        summaries.on_change(move |_, new| {
            if new
                .and_then(|map| map.data.get(rank_table::KEY))
                .is_some_and(rank_table::is_complete)
            {
                let _ = sender.send(Instant::now());
            }
        });
        Ok(Self { rig, summaries, completions })
    }

    async fn tracker(&self) -> Daemon {
        self.rig.control(&["--only", "tracker"]).await
    }

    /// When the last of the next `count` complete summaries was seen.
    async fn completed(&mut self, count: usize) -> anyhow::Result<Instant> {
        let mut last = None;
        for _ in 0..count {
            last = timeout(PATIENCE, self.completions.recv())
                .await
                .context("a summary is still missing")?;
        }
        last.context("the watch has ended")
    }

    /// How long a pod's status takes to reach a watch.
    async fn bare_status(&self, job: &str) -> anyhow::Result<Duration> {
        self.add_pod(job, 0, 0, false).await?;
        let watcher = Cluster::new((**self.rig.cluster()).clone());
        let pod = Scope::object(&Key::new("default", format!("{job}-0")));
        let mut running = arrivals(&watcher.watch_in(pod).await?, is_running);
        sleep(REST).await;
        let start = Instant::now();
        self.run_pod(job, 0).await?;
        Ok(last_of(1, &mut running).await? - start)
    }

    /// How long a ready-made summary takes to reach the watch, when it is sent as the tracker sends it or as JSON.
    async fn bare_summary(
        &mut self,
        pending: &ConfigMap,
        complete: &ConfigMap,
        as_json: bool,
    ) -> anyhow::Result<Duration> {
        let [pending, complete] = [pending, complete].map(|map| {
            let name = format!("copy-{as_json}-{}", map.metadata.name);
            ConfigMap { metadata: Meta { name, ..map.metadata.clone() }, data: map.data.clone() }
        });
        let (client, Meta { name, labels, .. }) = (self.rig.cluster(), &complete.metadata);
        let body = json!({"metadata": {"name": name, "labels": labels}, "data": complete.data});
        let version = client.write_config_map(&pending, None).await?.resource_version;
        sleep(REST).await;
        let start = Instant::now();
        if as_json {
            client.replace(Kind::CONFIG_MAP, &complete.metadata.key(), &body).await?;
        } else {
            client.write_config_map(&complete, Some(version)).await?;
        }
        Ok(self.completed(1).await? - start)
    }

    /// Jobs named `job0` and up, spread over as many nodes as there are jobs, or pods in one.
    async fn add_running_jobs(&self, jobs: usize, pods: usize) -> anyhow::Result<()> {
        let names: Vec<_> = (0..jobs).map(|job| format!("job{job}")).collect();
        each(names.iter().map(|job| self.add_job(job, pods))).await?;
        let members = (names.iter().enumerate())
            .flat_map(|(first, job)| (0..pods).map(move |rank| (job, rank, first + rank)));
        each(members.map(|(job, rank, node)| self.add_pod(job, rank, node % jobs.max(pods), true)))
            .await
    }

    /// Deletes all summaries.
    async fn clear(&self) -> anyhow::Result<()> {
        let summaries = self.summaries.list();
        each(
            summaries
                .iter()
                .map(|map| self.summaries.delete(map, sirdar_cluster::Deletion::Graceful)),
        )
        .await?;
        sleep(REST * 10).await;
        Ok(())
    }

    async fn add_job(&self, job: &str, pods: usize) -> anyhow::Result<()> {
        let metadata =
            json!({"name": job, "labels": {"framework": "pytorch"}, "ownerReferences": owner(job)});
        let group = json!({"apiVersion": POD_GROUP.api_version(), "kind": POD_GROUP.kind, "metadata": metadata, "spec": {"minMember": pods}});
        Ok(self.rig.cluster().create(POD_GROUP, "default", &group).await.map(drop)?)
    }

    /// A bound pod with eight chips.
    async fn add_pod(
        &self,
        job: &str,
        rank: usize,
        node: usize,
        running: bool,
    ) -> anyhow::Result<()> {
        let (name, kind, subnet) = (
            format!("{job}-{rank}"),
            ChipKind::Ascend910,
            format!("{}.{}", node / 250, node % 250),
        );
        let chips: Vec<_> = (0..8)
            .map(
                |id| json!({"device_id": id.to_string(), "device_ip": format!("29.{subnet}.{id}")}),
            )
            .collect();
        let devices = json!({"pod_name": name, "server_id": name, "host_ip": format!("10.0.{subnet}"), "super_pod_id": -1, "devices": chips});
        let container = json!({
            "name": "ascend",
            "image": "train",
            "env": [{"name": "MASTER_ADDR", "value": "10.96.0.20"}],
            "resources": {"limits": {kind.resource(): 8}},
        });
        let annotations = json!({RANK: rank.to_string(), Devices::key(kind): devices.to_string()});
        let pod = json!({
            "metadata": {"name": name, "annotations": annotations, "ownerReferences": owner(job)},
            "spec": {"nodeName": format!("n{node}"), "containers": [container]},
        });
        self.rig.cluster().create(Kind::POD, "default", &pod).await?;
        if running { self.run_pod(job, rank).await } else { Ok(()) }
    }

    async fn run_pod(&self, job: &str, rank: usize) -> anyhow::Result<()> {
        let id = format!("containerd://{rank:064x}");
        let container = json!({"name": "ascend", "containerID": id, "image": "train", "imageID": "", "ready": true, "restartCount": 0});
        let patch = json!({"status": {"phase": "Running", "containerStatuses": [container]}});
        self.rig
            .cluster()
            .patch_status(Kind::POD, &Key::new("default", format!("{job}-{rank}")), &patch)
            .await?;
        Ok(())
    }
}

fn owner(job: &str) -> Value {
    let kind = sirdar_api::ascend_job::KIND;
    json!([{"apiVersion": kind.api_version(), "kind": kind.kind, "name": job, "uid": format!("uid-{job}"), "controller": true}])
}

pub async fn each<T, E: Into<anyhow::Error>>(
    writes: impl Iterator<Item = impl Future<Output = Result<T, E>>>,
) -> anyhow::Result<()> {
    stream::iter(writes)
        .buffer_unordered(WRITES_IN_FLIGHT)
        .map_ok(drop)
        .map_err(Into::into)
        .try_collect()
        .await
}

pub fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}
