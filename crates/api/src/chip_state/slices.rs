//! The hard slices that an agent has cut. It destroys no others.

use serde::{Deserialize, Serialize};
use sirdar_npu::PhysicalId;

use super::{Unreadable, decode, encode};
use crate::core::{ConfigMap, Key, Timestamp};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct OwnedSlices {
    pub slices: Vec<OwnedSlice>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OwnedSlice {
    pub chip: PhysicalId,
    pub template: String,
    /// Absent between the decision to cut it and the driver's answer.
    pub id: Option<u32>,
    /// While `id` is absent: the slices that the chip had before, so that a restarted agent can tell which is new.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub before: Vec<u32>,
    pub pod: Key,
    pub pod_uid: String,
    /// Which of the pod's slices this is, from 0.
    pub ordinal: usize,
    pub since: Timestamp,
}

impl OwnedSlices {
    pub const KEY: &str = "slices.json";

    pub fn read(config: &ConfigMap) -> Result<Self, Unreadable> {
        config
            .data
            .get(Self::KEY)
            .map_or_else(|| Ok(Self::default()), |json| decode(Self::KEY, json))
    }

    pub fn to_json(&self) -> String {
        encode(self)
    }
}
