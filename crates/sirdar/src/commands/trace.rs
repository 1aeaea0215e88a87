//! `sirdar trace`.

mod align;
mod export;
mod info;
mod inputs;
mod report;
mod text;
pub mod view;

use crate::output::OutputArgs;

const EXAMPLES: &str = "\
Examples:
  sirdar trace info ./profiles                       what was recorded, and any damage
  sirdar trace report ./profiles                     which rank is slow, what it costs, and why
  sirdar trace view ./profiles                       the same in the browser, with a timeline
  sirdar trace align ./profiles --save clocks.json   how the clocks of the ranks differ
  sirdar trace export ./profiles --out all.json.gz   one aligned trace, for Perfetto";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    output: OutputArgs,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the ranks found, with their sizes, times and any damage
    Info(info::Args),
    /// Relate the clocks of the ranks: automatically, or on one chosen slice
    Align(align::Args),
    /// Show where the time went, and which ranks held the others up and why
    Report(report::Args),
    /// Write one aligned trace for Perfetto, or the report's tables as CSV
    Export(export::Args),
    /// Show the stragglers and a timeline of all ranks in the browser
    View(view::Args),
}

pub fn run(Args { command, output }: Args) -> anyhow::Result<()> {
    match command {
        Command::Info(args) => info::run(args, &output),
        Command::Align(args) => align::run(args, &output),
        Command::Report(args) => report::run(args, &output),
        Command::View(args) => view::run(args),
        Command::Export(args) => export::run(args, &output),
    }
}
