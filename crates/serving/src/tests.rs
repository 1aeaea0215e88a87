//! The rules, run against a simulated cluster. Tests named `f<n>_` each pin a defect of infer-operator.

mod children;
mod kubernetes;
mod order;
mod properties;
mod recovery;
mod rollout;
mod sim;
mod validation;

use serde_json::{Value, json};

/// A StatefulSet role of one-pod instances with image `v1`, changed by a merge patch.
fn role(name: &str, replicas: u32, changes: Value) -> Value {
    let mut role = json!({
        "name": name,
        "replicas": replicas,
        "workload": {"apiVersion": "apps/v1", "kind": "StatefulSet"},
        "spec": {
            "replicas": 1,
            "selector": {"matchLabels": {"app": name}},
            "template": {
                "metadata": {"labels": {"app": name}},
                "spec": {"schedulerName": "volcano", "containers": [container("v1")]},
            },
        },
    });
    merge(&mut role, &changes);
    role
}

fn container(image: &str) -> Value {
    json!({"name": "main", "image": image, "resources": {"limits": {"huawei.com/Ascend910": 8}}})
}

/// Changes to a role. Pods of the image `bad` never become ready.
fn image(image: &str) -> Value {
    json!({"spec": {"template": {"spec": {"containers": [container(image)]}}}})
}

fn pod_labels(labels: Value) -> Value {
    json!({"spec": {"template": {"metadata": {"labels": labels}}}})
}

fn gang_of(pods: u32) -> Value {
    json!({"metadata": {"labels": {"infer.huawei.com/gang-schedule": "true"}}, "spec": {"replicas": pods}})
}

fn deployment() -> Value {
    json!({"workload": {"kind": "Deployment"}})
}

fn front(spec: Value) -> Value {
    json!({"services": [{"name": "front", "spec": spec}]})
}

fn priority(priority: i32) -> Value {
    json!({"priority": priority})
}

fn all<const N: usize>(changes: [Value; N]) -> Value {
    changes.iter().fold(json!({}), |mut all, change| {
        merge(&mut all, change);
        all
    })
}

fn parallel<const N: usize>(roles: [Value; N]) -> Value {
    json!({"roles": roles.to_vec()})
}

fn ordered<const N: usize>(roles: [Value; N]) -> Value {
    json!({"roles": roles.to_vec(), "schedulingStrategy": {"type": "Priority"}})
}

/// Applies a JSON merge patch.
fn merge(target: &mut Value, patch: &Value) {
    let Value::Object(members) = patch else { return *target = patch.clone() };
    if !target.is_object() {
        *target = json!({});
    }
    for (name, value) in members {
        match value {
            Value::Null => drop(target.as_object_mut().unwrap().remove(name)),
            _ => merge(&mut target[name], value),
        }
    }
}
