//! The ConfigMaps that gather all nodes' reports. Each has one key, its own name, holding an object of entries.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{DEVICE_PREFIX, DeviceReport, NODE_PREFIX, NodeReport, SwitchReport, go_json};

/// Their label, set to `"true"`. They are in [`super::SYSTEM_NAMESPACE`].
pub const LABEL: &str = "mx-consumer-volcano";
/// Followed by the number of the part.
pub const DEVICES: &str = "cluster-info-device-";
/// Followed by the number of the part.
pub const SWITCHES: &str = "cluster-info-switch-";
pub const NODES: &str = "cluster-info-node-cm";

/// One member of [`DEVICES`], as `"name":{...}`.
pub fn device_member(node: &str, report: &DeviceReport) -> String {
    #[derive(Serialize)]
    #[serde(rename_all = "PascalCase")]
    struct Entry<'a> {
        device_list: &'a BTreeMap<String, String>,
        update_time: i64,
        cm_name: &'a str,
        #[serde(rename = "SuperPodID")]
        super_pod_id: i32,
        #[serde(rename = "RackID")]
        rack_id: i32,
        server_index: i32,
    }

    let cm_name = &format!("{DEVICE_PREFIX}{node}");
    let DeviceReport { lists: ref device_list, update_time, super_pod_id, rack_id, server_index } =
        *report;
    member(
        cm_name,
        &Entry {
            device_list,
            update_time,
            cm_name,
            super_pod_id,
            rack_id: rack_id.unwrap_or(0),
            server_index,
        },
    )
}

/// One member of [`SWITCHES`].
pub fn switch_member(node: &str, report: &SwitchReport) -> String {
    let cm_name = &format!("mindx-dl-switchinfo-{node}");
    member(cm_name, &Named { report, cm_name, update_time: None })
}

/// One member of [`NODES`].
pub fn node_member(node: &str, report: &NodeReport, update_ms: i64) -> String {
    let cm_name = &format!("{NODE_PREFIX}{node}");
    member(cm_name, &Named { report, cm_name, update_time: Some(update_ms) })
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Named<'a, R> {
    #[serde(flatten)]
    report: &'a R,
    cm_name: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    update_time: Option<i64>,
}

fn member(name: &str, entry: &impl Serialize) -> String {
    format!("{}:{}", go_json(&name), go_json(entry))
}
