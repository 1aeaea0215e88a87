//! `sirdar doctor`.

use serde_json::{Value, json};
use sirdar_testkit::{Kind, Rig};

use crate::BIN;

const ORPHAN: &str = "
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: volcano-admission-service-jobs-validate}
webhooks:
  - name: validatejob.volcano.sh
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig: {service: {namespace: volcano-system, name: volcano-admission-service}}
";

/// The exit code, and each finding as `level check: message`.
async fn diagnose(rig: &Rig) -> (Option<i32>, String) {
    let output = rig.sirdar(&["doctor", "-o", "json"]).await;
    let diagnosis: Value = serde_json::from_str(&output.stdout).unwrap();
    let line = |it: &Value| {
        format!("{} {}: {}\n", it["level"], it["check"], it["message"]).replace('"', "")
    };
    (output.code, diagnosis["findings"].as_array().unwrap().iter().map(line).collect())
}

#[tokio::test]
async fn a_sound_cluster_passes_and_each_defect_is_found() {
    // A running control plane would stop at the loss of a CRD, and take the lab with it.
    let rig = Rig::lab(BIN, "910b=2").no_control().start().await;
    rig.kubeconfig_as(&sirdar_api::access::CONTROL).await;
    let (code, findings) = diagnose(&rig).await;
    assert_eq!(code, Some(0), "{findings}");
    for wanted in
        ["ok crds", "ok driver: 16 chips", "mindx-dl/sirdar-control has all", "ok upstream"]
    {
        assert!(findings.contains(wanted), "{wanted} in {findings}");
    }

    rig.kubectl(&["delete", "crd", "jobs.batch.volcano.sh"]).await.success();
    rig.kubectl(&["delete", "rolebinding", "-n", "kube-system", "sirdar-agent"]).await.success();
    rig.apply(ORPHAN).await;
    let spec = json!({"containers": [{"name": "main", "image": "volcanosh/vc-scheduler:v1.12.0"}]});
    rig.create(
        Kind::POD,
        json!({"metadata": {"name": "old", "namespace": "volcano-system"}, "spec": spec}),
    )
    .await;
    let labels =
        json!({"app.kubernetes.io/name": "sirdar", "app.kubernetes.io/component": "agent"});
    let spec = json!({"nodeName": "bare", "containers": [{"name": "agent", "image": "sirdar"}]});
    rig.create(Kind::NODE, json!({"metadata": {"name": "bare"}})).await;
    rig.create(Kind::POD, json!({"metadata": {"name": "agent", "labels": labels}, "spec": spec}))
        .await;
    let (code, findings) = diagnose(&rig).await;
    assert_eq!(code, Some(1), "{findings}");
    for wanted in [
        "warning driver: the agent of bare offers no chips",
        "problem crds: missing: jobs.batch.volcano.sh",
        "problem permissions: mindx-dl/sirdar-agent may not create configmaps",
        "warning upstream: volcano-scheduler runs as volcano-system/old; passive meanwhile: scheduler, recovery",
        "problem upstream: webhook volcano-admission-service-jobs-validate calls",
    ] {
        assert!(findings.contains(wanted), "{wanted} in {findings}");
    }
}
