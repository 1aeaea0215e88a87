//! `sirdar control`.

pub mod scheduler;

use std::{net::SocketAddr, num::NonZeroU32, path::PathBuf, time::Duration};

use sirdar_cluster::Cluster;
use sirdar_control::{Options, PartName};

use crate::runtime::{self, ClusterArgs};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  sirdar control                                   everything
  sirdar control --only scheduler                  beside MindCluster's other services
  sirdar control --leader-elect --http 0.0.0.0:11253 --grpc 0.0.0.0:8899     as the chart runs it")]
pub struct Args {
    #[command(flatten)]
    cluster: ClusterArgs,
    /// Run only these of scheduler, jobs, tracker, recovery and serving
    #[arg(long, value_delimiter = ',', value_name = "PARTS")]
    only: Vec<PartName>,
    /// The most writes a second to the API server [default: as many as it takes, 64 at a time]
    #[arg(long, value_name = "WRITES")]
    api_qps: Option<NonZeroU32>,
    /// Where the tracker serves gRPC
    #[arg(long, value_name = "ADDR", default_value_t = Options::default().tracker.grpc)]
    grpc: SocketAddr,
    /// The namespaces whose pods may read every job and report public faults
    #[arg(long, value_delimiter = ',', value_name = "NAMES", default_values_t = Options::default().tracker.system_namespaces)]
    system_namespaces: Vec<String>,
    /// How long a job's summary outlives the job
    #[arg(long, value_name = "DURATION", default_value_t = Options::default().tracker.summary_ttl.into())]
    summary_ttl: humantime::Duration,
    /// How long a hot switch waits for the backup pod to run
    #[arg(long, value_name = "DURATION", default_value_t = Options::default().tracker.backup_timeout.into())]
    backup_timeout: humantime::Duration,
    /// Where to serve /healthz, /readyz and /metrics [default: nowhere]
    #[arg(long, value_name = "ADDR")]
    http: Option<SocketAddr>,
    /// The folder for rank-table files, which jobs mount as the volume `ranktable`
    #[arg(long, value_name = "DIR", default_value_os_t = Options::default().rank_table_dir)]
    rank_table_dir: PathBuf,
    /// How long a pod on faulty hardware may take to stop before it is deleted by force
    #[arg(long, value_name = "DURATION", default_value = "15m", value_parser = humantime::parse_duration)]
    grace_over_time: Duration,
    /// How long a replacement may stay unplaced before its block is restarted, and again before its job is
    #[arg(long, value_name = "DURATION", default_value = "6s", value_parser = humantime::parse_duration)]
    widen_after: Duration,
    /// Stop evictions when more than this share of all nodes turns faulty within 5 minutes; 100 never stops them
    #[arg(long, value_name = "PERCENT", default_value_t = Options::default().recovery.breaker_percent)]
    breaker_percent: u8,
    /// But never for fewer nodes than this
    #[arg(long, value_name = "NODES", default_value_t = Options::default().recovery.breaker_nodes)]
    breaker_nodes: usize,
    /// How long a node may be not ready before the pods of inference services on it are deleted by force
    #[arg(long, value_name = "DURATION", default_value_t = Options::default().serving.node_lost_after.into())]
    node_lost_after: humantime::Duration,
    /// Work only while holding a Lease, so that other replicas can stand by
    #[arg(long)]
    leader_elect: bool,
    /// How long a standby waits for a leader that went silent
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = humantime::parse_duration)]
    lease_duration: Duration,
    /// The pod that this runs in, to be labelled sirdar/leader=true while it leads
    #[arg(long, value_name = "NAME")]
    pod_name: Option<String>,
    /// Where to look for Volcano and MindCluster; a part is passive while its counterpart runs there
    #[arg(long, value_delimiter = ',', value_name = "NAMES", default_values_t = Options::default().incumbent_namespaces)]
    incumbent_namespaces: Vec<String>,
    #[command(flatten)]
    scheduler: Box<scheduler::SchedulerArgs>,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let mut options = Options {
        tracker: sirdar_tracker::Options {
            grpc: args.grpc,
            system_namespaces: args.system_namespaces,
            summary_ttl: args.summary_ttl.into(),
            backup_timeout: args.backup_timeout.into(),
            ..Default::default()
        },
        http: args.http,
        rank_table_dir: args.rank_table_dir,
        recovery: sirdar_recovery::Options {
            grace: args.grace_over_time,
            widen_after: args.widen_after,
            breaker_percent: args.breaker_percent,
            breaker_nodes: args.breaker_nodes,
        },
        serving: sirdar_serving::Options { node_lost_after: args.node_lost_after.into() },
        lease: args.leader_elect.then_some(args.lease_duration),
        pod_name: args.pod_name,
        incumbent_namespaces: args.incumbent_namespaces,
        scheduler: (*args.scheduler).into(),
        ..Options::default()
    };
    if !args.only.is_empty() {
        options.parts = args.only.into_iter().collect();
    }
    runtime::block_on(async {
        let stop = runtime::stop_signal()?;
        let cluster = Cluster::new(args.cluster.connect().await?.paced(args.api_qps));
        sirdar_control::run(cluster, options, stop).await
    })
}
