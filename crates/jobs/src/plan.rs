//! Decides what a running job needs next. Nothing here reads the cluster or the clock.

mod adoption;
mod events;
mod hot_switch;
mod roster;

use std::{sync::Arc, time::Duration};

use events::Judge;
use roster::Roster;
pub use roster::{Member, Presence};
use serde_json::Value;
use sirdar_api::{
    core::{Phase, Pod, Timestamp},
    recovery::{Cause, Fault, Progress, Record, Restart, unknown_values},
};
use sirdar_cluster::Deletion;

use crate::job::{Dialect, Ending, Role, seconds_after};

const FIRST_BACK_OFF: Duration = Duration::from_millis(250);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(60);
/// A job that ran for this long before failing again is not in a crash loop.
const HEALTHY_RUN: Duration = Duration::from_secs(600);

/// What there is to see of a job.
pub struct Scene<'a> {
    pub members: &'a [Member],
    /// Whether the scheduler has let the job's PodGroup into its queue.
    pub admitted: bool,
    pub gang_is_broken: bool,
    /// Whether another controller began the job.
    pub inherited: bool,
    pub now: Timestamp,
}

/// The writes to make, in the order of the fields.
#[derive(Default)]
pub struct Plan<'a> {
    pub record: Record,
    pub table: TablePods<'a>,
    pub delete: Vec<(&'a Pod, Deletion)>,
    /// Merge patches of annotations.
    pub annotate: Vec<(&'a Pod, Value)>,
    pub create: Vec<NewPod<'a>>,
    /// Whether pods go because the job was scaled down, so that the lists of its hosts change.
    pub shrinks: bool,
    pub report: Report,
    /// When to plan again even if nothing changes.
    pub wake: Option<Timestamp>,
}

pub struct NewPod<'a> {
    pub role: &'a Role<'a>,
    pub index: u16,
    pub rank: u32,
    pub name: String,
    /// For a backup, the pod that it stands by for.
    pub source: Option<&'a str>,
}

/// What the job's rank table should list.
#[derive(Default)]
pub enum TablePods<'a> {
    /// Pods have finished, so the table stays as it was.
    #[default]
    Unchanged,
    Incomplete,
    All(Vec<&'a Arc<Pod>>),
}

/// Where a job stands, for its status.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Report {
    pub standing: Standing,
    /// By role, in order of rank.
    pub tallies: Vec<(String, Tally)>,
    pub min_available: u32,
    pub restarts: u32,
    pub retries: u32,
    /// The first pod that failed for good, and why it was not restarted.
    pub failure: Option<String>,
    /// Things that the user should know, whatever the standing.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Standing {
    /// Pods are asked for, or run.
    #[default]
    Active,
    /// Pods cannot be made yet.
    Blocked {
        reason: &'static str,
        message: String,
    },
    Restarting(String),
    Over(Ending),
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tally {
    pub replicas: u32,
    pub pending: u32,
    pub running: u32,
    pub succeeded: u32,
    pub failed: u32,
    /// Failed, but perhaps to be restarted.
    pub failing: u32,
    pub leaving: u32,
}

impl Report {
    pub fn over(ending: Ending) -> Self {
        Self { standing: Standing::Over(ending), ..Self::default() }
    }

    pub fn total(&self, count: impl Fn(&Tally) -> u32) -> u32 {
        self.tallies.iter().map(|(_, tally)| count(tally)).sum()
    }

    /// The message, followed by the notes.
    pub fn with_notes(&self, message: &str) -> String {
        let sentences = std::iter::once(message).chain(self.notes.iter().map(String::as_str));
        sentences.filter(|sentence| !sentence.is_empty()).collect::<Vec<_>>().join(". ")
    }
}

