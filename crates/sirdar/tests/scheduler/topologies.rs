//! Layouts and label trees as nodes describe them, and what `sirdar why` says of them.

use itertools::Itertools;
use serde_json::json;
use sirdar_api::group::POD_GROUP;
use sirdar_testkit::Kind;

use crate::cluster::*;

#[tokio::test]
async fn fragmentation_is_explained_alike_by_the_command_and_the_condition() {
    let rig = bare().start().await;
    for name in ["n0", "n1"] {
        let rings = json!({"metadata": {"labels": {"accelerator-type": "module"}}});
        rig.create(Kind::NODE, with(node(name), rings)).await;
        let seat = json!({
            "metadata": {"annotations": {CHIPS: "Ascend910-0,Ascend910-4"}},
            "spec": {"nodeName": name},
        });
        rig.create(Kind::POD, with(pod(&format!("on-{name}"), json!({CHIPS: 2})), seat)).await;
    }
    let mut control = scheduler(&rig, &[]).await;
    add_gang(&rig, "ring", 1, 4, json!({})).await;
    assert_eq!(
        group_waits(&rig, "ring", "NotEnoughResources").await,
        "12 chips are free but no ring has 4. Nodes: 2 without the free chips in the right ring. \
         Nearest: n0 has chips 1,2,3,5,6,7 free. Place in queue default: 1. \
         To unblock: free the chips next to those that are free on n0."
    );
    assert_eq!(
        rig.sirdar(&["why", "pod/ring-0"]).await.success(),
        "\
Waiting: 12 chips are free but no ring has 4.
  Group        ring (Inqueue)
  Queue        default, place 1
  Nodes        2 without the free chips in the right ring
  Nearest miss n0 has chips 1,2,3,5,6,7 free
  To unblock   free the chips next to those that are free on n0
"
    );
    let told = rig.sirdar(&["why", "job/ring", "-o", "json"]).await.json();
    assert_eq!(told["waiting"]["nearest"]["node"], "n0");

    // Neither a restart nor other work rewrites a reason that still holds.
    let written = rig.get(POD_GROUP, "ring").await.unwrap();
    control.restart();
    add_gang(&rig, "chipless", 1, 0, json!({})).await;
    wait_for_phase(&rig, "chipless", "Running").await;
    assert_eq!(rig.get(POD_GROUP, "ring").await.unwrap(), written);

    rig.delete_now(Kind::POD, "on-n1").await;
    assert_eq!(node_of(&bound(&rig, "ring", 1).await[0]), "n1");
}

#[tokio::test]
async fn runs_of_ranks_keep_within_the_levels_of_a_label_tree() {
    let rig = bare().start().await;
    // Only spine b has two leaves with two nodes each.
    let leaves = ["a1", "b1", "a1", "b2", "a2", "b1", "a3", "b2"];
    for (number, leaf) in leaves.into_iter().enumerate() {
        let labels = json!({"metadata": {"labels": {"leaf": leaf, "spine": leaf[..1]}}});
        rig.create(Kind::NODE, with(node(&format!("{leaf}-{number}")), labels)).await;
    }
    let _control = scheduler(&rig, &["--network-levels", "leaf,spine"]).await;
    let levels = json!({"metadata": {"annotations": {
        "huawei.com/schedule_policy": "multilevel",
        "huawei.com/affinity-config": "level1=2,level2=4",
    }}});
    add_gang(&rig, "first", 4, 8, levels.clone()).await;
    let pods = bound(&rig, "first", 4).await;
    let runs = pods.iter().map(|pod| &node_of(pod)[..2]).dedup_with_count().sorted();
    assert_eq!(runs.collect_vec(), [(2, "b1"), (2, "b2")]);

    add_gang(&rig, "second", 4, 8, levels).await;
    let said = group_waits(&rig, "second", "NotEnoughResources").await;
    assert!(said.contains("no level-1 group has room for a block of 2 pods"), "{said}");
    // The command does not know the scheduler's flags.
    assert!(rig.sirdar(&["why", "job/second"]).await.success().contains(&said));
}

#[tokio::test]
async fn an_unknown_template_or_a_malformed_record_costs_one_pod_or_one_chip() {
    let rig = bare().start().await;
    let record = |id| format!("{id},die-{id},20,21527,NPU-ASCEND-310P3,true,0,hard,8:");
    let records = format!("{}1,broken:{}", record(0), record(5));
    let slots = json!({CHIPS: 0, "huawei.com/vnpu-number": 60});
    let registered = json!({
        "metadata": {"annotations": {"huawei.com/node-vnpu-register": records}},
        "status": {"capacity": slots, "allocatable": slots},
    });
    rig.create(Kind::NODE, with(node("n0"), registered)).await;
    let slice = |name| {
        let limits = json!({"huawei.com/vnpu-number": 1, "huawei.com/vnpu-cores": 10});
        with(
            pod(name, limits),
            json!({"metadata": {"annotations": {"huawei.com/vnpu-mode": "hard"}}}),
        )
    };
    let strange = json!({
        "metadata": {"annotations": {"huawei.com/vnpu-ids-new": "0,die-0,NPU,0,0,0,vir03:"}},
        "spec": {"nodeName": "n0"},
    });
    rig.create(Kind::POD, with(slice("strange"), strange)).await;
    let _control = scheduler(&rig, &[]).await;
    assert!(event(&rig, "n0", "UnreadableChip").await.contains("1,broken"));
    assert!(event(&rig, "strange", "UnknownTemplate").await.contains("vir03"));
    rig.create(Kind::POD, slice("next")).await;
    let next = rig.wait_for(Kind::POD, "next", is_bound).await;
    assert_eq!(annotation(&next, "huawei.com/vnpu-ids-new"), "5,die-5,NPU,0,0,0,vir01:");

    // A node may know templates that are not built in.
    let cut = json!({"huawei.com/Ascend310P-3c": 1});
    rig.create(Kind::POD, pod("static", cut.clone())).await;
    pod_waits(&rig, "static", "the valid endings are 1c, 2c, 2c.1cpu, 4c, ").await;
    let offer = json!({"status": {"capacity": cut, "allocatable": cut}});
    rig.create(Kind::NODE, with(node("n1"), offer)).await;
    rig.wait_for(Kind::POD, "static", is_bound).await;
}
