//! A cluster in memory, in which plans are carried out until nothing is left to do.

mod adoption;
mod ascend;
mod chaos;
mod volcano;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde_json::{Value, json};
use sirdar_api::{
    ascend_job::AscendJob,
    core::{Pod, Timestamp},
    recovery::Record,
    volcano_job::VolcanoJob,
};

use crate::{
    draft::Draft,
    job::{Manifest, PodContext},
    plan::{Member, Presence, Report, Scene, Standing, plan},
};

struct World {
    job: Value,
    /// By name without the job's.
    pods: BTreeMap<String, Value>,
    record: Record,
    now: Timestamp,
    wake: Option<Timestamp>,
    created: u32,
    inherited: bool,
}

fn template(chips: u32) -> Value {
    let limits = if chips > 0 { json!({"huawei.com/Ascend910": chips}) } else { json!({}) };
    json!({"spec": {"containers": [{"name": "ascend", "image": "train", "resources": {"limits": limits}}]}})
}

/// Applies a JSON merge patch.
fn merged(target: Value, patch: &Value) -> Value {
    let Value::Object(patch) = patch else { return patch.clone() };
    let mut members = target.as_object().cloned().unwrap_or_default();
    for (key, value) in patch {
        let old = members.remove(key).unwrap_or_default();
        if !value.is_null() {
            members.insert(key.clone(), merged(old, value));
        }
    }
    members.into()
}

impl World {
    fn new(job: Value) -> Self {
        let job = merged(job, &json!({"metadata": {"name": "j", "namespace": "ns", "uid": "U"}}));
        let now = Timestamp::from_second(1_800_000_000).unwrap();
        let mut world = Self {
            job,
            pods: BTreeMap::new(),
            record: Record::default(),
            now,
            wake: None,
            created: 0,
            inherited: false,
        };
        world.settle();
        world
    }

    fn running(job: Value) -> Self {
        let mut world = Self::new(job);
        world.run_all();
        world
    }

    fn manifest(&self) -> Box<dyn Manifest> {
        match self.job["kind"].as_str() {
            Some("Job") => {
                Box::new(serde_json::from_str::<VolcanoJob>(&self.job.to_string()).unwrap())
            }
            _ => Box::new(serde_json::from_str::<AscendJob>(&self.job.to_string()).unwrap()),
        }
    }

    fn typed_pods(&self) -> Vec<Pod> {
        self.pods.values().map(|pod| serde_json::from_value(pod.clone()).unwrap()).collect()
    }

    /// Plans once, and makes the first `writes` of the plan's writes: any fewer than all is a crash.
    fn turn(&mut self, writes: usize) -> bool {
        let manifest = self.manifest();
        let before = (self.job.clone(), self.pods.clone(), self.record.clone());
        let report = match manifest.read() {
            _ if manifest.aftermath().is_some() => None,
            Err(invalid) => Some(Report::over(invalid.into())),
            Ok(dialect) => {
                let members = self.typed_pods().into_iter().map(|pod| {
                    let presence = if pod.metadata.is_terminating() {
                        Presence::Leaving
                    } else {
                        Presence::Live
                    };
                    Member { pod: Arc::new(pod), presence }
                });
                let members: Vec<_> = members.collect();
                let scene = Scene {
                    members: &members,
                    admitted: true,
                    gang_is_broken: false,
                    inherited: self.inherited,
                    now: self.now,
                };
                let plan = plan(&*dialect, &scene, &self.record);
                let mut left = 0..writes;
                let short = |name: &str| name["j-".len()..].to_owned();
                if left.next().is_some() {
                    self.record = serde_json::from_value(json!(plan.record)).unwrap();
                }
                for ((pod, _), _) in plan.delete.iter().zip(&mut left) {
                    self.pods.remove(&short(&pod.metadata.name));
                }
                for ((pod, marks), _) in plan.annotate.iter().zip(&mut left) {
                    self.edit(
                        &short(&pod.metadata.name),
                        json!({"metadata": {"annotations": marks}}),
                    );
                }
                let (restarts, retries) = (plan.report.restarts, plan.report.retries);
                let context = PodContext {
                    service_ip: Some("10.96.0.9".into()),
                    tracker_ip: None,
                    restarts,
                    retries,
                };
                for (new, _) in plan.create.iter().zip(&mut left) {
                    let draft = Draft::of_role(dialect.job(), new.role);
                    let mut pod = draft.for_seat(&*dialect, new, &context);
                    self.created += 1;
                    pod["metadata"]["uid"] = format!("{:012}", self.created).into();
                    pod["metadata"]["creationTimestamp"] = json!(self.now);
                    assert!(
                        self.pods.insert(short(&new.name), pod).is_none(),
                        "{} exists",
                        new.name
                    );
                }
                assert!(
                    !matches!(plan.report.standing, Standing::Over(_)) || plan.create.is_empty()
                );
                self.wake = plan.wake;
                left.next().map(|_| plan.report)
            }
        };
        if let Some(patch) = report.and_then(|report| manifest.status(&report, self.now)) {
            self.job = merged(self.job.take(), &json!({"status": patch["status"]}));
        }
        before != (self.job.clone(), self.pods.clone(), self.record.clone())
    }

