//! Benchmarks of Sirdar beside its peers. Each subcommand runs every contender in one go and prints a table.

mod agent;
mod control;
mod jobs;
mod placement;
mod scheduler;
mod serving;
mod trace;
mod tracker;
mod viewer;

use std::path::PathBuf;

use clap::{Parser, Subcommand};

/// Benchmarks of Sirdar beside its peers. Build with `cargo build --release --workspace`.
#[derive(Parser)]
struct Cli {
    /// The binary to measure [default: `sirdar`, beside this one]
    #[arg(long, global = true, value_name = "FILE")]
    sirdar: Option<PathBuf>,
    #[command(subcommand)]
    benchmark: Benchmark,
}

#[derive(Subcommand)]
enum Benchmark {
    /// Fault latency and idle cost of the node agent
    Agent(agent::Args),
    /// The whole control plane on a large, full cluster: memory, idle cost, failover, and each command
    Control(control::Args),
    /// Large jobs, and recovery from a chip fault
    Jobs(jobs::Args),
    /// Placement alone: its cost, packing and waits
    Placement(placement::Args),
    /// Binding throughput and latency, beside kube-scheduler and a bare client
    Scheduler(scheduler::Args),
    /// Hand-over between roles, and many services at once
    Serving(serving::Args),
    /// Loading and explaining traces, beside Perfetto and HolisticTraceAnalysis
    Trace(trace::Args),
    /// Job summaries: latency and cold start; and every gRPC call
    Tracker(tracker::Args),
    /// The trace pages in a real browser: first picture, queries, scrolling and memory
    Viewer(viewer::Args),
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let cli = Cli::parse();
    let sirdar = cli.sirdar.unwrap_or(std::env::current_exe()?.with_file_name("sirdar"));
    match cli.benchmark {
        Benchmark::Agent(args) => agent::run(args, &sirdar).await,
        Benchmark::Control(args) => control::run(args, &sirdar).await,
        Benchmark::Jobs(args) => jobs::run(args, &sirdar).await,
        Benchmark::Placement(args) => placement::run(args, &sirdar).await,
        Benchmark::Scheduler(args) => scheduler::run(args, &sirdar).await,
        Benchmark::Serving(args) => serving::run(args, &sirdar).await,
        Benchmark::Trace(args) => trace::run(args, &sirdar).await,
        Benchmark::Tracker(args) => tracker::run(args, &sirdar).await,
        Benchmark::Viewer(args) => viewer::run(args, &sirdar).await,
    }
}
