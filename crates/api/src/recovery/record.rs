//! The durable record of a job's restarts.
//!
//! It lives in a ConfigMap that the job owns. Recovery and the job controller both write it, each on condition that
//! it has not changed, and always before they delete a pod. So a restart is counted once, whoever dies when.

use std::{collections::BTreeSet, fmt, time::Duration};

use serde::{Deserialize, Deserializer, Serialize, de::Error};
use serde_json::{Value, json};

use super::{Cause, Fault, Progress, Restart, Scope};
use crate::core::{Key, Kind, Meta, Owner, Pod, Strings, Timestamp};

const DATA_KEY: &str = "record.json";
const FORMAT: u32 = 1;
const KEPT_RESTARTS: usize = 20;
const KEPT_FAULTS: usize = 8;

/// The ConfigMap around a [`Record`]. Watch those that have [`Self::LABEL`], and find a job's by [`Self::key`].
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct JobRecord {
    pub metadata: Meta,
    #[serde(rename = "data", deserialize_with = "record")]
    pub record: Record,
}

crate::object!(JobRecord, Kind::CONFIG_MAP);

fn record<'de, D: Deserializer<'de>>(input: D) -> Result<Record, D::Error> {
    let data = Strings::deserialize(input)?;
    let text = data.get(DATA_KEY).ok_or_else(|| D::Error::missing_field(DATA_KEY))?;
    match serde_json::from_str::<Record>(text).map_err(D::Error::custom)? {
        record if record.format == FORMAT => Ok(record),
        record => Err(D::Error::custom(format!(
            "format {} needs another release of Sirdar",
            record.format
        ))),
    }
}

impl JobRecord {
    pub const LABEL: &str = "sirdar/job-record";

    /// Where the record is of the job whose pods have this controller.
    pub fn key(namespace: &str, job_uid: &str) -> Key {
        Key::new(namespace, format!("sirdar-job-{job_uid}"))
    }

