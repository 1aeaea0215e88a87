//! `sirdar ui`.

use std::path::PathBuf;

use futures::{FutureExt, future::BoxFuture};
use sirdar_api::core::Key;
use sirdar_cluster::Cluster;
use sirdar_scheduler::{Options, Subject};
use sirdar_web::{ClusterPages, Pages, Server};

use crate::{
    commands::{control::scheduler::SchedulerArgs, trace::view},
    output,
    runtime::{self, ClusterArgs},
};

#[derive(clap::Args)]
pub struct Args {
    /// Traces to show as well: files, or folders above them
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    server: ServerArgs,
    #[command(flatten)]
    scheduler: Box<SchedulerArgs>,
}

#[derive(Default, clap::Args)]
pub struct ServerArgs {
    /// The port on loopback; 0 picks one
    #[arg(long, default_value_t = 0)]
    port: u16,
    /// Only print the address, and start no browser
    #[arg(long = "no-open", action = clap::ArgAction::SetFalse)]
    open: bool,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    runtime::until_stopped(async {
        let (cluster, scheduler) = (args.cluster.connect().await?, (*args.scheduler).into());
        args.server.serve(pages(cluster, scheduler, &args.paths).await?).await
    })
}

/// The pages of a cluster and, if there are any paths, of their traces.
pub async fn pages(
    cluster: Cluster,
    scheduler: Options,
    paths: &[PathBuf],
) -> anyhow::Result<Pages> {
    let timeline = (!paths.is_empty()).then(|| view::load(paths)).transpose()?;
    Ok(Pages { cluster: Some(ClusterPages::watch(cluster, Rules(scheduler)).await), timeline })
}

impl ServerArgs {
    /// Prints the address of the pages, and serves them until dropped.
    pub async fn serve(&self, pages: Pages) -> anyhow::Result<()> {
        let server = Server::bind(self.port).await?;
        output::print(server.url() + "\n")?;
        if self.open
            && let Err(cause) = open::that_detached(server.url())
        {
            tracing::info!("open that address yourself, as no browser would start: {cause}");
        }
        server.serve(pages).await
    }
}

/// Answers the pages' questions with the scheduler's own rules.
struct Rules(Options);

impl sirdar_web::Scheduler for Rules {
    fn queues<'a>(
        &'a self,
        cluster: &'a Cluster,
    ) -> BoxFuture<'a, anyhow::Result<serde_json::Value>> {
        async { Ok(serde_json::to_value(sirdar_scheduler::queues(cluster, &self.0).await?)?) }
            .boxed()
    }

    fn why<'a>(
        &'a self,
        cluster: &'a Cluster,
        job: Key,
    ) -> BoxFuture<'a, anyhow::Result<serde_json::Value>> {
        let why = sirdar_scheduler::explain(cluster, Subject::Job(job), &self.0);
        async { Ok(serde_json::to_value(why.await?)?) }.boxed()
    }
}
