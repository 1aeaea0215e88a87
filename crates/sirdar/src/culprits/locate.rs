//! Which chip ran a rank when it was recorded, and whether that chip is to blame.

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use sirdar_api::{core::Timestamp, rank_table::Placed};
use sirdar_npu::PhysicalId;
use sirdar_trace::{Analysis, Cause, Straggler};
use sirdar_view::{JobRow, Member, NodeRow};

const SHARED: &str = "it ran on a slice, which its neighbours may have slowed";
const UNSTEADY: &str = "its inputs may be larger: too few steps or kinds of kernel are slow alike";
/// September 2001. A smaller time counts from a host's boot, or from a base that was lost.
const EARLIEST_DATE_NS: i64 = 1_000_000_000_000_000_000;

#[derive(Debug, Serialize)]
pub struct Culprit {
    pub rank: u32,
    pub pod: Option<String>,
    pub node: Option<String>,
    /// The node's address.
    pub host: Option<String>,
    pub chip: PhysicalId,
    /// What shows that the chip itself is slow, or else why it is not to blame.
    #[serde(skip)]
    pub evidence: Result<String, &'static str>,
    pub marked: bool,
    /// What came of `--mark`.
    pub outcome: Option<String>,
}

/// What the traces say of when and by whom they were recorded.
pub struct Recording {
    /// Absent if no trace counts its times from 1970.
    began: Option<Timestamp>,
    ranks: Vec<Option<u32>>,
    simulated: bool,
}

impl Recording {
    pub fn of(analysis: &Analysis) -> Self {
        let ranks = || analysis.digests.iter().map(|digest| &digest.about);
        let starts = analysis.digests.iter().filter_map(|digest| {
            digest.about.start_ns.or_else(|| Some(digest.collectives.first()?.start))
        });
        let first = starts.filter(|start| *start >= EARLIEST_DATE_NS).min();
        Self {
            began: first.and_then(|first| Timestamp::from_nanosecond(first.into()).ok()),
            ranks: ranks().map(|rank| rank.stated_rank).collect(),
            simulated: ranks().any(|rank| rank.simulated),
        }
    }

    /// A pod that started later than the recording is not the one that was recorded.
    fn ensure_saw(&self, job: &JobRow, pod: &Member) -> Result<()> {
        let began = self.began.context(
            "these traces carry no date, so nothing shows that the job has not moved since; \
             use --rank-table without --mark",
        )?;
        ensure!(
            pod.started.is_some_and(|started| started <= began),
            "the placement of job {} has changed since the recording began, at {:.0}: pod {} started after that. \
             Record again",
            job.name,
            began,
            pod.name
        );
        Ok(())
    }
}

pub fn in_table(
    recording: &Recording,
    stragglers: &[Straggler],
    table: &[Placed],
) -> Result<Vec<Culprit>> {
    let place = |rank: u32| {
        let found =
            table.binary_search_by_key(&rank, |placed| placed.rank).ok().map(|found| &table[found]);
        found.with_context(|| {
            format!(
                "rank {rank} was recorded but is not in the rank table, so that is another job's"
            )
        })
    };
    for rank in &recording.ranks {
        place(
            rank.context("a trace does not say which rank it is, so it cannot be tied to a chip")?,
        )?;
    }
    let culprit = |straggler: &Straggler| {
        let Placed { rank, chip, node, pod, host } = place(straggler.rank)?.clone();
        let source = if recording.simulated { "simulated traces" } else { "traces" };
        let date = recording.began.map(|began| format!(" of {began:.0}")).unwrap_or_default();
        let evidence = match straggler.cause {
            Cause::SlowKernels { steady: true, .. } => {
                Ok(format!("rank {rank} in {source}{date}: {}", straggler.cause))
            }
            Cause::SlowKernels { .. } => Err(UNSTEADY),
            _ => Err("the chip is not the cause"),
        };
        Ok(Culprit { rank, pod, node, host, chip, evidence, marked: false, outcome: None })
    };
    stragglers.iter().map(culprit).collect()
}

/// As [`in_table`], with the job's table of now, which holds only if no pod has been replaced.
pub fn in_job(
    recording: &Recording,
    stragglers: &[Straggler],
    table: &[Placed],
    job: &JobRow,
) -> Result<Vec<Culprit>> {
    let listed = |pod: &&Member| table.iter().any(|placed| placed.pod.as_ref() == Some(&pod.name));
    job.pods.iter().filter(listed).try_for_each(|pod| recording.ensure_saw(job, pod))?;
    let mut culprits = in_table(recording, stragglers, table)?;
    for culprit in &mut culprits {
        if job.pods.iter().any(|pod| culprit.pod.as_ref() == Some(&pod.name) && pod.slice.is_some())
        {
            culprit.evidence = Err(SHARED);
        }
    }
    Ok(culprits)
}

/// Finds the node of each chip that is to blame, and refuses if the table may be newer than the recording.
pub fn confirm(
    recording: &Recording,
    culprits: &mut [Culprit],
    nodes: &[NodeRow],
    jobs: &[JobRow],
) -> Result<()> {
    for culprit in culprits.iter_mut().filter(|culprit| culprit.evidence.is_ok()) {
        let is_its = |node: &&NodeRow| match &culprit.node {
            Some(name) => node.name == *name,
            None => culprit.host.is_some() && node.address == culprit.host,
        };
        let Some(node) = nodes.iter().find(is_its) else {
            bail!(
                "the rank table does not name a node of this cluster for rank {}; use --job",
                culprit.rank
            );
        };
        ensure!(
            node.chips.iter().any(|it| it.id == culprit.chip),
            "node {} has no chip {}",
            node.name,
            culprit.chip
        );
        culprit.node = Some(node.name.clone());
        for (job, pod) in jobs.iter().flat_map(|job| job.pods.iter().map(move |pod| (job, pod))) {
            if pod.phase == "Running"
                && pod.node == culprit.node
                && pod.chips.contains(&culprit.chip)
            {
                recording.ensure_saw(job, pod)?;
                if pod.slice.is_some() {
                    culprit.evidence = Err(SHARED);
                }
            }
        }
    }
    Ok(())
}
