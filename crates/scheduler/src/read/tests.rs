//! From objects, through the engine, to annotations and back, without a cluster.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use sirdar_api::{
    core::{Node, Pod, Workload},
    group::PodGroup,
    vnpu::{self, Quota, fuyao},
};
use sirdar_cluster::health::{self, NodeHealth};
use sirdar_npu::{Catalog, Layout, PhysicalId};
use sirdar_placement::{ChipHealth, Decision, Engine, GroupSpec, Key, NodeSpec, Settings, Time};

use crate::{
    Options,
    annotate::{Annotations, Placed},
};

const CHIPS: &str = "huawei.com/Ascend910";

fn parse<T: DeserializeOwned>(object: Value) -> T {
    serde_json::from_str(&object.to_string()).unwrap()
}

/// `keys` serve as both labels and annotations.
fn node(keys: Value, mut resources: Value) -> Node {
    resources["pods"] = json!(110);
    parse(json!({
        "metadata": {"name": "n", "labels": keys, "annotations": keys},
        "status": {
            "capacity": resources,
            "allocatable": resources,
            "conditions": [{"type": "Ready", "status": "True"}],
            "addresses": [{"type": "InternalIP", "address": "192.0.2.1"}],
        },
    }))
}

fn fuyao_node(mode: &str) -> Node {
    let record = |id| format!("{id},die-{id},20,21527,NPU-ASCEND-310P3,{},0,{mode},8:", id != 0);
    let records = [0, 2, 5].map(record).concat() + "7,broken:";
    node(json!({fuyao::REGISTER: records}), json!({fuyao::NUMBER: 60}))
}

fn read_node(node: &Node, health: &NodeHealth, free: &[u16]) -> (NodeSpec, usize) {
    let free = free.iter().copied().map(PhysicalId).collect();
    let context = super::node::Context {
        health,
        uncut: &free,
        catalog: &Catalog::default(),
        levels: &Options::default().levels,
    };
    let (spec, damage) = super::node::read(node, &context);
    (spec, damage.len())
}

fn reported(chips: impl IntoIterator<Item = u16>) -> NodeHealth {
    let chips =
        chips.into_iter().map(|id| (PhysicalId(id), health::ChipHealth::default())).collect();
    NodeHealth { reported: true, chips, ..NodeHealth::default() }
}

/// Places pods one at a time. Each is given to a new engine, which knows the earlier ones only by their annotations.
fn place(
    node: &Node,
    health: &NodeHealth,
    pods: &[(Value, Vec<Value>)],
) -> Vec<Option<Annotations>> {
    let mut earlier: Vec<Pod> = Vec::new();
    let place_one = |(number, (keys, limits)): (usize, &(Value, Vec<Value>))| {
        let containers: Vec<_> =
            limits.iter().map(|limits| json!({"resources": {"limits": limits}})).collect();
        let metadata = json!({"name": "p", "uid": number.to_string(), "annotations": keys});
        let mut pod: Pod = parse(json!({"metadata": metadata, "spec": {"containers": containers}}));
        let mut engine = Engine::new(Settings::default());
        engine.set_node(read_node(node, health, &[]).0);
        engine.set_group(GroupSpec {
            key: Key::new("", "g"),
            min_member: 1,
            ..GroupSpec::default()
        });
        for pod in earlier.iter().chain([&pod]) {
            let group = pod.node().is_none().then_some("g");
            let (spec, damage) = super::pod::read(
                pod,
                super::pod::Context {
                    group,
                    steered_by: None,
                    volumes: Ok(Vec::new()),
                    static_slices: &Default::default(),
                },
            );
            assert_eq!(damage, None);
            engine.set_pod(spec);
        }
        let binding =
            engine.decide(Time::ZERO).into_iter().find_map(|decision| match decision {
                Decision::Bind { mut pods, .. } => pods.pop(),
                _ => None,
            })?;
        let written =
            Placed { pod: &pod, binding: &binding, node, health, distributed: false, time: 1 }
                .annotations();
        let all = pod
            .metadata
            .annotations
            .iter()
            .chain(written.iter().map(|(key, value)| (*key, &**value)));
        (pod.metadata.annotations, pod.spec.node_name) = (all.collect(), Some("n".to_owned()));
        earlier.push(pod);
        Some(written)
    };
    pods.iter().enumerate().map(place_one).collect()
}

fn values<'a>(placed: &'a [Option<Annotations>], key: &str) -> Vec<&'a str> {
    placed
        .iter()
        .map(|all| all.as_ref().map_or("waits", |all| all.get(key).map_or("", |value| value)))
        .collect()
}

