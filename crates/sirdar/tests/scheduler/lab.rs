//! Slices in every mode, and blocks in super-pods, through the real agent on simulated chips.

use itertools::Itertools;
use serde_json::{Value, json};
use sirdar_testkit::{Kind, Rig, Scope, shared};

use crate::cluster::*;

const GRANTS: &str = "huawei.com/vnpu-ids-new";

/// Creates a pod and waits until it runs.
async fn run(rig: &Rig, name: &str, limits: Value, metadata: Value) -> Value {
    rig.create(Kind::POD, with(pod(name, limits), json!({"metadata": metadata}))).await;
    let pod = rig.wait_for(Kind::POD, name, |pod| pod["status"]["phase"] != "Pending").await;
    assert_eq!(pod["status"]["phase"], "Running", "{}", pod["status"]);
    pod
}

fn percent(cores: u32) -> Value {
    json!({"huawei.com/vnpu-number": 1, "huawei.com/vnpu-cores": cores})
}

/// The chip, and the rest, of an openFuyao grant, without the die.
fn grant(pod: &Value) -> (&str, &str) {
    let (chip, _die, rest) = annotation(pod, GRANTS).splitn(3, ',').collect_tuple().unwrap();
    (chip, rest)
}

async fn set_templates(rig: &Rig, templates: &str) {
    let file =
        format!("vnpus: [{{chipName: 310P3, aiCore: 8, aiCPU: 7, templates: [{templates}]}}]");
    let metadata = json!({"namespace": "xpu", "name": "vnpu.virtual-template.config"});
    let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"virtual-template-config.yaml": file}});
    rig.try_apply(&map).await.unwrap();
}

#[tokio::test]
async fn slices_run_in_every_mode() {
    let rig =
        Rig::lab(BIN, "310p:hard,310p:soft,310p:dynamic,310p:static,910b:share").start().await;
    let hard = || json!({"annotations": {"huawei.com/vnpu-mode": "hard", "huawei.com/vnpu-hard-aicpu-level": "high"}});

    let first = run(&rig, "hard-1", percent(50), hard()).await;
    assert_eq!((node_of(&first), grant(&first).1), ("310p-0", "NPU,0,0,0,vir04:"));
    let die = annotation(&first, GRANTS).split(',').nth(1).unwrap();
    let second = run(
        &rig,
        "hard-2",
        percent(50),
        with(hard(), json!({"annotations": {"huawei.com/vnpu-use-npu-dieID": die}})),
    )
    .await;
    assert_eq!(grant(&second), (grant(&first).0, "NPU,0,0,1,vir04_3c:"));
    assert!(annotation(&second, "sirdar/vnpu-note").contains("AI CPU"));

    // The operator's templates replace the built-in ones, and a broken file changes nothing.
    let known = "{name: vir04, aiCore: 4, aiCPU: 4}, {name: vir04_3c, aiCore: 4, aiCPU: 3}";
    set_templates(&rig, &format!("{known}, {{name: vir02, aiCore: 2, aiCPU: 2}}")).await;

    set_templates(&rig, "{name: vir01, aiCore: 9, aiCPU: 1}").await;
    assert!(
        event(&rig, "vnpu.virtual-template.config", "InvalidTemplates").await.contains("vir01")
    );
    assert!(grant(&run(&rig, "hard-3", percent(10), hard()).await).1.ends_with("vir02:"));
    rig.delete(Kind::CONFIG_MAP, "xpu/vnpu.virtual-template.config").await;

    let quota = || with(percent(30), json!({"huawei.com/vnpu-memory.1Gi": 4}));
    let order =
        |order| json!({"annotations": {"huawei.com/vnpu-pod-device-scheduler-policy": order}});
    let soft = run(&rig, "soft", quota(), json!({})).await;
    let packed = run(&rig, "packed", quota(), order("binpack")).await;
    let spread = run(&rig, "spread", quota(), order("spread")).await;
    assert_eq!((node_of(&packed), grant(&packed)), ("310p-1", (grant(&soft).0, "NPU,4096,30,1,:")));
    assert_ne!(grant(&spread).0, grant(&soft).0);

    let dynamic = run(
        &rig,
        "dynamic",
        json!({"huawei.com/npu-core": 4}),
        json!({"labels": {"vnpu-dvpp": "no"}}),
    )
    .await;
    assert_eq!(
        (node_of(&dynamic), annotation(&dynamic, "huawei.com/npu-core")),
        ("310p-2", "0-vir04_3c_ndvpp")
    );
    rig.create(Kind::POD, pod("odd", json!({"huawei.com/npu-core": 3}))).await;
    pod_waits(&rig, "odd", "1, 2, 4").await;

    // The lab cuts seven chips of a static node beforehand, and leaves the last whole.
    assert_eq!(
        node_of(&run(&rig, "static", json!({"huawei.com/Ascend310P-2c": 1}), json!({})).await),
        "310p-3"
    );
    let whole = run(&rig, "whole", json!({"huawei.com/Ascend310P": 1}), json!({})).await;
    assert_eq!(
        (node_of(&whole), annotation(&whole, "huawei.com/Ascend310P")),
        ("310p-3", "Ascend310P-7")
    );

    let key = |name| format!("huawei.com/scheduler.softShareDev.{name}");
    let labels = json!({"labels": {key("aicoreQuota"): "40", key("hbmQuota"): "2048", key("policy"): "elastic"}});
    for name in ["share-1", "share-2"] {
        let pod = run(&rig, name, json!({CHIPS: 40}), labels.clone()).await;
        assert_eq!((node_of(&pod), annotation(&pod, CHIPS)), ("910b-0", "Ascend910-0"));
        assert!(rig.handed_over(&pod).to_string().contains("/etc/enpu/vcann-rt"));
    }

    for (manifest, namespace, pods) in
        [("vcjob-infer-dynamic-vnpu", "vnpu", 1), ("acjob-softshare-910b", "shared", 2)]
    {
        let Some(path) = shared(&format!("manifests/{manifest}.yaml")) else { return };
        rig.namespace(namespace).await;
        rig.kubectl(&["apply", "-n", namespace, "-f", path.to_str().unwrap()]).await.success();
        rig.wait_for_running(Scope::all().namespace(namespace), pods).await;
    }
}

