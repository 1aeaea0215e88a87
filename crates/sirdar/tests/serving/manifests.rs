//! Manifests that the Ascend projects publish.

use std::{fs, path::Path};

use serde_json::{Value, json};
use sirdar_api::{
    group::POD_GROUP,
    serving::{INFER_SERVICE_SET, names::label},
};
use sirdar_testkit::{Kind, Rig, Scope, shared};

use super::*;

/// Each file, with the workloads, Services, PodGroups and autoscalers that infer-operator makes before any pod is ready.
const MANIFESTS: [(&str, [usize; 4]); 6] = [
    ("iss-deploytool-pd", [4, 4, 0, 0]),
    ("iss-hpa", [3, 3, 0, 2]),
    ("iss-priority", [1, 2, 0, 0]),
    ("iss-pymotor-v3", [10, 13, 0, 0]),
    ("iss-superpod-affinity", [2, 2, 2, 0]),
    ("iss-vllm-proxy", [3, 3, 0, 0]),
];

/// Applies a file with kubectl, and waits for its set's status to satisfy `holds`. Several sets share a name, so each
/// gets a namespace of its own.
async fn apply_file(rig: &Rig, folder: &Path, name: &str, holds: fn(&Value) -> bool) -> Value {
    let mut yaml = fs::read_to_string(folder.join(format!("{name}.yaml"))).unwrap();
    for published in ["default", "mindie"] {
        yaml = yaml.replace(&format!("namespace: {published}\n"), &format!("namespace: {name}\n"));
    }
    let file = rig.dir().join(format!("{name}.yaml"));
    fs::write(&file, yaml).unwrap();
    rig.namespace(name).await;
    rig.kubectl(&["apply", "--validate=strict", "-f", file.to_str().unwrap()]).await.success();
    let is_it = |sets: &[Value]| sets.iter().any(|set| holds(&set["status"]));
    rig.wait_for_all(INFER_SERVICE_SET, Scope::all().namespace(name), is_it).await[0]["status"]
        .take()
}

#[tokio::test]
async fn each_gives_the_children_that_infer_operator_gives() {
    let Some(folder) = shared("manifests") else { return };
    let rig = Rig::bare().sirdar(BIN).start().await;
    let _control = rig.control(&ONLY_SERVING).await;
    for (name, wanted) in MANIFESTS {
        // Nothing is reported until nothing is left to write.
        let status = apply_file(&rig, &folder, name, Value::is_object).await;
        assert_eq!(status["phase"], "Starting", "{name}: {status}");
        let scope = Scope::all().namespace(name).has_label(label::SERVICE);
        let count = async |kind| rig.list_in(kind, &scope).await.len();
        let workloads = count(Kind::STATEFUL_SET).await + count(Kind::DEPLOYMENT).await;
        let found = [
            workloads,
            count(Kind::SERVICE).await,
            count(POD_GROUP).await,
            count(Kind::AUTOSCALER).await,
        ];
        assert_eq!(found, wanted, "{name}");
    }
}

#[tokio::test]
async fn each_becomes_ready_in_the_lab() {
    let Some(folder) = shared("manifests") else { return };
    // Two of the roles name no scheduler.
    let rig = Rig::lab(BIN, "910b=12,950=4").args(&["--kube-scheduler"]).start().await;
    for node in names(&rig, Kind::NODE, &Scope::all()).await {
        rig.patch(
            Kind::NODE,
            node,
            json!({"metadata": {"labels": {"example-key": "example-value"}}}),
        )
        .await;
    }
    futures::future::join_all(MANIFESTS.map(|(name, _)| apply_file(&rig, &folder, name, is_ready)))
        .await;

    let pods = rig.list_in(Kind::POD, &Scope::all().namespace("iss-superpod-affinity")).await;
    let ids: Vec<_> =
        pods.iter().map(|pod| text(&pod["metadata"]["labels"]["inferserviceid"])).collect();
    assert!(ids.len() == 2 && ids[0] == ids[1] && !ids[0].is_empty(), "{ids:?}");
}
