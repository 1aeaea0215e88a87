use serde::Deserialize;
use serde_json::json;
use sirdar_api::report::{
    ChipKind, Chips, CodeState, DeviceReport, FaultEntry, FaultKind, NodeReport, SwitchFault,
    SwitchReport,
    public::{Ledger, PublicFault},
};
use sirdar_npu::{FaultLevel, PhysicalId};

use super::*;

const CHIP: PhysicalId = PhysicalId(1);

/// A Ready node `n` with chips 0 and 1, and the number of changes heard since.
fn node() -> (Health, Arc<Mutex<usize>>) {
    let node = Node::deserialize(json!({
        "metadata": {"annotations": {sirdar_api::node_info::annotation::BASE_DEVICES: r#"{"Ascend910-0":{},"Ascend910-1":{}}"#}},
        "status": {"conditions": [{"type": "Ready", "status": "True"}]},
    }));
    let (health, changes) = (Health::default(), Arc::new(Mutex::new(0)));
    health.update("n", |reports| reports.read_node(node.as_ref().ok()));
    write(
        &health,
        &[(DeviceReport::KEY, devices(&Chips { free: [CHIP].into(), ..Chips::default() }, 1))],
    );
    let count = changes.clone();
    health.on_change(move |_, _, _| *count.lock() += 1);
    *changes.lock() = 0;
    (health, changes)
}

fn devices(chips: &Chips, time: i64) -> String {
    DeviceReport::new(ChipKind::Ascend910, chips, time).to_json()
}

fn map(data: &[(&str, String)]) -> ConfigMap {
    ConfigMap { data: data.iter().cloned().collect(), ..ConfigMap::default() }
}

fn write(health: &Health, data: &[(&str, String)]) {
    health.update("n", |reports| reports.read_devices(Some(&map(data))));
}

/// How many chips a new pod could get, and the trouble of a pod on [`CHIP`].
fn verdict(health: &Health) -> (usize, Option<TroubleKind>) {
    let node = health.get("n");
    (node.usable_chips().count(), node.trouble(&[CHIP]).map(|trouble| trouble.kind))
}

#[test]
fn a_chip_coming_into_use_is_no_change() {
    let (health, changes) = node();
    write(&health, &[(DeviceReport::KEY, devices(&Chips::default(), 2))]);
    assert_eq!((verdict(&health), *changes.lock()), ((2, None), 0));
}

#[test]
fn each_level_bears_on_new_and_running_pods() {
    use {FaultKind::*, FaultLevel::*, TroubleKind::*};
    for (kind, level, listed, want) in [
        (Chip, NotHandle, false, (2, None)),
        (Chip, SubHealth, false, (2, Some(SubHealthy))),
        (Chip, PreSeparate, false, (1, None)),
        (Chip, PreSeparate, true, (1, None)),
        (Chip, Restart, true, (1, Some(ChipUnhealthy))),
        (Chip, NotHandle, true, (1, Some(ChipUnhealthy))),
        (Network, Separate, false, (2, None)),
        (Network, SubHealth, false, (2, Some(SubHealthy))),
    ] {
        let (health, changes) = node();
        let fault = FaultEntry {
            chip: CHIP,
            kind,
            level,
            codes: [("80E01801".into(), CodeState::new(1, level))].into(),
        };
        let chips = Chips {
            unhealthy: listed.then_some(CHIP).into_iter().collect(),
            faults: vec![fault],
            ..Chips::default()
        };
        write(&health, &[(DeviceReport::KEY, devices(&chips, 2))]);
        assert_eq!((verdict(&health), *changes.lock()), (want, 1), "{kind:?} {level} {listed}");
        assert_eq!(health.get("n").trouble(&[PhysicalId(0)]), None);
    }
}

#[test]
fn a_wrong_check_code_closes_the_node_and_evicts_nobody() {
    let (health, _) = node();
    let good = devices(&Chips::default(), 2);
    write(&health, &[(DeviceReport::KEY, good.replace(":2}", ":3}"))]);
    assert_eq!(verdict(&health), (0, None));
    assert!(health.get("n").closed().unwrap().contains("check code of DeviceInfoCfg"));
    write(&health, &[(DeviceReport::KEY, good)]);
    assert_eq!(verdict(&health), (2, None));
}

#[test]
fn switch_node_and_public_faults_count() {
    let (health, _) = node();
    let fault = PublicFault {
        resource: "CCAE".into(),
        id: "fault-0001".into(),
        fault_type: "NPU".into(),
        code: "220001001".into(),
        level: FaultLevel::Separate,
        chips: vec![CHIP, PhysicalId(9)],
        time_ms: 0,
        received_ms: 0,
        ended: false,
        description: String::new(),
    };
    health.update("n", |reports| {
        reports.read_public(Some(&map(&[(Ledger::KEY, Ledger(vec![fault]).to_json())])))
    });
    assert_eq!(health.get("n").chips.len(), 2);
    assert_eq!(
        health.get("n").trouble(&[CHIP]).unwrap().reason,
        "chip 1 is unhealthy: 220001001 (SeparateNPU)"
    );
    health.update("n", |reports| reports.read_public(None));

    let switch = SwitchReport::new(&[(SwitchFault::default(), "PreSeparate")], 1).to_json();
    write(
        &health,
        &[(DeviceReport::KEY, devices(&Chips::default(), 2)), (SwitchReport::KEY, switch)],
    );
    assert_eq!(verdict(&health), (0, None));
    let parts = NodeReport { faults: None, status: "UnHealthy".into() }.to_json();
    health.update("n", |reports| reports.read_parts(Some(&map(&[(NodeReport::KEY, parts)]))));
    assert_eq!(verdict(&health), (0, Some(TroubleKind::NodeUnhealthy)));

    health.update("n", |reports| reports.read_node(None));
    assert_eq!(verdict(&health).1, Some(TroubleKind::NodeLost));
    health.update("n", |reports| reports.read_parts(None));
    health.update("n", |reports| reports.read_devices(None));
    assert!(health.list().is_empty());
}
