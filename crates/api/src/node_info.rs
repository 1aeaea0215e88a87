//! The labels and annotations in which a node says what chips it has.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use sirdar_npu::{Family, PhysicalId};

use crate::{
    core::Meta,
    report::{ChipKind, chip_id},
};

pub mod label {
    /// The driver's name for the chips, such as `910B3`.
    pub const CHIP_NAME: &str = "node.kubernetes.io/npu.chip.name";
    /// The family and the AI cores of one chip, such as `Ascend310P-8`.
    pub const SERVER_TYPE: &str = "servertype";
    /// Such as `huawei-Ascend910`.
    pub const ACCELERATOR: &str = "accelerator";
    /// How the chips are linked, such as `module-910b-8`. Mostly left to the operator.
    pub const ACCELERATOR_TYPE: &str = "accelerator-type";
    pub const DRIVER_VERSION: &str = "huawei.com/driver.version";
    /// Whole GiB of one chip, such as `64G`.
    pub const CHIP_MEMORY: &str = "mind-cluster/npu-chip-memory";
    pub const INFER_CARD_TYPE: &str = "infer-card-type";
    pub const SUPER_POD: &str = "huawei.com/topotree.superpodid";
    pub const RACK: &str = "huawei.com/topotree.rackid";
    pub const SERVER: &str = "huawei.com/topotree.serverid";
    /// `"true"` where a chip is offered as 100 units, for MindCluster's soft slices.
    pub const SOFT_SHARE: &str = "huawei.com/scheduler.chip1softsharedev.enable";
    /// The driver's count of one chip's AI CPUs.
    pub const AI_CPUS: &str = "sirdar/ai-cpus";
    /// An operator's choice of the agent's mode on this node, such as `dynamic`.
    pub const MODE: &str = "sirdar/mode";
    /// Chips that have recovered and wait for an operator to remove them from here: ids joined by `.`.
    pub const RECOVER: &str = "huawei.com/Ascend910-Recover";
    /// As [`RECOVER`], for chips whose network has recovered.
    pub const NETWORK_RECOVER: &str = "huawei.com/Ascend910-NetworkRecover";
}

pub mod annotation {
    pub const BASE_DEVICES: &str = "baseDeviceInfos";
    pub const SUPER_POD: &str = "superPodID";
    pub const SERVER_INDEX: &str = "serverIndex";
    pub const SERVER_TYPE: &str = "serverType";
    pub const CARD_TYPE: &str = "cardType";
    pub const RACK: &str = "rackID";
}

/// The value of [`label::INFER_CARD_TYPE`] where every card is an Atlas 300I Duo.
const DUO: &str = "card-300i-duo";
/// The value of [`label::ACCELERATOR_TYPE`] on the 910B's inference boards.
pub const INFERENCE_910B: &str = "card-910b-infer";

/// A super-pod id or server index that the driver says is not set.
pub const NOT_SET: i32 = -1;
/// A super-pod id or server index that the driver cannot give.
pub const UNSUPPORTED: i32 = -2;

const FAMILY_NAMES: [(Family, &str); 7] = [
    (Family::Ascend310, "Ascend310"),
    (Family::Ascend310B, "Ascend310B"),
    (Family::Ascend310P, "Ascend310P"),
    (Family::Ascend910, "Ascend910"),
    (Family::Ascend910B, "Ascend910B"),
    (Family::A3, "Ascend910A3"),
    (Family::Ascend950, "npu"),
];

/// What a node's labels and annotations say. Whatever is missing or malformed is absent here.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeInfo {
    pub family: Option<Family>,
    pub chip_name: Option<String>,
    /// AI cores of one chip.
    pub cores: Option<u16>,
    /// AI CPUs of one chip.
    pub cpus: Option<u16>,
    /// Whole GiB of one chip.
    pub memory_gib: Option<u32>,
    pub driver_version: Option<String>,
    pub accelerator_type: Option<String>,
    /// Whether every card is an Atlas 300I Duo.
    pub duo: bool,
    pub soft_share: bool,
    /// Negative if the node is in none: [`NOT_SET`] or [`UNSUPPORTED`].
    pub super_pod_id: i32,
    /// Negative likewise.
    pub server_index: i32,
    pub rack_id: Option<i32>,
    /// On 950 plug-in cards, their kind.
    pub card_type: Option<String>,
    pub devices: BTreeMap<PhysicalId, BaseDevice>,
}

