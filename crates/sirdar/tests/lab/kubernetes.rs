//! What Sirdar takes for granted of the API server. Run these first on another release of Kubernetes.

use std::{io::Read, net::TcpListener};

use futures::{StreamExt, stream};
use serde_json::{Value, json};
use sirdar_api::core::{ConfigMap, Key, Meta, Pod};
use sirdar_cluster::{Cluster, Deletion};
use sirdar_testkit::{Kind, Output, Rig, Scope, eventually};

use crate::BIN;

async fn create_pod(rig: &Rig, name: &str) -> Meta {
    let spec = json!({"containers": [{"name": "main", "image": "none"}]});
    let metadata = json!({"name": name, "labels": {"app": name}});
    let pod = rig.create(Kind::POD, json!({"metadata": metadata, "spec": spec})).await;
    serde_json::from_str::<Pod>(&pod.to_string()).unwrap().metadata
}

async fn writes_reach_only_the_object_that_they_mean(rig: &Rig) {
    let (cluster, chips) = (rig.cluster(), json!({"chips": "0,1"}));
    let earlier = create_pod(rig, "a").await;
    cluster.delete(Kind::POD, &earlier, Deletion::Now).await.unwrap();
    cluster.evict(&earlier).await.unwrap();
    let pod = create_pod(rig, "a").await;

    assert!(cluster.bind(&earlier, "n0", &chips).await.unwrap_err().is_conflict());
    cluster.bind(&pod, "n0", &chips).await.unwrap();
    assert!(cluster.bind(&pod, "n0", &chips).await.unwrap_err().is_conflict());
    let patch = json!({"metadata": {"uid": earlier.uid, "labels": {"late": "yes"}}});
    assert!(cluster.patch(Kind::POD, &pod.key(), &patch).await.unwrap_err().is_conflict());
    let running = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
    rig.patch_status(Kind::POD, "a", running).await;
    cluster.delete(Kind::POD, &earlier, Deletion::Now).await.unwrap();
    let now: Pod = cluster.get(&pod.key()).await.unwrap().unwrap();
    assert_eq!((now.node(), now.metadata.annotations.get("chips")), (Some("n0"), Some("0,1")));
    assert!(!now.metadata.is_terminating());

    let spec = json!({"minAvailable": 1, "selector": {"matchLabels": {"app": "a"}}});
    rig.create(Kind::DISRUPTION_BUDGET, json!({"metadata": {"name": "a"}, "spec": spec})).await;
    assert_eq!(cluster.evict(&pod).await.unwrap_err().code(), Some(429));
    rig.delete(Kind::DISRUPTION_BUDGET, "a").await;
    cluster.evict(&pod).await.unwrap();
    assert!(cluster.get::<Pod>(&pod.key()).await.unwrap().unwrap().metadata.is_terminating());
}

async fn stores_hold_every_page_and_outlast_a_restart(rig: &mut Rig) {
    const COUNT: usize = 501;
    let map = |name: String| json!({"metadata": {"name": name, "labels": {"set": "big"}}});
    let creations =
        stream::iter(0..COUNT).map(|n| rig.create(Kind::CONFIG_MAP, map(n.to_string())));
    creations.buffer_unordered(16).collect::<Vec<Value>>().await;
    let cluster = Cluster::new((**rig.cluster()).clone());
    let mut stores = Vec::new();
    for scope in [Scope::all().namespace("default"), Scope::all().label("set", "big")] {
        stores.push(cluster.watch_in::<ConfigMap>(scope).await.unwrap());
    }
    assert!(stores.iter().all(|store| store.list().len() == COUNT));

    rig.control_plane().restart_api_server().await.unwrap();
    rig.delete(Kind::CONFIG_MAP, "7").await;
    rig.create(Kind::CONFIG_MAP, map("new".to_owned())).await;
    for store in &stores {
        eventually("the new ConfigMap", async || store.get(&Key::new("default", "new"))).await;
        eventually("the old one to go", async || (store.list().len() == COUNT).then_some(())).await;
    }
}

async fn a_proxy_is_used_as_kubectl_uses_it(rig: &Rig) {
    let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", proxy.local_addr().unwrap());
    let mut get = rig.command(BIN.as_ref(), &["get", "nodes"]);
    get.env("HTTPS_PROXY", &url).env_remove("NO_PROXY").env_remove("no_proxy");
    Output::of(get).await.success();

    let mut config: Value =
        serde_json::from_slice(&std::fs::read(rig.kubeconfig()).unwrap()).unwrap();
    config["clusters"][0]["cluster"]["proxy-url"] = url.into();
    let file = rig.dir().join("proxied.kubeconfig");
    std::fs::write(&file, config.to_string()).unwrap();
    let asked = std::thread::spawn(move || {
        let mut method = [0; 7];
        proxy.accept().unwrap().0.read_exact(&mut method).unwrap();
        method
    });
    let mut get = rig.command(BIN.as_ref(), &["get", "nodes"]);
    get.env("KUBECONFIG", file).env_remove("NO_PROXY").env_remove("no_proxy");
    assert!(Output::of(get).await.failure().contains("cannot reach the cluster"));
    assert_eq!(&asked.join().unwrap(), b"CONNECT");
}

#[tokio::test]
async fn the_api_server_behaves_as_sirdar_expects() {
    let mut rig = Rig::bare().start().await;
    writes_reach_only_the_object_that_they_mean(&rig).await;
    a_proxy_is_used_as_kubectl_uses_it(&rig).await;
    stores_hold_every_page_and_outlast_a_restart(&mut rig).await;
}
