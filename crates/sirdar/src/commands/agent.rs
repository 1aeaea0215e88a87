//! `sirdar agent`.

mod upstream;

use std::{net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use anyhow::anyhow;
use sirdar_agent::{Config, Handover, HotReset, Mode, Timings};
use sirdar_api::kubelet;
use sirdar_driver::{Dcmi, DcmiOptions, Driver, Simulated};
use sirdar_npu::Product;
use tokio::signal::unix::{SignalKind, signal};
pub use upstream::with_two_dashes;

use crate::runtime::{self, ClusterArgs};

const EXAMPLES: &str = "\
Examples:
  sirdar agent --node $NODE_NAME --metrics 0.0.0.0:8082
  sirdar agent --hot-reset=dry-run        say which chips would be reset
  sirdar agent --mode dynamic             cut vNPUs on demand
  sirdar agent -volcanoType=true -hotReset=2 -listWatchPeriod=5

The flags of ascend-device-plugin and npu-exporter are accepted as they spell them.";

/// The Ascend runtime sets this in every container, the agent's own among them.
const RUNTIME_VARIABLE: &str = "ASCEND_DOCKER_RUNTIME";
const RESET_HELPER: &str = "carry-out-reset";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The name of this node in the cluster
    #[arg(long, env = "NODE_NAME", value_name = "NAME", required_unless_present = "order")]
    node: Option<String>,
    /// This node's address, for rank tables [default: from the Node]
    #[arg(long, env = "HOST_IP", value_name = "IP")]
    host_ip: Option<String>,
    /// How chips are offered: static (whole, and an operator's slices), dynamic, share, hard or soft [default: static]
    #[arg(long)]
    mode: Option<Mode>,
    /// Reset faulty chips once nothing uses them [default: off]
    #[arg(long, value_enum, num_args = 0..=1, default_missing_value = "on", value_name = "WHEN")]
    hot_reset: Option<Resets>,
    /// How many times a group of chips may be reset within --reset-window
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..=100), value_name = "COUNT")]
    reset_budget: u16,
    /// The time over which resets count against the budget
    #[arg(long, default_value = "6h", value_parser = parse_window, value_name = "TIME")]
    reset_window: Duration,
    /// How chips get into containers
    #[arg(long, value_enum, default_value = "auto", value_name = "HOW")]
    handover: Method,
    /// Serve /metrics here, such as 0.0.0.0:8082
    #[arg(long, value_name = "ADDR")]
    metrics: Option<SocketAddr>,
    /// Answer liveness probes here, such as 0.0.0.0:11251
    #[arg(long, value_name = "ADDR")]
    healthz: Option<SocketAddr>,
    /// The kubelet's folder
    #[arg(long, default_value = kubelet::DEFAULT_FOLDER, value_name = "DIR")]
    kubelet_dir: PathBuf,
    /// Where the agent finds the host's /dev, /sys, /etc and /usr/local
    #[arg(long, default_value = "/", value_name = "DIR")]
    host_root: PathBuf,
    /// Where the container runtime finds those same files
    #[arg(long, default_value = "/", value_name = "DIR")]
    runtime_root: PathBuf,
    /// The driver's libdcmi.so [default: on the loader's path, or where the driver installs it]
    #[arg(long, value_name = "FILE")]
    dcmi: Option<PathBuf>,
    /// Use no driver, and simulate the chips of a product such as 910b
    #[arg(long, conflicts_with = "dcmi", value_name = "PRODUCT")]
    simulate: Option<&'static Product>,
    /// Wait seconds in place of minutes. For chips that are not real
    #[arg(long)]
    brisk: bool,
    /// The agent starts itself with this to make a reset.
    #[arg(long = RESET_HELPER, hide = true)]
    order: Option<String>,
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    upstream: upstream::Flags,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Resets {
    /// Only when `sirdar chip reset` asks
    Off,
    /// Never, but say what would be reset
    DryRun,
    On,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Method {
    /// By the Ascend runtime if the agent runs under it, else by CDI where that is on by default, else as devices
    Auto,
    /// Environment variables, for the Ascend runtime
    Runtime,
    /// Device nodes and driver mounts
    Devices,
    /// CDI, unless the container runtime is too old for it
    Cdi,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    if let Some(order) = &args.order {
        return Ok(Dcmi::carry_out(order)?);
    }
    let (config, driver) = (args.config()?, args.driver()?);
    let outcome = runtime::block_on(async {
        let stop = runtime::stop_signal()?;
        // MindCluster's agent registers again on SIGHUP. This one does so whenever there is need, and must not die of it.
        let _hangups = signal(SignalKind::hangup())?;
        let agent = async {
            sirdar_agent::run(config, driver.clone(), args.cluster.connect().await?).await
        };
        tokio::select! {
            outcome = agent => outcome,
            () = stop => Ok(()),
        }
    });
    driver.finish_resets();
    outcome
}

/// A window that is shorter than a reset would be no budget at all.
fn parse_window(text: &str) -> anyhow::Result<Duration> {
    let window = humantime::parse_duration(text)?;
    anyhow::ensure!(window >= Duration::from_secs(60), "it must be a minute or more");
    Ok(window)
}

impl Args {
    fn config(&self) -> anyhow::Result<Config> {
        let under_runtime =
            std::env::var(RUNTIME_VARIABLE).is_ok_and(|value| value.eq_ignore_ascii_case("true"));
        let timings = if self.brisk { Timings::brisk() } else { Timings::default() };
        let mut config = Config {
            host_ip: self.host_ip.clone().filter(|ip| !ip.is_empty()),
            kubelet_dir: self.kubelet_dir.clone(),
            host_root: self.host_root.clone(),
            runtime_root: self.runtime_root.clone(),
            handover: match self.handover {
                // Simulated chips have no device nodes.
                Method::Auto if under_runtime || self.simulate.is_some() => Handover::Runtime,
                Method::Auto => Handover::Auto,
                Method::Runtime => Handover::Runtime,
                Method::Devices => Handover::Devices,
                Method::Cdi => Handover::Cdi,
            },
            reset_budget: self.reset_budget,
            timings: Timings { budget_window: self.reset_window, ..timings },
            ..Config::new(self.node.clone().unwrap_or_default())
        };
        self.upstream.apply(&mut config)?;
        config.mode = self.mode.unwrap_or(config.mode);
        config.metrics = self.metrics.or(config.metrics);
        config.healthz = self.healthz.or(config.healthz);
        config.hot_reset = self.hot_reset.map_or(config.hot_reset, |resets| match resets {
            Resets::Off => HotReset::Off,
            Resets::DryRun => HotReset::DryRun,
            Resets::On => HotReset::On,
        });
        Ok(config)
    }

    fn driver(&self) -> anyhow::Result<Arc<dyn Driver>> {
        if let Some(product) = self.simulate {
            // Nodes should not share their chips' addresses.
            let serial = self
                .node
                .iter()
                .flat_map(|name| name.bytes())
                .fold(0, |sum, byte| (sum * 31 + u32::from(byte)) % 8191);
            return Ok(Arc::new(Simulated::new(product, serial)));
        }
        let (deadline, reset_deadline) = if self.brisk { (2, 20) } else { (15, 300) };
        let options = DcmiOptions {
            library: self.dcmi.clone(),
            root: self.host_root.clone(),
            deadline: Duration::from_secs(deadline),
            reset_deadline: Duration::from_secs(reset_deadline),
            // This path is the running program even after its file has been replaced.
            helper: ["/proc/self/exe", "agent", &format!("--{RESET_HELPER}")]
                .map(Into::into)
                .into(),
        };
        let advice = "Install the Ascend driver and put its lib64/driver and lib64/common on LD_LIBRARY_PATH, name the \
                      file with --dcmi, or try Sirdar without chips: `sirdar demo`";
        Ok(Arc::new(Dcmi::open(options).map_err(|cause| anyhow!("{cause}. {advice}"))?))
    }
}
