//! One turn of a job that is not over: plans, then writes.

use std::time::Duration;

use futures::future::try_join_all;
use sirdar_api::{
    core::{Key, Timestamp},
    group::{DEFAULT_QUEUE, GroupPhase, PodGroup},
    recovery::{Adoption, JobRecord, Record},
};
use sirdar_cluster::{Deletion, Error, Outcome, Severity, write_all};

use super::{Driver, is_leftover, time_until};
use crate::{
    draft::Draft,
    job::{Dialect, End, Invalid, Job, Manifest, PodContext},
    plan::{Member, NewPod, Plan, Presence, Report, Scene, Standing, plan},
    table::{self, Delivery},
};

/// Pods made in one turn, so that a big job neither starves others nor goes on long after it is deleted.
const PODS_PER_TURN: usize = 1024;
/// A Queue that is applied together with its job may be seen a moment after it.
const WAIT_FOR_QUEUE: Duration = Duration::from_secs(3);
/// A turn takes time for each pod, so a big job rests in proportion while its pods' events pile up.
const REST_PER_POD: Duration = Duration::from_micros(20);

/// Why a turn stopped short.
enum Halt {
    Invalid(Invalid),
    /// The reason for the job's status, and the error.
    Blocked(&'static str, anyhow::Error),
}

impl Halt {
    /// The API server's refusal of something that was made from `field` is the manifest's fault.
    fn of(reason: &'static str, field: &str, error: impl Into<anyhow::Error>) -> Self {
        let error = error.into();
        match error.downcast_ref::<Error>() {
            Some(refusal) if refusal.is_invalid() => {
                Self::Invalid(Invalid::new("InvalidSpecs", field, refusal))
            }
            _ => Self::Blocked(reason, error),
        }
    }
}

impl Driver {
    pub(super) async fn running_turn(
        &self,
        manifest: &dyn Manifest,
        members: &[Member],
    ) -> Outcome {
        let (stored, none) = (self.record(manifest.meta()), Record::default());
        let record = stored.as_ref().map_or(&none, |stored| &stored.record);
        let has_begun = stored.is_some() || !members.is_empty();
        let dialect = match manifest.read() {
            Ok(dialect) => dialect,
            Err(invalid) => {
                return self
                    .halt(manifest, Report::default(), Halt::Invalid(invalid), has_begun)
                    .await;
            }
        };
        let (job, now) = (dialect.job(), Timestamp::now());
        if !has_begun && let Err(invalid) = self.check_queue(job) {
            let grace =
                job.meta.creation_timestamp.and_then(|at| at.checked_add(WAIT_FOR_QUEUE).ok());
            return match grace.filter(|until| *until > now) {
                Some(_) => Ok(Some(WAIT_FOR_QUEUE / 10)),
                None => {
                    self.halt(manifest, Report::default(), Halt::Invalid(invalid), has_begun).await
                }
            };
        }
        let group = self.sync_group(job, has_begun).await;
        let phase = group.as_ref().map_or(GroupPhase::Pending, |group| group.status.phase);
        let scene = Scene {
            members,
            admitted: phase != GroupPhase::Pending,
            gang_is_broken: phase == GroupPhase::Unknown,
            inherited: group.as_ref().map_or(has_begun, |group| {
                !group.metadata.annotations.contains_key(Adoption::NEEDLESS)
            }),
            now,
        };
        let mut plan = plan(&*dialect, &scene, record);
        if matches!(plan.report.standing, Standing::Over(_)) {
            return self.end(manifest, &plan.report).await;
        }
        let group = match group {
            Ok(group) => group,
            Err(error) => {
                return self
                    .halt(
                        manifest,
                        plan.report,
                        Halt::of("SyncPodGroupFailed", "spec", error),
                        has_begun,
                    )
                    .await;
            }
        };
        if has_begun && plan.record != *record {
            self.save_record(job, stored.as_deref(), &plan.record).await?;
        }
        let delivery = self.deliver_table(job, &plan).await?;
        plan.report.notes.extend(delivery.problem.clone());
        if !has_begun && !scene.admitted {
            plan.report.standing = awaiting_admission(&group);
        }
        if let Err(halt) = self.write_pods(&*dialect, &plan).await {
            let has_run =
                plan.record.count > 0 || members.iter().any(|member| member.pod.node().is_some());
            return self.halt(manifest, plan.report, halt, has_run).await;
        }
        let staying = members
            .iter()
            .filter(|it| it.presence == Presence::Live && !plan.record.dooms(&it.pod));
        self.tables
            .refresh_mounts(&delivery, &staying.map(|it| &*it.pod).collect::<Vec<_>>())
            .await?;
        self.write_status(manifest, manifest.status(&plan.report, now)).await?;
        let rest = REST_PER_POD * members.len() as u32;
        if plan.create.is_empty() && plan.delete.is_empty() && rest >= Duration::from_millis(2) {
            tokio::time::sleep(rest).await;
        }
        Ok(plan
            .wake
            .map(time_until)
            .into_iter()
            .chain(delivery.retry.then_some(table::RETRY))
            .min())
    }

