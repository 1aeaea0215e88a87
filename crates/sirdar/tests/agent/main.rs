//! The node agent against a real API server: as the real binary on the C stub of the driver, and in the lab.

mod admission;
mod driver;
mod health;
mod slices;

use serde_json::{Value, json};
use sirdar_api::{
    chip_state::{self, Record},
    core::{ConfigMap, Key},
    report::{self, Chips, DeviceReport},
};
use sirdar_npu::PhysicalId;
use sirdar_testkit::{Kind, Rig, StubNode, eventually};

const BIN: &str = env!("CARGO_BIN_EXE_sirdar");
const CHIPS: &str = "huawei.com/Ascend910";

fn report_key(node: &str) -> Key {
    Key::new(report::DEVICE_NAMESPACE, format!("{}{node}", report::DEVICE_PREFIX))
}

/// Waits until the node's device report, whose check code must be right, satisfies `holds`.
async fn report(rig: &Rig, node: &str, holds: impl Fn(&Chips) -> bool) -> Chips {
    let read = |config: &Value| {
        Some(
            DeviceReport::parse(config["data"][DeviceReport::KEY].as_str()?)
                .unwrap()
                .chips()
                .unwrap(),
        )
    };
    read(
        &rig.wait_for(Kind::CONFIG_MAP, report_key(node), |config| {
            read(config).is_some_and(|it| holds(&it))
        })
        .await,
    )
    .unwrap()
}

/// Waits until the node's record satisfies `holds`.
async fn record(rig: &Rig, node: &str, holds: impl Fn(&Record) -> bool) -> Record {
    let read = |config: &Value| {
        Record::read(&serde_json::from_str::<ConfigMap>(&config.to_string()).ok()?).ok()?
    };
    read(
        &rig.wait_for(Kind::CONFIG_MAP, chip_state::key(node), |config| {
            read(config).is_some_and(|it| holds(&it))
        })
        .await,
    )
    .unwrap()
}

async fn event(rig: &Rig, reason: &str, text: &str) {
    let is_it = |event: &Value| {
        event["reason"] == reason && event["message"].as_str().is_some_and(|it| it.contains(text))
    };
    eventually(&format!("Event {reason}: {text}"), async || {
        rig.list(Kind::EVENT).await.into_iter().find(is_it)
    })
    .await;
}

async fn allocatable(rig: &Rig, node: &str, resource: &str, count: usize) {
    rig.wait_for(Kind::NODE, node, |node| {
        node["status"]["allocatable"][resource] == *count.to_string()
    })
    .await;
}

/// Writes a file of the node's host.
fn put(node: &StubNode, path: &str, text: &str) {
    let path = node.root.join(path);
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, text).unwrap();
}

fn ids<'a>(chips: impl IntoIterator<Item = &'a PhysicalId>) -> Vec<u16> {
    chips.into_iter().map(|id| id.0).collect()
}

fn container(name: &str, resource: &str, amount: usize) -> Value {
    json!({"name": name, "image": "none", "resources": {"limits": {resource: amount}}})
}

/// A pod that is bound already, with what a scheduler would have written.
fn pod(name: &str, node: &str, resource: &str, amount: usize, annotations: Value) -> Value {
    json!({
        "metadata": {"name": name, "annotations": annotations},
        "spec": {"nodeName": node, "restartPolicy": "Never", "containers": [container("main", resource, amount)]},
    })
}

/// Creates a pod in the lab, and waits for the kubelet's verdict.
async fn admit(rig: &Rig, pod: Value) -> Value {
    let created = rig.create(Kind::POD, pod).await;
    rig.wait_for(Kind::POD, created["metadata"]["name"].as_str().unwrap(), |pod| {
        pod["status"]["phase"] != "Pending"
    })
    .await
}

/// What a container of a running pod in the lab was given.
fn given(rig: &Rig, pod: &Value, container: &str, resource: &str) -> Value {
    assert_eq!(pod["status"]["phase"], "Running", "{}", pod["status"]);
    rig.handed_over(pod)[container][resource].take()
}

fn assert_refused(pod: &Value, reason: &str) {
    assert!(
        pod["status"]["message"].as_str().is_some_and(|message| message.contains(reason)),
        "{}",
        pod["status"]
    );
}

async fn remove(rig: &Rig, pod: &str) {
    rig.delete(Kind::POD, pod).await;
    rig.wait_until_gone(Kind::POD, pod).await;
}
