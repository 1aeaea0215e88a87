//! What a job says about faults, the marks that recovery leaves on pods, and the record of its restarts.

mod breaker;
mod progress;
mod record;
mod reset;
mod restart;

pub use breaker::{BREAKER_KEY, BREAKER_RESUME, Breaker};
pub use progress::{Adoption, Progress, Slots};
pub use record::{Actor, JobRecord, PodSet, Record, Underway, Verdict};
pub use reset::{ResetInfo, ResetRank, reset_config};
pub use restart::{Cause, Fault, Restart, Scope};

use crate::core::Strings;

/// Label: whether and how faulty pods are removed; see [`FaultScheduling`].
pub const FAULT_SCHEDULING: &str = "fault-scheduling";
/// Label: the restarts allowed for pods that fail on healthy hardware.
pub const FAULT_RETRY_TIMES: &str = "fault-retry-times";
/// Label: [`ON`] replaces only the faulty pods.
pub const POD_RESCHEDULING: &str = "pod-rescheduling";
/// Label: [`ON`] asks for recovery inside the training processes.
pub const PROCESS_RECOVER: &str = "process-recover-enable";
/// Label: see [`SubHealthyStrategy`].
pub const SUB_HEALTHY_STRATEGY: &str = "subHealthyStrategy";
/// Annotation: the in-process strategies that a job allows, as a comma list.
pub const RECOVER_STRATEGY: &str = "recover-strategy";
/// Annotation: `pod` forbids a pod-level repair to widen.
pub const RECOVER_POLICY_PATH: &str = "huawei.com/recover_policy_path";
/// Annotation: someone else deletes this job's faulty pods.
pub const PROCESS_RECOVER_STRATEGY: &str = "ProcessRecoverStrategy";
/// Pod annotation that `external-*` jobs get in place of a deletion; see [`Cause::pod_status`].
pub const POD_STATUS: &str = "huawei.com/pod-status";
/// How every faulty [`POD_STATUS`] begins.
pub const UNHEALTHY: &str = "Unhealthy";
pub const ON: &str = "on";

/// The pod annotations through which the tracker, the job controller and recovery switch a pod for its backup.
pub mod hot_switch {
    /// `"true"` on both pods for the length of the switch.
    pub const IN_FLOW: &str = "inHotSwitchFlow";
    /// A request to the job controller: [`CREATE`] a backup of this pod, or [`DELETE`] this backup.
    pub const CONTROLLER_REQUEST: &str = "needOperatorOpe";
    /// A request to recovery: [`DELETE`] this pod.
    pub const RECOVERY_REQUEST: &str = "needVolcanoOpe";
    pub const CREATE: &str = "create";
    pub const DELETE: &str = "delete";
    /// [`BACKUP`] until the pod's source is gone.
    pub const POD_TYPE: &str = "podType";
    pub const BACKUP: &str = "backup";
    /// On the backup: the name of the pod it stands by for.
    pub const SOURCE_NAME: &str = "backupSourcePodName";
    /// On the source: the name of its backup.
    pub const BACKUP_NAME: &str = "backupNewPodName";
    /// Label, set to [`SUB_HEALTH`] together with [`RECOVERY_REQUEST`].
    pub const FAULT_TYPE: &str = "fault-type";
    pub const SUB_HEALTH: &str = "SubHealth";
}

/// The value of label [`FAULT_SCHEDULING`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FaultScheduling {
    #[default]
    Off,
    Force,
    Grace,
    /// Faulty pods are only marked; their owner deletes them at once.
    ExternalForce,
    /// Faulty pods are only marked; their owner deletes them gracefully.
    ExternalGrace,
}

impl FaultScheduling {
    const NAMES: [(&str, Self); 5] = [
        ("off", Self::Off),
        ("force", Self::Force),
        ("grace", Self::Grace),
        ("external-force", Self::ExternalForce),
        ("external-grace", Self::ExternalGrace),
    ];

