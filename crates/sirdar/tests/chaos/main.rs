//! Work comes and goes while everything fails at random, and an independent checker looks on.
//!
//! `SIRDAR_CHAOS_FAULTS` (60) and `SIRDAR_CHAOS_SEED` (1) choose the run. A seed fixes what is
//! done and in which order; what Sirdar has got done by then is up to the machine.

mod checker;
mod proxy;
mod workload;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    env,
    sync::Arc,
    time::Duration,
};

use fastrand::Rng;
use serde_json::json;
use sirdar_api::{access, ascend_job};
use sirdar_driver::{
    Channel, Driver, Simulated,
    simulated::{Cure, Fault},
};
use sirdar_npu::PhysicalId;
use sirdar_testkit::{Daemon, Kind, Rig, Scope, eventually};
use tokio::time::sleep;

use crate::{
    checker::Checker,
    proxy::{Mishap, Proxy},
    workload::{CHIPS, CORES},
};

const NODES: [&str; 8] =
    ["910b-0", "910b-1", "910b-2", "910b-3", "910b-4", "910b-5", "310p-0", "310p-1"];
const MOST_WORKLOADS: usize = 10;
/// Between pauses in which the cluster must come to rest.
const FAULTS_PER_STORM: u64 = 100;

struct Run {
    control: Daemon,
    rig: Rig,
    proxy: Arc<Proxy>,
    checker: Arc<Checker>,
    rng: Rng,
    workloads: VecDeque<(Kind, String)>,
    submitted: u64,
    /// Chips that no reset cures.
    broken: BTreeSet<(&'static str, PhysicalId)>,
    vanished: Option<&'static str>,
    tally: BTreeMap<&'static str, u64>,
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn every_invariant_holds_through_random_failures() {
    let setting = |name, default| env::var(name).map_or(default, |text| text.parse().unwrap());
    let (faults, seed): (u64, u64) =
        (setting("SIRDAR_CHAOS_FAULTS", 60), setting("SIRDAR_CHAOS_SEED", 1));
    let mut run = Run::start(seed).await;
    for fault in 1..=faults {
        run.churn().await;
        // The second half spares the process, so that a leak would show.
        let kind = run.misfortune(fault <= faults / 2).await;
        *run.tally.entry(kind).or_default() += 1;
        sleep(Duration::from_millis(run.rng.u64(..200))).await;
        assert_eq!(run.checker.violations(), [""; 0], "seed {seed}, after fault {fault}");
        if fault % FAULTS_PER_STORM == 0 || fault == faults {
            run.come_to_rest().await;
            println!(
                "after {fault} faults, sirdar control has {:.1} MiB",
                run.control.usage().memory_mib
            );
        }
    }
    run.nothing_has_leaked().await;
    assert_eq!(run.checker.violations(), [""; 0], "seed {seed}");
    run.report();
}

impl Run {
    async fn start(seed: u64) -> Self {
        let rig = Rig::embedded_lab(env!("CARGO_BIN_EXE_sirdar"), "910b=6,310p:dynamic=2").await;
        let (proxy, kubeconfig) =
            Proxy::start(&rig.kubeconfig_as(&access::CONTROL).await, rig.dir()).await;
        let servers = NODES.map(|node| (node.to_owned(), rig.simulated(node).chips().clone()));
        let checker = Checker::start(proxy::client(&rig.kubeconfig()).await, servers.into());
        // With so few nodes, the breaker would stop all recovery within seconds.
        let control = rig
            .control(&["--kubeconfig", kubeconfig.to_str().unwrap(), "--breaker-nodes=100"])
            .await;
        let (workloads, broken, tally) = Default::default();
        Self {
            control,
            rig,
            proxy,
            checker,
            rng: Rng::with_seed(seed),
            workloads,
            submitted: 0,
            broken,
            vanished: None,
            tally,
        }
    }

    async fn churn(&mut self) {
        if self.workloads.len() < MOST_WORKLOADS {
            self.submitted += 1;
            let name = format!("work-{}", self.submitted);
            let (kind, manifest) = workload::any(&name, &mut self.rng);
            self.rig.create(kind, manifest).await;
            self.workloads.push_back((kind, name));
        } else if let Some((kind, name)) = self.workloads.remove(self.rng.usize(..MOST_WORKLOADS)) {
            self.rig.delete(kind, name).await;
        }
    }

    /// Does one piece of harm, and names its kind.
    async fn misfortune(&mut self, may_kill_control: bool) -> &'static str {
        let (node, chip) = (NODES[self.rng.usize(..NODES.len())], PhysicalId(self.rng.u16(..8)));
        let server = self.rig.simulated(node);
        match self.rng.u8(..100) {
            0..15 if may_kill_control => {
                self.control.restart();
                "control killed"
            }
            15..25 => {
                server.restart_agent();
                "agent killed"
            }
            25..30 if self.vanished != Some(node) => {
                server.restart_kubelet().await.unwrap();
                "kubelet restarted"
            }
            30..32 => {
                self.rig.control_plane().restart_api_server().await.unwrap();
                "API server restarted"
            }
            32..40 => {
                self.proxy.expire_watches();
                "watches expired"
            }
            40..44 => {
                self.restore_node().await;
                self.rig.delete(Kind::NODE, node).await;
                self.vanished = Some(node);
                "node vanished"
            }
            44..50 if self.broken.iter().all(|(other, _)| *other != node) => {
                server.chips().raise(chip, Fault::default()).unwrap();
                "chip failed"
            }
            50..54 => {
                server
                    .chips()
                    .raise(chip, Fault { cure: Cure::Never, ..Fault::default() })
                    .unwrap();
                self.broken.insert((node, chip));
                "chip failed for good"
            }
            54..62 => {
                self.crash_a_pod().await;
                "pod crashed"
            }
            _ => {
                let all =
                    [Mishap::Conflict, Mishap::Throttled, Mishap::LostRequest, Mishap::LostReply];
                (0..3).for_each(|_| self.proxy.spoil(all[self.rng.usize(..all.len())]));
                "writes spoiled"
            }
        }
    }

    async fn crash_a_pod(&mut self) {
        let (pods, pick) = (self.rig.list(Kind::POD).await, self.rng.usize(..));
        if let Some(name) =
            pods.get(pick % pods.len().max(1)).and_then(|pod| pod["metadata"]["name"].as_str())
        {
            let crash = json!({"metadata": {"annotations": {"sirdar/lab-exit": "0s:137"}}});
            // It may have gone since the list.
            let _ = self
                .rig
                .cluster()
                .patch(Kind::POD, &sirdar_api::core::Key::new("default", name), &crash)
                .await;
        }
    }

    async fn restore_node(&mut self) {
        if let Some(node) = self.vanished.take() {
            self.rig.simulated(node).restart_kubelet().await.unwrap();
        }
    }

    /// With the storm over, broken chips are still withheld, and once they are repaired every
    /// gang is whole, whatever waits says why, no slice is left over, and the writing stops.
    async fn come_to_rest(&mut self) {
        self.proxy.calm();
        self.restore_node().await;
        for node in NODES {
            let broken = self.broken.iter().filter(|(other, _)| *other == node).count() as u64;
            self.wait_for_chips(node, &|chips| chips <= 8 - broken).await;
            (0..8).for_each(|chip| {
                self.rig.simulated(node).chips().clear(PhysicalId(chip), None).unwrap()
            });
        }
        self.broken.clear();
        for node in NODES {
            self.wait_for_chips(node, &|chips| chips == 8).await;
        }
        let mut last = Vec::new();
        eventually("the cluster to come to rest", async || {
            let writes = self.proxy.writes();
            sleep(Duration::from_secs(1)).await;
            let unrest = self.checker.unrest().await.unwrap();
            if unrest != std::mem::replace(&mut last, unrest.clone()) {
                println!("not yet at rest: {unrest:?}");
            }
            (unrest.is_empty() && self.proxy.writes() == writes).then_some(())
        })
        .await;
    }

    async fn wait_for_chips(&self, node: &str, enough: &dyn Fn(u64) -> bool) {
        let (resource, per_chip) = if node.starts_with("910b") { (CHIPS, 1) } else { (CORES, 8) };
        let offered = |node: &serde_json::Value| {
            node["status"]["allocatable"][resource].as_str()?.parse::<u64>().ok()
        };
        self.rig
            .wait_for(Kind::NODE, node, |node| {
                offered(node).is_some_and(|it| enough(it.div_ceil(per_chip)))
            })
            .await;
    }

    /// Once all work is deleted, a job that needs every chip runs, on the chips that it was told.
    async fn nothing_has_leaked(&mut self) {
        for (kind, name) in self.workloads.drain(..) {
            self.rig.delete(kind, name).await;
        }
        self.rig.wait_for_all(Kind::POD, Scope::all(), <[_]>::is_empty).await;
        self.rig.create(ascend_job::KIND, workload::training("everything", 6, 8)).await;
        for pod in self.rig.wait_for_running(Scope::all(), 6).await {
            assert_eq!(
                self.rig.handed_over(&pod)["ascend"][CHIPS]["env"]["ASCEND_VISIBLE_DEVICES"],
                "0,1,2,3,4,5,6,7"
            );
        }
        self.come_to_rest().await;
    }

    fn report(&self) {
        let (bound, rejected) =
            (self.checker.bound.lock().unwrap(), self.checker.rejected.lock().unwrap());
        println!("faults: {:?}", self.tally);
        println!(
            "{} workloads; {} pods bound; {} resets",
            self.submitted,
            bound.len(),
            self.checker.resets()
        );
        println!(
            "{} writes by sirdar control, of which {} were spoiled",
            self.proxy.writes(),
            self.proxy.spoiled()
        );
        println!(
            "{} pods rejected by a kubelet: {:#?}",
            rejected.len(),
            rejected.values().collect::<BTreeSet<_>>()
        );
        assert!(bound.len() > 6 && self.proxy.spoiled() > 0, "the run did not exercise anything");
    }
}

#[tokio::test]
async fn the_checker_sees_what_it_is_there_to_see() {
    let rig = Rig::bare().start().await;
    let server = Simulated::new("910b".parse().unwrap(), 0);
    let servers = [(NODES[0].to_owned(), server.clone())];
    let checker = Checker::start(proxy::client(&rig.kubeconfig()).await, servers.into());
    for (name, annotations) in [
        ("a", json!({CHIPS: "Ascend910-3"})),
        ("b", json!({CHIPS: "Ascend910-3"})),
        ("c", json!({})),
    ] {
        let container =
            json!({"name": "main", "image": "none", "resources": {"limits": {CHIPS: 1}}});
        let spec = json!({"nodeName": NODES[0], "containers": [container]});
        rig.create(
            Kind::POD,
            json!({"metadata": {"name": name, "annotations": annotations}, "spec": spec}),
        )
        .await;
    }
    rig.patch_status(Kind::POD, "a", json!({"phase": "Running"})).await;
    let chip = server.discover().unwrap().chips[0].address;
    let wanted = [
        "chip 3 of 910b-0 is held by",
        "c is bound without",
        "reset under pod a",
        "beyond its budget",
    ];
    eventually("every violation to be reported", async || {
        server.reset(chip, Channel::InBand).unwrap();
        let found = checker.violations().join("\n");
        wanted.iter().all(|violation| found.contains(violation)).then_some(())
    })
    .await;
}
