//! The scheduler's flags. Commands that run its code take them too.

use humantime::Duration;
use sirdar_api::group::steering::DEFAULT_TREE;
use sirdar_scheduler::{Options, Settings};

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Scheduler")]
pub struct SchedulerArgs {
    /// The values of schedulerName to answer to
    #[arg(long, value_delimiter = ',', value_name = "NAMES", default_values_t = Options::default().names)]
    scheduler_names: Vec<String>,
    /// The most nodes that one sp-block may span
    #[arg(long, value_name = "NODES", default_value_t = Settings::default().super_pod_size)]
    super_pod_size: u32,
    /// Nodes of each super-pod that are used last, so that a repair finds a spare
    #[arg(long, value_name = "NODES", default_value_t = Settings::default().reserve_nodes)]
    reserve_nodes: u32,
    /// The node label of each network level from 1 up, for multilevel jobs; repeat for each tree
    /// [default: huawei.com/topotree.superpodid]
    #[arg(long, value_name = "[TREE=]LABELS")]
    network_levels: Vec<String>,
    /// Whether a recreated rank goes back to its node if it can
    #[arg(long, value_name = "BOOL", action = clap::ArgAction::Set, default_value_t = Settings::default().prefer_previous_node)]
    prefer_previous_node: bool,
    /// How long smaller jobs may pass a waiting gang before room is kept for it
    #[arg(long, value_name = "DURATION", default_value_t = Settings::default().reserve_after.into())]
    reserve_after: Duration,
    /// How long an admitted group holds quota without being placed
    #[arg(long, value_name = "DURATION", default_value_t = Settings::default().admission_timeout.into())]
    admission_timeout: Duration,
    /// How long a half-bound gang may try to complete before its bound pods are deleted
    #[arg(long, value_name = "DURATION", default_value_t = Settings::default().completion_timeout.into())]
    completion_timeout: Duration,
}

impl From<SchedulerArgs> for Options {
    fn from(args: SchedulerArgs) -> Self {
        let mut levels = Self::default().levels;
        levels.extend(args.network_levels.iter().map(|text| {
            let (tree, labels) = text.split_once('=').unwrap_or((DEFAULT_TREE, text));
            (tree.to_owned(), labels.split(',').map(str::to_owned).collect())
        }));
        let settings = Settings {
            super_pod_size: args.super_pod_size,
            reserve_nodes: args.reserve_nodes,
            prefer_previous_node: args.prefer_previous_node,
            reserve_after: args.reserve_after.into(),
            admission_timeout: args.admission_timeout.into(),
            completion_timeout: args.completion_timeout.into(),
            ..Settings::default()
        };
        Self { names: args.scheduler_names, levels, settings }
    }
}
