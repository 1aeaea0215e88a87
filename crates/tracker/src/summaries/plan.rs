//! What a job's summary should say, given what it said before and the job's objects.

use std::{collections::HashSet, sync::Arc};

use sirdar_api::{
    ascend_job::job_label,
    assignment,
    core::{EnvVar, Phase, Pod},
    group::{MIN_AVAILABLE, PodGroup},
    job_summary::{self, Rendezvous, Status, Summary},
    rank_table::{self, ScaleOut, Table},
    recovery::hot_switch,
    report::ChipKind,
    volcano_job,
};

use crate::jobs::job_key;

/// The summary of a job that has a `previous` one, a PodGroup or both. `serial` gives the serial number of a node.
pub fn summarise(
    previous: Option<&Summary>,
    group: Option<&PodGroup>,
    pods: &[Arc<Pod>],
    serial: &dyn Fn(&str) -> String,
    now: i64,
) -> Summary {
    let members = members(pods);
    let mut summary =
        previous.cloned().or_else(|| Some(first(group?, &members, now))).unwrap_or_default();
    let asked =
        members.iter().filter_map(|pod| pod.metadata.annotations.get(MIN_AVAILABLE)?.parse().ok());
    let minimum = asked.chain(group.map(|group| group.spec.min_member)).max().unwrap_or(0);
    let (was, has_failed) =
        (summary.status, members.iter().any(|pod| pod.status.phase == Phase::Failed));
    let all_started = !members.is_empty() && members.iter().all(|pod| has_started(pod));
    // Reading device annotations is most of the work, and a job that is still starting has no use for them.
    let listed = if was == Status::Pending && !all_started && !has_failed {
        Vec::new()
    } else {
        listed(&members, minimum)
    };
    let table = Table::new(listed.iter().copied());

    let enough = all_started && members.len() >= minimum as usize;
    summary.deleted = group.is_none() && pods.is_empty();
    summary.status = match was {
        _ if has_failed => Status::Failed,
        _ if enough && members.iter().all(|pod| pod.status.phase == Phase::Succeeded) => {
            Status::Complete
        }
        _ if enough && minimum > 0 && table.is_allocated() => Status::Running,
        Status::Pending if !summary.deleted => Status::Pending,
        Status::Complete => Status::Complete,
        _ => Status::Failed,
    };
    let is_settled = was == Status::Complete && summary.status == Status::Complete;
    if let Some(group) = group.filter(|_| !is_settled) {
        describe(&mut summary, group, &members);
        summary.problem = table.flaw().filter(|flaw| !flaw.is_wait()).map(ToString::to_string);
        if summary.status != Status::Pending {
            summary.table = if table.is_empty() {
                let chipless = !members.is_empty()
                    && !members.iter().any(|pod| rank_table::needs_chips(&pod.spec));
                if chipless { vec![String::new()] } else { Summary::no_table() }
            } else {
                let levels =
                    summary.on_950.then(|| ScaleOut::of(&group.metadata).unwrap_or_default());
                table.summary(listed.len() >= minimum as usize, levels, serial)
            };
            if summary.table.iter().all(|part| rank_table::is_complete(part)) {
                summary.rendezvous = Some(rendezvous(group, &members, &table));
            }
        }
    }
    let has_rendezvous =
        summary.status != Status::Pending && summary.framework == job_summary::PYTORCH;
    summary.rendezvous = has_rendezvous.then(|| summary.rendezvous.take().unwrap_or_default());
    if summary.deleted && summary.table == [""] {
        summary.table = Summary::no_table();
    }
    dated(summary, previous, now)
}

/// Gives a failed or complete summary the time of its last change.
pub fn dated(mut summary: Summary, previous: Option<&Summary>, now: i64) -> Summary {
    summary.end_time = previous.and_then(|previous| previous.end_time);
    summary.end_time = match summary.status {
        Status::Pending | Status::Running => None,
        _ if previous == Some(&summary) => summary.end_time.or(Some(now)),
        _ => Some(now),
    };
    summary
}

/// The pods that count: all but those that stand by for a pod which is still there.
pub fn members(pods: &[Arc<Pod>]) -> Vec<&Pod> {
    let stands_by = |backup: &Pod| {
        let (name, marks) = (backup.metadata.name.as_str(), &backup.metadata.annotations);
        let is_source = |pod: &Arc<Pod>| {
            marks.get(hot_switch::SOURCE_NAME) == Some(&pod.metadata.name)
                || pod.metadata.annotations.get(hot_switch::BACKUP_NAME) == Some(name)
        };
        marks.get(hot_switch::POD_TYPE) == Some(hot_switch::BACKUP) && pods.iter().any(is_source)
    };
    pods.iter().map(Arc::as_ref).filter(|pod| !stands_by(pod)).collect()
}

/// The members that belong in the table: those with the ranks that the job cannot do without, and any other that has
/// started. One that has failed or is leaving gives way to its replacement.
fn listed<'a>(members: &[&'a Pod], minimum: u32) -> Vec<&'a Pod> {
    let is_spent = |pod: &Pod| pod.status.phase == Phase::Failed || pod.metadata.is_terminating();
    let fresh = members.iter().filter(|pod| !is_spent(pod) && rank_table::needs_chips(&pod.spec));
    let renewed: HashSet<_> = fresh.filter_map(|pod| assignment::rank(&pod.metadata)).collect();
    let belongs = |pod: &&Pod| match assignment::rank(&pod.metadata) {
        Some(rank)
            if is_spent(pod) && rank_table::needs_chips(&pod.spec) && renewed.contains(&rank) =>
        {
            false
        }
        Some(rank) if rank < minimum => true,
        _ => has_started(pod),
    };
    members.iter().copied().filter(belongs).collect()
}

fn has_started(pod: &Pod) -> bool {
    matches!(pod.status.phase, Phase::Running | Phase::Succeeded)
}

fn first(group: &PodGroup, members: &[&Pod], now: i64) -> Summary {
    let id = group.metadata.controller().map_or("", |owner| &owner.uid);
    let mut labels = [&group.metadata]
        .into_iter()
        .chain(members.iter().map(|pod| &pod.metadata))
        .map(|it| &it.labels);
    Summary {
        id: id.to_owned(),
        job: job_key(group),
        sid: labels.find_map(job_summary::custom_id).unwrap_or(id).to_owned(),
        time: now,
        table: Summary::no_table(),
        ..Summary::default()
    }
}

fn describe(summary: &mut Summary, group: &PodGroup, members: &[&Pod]) {
    summary.on_950 = group.spec.min_resources.get(ChipKind::Npu.resource()).is_some();
    if let Some(framework) =
        group.metadata.labels.get(job_label::FRAMEWORK).filter(|name| !name.is_empty())
    {
        framework.clone_into(&mut summary.framework);
    } else if summary.framework.is_empty() && summary.status != Status::Pending {
        let app = members.iter().find_map(|pod| pod.metadata.labels.get(job_label::APP));
        app.unwrap_or_default().clone_into(&mut summary.framework);
    }
}

fn rendezvous(group: &PodGroup, members: &[&Pod], table: &Table) -> Rendezvous {
    let master =
        if group.metadata.controller().is_some_and(|owner| owner.kind == volcano_job::KIND.kind) {
            table.first_host()
        } else {
            members.iter().find_map(|pod| pod.spec.env(EnvVar::MASTER_ADDR))
        };
    Rendezvous {
        master: master.unwrap_or_default().to_owned(),
        shared_switches: job_summary::shared_switches(members.iter().map(|pod| &pod.metadata)),
    }
}

#[cfg(test)]
mod tests;
