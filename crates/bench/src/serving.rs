//! Inference services: the hand-over between roles, and many services at once.
//!
//! No workload controller runs, so the operator and the API server are all that is measured.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use anyhow::Context;
use futures::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};
use sirdar_api::{
    core::{Kind, Meta, Object},
    group::POD_GROUP,
    serving::{INFER_SERVICE, INFER_SERVICE_SET, INSTANCE_SET, names::label},
};
use sirdar_testkit::{Daemon, Rig, Scope, Usage};
use tokio::{sync::mpsc, time::sleep};

const ROLES: [&str; 3] = ["decode", "prefill", "router"];
const CONNECTIONS: usize = 16;
const WAITING: usize = 50;
/// All that a set becomes, parents first.
const KINDS: [Kind; 7] = [
    INFER_SERVICE_SET,
    INFER_SERVICE,
    INSTANCE_SET,
    POD_GROUP,
    Kind::SERVICE,
    Kind::STATEFUL_SET,
    Kind::DEPLOYMENT,
];

#[derive(clap::Args)]
pub struct Args {
    /// Services that are submitted at once, of three roles each
    #[arg(long, default_value_t = 200)]
    services: usize,
    /// Instances in each of their roles
    #[arg(long, default_value_t = 1)]
    instances: usize,
    /// Times to repeat that, each on a fresh cluster
    #[arg(long, default_value_t = 3)]
    runs: usize,
    /// Hand-overs to time
    #[arg(long, default_value_t = 30)]
    samples: usize,
    /// Keep etcd on disk, where each write waits for fsync, instead of in memory
    #[arg(long)]
    on_disk: bool,
}

impl Args {
    fn workloads(&self) -> usize {
        self.services * ROLES.len() * self.instances
    }
}

pub async fn run(args: Args, sirdar: &Path) -> anyhow::Result<()> {
    let start = || Bench::start(sirdar, args.on_disk);
    if args.samples > 0 {
        let mut bench = start().await?;
        let control = bench.operate().await?;
        let round_trip = bench.rig.round_trip().await;
        let mut times = bench.hand_overs(args.samples).await?;
        times.sort();
        let (median, p90) = (times[times.len() / 2], times[times.len() * 9 / 10]);
        let trips = median.div_duration_f64(round_trip);
        println!(
            "hand-over: median {median:.1?}, p90 {p90:.1?}; {trips:.1} round trips of {round_trip:.1?}"
        );
        println!(
            "waiting: {:?} of CPU in 5 s, with {WAITING} services held back",
            bench.idle_cpu(&control).await?
        );
    }

    for _ in 0..args.runs {
        let mut bench = start().await?;
        let control = bench.operate().await?;
        let ([workloads, statuses], usage) = bench.fan_out(&control, &args).await?;
        let objects = bench.copy_objects().await;
        drop((control, bench));

        let mut bench = start().await?;
        let began = Instant::now();
        bench.create_all(&objects).await?;
        let bare = bench.arrivals(args.workloads()).await? - began;
        println!(
            "{} services, {} objects: last workload {workloads:.2?}, bare client {bare:.2?}, ratio {:.2}; \
             last status {statuses:.1?}, by then {:.2?} of CPU and {:.0} MiB",
            args.services,
            objects.len(),
            workloads.div_duration_f64(bare),
            usage.cpu,
            usage.peak_memory_mib,
        );
    }
    Ok(())
}

/// A workload, of which only its arrival matters.
#[derive(PartialEq, Deserialize)]
struct Workload<const IS_STATEFUL: bool> {
    metadata: Meta,
}

impl<const IS_STATEFUL: bool> Object for Workload<IS_STATEFUL> {
    const KIND: Kind = if IS_STATEFUL { Kind::STATEFUL_SET } else { Kind::DEPLOYMENT };

    fn meta(&self) -> &Meta {
        &self.metadata
    }
}

struct Bench {
    rig: Rig,
    /// When each new workload was seen.
    workloads: mpsc::UnboundedReceiver<Instant>,
}

impl Bench {
    async fn start(sirdar: &Path, on_disk: bool) -> anyhow::Result<Self> {
        async fn watch<T: Object>(
            rig: &Rig,
            seen: mpsc::UnboundedSender<Instant>,
        ) -> anyhow::Result<()> {
            rig.cluster().watch::<T>().await?.on_change(move |old, _| {
                if old.is_none() {
                    let _ = seen.send(Instant::now());
                }
            });
            Ok(())
        }
        let setup = Rig::bare().sirdar(sirdar);
        let rig = if on_disk { setup.on_disk() } else { setup }.start().await;
        let (seen, workloads) = mpsc::unbounded_channel();
        watch::<Workload<true>>(&rig, seen.clone()).await?;
        watch::<Workload<false>>(&rig, seen).await?;
        Ok(Self { rig, workloads })
    }

    /// Starts the operator, and returns once it has shown that it works.
    async fn operate(&mut self) -> anyhow::Result<Daemon> {
        let daemon = self.rig.control(&["--only", "serving"]).await;
        self.rig.namespace("warm-up").await;
        self.rig
            .cluster()
            .create(INFER_SERVICE_SET, "warm-up", &set("warm-up", "Parallel", 1))
            .await?;
        self.arrivals(ROLES.len()).await?;
        Ok(daemon)
    }

