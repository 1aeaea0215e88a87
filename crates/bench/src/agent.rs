//! The node agent: how soon a fault is known, how long admission takes, and what the agent costs while nothing happens.
//!
//! The real binary runs on the C stub of the driver with 16 chips, under its service account and with its default
//! timings. MindCluster's agent needs real chips, so the peer is a bare API round trip, measured in the same run.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use anyhow::Result;
use serde_json::json;
use sirdar_api::{
    chip_state::ResetLists,
    core::{ConfigMap, Key},
    report::{self, ChipKind, DeviceReport},
};
use sirdar_cluster::Scope;
use sirdar_driver::simulated::{Cure, Fault};
use sirdar_npu::PhysicalId;
use sirdar_testkit::{Kind, Rig, StubNode};
use tokio::{sync::watch, time::sleep};

const NODE: &str = "npu-node";
const CHIPS: u16 = 16;
const RESOURCE: &str = ChipKind::Ascend910.resource();
/// Slower than the rate to which the agent holds the writes of a flapping chip.
const BETWEEN_CHANGES: Duration = Duration::from_millis(450);
const CRITICAL: u8 = 3;

#[derive(clap::Args)]
pub struct Args {
    /// How many faults to raise and clear
    #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u16).range(1..))]
    faults: u16,
    /// How long to watch the idle agent, in seconds
    #[arg(long, default_value_t = 65, value_parser = clap::value_parser!(u64).range(1..))]
    idle: u64,
}

pub async fn run(args: Args, sirdar: &Path) -> Result<()> {
    let rig = Rig::bare().sirdar(sirdar).without_crds().on_disk().start().await;
    let node = StubNode::create(&rig, NODE, "a3", &[]).await;
    let agent = node.start_agent(&rig, &["--metrics", "127.0.0.1:0"]).await;
    node.devices(RESOURCE, |list| list.devices.len() == usize::from(CHIPS)).await;

    // Start-up writes are over by then.
    sleep(Duration::from_secs(2)).await;
    let (writes_before, cpu_before, began) =
        (versions(&rig).await, agent.usage().cpu, Instant::now());
    sleep(Duration::from_secs(args.idle)).await;
    let share = (agent.usage().cpu - cpu_before).as_secs_f64() / began.elapsed().as_secs_f64();
    let written =
        versions(&rig).await.iter().filter(|version| !writes_before.contains(version)).count();
    let memory = agent.usage().memory_mib;

    let round_trip = rig.round_trip().await;
    let [to_kubelet, to_report, back_to_kubelet, back_to_report] =
        latencies(&rig, &node, args.faults).await?;
    println!(
        "{:<28}{:>9}{:>9}{:>14}",
        "from the driver's event", "p50 ms", "max ms", "round trips"
    );
    println!("{:<28}{:>9.2}{:>9}{:>14.1}", "bare API write to watch", millis(round_trip), "-", 1.0);
    for (name, mut times) in [
        ("fault to kubelet", to_kubelet),
        ("fault to chip report", to_report),
        ("recovery to kubelet", back_to_kubelet),
        ("recovery to chip report", back_to_report),
    ] {
        times.sort();
        let (median, worst) = (times[times.len() / 2], times[times.len() - 1]);
        println!(
            "{name:<28}{:>9.2}{:>9.2}{:>14.1}",
            millis(median),
            millis(worst),
            median.div_duration_f64(round_trip)
        );
    }
    let (idle, percent) = (args.idle, share * 100.0);
    println!(
        "\nidle on {CHIPS} chips for {idle} s: {percent:.2}% of a core, {memory:.1} MiB resident, {written} objects written"
    );
    drop(agent);

    for (what, mode, units) in [("whole chips", "static", 1), ("soft slices", "share", 10)] {
        let mut times = admissions(&rig, mode, units).await?;
        times.sort();
        let (count, median, worst) = (times.len(), times[times.len() / 2], times[times.len() - 1]);
        println!(
            "Allocate, filling the node with {count} {what}: p50 {:.2} ms, max {:.2} ms",
            millis(median),
            millis(worst)
        );
    }
    drop(rig);
    println!("the whole reset ladder in the lab: {:.1} s", ladder(sirdar).await?.as_secs_f64());
    Ok(())
}

