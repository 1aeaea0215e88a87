//! Keeps the placement engine in step with the cluster.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use sirdar_api::{
    assignment,
    core::{ConfigMap, Key, Kind, Meta, Node, Pod, Strings, Workload},
    group::{PodGroup, homes},
    vnpu::templates,
};
use sirdar_npu::Catalog;
use sirdar_placement::{Engine, GroupSpec, Labels, Name, Part};

use crate::{
    Options,
    read::{
        self,
        group::Automatic,
        static_slices::{self, StaticSlices},
    },
    sources::{Change, Sources},
};

const REMEMBERED_COMPLAINTS: usize = 10_000;

pub struct Mirror {
    pub engine: Engine,
    pub sources: Sources,
    /// Groups whose record may have changed, and whether the engine still knows each.
    touched: HashMap<Key, bool>,
    /// Malformed objects that have yet to be given their Event.
    pub complaints: Vec<Complaint>,
    /// By UID, what has been said already.
    complained: HashSet<(String, String)>,
    options: Options,
    catalog: Catalog,
    static_slices: StaticSlices,
    rosters: HashMap<Key, Roster>,
}

pub struct Complaint {
    pub kind: Kind,
    pub about: Meta,
    pub reason: &'static str,
    pub message: String,
}

/// What a PodGroup holds beside its status.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    pub automatic: Option<Automatic>,
    /// The value of [`homes::KEY`].
    pub homes: Option<String>,
}

/// The pods of one group.
#[derive(Default)]
struct Roster {
    members: usize,
    /// Those that are not bound, by UID. What they ask for depends on their group and their volumes.
    waiting: HashMap<String, Arc<Pod>>,
    /// A member of an automatic group, from which the group is made.
    founder: Option<Arc<Pod>>,
    /// The labels and annotations of the PodGroup with which the waiting pods were read.
    steered_by: Option<(Strings, Strings)>,
    /// Where each rank was last bound.
    homes: BTreeMap<u32, Name>,
}

/// What a batch of changes leaves to do, once each.
#[derive(Default)]
struct Stale {
    nodes: HashSet<String>,
    groups: HashSet<Key>,
    volumes: bool,
    priorities: bool,
    templates: bool,
}

impl Mirror {
    pub fn new(sources: Sources, options: Options) -> Self {
        Self {
            engine: Engine::new(options.settings.clone()),
            sources,
            touched: HashMap::new(),
            complaints: Vec::new(),
            complained: HashSet::new(),
            options,
            catalog: Catalog::default(),
            static_slices: StaticSlices::default(),
            rosters: HashMap::new(),
        }
    }

    pub fn apply(&mut self, changes: impl IntoIterator<Item = Change>) {
        let mut stale = Stale::default();
        for change in changes {
            match change {
                Change::Pod { old, new } => self.change_pod(old.as_ref(), new.as_ref(), &mut stale),
                Change::Node(name) => drop(stale.nodes.insert(name)),
                Change::Group(key) => drop(stale.groups.insert(key)),
                Change::Queue(key) => match self.sources.queues.get(&key) {
                    Some(queue) => self.engine.set_queue(read::queue::read(&queue)),
                    None => self.engine.remove_queue(&key.name),
                },
                Change::Budget(key) => match self.sources.budgets.get(&key) {
                    Some(budget) => self.engine.set_budget(read::queue::budget(&budget)),
                    None => self.engine.remove_budget(&read::key(&key)),
                },
                Change::Namespace(key) => {
                    let namespace = self.sources.namespaces.get(&key);
                    let labels = namespace
                        .map_or_else(Labels::default, |it| read::labels(&it.metadata.labels));
                    self.engine.set_namespace(&key.name, labels);
                }
                Change::Priorities => stale.priorities = true,
                Change::Volumes => stale.volumes = true,
                Change::Templates(config) => {
                    stale.templates |= self.load_templates(config.as_deref())
                }
            }
        }
        self.refresh(stale);
    }

