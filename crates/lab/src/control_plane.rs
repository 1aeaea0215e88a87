//! Real etcd, kube-apiserver and kube-controller-manager, on one machine.

mod credentials;

use std::{
    ffi::OsStr,
    fs,
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use futures::future::{select_all, try_join_all};
use http::Method;
use serde_json::{Value, json};
use sirdar_api::core::{Condition, Key, Kind, SignedDuration};
use sirdar_cluster::{Client, Cluster};
use tokio::{net::TcpStream, time::sleep};

use self::credentials::Credentials;
pub(crate) use self::credentials::write_secret;
use crate::{Port, Process, Program};

/// Far more than the 3 s that a start takes, for machines that are busy with a build.
const PATIENCE: Duration = Duration::from_secs(180);

/// What a control plane is made of.
#[derive(Clone, Debug)]
pub struct ControlPlaneOptions {
    /// Where the API server listens. Port 0 picks one.
    pub address: SocketAddr,
    /// The controllers of kube-controller-manager, which is not started if there are none.
    pub controllers: Vec<&'static str>,
    /// Whether to install Sirdar's CRDs.
    pub crds: bool,
    /// Whether to run kube-scheduler, if that program is at hand.
    pub scheduler: bool,
}

impl ControlPlaneOptions {
    /// Every controller that workloads need. Not `nodelifecycle`, which wants heartbeats.
    pub const WORKLOAD_CONTROLLERS: [&str; 14] = [
        "garbagecollector",
        "deployment",
        "replicaset",
        "statefulset",
        "daemonset",
        "job",
        "namespace",
        "serviceaccount",
        "root-ca-cert-publisher",
        "podgc",
        "endpointslice",
        "resourcequota",
        "disruption",
        "clusterrole-aggregation",
    ];
}

impl Default for ControlPlaneOptions {
    fn default() -> Self {
        Self {
            address: (Ipv4Addr::LOCALHOST, 0).into(),
            controllers: Self::WORKLOAD_CONTROLLERS.into(),
            crds: true,
            scheduler: false,
        }
    }
}

/// A running control plane. Dropping it kills its processes, the last one started first.
pub struct ControlPlane {
    /// The controller manager and the scheduler, if they run.
    clients: Vec<Process>,
    api_server: Process,
    etcd: Process,
    site: Site,
    cluster: Cluster,
}

/// Where the processes keep their files and listen.
struct Site {
    dir: PathBuf,
    kubeconfig: PathBuf,
    credentials: Credentials,
    api: Port,
    etcd_client: Port,
    etcd_peer: Port,
}

impl ControlPlane {
    /// What [`Self::start`] creates in its folder.
    pub const FILES: [&str; 4] = [Self::KUBECONFIG, "etcd", Self::KEYS, Self::LOGS];
    pub const KUBECONFIG: &str = "kubeconfig";
    pub const KEYS: &str = "pki";
    pub const LOGS: &str = "logs";

    /// Starts an empty cluster in `dir`, which must hold none of [`Self::FILES`].
    pub async fn start(dir: &Path, options: &ControlPlaneOptions) -> Result<Self> {
        let api = Port::reserve(options.address)?;
        Program::prepare(&[Program::Etcd, Program::ApiServer]).await?;
        let site = Site::create(dir, api)?;
        let cluster = Cluster::new(Client::configure(Some(&site.kubeconfig)).await?);

        let mut etcd = site.etcd().await?;
        let client_port = site.etcd_client.address();
        await_start(&mut etcd, || async { TcpStream::connect(client_port).await.is_ok() }).await?;
        let api_server = site.api_server(&cluster).await?;
        let mut plane = Self { clients: Vec::new(), api_server, etcd, site, cluster };

        // The garbage collector looks for new kinds only every 30 s, so these must come first.
        if options.crds {
            let crds = sirdar_api::crd::all();
            try_join_all(crds.iter().map(|crd| install_crd(&plane.cluster, crd))).await?;
        }
        if options.scheduler {
            match plane.site.client(Program::Scheduler, &[]).await {
                Ok(scheduler) => plane.clients.push(scheduler),
                Err(error) => tracing::warn!("pods that name no scheduler will not run: {error:#}"),
            }
        }
        plane.start_controllers(&options.controllers).await?;
        Ok(plane)
    }

    /// The administrator's kubeconfig.
    pub fn kubeconfig(&self) -> &Path {
        &self.site.kubeconfig
    }

    /// The administrator's connection.
    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    pub fn etcd(&self) -> &Process {
        &self.etcd
    }

    pub fn api_server(&self) -> &Process {
        &self.api_server
    }

    /// Kills the API server. Its port stays reserved, and refuses connections.
    pub fn stop_api_server(&mut self) {
        self.api_server.kill();
    }

    /// Kills the API server if it runs, and starts it again on the same port and data.
    pub async fn restart_api_server(&mut self) -> Result<()> {
        self.stop_api_server();
        self.api_server = self.site.api_server(&self.cluster).await?;
        Ok(())
    }

    /// Waits until one of the processes ends, and says which and why.
    pub async fn failure(&mut self) -> anyhow::Error {
        let processes = [&mut self.etcd, &mut self.api_server];
        let processes = processes.into_iter().chain(&mut self.clients);
        select_all(processes.map(|process| Box::pin(process.failure()))).await.0
    }

    async fn start_controllers(&mut self, controllers: &[&str]) -> Result<()> {
        if !controllers.contains(&"serviceaccount") {
            let account = json!({"metadata": {"name": "default"}});
            self.cluster.create(Kind::SERVICE_ACCOUNT, "default", &account).await?;
        }
        if !controllers.is_empty() {
            let mut manager = self.site.controller_manager(controllers).await?;
            // Pods are refused until their namespace has this account.
            let account = "/api/v1/namespaces/default/serviceaccounts/default";
            await_start(&mut manager, || answers(&self.cluster, account)).await?;
            self.clients.push(manager);
        }
        Ok(())
    }
}

impl Site {
    fn create(dir: &Path, api: Port) -> Result<Self> {
        let dir = std::path::absolute(dir)?;
        fs::create_dir_all(dir.join(ControlPlane::LOGS))
            .with_context(|| format!("cannot write to {}", dir.display()))?;
        let credentials = Credentials::create(&dir.join(ControlPlane::KEYS), api.address())?;
        let kubeconfig = dir.join(ControlPlane::KUBECONFIG);
        credentials.write_admin_kubeconfig(&kubeconfig)?;
        let (etcd_client, etcd_peer) = (Port::any()?, Port::any()?);
        Ok(Self { dir, kubeconfig, credentials, api, etcd_client, etcd_peer })
    }

    async fn etcd(&self) -> Result<Process> {
        let client = format!("http://{}", self.etcd_client.address());
        let peer = format!("http://{}", self.etcd_peer.address());
        let mut command = Command::new(Program::Etcd.path().await?);
        command.arg("--data-dir").arg(self.dir.join("etcd"));
        command.args(["--listen-client-urls", &client, "--advertise-client-urls", &client]);
        command.args(["--listen-peer-urls", &peer, "--initial-advertise-peer-urls", &peer]);
        command.args(["--initial-cluster", &format!("default={peer}")]);
        command.args(["--heartbeat-interval=10", "--election-timeout=100"]);
        // Without it, etcd 3.4 lets the API server's watch caches fall behind on quiet kinds.
        command.arg("--experimental-watch-progress-notify-interval=1s");
        if cfg!(target_arch = "aarch64") {
            command.env("ETCD_UNSUPPORTED_ARCH", "arm64");
        }
        self.spawn(Program::Etcd, command)
    }

    /// Returns once the server is ready.
    async fn api_server(&self, client: &Client) -> Result<Process> {
        let (address, files) = (self.api.address(), &self.credentials);
        // No real kubelet can reach loopback. The addresses of simulated ones are made up, and
        // `kubectl logs` must not have them dialled.
        let kubelet_address = if address.ip().is_loopback() { "ExternalDNS" } else { "InternalIP" };
        let mut command = Command::new(Program::ApiServer.path().await?);
        command.args([
            &format!("--etcd-servers=http://{}", self.etcd_client.address()),
            &format!("--bind-address={}", address.ip()),
            &format!("--advertise-address={}", address.ip()),
            &format!("--secure-port={}", address.port()),
            "--endpoint-reconciler-type=none",
            "--authorization-mode=RBAC",
            "--allow-privileged",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--service-account-issuer=https://kubernetes.default.svc",
            &format!("--kubelet-preferred-address-types={kubelet_address}"),
            // No controller runs that would take its `not-ready` taint off again.
            "--disable-admission-plugins=TaintNodesByCondition",
        ]);
        for (flag, file) in [
            ("--tls-cert-file", &files.certificate),
            ("--tls-private-key-file", &files.key),
            ("--token-auth-file", &files.tokens),
            ("--service-account-key-file", &files.account_public_key),
            ("--service-account-signing-key-file", &files.account_signing_key),
        ] {
            command.arg(flag).arg(file);
        }
        let mut server = self.spawn(Program::ApiServer, command)?;
        for path in ["/readyz", "/api/v1/namespaces/default", "/api/v1/namespaces/kube-system"] {
            await_start(&mut server, || answers(client, path)).await?;
        }
        Ok(server)
    }

    async fn controller_manager(&self, controllers: &[&str]) -> Result<Process> {
        let controllers = format!("--controllers={}", controllers.join(","));
        let authority = self.credentials.certificate.as_os_str();
        self.client(
            Program::ControllerManager,
            &[controllers.as_ref(), "--root-ca-file".as_ref(), authority],
        )
        .await
    }

    async fn client(&self, program: Program, args: &[&OsStr]) -> Result<Process> {
        let mut command = Command::new(program.path().await?);
        command.args(args).arg("--kubeconfig").arg(&self.kubeconfig);
        // With a port it would listen on every interface.
        command.args(["--secure-port=0", "--leader-elect=false"]);
        command.args(["--kube-api-qps=1000", "--kube-api-burst=2000"]);
        self.spawn(program, command)
    }

    fn spawn(&self, program: Program, mut command: Command) -> Result<Process> {
        // Collecting garbage is a large part of what Go programs do while they start.
        command.env("GOGC", std::env::var_os("GOGC").unwrap_or_else(|| "200".into()));
        let log = self.dir.join(ControlPlane::LOGS).join(program.name()).with_extension("log");
        Process::spawn(command, &log)
    }
}

async fn answers(client: &Client, path: &str) -> bool {
    client.request(Method::GET, path.to_owned(), "application/json", "".into()).await.is_ok()
}

/// Waits until `ready` holds, unless the process ends first.
async fn await_start<F>(process: &mut Process, ready: impl Fn() -> F) -> Result<()>
where
    F: Future<Output = bool>,
{
    let log = process.log().to_owned();
    tokio::select! {
        error = process.failure() => Err(error),
        () = sleep(PATIENCE) => Err(anyhow!("not ready after {PATIENCE:?}: see {}", log.display())),
        () = async { while !ready().await { sleep(Duration::from_millis(40)).await } } => Ok(()),
    }
}

/// Returns once objects of the new kind can be created.
async fn install_crd(client: &Client, crd: &Value) -> Result<()> {
    let key = Key::cluster_wide(crd["metadata"]["name"].as_str().unwrap_or_default());
    client.create(Kind::CRD, "", crd).await?;
    let established = async {
        loop {
            sleep(Duration::from_millis(20)).await;
            let stored: Value = client.get_as(Kind::CRD, &key).await?.unwrap_or_default();
            let conditions = stored["status"]["conditions"].clone();
            let conditions: Vec<Condition> = serde_json::from_value(conditions).unwrap_or_default();
            if Condition::find(&conditions, "Established").is_some_and(Condition::is_true) {
                return anyhow::Ok(conditions);
            }
        }
    };
    let mut conditions = tokio::time::timeout(PATIENCE, established)
        .await
        .with_context(|| format!("the API server does not accept the CRD {key}"))??;

    // For 5 s after that, the server holds each create back for 2 s to let its peers catch up.
    // This one has no peers.
    for time in
        conditions.iter_mut().filter_map(|condition| condition.last_transition_time.as_mut())
    {
        *time -= SignedDuration::from_secs(10);
    }
    client.patch_status(Kind::CRD, &key, &json!({"status": {"conditions": conditions}})).await?;
    Ok(())
}
