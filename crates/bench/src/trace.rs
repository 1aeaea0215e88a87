//! `sirdar trace report` beside tools that only load the same files.
//!
//! Whole commands are timed, with the files in the page cache. Peak memory comes from GNU `time`.

use std::{
    ffi::OsStr,
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use sirdar_trace::{
    discover,
    synthetic::{Fault, Job, Layout},
};
use tempfile::TempDir;

/// About what one step of [`job`] writes as Ascend JSON, for each rank.
const MEGABYTES_PER_STEP: f64 = 0.54;

const SLOW_RANK: u32 = 1;

#[derive(clap::Args)]
pub struct Args {
    /// Perfetto's `trace_processor_shell`
    #[arg(long, value_name = "FILE")]
    perfetto: Option<PathBuf>,
    /// A Python that has HolisticTraceAnalysis installed
    #[arg(long, value_name = "FILE")]
    hta_python: Option<PathBuf>,
    /// The size of each generated input
    #[arg(long, default_value_t = 300.0)]
    megabytes: f64,
    /// Time this JSON trace too; may be repeated
    #[arg(long, value_name = "FILE")]
    input: Vec<PathBuf>,
    /// Instead, show how time and memory grow, up to 1,024 ranks and this many gigabytes
    #[arg(long, value_name = "GIGABYTES")]
    scale: Option<f64>,
    /// The best of this many runs counts
    #[arg(long, default_value_t = 3)]
    runs: usize,
}

pub async fn run(args: Args, sirdar: &Path) -> Result<()> {
    let bench = Bench { args, sirdar };
    println!(
        "{:<28}{:<20}{:>9}{:>9}{:>9}{:>9}  AGAINST SIRDAR",
        "INPUT", "TOOL", "MB", "SECONDS", "MB/S", "MIB"
    );
    match bench.args.scale {
        Some(gigabytes) => bench.scaling(gigabytes * 1000.0),
        None => bench.side_by_side(),
    }
}

struct Bench<'a> {
    args: Args,
    sirdar: &'a Path,
}

#[derive(Clone, Copy)]
struct Cost {
    seconds: f64,
    mebibytes: f64,
}

impl Bench<'_> {
    fn side_by_side(&self) -> Result<()> {
        let size = self.args.megabytes;
        let one_rank = |layout, size| generate(&Job { layout, ..job(8, size) }, 1);
        self.json_file("Ascend, one file", &files(one_rank(Layout::AscendJson, size)?.path())?[0])?;
        self.json_file("Kineto, one file", &files(one_rank(Layout::Kineto, size)?.path())?[0])?;
        for path in &self.args.input {
            self.json_file(&path.file_name().unwrap_or_default().to_string_lossy(), path)?;
        }

        let many = generate(&job(128, size / 128.0), 128)?;
        let (label, files) = ("Ascend, 128 ranks", files(many.path())?);
        let own = self.sirdar(label, "report", &[many.path().into()])?;
        if let Some(perfetto) = self.perfetto(&files)? {
            row(label, "Perfetto, load", megabytes(&files)?, perfetto, Some(own));
        }
        // A database holds the same events in about a tenth of the bytes.
        self.sirdar(
            "Ascend SQLite, one file",
            "report",
            &[one_rank(Layout::AscendDb, size * 3.0)?.path().into()],
        )?;
        Ok(())
    }

    /// Times one trace as it is, and then gzipped.
    fn json_file(&self, label: &str, path: &Path) -> Result<()> {
        let paths = [path.to_owned()];
        let (size, own) = (megabytes(&paths)?, self.sirdar(label, "report", &paths)?);
        if let Some(perfetto) = self.perfetto(&paths)? {
            row(label, "Perfetto, load", size, perfetto, Some(own));
        }
        let scratch = TempDir::new()?;
        let is_kineto = discover(&paths)?.digests(&|_| ())?.ranks[0].about.format
            == sirdar_trace::Format::Kineto;
        if let Some(python) = self.args.hta_python.as_ref().filter(|_| is_kineto) {
            std::os::unix::fs::symlink(path.canonicalize()?, scratch.path().join("rank.json"))?;
            let load = "import sys; from hta.trace_analysis import TraceAnalysis; TraceAnalysis(trace_dir=sys.argv[1])";
            row(
                label,
                "HTA, load",
                size,
                measure(python, &["-c".as_ref(), load.as_ref(), scratch.path().as_ref()])?.0,
                Some(own),
            );
        }

        let packed = scratch.path().join("trace.json.gz");
        ensure!(
            Command::new("gzip")
                .arg("-c")
                .arg(path)
                .stdout(File::create(&packed)?)
                .status()?
                .success(),
            "gzip failed"
        );
        let report = ["trace".as_ref(), "report".as_ref(), packed.as_os_str()];
        let own = self.best(|| Ok(measure(self.sirdar, &report)?.0))?;
        let inflate =
            ["-c".as_ref(), "exec gzip -dc \"$0\" > /dev/null".as_ref(), packed.as_os_str()];
        row("  gzipped", "sirdar report", size, own, None);
        row(
            "  gzipped",
            "gzip -dc",
            size,
            self.best(|| Ok(measure(Path::new("sh"), &inflate)?.0))?,
            Some(own),
        );
        Ok(())
    }

    fn scaling(&self, size: f64) -> Result<()> {
        for size in [size * 0.045, size * 0.45] {
            self.sirdar(
                "Ascend, one file",
                "report",
                &[generate(&job(8, size), 1)?.path().into()],
            )?;
        }
        let folder = generate(&job(1024, size / 1024.0), 1024)?;
        let ranks = discover(&[folder.path().into()])?.sources;
        let ranks: Vec<_> = ranks.iter().map(|source| source.path().to_owned()).collect();
        for count in [64, 256, 1024] {
            self.sirdar(&format!("Ascend, {count} ranks"), "report", &ranks[..count])?;
        }
        self.sirdar("Ascend, 1024 ranks", "align", &ranks).map(drop)
    }

    /// Times a command and prints its row. A report on several ranks must name the slow one alone.
    fn sirdar(&self, label: &str, command: &str, paths: &[PathBuf]) -> Result<Cost> {
        let words = ["trace", command, "-o", "json"].map(OsStr::new);
        let args: Vec<_> =
            words.into_iter().chain(paths.iter().map(|path| path.as_os_str())).collect();
        let cost = self.best(|| {
            let (cost, output) = measure(self.sirdar, &args)?;
            let result: serde_json::Value = serde_json::from_slice(&output)?;
            if let Some(named) =
                result["stragglers"].as_array().filter(|_| !result["ranks"][1].is_null())
            {
                ensure!(
                    named.len() == 1 && named[0]["rank"] == SLOW_RANK,
                    "{label}: wrong stragglers: {named:?}"
                );
            }
            Ok(cost)
        })?;
        row(label, &format!("sirdar {command}"), discover(paths)?.bytes() as f64 / 1e6, cost, None);
        Ok(cost)
    }

    /// Perfetto loads a file on one core, so several files go to a process on each core.
    fn perfetto(&self, files: &[PathBuf]) -> Result<Option<Cost>> {
        let Some(perfetto) = &self.args.perfetto else { return Ok(None) };
        let load = |files: &[PathBuf]| {
            files.iter().try_fold(0.0, |peak: f64, file| {
                let (cost, _) =
                    measure(perfetto, &["-Q".as_ref(), "select 1".as_ref(), file.as_ref()])?;
                anyhow::Ok(peak.max(cost.mebibytes))
            })
        };
        let share = files.len().div_ceil(thread::available_parallelism()?.get());
        let once = || {
            let start = Instant::now();
            let mebibytes = thread::scope(|scope| {
                let workers: Vec<_> =
                    files.chunks(share).map(|files| scope.spawn(move || load(files))).collect();
                workers
                    .into_iter()
                    .map(|worker| worker.join().ok().context("a worker panicked")?)
                    .sum::<Result<f64>>()
            })?;
            Ok(Cost { seconds: start.elapsed().as_secs_f64(), mebibytes })
        };
        self.best(once).map(Some)
    }

    fn best(&self, once: impl Fn() -> Result<Cost>) -> Result<Cost> {
        let costs = (0..self.args.runs).map(|_| once()).collect::<Result<Vec<_>>>()?;
        costs.into_iter().min_by(|a, b| a.seconds.total_cmp(&b.seconds)).context("--runs is 0")
    }
}

