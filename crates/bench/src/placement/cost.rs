//! The engine's time per pod: being told of it, placing it, its confirmation and its removal.
//!
//! The cluster is first filled to half, and then kept there: for each gang that comes, a random
//! one leaves. Every placement is the best of all nodes.

use std::time::{Duration, Instant};

use sirdar_placement::{
    Bound, Decision, Engine, Key, NodeSpec, Packing, PodSpec, PodTerm, Requirement, Settings, Time,
    replay::Job,
};

const HOSTNAME: &str = "kubernetes.io/hostname";
const TIMED_PODS: usize = 20_000;
const ROUNDS: usize = 3;
const WAITING_PODS: usize = 10_000;

#[derive(Clone, Copy, PartialEq)]
enum Load {
    Gangs,
    AntiAffinity,
    Mixed,
    BesideWaiting,
}

struct Churn {
    engine: Engine,
    load: Load,
    random: fastrand::Rng,
    running: Vec<(Key, Vec<PodSpec>)>,
    submitted: u64,
}

pub fn run(sizes: &[usize]) -> anyhow::Result<()> {
    println!("Microseconds per pod; the least of {ROUNDS} rounds of {TIMED_PODS} pods.");
    let header: String =
        sizes.iter().map(|nodes| format!("{:>14}", format!("{nodes} NODES"))).collect();
    println!("{:<46}{header}{:>12}", "LOAD", "LAST/FIRST");
    for (name, load) in [
        ("gangs of 8 pods of 2 chips", Load::Gangs),
        ("the same with hostname anti-affinity", Load::AntiAffinity),
        ("the same with 10,000 unplaceable pods waiting", Load::BesideWaiting),
        ("single pods of 36 shapes, whole and shared", Load::Mixed),
    ] {
        let costs =
            sizes.iter().map(|&nodes| measure(nodes, load)).collect::<anyhow::Result<Vec<_>>>()?;
        let cells: String = costs.iter().map(|cost| format!("{cost:>14.1}")).collect();
        println!(
            "{name:<46}{cells}{:>12.2}",
            costs.last().zip(costs.first()).map_or(1.0, |(last, first)| last / first)
        );
    }
    let mut idle = Churn::new(sizes.iter().copied().max().unwrap_or(1), Load::BesideWaiting)?;
    let (attempts, mut wakes) = (idle.engine.totals().attempts, 0);
    while let Some(at) = idle.engine.next_wake().filter(|at| at.as_secs() < 86_400) {
        idle.engine.decide(at);
        wakes += 1;
    }
    let tries = idle.engine.totals().attempts - attempts;
    println!(
        "In an idle day with {WAITING_PODS} pods waiting: {wakes} wake-ups, {tries} gangs tried."
    );
    Ok(())
}

fn measure(nodes: usize, load: Load) -> anyhow::Result<f64> {
    let mut churn = Churn::new(nodes, load)?;
    let mut filled = 0;
    while filled < nodes as u64 * 400 {
        filled += churn.arrive()?.percent();
    }
    let mut least = Duration::MAX;
    for _ in 0..ROUNDS {
        let (start, mut pods) = (Instant::now(), 0);
        while pods < TIMED_PODS {
            churn.leave();
            pods += churn.arrive()?.pods as usize;
        }
        least = least.min(start.elapsed());
    }
    Ok(least.as_secs_f64() * 1e6 / TIMED_PODS as f64)
}

impl Churn {
    fn new(nodes: usize, load: Load) -> anyhow::Result<Self> {
        let mut engine = Engine::new(Settings::default());
        for node in super::cluster(nodes) {
            let labels = [(HOSTNAME, &*node.name)].into_iter().collect();
            engine.set_node(NodeSpec { labels, ..node.spec()? });
        }
        let mut churn = Self {
            engine,
            load,
            random: fastrand::Rng::with_seed(1),
            running: Vec::new(),
            submitted: 0,
        };
        for waiting in 0..if load == Load::BesideWaiting { WAITING_PODS as u32 } else { 0 } {
            churn.submit(&Job { cpu_milli: 200_000 + 1000 * (waiting % 10), ..Job::default() });
        }
        churn.engine.decide(Time::ZERO);
        Ok(churn)
    }

    /// Each gang comes a millisecond after the last.
    fn now(&self) -> Time {
        Time::from_millis(self.submitted)
    }

    fn submit(&mut self, job: &Job) -> (Key, Vec<PodSpec>) {
        self.submitted += 1;
        let key = Key::new("bench", self.submitted.to_string());
        self.engine.set_group(job.group(key.clone()));
        let mut pods: Vec<_> =
            (0..job.pods).map(|ordinal| job.pod(&key, ordinal, Packing::LeastWaste)).collect();
        for pod in &mut pods {
            pod.labels = [("job", &*key.name)].into_iter().collect();
            if self.load == Load::AntiAffinity {
                let selector = Some(vec![Requirement::equals("job", key.name.clone())]);
                pod.peers.anti_affinity =
                    vec![PodTerm { selector, topology_key: HOSTNAME.into(), ..PodTerm::default() }];
            }
            self.engine.set_pod(pod.clone());
        }
        (key, pods)
    }

    fn arrive(&mut self) -> anyhow::Result<Job> {
        let job = match self.load {
            Load::Mixed => {
                let (chips, share) = [
                    (1, 10),
                    (1, 25),
                    (1, 40),
                    (1, 50),
                    (1, 75),
                    (1, 100),
                    (2, 100),
                    (4, 100),
                    (8, 100),
                ][self.random.usize(..9)];
                Job {
                    chips,
                    share_percent: Some(share),
                    cpu_milli: 4000 * self.random.u32(1..=4),
                    ..Job::default()
                }
            }
            _ => Job { pods: 8, chips: 2, cpu_milli: 8000, memory_mib: 32_768, ..Job::default() },
        };
        let (key, mut pods) = self.submit(&job);
        let bindings =
            self.engine.decide(self.now()).into_iter().find_map(|decision| match decision {
                Decision::Bind { pods, .. } => Some(pods),
                _ => None,
            });
        let bindings =
            bindings.ok_or_else(|| anyhow::anyhow!("gang {key} was not placed: use more nodes"))?;
        for (pod, binding) in pods.iter_mut().zip(bindings) {
            (pod.rank, pod.bound) =
                (binding.rank, Some(Bound { node: binding.node, grants: binding.grants.concat() }));
            self.engine.set_pod(pod.clone());
        }
        self.running.push((key, pods));
        Ok(job)
    }

    fn leave(&mut self) {
        let (key, pods) = self.running.swap_remove(self.random.usize(..self.running.len()));
        pods.iter().for_each(|pod| self.engine.remove_pod(&pod.uid));
        self.engine.remove_group(&key);
    }
}
