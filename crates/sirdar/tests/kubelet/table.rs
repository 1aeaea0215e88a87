//! A mounted rank table changes without waiting for the kubelet's next round.

use serde_json::json;
use sirdar_api::ascend_job;
use sirdar_testkit::eventually;

use crate::{
    host::{Containerd, Host},
    sandbox::Sandbox,
};

/// The pause outlasts the refreshes that come with the start of a pod.
const JOB: &str = r#"
apiVersion: v1
kind: ConfigMap
metadata: {name: rings-config-train}
---
apiVersion: mindxdl.gitee.com/v1
kind: AscendJob
metadata:
  name: train
  labels: {framework: pytorch}
spec:
  replicaSpecs:
    Master:
      template:
        spec:
          containers:
            - name: ascend
              image: localhost/busybox:test
              command:
                - sh
                - -c
                - |
                  await() { until busybox grep -qs $1 /config/hccl.json; do sleep 0.02; done; }
                  await completed; sleep 3; echo end
                  await initializing; echo end; sleep 3600
              volumeMounts: [{name: config, mountPath: /config}]
          volumes: [{name: config, configMap: {name: rings-config-train}}]
"#;

#[tokio::test]
async fn a_running_container_sees_its_table_change() {
    let Some(sandbox) = Sandbox::enter().await else { return };
    let host = Host::start(&sandbox, Containerd::WithCdi, true).await;
    let _control = host.rig.control(&["--only", "scheduler,jobs"]).await;
    host.rig.apply(JOB).await;
    host.output("train-master-0", "ascend").await;

    // A worker that cannot be placed leaves the table incomplete, and the master's pod as it was.
    let container = json!({"name": "ascend", "image": "none", "resources": {"limits": {"huawei.com/Ascend910": 1}}});
    let worker = json!({"template": {"spec": {"containers": [container]}}});
    host.rig
        .patch(ascend_job::KIND, "train", json!({"spec": {"replicaSpecs": {"Worker": worker}}}))
        .await;
    let has_seen_it =
        async || (host.output("train-master-0", "ascend").await == "end\n").then_some(());
    eventually("the container to see the change", has_seen_it).await;
}
