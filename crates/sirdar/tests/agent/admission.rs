//! Which chips a container gets, and when it gets none.

use std::fs;

use crate::*;

#[tokio::test]
async fn a_pod_gets_its_own_chips_under_any_ids_or_a_reason() {
    let rig = Rig::bare().sirdar(BIN).without_crds().start().await;
    let node = StubNode::create(&rig, "n", "910b", &[]).await;
    for (path, text) in [
        ("dev/hisi_hdc", ""),
        ("usr/local/bin/npu-smi", ""),
        ("sys/devices/system/node/node1/cpulist", "0-999"),
    ] {
        put(&node, path, text);
    }
    let mut agent = node.start_agent(&rig, &[]).await;
    assert_eq!(
        node.devices(CHIPS, |_| true).await.devices[0].topology.as_ref().unwrap().nodes[0].id,
        1
    );
    let arrive = async |name: &str, chip: &str| {
        rig.create(
            Kind::POD,
            pod(name, "n", CHIPS, 1, json!({CHIPS: chip, "predicate-time": "1"})),
        )
        .await;
        node.list_pod(name, CHIPS, &[]);
    };

    // It came before any plugin had registered, and runs without a chip.
    let early = rig.create(Kind::POD, pod("early", "n", CHIPS, 1, json!({}))).await;
    let started = json!({"phase": "Running", "startTime": early["metadata"]["creationTimestamp"]});
    rig.patch_status(Kind::POD, "early", started).await;
    node.list_pod("early", CHIPS, &[]);

    arrive("first", "Ascend910-5").await;
    let answer = node.allocate(CHIPS, &["Ascend910-0"]).await.unwrap();
    let nodes: Vec<_> = answer.devices.iter().map(|device| &*device.host_path).collect();
    assert_eq!(nodes, ["/dev/davinci5", "/dev/davinci_manager", "/dev/hisi_hdc"]);
    assert_eq!(
        (&*answer.mounts[0].container_path, answer.mounts[0].read_only),
        ("/usr/local/bin/npu-smi", true)
    );
    node.list_pod("first", CHIPS, &["Ascend910-0"]);
    node.unlist_pod("early");
    rig.patch_status(
        Kind::POD,
        "first",
        json!({"phase": "Running", "startTime": "2027-01-01T00:00:00Z"}),
    )
    .await;
    let noted = rig
        .wait_for(Kind::POD, "first", |pod| pod["metadata"]["annotations"]["predicate-time"] != "1")
        .await;
    let notes = &noted["metadata"]["annotations"];
    assert_eq!(
        [&notes["huawei.com/kltDev"], &notes["huawei.com/AscendReal"]],
        ["Ascend910-0", "Ascend910-5"]
    );
    let addresses =
        notes["ascend.kubectl.kubernetes.io/ascend-910-configuration"].as_str().unwrap();
    assert!(
        addresses
            .contains(r#""host_ip":"192.0.2.10","super_pod_id":-2,"devices":[{"device_id":"5""#),
        "{addresses}"
    );

    // The kubelet's id has the health of the chip that it stands for, under a new agent too.
    agent.restart();
    node.driver.raise(5, 0x8C03_A000, 3);
    node.devices(CHIPS, |list| list.unhealthy() == ["Ascend910-0"]).await;
    node.driver.raise(6, 0x8C03_A000, 3);
    node.devices(CHIPS, |list| list.unhealthy().len() == 2).await;

    for (name, chip, reason) in [
        ("held", "Ascend910-5", "chip 5 is held by pod default/first"),
        ("unhealthy", "Ascend910-6", "chip 6 is unhealthy"),
        ("unknown", "Ascend910-42", "chip 42 does not exist"),
    ] {
        // An older kubelet goes on listing the pods that it has rejected.
        arrive(name, chip).await;
        let refusal = node.allocate(CHIPS, &["Ascend910-1"]).await.unwrap_err();
        assert!(refusal.contains(reason), "{refusal}");
    }
    event(&rig, "NoNPUResource", "chip 42").await;
    arrive("a", "Ascend910-1").await;
    arrive("b", "Ascend910-2").await;
    let refusal = node.allocate(CHIPS, &["Ascend910-1"]).await.unwrap_err();
    assert!(refusal.contains("default/a") && refusal.contains("will not guess"), "{refusal}");
}

#[tokio::test(flavor = "multi_thread")]
async fn containers_divide_a_pods_chips_and_other_schedulers_pods_keep_to_a_ring() {
    let rig = Rig::embedded_lab(BIN, "910=1").await;
    let visible = |pod: &Value, container| {
        given(&rig, pod, container, CHIPS)["env"]["ASCEND_VISIBLE_DEVICES"].take()
    };
    let mut several =
        pod("several", "910-0", CHIPS, 1, json!({CHIPS: "Ascend910-0,Ascend910-2,Ascend910-3"}));
    several["spec"]["initContainers"] = json!([container("init", CHIPS, 3)]);
    several["spec"]["containers"] = json!([container("a", CHIPS, 1), container("b", CHIPS, 2)]);
    let several = admit(&rig, several).await;
    assert_eq!(visible(&several, "init"), "0,2,3");
    let both = format!(
        "{},{}",
        visible(&several, "a").as_str().unwrap(),
        visible(&several, "b").as_str().unwrap()
    );
    assert_eq!(both.split(',').collect::<std::collections::BTreeSet<_>>(), ["0", "2", "3"].into());

    // Chip 1 is the lowest that is free, and is alone in its ring.
    assert_eq!(
        visible(&admit(&rig, pod("pair", "910-0", CHIPS, 2, json!({}))).await, "main"),
        "4,5"
    );
    rig.wait_for(Kind::POD, "pair", |pod| {
        pod["metadata"]["annotations"]["huawei.com/AscendReal"] == "Ascend910-4,Ascend910-5"
    })
    .await;
    report(&rig, "910-0", |it| ids(&it.free) == [1, 6, 7]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_jobs_reset_config_is_mirrored_to_the_hosts_of_its_pods() {
    let rig = Rig::embedded_lab(BIN, "910b=2").await;
    const FOLDER: &str = "user/restore/reset/default.reset-config-job";
    let on = |node: &str| rig.dir().join(format!("nodes/{node}/host/{FOLDER}"));
    let config = json!({"metadata": {"name": "reset-config-job", "labels": {"reset": "true"}}, "data": {"reset.json": "{}"}});
    rig.create(Kind::CONFIG_MAP, config).await;
    let mut worker = pod("worker", "910b-0", CHIPS, 1, json!({}));
    worker["spec"]["volumes"] =
        json!([{"name": "reset", "hostPath": {"path": format!("/{FOLDER}")}}]);
    admit(&rig, worker).await;

    let data = json!({"reset.json": r#"{"RetryTime":1}"#, "restartType": "podReschedule"});
    rig.patch(Kind::CONFIG_MAP, "reset-config-job", json!({"data": data})).await;
    let read = |file| fs::read_to_string(on("910b-0").join(file)).ok();
    eventually("the new reset.json", async || {
        read("reset.json").filter(|text| data["reset.json"] == *text)
    })
    .await;
    assert_eq!(
        (read("restartType").as_deref(), on("910b-1").exists()),
        (Some("podReschedule"), false)
    );

    remove(&rig, "worker").await;
    rig.delete(Kind::CONFIG_MAP, "reset-config-job").await;
    eventually("the folder to go", async || (!on("910b-0").exists()).then_some(())).await;
}
