//! `sirdar agent` as a process on the host: what containers really get, through every restart.

use std::fs;

use futures::future::join_all;
use serde_json::{Value, json};
use sirdar_api::{
    access,
    core::{Key, Pod},
};
use sirdar_testkit::{Daemon, Kind, Scope, eventually};

use crate::{
    BIN,
    host::{BUSYBOX, Containerd, Host, NODE},
    sandbox::Sandbox,
};

const CHIPS: &str = "huawei.com/Ascend910";
const CORES: &str = "huawei.com/npu-core";
const FAULT: u32 = 0x8C03_A000;
/// Prints each chip's device node with its major and minor number, in hexadecimal.
const LOOK: &str = "stat -c '%n %t:%T' /dev/davinci[0-9]*; ls /dev/davinci_manager; cat /usr/local/bin/npu-smi; echo end";

#[tokio::test]
async fn chips_reach_their_containers_without_cdi() {
    let Some(sandbox) = Sandbox::enter().await else { return };
    let mut host = Host::start(&sandbox, Containerd::WithoutCdi, false).await;
    // The agent is asked for CDI, which this containerd would silently ignore.
    life_of_a_node(&mut host).await;
}

#[tokio::test]
async fn chips_reach_their_containers_by_cdi() {
    let Some(sandbox) = Sandbox::enter().await else { return };
    let mut host = Host::start(&sandbox, Containerd::WithCdi, false).await;
    life_of_a_node(&mut host).await;
    let specs: Vec<_> = fs::read_dir("/var/run/cdi").unwrap().flatten().collect();
    assert!(fs::read_to_string(specs[0].path()).unwrap().contains("ascend.com/npu"));
}

async fn life_of_a_node(host: &mut Host) {
    let mut agent = start_agent(host).await;
    host.wait_for_allocatable(CHIPS, 8).await;
    eight_pods_bound_at_once_each_get_their_own_chip(host).await;
    the_plugin_registers_again_with_a_new_kubelet(host).await;
    a_faulty_chip_is_reset_only_once_its_group_is_idle(host, &mut agent).await;
    each_container_of_a_pod_gets_its_part(host).await;
    a_slice_is_cut_for_its_pod_and_destroyed_after_it(host).await;
}

async fn eight_pods_bound_at_once_each_get_their_own_chip(host: &Host) {
    // Neither the order of creation nor that of names tells which pod has which chip.
    let chips = [5, 2, 7, 0, 3, 6, 1, 4];
    for index in 0..chips.len() {
        create(host, &format!("pod-{index}"), json!({"containers": [container("main", CHIPS, 1)]}))
            .await;
    }
    let bindings = chips.iter().enumerate().rev().map(async |(index, chip)| {
        bind(host, &format!("pod-{index}"), CHIPS, &format!("Ascend910-{chip}")).await;
    });
    join_all(bindings).await;
    for (index, chip) in chips.into_iter().enumerate() {
        assert_eq!(host.output(&format!("pod-{index}"), "main").await, view_of(&[chip]));
    }
}

async fn the_plugin_registers_again_with_a_new_kubelet(host: &mut Host) {
    host.kubelet.kill();
    host.rig.patch_status(Kind::NODE, NODE, json!({"allocatable": {CHIPS: "0"}})).await;
    host.kubelet.restart();
    host.wait_for_allocatable(CHIPS, 8).await;

    // This also waits until the kubelet has read its pods: before that it frees no device of its checkpoint.
    remove(host, &["pod-0"]).await;
    create(host, "pod-0", json!({"containers": [container("main", CHIPS, 1)]})).await;
    bind(host, "pod-0", CHIPS, "Ascend910-5").await;
    assert_eq!(host.output("pod-0", "main").await, view_of(&[5]));
    for pod in host.rig.wait_for_running(Scope::all(), 8).await {
        assert_eq!(pod["status"]["containerStatuses"][0]["restartCount"], 0);
    }
}

async fn a_faulty_chip_is_reset_only_once_its_group_is_idle(host: &Host, agent: &mut Daemon) {
    host.driver.set_chip(2, "processes", 64);
    host.driver.raise(2, FAULT, 3);
    host.wait_for_allocatable(CHIPS, 7).await;

    agent.kill();
    host.wait_for_allocatable(CHIPS, 0).await;
    agent.restart();
    host.wait_for_allocatable(CHIPS, 7).await;

    remove(host, &["pod-0", "pod-1", "pod-2", "pod-3", "pod-4", "pod-5", "pod-6", "pod-7"]).await;
    assert!(host.driver.resets().is_empty());
    host.driver.set_chip(2, "processes", 0);
    host.wait_for_allocatable(CHIPS, 8).await;
    assert_eq!(host.driver.resets(), ["2 in-band"]);
}