    fn settle(&mut self) {
        assert!((0..10).any(|_| !self.turn(usize::MAX)), "the plan never comes to rest");
    }

    fn edit(&mut self, pod: &str, patch: Value) {
        let pod = self.pods.get_mut(pod).unwrap_or_else(|| panic!("there is no pod {pod}"));
        *pod = merged(pod.take(), &patch);
    }

    fn change(&mut self, pod: &str, patch: Value) {
        self.edit(pod, patch);
        self.settle();
    }

    fn run_all(&mut self) {
        for pod in self.pods.values_mut().filter(|pod| pod["status"].is_null()) {
            (pod["status"], pod["spec"]["nodeName"]) = (json!({"phase": "Running"}), json!("n"));
        }
        self.settle();
    }

    fn exit(&mut self, pod: &str, code: i32) {
        self.change(pod, exited(code));
    }

    fn delete(&mut self, pod: &str) {
        self.pods.remove(pod).unwrap();
        self.settle();
    }

    /// Lets time pass. Nothing happens unless the last plan asked to be woken by then.
    fn wait(&mut self, seconds: u64) {
        self.now += Duration::from_secs(seconds);
        if self.wake.is_some_and(|wake| wake <= self.now) {
            self.settle();
        }
    }

    /// The state of an AscendJob or the phase of a Volcano Job, and its message.
    fn status(&self) -> (&str, &str) {
        let status = &self.job["status"];
        let last = status["conditions"].as_array().and_then(|all| all.last()).unwrap();
        let (state, message) = match status["state"].is_null() {
            true => (&last["type"], &last["message"]),
            false => (&status["state"]["phase"], &status["state"]["message"]),
        };
        (state.as_str().unwrap(), message.as_str().unwrap())
    }

    fn state(&self) -> &str {
        self.status().0
    }

    /// The pods made since the job had made `earlier` ones.
    fn newer_than(&self, earlier: u32) -> Vec<&str> {
        let is_new = |pod: &Value| {
            pod["metadata"]["uid"].as_str().unwrap().parse::<u32>().unwrap() > earlier
        };
        self.pods.iter().filter(|(_, pod)| is_new(pod)).map(|(name, _)| name.as_str()).collect()
    }

    /// Checks `NAME=value` words against a pod's variables. A reference counts by its path, and `NAME=` is absence.
    #[track_caller]
    fn assert_env(&self, pod: &str, wanted: &str) {
        let env =
            self.pods[pod]["spec"]["containers"][0]["env"].as_array().cloned().unwrap_or_default();
        for (name, value) in wanted.split_whitespace().filter_map(|word| word.split_once('=')) {
            let found = env.iter().filter(|variable| variable["name"] == name);
            let paths =
                ["/value", "/valueFrom/fieldRef/fieldPath", "/valueFrom/configMapKeyRef/name"];
            let found: Vec<_> = found
                .filter_map(|it| paths.iter().find_map(|path| it.pointer(path)?.as_str()))
                .collect();
            assert_eq!(found.join(" and "), value, "{name} of {pod}");
        }
    }
}

fn exited(code: i32) -> Value {
    let container = json!({"name": "ascend", "state": {"terminated": {"exitCode": code}}});
    json!({"status": {"phase": if code == 0 { "Succeeded" } else { "Failed" }, "containerStatuses": [container]}})
}
