//! Plays a job through: what each rank does, and when.

use std::collections::BTreeMap;

use super::{Fault, Job};
use crate::{collective::hccl_hash, stats::part};

/// The kernels of a layer's forward pass: operator, kernel, and nanoseconds.
pub const KERNELS: [(&str, &str, i64); 7] = [
    ("npu::npu_rms_norm", "RmsNorm", 45_000),
    ("aten::linear", "aclnnAddmm_MatMulCommon_MatMulV2", 380_000),
    ("npu::npu_rotary_mul", "RotaryPositionEmbedding", 60_000),
    ("npu::npu_fusion_attention", "FlashAttentionScore", 520_000),
    ("aten::add", "aclnnAdd_AddAiCore_Add", 30_000),
    ("aten::matmul", "aclnnMatmul_MatMulCommon_MatMulV3", 740_000),
    ("npu::npu_swiglu", "SwiGlu", 85_000),
];

const LAUNCH_GAP: i64 = 25_000;
const FIRST_STEP: u32 = 10;

#[derive(Clone, Copy)]
pub struct Task {
    pub start: i64,
    pub end: i64,
    pub what: What,
}

#[derive(Clone, Copy)]
pub enum What {
    Step(u32),
    /// An index into [`KERNELS`].
    Kernel(usize),
    Call {
        op: &'static str,
        group: usize,
        number: u32,
        count: u32,
    },
}

pub struct Communicator {
    pub name: String,
    pub ranks: Vec<u32>,
}

impl Communicator {
    pub fn call_name(&self, op: &str, number: u32) -> String {
        format!("hcom_{op}__{:03}_{number}_1", hccl_hash(&self.name) % 1000)
    }
}

/// One rank's share of a run, on its own clock.
pub struct Recording<'a> {
    pub rank: u32,
    pub device: u32,
    pub pid: u32,
    pub tasks: &'a [Task],
    pub groups: &'a [Communicator],
}

pub struct Run {
    pub tasks: Vec<Vec<Task>>,
    pub groups: Vec<Communicator>,
}

impl Run {
    pub fn of(job: &Job) -> Self {
        let ranks = job.ranks() as usize;
        let mut player = Player {
            job,
            random: fastrand::Rng::with_seed(job.seed),
            now: vec![job.start_ns; ranks],
            inputs: vec![1.0; ranks],
            run: Self { tasks: vec![Vec::new(); ranks], groups: Vec::new() },
            group_by_ranks: BTreeMap::new(),
            calls: BTreeMap::new(),
        };
        if let Some(Fault::LateProfiler { rank, delay_ns }) = job.fault {
            player.now.iter_mut().skip(rank as usize).take(1).for_each(|now| *now += delay_ns);
        }
        (0..job.steps).for_each(|step| player.step(step));
        for (rank, tasks) in (0..).zip(&mut player.run.tasks) {
            let clock = job.clock(rank);
            for task in tasks {
                [task.start, task.end] =
                    [task.start, task.end].map(|time| time + clock.offset_at(time));
            }
        }
        player.run
    }
}

struct Player<'a> {
    job: &'a Job,
    random: fastrand::Rng,
    /// For each rank, the true time at which it is next free.
    now: Vec<i64>,
    /// For each rank, the size of its input in this step.
    inputs: Vec<f64>,
    run: Run,
    group_by_ranks: BTreeMap<Vec<u32>, usize>,
    /// For each rank and group, the calls so far.
    calls: BTreeMap<(u32, usize), u32>,
}

