//! What the job controller must remember about pods that may no longer exist.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::core::Timestamp;

/// The job controller's part of a [`Record`](super::Record).
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Progress {
    /// Slots that have had a pod. One that is found empty has lost it.
    pub started: Slots,
    /// Slots that are done, and stay so when their pods are garbage-collected.
    pub succeeded: Slots,
    pub failed: Slots,
    /// The restarts that the job allows in all.
    pub limit: Option<u32>,
    /// The restarts that lifecycle policies ordered.
    pub retries: u32,
    /// The number of the last restart that lifecycle policies have seen.
    pub judged: u32,
    /// When each event that a policy's timeout is waiting on was first seen, in Unix milliseconds.
    pub waiting: BTreeMap<String, i64>,
    /// Present if another controller began the job.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub adoption: Option<Adoption>,
}

/// What is not held against a job, because the controller that began it did not mind.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Adoption {
    pub at: Timestamp,
    /// Those that its present pods had by then.
    pub container_restarts: u32,
}

impl Adoption {
    /// Annotation of the PodGroup of a job that Sirdar began, and that needs no adoption.
    pub const NEEDLESS: &str = "sirdar/begun-here";
}

/// A set of (role, index), stored as runs: `{"worker": [[0, 4999]]}`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(into = "Runs", from = "Runs")]
pub struct Slots(BTreeMap<String, BTreeSet<u16>>);

type Runs = BTreeMap<String, Vec<(u16, u16)>>;

impl Slots {
    pub fn contains(&self, role: &str, index: u16) -> bool {
        self.0.get(role).is_some_and(|indexes| indexes.contains(&index))
    }

    pub fn insert(&mut self, role: &str, index: u16) {
        if !self.contains(role, index) {
            self.0.entry(role.to_owned()).or_default().insert(index);
        }
    }

    pub fn remove(&mut self, role: &str, index: u16) {
        if self.0.get_mut(role).is_some_and(|indexes| indexes.remove(&index) && indexes.is_empty())
        {
            self.0.remove(role);
        }
    }

    pub fn retain(&mut self, keep: impl Fn(&str, u16) -> bool) {
        self.0.retain(|role, indexes| {
            indexes.retain(|&index| keep(role, index));
            !indexes.is_empty()
        });
    }
}

impl From<Slots> for Runs {
    fn from(slots: Slots) -> Self {
        let runs = |indexes: BTreeSet<u16>| {
            let indexes = Vec::from_iter(indexes);
            indexes.chunk_by(|a, b| a + 1 == *b).map(|run| (run[0], run[run.len() - 1])).collect()
        };
        slots.0.into_iter().map(|(role, indexes)| (role, runs(indexes))).collect()
    }
}

impl From<Runs> for Slots {
    fn from(runs: Runs) -> Self {
        let indexes = |runs: Vec<(u16, u16)>| {
            runs.into_iter().flat_map(|(first, last)| first..=last).collect()
        };
        Self(runs.into_iter().map(|(role, runs)| (role, indexes(runs))).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slots_are_stored_as_runs() {
        let mut slots = Slots::default();
        (0..5000).filter(|&index| index != 7).for_each(|index| slots.insert("worker", index));
        let text = serde_json::to_string(&slots).unwrap();
        assert_eq!(text, r#"{"worker":[[0,6],[8,4999]]}"#);
        assert_eq!(serde_json::from_str::<Slots>(&text).unwrap(), slots);
    }
}
