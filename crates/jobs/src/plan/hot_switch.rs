//! The job controller's steps of a hot switch. Each follows from the marks on the pods, so none is lost in a crash.

use serde_json::json;
use sirdar_api::{
    assignment,
    recovery::hot_switch::{
        BACKUP_NAME, CONTROLLER_REQUEST, CREATE, IN_FLOW, POD_TYPE, SOURCE_NAME,
    },
};
use sirdar_cluster::Deletion;

use super::{NewPod, Plan, Presence, roster::Seat};
use crate::job::Job;

pub fn step<'a>(job: &Job, seat: &Seat<'a>, plan: &mut Plan<'a>) {
    let backup = seat.backup.filter(|backup| backup.presence == Presence::Live);
    if let Some(backup) = backup.filter(|backup| backup.is_called_off() || backup.pod.is_finished())
    {
        plan.delete.push((&backup.pod, Deletion::Now));
        return;
    }
    let Some(holder) = seat.holder.filter(|holder| holder.presence == Presence::Live) else {
        return;
    };
    if holder.source().is_some() {
        plan.annotate.push((&holder.pod, json!({POD_TYPE: null, SOURCE_NAME: null})));
    }
    match (holder.mark(CONTROLLER_REQUEST) == Some(CREATE), backup) {
        (true, Some(backup)) => {
            plan.annotate
                .push((&holder.pod, json!({CONTROLLER_REQUEST: null, BACKUP_NAME: backup.name()})));
        }
        (true, None) if seat.leaver.is_none() => {
            let name = backup_name(&job.pod_name(seat.role, seat.index), holder.name());
            plan.create.push(NewPod {
                role: seat.role,
                index: seat.index,
                rank: assignment::rank(&holder.pod.metadata).unwrap_or(seat.role.rank(seat.index)),
                name,
                source: Some(holder.name()),
            });
        }
        (false, None) if holder.mark(BACKUP_NAME).is_some() => {
            plan.annotate.push((&holder.pod, json!({IN_FLOW: null, BACKUP_NAME: null})));
        }
        _ => {}
    }
}

/// Backups of a seat are numbered in turn, so that asking twice makes one pod and names do not grow.
fn backup_name(seat: &str, source: &str) -> String {
    let number =
        source.strip_prefix(seat).and_then(|rest| rest.strip_prefix("-hot-")?.parse::<u16>().ok());
    format!("{seat}-hot-{:04}", number.map_or(1, |number| number % 9999 + 1))
}
