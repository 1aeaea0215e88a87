//! `sirdar replay`: what-if scheduling of a workload file, with no cluster.

use std::{collections::BTreeMap, fs, path::PathBuf, time::Duration};

use anyhow::Context;
use serde::Serialize;
use sirdar_placement::{
    Packing, Settings,
    replay::{self, Options, Outcome, Summary, Workload},
};

use crate::{
    output::{OutputArgs, Table, plain},
    tables::span,
};

const EXAMPLE: &str = r#"A workload (requests are per pod; only names and products are required):
  {"nodes": [{"name": "n0", "product": "910b", "chips": 8, "cpu_milli": 96000, "memory_mib": 786432}],
   "jobs": [{"name": "j0", "arrival_s": 0, "duration_s": 600, "patience_s": 60, "priority": 0,
             "pods": 1, "chips": 1, "share_percent": 46, "cpu_milli": 6000, "memory_mib": 12288}]}"#;

/// The most reasons for unplaced jobs that the text lists.
const MOST_REASONS: usize = 5;

#[derive(clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Args {
    /// The workload: JSON with `nodes` and `jobs`
    file: PathBuf,
    /// Serve jobs strictly in order of arrival, with no backfill
    #[arg(long)]
    fifo: bool,
    /// Which of the nodes and chips that fit a pod gets
    #[arg(long, value_enum, default_value = "least-waste", value_name = "POLICY")]
    packing: Policy,
    /// How long others may pass a waiting job before nodes are kept for it [default: 2m]
    #[arg(long, value_parser = humantime::parse_duration, value_name = "DURATION")]
    reserve_after: Option<Duration>,
    #[command(flatten)]
    output: OutputArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Policy {
    LeastWaste,
    Binpack,
    Spread,
}

#[derive(Serialize)]
struct Report {
    jobs: Vec<Outcome>,
    summary: Summary,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let file = args.file.display();
    let json = fs::read_to_string(&args.file).with_context(|| format!("cannot read {file}"))?;
    let workload: Workload = serde_json::from_str(json.trim_start_matches('\u{feff}'))
        .with_context(|| format!("{file} is not a workload (see `sirdar replay --help`)"))?;
    let mut settings = Settings::default();
    settings.reserve_after = args.reserve_after.unwrap_or(settings.reserve_after);
    let packing = match args.packing {
        Policy::LeastWaste => Packing::LeastWaste,
        Policy::Binpack => Packing::Binpack,
        Policy::Spread => Packing::Spread,
    };
    let jobs = replay::run(&workload, &Options { settings, packing, fifo: args.fifo })
        .with_context(|| format!("cannot replay {file}"))?;
    let summary = Summary::new(&workload, &jobs);
    args.output.print(&Report { jobs, summary }, text)
}

fn text(Report { jobs, summary }: &Report) -> String {
    let mut text = format!(
        "Placed {} of {} jobs on {} chips.\n",
        summary.all.placed, summary.all.jobs, summary.chips
    );
    text += &format!("Utilisation: {:.2}%", 100.0 * summary.utilisation);
    if !summary.span.is_zero() {
        text += &format!(" over {}", span(summary.span.as_secs_f64()));
        if summary.allocated_at_end > 0.0 {
            text += &format!(", and {:.2}% at the end", 100.0 * summary.allocated_at_end);
        }
    }
    let mut table =
        Table::new(&["CHIPS", "JOBS", "PLACED", "MEDIAN WAIT", "P99 WAIT", "LONGEST WAIT"]);
    for size in summary.sizes.iter().chain([&summary.all]) {
        let [median, p99, longest] = [size.median_wait, size.p99_wait, size.longest_wait]
            .map(|wait| wait.map(|wait| span(wait.as_secs_f64())).unwrap_or_default());
        table.row(&[&size.size, &size.jobs, &size.placed, &median, &p99, &longest]);
    }
    format!("{text}.\n\n{table}{}", unplaced(jobs))
}

/// The commonest reasons why jobs were never placed, each with the first such job.
fn unplaced(jobs: &[Outcome]) -> String {
    let mut reasons = BTreeMap::<&str, Vec<&str>>::new();
    for job in jobs {
        job.reason.iter().for_each(|reason| reasons.entry(reason).or_default().push(&job.name));
    }
    let mut reasons: Vec<_> = reasons.into_iter().collect();
    reasons.sort_by_key(|(_, names)| std::cmp::Reverse(names.len()));
    let mut text = if reasons.is_empty() { String::new() } else { "\nNever placed:\n".to_owned() };
    for (reason, names) in reasons.iter().take(MOST_REASONS) {
        let others =
            if names.len() > 1 { format!(" and {} more", names.len() - 1) } else { String::new() };
        text += &format!("  {}{others}: {}\n", plain(names[0]), plain(reason));
    }
    if reasons.len() > MOST_REASONS {
        text += "  `-o json` gives the reason for every job.\n";
    }
    text
}
