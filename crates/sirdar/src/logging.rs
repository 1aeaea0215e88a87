//! Logs, on stderr.

use std::io::{self, IsTerminal};

use tracing_subscriber::EnvFilter;

/// The Kubernetes client logs failures that our own errors report better.
const QUIET_LIBRARIES: &str = "kube_client=off,kube_runtime=off";

#[derive(clap::Args)]
#[group(id = "logging")]
#[command(next_help_heading = "Logging")]
pub struct Args {
    /// What to log: error, warn, info, debug, or a list such as info,sirdar_scheduler=debug [default: info]
    #[arg(long, global = true, env = "SIRDAR_LOG", value_name = "FILTER")]
    log: Option<String>,
    /// Log one JSON object per line
    #[arg(long, global = true, env = "SIRDAR_LOG_JSON")]
    log_json: bool,
}

impl Args {
    pub fn start(&self, default: &str) {
        let filter =
            EnvFilter::new(format!("{QUIET_LIBRARIES},{}", self.log.as_deref().unwrap_or(default)));
        let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(io::stderr);
        if self.log_json {
            logs.json().flatten_event(true).init()
        } else {
            logs.with_ansi(io::stderr().is_terminal()).init()
        }
    }
}
