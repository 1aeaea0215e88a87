//! A pod being made from its template.

use serde_json::{Map, Value, json};
use sirdar_api::{
    assignment::RANK,
    core::Kind,
    group::{GROUP_NAME, SCHEDULER_NAMES, TASK_SPEC},
    recovery::hot_switch,
};

use crate::{
    job::{Dialect, Job, PodContext, Role},
    plan::NewPod,
};

/// The JSON of a pod. Whatever is not edited stays as the user wrote it.
#[derive(Clone, Debug)]
pub struct Draft(Value);

/// The JSON of one of its containers.
pub struct ContainerDraft<'a>(&'a mut Value);

impl Draft {
    /// What all pods of a role share.
    pub fn of_role(job: &Job, role: &Role) -> Self {
        let mut pod = Self(role.raw.value());
        let metadata = object(member(&mut pod.0, "metadata"));
        metadata.retain(|key, _| matches!(key.as_str(), "labels" | "annotations" | "finalizers"));
        metadata.insert("ownerReferences".into(), json!([job.meta.as_controller(job.kind)]));
        *member(&mut pod.0, "apiVersion") = Kind::POD.api_version().into();
        *member(&mut pod.0, "kind") = Kind::POD.kind.into();
        pod.annotate(GROUP_NAME, job.group_name());
        pod.annotate(TASK_SPEC, &role.name);
        pod.default_spec("schedulerName", job.scheduler);
        pod.default_spec("schedulerName", SCHEDULER_NAMES[0]);
        pod
    }

    /// One pod of the role.
    pub fn for_seat(&self, dialect: &dyn Dialect, new: &NewPod, context: &PodContext) -> Value {
        let mut pod = self.clone();
        *member(member(&mut pod.0, "metadata"), "name") = new.name.as_str().into();
        pod.annotate(RANK, new.rank);
        if let Some(source) = new.source {
            pod.annotate(hot_switch::IN_FLOW, true);
            pod.annotate(hot_switch::POD_TYPE, hot_switch::BACKUP);
            pod.annotate(hot_switch::SOURCE_NAME, source);
        }
        dialect.dress(&mut pod, new.role, new.index, context);
        pod.0
    }

    pub fn label(&mut self, key: &str, value: impl ToString) {
        *member(member(member(&mut self.0, "metadata"), "labels"), key) = value.to_string().into();
    }

    pub fn annotate(&mut self, key: &str, value: impl ToString) {
        *member(member(member(&mut self.0, "metadata"), "annotations"), key) =
            value.to_string().into();
    }

    pub fn set_spec(&mut self, field: &str, value: &str) {
        *self.spec(field) = value.into();
    }

    /// Sets a field of the spec that is absent or empty, unless `value` is empty too.
    pub fn default_spec(&mut self, field: &str, value: &str) {
        if !value.is_empty() && self.0["spec"][field].as_str().is_none_or(str::is_empty) {
            self.set_spec(field, value);
        }
    }

    pub fn add_volume(&mut self, volume: Value) {
        list(self.spec("volumes")).push(volume);
    }

    pub fn containers(&mut self) -> impl Iterator<Item = ContainerDraft<'_>> {
        list(self.spec("containers")).iter_mut().map(ContainerDraft)
    }

    /// Init containers too.
    pub fn all_containers(&mut self) -> impl Iterator<Item = ContainerDraft<'_>> {
        (object(member(&mut self.0, "spec")).iter_mut())
            .filter(|(field, _)| matches!(field.as_str(), "containers" | "initContainers"))
            .flat_map(|(_, containers)| list(containers).iter_mut().map(ContainerDraft))
    }

    fn spec(&mut self, field: &str) -> &mut Value {
        member(member(&mut self.0, "spec"), field)
    }
}

impl ContainerDraft<'_> {
    pub fn is_named(&self, name: &str) -> bool {
        self.0["name"] == name
    }

    /// The literal value of a variable.
    pub fn env(&self, name: &str) -> Option<&str> {
        self.0["env"].as_array()?.iter().rfind(|variable| variable["name"] == name)?["value"]
            .as_str()
    }

    /// Sets a variable to this very text: the kubelet would otherwise expand any `$(NAME)` in it.
    pub fn set_env(&mut self, name: &str, value: impl ToString) {
        self.put_env(name, json!({"name": name, "value": value.to_string().replace('$', "$$")}));
    }

    /// Sets a variable from a field of the pod, such as `status.podIP`.
    pub fn set_env_from_field(&mut self, name: &str, path: &str) {
        self.set_env_from(name, json!({"fieldRef": {"fieldPath": path}}));
    }

    pub fn set_env_from(&mut self, name: &str, source: Value) {
        self.put_env(name, json!({"name": name, "valueFrom": source}));
    }

    /// Adds to one of the container's lists, such as `ports`.
    pub fn push(&mut self, field: &str, item: Value) {
        list(member(self.0, field)).push(item);
    }

    /// Takes the place of the template's own variable, so that those after it can still refer to it.
    fn put_env(&mut self, name: &str, variable: Value) {
        let env = list(member(self.0, "env"));
        match env.iter_mut().rfind(|earlier| earlier["name"] == name) {
            Some(earlier) => *earlier = variable,
            None => env.push(variable),
        }
    }
}

fn member<'a>(parent: &'a mut Value, key: &str) -> &'a mut Value {
    object(parent).entry(key).or_insert(Value::Null)
}

fn object(value: &mut Value) -> &mut Map<String, Value> {
    if !value.is_object() {
        *value = Map::new().into();
    }
    value.as_object_mut().expect("it was just made an object")
}

fn list(value: &mut Value) -> &mut Vec<Value> {
    if !value.is_array() {
        *value = Value::Array(Vec::new());
    }
    value.as_array_mut().expect("it was just made a list")
}