#[test]
fn hard_slices_in_percent_fall_back_to_fewer_cpus_and_keep_their_pins() {
    let ask = |die: &str, percents: &[u32]| {
        let keys = json!({fuyao::MODE: "hard", fuyao::LEVEL: "high", fuyao::USE_DIE: die});
        (
            keys,
            percents
                .iter()
                .map(|percent| json!({fuyao::NUMBER: 1, fuyao::CORES: percent}))
                .collect(),
        )
    };
    let pods = [
        ask("die-5", &[50]),
        ask("die-5", &[50]),
        ask("die-5", &[10]),
        ask("die-0", &[10]),
        ask("", &[60]),
    ];
    let placed = place(&fuyao_node("hard"), &NodeHealth::default(), &pods);
    assert_eq!(
        values(&placed, fuyao::ASSIGNED),
        [
            "5,die-5,NPU,0,0,0,vir04:",
            "5,die-5,NPU,0,0,1,vir04_3c:",
            "waits",
            "waits",
            "2,die-2,NPU,0,0,0,full:"
        ]
    );
    assert_eq!(values(&placed, fuyao::TO_ALLOCATE), values(&placed, fuyao::ASSIGNED));
    assert_eq!(
        values(&placed, vnpu::NOTE).iter().map(|note| note.len() > 5).collect::<Vec<_>>(),
        [false, true, false, false, true]
    );
    let two_containers =
        place(&fuyao_node("hard"), &NodeHealth::default(), &[ask("die-2", &[10, 25])]);
    assert_eq!(
        values(&two_containers, fuyao::ASSIGNED),
        ["2,die-2,NPU,0,0,0,vir01:;2,die-2,NPU,0,0,1,vir02:"]
    );
}

#[test]
fn soft_slices_share_a_chip_only_under_one_policy_and_within_its_memory() {
    let ask = |policy: &str, gib: u32| {
        (
            json!({fuyao::SOFT_POLICY: policy}),
            vec![json!({fuyao::NUMBER: 1, fuyao::CORES: 30, fuyao::MEMORY: gib})],
        )
    };
    let pods = [ask("elastic", 8), ask("fixed-share", 8), ask("elastic", 8), ask("elastic", 8)];
    assert_eq!(
        values(&place(&fuyao_node("soft"), &NodeHealth::default(), &pods), fuyao::ASSIGNED),
        ["2,die-2,NPU,8192,30,0,:", "5,die-5,NPU,8192,30,0,:", "2,die-2,NPU,8192,30,1,:", "waits"]
    );
    let pods = [(json!({}), vec![json!({fuyao::NUMBER: 2})]), ask("best-effort", 1)];
    assert_eq!(
        values(&place(&fuyao_node("soft"), &NodeHealth::default(), &pods), fuyao::ASSIGNED),
        ["2,die-2,NPU,21527,100,0,:5,die-5,NPU,21527,100,0,:", "waits"]
    );
}

#[test]
fn mindcluster_slices_are_written_in_its_own_words() {
    let dynamic = node(json!({"servertype": "Ascend310P-8"}), json!({vnpu::NPU_CORE: 24}));
    let ask =
        |cores: u32, dvpp: &str| (json!({vnpu::DVPP: dvpp}), vec![json!({vnpu::NPU_CORE: cores})]);
    let placed = place(
        &dynamic,
        &reported([1, 3, 4]),
        &[ask(4, "yes"), ask(16, "null"), ask(2, "null"), ask(4, "no")],
    );
    assert_eq!(
        values(&placed, vnpu::NPU_CORE),
        ["1-vir04_4c_dvpp", "3,4", "waits", "1-vir04_3c_ndvpp"]
    );

    let keys = json!({vnpu::SOFT_SHARE_NODE: "true", "mind-cluster/npu-chip-memory": "64G"});
    let ask = |percent: u32| {
        (
            json!({Quota::PERCENT: percent.to_string(), Quota::MEMORY: "2048"}),
            vec![json!({CHIPS: percent})],
        )
    };
    let placed = place(
        &node(keys, json!({CHIPS: 200})),
        &NodeHealth::default(),
        &[ask(60), ask(60), ask(60), ask(40)],
    );
    assert_eq!(values(&placed, CHIPS), ["Ascend910-0", "Ascend910-1", "waits", "Ascend910-0"]);
    assert_eq!(values(&placed, Quota::POLICY)[0], "fixed-share");
}

