//! AscendJob: its checks, its pods and its rules.

mod check;
mod env;
mod status;

use std::time::Duration;

use serde_json::{Value, json};
use sirdar_api::{
    ascend_job::{
        ALL_WORKERS, AscendJob, DEFAULT_PORT, KIND, MAIN_CONTAINER, PORT_NAME, State, WORKER,
        job_label, pod_label,
    },
    core::{Container, Kind, Meta, Pod, Timestamp},
    group::PodGroupSpec,
    job_summary::{MINDSPORE, PYTORCH},
    rank_table::Format,
    recovery::{FAULT_RETRY_TIMES, Record, Scope},
    report::VENDOR,
};

use crate::{
    draft::Draft,
    job::{
        self, Action, Aftermath, Attachment, Cleaning, Dialect, End, Ending, Event, Invalid, Job,
        Manifest, PodContext, Reaction, Role, resources_of, seconds_after,
    },
    plan::Report,
};

const EXIT_CODE: &str = "ExitCode";
/// From here up, an exit code means that a signal ended the process, which a restart may cure.
const FIRST_RETRYABLE_EXIT: i32 = 128;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Framework {
    PyTorch,
    MindSpore,
    TensorFlow,
}

struct Ascend<'a> {
    manifest: &'a AscendJob,
    job: Job<'a>,
    framework: Framework,
    format: Format,
}

impl Framework {
    fn of(job: &Meta) -> Result<Self, Invalid> {
        match job.labels.get(job_label::FRAMEWORK) {
            Some(PYTORCH) => Ok(Self::PyTorch),
            Some(MINDSPORE) => Ok(Self::MindSpore),
            Some("tensorflow") => Ok(Self::TensorFlow),
            other => Err(Invalid::new(
                "InvalidFramework",
                "metadata.labels.framework",
                format_args!(
                    "is {:?}, but must be pytorch, mindspore or tensorflow",
                    other.unwrap_or_default()
                ),
            )),
        }
    }

    fn leader(self) -> &'static str {
        match self {
            Self::PyTorch => "Master",
            Self::MindSpore => "Scheduler",
            Self::TensorFlow => "Chief",
        }
    }
}

impl Manifest for AscendJob {
    fn kind(&self) -> Kind {
        KIND
    }

    fn meta(&self) -> &Meta {
        &self.metadata
    }

    fn read(&self) -> Result<Box<dyn Dialect + '_>, Invalid> {
        let (meta, run) = (&self.metadata, &self.spec.run_policy);
        let framework = Framework::of(meta)?;
        let roles = check::roles(self, framework)?;
        check::settings(self)?;
        let replicas = roles.iter().map(|role| u32::from(role.replicas)).sum();
        let policy = &run.scheduling_policy;
        let min_member = match policy.min_available {
            Some(least) => job::minimum(
                replicas,
                least,
                self.status.start_time.is_some(),
                "spec.runPolicy.schedulingPolicy.minAvailable",
            )?,
            None => replicas,
        };
        let summed =
            || resources_of(min_member, roles.iter().map(|role| (role, role.replicas.into())));
        let group = PodGroupSpec {
            min_member,
            min_task_member: roles
                .iter()
                .map(|role| (role.name.clone(), role.replicas.into()))
                .collect(),
            min_resources: policy.min_resources.clone().unwrap_or_else(summed),
            queue: policy.queue.clone(),
            priority_class_name: policy.priority_class.clone(),
            ..PodGroupSpec::default()
        };
        let format = Format::of(meta, roles.iter().map(|role| &role.template.spec));
        let job = Job {
            kind: KIND,
            meta,
            faults: job::fault_settings(meta, &roles),
            roles,
            group,
            queue_field: "spec.runPolicy.schedulingPolicy.queue",
            scheduler: &self.spec.scheduler_name,
            restart_limit: run.backoff_limit.and_then(|limit| limit.try_into().ok()),
            started: self.status.start_time,
            lifetime: run.active_deadline_seconds,
            retries_shown: 0,
        };
        Ok(Box::new(Ascend { manifest: self, job, framework, format }))
    }

    fn status(&self, report: &Report, now: Timestamp) -> Option<Value> {
        status::patch(self, report, now)
    }

    fn aftermath(&self) -> Option<Aftermath> {
        let end = self
            .status
            .latest()
            .filter(|last| matches!(last.state, State::Succeeded | State::Failed))?;
        let run = &self.spec.run_policy;
        let leader =
            Framework::of(&self.metadata).ok().map(|framework| framework.leader().to_lowercase());
        Some(Aftermath {
            cleaning: cleaning(&run.clean_pod_policy).unwrap_or(Cleaning::Pending),
            leader_service: leader.map(|leader| format!("{}-{leader}-0", self.metadata.name)),
            expires: seconds_after(
                self.status.completion_time.or(end.last_transition_time),
                run.ttl_seconds_after_finished,
            ),
        })
    }
}

