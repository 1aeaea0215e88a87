//! From a service's spec to its InstanceSets, and from infer-operator to Sirdar.

use serde_json::json;
use sirdar_api::{
    core::Meta,
    group::steering::{INFER_SERVICE_ID, POLICY},
    serving::{
        self as api, INFER_SERVICE, INSTANCE_SET, InferService, Ledger, Strategy,
        names::{self, label},
    },
};

use crate::{
    children,
    model::{Health, Role, Service},
    spec::{self, Blueprint},
    write::{Keys, Stamp, Step, Verb, Write, object, overwrite},
};

/// Annotations hold 256 KiB in all, and incidents need their share.
const LARGEST_VERSION_KEPT: usize = 96 << 10;

/// Declares the workloads that infer-operator made to be of the version in their InstanceSet, so that none restarts.
pub fn take_over(service: &Service) -> Vec<Step> {
    let mut steps = Vec::new();
    for role in service.valid_roles() {
        for instance in role.instances.values().filter(|instance| instance.revision().is_empty()) {
            let is_same_kind = instance.kind == role.spec.version.kind;
            let revision = if is_same_kind { &role.spec.revision } else { "unknown" };
            // A label, because a change of annotations would unsettle a Deployment.
            let write =
                Write::label(instance.kind.kind(), instance.meta(), label::REVISION, revision);
            steps.push(Step::from(vec![write]));
        }
    }
    steps
}

/// Makes the InstanceSets match a valid spec.
///
/// In a service that runs already, the API server is first asked about each new pod template, and nothing is changed if
/// it refuses one. Otherwise a rollout would learn of the mistake only after deleting an instance.
pub fn hand_down(service: &Service) -> Vec<Step> {
    let Some(parent) = service.parent.filter(|_| service.invalid.is_none()) else {
        return Vec::new();
    };
    let (mut trials, mut changes) = (Vec::new(), Vec::new());
    for (listed, blueprint) in parent.spec.roles.iter().zip(&service.blueprints) {
        let name = names::instance_set(service.name(), &listed.name);
        let existing = service.roles.iter().find(|role| role.name == listed.name);
        let stamp = stamp(parent, listed, blueprint);
        let is_in_the_way =
            || service.snapshot.instance_sets.iter().any(|set| set.metadata.name == name);
        if !service.roles.is_empty()
            && existing.is_none_or(|role| role.spec.revision != blueprint.revision)
        {
            trials.push(trial(service, &listed.name, blueprint, &stamp));
        }
        match existing {
            Some(role) => changes.extend(update(parent, role, listed, blueprint, stamp)),
            None if is_in_the_way() => {}
            None => {
                let spec = json!(with_replicas(listed, spec::instances(listed)));
                changes.push(Write::create(INSTANCE_SET, &name, stamp.to_value(), spec));
            }
        }
    }
    let is_dropped = |role: &&Role| {
        role.set.metadata.controller().is_some()
            && parent.spec.roles.iter().all(|it| it.name != role.name)
    };
    changes.extend(
        service
            .roles
            .iter()
            .filter(is_dropped)
            .map(|role| Write::delete(INSTANCE_SET, &role.set.metadata)),
    );

    if service.roles.is_empty() {
        changes.into_iter().map(|change| vec![change].into()).collect()
    } else if changes.is_empty() {
        Vec::new()
    } else {
        vec![trials.into_iter().chain(changes).collect::<Vec<_>>().into()]
    }
}

/// A role's first workload, with the labels and annotations that an admission policy may insist on.
fn trial(service: &Service, role: &str, blueprint: &Blueprint, stamp: &Stamp) -> Write {
    let (kind, name) = (blueprint.version.kind.kind(), names::workload(service.name(), role, 0));
    let metadata = json!({"labels": stamp.labels, "annotations": stamp.annotations});
    let spec = children::workload_spec(service, role, 0, blueprint, false, None);
    Write { kind, verb: Verb::Try(object(kind, &name, metadata, spec)), name }
}

fn update(
    parent: &InferService,
    role: &Role,
    listed: &api::Role,
    blueprint: &Blueprint,
    mut stamp: Stamp,
) -> Vec<Write> {
    let (meta, old) = (&role.set.metadata, &role.set.spec);
    let autoscaled = old.replicas.filter(|_| listed.scaling_policy.is_some());
    let new = with_replicas(listed, autoscaled.unwrap_or_else(|| spec::instances(listed)));
    if new == *old {
        return stamp.update(INSTANCE_SET, meta, [&[], &[]], None);
    }

    let before = self::stamp(parent, old, &role.spec);
    let stale =
        [dropped(&before.labels, &stamp.labels), dropped(&before.annotations, &stamp.annotations)];
    if let Ok(mut ledger) = Ledger::read(meta) {
        ledger.retired.labels.extend(stale[0].iter().copied().cloned());
        ledger.retired.annotations.extend(stale[1].iter().copied().cloned());
        if blueprint.revision != role.spec.revision
            && ledger.stable.is_none()
            && is_worth_keeping(role)
        {
            (ledger.rolling, ledger.stable) = (true, Some(role.spec.version.clone()));
        }
        stamp.annotations.extend(ledger.write().map(|text| (Ledger::ANNOTATION.to_owned(), text)));
    }
    let mut patch = overwrite(&json!(old), json!(new));
    if let Some(members) = patch.as_object_mut().filter(|_| autoscaled.is_some()) {
        // The autoscaler may be writing it at this moment.
        members.remove("replicas");
    }
    stamp.update(INSTANCE_SET, meta, [&stale[0], &stale[1]], Some(patch))
}

/// Whether a role's outgoing version serves, and so is one to fall back on.
fn is_worth_keeping(role: &Role) -> bool {
    role.spec.version.spec.text().len() <= LARGEST_VERSION_KEPT
        && (role.instances.values()).any(|instance| {
            instance.revision() == role.spec.revision && instance.health != Health::Unready
        })
}

fn dropped<'k>(before: &'k Keys, after: &Keys) -> Vec<&'k String> {
    before.keys().filter(|key| !after.contains_key(*key)).collect()
}

fn with_replicas(role: &api::Role, replicas: i32) -> api::Role {
    api::Role { replicas: Some(replicas), ..role.clone() }
}

/// The metadata of a role's InstanceSet.
fn stamp<'a>(parent: &'a InferService, role: &api::Role, blueprint: &Blueprint) -> Stamp<'a> {
    let Meta { name, uid, .. } = &parent.metadata;
    let pod = &blueprint.shape.template.metadata;
    let (mut labels, mut annotations) =
        (role.metadata.labels.to_map(), role.metadata.annotations.to_map());
    annotations.remove(Ledger::ANNOTATION);
    if let Some(policy) =
        role.metadata.annotations.get(POLICY).or_else(|| pod.annotations.get(POLICY))
    {
        annotations.insert(POLICY.to_owned(), policy.to_owned());
        let wants_super_pod = policy.strip_suffix("-sp").is_some_and(|rest| !rest.is_empty());
        if wants_super_pod && !pod.labels.contains_key(INFER_SERVICE_ID) {
            labels.entry(INFER_SERVICE_ID.to_owned()).or_insert_with(|| uid.clone());
        }
    }
    let strategy = Strategy::parse(&parent.spec.scheduling_strategy.kind).unwrap_or_default();
    Stamp { owner: (INFER_SERVICE, &parent.metadata), labels, annotations }
        .label(label::SERVICE, name)
        .label(label::ROLE, &role.name)
        .label(label::STRATEGY, strategy.name())
}
