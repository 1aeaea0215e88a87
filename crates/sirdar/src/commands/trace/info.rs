//! `sirdar trace info`.

use serde::Serialize;
use sirdar_trace::{About, Digest, Keep, report::ranges, time::Span};

use super::{inputs::Paths, text::optional};
use crate::output::{OutputArgs, Table};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    paths: Paths,
}

#[derive(Serialize)]
struct Info {
    ranks: Vec<About>,
    warnings: Vec<String>,
}

pub fn run(args: Args, output: &OutputArgs) -> anyhow::Result<()> {
    let loaded = args.paths.find()?.load(|found, progress| {
        found.load_each(Keep::Work, progress, &|rank| Digest::of(&rank).about)
    })?;
    output.print(&Info { ranks: loaded.ranks, warnings: loaded.warnings }, table)
}

fn table(info: &Info) -> Table {
    let origin = info.ranks.iter().filter_map(|about| about.start_ns).min().unwrap_or(0);
    let here = std::env::current_dir().unwrap_or_default();
    let mut table = Table::new(&[
        "RANK",
        "FORMAT",
        "HOST",
        "DEVICE",
        "STEPS",
        "SLICES",
        "COLLECTIVES",
        "STARTS",
        "LASTS",
        "PATH",
    ]);
    for about in &info.ranks {
        table.row(&[
            &optional(about.stated_rank),
            &format!(
                "{}{}",
                about.format.label(),
                if about.simulated { " (simulated)" } else { "" }
            ),
            &optional(about.host.as_ref()),
            &optional(about.device),
            &ranges(&about.steps),
            &about.slices,
            &about.collectives,
            &optional(about.start_ns.map(|start| format!("{:+}", Span(start - origin)))),
            &optional(about.start_ns.zip(about.end_ns).map(|(start, end)| Span(end - start))),
            &about.path.strip_prefix(&here).unwrap_or(&about.path).display(),
        ]);
    }
    table
}
