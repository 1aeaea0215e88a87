//! An API server in memory, with one set called `llm`, and the operator run against it.

use std::{any::Any, collections::BTreeMap, sync::Arc, time::Duration};

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use sirdar_api::{
    core::{Condition, Key, Kind, Timestamp},
    recovery::POD_STATUS,
    serving::{
        INFER_SERVICE, INFER_SERVICE_SET, INSTANCE_SET, InferService, RoleStatus, Status,
        names::label,
    },
};
use sirdar_cluster::Deletion;

use super::merge;
use crate::{
    model::{Service, after},
    plan,
    report::{self, Report},
    set::Set,
    snapshot::{Child, Snapshot},
    write::{Step, Verb, Write},
};

pub const SET: &str = "llm";
pub const SERVICE: &str = "llm-0";

#[derive(Default)]
pub struct Sim {
    /// Each object, as JSON and as the operator reads it.
    objects: BTreeMap<(Kind, String), (Value, Arc<dyn Any + Send + Sync>)>,
    changes: u64,
    pub now: Timestamp,
    pub lost_nodes: BTreeMap<String, Timestamp>,
    /// Pods whose names contain one of these do not become ready.
    pub slow: Vec<&'static str>,
    /// Pods whose names contain one of these find no node.
    pub unplaceable: Vec<&'static str>,
    /// Whether deleted pods stay until they are deleted by force.
    pub pods_linger: bool,
    /// What the operator did to workloads and pods: `+name`, `-name`, or `!name` for a forced deletion.
    log: Vec<String>,
    pub events: Vec<String>,
}

impl Sim {
    /// A cluster in which the set has just been created.
    pub fn new(template: Value) -> Self {
        let mut sim = Self::default();
        sim.create(
            INFER_SERVICE_SET,
            json!({"metadata": {"name": SET}, "spec": {"template": template}}),
        );
        sim
    }

    /// A cluster in which the set has started, with an empty log.
    pub fn running(template: Value) -> Self {
        let mut sim = Self::new(template);
        sim.settle();
        assert!(holds(&sim.set_status(), "Ready"), "{:#?}", sim.set_status());
        sim
    }

    pub fn find(&self, kind: Kind, name: &str) -> Option<&Value> {
        self.objects.get(&(kind, name.to_owned())).map(|(json, _)| json)
    }

    #[track_caller]
    pub fn get(&self, kind: Kind, name: &str) -> &Value {
        self.find(kind, name)
            .unwrap_or_else(|| panic!("no {kind} {name} among {:?}", self.names(kind)))
    }

    pub fn list(&self, wanted: Kind) -> impl Iterator<Item = &Value> {
        self.objects.iter().filter(move |((kind, _), _)| *kind == wanted).map(|(_, (json, _))| json)
    }

    pub fn names(&self, kind: Kind) -> Vec<&str> {
        self.list(kind).map(name).collect()
    }

    pub fn workloads(&self) -> impl Iterator<Item = &Value> {
        self.list(Kind::STATEFUL_SET).chain(self.list(Kind::DEPLOYMENT))
    }

    /// The image of each of a role's workloads.
    pub fn images(&self, role: &str) -> Vec<&str> {
        self.workloads()
            .filter(|it| role_of(it) == role)
            .map(|it| image_of(&it["spec"]["template"]))
            .collect()
    }

    pub fn create(&mut self, kind: Kind, mut object: Value) {
        assert!(self.find(kind, name(&object)).is_none(), "{kind} {} exists", name(&object));
        let uid = format!("uid-{}", self.changes);
        let metadata = json!({"namespace": "default", "uid": uid, "generation": 1, "creationTimestamp": self.now});
        merge(&mut object["metadata"], &metadata);
        self.store(kind, object);
    }

    pub fn patch(&mut self, kind: Kind, name: &str, patch: &Value) {
        let Some(old) = self.find(kind, name) else { return };
        let mut new = old.clone();
        merge(&mut new, patch);
        let is_annotated = new["metadata"]["annotations"] != old["metadata"]["annotations"];
        if new["spec"] != old["spec"] || (kind == Kind::DEPLOYMENT && is_annotated) {
            new["metadata"]["generation"] =
                json!(old["metadata"]["generation"].as_i64().unwrap() + 1);
        }
        if new != *old {
            self.store(kind, new);
        }
    }

