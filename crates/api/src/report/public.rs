//! Public faults: those that a monitor outside the node reports, as Sirdar keeps them in the cluster.

use serde::{Deserialize, Serialize};
use sirdar_npu::{FaultLevel, PhysicalId};

use super::{BadReport, CodeState, FaultEntry, FaultKind, go_json, parse};

/// The label, set to `"true"`, of a ConfigMap that carries a request under [`REQUEST_KEY`].
pub const REQUEST_LABEL: &str = "mc-consumer-publicfault";
pub const REQUEST_KEY: &str = "PublicFault";
/// Annotation on such a ConfigMap: a digest of the request that was last acted on.
pub const HANDLED: &str = "sirdar/handled";
/// The ConfigMap of a node's [`Ledger`] is named this, and then the node. It is in [`super::SYSTEM_NAMESPACE`].
pub const PREFIX: &str = "sirdar-public-faults-";
/// The label, set to `"true"`, of those ConfigMaps.
pub const LABEL: &str = "sirdar/public-faults";

/// The public faults of one node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ledger(pub Vec<PublicFault>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PublicFault {
    /// Who reported it. With `id`, it tells the fault from the node's others.
    pub resource: String,
    pub id: String,
    /// `NPU`, `Node`, `Network` or `Storage`.
    pub fault_type: String,
    pub code: String,
    pub level: FaultLevel,
    pub chips: Vec<PhysicalId>,
    /// When it happened, by the reporter's clock.
    pub time_ms: i64,
    /// When it arrived, by ours.
    pub received_ms: i64,
    /// It is over, and goes once it has been visible for long enough.
    pub ended: bool,
    pub description: String,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    faults: Vec<PublicFault>,
}

impl Ledger {
    pub const KEY: &str = "faults";
    const VERSION: u32 = 1;

    pub fn parse(json: &str) -> Result<Self, BadReport> {
        let Stored { version, faults } = parse(Self::KEY, json)?;
        let newer = || BadReport::Malformed {
            key: Self::KEY.into(),
            cause: format!("format {version} is not known"),
        };
        if version == Self::VERSION { Ok(Self(faults)) } else { Err(newer()) }
    }

    pub fn to_json(&self) -> String {
        go_json(&Stored { version: Self::VERSION, faults: self.0.clone() })
    }

    /// The faults as they appear in a device report: one entry for each chip of each.
    pub fn entries(&self) -> impl Iterator<Item = FaultEntry> {
        self.0.iter().flat_map(|fault| {
            fault.chips.iter().map(|&chip| FaultEntry {
                chip,
                kind: FaultKind::Public,
                level: fault.level,
                codes: [(fault.code.clone(), CodeState::new(fault.time_ms / 1000, fault.level))]
                    .into(),
            })
        })
    }
}
