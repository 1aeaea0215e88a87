//! What is wrong with one pod, if anything.

use std::time::Duration;

use sirdar_api::{
    assignment::holdings,
    core::{ContainerStatus, Meta, Phase, Pod, Timestamp},
    recovery::{Cause, Fault, Settings, SubHealthyStrategy, hot_switch},
};
use sirdar_cluster::health::{NodeHealth, Trouble, TroubleKind};

/// A container that the kubelet has restarted already counts as failed for this long, not for good.
const RECENT: Duration = Duration::from_secs(60);

/// The settings of a pod. Those of its group win over its own.
pub fn settings(group: Option<&Meta>, pod: &Meta) -> Settings {
    let sources = || group.into_iter().chain([pod]);
    Settings::read(
        |key| sources().find_map(|source| source.labels.get(key)),
        |key| sources().find_map(|source| source.annotations.get(key)),
    )
}

pub fn trouble(pod: &Pod, node: &NodeHealth) -> Option<Trouble> {
    // A pod whose chips cannot be read is still subject to the faults of its node.
    let chips: Vec<_> =
        holdings(pod).unwrap_or_default().iter().map(|holding| holding.chip).collect();
    node.trouble(&chips)
}

pub fn exits_when_sub_healthy(settings: &Settings) -> bool {
    matches!(settings.sub_healthy, SubHealthyStrategy::GraceExit | SubHealthyStrategy::ForceExit)
}

/// The fault of the hardware under a pod, if the job's settings act on it.
pub fn hardware_fault(pod: &Pod, trouble: &Trouble, settings: &Settings) -> Option<Fault> {
    let cause = match trouble.kind {
        TroubleKind::NodeLost | TroubleKind::NodeUnhealthy => Cause::NodeUnhealthy,
        TroubleKind::ChipUnhealthy => Cause::CardUnhealthy,
        TroubleKind::SubHealthy if exits_when_sub_healthy(settings) && !pod.is_finished() => {
            Cause::SubHealthFault
        }
        TroubleKind::SubHealthy => return None,
    };
    Some(Fault::new(cause, pod, &trouble.reason))
}

/// The fault of a pod that has failed, or, if the job asks for retries, whose container has just crashed.
pub fn own_fault(pod: &Pod, settings: &Settings, now: Timestamp) -> Option<Fault> {
    if pod.status.phase == Phase::Failed {
        return Some(Fault::of_failed(pod));
    }
    let restarts_in_place = pod.spec.restart_policy.as_deref() != Some("Never");
    let mut containers = pod
        .status
        .container_statuses
        .iter()
        .filter(|_| restarts_in_place && settings.retry_times > 0);
    let (container, code) =
        containers.find_map(|container| Some((&container.name, crash(container, now)?)))?;
    Some(Fault::new(
        Cause::PodFailed,
        pod,
        &format!("container {container} exited with code {code}"),
    ))
}

/// Whether the pod's status alone could make it faulty.
pub fn may_have_failed(pod: &Pod, now: Timestamp) -> bool {
    pod.status.phase == Phase::Failed
        || pod.status.container_statuses.iter().any(|it| crash(it, now).is_some())
}

/// Whether the tracker has asked for the pod to be deleted, at the end of a hot switch or in place of one.
pub fn is_switched_out(pod: &Pod) -> bool {
    pod.metadata.annotations.get(hot_switch::RECOVERY_REQUEST) == Some(hot_switch::DELETE)
}

/// If the pod is a backup, the name of the pod that it stands by for.
pub fn source_of(pod: &Pod) -> Option<&str> {
    pod.metadata.annotations.get(hot_switch::SOURCE_NAME)
}

fn crash(container: &ContainerStatus, now: Timestamp) -> Option<i32> {
    let exit = container.state.terminated.as_ref().or(container.last_state.terminated.as_ref())?;
    let is_recent =
        exit.finished_at.is_some_and(|at| at.duration_until(now).unsigned_abs() < RECENT);
    (exit.exit_code != 0 && (is_recent || !container.state.running)).then_some(exit.exit_code)
}
