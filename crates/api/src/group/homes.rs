//! Where each rank of a job last ran, kept on its PodGroup so that a recreated rank can go back.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::core::Meta;

/// The PodGroup annotation.
pub const KEY: &str = "sirdar/rank-nodes";
const VERSION: u32 = 1;
/// Half of what all annotations of an object may hold.
const MAX_BYTES: usize = 128 << 10;

#[derive(Serialize, Deserialize)]
struct Stored<N> {
    version: u32,
    nodes: BTreeMap<u32, N>,
}

/// Nodes by rank. It is only a preference, so what cannot be read counts as empty.
pub fn read(group: &Meta) -> BTreeMap<u32, String> {
    let stored = group
        .annotations
        .get(KEY)
        .and_then(|text| serde_json::from_str::<Stored<String>>(text).ok());
    stored.filter(|stored| stored.version == VERSION).map(|stored| stored.nodes).unwrap_or_default()
}

/// The annotation's value; `None` if there is nothing to keep, or too much.
pub fn format<'a>(nodes: impl IntoIterator<Item = (u32, &'a str)>) -> Option<String> {
    let stored = Stored { version: VERSION, nodes: nodes.into_iter().collect() };
    serde_json::to_string(&stored)
        .ok()
        .filter(|text| !stored.nodes.is_empty() && text.len() <= MAX_BYTES)
}
