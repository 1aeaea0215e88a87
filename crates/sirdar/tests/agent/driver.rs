//! The real binding, across the C ABI.

use std::{net::SocketAddr, process::Command};

use futures::future::join_all;
use sirdar_api::chip_state::{Code, Sight, Stage};
use sirdar_testkit::{Output, Port};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::*;

const FAULT: u32 = 0x8C03_A000;

async fn get(address: SocketAddr, path: &str) -> String {
    let mut socket = tokio::net::TcpStream::connect(address).await.unwrap();
    socket.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await.unwrap();
    let mut reply = String::new();
    socket.read_to_string(&mut reply).await.unwrap();
    reply
}

/// The value of the series of a family whose labels include `part`.
fn value(metrics: &str, family: &str, part: &str) -> Option<f64> {
    let line = metrics
        .lines()
        .find(|line| line.split(['{', ' ']).next() == Some(family) && line.contains(part))?;
    line.rsplit(' ').next()?.parse().ok()
}

#[tokio::test]
async fn without_the_library_the_agent_says_where_it_looked() {
    let empty = tempfile::tempdir().unwrap();
    let mut command = Command::new(BIN);
    command
        .args(["agent", "--node", "n", "--kubeconfig"])
        .arg(empty.path().join("none"))
        .arg("--dcmi")
        .arg(empty.path().join("lib.so"));
    let error = Output::of(command).await.failure();
    assert!(error.contains("lib.so") && error.contains("--dcmi"), "{error}");
}

