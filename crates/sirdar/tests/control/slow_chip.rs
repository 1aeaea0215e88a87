//! From a slow rank in a trace to its chip, and back into service.

use std::fs;

use serde_json::{Value, json};
use sirdar_api::core::Timestamp;
use sirdar_testkit::{Kind, Rig, Scope, eventually};
use sirdar_trace::synthetic::{Fault, Job};

use crate::BIN;

const JOB: &str = "
apiVersion: v1
kind: ConfigMap
metadata: {name: rings-config-train, labels: {ring-controller.atlas: ascend-910b}}
---
apiVersion: mindxdl.gitee.com/v1
kind: AscendJob
metadata: {name: train, labels: {framework: pytorch}}
spec:
  replicaSpecs:
    Master: {template: &pod {spec: {containers: [{name: ascend, image: train, resources: {limits: {huawei.com/Ascend910: 4}}}]}}}
    Worker: {template: *pod}
";

fn record(rig: &Rig, name: &str, fault: Fault, seconds_ago: i64) -> String {
    let (folder, start_ns) =
        (rig.dir().join(name), (Timestamp::now().as_second() + 1 - seconds_ago) * 1_000_000_000);
    Job { fault: Some(fault), start_ns, ..Job::of(8) }.write(&folder).unwrap();
    folder.to_str().unwrap().to_owned()
}

async fn faulty_chips(rig: &Rig, count: usize) -> Value {
    let chips = async || {
        rig.sirdar(&["get", "chips", "--faulty", "-o", "json"]).await.json()["chips"].take()
    };
    eventually("the chips' health", async || {
        Some(chips().await).filter(|it| it.as_array().unwrap().len() == count)
    })
    .await
}

#[tokio::test]
async fn only_a_chip_that_is_itself_slow_is_marked_and_only_while_the_job_has_not_moved() {
    let rig = Rig::lab(BIN, "910b=1").start().await;
    rig.apply(JOB).await;
    rig.wait_for_running(Scope::all(), 2).await;
    let worker =
        rig.sirdar(&["get", "jobs", "-o", "json"]).await.json()["jobs"][0]["pods"][1].take();
    let (slow, chip) = (Fault::SlowChip { rank: 5, factor: 1.5 }, &worker["chips"][1]);
    let report = async |args: &[&str]| {
        rig.sirdar(&[&["trace", "report", "-o", "json"], args].concat()).await
    };

    let stale =
        report(&[&record(&rig, "stale", slow, 3600), "--job", "train", "--mark"]).await.failure();
    assert!(stale.contains("placement of job train has changed since the recording"), "{stale}");
    let host = record(&rig, "host", Fault::SlowHost { rank: 5, factor: 6.0 }, 0);
    let culprit = report(&[&host, "--job", "train", "--mark"]).await.json()["culprits"][0].take();
    assert_eq!((&culprit["chip"], &culprit["marked"]), (chip, &json!(false)));

    let (profiles, table) = (record(&rig, "chip", slow, 0), rig.dir().join("hccl.json"));
    let done =
        |map: &Value| map["data"]["hccl.json"].as_str().is_some_and(|it| it.contains("completed"));
    let map = rig.wait_for(Kind::CONFIG_MAP, "rings-config-train", done).await;
    fs::write(&table, map["data"]["hccl.json"].as_str().unwrap()).unwrap();
    let named = report(&[&profiles, "--rank-table", table.to_str().unwrap()]).await.json();
    assert_eq!((&named["culprits"][0]["rank"], &named["culprits"][0]["chip"]), (&json!(5), chip));
    faulty_chips(&rig, 0).await;

    for source in [["--job", "train"], ["--rank-table", table.to_str().unwrap()]] {
        let culprit =
            report(&[&profiles, source[0], source[1], "--mark"]).await.json()["culprits"][0].take();
        assert_eq!((&culprit["node"], &culprit["marked"]), (&json!("910b-0"), &json!(true)));
        let marked = faulty_chips(&rig, 1).await[0].take();
        assert_eq!((&marked["id"], &marked["health"]), (chip, &json!("sub-healthy")));
        assert_eq!(marked["holders"][0]["pod"], "train-worker-0");
        assert!(
            marked["note"].as_str().unwrap().starts_with("rank 5 in simulated traces"),
            "{marked}"
        );

        rig.sirdar(&["chip", "release", "910b-0", &chip.to_string()]).await.success();
        faulty_chips(&rig, 0).await;
    }
}
