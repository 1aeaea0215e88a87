//! Job summaries through restarts, gaps, clashes and bad input.

use futures::future::join_all;
use serde_json::{Value, json};
use sirdar_api::{assignment::RANK, group::POD_GROUP, job_summary::PROBLEM, rank_table};
use sirdar_testkit::{Kind, Port, Rig, Scope, eventually, metric};

use crate::site::{BIN, DEVICES, Job, Site, devices, nodes_by_rank, text};

fn annotation(key: &str, value: &str) -> Value {
    json!({"metadata": {"annotations": {key: value}}})
}

#[tokio::test]
async fn a_table_follows_its_pods_and_says_why_it_is_not_complete() {
    let (site, job) = (Site::start(&[]).await, Job::new("team", "train"));
    // Users make the ConfigMap beforehand, so that their pods can mount it.
    site.create(
        Kind::CONFIG_MAP,
        json!({"metadata": {"namespace": "team", "name": "job-summary-train"}}),
    )
    .await;
    site.run_job(&job, 2, json!({})).await;
    let ranks_are = async |want: &str| {
        site.summary(&job, |data| nodes_by_rank(data).as_deref() == Some(want)).await
    };
    let problem = async || {
        let has_one = |map: &Value| map["metadata"]["annotations"][PROBLEM].is_string();
        let map = site.wait_for(Kind::CONFIG_MAP, job.summary(), has_one).await;
        assert_eq!(nodes_by_rank(&map["data"]), None);
        text(&map["metadata"]["annotations"][PROBLEM]).to_owned()
    };

    // Rank 0 is replaced before its old pod goes.
    site.run_pod(job.pod_on("replacement", 0, 7)).await;
    assert!(problem().await.contains("both have rank 0"));
    assert!(site.event("RankTableIncomplete").await.contains("both have rank 0"));
    site.delete_now(Kind::POD, job.pod_name(0)).await;
    let summary = ranks_are("n7 n7 n1 n1").await;
    assert_eq!(
        (&summary["data"]["masterAddr"], &summary["metadata"]["annotations"]),
        (&json!("10.0.0.7"), &Value::Null)
    );

    site.patch(Kind::POD, job.pod_name(1), annotation(DEVICES, "{broken")).await;
    assert!(problem().await.contains("device annotation of pod uid-of-train-1"));
    site.summary(&job, |data| data["job_status"] == "failed").await;
    site.patch(Kind::POD, job.pod_name(1), annotation(DEVICES, &devices(1, 1, "192.168.0.2")))
        .await;
    ranks_are("n7 n7 n1").await;

    // A pod beyond the minimum is listed, one in another namespace is not, and a node's serial is picked up.
    site.run_pod(Job { namespace: "strangers".into(), ..job.clone() }.pod(3)).await;
    site.run_pod(job.pod(2)).await;
    site.add_node(2).await;
    site.summary(&job, |data| text(&data[rank_table::KEY]).contains(r#""server_sn":"SN2""#)).await;
    let before = ranks_are("n7 n7 n1 n2 n2").await;

    site.delete(Kind::CONFIG_MAP, job.summary()).await;
    site.summary(&job, |data| *data == before["data"]).await;
}

#[tokio::test]
async fn a_restart_loses_nothing_rewrites_nothing_and_sweeps_what_ended_meanwhile() {
    let mut site = Site::start(&["--summary-ttl", "3s"]).await;
    let [running, failed, deleted, vanished] =
        ["running", "failed", "deleted", "vanished"].map(|it| Job::new("team", it));
    for job in [&running, &failed, &deleted, &vanished] {
        site.run_job(job, 2, json!({})).await;
    }
    site.delete_now(Kind::POD, failed.pod_name(1)).await;
    let before = [
        site.summary(&running, |_| true).await,
        site.summary(&failed, |data| data["job_status"] == "failed").await,
    ];
    site.delete_job(&deleted, 2).await;
    site.summary(&deleted, |data| data["operator"] == "delete").await;
    site.tracker.kill();
    site.delete_job(&vanished, 2).await;
    site.restart().await;

    let last = site.summary(&vanished, |data| data["operator"] == "delete").await;
    assert_eq!(
        (text(&last["data"]["job_status"]), nodes_by_rank(&last["data"]).unwrap()),
        ("failed", "n0 n0 n1 n1".into())
    );
    site.wait_until_gone(Kind::CONFIG_MAP, deleted.summary()).await;
    site.wait_until_gone(Kind::CONFIG_MAP, vanished.summary()).await;
    assert_eq!(
        [site.summary(&running, |_| true).await, site.summary(&failed, |_| true).await],
        before
    );
}

#[tokio::test]
async fn a_large_table_is_split_and_no_job_takes_the_summary_of_another() {
    let site = Site::start(&["--summary-ttl", "1s"]).await;
    let (large, neighbour) = (Job::new("team", "a"), Job::new("team", "a-1"));
    site.run_job(&neighbour, 1, json!({})).await;
    site.run_job(&large, 5, json!({})).await;
    let pad = async |bytes| {
        for rank in 0..5 {
            site.patch(
                Kind::POD,
                large.pod_name(rank),
                annotation(DEVICES, &devices(rank, 1, &"0".repeat(bytes))),
            )
            .await;
        }
    };

    pad(200_000).await;
    assert!(site.event("RankTableIncomplete").await.contains("job-summary-a-1 belongs to job a-1"));
    site.summary(&large, |data| data[rank_table::KEY] == rank_table::INITIALIZING).await;
    assert_eq!(site.summary(&neighbour, |_| true).await["data"]["job_id"], *neighbour.id);

    site.delete_job(&neighbour, 1).await;
    let first = site.summary(&large, |data| data["total"] == "2").await;
    let second = site
        .summary(&neighbour, |data| data["job_id"] == *large.id && data["cm_index"] == "1")
        .await;
    assert_eq!(
        [&first, &second].map(|part| nodes_by_rank(&part["data"]).unwrap()),
        ["n0 n1 n2 n3", "n4"]
    );
    pad(1).await;
    site.wait_until_gone(Kind::CONFIG_MAP, neighbour.summary()).await;

    // A second job of the name waits for the first one's PodGroup to go, but not for its pods.
    let successor = Job { id: "uid-of-successor".into(), ..large.clone() };
    site.add_group(&successor, 1, json!({})).await;
    assert!(site.event("SummaryClash").await.contains("rename one of the two jobs"));
    site.delete(POD_GROUP, large.group()).await;
    let taken = site.summary(&large, |data| data["job_id"] == *successor.id).await;
    assert_eq!(taken["data"]["job_status"], "pending");
    join_all((0..5).map(|rank| site.delete_now(Kind::POD, large.pod_name(rank)))).await;
    // Once a job that ended later has been swept, the old one has had its chance to harm its successor.
    let later = Job::new("team", "later");
    site.run_job(&later, 1, json!({})).await;
    site.delete_job(&later, 1).await;
    site.wait_until_gone(Kind::CONFIG_MAP, later.summary()).await;
    assert_eq!(site.summary(&large, |_| true).await, taken);
}

#[tokio::test]
async fn deletions_during_a_gap_in_the_watches_are_noticed() {
    let mut site = Site::start(&[]).await;
    let [damaged, deleted] = ["damaged", "deleted"].map(|name| Job::new("team", name));
    site.run_job(&damaged, 2, json!({})).await;
    site.run_job(&deleted, 2, json!({})).await;

    // The first restart cuts the watches. The second empties the history from which they could resume.
    site.tracker.signal(libc::SIGSTOP);
    site.rig.control_plane().restart_api_server().await.unwrap();
    site.delete_now(Kind::POD, damaged.pod_name(1)).await;
    site.delete_job(&deleted, 2).await;
    site.rig.control_plane().restart_api_server().await.unwrap();
    site.tracker.signal(libc::SIGCONT);

    site.summary(&damaged, |data| data["job_status"] == "failed").await;
    site.summary(&deleted, |data| data["operator"] == "delete").await;
}

#[tokio::test]
async fn many_jobs_are_all_served_and_cost_nothing_while_another_changes() {
    let http = Port::any().unwrap();
    let site = Site::start(&["--http", &http.address().to_string()]).await;
    let value = async |name| metric(http.address(), name).await.unwrap_or(0.0) as u32;
    // None of their nodes exists.
    let jobs: Vec<_> =
        (0..100).map(|number| Job::new("default", &format!("job{number}"))).collect();
    join_all(jobs.iter().map(|job| site.run_job(job, 1, json!({})))).await;
    let all_counted =
        async || (value(r#"sirdar_tracked_jobs{status="running"}"#).await == 100).then_some(());
    eventually("100 running jobs", all_counted).await;
    site.settle().await;

    let before = value("sirdar_summary_passes_total").await;
    for node in 50..60 {
        site.add_node(node).await;
    }
    site.settle().await;
    let passes = value("sirdar_summary_passes_total").await - before;
    assert!((1..20).contains(&passes), "{passes}");
}

#[tokio::test]
async fn a_bare_pod_is_a_job_and_one_that_shares_chips_is_not() {
    let site = Site::start(&[]).await;
    for (name, policy) in [("sharing", "chip1-softShareDev"), ("bare", "chip8-node8")] {
        let mut pod = Job::new("default", name).pod_on(name, 0, 0);
        pod["metadata"]["ownerReferences"] = Value::Null;
        pod["metadata"]["annotations"]["huawei.com/schedule_policy"] = policy.into();
        site.run_pod(pod).await;
        site.settle().await;
        let uid = &site.get(Kind::POD, name).await.unwrap()["metadata"]["uid"];
        let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": name, "uid": uid, "controller": true});
        site.create(POD_GROUP, json!({"metadata": {"name": name, "ownerReferences": [owner]}, "spec": {"minMember": 1}})).await;
    }
    let bare = Job::new("default", "bare");
    site.summary(&bare, |data| nodes_by_rank(data).as_deref() == Some("n0 n0")).await;
    site.patch(Kind::POD, "bare", annotation(RANK, "first")).await;
    assert!(site.event("RankTableIncomplete").await.contains("pod bare has no rank"));
    let summaries = site
        .list_in(Kind::CONFIG_MAP, &Scope::all().namespace("default").has_label("outside-job-info"))
        .await;
    assert_eq!(summaries.len(), 1);
}

#[tokio::test]
async fn a_port_in_use_or_a_missing_crd_is_one_clear_line() {
    let rig = Rig::bare().sirdar(BIN).without_crds().start().await;
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    for (address, want) in [
        (taken.local_addr().unwrap().to_string(), "with --grpc"),
        ("127.0.0.1:0".into(), "sirdar crds"),
    ] {
        let error =
            rig.sirdar(&["control", "--only", "tracker", "--grpc", &address]).await.failure();
        assert!(error.lines().count() == 1 && error.contains(want), "{error}");
    }
}
