//! Everything that can be said to an agent before it starts.

use std::{fmt, net::SocketAddr, path::PathBuf, str::FromStr, time::Duration};

use sirdar_api::kubelet;

/// How one agent runs. Nothing is global, so a process can run many.
#[derive(Clone, Debug)]
pub struct Config {
    /// The name of the Node object.
    pub node: String,
    /// The node's address, if it should not be taken from the Node's status.
    pub host_ip: Option<String>,
    /// The kubelet's folder, which holds `device-plugins` and `pod-resources`.
    pub kubelet_dir: PathBuf,
    /// Where the agent finds the host's files: `/dev`, `/sys`, `/usr/local`, `/etc` and so on.
    pub host_root: PathBuf,
    /// Where the container runtime finds those same files.
    pub runtime_root: PathBuf,
    pub mode: Mode,
    /// The host's folder for the memory that the soft slices of a chip share.
    pub soft_share_dir: PathBuf,
    pub handover: Handover,
    pub hot_reset: HotReset,
    /// How many resets a group of chips may have within [`Timings::budget_window`].
    pub reset_budget: u16,
    /// Whether a chip that recovers is offered again at once, or only when an operator says so.
    pub auto_stowing: bool,
    /// On A3, whether a container may use one die of a package without the other.
    pub single_die: bool,
    /// Where to serve `/metrics`.
    pub metrics: Option<SocketAddr>,
    /// Where to answer liveness probes.
    pub healthz: Option<SocketAddr>,
    pub timings: Timings,
}

impl Config {
    /// The defaults for a real host, with no HTTP listener.
    pub fn new(node: impl Into<String>) -> Self {
        Self {
            node: node.into(),
            host_ip: None,
            kubelet_dir: kubelet::DEFAULT_FOLDER.into(),
            host_root: "/".into(),
            runtime_root: "/".into(),
            mode: Mode::Static,
            soft_share_dir: "/var/lib/sirdar/shm".into(),
            handover: Handover::Auto,
            hot_reset: HotReset::Off,
            reset_budget: 3,
            auto_stowing: true,
            single_die: false,
            metrics: None,
            healthz: None,
            timings: Timings::default(),
        }
    }

    /// The settings for simulated chips: every file is below `folder`, which is also the
    /// kubelet's folder, hot reset is on, and its waits are seconds.
    pub fn simulated(node: impl Into<String>, folder: PathBuf) -> Self {
        Self {
            host_root: folder.join("host"),
            runtime_root: folder.join("host"),
            kubelet_dir: folder,
            handover: Handover::Runtime,
            hot_reset: HotReset::On,
            timings: Timings::brisk(),
            ..Self::new(node)
        }
    }
}

/// In what portions the node's chips are offered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Whole chips, and the slices that an operator has cut beforehand.
    Static,
    /// MindCluster's `npu-core`: slices are cut when a pod asks.
    Dynamic,
    /// MindCluster's soft slices: a chip is 100 units of its usual resource.
    Share,
    /// openFuyao's slices, cut when a pod asks.
    Hard,
    /// openFuyao's soft slices.
    Soft,
    /// Each chip is offered this many times, with no limit on what each taker uses.
    Copies(u16),
    /// 310P cards of different products, each as a resource of its own.
    MixedCards,
}

impl Mode {
    /// Whether a pod that no NPU scheduler has placed can be served, with chips of the kubelet's choice.
    pub(crate) fn serves_any_pod(self) -> bool {
        matches!(self, Self::Static | Self::Copies(_) | Self::MixedCards)
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl FromStr for Mode {
    type Err = String;

    fn from_str(word: &str) -> Result<Self, String> {
        match word {
            "static" => Ok(Self::Static),
            "dynamic" => Ok(Self::Dynamic),
            "share" => Ok(Self::Share),
            "hard" => Ok(Self::Hard),
            "soft" => Ok(Self::Soft),
            _ => Err(format!("unknown mode {word:?}: choose static, dynamic, share, hard or soft")),
        }
    }
}

/// How a chip gets into a container.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Handover {
    /// `Cdi` on runtimes that have it on by default, and else `Devices`.
    Auto,
    /// Environment variables, which the Ascend container runtime acts on.
    Runtime,
    /// Device nodes and driver mounts, which every runtime understands.
    Devices,
    /// A CDI spec, on runtimes that are new enough; on others, as `Devices`.
    Cdi,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HotReset {
    /// A chip is reset only when an operator asks.
    Off,
    /// Nothing is reset or withdrawn, and the agent says what would have been.
    DryRun,
    On,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timings {
    /// Between full reads of every chip's health, which catch what events miss.
    pub poll: Duration,
    /// Between searches for chips and slices that have come or gone.
    pub rediscover: Duration,
    /// Between rewrites of an unchanged chip report, by which its readers know that it is fresh.
    pub heartbeat: Duration,
    /// How long to wait at start for the driver and for every chip that it lists.
    pub start: Duration,
    /// How long a faulty group must stay idle before its reset.
    pub settle: Duration,
    /// How long a group may take to boot.
    pub boot: Duration,
    /// The pause after a reset that did not cure; it doubles each time.
    pub retry: Duration,
    /// How long an outside system has to reset a chip before an operator is called.
    pub third_party: Duration,
    /// The time over which a group's resets count against its budget.
    pub budget_window: Duration,
    /// How long a slice outlives its pod, and so how long a pod may take to appear.
    pub slice_grace: Duration,
    /// How long one reading of the telemetry serves scrapes.
    pub telemetry: Duration,
}

impl Default for Timings {
    fn default() -> Self {
        Self {
            poll: Duration::from_secs(5),
            rediscover: Duration::from_secs(60),
            heartbeat: Duration::from_secs(300),
            start: Duration::from_secs(600),
            settle: Duration::from_secs(60),
            boot: Duration::from_secs(180),
            retry: Duration::from_secs(30),
            third_party: Duration::from_secs(300),
            budget_window: Duration::from_secs(6 * 3600),
            slice_grace: Duration::from_secs(30),
            telemetry: Duration::from_secs(1),
        }
    }
}

impl Timings {
    /// Seconds in place of minutes, for chips that boot at once.
    pub fn brisk() -> Self {
        Self {
            poll: Duration::from_secs(2),
            rediscover: Duration::from_secs(4),
            settle: Duration::from_secs(2),
            boot: Duration::from_secs(5),
            retry: Duration::from_millis(500),
            third_party: Duration::from_secs(5),
            slice_grace: Duration::from_secs(2),
            ..Self::default()
        }
    }
}
