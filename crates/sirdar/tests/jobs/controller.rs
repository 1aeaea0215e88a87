//! The job controller alone. The tests play the scheduler and the kubelets.

use super::*;

async fn set_phase(rig: &Rig, pod: &str, phase: &str) {
    rig.patch_status(Kind::POD, pod, json!({"phase": phase})).await;
}

async fn running(rig: &Rig, kind: Kind, job: Value, count: usize) -> (Value, Vec<Value>) {
    let job = admitted(rig, kind, job).await;
    let pods = pods(rig, &job, count, |_| true).await;
    for pod in &pods {
        set_phase(rig, name(pod), "Running").await;
    }
    reaches(rig, &job, "Running", "").await;
    record(rig, &job, |record| record.progress.is_some()).await;
    (job, pods)
}

fn with_run_policy(mut job: Value, policy: Value) -> Value {
    job["spec"]["runPolicy"] = policy;
    job
}

#[tokio::test]
async fn jobs_live_side_by_side() {
    let rig = Rig::bare().sirdar(BIN).start().await;
    let _control = rig.control(&["--only", "jobs"]).await;
    tokio::join!(
        pods_wait_for_admission_and_then_find_the_master(&rig),
        invalid_jobs_name_their_field(&rig),
        a_job_recreated_at_once_gets_pods(&rig),
        a_collected_pod_does_not_run_again_and_the_end_is_final(&rig),
        timers_fire_by_themselves(&rig),
        a_failed_pod_is_replaced_with_no_other_event(&rig),
        edits_of_a_running_job_reach_its_group(&rig),
        a_running_job_outlives_its_queue_and_a_bad_edit(&rig),
        a_taken_name_and_a_refused_pod_are_reported(&rig),
        a_volcano_job_gets_its_plugins_and_follows_its_policies(&rig),
    );
}

async fn pods_wait_for_admission_and_then_find_the_master(rig: &Rig) {
    let job = rig.create(ACJOB, acjob("first", 1, template(8))).await;
    reaches(rig, &job, "Created", "yet to admit").await;
    assert_eq!(rig.get(Kind::POD, "first-master-0").await, None);
    let group = rig.patch(POD_GROUP, group_of(&job), json!({"status": {"phase": "Inqueue"}})).await;
    let wanted = json!({"minMember": 2, "minTaskMember": {"master": 1, "worker": 1}, "minResources": {"huawei.com/Ascend910": "16"}});
    assert_eq!(group["spec"], wanted);

    let [master, worker] = &pods(rig, &job, 2, |_| true).await[..] else { unreachable!() };
    let service = rig.get(Kind::SERVICE, "first-master-0").await.unwrap()["spec"].take();
    let variable = json!({"name": "MASTER_ADDR", "value": service["clusterIP"]});
    assert!(worker["spec"]["containers"][0]["env"].as_array().unwrap().contains(&variable));
    let selects = |pod: &Value| {
        service["selector"]
            .as_object()
            .unwrap()
            .iter()
            .all(|(key, it)| pod["metadata"]["labels"][key] == *it)
    };
    assert!(selects(master) && !selects(worker) && service["ports"][0]["port"] == 2222);
}

async fn invalid_jobs_name_their_field(rig: &Rig) {
    let mut no_framework = acjob("no-framework", 1, template(1));
    no_framework["metadata"]["labels"] = json!({});
    let no_queue = with_run_policy(
        acjob("no-queue", 1, template(1)),
        json!({"schedulingPolicy": {"queue": "nowhere"}}),
    );
    let mut bad_mount = acjob("bad-mount", 1, template(1));
    bad_mount["spec"]["replicaSpecs"]["Worker"]["template"]["spec"]["containers"][0]["volumeMounts"] =
        json!([{"name": "missing", "mountPath": "/data"}]);
    let mut typo = template(1);
    typo["spec"]["nodeSelecter"] = json!({"rack": "7"});
    for (job, words) in [
        (
            admitted(rig, VCJOB, vcjob("typo", 1, typo)).await,
            r#"unknown field "spec.nodeSelecter""#,
        ),
        (rig.create(ACJOB, no_framework).await, "metadata.labels.framework"),
        (admitted(rig, ACJOB, bad_mount).await, "spec.containers[0].volumeMounts[0].name"),
        (admitted(rig, ACJOB, acjob(&"long".repeat(16), 1, template(1))).await, "no more than 63"),
        (rig.create(ACJOB, no_queue).await, "InvalidQueue: spec.runPolicy.schedulingPolicy.queue"),
    ] {
        reaches(rig, &job, "Failed", words).await;
        event(rig, name(&job), words).await;
        pods(rig, &job, 0, |_| true).await;
    }
}

