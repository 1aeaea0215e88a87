//! Invariants under random events, checked against a model that keeps no index.

use std::collections::BTreeMap;

use fastrand::Rng;
use sirdar_npu::{CpuLevel, Usage};
use sirdar_placement::*;

use crate::{
    slices::{share, slice},
    world::*,
};

const QUEUES: [&str; 3] = [DEFAULT_QUEUE, "x", "y"];

/// A world under random events. It is `plain` if jobs meet no quota, reservation or eviction.
struct Storm {
    world: World,
    random: Rng,
    plain: bool,
    groups: BTreeMap<Name, GroupSpec>,
    made: u32,
}

/// Set `SIRDAR_SEEDS` for a longer run.
fn storms(plain: bool, mut check: impl FnMut(&mut Storm)) {
    let seeds = std::env::var("SIRDAR_SEEDS").map_or(12, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        println!("seed {seed}");
        let mut storm = Storm {
            world: World::new([]),
            random: Rng::with_seed(seed),
            plain,
            groups: BTreeMap::new(),
            made: 0,
        };
        (0..10).for_each(|at| storm.set_node(at));
        for _ in 0..120 {
            (0..storm.random.u8(1..4)).for_each(|_| storm.event());
            check(&mut storm);
        }
    }
}

impl Storm {
    fn one_in(&mut self, odds: u8) -> bool {
        self.random.u8(..odds) == 0
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())].clone()
    }

    fn set_node(&mut self, at: u32) {
        let kinds = [
            ("910", Slicing::None),
            ("910b", Slicing::None),
            ("a3", Slicing::None),
            ("310p", Slicing::Hard),
            ("910b", Slicing::Soft),
        ];
        let ((product, slicing), name) = (kinds[at as usize % kinds.len()], format!("n{at}"));
        let mut node = node(&name, product);
        node.labels = labels(&[(HOSTNAME, &name), ("zone", self.pick(&["a", "b", "c"]))]);
        (node.cordoned, node.location.super_pod) = (self.one_in(10), Some(at % 2));
        let offered = node.chips.as_mut().unwrap();
        offered.slicing = slicing;
        offered.chips.truncate(if slicing == Slicing::None { 16 } else { 2 });
        offered.chips[1].health =
            if self.one_in(5) { ChipHealth::Unhealthy } else { ChipHealth::Healthy };
        self.world.set_node(node);
    }

    fn job(&mut self) -> Job {
        self.made += 1;
        let (name, pods) = (format!("j{}", self.made), self.random.u32(1..5));
        let mut job = job(&name, pods, self.pick(&[0, 1, 2, 2, 3, 4, 4, 8]));
        let percent = self.random.u32(1..=100);
        if self.one_in(3) {
            let amount = self.pick(&[
                share(percent),
                Amount::Percent { percent: percent.div_ceil(2), level: CpuLevel::High },
            ]);
            job = job.each(|pod| {
                (pod.chips, pod.requests) =
                    (slice("", amount.clone()).pods.remove(0).chips, Vec::new())
            });
        }
        let (cpu, other) =
            (self.pick(&[0, 8000, 24_000]), format!("j{}", self.random.u32(..=self.made)));
        let mut peers = PeerRules::default();
        match self.random.u8(..if self.plain { 10 } else { 12 }) {
            0..=2 => peers.anti_affinity.push(term(&name, HOSTNAME)),
            3 => peers.anti_affinity.push(term(&other, "zone")),
            4 => peers.ports.push(HostPort { ip: None, protocol: "TCP".into(), port: 80 }),
            5 if other != name => peers.affinity.push(term(&other, "zone")),
            10 => peers.affinity.push(term(&name, "zone")),
            11 => job.group.policy.super_pod_block = Some(8),
            _ => {}
        }
        job = job.each(|pod| {
            pod.requests.push((CPU.into(), cpu));
            pod.peers = peers.clone();
        });
        job.group.min_member = if self.one_in(3) { self.random.u32(1..=pods) } else { pods };
        job.group.priority = Some(self.random.i32(0..3));
        if !self.plain {
            job.group.queue = self.pick(&QUEUES).into();
            job.group.min_resources =
                if self.one_in(2) { job.pods[0].requests.clone() } else { Vec::new() };
        }
        job
    }

    fn event(&mut self) {
        let (node, kind) =
            (self.random.u32(..12), self.random.u8(..if self.plain { 15 } else { 21 }));
        let pod =
            self.world.pods.values().nth(self.random.usize(..=self.world.pods.len())).cloned();
        match (kind, pod) {
            (0..6, _) => {
                let job = self.job();
                self.groups.insert(
                    job.group.key.name.clone(),
                    GroupSpec { created: self.world.now, ..job.group.clone() },
                );
                self.world.add(job);
            }
            (6..11, Some(pod)) => {
                let group = self.groups.remove(pod.group.as_ref().unwrap()).unwrap();
                self.world.engine.remove_group(&group.key);
                let uids: Vec<_> =
                    self.world.members(&group.key.name).map(|pod| pod.uid.clone()).collect();
                uids.iter().for_each(|uid| self.world.remove_pod(uid));
            }
            (11, Some(pod)) => {
                self.world.remove_pod(&pod.uid);
                self.made += 1;
                self.world.set_pod(PodSpec {
                    uid: format!("again{}", self.made).into(),
                    bound: None,
                    phase: PodPhase::Pending,
                    ..pod
                });
            }
            (12 | 13, _) => self.set_node(node),
            (14, _) => {
                self.world.nodes.remove(&*format!("n{node}"));
                self.world.engine.remove_node(&format!("n{node}"));
            }
            (15 | 16, _) => {
                let (preempts, reclaims, fifo) = (self.one_in(2), self.one_in(2), self.one_in(6));
                let capability =
                    if self.one_in(2) { chips(self.random.i64(8..40)) } else { Vec::new() };
                let guarantee = if self.one_in(4) { chips(8) } else { Vec::new() };
                let queue = QueueSpec::new(self.pick(&QUEUES));
                self.world.engine.set_queue(QueueSpec {
                    preempts,
                    reclaims,
                    fifo,
                    capability,
                    guarantee,
                    ..queue
                });
            }
            (17 | 18, _) => {
                self.world.settle();
                self.world.wait(self.random.u64(..200));
            }
            (19, _) => std::mem::take(&mut self.world.doomed)
                .iter()
                .for_each(|uid| self.world.remove_pod(uid)),
            (20, Some(pod)) => self.world.refused = vec![pod.uid],
            _ => {}
        }
    }

    /// An engine that is told only how things stand now, as after a restart.
    fn restarted(&self) -> Engine {
        let mut engine = Engine::new(Settings::default());
        self.world.pods.values().for_each(|pod| engine.set_pod(pod.clone()));
        self.world.nodes.values().for_each(|node| engine.set_node(node.clone()));
        self.groups.values().for_each(|group| engine.set_group(group.clone()));
        engine
    }
}

