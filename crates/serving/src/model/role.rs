//! One InstanceSet: which indexes it should have, and what is there.

use std::collections::BTreeMap;

use sirdar_api::{
    core::{Meta, Pod, Timestamp},
    serving::{InstanceSet, Ledger, MAX_INSTANCES, Rollout, Strategy, WorkloadKind, names::label},
};

use super::{Crews, Fault, Health, Instance, after, is_own_failure, place_of};
use crate::{
    snapshot::{Child, Snapshot},
    spec::{self, Blueprint, Limits, Setting},
    write::is_own,
};

const LONGEST_BACK_OFF: i64 = 300;

pub struct Role<'a> {
    pub set: &'a InstanceSet,
    pub name: &'a str,
    /// Absent under `Parallel`.
    pub priority: Option<i32>,
    pub replicas: u32,
    pub limits: Limits,
    /// Why it is left as it is.
    pub invalid: Option<String>,
    pub ledger: Ledger,
    pub spec: Blueprint,
    /// The version that served when the rollout began.
    pub stable: Option<Blueprint>,
    pub is_rolling_back: bool,
    /// The `replicas` indexes that make up the role, in order.
    pub members: Vec<u32>,
    /// The further indexes that a rollout has, or is about to create.
    pub surge: Vec<u32>,
    pub instances: BTreeMap<u32, Instance<'a>>,
    /// For each index, a pod or workload that must be gone before an instance is created there.
    pub draining: BTreeMap<u32, &'a Meta>,
    /// Second workloads at an index, which infer-operator leaves behind when a role changes kind.
    pub doubles: Vec<(u32, WorkloadKind, &'a Child)>,
}

