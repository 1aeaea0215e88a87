//! The AscendJob resource, and the labels and variables of its pods.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};

use crate::{
    core::{Kind, Meta, PodTemplate, Resources, Timestamp},
    crd::{Crd, schema::*},
};

pub const KIND: Kind = Kind::namespaced("mindxdl.gitee.com", "v1", "AscendJob", "ascendjobs");

/// The container that gets the framework's variables.
pub const MAIN_CONTAINER: &str = "ascend";
pub const PORT_NAME: &str = "ascendjob-port";
pub const DEFAULT_PORT: u16 = 2222;
pub const WORKER: &str = "Worker";
pub const ALL_WORKERS: &str = "AllWorkers";

/// Labels of the job.
pub mod job_label {
    pub const FRAMEWORK: &str = "framework";
    /// With [`APP`], marks one instance of a MindIE service.
    pub const JOB_ID: &str = "jobID";
    pub const APP: &str = "app";
    pub const SCALING_RULE: &str = "mind-cluster/scaling-rule";
    pub const SCALING_GROUP: &str = "mind-cluster/group-name";
}

/// Labels of the job's pods. Each pair is a name and its short twin.
pub mod pod_label {
    pub const JOB_NAME: [&str; 2] = ["training.kubeflow.org/job-name", "job-name"];
    pub const REPLICA_TYPE: [&str; 2] = ["training.kubeflow.org/replica-type", "replica-type"];
    pub const REPLICA_INDEX: [&str; 2] = ["training.kubeflow.org/replica-index", "replica-index"];
    pub const OPERATOR: (&str, &str) =
        ("training.kubeflow.org/operator-name", "ascendjob-controller");
    pub const GROUP: (&str, &str) = ("group-name", super::KIND.group);
    pub const LEADER: (&str, &str) = ("training.kubeflow.org/job-role", "master");
    /// The number of restarts before the pod was made.
    pub const GENERATION: &str = "version";
}

/// How a job's rank table reaches its containers.
pub mod delivery {
    /// With the job's name: the ConfigMap, which the user creates.
    pub const CONFIG_MAP_PREFIX: &str = "rings-config-";
    /// A pod template with a volume of this name gets the table as a file.
    pub const VOLUME: &str = "ranktable";
    /// The key, and the file, that rises with each new table.
    pub const VERSION: &str = "version";
    /// Pod annotation: changing it makes the kubelet refresh the pod's volumes at once.
    pub const MOUNTED_VERSION: &str = "sirdar/rank-table-version";
    /// Pod label: the Deployment or StatefulSet whose table lists the pod.
    pub const WORKLOAD_NAME: &str = "deploy-name";
}

/// The namespace and name of the Service through which training agents reach the tracker.
pub const TRACKER_SERVICE: (&str, &str) = (crate::report::SYSTEM_NAMESPACE, "clusterd-grpc-svc");

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct AscendJob {
    pub metadata: Meta,
    pub spec: Spec,
    pub status: Status,
}

crate::object!(AscendJob, KIND);

/// Choices are kept as text and numbers are wide, so that a wrong one is reported in the job's status.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub scheduler_name: String,
    pub success_policy: String,
    pub run_policy: RunPolicy,
    pub replica_specs: BTreeMap<String, ReplicaSpec>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RunPolicy {
    pub backoff_limit: Option<i64>,
    pub clean_pod_policy: String,
    pub ttl_seconds_after_finished: Option<i64>,
    pub active_deadline_seconds: Option<i64>,
    pub scheduling_policy: SchedulingPolicy,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SchedulingPolicy {
    pub min_available: Option<i64>,
    pub min_resources: Option<Resources>,
    pub priority_class: String,
    pub queue: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReplicaSpec {
    pub replicas: Option<i64>,
    pub restart_policy: String,
    pub template: RawTemplate,
}

/// A pod template as the user wrote it, so that fields which Sirdar does not know still reach the pods.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(transparent)]
pub struct RawTemplate(Option<Box<RawValue>>);

impl RawTemplate {
    /// The template without its `null` members, which is what YAML makes of a key with nothing under it.
    pub fn value(&self) -> Value {
        fn drop_nulls(value: &mut Value) {
            match value {
                Value::Array(items) => items.iter_mut().for_each(drop_nulls),
                Value::Object(members) => members.retain(|_, member| {
                    drop_nulls(member);
                    !member.is_null()
                }),
                _ => {}
            }
        }
        let mut value = serde_json::from_str(self.json()).unwrap_or_default();
        drop_nulls(&mut value);
        value
    }

    /// The fields that Sirdar reads. An error starts with the path of the field within the template.
    pub fn parse(&self) -> Result<PodTemplate, String> {
        serde_path_to_error::deserialize(&self.value()).map_err(|error| error.to_string())
    }

    fn json(&self) -> &str {
        self.0.as_deref().map_or("{}", RawValue::get)
    }
}

impl PartialEq for RawTemplate {
    fn eq(&self, other: &Self) -> bool {
        self.json() == other.json()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    /// The newest is last.
    pub conditions: Vec<JobCondition>,
    pub replica_statuses: BTreeMap<String, ReplicaStatus>,
    pub start_time: Option<Timestamp>,
    pub completion_time: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JobCondition {
    #[serde(rename = "type")]
    pub state: State,
    pub status: String,
    #[serde(default)]
    pub reason: String,
    #[serde(default)]
    pub message: String,
    pub last_update_time: Option<Timestamp>,
    pub last_transition_time: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    Created,
    Running,
    Restarting,
    Succeeded,
    Failed,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReplicaStatus {
    pub active: u32,
    pub succeeded: u32,
    pub failed: u32,
    pub label_selector: Option<Value>,
}

impl Status {
    /// The condition that says where the job stands.
    pub fn latest(&self) -> Option<&JobCondition> {
        self.conditions.last()
    }
}

pub fn crds() -> Vec<Value> {
    let scheduling = object(json!({
        "minAvailable": integer(), "minResources": resources(), "priorityClass": string(), "queue": string(),
    }));
    let spec = object(json!({
        "schedulerName": string(),
        "successPolicy": string(),
        "runPolicy": object(json!({
            "activeDeadlineSeconds": integer(),
            "backoffLimit": integer(),
            "cleanPodPolicy": string(),
            "schedulingPolicy": scheduling,
            "ttlSecondsAfterFinished": integer(),
        })),
        "replicaSpecs": map(object(json!({"replicas": integer(), "restartPolicy": string(), "template": open()}))),
    }));
    let status = object(json!({
        "conditions": list(object(json!({
            "type": string(), "status": string(), "reason": string(), "message": string(),
            "lastUpdateTime": time(), "lastTransitionTime": time(),
        }))),
        "replicaStatuses": map(object(json!({
            "active": integer(), "succeeded": integer(), "failed": integer(),
            "labelSelector": open(), "selector": string(),
        }))),
        "startTime": time(),
        "completionTime": time(),
        "lastReconcileTime": time(),
    }));
    let crd =
        Crd::new(KIND, "A PyTorch, MindSpore or TensorFlow job on Ascend chips.", spec, status);
    vec![
        crd.short_names(&["acjob"])
            .status_subresource()
            .column("State", "string", ".status.conditions[-1:].type")
            .build(),
    ]
}
