//! The whole control plane on a cluster that is full of running jobs.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use anyhow::ensure;
use sirdar_api::{
    ascend_job,
    core::{ConfigMap, Pod},
    job_summary, rank_table,
};
use sirdar_testkit::{Daemon, Rig, Scope, eventually};
use tokio::{sync::mpsc::UnboundedReceiver, time::sleep};

use crate::{
    jobs::stage::{arrivals, is_bound, is_running, job, kubelets, last_of},
    scheduler::{
        load::{Load, Shape},
        settle,
    },
    tracker::each,
    viewer,
};

const PODS_PER_JOB: usize = 8;
const CHIPS_PER_POD: u32 = 2;
const PODS_PER_NODE: usize = 4;
const LEASE: &str = "15s";
const IDLE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Args {
    /// Nodes of eight chips, each of which runs four pods
    #[arg(long, default_value_t = 5000)]
    nodes: usize,
}

pub async fn run(Args { nodes }: Args, sirdar: &Path) -> anyhow::Result<()> {
    let jobs = nodes * PODS_PER_NODE / PODS_PER_JOB;
    ensure!(jobs > 0, "there must be two nodes at least");
    let rig = Rig::bare().sirdar(sirdar).on_disk().start().await;
    // Spare nodes, for the pods that show when a new leader works.
    Load { shape: Shape::Reported, nodes: nodes + 4, pods: 0 }.create_nodes(&rig).await?;
    let pods = rig.cluster().watch::<Pod>().await?;
    let replica = async || rig.control(&["--leader-elect", "--lease-duration", LEASE]).await;

    let mut leader = replica().await;
    leader.wait_for_log("serving gRPC").await;
    let start = Instant::now();
    tokio::select! {
        failure = kubelets(&rig, &pods) => return Err(failure),
        filled = fill(&rig, jobs, arrivals(&pods, is_running)) => filled?,
    }
    println!(
        "{nodes} nodes, {jobs} jobs and {} pods running in {:.1?}",
        jobs * PODS_PER_JOB,
        start.elapsed()
    );
    at_rest("leader", &leader).await;

    let start = Instant::now();
    let mut standby = replica().await;
    standby.wait_for_log("standing by").await;
    println!("a standby is warm {:.2?} after its start", start.elapsed());
    let mut bound = arrivals(&pods, is_bound);
    last_of(jobs * PODS_PER_JOB, &mut bound).await?;
    let start = Instant::now();
    leader.stop().await;
    println!(
        "a clean stop to a new job bound: {:.2?}",
        probe(&rig, "after-stop", &mut bound).await? - start
    );
    at_rest("new leader", &standby).await;

    let mut last = replica().await;
    last.wait_for_log("standing by").await;
    let start = Instant::now();
    standby.kill();
    println!(
        "kill -9 to a new job bound, with a lease of {LEASE}: {:.2?}",
        probe(&rig, "after-kill", &mut bound).await? - start
    );
    ensure!(
        pods.list().len() == (jobs + 2) * PODS_PER_JOB,
        "a takeover changed the number of pods"
    );
    commands(&rig).await;
    viewer::script("cluster", sirdar, &rig.kubeconfig())
}

/// Submits jobs, and waits until all run and have complete summaries.
async fn fill<T>(
    rig: &Rig,
    jobs: usize,
    mut running: UnboundedReceiver<(Instant, T)>,
) -> anyhow::Result<()> {
    let summaries =
        rig.cluster().watch_in::<ConfigMap>(Scope::all().label(job_summary::LABEL, "true")).await?;
    each((0..jobs).map(|number| submit(rig, format!("job-{number}")))).await?;
    last_of(jobs * PODS_PER_JOB, &mut running).await?;
    let is_complete = |summary: &ConfigMap| {
        summary.data.get(rank_table::KEY).is_some_and(rank_table::is_complete)
    };
    eventually("every summary", async || {
        (summaries.list().iter().filter(|it| is_complete(it)).count() == jobs).then_some(())
    })
    .await;
    Ok(())
}

async fn submit(rig: &Rig, name: String) -> anyhow::Result<()> {
    let mut job = job(&name, PODS_PER_JOB, CHIPS_PER_POD, true);
    (job["apiVersion"], job["kind"]) =
        (ascend_job::KIND.api_version().into(), ascend_job::KIND.kind.into());
    rig.cluster().create(ascend_job::KIND, "default", &job).await?;
    Ok(())
}

/// Submits one more job, and returns when its last pod was bound.
async fn probe<T>(
    rig: &Rig,
    name: &str,
    bound: &mut UnboundedReceiver<(Instant, T)>,
) -> anyhow::Result<Instant> {
    submit(rig, name.to_owned()).await?;
    last_of(PODS_PER_JOB, bound).await
}

async fn at_rest(who: &str, control: &Daemon) {
    let start = Instant::now();
    settle(control).await;
    let settled = start.elapsed();
    let before = control.usage();
    sleep(IDLE).await;
    let after = control.usage();
    println!(
        "{who}, at rest after {settled:.0?}: {:.0} MiB, at most {:.0} MiB; {:.1?} of CPU so far, then {:.2}% of a core",
        after.memory_mib,
        after.peak_memory_mib,
        before.cpu,
        (after.cpu - before.cpu).div_duration_f64(IDLE) * 100.0
    );
}

/// Times what users ask of such a cluster, beside a bare list of its pods.
async fn commands(rig: &Rig) {
    let row = |what: &str, start: Instant| println!("{what:<32}{:>10.2?}", start.elapsed());
    let start = Instant::now();
    let _ = rig.cluster().list::<Pod>(&Scope::all()).await;
    row("a bare list of the pods", start);
    for command in [
        "get nodes",
        "get chips",
        "get chips node-00001",
        "get jobs",
        "get job job-0",
        "get queues",
        "get services",
        "why job/job-0",
        "why pod/job-0-worker-0",
        "doctor",
    ] {
        let start = Instant::now();
        let output = rig.sirdar(&command.split(' ').collect::<Vec<_>>()).await;
        row(&format!("sirdar {command}"), start);
        // No agent runs here, which the doctor is right to complain of.
        assert!(command == "doctor" || output.code == Some(0), "{}", output.stderr);
    }
}
