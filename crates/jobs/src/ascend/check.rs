//! What makes an AscendJob valid.

use sirdar_api::{
    ascend_job::{ALL_WORKERS, AscendJob, MAIN_CONTAINER, ReplicaSpec, WORKER, job_label},
    rank_table::ScaleOut,
    recovery::FAULT_RETRY_TIMES,
};

use super::{EXIT_CODE, Framework, chips, cleaning, main_container};
use crate::job::{Invalid, Role};

const RESTART_POLICIES: [&str; 5] = ["", "Never", "OnFailure", "Always", EXIT_CODE];

/// The leader, if there is one, and then the workers.
pub fn roles(job: &AscendJob, framework: Framework) -> Result<Vec<Role<'_>>, Invalid> {
    let (specs, leader) = (&job.spec.replica_specs, framework.leader());
    let wrong_type =
        |problem: String| Invalid::new("InvalidReplicaType", "spec.replicaSpecs", problem);
    if specs.is_empty() {
        return Err(Invalid::new("InvalidSpecs", "spec.replicaSpecs", "is missing"));
    }
    if let Some(other) = specs.keys().find(|title| *title != leader && *title != WORKER) {
        return Err(wrong_type(format!(
            "has {other:?}, but this framework has only {leader} and {WORKER}"
        )));
    }
    let present =
        [leader, WORKER].into_iter().filter_map(|title| Some(role(title, specs.get(title)?)));
    let mut roles = present.collect::<Result<Vec<_>, _>>()?;
    let leaderless = !specs.contains_key(leader);
    match &mut roles[..] {
        [_] if leaderless && framework != Framework::MindSpore => {
            return Err(wrong_type(format!("needs a {leader}")));
        }
        [workers] if leaderless && chips(workers).is_some_and(|(_, chips)| chips > 1) => {
            let problem = format_args!("asks for more than one chip, which needs a {leader}");
            return Err(Invalid::new("InvalidReplicaSpec", &workers.field, problem));
        }
        [first, ..] if !leaderless && first.replicas != 1 => {
            return Err(Invalid::new(
                "InvalidReplicaSpec",
                format_args!("{}.replicas", first.field),
                "must be 1",
            ));
        }
        [first, workers] => workers.first_rank = chips(first).is_some().into(),
        _ => {}
    }
    Ok(roles)
}

fn role<'a>(title: &str, spec: &'a ReplicaSpec) -> Result<Role<'a>, Invalid> {
    let field = format!("spec.replicaSpecs.{title}");
    if !RESTART_POLICIES.contains(&spec.restart_policy.as_str()) {
        let problem = format_args!(
            "is {:?}, but must be Never, OnFailure, Always or ExitCode",
            spec.restart_policy
        );
        return Err(Invalid::new(
            "InvalidReplicaSpec",
            format_args!("{field}.restartPolicy"),
            problem,
        ));
    }
    let role = Role::read(title.to_lowercase(), field, spec.replicas.unwrap_or(1), &spec.template)?;
    if main_container(&role).is_none_or(|container| container.image.is_empty()) {
        let problem = format_args!("needs a container named {MAIN_CONTAINER}, with an image");
        return Err(Invalid::new(
            "InvalidContainer",
            format_args!("{}.template.spec.containers", role.field),
            problem,
        ));
    }
    Ok(role)
}

pub fn settings(job: &AscendJob) -> Result<(), Invalid> {
    let (labels, run) = (&job.metadata.labels, &job.spec.run_policy);
    let has = |label| labels.contains_key(label);
    let retries_are_a_number =
        labels.get(FAULT_RETRY_TIMES).is_none_or(|times| times.parse::<u32>().is_ok());
    let checks = [
        (
            ["", ALL_WORKERS].contains(&job.spec.success_policy.as_str()),
            ("InvalidSuccessPolicy", "spec.successPolicy", "must be empty or AllWorkers"),
        ),
        (
            cleaning(&run.clean_pod_policy).is_some(),
            ("InvalidSpecs", "spec.runPolicy.cleanPodPolicy", "must be None, Running or All"),
        ),
        (
            run.active_deadline_seconds.is_none_or(|seconds| seconds > 0),
            ("InvalidSpecs", "spec.runPolicy.activeDeadlineSeconds", "must be above 0"),
        ),
        (
            retries_are_a_number,
            ("InvalidSpecs", "metadata.labels.fault-retry-times", "must be a whole number"),
        ),
        (
            ScaleOut::of(&job.metadata).is_some(),
            ("InvalidScaleOutConfig", "metadata.labels.scaleout-type", "must be RoCE or UBoE"),
        ),
        (
            !has(job_label::SCALING_RULE)
                || has(job_label::SCALING_GROUP) && has(job_label::JOB_ID),
            (
                "InvalidScalingConfig",
                "metadata.labels",
                "a scaling rule needs mind-cluster/group-name and jobID",
            ),
        ),
    ];
    match checks.into_iter().find(|(holds, _)| !holds) {
        Some((_, (code, field, problem))) => Err(Invalid::new(code, field, problem)),
        None => Ok(()),
    }
}
