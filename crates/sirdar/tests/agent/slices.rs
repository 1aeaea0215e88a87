//! Slices in every mode, and who may destroy them.

use std::fs;

use crate::*;

const CORES: &str = "huawei.com/npu-core";
const NUMBER: &str = "huawei.com/vnpu-number";

fn granted(grants: &str) -> Value {
    json!({"huawei.com/vnpu-ids-new": grants, "huawei.com/vnpu-devices-to-allocate": grants, "huawei.com/bind-phase": "allocating"})
}

#[tokio::test(flavor = "multi_thread")]
async fn hard_slices_are_cut_on_demand_and_go_with_their_pods_and_no_others_do() {
    let rig = Rig::embedded_lab(BIN, "310p:dynamic=1,310p:hard=1,310p:static=1").await;
    let (dynamic, hard, fixed) = ("310p-0", "310p-1", "310p-2");
    let slices =
        |node: &str, chip| rig.simulated(node).chips().slices_of(PhysicalId(chip)).unwrap();
    let operators = rig.simulated(dynamic).chips().cut(PhysicalId(7), "vir02").unwrap();
    let cut = async |name: &str, cores, cut: &str| {
        admit(&rig, pod(name, dynamic, CORES, cores, json!({CORES: cut}))).await
    };

    let (kept, failing) = (cut("kept", 4, "0-vir04").await, cut("failing", 4, "0-vir04_3c").await);
    let env = given(&rig, &kept, "main", CORES)["env"].take();
    assert_eq!(
        [&env["ASCEND_VISIBLE_DEVICES"], &env["ASCEND_RUNTIME_OPTIONS"], &env["WORLD_SIZE"]],
        ["101", "VIRTUAL", "1"]
    );
    rig.wait_for(Kind::POD, "kept", |pod| {
        pod["metadata"]["annotations"]["huawei.com/AscendReal"] == "Ascend310P-4c-101-0_0"
    })
    .await;
    assert_eq!(given(&rig, &failing, "main", CORES)["env"]["ASCEND_VISIBLE_DEVICES"], "102");
    assert_refused(&cut("no-room", 1, "0-vir01").await, "no room");
    assert_refused(&cut("whole", 8, "0").await, "is held by pod");

    // No process has touched the slice that is kept, and the agent that cut it is gone.
    rig.simulated(dynamic).restart_agent();
    rig.exit_pod("failing", 1).await;
    eventually("the failed pod's slice to go", async || {
        (slices(dynamic, 0).len() == 1).then_some(())
    })
    .await;
    assert_eq!((slices(dynamic, 0)[0].id, slices(dynamic, 7)), (101, vec![operators]));
    allocatable(&rig, dynamic, CORES, 56).await;
    // The next pod does not wait out the last one's time of grace.
    remove(&rig, "kept").await;
    assert_eq!(
        given(&rig, &cut("next", 8, "0").await, "main", CORES)["env"]["ASCEND_VISIBLE_DEVICES"],
        "0"
    );
    assert_eq!(slices(dynamic, 0), []);

    let two = async |name: &str, grants: &str| {
        let mut pod = pod(name, hard, NUMBER, 1, granted(grants));
        pod["spec"]["containers"] = json!([container("a", NUMBER, 1), container("b", NUMBER, 1)]);
        admit(&rig, pod).await
    };
    let both = two("both", "1,d,NPU,0,0,0,vir02:;1,d,NPU,0,0,1,vir01:").await;
    assert_eq!(
        ["a", "b"]
            .map(|name| given(&rig, &both, name, NUMBER)["env"]["ASCEND_VISIBLE_DEVICES"].take()),
        ["100", "101"]
    );
    rig.wait_for(Kind::POD, "both", |pod| {
        pod["metadata"]["annotations"]["huawei.com/bind-phase"] == "success"
    })
    .await;
    let half = two("half", "2,d,NPU,0,0,0,vir04:;2,d,NPU,0,0,1,vir04:").await;
    assert_eq!(
        (&half["metadata"]["annotations"]["huawei.com/bind-phase"], slices(hard, 2)),
        (&json!("failed"), vec![])
    );
    event(&rig, "NPUSegmentFailed", "cannot cut vir04 from chip 2").await;

    const SMALL: &str = "huawei.com/Ascend310P-1c";
    let small = admit(&rig, pod("small", fixed, SMALL, 1, json!({}))).await;
    assert_eq!(given(&rig, &small, "main", SMALL)["env"]["ASCEND_RUNTIME_OPTIONS"], "VIRTUAL");
    rig.simulated(fixed).chips().cut(PhysicalId(7), "vir01").unwrap();
    allocatable(&rig, fixed, SMALL, 8).await;
    allocatable(&rig, fixed, "huawei.com/Ascend310P", 0).await;
}

