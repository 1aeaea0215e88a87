//! Simulated traces of a training job whose truth is known: for tests, benchmarks and the demo.
//!
//! ```no_run
//! use sirdar_trace::synthetic::{Fault, Job};
//!
//! let job = Job { fault: Some(Fault::SlowChip { rank: 5, factor: 1.4 }), ..Job::of(16) };
//! job.write("profiles".as_ref())?;
//! # Ok::<(), sirdar_trace::Error>(())
//! ```
//!
//! Ascend output is labelled as simulated in `profiler_metadata.json`, and the report says so.

mod database;
mod run;
mod text;

use std::{fs, ops::Range, path::Path};

use serde_json::json;

use crate::{Clock, Error, Result, discover::OUTPUT_FOLDER, export::write_file};

/// The member of `profiler_metadata.json` that marks a recording as simulated.
pub(crate) const MARK: &str = "sirdar_simulated";

/// A transformer in training. Ranks are numbered by tensor shard first, then replica, then stage.
#[derive(Clone, Debug)]
pub struct Job {
    pub shards: u32,
    pub replicas: u32,
    pub stages: u32,
    pub steps: u32,
    /// In each stage. A layer makes about 17 kB of Ascend JSON per step and micro-batch.
    pub layers: u32,
    pub fault: Option<Fault>,
    /// Whether the clocks of the ranks differ; see [`Job::clock`].
    pub skewed: bool,
    /// When the job begins on rank 0's clock, in Unix nanoseconds.
    pub start_ns: i64,
    /// The host and device of each rank. Those not listed are eight to a host.
    pub places: Vec<(String, u32)>,
    pub layout: Layout,
    pub seed: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// Every kernel of the rank takes `factor` times as long.
    SlowChip { rank: u32, factor: f64 },
    /// The gaps between the rank's kernels are `factor` times as long.
    SlowHost { rank: u32, factor: f64 },
    /// Every transfer that the rank takes part in takes `factor` times as long.
    SlowLink { rank: u32, factor: f64 },
    /// The rank begins each step late.
    SlowLoader { rank: u32, delay_ns: i64 },
    /// The rank stops once, in the middle of a step counted from 0.
    Stall { rank: u32, step: u32, delay_ns: i64 },
    /// The rank's profiler starts late, and holds up its first step.
    LateProfiler { rank: u32, delay_ns: i64 },
    /// The inputs of each rank, and so its kernels, vary by up to this share from step to step.
    UnevenInputs { share: f64 },
    /// The stage has this many more layers than the others.
    HeavyStage { stage: u32, layers: u32 },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Layout {
    AscendJson,
    AscendDb,
    Kineto,
}

impl Job {
    /// A healthy data-parallel job of a few steps.
    pub fn of(ranks: u32) -> Self {
        Self {
            shards: 1,
            replicas: ranks,
            stages: 1,
            steps: 6,
            layers: 4,
            fault: None,
            skewed: true,
            start_ns: 1_767_225_600_000_000_000,
            places: Vec::new(),
            layout: Layout::AscendJson,
            seed: 1,
        }
    }

    pub fn ranks(&self) -> u32 {
        self.shards * self.replicas * self.stages
    }

    /// The true clock of a rank against rank 0's: up to 3 ms and 20 ppm off.
    pub fn clock(&self, rank: u32) -> Clock {
        if rank == 0 || !self.skewed {
            return Clock::default();
        }
        let mut random = fastrand::Rng::with_seed(self.seed << 32 | u64::from(rank));
        Clock {
            offset_ns: random.i64(-3_000_000..3_000_000),
            drift_ppm: random.i64(-20..=20) as f64,
            at_ns: self.start_ns,
        }
    }

    /// Writes a recording for each rank into `folder`.
    pub fn write(&self, folder: &Path) -> Result<()> {
        self.write_ranks(folder, 0..self.ranks())
    }

    /// As if only some ranks had been profiled.
    pub fn write_ranks(&self, folder: &Path, ranks: Range<u32>) -> Result<()> {
        fs::create_dir_all(folder).map_err(Error::writing(folder))?;
        let run = run::Run::of(self);
        for (rank, tasks) in (0..).zip(&run.tasks).filter(|(rank, _)| ranks.contains(rank)) {
            let place = self.places.get(rank as usize).cloned();
            let (host, device) =
                place.unwrap_or_else(|| (format!("simulated-{}", rank / 8), rank % 8));
            let recording =
                run::Recording { rank, device, pid: 40_000 + rank, tasks, groups: &run.groups };
            if self.layout == Layout::Kineto {
                let path = folder.join(format!("simulated-rank{rank}.pt.trace.json"));
                write_file(&path, |out| {
                    text::kineto(out, self, &recording).map_err(Error::writing(&path))
                })?;
                continue;
            }
            let home = folder.join(format!("{host}_{}_20260101000000000_ascend_pt", recording.pid));
            let output = home.join(OUTPUT_FOLDER);
            fs::create_dir_all(&output).map_err(Error::writing(&output))?;
            self.write_sidecars(&home, &recording)?;
            if self.layout == Layout::AscendDb {
                let path = output.join(format!("ascend_pytorch_profiler_{rank}.db"));
                database::write(&path, &recording)
                    .map_err(|error| Error::writing(&path)(std::io::Error::other(error)))?;
            } else {
                let path = output.join("trace_view.json");
                write_file(&path, |out| {
                    text::ascend(out, &recording).map_err(Error::writing(&path))
                })?;
            }
        }
        Ok(())
    }

    fn write_sidecars(&self, home: &Path, recording: &run::Recording<'_>) -> Result<()> {
        let own = recording.groups.iter().filter(|group| group.ranks.contains(&recording.rank));
        let groups: serde_json::Map<_, _> =
            own.map(|group| (group.name.clone(), json!({"global_ranks": group.ranks}))).collect();
        let distributed = json!({"rank": recording.rank, "world_size": self.ranks()});
        let files = [
            (format!("profiler_info_{}.json", recording.rank), json!({"rank_id": recording.rank})),
            (
                "profiler_metadata.json".to_owned(),
                json!({MARK: true, "distributed_args": distributed, "parallel_group_info": groups}),
            ),
        ];
        files.iter().try_for_each(|(name, content)| {
            fs::write(home.join(name), content.to_string()).map_err(Error::writing(home))
        })
    }
}
