//! A cluster of one's own.

use std::{
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    process::Command,
    thread,
};

use sirdar_cluster::Cluster;
use sirdar_lab::{ControlPlane, ControlPlaneOptions, Lab, LabOptions, SimulatedNode};

use crate::{Daemon, OrFail, Program, scratch::Scratch};

/// A fresh cluster. Dropping it ends its processes and removes its files.
pub struct Rig {
    cluster: Cluster,
    backend: Backend,
    binary: Option<PathBuf>,
    scratch: Scratch,
}

enum Backend {
    Bare(Box<ControlPlane>),
    Lab(Box<Daemon>),
    Embedded(Box<Lab>),
}

/// What a [`Rig`] is to be made of.
#[must_use]
pub struct Setup {
    binary: Option<PathBuf>,
    /// The arguments of `sirdar lab up`; none for a bare control plane.
    lab: Vec<String>,
    plane: ControlPlaneOptions,
    on_disk: bool,
}

impl Rig {
    /// etcd and an API server with Sirdar's CRDs: no controllers, no nodes. The cheapest kind.
    pub fn bare() -> Setup {
        let plane = ControlPlaneOptions { controllers: Vec::new(), ..Default::default() };
        Setup { binary: None, lab: Vec::new(), plane, on_disk: false }
    }

    /// `sirdar lab up --nodes NODES`. In a test, `binary` is `env!("CARGO_BIN_EXE_sirdar")`.
    pub fn lab(binary: impl Into<PathBuf>, nodes: &str) -> Setup {
        Self::bare().sirdar(binary).args(&["--nodes", nodes])
    }

    /// A lab inside this process, with no `sirdar control`, for tests that reach into its chips or
    /// restart its API server. Give such a test the `multi_thread` runtime.
    pub async fn embedded_lab(binary: impl Into<PathBuf>, nodes: &str) -> Self {
        let scratch = Scratch::new(false).or_fail("making a folder");
        let fleet = nodes.parse().map_err(anyhow::Error::msg).or_fail("reading the nodes");
        let lab =
            Lab::start(&LabOptions::new(scratch.path(), fleet)).await.or_fail("starting a lab");
        let cluster = lab.connect().await.or_fail("connecting");
        Self {
            cluster,
            backend: Backend::Embedded(Box::new(lab)),
            binary: Some(binary.into()),
            scratch,
        }
    }

    /// The administrator's connection, for typed reads, watches and requests that may fail.
    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// The rig's folder, which is also the lab's `--dir`. Tests may keep files there.
    pub fn dir(&self) -> &Path {
        self.scratch.path()
    }

    /// The administrator's kubeconfig.
    pub fn kubeconfig(&self) -> PathBuf {
        self.dir().join(ControlPlane::KUBECONFIG)
    }

    /// The processes of a bare or embedded rig, to measure them or to restart the API server.
    pub fn control_plane(&mut self) -> &mut ControlPlane {
        match &mut self.backend {
            Backend::Bare(plane) => plane,
            Backend::Embedded(lab) => lab.control_plane(),
            Backend::Lab(_) => panic!("a lab's control plane belongs to `sirdar lab up`"),
        }
    }

    /// The `sirdar lab up` of a lab rig.
    pub fn lab_process(&mut self) -> &mut Daemon {
        match &mut self.backend {
            Backend::Lab(lab) => lab,
            _ => panic!("this rig runs no `sirdar lab up`"),
        }
    }

    /// A node of an embedded lab.
    pub fn simulated(&self, node: &str) -> &SimulatedNode {
        match &self.backend {
            Backend::Embedded(lab) => lab.node(node).or_fail("finding a node"),
            _ => panic!("only an embedded lab has its nodes in this process"),
        }
    }

    pub(crate) fn binary(&self) -> &Path {
        self.binary.as_deref().expect("name the binary with `Setup::sirdar`")
    }
}

impl Setup {
    /// The binary that [`Rig::control`] and [`Rig::sirdar`] run.
    pub fn sirdar(self, binary: impl Into<PathBuf>) -> Self {
        Self { binary: Some(binary.into()), ..self }
    }

    /// For a lab: further arguments of `sirdar lab up`.
    pub fn args(mut self, args: &[&str]) -> Self {
        self.lab.extend(args.iter().map(|arg| (*arg).to_owned()));
        self
    }

    /// For a lab: leaves `sirdar control` to the test.
    pub fn no_control(self) -> Self {
        self.args(&["--no-control"])
    }

    /// For a bare rig: runs these controllers of kube-controller-manager.
    pub fn controllers(mut self, controllers: &[&'static str]) -> Self {
        self.plane.controllers = controllers.into();
        self
    }

    /// For a bare rig: installs no CRDs.
    pub fn without_crds(mut self) -> Self {
        self.plane.crds = false;
        self
    }

    /// For a bare rig: where the API server listens.
    pub fn address(mut self, address: SocketAddr) -> Self {
        self.plane.address = address;
        self
    }

    /// Keeps etcd on disk, where it pays for `fsync` as a real one does.
    pub fn on_disk(self) -> Self {
        Self { on_disk: true, ..self }
    }

    /// Returns once the cluster is usable.
    pub async fn start(self) -> Rig {
        let scratch = Scratch::new(self.on_disk).or_fail("making a folder");
        let backend = match &self.binary {
            Some(binary) if !self.lab.is_empty() => {
                // A first download may take longer than any test should wait.
                let programs = [Program::Etcd, Program::ApiServer, Program::Kubectl];
                Program::prepare(&programs).await.or_fail("finding Kubernetes");
                let mut command = Command::new(binary);
                command.args(["lab", "up", "--dir"]).arg(scratch.path()).args(&self.lab);
                let mut lab = Daemon::start(command, scratch.path().join("lab.log"));
                lab.wait_for_line("ready", &|line| line == "ready").await;
                Backend::Lab(Box::new(lab))
            }
            _ => {
                let plane = ControlPlane::start(scratch.path(), &self.plane).await;
                Backend::Bare(Box::new(plane.or_fail("starting a control plane")))
            }
        };
        let kubeconfig = scratch.path().join(ControlPlane::KUBECONFIG);
        let cluster = Cluster::connect(Some(&kubeconfig)).await.or_fail("connecting");
        Rig { cluster, backend, binary: self.binary, scratch }
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        if thread::panicking() {
            print_logs(&self.dir().join(ControlPlane::LOGS), 3);
            print_logs(self.dir(), 60);
        }
    }
}

fn print_logs(dir: &Path, last_lines: usize) {
    let files = fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
    for file in files.filter(|file| file.extension().is_some_and(|extension| extension == "log")) {
        let log = fs::read(&file).unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        eprintln!("---- the end of {} ----", file.display());
        for line in log.lines().skip(log.lines().count().saturating_sub(last_lines)) {
            eprintln!("{line:.500}");
        }
    }
}
