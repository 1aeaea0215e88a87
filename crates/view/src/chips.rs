//! One chip: its health, and who holds it.

use std::fmt;

use serde::Serialize;
use sirdar_api::{
    assignment::{self, Part},
    chip_state::{Entry, Record, Sight, Stage},
    core::Pod,
    report::Status,
};
use sirdar_cluster::health::ChipHealth;
use sirdar_npu::PhysicalId;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ChipRow {
    pub id: PhysicalId,
    pub health: Condition,
    /// Each as `80E01801 (RestartNPU)`.
    pub faults: Vec<String>,
    /// The operator's reason for isolating the chip, the evidence against it, or what its reset waits for.
    pub note: Option<String>,
    /// Where it is on the reset ladder, if it is on it.
    pub reset: Option<&'static str>,
    pub resets: u32,
    pub holders: Vec<Holder>,
    /// Its latest faults, resets and marks, oldest first.
    pub history: Vec<Entry>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(into = "&str")]
pub enum Condition {
    Healthy,
    /// Nobody reports on it, or its report cannot be believed.
    Unknown,
    SubHealthy,
    /// It works, but not for jobs that span nodes.
    NetworkUnhealthy,
    /// It keeps its pod and takes no new one.
    PreSeparated,
    Resetting,
    Unhealthy,
    /// Out until an operator releases it.
    Isolated,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Holder {
    pub namespace: String,
    pub pod: String,
    /// The name of the pod's controller.
    pub job: Option<String>,
    pub rank: Option<u32>,
    /// A template such as `vir02`, or a share such as `50%`. Absent for the whole chip.
    pub slice: Option<String>,
}

impl ChipRow {
    pub(crate) fn new(
        id: PhysicalId,
        health: Option<&ChipHealth>,
        record: Option<&Record>,
        holders: Vec<Holder>,
    ) -> Self {
        let kept = record.and_then(|record| record.chips.get(&id));
        let isolation = kept.and_then(|chip| chip.isolation());
        let condition = match health {
            _ if isolation.is_some() => Condition::Isolated,
            None => Condition::Unknown,
            Some(chip) if chip.recovering => Condition::Resetting,
            Some(chip) if chip.status == Status::Unhealthy => Condition::Unhealthy,
            Some(chip) if chip.status == Status::PreSeparate => Condition::PreSeparated,
            Some(chip) if chip.network_unhealthy => Condition::NetworkUnhealthy,
            Some(chip) if chip.is_sub_healthy() => Condition::SubHealthy,
            Some(_) if kept.is_some_and(|chip| chip.sight != Sight::Current) => Condition::Unknown,
            Some(_) => Condition::Healthy,
        };
        let obstacle = record.and_then(|record| match &record.reset_of(id)?.stage {
            Stage::Waiting(obstacle) => Some(obstacle.as_str()),
            _ => None,
        });
        let referral = kept.and_then(|chip| Some(chip.referral.as_ref()?.why.as_str()));
        let notes = [
            isolation.map(|it| it.note.as_str()),
            obstacle,
            referral,
            kept.and_then(|chip| chip.suspicion()),
        ];
        Self {
            id,
            health: condition,
            faults: health.map(ChipHealth::codes).unwrap_or_default(),
            note: notes.into_iter().flatten().find(|note| !note.is_empty()).map(str::to_owned),
            reset: record.and_then(|record| record.reset_state(id)),
            resets: kept.map_or(0, |chip| chip.reset_count),
            holders,
            history: kept.map(|chip| chip.history.clone()).unwrap_or_default(),
        }
    }
}

impl Condition {
    /// Whether a new pod may be given the chip.
    pub fn is_usable(self) -> bool {
        matches!(self, Self::Healthy | Self::SubHealthy | Self::NetworkUnhealthy)
    }
}

impl From<Condition> for &str {
    fn from(condition: Condition) -> Self {
        match condition {
            Condition::Healthy => "healthy",
            Condition::Unknown => "unknown",
            Condition::SubHealthy => "sub-healthy",
            Condition::NetworkUnhealthy => "network-unhealthy",
            Condition::PreSeparated => "pre-separated",
            Condition::Resetting => "resetting",
            Condition::Unhealthy => "unhealthy",
            Condition::Isolated => "isolated",
        }
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str((*self).into())
    }
}

impl Holder {
    pub(crate) fn new(pod: &Pod, part: Part) -> Self {
        Self {
            namespace: pod.metadata.namespace.clone(),
            pod: pod.metadata.name.clone(),
            job: pod.metadata.controller().map(|owner| owner.name.clone()),
            rank: assignment::rank(&pod.metadata),
            slice: slice_name(part),
        }
    }
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.pod)?;
        self.slice.as_ref().map_or(Ok(()), |slice| write!(f, " ({slice})"))
    }
}

pub(crate) fn slice_name(part: Part) -> Option<String> {
    match part {
        Part::Whole => None,
        Part::Hard(template) => Some(template),
        Part::Soft(quota) => Some(format!("{}%", quota.percent)),
    }
}