impl<'a> Role<'a> {
    pub(super) fn read(
        snapshot: &'a Snapshot,
        set: &'a InstanceSet,
        rollout: &Rollout,
        crews: &Crews<'a>,
        strays: &[&'a Pod],
    ) -> Self {
        let labels = &set.metadata.labels;
        let name = labels.get(label::ROLE).unwrap_or(&set.spec.name);
        let strategy = Strategy::parse(labels.get(label::STRATEGY).unwrap_or_default());
        let gang_labels = [&set.spec.metadata.labels, labels];
        let stands_alone = set.metadata.controller().is_none();
        let blueprint = Blueprint::of(&set.spec, &gang_labels[..if stands_alone { 2 } else { 1 }]);
        let ledger = Ledger::read(&set.metadata);

        let setting = Setting {
            service: &snapshot.key.name,
            budget: &rollout.budget,
            has_pod_groups: snapshot.has_pod_groups,
        };
        let invalid = if let Some(key) =
            [label::SERVICE, label::ROLE].iter().find(|key| !labels.contains_key(key))
        {
            Some(format!("metadata.labels: {key} is missing"))
        } else if strategy.is_none() {
            Some(format!("metadata.labels: {} is neither Parallel nor Priority", label::STRATEGY))
        } else if let Err(why) = &ledger {
            Some(format!(
                "metadata.annotations: {} {why}; remove it to start afresh",
                Ledger::ANNOTATION
            ))
        } else {
            (blueprint.as_ref().map_err(Clone::clone))
                .and_then(|blueprint| spec::check_role(&set.spec, name, blueprint, &setting))
                .map_err(|(field, why)| format!("spec.{field}: {why}"))
                .err()
        };

        let ledger = ledger.unwrap_or_default();
        let replicas = spec::instances(&set.spec).clamp(0, MAX_INSTANCES).unsigned_abs();
        let stable = ledger.stable.clone().and_then(|version| Blueprint::new(version).ok());
        let mut role = Self {
            set,
            name,
            priority: (strategy == Some(Strategy::Priority)).then(|| spec::priority(&set.spec)),
            replicas,
            limits: Limits::of(&set.spec, &rollout.budget, replicas),
            invalid,
            members: (0..)
                .filter(|index| !ledger.vacant.contains(index))
                .take(replicas as usize)
                .collect(),
            ledger,
            spec: blueprint.unwrap_or_default(),
            is_rolling_back: rollout.rollback && stable.is_some(),
            stable,
            surge: Vec::new(),
            instances: BTreeMap::new(),
            draining: BTreeMap::new(),
            doubles: Vec::new(),
        };
        role.gather(snapshot, crews, strays);
        role.surge = role.choose_surge(rollout.paused);
        role
    }

    fn gather(&mut self, snapshot: &'a Snapshot, crews: &Crews<'a>, strays: &[&'a Pod]) {
        let name = self.name;
        let index_of =
            |object| place_of(object).filter(|(role, _)| *role == name).map(|(_, index)| index);
        let mut workloads: Vec<_> = (snapshot.workloads())
            .filter_map(|(kind, workload)| Some((index_of(&workload.metadata)?, kind, workload)))
            .collect();
        workloads.sort_by_key(|(_, kind, _)| *kind != self.spec.version.kind);
        for (index, kind, workload) in workloads {
            let meta = &workload.metadata;
            let Some(pods) =
                crews.get(meta.uid.as_str()).filter(|_| is_own(meta, &self.set.metadata))
            else {
                self.draining.insert(index, meta);
                continue;
            };
            if self.instances.contains_key(&index) {
                self.doubles.push((index, kind, workload));
                continue;
            }
            let mut instance =
                Instance::read(kind, workload, pods.clone(), self.ledger.incidents.get(&index));
            instance.is_current = self.is_built_from(self.target(), index, &instance);
            self.instances.insert(index, instance);
        }
        self.draining.extend(
            strays.iter().filter_map(|pod| Some((index_of(&pod.metadata)?, &pod.metadata))),
        );
    }

    /// Keeps as many instances beyond the members as still stand in for one, the healthiest first, and adds the indexes
    /// that the budget allows. Any other instance is surplus.
    fn choose_surge(&self, is_paused: bool) -> Vec<u32> {
        if !self.is_rolling() {
            return Vec::new();
        }
        let room = self.limits.surge.min(self.replicas - self.done()) as usize;
        let lacking = (self.replicas - self.ready()) as usize;
        let mut extras: Vec<_> =
            self.instances.iter().filter(|(index, _)| !self.is_member(**index)).collect();
        extras.sort_by_key(|(_, extra)| (extra.health, !extra.is_current));
        let mut surge = Vec::new();
        for (index, extra) in extras {
            let is_useful =
                extra.is_current || (extra.health != Health::Unready && surge.len() < lacking);
            if is_useful && surge.len() < room {
                surge.push(*index);
            }
        }
        if !is_paused {
            let serving = self.outdated().filter(|(_, old)| old.health != Health::Unready).count();
            let added: Vec<_> = (self.replicas.max(self.set.spec.gang_instances)..=u32::MAX)
                .filter(|index| !self.is_member(*index) && !surge.contains(index))
                .take(room.min(serving).saturating_sub(surge.len()))
                .filter(|index| !self.instances.contains_key(index))
                .collect();
            surge.extend(added);
        }
        surge
    }

    /// The version that the role is moving to.
    pub fn target(&self) -> &Blueprint {
        self.stable.as_ref().filter(|_| self.is_rolling_back).unwrap_or(&self.spec)
    }

    pub fn is_built_from(&self, blueprint: &Blueprint, index: u32, instance: &Instance) -> bool {
        instance.revision() == blueprint.revision
            && instance.is_in_service_gang() == self.is_gang_slot(index)
    }

    /// Whether this index belongs in the gang across roles.
    pub fn is_gang_slot(&self, index: u32) -> bool {
        index < self.set.spec.gang_instances
    }

    pub fn is_member(&self, index: u32) -> bool {
        self.members.binary_search(&index).is_ok()
    }

    /// The members, and then the surge.
    pub fn wanted(&self) -> impl Iterator<Item = u32> {
        self.members.iter().chain(&self.surge).copied()
    }

    pub fn is_wanted(&self, index: u32) -> bool {
        self.is_member(index) || self.surge.contains(&index)
    }

    pub fn existing_members(&self) -> impl DoubleEndedIterator<Item = (u32, &Instance<'a>)> {
        self.members.iter().filter_map(|index| Some((*index, self.instances.get(index)?)))
    }

    /// The members that are yet to be replaced.
    pub fn outdated(&self) -> impl DoubleEndedIterator<Item = (u32, &Instance<'a>)> {
        self.existing_members().filter(|(_, instance)| !instance.is_current)
    }

    /// How many members are ready, of whatever version.
    pub fn ready(&self) -> u32 {
        self.count(|_, instance| instance.is_ready())
    }

    /// How many members are ready and need no replacing.
    pub fn done(&self) -> u32 {
        self.count(|_, instance| instance.is_ready() && instance.is_current)
    }

    /// How many members are as the spec says, which during a rollback is not what [`Self::done`] counts.
    pub fn updated(&self) -> u32 {
        self.count(|index, instance| self.is_built_from(&self.spec, index, instance))
    }

    /// How many instances are ready, the surge included.
    pub fn available(&self) -> u32 {
        self.wanted()
            .filter(|index| self.instances.get(index).is_some_and(Instance::is_ready))
            .count() as u32
    }

    fn count(&self, counts: impl Fn(u32, &Instance) -> bool) -> u32 {
        self.existing_members().filter(|(index, instance)| counts(*index, instance)).count() as u32
    }

    /// Whether every member is ready and as the spec says.
    pub fn is_settled(&self) -> bool {
        (self.ready(), self.updated()) == (self.replicas, self.replicas)
    }

    pub fn is_rolling(&self) -> bool {
        self.ledger.rolling || self.outdated().next().is_some()
    }

    /// Whether there is an old version to protect, and no instance of the new one is ready.
    pub fn is_on_trial(&self) -> bool {
        !self.is_rolling_back
            && self.stable.as_ref().is_some_and(|stable| stable.revision != self.spec.revision)
            && !self.instances.values().any(|new| new.is_current && new.health != Health::Unready)
    }

    /// Whether the last incident at this index was of the new version.
    pub fn broke_as_new(&self, index: u32) -> bool {
        self.ledger.incidents.get(&index).is_some_and(|it| it.revision == self.spec.revision)
    }

    /// Whether a pod of the new version has failed on healthy hardware.
    pub fn new_version_failed(&self) -> bool {
        self.wanted().any(|index| {
            let instance = self.instances.get(&index);
            let was_rebuilt = self.ledger.incidents.get(&index).is_some_and(|incident| {
                incident.revision == self.spec.revision && is_own_failure(&incident.failure.cause)
            });
            instance.map_or(was_rebuilt, |instance| {
                instance.is_current
                    && (was_rebuilt || matches!(instance.fault, Some(Fault::Exhausted { .. })))
            })
        })
    }

    /// When an instance that keeps failing in this version may be created again. The first rebuild does not wait.
    pub fn back_off_ends(&self, index: u32, blueprint: &Blueprint) -> Option<Timestamp> {
        let incident = self.ledger.incidents.get(&index)?;
        (incident.streak > 0 && incident.revision == blueprint.revision)
            .then(|| after(incident.failure.at, LONGEST_BACK_OFF.min(1 << incident.streak.min(16))))
    }
}