/// One chip's entry in [`annotation::BASE_DEVICES`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct BaseDevice {
    /// On 950 only: the logical id, by which assignments name the chip there.
    #[serde(rename = "DeviceID", skip_serializing_if = "Option::is_none")]
    pub device_id: Option<DeviceId>,
    /// Its RoCE address. Empty if it has no such port, and `-1` if the driver could not say.
    #[serde(rename = "IP")]
    pub ip: String,
    #[serde(rename = "SuperDeviceID")]
    pub super_device_id: u32,
    /// On 950 only: its addresses on each level of the fabric, passed on unread.
    #[serde(rename = "levelList", skip_serializing_if = "Option::is_none")]
    pub level_list: Option<serde_json::Value>,
}

/// A logical id, which writers give as a number or as text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum DeviceId {
    Number(u16),
    Text(String),
}

impl BaseDevice {
    /// The value of `ip` when the driver could not say.
    pub const UNKNOWN_IP: &str = "-1";

    pub fn logical(&self) -> Option<sirdar_npu::LogicalId> {
        match self.device_id.as_ref()? {
            DeviceId::Number(id) => Some(sirdar_npu::LogicalId(*id)),
            DeviceId::Text(id) => id.parse().ok(),
        }
    }
}

impl NodeInfo {
    pub fn read(node: &Meta) -> Self {
        let label = |key| node.labels.get(key);
        let number = |key| node.annotations.get(key).and_then(|text| text.parse().ok());
        let (family_name, cores) =
            label(label::SERVER_TYPE).and_then(|t| t.rsplit_once('-')).unzip();
        let named = FAMILY_NAMES.iter().find(|(_, name)| family_name == Some(name));
        let marked_a3 = node.annotations.get(annotation::SERVER_TYPE) == Some("A3");
        let recognised = label(label::CHIP_NAME).and_then(|name| Family::recognise(name, None));
        Self {
            // Operators write `servertype` too, and may call any of the 910 family `Ascend910`.
            family: match named.map(|(family, _)| *family) {
                _ if marked_a3 => Some(Family::A3),
                Some(Family::A3) => Some(Family::A3),
                named => recognised.or(named),
            },
            chip_name: label(label::CHIP_NAME).map(str::to_owned),
            cores: cores.and_then(|cores| cores.parse().ok()),
            cpus: label(label::AI_CPUS).and_then(|cpus| cpus.parse().ok()),
            memory_gib: label(label::CHIP_MEMORY).and_then(|m| m.strip_suffix('G')?.parse().ok()),
            driver_version: label(label::DRIVER_VERSION).map(str::to_owned),
            accelerator_type: label(label::ACCELERATOR_TYPE).map(str::to_owned),
            duo: label(label::INFER_CARD_TYPE) == Some(DUO),
            soft_share: label(label::SOFT_SHARE) == Some("true"),
            super_pod_id: number(annotation::SUPER_POD).unwrap_or(UNSUPPORTED),
            server_index: number(annotation::SERVER_INDEX).unwrap_or(UNSUPPORTED),
            rack_id: number(annotation::RACK),
            card_type: node.annotations.get(annotation::CARD_TYPE).map(str::to_owned),
            devices: node
                .annotations
                .get(annotation::BASE_DEVICES)
                .map(devices)
                .unwrap_or_default(),
        }
    }

    /// The labels that say all this. Those that are absent are left to the operator.
    pub fn labels(&self) -> BTreeMap<&'static str, String> {
        let is = |family| self.family == Some(family);
        let id = |wanted: bool, id: i32| (wanted && id >= 0).then(|| id.to_string());
        let family_name = FAMILY_NAMES.iter().find(|(family, _)| is(*family)).map(|(_, name)| name);
        let kind = self.family.filter(|_| !is(Family::Ascend310B)).map(ChipKind::of);
        present([
            (label::CHIP_NAME, self.chip_name.as_deref().map(label_value)),
            (
                label::SERVER_TYPE,
                family_name.zip(self.cores).map(|(name, n)| format!("{name}-{n}")),
            ),
            (label::ACCELERATOR, kind.map(|kind| format!("huawei-{}", kind.prefix()))),
            (label::ACCELERATOR_TYPE, self.accelerator_type.clone()),
            (label::DRIVER_VERSION, self.driver_version.as_deref().map(label_value)),
            (label::CHIP_MEMORY, self.memory_gib.map(|gib| format!("{gib}G"))),
            (label::AI_CPUS, self.cpus.map(|cpus| cpus.to_string())),
            (label::INFER_CARD_TYPE, self.duo.then(|| DUO.to_owned())),
            (label::SOFT_SHARE, self.soft_share.then(|| true.to_string())),
            (label::SUPER_POD, id(is(Family::A3) || is(Family::Ascend950), self.super_pod_id)),
            (label::RACK, self.rack_id.and_then(|rack| id(is(Family::Ascend950), rack))),
            (label::SERVER, id(is(Family::Ascend950), self.server_index)),
        ])
    }

    pub fn annotations(&self) -> BTreeMap<&'static str, String> {
        let by_name = self.family.map(ChipKind::of).map(|kind| {
            self.devices.iter().map(|(id, chip)| (kind.name(*id), chip)).collect::<BTreeMap<_, _>>()
        });
        let server_type = match self.family {
            Some(Family::A3) => "A3",
            Some(Family::Ascend950) => "npu",
            _ => "",
        };
        present([
            (annotation::BASE_DEVICES, by_name.and_then(|all| serde_json::to_string(&all).ok())),
            (annotation::SUPER_POD, Some(self.super_pod_id.to_string())),
            (annotation::SERVER_INDEX, Some(self.server_index.to_string())),
            (annotation::SERVER_TYPE, Some(server_type.to_owned())),
            (annotation::CARD_TYPE, self.card_type.clone()),
            (annotation::RACK, self.rack_id.map(|rack| rack.to_string())),
        ])
    }
}