    /// The version of a waiting pod that the engine decided on.
    pub fn waiting(&self, group: &Key, uid: &str) -> Option<&Arc<Pod>> {
        self.rosters.get(group)?.waiting.get(uid)
    }

    /// The records that may have changed since the last call; `None` for a group that is gone.
    pub fn take_records(&mut self) -> Vec<(Key, Option<Record>)> {
        let touched = std::mem::take(&mut self.touched);
        let with_record = |(key, exists): (Key, bool)| {
            let record = exists.then(|| self.record(&key).unwrap_or_default());
            (key, record)
        };
        touched.into_iter().map(with_record).collect()
    }

    fn record(&self, key: &Key) -> Option<Record> {
        let recorded = self.sources.groups.get(key);
        let roster = self.rosters.get(key)?;
        let earlier = recorded.map(|group| homes::read(&group.metadata)).unwrap_or_default();
        let earlier = earlier.iter().map(|(rank, node)| (*rank, node.as_str()));
        let automatic = roster.founder.as_ref().and_then(|pod| self.automatic(pod));
        // A bare pod never comes back.
        let returns = automatic.as_ref().is_none_or(|group| !group.owner.is(Kind::POD));
        let homes =
            homes::format(earlier.chain(roster.homes.iter().map(|(rank, node)| (*rank, &**node))));
        Some(Record {
            automatic,
            homes: homes.filter(|_| returns && self.options.settings.prefer_previous_node),
        })
    }

    fn refresh(&mut self, mut stale: Stale) {
        if stale.templates {
            stale
                .nodes
                .extend(self.sources.nodes.list().iter().map(|node| node.metadata.name.clone()));
        }
        if stale.priorities {
            stale
                .groups
                .extend(self.sources.groups.list().iter().map(|group| group.metadata.key()));
        }
        // The engine breaks some ties by order of arrival.
        let mut new_slices = false;
        for name in itertools::sorted(stale.nodes) {
            let Some(node) = self.sources.nodes.get(&Key::cluster_wide(&name)) else {
                self.engine.remove_node(&name);
                continue;
            };
            new_slices |= self.static_slices.learn(&node);
            self.set_node(&node);
        }
        for key in itertools::sorted(stale.groups) {
            self.set_group(key);
        }
        if stale.volumes {
            self.read_again(|pod| read::volumes::claims(pod).next().is_some());
        }
        if new_slices {
            self.read_again(|pod| static_slices::named_in(&pod.spec.requests()).next().is_some());
        }
    }

    /// Tells the engine anew of the waiting pods that pass the test.
    fn read_again(&mut self, is_stale: fn(&Pod) -> bool) {
        let waiting = self.rosters.values().flat_map(|roster| roster.waiting.values());
        for pod in waiting.filter(|pod| is_stale(pod)).cloned().collect::<Vec<_>>() {
            self.set_pod(&pod, Some(&PodGroup::key_of(&pod.metadata)));
        }
    }

    fn change_pod(&mut self, old: Option<&Arc<Pod>>, new: Option<&Arc<Pod>>, stale: &mut Stale) {
        let group_of = |pod: Option<&Arc<Pod>>| {
            pod.filter(|pod| self.options.serves(pod)).map(|pod| PodGroup::key_of(&pod.metadata))
        };
        let (was, is) = (group_of(old), group_of(new));
        if let Some((key, pod)) = is.as_ref().zip(new) {
            self.join(key, pod, was != is, stale);
        }
        if let Some((key, pod)) = was.as_ref().zip(old).filter(|_| was != is) {
            self.leave(key, pod, stale);
        }
        match (old, new) {
            (_, Some(pod)) if is.is_some() || pod.node().is_some() => {
                self.set_pod(pod, is.as_ref())
            }
            (Some(pod), None) => self.engine.remove_pod(&pod.metadata.uid),
            _ => {}
        }
    }

