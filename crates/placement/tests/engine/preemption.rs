//! Preemption within a queue, and reclaim between queues.

use sirdar_placement::*;

use crate::world::*;

fn preempting(nodes: usize) -> World {
    let mut world = World::of("910b", nodes);
    world.engine.set_queue(QueueSpec { preempts: true, ..QueueSpec::new(DEFAULT_QUEUE) });
    world
}

#[test]
fn nothing_is_evicted_unless_the_queue_opts_in() {
    let mut world = World::of("910b", 1);
    world.submit(job("low", 1, 8));
    world.submit(job("high", 1, 8).priority(9));
    assert_eq!(world.reap(), "");
}

#[test]
fn free_nodes_are_used_first_and_kept_until_the_victims_are_gone() {
    let mut world = preempting(3);
    world.submit(job("middling", 1, 8).priority(2));
    world.submit(job("low", 1, 8).priority(1));
    assert_eq!(world.submit(job("high", 2, 8).priority(9)), "- -");
    assert_eq!(world.why("high").cause, Cause::Preempting);
    assert_eq!(world.submit(job("thief", 1, 8)), "-");
    world.wait(60);
    assert_eq!(world.reap(), "low-0");
    assert_eq!((world.places("high").as_str(), world.reap().as_str()), ("n1 n2", ""));
}

#[test]
fn nothing_is_evicted_for_a_plan_that_would_not_work() {
    let protections: [fn(Job) -> Job; 2] =
        [|job| job.priority(9), |job| job.each(|pod| pod.protected = true)];
    for protect in protections {
        let mut world = preempting(2);
        world.submit(job("low", 1, 8));
        world.submit(protect(job("safe", 1, 8)));
        world.submit(job("high", 2, 8).priority(9));
        assert_eq!(world.reap(), "");
    }
}

#[test]
fn extra_members_go_first_and_a_broken_gang_goes_whole() {
    for (minimum, want) in [(1, 1), (2, 2)] {
        let mut world = preempting(2);
        world.submit(job("low", 2, 8).min(minimum));
        world.submit(job("high", 1, 8).priority(9));
        assert_eq!(world.reap().split(' ').count(), want);
        assert_eq!(world.bound("high"), 1);
    }
}

#[test]
fn a_victim_is_spared_when_a_later_one_frees_enough() {
    let mut world = preempting(3);
    world.submit(job("small", 1, 8));
    world.submit(job("wide", 2, 8));
    world.submit(job("high", 2, 8).priority(9));
    assert_eq!(world.reap(), "wide-0 wide-1");
}

#[test]
fn only_the_pods_in_the_way_of_a_ring_are_evicted() {
    let mut world = World::of("910", 1);
    world.engine.set_queue(QueueSpec { preempts: true, ..QueueSpec::new(DEFAULT_QUEUE) });
    for (name, count) in [("a", 2), ("b", 2), ("c", 1)] {
        world.submit(job(name, 1, count));
    }
    world.submit(job("high", 1, 4).priority(9));
    assert_eq!((world.reap().as_str(), world.chips_of("high-0")), ("c-0", vec![4, 5, 6, 7]));
}

#[test]
fn disruption_budgets_are_kept() {
    let mut world = preempting(2);
    let budget = |allowed| BudgetSpec {
        key: Key::new("ns", "budget"),
        selector: term("low", "").selector,
        allowed,
    };
    world.engine.set_budget(budget(1));
    world.submit(job("low", 2, 8).min(1));
    world.submit(job("high", 2, 8).priority(9));
    assert_eq!(world.reap(), "");
    world.engine.set_budget(budget(2));
    world.wait(2);
    assert_eq!(world.reap(), "low-0 low-1");
}

#[test]
fn a_refused_eviction_is_planned_again() {
    let mut world = preempting(2);
    world.submit(job("a", 1, 8));
    world.submit(job("b", 1, 8));
    world.submit(job("high", 1, 8).priority(9));
    assert_eq!(std::mem::take(&mut world.doomed), ["a-0".into()]);
    world.engine.set_budget(BudgetSpec {
        key: Key::new("ns", "budget"),
        selector: term("a", "").selector,
        allowed: 0,
    });
    world.engine.eviction_refused("a-0", world.now);
    world.settle();
    world.wait(2);
    assert_eq!((world.reap().as_str(), world.places("high").as_str()), ("b-0", "n1"));
}

#[test]
fn a_full_quota_is_freed_for_a_higher_priority() {
    let mut world = World::of("910b", 4);
    world.engine.set_queue(QueueSpec {
        preempts: true,
        capability: chips(8),
        ..QueueSpec::new(DEFAULT_QUEUE)
    });
    world.submit(job("low", 2, 4).min(1));
    world.submit(job("high", 1, 4).priority(9).group(|group| group.min_resources = chips(4)));
    assert_eq!((world.reap().as_str(), world.bound("high")), ("low-0", 1));
}

#[test]
fn a_queue_reclaims_up_to_its_share_and_no_further() {
    for (reclaimable, deserved, want) in [(true, None, 2), (true, Some(24), 3), (false, None, 0)] {
        let mut world = World::of("910b", 4);
        world.engine.set_queue(QueueSpec {
            reclaimable,
            reclaims: true,
            ..QueueSpec::new("borrower")
        });
        world.engine.set_queue(QueueSpec {
            reclaims: true,
            deserved: deserved.map(chips).unwrap_or_default(),
            ..QueueSpec::new("owner")
        });
        world.submit(job("borrowed", 8, 8).min(1).queue("borrower"));
        world.submit(job("owned", 4, 8).min(1).queue("owner"));
        for _ in 0..8 {
            world.reap();
            world.wait(2);
        }
        assert_eq!([world.bound("owned"), world.bound("borrowed")], [want, 4 - want]);
    }
}

#[test]
fn a_sibling_takes_back_its_part_of_the_parents_capability() {
    let mut world = World::of("910b", 4);
    world.engine.set_queue(QueueSpec { capability: chips(16), ..QueueSpec::new("team") });
    for child in ["x", "y"] {
        world.engine.set_queue(QueueSpec {
            parent: Some("team".into()),
            reclaims: true,
            ..QueueSpec::new(child)
        });
    }
    world.submit(job("borrowed", 2, 8).min(1).queue("x"));
    world.submit(job("owned", 1, 8).queue("y").group(|group| group.min_resources = chips(8)));
    assert_eq!((world.reap().as_str(), world.bound("owned")), ("borrowed-0", 1));
}

#[test]
fn the_quota_that_victims_free_is_not_taken_by_their_replacements() {
    let mut world = World::of("910b", 4);
    let queue = QueueSpec { preempts: true, capability: chips(8), ..QueueSpec::new(DEFAULT_QUEUE) };
    world.engine.set_queue(queue);
    world.submit(job("a", 1, 4));
    world.submit(job("b", 1, 4));
    world.submit(job("high", 1, 8).priority(9));
    assert_eq!(std::mem::take(&mut world.doomed).len(), 2);
    world.finish("a");
    assert_eq!(world.submit(job("a-again", 1, 4)), "-");
    world.finish("b");
    assert_eq!((world.bound("high"), world.reap().as_str()), (1, ""));
}
