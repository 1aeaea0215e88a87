//! On seeded random clusters, Sirdar and the real kube-scheduler agree on which nodes can take a pod.
//!
//! kube-scheduler shows the nodes that pass its filters to an extender, which notes them and refuses them all.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Mutex},
};

use axum::{Json, Router, routing::post};
use fastrand::Rng;
use futures::future::join_all;
use serde_json::{Value, json};
use sirdar_api::core::Key;
use sirdar_cluster::Cluster;
use sirdar_testkit::{Kind, Rig, Scope};

use crate::cluster::{CHIPS, bare, node, with};

const NODES: usize = 12;
const RESIDENTS: usize = 30;
const PROBES: usize = 120;
const NAMESPACES: [&str; 2] = ["default", "other"];
const ZONE: &str = "topology.kubernetes.io/zone";
const HOST: &str = "kubernetes.io/hostname";

type Verdicts = Arc<Mutex<HashMap<String, BTreeSet<String>>>>;

/// `SIRDAR_TEST_SEEDS` sets the number of clusters.
#[tokio::test]
async fn feasibility_agrees_with_kube_scheduler() {
    let rig = bare().start().await;
    rig.namespace("other").await;
    rig.patch(Kind::NAMESPACE, "other", json!({"metadata": {"labels": {"team": "a"}}})).await;
    add_volumes(&rig).await;
    let (verdicts, extender) = serve_extender().await;
    let config = json!({
        "clientConnection": {"qps": 5000, "burst": 5000},
        "profiles": [{"plugins": {"postFilter": {"disabled": [{"name": "*"}]}}}],
        "extenders": [{"urlPrefix": extender, "filterVerb": "filter", "nodeCacheCapable": true, "httpTimeout": "60s"}],
    });
    let (mut feasible, mut total) = (0, 0);
    for seed in 0..std::env::var("SIRDAR_TEST_SEEDS").map_or(2, |seeds| seeds.parse().unwrap()) {
        let probes = populate(&rig, &mut Dice(Rng::with_seed(seed))).await;
        verdicts.lock().unwrap().clear();
        let peer = rig.kube_scheduler(config.clone()).await;
        let theirs = Scope::all()
            .field("spec.schedulerName", "default-scheduler")
            .field("spec.nodeName", "");
        rig.wait_for_all(Kind::POD, theirs, |pods| {
            pods.iter().all(|pod| pod["status"]["conditions"].is_array())
        })
        .await;
        drop(peer);

        let keys: Vec<_> = probes.iter().map(|probe| key(probe, "ours")).collect();
        let ours =
            sirdar_scheduler::feasible_nodes(&Cluster::new((**rig.cluster()).clone()), &keys)
                .await
                .unwrap();
        for (probe, ours) in probes.iter().zip(ours) {
            let theirs =
                verdicts.lock().unwrap().remove(&key(probe, "theirs").name).unwrap_or_default();
            assert_eq!(
                BTreeSet::from_iter(ours),
                theirs,
                "seed {seed}: ours and theirs for {probe}"
            );
            (feasible, total) = (feasible + theirs.len(), total + NODES);
        }
        for kind in [Kind::POD, Kind::NODE] {
            let all = rig.list(kind).await;
            join_all(all.iter().map(|object| rig.delete_now(kind, key(object, "")))).await;
        }
    }
    assert!(
        (15..85).contains(&(100 * feasible / total)),
        "{feasible} of {total} is too one-sided to show much"
    );
}

async fn serve_extender() -> (Verdicts, String) {
    let verdicts = Verdicts::default();
    let noted = verdicts.clone();
    let filter = async move |Json(asked): Json<Value>| {
        let nodes = serde_json::from_value(asked["NodeNames"].clone()).unwrap();
        noted
            .lock()
            .unwrap()
            .insert(asked["Pod"]["metadata"]["name"].as_str().unwrap().to_owned(), nodes);
        Json(json!({"NodeNames": []}))
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, Router::new().route("/filter", post(filter))).into_future());
    (verdicts, url)
}