fn on<'a>(world: &'a World, node: &'a str) -> impl Iterator<Item = &'a PodSpec> {
    world
        .pods
        .values()
        .filter(move |pod| pod.bound.as_ref().is_some_and(|bound| *bound.node == *node))
}

fn amount(resources: &Resources, name: &str) -> i64 {
    resources.iter().filter(|(resource, _)| **resource == *name).map(|(_, amount)| amount).sum()
}

/// Whether a pod that wants whole chips, or none, fits a node: by looking at every other pod.
fn naively_fits(world: &World, pod: &PodSpec, node: &NodeSpec) -> bool {
    let here = || on(world, &node.name);
    let offered = node.chips.as_ref().unwrap();
    let held: Vec<_> = here()
        .flat_map(|other| &other.bound.as_ref().unwrap().grants)
        .map(|grant| grant.chip)
        .collect();
    let free = offered
        .chips
        .iter()
        .filter(|chip| chip.health == ChipHealth::Healthy && !held.contains(&chip.id));
    let free = free.map(|chip| chip.id).collect();
    let has_chips = pod.chips.iter().all(|request| {
        let Amount::Whole(count) = request.amount else { unreachable!() };
        offered.slicing == Slicing::None
            && offered.layout.choose(free, count, Usage::default()).is_some()
    });
    let used = |name| here().chain([pod]).map(|pod| amount(&pod.requests, name)).sum::<i64>();
    let near = |term: &PodTerm, owner: &PodSpec, target: &PodSpec| {
        let placed =
            [owner, target].into_iter().find_map(|pod| world.nodes.get(&pod.bound.as_ref()?.node));
        placed.is_some_and(|placed| {
            placed.labels.get(&term.topology_key) == node.labels.get(&term.topology_key)
        }) && term.selector
            == Some(vec![Requirement::equals("job", target.labels.get("job").unwrap().clone())])
    };
    let repels = |owner: &PodSpec, target| {
        owner.peers.anti_affinity.iter().any(|term| near(term, owner, target))
    };
    has_chips
        && !node.cordoned
        && [CPU, CHIP].into_iter().all(|name| used(name) <= amount(&node.allocatable, name))
        && (pod.peers.ports.is_empty() || here().all(|other| other.peers.ports.is_empty()))
        && world.pods.values().all(|other| !repels(pod, other) && !repels(other, pod))
        && pod
            .peers
            .affinity
            .iter()
            .all(|term| world.pods.values().any(|other| near(term, pod, other)))
}

