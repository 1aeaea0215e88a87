//! What the operator must remember, kept in annotations so that a restart forgets nothing.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{Document, Failure, WorkloadKind, is_default};
use crate::core::{Meta, Timestamp};

const FORMAT: u32 = 1;

/// The memory of one role, on its InstanceSet.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Ledger {
    /// Whether a rollout has begun and not yet ended in every role.
    #[serde(skip_serializing_if = "is_default")]
    pub rolling: bool,
    /// The version that served when the rollout began.
    #[serde(skip_serializing_if = "is_default")]
    pub stable: Option<Version>,
    /// The latest rebuild of each instance, by index.
    #[serde(skip_serializing_if = "is_default")]
    pub incidents: BTreeMap<u32, Incident>,
    /// All rebuilds so far, of instances past and present.
    #[serde(skip_serializing_if = "is_default")]
    pub restarts: u32,
    /// Indexes that are skipped because a scale-down took them in place of higher, healthy ones.
    #[serde(skip_serializing_if = "is_default")]
    pub vacant: BTreeSet<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub retired: Retired,
    /// Since when this role has lacked its share of the gang while other roles hold chips.
    #[serde(skip_serializing_if = "is_default")]
    pub unplaced_since: Option<Timestamp>,
}

/// Keys that were taken off the role and are yet to be taken off its children.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Retired {
    pub labels: BTreeSet<String>,
    pub annotations: BTreeSet<String>,
}

/// All of a role that reaches its pods. A change to any of it takes a rollout.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Version {
    pub kind: WorkloadKind,
    pub gang: bool,
    pub spec: Document,
}

impl Version {
    /// A short name for this version. Running workloads carry it, so a change to how it is computed restarts them all.
    pub fn revision(&self) -> String {
        let digest = Sha256::new()
            .chain_update(self.kind.kind().kind)
            .chain_update([u8::from(self.gang)])
            .chain_update(self.spec.text());
        hex::encode(&digest.finalize()[..6])
    }
}

/// A rebuild. It is recorded before anything is deleted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Incident {
    pub failure: Failure,
    /// The UID of the workload that is given up.
    pub workload: String,
    pub revision: String,
    /// The UID of its pods' controller, if they get no grace period.
    #[serde(skip_serializing_if = "is_default")]
    pub force: Option<String>,
    /// How much of `fault-retry-times` this revision of the instance has used.
    pub retries: u32,
    /// How many rebuilds came in quick succession before this one.
    pub streak: u32,
}

impl Ledger {
    pub const ANNOTATION: &str = "sirdar/ledger";

    pub fn read(instance_set: &Meta) -> Result<Self, String> {
        read(instance_set, Self::ANNOTATION)
    }

    /// The annotation's value; `None` if there is nothing to remember.
    pub fn write(&self) -> Option<String> {
        (!is_default(self)).then(|| write(self))
    }
}

/// What was last written to a Service, PodGroup or autoscaler, so that an update leaves others' fields alone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Applied {
    pub spec: Value,
    /// The keys that came from the child's own `metadata` in the role.
    #[serde(skip_serializing_if = "is_default")]
    pub keys: Retired,
}

impl Applied {
    pub const ANNOTATION: &str = "sirdar/applied";

    /// Empty for a child that something else made.
    pub fn read(child: &Meta) -> Self {
        read(child, Self::ANNOTATION).unwrap_or_default()
    }

    pub fn write(&self) -> String {
        write(self)
    }
}

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    version: u32,
    data: T,
}

fn read<T: DeserializeOwned + Default>(object: &Meta, key: &str) -> Result<T, String> {
    let Some(text) = object.annotations.get(key) else { return Ok(T::default()) };
    match serde_json::from_str(text) {
        Ok(Stored { version: FORMAT, data }) => Ok(data),
        Ok(Stored { version, .. }) => Err(format!("has format {version}, from a later Sirdar")),
        Err(error) => Err(format!("is malformed: {error}")),
    }
}

fn write(data: &impl Serialize) -> String {
    serde_json::to_string(&Stored { version: FORMAT, data }).expect("its keys are text or numbers")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ledger_survives_its_annotation_and_a_later_format_is_refused() {
        let holding = |text: &str| Meta {
            annotations: [(Ledger::ANNOTATION, text)].into_iter().collect(),
            ..Meta::default()
        };
        let ledger = Ledger {
            stable: Some(Version::default()),
            incidents: [(7, Incident { retries: 2, ..Incident::default() })].into(),
            ..Ledger::default()
        };
        assert_eq!(Ledger::read(&holding(&ledger.write().unwrap())), Ok(ledger));
        assert_eq!(Ledger::default().write(), None);
        assert!(Ledger::read(&holding(r#"{"version":2,"data":{}}"#)).is_err());
    }

    #[test]
    fn revisions_stay_the_same_from_release_to_release() {
        assert_eq!(Version::default().revision(), "81b3c80afaf9");
    }
}
