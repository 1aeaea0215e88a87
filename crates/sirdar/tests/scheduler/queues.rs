//! Quota, and taking chips from others.

use itertools::Itertools;
use serde_json::{Value, json};
use sirdar_api::group::{POD_GROUP, QUEUE};
use sirdar_testkit::{Kind, Rig};

use crate::cluster::*;

fn in_queue(queue: &str) -> Value {
    json!({"spec": {"queue": queue}})
}

fn is_terminating(pod: &Value) -> bool {
    pod["metadata"]["deletionTimestamp"].is_string()
}

/// Waits until a pod of the job is being evicted, and then ends all such pods, as a kubelet would.
async fn let_go(rig: &Rig, name: &str, count: usize) {
    let pods = rig
        .wait_for_all(Kind::POD, job(name), |pods| {
            pods.iter().filter(|it| is_terminating(it)).count() == count
        })
        .await;
    for pod in pods.iter().filter(|pod| is_terminating(pod)) {
        let name = pod["metadata"]["name"].as_str().unwrap();
        event(rig, name, "Preempted").await;
        rig.delete_now(Kind::POD, name).await;
    }
}

#[tokio::test]
async fn a_queue_admits_within_its_capability_and_reports_its_use() {
    let rig = bare().start().await;
    add_nodes(&rig, 4).await;
    rig.create(QUEUE, json!({"metadata": {"name": "team"}, "spec": {"capability": {CHIPS: 12}}}))
        .await;
    rig.create(QUEUE, json!({"metadata": {"name": "research"}, "spec": {"parent": "team"}})).await;
    let _control = scheduler(&rig, &[]).await;

    add_gang(&rig, "first", 2, 4, in_queue("research")).await;
    bound(&rig, "first", 2).await;
    let spec = json!({"minMember": 1, "queue": "research", "minResources": {CHIPS: 8}});
    rig.create(POD_GROUP, json!({"metadata": {"name": "second"}, "spec": spec})).await;
    assert!(group_waits(&rig, "second", "JobEnqueueFailed").await.contains("team"));
    let counted = |queue: &Value| {
        (&queue["status"]["running"], &queue["status"]["pending"]) == (&json!(1), &json!(1))
    };
    let status = rig.wait_for(QUEUE, "research", counted).await["status"].take();
    assert_eq!((&status["state"], &status["allocated"][CHIPS]), (&json!("Open"), &json!("8")));
    let table = rig.sirdar(&["get", "queues"]).await.success();
    assert_eq!(
        table.lines().skip(1).map(|row| row.split_whitespace().join(" ")).collect_vec(),
        [
            "default root Open 1 - - - 0 0",
            "research team Open 1 8 Ascend910 12 Ascend910 - 1 1",
            "team root Open 1 8 Ascend910 12 Ascend910 12 Ascend910 0 0",
        ]
    );

    rig.patch(QUEUE, "team", json!({"spec": {"capability": {CHIPS: 16}}})).await;
    wait_for_phase(&rig, "second", "Inqueue").await;
    rig.patch_status(QUEUE, "research", json!({"state": "Closed"})).await;
    rig.wait_for(QUEUE, "research", |queue| queue["status"]["state"] == "Closing").await;
    add_gang(&rig, "late", 1, 1, in_queue("research")).await;
    assert!(group_waits(&rig, "late", "JobEnqueueFailed").await.contains("closed"));
    add_gang(&rig, "lost", 1, 1, in_queue("nowhere")).await;
    assert!(group_waits(&rig, "lost", "JobEnqueueFailed").await.contains("nowhere"));
}

#[tokio::test]
async fn neither_an_idle_admission_nor_bare_pods_keep_a_gang_waiting() {
    let rig = bare().start().await;
    add_nodes(&rig, 2).await;
    rig.create(QUEUE, json!({"metadata": {"name": "team"}, "spec": {"capability": {CHIPS: 16}}}))
        .await;
    let _control = scheduler(&rig, &["--reserve-after", "0s", "--admission-timeout", "1s"]).await;
    rig.create(Kind::POD, pod("early", json!({CHIPS: 1}))).await;
    rig.wait_for(Kind::POD, "early", is_bound).await;
    add_gang(&rig, "large", 2, 8, json!({})).await;
    group_waits(&rig, "large", "NotEnoughResources").await;
    rig.create(Kind::POD, pod("late", json!({CHIPS: 1}))).await;
    pod_waits(&rig, "late", "wait for default/large to start").await;
    rig.delete_now(Kind::POD, "early").await;
    bound(&rig, "large", 2).await;

    rig.create(Kind::NODE, node("n2")).await;
    let spec = json!({"minMember": 2, "queue": "team", "minResources": {CHIPS: 16}});
    rig.create(POD_GROUP, json!({"metadata": {"name": "idle"}, "spec": spec})).await;
    assert!(
        group_waits(&rig, "idle", "JobEnqueueFailed").await.contains("without getting its pods")
    );
    add_gang(&rig, "ready", 1, 4, in_queue("team")).await;
    bound(&rig, "ready", 1).await;
}

#[tokio::test]
async fn eviction_is_opt_in_and_respects_budgets() {
    let rig = bare().start().await;
    add_nodes(&rig, 3).await;
    rig.create(Kind::PRIORITY_CLASS, json!({"metadata": {"name": "high"}, "value": 1000})).await;
    rig.create(QUEUE, json!({"metadata": {"name": "work"}, "spec": {}})).await;
    let budget = json!({"metadata": {"name": "keep"}, "spec": {"minAvailable": 1, "selector": {"matchLabels": {"job": "kept"}}}});
    rig.create(Kind::DISRUPTION_BUDGET, budget).await;
    let _control = scheduler(&rig, &[]).await;
    for name in ["cheap", "kept"] {
        add_gang(&rig, name, 1, 8, in_queue("work")).await;
        bound(&rig, name, 1).await;
        rig.patch_status(Kind::POD, format!("{name}-0"), json!({"phase": "Running"})).await;
    }

    // The gang needs the free node and one more.
    add_gang(&rig, "urgent", 2, 8, json!({"spec": {"queue": "work", "priorityClassName": "high"}}))
        .await;
    group_waits(&rig, "urgent", "NotEnoughResources").await;
    assert!(!rig.list(Kind::POD).await.iter().any(is_terminating));
    rig.patch(
        QUEUE,
        "work",
        json!({"metadata": {"annotations": {"sirdar/preemption": "priority"}}}),
    )
    .await;
    let_go(&rig, "cheap", 1).await;
    bound(&rig, "urgent", 2).await;

    // Another queue takes back its share, which only the budget's pod could not give.
    let owner = json!({"metadata": {"name": "owner", "annotations": {"sirdar/preemption": "reclaim"}}, "spec": {"deserved": {CHIPS: 24}}});
    rig.create(QUEUE, owner).await;
    add_gang(&rig, "rightful", 2, 8, in_queue("owner")).await;
    let_go(&rig, "urgent", 2).await;
    bound(&rig, "rightful", 2).await;
    assert!(!is_terminating(&rig.get(Kind::POD, "kept-0").await.unwrap()));
}
