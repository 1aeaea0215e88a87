//! The service `job.Job`.

use serde_json::{Value, json};
use sirdar_api::rank_table;
use sirdar_testkit::{Kind, eventually};

use crate::{
    grpcurl::Client,
    site::{Job, Site},
};

pub const REGISTER: &str = "job.Job/Register";
pub const SUBSCRIBE: &str = "job.Job/SubscribeJobSummarySignal";
pub const SUBSCRIBE_LIST: &str = "job.Job/SubscribeJobSummarySignalList";

/// Registers, and gives the request with which to subscribe.
pub async fn register(client: &Client<'_>) -> Value {
    let reply = client.call(REGISTER, &json!({"role": "CCAgent"})).await;
    assert_eq!((&reply["code"], &reply["info"]), (&json!(200), &json!("registration successful")));
    json!({"role": "CCAgent", "clientId": reply["clientId"]})
}

#[tokio::test]
async fn a_late_subscriber_gets_the_latest_of_every_job_and_only_what_was_stored() {
    let mut site = Site::start(&[]).await;
    let client = Client::new(&site, site.grpc);
    let services = client.services().await;
    assert!(
        ["job.Job", "fault.Fault", "PubFault", "Recover"]
            .iter()
            .all(|it| services.lines().any(|line| line == *it))
    );
    assert!(
        client
            .refusal(REGISTER, &json!({"role": "guest"}))
            .await
            .contains("role:guest is not in whitelist")
    );
    let stranger = json!({"role": "CCAgent", "clientId": "x"});
    assert!(
        client
            .refusal(SUBSCRIBE, &stranger)
            .await
            .contains("invalid clientId: x, please register first")
    );
    let oversized = json!({"role": "x".repeat(4 << 20)});
    assert!(
        client.refusal_of_large(REGISTER, &oversized).await.contains("the limit is: 4194304 bytes")
    );

    let request = register(&client).await;
    let wrong_role = json!({"role": "FdAgent", "clientId": request["clientId"]});
    assert!(client.refusal(SUBSCRIBE, &wrong_role).await.contains("invalid role: FdAgent"));
    let jobs: Vec<_> = (0..16).map(|number| Job::new("team", &format!("job{number}"))).collect();
    for job in &jobs {
        site.run_job(job, 1, json!({"custom-job-id": "mine"})).await;
    }
    let pending = Job::new("team", "pending");
    site.add_group(&pending, 1, json!({})).await;
    site.summary(&pending, |_| true).await;
    let mut stream = client.stream(SUBSCRIBE, &request).await;
    stream.message(|signal| signal["jobName"] == "pending").await;
    let signals = stream.messages();
    assert_eq!(signals.iter().filter(|signal| signal["jobStatus"] == "running").count(), 16);
    assert_eq!(signals.len(), 17);
    let stored = &site.summary(&jobs[0], |_| true).await["data"];
    for (member, key) in [
        ("jobId", "job_id"),
        ("frameWork", "framework"),
        ("time", "time"),
        ("HcclJson", "hccl.json"),
        ("masterAddr", "masterAddr"),
        ("sid", "sid"),
        ("total", "total"),
    ] {
        assert_eq!(signals[0][member], stored[key], "{member}");
    }

    // An immutable ConfigMap refuses every write until it is deleted.
    site.patch(Kind::CONFIG_MAP, jobs[0].summary(), json!({"immutable": true})).await;
    site.delete_job(&jobs[0], 1).await;
    eventually("a retry", async || {
        (site.tracker.log().matches("will be retried").count() > 1).then_some(())
    })
    .await;
    assert_eq!(stream.messages().len(), 17);
    site.delete(Kind::CONFIG_MAP, jobs[0].summary()).await;
    assert_eq!(
        stream.message(|signal| signal["operator"] == "delete").await["jobStatus"],
        "failed"
    );

    let second = client.stream(SUBSCRIBE_LIST, &request).await;
    stream.0.wait_for_log("a later call has taken over").await;
    second.message(|list| list["JobTotalNum"] == 17).await;

    // A new tracker knows them all again, the deleted one too.
    site.restart().await;
    let client = Client::new(&site, site.grpc);
    let lists = client.stream(SUBSCRIBE_LIST, &register(&client).await).await;
    let snapshot = lists.message(|list| list["JobTotalNum"] == 17).await;
    let of = |job: &Job| {
        snapshot["jobSummarySignals"]
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["jobId"] == *job.id)
            .unwrap()
    };
    assert_eq!(
        [&of(&jobs[0])["operator"], &of(&pending)["HcclJson"]],
        ["delete", rank_table::INITIALIZING]
    );
    site.run_pod(pending.pod(0)).await;
    lists
        .latest(|list| {
            list["JobTotalNum"] == 1 && list["jobSummarySignals"][0]["jobStatus"] == "running"
        })
        .await;
}
