//! Faults, operators and damage, through the cluster.

use std::time::Duration;

use sirdar_agent::operator;
use sirdar_api::chip_state::{Action, Request};
use sirdar_driver::simulated::{Cure, Fault};
use sirdar_npu::FaultLevel;
use sirdar_testkit::shared;

use crate::*;

const NODE: &str = "910b-0";
const FAULT_CONFIG: &str = "kube-system/mindx-dl-fault-config";

async fn set_tables(rig: &Rig, data: Value) {
    let metadata = json!({"namespace": "kube-system", "name": "mindx-dl-fault-config"});
    rig.try_apply(
        &json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}),
    )
    .await
    .unwrap();
}

fn level_of(chips: &Chips, id: u16) -> Option<FaultLevel> {
    chips.faults.iter().find(|fault| fault.chip == PhysicalId(id)).map(|fault| fault.level)
}

#[tokio::test]
async fn health_outlasts_restarts_and_outages_and_returns_with_the_chip() {
    let mut rig = Rig::bare().sirdar(BIN).without_crds().start().await;
    let node = StubNode::create(&rig, "n", "910b", &[]).await;
    node.driver.raise(2, 0x8C03_A000, 3);
    let mut agent = node.start_agent(&rig, &[]).await;
    let first = node.devices(CHIPS, |_| true).await;
    assert_eq!(first.unhealthy(), ["Ascend910-2"], "unhealthy at boot, in the very first list");

    rig.sirdar(&["chip", "isolate", "n", "4", "--timeout", "90s"]).await.success();
    let before = node.devices(CHIPS, |list| list.unhealthy().len() == 2).await;
    agent.restart();
    let restarted = node.devices(CHIPS, |list| list.at > before.at).await;
    assert_eq!(
        restarted.unhealthy(),
        ["Ascend910-2", "Ascend910-4"],
        "a restart makes no chip healthy"
    );

    rig.control_plane().stop_api_server();
    node.driver.clear(2, 0x8C03_A000);
    node.driver.raise(3, 0x8C03_A000, 3);
    node.devices(CHIPS, |list| list.unhealthy() == ["Ascend910-3", "Ascend910-4"]).await;
    rig.control_plane().restart_api_server().await.unwrap();
    report(&rig, "n", |it| ids(&it.unhealthy) == [3, 4] && it.free.len() == 6).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_whole_ladder_ends_with_an_operator_and_no_running_pod_is_touched() {
    let rig = Rig::embedded_lab(BIN, "910b=1").await;
    let (lab_node, chip) = (rig.simulated(NODE), PhysicalId(3));
    let lists = async |holds: fn(&str) -> bool| {
        rig.wait_for(Kind::NODE, NODE, |node| {
            node["metadata"]["annotations"]["ResetInfo"].as_str().is_some_and(holds)
        })
        .await;
    };
    admit(&rig, pod("neighbour", NODE, CHIPS, 1, json!({CHIPS: "Ascend910-0"}))).await;
    lab_node.chips().raise(chip, Fault { cure: Cure::Never, ..Fault::default() }).unwrap();
    let chips = report(&rig, NODE, |it| it.recovering.len() == 8).await;
    assert_eq!((ids(&chips.unhealthy), chips.free.len()), (vec![3], 0));
    allocatable(&rig, NODE, CHIPS, 1).await;
    assert_eq!(lab_node.chips().resets(), []);

    remove(&rig, "neighbour").await;
    lists(|json| {
        json.contains(
            r#""ThirdPartyResetDevs":[{"CardId":3,"DeviceId":0,"AssociatedCardId":-1,"PhyID":3"#,
        )
    })
    .await;
    lab_node.restart_agent();
    lists(|json| json.starts_with(r#"{"ThirdPartyResetDevs":[],"ManualResetDevs":[{"#)).await;
    allocatable(&rig, NODE, CHIPS, 7).await;
    assert_eq!(lab_node.chips().resets().len(), 6);
    event(&rig, "ResetReferred", "Ascend910-3: listed for a manual reset").await;

    // An operator's reset is outside the budget.
    lab_node.chips().raise(chip, Fault::default()).unwrap();
    rig.sirdar(&["chip", "reset", NODE, "Ascend910-3", "--timeout", "90s"]).await.success();
    lists(|json| !json.contains("PhyID")).await;
    allocatable(&rig, NODE, CHIPS, 8).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_operator_isolates_marks_and_releases_by_command_or_by_the_reports_list() {
    let rig = Rig::embedded_lab(BIN, "910b=1").await;
    let listed = async |want: &str| {
        rig.wait_for(Kind::CONFIG_MAP, report_key(NODE), |it| {
            it["data"]["ManuallySeparateNPU"] == want
        })
        .await
    };
    let answer = rig
        .sirdar(&[
            "chip",
            "isolate",
            NODE,
            "1",
            "--reason",
            "ticket 7",
            "--timeout",
            "90s",
            "-o",
            "json",
        ])
        .await
        .json();
    assert_eq!(answer["applied"], true);
    listed("Ascend910-1").await;
    rig.patch(
        Kind::CONFIG_MAP,
        report_key(NODE),
        json!({"data": {"ManuallySeparateNPU": "Ascend910-2"}}),
    )
    .await;
    report(&rig, NODE, |it| ids(&it.unhealthy) == [2]).await;

    // Losing either object releases nothing.
    rig.delete(Kind::CONFIG_MAP, report_key(NODE)).await;
    listed("Ascend910-2").await;
    rig.delete(Kind::CONFIG_MAP, chip_state::key(NODE)).await;
    rig.simulated(NODE).restart_agent();
    record(&rig, NODE, |it| it.chips[&PhysicalId(2)].isolation().is_some()).await;

    let request =
        Request { chip: PhysicalId(5), action: Action::Suspect, note: "35 ms slower".to_owned() };
    let marked = operator::submit(rig.cluster(), NODE, &request, Duration::from_secs(90))
        .await
        .unwrap()
        .unwrap();
    assert_eq!(marked.chips[&PhysicalId(5)].suspicion(), Some("35 ms slower"));
    assert!(
        report(&rig, NODE, |it| level_of(it, 5) == Some(FaultLevel::SubHealth))
            .await
            .free
            .contains(&PhysicalId(5))
    );
    for chip in ["2", "5"] {
        assert!(
            rig.sirdar(&["chip", "release", NODE, chip, "--timeout", "90s"])
                .await
                .success()
                .contains("released")
        );
    }
    report(&rig, NODE, |it| it.free.len() == 8 && it.faults.is_empty()).await;

    for (node, chip, want) in [
        ("nowhere", "0", "there is no node"),
        (NODE, "8", "choose one of 0, 1"),
        (NODE, "x", "physical id"),
    ] {
        let error = rig.sirdar(&["chip", "isolate", node, chip]).await.failure();
        assert!(error.contains(want), "{error}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn what_cannot_be_read_is_kept_and_reported_and_stops_resets_until_it_is_repaired() {
    let rig = Rig::embedded_lab(BIN, "310p=1").await;
    let (name, lab_node) = ("310p-0", rig.simulated("310p-0"));
    rig.sirdar(&["chip", "isolate", name, "7", "--timeout", "90s"]).await.success();
    report(&rig, name, |it| ids(&it.unhealthy) == [7]).await;
    set_tables(&rig, json!({"faultCode.json": r#"{"SeparateNPUCodes": ["8C03A0"#})).await;
    let damaged = [
        (
            Kind::NODE,
            name.to_owned(),
            "/metadata/annotations/ResetInfo",
            json!({"metadata": {"annotations": {"ResetInfo": "{oops"}}}),
        ),
        (
            Kind::CONFIG_MAP,
            chip_state::key(name).to_string(),
            "/data/chips.json",
            json!({"data": {"chips.json": "{oops"}}),
        ),
    ];
    for (kind, name, _, patch) in &damaged {
        rig.patch(*kind, name, patch.clone()).await;
    }
    lab_node.restart_agent();
    for what in
        ["faultCode.json cannot be read", "ResetInfo cannot be read", "chips.json cannot be read"]
    {
        event(&rig, "StateUnreadable", what).await;
    }
    lab_node.chips().raise(PhysicalId(0), Fault::default()).unwrap();
    report(&rig, name, |it| ids(&it.unhealthy) == [0, 7]).await;
    for (kind, name, pointer, _) in &damaged {
        assert_eq!(rig.get(*kind, name).await.unwrap().pointer(pointer).unwrap(), "{oops");
    }

    rig.patch(Kind::CONFIG_MAP, chip_state::key(name), json!({"data": {"chips.json": null}})).await;
    rig.patch(Kind::NODE, name, json!({"metadata": {"annotations": {"ResetInfo": null}}})).await;
    rig.wait_for(Kind::NODE, name, |node| node["metadata"]["annotations"]["ResetInfo"].is_string())
        .await;
    let waiting = record(&rig, name, |it| it.chips[&PhysicalId(0)].unfit).await;
    assert_eq!(
        (waiting.resets, lab_node.chips().resets()),
        (vec![], vec![]),
        "the table is still damaged"
    );
    rig.delete(Kind::CONFIG_MAP, FAULT_CONFIG).await;
    report(&rig, name, |it| ids(&it.unhealthy) == [7]).await;

    // A table applies at once to the faults that are active, and a damaged one does not displace it.
    set_tables(&rig, json!({"faultCode.json": r#"{"SubHealthFaultCodes": ["8c03a000"]}"#})).await;
    lab_node.chips().set_processes(PhysicalId(1), 1).unwrap();
    lab_node.chips().raise(PhysicalId(1), Fault::default()).unwrap();
    report(&rig, name, |it| level_of(it, 1) == Some(FaultLevel::SubHealth)).await;
    set_tables(
        &rig,
        json!({"faultCode.json": "\u{feff}{\"PreSeparateNPUCodes\":\r\n[\"8C03A000\"]}"}),
    )
    .await;
    report(&rig, name, |it| level_of(it, 1) == Some(FaultLevel::PreSeparate)).await;
    set_tables(&rig, json!({"faultcustomization.json": "{}", "faultCode.json": r#"{"PreSeparateNPUCodes": ["8C03A000"], "Seperate": []}"#})).await;
    event(&rig, "StateUnreadable", "key faultcustomization.json of ConfigMap").await;
    event(&rig, "StateUnreadable", "Seperate is skipped").await;
    // What kubectl makes of `{}` in UTF-16.
    rig.patch(
        Kind::CONFIG_MAP,
        FAULT_CONFIG,
        json!({"data": null, "binaryData": {"faultCode.json": "//57AH0A"}}),
    )
    .await;
    event(&rig, "StateUnreadable", "it is not UTF-8 text. The last good table stays in use").await;
    lab_node.chips().raise(PhysicalId(2), Fault::default()).unwrap();
    assert_eq!(
        level_of(&report(&rig, name, |it| level_of(it, 2).is_some()).await, 2),
        Some(FaultLevel::PreSeparate)
    );
}

#[tokio::test]
async fn mindclusters_own_tables_give_its_levels() {
    let Some(folder) = shared("faults") else { return };
    let rig = Rig::bare().sirdar(BIN).without_crds().start().await;
    let node = StubNode::create(&rig, "n", "910b", &[]).await;
    for file in ["faultCode.json", "faultCustomization.json"] {
        put(
            &node,
            &format!("usr/local/{file}"),
            &std::fs::read_to_string(folder.join(file)).unwrap(),
        );
    }
    let agent = node.start_agent(&rig, &["-autoStowing=false"]).await;
    node.devices(CHIPS, |_| true).await;
    use FaultLevel::*;
    let cases = [
        (0x80E2_1007, NotHandle),
        (0xA230_1001, Separate),
        (0xB406_0011, RestartBusiness),
        (Fault::DEFAULT_CODE, Restart),
        (0x8107_8603, NotHandle),
    ];
    (0..).zip(cases).for_each(|(chip, (code, _))| node.driver.raise(chip, code, 3));
    report(&rig, "n", |it| {
        (0..).zip(cases).all(|(chip, (_, level))| level_of(it, chip) == Some(level))
    })
    .await;
    (0..2).for_each(|_| node.driver.event(7, 0x80E0_1801, 2, 2));
    let isolated = rig
        .wait_for(Kind::CONFIG_MAP, report_key("n"), |it| {
            it["data"]["ManuallySeparateNPU"] == "Ascend910-7"
        })
        .await;
    let reason = r#""fault_code":"80e01801","fault_level":"ManuallySeparateNPU","upgrade_type":"FaultFrequency""#;
    assert!(isolated["data"]["UpgradeFaultReason"].as_str().unwrap().contains(reason));
    assert!(!agent.log().contains("StateUnreadable"), "{}", agent.log());

    const LABEL: &str = "huawei.com/Ascend910-Recover";
    node.driver.clear(1, 0xA230_1001);
    rig.wait_for(Kind::NODE, "n", |node| node["metadata"]["labels"][LABEL] == "1").await;
    report(&rig, "n", |it| level_of(it, 1).is_none() && it.unhealthy.contains(&PhysicalId(1)))
        .await;
    rig.patch(Kind::NODE, "n", json!({"metadata": {"labels": {LABEL: ""}}})).await;
    report(&rig, "n", |it| it.free.contains(&PhysicalId(1))).await;
}

#[tokio::test]
async fn the_agent_is_passive_while_mindclusters_plugin_is_on_its_node() {
    let rig = Rig::bare().sirdar(BIN).without_crds().start().await;
    let node = StubNode::create(&rig, "n", "910b", &[]).await;
    let container = json!({"name": "plugin", "image": "ascend-k8sdeviceplugin:v7.3.0"});
    let spec = json!({"nodeName": "n", "containers": [container]});
    rig.create(
        Kind::POD,
        json!({"metadata": {"name": "old", "namespace": "kube-system"}, "spec": spec}),
    )
    .await;
    let mut agent = node.start_agent(&rig, &[]).await;
    agent
        .wait_for_log("passive while ascend-device-plugin-daemonset runs (pod kube-system/old)")
        .await;
    assert_eq!(rig.get(Kind::CONFIG_MAP, report_key("n")).await, None);

    rig.delete_now(Kind::POD, "kube-system/old").await;
    report(&rig, "n", |chips| chips.free.len() == 8).await;
    rig.create(
        Kind::POD,
        json!({"metadata": {"name": "back", "namespace": "kube-system"}, "spec": spec}),
    )
    .await;
    agent.wait_for_log("(pod kube-system/back)").await;
}