fn cleaning(policy: &str) -> Option<Cleaning> {
    match policy {
        "" | "None" => Some(Cleaning::Pending),
        "Running" => Some(Cleaning::Unfinished),
        "All" => Some(Cleaning::All),
        _ => None,
    }
}

fn main_container<'r>(role: &'r Role) -> Option<&'r Container> {
    role.template.spec.containers.iter().find(|container| container.name == MAIN_CONTAINER)
}

/// The chip resource that the role's main container asks for, and how much of it.
fn chips(role: &Role) -> Option<(String, i64)> {
    let requests = main_container(role)?.resources.effective();
    let found = requests.iter().find(|(name, amount)| *amount > 0 && name.starts_with(VENDOR));
    found.map(|(name, amount)| (name.to_owned(), amount))
}

/// The port that the role's main container has declared for the framework.
fn declared_port(role: &Role) -> Option<u16> {
    let mut ports = main_container(role)?.ports.iter();
    ports.find(|port| port.name.as_deref() == Some(PORT_NAME)).map(|port| port.container_port)
}

/// The labels that pick out the pods of a job.
fn job_labels(job: &Meta) -> impl Iterator<Item = (&'static str, String)> {
    let fixed = [pod_label::OPERATOR, pod_label::GROUP].map(|(key, value)| (key, value.to_owned()));
    pod_label::JOB_NAME.map(|key| (key, job.name.clone())).into_iter().chain(fixed)
}

fn role_labels(job: &Meta, role: &str) -> impl Iterator<Item = (&'static str, String)> {
    job_labels(job).chain(pod_label::REPLICA_TYPE.map(|key| (key, role.to_owned())))
}

impl Ascend<'_> {
    fn leader(&self) -> Option<&Role<'_>> {
        self.job.roles.first().filter(|role| !role.name.eq_ignore_ascii_case(WORKER))
    }

    /// The replica type as the manifest spells it.
    fn title(&self, role: &Role) -> &'static str {
        if role.name.eq_ignore_ascii_case(WORKER) { WORKER } else { self.framework.leader() }
    }

    fn restart_policy(&self, role: &Role) -> &str {
        self.manifest
            .spec
            .replica_specs
            .get(self.title(role))
            .map_or("", |spec| &spec.restart_policy)
    }

    fn seat_labels(&self, role: &Role, index: u16) -> Vec<(&'static str, String)> {
        let index = pod_label::REPLICA_INDEX.map(|key| (key, index.to_string()));
        role_labels(self.job.meta, &role.name).chain(index).collect()
    }
}

