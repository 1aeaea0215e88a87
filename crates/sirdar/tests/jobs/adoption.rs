//! A job as MindCluster's operator and `clusterd` leave it, written out by hand.

use super::*;

const TABLE: &str = r#"{"status":"completed","server_list":[{"device":[{"device_id":"4","device_ip":"192.168.0.4","rank_id":"0"}],"server_id":"10.0.0.0","host_ip":"10.0.0.0","container_ip":"10.244.0.0"},{"device":[{"device_id":"4","device_ip":"192.168.1.4","rank_id":"1"}],"server_id":"10.0.0.1","host_ip":"10.0.0.1","container_ip":"10.244.0.1"}],"server_count":"2","version":"1.0"}"#;
const SUMMARY: &str = r#"{"status":"complete","server_list":[{"device":[{"device_id":"4","device_ip":"192.168.0.4","rank_id":"0"}],"server_id":"10.0.0.0","host_ip":"10.0.0.0","super_pod_id":-1,"server_name":"n0","server_sn":"","pod_name":"old-master-0","container_ids":{"ascend":"containerd://0"}},{"device":[{"device_id":"4","device_ip":"192.168.1.4","rank_id":"1"}],"server_id":"10.0.0.1","host_ip":"10.0.0.1","super_pod_id":-1,"server_name":"n1","server_sn":"","pod_name":"old-worker-0","container_ids":{"ascend":"containerd://1"}}],"server_count":"2","total":1}"#;
const LONG_AGO: &str = "2025-01-01T00:00:00Z";

fn owned_by(job: &Value, name: &str) -> Value {
    let owner = json!({"apiVersion": job["apiVersion"], "kind": job["kind"], "name": "old", "uid": uid(job), "controller": true});
    json!({"name": name, "ownerReferences": [owner]})
}

async fn run_pod(rig: &Rig, job: &Value, role: &str, rank: usize) {
    let (node, name) = (format!("n{rank}"), format!("old-{role}-0"));
    let ready = json!({"conditions": [{"type": "Ready", "status": "True"}]});
    rig.create(Kind::NODE, json!({"metadata": {"name": node}, "status": ready})).await;
    let chip = json!({"device_id": "4", "device_ip": format!("192.168.{rank}.4")});
    let devices =
        json!({"host_ip": format!("10.0.0.{rank}"), "super_pod_id": -1, "devices": [chip]});
    let mut pod = template(1);
    pod["metadata"] = owned_by(job, &name);
    pod["metadata"]["labels"] = json!({
        "training.kubeflow.org/job-name": "old",
        "training.kubeflow.org/replica-type": role,
        "training.kubeflow.org/replica-index": "0",
        "version": "4",
    });
    pod["metadata"]["annotations"] = json!({
        "scheduling.k8s.io/group-name": format!("old-{}", uid(job)),
        "volcano.sh/task-spec": role,
        "hccl/rankIndex": rank.to_string(),
        "huawei.com/Ascend910": "Ascend910-4",
        "ascend.kubectl.kubernetes.io/ascend-910-configuration": devices.to_string(),
    });
    pod["spec"]["containers"][0]["env"] = json!([{"name": "MASTER_ADDR", "value": "10.96.0.77"}]);
    (pod["spec"]["nodeName"], pod["spec"]["schedulerName"]) = (json!(node), json!("volcano"));
    rig.create(Kind::POD, pod).await;
    let container = json!({"name": "ascend", "containerID": format!("containerd://{rank}"), "image": "train", "imageID": "", "ready": true, "restartCount": 5});
    let status = json!({"phase": "Running", "podIP": format!("10.244.0.{rank}"), "containerStatuses": [container]});
    rig.patch_status(Kind::POD, name, status).await;
}

#[tokio::test]
async fn a_running_job_is_taken_over_with_nothing_restarted_or_rewritten() {
    let rig = Rig::bare().sirdar(BIN).start().await;
    let mut job = acjob("old", 1, template(1));
    job["metadata"]["labels"]["fault-scheduling"] = json!("force");
    // The operator enforces neither, and both are long since exceeded.
    job["spec"]["runPolicy"] = json!({"activeDeadlineSeconds": 3600, "backoffLimit": 3});
    let job = rig.create(ACJOB, job).await;
    let condition = json!({"type": "Running", "status": "True", "reason": "JobRunning", "lastTransitionTime": LONG_AGO});
    let status = json!({"conditions": [condition], "replicaStatuses": {}, "startTime": LONG_AGO});
    rig.patch_status(ACJOB, "old", status).await;
    let mut metadata = owned_by(&job, &format!("old-{}", uid(&job)));
    metadata["labels"] = job["metadata"]["labels"].clone();
    let spec = json!({"minMember": 2, "queue": "default"});
    rig.create(
        POD_GROUP,
        json!({"metadata": metadata, "spec": spec, "status": {"phase": "Running"}}),
    )
    .await;
    let spec = json!({"clusterIP": "10.96.0.77", "ports": [{"port": 2222}]});
    rig.create(Kind::SERVICE, json!({"metadata": owned_by(&job, "old-master-0"), "spec": spec}))
        .await;
    run_pod(&rig, &job, "master", 0).await;
    run_pod(&rig, &job, "worker", 1).await;
    let summary = json!({
        "cm_index": "0", "framework": "pytorch", "hccl.json": SUMMARY, "job_id": uid(&job), "job_name": "old",
        "job_status": "running", "masterAddr": "10.96.0.77", "operator": "add", "sharedTorIp": "", "sid": uid(&job),
        "time": "1735689600", "total": "1",
    });
    let mut untouched = Vec::new();
    for (name, labels, data) in [
        (
            "job-summary-old",
            json!({"outside-job-info": "true", "ring-controller.atlas": "ascend-910"}),
            summary,
        ),
        ("rings-config-old", json!({}), json!({"hccl.json": TABLE, "version": "1735689600"})),
        ("reset-config-old", json!({"reset": "true"}), json!({"reset.json": r#"{"RetryTime":4}"#})),
    ] {
        let map = json!({"metadata": {"name": name, "labels": labels}, "data": data});
        untouched.push((Kind::CONFIG_MAP, rig.create(Kind::CONFIG_MAP, map).await));
    }
    untouched.extend(rig.list(Kind::POD).await.into_iter().map(|pod| (Kind::POD, pod)));

    let _control = rig.control(&[]).await;
    reaches(&rig, &job, "Running", "the job is running").await;
    // By the time that a later job has its summary, every part has looked at this one.
    rig.create(ACJOB, acjob("later", 1, template(1))).await;
    rig.wait_for(Kind::CONFIG_MAP, "job-summary-later", |_| true).await;
    for (kind, before) in &untouched {
        let now = rig.get(*kind, address(before)).await.unwrap();
        assert_eq!(
            now["metadata"]["resourceVersion"], before["metadata"]["resourceVersion"],
            "{now}"
        );
    }

    let worker = rig.get(Kind::POD, "old-worker-0").await.unwrap();
    rig.delete_now(Kind::POD, "old-worker-0").await;
    let new = rig.wait_for(Kind::POD, "old-worker-0", |pod| uid(pod) != uid(&worker)).await;
    let master = json!({"name": "MASTER_ADDR", "value": "10.96.0.77"});
    assert!(new["spec"]["containers"][0]["env"].as_array().unwrap().contains(&master));
    let is_broken = |map: &Value| map["data"]["job_status"] == "failed";
    assert_eq!(
        rig.wait_for(Kind::CONFIG_MAP, "job-summary-old", is_broken).await["data"]["time"],
        "1735689600"
    );
}
