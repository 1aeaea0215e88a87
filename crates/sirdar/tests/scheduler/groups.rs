//! Automatic groups, minimums by role, and elastic members.

use itertools::Itertools;
use serde_json::{Value, json};
use sirdar_api::{core::Key, group::POD_GROUP};
use sirdar_scheduler::{Subject, explain};
use sirdar_testkit::{Kind, Scope};

use crate::cluster::*;

fn workload(name: &str, replicas: u32, chips: u32) -> Value {
    let template = json!({"metadata": {"labels": {"job": name}}, "spec": pod("", json!({CHIPS: chips}))["spec"]});
    let spec = json!({"replicas": replicas, "selector": {"matchLabels": {"job": name}}, "template": template});
    json!({"metadata": {"name": name}, "spec": spec})
}

#[tokio::test]
async fn workloads_and_bare_pods_get_groups_of_their_own() {
    let rig = bare().controllers(&["deployment", "replicaset", "statefulset"]).start().await;
    add_nodes(&rig, 2).await;
    let _control = scheduler(&rig, &[]).await;
    let group_of = async |kind: &str| {
        let is_it = |group: &Value| group["metadata"]["ownerReferences"][0]["kind"] == kind;
        let groups =
            rig.wait_for_all(POD_GROUP, Scope::all(), |groups| groups.iter().any(is_it)).await;
        let group = groups.into_iter().find(is_it).unwrap();
        let (name, owner) =
            (&group["metadata"]["name"], &group["metadata"]["ownerReferences"][0]["uid"]);
        assert_eq!(name.as_str().unwrap().strip_prefix("podgroup-"), owner.as_str());
        (name.as_str().unwrap().to_owned(), group["spec"]["minMember"].as_u64().unwrap())
    };

    // The replicas of a Deployment start together, unless it sets a lower minimum.
    rig.create(Kind::DEPLOYMENT, workload("serve", 3, 8)).await;
    let (group, minimum) = group_of("ReplicaSet").await;
    group_waits(&rig, &group, "NotEnoughResources").await;
    assert_eq!((minimum, count_bound(&rig, "serve").await), (3, 0));
    assert!(
        explain(rig.cluster(), Subject::Job(Key::new("default", "serve")), &Default::default())
            .await
            .unwrap()
            .unwrap()
            .is_waiting()
    );
    let lower = json!({"metadata": {"annotations": {"huawei.com/schedule_minAvailable": "1"}}});
    rig.patch(Kind::DEPLOYMENT, "serve", lower).await;
    rig.wait_for_all(Kind::POD, job("serve"), |pods| {
        pods.iter().filter(|pod| is_bound(pod)).count() == 2
    })
    .await;
    rig.wait_for(POD_GROUP, &group, |group| {
        group["spec"]["minMember"] == 1 && group["status"]["phase"] == "Running"
    })
    .await;

    rig.patch(Kind::DEPLOYMENT, "serve", json!({"spec": {"replicas": 0}})).await;
    let leaving =
        |pods: &[Value]| pods.iter().all(|pod| pod["metadata"]["deletionTimestamp"].is_string());
    for pod in rig.wait_for_all(Kind::POD, job("serve"), leaving).await {
        rig.delete_now(Kind::POD, pod["metadata"]["name"].as_str().unwrap()).await;
    }
    rig.wait_until_gone(POD_GROUP, &group).await;

    let gang = json!({
        "metadata": {"annotations": {"scheduling.volcano.sh/group-min-member": "11"}},
        "spec": {"podManagementPolicy": "Parallel"},
    });
    rig.create(Kind::STATEFUL_SET, with(workload("set", 11, 1), gang)).await;
    for pod in bound(&rig, "set", 11).await {
        assert_eq!(pod["metadata"]["name"], format!("set-{}", annotation(&pod, "hccl/rankIndex")));
    }
    assert_eq!(group_of("StatefulSet").await.1, 11);

    rig.create(Kind::POD, pod("bare", json!({"cpu": 1}))).await;
    assert!(rig.wait_for(Kind::POD, "bare", is_bound).await["metadata"]["annotations"].is_null());
    wait_for_phase(&rig, &group_of("Pod").await.0, "Running").await;

    // Every role must have its minimum, and members beyond the minimum are placed as room allows.
    let spec = json!({"minMember": 2, "minTaskMember": {"master": 1, "worker": 1}});
    rig.create(POD_GROUP, json!({"metadata": {"name": "roles"}, "spec": spec})).await;
    let of_role = |index, role| {
        with(
            member("roles", index, 2),
            json!({"metadata": {"annotations": {"volcano.sh/task-spec": role}}}),
        )
    };
    for index in 1..4 {
        rig.create(Kind::POD, of_role(index, "worker")).await;
    }
    assert!(group_waits(&rig, "roles", "NotEnoughPodsOfTask").await.contains("master"));
    rig.create(Kind::POD, of_role(0, "master")).await;
    wait_for_phase(&rig, "roles", "Running").await;
    pod_waits(&rig, "roles-3", "chip").await;
    let pods = rig.list_in(Kind::POD, &job("roles")).await;
    assert_eq!(pods.iter().map(is_bound).collect_vec(), [true, true, false, false]);
}
