//! Jobs and their recovery, on a real API server.

mod adoption;
mod breaker;
mod controller;
mod manifests;
mod recovery;
mod tables;

use serde_json::{Value, json};
use sirdar_api::{
    ascend_job,
    group::POD_GROUP,
    recovery::{JobRecord, Record},
    volcano_job,
};
use sirdar_testkit::{Kind, Rig, Scope, eventually};

const BIN: &str = env!("CARGO_BIN_EXE_sirdar");
const ACJOB: Kind = ascend_job::KIND;
const VCJOB: Kind = volcano_job::KIND;

fn template(chips: u32) -> Value {
    let resources = json!({"limits": {"huawei.com/Ascend910": chips}});
    json!({"spec": {"containers": [{"name": "ascend", "image": "train", "resources": resources}]}})
}

/// A PyTorch job of a master and `workers`.
fn acjob(name: &str, workers: u32, template: Value) -> Value {
    json!({
        "metadata": {"name": name, "labels": {"framework": "pytorch"}},
        "spec": {"replicaSpecs": {"Master": {"template": template}, "Worker": {"replicas": workers, "template": template}}},
    })
}

fn vcjob(name: &str, replicas: u32, template: Value) -> Value {
    json!({"metadata": {"name": name}, "spec": {"tasks": [{"name": "t", "replicas": replicas, "template": template}]}})
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

fn uid(object: &Value) -> &str {
    text(&object["metadata"]["uid"])
}

fn address(object: &Value) -> String {
    format!("{}/{}", text(&object["metadata"]["namespace"]), name(object))
}

fn kind(job: &Value) -> Kind {
    if job["kind"] == ACJOB.kind { ACJOB } else { VCJOB }
}

/// The state of an AscendJob or the phase of a Volcano Job, and its message.
fn standing(job: &Value) -> (&str, &str) {
    let last =
        job["status"]["conditions"].as_array().and_then(|all| all.last()).unwrap_or(&Value::Null);
    match &job["status"]["state"] {
        Value::Null => (text(&last["type"]), text(&last["message"])),
        state => (text(&state["phase"]), text(&state["message"])),
    }
}

/// Waits until the job is in `state`, with a message that has `words`.
async fn reaches(rig: &Rig, job: &Value, state: &str, words: &str) -> Value {
    rig.wait_for(kind(job), address(job), |job| {
        standing(job).0 == state && standing(job).1.contains(words)
    })
    .await
}

/// Waits until the job has `count` pods that are not terminating and all satisfy `holds`. Returns them by name.
async fn pods(rig: &Rig, job: &Value, count: usize, holds: impl Fn(&Value) -> bool) -> Vec<Value> {
    let is_own = |pod: &Value| pod["metadata"]["ownerReferences"][0]["uid"] == uid(job);
    let stays = |pod: &&Value| pod["metadata"]["deletionTimestamp"].is_null() && holds(pod);
    let all = rig.wait_for_all(Kind::POD, Scope::all(), |all| {
        let own: Vec<_> = all.iter().filter(|pod| is_own(pod)).collect();
        own.len() == count && own.iter().all(stays)
    });
    all.await.into_iter().filter(is_own).collect()
}

fn runs(pod: &Value) -> bool {
    pod["status"]["phase"] == "Running"
}

/// Waits until the job's record satisfies `holds`.
async fn record(rig: &Rig, job: &Value, holds: impl Fn(&Record) -> bool) -> Record {
    let key = JobRecord::key(text(&job["metadata"]["namespace"]), uid(job));
    let read =
        async || Some(rig.cluster().get::<JobRecord>(&key).await.ok()??.record).filter(&holds);
    eventually(&format!("the record of {}", name(job)), read).await
}

/// Waits for an Event about the object of this name that has `words`.
async fn event(rig: &Rig, about: &str, words: &str) {
    let says = |event: &Value| {
        event["involvedObject"]["name"] == about && text(&event["message"]).contains(words)
    };
    rig.wait_for_all(Kind::EVENT, Scope::all(), |events| events.iter().any(says)).await;
}

fn group_of(job: &Value) -> String {
    format!("{}-{}", address(job), uid(job))
}

/// Creates a job and admits it, for a cluster that has no scheduler.
async fn admitted(rig: &Rig, kind: Kind, job: Value) -> Value {
    let job = rig.create(kind, job).await;
    rig.wait_for(POD_GROUP, group_of(&job), |_| true).await;
    rig.patch(POD_GROUP, group_of(&job), json!({"status": {"phase": "Inqueue"}})).await;
    job
}

async fn annotate(rig: &Rig, pod: &str, annotations: Value) {
    rig.patch(Kind::POD, pod, json!({"metadata": {"annotations": annotations}})).await;
}
