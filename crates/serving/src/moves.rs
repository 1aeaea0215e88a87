//! Which instances to create and which to delete: the order of roles, and the pace of a rollout.

use std::collections::BTreeMap;

use crate::{
    gang,
    model::{Fault, Health, Instance, Role, Service},
};

/// What one role does now.
#[derive(Debug, Default)]
pub struct Moves<'a> {
    pub create: Vec<u32>,
    /// Surplus instances, and old ones whose turn has come.
    pub delete: Vec<u32>,
    /// Faulty instances.
    pub rebuild: Vec<u32>,
    /// The role that each missing or outdated instance waits for, if any.
    pub waits: BTreeMap<u32, &'a str>,
}

/// The moves of each role, in the order of [`Service::roles`].
pub fn decide<'a>(service: &Service<'a>) -> Vec<Moves<'a>> {
    let mut all: Vec<Moves> = Vec::new();
    let gang_priority = gang::roles(service).map(|role| role.priority).min().flatten();
    let unplaced = gang::roles(service).find(|role| gang::is_short(role)).map(|role| role.name);
    for role in &service.roles {
        let gates = Gates {
            own: gate(service, role.priority, &all).or(unplaced.filter(|_| gang::share(role) > 0)),
            gang: gate(service, gang_priority, &all),
        };
        all.push(if role.invalid.is_none() {
            role_moves(service, role, &gates)
        } else {
            Moves::default()
        });
    }
    all
}

/// The roles that hold back a role's instances.
struct Gates<'a> {
    own: Option<&'a str>,
    /// The gang across roles is placed at once, so all of it starts with its most urgent role.
    gang: Option<&'a str>,
}

fn is_ahead(priority: Option<i32>, of: Option<i32>) -> bool {
    priority.zip(of).is_some_and(|(one, other)| one < other)
}

/// The most urgent role ahead of this priority that is short of a ready instance.
pub fn first_unready<'a>(service: &Service<'a>, priority: Option<i32>) -> Option<&'a str> {
    let short = service.roles.iter().filter(|role| role.ready() < role.replicas);
    (short.map(|role| (role.name, role.priority)).chain(service.absent.iter().copied()))
        .filter(|(_, other)| is_ahead(*other, priority))
        .min_by_key(|(_, other)| *other)
        .map(|(name, _)| name)
}

/// The role that one of this priority must wait for. `earlier` holds the moves of all more urgent roles.
///
/// A more urgent role must be ready in its current version. The exception is a rollout of both: there they take turns,
/// and the less urgent moves whenever the other is at full strength and has stopped to let it catch up.
fn gate<'a>(service: &Service<'a>, priority: Option<i32>, earlier: &[Moves]) -> Option<&'a str> {
    first_unready(service, priority).or_else(|| {
        let take_turns =
            service.valid_roles().any(|role| role.is_rolling() && role.priority >= priority);
        let is_busy = |role: &Role, moves: &Moves| {
            let is_unready = |index| role.instances.get(index).is_none_or(|it| !it.is_ready());
            let is_updating = !take_turns && role.outdated().next().is_some();
            is_updating
                || role.surge.iter().any(is_unready)
                || moves.delete.iter().any(|it| role.is_member(*it))
        };
        (service.roles.iter().zip(earlier))
            .filter(|(role, _)| {
                is_ahead(role.priority, priority) && role.invalid.is_none() && !service.is_held()
            })
            .find(|(role, moves)| is_busy(role, moves))
            .map(|(role, _)| role.name)
    })
}

