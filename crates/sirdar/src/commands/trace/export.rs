//! `sirdar trace export`.

use std::{
    fmt::Write,
    ops::RangeInclusive,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use serde::Serialize;
use sirdar_trace::{
    About, Clocks, Error, Format, Keep,
    export::{Merged, write_file, write_tables},
    report::name_ranks,
    time::parse_micros,
};

use super::{
    inputs::{Inputs, Paths, warn, with_progress},
    text::count,
};
use crate::output::OutputArgs;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("target").required(true).multiple(true))]
pub struct Args {
    #[command(flatten)]
    paths: Paths,
    /// Write the merged trace here; a name that ends in .gz is gzipped
    #[arg(long, group = "target", value_name = "FILE")]
    out: Option<PathBuf>,
    /// Write the report's tables into this folder, as CSV
    #[arg(long, group = "target", value_name = "DIR")]
    csv: Option<PathBuf>,
    /// Only these ranks, such as 0-3,7
    #[arg(long, value_delimiter = ',', value_parser = parse_ranks, value_name = "LIST")]
    ranks: Vec<RangeInclusive<u32>>,
    /// Only slices that end after this, counted from the earliest aligned event: 250ms, 1.5s
    #[arg(long, requires = "out", value_parser = parse_time, value_name = "TIME")]
    from: Option<i64>,
    /// Only slices that start before this
    #[arg(long, requires = "out", value_parser = parse_time, value_name = "TIME")]
    to: Option<i64>,
    /// Use a saved alignment instead of the automatic one
    #[arg(long, requires = "out", value_name = "FILE")]
    alignment: Option<PathBuf>,
    /// Leave every rank on its own clock
    #[arg(long, requires = "out", conflicts_with = "alignment")]
    raw: bool,
}

#[derive(Serialize)]
struct Exported {
    ranks: Vec<u32>,
    trace: Option<PathBuf>,
    slices: u64,
    tables: Vec<PathBuf>,
}

pub fn run(args: Args, output: &OutputArgs) -> anyhow::Result<()> {
    let range = args.from.unwrap_or(i64::MIN)..=args.to.unwrap_or(i64::MAX);
    ensure!(!range.is_empty(), "--from is after --to");
    let saved = args.alignment.as_deref().map(Clocks::read).transpose()?;
    let inputs = args.paths.find()?;
    args.out.iter().try_for_each(|path| inputs.refuse_to_overwrite(path))?;
    let (analysis, _) = inputs.analyse(None)?;

    let all = || analysis.digests.iter().map(|digest| &digest.about);
    if let Some(absent) =
        args.ranks.iter().find(|ranks| !all().any(|about| ranks.contains(&about.rank)))
    {
        return Err(Error::NoSuchRank(*absent.start()).into());
    }
    let wanted =
        |rank: u32| args.ranks.is_empty() || args.ranks.iter().any(|ranks| ranks.contains(&rank));
    let chosen: Vec<_> = all().filter(|about| wanted(about.rank)).collect();
    let mut exported = Exported {
        ranks: chosen.iter().map(|about| about.rank).collect(),
        trace: args.out.clone(),
        slices: 0,
        tables: Vec::new(),
    };
    if let Some(path) = &args.out {
        let automatic = || {
            if args.raw {
                Clocks::raw(analysis.alignment.base_rank)
            } else {
                Clocks::from(&analysis.alignment)
            }
        };
        let clocks = saved.unwrap_or_else(automatic);
        let unmoved = exported
            .ranks
            .iter()
            .copied()
            .filter(|rank| *rank != clocks.base_rank && !clocks.ranks.contains_key(rank));
        let unmoved: Vec<_> = unmoved.collect();
        if !args.raw && !unmoved.is_empty() {
            warn(&[format!("not aligned, so left on their own clocks: {}", name_ranks(&unmoved))]);
        }
        exported.slices =
            merge(&inputs, &chosen, path, &clocks, Merged::origin(all(), &clocks), range)?;
    }
    if let Some(folder) = &args.csv {
        exported.tables = write_tables(folder, &analysis, &wanted)?;
    }
    output.print(&exported, describe)
}

/// Loads and writes one rank at a time. Returns the number of slices written.
fn merge(
    inputs: &Inputs,
    ranks: &[&About],
    path: &Path,
    clocks: &Clocks,
    origin: i64,
    range: RangeInclusive<i64>,
) -> anyhow::Result<u64> {
    ensure!(
        ranks.iter().any(|about| about.format != Format::AscendSummaries),
        "these ranks have no timeline to merge, only summaries; --csv exports what they do have"
    );
    let source_of =
        |about: &About| inputs.found.sources.iter().find(|source| source.path() == about.path);
    let sources: Vec<_> =
        ranks.iter().filter_map(|about| Some((about.rank, source_of(about)?))).collect();
    let bytes = sources.iter().map(|(_, source)| source.bytes).sum();
    Ok(with_progress("Writing", bytes, |progress| {
        write_file(path, |out| {
            let mut merged = Merged::begin(out, path, clocks, origin, range)?;
            for (number, source) in sources {
                merged.add(&source.load(Keep::All, progress)?, number)?;
            }
            merged.finish()
        })
    })?)
}

fn describe(exported: &Exported) -> String {
    let mut text = String::new();
    if let Some(path) = &exported.trace {
        let (slices, ranks) =
            (count(exported.slices as usize, "slice"), name_ranks(&exported.ranks));
        let _ = writeln!(
            text,
            "Wrote {}: {slices} of {ranks}. Perfetto and chrome://tracing open it.",
            path.display()
        );
    }
    exported.tables.iter().for_each(|path| _ = writeln!(text, "Wrote {}", path.display()));
    text
}

fn parse_ranks(text: &str) -> anyhow::Result<RangeInclusive<u32>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let ranks = first.trim().parse()?..=last.trim().parse()?;
    ensure!(!ranks.is_empty(), "the first rank is above the last");
    Ok(ranks)
}

fn parse_time(text: &str) -> anyhow::Result<i64> {
    let units = [("ns", -3), ("us", 0), ("µs", 0), ("ms", 3), ("s", 6)];
    let in_micros = units
        .iter()
        .find_map(|(unit, power)| Some(format!("{}e{power}", text.strip_suffix(unit)?.trim())));
    let time =
        in_micros.and_then(|micros| parse_micros(micros.as_bytes())).or((text == "0").then_some(0));
    time.context("expected a number and a unit (ns, us, ms or s), such as 250ms")
}