    fn check_queue(&self, job: &Job) -> Result<(), Invalid> {
        match job.group.queue.as_str() {
            "" | DEFAULT_QUEUE => Ok(()),
            name if self.queues.get(&Key::cluster_wide(name)).is_some() => Ok(()),
            name => Err(Invalid::new(
                "InvalidQueue",
                job.queue_field,
                format_args!("there is no Queue {name:?}"),
            )),
        }
    }

    /// Stores the record, and announces a restart that is new in it.
    async fn save_record(
        &self,
        job: &Job<'_>,
        stored: Option<&JobRecord>,
        record: &Record,
    ) -> anyhow::Result<()> {
        let saved = self
            .records
            .save(&job.meta.namespace, &job.meta.as_controller(job.kind), stored, record)
            .await;
        match (&saved, record.current()) {
            (Err(error), _) if error.code() == Some(403) => {
                self.warn(job, "RecordFailed", &error.to_string()).await
            }
            (Ok(()), Some(restart))
                if record.count > stored.map_or(0, |stored| stored.record.count) =>
            {
                self.warn(job, "JobRestarting", &restart.to_string()).await;
            }
            _ => {}
        }
        Ok(saved?)
    }

    async fn deliver_table(&self, job: &Job<'_>, plan: &Plan<'_>) -> anyhow::Result<Delivery> {
        let templates: Vec<_> = job.roles.iter().map(|role| &role.template.spec).collect();
        self.deliver(job.kind, job.meta, &templates, &plan.table).await
    }

    async fn write_pods(&self, dialect: &dyn Dialect, plan: &Plan<'_>) -> Result<(), Halt> {
        let deletions = write_all(plan.delete.iter().map(|(pod, how)| self.pods.delete(pod, *how)));
        let marks = write_all(
            plan.annotate
                .iter()
                .map(|(pod, marks)| crate::annotate(&self.pods, pod, marks.clone())),
        );
        tokio::try_join!(deletions, marks)
            .map_err(|error| Halt::Blocked("PodUpdateFailed", error.into()))?;
        if plan.create.is_empty() && !plan.shrinks {
            return Ok(());
        }
        let job = dialect.job();
        let mut context = PodContext {
            restarts: plan.report.restarts,
            retries: plan.report.retries,
            ..PodContext::default()
        };
        self.attach(dialect, &mut context)
            .await
            .map_err(|error| Halt::of("SyncServiceFailed", "spec", error))?;
        let wanted = self.clear_names(job, &plan.create).await?;
        let roles = wanted.chunk_by(|a, b| a.role.name == b.role.name);
        try_join_all(roles.map(|pods| self.create_pods(dialect, pods, &context))).await.map(drop)
    }

