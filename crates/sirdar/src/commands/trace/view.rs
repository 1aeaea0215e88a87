//! `sirdar trace view`.

use std::path::PathBuf;

use futures::{FutureExt, future::BoxFuture};
use sirdar_trace::{Found, discover, viewport::Recording};
use sirdar_web::{Pages, TimelinePages};

use super::inputs::Inputs;
use crate::{commands::ui::ServerArgs, runtime};

#[derive(clap::Args)]
pub struct Args {
    /// Trace files, or folders any number of levels above them
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    server: ServerArgs,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    runtime::until_stopped(async {
        args.server.serve(Pages { timeline: Some(load(&args.paths)?), cluster: None }).await
    })
}

/// Finds the traces, and begins to read them.
pub fn load(
    paths: &[PathBuf],
) -> anyhow::Result<BoxFuture<'static, anyhow::Result<TimelinePages>>> {
    let inputs = Inputs { found: discover(paths)? };
    let reading = tokio::task::spawn_blocking(move || {
        let loaded = inputs.load(Found::load)?;
        Ok(TimelinePages::new(Recording::new(loaded.ranks)?, loaded.warnings))
    });
    Ok(async { reading.await? }.boxed())
}
