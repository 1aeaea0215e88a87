//! Volcano's Job. Its admission webhook is absent, so defaults and checks happen here.

mod plugins;
mod policy;
mod status;

use plugins::Plugins;
use policy::Policies;
use serde_json::{Value, json};
use sirdar_api::{
    core::{Kind, Meta, Pod, Timestamp},
    group::{self, DEFAULT_QUEUE, PodGroupSpec, TASK_SPEC, steering::PREEMPTABLE},
    rank_table::needs_chips,
    recovery::Record,
    volcano_job::{
        JOB_NAME, JOB_NAMESPACE, JOB_VERSION, JobPhase, KIND, QUEUE_NAME, RETRY_COUNT, Spec,
        TASK_INDEX, TEMPLATE, Task, VolcanoJob,
    },
};

use crate::{
    draft::Draft,
    job::{
        self, Aftermath, Attachment, Cleaning, Dialect, End, Ending, Event, Invalid, Job,
        MOST_REPLICAS, Manifest, PodContext, Reaction, Role, resources_of, seconds_after,
    },
    plan::Report,
};

const DEFAULT_MAX_RETRY: i64 = 3;

struct Volcano<'a> {
    spec: &'a Spec,
    job: Job<'a>,
    /// One for each of the job's roles.
    tasks: Vec<TaskRules>,
    policies: Policies,
    plugins: Plugins<'a>,
}

struct TaskRules {
    min_available: u32,
    /// The container restarts at which the task counts as failed.
    max_retry: Option<u32>,
    policies: Policies,
}

fn invalid(field: impl std::fmt::Display, problem: impl std::fmt::Display) -> Invalid {
    Invalid::new("InvalidSpecs", field, problem)
}

fn unsupported(field: impl std::fmt::Display, instead: impl std::fmt::Display) -> Invalid {
    Invalid::new("Unsupported", field, format_args!("Sirdar does not support this; {instead}"))
}

impl Manifest for VolcanoJob {
    fn kind(&self) -> Kind {
        KIND
    }

    fn meta(&self) -> &Meta {
        &self.metadata
    }

    fn read(&self) -> Result<Box<dyn Dialect + '_>, Invalid> {
        let (meta, spec) = (&self.metadata, &self.spec);
        check_settings(spec)?;
        let read = spec.tasks.iter().enumerate().map(|(position, task)| read_task(position, task));
        let (mut roles, tasks): (Vec<_>, Vec<_>) = read.collect::<Result<_, _>>()?;
        let replicas = number_ranks(&mut roles)?;
        let has_started = self.status.state.phase.is_some();
        let min_member =
            match job::minimum(replicas, spec.min_available, has_started, "spec.minAvailable")? {
                0 => tasks.iter().map(|task| task.min_available).sum(),
                given => given,
            };
        let least = roles.iter().zip(&tasks).map(|(role, task)| (role, task.min_available));
        let rest = least.clone().map(|(role, least)| (role, u32::from(role.replicas) - least));
        let group = PodGroupSpec {
            min_member,
            min_task_member: least
                .clone()
                .map(|(role, least)| (role.name.clone(), least))
                .collect(),
            min_resources: resources_of(min_member, least.chain(rest)),
            queue: if spec.queue.is_empty() { DEFAULT_QUEUE } else { &spec.queue }.to_owned(),
            priority_class_name: spec.priority_class_name.clone(),
            ..PodGroupSpec::default()
        };
        let faults = job::fault_settings(meta, &roles);
        let (queue_field, scheduler) = ("spec.queue", spec.scheduler_name.as_str());
        let job = Job {
            kind: KIND,
            meta,
            roles,
            group,
            queue_field,
            scheduler,
            faults,
            restart_limit: None,
            started: None,
            lifetime: None,
            retries_shown: self.status.retry_count,
        };
        let (policies, plugins) =
            (Policies::read("spec", &spec.policies)?, Plugins::read(&spec.plugins)?);
        Ok(Box::new(Volcano { spec, job, tasks, policies, plugins }))
    }

    fn status(&self, report: &Report, now: Timestamp) -> Option<Value> {
        status::patch(self, report, now)
    }

    fn aftermath(&self) -> Option<Aftermath> {
        let state = &self.status.state;
        let expires = match state.phase? {
            JobPhase::Pending | JobPhase::Running | JobPhase::Restarting => return None,
            JobPhase::Completing
            | JobPhase::Aborting
            | JobPhase::Terminating
            | JobPhase::Aborted => None,
            JobPhase::Completed | JobPhase::Failed | JobPhase::Terminated => {
                seconds_after(state.last_transition_time, self.spec.ttl_seconds_after_finished)
            }
        };
        Some(Aftermath { cleaning: Cleaning::Unfinished, leader_service: None, expires })
    }

    fn wind_down(&self, remaining: &[&Pod], now: Timestamp) -> Option<Value> {
        status::wind_down(self, remaining, now)
    }
}