    fn join(&mut self, key: &Key, pod: &Arc<Pod>, is_new: bool, stale: &mut Stale) {
        let groups = &self.sources.groups;
        let roster = self.rosters.entry(key.clone()).or_insert_with(|| {
            stale.groups.insert(key.clone());
            Roster {
                steered_by: groups.get(key).map(|group| steering_keys(&group)),
                ..Roster::default()
            }
        });
        roster.members += usize::from(is_new);
        // The newest pod carries the owner's latest template.
        let is_newest = |founder: &Arc<Pod>| {
            founder.metadata.creation_timestamp <= pod.metadata.creation_timestamp
        };
        if (is_new || pod.node().is_none())
            && PodGroup::is_automatic_for(&pod.metadata)
            && roster.founder.as_ref().is_none_or(is_newest)
        {
            roster.founder = Some(pod.clone());
            stale.groups.insert(key.clone());
        }
        let Some(node) = pod.node() else {
            roster.waiting.insert(pod.metadata.uid.clone(), pod.clone());
            return;
        };
        if roster.waiting.remove(&pod.metadata.uid).is_some() && roster.waiting.is_empty() {
            roster.waiting.shrink_to_fit();
        }
        if let Some(rank) =
            assignment::rank(&pod.metadata).filter(|_| !pod.metadata.is_terminating())
            && roster.homes.get(&rank).is_none_or(|home| **home != *node)
        {
            roster.homes.insert(rank, node.into());
            self.touched.insert(key.clone(), true);
        }
    }

    fn leave(&mut self, key: &Key, pod: &Pod, stale: &mut Stale) {
        let Some(roster) = self.rosters.get_mut(key) else { return };
        roster.waiting.remove(&pod.metadata.uid);
        roster.members -= 1;
        if roster.members == 0 {
            self.rosters.remove(key);
            stale.groups.insert(key.clone());
        }
    }

    fn set_pod(&mut self, pod: &Pod, group: Option<&Key>) {
        let sources = &self.sources;
        let named = group.filter(|_| !PodGroup::is_automatic_for(&pod.metadata));
        let steered_by = named.and_then(|key| sources.groups.get(key));
        let volumes = match pod.node() {
            None => read::volumes::rules(
                pod,
                |key| sources.claims.get(key),
                |key| sources.volumes.get(key),
            ),
            Some(_) => Ok(Vec::new()),
        };
        let context = read::pod::Context {
            group: group.map(|key| key.name.as_str()),
            steered_by: steered_by.as_ref().map(|group| &group.metadata),
            volumes,
            static_slices: &self.static_slices,
        };
        let (spec, damage) = read::pod::read(pod, context);
        let mut grants = spec.bound.iter().flat_map(|bound| &bound.grants);
        let is_cut = grants.any(|grant| matches!(grant.part, Part::Hard { .. }));
        self.engine.set_pod(spec);
        if let Some(node) = pod.node().filter(|_| is_cut) {
            self.complain_of_slices(node);
        }
        if let Some(damage) = damage.filter(|_| !pod.is_finished()) {
            self.complain(
                Kind::POD,
                &pod.metadata,
                "UnreadableChips",
                format!("its chips count by number only: {damage}"),
            );
        }
    }

    fn set_group(&mut self, key: Key) {
        let recorded = self.sources.groups.get(&key);
        match self.group_spec(&key, recorded.as_deref()) {
            Some(spec) => self.engine.set_group(spec),
            None => self.engine.remove_group(&read::key(&key)),
        }
        if let Some(roster) = self.rosters.get_mut(&key).filter(|roster| roster.founder.is_none()) {
            let keys = recorded.as_deref().map(steering_keys);
            if roster.steered_by != keys {
                roster.steered_by = keys;
                let waiting: Vec<_> = roster.waiting.values().cloned().collect();
                waiting.iter().for_each(|pod| self.set_pod(pod, Some(&key)));
            }
        }
        let exists = recorded.is_some() || self.rosters.contains_key(&key);
        self.touched.insert(key, exists);
    }

