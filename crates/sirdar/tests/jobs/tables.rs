//! Delivery of rank tables. The tests play the scheduler and the kubelets.

use std::{collections::BTreeMap, fs};

use sirdar_api::core::Meta;

use super::*;

const DEVICES: &str = "ascend.kubectl.kubernetes.io/ascend-910-configuration";

fn devices(host: usize, chips: usize) -> String {
    let chip = |id: usize| json!({"device_id": id.to_string(), "device_ip": format!("192.168.{host}.{id}")});
    json!({"host_ip": format!("10.0.0.{host}"), "devices": (0..chips).map(chip).collect::<Vec<_>>()}).to_string()
}

/// Binds each pod to a host of its own from `first_host` on, and starts it.
async fn start(rig: &Rig, pods: &[Value], first_host: usize, chips: usize) {
    for (pod, host) in pods.iter().zip(first_host..) {
        let meta: Meta = serde_json::from_value(pod["metadata"].clone()).unwrap();
        rig.cluster()
            .bind(&meta, &format!("n{host}"), &BTreeMap::from([(DEVICES, devices(host, chips))]))
            .await
            .unwrap();
        rig.patch_status(
            Kind::POD,
            name(pod),
            json!({"phase": "Running", "podIP": format!("10.244.0.{host}")}),
        )
        .await;
    }
}

async fn create_map(rig: &Rig, job: &str) {
    let data = json!({"hccl.json": "{\n  \"status\": \"initializing\"\n}\n", "mine": "kept"});
    rig.create(
        Kind::CONFIG_MAP,
        json!({"metadata": {"name": format!("rings-config-{job}")}, "data": data}),
    )
    .await;
}

/// The status of a table, and its hosts by rank.
fn summary(table: &str) -> String {
    let table: Value = serde_json::from_str(table).unwrap_or_default();
    let hosts = table["server_list"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|server| text(&server["host_ip"]));
    [text(&table["status"])].into_iter().chain(hosts).collect::<Vec<_>>().join(" ")
}

/// Waits for the job's ConfigMap to hold this summary, and returns its version.
async fn map_says(rig: &Rig, job: &str, wanted: &str) -> i64 {
    let says = |map: &Value| summary(text(&map["data"]["hccl.json"])) == wanted;
    let map = rig.wait_for(Kind::CONFIG_MAP, format!("rings-config-{job}"), says).await;
    assert_eq!(map["data"]["mine"], "kept");
    text(&map["data"]["version"]).parse().unwrap()
}

fn mounting(job: &str) -> Value {
    let mut template = template(2);
    template["spec"]["volumes"] = json!([
        {"name": "config", "configMap": {"name": format!("rings-config-{job}")}},
        {"name": "ranktable", "hostPath": {"path": "/user/mindx-dl/ranktable"}},
    ]);
    template
}

#[tokio::test]
async fn tables_reach_config_maps_and_files() {
    let rig = Rig::bare()
        .sirdar(BIN)
        .controllers(&["deployment", "replicaset", "statefulset"])
        .start()
        .await;
    let _control = rig.control(&["--only", "jobs"]).await;
    tokio::join!(
        a_table_follows_its_pods(&rig),
        bad_pods_give_no_table_and_the_status_says_why(&rig),
        a_table_too_big_for_its_config_map_is_reported(&rig),
        workloads_get_tables_but_never_that_of_a_job(&rig),
    );
}

