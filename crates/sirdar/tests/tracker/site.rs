//! A cluster that has only the PodGroup CRD and a tracker, in which the test plays every other part.

use std::{net::SocketAddr, ops::Deref};

use serde_json::{Value, json};
use sirdar_api::{
    assignment::{Devices, RANK},
    group::{self, POD_GROUP},
    rank_table,
    report::{self, ChipKind, Chips, CodeState, DeviceReport, FaultEntry, FaultKind},
};
use sirdar_npu::{FaultLevel, PhysicalId};
use sirdar_testkit::{Daemon, Kind, Rig, Scope, eventually};

pub const BIN: &str = env!("CARGO_BIN_EXE_sirdar");
pub const DEVICES: &str = Devices::key(ChipKind::Ascend910);

pub struct Site {
    pub tracker: Daemon,
    pub grpc: SocketAddr,
    pub rig: Rig,
}

/// A job, which exists only as the owner of its PodGroup and its pods.
#[derive(Clone)]
pub struct Job {
    pub namespace: String,
    pub name: String,
    pub id: String,
}

impl Site {
    pub async fn start(args: &[&str]) -> Self {
        let rig = Rig::bare().sirdar(BIN).without_crds().start().await;
        let crd =
            group::crds().into_iter().find(|crd| crd["spec"]["names"]["kind"] == POD_GROUP.kind);
        rig.create(Kind::CRD, crd.unwrap()).await;
        let is_served =
            async || rig.cluster().list_as::<Value>(POD_GROUP, &Scope::all()).await.ok();
        eventually("PodGroups to be served", is_served).await;
        rig.namespace(report::SYSTEM_NAMESPACE).await;
        let mut tracker = rig.control(&[&["--only", "tracker"], args].concat()).await;
        Self { grpc: grpc_address(&mut tracker).await, tracker, rig }
    }

    /// `kill -9`, and then a new tracker.
    pub async fn restart(&mut self) {
        self.tracker.restart();
        self.grpc = grpc_address(&mut self.tracker).await;
    }

    /// Creates a Ready node whose two chips are healthy.
    pub async fn add_node(&self, number: u32) {
        let annotations = json!({
            "product-serial-number": format!("SN{number}"),
            "baseDeviceInfos": r#"{"Ascend910-0":{},"Ascend910-1":{}}"#,
        });
        let status = json!({
            "conditions": [{"type": "Ready", "status": "True"}],
            "addresses": [{"type": "InternalIP", "address": format!("10.0.0.{number}")}],
        });
        let metadata = json!({"name": format!("n{number}"), "annotations": annotations});
        self.create(Kind::NODE, json!({"metadata": metadata, "status": status})).await;
        self.write_report(number, &report_with(None)).await;
    }

    pub async fn write_report(&self, node: u32, report: &str) {
        let name = format!("{}n{node}", report::DEVICE_PREFIX);
        let metadata = json!({"namespace": report::DEVICE_NAMESPACE, "name": name, "labels": {report::LABEL: "true"}});
        let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {DeviceReport::KEY: report}});
        self.try_apply(&map).await.unwrap();
    }

    pub async fn add_group(&self, job: &Job, minimum: u32, mut labels: Value) {
        labels["framework"] = "pytorch".into();
        let metadata = json!({"namespace": job.namespace, "name": job.id, "labels": labels, "ownerReferences": job.owner()});
        self.create(POD_GROUP, json!({"metadata": metadata, "spec": {"minMember": minimum}})).await;
    }

    /// Creates a pod and has it run, with this address.
    pub async fn run_pod_at(&self, pod: Value, address: &str) {
        let pod = self.create(Kind::POD, pod).await;
        let name =
            format!("{}/{}", text(&pod["metadata"]["namespace"]), text(&pod["metadata"]["name"]));
        self.patch_status(Kind::POD, name, json!({"phase": "Running", "podIP": address})).await;
    }

    pub async fn run_pod(&self, pod: Value) {
        self.run_pod_at(pod, "10.244.0.1").await;
    }

    /// Creates a job with a pod on each of the first nodes, and waits for its complete summary.
    pub async fn run_job(&self, job: &Job, pods: u32, labels: Value) -> Value {
        self.add_group(job, pods, labels).await;
        for rank in 0..pods {
            self.run_pod(job.pod(rank)).await;
        }
        self.summary(job, |data| data["job_id"] == *job.id && data["job_status"] == "running").await
    }

    pub async fn delete_job(&self, job: &Job, pods: u32) {
        self.delete(POD_GROUP, job.group()).await;
        for rank in 0..pods {
            self.delete_now(Kind::POD, job.pod_name(rank)).await;
        }
    }

    /// Waits until the data of a job's summary is so, and returns the ConfigMap.
    pub async fn summary(&self, job: &Job, holds: impl Fn(&Value) -> bool) -> Value {
        self.wait_for(Kind::CONFIG_MAP, job.summary(), |map| holds(&map["data"])).await
    }

    /// Waits for an Event with this reason, and returns its message.
    pub async fn event(&self, reason: &str) -> String {
        let events = self
            .wait_for_all(Kind::EVENT, Scope::all().field("reason", reason), |all| !all.is_empty())
            .await;
        text(&events[0]["message"]).to_owned()
    }

    /// Returns once the tracker has dealt with all earlier changes to pods and PodGroups: a new job has gone through it.
    pub async fn settle(&self) {
        let name = format!("probe-{:016x}", fastrand::u64(..));
        self.run_job(&Job::new("probes", &name), 1, json!({})).await;
    }
}