    pub fn remove(&mut self, kind: Kind, name: &str) {
        self.changes += u64::from(self.objects.remove(&(kind, name.to_owned())).is_some());
    }

    fn store(&mut self, kind: Kind, json: Value) {
        fn read<T: DeserializeOwned + Send + Sync + 'static>(
            json: &Value,
        ) -> Arc<dyn Any + Send + Sync> {
            Arc::new(T::deserialize(json).unwrap())
        }
        let typed = match kind {
            INFER_SERVICE_SET => read::<sirdar_api::serving::InferServiceSet>(&json),
            INFER_SERVICE => read::<InferService>(&json),
            INSTANCE_SET => read::<sirdar_api::serving::InstanceSet>(&json),
            Kind::POD => read::<sirdar_api::core::Pod>(&json),
            _ => Arc::new(Child::read(kind, &json).unwrap()),
        };
        self.changes += 1;
        self.objects.insert((kind, name(&json).to_owned()), (json, typed));
    }

    pub fn template(&self) -> &Value {
        &self.get(INFER_SERVICE_SET, SET)["spec"]["template"]
    }

    /// Changes the set's spec by a merge patch.
    pub fn edit_set(&mut self, changes: Value) {
        self.patch(INFER_SERVICE_SET, SET, &json!({"spec": changes}));
    }

    pub fn edit_rollout(&mut self, changes: Value) {
        self.edit_set(json!({"template": {"rollout": changes}}));
    }

    /// Changes a role by a merge patch.
    pub fn edit(&mut self, role: &str, changes: Value) {
        let mut roles = self.template()["roles"].as_array().unwrap().clone();
        merge(roles.iter_mut().find(|it| it["name"] == role).unwrap(), &changes);
        self.edit_set(json!({"template": {"roles": roles}}));
    }

    pub fn mark(&mut self, pod: &str, cause: &str) {
        self.get(Kind::POD, pod);
        self.patch(
            Kind::POD,
            pod,
            &json!({"metadata": {"annotations": {POD_STATUS: format!("Unhealthy-{cause}")}}}),
        );
    }

    pub fn set_status(&self) -> Status {
        self.status(INFER_SERVICE_SET, SET)
    }

    pub fn service_status(&self) -> Status {
        self.status(INFER_SERVICE, SERVICE)
    }

    pub fn role_status(&self, role: &str) -> RoleStatus {
        self.service_status().roles.into_iter().find(|it| it.name == role).unwrap()
    }

    pub fn status(&self, kind: Kind, name: &str) -> Status {
        serde_json::from_value(self.get(kind, name)["status"].clone()).unwrap_or_default()
    }

    fn typed<T: Send + Sync + 'static>(&self) -> impl Iterator<Item = (Kind, &Value, Arc<T>)> {
        self.objects.iter().filter_map(|((kind, _), (json, typed))| {
            Some((*kind, json, typed.clone().downcast().ok()?))
        })
    }

    fn of_service<T: Send + Sync + 'static>(&self, service: &str) -> Vec<(Kind, Arc<T>)> {
        let own = self
            .typed()
            .filter(|(_, json, _)| json["metadata"]["labels"][label::SERVICE] == service);
        own.map(|(kind, _, typed)| (kind, typed)).collect()
    }

    pub fn snapshot(&self, service: &str) -> Snapshot {
        Snapshot {
            key: Key::new("default", service),
            now: self.now,
            service: self
                .typed()
                .find(|(_, json, _)| name(json) == service)
                .map(|(_, _, typed)| typed),
            instance_sets: self.of_service(service).into_iter().map(|(_, typed)| typed).collect(),
            pods: self.of_service(service).into_iter().map(|(_, typed)| typed).collect(),
            children: self.of_service(service),
            lost_nodes: self.lost_nodes.clone(),
            node_lost_after: Duration::from_secs(60),
            has_pod_groups: true,
            ..Snapshot::default()
        }
    }

    /// The operator's next steps for the set. It reports once it has none.
    pub fn plan_set(&mut self) -> Vec<Step> {
        let set = self.typed().next().unwrap().2;
        let services = self
            .typed::<InferService>()
            .filter(|(_, _, it)| it.metadata.labels.contains_key(label::SET));
        let set = Set {
            set,
            services: services.map(|(_, _, it)| (it, false)).collect(),
            has_pod_groups: true,
        };
        let steps = set.plan();
        self.publish(set.report(&[], self.now).filter(|_| steps.is_empty()));
        steps
    }

    /// The same for a service.
    pub fn plan_service(&mut self, service: &str) -> Vec<Step> {
        let snapshot = self.snapshot(service);
        let service = Service::read(&snapshot);
        let steps = plan::plan(&service).steps;
        if steps.is_empty() {
            self.publish(report::service(&service, &[]));
        }
        steps
    }

    fn publish(&mut self, reports: impl IntoIterator<Item = Report>) {
        for Report { kind, name, status, .. } in reports {
            let old = self.status(kind, &name);
            if old != status {
                let events = report::events(&old, &status);
                self.events.extend(
                    events.iter().map(|(_, reason, message)| format!("{name} {reason}: {message}")),
                );
                self.patch(
                    kind,
                    &name,
                    &json!({"status": crate::write::overwrite(&json!(old), json!(status))}),
                );
            }
        }
    }

    pub fn write(&mut self, Write { kind, name, verb }: &Write) {
        let sign = match verb {
            Verb::Create(object) => {
                self.create(*kind, object.clone());
                "+"
            }
            Verb::Delete { uid, how }
                if self.find(*kind, name).is_some_and(|it| it["metadata"]["uid"] == *uid) =>
            {
                self.remove(*kind, name);
                if *how == Deletion::Now { "!" } else { "-" }
            }
            Verb::Patch(patch) => return self.patch(*kind, name, patch),
            Verb::Warn { reason, message, .. } => {
                return self.events.push(format!("{name} {reason}: {message}"));
            }
            _ => return,
        };
        if [Kind::STATEFUL_SET, Kind::DEPLOYMENT, Kind::POD].contains(kind) {
            self.log.push(format!("{sign}{}", name.strip_prefix("llm-0-").unwrap_or(name)));
        }
    }

    /// Runs the operator and Kubernetes until nothing changes, and returns the log since the last call.
    pub fn settle(&mut self) -> String {
        self.settle_with(&mut |sim, write| sim.write(write))
    }

    pub fn settle_with(&mut self, write: &mut dyn FnMut(&mut Self, &Write)) -> String {
        for _ in 0..500 {
            let before = self.changes;
            self.operate(write);
            self.run_kubernetes();
            if self.changes == before {
                return std::mem::take(&mut self.log).join(" ");
            }
        }
        panic!("it does not settle: {:?}", &self.log[self.log.len().saturating_sub(20)..]);
    }

    /// Runs the operator alone until it has nothing to do.
    pub fn operate(&mut self, write: &mut dyn FnMut(&mut Self, &Write)) {
        self.plan_set().iter().flat_map(|step| &step.writes).for_each(|it| write(self, it));
        for service in self.names(INFER_SERVICE).into_iter().map(str::to_owned).collect::<Vec<_>>()
        {
            for round in 0.. {
                let steps = self.plan_service(&service);
                assert!(round < 10, "the operator does not come to rest: {steps:#?}");
                if steps.is_empty() {
                    break;
                }
                steps.iter().flat_map(|step| &step.writes).for_each(|it| write(self, it));
            }
        }
    }

    /// In how many seconds the operator would wake by itself.
    pub fn next_wake(&self) -> Option<i64> {
        let deadline = plan::next_deadline(&Service::read(&self.snapshot(SERVICE)))?;
        Some(deadline.as_second() - self.now.as_second())
    }

    /// Lets time pass, and settles.
    pub fn wait(&mut self, seconds: i64) -> String {
        self.now = after(self.now, seconds);
        self.settle()
    }

    #[track_caller]
    pub fn assert_event(&self, part: &str) {
        assert!(
            self.events.iter().any(|event| event.contains(part)),
            "no {part:?} in {:#?}",
            self.events
        );
    }
}

pub fn holds(status: &Status, condition: &str) -> bool {
    Condition::find(&status.conditions, condition).is_some_and(Condition::is_true)
}

pub fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

pub fn role_of(object: &Value) -> &str {
    object["metadata"]["labels"][label::ROLE].as_str().unwrap()
}

/// Of a pod or a pod template.
pub fn image_of(pod: &Value) -> &str {
    pod["spec"]["containers"][0]["image"].as_str().unwrap()
}
