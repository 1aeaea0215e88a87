//! A bare control plane does what tests rely on.

use std::path::Path;

use serde_json::json;
use sirdar_cluster::Cluster;
use sirdar_testkit::{Kind, Rig, Usage};

const MANIFEST: &str = "
# A comment, and an empty document.
---
apiVersion: v1
kind: ConfigMap
metadata: {name: parent, namespace: team}
data: {size: '1'}
---
apiVersion: v1
kind: Pod
metadata: {name: idle, namespace: team}
spec: {containers: [{name: main, image: none}]}
";

#[tokio::test]
async fn a_control_plane_collects_garbage_restarts_and_leaves_nothing() {
    let mut rig = Rig::bare().controllers(&["garbagecollector"]).start().await;
    assert_eq!(rig.list(Kind::CRD).await.len(), sirdar_api::crd::all().len());
    let parent = rig.apply(MANIFEST).await.remove(0);
    assert_eq!(rig.apply(&MANIFEST.replace("'1'", "'2'")).await[0]["data"]["size"], "2");

    let uid = &parent["metadata"]["uid"];
    let owners = json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "parent", "uid": uid}]);
    rig.patch(Kind::POD, "team/idle", json!({"metadata": {"ownerReferences": owners}})).await;
    rig.delete(Kind::CONFIG_MAP, "team/parent").await;
    rig.wait_until_gone(Kind::POD, "team/idle").await;

    let account = rig.kubeconfig_for("team", "nobody").await;
    let stranger = Cluster::connect(Some(&account)).await.unwrap();
    let refusal = stranger.create(Kind::CONFIG_MAP, "team", &parent).await.unwrap_err();
    assert_eq!(refusal.code(), Some(403));
    assert!(!rig.round_trip().await.is_zero());

    rig.control_plane().restart_api_server().await.unwrap();
    assert!(rig.kubectl(&["get", "namespaces"]).await.success().contains("team"));

    let (server, dir) = (rig.control_plane().api_server().id(), rig.dir().to_owned());
    assert!(Usage::of(server).peak_memory_mib > 50.0);
    drop(rig);
    assert!(!dir.exists() && !Path::new(&format!("/proc/{server}")).exists());
}
