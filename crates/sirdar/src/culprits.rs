//! From a slow rank to its pod, node and chip, and the mark that takes a slow chip out of use.

mod locate;

use std::{fmt, fs, path::PathBuf, time::Duration};

use anyhow::{Context, Result, anyhow};
pub use locate::Culprit;
use locate::Recording;
use serde::Serialize;
use sirdar_api::{
    chip_state::{Action, Request},
    core::Timestamp,
    rank_table,
};
use sirdar_cluster::{Cluster, Scope};
use sirdar_trace::{Analysis, Report};
use sirdar_view::{Jobs, Nodes};

use crate::{output::Table, runtime::ClusterArgs, tables::or_blank};

const AGENT_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Default, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "From ranks to chips")]
pub struct Args {
    /// Name each straggler's pod, node and chip, from this job in the cluster
    #[arg(long, value_name = "NAME", group = "ranks_from")]
    pub job: Option<String>,
    /// The job's namespace [default: that of the kubeconfig's context]
    #[arg(short, long, requires = "job")]
    pub namespace: Option<String>,
    /// Name them from the job's hccl.json, as it was during the recording
    #[arg(long, value_name = "FILE", group = "ranks_from")]
    pub rank_table: Option<PathBuf>,
    /// Mark each chip whose own kernels are slow as sub-healthy; `sirdar chip release` undoes it
    #[arg(long, requires = "ranks_from")]
    pub mark: bool,
    #[command(flatten)]
    pub cluster: ClusterArgs,
}

/// Where the stragglers of a report ran, in the report's order.
#[derive(Serialize)]
#[serde(transparent)]
pub struct Culprits(pub Vec<Culprit>);

impl Args {
    /// `None` unless a job or a rank table was given.
    pub async fn find(&self, analysis: &Analysis, report: &Report) -> Result<Option<Culprits>> {
        let recording = Recording::of(analysis);
        let (mut culprits, cluster) = match (&self.job, &self.rank_table) {
            (Some(name), _) => {
                let cluster = self.cluster.connect().await?;
                let namespace = self.namespace.as_deref().unwrap_or(cluster.default_namespace());
                let jobs =
                    Jobs::watch_named(&cluster, Scope::all().namespace(namespace), name).await?;
                let job = jobs.rows(Timestamp::now()).into_iter().find(|job| job.name == *name);
                let job = job.with_context(|| {
                    format!("there is no job {name:?} in namespace {namespace}; {USE_TABLE}")
                })?;
                let ranks = jobs
                    .ranks(&job)
                    .map_err(|why| anyhow!("job {name} has no rank table: {why}; {USE_TABLE}"))?;
                (locate::in_job(&recording, &report.stragglers, &ranks, &job)?, Some(cluster))
            }
            (None, Some(path)) => {
                let unusable = || format!("cannot use the rank table {}", path.display());
                let ranks = rank_table::read(&fs::read_to_string(path).with_context(unusable)?)
                    .with_context(unusable)?;
                (locate::in_table(&recording, &report.stragglers, &ranks)?, None)
            }
            (None, None) => return Ok(None),
        };
        if self.mark {
            let cluster = match cluster {
                Some(cluster) => cluster,
                None => self.confirm(&recording, &mut culprits).await?,
            };
            mark(&cluster, &mut culprits).await?;
        }
        Ok(Some(Culprits(culprits)))
    }

    /// Checks what a file says against the cluster, before anything is marked on its word.
    async fn confirm(&self, recording: &Recording, culprits: &mut [Culprit]) -> Result<Cluster> {
        let cluster = self.cluster.connect().await?;
        let (nodes, jobs) =
            tokio::try_join!(Nodes::watch(&cluster), Jobs::watch(&cluster, Scope::all()))?;
        locate::confirm(recording, culprits, &nodes.rows(), &jobs.rows(Timestamp::now()))?;
        Ok(cluster)
    }
}

const USE_TABLE: &str =
    "if the job has ended or moved, pass its hccl.json of that time with --rank-table";

async fn mark(cluster: &Cluster, culprits: &mut [Culprit]) -> Result<()> {
    for culprit in culprits {
        let (Ok(evidence), Some(node)) = (&culprit.evidence, &culprit.node) else {
            culprit.outcome =
                culprit.evidence.as_ref().err().map(|why| format!("not marked: {why}"));
            continue;
        };
        let request =
            Request { chip: culprit.chip, action: Action::Suspect, note: evidence.clone() };
        let applied =
            sirdar_agent::operator::submit(cluster, node, &request, AGENT_PATIENCE).await?;
        let when = if applied.is_some() {
            "marked sub-healthy"
        } else {
            "will be marked when its agent is back"
        };
        culprit.marked = true;
        culprit.outcome =
            Some(format!("{when}; undo with `sirdar chip release {node} {}`", culprit.chip));
    }
    Ok(())
}

impl fmt::Display for Culprits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() {
            return Ok(());
        }
        let mut table = Table::new(&["RANK", "POD", "NODE", "CHIP", "VERDICT"]);
        for it in &self.0 {
            let verdict = match (&it.outcome, &it.evidence) {
                (Some(outcome), _) => outcome,
                (None, Ok(_)) => "the chip itself is slow; --mark takes it out of use",
                (None, Err(why)) => why,
            };
            let node = or_blank(&it.node.as_ref().or(it.host.as_ref()));
            table.row(&[&it.rank, &or_blank(&it.pod), &node, &it.chip, &verdict]);
        }
        write!(f, "\nWhere the stragglers ran\n{table}")
    }
}