    fn group_spec(&self, key: &Key, recorded: Option<&PodGroup>) -> Option<GroupSpec> {
        if let Some(pod) = self.rosters.get(key).and_then(|roster| roster.founder.as_ref()) {
            return Some(read::group::read_automatic(
                key,
                &self.automatic(pod)?,
                &pod.metadata,
                recorded,
            ));
        }
        let group = recorded?;
        let class =
            self.sources.priorities.get(&Key::cluster_wide(&group.spec.priority_class_name));
        Some(read::group::read(group, class.map(|class| class.value)))
    }

    /// `None` while the watch has yet to show the pod's ReplicaSet or StatefulSet, which sets the minimum.
    fn automatic(&self, pod: &Pod) -> Option<Automatic> {
        let Some(owner) = pod.metadata.controller() else {
            return Some(read::group::automatic(pod, None));
        };
        let key = Key::new(&pod.metadata.namespace, &owner.name);
        let of = |workload: &Workload| {
            (workload.metadata.uid == owner.uid)
                .then(|| read::group::automatic(pod, Some(workload)))
        };
        if owner.is(Kind::REPLICA_SET) {
            of(&self.sources.replica_sets.get(&key)?.0)
        } else if owner.is(Kind::STATEFUL_SET) {
            of(&self.sources.stateful_sets.get(&key)?.0)
        } else {
            Some(read::group::automatic(pod, None))
        }
    }

    fn set_node(&mut self, node: &Node) {
        let name = &node.metadata.name;
        let (health, reports) = (self.sources.health.get(name), self.sources.health.reports(name));
        let uncut =
            reports.chips.free.iter().copied().chain(self.engine.held_whole(name)).collect();
        let context = read::node::Context {
            health: &health,
            uncut: &uncut,
            catalog: &self.catalog,
            levels: &self.options.levels,
        };
        let (spec, damage) = read::node::read(node, &context);
        self.engine.set_node(spec);
        for record in damage {
            self.complain(
                Kind::NODE,
                &node.metadata,
                "UnreadableChip",
                format!("a chip is left out: {record}"),
            );
        }
        self.complain_of_slices(name);
    }

    fn complain_of_slices(&mut self, node: &str) {
        let unknown = self.engine.unknown_slices(node).filter_map(|(pod, chip, template)| {
            let message = format!(
                "chip {chip} of node {node} takes nothing more while this pod holds {template}, which is not among its templates"
            );
            Some((self.sources.pod(&pod)?, message))
        });
        for (pod, message) in unknown.collect::<Vec<_>>() {
            self.complain(Kind::POD, &pod.metadata, "UnknownTemplate", message);
        }
    }

    /// Whether the templates changed. A broken file changes nothing.
    fn load_templates(&mut self, config: Option<&ConfigMap>) -> bool {
        let catalog = match config {
            None => Catalog::default(),
            Some(config) => match templates::read(config) {
                Ok(catalog) => catalog,
                Err(bad) => {
                    let message = format!("the last good templates stay in force: {bad}");
                    self.complain(Kind::CONFIG_MAP, &config.metadata, "InvalidTemplates", message);
                    return false;
                }
            },
        };
        std::mem::replace(&mut self.catalog, catalog) != self.catalog
    }

    fn complain(&mut self, kind: Kind, about: &Meta, reason: &'static str, message: String) {
        if self.complained.len() == REMEMBERED_COMPLAINTS {
            self.complained.clear();
        }
        if self.complained.insert((about.uid.clone(), message.clone())) {
            self.complaints.push(Complaint { kind, about: about.clone(), reason, message });
        }
    }
}

fn steering_keys(group: &PodGroup) -> (Strings, Strings) {
    let annotations = group.metadata.annotations.iter().filter(|(key, _)| *key != homes::KEY);
    (group.metadata.labels.clone(), annotations.collect())
}
