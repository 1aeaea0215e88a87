//! The device annotation: the addresses of a pod's chips, from which rank tables are built.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Malformed;
use crate::report::or_default;
use crate::{core::Meta, report::ChipKind};

/// The value of [`Devices::key`]. Members are in MindCluster's order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Devices {
    pub pod_name: String,
    /// The pod's UID.
    pub server_id: String,
    /// The node's address.
    pub host_ip: String,
    /// Negative outside a super-pod.
    pub super_pod_id: i64,
    /// By rising id.
    pub devices: Vec<Device>,
    pub rack_id: i64,
    pub server_index: String,
    /// The node's address again.
    pub server_ip: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Device {
    /// The physical id, in decimal.
    pub device_id: String,
    pub device_ip: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub super_device_id: String,
    #[serde(
        rename = "levelList",
        skip_serializing_if = "Vec::is_empty",
        deserialize_with = "or_default"
    )]
    pub levels: Vec<Level>,
}

/// How a 950 chip is attached at one level of the network.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Level {
    pub level: u8,
    /// By port type: `UB`, `UBOE`, `UBG` or `ROCE`.
    #[serde(deserialize_with = "or_default")]
    pub info: BTreeMap<String, NetElement>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct NetElement {
    pub net_layer: i64,
    pub net_instance_id: String,
    pub net_type: String,
    pub net_attr: String,
    #[serde(deserialize_with = "or_default")]
    pub rank_addr_list: Vec<RankAddress>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RankAddress {
    pub addr_type: String,
    pub addr: String,
    #[serde(deserialize_with = "or_default")]
    pub ports: Vec<String>,
    pub plane_id: String,
}

impl Devices {
    /// The name of the annotation.
    pub const fn key(kind: ChipKind) -> &'static str {
        match kind {
            ChipKind::Npu => "ascend.kubectl.kubernetes.io/ascend-npu-configuration",
            _ => "ascend.kubectl.kubernetes.io/ascend-910-configuration",
        }
    }

    /// The pod's device annotation, under either of its names.
    pub fn of(pod: &Meta) -> Option<Result<Self, Malformed>> {
        let keys = [ChipKind::Ascend910, ChipKind::Npu].map(Self::key);
        let (key, text) =
            keys.into_iter().find_map(|key| Some((key, pod.annotations.get(key)?)))?;
        let malformed =
            |cause| Malformed::new(key, text, format_args!("JSON that lists devices ({cause})"));
        Some(serde_json::from_str(text).map_err(malformed))
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("all keys are text")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_annotation_survives_reading_and_writing_byte_for_byte() {
        let text = r#"{"pod_name":"w-0","server_id":"u","host_ip":"192.0.2.1","super_pod_id":-2,"devices":[{"device_id":"4","device_ip":"198.51.100.4","super_device_id":"0"},{"device_id":"5","device_ip":"","levelList":[{"level":0,"info":{"UB":{"net_layer":0,"net_instance_id":"r","net_type":"CLOS","net_attr":"","rank_addr_list":[{"addr_type":"EID","addr":"01","ports":["0/1"],"plane_id":"0"}]}}}]}],"rack_id":0,"server_index":"-2","server_ip":"192.0.2.1"}"#;
        let annotations = [(Devices::key(ChipKind::Npu), text)].into_iter().collect();
        assert_eq!(
            Devices::of(&Meta { annotations, ..Meta::default() }).unwrap().unwrap().to_json(),
            text
        );
    }
}
