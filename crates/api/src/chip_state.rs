//! What a node's agent must not forget about its chips, and what operators ask of it.
//!
//! Both live in one ConfigMap for each node. The agent alone writes the [`Record`]. Anyone may add a [`Request`] under a
//! key of its own; the agent removes that key in the same write that records its effect, so it is applied exactly once.

mod code;
mod request;
mod reset_lists;
mod slices;

use std::collections::BTreeMap;

pub use code::Code;
pub use request::{Action, Request};
pub use reset_lists::{ListedChip, ResetLists};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use sirdar_npu::{FaultLevel, LogicalId, PhysicalId};
pub use slices::{OwnedSlice, OwnedSlices};

use crate::{
    core::{ConfigMap, Key, Timestamp},
    report::DEVICE_NAMESPACE,
};

/// The label, set to `"true"`, of every such ConfigMap.
pub const LABEL: &str = "sirdar/chip-state";
/// A ConfigMap is named this, and then its node.
pub const PREFIX: &str = "sirdar-chips-";
/// An annotation of the device report: the isolated chips as the agent last wrote them. Where the report's own list
/// differs, an operator has edited it.
pub const ISOLATED_AS_WRITTEN: &str = "sirdar/isolated";
/// The operator's fault tables, in [`DEVICE_NAMESPACE`].
pub const FAULT_CONFIG: &str = "mindx-dl-fault-config";
/// The key, and the file name, of the table that gives each code its level.
pub const FAULT_CODES: &str = "faultCode.json";
/// The key, and the file name, of the frequency and duration rules.
pub const FAULT_RULES: &str = "faultCustomization.json";

const VERSION: u32 = 1;

/// A node's ConfigMap.
pub fn key(node: &str) -> Key {
    Key::new(DEVICE_NAMESPACE, format!("{PREFIX}{node}"))
}

/// Stored text that cannot be understood. It must be kept, and never taken for empty.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{key} cannot be read: {cause}")]
pub struct Unreadable {
    pub key: String,
    pub cause: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub chips: BTreeMap<PhysicalId, Chip>,
    /// The resets under way. No chip is in two.
    pub resets: Vec<Reset>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Chip {
    /// Kept so that a chip which has dropped off the bus can still be named and reset.
    pub identity: Option<Identity>,
    pub sight: Sight,
    /// The most severe of its faults and escalations, leaving out those of its network.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub level: Option<FaultLevel>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network_level: Option<FaultLevel>,
    /// Whether any of those makes it unfit even for the pod that holds it.
    #[serde(skip_serializing_if = "is_default")]
    pub unfit: bool,
    /// The codes that are active now.
    #[serde(skip_serializing_if = "is_default")]
    pub faults: BTreeMap<Code, Fault>,
    #[serde(skip_serializing_if = "is_default")]
    pub escalations: Vec<Escalation>,
    /// When each code with a frequency rule has occurred, within that rule's window.
    #[serde(skip_serializing_if = "is_default")]
    pub occurrences: BTreeMap<Code, Vec<Timestamp>>,
    /// It has recovered, and stays out until an operator says so.
    #[serde(skip_serializing_if = "is_default")]
    pub stowed: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub network_stowed: bool,
    /// Who must reset it, now that the agent will not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub referral: Option<Referral>,
    /// The resets of its group that still count against the budget.
    #[serde(skip_serializing_if = "is_default")]
    pub recent_resets: Vec<Timestamp>,
    /// All resets of its group, ever.
    #[serde(skip_serializing_if = "is_default")]
    pub reset_count: u32,
    /// The latest [`Chip::HISTORY`] entries, oldest first.
    #[serde(skip_serializing_if = "is_default")]
    pub history: Vec<Entry>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Identity {
    pub logical: LogicalId,
    pub card: i32,
    pub device: i32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub brother_card: Option<i32>,
}

/// How far the rest of a chip's record can be trusted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Sight {
    /// Its health has never been read, so it is not offered.
    #[default]
    Never,
    Current,
    /// The driver has stopped answering. The last reading stands.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Fault {
    pub since: Timestamp,
    pub level: FaultLevel,
    /// The driver's: 0 notice, 1 minor, 2 major, 3 critical.
    pub severity: Option<u8>,
    /// Until then it stands even if the driver's list lacks it: only an event has told of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trusted_until: Option<Timestamp>,
}

/// A level that a chip is held at, whatever its codes call for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Escalation {
    pub cause: Cause,
    /// Absent for an operator's isolation.
    pub code: Option<Code>,
    pub level: FaultLevel,
    pub since: Timestamp,
    /// Since when its code has been gone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub quiet_since: Option<Timestamp>,
    /// The operator's reason, or the evidence.
    #[serde(default, skip_serializing_if = "is_default")]
    pub note: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Cause {
    /// Its code occurred too often.
    Frequency,
    /// Its code lasted too long.
    Duration,
    /// [`Action::Isolate`] or [`Action::Suspect`].
    Operator,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Referral {
    pub to: Party,
    pub since: Timestamp,
    pub why: String,
    /// Before then, the agent does not try again by itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Party {
    /// An outside system that watches the node's [`ResetLists`].
    ThirdParty,
    Manual,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub at: Timestamp,
    pub text: String,
}

/// The reset of one group of chips. The whole group takes no new pod while this exists.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reset {
    /// The chip that needs it.
    pub chip: PhysicalId,
    pub group: Vec<PhysicalId>,
    /// An operator asked for it, so it needs no fault and no budget.
    pub asked: bool,
    /// How many have been begun.
    pub attempts: u16,
    pub stage: Stage,
    /// When this stage began.
    pub since: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Stage {
    /// For the group to be idle. Holds what is in the way, such as `pod default/x holds chip 2`.
    Waiting(String),
    /// Idle, and giving the fault time to clear by itself.
    Settling,
    Resetting {
        out_of_band: bool,
    },
    Booting {
        out_of_band: bool,
    },
    /// Between two attempts.
    Pausing,
    /// Giving an outside system its time.
    ThirdParty,
}

impl Record {
    pub const KEY: &str = "chips.json";

    /// `None` if the agent has written none yet.
    pub fn read(config: &ConfigMap) -> Result<Option<Self>, Unreadable> {
        config.data.get(Self::KEY).map(|json| decode(Self::KEY, json)).transpose()
    }

    pub fn to_json(&self) -> String {
        encode(self)
    }

    /// The reset that has withdrawn this chip.
    pub fn reset_of(&self, chip: PhysicalId) -> Option<&Reset> {
        self.resets.iter().find(|reset| reset.group.contains(&chip))
    }

    /// One word for where a chip is on the reset ladder, if it is on it.
    pub fn reset_state(&self, chip: PhysicalId) -> Option<&'static str> {
        let referred = self.chips.get(&chip)?.referral.as_ref().map(|referral| referral.to.name());
        self.reset_of(chip).map(|reset| reset.stage.name()).or(referred)
    }
}

impl Chip {
    pub const HISTORY: usize = 32;

