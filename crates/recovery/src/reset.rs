//! What a job's training agents are told about a restart, through its `reset-config` ConfigMap.

use serde_json::{Value, json};
use sirdar_api::{
    core::{ConfigMap, Timestamp},
    recovery::{Record, ResetInfo, Scope, reset_config},
};

/// The latest thing that there is to tell.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Notice {
    restart: u32,
    step: Step,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    /// Save a checkpoint and exit.
    Exit,
    /// The old pods are gone, and the new ones must not exit too.
    Cleared,
    /// The job is whole again. Processes in pods that stayed must restart, to meet their new peers.
    Resumed { with_survivors: bool },
}

impl Notice {
    pub fn of(record: &Record, evicted_remain: bool, by_pod: bool) -> Option<Self> {
        let last = record.restarts.iter().rfind(|restart| restart.number.is_some())?;
        let step = match &record.underway {
            Some(underway) if underway.checkpoint && evicted_remain => Step::Exit,
            Some(underway) if underway.checkpoint => Step::Cleared,
            None if last.resumed => {
                Step::Resumed { with_survivors: by_pod && last.scope != Scope::Job }
            }
            _ => return None,
        };
        Some(Self { restart: record.count, step })
    }

    /// The patch that tells it, unless the ConfigMap has been told. Keys and marks of others stay.
    pub fn patch(self, job_uid: &str, map: &ConfigMap, now: Timestamp) -> Option<Value> {
        let stamp = format!("{job_uid} {} {}", self.restart, self.step.name());
        if map.metadata.annotations.get(reset_config::WRITTEN_FOR) == Some(&stamp) {
            return None;
        }
        let old: ResetInfo =
            serde_json::from_str(map.data.get(reset_config::INFO)?).unwrap_or_default();
        let is_resetting = old.is_resetting();
        let info = ResetInfo {
            rank_list: if is_resetting { old.rank_list } else { Some(Vec::new()) },
            update_time: now.as_second(),
            retry_time: match self.step {
                Step::Resumed { with_survivors: true } => old.retry_time.saturating_add(1),
                Step::Resumed { with_survivors: false } => 0,
                Step::Exit | Step::Cleared => old.retry_time,
            },
            graceful_exit: (self.step == Step::Exit).into(),
            ..ResetInfo::default()
        };
        let mut data = info.data();
        if !is_resetting {
            data[reset_config::RESTART_TYPE] = reset_config::POD_RESCHEDULE.into();
        }
        let version = map.metadata.resource_version;
        Some(
            json!({"metadata": {"resourceVersion": version, "annotations": {reset_config::WRITTEN_FOR: stamp}}, "data": data}),
        )
    }
}

impl Step {
    fn name(self) -> &'static str {
        match self {
            Self::Exit => "exit",
            Self::Cleared => "cleared",
            Self::Resumed { .. } => "resumed",
        }
    }
}
