//! The stored state of the circuit breaker that stops evictions during a burst of faults.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{
    core::{ConfigMap, Key},
    report::SYSTEM_NAMESPACE,
};

pub const BREAKER_KEY: &str = "breaker.v1.json";
/// An operator sets this annotation on the ConfigMap to let evictions go on.
pub const BREAKER_RESUME: &str = "sirdar/resume";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Breaker {
    /// When each faulty node turned so, in Unix milliseconds.
    pub faulty_since: BTreeMap<String, i64>,
    /// The nodes of the burst that are still faulty. Evictions are stopped unless this is empty.
    pub burst: BTreeSet<String>,
}

impl Breaker {
    /// The ConfigMap that holds it.
    pub fn key() -> Key {
        Key::new(SYSTEM_NAMESPACE, "sirdar-breaker")
    }

    pub fn read(map: Option<&ConfigMap>) -> Self {
        map.and_then(|map| serde_json::from_str(map.data.get(BREAKER_KEY)?).ok())
            .unwrap_or_default()
    }

    pub fn is_open(&self) -> bool {
        !self.burst.is_empty()
    }
}
