//! Quota, admission and fair shares.

use sirdar_placement::*;

use crate::world::*;

fn capped(name: &str, capability: i64) -> QueueSpec {
    QueueSpec { capability: chips(capability), ..QueueSpec::new(name) }
}

/// A group whose pods do not exist yet.
fn empty(name: &str, count: i64) -> Job {
    job(name, 0, 0).min(1).group(|group| group.min_resources = chips(count))
}

#[test]
fn a_capability_binds_a_queue_and_all_below_it() {
    let mut world = World::of("910b", 4);
    world.engine.set_queue(capped("team", 16));
    for child in ["x", "y"] {
        world.engine.set_queue(QueueSpec { parent: Some("team".into()), ..capped(child, 12) });
    }
    assert_eq!(world.submit(job("a", 4, 4).min(1).queue("x")), "n0 n0 n1 -");
    assert_eq!(world.submit(job("b", 1, 8).queue("y")), "-");
    assert_eq!(
        world.why("b").summary,
        "it needs 8 chip, and the quota of queue team has 4 chip left of its capability of 16 chip"
    );
    world.engine.set_queue(capped("team", 20));
    world.settle();
    assert_eq!(world.places("b"), "n2");
    let team = world.engine.queues().into_iter().find(|queue| &*queue.name == "team").unwrap();
    assert!(team.allocated.contains(&(CHIP.into(), 20)));
}

#[test]
fn a_guarantee_is_never_lent() {
    let mut world = World::of("910b", 2);
    world.engine.set_queue(QueueSpec { guarantee: chips(8), ..QueueSpec::new("safe") });
    assert_eq!(world.submit(job("greedy", 2, 8).min(1)), "n0 -");
    assert_eq!(world.why("greedy").cause, Cause::Quota);
    assert_eq!(world.submit(job("owner", 1, 8).queue("safe")), "n1");
}

#[test]
fn contended_chips_are_shared_by_weight_after_priority() {
    for (priority, want) in [(0, [8, 24]), (1, [32, 0])] {
        let mut world = World::of("910b", 4);
        world.engine.set_queue(QueueSpec { priority, ..QueueSpec::new("light") });
        world.engine.set_queue(QueueSpec { weight: 3, ..QueueSpec::new("heavy") });
        ["light", "heavy"]
            .into_iter()
            .for_each(|name| world.add(job(name, 32, 1).min(1).queue(name)));
        world.settle();
        assert_eq!([world.bound("light"), world.bound("heavy")], want);
    }
}

#[test]
fn an_old_backlog_does_not_keep_another_queue_from_its_share() {
    // Eight jobs run at once: for lack of nodes, or of the parent's quota.
    for (nodes, capability, pods) in [(8, 1000, 1), (32, 1000, 4), (20, 64, 1), (40, 256, 4)] {
        let mut world = World::of("910b", nodes);
        world.engine.set_queue(capped("team", capability));
        let mut running = std::collections::VecDeque::new();
        for (queue, weight) in [("early", 1), ("late", 3)] {
            let parent = Some("team".into());
            world.engine.set_queue(QueueSpec { parent, weight, ..QueueSpec::new(queue) });
            (0..40).for_each(|at| world.add(job(&format!("{queue}{at}"), pods, 8).queue(queue)));
            world.settle();
            world.wait(600);
        }
        for _ in 0..32 {
            let bound = world.pods.values().filter(|pod| pod.bound.is_some());
            for group in bound.filter_map(|pod| pod.group.clone()) {
                if !running.contains(&group) {
                    running.push_back(group);
                }
            }
            assert_eq!(running.len(), 8);
            world.finish(&running.pop_front().unwrap());
            world.wait(60);
        }
        let late = running.iter().filter(|job| job.starts_with("late")).count();
        assert!((4..=6).contains(&late), "{running:?} on {nodes} nodes");
    }
}

#[test]
fn a_large_gang_gets_its_turn_at_a_quota_that_a_sibling_keeps_full() {
    let mut world = World::of("910b", 4);
    world.engine.set_queue(capped("team", 16));
    for child in ["x", "y"] {
        world.engine.set_queue(QueueSpec { parent: Some("team".into()), ..QueueSpec::new(child) });
    }
    (0..40).for_each(|at| world.add(job(&format!("s{at}"), 1, 4).queue("x")));
    world.settle();
    world.wait(600);
    world.submit(job("large", 2, 8).queue("y"));
    world.wait(120);
    let ended = (0..40).position(|at| {
        world.finish(&format!("s{at}"));
        world.bound("large") == 2
    });
    assert_eq!(ended, Some(4), "those that ran end, and the one whose turn came before");
}

#[test]
fn a_queue_is_served_by_priority_and_then_by_age() {
    let mut world = World::of("910b", 1);
    world.submit(job("running", 1, 8));
    for (name, priority) in [("old", 0), ("young", 0), ("urgent", 5)] {
        world.wait(1);
        world.submit(job(name, 1, 8).each(|pod| pod.priority = priority));
    }
    for (ends, starts) in [("running", "urgent"), ("urgent", "old"), ("old", "young")] {
        world.finish(ends);
        assert_eq!(world.places(starts), "n0");
    }
}