    /// The escalation that keeps it out until an operator releases it.
    pub fn isolation(&self) -> Option<&Escalation> {
        let isolates =
            |it: &&Escalation| it.level == FaultLevel::ManuallySeparate && !it.is_of_network();
        self.escalations.iter().find(isolates)
    }

    /// The evidence with which it was marked sub-healthy.
    pub fn suspicion(&self) -> Option<&str> {
        self.escalations.iter().find(|it| it.code == Some(Code::SLOW)).map(|it| it.note.as_str())
    }
}

impl Escalation {
    pub fn is_of_network(&self) -> bool {
        self.code.is_some_and(Code::is_of_network)
    }
}

impl Party {
    pub fn name(self) -> &'static str {
        match self {
            Self::ThirdParty => "third-party",
            Self::Manual => "manual",
        }
    }
}

impl Stage {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Waiting(_) => "waiting",
            Self::Settling => "settling",
            Self::Resetting { .. } => "resetting",
            Self::Booting { .. } => "booting",
            Self::Pausing => "pausing",
            Self::ThirdParty => Party::ThirdParty.name(),
        }
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

fn encode(body: &impl Serialize) -> String {
    #[derive(Serialize)]
    struct Versioned<T> {
        version: u32,
        #[serde(flatten)]
        body: T,
    }
    serde_json::to_string(&Versioned { version: VERSION, body })
        .expect("all map keys are text or numbers")
}

fn decode<T: DeserializeOwned>(key: &str, json: &str) -> Result<T, Unreadable> {
    #[derive(Deserialize)]
    struct Head {
        version: u32,
    }
    match parse(key, json)? {
        Head { version: VERSION } => parse(key, json),
        Head { version } => Err(Unreadable {
            key: key.to_owned(),
            cause: format!("its format is version {version}, and this Sirdar knows only {VERSION}"),
        }),
    }
}

/// Reads JSON that a person may have saved.
pub fn parse<T: DeserializeOwned>(key: &str, json: &str) -> Result<T, Unreadable> {
    serde_json::from_str(json.trim_start_matches('\u{feff}'))
        .map_err(|cause| Unreadable { key: key.to_owned(), cause: cause.to_string() })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(json: &str) -> Result<Option<Record>, Unreadable> {
        Record::read(&ConfigMap {
            data: [(Record::KEY, json)].into_iter().collect(),
            ..ConfigMap::default()
        })
    }

    #[test]
    fn version_one_keeps_its_form() {
        let json = concat!(
            r#"{"version":1,"chips":{"3":{"identity":{"logical":1,"card":1,"device":0},"sight":"current","#,
            r#""level":"RestartNPU","unfit":true,"faults":{"8C03A000":{"since":"2027-01-02T03:04:05Z","#,
            r#""level":"RestartNPU","severity":3}},"resetCount":2}},"resets":[{"chip":3,"group":[3],"asked":false,"#,
            r#""attempts":1,"stage":{"booting":{"outOfBand":true}},"since":"2027-01-02T03:05:05.25Z"}]}"#
        );
        let record = read(json).unwrap().unwrap();
        assert_eq!(record.reset_state(PhysicalId(3)), Some("booting"));
        assert_eq!(record.to_json(), json);
    }

    #[test]
    fn damage_and_later_versions_are_never_read_as_empty() {
        for json in [
            "",
            "{}",
            r#"{"version":1}"#,
            r#"{"version":2,"chips":{},"resets":[]}"#,
            r#"{"version":1,"ch"#,
        ] {
            assert!(read(json).is_err(), "{json}");
        }
    }
}
