//! What the commands that talk to a cluster share: the async runtime, the kubeconfig, and stopping on a signal.

use std::path::PathBuf;

use sirdar_cluster::Cluster;
use tokio::signal::unix::{SignalKind, signal};

#[derive(Default, clap::Args)]
pub struct ClusterArgs {
    /// The kubeconfig [default: as kubectl finds it, or the pod's service account]
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
}

impl ClusterArgs {
    pub async fn connect(&self) -> anyhow::Result<Cluster> {
        Ok(Cluster::connect(self.kubeconfig.as_deref()).await?)
    }
}

/// Runs `work` on the calling thread, with a few more for its tasks.
pub fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    // Ascend hosts have 192 cores, and a thread for each would cost memory and gain nothing.
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(4);
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()?;
    let outcome = runtime.block_on(work);
    runtime.shutdown_background();
    outcome
}

/// As [`block_on`], for a server: SIGINT or SIGTERM is its normal end.
pub fn until_stopped(work: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    block_on(async {
        let stop = stop_signal()?;
        tokio::select! {
            outcome = work => outcome,
            () = stop => Ok(()),
        }
    })
}

/// Catches SIGINT and SIGTERM from now on. The future ends when one has come.
pub fn stop_signal() -> anyhow::Result<impl Future<Output = ()> + Send + 'static> {
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}
