//! A service as its rules see it: roles in starting order, each with its instances.

mod instance;
mod role;

use std::collections::HashMap;

pub use instance::{Fault, Health, Instance, is_own_failure};
pub use role::Role;
use sirdar_api::{
    core::{Kind, Meta, Pod, SignedDuration, Timestamp},
    serving::{InferService, InstanceSet, Rollout, Strategy, names::label},
};

use crate::{
    snapshot::Snapshot,
    spec::{self, Blueprint},
};

const DEFAULT_PROGRESS_DEADLINE: u32 = 1800;

pub struct Service<'a> {
    pub snapshot: &'a Snapshot,
    /// Absent for InstanceSets that stand alone, and once the service is being deleted.
    pub parent: Option<&'a InferService>,
    /// One for each role of the parent's spec, unless that is invalid.
    pub blueprints: Vec<Blueprint>,
    /// Why the parent's spec is not handed down. Its InstanceSets go on as they are.
    pub invalid: Option<String>,
    pub rollout: Rollout,
    pub roles: Vec<Role<'a>>,
    /// The roles of the spec that have no InstanceSet yet, with their priorities.
    pub absent: Vec<(&'a str, Option<i32>)>,
    /// Pods whose workload is gone.
    pub strays: Vec<&'a Pod>,
    /// The role whose new version has failed to start.
    pub stalled: Option<&'a str>,
}

/// The pods of each workload, by its UID.
type Crews<'a> = HashMap<&'a str, Vec<&'a Pod>>;

impl<'a> Service<'a> {
    pub fn read(snapshot: &'a Snapshot) -> Self {
        let parent = snapshot.service.as_deref().filter(|it| !snapshot.is_leaving(&it.metadata));
        let checked = parent.map(|parent| {
            spec::check_service(&parent.spec, &snapshot.key.name, snapshot.has_pod_groups, "spec")
        });
        let (blueprints, invalid) = match checked.unwrap_or(Ok(Vec::new())) {
            Ok(blueprints) => (blueprints, snapshot.rejected.clone()),
            Err(why) => (Vec::new(), Some(why)),
        };
        let mut rollout = parent.map(|parent| parent.spec.rollout.clone()).unwrap_or_default();
        // Whatever an invalid edit meant to say about the rollout, it did not ask for more of it.
        rollout.paused |= invalid.is_some();

        let (crews, strays) = sort_pods(snapshot);
        let is_ours = |set: &&InstanceSet| {
            let owner = set.metadata.controller().map(|owner| &owner.uid);
            !snapshot.is_leaving(&set.metadata)
                && (owner.is_none() || owner == parent.map(|parent| &parent.metadata.uid))
        };
        let mut roles: Vec<_> = (snapshot.instance_sets.iter().map(|set| &**set).filter(is_ours))
            .map(|set| Role::read(snapshot, set, &rollout, &crews, &strays))
            .collect();
        let listed = parent.map_or(&[][..], |parent| &parent.spec.roles);
        roles
            .sort_by_key(|role| (role.priority, listed.iter().position(|it| it.name == role.name)));
        let ordered = parent
            .and_then(|parent| Strategy::parse(&parent.spec.scheduling_strategy.kind))
            == Some(Strategy::Priority);
        let absent = (listed.iter().take(blueprints.len()))
            .filter(|listed| roles.iter().all(|role| role.name != listed.name))
            .map(|listed| (listed.name.as_str(), ordered.then(|| spec::priority(listed))))
            .collect();

        let mut service = Self {
            snapshot,
            parent,
            blueprints,
            invalid,
            rollout,
            roles,
            absent,
            strays,
            stalled: None,
        };
        let stalls = |role: &&Role| {
            role.is_on_trial()
                && (role.new_version_failed()
                    || service.trial_ends(role).is_some_and(|end| end <= snapshot.now))
        };
        service.stalled = service.roles.iter().find(stalls).map(|role| role.name);
        service
    }

    pub fn name(&self) -> &'a str {
        &self.snapshot.key.name
    }

    /// The set that this service is a copy of, and which copy.
    pub fn membership(&self) -> Option<(&'a str, u32)> {
        let labels = &self.parent?.metadata.labels;
        Some((labels.get(label::SET)?, labels.get(label::SERVICE_INDEX)?.parse().ok()?))
    }

    /// The roles that can be acted on.
    pub fn valid_roles(&self) -> impl Iterator<Item = &Role<'a>> + Clone {
        self.roles.iter().filter(|role| role.invalid.is_none())
    }

    /// Whether old instances are to stay for now.
    pub fn is_held(&self) -> bool {
        self.rollout.paused || self.stalled.is_some()
    }

    /// When the oldest instance of a role's untried version has had long enough to become ready.
    pub fn trial_ends(&self, role: &Role) -> Option<Timestamp> {
        let new = role.instances.values().filter(|instance| instance.is_current);
        let began = new.filter_map(|instance| instance.meta().creation_timestamp).min()?;
        let deadline = self.rollout.progress_deadline_seconds.unwrap_or(DEFAULT_PROGRESS_DEADLINE);
        role.is_on_trial().then(|| after(began, deadline.into()))
    }

    /// The version that an instance has, or would be created with.
    ///
    /// While a rollout is held, what is lost comes back in the version that served. Only a failed instance of the new
    /// version comes back as it was, so that the rollout resumes if it works after all.
    pub fn blueprint<'r>(&self, role: &'r Role, index: u32) -> &'r Blueprint {
        let Some(stable) = &role.stable else { return &role.spec };
        let is_stable = match role.instances.get(&index) {
            Some(instance) => instance.revision() == stable.revision,
            None if self.rollout.paused || role.is_rolling_back => true,
            None => self.stalled.is_some() && role.is_member(index) && !role.broke_as_new(index),
        };
        if is_stable { stable } else { &role.spec }
    }
}

/// Ties each pod to its workload by UID, never by name or labels, which a replacement shares.
fn sort_pods(snapshot: &Snapshot) -> (Crews<'_>, Vec<&Pod>) {
    fn controller(object: &Meta) -> Option<&str> {
        object.controller().map(|owner| owner.uid.as_str())
    }
    let replica_sets: HashMap<_, _> = (snapshot.children_of_kind(Kind::REPLICA_SET))
        .map(|set| (set.metadata.uid.as_str(), controller(&set.metadata)))
        .collect();
    let mut crews: Crews = (snapshot.workloads())
        .filter(|(_, workload)| !snapshot.is_leaving(&workload.metadata))
        .map(|(_, workload)| (workload.metadata.uid.as_str(), Vec::new()))
        .collect();
    let mut strays = Vec::new();
    for pod in &snapshot.pods {
        let owner = controller(&pod.metadata);
        // A pod that nobody owns is for the next workload to adopt.
        if let Some(workload) =
            owner.and_then(|uid| replica_sets.get(uid).copied().unwrap_or(owner))
        {
            crews.get_mut(workload).unwrap_or(&mut strays).push(&**pod);
        }
    }
    (crews, strays)
}

/// The role and the index in an object's labels.
pub fn place_of(object: &Meta) -> Option<(&str, u32)> {
    Some((object.labels.get(label::ROLE)?, object.labels.get(label::INDEX)?.parse().ok()?))
}

pub fn after(time: Timestamp, seconds: i64) -> Timestamp {
    time.checked_add(SignedDuration::from_secs(seconds)).unwrap_or(Timestamp::MAX)
}
