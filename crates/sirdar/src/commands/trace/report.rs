//! `sirdar trace report`.

use super::{
    inputs::Paths,
    text::{Detail, Page},
};
use crate::output::OutputArgs;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    paths: Paths,
    #[command(flatten)]
    detail: Detail,
}

pub fn run(args: Args, output: &OutputArgs) -> anyhow::Result<()> {
    let mut report = args.paths.find()?.analyse(None)?.report();
    report.kernels.truncate(args.detail.top);
    output.print(&report, |report| Page { report, detail: &args.detail }.to_string())
}
