//! The next writes for a service.

use std::collections::{HashMap, HashSet};

use sirdar_api::{
    core::{Kind, Timestamp},
    group::POD_GROUP,
    serving::{INSTANCE_SET, names, reason},
};

use crate::{
    children::{self, Wanted},
    gang, handover, ledger,
    model::{Instance, Role, Service},
    moves::{self, Moves},
    pods,
    snapshot::Child,
    write::{Step, Write},
};

/// Each stage is planned only once the earlier ones have nothing left to write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    TakeOver,
    HandDown,
    Record,
    Act,
}

#[derive(Debug)]
pub struct Plan {
    pub stage: Stage,
    pub steps: Vec<Step>,
}

pub fn plan(service: &Service) -> Plan {
    type Planner = fn(&Service) -> Vec<Step>;
    let planners: [(Stage, Planner); 4] = [
        (Stage::TakeOver, handover::take_over),
        (Stage::HandDown, handover::hand_down),
        (Stage::Record, ledger::record),
        (Stage::Act, act),
    ];
    let mut plans =
        planners.into_iter().map(|(stage, planner)| Plan { stage, steps: planner(service) });
    plans
        .find(|plan| !plan.steps.is_empty())
        .unwrap_or(Plan { stage: Stage::Act, steps: Vec::new() })
}

/// The first time after `now` at which the plan changes though nothing else does.
pub fn next_deadline(service: &Service) -> Option<Timestamp> {
    let of_roles = service.valid_roles().flat_map(|role| {
        let missing = role.wanted().filter(|index| !role.instances.contains_key(index));
        (missing.map(|index| role.back_off_ends(index, service.blueprint(role, index))))
            .chain([service.trial_ends(role), gang::release_time(service, role)])
            .flatten()
    });
    let of_pods = pods::doomed(service).into_iter().map(|(time, _)| time);
    of_roles.chain(of_pods).filter(|time| *time > service.snapshot.now).min()
}

fn act(service: &Service) -> Vec<Step> {
    let due = pods::doomed(service).into_iter().filter(|(time, _)| *time <= service.snapshot.now);
    let mut steps: Vec<_> = due.map(|(_, writes)| Step::from(writes)).collect();
    if let Some(release) = gang::release(service) {
        steps.push(release);
        return steps;
    }
    // The gang's pods must find their group in place, so they follow it in one step.
    let mut gang = gang::pod_group(service);
    let existing = (service.snapshot.children.iter())
        .map(|(kind, child)| ((*kind, child.metadata.name.as_str()), &**child))
        .collect();
    for (role, moves) in service.roles.iter().zip(moves::decide(service)) {
        if role.invalid.is_none() {
            let mut writer = Writer {
                service,
                role,
                existing: &existing,
                kept: HashSet::new(),
                steps: &mut steps,
            };
            writer.write(&moves, &mut gang);
        }
    }
    steps.push(gang.into());
    steps.retain(|step| !step.writes.is_empty());
    steps
}

/// Turns the moves of one role into steps.
struct Writer<'w, 'a> {
    service: &'w Service<'a>,
    role: &'w Role<'a>,
    existing: &'w HashMap<(Kind, &'a str), &'a Child>,
    /// The Services, PodGroups and autoscalers that the role has a use for.
    kept: HashSet<(Kind, String)>,
    steps: &'w mut Vec<Step>,
}

