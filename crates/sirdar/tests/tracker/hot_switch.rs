//! The tracker's steps of a hot switch, with grpcurl as the training agent.

use futures::future::join_all;
use serde_json::{Value, json};
use sirdar_api::recovery::hot_switch::{
    BACKUP, CONTROLLER_REQUEST, FAULT_TYPE, IN_FLOW, POD_TYPE, RECOVERY_REQUEST, SOURCE_NAME,
};
use sirdar_npu::FaultLevel;
use sirdar_testkit::{Kind, Rig, Scope};

use crate::{
    faults::{SEND, public_fault},
    grpcurl::{Client, Stream},
    site::{BIN, Job, Site, grpc_address, nodes_by_rank, report_with, text},
};

const SUBSCRIBE: &str = "Recover/SubscribeProcessManageSignal";

/// The code with which a method of `Recover` answers.
async fn code(client: &Client<'_>, method: &str, id: &str, mut request: Value) -> i64 {
    request["jobId"] = id.into();
    client.call(&format!("Recover/{method}"), &request).await["code"].as_i64().unwrap()
}

async fn register(client: &Client<'_>, id: &str) -> Stream {
    assert_eq!(
        [code(client, "Init", id, json!({})).await, code(client, "Register", id, json!({})).await],
        [0, 0]
    );
    client.stream(SUBSCRIBE, &json!({"jobId": id})).await
}

async fn action(signals: &Stream, want: &str) -> Value {
    signals.message(|signal| signal["actions"] == json!([want])).await
}

async fn mark(rig: &Rig, pod: &str, key: &str, want: Option<&str>) -> Value {
    rig.wait_for(Kind::POD, pod, |pod| pod["metadata"]["annotations"][key].as_str() == want).await
}

/// A job of two pods, of which the second is on a sub-healthy chip.
async fn ailing_job(site: &Site) -> Job {
    let job = Job::new("team", "train");
    join_all([0, 1, 2].map(|node| site.add_node(node))).await;
    site.run_job(&job, 2, json!({"subHealthyStrategy": "hotSwitch"})).await;
    site.write_report(1, &report_with(Some(FaultLevel::SubHealth))).await;
    job
}

/// Does what the job controller would.
async fn add_backup(site: &Site, job: &Job) {
    let source = mark(site, &job.pod_name(1), CONTROLLER_REQUEST, Some("create")).await;
    let mut backup = job.pod_on("backup", 1, 2);
    for (key, value) in
        [(IN_FLOW, "true"), (POD_TYPE, BACKUP), (SOURCE_NAME, text(&source["metadata"]["name"]))]
    {
        backup["metadata"]["annotations"][key] = value.into();
    }
    site.create(Kind::POD, backup).await;
    site.patch(
        Kind::POD,
        job.pod_name(1),
        json!({"metadata": {"annotations": {CONTROLLER_REQUEST: null}}}),
    )
    .await;
}

#[tokio::test]
async fn a_switch_goes_on_across_a_restart_of_the_tracker() {
    let mut site = Site::start(&[]).await;
    let job = ailing_job(&site).await;
    let in_process = Job::new("team", "in-process");
    site.run_job(&in_process, 1, json!({"process-recover-enable": "on"})).await;
    let client = Client::new(&site, site.grpc);
    let (migrate, migrated) =
        (json!({"strategies": ["migration"]}), json!({"status": {"code": 0}}));
    for (method, id, request, want) in [
        ("HealthCheck", "", json!({}), 0),
        ("Init", "nobody", json!({}), 402),
        ("Init", &in_process.id, json!({}), 403),
        ("Register", &job.id, json!({}), 408),
        ("ReportRecoverStrategy", &job.id, migrate.clone(), 400),
        ("ReportProcessFault", &job.id, json!({}), 403),
    ] {
        assert_eq!(code(&client, method, id, request).await, want, "{method} {id}");
    }

    let signals = register(&client, &job.id).await;
    let ranks = json!([{"rankId": "2", "faultType": "1"}, {"rankId": "3", "faultType": "1"}]);
    assert_eq!(action(&signals, "hot switch").await["faultRanks"], ranks);
    add_backup(&site, &job).await;
    assert_eq!(code(&client, "ReportRecoverStrategy", &job.id, migrate.clone()).await, 401);
    let before = site.summary(&job, |_| true).await;
    site.patch_status(Kind::POD, "team/backup", json!({"phase": "Running"})).await;
    action(&signals, "new pod running").await;

    site.restart().await;
    let client = Client::new(&site, site.grpc);
    let signals = client.stream(SUBSCRIBE, &json!({"jobId": job.id})).await;
    action(&signals, "new pod running").await;
    assert_eq!(code(&client, "ReportRecoverStrategy", &job.id, migrate).await, 0);
    let source = mark(&site, &job.pod_name(1), RECOVERY_REQUEST, Some("delete")).await;
    assert_eq!(source["metadata"]["labels"][FAULT_TYPE], "SubHealth");
    assert_eq!(site.summary(&job, |_| true).await, before);

    site.delete_now(Kind::POD, job.pod_name(1)).await;
    assert_eq!(action(&signals, "change_strategy").await["changeStrategy"], "migration");
    let after = &site.summary(&job, |_| true).await["data"];
    assert_eq!(
        (text(&after["job_status"]), nodes_by_rank(after).unwrap()),
        ("running", "n0 n0 n2 n2".into())
    );
    assert_eq!(code(&client, "ReportRecoverStatus", &job.id, migrated).await, 0);
    mark(&site, "team/backup", IN_FLOW, None).await;
    assert!(site.event("HotSwitchDone").await.contains("backup has taken over"));
    signals.message(|signal| signal["signalType"] == "keep-alive").await;
}

