//! Rank tables: which chip has which rank in a job.
//!
//! One [`Table`] numbers the chips. It is written in two dialects: [`Table::hccl`] is what HCCL reads, in versions 1.0,
//! 1.2 and 2.0, and [`Table::summary`] is what job summaries hold. [`read`] takes any of them back.

mod hccl;
mod levels;
mod read;
mod summary;

use std::collections::HashSet;

pub use hccl::{Format, Version, withdrawn};
pub use levels::ScaleOut;
pub use read::{Placed, Unreadable, read};
use sirdar_npu::PhysicalId;
pub use summary::{PART_BYTES, is_complete, join};

use crate::{
    assignment::{self, Device, Devices},
    core::{Pod, PodSpec},
    report::{ChipKind, VENDOR},
};

/// The key of a table in a ConfigMap, and the name of its file.
pub const KEY: &str = "hccl.json";
/// The table of a job that has none yet, in either dialect.
pub const INITIALIZING: &str = r#"{"status":"initializing"}"#;

/// The chips of some pods, numbered.
#[derive(Debug)]
pub struct Table<'a> {
    /// The pods that have a rank and chips, by rank.
    servers: Vec<Server<'a>>,
    /// The ranks of the pods that need no chips.
    chipless: Vec<(Option<u32>, &'a Pod)>,
    /// Why other pods are in neither list, and which ranks clash.
    flaws: Vec<Flaw>,
}

#[derive(Debug)]
struct Server<'a> {
    pod: &'a Pod,
    pod_rank: u32,
    /// The rank of its first chip.
    first_rank: u64,
    devices: Devices,
}

/// Why a table is not whole.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Flaw {
    #[error("pod {0} has not been given its chips yet")]
    NoChips(String),
    #[error("pod {0} has no IP address yet")]
    NoAddress(String),
    #[error("no pod has rank {0} yet")]
    Gap(u32),
    #[error("pod {0} has no rank: set its annotation {rank} to a number from 0", rank = assignment::RANK)]
    NoRank(String),
    #[error(
        "the device annotation of pod {pod} is malformed ({cause}): correct it, or delete the pod"
    )]
    BadDevices { pod: String, cause: String },
    #[error("pods {} and {} both have rank {rank}: correct annotation {key}, or delete one", pods[0], pods[1], key = assignment::RANK)]
    DuplicateRank { rank: u32, pods: [String; 2] },
    #[error("chip {chip} of pod {pod} has no RoCE address: set one on its node with hccn_tool")]
    NoChipAddress { pod: String, chip: String },
    #[error("pod {pod} lacks annotation {key}, which says what super-pod it is in")]
    NoSuperPod { pod: String, key: &'static str },
}

impl Flaw {
    /// Whether it passes by itself as pods start. If not, somebody must act.
    pub fn is_wait(&self) -> bool {
        matches!(self, Self::NoChips(_) | Self::NoAddress(_) | Self::Gap(_))
    }
}

/// Whether a pod asks for chips, or for parts of one.
pub fn needs_chips(pod: &PodSpec) -> bool {
    let mut limits = pod.containers.iter().flat_map(|container| container.resources.limits.iter());
    limits.any(|(name, amount)| amount > 0 && name.contains(VENDOR))
}

/// The chips that a pod was given, or `None` if it needs none.
pub fn allocation(pod: &Pod) -> Result<Option<Devices>, Flaw> {
    let name = || pod.metadata.name.clone();
    let bad = |cause: String| Err(Flaw::BadDevices { pod: name(), cause });
    match Devices::of(&pod.metadata) {
        Some(Err(malformed)) => bad(format!("{} must be {}", malformed.key, malformed.expected)),
        Some(Ok(given)) if !given.devices.is_empty() => {
            match given
                .devices
                .iter()
                .find(|device| device.device_id.parse::<PhysicalId>().is_err())
            {
                Some(device) => bad(format!("device_id {:.20?} is not a number", device.device_id)),
                None => Ok(Some(given)),
            }
        }
        _ if !needs_chips(&pod.spec) => Ok(None),
        Some(Ok(_)) => bad("it lists no devices".to_owned()),
        None => Err(Flaw::NoChips(name())),
    }
}

