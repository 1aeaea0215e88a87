//! `sirdar trace report`.

use serde::Serialize;
use sirdar_trace::Report;

use super::{
    inputs::Paths,
    text::{Detail, Page},
};
use crate::{
    culprits::{self, Culprits},
    output::OutputArgs,
    runtime,
    tables::or_blank,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    paths: Paths,
    #[command(flatten)]
    detail: Detail,
    #[command(flatten)]
    culprits: culprits::Args,
}

#[derive(Serialize)]
struct Findings<'a> {
    #[serde(flatten)]
    report: &'a Report,
    /// The files that were passed over.
    warnings: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    culprits: Option<Culprits>,
}

pub fn run(args: Args, output: &OutputArgs) -> anyhow::Result<()> {
    let (analysis, warnings) = args.paths.find()?.analyse(None)?;
    let mut report = analysis.report();
    report.kernels.truncate(args.detail.top);
    let culprits = runtime::block_on(args.culprits.find(&analysis, &report))?;
    output.print(
        &Findings { report: &report, warnings, culprits },
        |Findings { report, culprits, .. }| {
            format!("{}{}", Page { report, detail: &args.detail }, or_blank(culprits))
        },
    )
}
