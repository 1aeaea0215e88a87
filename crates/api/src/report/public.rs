//! Public faults: those that a monitor outside the node reports, as Sirdar keeps them in the cluster.

use std::collections::BTreeMap;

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

/// The ConfigMap in [`super::SYSTEM_NAMESPACE`] whose [`Catalogue::KEY`] replaces the built-in catalogue.
pub const CATALOGUE: &str = "sirdar-public-fault-config";

/// Who may report faults, and what their codes call for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Catalogue {
    pub resources: Vec<String>,
    pub levels: BTreeMap<String, FaultLevel>,
}

impl Default for Catalogue {
    fn default() -> Self {
        use FaultLevel::{NotHandle, PreSeparate, Separate, SubHealth};
        let runs = [
            (Separate, 220_001_001, 7),
            (Separate, 120_001_001, 3),
            (Separate, 20_001_001, 1),
            (Separate, 20_001_003, 2),
            (PreSeparate, 110_001_022, 2),
            (SubHealth, 10_001_001, 2),
            (SubHealth, 10_001_004, 1),
            (SubHealth, 310_001_005, 1),
            (SubHealth, 210_001_007, 3),
            (SubHealth, 110_001_010, 1),
            (SubHealth, 110_001_020, 2),
            (NotHandle, 200_001_006, 1),
            (NotHandle, 200_001_010, 3),
            (NotHandle, 100_001_011, 1),
        ];
        let codes = |(level, first, count)| {
            (first..first + count).map(move |code: u32| (format!("{code:09}"), level))
        };
        let resources = ["CCAE", "fd-online", "pingmesh", "Netmind", "dpcStorage", "dtfsStorage"];
        Self {
            resources: resources.map(String::from).into(),
            levels: runs.into_iter().flat_map(codes).collect(),
        }
    }
}

impl Catalogue {
    pub const KEY: &str = "publicCustomization.json";

    /// A code that is listed twice has the more severe level.
    pub fn parse(json: &str) -> Result<Self, BadReport> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct File {
            public_fault_code: BTreeMap<String, Vec<String>>,
            public_fault_resource: Vec<String>,
        }

        let file: File = parse(Self::KEY, json)?;
        let mut levels = BTreeMap::new();
        for (list, codes) in file.public_fault_code {
            let level = list.strip_suffix("Codes").and_then(|name| name.parse::<FaultLevel>().ok());
            let cause = format!("{list:?} is not a list such as SeparateNPUCodes");
            let level = level.ok_or(BadReport::Malformed { key: Self::KEY.into(), cause })?;
            for code in codes {
                let listed = levels.entry(code.trim().to_owned()).or_insert(level);
                *listed = level.max(*listed);
            }
        }
        let resources = file.public_fault_resource.iter().map(|it| it.trim().to_owned()).collect();
        Ok(Self { resources, levels })
    }
}

/// The value of [`HANDLED`] for a request.
pub fn digest(request: &str) -> String {
    super::check_code(&request)
}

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
