use serde::Deserialize;
use serde_json::{Value, json};

use super::*;
use crate::core::Meta;

/// A running pod of this rank on node `n<rank>`, with chips `0..chips`.
fn pod(rank: u32, chips: u32) -> Value {
    let element =
        |layer: u32| json!({"net_layer": layer, "net_instance_id": "i", "net_type": "CLOS"});
    let device = |id: u32| {
        let outward = if rank == 0 {
            json!({"level": 3, "info": {"ROCE": element(3)}})
        } else {
            json!({"level": 2, "info": {"UBG": element(2)}})
        };
        let levels = json!([{"level": 0, "info": {"UB": element(0)}}, outward]);
        json!({"device_id": id.to_string(), "device_ip": format!("192.168.{rank}.{id}"), "super_device_id": "7", "levelList": levels})
    };
    let devices: Vec<_> = (0..chips).map(device).collect();
    let devices = json!({"server_id": format!("uid-{rank}"), "host_ip": format!("10.0.0.{rank}"), "devices": devices});
    json!({
        "metadata": {"name": format!("p{rank}"), "annotations": {
            assignment::RANK: rank.to_string(),
            Devices::key(ChipKind::Ascend910): devices.to_string(),
        }},
        "spec": {"nodeName": format!("n{rank}"), "containers": [{"resources": {"limits": {"huawei.com/Ascend910": chips}}}]},
        "status": {"podIP": format!("10.244.0.{rank}")},
    })
}

fn typed(pods: impl IntoIterator<Item = Value>) -> Vec<Pod> {
    pods.into_iter().map(|pod| Pod::deserialize(pod).unwrap()).collect()
}

fn annotated(mut pod: Value, key: &str, value: &str) -> Value {
    pod["metadata"]["annotations"][key] = json!(value);
    pod
}

fn hccl(job: Value, pods: &[Pod]) -> Result<String, Flaw> {
    Table::new(pods)
        .hccl(&Format::of(&Meta::deserialize(job).unwrap(), pods.iter().map(|pod| &pod.spec)))
}

fn member(table: &str, pointer: &str) -> Value {
    serde_json::from_str::<Value>(table).unwrap().pointer(pointer).cloned().unwrap_or_default()
}