fn role_moves<'a>(service: &Service<'a>, role: &Role<'a>, gates: &Gates<'a>) -> Moves<'a> {
    let mut moves = Moves::default();
    let gate = |index| if role.is_gang_slot(index) { gates.gang } else { gates.own };
    for (index, instance) in &role.instances {
        if !role.is_wanted(*index) {
            moves.delete.push(*index);
        } else if matches!(instance.fault, Some(Fault::Recorded)) {
            moves.rebuild.push(*index);
        }
    }
    for index in role.wanted().filter(|index| !role.instances.contains_key(index)) {
        let back_off = role.back_off_ends(index, service.blueprint(role, index));
        if let Some(ahead) = gate(index) {
            moves.waits.insert(index, ahead);
        } else if !role.draining.contains_key(&index)
            && back_off.is_none_or(|end| end <= service.snapshot.now)
        {
            moves.create.push(index);
        }
    }
    if !service.is_held() {
        roll(service, role, &gate, &mut moves);
    } else if service.stalled == Some(role.name) {
        moves.delete.extend(lost_to_trial(role));
    }
    moves
}

/// The instances of a stalled version beyond the budget, which replaced old ones that broke. They are to come back in
/// the version that served. The oldest stays, so that the rollout resumes if it works after all.
fn lost_to_trial(role: &Role) -> Vec<u32> {
    let mut new: Vec<_> = role.instances.iter().filter(|(_, it)| it.is_current).collect();
    new.sort_by_key(|(index, it)| (it.meta().creation_timestamp, role.is_member(**index)));
    let oldest = new.first().map(|(index, _)| **index);
    (new.into_iter().filter(|(index, _)| role.is_member(**index)))
        .skip(role.limits.unavailable as usize)
        .filter(|(index, it)| {
            Some(**index) != oldest && it.fault.is_none() && !role.broke_as_new(**index)
        })
        .map(|(index, _)| *index)
        .collect()
}

/// Deletes old instances: the broken ones at once, since they serve nobody, and then ready ones from the last down.
/// None is deleted unless its replacement could be created.
fn roll<'a>(
    service: &Service<'a>,
    role: &Role<'a>,
    gate: &dyn Fn(u32) -> Option<&'a str>,
    moves: &mut Moves<'a>,
) {
    let floor = role.replicas.saturating_sub(role.limits.unavailable);
    let mut spare = role.available().saturating_sub(floor);
    let mut begun = role.replicas - role.outdated().count() as u32;
    for health in [Health::Unready, Health::Ready] {
        for (index, _) in role.outdated().rev().filter(|(_, old)| old.health == health) {
            let is_serving = health == Health::Ready;
            if moves.rebuild.contains(&index) || (is_serving && spare == 0) {
                continue;
            }
            match gate(index).or_else(|| laggard(service, role, begun).filter(|_| is_serving)) {
                Some(other) => drop(moves.waits.insert(index, other)),
                None => {
                    moves.delete.push(index);
                    begun += 1;
                    spare -= u32::from(is_serving);
                }
            }
        }
    }
}

/// A role that must catch up before this one, having begun to replace `begun` instances, replaces another.
///
/// The role that is furthest behind may always go on. Any other may go as far as each other role's next batch will
/// take that role, so the share of new instances never differs by more than one batch.
fn laggard<'a>(service: &Service<'a>, role: &Role, begun: u32) -> Option<&'a str> {
    let holds_back = |other: &&Role| {
        let batch = other.limits.unavailable.saturating_add(other.limits.surge).min(other.replicas);
        let done = other.done();
        begun * other.replicas > done * role.replicas
            && (begun + 1) * other.replicas > (done + batch) * role.replicas
    };
    let mut others =
        service.valid_roles().filter(|other| other.name != role.name && other.is_rolling());
    others.find(holds_back).map(|other| other.name)
}

/// The instances whose chips a rebuilt member of this role may have: the unready ones of less urgent roles.
pub fn yielding_to<'s, 'a>(
    service: &'s Service<'a>,
    role: &Role,
) -> impl Iterator<Item = &'s Instance<'a>> {
    let priority = role.priority;
    (service.valid_roles().filter(move |other| is_ahead(priority, other.priority)))
        .flat_map(|other| other.instances.values())
        .filter(|instance| instance.health == Health::Unready && !instance.is_in_service_gang())
        // One whose retries are spent would get another by being created again.
        .filter(|instance| !matches!(instance.fault, Some(Fault::Exhausted { .. })))
}
