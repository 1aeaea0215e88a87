//! `sirdar ui`.

use futures::{FutureExt, future::BoxFuture};
use sirdar_api::core::Key;
use sirdar_cluster::Cluster;
use sirdar_web::{ClusterPages, Pages, Server};

use crate::{
    output,
    runtime::{self, ClusterArgs},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    server: ServerArgs,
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
    runtime::block_on(async {
        let stop = runtime::stop_signal()?;
        tokio::select! {
            outcome = async { serve(args.cluster.connect().await?, &args.server).await } => outcome,
            () = stop => Ok(()),
        }
    })
}

/// Prints the address of the pages, and serves them until dropped.
pub async fn serve(cluster: Cluster, args: &ServerArgs) -> anyhow::Result<()> {
    let server = Server::bind(args.port).await?;
    let pages = Pages { cluster: Some(ClusterPages::watch(cluster, Rules).await) };
    output::print(server.url() + "\n")?;
    if args.open
        && let Err(cause) = open::that_detached(server.url())
    {
        tracing::info!("open that address yourself, as no browser would start: {cause}");
    }
    server.serve(pages).await
}

/// Answers the pages' questions with the scheduler's own rules.
struct Rules;

impl sirdar_web::Scheduler for Rules {
    fn queues<'a>(
        &'a self,
        cluster: &'a Cluster,
    ) -> BoxFuture<'a, anyhow::Result<serde_json::Value>> {
        async { Ok(serde_json::to_value(sirdar_scheduler::queues(cluster).await?)?) }.boxed()
    }

    fn why<'a>(&'a self, cluster: &'a Cluster, job: Key) -> BoxFuture<'a, anyhow::Result<String>> {
        let why = sirdar_scheduler::explain(cluster, sirdar_scheduler::Subject::Job(job));
        async { Ok(why.await?.map(|why| why.to_string()).unwrap_or_default()) }.boxed()
    }
}