#[tokio::test]
async fn every_product_is_found_described_and_measured() {
    let rig = Rig::bare().sirdar(BIN).without_crds().start().await;
    let old_driver = [
        "dcmi_get_device_chip_info_v2",
        "dcmi_get_device_multi_utilization_rate",
        "dcmi_subscribe_fault_event",
    ];
    for (product, missing, resource, count, server_type, watts, super_pod) in [
        ("910", &old_driver[..], CHIPS, 8, "Ascend910-30", 93.5, "-2"),
        ("910b", &[], CHIPS, 8, "Ascend910B-20", 93.5, "-2"),
        ("a3", &[], CHIPS, 16, "Ascend910A3-24", 93.5, "7"),
        ("950", &[], "huawei.com/npu", 8, "npu-32", 93.5, "7"),
        ("310p-duo", &[], "huawei.com/Ascend310P", 8, "Ascend310P-8", 42.5, "-2"),
    ] {
        let (node, port) =
            (StubNode::create(&rig, product, product, missing).await, Port::any().unwrap());
        node.driver.set_chip(3, "processes", 64);
        // The driver names the nearest CPUs of chip 7, except on a 310P.
        put(&node, "sys/devices/system/node/node0/cpulist", "0-95");
        put(&node, "sys/devices/system/node/node1/cpulist", "96-191");
        put(&node, "sys/bus/pci/devices/0000:c1:00.0/local_cpulist", "96-191\n");
        let mut agent =
            node.start_agent(&rig, &["--brisk", "--metrics", &port.address().to_string()]).await;
        let list = node.devices(resource, |_| true).await;
        assert_eq!(
            list.devices[7].topology.as_ref().unwrap().nodes[0].id,
            i64::from(product == "310p-duo")
        );
        assert_eq!((list.devices.len(), list.unhealthy()), (count, vec![]), "{product}");

        let described = rig
            .wait_for(Kind::NODE, product, |it| it["metadata"]["labels"]["servertype"].is_string())
            .await;
        let (labels, annotations) =
            (&described["metadata"]["labels"], &described["metadata"]["annotations"]);
        assert_eq!(
            [&labels["servertype"], &annotations["superPodID"]],
            [server_type, super_pod],
            "{product}"
        );
        let base: Value =
            serde_json::from_str(annotations["baseDeviceInfos"].as_str().unwrap()).unwrap();
        match product {
            "950" => assert_eq!(
                (&base["npu-1"]["DeviceID"], &annotations["rackID"]),
                (&json!(6), &json!("2"))
            ),
            "310p-duo" => assert_eq!(labels["infer-card-type"], "card-300i-duo"),
            _ => assert!(
                base["Ascend910-1"]["IP"].as_str().unwrap().parse::<std::net::IpAddr>().is_ok(),
                "{base}"
            ),
        }

        let metrics = get(port.address(), "/metrics").await;
        let (memory, used) = if product == "310p-duo" {
            ("used_memory", 2000.0)
        } else {
            ("hbm_used_memory", 3000.0)
        };
        for (family, want) in [
            ("health_status", 1.0),
            ("temperature", 43.0),
            ("power", watts),
            ("voltage", 0.85),
            ("aicore_current_freq", 1700.0),
            ("utilization", 52.0),
            ("vector_utilization", 62.0),
            ("overall_utilization", 63.0),
            ("cube_utilization", 64.0),
            ("process_info_num", 64.0),
            (memory, used),
        ] {
            let family = format!("npu_chip_info_{family}");
            assert_eq!(value(&metrics, &family, r#"{id="3","#), Some(want), "{product}: {family}");
        }
        let ecc =
            value(&metrics, "npu_chip_info_hbm_ecc_total_double_bit_error_cnt", r#"{id="3","#);
        assert_eq!(ecc, (product != "310p-duo").then_some(5.0), "{product}");
        assert!(
            metrics.contains(r#"-00000003-0000000A-0000000B",pcie_bus_info="0000:C"#),
            "{metrics}"
        );
        assert_eq!(value(&metrics, "machine_healthy_npu_nums", ""), Some(count as f64));

        let links: &[(&str, &str, f64)] = match product {
            "910b" => &[
                ("hccs_statistic_info_tx_cnt_1", "", 101.0),
                ("hccs_statistic_info_crc_err_cnt_7", "", 307.0),
                ("hccs_bandwidth_info_rx_2", "", 2.25),
                ("hccs_bandwidth_info_total_tx", "", 128.0),
                ("pcie_tx_np_bw", "maxPcieBw", 6.0),
            ],
            "a3" => &[
                ("hccs_statistic_info_rx_cnt_3", "", 4_294_967_499.0),
                ("sio_crc_rx_err_cnt", "", 12.0),
            ],
            "950" => &[("pcie_rx_cpl_bw", "avgPcieBw", 18.0), ("sio_crc_tx_err_cnt", "", 11.0)],
            _ => &[],
        };
        for &(family, part, want) in links {
            let family = format!("npu_chip_info_{family}");
            let found = eventually(&family, async || {
                value(&get(port.address(), "/metrics").await, &family, part)
            });
            assert_eq!(found.await, want, "{product}: {family}");
        }

        // The event names the chip by its logical id. The old driver sends none, and is polled.
        node.driver.raise(1, FAULT, 3);
        let list = node.devices(resource, |list| !list.unhealthy().is_empty()).await;
        assert!(matches!(list.unhealthy()[..], [only] if only.ends_with("-1")), "{product}");
        assert!(agent.stop().await.success());
    }
}

#[tokio::test]
async fn chips_may_be_sparse_late_lost_or_behind_a_stuck_driver() {
    let rig = Rig::bare().sirdar(BIN).without_crds().start().await;
    let (node, port) = (StubNode::create(&rig, "n", "910b", &[]).await, Port::any().unwrap());
    node.driver.set_chip(7, "physical", 19);
    node.driver.set_chip(2, "late", "");
    node.driver.set_chip(3, "absent", "");
    let mut agent =
        node.start_agent(&rig, &["--brisk", "--metrics", &port.address().to_string()]).await;
    assert_eq!(ids(&report(&rig, "n", |_| true).await.free), [0, 1, 4, 5, 6, 19]);
    node.driver.unset_chip(2, "late");
    node.devices(CHIPS, |list| list.devices.len() == 7).await;
    node.driver.unset_chip(3, "absent");
    put(&node, "dev/davinci3", "");
    node.devices(CHIPS, |list| list.devices.len() == 8).await;
    node.driver.set_chip(4, "lost", "");
    node.devices(CHIPS, |list| list.devices.len() == 8 && list.unhealthy() == ["Ascend910-4"])
        .await;
    record(&rig, "n", |it| it.chips[&PhysicalId(4)].faults.contains_key(&Code::LOST)).await;

    node.driver.set("hang/dcmi_get_device_health", "");
    record(&rig, "n", |it| it.chips.values().all(|chip| chip.sight == Sight::Unknown)).await;
    event(&rig, "HealthUnknown", "stuck in dcmi_get_device_health").await;
    assert_eq!(
        value(&get(port.address(), "/metrics").await, "npu_chip_info_health_status", r#"{id="0","#),
        Some(-1.0)
    );
    assert!(get(port.address(), "/").await.contains("200 OK"));
    rig.create(Kind::POD, pod("p", "n", CHIPS, 1, json!({CHIPS: "Ascend910-19"}))).await;
    node.list_pod("p", CHIPS, &[]);
    assert_eq!(
        node.allocate(CHIPS, &["Ascend910-19"]).await.unwrap().devices[0].container_path,
        "/dev/davinci19"
    );
    rig.sirdar(&["chip", "isolate", "n", "0", "--timeout", "90s"]).await.success();
    node.devices(CHIPS, |list| list.unhealthy() == ["Ascend910-0", "Ascend910-4"]).await;

    node.driver.unset("hang/dcmi_get_device_health");
    node.driver.unset_chip(4, "lost");
    let before = node.devices(CHIPS, |list| list.unhealthy() == ["Ascend910-0"]).await;

    // The record has this chip as healthy, and after a reboot the driver does not know it.
    agent.kill();
    node.driver.set_chip(6, "absent", "");
    agent.restart();
    let first = node.devices(CHIPS, |list| list.at > before.at).await;
    assert_eq!(first.unhealthy(), ["Ascend910-0", "Ascend910-6"]);
}

#[tokio::test]
async fn resets_wait_for_processes_go_out_of_band_and_survive_a_kill() {
    let rig = Rig::bare().sirdar(BIN).without_crds().start().await;
    let (a3, newest) = (
        StubNode::create(&rig, "a3", "a3", &[]).await,
        StubNode::create(&rig, "newest", "950", &[]).await,
    );
    let mut agent = a3.start_agent(&rig, &["--brisk", "-hotReset=2"]).await;
    let _other = newest.start_agent(&rig, &["--brisk", "--hot-reset"]).await;
    newest.devices("huawei.com/npu", |_| true).await;
    newest.driver.raise(2, FAULT, 3);

    a3.devices(CHIPS, |_| true).await;
    a3.driver.set_chip(6, "processes", 64);
    a3.driver.set_chip(5, "reset", "out-of-band");
    a3.driver.raise(5, FAULT, 3);
    let waits = |it: &Record| {
        it.resets
            .iter()
            .any(|it| matches!(&it.stage, Stage::Waiting(why) if why.contains("uses chip 6")))
    };
    record(&rig, "a3", waits).await;
    let chips = report(&rig, "a3", |it| !it.recovering.is_empty()).await;
    assert_eq!(
        (ids(&chips.recovering), ids(&chips.unhealthy), chips.free.len()),
        (vec![4, 5, 6, 7], vec![5], 12)
    );
    a3.driver.set_chip(6, "processes", 0);
    report(&rig, "a3", |it| it.free.len() == 16).await;
    assert_eq!(a3.driver.resets(), ["5 in-band", "5 prepare", "5 out-of-band", "5 rescan"]);

    record(&rig, "newest", |it| it.resets.is_empty() && it.chips[&PhysicalId(2)].reset_count == 1)
        .await;
    assert_eq!(newest.driver.resets(), ["2 in-band"]);

    // While a reset is stuck the other chips are still watched, and a new agent does not forget that it was paid for.
    a3.driver.set("hang/dcmi_set_device_reset", "");
    a3.driver.raise(0, FAULT, 3);
    record(&rig, "a3", |it| it.reset_state(PhysicalId(0)) == Some("resetting")).await;
    a3.driver.set_chip(15, "faults/00001234", 1);
    report(&rig, "a3", |it| it.faults.iter().any(|fault| fault.chip == PhysicalId(15))).await;
    agent.kill();
    a3.driver.unset("hang/dcmi_set_device_reset");
    agent.restart();
    let after = record(&rig, "a3", |it| it.resets.is_empty()).await;
    let calls = a3.driver.resets().iter().filter(|call| *call == "0 in-band").count();
    assert!(
        (1..=after.chips[&PhysicalId(0)].reset_count as usize).contains(&calls),
        "{:?}",
        a3.driver.resets()
    );
    assert!(!after.chips[&PhysicalId(0)].unfit);
}

#[tokio::test]
async fn a_lost_chip_and_the_second_chip_of_a_card_can_be_reset() {
    let rig = Rig::bare().sirdar(BIN).without_crds().start().await;
    // The chip with the highest physical id has logical id 0, and so is the first of its card.
    let cases = [
        ("a3", CHIPS, 9, "lost", &["9 in-band", "9 prepare", "9 out-of-band", "9 rescan"][..]),
        ("310p-duo", "huawei.com/Ascend310P", 6, "faults/8C03A000", &["7 in-band"]),
    ];
    join_all(cases.map(async |(product, resource, chip, ailment, calls)| {
        let node = StubNode::create(&rig, product, product, &[]).await;
        let _agent = node.start_agent(&rig, &["--brisk", "--hot-reset"]).await;
        node.devices(resource, |_| true).await;
        node.driver.set_chip(chip, "reset", "out-of-band");
        node.driver.set_chip(chip, ailment, 3);
        record(&rig, product, |it| {
            it.resets.is_empty() && it.chips[&PhysicalId(chip)].reset_count > 0
        })
        .await;
        assert_eq!(node.driver.resets(), calls);
        node.devices(resource, |list| list.unhealthy().is_empty()).await;
    }))
    .await;
}

#[tokio::test]
async fn series_name_the_pod_of_a_chip_or_slice() {
    const CORES: &str = "huawei.com/npu-core";
    let rig = Rig::bare().sirdar(BIN).without_crds().start().await;
    let (node, port) = (StubNode::create(&rig, "n", "310p", &[]).await, Port::any().unwrap());
    let _agent = node
        .start_agent(
            &rig,
            &["-presetVirtualDevice=false", "--metrics", &port.address().to_string()],
        )
        .await;
    node.devices(CORES, |_| true).await;
    for (name, cut, cores) in [("part", "1-vir02", 8..10), ("whole", "2", 16..24)] {
        let units: Vec<_> = cores.map(|core| format!("npu-core-{core}")).collect();
        let units: Vec<_> = units.iter().map(String::as_str).collect();
        rig.create(Kind::POD, pod(name, "n", CORES, units.len(), json!({CORES: cut}))).await;
        node.list_pod(name, CORES, &[]);
        node.allocate(CORES, &units).await.unwrap();
        node.list_pod(name, CORES, &units);
        rig.patch_status(Kind::POD, name, json!({"phase": "Running"})).await;
    }
    let of_whole = r#"namespace="default",pod_name="whole",container_name="main""#;
    let metrics = eventually("the pods' series", async || {
        Some(get(port.address(), "/metrics").await)
            .filter(|it| it.contains(of_whole) && it.contains("vnpu_pod"))
    });
    let metrics = metrics.await;
    assert_eq!(value(&metrics, "npu_chip_info_temperature", of_whole), Some(42.0));
    assert_eq!(value(&metrics, "container_npu_used_memory", of_whole), Some(2000.0));
    assert_eq!(
        value(&metrics, "npu_container_info", r#"containerName="default_whole_main""#),
        Some(1.0)
    );
    assert!(
        value(
            &metrics,
            "vnpu_pod_total_memory",
            r#"pod_name="part",container_name="main",v_dev_id="#
        )
        .is_some(),
        "{metrics}"
    );
}
