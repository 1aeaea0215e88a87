//! PodGroups, and the automatic groups of pods that name none.

use sirdar_api::{
    core::{Key, Kind, Meta, Object, Owner, Pod, Workload},
    group::{self, GroupPhase, PodGroup, PodGroupSpec, homes, steering},
    serving::InstanceSet,
    vnpu::Request,
};
use sirdar_placement::{GroupSpec, JobPolicy};

use super::policy::policy;

/// The PodGroup that stands for pods that name none.
#[derive(Clone, Debug, PartialEq)]
pub struct Automatic {
    pub owner: Owner,
    pub spec: PodGroupSpec,
    /// Its pods are replicas that work alone, and not the ranks of one job.
    pub independent: bool,
}

/// `priority` is the value of its priority class, if that exists.
pub fn read(group: &PodGroup, priority: Option<i32>) -> GroupSpec {
    let spec = &group.spec;
    let (policy, invalid) = match policy(&group.metadata) {
        Ok(policy) => (policy, unsupported(spec)),
        Err(why) => (JobPolicy::default(), Some(why)),
    };
    GroupSpec {
        key: super::key(&group.metadata.key()),
        queue: group.queue().into(),
        priority,
        created: super::created(&group.metadata),
        min_member: spec.min_member,
        min_per_role: spec
            .min_task_member
            .iter()
            .map(|(role, min)| (role.as_str().into(), *min))
            .collect(),
        min_resources: super::pod::counted(&spec.min_resources),
        independent: false,
        lasting: group.metadata.controller().is_some_and(never_ends),
        started: matches!(group.status.phase, GroupPhase::Running | GroupPhase::Unknown),
        previous_nodes: homes::read(&group.metadata)
            .into_iter()
            .map(|(rank, node)| (rank, node.into()))
            .collect(),
        policy,
        invalid,
    }
}

/// The automatic group of `pod`, whose controller is `workload` if it is a ReplicaSet or a StatefulSet.
pub fn automatic(pod: &Pod, workload: Option<&Workload>) -> Automatic {
    let meta = &pod.metadata;
    let owner = meta.controller().cloned().unwrap_or_else(|| meta.as_controller(Kind::POD));
    let annotation = |key| {
        workload
            .and_then(|it| it.metadata.annotations.get(key))
            .or_else(|| meta.annotations.get(key))
    };
    let number = |key| annotation(key)?.trim().parse::<u32>().ok();
    // MindCluster runs the replicas of a Deployment as one job. openFuyao does not.
    let all_replicas = workload.filter(|_| owner.is(Kind::REPLICA_SET)).and_then(|set| {
        let request = Request::of(pod, None).ok()?;
        (!matches!(request, Request::None | Request::Fuyao(_))).then_some(set.spec.replicas)
    });
    let min_member =
        number(group::MIN_AVAILABLE).or_else(|| number(group::GROUP_MIN_MEMBER)).or(all_replicas);
    // A rolling update gives a ReplicaSet fewer pods than its Deployment's minimum, until they are up.
    let most =
        workload.filter(|_| owner.is(Kind::REPLICA_SET)).map_or(u32::MAX, |set| set.spec.replicas);
    let spec = PodGroupSpec {
        min_member: min_member.unwrap_or(1).min(most).max(1),
        queue: annotation(group::QUEUE_NAME).unwrap_or(group::DEFAULT_QUEUE).to_owned(),
        priority_class_name: pod.spec.priority_class_name.clone().unwrap_or_default(),
        ..PodGroupSpec::default()
    };
    let of_a_job = [steering::RING_CONTROLLER, steering::SP_BLOCK, steering::LEVELS];
    let independent = number(group::GROUP_MIN_MEMBER).is_none_or(|least| least <= 1)
        && of_a_job.iter().all(|key| steering::value(meta, key).is_none());
    Automatic { owner: Owner { block_owner_deletion: false, ..owner }, spec, independent }
}

/// `pod` is any of its members, and `recorded` its PodGroup, once that has been made.
pub fn read_automatic(
    key: &Key,
    automatic: &Automatic,
    pod: &Meta,
    recorded: Option<&PodGroup>,
) -> GroupSpec {
    let recorded = recorded.map(|group| read(group, None));

    let created = super::created(pod);
    GroupSpec {
        key: super::key(key),
        queue: automatic.spec.queue.as_str().into(),
        created: recorded.as_ref().map_or(created, |group| group.created.min(created)),
        min_member: automatic.spec.min_member,
        independent: automatic.independent,
        lasting: never_ends(&automatic.owner),
        started: recorded.as_ref().is_some_and(|group| group.started),
        previous_nodes: recorded.map(|group| group.previous_nodes).unwrap_or_default(),
        ..GroupSpec::default()
    }
}

fn never_ends(owner: &Owner) -> bool {
    [Kind::REPLICA_SET, Kind::STATEFUL_SET, Kind::DAEMON_SET, InstanceSet::KIND]
        .into_iter()
        .any(|kind| owner.is(kind))
}

fn unsupported(spec: &PodGroupSpec) -> Option<String> {
    let hard = spec.network_topology.as_ref().is_some_and(|topology| topology["mode"] != "soft");
    let field = hard
        .then_some("networkTopology")
        .or((!spec.sub_group_policy.is_empty()).then_some("subGroupPolicy"))?;
    Some(format!(
        "spec.{field} is not supported; use {} or {}",
        steering::SP_BLOCK,
        steering::LEVELS
    ))
}
