//! The variables through which training scripts find their rank and their peers.

use std::collections::BTreeSet;

use sirdar_api::{
    ascend_job::{DEFAULT_PORT, TRACKER_SERVICE, WORKER, job_label},
    assignment::SUPER_POD_RANK,
    core::EnvVar,
    recovery::{RECOVER_STRATEGY, SubHealthyStrategy},
    report::ChipKind,
    vnpu::{NPU_CORE, Quota},
};

use super::{Ascend, Framework, chips, declared_port, main_container};
use crate::{
    draft::ContainerDraft,
    job::{PodContext, Role},
};

const OWN_IP: &str = "status.podIP";
/// More than any node has, so that an absurd request cannot make an absurd `LOCAL_RANK`.
const MOST_LOCAL_RANKS: i64 = 1024;

pub fn set(
    ascend: &Ascend,
    main: &mut ContainerDraft,
    role: &Role,
    index: u16,
    context: &PodContext,
) {
    let meta = ascend.job.meta;
    if ascend.format.mindie {
        main.set_env("MINDX_TASK_ID", meta.labels.get(job_label::JOB_ID).unwrap_or_default());
        main.set_env("APP_TYPE", meta.labels.get(job_label::APP).unwrap_or_default());
        return set_tracker(main, context);
    }
    let Some(leader) = ascend.leader() else { return };
    main.set_env("MINDX_TASK_ID", &meta.uid);
    set_tracker(main, context);
    main.set_env("HostNetwork", role.template.spec.host_network);
    main.set_env("REPLICA_TYPE", ascend.title(role));
    set_chips(ascend, main, role, index);
    set_framework(
        ascend,
        main,
        (role, index),
        leader,
        context.service_ip.as_deref().unwrap_or_default(),
    );
}

fn set_tracker(main: &mut ContainerDraft, context: &PodContext) {
    let domain = format!("{}.{}.svc.cluster.local", TRACKER_SERVICE.1, TRACKER_SERVICE.0);
    main.set_env("MINDX_SERVER_IP", context.tracker_ip.as_ref().unwrap_or(&domain));
    main.set_env("MINDX_SERVER_DOMAIN", domain);
}

fn shares_chips(ascend: &Ascend) -> bool {
    [Quota::PERCENT, Quota::MEMORY, Quota::POLICY]
        .iter()
        .all(|label| ascend.job.meta.labels.contains_key(label))
}

fn set_chips(ascend: &Ascend, main: &mut ContainerDraft, role: &Role, index: u16) {
    let (Some((resource, count)), Some(container)) = (chips(role), main_container(role)) else {
        return;
    };
    let annotation = |key: &str| format!("metadata.annotations['{key}']");
    let only_chips = container
        .resources
        .effective()
        .iter()
        .all(|(name, _)| ChipKind::from_resource(name).is_some());
    if only_chips && !shares_chips(ascend) {
        main.set_env_from_field(EnvVar::VISIBLE_DEVICES, &annotation(&resource));
    }
    const SUPER_POD: &str = "HCCL_LOGIC_SUPERPOD_ID";
    if ascend.format.soft_affinity && resource != ChipKind::Npu.resource() {
        main.set_env_from_field(SUPER_POD, &annotation(SUPER_POD_RANK));
    } else {
        main.set_env(
            SUPER_POD,
            ascend.format.logical_super_pod(role.rank(index).into(), count.unsigned_abs()),
        );
    }
}