async fn a_table_follows_its_pods(rig: &Rig) {
    let file = rig.dir().join("ranktable/default.ring/hccl.json");
    let file_says = async |wanted: &str| {
        eventually(wanted, async || {
            (summary(&fs::read_to_string(&file).unwrap_or_default()) == wanted).then_some(())
        })
        .await;
    };
    let job = admitted(rig, ACJOB, acjob("ring", 1, mounting("ring"))).await;
    let first = pods(rig, &job, 2, |_| true).await;
    assert_eq!(
        fs::read_to_string(&file).unwrap(),
        r#"{"status":"initializing"}"#,
        "the folder precedes the pods"
    );
    start(rig, &first, 1, 2).await;
    file_says("completed 10.0.0.1 10.0.0.2").await;

    create_map(rig, "ring").await;
    let complete = map_says(rig, "ring", "completed 10.0.0.1 10.0.0.2").await;
    pods(rig, &job, 2, |pod| {
        text(&pod["metadata"]["annotations"]["sirdar/rank-table-version"]).parse() == Ok(complete)
    })
    .await;

    rig.delete_now(Kind::POD, "ring-worker-0").await;
    let withdrawn = map_says(rig, "ring", "initializing 10.0.0.1 10.0.0.2").await;
    start(rig, &pods(rig, &job, 2, |pod| uid(pod) != uid(&first[1])).await[1..], 7, 2).await;
    let rebuilt = map_says(rig, "ring", "completed 10.0.0.1 10.0.0.7").await;
    assert!(complete < withdrawn && withdrawn < rebuilt);
    file_says("completed 10.0.0.1 10.0.0.7").await;

    rig.delete(ACJOB, "ring").await;
    eventually("the file to go", async || (!file.exists()).then_some(())).await;
    admitted(rig, ACJOB, acjob("ring", 1, mounting("ring"))).await;
    map_says(rig, "ring", "initializing 10.0.0.1 10.0.0.7").await;
}

async fn bad_pods_give_no_table_and_the_status_says_why(rig: &Rig) {
    create_map(rig, "bad").await;
    let job = admitted(rig, VCJOB, vcjob("bad", 2, template(2))).await;
    start(rig, &pods(rig, &job, 2, |_| true).await, 1, 2).await;
    for (key, bad, good, words) in [
        (DEVICES, "{", &*devices(2, 2), "the device annotation of pod bad-t-1 is malformed"),
        ("hccl/rankIndex", "0", "1", "pods bad-t-0 and bad-t-1 both have rank 0"),
    ] {
        map_says(rig, "bad", "completed 10.0.0.1 10.0.0.2").await;
        annotate(rig, "bad-t-1", json!({key: bad})).await;
        reaches(rig, &job, "Running", words).await;
        map_says(rig, "bad", "initializing 10.0.0.1 10.0.0.2").await;
        annotate(rig, "bad-t-1", json!({key: good})).await;
    }
}

async fn a_table_too_big_for_its_config_map_is_reported(rig: &Rig) {
    create_map(rig, "big").await;
    let job = admitted(rig, VCJOB, vcjob("big", 5, mounting("big"))).await;
    start(rig, &pods(rig, &job, 5, |_| true).await, 1, 4000).await;
    reaches(rig, &job, "Running", "too big for ConfigMap rings-config-big").await;
    let file = fs::read_to_string(rig.dir().join("ranktable/default.big/hccl.json")).unwrap();
    assert!(file.starts_with(r#"{"status":"completed""#) && file.len() > 1 << 20);
}

async fn workloads_get_tables_but_never_that_of_a_job(rig: &Rig) {
    for (kind, name) in [(Kind::DEPLOYMENT, "deployed"), (Kind::STATEFUL_SET, "ordered")] {
        let mut template = template(2);
        template["metadata"]["labels"] = json!({"of": name});
        let mut spec =
            json!({"replicas": 2, "selector": {"matchLabels": {"of": name}}, "template": template});
        if kind == Kind::STATEFUL_SET {
            spec["podManagementPolicy"] = json!("Parallel");
        }
        create_map(rig, name).await;
        rig.create(kind, json!({"metadata": {"name": name, "labels": {"ring-controller.atlas": "ascend-910"}}, "spec": spec})).await;
        start(
            rig,
            &rig.wait_for_all(Kind::POD, Scope::all().label("of", name), |pods| pods.len() == 2)
                .await,
            1,
            2,
        )
        .await;
        map_says(rig, name, "completed 10.0.0.1 10.0.0.2").await;
    }
    let job = admitted(rig, ACJOB, acjob("deployed", 1, template(2))).await;
    start(rig, &pods(rig, &job, 2, |_| true).await, 5, 2).await;
    map_says(rig, "deployed", "completed 10.0.0.5 10.0.0.6").await;
    rig.patch(Kind::DEPLOYMENT, "deployed", json!({"spec": {"minReadySeconds": 1}})).await;
    event(rig, "deployed", "the AscendJob of the same name has it").await;
    rig.delete(ACJOB, "deployed").await;
    map_says(rig, "deployed", "completed 10.0.0.1 10.0.0.2").await;
}
