//! What a driver says about chips, in our own types.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use sirdar_npu::{Family, LogicalId, PhysicalId};

/// A host's chips, and what they have in common.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inventory {
    pub family: Family,
    /// The driver's name for the chips, such as `910B3`.
    pub chip_name: String,
    pub driver_version: Option<String>,
    pub board: Option<u32>,
    pub mainboard: Option<u32>,
    /// AI cores of one chip.
    pub cores: Option<u16>,
    /// AI CPUs of one chip.
    pub cpus: Option<u16>,
    /// HBM of one chip or, where it has none, DDR.
    pub memory_mib: Option<u32>,
    pub super_pod: Option<SuperPod>,
    /// By rising physical id.
    pub chips: Vec<Chip>,
    /// Cards or chips that the driver lists but cannot describe yet.
    pub pending: u16,
}

/// Every number that a chip goes by. None follows from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    pub physical: PhysicalId,
    pub logical: LogicalId,
    pub card: i32,
    /// The chip's place on its card.
    pub device: i32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Chip {
    pub address: Address,
    /// Name, type and version, such as `910B3-Ascend-V1`.
    pub model: String,
    /// The card's product, such as `Atlas 300I Duo`. The 910 family has none.
    pub product: Option<String>,
    pub die: Option<String>,
    /// The PCIe address, such as `0000:C1:00.0`.
    pub pcie: Option<String>,
    pub serial: Option<String>,
    /// The host CPUs that are nearest, such as `0-23`.
    pub near_cpus: Option<String>,
    /// The address of its RoCE port.
    pub ip: Option<IpAddr>,
    /// Its number within the super-pod.
    pub super_device: Option<u32>,
    /// On A3, the other card that resets with this chip's, or -1 if none does.
    pub brother_card: Option<i32>,
}

impl Chip {
    /// A chip of which nothing but its address is known.
    pub fn at(address: Address) -> Self {
        Self {
            address,
            model: String::new(),
            product: None,
            die: None,
            pcie: None,
            serial: None,
            near_cpus: None,
            ip: None,
            super_device: None,
            brother_card: None,
        }
    }
}

/// A host's place in a super-pod. A number is absent where the driver says that none is set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SuperPod {
    pub id: Option<u32>,
    pub server: Option<u32>,
    pub rack: Option<u32>,
    /// On 950, how the super-pod is wired: 0 to 4.
    pub kind: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Health {
    /// The severity of the chip's worst alarm, if it has any.
    pub alarm: Option<Severity>,
    /// The active fault codes. This reading carries no severities of its own.
    pub codes: Vec<u32>,
    /// Whether its network port works, where it has one and the driver answers.
    pub network_ok: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Notice,
    Minor,
    Major,
    Critical,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FaultEvent {
    pub chip: LogicalId,
    pub code: u32,
    /// Absent if the driver gave a number that its header does not list.
    pub severity: Option<Severity>,
    pub assertion: Assertion,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Assertion {
    Recovered,
    Raised,
    /// It happened, and no recovery will follow.
    OneOff,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Process {
    /// In the host's PID namespace.
    pub pid: i32,
    pub memory_bytes: u64,
}

/// A hard slice of a chip: a vNPU.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Slice {
    /// The number in its device node, from 100.
    pub id: u32,
    /// The group of cores that it runs on.
    pub group: u32,
    pub template: String,
}
