//! A one-node cluster with a real kubelet, containerd and runc, and the stub as its Ascend driver.

use std::{
    env, fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::{Value, json};
use sirdar_testkit::{
    ControlPlaneOptions, Daemon, Kind, Output, Program, Rig, StubDriver, eventually,
};

use crate::{
    BIN,
    sandbox::{Sandbox, script},
};

pub const NODE: &str = "ascend-0";
/// Holds busybox, and is the pods' pause image too.
pub const BUSYBOX: &str = "localhost/busybox:test";
/// Where a real driver keeps `libdcmi.so`.
pub const DRIVER_LIBRARIES: &str = "/usr/local/Ascend/driver/lib64/driver";
const NODE_IP: &str = "10.200.0.1";

#[derive(Clone, Copy, PartialEq)]
pub enum Containerd {
    /// 1.6, which accepts CDI devices and then ignores them.
    WithoutCdi,
    /// 1.7.
    WithCdi,
}

pub struct Host {
    pub kubelet: Daemon,
    _containerd: Daemon,
    pub driver: StubDriver,
    pub rig: Rig,
    /// The `PATH` on which the chosen containerd comes first.
    path: String,
}

impl Host {
    /// Returns once the node is Ready. It has eight 910B chips, and no agent yet.
    pub async fn start(sandbox: &Sandbox, containerd: Containerd, crds: bool) -> Self {
        let setup = Rig::bare().sirdar(BIN).address(([10, 96, 0, 1], 443).into());
        let setup = setup.controllers(&ControlPlaneOptions::WORKLOAD_CONTROLLERS);
        let rig = if crds { setup } else { setup.without_crds() }.start().await;
        let driver = install_driver().await;

        let (old, new) = (sandbox.runtimes.join("bookworm"), sandbox.runtimes.join("trixie"));
        let chosen = if containerd == Containerd::WithCdi { &new } else { &old };
        let path = format!(
            "{}/usr/bin:{}/usr/sbin:{}",
            chosen.display(),
            old.display(),
            env::var("PATH").unwrap()
        );
        let mut command = Command::new("containerd");
        command
            .env("PATH", &path)
            .arg("--config")
            .arg(configure_containerd(&old.join("usr/lib/cni")));
        let mut containerd = rig.spawn("containerd", command);
        containerd.wait_for_log("containerd successfully booted").await;

        let mut command = Command::new(Program::Kubelet.path().await.unwrap());
        command.arg("--config").arg(configure_kubelet()).arg("--kubeconfig").arg(rig.kubeconfig());
        command.args(["--node-ip", NODE_IP, "--hostname-override", NODE]);
        let kubelet = rig.spawn("kubelet", command);
        let host = Self { kubelet, _containerd: containerd, driver, rig, path };

        let files = tempfile::tempdir().unwrap();
        install_busybox(&old.join("bin/busybox"), files.path());
        host.import_image(
            files.path(),
            BUSYBOX,
            json!({"Cmd": ["sleep", "2147483647"], "Env": ["PATH=/bin"]}),
        )
        .await;
        let is_ready =
            |condition: &Value| condition["type"] == "Ready" && condition["status"] == "True";
        let conditions =
            |node: &Value| node["status"]["conditions"].as_array().cloned().unwrap_or_default();
        host.rig.wait_for(Kind::NODE, NODE, |node| conditions(node).iter().any(is_ready)).await;
        host
    }

    pub async fn import_image(&self, files: &Path, name: &str, config: Value) {
        let mut command = Command::new(script("image.sh"));
        command.env("PATH", &self.path).arg(files).args([name, &config.to_string()]);
        Output::of(command).await.success();
    }

    pub async fn wait_for_allocatable(&self, resource: &str, count: u32) {
        let count = count.to_string();
        self.rig
            .wait_for(Kind::NODE, NODE, |node| node["status"]["allocatable"][resource] == count)
            .await;
    }

    /// What a container printed before the line `end`.
    pub async fn output(&self, pod: &str, container: &str) -> String {
        let path = format!("/api/v1/namespaces/default/pods/{pod}/log?container={container}");
        eventually(&format!("the output of {pod}"), async || {
            let status = self.rig.get(Kind::POD, pod).await?["status"].take();
            assert_ne!(status["phase"], "Failed", "{pod}: {status}");
            let reply = self.rig.cluster().request(
                Default::default(),
                path.clone(),
                "text/plain",
                "".into(),
            );
            let log = String::from_utf8(reply.await.ok()?.into()).unwrap();
            log.strip_suffix("end\n").map(str::to_owned)
        })
        .await
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        for (file, log) in container_logs().filter(|_| std::thread::panicking()) {
            eprintln!("---- {file} ----\n{log:.20000}");
        }
    }
}

/// The name and text of each log that containerd keeps of a container.
pub fn container_logs() -> impl Iterator<Item = (String, String)> {
    let links = fs::read_dir("/var/log/containers").into_iter().flatten().flatten();
    links.map(|link| {
        (
            link.file_name().display().to_string(),
            fs::read_to_string(link.path()).unwrap_or_default(),
        )
    })
}

/// Puts the stub, its device nodes and its tools where a real driver has them.
async fn install_driver() -> StubDriver {
    // The chart mounts the driver read-only, and this folder of the driver's writable.
    let state = "/run/vnpu_cfg_lock/stub";
    for folder in [state, DRIVER_LIBRARIES] {
        fs::create_dir_all(folder).unwrap();
    }
    symlink(state, format!("{DRIVER_LIBRARIES}/state")).unwrap();
    let driver = StubDriver::build(DRIVER_LIBRARIES.as_ref(), "910b", &[]).await;
    driver.make_device_nodes("/dev".as_ref()).await;
    write("/usr/local/bin/npu-smi", "the host's npu-smi\n");
    driver
}

fn install_busybox(busybox: &Path, root: &Path) {
    let bin = root.join("bin");
    fs::create_dir(&bin).unwrap();
    fs::copy(busybox, bin.join("busybox")).unwrap();
    for applet in ["sh", "sleep", "stat", "cat", "env", "nc", "ls", "touch"] {
        symlink("busybox", bin.join(applet)).unwrap();
    }
}

fn configure_containerd(cni_plugins: &Path) -> PathBuf {
    let ipam = json!({"type": "host-local", "subnet": "10.244.0.0/24"});
    let bridge =
        json!({"type": "bridge", "bridge": "pods", "isDefaultGateway": true, "ipam": ipam});
    let network = json!({"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]});
    write("/var/lib/cni-config/pods.conflist", &network.to_string());
    let config = format!(
        r#"version = 2
        disabled_plugins = ["io.containerd.internal.v1.opt"]
        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "{BUSYBOX}"
        restrict_oom_score_adj = true
        disable_apparmor = true
        enable_cdi = true
        cdi_spec_dirs = ["/var/run/cdi"]
        cni.bin_dir = {cni_plugins:?}
        cni.conf_dir = "/var/lib/cni-config"
        "#
    );
    write("/var/lib/containerd.toml", &config)
}

fn configure_kubelet() -> PathBuf {
    let config = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        // It then fails where it would change a sysctl.
        "protectKernelDefaults": true,
        "cgroupDriver": "cgroupfs",
        "failSwapOn": false,
        // Neither may ask for what needs CAP_SYS_RESOURCE, which root in a container lacks.
        "oomScoreAdj": 0,
        "maxOpenFiles": hard_limit_of_open_files(),
        "makeIPTablesUtilChains": false,
        "resolvConf": "",
        "healthzPort": 0,
        "address": NODE_IP,
        "volumePluginDir": "/var/lib/volume-plugins",
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"memory.available": "100Mi"},
        "nodeStatusUpdateFrequency": "1s",
        // So that nothing passes only because the kubelet came round to it.
        "syncFrequency": "1h",
        // Safe only because nothing outside the sandbox can reach it.
        "authentication": {"anonymous": {"enabled": true}, "webhook": {"enabled": false}},
        "authorization": {"mode": "AlwaysAllow"},
    });
    write("/var/lib/kubelet.json", &config.to_string())
}

fn hard_limit_of_open_files() -> u64 {
    let limits = fs::read_to_string("/proc/self/limits").unwrap();
    let row = limits.lines().find_map(|line| line.strip_prefix("Max open files")).unwrap();
    row.split_whitespace().nth(1).unwrap().parse().unwrap()
}

fn write(path: &str, text: &str) -> PathBuf {
    fs::create_dir_all(Path::new(path).parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
    path.into()
}
