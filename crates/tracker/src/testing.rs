//! Objects for the tests of this crate: Volcano job `ns/job`, with UID `u`.

use serde::Deserialize;
use serde_json::json;
use sirdar_api::{
    assignment::{self, Devices},
    core::{Phase, Pod},
    group::PodGroup,
    report::ChipKind,
};

pub const DEVICES: &str = Devices::key(ChipKind::Ascend910);

pub fn group(minimum: u32) -> PodGroup {
    let owner = json!({"kind": "Job", "name": "job", "uid": "u", "controller": true});
    let metadata =
        json!({"namespace": "ns", "labels": {"framework": "pytorch"}, "ownerReferences": [owner]});
    PodGroup::deserialize(json!({"metadata": metadata, "spec": {"minMember": minimum}})).unwrap()
}

/// The running pod `p<rank>`, on two chips of node `n<rank>`.
pub fn pod(rank: u32) -> Pod {
    pod_on(&format!("p{rank}"), rank, rank)
}

pub fn pod_on(name: &str, rank: u32, node: u32) -> Pod {
    let devices = json!({"host_ip": format!("10.0.0.{node}"), "devices": [{"device_id": "0"}, {"device_id": "1"}]});
    let annotations = json!({assignment::RANK: rank.to_string(), DEVICES: devices.to_string()});
    let container = json!({"resources": {"limits": {ChipKind::Ascend910.resource(): 2}}});
    Pod::deserialize(json!({
        "metadata": {
            "namespace": "ns", "name": name, "uid": format!("uid-{name}"), "annotations": annotations,
            "ownerReferences": [{"uid": "u", "controller": true}],
        },
        "spec": {"nodeName": format!("n{node}"), "containers": [container]},
        "status": {"phase": "Running", "podIP": format!("10.244.0.{node}")},
    }))
    .unwrap()
}

pub fn in_phase(mut pod: Pod, phase: Phase) -> Pod {
    pod.status.phase = phase;
    pod
}

pub fn annotated(mut pod: Pod, added: &[(&str, &str)]) -> Pod {
    pod.metadata.annotations =
        pod.metadata.annotations.iter().chain(added.iter().copied()).collect();
    pod
}