impl Writer<'_, '_> {
    fn write(&mut self, moves: &Moves, gang: &mut Vec<Write>) {
        let (service, role) = (self.service, self.role);
        for wanted in children::role_wide(service, role) {
            let writes = self.bring_about(wanted);
            self.step(writes);
        }
        let has_leads = pods::has_leads(role);
        for (index, instance) in &role.instances {
            let writes = if moves.rebuild.contains(index) {
                self.rebuild(*index, instance)
            } else if moves.delete.contains(index) {
                vec![Write::delete(instance.kind.kind(), instance.meta())]
            } else {
                self.maintain(*index, instance, has_leads);
                continue;
            };
            self.step(writes);
        }
        for index in &moves.create {
            let mut writes = self.companions(*index);
            writes.push(children::create_workload(service, role, *index));
            if role.is_gang_slot(*index) { gang.extend(writes) } else { self.step(writes) }
        }
        for (index, kind, double) in &role.doubles {
            if !role.is_wanted(*index) || role.instances.get(index).is_some_and(Instance::is_ready)
            {
                self.step(vec![Write::delete(kind.kind(), &double.metadata)]);
            }
        }
        self.sweep();
    }

    /// The chips are freed first: once the faulty workload is gone, nothing says that a rebuild was under way.
    fn rebuild(&self, index: u32, instance: &Instance) -> Vec<Write> {
        let mut writes = Vec::new();
        for other in
            moves::yielding_to(self.service, self.role).filter(|_| self.role.is_member(index))
        {
            let message = format!(
                "deleted {}, which was not ready, to make room for {}",
                other.meta().name,
                instance.meta().name
            );
            writes.push(Write::delete(other.kind.kind(), other.meta()));
            writes.push(Write::warn(
                INSTANCE_SET,
                &self.role.set.metadata,
                reason::CHIPS_RELEASED,
                message,
            ));
        }
        writes.push(Write::delete(instance.kind.kind(), instance.meta()));
        writes
    }

    fn maintain(&mut self, index: u32, instance: &Instance, has_lead: bool) {
        let (service, role) = (self.service, self.role);
        let retired = &role.ledger.retired;
        let stale: [Vec<_>; 2] =
            [retired.labels.iter().collect(), retired.annotations.iter().collect()];
        let stamp = children::workload_stamp(service, role, index);
        self.step(stamp.update(
            instance.kind.kind(),
            instance.meta(),
            [&stale[0], &stale[1]],
            None,
        ));
        self.step(pods::labels(instance, service.blueprint(role, index).version.gang, has_lead));
        let repairs = self.companions(index);
        self.step(repairs);
    }

    fn companions(&mut self, index: u32) -> Vec<Write> {
        let wanted = children::companions(self.service, self.role, index);
        wanted.into_iter().flat_map(|wanted| self.bring_about(wanted)).collect()
    }

    fn bring_about(&mut self, wanted: Wanted) -> Vec<Write> {
        let existing = self.existing.get(&(wanted.kind, wanted.name.as_str())).copied();
        self.kept.insert((wanted.kind, wanted.name.clone()));
        wanted.writes(self.service, Some(&self.role.ledger.retired), existing)
    }

    /// Deletes what the role has no more use for. An instance that is being replaced keeps its address and its group.
    fn sweep(&mut self) {
        let (snapshot, role, name) = (self.service.snapshot, self.role, self.service.name());
        let is_unsettled = |index: &u32| {
            role.instances.get(index).is_none_or(|it| !it.is_current || it.fault.is_some())
        };
        for index in role.wanted().filter(is_unsettled) {
            self.kept.insert((Kind::SERVICE, names::instance_service(name, role.name, index)));
            self.kept.insert((POD_GROUP, names::pod_group(name, role.name, index)));
        }
        self.kept.insert((POD_GROUP, names::service_gang(name)));
        for (kind, child) in &snapshot.children {
            let meta = &child.metadata;
            if [Kind::SERVICE, Kind::AUTOSCALER, POD_GROUP].contains(kind)
                && meta.controller().is_some_and(|owner| owner.uid == role.set.metadata.uid)
                && !snapshot.is_leaving(meta)
                && !self.kept.contains(&(*kind, meta.name.clone()))
            {
                self.step(vec![Write::delete(*kind, meta)]);
            }
        }
    }

    fn step(&mut self, writes: Vec<Write>) {
        if !writes.is_empty() {
            self.steps.push(Step { role: Some(self.role.name.to_owned()), writes });
        }
    }
}
