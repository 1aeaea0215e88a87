//! The steps of a hot switch, and the marks that each calls for.

use std::{sync::Arc, time::Duration};

use serde_json::{Map, Value, json};
use sirdar_api::{
    assignment,
    core::{Phase, Pod},
    job_summary::{
        Status, Summary,
        switch::{Agent, PodId, State, Step, Switch},
    },
    rank_table,
    recovery::hot_switch::{
        BACKUP, BACKUP_NAME, CONTROLLER_REQUEST, CREATE, DELETE, FAULT_TYPE, IN_FLOW, POD_TYPE,
        RECOVERY_REQUEST, SOURCE_NAME, SUB_HEALTH,
    },
};

use crate::{after, summaries::plan::members};

/// With more sub-healthy pods than this, switching them one by one would cost more than it saves.
const MOST_AFFECTED: usize = 10;

#[derive(Clone, Copy)]
pub struct Timeouts {
    pub backup: Duration,
    pub report: Duration,
}

/// What is known about a job.
pub struct Facts<'a> {
    pub pods: &'a [Arc<Pod>],
    /// As stored.
    pub summary: Option<&'a Summary>,
    /// The job asks for hot switches, and its agent is listening.
    pub may_begin: bool,
    pub is_sub_healthy: &'a dyn Fn(&Pod) -> bool,
    pub timeouts: Timeouts,
    pub now_ms: i64,
}

/// What a training agent reports.
#[derive(Clone, Copy, Debug)]
pub enum Report {
    /// Training is paused.
    Paused {
        can_migrate: bool,
    },
    Migrated {
        succeeded: bool,
    },
}

/// The state that follows from the pods and the time.
pub fn advance(state: &State, facts: &Facts) -> State {
    let Some(switch) = &state.switch else {
        return begin(state, facts).unwrap_or_else(|| state.clone());
    };
    let (name, is_late) = (&switch.source.name, facts.now_ms >= switch.deadline_ms);
    let source = find(facts.pods, &switch.source);
    let backup = switch
        .backup
        .as_ref()
        .and_then(|backup| find(facts.pods, backup))
        .filter(|pod| !pod.is_finished());
    let running = backups(switch, facts.pods)
        .find(|pod| pod.status.phase == Phase::Running && rank_table::allocation(pod).is_ok());
    match (&switch.step, running) {
        (Step::AwaitBackup, _) if source.is_none_or(Pod::is_finished) => {
            // The pod was lost in some other way, which says nothing against later switches.
            State { disabled: None, ..end(state, Step::Abandoned, "", facts) }
        }
        (Step::AwaitBackup, Some(backup)) => {
            let switch = Switch { backup: Some(PodId::from(&backup.metadata)), ..switch.clone() };
            step_to(&State { switch: Some(switch), ..state.clone() }, Step::AwaitStrategy, facts)
        }
        (Step::AwaitBackup, None)
            if is_late || backups(switch, facts.pods).any(Pod::is_finished) =>
        {
            end(
                state,
                Step::Abandoned,
                &format!("no backup of pod {name} came to run in time"),
                facts,
            )
        }
        (Step::AwaitBackup, None) => state.clone(),
        (Step::Done, _) if marks(switch, facts.pods).is_empty() => {
            State { switch: None, ..state.clone() }
        }
        // Until then, a backup that comes late is still cleared away, and an agent that reconnects is still told.
        (Step::Abandoned | Step::Failed { .. }, _)
            if is_late && marks(switch, facts.pods).is_empty() =>
        {
            State { switch: None, ..state.clone() }
        }
        (Step::Done | Step::Abandoned | Step::Failed { .. }, _) => state.clone(),
        _ if backup.is_none() => fail(state, &format!("the backup of pod {name} was lost"), facts),
        (Step::AwaitStrategy, _) if source.is_none() => {
            fail(state, &format!("pod {name} was lost"), facts)
        }
        (Step::AwaitRemoval, _)
            if source.is_none()
                && backup.is_some_and(|pod| !ranks(facts.summary, pod).is_empty()) =>
        {
            step_to(state, Step::AwaitOutcome, facts)
        }
        (Step::AwaitRemoval, _) if is_late => {
            fail(state, &format!("pod {name} was not replaced in time"), facts)
        }
        _ if is_late => fail(state, "its training agent did not report in time", facts),
        _ => state.clone(),
    }
}

