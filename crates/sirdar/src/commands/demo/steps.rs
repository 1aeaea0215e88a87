//! What the demo does and says. Everything that it shows is read back from the cluster.

use std::time::Instant;

use anyhow::{Context, Result};
use serde_json::json;
use sirdar_api::{
    core::{ConfigMap, Key, Kind, Timestamp},
    rank_table, serving,
};
use sirdar_cluster::Scope;
use sirdar_driver::simulated::Fault;
use sirdar_lab::EXIT_ANNOTATION;
use sirdar_npu::PhysicalId;
use sirdar_trace::{Analysis, discover, synthetic};
use sirdar_view::{Condition, JobRow};

use super::stage::{NAMESPACE, Stage, heading, say, show};
use crate::{
    commands::{ui, why::JobStory},
    culprits,
    output::Table,
    runtime::ClusterArgs,
    tables,
};

pub fn opening() -> Result<()> {
    say("Starting a real Kubernetes control plane with five simulated Ascend nodes.")?;
    say("Only the chips and the kubelets are simulated; all else is what runs in production.")
}

pub async fn all(stage: &Stage) -> Result<()> {
    show("$ sirdar get nodes", tables::nodes(&stage.nodes.rows()))?;
    let first = training_job(stage).await?;
    let second = gang_waits(stage, &first).await?;
    chip_fails(stage, &second).await?;
    slices(stage).await?;
    service(stage).await?;
    slow_rank(stage).await
}

pub fn closing() -> Result<()> {
    say(
        "Done. `sirdar demo --keep` leaves this cluster up, to explore in a browser or with kubectl.",
    )
}

pub async fn stay(stage: &Stage) -> Result<()> {
    say(format_args!(
        "The cluster stays up until Ctrl-C. Its kubeconfig is {}",
        stage.kubeconfig.display()
    ))?;
    ui::ServerArgs::default()
        .serve(ui::pages(stage.cluster.clone(), Default::default(), &[stage.profiles()]).await?)
        .await
}

async fn training_job(stage: &Stage) -> Result<JobRow> {
    heading("1. A training job runs on three nodes")?;
    let name = Key::new(NAMESPACE, "rings-config-pretrain");
    let (maps, wake) =
        (stage.cluster.watch_in::<ConfigMap>(Scope::object(&name)).await?, stage.waker());
    maps.on_change(move |_, _| wake());
    let began = Instant::now();
    stage.apply(include_str!("../../../demo/pretrain.yaml")).await?;
    let job = stage.job("pretrain", runs).await?;
    let ranks = stage
        .until("the rank table", || {
            rank_table::read(maps.get(&name)?.data.get(rank_table::KEY)?).ok()
        })
        .await?;
    say(format_args!(
        "AscendJob pretrain wants 3 pods of 8 chips. After {} they run, with a rank table.",
        since(began)
    ))?;
    show("Where it landed", tables::placement(&job))?;

    let mut table = Table::new(&["RANKS", "SERVER", "CHIPS"]);
    for server in ranks.chunk_by(|a, b| a.host == b.host) {
        let (numbers, chips) =
            (server.iter().map(|it| it.rank), server.iter().map(|it| u32::from(it.chip.0)));
        table.row(&[
            &tables::ranges(numbers),
            &tables::or_blank(&server[0].host),
            &tables::ranges(chips),
        ]);
    }
    say(format_args!("HCCL reads the table from {} in ConfigMap {}:", rank_table::KEY, name.name))?;
    show("The rank table", table)?;
    Ok(job)
}

async fn gang_waits(stage: &Stage, first: &JobRow) -> Result<JobRow> {
    heading("2. A second job waits whole, says why, and then starts")?;
    stage.apply(include_str!("../../../demo/finetune.yaml")).await?;
    stage.job("finetune", |job| job.state == "Waiting").await?;
    say(
        "finetune wants 2 pods of 8 chips. One would fit, but half a job is no use, so it takes nothing.",
    )?;
    why(stage, "finetune").await?;

    let (began, exit) =
        (Instant::now(), json!({"metadata": {"annotations": {EXIT_ANNOTATION: "0s:0"}}}));
    for pod in &first.pods {
        stage.cluster.patch(Kind::POD, &Key::new(NAMESPACE, &pod.name), &exit).await?;
    }
    let second = stage.job("finetune", runs).await?;
    say(format_args!("Now pretrain's processes exit. {} later, finetune runs.", since(began)))?;
    stage.job("pretrain", |job| job.state == "Succeeded").await?;
    show("$ sirdar get jobs", tables::jobs(&stage.jobs.rows(Timestamp::now())))?;
    Ok(second)
}

