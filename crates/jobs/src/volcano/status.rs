//! A Volcano Job's phase and counts.

use serde_json::Value;
use sirdar_api::{
    core::{Phase, Pod, Timestamp, wire_time},
    volcano_job::{JobPhase, PhaseChange, Status, TaskCounts, VolcanoJob},
};

use crate::{
    job::{End, status_patch},
    plan::{Report, Standing, Tally},
};

const KEPT_PHASES: usize = 20;

pub fn patch(job: &VolcanoJob, report: &Report, now: Timestamp) -> Option<Value> {
    let mut status = Status {
        min_available: report.min_available,
        pending: report.total(|tally| tally.pending),
        running: report.total(|tally| tally.running),
        succeeded: report.total(|tally| tally.succeeded),
        failed: report.total(|tally| tally.failed),
        terminating: report.total(|tally| tally.leaving),
        version: report.restarts,
        retry_count: report.retries,
        task_status_count: report
            .tallies
            .iter()
            .map(|(task, tally)| (task.clone(), counts(tally)))
            .collect(),
        ..job.status.clone()
    };
    let has_started =
        status.running + status.succeeded + status.failed >= status.min_available.max(1);
    let (phase, reason, message) = match &report.standing {
        Standing::Over(ending) => {
            let phase = match ending.end {
                End::Succeeded => JobPhase::Completing,
                End::Aborted => JobPhase::Aborting,
                End::Terminated => JobPhase::Terminating,
                End::Failed => JobPhase::Failed,
            };
            (settled(phase, status.pending + status.running), ending.reason, &*ending.message)
        }
        Standing::Restarting(why) => (JobPhase::Restarting, "JobRestarting", &**why),
        Standing::Blocked { reason, message } => (JobPhase::Pending, *reason, &**message),
        Standing::Active => {
            (if has_started { JobPhase::Running } else { JobPhase::Pending }, "", "")
        }
    };
    (status.state.reason, status.state.message) = (reason.to_owned(), report.with_notes(message));
    enter(job, &mut status, phase, now);
    status_patch(&job.metadata, &job.status, &status)
}

pub fn wind_down(job: &VolcanoJob, remaining: &[&Pod], now: Timestamp) -> Option<Value> {
    let unfinished = remaining.iter().filter(|pod| !pod.is_finished()).count() as u32;
    let mut status =
        Status { pending: 0, running: 0, terminating: unfinished, ..job.status.clone() };
    let ongoing = [Phase::Pending, Phase::Running].map(|phase| format!("{phase:?}"));
    status
        .task_status_count
        .values_mut()
        .for_each(|task| task.phase.retain(|phase, _| !ongoing.contains(phase)));
    enter(job, &mut status, settled(job.status.state.phase?, unfinished), now);
    status_patch(&job.metadata, &job.status, &status)
}

/// A phase on the way to an end becomes that end once no pod is left to stop.
fn settled(phase: JobPhase, unfinished: u32) -> JobPhase {
    match (phase, unfinished) {
        (JobPhase::Completing, 0) => JobPhase::Completed,
        (JobPhase::Aborting, 0) => JobPhase::Aborted,
        (JobPhase::Terminating, 0) => JobPhase::Terminated,
        _ => phase,
    }
}

fn enter(job: &VolcanoJob, status: &mut Status, phase: JobPhase, now: Timestamp) {
    if status.state.phase.replace(phase) == Some(phase) {
        return;
    }
    let last_transition_time = Some(wire_time(now));
    status.state.last_transition_time = last_transition_time;
    status.conditions.push(PhaseChange { status: phase, last_transition_time });
    status.conditions.drain(..status.conditions.len().saturating_sub(KEPT_PHASES));
    if matches!(
        phase,
        JobPhase::Completed | JobPhase::Failed | JobPhase::Aborted | JobPhase::Terminated
    ) {
        let seconds =
            job.metadata.creation_timestamp.map(|created| now.as_second() - created.as_second());
        status.running_duration = seconds.map(|seconds| format!("{seconds}s"));
    }
}

fn counts(tally: &Tally) -> TaskCounts {
    let all = [
        (Phase::Pending, tally.pending),
        (Phase::Running, tally.running),
        (Phase::Succeeded, tally.succeeded),
        (Phase::Failed, tally.failed),
    ];
    TaskCounts {
        phase: all
            .into_iter()
            .filter(|(_, pods)| *pods > 0)
            .map(|(phase, pods)| (format!("{phase:?}"), pods))
            .collect(),
    }
}