/// The time of each `Allocate` call, as pods that ask for `units` each fill a new node.
async fn admissions(rig: &Rig, mode: &str, units: usize) -> Result<Vec<Duration>> {
    let node = StubNode::create(rig, mode, "a3", &[]).await;
    let _agent = node.start_agent(rig, &["--mode", mode]).await;
    let devices = node.devices(RESOURCE, |list| !list.devices.is_empty()).await.devices;
    let mut times = Vec::new();
    for (index, devices) in devices.chunks(units).enumerate() {
        let ids: Vec<_> = devices.iter().map(|device| &*device.id).collect();
        let (name, chip) =
            (format!("{mode}-{index}"), ids[0].split('-').nth(1).unwrap_or_default());
        let mut annotations = json!({RESOURCE: format!("Ascend910-{chip}")});
        for (key, value) in [("aicoreQuota", "10"), ("hbmQuota", "1024"), ("policy", "elastic")] {
            if units > 1 {
                annotations[format!("huawei.com/scheduler.softShareDev.{key}")] = value.into();
            }
        }
        let container =
            json!({"name": "main", "image": "none", "resources": {"limits": {RESOURCE: units}}});
        let spec = json!({"nodeName": mode, "containers": [container]});
        rig.create(
            Kind::POD,
            json!({"metadata": {"name": name, "annotations": annotations}, "spec": spec}),
        )
        .await;
        node.list_pod(&name, RESOURCE, &[]);
        let began = Instant::now();
        node.allocate(RESOURCE, &ids).await.map_err(anyhow::Error::msg)?;
        times.push(began.elapsed());
        node.list_pod(&name, RESOURCE, &ids);
    }
    Ok(times)
}

/// From a fault that no reset cures to the chip's place on the manual list.
async fn ladder(sirdar: &Path) -> Result<Duration> {
    let rig = Rig::embedded_lab(sirdar, "910b=1").await;
    let began = Instant::now();
    rig.simulated("910b-0")
        .chips()
        .raise(PhysicalId(3), Fault { cure: Cure::Never, ..Fault::default() })?;
    rig.wait_for(Kind::NODE, "910b-0", |node| {
        let lists = node["metadata"]["annotations"][ResetLists::ANNOTATION].as_str();
        lists
            .and_then(|json| ResetLists::parse(json).ok())
            .is_some_and(|lists| !lists.manual.is_empty())
    })
    .await;
    Ok(began.elapsed())
}

/// The times from a fault to the kubelet and to a watcher of the report, and then the same for its recovery.
async fn latencies(rig: &Rig, node: &StubNode, faults: u16) -> Result<[Vec<Duration>; 4]> {
    let key = Key::new(report::DEVICE_NAMESPACE, format!("{}{NODE}", report::DEVICE_PREFIX));
    let store = rig.cluster().watch_in::<ConfigMap>(Scope::object(&key)).await?;
    let (seen, mut reports) = watch::channel((Instant::now(), None));
    store.on_change(move |_, new| {
        let at = Instant::now();
        let chips = new.and_then(|config| {
            DeviceReport::parse(config.data.get(DeviceReport::KEY)?).ok()?.chips().ok()
        });
        seen.send_replace((at, chips));
    });

    let mut times = [const { Vec::new() }; 4];
    for chip in (0..faults).map(|round| round % CHIPS) {
        for (is_fault, times) in [true, false].into_iter().zip(times.chunks_mut(2)) {
            sleep(BETWEEN_CHANGES).await;
            let raised = Instant::now();
            if is_fault {
                node.driver.raise(chip, Fault::DEFAULT_CODE, CRITICAL);
            } else {
                node.driver.clear(chip, Fault::DEFAULT_CODE);
            }
            let shows_it = |(_, chips): &(_, Option<report::Chips>)| {
                chips
                    .as_ref()
                    .is_some_and(|chips| chips.unhealthy.contains(&PhysicalId(chip)) == is_fault)
            };
            times[1].push(reports.wait_for(shows_it).await?.0 - raised);
            times[0].push(
                node.devices(RESOURCE, |list| list.unhealthy().is_empty() != is_fault).await.at
                    - raised,
            );
        }
    }
    Ok(times)
}

/// The version of every object of the kinds that the agent may write.
async fn versions(rig: &Rig) -> Vec<serde_json::Value> {
    let mut versions = Vec::new();
    for kind in [Kind::NODE, Kind::CONFIG_MAP, Kind::EVENT, Kind::POD] {
        versions.extend(
            rig.list(kind)
                .await
                .into_iter()
                .map(|mut object| object["metadata"]["resourceVersion"].take()),
        );
    }
    versions
}

fn millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1000.0
}
