//! The trace pages. This writes the inputs, and `viewer.js` times a real browser on them.

use std::{
    fs::File,
    io::{BufWriter, Write},
    path::Path,
    process::Command,
};

use anyhow::{Context, Result, ensure};
use sirdar_trace::synthetic::{Fault, Job};
use tempfile::TempDir;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/viewer.js");
const THREADS: u64 = 8;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    measure: Measure,
}

#[derive(clap::Subcommand)]
enum Measure {
    /// From the command to the first picture beside `trace report`, memory, and scrolling through all ranks
    Open {
        /// A multiple of eight
        #[arg(long, default_value_t = 1024)]
        ranks: u32,
        /// Each makes about 0.5 MB for each rank
        #[arg(long, default_value_t = 3)]
        steps: u32,
    },
    /// Pictures of random windows, in one rank of each size
    Query {
        #[arg(long, value_delimiter = ',', default_value = "500000,50000000")]
        slices: Vec<u64>,
    },
}

pub async fn run(args: Args, sirdar: &Path) -> Result<()> {
    let folder = TempDir::new()?;
    match args.measure {
        Measure::Open { ranks, steps } => {
            let fault = Some(Fault::SlowChip { rank: 1, factor: 1.2 });
            Job { shards: 8, replicas: ranks / 8, layers: 30, steps, fault, ..Job::of(ranks) }
                .write(folder.path())?;
            script("open", sirdar, folder.path())
        }
        Measure::Query { slices } => slices.into_iter().try_for_each(|slices| {
            let file = folder.path().join("trace.json");
            write_slices(&file, slices)?;
            script("query", sirdar, &file)
        }),
    }
}

/// Runs one measure of `viewer.js` on traces, or on the cluster of a kubeconfig.
pub fn script(measure: &str, sirdar: &Path, input: &Path) -> Result<()> {
    // Writing back to the disk would compete with what is timed.
    Command::new("sync").status()?;
    let status = Command::new("node").args([SCRIPT, measure]).args([sirdar, input]).status();
    ensure!(
        status.context("running Node")?.success(),
        "{SCRIPT} failed; it needs `npm ci` and chromium"
    );
    Ok(())
}

/// A plain Chrome trace in which each call has three others inside it.
fn write_slices(file: &Path, slices: u64) -> Result<()> {
    let (mut out, mut random) =
        (BufWriter::with_capacity(1 << 20, File::create(file)?), fastrand::Rng::with_seed(1));
    let mut separator = '[';
    for thread in 0..THREADS {
        let mut now = 0;
        for _ in 0..slices / THREADS / 4 {
            let third = random.u64(1..100);
            for (start, length) in [(0, 3 * third), (0, third), (third, third), (2 * third, third)]
            {
                let (name, start) = (random.u8(..), now + start);
                writeln!(
                    out,
                    r#"{separator}{{"ph":"X","name":"op{name}","pid":1,"tid":{thread},"ts":{start},"dur":{length}}}"#
                )?;
                separator = ',';
            }
            now += 3 * third + random.u64(0..50);
        }
    }
    writeln!(out, "]")?;
    Ok(out.flush()?)
}
