//! A cluster in which every bind succeeds.

use std::{collections::BTreeMap, time::Duration};

use sirdar_npu::{PhysicalId, Product};
use sirdar_placement::*;

pub const CHIP: &str = "chip";
pub const HOSTNAME: &str = "hostname";

pub struct World {
    pub engine: Engine,
    pub now: Time,
    pub nodes: BTreeMap<Name, NodeSpec>,
    pub pods: BTreeMap<Name, PodSpec>,
    pub bindings: BTreeMap<Name, Binding>,
    pub statuses: BTreeMap<Name, GroupStatus>,
    /// The pods that the engine asked to have evicted or released. They stay until [`World::reap`].
    pub doomed: Vec<Name>,
    /// The binds of these pods fail.
    pub refused: Vec<Name>,
}

/// A group and its pods, to be adjusted before it is submitted.
#[derive(Clone, Debug)]
pub struct Job {
    pub group: GroupSpec,
    pub pods: Vec<PodSpec>,
}

pub fn node(name: &str, product: &str) -> NodeSpec {
    let product: &Product = product.parse().unwrap();
    let chips = NodeChips {
        resource: CHIP.into(),
        slicing: Slicing::None,
        family: product.family,
        chip_name: product.chip_name.into(),
        layout: product.layout,
        model: product.model().cloned(),
        chips: (0..product.chips).map(|id| Chip::new(PhysicalId(id), product.memory_mib)).collect(),
    };
    NodeSpec {
        name: name.into(),
        labels: labels(&[(HOSTNAME, name)]),
        allocatable: vec![
            (CPU.into(), 64_000),
            (PODS.into(), 110),
            (CHIP.into(), product.chips.into()),
        ],
        chips: Some(chips),
        ..NodeSpec::default()
    }
}

pub fn labels(pairs: &[(&str, &str)]) -> Labels {
    pairs.iter().copied().collect()
}

pub fn chips(count: i64) -> Resources {
    vec![(CHIP.into(), count)]
}

/// A term that selects the pods of a job.
pub fn term(job: &str, topology_key: &str) -> PodTerm {
    PodTerm {
        selector: Some(vec![Requirement::equals("job", job)]),
        topology_key: topology_key.into(),
        ..PodTerm::default()
    }
}

/// A gang of pods named `<name>-0`, `<name>-1` and so on, each with `count` whole chips.
pub fn job(name: &str, pods: u32, count: u32) -> Job {
    let pod = |ordinal| PodSpec {
        uid: format!("{name}-{ordinal}").into(),
        namespace: "ns".into(),
        name: format!("{name}-{ordinal}").into(),
        labels: labels(&[("job", name)]),
        group: Some(name.into()),
        ordinal: Some(ordinal),
        requests: chips(count.into()),
        chips: (count > 0)
            .then(|| ChipRequest::new(CHIP, Slicing::None, Amount::Whole(count)))
            .into_iter()
            .collect(),
        ..PodSpec::default()
    };
    let group = GroupSpec { key: Key::new("ns", name), min_member: pods, ..GroupSpec::default() };
    Job { group, pods: (0..pods).map(pod).collect() }
}

impl Job {
    pub fn group(mut self, edit: impl FnOnce(&mut GroupSpec)) -> Self {
        edit(&mut self.group);
        self
    }

    pub fn each(mut self, edit: impl FnMut(&mut PodSpec)) -> Self {
        self.pods.iter_mut().for_each(edit);
        self
    }

    pub fn queue(self, queue: &str) -> Self {
        self.group(|group| group.queue = queue.into())
    }

    pub fn priority(self, priority: i32) -> Self {
        self.group(|group| group.priority = Some(priority))
    }

    pub fn min(self, members: u32) -> Self {
        self.group(|group| group.min_member = members)
    }
}

impl World {
    pub fn new(nodes: impl IntoIterator<Item = NodeSpec>) -> Self {
        let (pods, bindings, statuses, doomed, refused) = Default::default();
        let (engine, now) = (Engine::new(Settings::default()), Time::ZERO);
        let mut world =
            Self { engine, now, nodes: BTreeMap::new(), pods, bindings, statuses, doomed, refused };
        nodes.into_iter().for_each(|node| world.set_node(node));
        world
    }

    /// Nodes `n0`, `n1` and so on.
    pub fn of(product: &str, nodes: usize) -> Self {
        Self::new((0..nodes).map(|at| node(&format!("n{at}"), product)))
    }

    pub fn set_node(&mut self, node: NodeSpec) {
        self.nodes.insert(node.name.clone(), node.clone());
        self.engine.set_node(node);
    }

    pub fn edit_node(&mut self, name: &str, edit: impl FnOnce(&mut NodeSpec)) {
        let mut node = self.nodes[name].clone();
        edit(&mut node);
        self.set_node(node);
    }

