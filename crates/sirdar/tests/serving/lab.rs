//! With the real StatefulSet, Deployment and garbage-collection controllers, and Sirdar's scheduler and agent.

use serde_json::{Value, json};
use sirdar_api::{
    assignment,
    core::{Key, Pod},
    group::POD_GROUP,
    recovery::POD_STATUS,
    serving::{INFER_SERVICE, INFER_SERVICE_SET, INSTANCE_SET, names::label},
};
use sirdar_testkit::{Kind, Rig, Scope};

use super::*;

async fn mark(rig: &Rig, pod: &str, cause: &str) {
    rig.patch(
        Kind::POD,
        pod,
        json!({"metadata": {"annotations": {POD_STATUS: format!("Unhealthy-{cause}")}}}),
    )
    .await;
}

async fn wait_for_restarts(rig: &Rig, restarts: u32) -> Value {
    let has_recovered =
        |it: &Value| is_ready(&it["status"]) && it["status"]["restarts"] == restarts;
    rig.wait_for(INFER_SERVICE_SET, "llm", has_recovered).await["status"].take()
}

#[tokio::test]
async fn faults_cause_one_rebuild_each_whether_or_not_the_operator_is_up() {
    let rig = Rig::lab(BIN, "910b=4").no_control().start().await;
    let mut control = rig.control(&["--grpc", "127.0.0.1:0"]).await;
    apply_until(&rig, &example("llm"), is_ready).await;
    let selector = rig.wait_for(INSTANCE_SET, "llm-0-decode", |it| is_ready(&it["status"])).await;
    let selector = text(&selector["status"]["labelSelector"]);
    assert_eq!(
        rig.kubectl(&["get", "pods", "-o", "name", "-l", selector]).await.success(),
        "pod/llm-0-decode-0-0\n"
    );

    let pod: Pod =
        rig.cluster().get(&Key::new("default", "llm-0-decode-0-1")).await.unwrap().unwrap();
    assert_eq!(assignment::holdings(&pod).unwrap().len(), 8);
    rig.fault(&[pod.node().unwrap(), "3", "--reset", "fails"]).await;
    let failure = wait_for_restarts(&rig, 1).await["lastFailure"].take();
    assert_eq!([&failure["cause"], &failure["pod"]], ["CardUnhealthy", "llm-0-decode-0-1"]);
    wait_for_event(&rig, "InstanceRebuilt", "llm-0-decode-0: CardUnhealthy").await;

    control.kill();
    mark(&rig, "llm-0-decode-0-0", "pod-failed").await;
    let router = names(&rig, Kind::POD, &Scope::all().label(label::ROLE, "router")).await.remove(0);
    mark(&rig, &router, "NodeUnhealthy").await;
    control.restart();
    wait_for_restarts(&rig, 3).await;
    assert!(rig.get(Kind::POD, &router).await.is_none());

    // The one retry is spent, and a restart does not give it back.
    control.restart();
    mark(&rig, "llm-0-decode-0-0", "pod-failed").await;
    wait_for_event(&rig, "RetriesExhausted", "llm-0-decode-0-0").await;
    assert_eq!(rig.get(INFER_SERVICE_SET, "llm").await.unwrap()["status"]["restarts"], 3);
}

#[tokio::test]
async fn a_service_starts_as_a_gang_rolls_and_rolls_back() {
    let rig = Rig::lab(BIN, "910b=5").start().await;
    let mut set = example("llm");
    let place_decode = |set: &mut Value, selector| {
        role(set, "decode")["spec"]["template"]["spec"]["nodeSelector"] = selector
    };
    for name in ["decode", "prefill"] {
        role(&mut set, name)["gangInstances"] = json!(1);
    }
    place_decode(&mut set, json!({"pool": "missing"}));
    rig.try_apply(&set).await.unwrap();
    let is_unplaced =
        |it: &Value| it["status"]["roles"][1]["instances"][0]["state"] == "Unschedulable";
    rig.wait_for(INFER_SERVICE, "llm-0", is_unplaced).await;
    let pods = rig.list(Kind::POD).await;
    assert!(pods.iter().all(|pod| pod["spec"]["nodeName"].is_null()), "{pods:?}");
    place_decode(&mut set, Value::Null);
    apply_until(&rig, &set, is_ready).await;

    for name in ["decode", "prefill", "router"] {
        container(&mut set, name)["image"] = json!("next:2");
    }
    apply_until(&rig, &set, is_ready).await;
    let pods = rig.wait_for_running(of_service("llm-0"), 5).await;
    assert!(pods.iter().all(|pod| pod["spec"]["containers"][0]["image"] == "next:2"));
    assert_eq!(names(&rig, POD_GROUP, &of_service("llm-0")).await, ["gang-llm-0"]);

    place_decode(&mut set, json!({"pool": "missing"}));
    set["spec"]["template"]["rollout"] = json!({"progressDeadlineSeconds": 1});
    let status = apply_until(&rig, &set, |status| status["rollout"] == "Stalled").await;
    assert_eq!(status["conditions"][1]["status"], "True", "it still serves: {status}");
    set["spec"]["template"]["rollout"]["rollback"] = json!(true);
    apply_until(&rig, &set, |status| status["rollout"] == "RolledBack").await;
    let uids = |pods: Vec<Value>| {
        pods.iter().map(|pod| pod["metadata"]["uid"].clone()).collect::<Vec<_>>()
    };
    assert_eq!(uids(rig.wait_for_running(of_service("llm-0"), 5).await), uids(pods));

    rig.delete(INFER_SERVICE_SET, "llm").await;
    for kind in [Kind::POD, Kind::SERVICE, POD_GROUP] {
        rig.wait_for_all(kind, of_service("llm-0"), <[Value]>::is_empty).await;
    }
}

#[tokio::test]
async fn a_service_keeps_to_one_super_pod_though_another_would_fit_better() {
    let rig = Rig::lab(BIN, "950=6").args(&["--super-pod-size", "3"]).start().await;
    let pod = |node: Option<&str>| {
        let annotations = json!({"sp-block": "8", "huawei.com/schedule_policy": "chip8-node8-sp"});
        let resources = json!({"limits": {"huawei.com/npu": 8}});
        json!({
            "metadata": {"labels": {"app": "llm"}, "annotations": annotations},
            "spec": {
                "schedulerName": "volcano",
                "nodeSelector": node.map(|node| json!({"kubernetes.io/hostname": node})),
                "containers": [{"name": "main", "image": "engine:1", "resources": resources}],
            },
        })
    };
    for node in ["950-0", "950-1"] {
        let mut other = pod(Some(node));
        other["metadata"]["name"] = json!(format!("other-{node}"));
        rig.create(Kind::POD, other).await;
    }
    rig.wait_for_running(Scope::all(), 2).await;

    let mut set = example("llm");
    set["spec"]["template"]["roles"].as_array_mut().unwrap().pop();
    for (name, node) in [("decode", Some("950-3")), ("prefill", None)] {
        let selector = json!({"matchLabels": {"app": "llm"}});
        role(&mut set, name)["spec"] =
            json!({"replicas": 1, "selector": selector, "template": pod(node)});
    }
    apply_until(&rig, &set, is_ready).await;
    let pods = rig.list_in(Kind::POD, &of_service("llm-0")).await;
    let mut nodes: Vec<_> = pods.iter().map(|pod| text(&pod["spec"]["nodeName"])).collect();
    nodes.sort();
    assert_eq!(nodes, ["950-3", "950-4", "950-5"]);
}