    /// The ConfigMap to create or, given the `stored` one, to replace it with unless that has changed since.
    pub fn manifest(namespace: &str, job: &Owner, stored: Option<&Self>, record: &Record) -> Value {
        json!({
            "apiVersion": "v1",
            "kind": Kind::CONFIG_MAP.kind,
            "metadata": {
                "name": Self::key(namespace, &job.uid).name,
                "resourceVersion": stored.map(|stored| stored.metadata.resource_version),
                "labels": {Self::LABEL: "true"},
                "ownerReferences": [Owner { block_owner_deletion: false, ..job.clone() }],
            },
            "data": {DATA_KEY: json!(record).to_string()},
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Record {
    format: u32,
    /// All restarts so far. Hot switches are not restarts.
    pub count: u32,
    /// Those of them that hardware caused.
    pub hardware_faults: u32,
    /// Those of them that a pod caused by failing on healthy hardware.
    pub pod_failures: u32,
    /// The time that the restarts which have ended took.
    lost_ms: u64,
    /// The latest restarts and hot switches, oldest first.
    pub restarts: Vec<Restart>,
    pub underway: Option<Underway>,
    /// Why recovery is leaving a faulty pod where it is.
    pub verdict: Option<Verdict>,
    /// Present if Sirdar's job controller runs the job, and so says when a restart is over.
    pub progress: Option<Progress>,
}

/// The pods of the restart that is not over yet. A pod in none of the sets is a replacement.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Underway {
    /// Recovery deletes these.
    pub evicted: PodSet,
    /// The job controller deletes these.
    pub replaced: PodSet,
    /// These were there when it began, and stay.
    pub spared: PodSet,
    /// When evicted pods lose what is left of their grace period.
    pub force_at: Option<Timestamp>,
    /// The super-pod blocks that had a faulty pod.
    pub blocks: BTreeSet<String>,
    /// Whether the training processes are asked to save a checkpoint and exit.
    pub checkpoint: bool,
}

/// Who deletes a pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Actor {
    Recovery,
    Controller,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Verdict {
    /// The job has no restarts left for its failed pod.
    GaveUp(String),
    /// The circuit breaker is open.
    Held(String),
}

/// Pods, by the last 48 random bits of their UIDs, so that the largest job's fit a ConfigMap.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PodSet(BTreeSet<String>);

impl PodSet {
    pub fn contains(&self, pod: &Pod) -> bool {
        self.0.contains(Self::tail(pod))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn tail(pod: &Pod) -> &str {
        let uid = &pod.metadata.uid;
        uid.get(uid.len().saturating_sub(12)..).unwrap_or(uid)
    }
}

impl Default for Record {
    fn default() -> Self {
        Self {
            format: FORMAT,
            count: 0,
            hardware_faults: 0,
            pod_failures: 0,
            lost_ms: 0,
            restarts: Vec::new(),
            underway: None,
            verdict: None,
            progress: None,
        }
    }
}

impl Record {
    /// The time lost to all restarts, the one under way included.
    pub fn time_lost(&self, now: Timestamp) -> Duration {
        Duration::from_millis(self.lost_ms)
            + self.current().map_or(Duration::ZERO, |restart| restart.time_lost(now))
    }

    /// The restart under way.
    pub fn current(&self) -> Option<&Restart> {
        self.restarts.iter().rfind(|restart| restart.ended.is_none())
    }

    /// Whether the restart under way deletes this pod.
    pub fn dooms(&self, pod: &Pod) -> bool {
        self.underway
            .as_ref()
            .is_some_and(|pods| pods.evicted.contains(pod) || pods.replaced.contains(pod))
    }

    /// Whether this pod is older than the restart under way, so that its trouble is part of the same incident.
    pub fn predates_restart(&self, pod: &Pod) -> bool {
        self.dooms(pod) || self.underway.as_ref().is_some_and(|pods| pods.spared.contains(pod))
    }

    /// Counts a new restart among `pods`. One that is still under way ends here, and hands over its deletions.
    pub fn begin<'a>(&mut self, fault: Fault, pods: impl Iterator<Item = &'a Pod>, now: Timestamp) {
        let earlier = self.underway.take().unwrap_or_default();
        self.end(false, now);
        let mut underway = Underway { force_at: earlier.force_at, ..Underway::default() };
        for pod in pods {
            let set = match (earlier.evicted.contains(pod), earlier.replaced.contains(pod)) {
                (true, _) => &mut underway.evicted,
                (_, true) => &mut underway.replaced,
                _ => &mut underway.spared,
            };
            set.0.insert(PodSet::tail(pod).to_owned());
        }
        self.count += 1;
        self.hardware_faults += u32::from(fault.cause.is_hardware());
        self.pod_failures += u32::from(fault.cause == Cause::PodFailed);
        (self.underway, self.verdict) = (Some(underway), None);
        let (number, faults) = (Some(self.count), vec![fault]);
        self.push(Restart {
            number,
            faults,
            scope: Scope::Pod,
            began: now,
            ended: None,
            resumed: false,
        });
        self.doom(Actor::Controller, Scope::Pod, []);
    }

    /// Adds a fault to the restart under way.
    pub fn join(&mut self, fault: Fault) {
        if let Some(restart) = self.current_mut()
            && restart.faults.len() < KEPT_FAULTS
            && !restart.faults.contains(&fault)
        {
            restart.faults.push(fault);
        }
    }

    /// Has the restart under way delete these pods, and widens it to `scope`.
    pub fn doom<'a>(
        &mut self,
        actor: Actor,
        scope: Scope,
        pods: impl IntoIterator<Item = &'a Pod>,
    ) {
        let Some(underway) = &mut self.underway else { return };
        for pod in pods {
            underway.spared.0.remove(PodSet::tail(pod));
            let set = if actor == Actor::Recovery {
                &mut underway.evicted
            } else {
                &mut underway.replaced
            };
            set.0.insert(PodSet::tail(pod).to_owned());
        }
        if let Some(restart) = self.current_mut() {
            restart.scope = restart.scope.max(scope);
        }
        if let Some(progress) = &mut self.progress {
            // The slots that empty from here on were meant to.
            progress.started = Default::default();
            if scope == Scope::Job {
                (progress.succeeded, progress.failed) = Default::default();
            }
        }
    }

    /// Ends the restart under way, if there is one.
    pub fn end(&mut self, resumed: bool, now: Timestamp) {
        self.underway = None;
        if let Some(restart) = self.current_mut() {
            (restart.ended, restart.resumed) = (Some(now), resumed);
            self.lost_ms += restart.time_lost(now).as_millis() as u64;
        }
    }

    /// Notes that a pod gave way to its backup, once however often it is told.
    pub fn note_hot_switch(&mut self, fault: Fault, now: Timestamp) {
        if self.restarts.last().is_none_or(|last| {
            last.scope != Scope::HotSwitch || last.faults.iter().all(|seen| seen.pod != fault.pod)
        }) {
            let (faults, ended) = (vec![fault], Some(now));
            self.push(Restart {
                number: None,
                faults,
                scope: Scope::HotSwitch,
                began: now,
                ended,
                resumed: true,
            });
        }
    }

    fn current_mut(&mut self) -> Option<&mut Restart> {
        self.restarts.iter_mut().rfind(|restart| restart.ended.is_none())
    }

    fn push(&mut self, restart: Restart) {
        if self.restarts.len() >= KEPT_RESTARTS
            && let Some(oldest) = self.restarts.iter().position(|restart| restart.ended.is_some())
        {
            self.restarts.remove(oldest);
        }
        self.restarts.push(restart);
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::GaveUp(why) | Self::Held(why)) = self;
        f.write_str(why)
    }
}