impl<'a> Table<'a> {
    /// Numbers the chips of these pods. A pod that cannot be listed is left out, and noted as a flaw.
    pub fn new(pods: impl IntoIterator<Item = &'a Pod>) -> Self {
        let mut table = Self { servers: Vec::new(), chipless: Vec::new(), flaws: Vec::new() };
        for pod in pods {
            match (allocation(pod), assignment::rank(&pod.metadata)) {
                (Err(flaw), _) => table.flaws.push(flaw),
                (Ok(None), rank) => table.chipless.push((rank, pod)),
                (Ok(Some(_)), None) => table.flaws.push(Flaw::NoRank(pod.metadata.name.clone())),
                (Ok(Some(devices)), Some(pod_rank)) => {
                    table.servers.push(Server { pod, pod_rank, first_rank: 0, devices });
                }
            }
        }
        table.servers.sort_by_key(|server| (server.pod_rank, &server.pod.metadata.name));
        table.number();
        table.check_ranks();
        table
    }

    /// The flaw that most needs attention, if there is any.
    pub fn flaw(&self) -> Option<&Flaw> {
        self.flaws.iter().min_by_key(|flaw| flaw.is_wait())
    }

    /// Whether every pod that needs chips has been given them.
    pub fn is_allocated(&self) -> bool {
        !self.flaws.iter().any(|flaw| matches!(flaw, Flaw::NoChips(_) | Flaw::BadDevices { .. }))
    }

    /// Whether no pod is listed.
    pub fn is_empty(&self) -> bool {
        self.servers.is_empty()
    }

    /// The address of the node of the lowest rank.
    pub fn first_host(&self) -> Option<&str> {
        self.servers.first().map(Server::host_ip)
    }

    /// With equal pods a chip's rank follows from its pod's, so it holds while other pods are missing.
    fn number(&mut self) {
        let equal = self.servers.windows(2).all(|pair| pair[0].chips() == pair[1].chips());
        let mut next = 0;
        for server in &mut self.servers {
            server.first_rank =
                if equal { u64::from(server.pod_rank) * server.chips() } else { next };
            next += server.chips();
        }
    }

    fn check_ranks(&mut self) {
        if let Some(pair) =
            self.servers.windows(2).find(|pair| pair[0].pod_rank == pair[1].pod_rank)
        {
            let pods = [0, 1].map(|which| pair[which].pod.metadata.name.clone());
            self.flaws.push(Flaw::DuplicateRank { rank: pair[0].pod_rank, pods });
        }
        // A pod without chips may have a rank of its own, or share one.
        let chipless = self.chipless.iter().filter_map(|(rank, _)| *rank);
        let taken: HashSet<_> =
            self.servers.iter().map(|server| server.pod_rank).chain(chipless).collect();
        let last = self.servers.last().map_or(0, |server| server.pod_rank);
        self.flaws.extend((0..last).find(|rank| !taken.contains(rank)).map(Flaw::Gap));
    }
}

impl Server<'_> {
    fn chips(&self) -> u64 {
        self.devices.devices.len() as u64
    }

    fn ranked(&self) -> impl Iterator<Item = (u64, &Device)> {
        (self.first_rank..).zip(&self.devices.devices)
    }

    /// MindCluster 7.0 has the node's address in `server_id`, and no `host_ip`.
    fn host_ip(&self) -> &str {
        if self.devices.host_ip.is_empty() {
            &self.devices.server_id
        } else {
            &self.devices.host_ip
        }
    }

    /// The node's address where that tells all pods apart.
    fn id(&self, nodes_shared: bool) -> &str {
        if nodes_shared { &self.devices.server_id } else { self.host_ip() }
    }
}

fn share_a_node<'a>(pods: impl Iterator<Item = &'a Pod>) -> bool {
    let mut nodes = HashSet::new();
    !pods.filter_map(Pod::node).all(|node| nodes.insert(node))
}

fn asks_for_950(pod: &PodSpec) -> bool {
    pod.containers
        .iter()
        .any(|container| container.resources.effective().get(ChipKind::Npu.resource()).is_some())
}

/// Ranks are text everywhere but in `rank_list`.
fn as_text<S: serde::Serializer>(number: &u64, output: S) -> Result<S::Ok, S::Error> {
    output.collect_str(number)
}

#[cfg(test)]
mod tests;
