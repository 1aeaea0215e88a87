//! Running `sirdar`, kubectl and kube-scheduler against a rig's cluster.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::atomic::{AtomicU32, Ordering},
};

use serde_json::{Value, json};
use sirdar_api::access::{self, Account};

use crate::{Daemon, Kind, OrFail, Program, Rig, objects::parse};

/// How a command ended.
#[derive(Debug)]
pub struct Output {
    /// None if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Runs any command to its end.
    pub async fn of(command: Command) -> Self {
        let mut command = tokio::process::Command::from(command);
        let output = command.kill_on_drop(true).output().await.or_fail("running a command");
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self {
            code: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }

    /// The stdout of a command that must have succeeded.
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.code, Some(0), "the command failed:\n{}{}", self.stdout, self.stderr);
        self.stdout
    }

    /// The stderr of a command that must have failed.
    #[track_caller]
    pub fn failure(self) -> String {
        assert_ne!(self.code, Some(0), "the command succeeded:\n{}{}", self.stdout, self.stderr);
        self.stderr
    }

    /// The stdout, as JSON, of a command that must have succeeded.
    #[track_caller]
    pub fn json(self) -> Value {
        parse(self.success().as_bytes())
    }
}

impl Rig {
    /// Runs `sirdar` to its end, as the administrator.
    pub async fn sirdar(&self, args: &[&str]) -> Output {
        Output::of(self.command(self.binary(), args)).await
    }

    /// Runs kubectl to its end, as the administrator.
    pub async fn kubectl(&self, args: &[&str]) -> Output {
        let kubectl = Program::Kubectl.path().await.or_fail("finding kubectl");
        let mut command = self.command(&kubectl, args);
        command.env("KUBECACHEDIR", self.dir().join("kubectl-cache"));
        Output::of(command).await
    }

    /// Runs `sirdar lab fault` on this lab, with such arguments as `["910b-0", "3", "--clear"]`.
    pub async fn fault(&self, args: &[&str]) {
        let dir = self.dir().to_string_lossy();
        self.sirdar(&[&["lab", "fault", "--dir", &dir], args].concat()).await.success();
    }

    /// Starts `sirdar control` with these further arguments, and the rights that the chart gives it.
    /// It may not be watching yet on return.
    pub async fn control(&self, args: &[&str]) -> Daemon {
        let mut command = self.command(self.binary(), &[&["control"], args].concat());
        command.env("KUBECONFIG", self.kubeconfig_as(&access::CONTROL).await);
        // The defaults are one port and one folder for the whole machine.
        let lacks = |flag| !args.iter().any(|arg| arg.starts_with(flag));
        if lacks("--grpc") {
            command.arg("--grpc=127.0.0.1:0");
        }
        if lacks("--rank-table-dir") {
            command.arg("--rank-table-dir").arg(self.dir().join("ranktable"));
        }
        self.spawn("control", command)
    }

    /// Starts kube-scheduler. `config` holds members of its KubeSchedulerConfiguration, such as
    /// `profiles` or `clientConnection.qps`; `json!({})` gives its defaults.
    pub async fn kube_scheduler(&self, mut config: Value) -> Daemon {
        config["apiVersion"] = "kubescheduler.config.k8s.io/v1".into();
        config["kind"] = "KubeSchedulerConfiguration".into();
        config["clientConnection"]["kubeconfig"] = json!(self.kubeconfig());
        config["leaderElection"]["leaderElect"] = false.into();
        let file = self.dir().join("kube-scheduler.json");
        fs::write(&file, config.to_string()).or_fail("writing a configuration");
        let program = Program::Scheduler.path().await.or_fail("finding kube-scheduler");
        let mut command = self.command(&program, &["--secure-port=0", "--config"]);
        command.arg(file);
        self.spawn(Program::Scheduler.name(), command)
    }

    /// A command that finds this cluster and no other.
    pub fn command(&self, program: &Path, args: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(args).env("KUBECONFIG", self.kubeconfig());
        command.env_remove("KUBERNETES_SERVICE_HOST");
        command
    }

    /// Starts any command, with a log that is shown if the test fails.
    pub fn spawn(&self, name: &str, command: Command) -> Daemon {
        static STARTED: AtomicU32 = AtomicU32::new(0);
        let number = STARTED.fetch_add(1, Ordering::Relaxed);
        Daemon::start(command, self.dir().join(format!("{name}-{number}.log")))
    }

    /// A kubeconfig that acts as a service account, which is created if need be.
    pub async fn kubeconfig_for(&self, namespace: &str, account: &str) -> PathBuf {
        if self.get(Kind::SERVICE_ACCOUNT, format!("{namespace}/{account}")).await.is_none() {
            let metadata = json!({"namespace": namespace, "name": account});
            self.create(Kind::SERVICE_ACCOUNT, json!({"metadata": metadata})).await;
        }
        let admin = self.kubeconfig();
        sirdar_lab::kubeconfig_for(self.cluster(), &admin, namespace, account)
            .await
            .or_fail("acting as an account")
    }

    /// A kubeconfig with the rights that the chart gives to one of Sirdar's accounts.
    pub async fn kubeconfig_as(&self, account: &Account) -> PathBuf {
        let admin = self.kubeconfig();
        sirdar_lab::install_account(self.cluster(), &admin, account)
            .await
            .or_fail("installing an account")
    }
}
