//! What cannot work ends with one line that names the cause and the next step.

use std::{fs, net::TcpListener};

use sirdar_testkit::Rig;

use crate::BIN;

async fn last_words(rig: &Rig, args: &[&str]) -> String {
    let stderr = rig.sirdar(args).await.failure();
    let errors: Vec<_> = stderr.lines().skip_while(|line| !line.starts_with("error: ")).collect();
    assert_eq!(errors.len(), 1, "{args:?}: {stderr}");
    errors[0].to_owned()
}

#[tokio::test]
async fn each_obstacle_is_named() {
    let mut rig = Rig::bare().without_crds().sirdar(BIN).start().await;
    let says = async |rig: &Rig, args: &[&str], words: &str| {
        let line = last_words(rig, args).await;
        assert!(line.contains(words), "{args:?}: {line}");
    };
    for args in
        [&["control", "--only", "jobs"][..], &["control", "--only", "scheduler"], &["get", "jobs"]]
    {
        says(&rig, args, "Install the CRDs with `sirdar crds | kubectl apply -f -`").await;
    }

    let crds = rig.dir().join("crds.yaml");
    fs::write(&crds, rig.sirdar(&["crds"]).await.success()).unwrap();
    rig.kubectl(&["apply", "-f", crds.to_str().unwrap()]).await.success();
    rig.kubectl(&["wait", "--for=condition=Established", "crd", "--all"]).await.success();
    assert_eq!(rig.sirdar(&["get", "jobs", "-o", "json"]).await.success(), "{\"jobs\":[]}\n");

    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    says(&rig, &["control", "--only", "jobs", "--http", &address], "choose another with --http")
        .await;
    says(&rig, &["get", "nodes", "n7"], r#"there is no node with chips named "n7""#).await;
    says(&rig, &["why", "job/absent"], "name another namespace with -n").await;
    says(
        &rig,
        &["get", "nodes", "--kubeconfig", &rig.dir().join("absent").to_string_lossy()],
        "cannot find a cluster",
    )
    .await;

    rig.control_plane().stop_api_server();
    says(&rig, &["control"], "cannot reach the cluster at https://127.0.0.1:").await;
}
