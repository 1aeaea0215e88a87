//! Sirdar never fights the services that it replaces.

use serde_json::json;
use sirdar_testkit::{Kind, Port, Rig, eventually};

use crate::{BIN, http_get};

const JOB: &str = "
apiVersion: mindxdl.gitee.com/v1
kind: AscendJob
metadata: {name: NAME, labels: {framework: pytorch}}
spec:
  replicaSpecs:
    Master: {template: {spec: {containers: [{name: ascend, image: train}]}}}
";

async fn operator(rig: &Rig, namespace: &str) {
    let spec = json!({"containers": [{"name": "manager", "image": "ascend-operator:v7.3.0"}]});
    rig.create(
        Kind::POD,
        json!({"metadata": {"name": "operator", "namespace": namespace}, "spec": spec}),
    )
    .await;
}

#[tokio::test]
async fn a_part_is_passive_exactly_while_its_counterpart_runs() {
    let rig = Rig::bare().sirdar(BIN).start().await;
    let port = Port::any().unwrap();
    let shows = async |jobs: u8| {
        let wanted = [
            format!(r#"active{{part="jobs"}} {jobs}"#),
            r#"active{part="scheduler"} 1"#.to_owned(),
        ];
        let check = async || {
            http_get(port.address(), "/metrics")
                .filter(|text| wanted.iter().all(|it| text.contains(it)))
        };
        eventually(&wanted[0], check).await
    };
    operator(&rig, "tenant").await;
    let mut control =
        rig.control(&["--only", "jobs,scheduler", "--http", &port.address().to_string()]).await;
    shows(1).await;
    assert!(http_get(port.address(), "/readyz").unwrap().ends_with("ok\n"));

    operator(&rig, "mindx-dl").await;
    control
        .wait_for_log("jobs is passive while ascend-operator-manager runs (pod mindx-dl/operator)")
        .await;
    rig.apply(&JOB.replace("NAME", "theirs")).await;
    shows(0).await;
    assert_eq!(rig.list(sirdar_api::group::POD_GROUP).await, Vec::<serde_json::Value>::new());

    rig.delete_now(Kind::POD, "mindx-dl/operator").await;
    rig.wait_for(Kind::POD, "theirs-master-0", |_| true).await;
}