#[test]
fn a_950_is_named_by_logical_ids_and_held_by_physical_ones() {
    let device =
        |logical: u16| json!({"DeviceID": logical, "levelList": [{"level": 1, "info": null}]});
    let devices = json!({"npu-8": device(0), "npu-9": device(1)}).to_string();
    let node = node(json!({"baseDeviceInfos": devices}), json!({"huawei.com/npu": 2}));
    let ask = || (json!({}), vec![json!({"huawei.com/npu": 1})]);
    let placed = place(&node, &reported([8, 9]), &[ask(), ask()]);
    assert_eq!(values(&placed, "huawei.com/npu"), ["npu-0", "npu-1"]);
    assert_eq!(values(&placed, "huawei.com/AscendReal"), ["npu-8", "npu-9"]);
    assert!(
        values(&placed, "ascend.kubectl.kubernetes.io/ascend-npu-configuration")[0]
            .contains(r#""levelList":[{"level":1"#)
    );
}

#[test]
fn a_node_offers_only_the_chips_that_are_known_to_be_good() {
    let usable = |node: &Node, health: &NodeHealth, free: &[u16]| {
        let chips = read_node(node, health, free).0.chips.unwrap().chips;
        chips
            .iter()
            .filter(|chip| chip.health == ChipHealth::Healthy)
            .map(|chip| chip.id.0)
            .collect::<Vec<_>>()
    };
    let plain = node(json!({"accelerator-type": "module"}), json!({CHIPS: 4}));
    assert_eq!(usable(&plain, &NodeHealth::default(), &[]), [0, 1, 2, 3]);
    assert_eq!(
        read_node(&plain, &NodeHealth::default(), &[]).0.chips.unwrap().layout,
        Layout::RingsOfFour
    );
    assert_eq!(usable(&plain, &reported([4, 5, 6, 7]), &[]), [4, 5, 6, 7]);
    assert_eq!(usable(&plain, &NodeHealth { reported: false, ..reported([4]) }, &[]), [0; 0]);
    assert_eq!(
        usable(&plain, &NodeHealth { problem: Some("bad".into()), ..reported([4]) }, &[]),
        [0; 0]
    );
    let partly_cut = node(json!({}), json!({CHIPS: 1, "huawei.com/Ascend910-2c": 4}));
    assert_eq!(usable(&partly_cut, &reported([0, 1]), &[1]), [1]);
    assert_eq!(usable(&fuyao_node("hard"), &NodeHealth::default(), &[]), [2, 5]);
    assert_eq!(read_node(&fuyao_node("hard"), &NodeHealth::default(), &[]).1, 1);
}

#[test]
fn steering_keys_are_read_or_refused_by_name() {
    let read = |keys: Value, spec: Value| {
        super::group::read(
            &parse::<PodGroup>(json!({"metadata": {"labels": keys}, "spec": spec})),
            None,
        )
    };
    let good = read(
        json!({"huawei.com/affinity-config": "level2=8, level1=2", "sp-block": "32", "tor-affinity": "null"}),
        json!({}),
    );
    assert_eq!(
        (good.policy.levels, good.policy.super_pod_block, good.invalid),
        (Some(vec![2, 8]), Some(32), None)
    );
    for (keys, spec, want) in [
        (json!({"huawei.com/affinity-config": "level2=4"}), json!({}), "without gaps"),
        (json!({"sp-block": "0"}), json!({}), "above 0"),
        (json!({"npu-310-strategy": "board"}), json!({}), "chip or card"),
        (json!({}), json!({"networkTopology": {"mode": "hard"}}), "networkTopology"),
        (json!({}), json!({"subGroupPolicy": [{}]}), "subGroupPolicy"),
    ] {
        let why = read(keys, spec).invalid.unwrap();
        assert!(why.contains(want), "{why}");
    }
}

#[test]
fn the_minimum_of_an_automatic_group_follows_its_owner() {
    for (kind, limits, annotations, want) in [
        ("ReplicaSet", json!({CHIPS: 1}), json!({}), 4),
        ("ReplicaSet", json!({"cpu": 1}), json!({}), 1),
        ("ReplicaSet", json!({fuyao::NUMBER: 1}), json!({}), 1),
        ("ReplicaSet", json!({CHIPS: 1}), json!({"huawei.com/schedule_minAvailable": "2"}), 2),
        ("ReplicaSet", json!({CHIPS: 1}), json!({"huawei.com/schedule_minAvailable": "9"}), 4),
        ("StatefulSet", json!({CHIPS: 1}), json!({}), 1),
        (
            "StatefulSet",
            json!({CHIPS: 1}),
            json!({"scheduling.volcano.sh/group-min-member": "3"}),
            3,
        ),
    ] {
        let owner = json!({"apiVersion": "apps/v1", "kind": kind, "controller": true});
        let pod = parse(
            json!({"metadata": {"ownerReferences": [owner]}, "spec": {"containers": [{"resources": {"limits": limits}}]}}),
        );
        let workload: Workload =
            parse(json!({"metadata": {"annotations": annotations}, "spec": {"replicas": 4}}));
        assert_eq!(
            super::group::automatic(&pod, Some(&workload)).spec.min_member,
            want,
            "{kind} {limits} {annotations}"
        );
    }
}