#[test]
fn versions_one_and_one_point_two_are_exact() {
    let pods = typed([pod(1, 1), pod(0, 1)]);
    let plain = r#"{"status":"completed","server_list":[{"device":[{"device_id":"0","device_ip":"192.168.0.0","rank_id":"0"}],"server_id":"10.0.0.0","host_ip":"10.0.0.0","container_ip":"10.244.0.0"},{"device":[{"device_id":"0","device_ip":"192.168.1.0","rank_id":"1"}],"server_id":"10.0.0.1","host_ip":"10.0.0.1","container_ip":"10.244.0.1"}],"server_count":"2","version":"1.0"}"#;
    assert_eq!(hccl(json!({}), &pods).unwrap(), plain);
    let blocks = r#""1.2","super_pod_list":[{"super_pod_id":"0","server_list":[{"server_id":"10.0.0.0"}]},{"super_pod_id":"1","server_list":[{"server_id":"10.0.0.1"}]}]"#;
    let want = plain
        .replace(r#""rank_id""#, r#""super_device_id":"7","rank_id""#)
        .replace(r#""1.0""#, blocks);
    assert_eq!(hccl(json!({"annotations": {"sp-block": "1"}}), &pods).unwrap(), want);
    assert_eq!(withdrawn(&withdrawn(plain)), plain.replace("completed", "initializing"));
    assert_eq!(withdrawn("anything"), INITIALIZING);
}

#[test]
fn super_pods_follow_the_block_or_the_scheduler() {
    let placed = |rank: u32| {
        annotated(
            annotated(pod(rank, 2), "super-pod-rank", &(rank / 3).to_string()),
            "super-pod-id",
            "9",
        )
    };
    let pods = typed((0..4).map(placed));
    let block = json!({"sp-block": "4"});
    for (job, want) in [
        (json!({"annotations": block}), vec![("0", 2), ("1", 2)]),
        (json!({"annotations": {"huawei.com/schedule_policy": "chip2-node8-sp"}}), vec![("0", 4)]),
        (
            json!({"annotations": {"huawei.com/schedule_policy": "multilevel", "huawei.com/affinity-config": "level1=3,level2=6"}}),
            vec![("0", 3), ("1", 1)],
        ),
        (
            json!({"annotations": block, "labels": {"super-pod-affinity": "soft"}}),
            vec![("0", 3), ("1", 1)],
        ),
        (json!({"annotations": block, "labels": {"jobID": "x", "app": "y"}}), vec![("9", 4)]),
        (
            json!({"annotations": {"sp-block": "4", "huawei.com/schedule_policy": "chip8-node8"}}),
            vec![],
        ),
    ] {
        let list = member(&hccl(job.clone(), &pods).unwrap(), "/super_pod_list");
        let sizes = list.as_array().into_iter().flatten();
        let sizes = sizes.map(|it| {
            (it["super_pod_id"].as_str().unwrap(), it["server_list"].as_array().unwrap().len())
        });
        assert_eq!(sizes.collect::<Vec<_>>(), want, "{job}");
    }
}

#[test]
fn all_chips_scale_out_over_one_kind_of_port() {
    let mut pods = [pod(0, 1), pod(1, 1), json!({"metadata": {"name": "leader"}})];
    pods[0]["spec"]["containers"][0]["resources"] = json!({"limits": {"huawei.com/npu": 1}});
    let pods = typed(pods);
    for (labels, layer, instances) in [
        (json!({}), 3, ["i", "CLUSTER1"]),
        (json!({"scaleout-type": "UBoE"}), 2, ["CLUSTER1", "i"]),
    ] {
        let table = hccl(json!({"labels": labels}), &pods).unwrap();
        assert!(table.starts_with(
            r#"{"status":"completed","version":"2.0","rank_list":[{"rank_id":0,"local_id":0,"#
        ));
        for (rank, instance) in instances.into_iter().enumerate() {
            let outward = member(&table, &format!("/rank_list/{rank}/level_list/1"));
            assert_eq!(
                (&outward["net_layer"], &outward["net_instance_id"]),
                (&json!(layer), &json!(instance))
            );
        }
        assert_eq!(read(&table).unwrap().len(), 2);
    }
}

#[test]
fn pods_on_one_node_are_told_apart_by_uid() {
    let mut pods = [pod(0, 1), pod(1, 1)];
    pods[1]["spec"]["nodeName"] = json!("n0");
    assert_eq!(
        member(&hccl(json!({}), &typed(pods)).unwrap(), "/server_list/0/server_id"),
        "uid-0"
    );
}

#[test]
fn bad_input_never_gives_a_complete_table() {
    let devices = Devices::key(ChipKind::Ascend910);
    for (key, value, want) in [
        (assignment::RANK, "0", "pods p0 and p1 both have rank 0"),
        (assignment::RANK, "-1", "pod p1 has no rank"),
        (assignment::RANK, "4294967295", "no pod has rank 1"),
        (devices, "{", "the device annotation of pod p1 is malformed"),
        (devices, "{}", "it lists no devices"),
        (devices, r#"{"devices":[{"device_id":"x"}]}"#, "is not a number"),
    ] {
        let pods = typed([pod(0, 2), annotated(pod(1, 2), key, value)]);
        let flaw = hccl(json!({}), &pods).unwrap_err().to_string();
        assert!(flaw.contains(want), "{flaw}");
        assert!(!is_complete(&Table::new(&pods).summary(true, None, &str::to_owned)[0]), "{value}");
    }
    let unaddressed = typed([annotated(
        pod(0, 1),
        devices,
        r#"{"devices":[{"device_id":"0","device_ip":"-1"}]}"#,
    )]);
    assert!(matches!(hccl(json!({}), &unaddressed), Err(Flaw::NoChipAddress { .. })));
    assert!(hccl(json!({"annotations": {"sp-block": "1"}}), &unaddressed).is_ok());
}

#[test]
fn any_sizes_split_anyhow_give_each_rank_once_in_the_fewest_parts() {
    for (sizes, levels) in
        [(vec![4, 2], None), (vec![1, 8, 3, 3, 2, 8], Some(ScaleOut::Any)), (vec![2; 9], None)]
    {
        let pods = typed((0..).zip(&sizes).map(|(rank, chips)| pod(rank, *chips)));
        let table = Table::new(&pods);
        let whole = table.summary(true, levels, &str::to_owned).remove(0);
        assert_eq!(table.split(true, levels, &str::to_owned, whole.len()).len(), 1);
        assert_eq!(table.split(true, levels, &str::to_owned, whole.len() - 1).len(), 2);
        for most in (0..whole.len()).step_by(97) {
            let parts = table.split(true, levels, &str::to_owned, most);
            let fits =
                |part: &String| part.len() <= most || member(part, "/server_list/1").is_null();
            assert!(parts.iter().all(|part| fits(part) && is_complete(part)));
            assert_eq!(
                join(&parts).unwrap(),
                whole.replace(r#""total":1"#, &format!(r#""total":{}"#, parts.len()))
            );
            let ranks = read(&parts.join("\r\n")).unwrap();
            assert!(ranks.iter().map(|placed| placed.rank).eq(0..sizes.iter().sum()));
            assert_eq!(
                (ranks[0].node.as_deref(), ranks[0].pod.as_deref()),
                (Some("n0"), Some("p0"))
            );
        }
    }
}

#[test]
fn what_is_no_table_says_so() {
    for (text, want) in
        [(INITIALIZING, "lists no ranks"), ("", "lists no ranks"), ("[1", "not a rank table")]
    {
        assert!(read(text).unwrap_err().to_string().contains(want), "{text}");
    }
}
