//! Work comes and goes while everything fails at random, and an independent checker looks on.
//!
//! `SIRDAR_CHAOS_FAULTS` (50) and `SIRDAR_CHAOS_SEED` (1) choose the run. A seed fixes what is
//! done and in which order; what Sirdar has got done by then is up to the machine.

mod checker;
mod harm;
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
use sirdar_api::{
    access, ascend_job,
    core::Meta,
    serving::{INFER_SERVICE, INSTANCE_SET},
};
use sirdar_cluster::{Client, Deletion};
use sirdar_driver::{Channel, Driver, Simulated};
use sirdar_npu::PhysicalId;
use sirdar_testkit::{Daemon, Kind, Rig, Scope, eventually};
use tokio::time::sleep;

use crate::{
    checker::Checker,
    harm::Harm,
    proxy::Proxy,
    workload::{CHIPS, CORES},
};

const NODES: [&str; 8] =
    ["910b-0", "910b-1", "910b-2", "910b-3", "910b-4", "910b-5", "310p-0", "310p-1"];
const MOST_WORKLOADS: usize = 10;
/// Between pauses in which the cluster must come to rest.
const FAULTS_PER_STORM: u64 = 100;
/// From this many faults on, the second half of a run spares `sirdar control`, so that a leak would show.
const LONG_RUN: u64 = 600;
const ALLOWED_GROWTH_MIB: f64 = 2.0;

struct Run {
    control: Daemon,
    rig: Rig,
    /// That of `sirdar control`, and that of the agents.
    proxies: [Arc<Proxy>; 2],
    checker: Arc<Checker>,
    rng: Rng,
    workloads: VecDeque<(Kind, String)>,
    submitted: u64,
    /// Chips that no reset cures.
    broken: BTreeSet<(&'static str, PhysicalId)>,
    vanished: Option<&'static str>,
    tally: BTreeMap<Harm, u64>,
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn every_invariant_holds_through_random_failures() {
    let setting = |name, default| env::var(name).map_or(default, |text| text.parse().unwrap());
    let (faults, seed): (u64, u64) =
        (setting("SIRDAR_CHAOS_FAULTS", 50), setting("SIRDAR_CHAOS_SEED", 1));
    let mut run = Run::start(seed).await;
    let (mut deck, mut memory) = (Vec::new(), Vec::new());
    for fault in 1..=faults {
        let spares_control = faults >= LONG_RUN && fault > faults / 2;
        if deck.is_empty() {
            deck = Harm::deck(&mut run.rng);
        }
        let harm = match deck.pop().unwrap() {
            Harm::KillControl if spares_control => Harm::ExpireWatches,
            harm => harm,
        };
        run.churn().await;
        run.inflict(harm).await;
        *run.tally.entry(harm).or_default() += 1;
        sleep(Duration::from_millis(run.rng.u64(..200))).await;
        run.supervise();
        run.checker.check_counts().await;
        assert_eq!(run.checker.violations(), [""; 0], "seed {seed}, after fault {fault}");
        if fault % FAULTS_PER_STORM == 0 || fault == faults {
            run.come_to_rest().await;
            let mib = run.control.usage().memory_mib;
            println!("after {fault} faults, sirdar control has {mib:.1} MiB");
            memory.extend(spares_control.then_some(mib));
        }
    }
    // The first storm after a start is still filling pools and buffers.
    if let [_, warm, .., last] = memory[..] {
        assert!(last <= warm + ALLOWED_GROWTH_MIB, "memory grows: {memory:?}");
    }
    run.nothing_has_leaked().await;
    assert_eq!(run.checker.violations(), [""; 0], "seed {seed}");
    run.report();
}

impl Run {
    async fn start(seed: u64) -> Self {
        let rig = Rig::embedded_lab(env!("CARGO_BIN_EXE_sirdar"), "910b=6,310p:dynamic=2").await;
        let (proxy, kubeconfig) = Proxy::start(&rig.kubeconfig_as(&access::CONTROL).await).await;
        let (agent_proxy, agent_kubeconfig) =
            Proxy::start(&rig.kubeconfig_as(&access::AGENT).await).await;
        for node in NODES {
            let client = Client::configure(Some(&agent_kubeconfig)).await.unwrap();
            rig.simulated(node).reconnect_agent(client);
        }
        let servers = NODES.map(|node| (node.to_owned(), rig.simulated(node).chips().clone()));
        let checker = Checker::start(proxy::client(&rig.kubeconfig()).await, servers.into());
        let control = rig.control(&["--kubeconfig", kubeconfig.to_str().unwrap()]).await;
        let (workloads, broken, tally) = Default::default();
        Self {
            control,
            rig,
            proxies: [proxy, agent_proxy],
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

    /// As its Deployment would. The one good reason to exit is to have started while the API server was away.
    fn supervise(&mut self) {
        if self.control.has_ended() {
            let log = self.control.log();
            assert!(!log.contains("running on") && log.contains("chaos"), "it ended:\n{log}");
            self.control.restart();
        }
    }

    fn requests(&self) -> u64 {
        self.proxies.iter().map(|proxy| proxy.requests()).sum()
    }

    /// With the storm over, broken chips are still withheld, and once they are repaired every
    /// gang is whole, whatever waits says why, no slice is left over, and the requests stop.
    async fn come_to_rest(&mut self) {
        self.proxies.iter().for_each(|proxy| proxy.calm());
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
            self.supervise();
            let requests = self.requests();
            sleep(Duration::from_secs(1)).await;
            let unrest = self.checker.unrest().await.unwrap();
            if unrest != std::mem::replace(&mut last, unrest.clone()) {
                println!("not yet at rest: {unrest:?}");
            }
            (unrest.is_empty() && self.requests() == requests).then_some(())
        })
        .await;
        for pod in self.rig.list(Kind::POD).await {
            if pod["status"]["phase"] == "Running" {
                self.checker.check_hand_over(&pod, &self.rig.handed_over(&pod));
            }
        }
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
        // After many restarts of the API server, Kubernetes' collector backs off for minutes. So this does its work.
        let (sets, pods) = ([Kind::STATEFUL_SET, Kind::DEPLOYMENT, Kind::REPLICA_SET], [Kind::POD]);
        for kind in [INFER_SERVICE, INSTANCE_SET].into_iter().chain(sets).chain(pods) {
            eventually(&format!("the last of {kind} to go"), async || {
                let left = self.rig.list(kind).await;
                for object in &left {
                    let meta: Meta = serde_json::from_value(object["metadata"].clone()).unwrap();
                    assert!(
                        meta.controller().is_some(),
                        "nothing would collect {kind} {}",
                        meta.name
                    );
                    self.rig.cluster().delete(kind, &meta, Deletion::Graceful).await.unwrap();
                }
                left.is_empty().then_some(())
            })
            .await;
        }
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
        for (who, proxy) in ["sirdar control", "the agents"].iter().zip(&self.proxies) {
            println!("{} requests by {who}; spoiled: {:?}", proxy.requests(), proxy.spoiled());
        }
        println!(
            "{} pods rejected by a kubelet: {:#?}",
            rejected.len(),
            rejected.values().collect::<BTreeSet<_>>()
        );
        assert!(
            bound.len() > 6 && !self.proxies[0].spoiled().is_empty(),
            "the run did not exercise anything"
        );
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