    /// When the last of so many new workloads was seen.
    async fn arrivals(&mut self, count: usize) -> anyhow::Result<Instant> {
        let mut last = Instant::now();
        for _ in 0..count {
            let next = tokio::time::timeout(Duration::from_secs(60), self.workloads.recv()).await;
            last = next.ok().flatten().context("no workload has appeared for a minute")?;
        }
        Ok(last)
    }

    async fn create_all(&self, objects: &[(Kind, Value)]) -> anyhow::Result<()> {
        let creations = stream::iter(objects)
            .map(|(kind, object)| self.rig.cluster().create(*kind, "default", object));
        Ok(creations.buffer_unordered(CONNECTIONS).try_for_each(async |_| Ok(())).await?)
    }

    /// From sending decode's readiness to seeing prefill's workload, which follows its PodGroup and its Service.
    async fn hand_overs(&mut self, samples: usize) -> anyhow::Result<Vec<Duration>> {
        let mut times = Vec::new();
        for sample in 0..samples {
            self.create_all(&[(INFER_SERVICE_SET, set(&format!("order-{sample}"), "Priority", 1))])
                .await?;
            self.arrivals(1).await?;
            sleep(Duration::from_millis(200)).await;
            let ready = json!({"observedGeneration": 1, "replicas": 2, "readyReplicas": 2, "updatedReplicas": 2});
            let sent = Instant::now();
            self.rig
                .patch_status(Kind::STATEFUL_SET, format!("order-{sample}-0-decode-0"), ready)
                .await;
            times.push(self.arrivals(1).await? - sent);
        }
        Ok(times)
    }

    async fn idle_cpu(&mut self, daemon: &Daemon) -> anyhow::Result<Duration> {
        let sets: Vec<_> = (0..WAITING)
            .map(|n| (INFER_SERVICE_SET, set(&format!("idle-{n}"), "Priority", 1)))
            .collect();
        self.create_all(&sets).await?;
        self.arrivals(sets.len()).await?;
        self.wait_for_statuses().await;
        let before = daemon.usage().cpu;
        sleep(Duration::from_secs(5)).await;
        Ok(daemon.usage().cpu - before)
    }

    /// The times to the last workload and to the last status.
    async fn fan_out(
        &mut self,
        daemon: &Daemon,
        args: &Args,
    ) -> anyhow::Result<([Duration; 2], Usage)> {
        let sets: Vec<_> = (0..args.services)
            .map(|n| (INFER_SERVICE_SET, set(&format!("llm-{n}"), "Parallel", args.instances)))
            .collect();
        let (before, start) = (daemon.usage(), Instant::now());
        self.create_all(&sets).await?;
        let time = self.arrivals(args.workloads()).await? - start;
        self.wait_for_statuses().await;
        let after = daemon.usage();
        Ok(([time, start.elapsed()], Usage { cpu: after.cpu - before.cpu, ..after }))
    }

    async fn wait_for_statuses(&self) {
        for kind in [INFER_SERVICE_SET, INFER_SERVICE, INSTANCE_SET] {
            while self.rig.list(kind).await.iter().any(|object| object["status"].is_null()) {
                sleep(Duration::from_millis(500)).await;
            }
        }
    }

    /// The sets and all that was made from them, as they would be sent to another cluster.
    async fn copy_objects(&self) -> Vec<(Kind, Value)> {
        let mut copies = Vec::new();
        for kind in KINDS {
            let scope = Scope::all().namespace("default");
            let scope = if kind == Kind::SERVICE { scope.has_label(label::SERVICE) } else { scope };
            for mut object in self.rig.list_in(kind, &scope).await {
                let (old, mut spec) = (object["metadata"].take(), object["spec"].take());
                if let Some(spec) = spec
                    .as_object_mut()
                    .filter(|spec| spec.get("clusterIP").is_some_and(|ip| ip != "None"))
                {
                    spec.retain(|member, _| !member.starts_with("clusterIP"));
                }
                let kept = ["name", "labels", "annotations", "ownerReferences"]
                    .map(|member| (member, old[member].clone()));
                let metadata: Value =
                    kept.into_iter().filter(|(_, value)| !value.is_null()).collect();
                copies.push((kind, json!({"apiVersion": kind.api_version(), "kind": kind.kind, "metadata": metadata, "spec": spec})));
            }
        }
        copies
    }
}

/// Two gangs of two pods, and a router.
fn set(name: &str, strategy: &str, instances: usize) -> Value {
    let roles = ROLES.iter().zip(1..).map(|(role, priority)| {
        let is_gang = *role != "router";
        let resources = if is_gang { json!({"limits": {"huawei.com/Ascend910": 8}}) } else { json!({}) };
        let container = json!({"name": role, "image": "engine:1", "resources": resources});
        json!({
            "name": role,
            "replicas": instances,
            "priority": priority,
            "workload": {"apiVersion": "apps/v1", "kind": if is_gang { "StatefulSet" } else { "Deployment" }},
            "metadata": {"labels": {label::GANG: is_gang.to_string()}},
            "spec": {
                "replicas": if is_gang { 2 } else { 1 },
                "selector": {"matchLabels": {"app": role}},
                "template": {
                    "metadata": {"labels": {"app": role}},
                    "spec": {"schedulerName": "volcano", "containers": [container]},
                },
            },
        })
    });
    json!({
        "apiVersion": INFER_SERVICE_SET.api_version(),
        "kind": INFER_SERVICE_SET.kind,
        "metadata": {"name": name},
        "spec": {"replicas": 1, "template": {"schedulingStrategy": {"type": strategy}, "roles": roles.collect::<Vec<_>>()}},
    })
}