#[tokio::test]
async fn a_slice_whose_agent_died_while_cutting_it_is_destroyed_and_an_operators_is_kept() {
    let rig = Rig::bare().sirdar(BIN).without_crds().start().await;
    let node = StubNode::create(&rig, "n", "310p", &[]).await;
    node.driver.set_chip(0, "slices/100", "vir02");
    // What an agent leaves that dies between the driver's answer and its own next write.
    node.driver.set_chip(0, "slices/101", "vir02");
    let entry = json!({"chip": 0, "template": "vir02", "id": null, "before": [100], "ordinal": 0,
        "pod": {"namespace": "default", "name": "gone"}, "podUid": "1", "since": "2027-01-01T00:00:00Z"});
    let data = json!({"slices.json": json!({"version": 1, "slices": [entry]}).to_string()});
    rig.create(Kind::CONFIG_MAP, json!({"metadata": chip_state::key("n"), "data": data})).await;
    let mut agent = node.start_agent(&rig, &["--brisk", "--mode", "dynamic"]).await;
    agent.wait_for_log("destroyed slice 101").await;
    assert_eq!(node.driver.slices(0).len(), 1);

    let label = async |mode| {
        rig.patch(Kind::NODE, "n", json!({"metadata": {"labels": {"sirdar/mode": mode}}})).await
    };
    label("sliced").await;
    event(&rig, "StateUnreadable", "label sirdar/mode is ignored: unknown mode").await;
    label("static").await;
    node.devices("huawei.com/Ascend310P-2c", |list| list.devices.len() == 1).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn soft_slices_get_their_quota_files_for_as_long_as_their_pods_last() {
    let rig = Rig::embedded_lab(BIN, "910b:share=1,310p:soft=1").await;
    let share = async |name: &str, percent: usize| {
        let key = |name: &str| format!("huawei.com/scheduler.softShareDev.{name}");
        let quota = json!({CHIPS: "Ascend910-2", key("aicoreQuota"): percent.to_string(), key("hbmQuota"): "2048", key("policy"): "elastic"});
        admit(&rig, pod(name, "910b-0", CHIPS, percent, quota)).await
    };
    let file = |node: &str, folder: &str| {
        rig.dir().join(format!("nodes/{node}/host/etc/enpu/{folder}/npu_info.config"))
    };
    share("a", 60).await;
    let mounts = given(&rig, &share("b", 30).await, "main", CHIPS)["mounts"].to_string();
    assert!(
        mounts.contains("/etc/enpu/vcann-rt/") && mounts.contains("/dev/shm/51D0A000-"),
        "{mounts}"
    );
    let config = fs::read_to_string(file("910b-0", "default.b/2_1")).unwrap();
    assert!(
        config.starts_with(
            "physical-npu-id=2\nvirtual-npu-id=1\naicore-quota=30\nmemory-quota=2048\nshm-id=51D0"
        ),
        "{config}"
    );
    assert!(config.ends_with("scheduling-policy=2\n"), "{config}");
    assert_refused(&share("too-much", 20).await, "chip 2 is held");
    remove(&rig, "a").await;
    eventually("a's folder to go", async || {
        (!file("910b-0", "default.a/2_0").exists()).then_some(())
    })
    .await;
    assert!(file("910b-0", "default.b/2_1").exists());

    let soft = admit(&rig, pod("soft", "310p-0", NUMBER, 1, granted("3,d,NPU,8192,50,4,:"))).await;
    assert_eq!(given(&rig, &soft, "main", NUMBER)["env"]["ASCEND_VISIBLE_DEVICES"], "3");
    assert!(
        fs::read_to_string(file("310p-0", "default.soft/3_4"))
            .unwrap()
            .contains("memory-quota=8192")
    );
    rig.sirdar(&["chip", "isolate", "310p-0", "0", "--timeout", "90s"]).await.success();
    let register = |node: &Value| {
        node["metadata"]["annotations"]["huawei.com/node-vnpu-register"]
            .as_str()
            .unwrap_or_default()
            .to_owned()
    };
    rig.wait_for(Kind::NODE, "310p-0", |node| {
        register(node).contains(",20,21527,NPU-ASCEND-310P3,false,0,soft,8:1,")
    })
    .await;
}