pub fn plan<'a>(dialect: &'a dyn Dialect, scene: &'a Scene<'a>, stored: &Record) -> Plan<'a> {
    let (job, now) = (dialect.job(), scene.now);
    let mut plan = Plan { record: stored.clone(), ..Plan::default() };
    let progress = plan.record.progress.get_or_insert_with(|| adoption::first_progress(job, scene));
    progress.limit = job.restart_limit;
    let exists =
        |name: &str, index| job.roles.iter().any(|role| role.name == name && index < role.replicas);
    for slots in [&mut progress.started, &mut progress.succeeded, &mut progress.failed] {
        slots.retain(exists);
    }
    let was_waiting = std::mem::take(&mut progress.waiting);

    let before = Roster::new(dialect, scene.members, stored);
    let crashes = before.seats.iter().filter_map(|seat| seat.pod()).map(events::container_restarts);
    let crashes = adoption::own_crashes(progress, crashes.fold(0, u32::saturating_add));
    let deadline = seconds_after(job.started.max(progress.adoption.map(|it| it.at)), job.lifetime);
    let judged = Judge {
        dialect,
        scene,
        roster: &before,
        record: &mut plan.record,
        wake: &mut plan.wake,
        was_waiting,
    }
    .run();
    plan.report = report(dialect, &before, &plan.record);
    let is_late = deadline.is_some_and(|deadline| has_come(deadline, now, &mut plan.wake));
    let ending = (judged.err())
        .or_else(|| dialect.outcome(&plan.report))
        .or_else(|| dialect.exhausted(&plan.record, crashes))
        .or_else(|| {
            is_late.then(|| {
                Ending::failed("DeadlineExceeded", "the job outlived activeDeadlineSeconds")
            })
        });
    if let Some(ending) = ending {
        plan.report.tallies.iter_mut().for_each(|(_, tally)| tally.failed += tally.failing);
        // The restart that was one too many does not happen, so a failed pod keeps its logs.
        let report =
            Report { standing: Standing::Over(ending), restarts: stored.count, ..plan.report };
        return Plan { record: stored.clone(), report, ..Plan::default() };
    }

    let roster = Roster::new(dialect, scene.members, &plan.record);
    staff(dialect, scene, &roster, &mut plan);
    plan.report = report(dialect, &roster, &plan.record);
    plan
}

/// Deletes what must go, fills the vacant seats, and ends a restart once they all run.
fn staff<'a>(
    dialect: &'a dyn Dialect,
    scene: &'a Scene<'a>,
    roster: &Roster<'a>,
    plan: &mut Plan<'a>,
) {
    let job = dialect.job();
    let mut progress = plan.record.progress.take().unwrap_or_default();
    let live = || {
        scene
            .members
            .iter()
            .filter(|member| member.presence == Presence::Live)
            .map(|member| &*member.pod)
    };
    let replaced = |pod: &&Pod| {
        plan.record.underway.as_ref().is_some_and(|underway| underway.replaced.contains(pod))
    };
    let going = live().filter(replaced).chain(roster.surplus.iter().map(|member| &*member.pod));
    plan.shrinks = !roster.surplus.is_empty();
    plan.delete = going.map(|pod| (pod, Deletion::Graceful)).collect();

    // A new pod must never meet a process of the run that is being stopped.
    let cleared = !scene
        .members
        .iter()
        .any(|it| it.presence != Presence::Remembered && plan.record.dooms(&it.pod));
    let rested =
        restart_time(&plan.record).is_none_or(|at| has_come(at, scene.now, &mut plan.wake));
    let may_create =
        cleared && rested && (scene.admitted || plan.record.count > 0 || !scene.members.is_empty());
    let (mut up, mut whole, ranks) = (0, cleared, adoption::Ranks::of(roster, &progress));
    for seat in &roster.seats {
        let (settled, phase) = (seat.is_settled(&progress), seat.pod().map(|pod| pod.status.phase));
        if may_create && seat.is_vacant() && seat.leaver.is_none() && !settled {
            let (name, rank) = (job.pod_name(seat.role, seat.index), ranks.for_new_pod(seat));
            plan.create.push(NewPod {
                role: seat.role,
                index: seat.index,
                rank,
                name,
                source: None,
            });
        }
        hot_switch::step(job, seat, plan);
        up += u32::from(settled || phase == Some(Phase::Running));
        whole &= settled || phase.is_some_and(|phase| phase != Phase::Failed);
    }
    if whole && up >= job.group.min_member {
        plan.record.end(true, scene.now);
    }
    for seat in &roster.seats {
        if seat.pod().is_some_and(|pod| !plan.record.predates_restart(pod)) {
            progress.started.insert(&seat.role.name, seat.index);
        }
    }
    plan.table = table_pods(roster, &progress);
    plan.record.progress = Some(progress);
}

