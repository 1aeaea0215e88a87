//! An operator's hand.

use serde::{Deserialize, Serialize};
use sirdar_npu::PhysicalId;

use super::{Unreadable, decode, encode};
use crate::core::{ConfigMap, Timestamp};

const PREFIX: &str = "request.";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request {
    pub chip: PhysicalId,
    pub action: Action,
    /// The reason, or the evidence. The agent keeps the first [`Request::NOTE_BYTES`] of it.
    #[serde(default)]
    pub note: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Action {
    /// Report the chip as unhealthy until it is released.
    Isolate,
    /// Report the chip as sub-healthy until it is released: still usable, and avoided where possible.
    Suspect,
    /// Reset the chip's group once it is idle.
    Reset,
    /// Undo all of the above, and every escalation.
    Release,
}

impl Request {
    pub const NOTE_BYTES: usize = 1024;

    /// The key and the value to add to the ConfigMap. Requests are applied in the order of their keys.
    pub fn entry(&self, now: Timestamp) -> (String, String) {
        (format!("{PREFIX}{:020}.{}", now.as_nanosecond(), self.chip), encode(self))
    }

    /// The requests that the agent has yet to record, with their keys, oldest first.
    pub fn pending(config: &ConfigMap) -> impl Iterator<Item = (&str, Result<Self, Unreadable>)> {
        config
            .data
            .iter()
            .filter(|(key, _)| key.starts_with(PREFIX))
            .map(|(key, json)| (key, decode(key, json)))
    }
}