fn set_framework(
    ascend: &Ascend,
    main: &mut ContainerDraft,
    (role, index): (&Role, u16),
    leader: &Role,
    service_ip: &str,
) {
    let roles = ascend.job.roles.iter().filter(|role| role.replicas > 0);
    let Some((resource, typical)) = chips(role).or_else(|| roles.clone().find_map(chips)) else {
        return;
    };
    let processes = |count: i64| if shares_chips(ascend) { 1 } else { count };
    let local = processes(typical);
    let world = (roles
        .filter_map(|role| Some(processes(chips(role)?.1).saturating_mul(role.replicas.into()))))
    .fold(0, i64::saturating_add);
    let (leads, rank) = (ascend.title(role) != WORKER, role.rank(index));
    let (host, port, rank_name, local_name, world_name) = match ascend.framework {
        Framework::PyTorch => {
            (EnvVar::MASTER_ADDR, "MASTER_PORT", "RANK", "LOCAL_WORLD_SIZE", "WORLD_SIZE")
        }
        Framework::MindSpore => {
            ("MS_SCHED_HOST", "MS_SCHED_PORT", "MS_NODE_RANK", "MS_LOCAL_WORKER", "MS_WORKER_NUM")
        }
        Framework::TensorFlow => {
            ("CM_CHIEF_IP", "CM_CHIEF_PORT", "CM_RANK", "CM_LOCAL_WORKER", "CM_WORKER_SIZE")
        }
    };
    // These two frameworks bind the leader's address, so the leader needs its own.
    if leads && ascend.framework != Framework::PyTorch {
        main.set_env_from_field(host, OWN_IP);
    } else {
        main.set_env(host, service_ip);
    }
    main.set_env(port, declared_port(leader).unwrap_or(DEFAULT_PORT));
    main.set_env(rank_name, rank);
    let counts_chips = resource != NPU_CORE;
    if counts_chips {
        main.set_env(local_name, local);
        main.set_env(world_name, world);
    }
    match ascend.framework {
        Framework::PyTorch if counts_chips => {
            let ranks: Vec<_> =
                (0..local.min(MOST_LOCAL_RANKS)).map(|rank| rank.to_string()).collect();
            main.set_env("LOCAL_RANK", ranks.join(","));
        }
        Framework::PyTorch => {}
        Framework::MindSpore => {
            main.set_env("MS_SERVER_NUM", 0);
            main.set_env("MS_ROLE", if leads { "MS_SCHED" } else { "MS_WORKER" });
            main.set_env("NPU_POD", chips(role).is_some());
        }
        Framework::TensorFlow => {
            main.set_env("CM_CHIEF_DEVICE", 0);
            return main.set_env_from_field("CM_WORKER_IP", OWN_IP);
        }
    }
    set_fault_tolerance(ascend, main);
}

/// Tells PyTorch or MindSpore which kinds of recovery to prepare for.
fn set_fault_tolerance(ascend: &Ascend, main: &mut ContainerDraft) {
    let (torch, faults) = (ascend.framework == Framework::PyTorch, ascend.job.faults);
    let listed = ascend.job.meta.annotations.get(RECOVER_STRATEGY).filter(|list| !list.is_empty());
    let hot_switch = (faults.sub_healthy == SubHealthyStrategy::HotSwitch).then_some("recover");
    let mut tokens = BTreeSet::new();
    for strategy in
        listed.into_iter().flat_map(|list| list.split(',')).map(str::trim).chain(hot_switch)
    {
        let (pytorch, mindspore): (_, &[_]) = match strategy {
            "recover" | "exit" | "recover-in-place" => ("recover", &["ARF:1"]),
            "retry" => ("retry", &["HCCE:1", "UCE:1"]),
            "dump" => ("dump", &["TTP:1"]),
            "elastic-training" if torch => ("elastic-training", &[]),
            _ => continue,
        };
        if torch {
            tokens.extend([pytorch])
        } else {
            tokens.extend(mindspore)
        }
        main.set_env("PROCESS_RECOVER", "on");
        if strategy != "elastic-training" {
            main.set_env("ELASTIC_PROCESS_RECOVER_ENABLE", 1);
        }
        if strategy == "recover-in-place" {
            main.set_env("ENABLE_RESTART_FAULT_PROCESS", "on");
        }
    }
    match (listed, torch) {
        (Some(_), true) => main.set_env("HCCL_ASYNC_ERROR_HANDLING", 0),
        (Some(_), false) => main.set_env("MS_ENABLE_THM", "{HCCL_WATCHDOG:0}"),
        (None, _) => {}
    }
    if !torch && listed.or(hot_switch).is_some() {
        main.set_env("MINDIO_FOR_MINDSPORE", 1);
    }
    tokens.extend((!torch && faults.by_pod).then_some("RSC:1"));
    if tokens.is_empty() {
        return;
    }
    // A job that lists no strategies may have set the variable by hand.
    let name = if torch { "HIGH_AVAILABILITY" } else { "MS_ENABLE_TFT" };
    let by_hand = main.env(name).filter(|_| listed.is_none()).unwrap_or_default().to_owned();
    tokens.extend(by_hand.split([',', '{', '}']).map(str::trim).filter(|token| !token.is_empty()));
    let list = Vec::from_iter(tokens).join(",");
    main.set_env(name, if torch { list } else { format!("{{{list}}}") });
}