async fn chip_fails(stage: &Stage, job: &JobRow) -> Result<()> {
    heading("3. A chip dies under the job")?;
    let (node, chip) = (
        job.pods.last().and_then(|pod| pod.node.as_ref()).context("the job has no node")?,
        PhysicalId(3),
    );
    let began = Instant::now();
    stage
        .chips
        .get(node)
        .context("the job's node is not in the lab")?
        .raise(chip, Fault::default())?;
    let job = stage.job("finetune", |job| recovered(job, 1)).await?;
    say(format_args!(
        "Chip {chip} of {node} fails. {} later, its pod runs elsewhere with the same rank.",
        since(began)
    ))?;
    show("Where it runs now", tables::placement(&job))?;
    say("The restart is on record:")?;
    why(stage, "finetune").await?;

    say("Once nothing uses the chip, the node's agent resets it and puts it back in service.")?;
    let repaired = || {
        let host = stage.nodes.rows().into_iter().find(|host| host.name == *node)?;
        host.chips.iter().all(|it| it.health == Condition::Healthy && it.resets > 0).then_some(host)
    };
    let mut host = stage.until("the reset", repaired).await?;
    host.chips.retain(|it| it.id == chip);
    show(&format!("$ sirdar get chips {node} --history"), tables::chip_history(&[host]))
}

async fn slices(stage: &Stage) -> Result<()> {
    heading("4. Small models share a chip")?;
    stage.apply(include_str!("../../../demo/slices.yaml")).await?;
    let job = stage.job("ocr", |job| job.running == 3).await?;
    say(
        "Three pods each ask for 25% of a 310P. They get slices of one chip, and the others stay whole.",
    )?;
    show("Where they landed", tables::placement(&job))
}

async fn service(stage: &Stage) -> Result<()> {
    heading("5. An inference service starts in priority order")?;
    say("decode must be ready before prefill starts, and prefill before the router.")?;
    let (began, mut seen, mut table) =
        (Instant::now(), Vec::new(), Table::new(&["AFTER", "ROLE", "STATE"]));
    stage.apply(include_str!("../../../demo/service.yaml")).await?;
    let ready = || {
        let service = stage.services.rows().pop()?;
        for role in service
            .roles
            .iter()
            .filter(|role| role.waiting_for.is_some() || role.phase == serving::Phase::Ready)
        {
            let state = role
                .waiting_for
                .as_ref()
                .map_or("ready".to_owned(), |other| format!("waits for {other}"));
            if !seen.contains(&(role.name.clone(), state.clone())) {
                table.row(&[&since(began), &role.name, &state]);
                seen.push((role.name.clone(), state));
            }
        }
        (service.phase == serving::Phase::Ready).then_some(())
    };
    stage.until("the service", ready).await?;
    show("What its status said", table)
}

async fn slow_rank(stage: &Stage) -> Result<()> {
    heading("6. Profiles point to a slow chip, and the job leaves it")?;
    let fault = Some(synthetic::Fault::SlowChip { rank: 13, factor: 1.4 });
    let start_ns = Timestamp::now().as_nanosecond().try_into()?;
    synthetic::Job { fault, start_ns, ..synthetic::Job::of(16) }.write(&stage.profiles())?;
    say("These profiles of finetune's 16 ranks are simulated, with one chip made 40% slower.")?;

    let analysis = Analysis::new(discover(&[stage.profiles()])?.digests(&|_| ())?.ranks, None)?;
    let report = analysis.report();
    let cluster = ClusterArgs { kubeconfig: Some(stage.kubeconfig.clone()) };
    let args = culprits::Args {
        job: Some("finetune".to_owned()),
        mark: true,
        cluster,
        ..Default::default()
    };
    let culprits = args.find(&analysis, &report).await?.context("no job was given")?;
    let findings = report.stragglers.iter().map(|it| format!("rank {}: {}\n", it.rank, it.cause));
    show(
        "$ sirdar trace report profiles --job finetune --mark",
        tables::joined(findings, "") + &culprits.to_string(),
    )?;

    let job = stage.job("finetune", |job| recovered(job, 2)).await?;
    say("The job's subHealthyStrategy moves the pod, and new jobs avoid that chip.")?;
    show("Where it runs now", tables::placement(&job))
}

async fn why(stage: &Stage, job: &str) -> Result<()> {
    show(
        &format!("$ sirdar why job/{job}"),
        JobStory::read(&stage.cluster, Key::new(NAMESPACE, job), &Default::default()).await?,
    )
}

fn runs(job: &JobRow) -> bool {
    job.state == "Running" && job.running == job.wanted
}

fn recovered(job: &JobRow, restarts: u32) -> bool {
    runs(job)
        && job.restarts == restarts
        && job.history.iter().all(|restart| restart.ended.is_some())
}

fn since(began: Instant) -> String {
    format!("{:.2} s", began.elapsed().as_secs_f64())
}