    /// An absent or unknown value means [`Self::Off`].
    pub fn parse(value: Option<&str>) -> Self {
        named(&Self::NAMES, value)
    }

    /// Whether recovery itself deletes faulty pods.
    pub fn evicts(self) -> bool {
        matches!(self, Self::Force | Self::Grace)
    }
}

/// The value of label [`SUB_HEALTHY_STRATEGY`]: what to do about hardware that works, but badly.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SubHealthyStrategy {
    #[default]
    Ignore,
    GraceExit,
    ForceExit,
    HotSwitch,
}

impl SubHealthyStrategy {
    const NAMES: [(&str, Self); 4] = [
        ("ignore", Self::Ignore),
        ("graceExit", Self::GraceExit),
        ("forceExit", Self::ForceExit),
        ("hotSwitch", Self::HotSwitch),
    ];

    /// An absent or unknown value means [`Self::Ignore`].
    pub fn parse(value: Option<&str>) -> Self {
        named(&Self::NAMES, value)
    }
}

fn named<T: Copy + Default>(names: &[(&str, T)], value: Option<&str>) -> T {
    names.iter().find(|(name, _)| Some(*name) == value).map(|(_, it)| *it).unwrap_or_default()
}

/// A sentence for each of these labels about faults whose value is unknown, and so has no effect.
pub fn unknown_values(labels: &Strings) -> impl Iterator<Item = String> {
    let known: [(_, Vec<_>); 3] = [
        (FAULT_SCHEDULING, FaultScheduling::NAMES.map(|(name, _)| name).into()),
        (SUB_HEALTHY_STRATEGY, SubHealthyStrategy::NAMES.map(|(name, _)| name).into()),
        (POD_RESCHEDULING, vec![ON, "off"]),
    ];
    known.into_iter().filter_map(|(label, names)| {
        let value = labels.get(label).filter(|value| !names.contains(value))?;
        Some(format!("Label {label} is ignored: {value:?} is none of {}", names.join(", ")))
    })
}

/// Everything that a job's labels and annotations say about faults.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    pub scheduling: FaultScheduling,
    pub sub_healthy: SubHealthyStrategy,
    pub retry_times: u32,
    pub by_pod: bool,
    pub never_widen: bool,
    pub in_process: bool,
    pub deleted_by_others: bool,
}

impl Settings {
    pub const LABELS: [&str; 5] = [
        FAULT_SCHEDULING,
        SUB_HEALTHY_STRATEGY,
        FAULT_RETRY_TIMES,
        POD_RESCHEDULING,
        PROCESS_RECOVER,
    ];
    pub const ANNOTATIONS: [&str; 3] =
        [RECOVER_POLICY_PATH, RECOVER_STRATEGY, PROCESS_RECOVER_STRATEGY];

    pub fn read<'a>(
        label: impl Fn(&str) -> Option<&'a str>,
        annotation: impl Fn(&str) -> Option<&'a str>,
    ) -> Self {
        Self {
            scheduling: FaultScheduling::parse(label(FAULT_SCHEDULING)),
            sub_healthy: SubHealthyStrategy::parse(label(SUB_HEALTHY_STRATEGY)),
            retry_times: label(FAULT_RETRY_TIMES).and_then(|times| times.parse().ok()).unwrap_or(0),
            by_pod: label(POD_RESCHEDULING) == Some(ON),
            never_widen: annotation(RECOVER_POLICY_PATH) == Some("pod"),
            in_process: label(PROCESS_RECOVER) == Some(ON)
                || annotation(RECOVER_STRATEGY).is_some(),
            deleted_by_others: annotation(PROCESS_RECOVER_STRATEGY).is_some(),
        }
    }

    /// Whether recovery deletes this job's faulty pods.
    pub fn evicts(&self) -> bool {
        self.scheduling.evicts() && !self.deleted_by_others
    }
}