/// The state after a report, or `None` if the switch is at no step that it fits. A report that is sent again fits.
pub fn hear(state: &State, report: Report, facts: &Facts) -> Option<State> {
    Some(match (&state.switch.as_ref()?.step, report) {
        (Step::AwaitStrategy, Report::Paused { can_migrate: true }) => {
            step_to(state, Step::AwaitRemoval, facts)
        }
        (Step::AwaitStrategy, Report::Paused { .. }) => {
            fail(state, "its training agent cannot migrate", facts)
        }
        (Step::AwaitOutcome, Report::Migrated { succeeded: true }) => {
            step_to(state, Step::Done, facts)
        }
        (Step::AwaitOutcome, Report::Migrated { .. }) => fail(state, "the migration failed", facts),
        (Step::AwaitRemoval | Step::AwaitOutcome, Report::Paused { can_migrate: true })
        | (Step::Done, Report::Migrated { succeeded: true }) => state.clone(),
        _ => return None,
    })
}

/// Why a sub-healthy pod stays where it is, if there is one and no switch is under way or ruled out for good.
pub fn obstacle(state: &State, facts: &Facts) -> Option<String> {
    if state.switch.is_some() || state.disabled.is_some() {
        return None;
    }
    let pod = affected(facts).into_iter().max_by_key(|pod| assignment::rank(&pod.metadata))?;
    let why = match assignment::rank(&pod.metadata) {
        Some(0) => "the pod of rank 0 is never switched",
        _ if state.agent != Agent::Registered || !facts.may_begin => {
            "no PyTorch or MindSpore training agent is subscribed to the Recover service"
        }
        _ => "the job is not running with a complete rank table",
    };
    Some(format!("Pod {} is sub-healthy, but {why}", pod.metadata.name))
}

/// The changes to pods' metadata that the step calls for and that have not been made yet.
pub fn marks<'a>(switch: &Switch, pods: &'a [Arc<Pod>]) -> Vec<(&'a Pod, Value)> {
    let source = find(pods, &switch.source);
    let backup = switch.backup.as_ref().and_then(|backup| find(pods, backup));
    let mut marks = Vec::new();
    match &switch.step {
        // The job controller takes the request off again, so only the first mark tells whether it was made.
        Step::AwaitBackup => {
            let unmarked = source.filter(|pod| !pod.metadata.annotations.contains_key(IN_FLOW));
            marks.extend(unmarked.and_then(|pod| {
                annotate(pod, &[(IN_FLOW, Some("true")), (CONTROLLER_REQUEST, Some(CREATE))])
            }));
        }
        Step::AwaitStrategy | Step::AwaitOutcome => {}
        Step::AwaitRemoval => marks.extend(source.and_then(condemn)),
        Step::Done => marks.extend(backup.and_then(|pod| annotate(pod, &[(IN_FLOW, None)]))),
        Step::Abandoned | Step::Failed { .. } => {
            if let Step::Failed { leader: Some(leader) } = &switch.step {
                marks.extend(find(pods, leader).and_then(condemn));
            }
            // A backup stands by for a name, which a new pod may have taken.
            match pods.iter().find(|pod| pod.metadata.name == switch.source.name) {
                Some(source) => {
                    marks
                        .extend(backups(switch, pods).filter_map(|pod| {
                            annotate(pod, &[(CONTROLLER_REQUEST, Some(DELETE))])
                        }));
                    marks.extend(annotate(
                        source,
                        &[(IN_FLOW, None), (BACKUP_NAME, None), (CONTROLLER_REQUEST, None)],
                    ));
                }
                // With its source gone, a backup is an ordinary member.
                None => marks.extend(
                    backup
                        .into_iter()
                        .chain(backups(switch, pods))
                        .take(1)
                        .filter_map(|pod| annotate(pod, &[(IN_FLOW, None)])),
                ),
            }
        }
    }
    marks
}

