//! The three CRDs.

use serde_json::{Value, json};

use super::{
    INFER_SERVICE, INFER_SERVICE_SET, INSTANCE_SET, MAX_INSTANCES, MAX_PRIORITY, MAX_ROLES,
    MAX_SERVICES, ScalingPolicy, Strategy,
};
use crate::{
    core::Kind,
    crd::{Crd, schema::*},
};

pub fn crds() -> Vec<Value> {
    let set_spec = object(json!({
        "replicas": says(between(0, MAX_SERVICES), "Copies of the service. Absent means 1."),
        "template": service(),
    }));
    let crd = |kind, short, about, spec, counted| {
        Crd::new(kind, about, spec, status())
            .short_names(&[short])
            .status_subresource()
            .column("Phase", "string", ".status.phase")
            .column(counted, "integer", ".status.replicas")
            .column("Ready", "integer", ".status.readyReplicas")
            .column("Updated", "integer", ".status.updatedReplicas")
            .column("Message", "string", ".status.message")
    };
    let scalable = |crd: Crd| {
        crd.scale_subresource(".spec.replicas", ".status.replicas", ".status.labelSelector")
    };
    let about = [
        "Copies of an inference service.",
        "An inference service made of roles, such as prefill, decode and router.",
        "The instances of one role of an inference service.",
    ];
    [
        scalable(crd(
            INFER_SERVICE_SET,
            "iss",
            about[0],
            needs(set_spec, &["template"]),
            "Services",
        )),
        crd(INFER_SERVICE, "is", about[1], service(), "Roles"),
        scalable(crd(INSTANCE_SET, "ist", about[2], role(), "Instances")),
    ]
    .map(Crd::build)
    .into()
}

fn service() -> Value {
    let mut roles = named_list(role());
    roles["minItems"] = json!(1);
    roles["maxItems"] = json!(MAX_ROLES);
    let (parallel, priority) = (Strategy::Parallel.name(), Strategy::Priority.name());
    let mut spec = object(json!({
        "roles": roles,
        "schedulingStrategy": object(json!({
            "type": says(one_of(&[parallel, priority, ""]), "Priority starts roles in the order of their priorities."),
            "gangTimeoutSeconds": says(
                between(0, i32::MAX),
                "How long roles with gangInstances may hold chips while one of them cannot be placed. Absent means 300.",
            ),
        })),
        "rollout": extended(budget(), json!({
            "paused": says(boolean(), "Replaces no more instances."),
            "rollback": says(boolean(), "Returns to the version that served when the unfinished rollout began."),
            "progressDeadlineSeconds": says(
                between(1, i32::MAX),
                "How long the first instance of a new version may take to become ready. Absent means 1800.",
            ),
        })),
    }));
    spec["x-kubernetes-validations"] = json!([{
        "rule": format!(
            "!has(self.schedulingStrategy) || !has(self.schedulingStrategy.type) \
             || self.schedulingStrategy.type != '{priority}' \
             || self.roles.all(r, !has(r.priority) || (r.priority >= 1 && r.priority <= {MAX_PRIORITY}))"
        ),
        "message": format!("roles[].priority must be from 1 to {MAX_PRIORITY}"),
    }]);
    needs(spec, &["roles"])
}

fn role() -> Value {
    let metadata = || object(json!({"labels": map(string()), "annotations": map(string())}));
    let workload = object(json!({
        "apiVersion": one_of(&[&Kind::STATEFUL_SET.api_version()]),
        "kind": one_of(&[Kind::STATEFUL_SET.kind, Kind::DEPLOYMENT.kind]),
    }));
    let mut spec = whole();
    spec["properties"] = json!({
        "replicas": says(between(0, i32::MAX), "Pods in each instance."),
        "selector": open(),
        "template": open(),
    });
    let service = object(json!({"name": dns_label(), "metadata": metadata(), "spec": whole()}));
    let scaling = object(json!({"type": one_of(&[ScalingPolicy::HPA]), "spec": whole()}));
    let role = object(json!({
        "name": dns_label(),
        "replicas": says(between(0, MAX_INSTANCES), "Instances. Absent means the autoscaler's minimum, or else 1."),
        "priority": says(json!({"type": "integer", "format": "int32"}), "Smaller starts first. Absent means 32."),
        "workload": needs(workload, &["apiVersion", "kind"]),
        "metadata": metadata(),
        "spec": says(
            needs(spec, &["replicas", "selector", "template"]),
            "The spec of each instance's StatefulSet or Deployment.",
        ),
        "services": says(named_list(needs(service, &["name", "spec"])), "Services for the role as a whole."),
        "scalingPolicy": says(needs(scaling, &["type"]), "A HorizontalPodAutoscaler of the role's instances."),
        "rollout": says(budget(), "Takes the place of the service's budget."),
        "gangInstances": says(
            between(0, MAX_INSTANCES),
            "Instances that are placed together with those of other roles, or not at all.",
        ),
    }));
    needs(role, &["name", "workload", "spec"])
}

fn budget() -> Value {
    let amount = |about| {
        let mut amount = says(int_or_string(), about);
        amount["pattern"] = json!("^(100|[0-9]{1,2})%$");
        amount["minimum"] = json!(0);
        amount["maximum"] = json!(MAX_INSTANCES);
        amount
    };
    object(json!({
        "maxUnavailable": amount("Instances of a role that a rollout may take away. A percentage rounds down."),
        "maxSurge": amount("Instances that a rollout may add to a role. A percentage rounds up."),
    }))
}

fn status() -> Value {
    let texts = |names: &[&str]| object(names.iter().map(|name| (*name, string())).collect());
    let shared = object(json!({
        "replicas": integer(),
        "readyReplicas": integer(),
        "updatedReplicas": integer(),
        "phase": string(),
        "message": string(),
        "waitingFor": string(),
        "rollout": string(),
        "restarts": integer(),
        "lastFailure": texts(&["at", "instance", "cause", "pod", "node"]),
        "instances": list(texts(&["name", "state", "message"])),
    }));
    let condition = extended(
        texts(&["type", "status", "reason", "message"]),
        json!({"lastTransitionTime": time(), "observedGeneration": integer()}),
    );
    let own = json!({
        "observedGeneration": integer(),
        "conditions": list(condition),
        "roles": list(extended(shared.clone(), json!({"name": string(), "priority": integer()}))),
        "labelSelector": string(),
        "scalingResourceStatus": extended(texts(&["type", "name", "message"]), json!({"ready": boolean()})),
    });
    extended(shared, own)
}

/// An open object that has one manager, which keeps its members out of `managedFields`.
fn whole() -> Value {
    let mut schema = open();
    schema["x-kubernetes-map-type"] = json!("atomic");
    schema
}

/// A list in which no two items share a name.
fn named_list(items: Value) -> Value {
    let mut schema = list(items);
    schema["x-kubernetes-list-type"] = json!("map");
    schema["x-kubernetes-list-map-keys"] = json!(["name"]);
    schema
}

fn dns_label() -> Value {
    json!({"type": "string", "maxLength": 63, "pattern": "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"})
}

fn between(least: i32, most: i32) -> Value {
    json!({"type": "integer", "format": "int32", "minimum": least, "maximum": most})
}

fn needs(mut schema: Value, members: &[&str]) -> Value {
    schema["required"] = json!(members);
    schema
}

fn says(mut schema: Value, description: &str) -> Value {
    schema["description"] = json!(description);
    schema
}

fn extended(mut schema: Value, more: Value) -> Value {
    for (name, member) in more.as_object().into_iter().flatten() {
        schema["properties"][name] = member.clone();
    }
    schema
}
