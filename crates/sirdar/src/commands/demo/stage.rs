//! What the demo's steps act with: a cluster, its chips, and a voice.

use std::{
    collections::BTreeMap,
    fmt::Display,
    io::IsTerminal,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use serde_json::Value;
use sirdar_api::{
    ascend_job,
    core::{Kind, Timestamp},
    serving,
};
use sirdar_cluster::{Cluster, Scope};
use sirdar_driver::Simulated;
use sirdar_lab::Lab;
use sirdar_view::{JobRow, Jobs, Listener, Nodes, Services};
use tokio::sync::Notify;

use crate::output;

pub const NAMESPACE: &str = "default";
/// Far more than any step takes, for machines that are busy with a build.
const PATIENCE: Duration = Duration::from_secs(120);

pub struct Stage {
    pub cluster: Cluster,
    pub nodes: Nodes,
    pub jobs: Jobs,
    pub services: Services,
    /// By node.
    pub chips: BTreeMap<String, Simulated>,
    dir: PathBuf,
    pub kubeconfig: PathBuf,
    changed: Arc<Notify>,
}

impl Stage {
    pub async fn new(lab: &Lab, dir: &Path) -> Result<Self> {
        let cluster = lab.connect().await?;
        let stage = Self {
            nodes: Nodes::watch(&cluster).await?,
            jobs: Jobs::watch(&cluster, Scope::all()).await?,
            services: Services::watch(&cluster, Scope::all()).await?,
            cluster,
            chips: lab.nodes().map(|node| (node.name().to_owned(), node.chips().clone())).collect(),
            dir: dir.to_owned(),
            kubeconfig: lab.kubeconfig().to_owned(),
            changed: Arc::default(),
        };
        stage.nodes.on_change(stage.waker());
        stage.jobs.on_change(stage.waker());
        stage.services.on_change(stage.waker());
        Ok(stage)
    }

    /// Where the simulated traces go.
    pub fn profiles(&self) -> PathBuf {
        self.dir.join("profiles")
    }

    /// Has [`Self::until`] look again.
    pub fn waker(&self) -> Listener {
        let changed = self.changed.clone();
        Arc::new(move || changed.notify_one())
    }

    /// Creates the objects of a manifest.
    pub async fn apply(&self, yaml: &str) -> Result<()> {
        let kinds =
            [Kind::CONFIG_MAP, Kind::DEPLOYMENT, ascend_job::KIND, serving::INFER_SERVICE_SET];
        for object in serde_saphyr::from_multiple::<Value>(yaml)? {
            let kind = kinds
                .into_iter()
                .find(|kind| object["kind"] == kind.kind)
                .context("an unknown kind")?;
            self.cluster.create(kind, NAMESPACE, &object).await?;
        }
        Ok(())
    }

    /// Waits until `check` gives a value.
    pub async fn until<T>(&self, what: &str, mut check: impl FnMut() -> Option<T>) -> Result<T> {
        let wait = async {
            loop {
                match check() {
                    Some(found) => return found,
                    None => self.changed.notified().await,
                }
            }
        };
        let found = tokio::time::timeout(PATIENCE, wait).await.ok();
        found.with_context(|| {
            format!("gave up waiting for {what}; `--log info` shows what happened")
        })
    }

    /// Waits until a job is as `holds` wants it.
    pub async fn job(&self, name: &str, holds: impl Fn(&JobRow) -> bool) -> Result<JobRow> {
        let find = || {
            self.jobs
                .rows(Timestamp::now())
                .into_iter()
                .find(|job| job.name.starts_with(name) && holds(job))
        };
        self.until(&format!("job {name}"), find).await
    }
}

pub fn heading(text: &str) -> Result<()> {
    output::print(format_args!("\n{}\n\n", styled("1", text)))
}

pub fn say(text: impl Display) -> Result<()> {
    output::print(format_args!("{text}\n"))
}

/// Shows what a command prints, under its name.
pub fn show(command: &str, printed: impl Display) -> Result<()> {
    let lines: String = printed
        .to_string()
        .lines()
        .map(|line| format!("  {line}").trim_end().to_owned() + "\n")
        .collect();
    output::print(format_args!("\n  {}\n{lines}\n", styled("36", command)))
}

fn styled(code: &str, text: &str) -> String {
    let wanted = std::io::stdout().is_terminal()
        && std::env::var_os("NO_COLOR").is_none_or(|it| it.is_empty());
    if wanted { format!("\x1b[{code}m{text}\x1b[0m") } else { text.to_owned() }
}
