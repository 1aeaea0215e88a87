//! A pod, ours or another scheduler's.

use sirdar_api::{
    assignment::{self, Malformed},
    core::{EnvVar, Meta, Phase, Pod, Resources},
    group::{self, Steering, steering},
    node_info::label,
    vnpu::{self, Request, fuyao},
};
use sirdar_npu::Hint;
use sirdar_placement::{Bound, JobPolicy, NodeTerm, Obstacle, PodPhase, PodSpec};

use super::{chips, policy::policy, rules, static_slices::StaticSlices};

/// What is known about a pod from other objects.
pub struct Context<'a> {
    /// The name of its group; `None` if it is another scheduler's.
    pub group: Option<&'a str>,
    /// The PodGroup whose keys steer it.
    pub steered_by: Option<&'a Meta>,
    /// See [`super::volumes::rules`].
    pub volumes: Result<Vec<Vec<NodeTerm>>, Obstacle>,
    pub static_slices: &'a StaticSlices,
}

/// The pod and, if it is bound and its record of chips cannot be read, why. Its chips then count by number only.
pub fn read(pod: &Pod, context: Context) -> (PodSpec, Option<Malformed>) {
    let meta = &pod.metadata;
    let steering = Steering { group: context.steered_by, pod: meta };
    let requests = pod.spec.requests();
    let request = Request::read(pod, &requests, context.steered_by).map_err(|bad| bad.to_string());
    let chips = request.and_then(|request| chips::requests(&request, steering));
    let policy = policy_of(pod);
    let invalid = (chips.as_ref().err().or(policy.as_ref().err()).cloned())
        .or_else(|| context.static_slices.check(&requests).err())
        .or_else(|| rules::unsupported(&pod.spec));
    let obstacle = invalid.map(Obstacle::Invalid).or_else(|| gate(pod)).or(context
        .volumes
        .as_ref()
        .err()
        .cloned());
    // Annotations that were copied into a pod that asks for no chips give it none.
    let grants = match pod.node() {
        Some(_) if vnpu::asks_for_chips(&requests) => chips::grants(pod),
        _ => Ok(Vec::new()),
    };
    let mut nodes = rules::node_rules(&pod.spec);
    nodes.volumes = context.volumes.unwrap_or_default();
    let damage = grants.as_ref().err().cloned();
    let spec = PodSpec {
        uid: meta.uid.as_str().into(),
        namespace: meta.namespace.as_str().into(),
        name: meta.name.as_str().into(),
        labels: super::labels(&meta.labels),
        group: context.group.map(Into::into),
        role: group::role(meta).into(),
        rank: assignment::rank(meta),
        ordinal: ordinal(pod),
        priority: pod.spec.priority,
        protected: [Some(meta), context.steered_by]
            .into_iter()
            .flatten()
            .any(|it| steering::value(it, steering::PREEMPTABLE) == Some("false")),
        never_preempts: pod.spec.preemption_policy.as_deref() == Some("Never"),
        created: super::created(meta),
        requests: counted(&requests),
        chips: chips.unwrap_or_default(),
        nodes,
        peers: rules::peer_rules(pod),
        policy: policy.unwrap_or_default(),
        obstacle: obstacle.filter(|_| pod.node().is_none()),
        bound: pod
            .node()
            .map(|node| Bound { node: node.into(), grants: grants.unwrap_or_default() }),
        phase: match pod.status.phase {
            Phase::Pending | Phase::Unknown => PodPhase::Pending,
            Phase::Running => PodPhase::Running,
            Phase::Succeeded => PodPhase::Succeeded,
            Phase::Failed => PodPhase::Failed,
        },
        terminating: meta.is_terminating(),
    };
    (spec, damage)
}

/// The requests that are tested against a node's allocatable. openFuyao's cores and memory are counted by chip instead.
pub fn counted(requests: &Resources) -> sirdar_placement::Resources {
    let kept = requests
        .iter()
        .filter(|&(name, amount)| amount > 0 && name != fuyao::CORES && name != fuyao::MEMORY);
    kept.map(|(name, amount)| (name.into(), amount)).collect()
}

fn policy_of(pod: &Pod) -> Result<JobPolicy, String> {
    let mut policy = policy(&pod.metadata)?;
    let selected =
        || Hint::from_accelerator_type(pod.spec.node_selector.get(label::ACCELERATOR_TYPE)?);
    policy.hint = policy.hint.or_else(selected);
    Ok(policy)
}

fn gate(pod: &Pod) -> Option<Obstacle> {
    let gate = pod.spec.scheduling_gates.first()?;
    Some(Obstacle::NotYet(format!("scheduling gate {} has not been removed", gate.name)))
}

fn ordinal(pod: &Pod) -> Option<u32> {
    let of_set =
        pod.metadata.labels.get(group::STATEFUL_POD_NAME).and_then(|name| name.rsplit('-').next());
    of_set.or_else(|| pod.spec.env(EnvVar::TASK_INDEX))?.parse().ok()
}
