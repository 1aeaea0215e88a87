//! The stored state of the circuit breaker that stops evictions during a burst of faults.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

/// The ConfigMap that holds the [`Breaker`], in Sirdar's own namespace.
pub const BREAKER_CONFIG_MAP: &str = "sirdar-breaker";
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
    pub fn is_open(&self) -> bool {
        !self.burst.is_empty()
    }
}