    /// The pods whose names are free. What an earlier job of this name left behind is deleted, not waited for.
    async fn clear_names<'p>(
        &self,
        job: &Job<'_>,
        wanted: &'p [NewPod<'p>],
    ) -> Result<Vec<&'p NewPod<'p>>, Halt> {
        let (mut free, mut leftovers) = (Vec::new(), Vec::new());
        for new in wanted.iter().take(PODS_PER_TURN) {
            match self.pods.get(&Key::new(&job.meta.namespace, &new.name)) {
                None => free.push(new),
                Some(pod) if self.pods.is_leaving(&pod) => {}
                Some(pod) if is_leftover(&pod.metadata, job.kind, job.meta) => leftovers.push(pod),
                Some(pod)
                    if pod.metadata.controller().is_some_and(|owner| owner.uid == job.meta.uid) => {
                }
                Some(_) => {
                    let taken = anyhow::anyhow!(
                        "pod {} exists and is not this job's: delete it, or rename the job",
                        new.name
                    );
                    return Err(Halt::Blocked("PodCreateFailed", taken));
                }
            }
        }
        let deletions =
            write_all(leftovers.iter().map(|pod| self.pods.delete(pod, Deletion::Graceful)));
        deletions.await.map_err(|error| Halt::Blocked("PodCreateFailed", error.into()))?;
        Ok(free)
    }

    /// Creates pods of one role, and stops at the first refusal.
    async fn create_pods(
        &self,
        dialect: &dyn Dialect,
        pods: &[&NewPod<'_>],
        context: &PodContext,
    ) -> Result<(), Halt> {
        let (job, Some(role)) = (dialect.job(), pods.first().map(|first| first.role)) else {
            return Ok(());
        };
        let draft = Draft::of_role(job, role);
        let create = async |new: &NewPod<'_>| {
            let pod = draft.for_seat(dialect, new, context);
            self.pods.create_strictly(&job.meta.namespace, &pod).await?;
            Ok(self.pods_created.inc())
        };
        write_all(pods.iter().map(|new| create(new))).await.map_err(|error: Error| {
            Halt::of("PodCreateFailed", &format!("{}.template", role.field), error)
        })
    }

    /// An invalid job fails, unless it runs already: a bad edit must not cost the work that is under way.
    async fn halt(
        &self,
        job: &dyn Manifest,
        mut report: Report,
        halt: Halt,
        has_begun: bool,
    ) -> Outcome {
        let warn = async |reason, message: &str| {
            self.cluster.event(job.kind(), job.meta(), Severity::Warning, reason, message).await;
        };
        match halt {
            Halt::Invalid(invalid) if has_begun => {
                warn(
                    Invalid::REASON,
                    &format!(
                        "{invalid}. The job's pods are left as they are until this is corrected"
                    ),
                )
                .await;
                Ok(None)
            }
            Halt::Invalid(invalid) => self.end(job, &Report::over(invalid.into())).await,
            Halt::Blocked(_, error)
                if error
                    .downcast_ref()
                    .is_some_and(|it: &Error| it.is_transient() || it.is_conflict()) =>
            {
                Err(error)
            }
            Halt::Blocked(reason, error) => {
                let message = format!("{error:#}");
                warn(reason, &message).await;
                match report.standing {
                    Standing::Active if report.total(|tally| tally.running) == 0 => {
                        report.standing = Standing::Blocked { reason, message };
                    }
                    _ => report.notes.push(message),
                }
                self.write_status(job, job.status(&report, Timestamp::now())).await?;
                Err(error)
            }
        }
    }

    /// The status is the one record that a job is over, so nothing is cleaned up before it is written.
    async fn end(&self, job: &dyn Manifest, report: &Report) -> Outcome {
        self.write_status(job, job.status(report, Timestamp::now())).await?;
        if let Standing::Over(ending) = &report.standing {
            let severity =
                if ending.end == End::Succeeded { Severity::Normal } else { Severity::Warning };
            self.cluster
                .event(
                    job.kind(),
                    job.meta(),
                    severity,
                    ending.reason,
                    &report.with_notes(&ending.message),
                )
                .await;
            self.jobs_ended.get_or_create(&[("end", format!("{:?}", ending.end))]).inc();
        }
        Ok(None)
    }

    async fn warn(&self, job: &Job<'_>, reason: &str, message: &str) {
        self.cluster.event(job.kind, job.meta, Severity::Warning, reason, message).await;
    }
}

fn awaiting_admission(group: &PodGroup) -> Standing {
    match group.unschedulable() {
        Some(why) => Standing::Blocked { reason: "PodGroupPending", message: why.message.clone() },
        None => Standing::Blocked {
            reason: "PodGroupNotInitialized",
            message: format!("the scheduler has yet to admit the job to queue {}", group.queue()),
        },
    }
}