fn table_pods<'a>(roster: &Roster<'a>, progress: &Progress) -> TablePods<'a> {
    match roster.seats.iter().map(|seat| Some(&seat.holder?.pod)).collect() {
        Some(pods) => TablePods::All(pods),
        None if roster
            .seats
            .iter()
            .all(|seat| seat.holder.is_some() || seat.is_settled(progress)) =>
        {
            TablePods::Unchanged
        }
        None => TablePods::Incomplete,
    }
}

/// When a job in a crash loop may have its pods again. The first failure is repaired at once.
fn restart_time(record: &Record) -> Option<Timestamp> {
    let current = record.current()?;
    let repeats = record
        .restarts
        .windows(2)
        .rev()
        .take_while(|pair| crashed_soon_after(&pair[0], &pair[1]))
        .count();
    let delay = FIRST_BACK_OFF.saturating_mul(2u32.saturating_pow(repeats.checked_sub(1)? as u32));
    current.began.checked_add(delay.min(LONGEST_BACK_OFF)).ok()
}

fn crashed_soon_after(earlier: &Restart, later: &Restart) -> bool {
    [earlier, later]
        .iter()
        .all(|restart| restart.faults.first().is_some_and(|fault| fault.cause == Cause::PodFailed))
        && earlier
            .ended
            .is_some_and(|ended| ended.duration_until(later.began).unsigned_abs() < HEALTHY_RUN)
}

fn report(dialect: &dyn Dialect, roster: &Roster, record: &Record) -> Report {
    let (job, none) = (dialect.job(), Progress::default());
    let progress = record.progress.as_ref().unwrap_or(&none);
    let mut report = Report {
        min_available: job.group.min_member,
        restarts: record.count,
        retries: progress.retries,
        notes: record.verdict.iter().map(ToString::to_string).collect(),
        ..Report::default()
    };
    let mut seats = roster.seats.iter();
    for role in &job.roles {
        let mut tally = Tally { replicas: role.replicas.into(), ..Tally::default() };
        for seat in seats.by_ref().take(role.replicas.into()) {
            tally.leaving += u32::from(seat.leaver.is_some());
            let failure = || match seat.pod() {
                Some(pod) => Fault::of_failed(pod).to_string(),
                None => format!("pod {} failed", job.pod_name(role, seat.index)),
            };
            match seat.pod().map(|pod| pod.status.phase) {
                _ if progress.succeeded.contains(&role.name, seat.index) => tally.succeeded += 1,
                _ if progress.failed.contains(&role.name, seat.index) => {
                    tally.failed += 1;
                    report.failure.get_or_insert_with(failure);
                }
                Some(Phase::Failed) => {
                    tally.failing += 1;
                    if report.standing == Standing::Active {
                        report.standing = Standing::Restarting(failure());
                    }
                }
                Some(Phase::Running) => tally.running += 1,
                Some(Phase::Pending | Phase::Unknown) => tally.pending += 1,
                _ => {}
            }
        }
        report.tallies.push((role.name.clone(), tally));
    }
    if let Some(restart) = record.current() {
        report.standing = Standing::Restarting(restart.to_string());
    }
    report.notes.extend(unknown_values(&job.meta.labels));
    if job.faults.in_process {
        let by = if job.faults.by_pod { "pod" } else { "job" };
        report.notes.push(format!(
            "In-process recovery is not available: faults are handled by {by} rescheduling"
        ));
    }
    if report.failure.is_some() && job.faults.retry_times > 0 && !job.faults.scheduling.evicts() {
        report.notes.push(
            "fault-retry-times takes effect only with fault-scheduling: force or grace".to_owned(),
        );
    }
    report
}

/// Whether `time` has come. If not, brings `wake` forward to it.
fn has_come(time: Timestamp, now: Timestamp, wake: &mut Option<Timestamp>) -> bool {
    if time > now {
        *wake = Some(wake.map_or(time, |wake| wake.min(time)));
    }
    time <= now
}