#[tokio::test]
async fn blocks_lie_within_super_pods() {
    let rig = Rig::lab(BIN, "a3=6,950=2").args(&["--super-pod-size", "3"]).start().await;
    let blocks = json!({"metadata": {"annotations": {"sp-block": "32", "huawei.com/schedule_policy": "chip2-node16-sp"}}});
    add_gang(&rig, "blocks", 4, 16, blocks.clone()).await;
    let pods = rig.wait_for_running(job("blocks"), 4).await;
    let of = |key| pods.iter().map(|pod| annotation(pod, key)).collect_vec();
    assert_eq!(of("super-pod-rank"), ["0", "0", "1", "1"]);
    assert_eq!(
        of("super-pod-id").into_iter().dedup_with_count().map(|(count, _)| count).collect_vec(),
        [2, 2]
    );

    // One node is free in each super-pod.
    add_gang(&rig, "split", 2, 16, blocks).await;
    assert!(group_waits(&rig, "split", "NotEnoughResources").await.contains("super-pod"));
    let soft = json!({"metadata": {"labels": {"super-pod-affinity": "soft"}}});
    rig.patch(sirdar_api::group::POD_GROUP, "split", soft).await;
    rig.wait_for_running(job("split"), 2).await;
    rig.create(Kind::POD, pod("five", json!({CHIPS: 5}))).await;
    pod_waits(&rig, "five", "5").await;

    let Some(path) = shared("manifests/vcjob-mindspore-950.yaml") else { return };
    rig.apply(&std::fs::read_to_string(path).unwrap()).await;
    let on_950 =
        |pod: &Value| node_of(pod).starts_with("950") && pod["status"]["phase"] == "Running";
    let pods = rig.wait_for_all(Kind::POD, Scope::all(), |pods| pods.iter().any(on_950)).await;
    assert_eq!(
        annotation(pods.iter().find(|pod| on_950(pod)).unwrap(), "huawei.com/npu")
            .split(',')
            .count(),
        8
    );
}
