//! An AscendJob's conditions and counts.

use serde_json::{Value, json};
use sirdar_api::{
    ascend_job::{AscendJob, JobCondition, ReplicaStatus, State},
    core::{Timestamp, wire_time},
};

use super::role_labels;
use crate::{
    job::{End, status_patch},
    plan::{Report, Standing},
};

pub fn patch(job: &AscendJob, report: &Report, now: Timestamp) -> Option<Value> {
    let (mut status, now) = (job.status.clone(), wire_time(now));
    let (state, reason, message) = condition(report);
    set_condition(&mut status.conditions, state, reason, report.with_notes(message), now);
    let replicas = job.spec.replica_specs.keys().filter_map(|title| {
        let (name, tally) =
            report.tallies.iter().find(|(name, _)| name.eq_ignore_ascii_case(title))?;
        let label_selector =
            Some(json!({"matchLabels": role_labels(&job.metadata, name).collect::<Value>()}));
        let (active, succeeded, failed) = (tally.running, tally.succeeded, tally.failed);
        Some((title.clone(), ReplicaStatus { active, succeeded, failed, label_selector }))
    });
    status.replica_statuses = replicas.collect();
    status.start_time.get_or_insert(now);
    if matches!(report.standing, Standing::Over(_)) {
        status.completion_time.get_or_insert(now);
    }
    status_patch(&job.metadata, &job.status, &status)
}

fn condition(report: &Report) -> (State, &'static str, &str) {
    match &report.standing {
        Standing::Over(ending) if ending.end == End::Succeeded => {
            (State::Succeeded, ending.reason, &ending.message)
        }
        Standing::Over(ending) => (State::Failed, ending.reason, &ending.message),
        Standing::Restarting(why) => (State::Restarting, "JobRestarting", why),
        Standing::Blocked { reason, message } => (State::Created, reason, message),
        Standing::Active if report.total(|tally| tally.running + tally.succeeded) > 0 => {
            (State::Running, "JobRunning", "the job is running")
        }
        Standing::Active => (State::Created, "JobCreated", "the job's pods have yet to start"),
    }
}

/// Makes `state` the last condition. Running and Restarting exclude each other, and an end stops both.
fn set_condition(
    conditions: &mut Vec<JobCondition>,
    state: State,
    reason: &str,
    message: String,
    now: Timestamp,
) {
    let make = |state, reason: &str, message| JobCondition {
        state,
        status: "True".to_owned(),
        reason: reason.to_owned(),
        message,
        last_update_time: Some(now),
        last_transition_time: Some(now),
    };
    let mut new = make(state, reason, message);
    match conditions.last() {
        Some(last)
            if last.state == state
                && (&last.reason, &last.message) == (&new.reason, &new.message) =>
        {
            return;
        }
        Some(last) if last.state == state => new.last_transition_time = last.last_transition_time,
        None if matches!(state, State::Running | State::Restarting) => {
            conditions.push(make(State::Created, "JobCreated", String::new()));
        }
        _ => {}
    }
    let is_ongoing =
        |condition: &JobCondition| matches!(condition.state, State::Running | State::Restarting);
    let is_end = matches!(state, State::Succeeded | State::Failed);
    conditions.retain(|earlier| earlier.state != state && (is_end || !is_ongoing(earlier)));
    for stopped in conditions.iter_mut().filter(|earlier| is_ongoing(earlier)) {
        *stopped = JobCondition {
            status: "False".to_owned(),
            ..make(stopped.state, &stopped.reason, stopped.message.clone())
        };
    }
    conditions.push(new);
}