/// In each namespace, a claim whose volume has node affinity and one whose volume has a zone.
async fn add_volumes(rig: &Rig) {
    let near = json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": "disk", "operator": "In", "values": ["a"]}]}]});
    let kinds = [
        ("local", json!({"spec": {"nodeAffinity": {"required": near}}})),
        ("zonal", json!({"metadata": {"labels": {ZONE: "a__b"}}})),
    ];
    for namespace in NAMESPACES {
        for (claim, more) in &kinds {
            let (name, size, modes) =
                (format!("{namespace}-{claim}"), json!({"storage": "1Gi"}), ["ReadWriteMany"]);
            let spec =
                json!({"capacity": size, "accessModes": modes, "hostPath": {"path": "/data"}});
            rig.create(
                Kind::PERSISTENT_VOLUME,
                with(json!({"metadata": {"name": name}, "spec": spec}), more.clone()),
            )
            .await;
            let metadata = json!({"namespace": namespace, "name": claim, "annotations": {"pv.kubernetes.io/bind-completed": "yes"}});
            let spec =
                json!({"accessModes": modes, "resources": {"requests": size}, "volumeName": name});
            rig.create(Kind::PERSISTENT_VOLUME_CLAIM, json!({"metadata": metadata, "spec": spec}))
                .await;
        }
    }
}

/// Creates nodes, pods on them, and each probe twice: once for each scheduler. Returns the probes.
async fn populate(rig: &Rig, dice: &mut Dice) -> Vec<Value> {
    join_all((0..NODES).map(|number| rig.create(Kind::NODE, dice.node(number)))).await;
    let mut pods: Vec<_> = (0..RESIDENTS).map(|number| dice.resident(number)).collect();
    let probes: Vec<_> = (0..PROBES).map(|number| dice.pod(&format!("probe-{number}-"))).collect();
    for (whose, scheduler) in [("ours", "sirdar"), ("theirs", "default-scheduler")] {
        let twin = |probe: &Value| {
            with(
                probe.clone(),
                json!({"metadata": {"name": key(probe, whose).name}, "spec": {"schedulerName": scheduler}}),
            )
        };
        pods.extend(probes.iter().map(twin));
    }
    let created = join_all(pods.into_iter().map(|pod| rig.create(Kind::POD, pod))).await;
    for resident in &created[..2] {
        rig.delete(Kind::POD, key(resident, "")).await;
    }
    rig.patch_status(Kind::POD, key(&created[2], ""), json!({"phase": "Succeeded"})).await;
    probes
}

fn key(object: &Value, suffix: &str) -> Key {
    let text = |member: &str| object["metadata"][member].as_str().unwrap_or_default();
    Key::new(text("namespace"), format!("{}{suffix}", text("name")))
}

struct Dice(Rng);