async fn a_failed_pod_is_replaced_with_no_other_event(rig: &Rig) {
    let mut job = vcjob("lone", 1, template(1));
    job["spec"]["maxRetry"] = json!(10);
    job["spec"]["policies"] = json!([{"event": "PodFailed", "action": "RestartPod"}]);
    let (job, mut current) = running(rig, VCJOB, job, 1).await;
    for _ in 0..3 {
        set_phase(rig, "lone-t-0", "Failed").await;
        let failed = current.remove(0);
        current = pods(rig, &job, 1, |pod| uid(pod) != uid(&failed)).await;
    }
}

async fn edits_of_a_running_job_reach_its_group(rig: &Rig) {
    let policy = json!({"schedulingPolicy": {"minAvailable": 3}});
    let mut job = with_run_policy(acjob("shrunk", 2, template(1)), policy);
    job["metadata"]["labels"]["fault-scheduling"] = json!("force");
    let (job, _) = running(rig, ACJOB, job, 3).await;
    let edit = json!({
        "metadata": {"labels": {"fault-scheduling": null}, "annotations": {"ProcessRecoverStrategy": "x"}},
        "spec": {"replicaSpecs": {"Worker": {"replicas": 1}}},
    });
    rig.patch(ACJOB, "shrunk", edit).await;
    pods(rig, &job, 2, |_| true).await;
    let group = rig.wait_for(POD_GROUP, group_of(&job), |it| it["spec"]["minMember"] == 2).await;
    assert_eq!(group["metadata"]["labels"], json!({"framework": "pytorch"}));
    assert_eq!(group["metadata"]["annotations"]["ProcessRecoverStrategy"], "x");
}

/// No garbage collector runs here, as none has in the first moments on a real cluster.
async fn a_job_recreated_at_once_gets_pods(rig: &Rig) {
    running(rig, ACJOB, acjob("again", 1, template(1)), 2).await;
    rig.delete(ACJOB, "again").await;
    let (job, _) = running(rig, ACJOB, acjob("again", 1, template(1)), 2).await;
    let service = rig.get(Kind::SERVICE, "again-master-0").await.unwrap();
    assert_eq!(service["metadata"]["ownerReferences"][0]["uid"], uid(&job));
}

async fn a_collected_pod_does_not_run_again_and_the_end_is_final(rig: &Rig) {
    let (job, _) = running(rig, ACJOB, acjob("done", 2, template(1)), 3).await;
    for pod in ["done-worker-0", "done-worker-1", "done-master-0"] {
        set_phase(rig, pod, "Succeeded").await;
        rig.delete(Kind::POD, pod).await;
    }
    let ended = reaches(rig, &job, "Succeeded", "3 of 3").await;
    rig.wait_until_gone(POD_GROUP, group_of(&job)).await;

    // The TTL shows that the controller has seen the edit.
    let edit = json!({"replicaSpecs": {"Worker": {"replicas": 5}}, "runPolicy": {"ttlSecondsAfterFinished": 0}});
    rig.patch(
        ACJOB,
        "done",
        json!({"metadata": {"finalizers": ["example.com/keep"]}, "spec": edit}),
    )
    .await;
    let expired =
        rig.wait_for(ACJOB, "done", |job| !job["metadata"]["deletionTimestamp"].is_null()).await;
    assert_eq!(expired["status"], ended["status"]);
    assert!(rig.list_in(Kind::POD, &Scope::all().label("job-name", "done")).await.is_empty());
}

async fn timers_fire_by_themselves(rig: &Rig) {
    let policy =
        json!({"activeDeadlineSeconds": 3, "ttlSecondsAfterFinished": 2, "cleanPodPolicy": "All"});
    let job = rig.create(ACJOB, with_run_policy(acjob("late", 1, template(1)), policy)).await;
    event(rig, "late", "outlived activeDeadlineSeconds").await;
    rig.wait_until_gone(ACJOB, "late").await;
    assert_eq!(rig.get(POD_GROUP, group_of(&job)).await, None);

    let job = with_run_policy(acjob("swept", 1, template(1)), json!({"cleanPodPolicy": "Running"}));
    let (job, _) = running(rig, ACJOB, job, 2).await;
    set_phase(rig, "swept-worker-0", "Failed").await;
    pods(rig, &job, 1, |pod| name(pod) == "swept-worker-0").await;
    assert_eq!(rig.get(Kind::SERVICE, "swept-master-0").await, None);
}

async fn a_running_job_outlives_its_queue_and_a_bad_edit(rig: &Rig) {
    rig.create(sirdar_api::group::QUEUE, json!({"metadata": {"name": "team"}})).await;
    let job = with_run_policy(
        acjob("edited", 1, template(1)),
        json!({"schedulingPolicy": {"queue": "team"}}),
    );
    let (job, _) = running(rig, ACJOB, job, 2).await;
    rig.delete(sirdar_api::group::QUEUE, "team").await;
    rig.patch(ACJOB, "edited", json!({"spec": {"successPolicy": "Any"}})).await;
    event(rig, "edited", "left as they are").await;
    rig.patch(
        ACJOB,
        "edited",
        json!({"spec": {"successPolicy": null, "replicaSpecs": {"Worker": {"replicas": 2}}}}),
    )
    .await;
    pods(rig, &job, 3, |_| true).await;
    reaches(rig, &job, "Running", "").await;
    assert_eq!(rig.get(POD_GROUP, group_of(&job)).await.unwrap()["spec"]["minMember"], 3);
}

