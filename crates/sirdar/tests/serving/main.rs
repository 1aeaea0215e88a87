//! Inference services against a real API server, and in the lab against the real workload controllers too.

mod api_server;
mod lab;
mod manifests;

use serde_json::{Value, json};
use sirdar_api::serving::{INFER_SERVICE_SET, names::label};
use sirdar_testkit::{Kind, Rig, Scope, documents};

const BIN: &str = env!("CARGO_BIN_EXE_sirdar");
const ONLY_SERVING: [&str; 2] = ["--only", "serving"];

/// The project's example service under this name: decode, then prefill, then a router.
fn example(name: &str) -> Value {
    let mut set = documents(include_str!("service.yaml")).remove(0);
    set["metadata"]["name"] = json!(name);
    set
}

fn role<'a>(set: &'a mut Value, name: &str) -> &'a mut Value {
    let roles = set["spec"]["template"]["roles"].as_array_mut().unwrap();
    roles.iter_mut().find(|role| role["name"] == name).unwrap()
}

fn container<'a>(set: &'a mut Value, name: &str) -> &'a mut Value {
    &mut role(set, name)["spec"]["template"]["spec"]["containers"][0]
}

/// Applies a set, and waits for a status of that very spec which satisfies `holds`.
async fn apply_until(rig: &Rig, set: &Value, holds: impl Fn(&Value) -> bool) -> Value {
    let applied = rig.try_apply(set).await.unwrap();
    let metadata = &applied["metadata"];
    let name = format!("{}/{}", text(&metadata["namespace"]), text(&metadata["name"]));
    let is_it = |set: &Value| {
        set["status"]["observedGeneration"] == metadata["generation"] && holds(&set["status"])
    };
    rig.wait_for(INFER_SERVICE_SET, name, is_it).await["status"].take()
}

fn is_ready(status: &Value) -> bool {
    status["phase"] == "Ready" && status["conditions"][0]["status"] == "True"
}

fn of_service(service: &str) -> Scope {
    Scope::all().label(label::SERVICE, service)
}

async fn names(rig: &Rig, kind: Kind, scope: &Scope) -> Vec<String> {
    rig.list_in(kind, scope)
        .await
        .iter()
        .map(|it| text(&it["metadata"]["name"]).to_owned())
        .collect()
}

async fn wait_for_event(rig: &Rig, reason: &str, part: &str) {
    let says = |events: &[Value]| events.iter().any(|event| text(&event["message"]).contains(part));
    rig.wait_for_all(Kind::EVENT, Scope::all().field("reason", reason), says).await;
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
