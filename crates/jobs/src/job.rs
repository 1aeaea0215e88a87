//! What AscendJobs and Volcano Jobs have in common, and the trait behind which they differ.

use std::{fmt, time::Duration};

use serde_json::{Value, json};
use sirdar_api::{
    ascend_job::RawTemplate,
    core::{Kind, Meta, Pod, PodTemplate, Resources, Timestamp},
    group::{PodGroup, PodGroupSpec},
    recovery::{Record, Scope, Settings},
};

use crate::{draft::Draft, plan::Report};

/// The most pods in one role of a job.
pub const MOST_REPLICAS: u16 = 20_000;

/// A job as it is stored, valid or not.
pub trait Manifest: Send + Sync {
    fn kind(&self) -> Kind;

    fn meta(&self) -> &Meta;

    /// Checks the job and fills in its defaults.
    fn read(&self) -> Result<Box<dyn Dialect + '_>, Invalid>;

    /// The patch that makes the status say what `report` says; `None` if it does already.
    fn status(&self, report: &Report, now: Timestamp) -> Option<Value>;

    /// What is left to do, if the status says that the job is over.
    fn aftermath(&self) -> Option<Aftermath>;

    /// The patch that brings the status of a job that is over up to date with the pods that remain.
    fn wind_down(&self, _remaining: &[&Pod], _now: Timestamp) -> Option<Value> {
        None
    }
}

/// A valid job, and the rules of its kind.
pub trait Dialect: Send + Sync {
    fn job(&self) -> &Job<'_>;

    /// The name of the pod's role, and its index there.
    fn seat_of<'p>(&self, pod: &'p Pod) -> Option<(&'p str, u16)>;

    /// The objects that must exist before any pod does.
    fn attachments(&self) -> anyhow::Result<Vec<Attachment>>;

    /// Adds this kind's labels, variables and volumes to a new pod.
    fn dress(&self, pod: &mut Draft, role: &Role, index: u16, context: &PodContext);

    /// What the job wants done about an event; by default nothing.
    fn react(&self, role: &Role, event: Event) -> Option<Reaction>;

    /// Whether the job has restarted more often than it allows.
    fn exhausted(&self, record: &Record, container_restarts: u32) -> Option<Ending>;

    /// Whether the job is over, going by its pods.
    fn outcome(&self, report: &Report) -> Option<Ending>;
}

pub struct Job<'a> {
    pub kind: Kind,
    pub meta: &'a Meta,
    /// In order of rank.
    pub roles: Vec<Role<'a>>,
    pub group: PodGroupSpec,
    /// The path of the field that names the queue.
    pub queue_field: &'static str,
    pub scheduler: &'a str,
    pub faults: Settings,
    pub restart_limit: Option<u32>,
    /// When its status says that it began, and the seconds that it may last.
    pub started: Option<Timestamp>,
    pub lifetime: Option<i64>,
    /// The restarts by policy that its status shows.
    pub retries_shown: u32,
}

/// Pods made from one template: a replica type or a task.
pub struct Role<'a> {
    /// As it appears in the names of pods.
    pub name: String,
    /// The path of the role in the job's manifest.
    pub field: String,
    pub replicas: u16,
    /// The rank of the pod with index 0.
    pub first_rank: u32,
    pub template: PodTemplate,
    pub raw: &'a RawTemplate,
}

/// An object that a job's pods rely on.
pub struct Attachment {
    pub kind: Kind,
    pub name: String,
    /// The manifest, but for its kind, name and owner.
    pub body: Value,
    /// The patch that keeps an existing one current.
    pub refresh: Option<Value>,
}

/// What new pods are told, beyond the job's own manifest.
#[derive(Debug, Default)]
pub struct PodContext {
    /// The address of the job's Service, and that of the tracker's.
    pub service_ip: Option<String>,
    pub tracker_ip: Option<String>,
    pub restarts: u32,
    pub retries: u32,
}