fn check_settings(spec: &Spec) -> Result<(), Invalid> {
    if spec.tasks.is_empty() {
        return Err(invalid("spec.tasks", "needs a task"));
    }
    if spec.network_topology.is_some() {
        return Err(unsupported(
            "spec.networkTopology",
            "use annotation sp-block or huawei.com/affinity-config",
        ));
    }
    if spec.min_success.is_some_and(|pods| pods < 1) {
        return Err(invalid("spec.minSuccess", "must be at least 1"));
    }
    Invalid::unless_within(u32::MAX, spec.max_retry, "spec.maxRetry")?;
    match spec
        .volumes
        .iter()
        .position(|it| it.volume_claim_name.is_empty() && it.volume_claim.is_none())
    {
        Some(n) => Err(invalid(
            format_args!("spec.volumes[{n}]"),
            "needs either volumeClaimName or volumeClaim",
        )),
        None => Ok(()),
    }
}

fn read_task(position: usize, task: &Task) -> Result<(Role<'_>, TaskRules), Invalid> {
    let field = format!("spec.tasks[{position}]");
    let refused = [
        ("dependsOn", task.depends_on.is_some(), "have an init container wait for the other task"),
        ("partitionPolicy", task.partition_policy.is_some(), "use annotation sp-block"),
        (
            "topologyPolicy",
            !["", "none"].contains(&task.topology_policy.as_str()),
            "use the kubelet's topology manager",
        ),
    ];
    if let Some((name, _, instead)) = refused.into_iter().find(|(_, used, _)| *used) {
        return Err(unsupported(format_args!("{field}.{name}"), instead));
    }
    let name = if task.name.is_empty() { format!("default{position}") } else { task.name.clone() };
    let role = Role::read(name, field, task.replicas, &task.template)?;
    let (field, least) = (&role.field, task.min_available.unwrap_or(task.replicas));
    let rules = TaskRules {
        min_available: Invalid::unless_within(
            role.replicas.into(),
            least,
            format_args!("{field}.minAvailable"),
        )?,
        max_retry: retry_limit(task.max_retry),
        policies: Policies::read(field, &task.policies)?,
    };
    Ok((role, rules))
}

/// Zero stands for the default, and a negative number for no limit.
fn retry_limit(max_retry: i64) -> Option<u32> {
    if max_retry == 0 { DEFAULT_MAX_RETRY } else { max_retry }.try_into().ok()
}

/// Ranks run through the tasks with chips, in order, and then through the others. Returns the number of pods.
fn number_ranks(roles: &mut [Role]) -> Result<u32, Invalid> {
    let mut names = std::collections::BTreeSet::new();
    if let Some(repeat) = roles.iter().find(|role| !names.insert(&role.name)) {
        return Err(invalid(format_args!("{}.name", repeat.field), "is the name of another task"));
    }
    let mut order: Vec<_> = roles.iter_mut().collect();
    order.sort_by_key(|role| !needs_chips(&role.template.spec));
    let mut next = 0;
    for role in order {
        role.first_rank = next;
        next += u32::from(role.replicas);
    }
    if next > 2 * u32::from(MOST_REPLICAS) {
        return Err(invalid(
            "spec.tasks",
            format_args!("has {next} pods, and the limit is {}", 2 * MOST_REPLICAS),
        ));
    }
    Ok(next)
}

impl Volcano<'_> {
    /// The job's claims, with the specs of those that are made for it.
    fn claims(&self) -> impl Iterator<Item = (String, &str, Option<&Value>)> {
        self.spec.volumes.iter().enumerate().map(|(position, volume)| {
            // Volcano leaves the spec in place when it writes down the name of the claim that it made.
            let made = volume.volume_claim.as_ref().filter(|_| volume.volume_claim_name.is_empty());
            let name = made.map_or(volume.volume_claim_name.clone(), |_| {
                format!("{}-pvc-{position}", self.job.meta.name)
            });
            (name, volume.mount_path.as_str(), made)
        })
    }
}

