//! Nodes, pods and groups for a cluster without kubelets, and ways to wait for what becomes of them.

use std::collections::HashSet;

use serde_json::{Value, json};
use sirdar_api::group::POD_GROUP;
use sirdar_testkit::{Daemon, Kind, Rig, Scope, Setup};

pub const BIN: &str = env!("CARGO_BIN_EXE_sirdar");
pub const CHIPS: &str = "huawei.com/Ascend910";

pub fn bare() -> Setup {
    Rig::bare().sirdar(BIN)
}

pub async fn scheduler(rig: &Rig, flags: &[&str]) -> Daemon {
    rig.control(&[&["--only", "scheduler"], flags].concat()).await
}

/// A node that only advertises eight chips.
pub fn node(name: &str) -> Value {
    let resources = json!({CHIPS: 8, "cpu": 64, "memory": "256Gi", "pods": 110});
    json!({
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name}},
        "status": {
            "capacity": resources,
            "allocatable": resources,
            "conditions": [{"type": "Ready", "status": "True"}],
            "addresses": [{"type": "InternalIP", "address": "192.0.2.1"}],
        },
    })
}

pub async fn add_nodes(rig: &Rig, count: usize) {
    for number in 0..count {
        rig.create(Kind::NODE, node(&format!("n{number}"))).await;
    }
}

/// A pod in no group.
pub fn pod(name: &str, limits: Value) -> Value {
    json!({
        "metadata": {"name": name},
        "spec": {
            "schedulerName": "volcano",
            "containers": [{"name": "main", "image": "none", "resources": {"limits": limits}}],
        },
    })
}

pub fn member(group: &str, index: usize, chips: u32) -> Value {
    let keys =
        json!({"labels": {"job": group}, "annotations": {"scheduling.k8s.io/group-name": group}});
    with(pod(&format!("{group}-{index}"), json!({CHIPS: chips})), json!({"metadata": keys}))
}

/// `object`, with the members of `more` merged into it.
pub fn with(mut object: Value, more: Value) -> Value {
    let (Some(members), Value::Object(more)) = (object.as_object_mut(), &more) else { return more };
    for (key, value) in more {
        let merged = with(members.remove(key).unwrap_or_default(), value.clone());
        members.insert(key.clone(), merged);
    }
    object
}

/// A PodGroup, with `more` merged into it, and all of its pods.
pub async fn add_gang(rig: &Rig, name: &str, pods: usize, chips: u32, more: Value) {
    let group = json!({"metadata": {"name": name}, "spec": {"minMember": pods}});
    rig.create(POD_GROUP, with(group, more)).await;
    for index in 0..pods {
        rig.create(Kind::POD, member(name, index, chips)).await;
    }
}

pub fn job(name: &str) -> Scope {
    Scope::all().label("job", name)
}

pub fn is_bound(pod: &Value) -> bool {
    pod["spec"]["nodeName"].is_string()
}

pub fn node_of(pod: &Value) -> &str {
    pod["spec"]["nodeName"].as_str().unwrap_or_default()
}

pub fn annotation<'a>(object: &'a Value, key: &str) -> &'a str {
    object["metadata"]["annotations"][key].as_str().unwrap_or_default()
}

/// Waits until the job has this many pods, all bound. They come in order of name.
pub async fn bound(rig: &Rig, name: &str, count: usize) -> Vec<Value> {
    rig.wait_for_all(Kind::POD, job(name), |pods| pods.len() == count && pods.iter().all(is_bound))
        .await
}

pub async fn count_bound(rig: &Rig, name: &str) -> usize {
    rig.list_in(Kind::POD, &job(name)).await.iter().filter(|pod| is_bound(pod)).count()
}

pub async fn wait_for_phase(rig: &Rig, group: &str, phase: &str) -> Value {
    rig.wait_for(POD_GROUP, group, |group| group["status"]["phase"] == phase).await
}

/// Waits until the group is unschedulable for this reason, and returns the message.
pub async fn group_waits(rig: &Rig, group: &str, reason: &str) -> String {
    let said = |group: &Value| message(group, "Unschedulable", reason);
    said(&rig.wait_for(POD_GROUP, group, |group| said(group).is_some()).await).unwrap()
}

/// Waits until the pod is unschedulable with a message that contains `text`.
pub async fn pod_waits(rig: &Rig, pod: &str, text: &str) {
    let says = |pod: &Value| {
        message(pod, "PodScheduled", "Unschedulable").is_some_and(|said| said.contains(text))
    };
    assert!(!is_bound(&rig.wait_for(Kind::POD, pod, says).await));
}

/// Waits for an Event about the named object, and returns its message.
pub async fn event(rig: &Rig, about: &str, reason: &str) -> String {
    let scope = Scope::all().field("involvedObject.name", about).field("reason", reason);
    let events = rig.wait_for_all(Kind::EVENT, scope, |events| !events.is_empty()).await;
    events[0]["message"].as_str().unwrap().to_owned()
}

/// Every bound pod has as many chips as it asked for, and no chip has two holders.
pub fn assert_no_chip_is_shared(pods: &[Value]) {
    let mut held = HashSet::new();
    for pod in pods.iter().filter(|pod| is_bound(pod)) {
        let chips: Vec<_> = annotation(pod, CHIPS).split(',').collect();
        assert_eq!(
            pod["spec"]["containers"][0]["resources"]["limits"][CHIPS],
            chips.len().to_string(),
            "{pod}"
        );
        for chip in chips {
            assert!(
                held.insert((node_of(pod), chip)),
                "{chip} of {} has two holders",
                node_of(pod)
            );
        }
    }
}

fn message(object: &Value, kind: &str, reason: &str) -> Option<String> {
    let mut conditions = object["status"]["conditions"].as_array()?.iter();
    Some(
        conditions.find(|it| it["type"] == kind && it["reason"] == reason)?["message"]
            .as_str()?
            .to_owned(),
    )
}
