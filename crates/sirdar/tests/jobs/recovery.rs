//! Recovery in the lab: faults in simulated chips, through the agent, the scheduler and the job controller.

use sirdar_api::{
    core::Timestamp,
    group::homes,
    recovery::{Cause, Scope as Reach},
};

use sirdar_testkit::{Port, metric};

use super::*;

fn labelled(mut job: Value, labels: &str) -> Value {
    for (key, value) in labels.split(' ').filter_map(|label| label.split_once('=')) {
        job["metadata"]["labels"][key] = json!(value);
    }
    job
}

fn node(pod: &Value) -> &str {
    text(&pod["spec"]["nodeName"])
}

fn first_chip(pod: &Value) -> &str {
    text(&pod["metadata"]["annotations"]["huawei.com/Ascend910"]).split([',', '-']).nth(1).unwrap()
}

async fn running(rig: &Rig, kind: Kind, job: Value, count: usize) -> (Value, Vec<Value>) {
    let job = rig.create(kind, job).await;
    reaches(rig, &job, "Running", "").await;
    let pods = pods(rig, &job, count, runs).await;
    (job, pods)
}

/// Waits for the job to be whole after its restart `number`. Returns the record, the pods, and which of them are new.
async fn recovered(
    rig: &Rig,
    job: &Value,
    number: u32,
    old: &[Value],
) -> (Record, Vec<Value>, Vec<bool>) {
    let record =
        record(rig, job, |record| record.count == number && record.underway.is_none()).await;
    let new = pods(rig, job, old.len(), runs).await;
    let replaced = old.iter().zip(&new).map(|(old, new)| uid(old) != uid(new)).collect();
    (record, new, replaced)
}

async fn remove(rig: &Rig, job: &Value) {
    rig.delete(kind(job), address(job)).await;
    pods(rig, job, 0, |_| true).await;
}

