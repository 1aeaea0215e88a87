//! The `sirdar` command line: it parses arguments and wires crates together, and knows no rule.

mod commands;
mod culprits;
mod logging;
mod output;
mod runtime;
mod tables;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

const EXAMPLES: &str = "\
Examples:
  sirdar demo                                  see it all run on a simulated cluster
  sirdar lab up --dir lab --nodes 910b=4       keep such a cluster up, for kubectl
  sirdar crds | kubectl apply -f -             prepare a real cluster
  sirdar get chips                             who holds each chip, and its health
  sirdar why job/resnet                        why a job waits, or restarted
  sirdar trace report ./profiles               which rank is slow, and why";

/// Runs a Kubernetes cluster of Huawei Ascend NPUs.
#[derive(Parser)]
#[command(name = "sirdar", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    logging: logging::Args,
}

#[derive(Subcommand)]
enum Command {
    /// See jobs, a fault, slices, a service and a slow rank on a simulated cluster
    Demo(commands::demo::Args),
    /// Run a local Kubernetes cluster with simulated Ascend nodes
    Lab(commands::lab::Args),
    /// Print every CustomResourceDefinition, for `kubectl apply -f -`
    Crds(commands::crds::Args),
    /// Run the control plane: scheduler, jobs, tracker, recovery and serving
    Control(commands::control::Args),
    /// Run the node agent: device plugin, health, reset and metrics
    Agent(commands::agent::Args),
    /// List nodes, chips, jobs, queues or services
    Get(commands::get::Args),
    /// Explain why a pod, a job or a service waits, or restarted
    Why(commands::why::Args),
    /// Show the cluster, live, in the browser
    Ui(commands::ui::Args),
    /// Isolate, release or reset a chip
    Chip(commands::chip::Args),
    /// Schedule the jobs in a file onto its nodes, with no cluster
    Replay(commands::replay::Args),
    /// Load, align and explain multi-rank profiler traces
    Trace(commands::trace::Args),
    /// Check that a cluster is ready for Sirdar, and say what to do if not
    Doctor(commands::doctor::Args),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

fn main() -> ExitCode {
    let cli = Cli::parse_from(commands::agent::with_two_dashes(std::env::args_os()));
    // The demo narrates by itself.
    cli.logging.start(if matches!(cli.command, Command::Demo(_)) { "error" } else { "info" });
    let outcome = match cli.command {
        Command::Demo(args) => commands::demo::run(args),
        Command::Why(args) => commands::why::run(args),
        Command::Ui(args) => commands::ui::run(args),
        Command::Doctor(args) => commands::doctor::run(args),
        Command::Lab(args) => commands::lab::run(args),
        Command::Crds(args) => commands::crds::run(args),
        Command::Control(args) => commands::control::run(args),
        Command::Agent(args) => commands::agent::run(args),
        Command::Get(args) => commands::get::run(args),
        Command::Chip(args) => commands::chip::run(args),
        Command::Replay(args) => commands::replay::run(args),
        Command::Trace(args) => commands::trace::run(args),
        Command::Completions { shell } => completions(shell),
    };
    match outcome {
        Err(error) if !output::is_closed_pipe(&error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

fn completions(shell: clap_complete::Shell) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(
        shell,
        &mut <Cli as clap::CommandFactory>::command(),
        "sirdar",
        &mut script,
    );
    output::print(String::from_utf8(script)?)
}
