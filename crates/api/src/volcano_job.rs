//! Volcano's Job resource, and the labels and annotations of its pods.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    ascend_job::RawTemplate,
    core::{Kind, Meta, Timestamp},
    crd::{Crd, schema::*},
};

pub const KIND: Kind = Kind::namespaced("batch.volcano.sh", "v1alpha1", "Job", "jobs");

/// Label and annotation of each pod.
pub const JOB_NAME: &str = "volcano.sh/job-name";
/// Label and annotation of each pod.
pub const TASK_INDEX: &str = "volcano.sh/task-index";
/// Label and annotation of each pod.
pub const QUEUE_NAME: &str = "volcano.sh/queue-name";
/// Label of each pod.
pub const JOB_NAMESPACE: &str = "volcano.sh/job-namespace";
/// Annotation: the number of restarts before the pod was made.
pub const JOB_VERSION: &str = "volcano.sh/job-version";
/// Annotation: those of them that count against `maxRetry`.
pub const RETRY_COUNT: &str = "volcano.sh/job-retry-count";
/// Annotation: `<job>-<task>`.
pub const TEMPLATE: &str = "volcano.sh/template-uid";

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct VolcanoJob {
    pub metadata: Meta,
    pub spec: Spec,
    pub status: Status,
}

crate::object!(VolcanoJob, KIND);

/// As the user wrote it: no admission webhook has filled in defaults or checked it.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub scheduler_name: String,
    pub min_available: i64,
    pub min_success: Option<i64>,
    pub max_retry: i64,
    pub queue: String,
    pub priority_class_name: String,
    pub ttl_seconds_after_finished: Option<i64>,
    pub tasks: Vec<Task>,
    pub policies: Vec<Policy>,
    pub plugins: BTreeMap<String, Vec<String>>,
    pub volumes: Vec<JobVolume>,
    pub network_topology: Option<Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Task {
    pub name: String,
    pub replicas: i64,
    pub min_available: Option<i64>,
    pub max_retry: i64,
    pub template: RawTemplate,
    pub policies: Vec<Policy>,
    pub topology_policy: String,
    pub depends_on: Option<Value>,
    pub partition_policy: Option<Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Policy {
    pub action: String,
    pub event: String,
    pub events: Vec<String>,
    pub exit_code: Option<i64>,
    /// A Go duration, such as `1m30s`.
    pub timeout: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct JobVolume {
    pub mount_path: String,
    pub volume_claim_name: String,
    /// The spec of a claim to make for the job.
    pub volume_claim: Option<Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub state: State,
    pub min_available: u32,
    pub pending: u32,
    pub running: u32,
    pub succeeded: u32,
    pub failed: u32,
    pub terminating: u32,
    pub version: u32,
    pub retry_count: u32,
    pub running_duration: Option<String>,
    pub task_status_count: BTreeMap<String, TaskCounts>,
    /// The latest phases, oldest first.
    pub conditions: Vec<PhaseChange>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct State {
    pub phase: Option<JobPhase>,
    pub reason: String,
    pub message: String,
    pub last_transition_time: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum JobPhase {
    Pending,
    Running,
    Restarting,
    Completing,
    Completed,
    Aborting,
    Aborted,
    Terminating,
    Terminated,
    Failed,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TaskCounts {
    /// Pods by the name of their phase.
    pub phase: BTreeMap<String, u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PhaseChange {
    pub status: JobPhase,
    pub last_transition_time: Option<Timestamp>,
}

pub fn crds() -> Vec<Value> {
    let policies = list(object(json!({
        "action": string(), "event": string(), "events": list(string()), "exitCode": integer(), "timeout": string(),
    })));
    let task = object(json!({
        "name": string(),
        "replicas": integer(),
        "minAvailable": integer(),
        "maxRetry": integer(),
        "template": open(),
        "policies": policies,
        "topologyPolicy": string(),
        "dependsOn": open(),
        "partitionPolicy": open(),
    }));
    let spec = object(json!({
        "schedulerName": string(),
        "minAvailable": integer(),
        "minSuccess": integer(),
        "maxRetry": integer(),
        "queue": string(),
        "priorityClassName": string(),
        "ttlSecondsAfterFinished": integer(),
        "runningEstimate": string(),
        "tasks": list(task),
        "policies": policies,
        "plugins": map(list(string())),
        "volumes": list(object(json!({"mountPath": string(), "volumeClaimName": string(), "volumeClaim": open()}))),
        "networkTopology": open(),
    }));
    let status = object(json!({
        "state": object(json!({"phase": string(), "reason": string(), "message": string(), "lastTransitionTime": time()})),
        "minAvailable": integer(),
        "pending": integer(),
        "running": integer(),
        "succeeded": integer(),
        "failed": integer(),
        "terminating": integer(),
        "unknown": integer(),
        "version": integer(),
        "retryCount": integer(),
        "runningDuration": string(),
        "controlledResources": map(string()),
        "taskStatusCount": map(object(json!({"phase": map(integer())}))),
        "conditions": list(object(json!({"status": string(), "lastTransitionTime": time()}))),
    }));
    let crd = Crd::new(KIND, "A batch job of several tasks, scheduled as a gang.", spec, status)
        .short_names(&["vcjob", "vj"])
        .status_subresource()
        .column("Status", "string", ".status.state.phase")
        .column("minAvailable", "integer", ".status.minAvailable")
        .column("Runnings", "integer", ".status.running");
    vec![crd.build()]
}