#[test]
fn no_chip_or_node_is_given_away_twice() {
    storms(false, |Storm { world, .. }| {
        world.settle();
        for node in world.nodes.values() {
            let offered = node.chips.as_ref().unwrap();
            for chip in &offered.chips {
                let grants =
                    on(world, &node.name).flat_map(|pod| &pod.bound.as_ref().unwrap().grants);
                let parts: Vec<_> =
                    grants.filter(|grant| grant.chip == chip.id).map(|grant| &grant.part).collect();
                let (mut templates, mut percents, mut slots) = (Vec::new(), 0, Vec::new());
                for part in &parts {
                    match part {
                        Part::Whole => assert_eq!(parts.len(), 1),
                        Part::Hard { template, slot } => {
                            templates
                                .push(offered.model.as_ref().unwrap().template(template).unwrap());
                            slots.push(slot);
                        }
                        Part::Soft { percent, slot, .. } => {
                            percents += percent;
                            slots.push(slot);
                        }
                    }
                }
                assert!(
                    percents <= 100 && offered.model.as_ref().unwrap().holds(templates),
                    "{parts:?}"
                );
                assert!((1..slots.len()).all(|at| !slots[..at].contains(&slots[at])), "{parts:?}");
            }
            assert!(
                on(world, &node.name).map(|pod| amount(&pod.requests, CPU)).sum::<i64>()
                    <= amount(&node.allocatable, CPU)
            );
            assert!(on(world, &node.name).filter(|pod| !pod.peers.ports.is_empty()).count() <= 1);
        }
    });
}

#[test]
fn a_gang_is_bound_whole_or_not_at_all_and_charged_to_its_queue() {
    storms(false, |Storm { world, groups, .. }| {
        world.refused.clear();
        let before: Vec<_> = groups.keys().map(|name| world.bound(name)).collect();
        world.settle();
        for ((name, group), before) in groups.iter().zip(before) {
            assert!(
                world.bound(name) == before || world.bound(name) >= group.min_member as usize,
                "{name}"
            );
        }
        for queue in world.engine.queues().iter().filter(|queue| *queue.name != *ROOT_QUEUE) {
            let pods = groups
                .iter()
                .filter(|(_, group)| group.queue == queue.name)
                .flat_map(|(name, _)| world.members(name));
            let held: i64 =
                pods.filter(|pod| pod.bound.is_some()).map(|pod| amount(&pod.requests, CHIP)).sum();
            assert_eq!(amount(&queue.allocated, CHIP), held);
        }
    });
}

#[test]
fn the_indexes_agree_with_a_naive_search_on_which_nodes_fit() {
    storms(true, |Storm { world, .. }| {
        let whole = |pod: &&PodSpec| {
            pod.bound.is_none() && pod.chips.iter().all(|request| request.slicing == Slicing::None)
        };
        for pod in world.pods.values().filter(whole).take(8) {
            let mut fast = world.engine.feasible_nodes(&pod.uid);
            fast.sort();
            let naive: Vec<_> = world
                .nodes
                .values()
                .filter(|node| naively_fits(world, pod, node))
                .map(|node| node.name.clone())
                .collect();
            assert_eq!(fast, naive, "{pod:?}");
        }
        world.settle();
    });
}

#[test]
fn the_ranking_agrees_with_a_naive_search_on_the_fullest_node() {
    storms(true, |Storm { world, random, .. }| {
        world.settle();
        let mut probe = job("probe", 1, 1 << random.u8(1..3))
            .each(|pod| pod.chips[0].node_order = Packing::Binpack);
        probe.pods[0].peers.anti_affinity = vec![term(&format!("j{}", random.u8(..50)), "zone")];
        let load = |node: &NodeSpec| {
            let held: usize =
                on(world, &node.name).map(|pod| pod.bound.as_ref().unwrap().grants.len()).sum();
            (node.name.clone(), 16 * held / node.chips.as_ref().unwrap().chips.len())
        };
        let fitting = world.nodes.values().filter(|node| naively_fits(world, &probe.pods[0], node));
        let loads: BTreeMap<_, _> = fitting.map(load).collect();
        let chosen = world.submit(probe);
        assert_eq!(loads.get(&*chosen), loads.values().max(), "{chosen} of {loads:?}");
        world.finish("probe");
    });
}

#[test]
fn no_gang_sleeps_that_a_restarted_engine_would_place() {
    storms(true, |storm| {
        storm.world.settle();
        let mut restarted = storm.restarted();
        let missed: Vec<_> = restarted
            .decide(storm.world.now)
            .into_iter()
            .filter(|decision| matches!(decision, Decision::Bind { .. }))
            .collect();
        assert_eq!(missed, []);
    });
}

#[test]
fn once_all_else_has_ended_nothing_is_kept_from_a_new_job() {
    let mut events = 0;
    storms(false, |Storm { world, groups, .. }| {
        world.settle();
        events += 1;
        if events % 40 == 0 {
            std::mem::take(groups).keys().for_each(|name| world.finish(name));
            world.engine.set_queue(QueueSpec {
                capability: chips(2),
                guarantee: chips(2),
                ..QueueSpec::new("last")
            });
            world.set_node(node("n1", "910b"));
            assert_eq!(
                world.submit(
                    job("last", 1, 2)
                        .queue("last")
                        .each(|pod| pod.nodes.selector = vec![Requirement::equals(HOSTNAME, "n1")])
                ),
                "n1"
            );
            world.finish("last");
            assert_eq!(
                (
                    world.engine.totals().waiting_groups,
                    world.engine.next_wake().filter(|&at| at > world.now + Time::from_secs(1))
                ),
                (0, None)
            );
        }
    });
}