impl Dialect for Ascend<'_> {
    fn job(&self) -> &Job<'_> {
        &self.job
    }

    fn seat_of<'p>(&self, pod: &'p Pod) -> Option<(&'p str, u16)> {
        let labels = &pod.metadata.labels;
        Some((
            labels.get(pod_label::REPLICA_TYPE[0])?,
            labels.get(pod_label::REPLICA_INDEX[0])?.parse().ok()?,
        ))
    }

    fn attachments(&self) -> anyhow::Result<Vec<Attachment>> {
        let Some(leader) = self.leader() else { return Ok(Vec::new()) };
        let declared =
            main_container(leader).into_iter().flat_map(|container| &container.ports).map(|port| {
                let name =
                    port.name.clone().unwrap_or_else(|| format!("port-{}", port.container_port));
                json!({"name": name, "port": port.container_port, "protocol": port.protocol})
            });
        let added = declared_port(leader)
            .is_none()
            .then(|| json!({"name": PORT_NAME, "port": DEFAULT_PORT}));
        let mut ports: Vec<_> = declared.collect();
        ports.extend(added.filter(|added| ports.iter().all(|port| port["port"] != added["port"])));
        let labels: Value = self.seat_labels(leader, 0).into_iter().collect();
        let body =
            json!({"metadata": {"labels": labels}, "spec": {"selector": labels, "ports": ports}});
        Ok(vec![Attachment {
            kind: Kind::SERVICE,
            name: self.job.pod_name(leader, 0),
            body,
            refresh: None,
        }])
    }

    fn dress(&self, pod: &mut Draft, role: &Role, index: u16, context: &PodContext) {
        self.seat_labels(role, index).into_iter().for_each(|(key, value)| pod.label(key, value));
        pod.label(pod_label::GENERATION, context.restarts);
        let policy = self.restart_policy(role);
        pod.set_spec(
            "restartPolicy",
            if matches!(policy, "" | EXIT_CODE) { "Never" } else { policy },
        );
        let leads = self.title(role) != WORKER;
        if leads {
            pod.label(pod_label::LEADER.0, pod_label::LEADER.1);
        }
        let Some(mut main) = pod.containers().find(|container| container.is_named(MAIN_CONTAINER))
        else {
            return;
        };
        let mut ports = main_container(role).into_iter().flat_map(|container| &container.ports);
        if leads
            && declared_port(role).is_none()
            && ports.all(|port| port.container_port != DEFAULT_PORT)
        {
            main.push("ports", json!({"name": PORT_NAME, "containerPort": DEFAULT_PORT}));
        }
        env::set(self, &mut main, role, index, context);
    }

    fn react(&self, role: &Role, event: Event) -> Option<Reaction> {
        let Event::PodFailed(pod) = event else { return None };
        let main =
            pod.status.container_statuses.iter().find(|container| container.name == MAIN_CONTAINER);
        let exit = main.and_then(|container| container.state.terminated.as_ref());
        (self.restart_policy(role) == EXIT_CODE
            && exit.is_none_or(|exit| exit.exit_code >= FIRST_RETRYABLE_EXIT))
        .then_some(Reaction { action: Action::Restart(Scope::Pod), after: Duration::ZERO })
    }

    fn exhausted(&self, record: &Record, container_restarts: u32) -> Option<Ending> {
        let (used, limit, setting) = match (self.job.restart_limit, self.job.faults.retry_times) {
            (Some(limit), _) => {
                (record.count.saturating_add(container_restarts), limit, "backoffLimit")
            }
            (None, 0) => return None,
            (None, times) => {
                (record.count.saturating_sub(record.hardware_faults), times, FAULT_RETRY_TIMES)
            }
        };
        (used > limit).then(|| {
            let fault = record.current().and_then(|restart| restart.faults.first());
            let cause = fault.map_or("containers keep failing".to_owned(), ToString::to_string);
            Ending::failed(
                "JobFailed",
                format_args!("{cause}. No restarts are left: {setting} is {limit}"),
            )
        })
    }

    fn outcome(&self, report: &Report) -> Option<Ending> {
        if let Some(failure) = &report.failure {
            return Some(Ending::failed("JobFailed", failure));
        }
        // A leader without chips only coordinates, and may outlive the workers. One with chips is a worker too.
        let only_workers = self.manifest.spec.success_policy == ALL_WORKERS
            && self.leader().is_some_and(|leader| chips(leader).is_none())
            && report.total(|tally| tally.replicas) > 1;
        let mut awaited = report.tallies.iter().skip(only_workers.into());
        (report.total(|tally| tally.succeeded) > 0
            && awaited.all(|(_, tally)| tally.succeeded == tally.replicas))
        .then(|| {
            let message = format!(
                "{} of {} pods succeeded",
                report.total(|it| it.succeeded),
                report.total(|it| it.replicas)
            );
            Ending { end: End::Succeeded, reason: "JobSucceeded", message }
        })
    }
}