impl Dice {
    fn pick(&mut self, choices: &[&'static str]) -> &'static str {
        choices[self.0.usize(..choices.len())]
    }

    fn maybe(&mut self, percent: u8, make: impl FnOnce(&mut Self) -> Value) -> Value {
        if self.0.u8(..100) < percent { make(self) } else { Value::Null }
    }

    /// One or two.
    fn few(&mut self, percent: u8, make: fn(&mut Self) -> Value) -> Value {
        self.maybe(percent, |dice| (0..dice.0.u8(1..=2)).map(|_| make(dice)).collect())
    }

    fn labels(&mut self, keys: &[&str]) -> Value {
        let value = |dice: &mut Self, key: &str| {
            json!(dice.pick(if key == "size" { &["1", "2", "3"] } else { &["a", "b", "c"] }))
        };
        keys.iter()
            .map(|key| (*key, self.maybe(80, |dice| value(dice, key))))
            .filter(|(_, value)| !value.is_null())
            .collect()
    }

    fn node(&mut self, number: usize) -> Value {
        let effects = ["NoSchedule", "NoExecute", "PreferNoSchedule"];
        let taints = self.maybe(30, |dice| json!([{"key": dice.pick(&["x", "y"]), "value": dice.pick(&["", "v"]), "effect": dice.pick(&effects)}]));
        let more = json!({
            "metadata": {"labels": self.labels(&[ZONE, "disk", "size"])},
            "spec": {"unschedulable": self.0.u8(..10) == 0, "taints": taints},
            "status": {"allocatable": {"cpu": self.0.u8(4..12), "memory": format!("{}Gi", self.0.u8(4..12)), "pods": self.0.u8(4..10)}},
        });
        with(node(&format!("n{number}")), more)
    }

    fn resident(&mut self, number: usize) -> Value {
        with(
            self.pod(&format!("resident-{number}")),
            json!({"spec": {"nodeName": format!("n{}", self.0.usize(..NODES))}}),
        )
    }

    fn pod(&mut self, name: &str) -> Value {
        let required = "requiredDuringSchedulingIgnoredDuringExecution";
        let sidecar = json!({"restartPolicy": self.maybe(50, |_| json!("Always"))});
        let spec = json!({
            "containers": [self.container("main")],
            "initContainers": self.maybe(20, |dice| json!([with(dice.container("side"), sidecar), with(dice.container("init"), json!({"ports": null}))])),
            "nodeSelector": self.maybe(10, |dice| dice.labels(&["disk"])),
            "tolerations": self.few(40, Self::toleration),
            "affinity": {
                "nodeAffinity": {required: self.maybe(20, |dice| json!({"nodeSelectorTerms": dice.few(100, Self::node_term)}))},
                "podAffinity": {required: self.few(15, Self::pod_term)},
                "podAntiAffinity": {required: self.few(12, Self::pod_term)},
            },
            "topologySpreadConstraints": self.maybe(30, |dice| json!([dice.spread()])),
            "volumes": self.maybe(10, |dice| json!([{"name": "data", "persistentVolumeClaim": {"claimName": dice.pick(&["local", "zonal"])}}])),
        });
        json!({"metadata": {"namespace": self.pick(&NAMESPACES), "name": name, "labels": self.labels(&["app", "tier"])}, "spec": spec})
    }

    fn container(&mut self, name: &str) -> Value {
        let mut limits = json!({"cpu": format!("{}m", 250 * self.0.u32(..9)), "memory": format!("{}Mi", 256 * self.0.u32(..9))});
        if name == "main" && self.0.bool() {
            limits[CHIPS] = json!(self.0.u8(1..=4));
        }
        let base = if name == "main" { 80 } else { 90 };
        let port = |dice: &mut Self| {
            let (ip, protocol) =
                (dice.pick(&["", "0.0.0.0", "10.0.0.1", "10.0.0.2"]), dice.pick(&["TCP", "UDP"]));
            json!([{"containerPort": base, "hostPort": base, "hostIP": ip, "protocol": protocol}])
        };
        json!({"name": name, "image": "none", "resources": {"limits": limits}, "ports": self.maybe(30, port)})
    }

    fn toleration(&mut self) -> Value {
        let effect = self.pick(&["", "NoSchedule", "NoExecute"]);
        match self.pick(&["", "x", "y", "node.kubernetes.io/unschedulable"]) {
            key if key.is_empty() || self.0.bool() => {
                json!({"key": key, "operator": "Exists", "effect": effect})
            }
            key => json!({"key": key, "value": self.pick(&["", "v"]), "effect": effect}),
        }
    }

    fn requirement(&mut self, keys: &[&'static str]) -> Value {
        let operator = self.pick(&["In", "In", "NotIn", "Exists", "DoesNotExist"]);
        let values =
            operator.ends_with("In").then(|| [self.pick(&["a", "b"]), self.pick(&["a", "c"])]);
        json!({"key": self.pick(keys), "operator": operator, "values": values})
    }

    fn node_term(&mut self) -> Value {
        match self.0.u8(..5) {
            0 => {
                json!({"matchExpressions": [{"key": "size", "operator": self.pick(&["Gt", "Lt"]), "values": ["2"]}]})
            }
            1 => {
                json!({"matchFields": [{"key": "metadata.name", "operator": self.pick(&["In", "NotIn"]), "values": ["n1"]}]})
            }
            _ => {
                json!({"matchExpressions": self.few(90, |dice| dice.requirement(&[ZONE, "disk"]))})
            }
        }
    }

    fn selector(&mut self) -> Value {
        self.maybe(95, |dice| match dice.0.bool() {
            true => json!({"matchLabels": dice.labels(&["app"])}),
            false => json!({"matchExpressions": [dice.requirement(&["app"])]}),
        })
    }

    fn pod_term(&mut self) -> Value {
        json!({
            "labelSelector": self.selector(),
            "topologyKey": self.pick(&[HOST, HOST, ZONE]),
            "namespaces": self.maybe(20, |dice| json!([dice.pick(&NAMESPACES)])),
            "namespaceSelector": self.maybe(20, |dice| json!({"matchLabels": dice.labels(&["team"])})),
        })
    }

    fn spread(&mut self) -> Value {
        let selector = self.selector();
        json!({
            "maxSkew": self.0.u8(1..=2),
            "topologyKey": self.pick(&[HOST, ZONE]),
            "whenUnsatisfiable": "DoNotSchedule",
            "matchLabelKeys": self.maybe(if selector.is_null() { 0 } else { 20 }, |_| json!(["tier"])),
            "labelSelector": selector,
            "minDomains": self.maybe(20, |dice| json!(dice.0.u8(2..6))),
            "nodeAffinityPolicy": self.pick(&["Honor", "Ignore"]),
            "nodeTaintsPolicy": self.pick(&["Honor", "Ignore"]),
        })
    }
}