async fn a_taken_name_and_a_refused_pod_are_reported(rig: &Rig) {
    rig.create(Kind::POD, json!({"metadata": {"name": "taken-t-0"}, "spec": template(1)["spec"]}))
        .await;
    let mut template = template(1);
    template["spec"]["priorityClassName"] = json!("urgent");
    let job = admitted(rig, VCJOB, vcjob("taken", 1, template)).await;
    reaches(rig, &job, "Pending", "pod taken-t-0 exists and is not this job's").await;
    rig.delete(Kind::POD, "taken-t-0").await;
    reaches(rig, &job, "Pending", "no PriorityClass with name urgent").await;
    rig.create(Kind::PRIORITY_CLASS, json!({"metadata": {"name": "urgent"}, "value": 1})).await;
    pods(rig, &job, 1, |_| true).await;
}

async fn a_volcano_job_gets_its_plugins_and_follows_its_policies(rig: &Rig) {
    let mut job = vcjob("mpi", 2, template(1));
    job["spec"]["plugins"] = json!({"env": [], "svc": [], "ssh": []});
    job["spec"]["policies"] = json!([{"event": "PodEvicted", "action": "RestartJob"}, {"event": "PodFailed", "action": "AbortJob"}]);
    let (job, old) = running(rig, VCJOB, job, 2).await;
    assert_eq!(rig.get(Kind::SERVICE, "mpi").await.unwrap()["spec"]["clusterIP"], "None");
    assert!(rig.get(Kind::NETWORK_POLICY, "mpi").await.is_some());
    let key = async || rig.get(Kind::SECRET, "mpi-ssh").await.unwrap()["data"]["id_rsa"].take();
    let first_key = key().await;

    rig.delete(Kind::POD, "mpi-t-1").await;
    pods(rig, &job, 2, |pod| old.iter().all(|old| uid(old) != uid(pod))).await;
    assert!(first_key.is_string() && key().await == first_key);
    rig.patch(VCJOB, "mpi", json!({"spec": vcjob("mpi", 3, template(1))["spec"]})).await;
    pods(rig, &job, 3, |_| true).await;
    assert_eq!(rig.get(Kind::CONFIG_MAP, "mpi-svc").await.unwrap()["data"]["VC_T_NUM"], "3");

    set_phase(rig, "mpi-t-0", "Failed").await;
    let status = reaches(rig, &job, "Aborted", "pod mpi-t-0").await["status"].take();
    assert_eq!([&status["retryCount"], &status["failed"], &status["pending"]], [1, 1, 0]);
}

#[tokio::test]
async fn counts_survive_a_crash_and_no_deletion_is_missed() {
    let mut rig = Rig::bare().sirdar(BIN).start().await;
    let mut control = rig.control(&["--only", "jobs"]).await;
    let job = with_run_policy(acjob("frail", 2, template(1)), json!({"backoffLimit": 2}));
    let (job, _) = running(&rig, ACJOB, job, 3).await;
    let group = rig.get(POD_GROUP, group_of(&job)).await.unwrap();
    set_phase(&rig, "frail-worker-1", "Succeeded").await;
    record(&rig, &job, |it| {
        it.progress.iter().any(|progress| progress.succeeded.contains("worker", 1))
    })
    .await;
    let replaced = async |rig: &Rig, generation: &str| {
        rig.wait_for(Kind::POD, "frail-worker-0", |pod| {
            pod["metadata"]["labels"]["version"] == generation
        })
        .await;
        set_phase(rig, "frail-worker-0", "Running").await;
        reaches(rig, &job, "Running", "").await;
    };

    control.kill();
    rig.delete(Kind::POD, "frail-worker-0").await;
    rig.delete(Kind::POD, "frail-worker-1").await;
    control.restart();
    replaced(&rig, "1").await;

    // The new API server has no history, so the watch cannot resume and the deletion shows only in a list.
    control.signal(libc::SIGSTOP);
    rig.control_plane().restart_api_server().await.unwrap();
    rig.delete(Kind::POD, "frail-worker-0").await;
    rig.control_plane().restart_api_server().await.unwrap();
    control.signal(libc::SIGCONT);
    replaced(&rig, "2").await;
    assert_eq!(uid(&rig.get(POD_GROUP, group_of(&job)).await.unwrap()), uid(&group));

    control.restart();
    rig.delete(Kind::POD, "frail-worker-0").await;
    reaches(
        &rig,
        &job,
        "Failed",
        "pod frail-worker-0: deleted. No restarts are left: backoffLimit is 2",
    )
    .await;
    assert_eq!(rig.get(Kind::POD, "frail-worker-1").await, None);
}