async fn each_container_of_a_pod_gets_its_part(host: &Host) {
    let mut init = container("init", CHIPS, 1);
    init["command"][2] = LOOK.into();
    let mut sidecar = container("sidecar", CHIPS, 1);
    sidecar["restartPolicy"] = "Always".into();
    let containers = [container("one", CHIPS, 1), container("two", CHIPS, 2)];
    create(host, "several", json!({"initContainers": [init, sidecar], "containers": containers}))
        .await;
    bind(host, "several", CHIPS, "Ascend910-0,Ascend910-2,Ascend910-4,Ascend910-6").await;
    // As the default scheduler leaves a pod: on a node, with no chips named.
    create(host, "plain", json!({"nodeName": NODE, "containers": [container("main", CHIPS, 4)]}))
        .await;
    for (container, chips) in
        [("init", &[0][..]), ("sidecar", &[0]), ("one", &[2]), ("two", &[4, 6])]
    {
        assert_eq!(host.output("several", container).await, view_of(chips), "{container}");
    }
    assert_eq!(host.output("plain", "main").await, view_of(&[1, 3, 5, 7]));
    remove(host, &["several", "plain"]).await;
}

async fn a_slice_is_cut_for_its_pod_and_destroyed_after_it(host: &Host) {
    host.rig
        .patch(Kind::NODE, NODE, json!({"metadata": {"labels": {"sirdar/mode": "dynamic"}}}))
        .await;
    host.wait_for_allocatable(CORES, 8 * 20).await;
    host.rig.wait_for(Kind::NODE, NODE, |node| node["status"]["capacity"][CHIPS] == "0").await;
    create(host, "slice", json!({"containers": [container("main", CORES, 5)]})).await;
    bind(host, "slice", CORES, "3-vir05_1c_16g").await;
    // The stub numbers the slices of chip 3 from 148.
    let view = host.output("slice", "main").await;
    assert_eq!(view, format!("/dev/davinci148 79:94\n{}", view_of(&[])));
    assert_eq!(host.driver.slices(3), ["vir05_1c_16g"]);

    remove(host, &["slice"]).await;
    eventually("the slice to be destroyed", async || {
        host.driver.slices(3).is_empty().then_some(())
    })
    .await;
}

async fn start_agent(host: &Host) -> Daemon {
    let args = ["agent", "--node", NODE, "--handover", "cdi", "--hot-reset", "--brisk"];
    let mut command = host.rig.command(BIN.as_ref(), &args);
    command.arg("--kubeconfig").arg(host.rig.kubeconfig_as(&access::AGENT).await);
    host.rig.spawn("agent", command)
}

/// What [`LOOK`] prints in a container that has these chips and no others.
fn view_of(chips: &[u16]) -> String {
    let nodes: String =
        chips.iter().map(|chip| format!("/dev/davinci{chip} 78:{chip}\n")).collect();
    nodes + "/dev/davinci_manager\nthe host's npu-smi\n"
}

fn container(name: &str, resource: &str, amount: u32) -> Value {
    let command = ["sh", "-c", &format!("{LOOK}; exec sleep 3600")];
    json!({"name": name, "image": BUSYBOX, "command": command, "resources": {"limits": {resource: amount}}})
}

async fn create(host: &Host, name: &str, mut spec: Value) {
    spec["schedulerName"] = "volcano".into();
    spec["terminationGracePeriodSeconds"] = 1.into();
    host.rig.create(Kind::POD, json!({"metadata": {"name": name}, "spec": spec})).await;
}

/// Does what the scheduler does: one Binding that carries the assignment.
async fn bind(host: &Host, name: &str, resource: &str, assignment: &str) {
    let cluster = host.rig.cluster();
    let pod: Pod = cluster.get(&Key::new("default", name)).await.unwrap().unwrap();
    cluster.bind(&pod.metadata, NODE, &json!({resource: assignment})).await.unwrap();
}

async fn remove(host: &Host, pods: &[&str]) {
    join_all(pods.iter().map(|pod| host.rig.delete(Kind::POD, pod))).await;
    join_all(pods.iter().map(|pod| host.rig.wait_until_gone(Kind::POD, pod))).await;
}
