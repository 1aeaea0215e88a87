//! One restart of a job: its causes, its reach and the time it cost.

use std::{fmt, time::Duration};

use serde::{Deserialize, Serialize};

use super::UNHEALTHY;
use crate::core::{Pod, Timestamp};

const LONGEST_DETAIL: usize = 400;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Restart {
    /// From 1. A hot switch has none.
    pub number: Option<u32>,
    /// Never empty: what began the restart, then what else broke before it was over.
    pub faults: Vec<Fault>,
    /// How far it has widened.
    pub scope: Scope,
    pub began: Timestamp,
    /// When the job ran again, or ended, or had to restart anew.
    pub ended: Option<Timestamp>,
    /// Whether it ended with the job running again.
    pub resumed: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fault {
    pub cause: Cause,
    pub pod: String,
    pub node: Option<String>,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    NodeUnhealthy,
    CardUnhealthy,
    SubHealthFault,
    PodFailed,
    PodDeleted,
    /// Any other event that a lifecycle policy answers with a restart.
    Policy,
}

/// How much of a job is restarted, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Scope {
    HotSwitch,
    Pod,
    Block,
    Task,
    Job,
}

impl Restart {
    /// From the moment the fault was seen until the job ran again, or until `now` if it does not yet.
    pub fn time_lost(&self, now: Timestamp) -> Duration {
        self.began.duration_until(self.ended.unwrap_or(now)).try_into().unwrap_or_default()
    }
}

/// Such as "restart 2 (job): pod a-worker-0 on node-1: chip 3 is unhealthy".
impl fmt::Display for Restart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.number {
            Some(number) => write!(f, "restart {number} ({})", self.scope)?,
            None => write!(f, "{}", self.scope)?,
        }
        self.faults
            .iter()
            .enumerate()
            .try_for_each(|(n, fault)| write!(f, "{} {fault}", if n == 0 { ':' } else { ';' }))
    }
}

impl Fault {
    pub fn new(cause: Cause, pod: &Pod, detail: &str) -> Self {
        let detail = detail[..detail.floor_char_boundary(LONGEST_DETAIL)].to_owned();
        Self { cause, pod: pod.metadata.name.clone(), node: pod.node().map(str::to_owned), detail }
    }

    /// The fault of a Failed pod, in the words of its status.
    pub fn of_failed(pod: &Pod) -> Self {
        let status = &pod.status;
        let exit = status
            .init_container_statuses
            .iter()
            .chain(&status.container_statuses)
            .find_map(|container| {
                let end = container.state.terminated.as_ref().filter(|end| end.exit_code != 0)?;
                let reason = if matches!(&*end.reason, "" | "Error") {
                    String::new()
                } else {
                    format!(" ({})", end.reason)
                };
                Some(format!(
                    "container {} exited with code {}{reason}",
                    container.name, end.exit_code
                ))
            });
        let detail = status.message.clone().or_else(|| status.reason.clone()).or(exit);
        Self::new(Cause::PodFailed, pod, detail.as_deref().unwrap_or("failed"))
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.node {
            Some(node) => write!(f, "pod {} on {node}: {}", self.pod, self.detail),
            None => write!(f, "pod {}: {}", self.pod, self.detail),
        }
    }
}

impl Cause {
    pub const ALL: [Self; 6] = [
        Self::NodeUnhealthy,
        Self::CardUnhealthy,
        Self::SubHealthFault,
        Self::PodFailed,
        Self::PodDeleted,
        Self::Policy,
    ];

    pub fn is_hardware(self) -> bool {
        matches!(self, Self::NodeUnhealthy | Self::CardUnhealthy | Self::SubHealthFault)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::NodeUnhealthy => "NodeUnhealthy",
            Self::CardUnhealthy => "CardUnhealthy",
            Self::SubHealthFault => "SubHealthFault",
            Self::PodFailed => "pod-failed",
            Self::PodDeleted => "pod-deleted",
            Self::Policy => "policy",
        }
    }

    /// The value of annotation [`POD_STATUS`](super::POD_STATUS).
    pub fn pod_status(self) -> String {
        format!("{UNHEALTHY}-{}", self.name())
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::HotSwitch => "hot switch",
            Self::Pod => "pod",
            Self::Block => "block",
            Self::Task => "task",
            Self::Job => "job",
        })
    }
}