    pub fn set_pod(&mut self, pod: PodSpec) {
        self.pods.insert(pod.uid.clone(), pod.clone());
        self.engine.set_pod(pod);
    }

    pub fn remove_pod(&mut self, uid: &str) {
        self.pods.remove(uid);
        self.bindings.remove(uid);
        self.engine.remove_pod(uid);
    }

    /// Creates a job without letting the engine decide.
    pub fn add(&mut self, job: Job) {
        self.engine.set_group(GroupSpec { created: self.now, ..job.group });
        let created = self.now;
        job.pods.into_iter().for_each(|pod| self.set_pod(PodSpec { created, ..pod }));
    }

    /// Creates a job, and returns where its pods are once the engine has decided.
    pub fn submit(&mut self, job: Job) -> String {
        let name = job.group.key.name.clone();
        self.add(job);
        self.settle();
        self.places(&name)
    }

    /// Has another scheduler's pod take these chips.
    pub fn occupy(&mut self, node: &str, ids: &[u16]) {
        let grants =
            ids.iter().map(|&id| Grant { chip: PhysicalId(id), part: Part::Whole }).collect();
        let (uid, bound) = (format!("on-{node}").into(), Some(Bound { node: node.into(), grants }));
        self.set_pod(PodSpec {
            uid,
            namespace: "ns".into(),
            requests: chips(ids.len() as i64),
            bound,
            ..PodSpec::default()
        });
    }

    pub fn finish(&mut self, job: &str) {
        let uids: Vec<_> = self.members(job).map(|pod| pod.uid.clone()).collect();
        uids.iter().for_each(|uid| self.remove_pod(uid));
        self.engine.remove_group(&Key::new("ns", job));
        self.settle();
    }

    /// Removes the doomed pods, and returns their names.
    pub fn reap(&mut self) -> String {
        let mut doomed = std::mem::take(&mut self.doomed);
        doomed.sort();
        doomed.iter().for_each(|uid| self.remove_pod(uid));
        self.settle();
        doomed.join(" ")
    }

    /// Lets time pass, waking the engine whenever it asks.
    pub fn wait(&mut self, seconds: u64) {
        let end = self.now + Duration::from_secs(seconds);
        while let Some(at) = self.engine.next_wake().filter(|&at| at <= end) {
            self.now = self.now.max(at);
            self.settle();
            assert!(
                self.engine.next_wake().is_none_or(|next| next > self.now),
                "the engine never sleeps"
            );
        }
        self.now = end;
    }

    /// Carries out decisions until there are none.
    pub fn settle(&mut self) {
        while self.step() {}
    }

    pub fn step(&mut self) -> bool {
        let decisions = self.engine.decide(self.now);
        for decision in &decisions {
            match decision {
                Decision::Bind { pods, .. } => pods.iter().for_each(|binding| self.bind(binding)),
                Decision::Evict { victims: pods, .. } | Decision::Release { pods, .. } => {
                    self.doomed.extend(pods.iter().map(|pod| pod.uid.clone()));
                }
                Decision::Status { group, status } => {
                    _ = self.statuses.insert(group.name.clone(), status.clone())
                }
            }
        }
        !decisions.is_empty()
    }

    fn bind(&mut self, binding: &Binding) {
        if self.refused.contains(&binding.pod.uid) {
            return self.engine.release(&binding.pod.uid, self.now);
        }
        let pod = self.pods[&binding.pod.uid].clone();
        assert!(pod.bound.is_none(), "{} is bound twice", pod.uid);
        let bound = Some(Bound { node: binding.node.clone(), grants: binding.grants.concat() });
        self.set_pod(PodSpec { bound, rank: binding.rank, phase: PodPhase::Running, ..pod });
        self.bindings.insert(binding.pod.uid.clone(), binding.clone());
    }

    pub fn members(&self, job: &str) -> impl Iterator<Item = &PodSpec> {
        self.pods.values().filter(move |pod| pod.group.as_deref() == Some(job))
    }

    /// The node of each pod of a job, with a dash for each that waits.
    pub fn places(&self, job: &str) -> String {
        self.members(job)
            .map(|pod| pod.bound.as_ref().map_or("-", |bound| &bound.node))
            .collect::<Vec<_>>()
            .join(" ")
    }

    pub fn bound(&self, job: &str) -> usize {
        self.members(job).filter(|pod| pod.bound.is_some()).count()
    }

    pub fn chips_of(&self, pod: &str) -> Vec<u16> {
        self.bindings[pod].grants.concat().iter().map(|grant| grant.chip.0).collect()
    }

    pub fn phase(&self, job: &str) -> Phase {
        self.statuses[job].phase
    }

    /// What was last reported of why a job waits.
    pub fn why(&self, job: &str) -> &Explanation {
        self.statuses[job].waiting.as_ref().unwrap_or_else(|| panic!("{job} does not wait"))
    }
}
