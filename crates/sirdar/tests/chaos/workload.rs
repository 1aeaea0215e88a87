//! What the users of the cluster submit.

use fastrand::Rng;
use serde_json::{Value, json};
use sirdar_api::{ascend_job, serving, volcano_job};
use sirdar_testkit::Kind;

pub const CHIPS: &str = "huawei.com/Ascend910";
pub const CORES: &str = "huawei.com/npu-core";

/// A training job, a job on slices, a service, or now and then something malformed.
pub fn any(name: &str, rng: &mut Rng) -> (Kind, Value) {
    match rng.u8(..10) {
        0..3 => (ascend_job::KIND, training(name, 1, 1 << rng.u8(..4))),
        3..5 => (ascend_job::KIND, training(name, rng.u32(2..4), 8)),
        5..7 => (volcano_job::KIND, slices(name, 1 << rng.u8(..3))),
        7..9 => (serving::INFER_SERVICE_SET, service(name, rng.u32(1..3))),
        _ => {
            let mut job = training(name, 1, 1);
            job["spec"]["replicaSpecs"]["Master"]["template"]["spec"]["containers"] = "none".into();
            (ascend_job::KIND, job)
        }
    }
}

pub fn training(name: &str, pods: u32, chips: u32) -> Value {
    let labels = json!({
        "framework": "pytorch",
        "ring-controller.atlas": "ascend-910b",
        "fault-scheduling": "grace",
        "fault-retry-times": "100",
    });
    let role = |replicas| json!({"replicas": replicas, "restartPolicy": "Never", "template": template(&labels, CHIPS, chips)});
    let mut job = json!({
        "metadata": {"name": name, "labels": labels},
        "spec": {
            "schedulerName": "volcano",
            "runPolicy": {"schedulingPolicy": {"minAvailable": pods}},
            "replicaSpecs": {"Master": role(1)},
        },
    });
    if pods > 1 {
        job["spec"]["replicaSpecs"]["Worker"] = role(pods - 1);
    }
    job
}

fn slices(name: &str, cores: u32) -> Value {
    let labels = json!({"ring-controller.atlas": "ascend-310P"});
    let mut template = template(&labels, CORES, cores);
    template["spec"]["restartPolicy"] = "Never".into();
    json!({
        "metadata": {"name": name, "labels": labels},
        "spec": {"schedulerName": "volcano", "tasks": [{"name": "infer", "replicas": 2, "template": template}]},
    })
}

fn service(name: &str, pods: u32) -> Value {
    let labels =
        json!({"app": name, "fault-scheduling": "external-force", "fault-retry-times": "100"});
    let role = json!({
        "name": "decode",
        "replicas": 1,
        "workload": {"apiVersion": "apps/v1", "kind": "StatefulSet"},
        "metadata": {"labels": {"infer.huawei.com/gang-schedule": "true"}},
        "spec": {
            "replicas": pods,
            "podManagementPolicy": "Parallel",
            "selector": {"matchLabels": {"app": name}},
            "template": template(&labels, CHIPS, if pods > 1 { 8 } else { 2 }),
        },
    });
    json!({"metadata": {"name": name}, "spec": {"replicas": 1, "template": {"roles": [role]}}})
}

/// Its pods take a moment to stop, so that terminating pods hold chips that others want.
fn template(labels: &Value, resource: &str, amount: u32) -> Value {
    let resources = json!({"limits": {resource: amount}, "requests": {resource: amount}});
    let ports = json!([{"name": "ascendjob-port", "containerPort": 2222}]);
    json!({
        "metadata": {"labels": labels, "annotations": {"sirdar/lab-linger": "300ms"}},
        "spec": {
            "schedulerName": "volcano",
            "containers": [{"name": "ascend", "image": "none", "ports": ports, "resources": resources}],
        },
    })
}
