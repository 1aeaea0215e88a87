//! Packing by the method of "Beware of Fragmentation" (USENIX ATC 2023): pods are offered one by
//! one until demand is 130% of capacity, nothing leaves, and what does not fit is skipped.

use serde::Deserialize;
use sirdar_placement::{
    Packing,
    replay::{self, Job, Node, Options, Workload},
};

#[derive(Deserialize)]
pub struct NodeRow {
    sn: String,
    cpu_milli: u32,
    memory_mib: u32,
    gpu: u16,
}

#[derive(Clone, Copy, Deserialize)]
pub struct PodRow {
    cpu_milli: u32,
    memory_mib: u32,
    num_gpu: u32,
    gpu_milli: u32,
}

impl PodRow {
    fn is_share(&self) -> bool {
        self.num_gpu == 1 && self.gpu_milli < 1000
    }

    fn percent(&self) -> u64 {
        u64::from(self.num_gpu * self.gpu_milli / 10)
    }
}

/// A list of pods, with its name.
type Mix = (String, Vec<PodRow>);

pub fn variations(pods: &[PodRow]) -> [Mix; 4] {
    let more = |times: usize, of: fn(&PodRow) -> bool| -> Vec<PodRow> {
        pods.iter()
            .flat_map(|pod| std::iter::repeat_n(*pod, if of(pod) { times } else { 1 }))
            .collect()
    };
    let mut random = fastrand::Rng::with_seed(0);
    let reshare = |pod: &PodRow| PodRow {
        gpu_milli: if pod.is_share() { 50 * random.u32(1..20) } else { pod.gpu_milli },
        ..*pod
    };
    [
        ("4x the shares", more(4, PodRow::is_share)),
        ("10x the multi-chip pods", more(10, |pod| pod.num_gpu > 1)),
        ("3x the pods without chips", more(3, |pod| pod.num_gpu == 0)),
        ("shares of 5-95% at random", pods.iter().map(reshare).collect()),
    ]
    .map(|(name, pods)| (format!("  {name}"), pods))
}

pub fn run(nodes: &[NodeRow], mixes: &[Mix], seeds: u64) -> anyhow::Result<()> {
    let node = |row: &NodeRow| Node {
        name: row.sn.clone(),
        product: "910b".to_owned(),
        chips: Some(row.gpu),
        cpu_milli: Some(row.cpu_milli),
        memory_mib: Some(row.memory_mib),
    };
    let capacity: u64 = nodes.iter().map(|node| 100 * u64::from(node.gpu)).sum();
    let nodes: Vec<_> = nodes.iter().map(node).collect();
    println!(
        "Percent of {} chips allocated; mean and standard deviation of {seeds} seeds.",
        capacity / 100
    );
    println!("{:<28}{:<13}{:>16}{:>16}", "MIX", "POLICY", "AT 100%", "AT 130%");
    for (mix, pods) in mixes {
        anyhow::ensure!(
            pods.iter().any(|pod| pod.percent() > 0),
            "no pod of {mix} asks for a device"
        );
        for (policy, packing) in
            [("least waste", Packing::LeastWaste), ("binpack", Packing::Binpack)]
        {
            let (mut at_full, mut at_end) = (Vec::new(), Vec::new());
            for seed in 0..seeds {
                let workload =
                    Workload { nodes: nodes.clone(), jobs: offers(pods, capacity * 13 / 10, seed) };
                let outcomes = replay::run(&workload, &Options { packing, ..Options::default() })?;
                let (mut offered, mut allocated, mut when_full) = (0, 0, 0);
                for (job, outcome) in workload.jobs.iter().zip(&outcomes) {
                    offered += job.percent();
                    allocated += outcome.start.map_or(0, |_| job.percent());
                    when_full = if offered <= capacity { allocated } else { when_full };
                }
                at_full.push(100.0 * when_full as f64 / capacity as f64);
                at_end.push(100.0 * allocated as f64 / capacity as f64);
            }
            println!("{mix:<28}{policy:<13}{:>16}{:>16}", spread(&at_full), spread(&at_end));
        }
    }
    Ok(())
}

/// The pods shuffled, with random copies added or random pods dropped to make `demand` percent.
fn offers(pods: &[PodRow], demand: u64, seed: u64) -> Vec<Job> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut shuffled = pods.to_vec();
    random.shuffle(&mut shuffled);
    let copies = std::iter::repeat_with(|| pods[random.usize(..pods.len())]);
    let mut offered = 0;
    let within_demand = shuffled.into_iter().chain(copies).take_while(|pod| {
        offered += pod.percent();
        offered <= demand
    });
    let job = |(at, pod): (usize, PodRow)| Job {
        name: at.to_string(),
        patience_s: Some(0.0),
        chips: pod.num_gpu,
        share_percent: pod.is_share().then_some(pod.gpu_milli / 10),
        cpu_milli: pod.cpu_milli,
        memory_mib: pod.memory_mib,
        ..Job::default()
    };
    within_demand.enumerate().map(job).collect()
}

fn spread(values: &[f64]) -> String {
    let mean = values.iter().sum::<f64>() / values.len() as f64;
    let variance = values.iter().map(|value| (value - mean).powi(2)).sum::<f64>()
        / (values.len() - 1).max(1) as f64;
    format!("{mean:.2} ± {:.2}", variance.sqrt())
}