impl Deref for Site {
    type Target = Rig;

    fn deref(&self) -> &Rig {
        &self.rig
    }
}

impl Job {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into(), id: format!("uid-of-{name}") }
    }

    pub fn group(&self) -> String {
        format!("{}/{}", self.namespace, self.id)
    }

    pub fn summary(&self) -> String {
        format!("{}/job-summary-{}", self.namespace, self.name)
    }

    pub fn pod_name(&self, rank: u32) -> String {
        format!("{}/{}-{rank}", self.namespace, self.id)
    }

    /// The pod of this rank, on both chips of the node with that number.
    pub fn pod(&self, rank: u32) -> Value {
        self.pod_on(&format!("{}-{rank}", self.id), rank, rank)
    }

    pub fn pod_on(&self, name: &str, rank: u32, node: u32) -> Value {
        let annotations = json!({RANK: rank.to_string(), DEVICES: devices(node, 2, "192.168.0.1")});
        let container = json!({"name": "ascend", "image": "train", "resources": {"limits": {ChipKind::Ascend910.resource(): 2}}});
        json!({
            "metadata": {"namespace": self.namespace, "name": name, "annotations": annotations, "ownerReferences": self.owner()},
            "spec": {"nodeName": format!("n{node}"), "containers": [container]},
        })
    }

    fn owner(&self) -> Value {
        json!([{"apiVersion": "batch.volcano.sh/v1alpha1", "kind": "Job", "name": self.name, "uid": self.id, "controller": true}])
    }
}

pub async fn grpc_address(tracker: &mut Daemon) -> SocketAddr {
    let line = tracker.wait_for_log("serving gRPC on").await;
    line.rsplit(' ').next().unwrap().parse().unwrap()
}

/// A device annotation.
pub fn devices(node: u32, chips: u32, address: &str) -> String {
    let devices: Vec<_> =
        (0..chips).map(|id| json!({"device_id": id.to_string(), "device_ip": address})).collect();
    json!({"host_ip": format!("10.0.0.{node}"), "devices": devices}).to_string()
}

/// The report of a node whose chip 0 is healthy, and whose chip 1 has a fault of this level.
pub fn report_with(level: Option<FaultLevel>) -> String {
    let (chip, mut chips) =
        (PhysicalId(1), Chips { free: [PhysicalId(0)].into(), ..Chips::default() });
    if let Some(level) = level {
        let codes = [("80E01801".to_owned(), CodeState::new(1, level))].into();
        chips.faults.push(FaultEntry { chip, kind: FaultKind::Chip, level, codes });
    }
    if level.is_some_and(FaultLevel::is_unhealthy) {
        &mut chips.unhealthy
    } else {
        &mut chips.free
    }
    .insert(chip);
    DeviceReport::new(ChipKind::Ascend910, &chips, 1).to_json()
}

/// The node of each rank in a summary's table, if that is complete.
pub fn nodes_by_rank(data: &Value) -> Option<String> {
    let table = data[rank_table::KEY].as_str().filter(|table| rank_table::is_complete(table))?;
    Some(
        rank_table::read(table)
            .unwrap()
            .into_iter()
            .filter_map(|placed| placed.node)
            .collect::<Vec<_>>()
            .join(" "),
    )
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