#[test]
fn nothing_passes_the_head_of_a_fifo_queue() {
    let mut world = World::of("910b", 1);
    world.engine.set_queue(QueueSpec { fifo: true, ..QueueSpec::new(DEFAULT_QUEUE) });
    assert_eq!(
        [
            world.submit(job("head", 2, 8)),
            world.submit(job("a", 1, 1)),
            world.submit(job("b", 1, 1))
        ],
        ["- -", "-", "-"]
    );
    world.finish("head");
    assert_eq!([world.places("a"), world.places("b")], ["n0", "n0"]);
}

#[test]
fn an_empty_group_is_admitted_and_its_admission_expires() {
    let mut world = World::of("910b", 4);
    world.engine.set_queue(capped(DEFAULT_QUEUE, 8));
    world.submit(empty("first", 8));
    world.submit(empty("second", 8));
    assert_eq!([world.phase("first"), world.phase("second")], [Phase::Inqueue, Phase::Pending]);
    world.wait(301);
    assert_eq!([world.phase("first"), world.phase("second")], [Phase::Pending, Phase::Inqueue]);
    world.set_pod(job("second", 1, 8).pods.remove(0));
    world.settle();
    assert_eq!(world.phase("second"), Phase::Running);
    world.finish("second");
    world.wait(301);
    assert_eq!(world.phase("first"), Phase::Inqueue);
}

#[test]
fn an_impossible_shape_holds_no_quota() {
    let mut world = World::of("910", 1);
    world.engine.set_queue(capped(DEFAULT_QUEUE, 4));
    world.submit(job("odd", 1, 3).group(|group| group.min_resources = chips(3)));
    assert_eq!(
        (world.phase("odd"), world.submit(job("even", 1, 4)).as_str()),
        (Phase::Pending, "n0")
    );
}

#[test]
fn small_jobs_cannot_keep_a_large_one_out_of_its_quota() {
    let mut world = World::of("910b", 4);
    world.engine.set_queue(capped(DEFAULT_QUEUE, 8));
    world.submit(job("s0", 1, 2));
    world.submit(job("too-large", 2, 8));
    world.submit(job("large", 1, 8).group(|group| group.min_resources = chips(8)));
    assert_eq!(world.submit(job("s1", 1, 2)), "n0");
    world.wait(120);
    assert_eq!(world.submit(job("s2", 1, 2)), "-");
    world.finish("s0");
    world.finish("s1");
    assert_eq!(world.places("large"), "n0");
    world.finish("large");
    assert_eq!(world.places("s2"), "n0");
}

#[test]
fn a_queue_that_is_missing_closed_or_circular_says_so() {
    let mut world = World::of("910b", 2);
    world.submit(job("a", 1, 1).queue("q"));
    assert_eq!(world.why("a").summary, "queue q does not exist");
    let below = |parent: &str| QueueSpec { parent: Some(parent.into()), ..QueueSpec::new("q") };
    for (queue, want) in [
        (below("p"), "queue p, above queue q, does not exist"),
        (below("q"), "the parents of queue q form a loop, or are over 64 deep"),
        (QueueSpec { closed: true, ..below(ROOT_QUEUE) }, "queue q is closed"),
    ] {
        world.engine.set_queue(queue);
        world.settle();
        assert_eq!(world.why("a").summary, want);
    }
    let nodes = Some(vec![NodeTerm {
        labels: vec![Requirement::equals(HOSTNAME, "n1")],
        name: Vec::new(),
    }]);
    world.engine.set_queue(QueueSpec { nodes, ..QueueSpec::new("q") });
    world.settle();
    assert_eq!(world.places("a"), "n1");
}

#[test]
fn a_guarantee_holds_while_a_node_is_down() {
    let mut world = World::of("910b", 4);
    world.engine.set_queue(QueueSpec { guarantee: chips(8), ..QueueSpec::new("safe") });
    world.edit_node("n3", |node| node.health = NodeHealth::Unhealthy);
    assert_eq!(world.submit(job("greedy", 4, 8).min(1)), "n0 n1 - -");
    world.edit_node("n3", |node| node.health = NodeHealth::Healthy);
    world.settle();
    assert_eq!(world.bound("greedy"), 3);
}

#[test]
fn a_gang_that_lacks_both_quota_and_nodes_is_not_starved() {
    let mut world = World::of("910b", 3);
    world.engine.set_queue(capped("own", 16));
    world.engine.set_queue(QueueSpec::new("other"));
    let (mut running, mut waiting) = (std::collections::VecDeque::new(), Vec::new());
    let started = (0..600).position(|at| {
        if at == 30 {
            world.add(job("large", 2, 8).queue("own"));
        }
        for queue in ["own", "other"] {
            waiting.push(format!("{queue}{at}"));
            world.submit(job(&format!("{queue}{at}"), 1, 1).queue(queue));
        }
        running.extend(waiting.extract_if(.., |job| world.bound(job) == 1).map(|job| (at, job)));
        while let Some((_, job)) = running.pop_front_if(|(since, _)| *since + 11 <= at) {
            world.finish(&job);
        }
        world.wait(10);
        world.bound("large") == 2
    });
    assert!(started.is_some_and(|at| at < 150), "{started:?}");
}
