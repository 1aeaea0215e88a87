//! Nodes as MindCluster's own agent reports them, and ranks that come back.

use itertools::Itertools;
use serde_json::{Value, json};
use sirdar_api::{
    group::POD_GROUP,
    report::{ChipKind, Chips, CodeState, DeviceReport, FaultEntry, FaultKind},
};
use sirdar_npu::{FaultLevel, PhysicalId};
use sirdar_testkit::{Kind, Rig};

use crate::cluster::*;

async fn add_reported_node(rig: &Rig, name: &str, chips: Chips) {
    let device = |id| {
        (format!("Ascend910-{id}"), json!({"IP": format!("198.51.100.{id}"), "SuperDeviceID": id}))
    };
    let metadata = json!({
        "labels": {"node.kubernetes.io/npu.chip.name": "910B3", "servertype": "Ascend910B-20"},
        "annotations": {"baseDeviceInfos": (0..8).map(device).collect::<Value>().to_string()},
    });
    rig.create(Kind::NODE, with(node(name), json!({"metadata": metadata}))).await;
    report(rig, name, chips).await;
}

async fn report(rig: &Rig, node: &str, chips: Chips) {
    let name = format!("mindx-dl-deviceinfo-{node}");
    let map = json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"namespace": "kube-system", "name": name, "labels": {"mx-consumer-cim": "true"}},
        "data": {"DeviceInfoCfg": DeviceReport::new(ChipKind::Ascend910, &chips, 1).to_json()},
    });
    rig.try_apply(&map).await.unwrap();
}

#[tokio::test]
async fn faulty_hardware_is_withheld_as_far_as_each_job_needs() {
    let rig = bare().start().await;
    let ids = |ids: &[u16]| ids.iter().copied().map(PhysicalId).collect();
    add_reported_node(
        &rig,
        "n0",
        Chips { unhealthy: ids(&[0]), network_unhealthy: ids(&[1]), ..Chips::default() },
    )
    .await;
    let _control = scheduler(&rig, &[]).await;

    add_gang(&rig, "wide", 3, 2, json!({})).await;
    let wide = bound(&rig, "wide", 3).await;
    let chips = wide
        .iter()
        .flat_map(|pod| annotation(pod, "huawei.com/AscendReal").split(','))
        .sorted()
        .join(",");
    assert_eq!(chips, (2..8).map(|id| format!("Ascend910-{id}")).join(","));
    add_gang(&rig, "lone", 1, 1, json!({})).await;
    let lone = bound(&rig, "lone", 1).await.remove(0);
    let devices = annotation(&lone, "ascend.kubectl.kubernetes.io/ascend-910-configuration");
    let want = json!({
        "pod_name": "lone-0", "server_id": lone["metadata"]["uid"], "host_ip": "192.0.2.1", "server_ip": "192.0.2.1",
        "super_pod_id": -2, "rack_id": 0, "server_index": "-2",
        "devices": [{"device_id": "1", "device_ip": "198.51.100.1", "super_device_id": "1"}],
    });
    assert_eq!(serde_json::from_str::<Value>(devices).unwrap(), want);

    let level = FaultLevel::SubHealth;
    let codes = [("80E01801".to_owned(), CodeState::new(1, level))].into();
    let faults = vec![FaultEntry { chip: PhysicalId(7), kind: FaultKind::Chip, level, codes }];
    add_reported_node(&rig, "n1", Chips { faults, ..Chips::default() }).await;
    add_gang(&rig, "tolerant", 1, 1, json!({})).await;
    assert_eq!(node_of(&bound(&rig, "tolerant", 1).await[0]), "n1");
    add_gang(
        &rig,
        "strict",
        1,
        1,
        json!({"metadata": {"labels": {"subHealthyStrategy": "graceExit"}}}),
    )
    .await;
    assert!(group_waits(&rig, "strict", "NotEnoughResources").await.contains("sub-healthy"));
    report(&rig, "n0", Chips::default()).await;
    let strict = bound(&rig, "strict", 1).await.remove(0);
    assert_eq!((node_of(&strict), annotation(&strict, CHIPS)), ("n0", "Ascend910-0"));
}

#[tokio::test]
async fn a_rank_returns_to_its_node_after_a_restart_and_a_backup_is_an_extra_member() {
    let rig = bare().start().await;
    let ranked = |index: usize, rank: usize| {
        with(
            member("train", index, 8),
            json!({"metadata": {"annotations": {"hccl/rankIndex": rank.to_string()}}}),
        )
    };
    for name in ["n7", "n8"] {
        rig.create(Kind::NODE, node(name)).await;
    }
    rig.create(POD_GROUP, json!({"metadata": {"name": "train"}, "spec": {"minMember": 2}})).await;
    let mut control = scheduler(&rig, &[]).await;
    let create_ranks = async || {
        rig.create(Kind::POD, ranked(0, 1)).await;
        rig.create(Kind::POD, ranked(1, 0)).await;
        let pods = bound(&rig, "train", 2).await;
        pods.iter()
            .map(|pod| format!("{} {}", annotation(pod, "hccl/rankIndex"), node_of(pod)))
            .collect_vec()
    };
    let before = create_ranks().await;
    assert!(before[0].starts_with("1 "), "{before:?}");
    rig.wait_for(POD_GROUP, "train", |group| {
        annotation(group, "sirdar/rank-nodes").matches("\"n").count() == 3
    })
    .await;

    control.kill();
    add_nodes(&rig, 3).await;
    for index in 0..2 {
        rig.delete_now(Kind::POD, format!("train-{index}")).await;
    }
    control.restart();
    assert_eq!(create_ranks().await, before);

    rig.create(
        Kind::POD,
        with(ranked(2, 1), json!({"metadata": {"annotations": {"podType": "backup"}}})),
    )
    .await;
    let pods = bound(&rig, "train", 3).await;
    assert_eq!(annotation(&pods[2], "hccl/rankIndex"), "1");
    assert_no_chip_is_shared(&pods);
}
