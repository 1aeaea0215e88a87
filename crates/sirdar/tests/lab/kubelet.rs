//! The simulated kubelet does what a real one was seen to do.

use serde_json::{Value, json};
use sirdar_testkit::{Kind, Rig};

use crate::BIN;

const NODE: &str = "910b-0";
const CHIPS: &str = "huawei.com/Ascend910";

/// Creates a pod that is bound already, and waits for the kubelet's verdict.
async fn run(rig: &Rig, name: &str, limits: Value, annotations: Value) -> Value {
    let container = json!({"name": "main", "image": "none", "resources": {"limits": limits}});
    let pod = json!({
        "metadata": {"name": name, "annotations": annotations},
        "spec": {"nodeName": NODE, "restartPolicy": "Never", "containers": [container]},
    });
    rig.create(Kind::POD, pod).await;
    rig.wait_for(Kind::POD, name, |pod| pod["status"]["phase"] != "Pending").await
}

async fn wait_for_allocatable(rig: &Rig, chips: &str) {
    rig.wait_for(Kind::NODE, NODE, |node| node["status"]["allocatable"][CHIPS] == chips).await;
}

#[tokio::test]
async fn pods_are_admitted_rejected_ended_and_let_go() {
    let rig = Rig::lab(BIN, "910b=1").no_control().start().await;
    let assigned = json!({CHIPS: "Ascend910-2,Ascend910-5", "sirdar/lab-linger": "1h"});
    let first = run(&rig, "first", json!({CHIPS: 2}), assigned).await;
    assert_eq!(first["status"]["containerStatuses"][0]["ready"], true, "{first}");
    assert_eq!([&first["status"]["hostIP"], &first["status"]["podIP"]], ["10.0.0.1", "10.128.0.2"]);
    assert_eq!(rig.handed_over(&first)["main"][CHIPS]["env"]["ASCEND_VISIBLE_DEVICES"], "2,5");
    let logs = rig.kubectl(&["logs", "first"]).await.failure();
    assert!(logs.contains("no preferred addresses"), "{logs}");

    // A pod that is terminating still holds its chips.
    rig.kubectl(&["delete", "pod", "first", "--grace-period=600", "--wait=false"]).await.success();
    let greedy = run(&rig, "greedy", json!({CHIPS: 7}), json!({})).await;
    assert_eq!(greedy["status"]["reason"], "UnexpectedAdmissionError");
    assert!(greedy["status"]["message"].as_str().unwrap().contains("Requested: 7, Available: 6"));
    assert_eq!(
        run(&rig, "huge", json!({"cpu": 193}), json!({})).await["status"]["reason"],
        "OutOfcpu"
    );
    rig.exit_pod("first", 0).await;
    rig.wait_until_gone(Kind::POD, "first").await;

    run(&rig, "whole", json!({CHIPS: 8}), json!({"sirdar/lab-exit": "10ms:3"})).await;
    let ended = rig.wait_for(Kind::POD, "whole", |pod| pod["status"]["phase"] == "Failed").await;
    assert_eq!(ended["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"], 3);

    // Health reaches the Node through restarts of both ends of the socket.
    let dir = rig.dir().to_str().unwrap();
    for (program, chip, left) in [("kubelet", "0", "7"), ("agent", "1", "6")] {
        rig.sirdar(&["lab", "restart", "--dir", dir, NODE, program]).await.success();
        rig.fault(&[NODE, chip, "--reset", "fails"]).await;
        wait_for_allocatable(&rig, left).await;
    }
    for chip in ["0", "1"] {
        rig.fault(&[NODE, chip, "--clear"]).await;
    }
    wait_for_allocatable(&rig, "8").await;
}