async fn create_reset_config(rig: &Rig, job: &str) {
    let metadata = json!({"name": format!("reset-config-{job}"), "labels": {"reset": "true"}});
    rig.create(
        Kind::CONFIG_MAP,
        json!({"metadata": metadata, "data": {"reset.json": r#"{"status":"initializing"}"#}}),
    )
    .await;
}

async fn reset_config_says(rig: &Rig, job: &str, words: &str) {
    let says = |map: &Value| text(&map["data"]["reset.json"]).contains(words);
    rig.wait_for(Kind::CONFIG_MAP, format!("reset-config-{job}"), says).await;
}

#[tokio::test]
async fn jobs_recover_from_chip_faults_and_failed_pods() {
    let rig = Rig::lab(BIN, "910b=5").no_control().start().await;
    let mut control = rig.control(&[]).await;

    // One pod is replaced, on a spare node, and keeps its rank.
    create_reset_config(&rig, "by-pod").await;
    let labels = "fault-scheduling=force pod-rescheduling=on fault-retry-times=1";
    let (job, old) =
        running(&rig, ACJOB, labelled(acjob("by-pod", 2, template(8)), labels), 3).await;
    rig.fault(&[node(&old[2]), "3", "--reset", "fails"]).await;
    let (history, new, replaced) = recovered(&rig, &job, 1, &old).await;
    assert_eq!(replaced, [false, false, true]);
    assert!(
        node(&new[2]) != node(&old[2])
            && new[2]["metadata"]["annotations"]["hccl/rankIndex"] == "2"
    );
    let story =
        format!("restart 1 (pod): pod by-pod-worker-1 on {}: chip 3 is unhealthy", node(&old[2]));
    assert!(
        history.restarts[0].to_string().starts_with(&story) && history.restarts[0].resumed,
        "{history:?}"
    );
    event(&rig, "by-pod", &story).await;
    reset_config_says(&rig, "by-pod", r#""RetryTime":1"#).await;

    // A fault under rank 0, while nobody watches, takes the whole job. The others return to their nodes.
    let knows_homes =
        |group: &Value| text(&group["metadata"]["annotations"][homes::KEY]).contains(node(&new[2]));
    rig.wait_for(POD_GROUP, group_of(&job), knows_homes).await;
    control.kill();
    rig.fault(&[node(&new[0]), "0", "--reset", "fails"]).await;
    control.restart();
    let (history, newer, replaced) = recovered(&rig, &job, 2, &new).await;
    assert_eq!((replaced, history.restarts[1].scope), (vec![true; 3], Reach::Job));
    assert_eq!([node(&newer[1]), node(&newer[2])], [node(&new[1]), node(&new[2])]);

    // The one retry is still there, and a crash does not bring it back.
    rig.exit_pod("by-pod-worker-0", 1).await;
    let (history, ..) = recovered(&rig, &job, 3, &newer).await;
    assert_eq!((history.hardware_faults, history.pod_failures), (2, 1));
    control.restart();
    rig.exit_pod("by-pod-worker-0", 1).await;
    reaches(
        &rig,
        &job,
        "Failed",
        "exited with code 1. Its hardware is healthy, and no restarts are left",
    )
    .await;
    let why = rig.sirdar(&["why", "job/by-pod"]).await.success();
    assert!(why.contains("chip 3 is unhealthy") && why.contains("exited with code 1"), "{why}");
    remove(&rig, &job).await;

    // A Volcano Job's own policy counts the eviction once.
    let mut job = labelled(vcjob("volcano", 2, template(2)), "fault-scheduling=grace");
    job["spec"]["policies"] = json!([{"event": "PodEvicted", "action": "RestartJob"}]);
    let (job, old) = running(&rig, VCJOB, job, 2).await;
    rig.fault(&[node(&old[1]), first_chip(&old[1]), "--reset", "fails"]).await;
    assert_eq!(recovered(&rig, &job, 1, &old).await.2, [true, true]);
    assert_eq!(reaches(&rig, &job, "Running", "").await["status"]["retryCount"], 1);

    // Any other owner replaces what recovery deletes, or is only told.
    for mode in ["force", "external-force"] {
        let (mut template, own) = (template(1), Scope::all().label("of", mode));
        template["metadata"]["labels"] = json!({"of": mode, "fault-scheduling": mode});
        template["spec"]["schedulerName"] = json!("volcano");
        let spec = json!({"selector": {"matchLabels": {"of": mode}}, "template": template});
        let set =
            rig.create(Kind::REPLICA_SET, json!({"metadata": {"name": mode}, "spec": spec})).await;
        let old = rig.wait_for_running(own, 1).await;
        rig.fault(&[node(&old[0]), first_chip(&old[0]), "--reset", "fails"]).await;
        if mode == "force" {
            assert_eq!(recovered(&rig, &set, 1, &old).await.2, [true]);
        } else {
            let is_marked = |pod: &Value| {
                pod["metadata"]["annotations"]["huawei.com/pod-status"] == "Unhealthy-CardUnhealthy"
            };
            assert_eq!(uid(&pods(&rig, &set, 1, is_marked).await[0]), uid(&old[0]));
        }
    }
}

/// Reports a node as sub-healthy, as a public fault of its storage does.
async fn degrade(rig: &Rig, node: &str) {
    let influence = json!([{"nodeName": node, "deviceIds": [0, 1, 2, 3, 4, 5, 6, 7]}]);
    let (id, time) = (format!("degraded-{node}"), 1_800_000_000_000_i64);
    let fault = json!({"faultId": id, "faultType": "NPU", "faultCode": "010001001", "faultTime": time, "assertion": "occur", "influence": influence});
    let request = json!({"id": id, "timestamp": time, "version": "1.0", "resource": "fd-online", "faults": [fault]});
    let metadata =
        json!({"name": id, "namespace": "mindx-dl", "labels": {"mc-consumer-publicfault": "true"}});
    rig.create(
        Kind::CONFIG_MAP,
        json!({"metadata": metadata, "data": {"PublicFault": request.to_string()}}),
    )
    .await;
}

#[tokio::test]
async fn jobs_leave_sub_healthy_nodes_and_widen_when_there_is_no_room() {
    let rig = Rig::lab(BIN, "910b=4").no_control().start().await;
    let _control = rig.control(&["--widen-after", "500ms"]).await;

    // The marks are those that the tracker sets, once the job's agent has agreed to a hot switch.
    let labels = "fault-scheduling=force subHealthyStrategy=hotSwitch";
    let (job, _) = running(&rig, ACJOB, labelled(acjob("hot", 1, template(8)), labels), 2).await;
    annotate(&rig, "hot-worker-0", json!({"inHotSwitchFlow": "true", "needOperatorOpe": "create"}))
        .await;
    let with_backup = pods(&rig, &job, 3, runs).await;
    annotate(&rig, "hot-worker-0", json!({"needVolcanoOpe": "delete"})).await;
    let switched =
        pods(&rig, &job, 2, |pod| pod["metadata"]["annotations"]["podType"].is_null()).await;
    assert_eq!(
        [uid(&switched[0]), uid(&switched[1])],
        [uid(&with_backup[0]), uid(&with_backup[2])]
    );
    let history = record(&rig, &job, |record| !record.restarts.is_empty()).await;
    assert_eq!((history.count, history.restarts[0].scope), (0, Reach::HotSwitch));
    remove(&rig, &job).await;

    // A finalizer stands for the time that a checkpoint takes.
    create_reset_config(&rig, "tired").await;
    let labels = "fault-scheduling=force subHealthyStrategy=graceExit pod-rescheduling=on";
    let (job, old) =
        running(&rig, ACJOB, labelled(acjob("tired", 2, template(8)), labels), 3).await;
    let hold = async |finalizers: Value| {
        rig.patch(Kind::POD, name(&old[1]), json!({"metadata": {"finalizers": finalizers}})).await
    };
    hold(json!(["example.com/checkpoint"])).await;
    degrade(&rig, node(&old[1])).await;
    reset_config_says(&rig, "tired", r#""GracefulExit":1"#).await;
    hold(Value::Null).await;
    let (history, new, _) = recovered(&rig, &job, 1, &old).await;
    assert!(
        history.restarts[0].faults[0].cause == Cause::SubHealthFault
            && node(&new[1]) != node(&old[1])
    );
    reset_config_says(&rig, "tired", r#""GracefulExit":0"#).await;

    // No node is spare now, so the job lets go of all of them, and waits whole.
    rig.fault(&[node(&new[2]), "1", "--reset", "fails"]).await;
    record(&rig, &job, |record| {
        record.current().is_some_and(|restart| restart.scope == Reach::Job)
    })
    .await;
    pods(&rig, &job, 3, |pod| node(pod).is_empty()).await;
    rig.fault(&[node(&new[2]), "1", "--clear"]).await;
    rig.sirdar(&["chip", "release", node(&new[2]), "1"]).await;
    assert_eq!(recovered(&rig, &job, 2, &new).await.2, [true; 3]);
}

#[tokio::test]
async fn only_the_job_that_asks_leaves_a_sub_healthy_node_and_the_cost_is_on_record() {
    let (rig, http) = (Rig::lab(BIN, "910b=2").no_control().start().await, Port::any().unwrap());
    let _control = rig.control(&["--http", &http.address().to_string(), "--api-qps", "500"]).await;
    let mut jobs = Vec::new();
    for (name, labels) in [
        ("leaves", "fault-scheduling=grace subHealthyStrategy=forceExit process-recover-enable=on"),
        ("ignores", "fault-scheduling=force subHealthyStrategy=ignore"),
        ("has-no-agent", "fault-scheduling=force subHealthyStrategy=hotSwitch"),
    ] {
        jobs.push(running(&rig, ACJOB, labelled(acjob(name, 1, template(1)), labels), 2).await);
    }
    let (ailing, (leaves, old)) = (node(&jobs[0].1[0]), &jobs[0]);
    assert!(jobs.iter().flat_map(|(_, pods)| pods).all(|pod| node(pod) == ailing));
    degrade(&rig, ailing).await;
    let (history, new, replaced) = recovered(&rig, leaves, 1, old).await;
    assert!(replaced == [true, true] && new.iter().all(|pod| node(pod) != ailing));
    reaches(&rig, leaves, "Running", "In-process recovery is not available").await;
    event(&rig, &format!("has-no-agent-{}", uid(&jobs[2].0)), "is sub-healthy, but no PyTorch")
        .await;
    for (job, old) in &jobs[1..] {
        assert_eq!(recovered(&rig, job, 0, old).await.2, [false, false]);
    }

    let lost = history.time_lost(Timestamp::now()).as_secs_f64();
    let why = rig.sirdar(&["why", "job/leaves"]).await.success();
    assert!(why.contains("Restarts: 1. Time lost: ") && why.contains("is sub-healthy"), "{why}");
    let value = async |name| metric(http.address(), name).await;
    eventually("the metrics", async || {
        value("sirdar_recovery_seconds_count").await.filter(|it| *it == 1.0)
    })
    .await;
    for (name, wanted) in [
        (r#"sirdar_job_restarts_total{cause="SubHealthFault"}"#, 1.0),
        (r#"sirdar_job_restarts_total{cause="CardUnhealthy"}"#, 0.0),
        ("sirdar_recovery_seconds_sum", lost),
        ("sirdar_chip_hours_lost_total", 2.0 * lost / 3600.0),
    ] {
        let found = value(name).await.unwrap();
        assert!((found - wanted).abs() <= wanted / 10.0, "{name} is {found}, not {wanted}");
    }
}