/// The chips of [`annotation::BASE_DEVICES`]. A malformed entry costs that chip only.
pub fn devices(json: &str) -> BTreeMap<PhysicalId, BaseDevice> {
    let entries: BTreeMap<String, &serde_json::value::RawValue> =
        serde_json::from_str(json).unwrap_or_default();
    (entries.into_iter())
        .filter_map(|(name, entry)| {
            Some((chip_id(&name)?, serde_json::from_str(entry.get()).ok()?))
        })
        .collect()
}

/// The chips in the value of [`label::RECOVER`] or [`label::NETWORK_RECOVER`].
pub fn recovered(value: &str) -> BTreeSet<PhysicalId> {
    value.split('.').filter_map(|id| id.parse().ok()).collect()
}

/// The inverse of [`recovered`].
pub fn recovered_label(chips: impl IntoIterator<Item = PhysicalId>) -> String {
    chips.into_iter().map(|id| id.to_string()).collect::<Vec<_>>().join(".")
}

fn present<const N: usize>(all: [(&str, Option<String>); N]) -> BTreeMap<&str, String> {
    all.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
}

/// The driver's text, made fit for a label: one refused value would fail the whole patch.
fn label_value(text: &str) -> String {
    let fit = |c: char| if c.is_ascii_alphanumeric() || "-_.".contains(c) { c } else { '_' };
    let value: String = text.chars().map(fit).take(63).collect();
    value.trim_matches(|c: char| !c.is_ascii_alphanumeric()).to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn a3() -> NodeInfo {
        let chip = BaseDevice { ip: "198.51.100.1".to_owned(), ..BaseDevice::default() };
        NodeInfo {
            family: Some(Family::A3),
            chip_name: Some("Ascend910".to_owned()),
            cores: Some(24),
            memory_gib: Some(64),
            super_pod_id: 7,
            server_index: 2,
            devices: [(PhysicalId(0), chip)].into(),
            ..NodeInfo::read(&Meta::default())
        }
    }

    #[test]
    fn what_is_written_is_read_back() {
        let (labels, annotations) = (a3().labels(), a3().annotations());
        assert_eq!(labels[label::SERVER_TYPE], "Ascend910A3-24");
        assert_eq!(labels[label::ACCELERATOR], "huawei-Ascend910");
        assert_eq!(labels[label::SUPER_POD], "7");
        assert_eq!(
            annotations[annotation::BASE_DEVICES],
            r#"{"Ascend910-0":{"IP":"198.51.100.1","SuperDeviceID":0}}"#
        );
        let node = Meta {
            labels: labels.into_iter().collect(),
            annotations: annotations.into_iter().collect(),
            ..Meta::default()
        };
        assert_eq!(NodeInfo::read(&node), a3());
    }

    #[test]
    fn a_malformed_entry_costs_one_chip() {
        let found = devices(r#"{"npu-0":{"DeviceID":"4"},"npu-1":{"IP":7},"what":{}}"#);
        assert_eq!(found.keys().collect::<Vec<_>>(), [&PhysicalId(0)]);
        assert_eq!(found[&PhysicalId(0)].logical(), Some(sirdar_npu::LogicalId(4)));
    }

    #[test]
    fn the_drivers_text_is_made_fit_for_a_label() {
        assert_eq!(label_value("24.1.rc3 (b020)"), "24.1.rc3__b020");
    }
}
