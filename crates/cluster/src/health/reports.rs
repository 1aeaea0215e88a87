//! The sources of one node's health, each as last read.

use std::collections::{BTreeMap, BTreeSet};

use sirdar_api::{
    core::{ConfigMap, Node, Timestamp},
    node_info,
    report::{BadReport, Chips, DeviceReport, NodeReport, SwitchReport, public::Ledger},
};
use sirdar_npu::PhysicalId;

use super::Presence;

/// What is reported about a node. When a report goes bad, its last good version stays, beside the cause.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reports {
    pub presence: Presence,
    /// The chips that the Node lists, in use or not. Empty if its agent does not say.
    pub inventory: BTreeSet<PhysicalId>,
    pub devices: Option<DeviceReport>,
    /// The meaning of `devices`.
    pub chips: Chips,
    pub switch: Option<SwitchReport>,
    pub parts: Option<NodeReport>,
    /// When `parts` was written, in Unix milliseconds; 0 if it does not say.
    pub parts_time_ms: i64,
    pub public: Ledger,
    /// Why a report cannot be believed, by its key.
    pub problems: BTreeMap<&'static str, String>,
}

impl Reports {
    pub(super) fn read_node(&mut self, node: Option<&Node>) {
        self.presence = match node {
            None => Presence::Missing,
            Some(node) if node.is_ready() => Presence::Ready,
            Some(_) => Presence::NotReady,
        };
        let listed = node
            .and_then(|node| node.metadata.annotations.get(node_info::annotation::BASE_DEVICES));
        self.inventory = listed.map(node_info::devices).unwrap_or_default().into_keys().collect();
    }

    pub(super) fn read_devices(&mut self, map: Option<&ConfigMap>) {
        let parse =
            |json: &str| DeviceReport::parse(json).and_then(|report| Ok((report.chips()?, report)));
        if let Some(read) = self.read(map, DeviceReport::KEY, parse) {
            (self.chips, self.devices) =
                read.map(|(chips, report)| (chips, Some(report))).unwrap_or_default();
        }
        let with_switch =
            map.filter(|map| map.data.get(SwitchReport::KEY).is_some_and(|json| !json.is_empty()));
        if let Some(read) = self.read(with_switch, SwitchReport::KEY, SwitchReport::parse) {
            self.switch = read;
        }
    }

    pub(super) fn read_parts(&mut self, map: Option<&ConfigMap>) {
        if let Some(read) = self.read(map, NodeReport::KEY, NodeReport::parse) {
            self.parts = read;
            let time =
                map.and_then(|map| map.data.get(NodeReport::TIME_KEY)?.parse::<Timestamp>().ok());
            self.parts_time_ms = time.map_or(0, Timestamp::as_millisecond);
        }
    }

    pub(super) fn read_public(&mut self, map: Option<&ConfigMap>) {
        if let Some(read) = self.read(map, Ledger::KEY, Ledger::parse) {
            self.public = read.unwrap_or_default();
        }
    }

    /// The report, or `Some(None)` if its ConfigMap is gone. If it is bad, this notes why and gives `None`.
    fn read<T>(
        &mut self,
        map: Option<&ConfigMap>,
        key: &'static str,
        parse: impl Fn(&str) -> Result<T, BadReport>,
    ) -> Option<Option<T>> {
        self.problems.remove(key);
        let Some(map) = map else { return Some(None) };
        match map.data.get(key).ok_or(BadReport::Missing(key)).and_then(parse) {
            Ok(report) => Some(Some(report)),
            Err(bad) => {
                self.problems.insert(key, format!("ConfigMap {}: {bad}", map.metadata.key()));
                None
            }
        }
    }
}
