//! Leader election.

use serde_json::json;
use sirdar_testkit::{Daemon, Kind, Rig, Scope};

use crate::BIN;

const LEADING: &str = "leading as";
const STANDING_BY: &str = "standing by";

async fn replica(rig: &Rig, pod: &str, lease: &str) -> Daemon {
    let spec = json!({"containers": [{"name": "sirdar", "image": "sirdar"}]});
    rig.create(
        Kind::POD,
        json!({"metadata": {"name": pod, "namespace": "mindx-dl"}, "spec": spec}),
    )
    .await;
    let args = ["--only", "jobs", "--leader-elect", "--lease-duration", lease, "--pod-name", pod];
    rig.control(&args).await
}

async fn wait_for_leader(rig: &Rig, pod: &str) {
    let labelled = Scope::all().label("sirdar/leader", "true");
    rig.wait_for_all(Kind::POD, labelled, |pods| {
        pods.len() == 1 && pods[0]["metadata"]["name"] == pod
    })
    .await;
}

#[tokio::test]
async fn a_clean_stop_hands_over_without_waiting_for_the_lease() {
    let rig = Rig::bare().sirdar(BIN).start().await;
    let mut first = replica(&rig, "first", "1h").await;
    wait_for_leader(&rig, "first").await;
    let mut second = replica(&rig, "second", "1h").await;
    second.wait_for_log(STANDING_BY).await;
    assert!(!second.log().contains("is active"), "{}", second.log());

    assert!(first.stop().await.success());
    second.wait_for_log("jobs is active").await;
    wait_for_leader(&rig, "second").await;
}

#[tokio::test]
async fn a_leader_that_cannot_renew_gives_up_and_its_standby_takes_over() {
    let mut rig = Rig::bare().sirdar(BIN).start().await;
    let mut first = replica(&rig, "first", "5s").await;
    first.wait_for_log(LEADING).await;
    let mut second = replica(&rig, "second", "5s").await;
    second.wait_for_log(STANDING_BY).await;

    // Frozen past its lease, as a long pause or a partition would leave it.
    first.signal(libc::SIGSTOP);
    wait_for_leader(&rig, "second").await;
    first.signal(libc::SIGCONT);
    assert!(!first.wait().await.success());
    let lease = rig.get(Kind::LEASE, "mindx-dl/sirdar").await.unwrap();
    assert!(second.log().contains(lease["spec"]["holderIdentity"].as_str().unwrap()));
    assert_eq!(lease["spec"]["leaseTransitions"], 1);

    rig.control_plane().stop_api_server();
    assert!(!second.wait().await.success());
    assert!(
        second.log().contains("could not renew Lease mindx-dl/sirdar in time"),
        "{}",
        second.log()
    );
}

#[tokio::test]
async fn a_closed_fence_lets_no_write_through() {
    let rig = Rig::bare().start().await;
    let (cluster, map) = (rig.cluster(), json!({"metadata": {"name": "late"}}));
    cluster.fence().close();
    let refused = cluster.create(Kind::CONFIG_MAP, "default", &map).await;
    assert!(matches!(refused, Err(sirdar_cluster::Error::NotLeader)), "{refused:?}");
    assert_eq!(rig.get(Kind::CONFIG_MAP, "late").await, None);
    cluster.unfenced().create(Kind::CONFIG_MAP, "default", &map).await.unwrap();
}
