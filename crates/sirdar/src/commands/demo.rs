//! `sirdar demo`.

mod stage;
mod steps;

use futures::FutureExt;
use sirdar_lab::{Lab, LabOptions};
use stage::Stage;

use crate::runtime;

const NODES: &str = "910b=4,310p:hard=1";

#[derive(clap::Args)]
pub struct Args {
    /// Afterwards, keep the cluster up and print the address of its web pages
    #[arg(long)]
    keep: bool,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    runtime::block_on(async {
        let mut stop = std::pin::pin!(runtime::stop_signal()?);
        let dir = tempfile::Builder::new().prefix("sirdar-demo-").tempdir()?;
        steps::opening()?;
        let options = LabOptions::new(dir.path(), NODES.parse().map_err(anyhow::Error::msg)?);
        let mut lab = tokio::select! {
            lab = Lab::start(&options) => lab?,
            () = &mut stop => anyhow::bail!("interrupted"),
        };
        let grpc = ([127, 0, 0, 1], 0).into();
        let control = sirdar_control::Options {
            tracker: sirdar_tracker::Options { grpc, ..Default::default() },
            rank_table_dir: lab.rank_table_dir(),
            ..Default::default()
        };
        let (cluster, stage) = (
            lab.connect_as(&sirdar_api::access::CONTROL).await?,
            Stage::new(&lab, dir.path()).await?,
        );
        let show = async {
            steps::all(&stage).await?;
            if args.keep { steps::stay(&stage).await } else { steps::closing() }
        };
        let outcome = tokio::select! {
            outcome = show.boxed_local() => outcome,
            outcome = sirdar_control::run(cluster, control, std::future::pending()) => outcome,
            error = lab.failure() => Err(error),
            () = stop => if args.keep { Ok(()) } else { Err(anyhow::anyhow!("interrupted")) },
        };
        lab.stop().await;
        outcome
    })
}
