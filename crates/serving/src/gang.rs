//! The gang across roles: the first `gangInstances` instances of each role share one PodGroup.

use serde_json::json;
use sirdar_api::{
    core::Timestamp,
    group::{POD_GROUP, PodGroupSpec},
    serving::{
        INFER_SERVICE, INSTANCE_SET,
        names::{self, label},
        reason,
    },
};

use crate::{
    children::{self, Wanted},
    model::{Instance, Role, Service, after},
    moves,
    write::{Keys, Stamp, Step, Write},
};

const DEFAULT_TIMEOUT: u32 = 300;

/// How many instances of a role the gang needs.
pub fn share(role: &Role) -> u32 {
    role.set.spec.gang_instances.min(role.replicas)
}

pub fn roles<'s, 'a>(service: &'s Service<'a>) -> impl Iterator<Item = &'s Role<'a>> + Clone {
    service.valid_roles().filter(|role| share(role) > 0)
}

/// Whether fewer of a role's instances have nodes than the gang needs. Any instances will do.
pub fn is_short(role: &Role) -> bool {
    role.instances.values().filter(|instance| instance.is_placed()).count() < share(role) as usize
}

/// Whether this role waits in vain for nodes while other roles of the gang hold theirs.
pub fn strands_others(service: &Service, role: &Role) -> bool {
    is_short(role)
        && role.instances.values().any(|instance| !instance.is_placed())
        && roles(service).any(|other| {
            other.name != role.name && other.instances.values().any(Instance::is_placed)
        })
}

/// When the gang gives up its nodes because of this role.
pub fn release_time(service: &Service, role: &Role) -> Option<Timestamp> {
    let timeout =
        service.parent.and_then(|parent| parent.spec.scheduling_strategy.gang_timeout_seconds);
    Some(after(role.ledger.unplaced_since?, timeout.unwrap_or(DEFAULT_TIMEOUT).into()))
}

/// Deletes the placed instances of a gang that has been incomplete for too long. They come back to wait as one.
pub fn release(service: &Service) -> Option<Step> {
    let is_due =
        |role: &&Role| release_time(service, role).is_some_and(|time| time <= service.snapshot.now);
    let short = roles(service).find(is_due)?;
    let message = format!(
        "{} has lacked nodes for its share of the gang since {}, so the other roles give theirs up",
        short.name, short.ledger.unplaced_since?
    );
    let mut writes =
        vec![Write::warn(INSTANCE_SET, &short.set.metadata, reason::CHIPS_RELEASED, message)];
    // Its own go first: once the others' are gone, nothing says that a release was under way.
    for role in [short].into_iter().chain(roles(service).filter(|role| role.name != short.name)) {
        let placed = role.instances.values().filter(|instance| instance.is_placed());
        writes.extend(placed.map(|instance| Write::delete(instance.kind.kind(), instance.meta())));
    }
    Some(writes.into())
}

/// Keeps the shared PodGroup in step with the pods that are in it or about to be.
pub fn pod_group(service: &Service) -> Vec<Write> {
    let name = names::service_gang(service.name());
    let existing =
        service.snapshot.children_of_kind(POD_GROUP).find(|group| group.metadata.name == name);
    let mut spec = PodGroupSpec::default();
    let mut is_in_use = false;
    for role in &service.roles {
        let joined = role.instances.iter().filter(|(_, instance)| instance.is_in_service_gang());
        let coming = (0..share(role)).filter(|index| !role.instances.contains_key(index));
        for (index, pods) in (joined
            .map(|(index, instance)| (*index, Some(instance.workload.spec.replicas))))
        .chain(coming.map(|index| (index, None)))
        {
            is_in_use |= pods.is_some();
            let blueprint = service.blueprint(role, index);
            let pods = pods.unwrap_or(blueprint.pods());
            spec.min_member = spec.min_member.saturating_add(pods);
            let of_role = spec.min_task_member.entry(role.name.to_owned()).or_default();
            *of_role = of_role.saturating_add(pods);
            spec.min_resources.add(&blueprint.requests(pods), 1);
        }
    }
    let Some(first) =
        service.roles.iter().find(|role| spec.min_task_member.contains_key(role.name))
    else {
        // With no role in sight, the service is being deleted, perhaps leaving its pods running.
        let unused = existing.filter(|group| {
            !service.roles.is_empty() && !service.snapshot.is_leaving(&group.metadata)
        });
        return unused.map(|group| Write::delete(POD_GROUP, &group.metadata)).into_iter().collect();
    };
    // An empty group already takes its place in a queue, so it waits for its turn too.
    if existing.is_none() && !is_in_use && moves::first_unready(service, first.priority).is_some() {
        return Vec::new();
    }

    let owner = service
        .parent
        .map_or((INSTANCE_SET, &first.set.metadata), |it| (INFER_SERVICE, &it.metadata));
    // What a group says about placement overrides its pods, so it says only what holds for every role.
    let mut common = children::inherited(first);
    for other in roles(service).map(children::inherited) {
        let keep = |keys: &mut Keys, theirs: &Keys| {
            keys.retain(|key, value| theirs.get(key) == Some(value))
        };
        keep(&mut common.labels, &other.labels);
        keep(&mut common.annotations, &other.annotations);
    }
    common.labels.remove(label::ROLE);
    let stamp = Stamp { owner, ..common }.label(label::OPERATOR, "true");
    Wanted::new(POD_GROUP, name, stamp, json!(spec))
        .remembering_keys()
        .writes(service, None, existing)
}