#[tokio::test]
async fn a_backup_that_never_runs_is_given_up() {
    let site = Site::start(&["--backup-timeout", "4s"]).await;
    let job = ailing_job(&site).await;
    assert!(site.event("HotSwitchWaits").await.contains("no PyTorch or MindSpore training agent"));
    let signals = register(&Client::new(&site, site.grpc), &job.id).await;
    add_backup(&site, &job).await;
    action(&signals, "stop switch").await;
    mark(&site, "team/backup", CONTROLLER_REQUEST, Some("delete")).await;
    mark(&site, &job.pod_name(1), IN_FLOW, None).await;
    assert!(
        site.event("HotSwitchOff").await.contains("no backup of pod uid-of-train-1 came to run")
    );
    assert_eq!(site.summary(&job, |_| true).await["data"]["job_status"], "running");
}

const TRAINING: &str = "
apiVersion: mindxdl.gitee.com/v1
kind: AscendJob
metadata:
  name: train
  labels: {framework: pytorch, subHealthyStrategy: hotSwitch, fault-scheduling: force}
spec:
  replicaSpecs:
    Master: &replica
      template:
        spec:
          containers:
          - {name: ascend, image: train, resources: {limits: {huawei.com/Ascend910: 8}}}
    Worker: *replica
";

#[tokio::test]
async fn in_the_lab_all_parts_move_a_rank_off_a_sub_healthy_chip_and_the_leader_stays() {
    let rig = Rig::lab(BIN, "910b=3").no_control().start().await;
    let mut control = rig.control(&[]).await;
    let client = Client::new(&rig, grpc_address(&mut control).await);
    let id = text(&rig.apply(TRAINING).await[0]["metadata"]["uid"]).to_owned();
    let summary = async || {
        let is_complete = |map: &Value| nodes_by_rank(&map["data"]).is_some();
        rig.wait_for(Kind::CONFIG_MAP, "job-summary-train", is_complete).await["data"].take()
    };
    summary().await;
    let [leader, source] = rig.wait_for_running(Scope::all(), 2).await.try_into().unwrap();
    let signals = register(&client, &id).await;

    let mut slow_link = public_fault("occur");
    slow_link["faults"][0]["faultCode"] = "010001001".into();
    slow_link["faults"][0]["influence"][0]["nodeName"] = source["spec"]["nodeName"].clone();
    assert_eq!(client.call(SEND, &slow_link).await["code"], 0);
    action(&signals, "new pod running").await;
    rig.wait_for_running(Scope::all(), 3).await;
    assert!(nodes_by_rank(&summary().await).unwrap().ends_with(text(&source["spec"]["nodeName"])));

    assert_eq!(
        code(&client, "ReportRecoverStrategy", &id, json!({"strategies": ["migration"]})).await,
        0
    );
    action(&signals, "change_strategy").await;
    assert_eq!(code(&client, "ReportRecoverStatus", &id, json!({"status": {"code": 0}})).await, 0);
    let [kept, backup] = rig.wait_for_running(Scope::all(), 2).await.try_into().unwrap();
    assert_eq!(kept["metadata"]["uid"], leader["metadata"]["uid"]);
    assert_ne!(backup["spec"]["nodeName"], source["spec"]["nodeName"]);
    let after = summary().await;
    assert!(
        after["job_status"] == "running"
            && nodes_by_rank(&after).unwrap().ends_with(text(&backup["spec"]["nodeName"]))
    );
    for key in [IN_FLOW, POD_TYPE] {
        mark(&rig, text(&backup["metadata"]["name"]), key, None).await;
    }
}
