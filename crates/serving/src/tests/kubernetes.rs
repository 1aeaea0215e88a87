//! One round of Kubernetes' controllers, a scheduler and the kubelets, each lagging the one before.

use std::collections::HashSet;

use serde_json::{Value, json};
use sirdar_api::{
    core::Kind,
    group::{GROUP_NAME, POD_GROUP},
    serving::{INFER_SERVICE, INFER_SERVICE_SET, INSTANCE_SET},
};

use super::sim::{Sim, image_of, name};
use crate::{model::after, snapshot::CHILD_KINDS};

impl Sim {
    pub fn run_kubernetes(&mut self) {
        self.run_workload_controllers();
        self.run_kubelets();
        self.collect_garbage();
    }

    /// As `kubectl delete pod`.
    pub fn delete_pod(&mut self, pod: &str) {
        if self.get(Kind::POD, pod)["metadata"]["deletionTimestamp"].is_null() {
            let metadata =
                json!({"deletionTimestamp": after(self.now, 30), "deletionGracePeriodSeconds": 30});
            self.patch(Kind::POD, pod, &json!({"metadata": metadata}));
        }
    }

    fn copies(&self, kind: Kind) -> Vec<Value> {
        self.list(kind).cloned().collect()
    }

    fn run_workload_controllers(&mut self) {
        for kind in [Kind::STATEFUL_SET, Kind::DEPLOYMENT] {
            for workload in self.copies(kind) {
                let template = &workload["spec"]["template"];
                let mut owner = workload.clone();
                if kind == Kind::DEPLOYMENT {
                    let set = format!(
                        "{}-{}",
                        name(&workload),
                        workload["metadata"]["uid"].as_str().unwrap()
                    );
                    if self.find(Kind::REPLICA_SET, &set).is_none() {
                        self.create(
                            Kind::REPLICA_SET,
                            child(&workload, &set, json!({"metadata": template["metadata"]})),
                        );
                    }
                    owner = self.get(Kind::REPLICA_SET, &set).clone();
                }
                let (wanted, mut ready) = (workload["spec"]["replicas"].as_u64().unwrap(), 0);
                for pod in (0..wanted).map(|ordinal| format!("{}-{ordinal}", name(&owner))) {
                    match self.find(Kind::POD, &pod) {
                        Some(pod) => {
                            ready += u64::from(
                                owner_of(pod) == &owner["metadata"]["uid"] && is_running(pod),
                            )
                        }
                        None => self.create(Kind::POD, child(&owner, &pod, template.clone())),
                    }
                }
                let available = if ready == wanted { "True" } else { "False" };
                let status = json!({
                    "observedGeneration": workload["metadata"]["generation"],
                    "updatedReplicas": wanted,
                    "readyReplicas": ready,
                    "availableReplicas": ready,
                    "conditions": [{"type": "Available", "status": available}, {"type": "Progressing", "status": "True"}],
                });
                if workload["status"] != status {
                    self.patch(kind, name(&workload), &json!({"status": status}));
                }
            }
        }
    }

    fn run_kubelets(&mut self) {
        let pods = self.copies(Kind::POD);
        let is_among =
            |parts: &[&str], pod: &Value| parts.iter().any(|part| name(pod).contains(part));
        for pod in &pods {
            if !pod["metadata"]["deletionTimestamp"].is_null() {
                if !self.pods_linger {
                    self.remove(Kind::POD, name(pod));
                }
            } else if pod["spec"]["nodeName"].is_null() {
                let group = &pod["metadata"]["annotations"][GROUP_NAME];
                let has_room = |it: &&Value| {
                    !it["spec"]["nodeName"].is_null() || !is_among(&self.unplaceable, it)
                };
                let mates = pods
                    .iter()
                    .filter(|it| it["metadata"]["annotations"][GROUP_NAME] == *group)
                    .filter(has_room);
                let minimum = group
                    .as_str()
                    .map_or(Some(1), |it| self.find(POD_GROUP, it)?["spec"]["minMember"].as_u64());
                let patch = if has_room(&pod)
                    && minimum.is_some_and(|minimum| mates.count() as u64 >= minimum)
                {
                    json!({"spec": {"nodeName": format!("node-of-{}", name(pod))}, "status": null})
                } else {
                    json!({"status": {"conditions": [{"type": "PodScheduled", "status": "False", "message": "no chips"}]}})
                };
                self.patch(Kind::POD, name(pod), &patch);
            } else if !is_running(pod) && image_of(pod) != "bad" && !is_among(&self.slow, pod) {
                self.patch(Kind::POD, name(pod), &json!({"status": {"phase": "Running"}}));
            }
        }
    }

    fn collect_garbage(&mut self) {
        let kinds = || {
            CHILD_KINDS.into_iter().chain([
                INFER_SERVICE_SET,
                INFER_SERVICE,
                INSTANCE_SET,
                Kind::POD,
            ])
        };
        let objects = || kinds().flat_map(|kind| self.list(kind).map(move |object| (kind, object)));
        let uids: HashSet<_> =
            objects().map(|(_, object)| object["metadata"]["uid"].as_str()).collect();
        let garbage: Vec<_> = objects()
            .filter(|(_, object)| {
                !owner_of(object).is_null() && !uids.contains(&owner_of(object).as_str())
            })
            .map(|(kind, object)| (kind, name(object).to_owned()))
            .collect();
        for (kind, name) in garbage {
            if kind == Kind::POD { self.delete_pod(&name) } else { self.remove(kind, &name) }
        }
    }
}

fn child(owner: &Value, name: &str, mut object: Value) -> Value {
    object["metadata"]["name"] = json!(name);
    object["metadata"]["ownerReferences"] =
        json!([{"uid": owner["metadata"]["uid"], "controller": true}]);
    object
}

fn owner_of(object: &Value) -> &Value {
    &object["metadata"]["ownerReferences"][0]["uid"]
}

fn is_running(pod: &Value) -> bool {
    pod["status"]["phase"] == "Running"
}