impl Player<'_> {
    fn step(&mut self, step: u32) {
        let Job { shards, replicas, stages, .. } = *self.job;
        let starts = self.now.clone();
        for (rank, now) in (0..).zip(&mut self.now) {
            *now += self.random.i64(300_000..400_000);
            *now += match self.job.fault {
                Some(Fault::SlowLoader { rank: slow, delay_ns }) if slow == rank => delay_ns,
                _ => 0,
            };
        }
        if let Some(Fault::UnevenInputs { share }) = self.job.fault {
            self.inputs.fill_with(|| 1.0 + share * (2.0 * self.random.f64() - 1.0));
        }
        let micro_batches = if stages > 1 { 2 * stages } else { 1 };
        (0..micro_batches).for_each(|_| self.pass((0..stages).collect(), 1.0));
        if let Some(Fault::Stall { rank, step: when, delay_ns }) = self.job.fault
            && when == step
        {
            self.now.iter_mut().skip(rank as usize).take(1).for_each(|now| *now += delay_ns);
        }
        (0..micro_batches).for_each(|_| self.pass((0..stages).rev().collect(), 2.0));
        for (stage, shard) in
            (0..stages).flat_map(|stage| (0..shards).map(move |shard| (stage, shard)))
        {
            let group: Vec<_> =
                (0..replicas).map(|replica| self.rank(stage, replica, shard)).collect();
            self.call("reduceScatter", &group, &group, 40_000_000, 1_500_000);
            group.iter().for_each(|&rank| self.kernel(rank, 4, 8.0));
            self.call("allGather", &group, &group, 20_000_000, 1_100_000);
        }
        let world: Vec<_> = (0..self.job.ranks()).collect();
        self.call("allReduce", &world, &world, 1, 40_000);
        for ((tasks, &start), &end) in self.run.tasks.iter_mut().zip(&starts).zip(&self.now) {
            tasks.push(Task { start, end, what: What::Step(FIRST_STEP + step) });
        }
    }

    /// One micro-batch through the stages in `order`, with kernels `weight` times their forward time.
    fn pass(&mut self, order: Vec<u32>, weight: f64) {
        let Job { shards, replicas, stages, .. } = *self.job;
        for (replica, (position, &stage)) in (0..replicas)
            .flat_map(|replica| order.iter().enumerate().map(move |stage| (replica, stage)))
        {
            let extra = match self.job.fault {
                Some(Fault::HeavyStage { stage: heavy, layers }) if heavy == stage => layers,
                _ => 0,
            };
            let group: Vec<_> = (0..shards).map(|shard| self.rank(stage, replica, shard)).collect();
            for _ in 0..self.job.layers + extra {
                group.iter().for_each(|&rank| {
                    (0..KERNELS.len()).for_each(|kernel| self.kernel(rank, kernel, weight))
                });
                self.call("allReduce", &group, &group, 8_388_608, 260_000);
            }
            let Some(&next) = order.get(position + 1) else { continue };
            for shard in 0..shards {
                let pipeline: Vec<_> =
                    (0..stages).map(|stage| self.rank(stage, replica, shard)).collect();
                self.call(
                    "batchSendRecv",
                    &pipeline,
                    &[pipeline[stage as usize], pipeline[next as usize]],
                    0,
                    200_000,
                );
            }
        }
    }

    fn rank(&self, stage: u32, replica: u32, shard: u32) -> u32 {
        (stage * self.job.replicas + replica) * self.job.shards + shard
    }

    fn kernel(&mut self, rank: u32, kernel: usize, weight: f64) {
        let (host, chip) = match self.job.fault {
            Some(Fault::SlowHost { rank: slow, factor }) if slow == rank => (factor, 1.0),
            Some(Fault::SlowChip { rank: slow, factor }) if slow == rank => (1.0, factor),
            _ => (1.0, 1.0),
        };
        let start = self.now[rank as usize] + self.jittered(LAUNCH_GAP, host, 0.5);
        let weight = weight * self.inputs[rank as usize];
        let end = start + self.jittered(KERNELS[kernel].2, weight * chip, 0.03);
        self.now[rank as usize] = end;
        self.run.tasks[rank as usize].push(Task { start, end, what: What::Kernel(kernel) });
    }

    /// A call of `members` in the group of `ranks`. It ends a transfer after the last has arrived.
    fn call(
        &mut self,
        op: &'static str,
        ranks: &[u32],
        members: &[u32],
        count: u32,
        transfer: i64,
    ) {
        if members.len() < 2 {
            return;
        }
        let groups = &mut self.run.groups;
        let group = *self.group_by_ranks.entry(ranks.to_vec()).or_insert_with(|| {
            groups.push(Communicator {
                name: format!("group_name_{}", groups.len()),
                ranks: ranks.to_vec(),
            });
            groups.len() - 1
        });
        let link = match self.job.fault {
            Some(Fault::SlowLink { rank, factor }) if members.contains(&rank) => factor,
            _ => 1.0,
        };
        let last = members.iter().map(|&rank| self.now[rank as usize]).max().unwrap_or(0);
        let done = last + LAUNCH_GAP + self.jittered(transfer, link, 0.05);
        for &rank in members {
            let number = self.calls.entry((rank, group)).or_default();
            let (start, end) =
                (self.now[rank as usize] + LAUNCH_GAP, done + self.random.i64(-2_000..2_000));
            self.run.tasks[rank as usize].push(Task {
                start,
                end,
                what: What::Call { op, group, number: *number, count },
            });
            (*number, self.now[rank as usize]) = (*number + 1, end);
        }
    }

    fn jittered(&mut self, ns: i64, factor: f64, jitter: f64) -> i64 {
        part(ns, factor * (1.0 + jitter * (2.0 * self.random.f64() - 1.0)))
    }
}