impl Dialect for Volcano<'_> {
    fn job(&self) -> &Job<'_> {
        &self.job
    }

    fn seat_of<'p>(&self, pod: &'p Pod) -> Option<(&'p str, u16)> {
        // Pods from old releases of Volcano have their index only in their names.
        let index =
            pod.metadata.labels.get(TASK_INDEX).or_else(|| pod.metadata.name.rsplit('-').next())?;
        Some((group::role(&pod.metadata), index.parse().ok()?))
    }

    fn attachments(&self) -> anyhow::Result<Vec<Attachment>> {
        let claims = self.claims().filter_map(|(name, _, spec)| {
            Some(Attachment {
                kind: Kind::PERSISTENT_VOLUME_CLAIM,
                name,
                body: json!({"spec": spec?}),
                refresh: None,
            })
        });
        Ok(claims.chain(self.plugins.attachments(&self.job)?).collect())
    }

    fn dress(&self, pod: &mut Draft, role: &Role, index: u16, context: &PodContext) {
        let meta = self.job.meta;
        for (key, value) in [
            (JOB_NAME, &meta.name),
            (QUEUE_NAME, &self.job.group.queue),
            (TASK_INDEX, &index.to_string()),
        ] {
            pod.label(key, value);
            pod.annotate(key, value);
        }
        pod.label(TASK_SPEC, &role.name);
        pod.label(JOB_NAMESPACE, &meta.namespace);
        pod.annotate(JOB_VERSION, context.restarts);
        pod.annotate(RETRY_COUNT, context.retries);
        pod.annotate(TEMPLATE, format_args!("{}-{}", meta.name, role.name));
        if let Some(preemptable) = group::steering::value(meta, PREEMPTABLE) {
            pod.annotate(PREEMPTABLE, preemptable);
        }
        pod.default_spec("priorityClassName", &self.spec.priority_class_name);
        if role.template.spec.host_network {
            pod.default_spec("dnsPolicy", "ClusterFirstWithHostNet");
        }
        for (position, (claim, path, _)) in self.claims().enumerate() {
            let name = format!("job-volume-{position}");
            pod.add_volume(json!({"name": name, "persistentVolumeClaim": {"claimName": claim}}));
            pod.containers().for_each(|mut it| {
                it.push("volumeMounts", json!({"name": name, "mountPath": path}))
            });
        }
        self.plugins.dress(pod, &self.job, role, index);
    }

    fn react(&self, role: &Role, event: Event) -> Option<Reaction> {
        let (_, task) =
            self.job.roles.iter().zip(&self.tasks).find(|(other, _)| other.name == role.name)?;
        match event {
            Event::ContainersRestarted(times)
                if task.max_retry.is_none_or(|limit| times < limit) =>
            {
                None
            }
            _ => task.policies.react(event).or_else(|| self.policies.react(event)),
        }
    }

    /// As in Volcano, the retry that reaches `maxRetry` fails the job.
    fn exhausted(&self, record: &Record, _: u32) -> Option<Ending> {
        let (retries, limit) =
            (record.progress.as_ref()?.retries, retry_limit(self.spec.max_retry)?);
        let fault = record.current()?.faults.first()?;
        (retries >= limit).then(|| {
            Ending::failed(
                "JobFailed",
                format_args!("{fault}. No retries are left: maxRetry is {limit}"),
            )
        })
    }

    fn outcome(&self, report: &Report) -> Option<Ending> {
        let (succeeded, pods) =
            (report.total(|tally| tally.succeeded), report.total(|tally| tally.replicas));
        let message = format!("{succeeded} of {pods} pods succeeded");
        let has_min_success = self.spec.min_success.map(|least| i64::from(succeeded) >= least);
        let all_ended = pods > 0 && succeeded + report.total(|tally| tally.failed) == pods;
        let tasks_count =
            self.job.group.min_member >= self.tasks.iter().map(|task| task.min_available).sum();
        let mut tasks = report.tallies.iter().zip(&self.tasks);
        let has_minimum = succeeded >= self.job.group.min_member
            && (!tasks_count
                || tasks.all(|((_, tally), task)| tally.succeeded >= task.min_available));
        if has_min_success.unwrap_or(all_ended && has_minimum) {
            return Some(Ending { end: End::Succeeded, reason: "JobCompleted", message });
        }
        let failure = report.failure.as_deref().unwrap_or("too few pods succeeded");
        all_ended.then(|| Ending::failed("JobFailed", format_args!("{failure}; {message}")))
    }
}
