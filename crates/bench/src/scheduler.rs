//! The scheduler beside kube-scheduler and a client that only sends Bindings, each on a fresh cluster.

pub mod load;
mod wire;

use std::{
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use clap::ValueEnum;
use load::{Load, Shape};
use serde_json::json;
use sirdar_api::group::POD_GROUP;
use sirdar_testkit::{Daemon, Kind, Rig, Scope, Usage};
use tokio::time::{sleep, timeout};
use wire::Wire;

/// Pods that are still not bound after this long without a Binding are stranded.
const STALL: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_enum, default_value_t = Measure::Throughput)]
    measure: Measure,
    #[arg(long, value_enum, default_value_t = Shape::Plain)]
    load: Shape,
    #[arg(long, default_value_t = 1000)]
    nodes: usize,
    /// [default: 4000 for throughput, 200 for latency]
    #[arg(long)]
    pods: Option<usize>,
    /// For latency: pods that fit nowhere, and wait throughout
    #[arg(long, default_value_t = 0)]
    waiting: usize,
    /// Run Sirdar and the bare client as a service account, which priority and fairness may throttle
    #[arg(long)]
    service_account: bool,
    /// Leave out the other contenders
    #[arg(long, value_enum, value_delimiter = ',')]
    only: Vec<Contender>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Measure {
    /// Pods that exist before the scheduler starts, in gangs of eight
    Throughput,
    /// One pod at a time, from its creation to its Binding
    Latency,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Contender {
    Sirdar,
    KubeScheduler,
    /// Sends Bindings that were encoded beforehand, and decides and watches nothing
    Bare,
}

struct Throughput {
    bound: usize,
    per_second: f64,
    /// From the contender's start to its last Binding.
    total: Duration,
    usage: Option<Usage>,
    server_cpu: Duration,
    throttled: u64,
}

pub async fn run(args: Args, sirdar: &Path) -> anyhow::Result<()> {
    let pods = args.pods.unwrap_or(if args.measure == Measure::Latency { 200 } else { 4000 });
    ensure!(args.nodes > 0 && pods > 1, "there must be a node and two pods at least");
    let load = Load { shape: args.load, nodes: args.nodes, pods };
    let all = Contender::value_variants().iter().copied();
    let contenders: Vec<_> =
        all.filter(|it| args.only.is_empty() || args.only.contains(it)).collect();
    println!("{pods} pods on {} nodes, load {}", load.nodes, name(&load.shape));
    match args.measure {
        Measure::Throughput => compare_throughput(&args, load, &contenders, sirdar).await,
        Measure::Latency => {
            println!("{:<15} {:>8} {:>8} {:>18}", "", "p50 ms", "p99 ms", "idle CPU ms per s");
            for contender in contenders.into_iter().filter(|it| *it != Contender::Bare) {
                let (times, idle) = latency(&args, load, contender, sirdar).await?;
                let [p50, p99] =
                    [50, 99].map(|percent| millis(times[(times.len() - 1) * percent / 100]));
                println!("{:<15} {p50:>8.1} {p99:>8.1} {:>18.1}", name(&contender), millis(idle));
            }
            Ok(())
        }
    }
}

async fn compare_throughput(
    args: &Args,
    load: Load,
    contenders: &[Contender],
    sirdar: &Path,
) -> anyhow::Result<()> {
    println!(
        "{:<15} {:>6} {:>7} {:>8} {:>11} {:>9} {:>15} {:>5}",
        "", "bound", "pods/s", "total s", "CPU ms/pod", "peak MiB", "server ms/pod", "429s"
    );
    let mut results = Vec::new();
    for &contender in contenders {
        let result = throughput(args, load, contender, sirdar).await?;
        let per_pod = |cpu| millis(cpu) / result.bound as f64;
        let cpu = result.usage.map_or("-".to_owned(), |usage| format!("{:.2}", per_pod(usage.cpu)));
        let memory =
            result.usage.map_or("-".to_owned(), |usage| format!("{:.0}", usage.peak_memory_mib));
        println!(
            "{:<15} {:>6} {:>7.0} {:>8.1} {cpu:>11} {memory:>9} {:>15.2} {:>5}",
            name(&contender),
            result.bound,
            result.per_second,
            result.total.as_secs_f64(),
            per_pod(result.server_cpu),
            result.throttled,
        );
        results.push((contender, result));
    }
    let [(Contender::Sirdar, ours), peers @ ..] = &results[..] else { return Ok(()) };
    for (peer, theirs) in peers {
        let cost = ours.usage.zip(theirs.usage).map(|(our, their)| {
            let cpu =
                (millis(our.cpu) / ours.bound as f64) / (millis(their.cpu) / theirs.bound as f64);
            format!(
                ", {cpu:.3} of its CPU per pod, {:.2} of its memory",
                our.peak_memory_mib / their.peak_memory_mib
            )
        });
        println!(
            "against {}: {:.2} times its rate{}",
            name(peer),
            ours.per_second / theirs.per_second,
            cost.unwrap_or_default()
        );
    }
    Ok(())
}

async fn throughput(
    args: &Args,
    load: Load,
    contender: Contender,
    sirdar: &Path,
) -> anyhow::Result<Throughput> {
    let mut rig = Rig::bare().on_disk().start().await;
    load.create_nodes(&rig).await?;
    load.create_gangs(&rig, contender == Contender::Sirdar).await?;
    let kubeconfig = credentials(&rig, args.service_account).await;
    let mut bindings = Wire::connect(&rig.kubeconfig()).await?.watch_bindings().await?;
    let (bare, orders) = (Wire::connect(&kubeconfig).await?, load.bindings());
    let server = rig.control_plane().api_server().id();

    let (start, server_before) = (Instant::now(), Usage::of(server).cpu);
    let daemon = launch(&rig, load, contender, sirdar, &kubeconfig).await;
    let sending = tokio::spawn(bare.post_all(if daemon.is_none() { orders } else { Vec::new() }));
    let mut times = Vec::new();
    while times.len() < load.pods
        && let Ok(Some(time)) = timeout(STALL, bindings.recv()).await
    {
        times.push(time);
    }
    sending.await??;
    let [first, .., last] = times[..] else {
        anyhow::bail!("{} bound next to nothing", name(&contender))
    };
    let server_cpu = Usage::of(server).cpu - server_before;
    if contender == Contender::Sirdar && times.len() == load.pods {
        // Its CPU time includes the status that it writes after the last Binding.
        let running = |groups: &[serde_json::Value]| {
            groups.iter().all(|group| group["status"]["phase"] == "Running")
        };
        rig.wait_for_all(POD_GROUP, Scope::all(), running).await;
        load.check(&rig).await?;
    }
    Ok(Throughput {
        bound: times.len(),
        per_second: (times.len() - 1) as f64 / (last - first).as_secs_f64(),
        total: last - start,
        usage: daemon.as_ref().map(Daemon::usage),
        server_cpu,
        throttled: wire::throttled(&rig).await?,
    })
}

/// The sorted times, and the CPU time that the contender uses in a second in which nothing happens.
async fn latency(
    args: &Args,
    load: Load,
    contender: Contender,
    sirdar: &Path,
) -> anyhow::Result<(Vec<Duration>, Duration)> {
    const WARM_UP: usize = 5;
    const IDLE_SECONDS: u32 = 3;
    let ours = contender == Contender::Sirdar;
    let rig = Rig::bare().on_disk().start().await;
    load.create_nodes(&rig).await?;
    load.create_misfits(&rig, args.waiting, ours).await?;
    let kubeconfig = credentials(&rig, args.service_account).await;
    let mut bindings = Wire::connect(&rig.kubeconfig()).await?.watch_bindings().await?;
    let daemon = launch(&rig, load, contender, sirdar, &kubeconfig)
        .await
        .context("the bare client has no latency")?;
    let mut times = Vec::new();
    for number in 0..WARM_UP + load.pods {
        if number == WARM_UP {
            settle(&daemon).await;
        }
        let (pod, start) = (load.lone_pod(number, ours), Instant::now());
        rig.cluster().create(Kind::POD, "default", &pod).await?;
        let bound = timeout(10 * STALL, bindings.recv())
            .await
            .ok()
            .flatten()
            .context("a pod was not bound")?;
        times.extend((number >= WARM_UP).then(|| bound - start));
        sleep(Duration::from_millis(10)).await;
    }
    settle(&daemon).await;
    let before = daemon.usage().cpu;
    sleep(Duration::from_secs(IDLE_SECONDS.into())).await;
    times.sort();
    Ok((times, (daemon.usage().cpu - before) / IDLE_SECONDS))
}

/// Waits until the daemon is nearly idle, for two minutes at most.
pub async fn settle(daemon: &Daemon) {
    for _ in 0..40 {
        let before = daemon.usage().cpu;
        sleep(Duration::from_secs(3)).await;
        if daemon.usage().cpu - before <= Duration::from_millis(10) {
            break;
        }
    }
}

async fn launch(
    rig: &Rig,
    load: Load,
    contender: Contender,
    sirdar: &Path,
    kubeconfig: &Path,
) -> Option<Daemon> {
    match contender {
        Contender::Bare => None,
        Contender::Sirdar => {
            let mut command =
                rig.command(sirdar, &["control", "--only", "scheduler", "--kubeconfig"]);
            command.arg(kubeconfig);
            Some(rig.spawn("control", command))
        }
        Contender::KubeScheduler => {
            let packing = json!({"type": "MostAllocated", "resources": [{"name": load.resource(), "weight": 1}]});
            let config = json!({
                "clientConnection": {"qps": 5000, "burst": 5000},
                "profiles": [{"pluginConfig": [{"name": "NodeResourcesFit", "args": {"scoringStrategy": packing}}]}],
            });
            Some(rig.kube_scheduler(config).await)
        }
    }
}

async fn credentials(rig: &Rig, service_account: bool) -> std::path::PathBuf {
    if !service_account {
        return rig.kubeconfig();
    }
    let binding = "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: contender},
        roleRef: {kind: ClusterRole, name: cluster-admin, apiGroup: rbac.authorization.k8s.io},
        subjects: [{kind: ServiceAccount, name: contender, namespace: default}]}";
    rig.apply(binding).await;
    rig.kubeconfig_for("default", "contender").await
}

fn name(choice: &impl ValueEnum) -> String {
    choice.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}

fn millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}