fn begin(state: &State, facts: &Facts) -> Option<State> {
    let is_running = facts.summary.is_some_and(|summary| summary.status == Status::Running);
    if state.agent != Agent::Registered
        || state.disabled.is_some()
        || !facts.may_begin
        || !is_running
    {
        return None;
    }
    let rank = |pod: &Pod| assignment::rank(&pod.metadata);
    let mut affected = affected(facts);
    affected.retain(|pod| rank(pod) > Some(0));
    if affected.len() > MOST_AFFECTED {
        let why = format!(
            "{} of its pods were sub-healthy at once, and {MOST_AFFECTED} is the most",
            affected.len()
        );
        return Some(State { disabled: Some(why), ..state.clone() });
    }
    let source = affected.into_iter().min_by_key(|pod| rank(pod))?;
    let switch = Switch {
        source: PodId::from(&source.metadata),
        ranks: Some(ranks(facts.summary, source)).filter(|ranks| !ranks.is_empty())?,
        backup: None,
        step: Step::AwaitBackup,
        deadline_ms: after(facts.now_ms, facts.timeouts.backup),
    };
    Some(State { switch: Some(switch), ..state.clone() })
}

/// The running members on sub-healthy hardware.
fn affected<'a>(facts: &Facts<'a>) -> Vec<&'a Pod> {
    let mut pods = members(facts.pods);
    pods.retain(|pod| {
        pod.status.phase == Phase::Running
            && !pod.metadata.is_terminating()
            && (facts.is_sub_healthy)(pod)
    });
    pods
}

fn step_to(state: &State, step: Step, facts: &Facts) -> State {
    let wait = if step == Step::Abandoned { facts.timeouts.backup } else { facts.timeouts.report };
    let deadline_ms = after(facts.now_ms, wait);
    State {
        switch: state.switch.clone().map(|switch| Switch { step, deadline_ms, ..switch }),
        ..state.clone()
    }
}

fn end(state: &State, step: Step, why: &str, facts: &Facts) -> State {
    State { disabled: Some(why.to_owned()), ..step_to(state, step, facts) }
}

/// A leader that is not running belongs to a restart that is under way already, and is spared.
fn fail(state: &State, why: &str, facts: &Facts) -> State {
    let mut leaders =
        members(facts.pods).into_iter().filter(|pod| assignment::rank(&pod.metadata) == Some(0));
    let leader = leaders
        .find(|pod| pod.status.phase == Phase::Running)
        .map(|pod| PodId::from(&pod.metadata));
    end(state, Step::Failed { leader }, why, facts)
}

/// The ranks of a pod's chips, if the summary has a complete table that lists it.
fn ranks(summary: Option<&Summary>, pod: &Pod) -> Vec<u32> {
    let parts = summary
        .into_iter()
        .flat_map(|summary| &summary.table)
        .filter(|part| rank_table::is_complete(part));
    let placed = parts.flat_map(|part| rank_table::read(part).unwrap_or_default());
    placed
        .filter(|placed| placed.pod.as_ref() == Some(&pod.metadata.name))
        .map(|placed| placed.rank)
        .collect()
}

fn find<'a>(pods: &'a [Arc<Pod>], id: &PodId) -> Option<&'a Pod> {
    pods.iter().map(Arc::as_ref).find(|pod| pod.metadata.uid == id.uid)
}

fn backups<'a>(switch: &Switch, pods: &'a [Arc<Pod>]) -> impl Iterator<Item = &'a Pod> {
    pods.iter().map(Arc::as_ref).filter(|pod| {
        let marks = &pod.metadata.annotations;
        marks.get(POD_TYPE) == Some(BACKUP) && marks.get(SOURCE_NAME) == Some(&switch.source.name)
    })
}

/// Asks recovery to delete a pod.
fn condemn(pod: &Pod) -> Option<(&Pod, Value)> {
    let (pod, mut metadata) = annotate(pod, &[(RECOVERY_REQUEST, Some(DELETE))])?;
    metadata["labels"] = json!({FAULT_TYPE: SUB_HEALTH});
    Some((pod, metadata))
}

fn annotate<'a>(pod: &'a Pod, wanted: &[(&str, Option<&str>)]) -> Option<(&'a Pod, Value)> {
    let differing =
        wanted.iter().filter(|(key, value)| pod.metadata.annotations.get(key) != *value);
    let changes: Map<_, _> =
        differing.map(|(key, value)| ((*key).to_owned(), json!(value))).collect();
    (!changes.is_empty()).then(|| (pod, json!({"annotations": changes})))
}

#[cfg(test)]
mod tests;
