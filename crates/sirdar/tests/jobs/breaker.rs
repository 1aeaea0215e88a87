//! Lost nodes, one at a time and in a burst.

use sirdar_api::recovery::Verdict;

use super::*;

async fn set_ready(rig: &Rig, node: usize, ready: &str) {
    rig.patch_status(
        Kind::NODE,
        format!("n{node}"),
        json!({"conditions": [{"type": "Ready", "status": ready}]}),
    )
    .await;
}

/// Makes a node with one pod that asks for recovery, and returns the pod.
async fn busy_node(rig: &Rig, node: usize, ready: &str) -> Value {
    rig.create(Kind::NODE, json!({"metadata": {"name": format!("n{node}")}})).await;
    set_ready(rig, node, ready).await;
    let mut pod = template(8);
    pod["metadata"] = json!({"name": format!("p{node}"), "labels": {"fault-scheduling": "force"}});
    pod["spec"]["nodeName"] = json!(format!("n{node}"));
    rig.create(Kind::POD, pod).await
}

#[tokio::test]
async fn a_burst_of_lost_nodes_stops_evictions_until_the_operator_says_otherwise() {
    let rig = Rig::bare().sirdar(BIN).start().await;
    let mut pods = Vec::new();
    for node in 0..20 {
        pods.push(busy_node(&rig, node, "True").await);
    }
    let mut control = rig.control(&["--only", "recovery"]).await;
    rig.wait_for(Kind::CONFIG_MAP, "mindx-dl/sirdar-breaker", |_| true).await;
    rig.delete(Kind::NODE, "n0").await;
    rig.wait_until_gone(Kind::POD, "p0").await;
    for node in 1..9 {
        set_ready(&rig, node, "Unknown").await;
        rig.wait_until_gone(Kind::POD, format!("p{node}")).await;
    }

    let is_held = |record: &Record| matches!(record.verdict, Some(Verdict::Held(_)));
    set_ready(&rig, 9, "Unknown").await;
    record(&rig, &pods[9], is_held).await;
    event(&rig, "sirdar-breaker", "10 nodes turned faulty").await;
    control.restart();
    set_ready(&rig, 10, "False").await;
    record(&rig, &pods[10], is_held).await;
    assert_eq!(rig.list(Kind::POD).await.len(), 11);

    rig.kubectl(&[
        "-n",
        "mindx-dl",
        "annotate",
        "configmap",
        "sirdar-breaker",
        "sirdar/resume=true",
    ])
    .await
    .success();
    rig.wait_for_all(Kind::POD, Scope::all(), |pods| pods.len() == 9).await;
    rig.wait_for(Kind::CONFIG_MAP, "mindx-dl/sirdar-breaker", |map| {
        map["metadata"]["annotations"].is_null()
    })
    .await;
}

#[tokio::test]
async fn faults_from_before_the_first_start_are_no_burst() {
    let rig = Rig::bare().sirdar(BIN).start().await;
    for node in 0..12 {
        busy_node(&rig, node, "Unknown").await;
    }
    let _control = rig.control(&["--only", "recovery"]).await;
    rig.wait_for_all(Kind::POD, Scope::all(), <[Value]>::is_empty).await;
}