#[derive(Clone, Copy, Debug)]
pub enum Event<'a> {
    PodFailed(&'a Pod),
    PodEvicted,
    PodPending,
    /// The pod's containers have been restarted this often.
    ContainersRestarted(u32),
    RoleCompleted,
    /// Some pods run, and the rest of the gang cannot be placed.
    GangBroken,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reaction {
    pub action: Action,
    /// How long the event must last first.
    pub after: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Restart(Scope),
    End(End),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum End {
    Succeeded,
    Failed,
    Aborted,
    Terminated,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Ending {
    pub end: End,
    pub reason: &'static str,
    pub message: String,
}

pub struct Aftermath {
    pub cleaning: Cleaning,
    /// An attachment that goes when the pod of the same name does.
    pub leader_service: Option<String>,
    /// When the job itself is deleted.
    pub expires: Option<Timestamp>,
}

/// Which pods are deleted when a job is over.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cleaning {
    Pending,
    Unfinished,
    All,
}

/// Why a job cannot run.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{code}: {field}: {problem}")]
pub struct Invalid {
    pub code: &'static str,
    pub field: String,
    pub problem: String,
}

impl Invalid {
    pub const REASON: &str = "JobValidFailed";

    pub fn new(code: &'static str, field: impl fmt::Display, problem: impl fmt::Display) -> Self {
        Self { code, field: field.to_string(), problem: problem.to_string() }
    }

    /// A number that must lie from 0 to `most`.
    pub fn unless_within(most: u32, value: i64, field: impl fmt::Display) -> Result<u32, Self> {
        let within = u32::try_from(value).ok().filter(|value| *value <= most);
        within.ok_or_else(|| {
            Self::new(
                "InvalidSpecs",
                field,
                format_args!("is {value}, but must be from 0 to {most}"),
            )
        })
    }
}

/// What a job says about faults: in its own labels, or else in those of its pods.
pub fn fault_settings(job: &Meta, roles: &[Role]) -> Settings {
    let of_pods = |key: &str| roles.iter().find_map(|role| role.template.metadata.labels.get(key));
    Settings::read(
        |key| job.labels.get(key).or_else(|| of_pods(key)),
        |key| job.annotations.get(key),
    )
}

/// A job's stated minimum of pods. One that was scaled down below it while it ran needs all that it has left.
pub fn minimum(replicas: u32, stated: i64, has_started: bool, field: &str) -> Result<u32, Invalid> {
    let stated = if has_started { stated.min(replicas.into()) } else { stated };
    Invalid::unless_within(replicas, stated, field)
}

impl From<Invalid> for Ending {
    fn from(invalid: Invalid) -> Self {
        Self { end: End::Failed, reason: Invalid::REASON, message: invalid.to_string() }
    }
}

impl Ending {
    pub fn failed(reason: &'static str, message: impl fmt::Display) -> Self {
        Self { end: End::Failed, reason, message: message.to_string() }
    }
}

impl Job<'_> {
    pub fn group_name(&self) -> String {
        PodGroup::key_for_job(self.meta).name
    }

    pub fn pod_name(&self, role: &Role, index: u16) -> String {
        format!("{}-{}-{index}", self.meta.name, role.name)
    }
}

impl<'a> Role<'a> {
    pub fn read(
        name: String,
        field: String,
        replicas: i64,
        raw: &'a RawTemplate,
    ) -> Result<Self, Invalid> {
        const CODE: &str = "InvalidReplicaSpec";
        let replicas = Invalid::unless_within(
            MOST_REPLICAS.into(),
            replicas,
            format_args!("{field}.replicas"),
        )
        .map_err(|invalid| Invalid { code: CODE, ..invalid })? as u16;
        let template = raw
            .parse()
            .map_err(|problem| Invalid::new(CODE, format_args!("{field}.template"), problem))?;
        if template.spec.containers.is_empty() {
            return Err(Invalid::new(
                CODE,
                format_args!("{field}.template.spec.containers"),
                "needs a container",
            ));
        }
        Ok(Self { name, field, replicas, first_rank: 0, template, raw })
    }

    pub fn rank(&self, index: u16) -> u32 {
        self.first_rank + u32::from(index)
    }
}

/// What `members` pods request, taking up to the given number from each role in turn.
pub fn resources_of<'a>(
    members: u32,
    roles: impl IntoIterator<Item = (&'a Role<'a>, u32)>,
) -> Resources {
    let (mut total, mut left) = (Resources::default(), members);
    for (role, most) in roles {
        let taken = most.min(left);
        if taken > 0 {
            total.add(&role.template.spec.requests(), taken.into());
        }
        left -= taken;
    }
    total
}

/// `None` if either is missing, or if the sum lies beyond the calendar and so never comes.
pub fn seconds_after(time: Option<Timestamp>, seconds: Option<i64>) -> Option<Timestamp> {
    time?.checked_add(Duration::from_secs(seconds?.try_into().ok()?)).ok()
}

/// The merge patch that turns the status `old` into `new`, unless the job has changed; `None` if they are equal.
pub fn status_patch<S: serde::Serialize + PartialEq>(
    job: &Meta,
    old: &S,
    new: &S,
) -> Option<Value> {
    (old != new).then(|| {
        json!({"metadata": {"resourceVersion": job.resource_version}, "status": merge_patch(&json!(old), json!(new))})
    })
}

/// `new`, with a `null` for each member that only `old` has.
pub fn merge_patch(old: &Value, mut new: Value) -> Value {
    if let (Value::Object(old), Value::Object(new)) = (old, &mut new) {
        for (key, was) in old {
            let member = new.entry(key).or_insert(Value::Null);
            *member = merge_patch(was, member.take());
        }
    }
    new
}