/// Tensor-parallel groups of eight, with one slow chip and about `megabytes` for each rank.
fn job(ranks: u32, megabytes: f64) -> Job {
    let (steps, fault) = (
        (megabytes / MEGABYTES_PER_STEP).ceil() as u32,
        Some(Fault::SlowChip { rank: SLOW_RANK, factor: 1.2 }),
    );
    Job { shards: 8, replicas: ranks / 8, layers: 30, steps, fault, ..Job::of(ranks) }
}

fn generate(job: &Job, ranks: u32) -> Result<TempDir> {
    let folder = TempDir::new()?;
    job.write_ranks(folder.path(), 0..ranks)?;
    // Writing back to the disk would compete with what is timed.
    files(folder.path())?.iter().try_for_each(|file| File::open(file)?.sync_all())?;
    Ok(folder)
}

fn files(folder: &Path) -> Result<Vec<PathBuf>> {
    Ok(discover(&[folder.into()])?.sources.into_iter().flat_map(|source| source.files).collect())
}

fn megabytes(files: &[PathBuf]) -> Result<f64> {
    files.iter().map(|file| Ok(fs::metadata(file)?.len() as f64 / 1e6)).sum()
}

/// Runs a program to its end. Also returns what it printed.
fn measure(program: &Path, args: &[&OsStr]) -> Result<(Cost, Vec<u8>)> {
    let start = Instant::now();
    let output = Command::new("time")
        .args(["-f", "\n%M"])
        .arg(program)
        .args(args)
        .stdin(Stdio::null())
        .output();
    let (seconds, output) = (
        start.elapsed().as_secs_f64(),
        output.context("running GNU time (Debian's package `time`)")?,
    );
    let messages = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{} failed:\n{messages}", program.display());
    let kibibytes: f64 =
        messages.lines().last().unwrap_or_default().parse().context("reading the peak memory")?;
    Ok((Cost { seconds, mebibytes: kibibytes / 1024.0 }, output.stdout))
}

fn row(
    input: &str,
    tool: &str,
    megabytes: f64,
    Cost { seconds, mebibytes }: Cost,
    sirdar: Option<Cost>,
) {
    let against = sirdar.map(|own| {
        format!(
            "  {:.1}x the time, {:.1}x the memory",
            seconds / own.seconds,
            mebibytes / own.mebibytes
        )
    });
    let speed = megabytes / seconds;
    println!(
        "{input:<28}{tool:<20}{megabytes:>9.0}{seconds:>9.3}{speed:>9.0}{mebibytes:>9.0}{}",
        against.unwrap_or_default()
    );
}
