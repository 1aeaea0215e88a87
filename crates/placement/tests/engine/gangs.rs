//! Gangs: minimums, ranks, repair, failed binds and backfill.

use sirdar_npu::Hint;
use sirdar_placement::*;

use crate::world::*;

#[test]
fn a_gang_waits_whole_and_starts_when_room_is_freed() {
    let mut world = World::of("910b", 3);
    assert_eq!(world.submit(job("a", 2, 8)), "n0 n1");
    assert_eq!(world.submit(job("b", 2, 8)), "- -");
    assert_eq!((world.phase("a"), world.phase("b")), (Phase::Running, Phase::Inqueue));
    world.finish("a");
    assert_eq!(world.places("b"), "n0 n1");
    assert_eq!(
        world.statuses["b"],
        GroupStatus { phase: Phase::Running, running: 2, ..GroupStatus::default() }
    );
}

#[test]
fn a_terminating_pod_holds_its_chips_and_an_ended_one_does_not() {
    let mut world = World::of("910b", 1);
    world.submit(job("a", 1, 8));
    world.set_pod(PodSpec { terminating: true, ..world.pods["a-0"].clone() });
    assert_eq!(world.submit(job("b", 1, 1)), "-");
    world.set_pod(PodSpec { phase: PodPhase::Succeeded, ..world.pods["a-0"].clone() });
    world.settle();
    assert_eq!((world.places("b").as_str(), world.phase("a")), ("n0", Phase::Inqueue));
}

#[test]
fn members_beyond_the_minimum_are_placed_singly_after_other_minimums() {
    let mut world = World::of("910b", 4);
    world.add(job("elastic", 5, 8).min(2));
    assert_eq!(world.submit(job("later", 1, 8)), "n2");
    assert_eq!(world.places("elastic"), "n0 n1 n3 - -");
    assert_eq!(
        (world.phase("elastic"), world.statuses["elastic"].pending.len()),
        (Phase::Running, 2)
    );
}

#[test]
fn each_role_gets_its_minimum_unless_they_add_up_to_too_many() {
    let roles = |minimums: &[(&str, u32)]| {
        let mut job = job("a", 4, 8)
            .min(2)
            .each(|pod| pod.role = if pod.ordinal == Some(3) { "z" } else { "worker" }.into());
        job.group.min_per_role =
            minimums.iter().map(|&(role, minimum)| (role.into(), minimum)).collect();
        job
    };
    assert_eq!(World::of("910b", 2).submit(roles(&[("z", 1)])), "n0 - - n1");
    assert_eq!(World::of("910b", 2).submit(roles(&[("z", 1), ("worker", 3)])), "n0 n1 - -");
    let mut world = World::of("910b", 4);
    assert_eq!(world.submit(roles(&[("z", 2)])), "- - - -");
    assert_eq!(world.why("a").cause, Cause::RoleMembers);
}

#[test]
fn ranks_are_unique_when_ordinals_repeat_across_roles() {
    let mut world = World::of("910b", 1);
    let mut job = job("a", 4, 1);
    for (pod, (role, ordinal)) in
        job.pods.iter_mut().zip([("worker", 1), ("worker", 0), ("master", 0), ("worker", 2)])
    {
        (pod.role, pod.ordinal) = (role.into(), Some(ordinal));
    }
    world.submit(job);
    assert_eq!(world.members("a").map(|pod| pod.rank.unwrap()).collect::<Vec<_>>(), [2, 1, 0, 3]);
}

#[test]
fn the_member_with_the_fewest_choices_chooses_first() {
    let mut job = job("a", 2, 8);
    job.pods[1].nodes.selector = vec![Requirement::equals(HOSTNAME, "n0")];
    assert_eq!(World::of("910b", 2).submit(job), "n1 n0");
}

#[test]
fn a_recreated_rank_goes_back_to_its_node() {
    let mut world = World::of("910b", 3);
    world.submit(job("first", 1, 8));
    assert_eq!(world.submit(job("a", 2, 8)), "n1 n2");
    world.finish("first");
    world.remove_pod("a-1");
    world.settle();
    assert_eq!(world.phase("a"), Phase::Unknown);
    world.wait(600);
    assert_eq!(world.reap(), "", "a gang under repair is not released");
    world.set_pod(job("a", 2, 8).pods[1].clone());
    world.settle();
    assert_eq!(world.places("a"), "n1 n2");

    let recorded = job("b", 1, 8).group(|group| group.previous_nodes = vec![(0, "n2".into())]);
    assert_eq!(World::of("910b", 3).submit(recorded), "n2");
}

#[test]
fn a_failed_bind_is_tried_again_on_the_node_that_was_kept_for_it() {
    let mut world = World::of("910b", 2);
    world.refused.push("a-1".into());
    assert_eq!(world.submit(job("a", 2, 8)), "n0 -");
    assert_eq!(world.submit(job("b", 1, 8).priority(9)), "-");
    world.refused.clear();
    world.wait(2);
    assert_eq!(world.places("a"), "n0 n1");
}

#[test]
fn a_gang_that_cannot_be_completed_is_released() {
    let mut world = World::of("910b", 2);
    world.refused.push("a-1".into());
    world.submit(job("a", 2, 8));
    world.wait(31);
    assert_eq!(world.reap(), "a-0");
    assert_eq!(world.submit(job("b", 2, 8)), "n0 n1");

    let mut restarted = World::of("910b", 1);
    let mut half = job("a", 2, 8);
    half.pods[0].bound = world.pods["b-0"].bound.clone();
    restarted.submit(half);
    restarted.wait(31);
    assert_eq!(restarted.reap(), "a-0");
}

#[test]
fn small_jobs_pass_a_blocked_gang_only_for_a_while() {
    for (queue, independent) in [(DEFAULT_QUEUE, false), (DEFAULT_QUEUE, true), ("other", false)] {
        let small = |at| {
            job(&format!("s{at}"), 1, 4).queue(queue).group(|group| group.independent = independent)
        };
        let mut world = World::of("910b", 2);
        world.engine.set_queue(QueueSpec::new("other"));
        world.submit(small(0));
        world.submit(job("large", 2, 8));
        let mut passed = 0;
        let started = (1..20).any(|at| {
            world.wait(30);
            passed += usize::from(world.submit(small(at)) != "-");
            world.finish(&format!("s{}", at - 1));
            world.bound("large") == 2
        });
        assert_eq!((started, passed), (true, 3), "from queue {queue}, independent: {independent}");
    }
}

#[test]
fn a_reservation_yields_to_priority_and_to_pods_that_take_nothing_from_it() {
    let mut world = World::of("910b", 2);
    world.submit(job("old", 1, 4));
    world.submit(job("large", 2, 8));
    world.wait(120);
    assert_eq!(world.submit(job("small", 1, 1)), "-");
    assert!(
        world.why("small").to_string().contains("is reserved for ns/large"),
        "{}",
        world.why("small")
    );
    assert_eq!(world.submit(job("chipless", 1, 0)), "n0");
    assert_eq!(world.submit(job("urgent", 1, 1).priority(1)), "n0");
    world.finish("large");
    assert_eq!(world.places("small"), "n0");
}

#[test]
fn nothing_is_reserved_for_a_gang_that_could_never_start() {
    let mut world = World::of("910b", 2);
    world.submit(job("service", 1, 1).group(|group| group.lasting = true));
    world.submit(job("blocked", 2, 8));
    world.submit(job("oversize", 3, 8));
    world.wait(3600);
    assert_eq!(world.submit(job("small", 1, 8)), "n1");
}

#[test]
fn a_gang_gets_other_nodes_when_those_it_waits_on_never_drain() {
    let mut world = World::of("910b", 2);
    world.submit(job("endless", 1, 5));
    world.submit(job("busy", 2, 4).min(1));
    world.submit(job("large", 1, 8));
    world.wait(500);
    world.remove_pod("busy-0");
    assert_eq!(world.submit(job("next", 1, 4)), "-");
    world.finish("busy");
    assert_eq!(world.places("large"), "n1");
}

#[test]
fn waiting_gangs_are_tried_only_when_something_concerns_them() {
    let mut world = World::of("910b", 2);
    world.submit(job("full", 2, 7));
    let apart = |name: &str| {
        job(name, 2, 4).each(|pod| pod.peers.anti_affinity = vec![term(name, HOSTNAME)])
    };
    (0..500).for_each(|at| world.add(apart(&format!("w{at}"))));
    world.settle();
    let before = world.engine.totals().attempts;
    world.submit(job("small", 1, 1));
    world.finish("small");
    world.edit_node("n0", |_| {});
    world.wait(60);
    assert_eq!(world.engine.totals().attempts - before, 1);
    world.finish("full");
    assert_eq!([world.bound("w0"), world.bound("w1"), world.bound("w2")], [2, 2, 0]);
    assert_eq!(world.engine.totals().attempts - before, 4);
}

#[test]
fn the_node_gives_the_layout_and_a_hint_only_narrows() {
    let hinted = |policy, count| {
        job("a", 1, count).group(|group| group.policy.hint = Hint::from_policy(policy).ok())
    };
    let mixed = || World::new([node("ringed", "910"), node("meshed", "910b")]);
    assert_eq!(mixed().submit(job("a", 1, 3)), "meshed");
    assert_eq!(mixed().submit(hinted("chip8-node8", 8)), "meshed");
    assert_eq!(mixed().submit(hinted("chip4-node8", 8)), "ringed");
    let mut world = World::of("910b", 1);
    world.occupy("n0", &[0]);
    world.submit(hinted("chip4-node8", 4));
    assert_eq!(world.chips_of("a-0"), [4, 5, 6, 7]);
}

#[test]
fn nodes_rank_by_healthy_chips_then_ring_order_then_fewer_free() {
    let mut world = World::of("910", 4);
    world.occupy("n0", &[0, 1, 4, 5]);
    world.occupy("n1", &[0]);
    world.occupy("n2", &[0, 4, 5, 6, 7]);
    world.occupy("n3", &[0, 1]);
    world.edit_node("n3", |node| {
        node.chips.as_mut().unwrap().chips[2].health = ChipHealth::Unhealthy
    });
    assert_eq!(world.submit(job("a", 1, 1)), "n2");
    assert_eq!(world.chips_of("a-0"), [1]);
}

#[test]
fn faulty_hardware_is_withheld_from_those_it_would_harm() {
    let mut world = World::of("910b", 3);
    world.edit_node("n0", |node| node.chips.as_mut().unwrap().chips[0].network_unhealthy = true);
    world.edit_node("n1", |node| node.health = NodeHealth::SubHealthy);
    world.edit_node("n2", |node| node.health = NodeHealth::PreSeparated);
    assert_eq!(world.submit(job("distributed", 2, 8)), "- -");
    assert_eq!(world.submit(job("alone", 1, 8)), "n0");
    assert_eq!(
        world.submit(job("careful", 1, 8).each(|pod| pod.policy.avoid_sub_healthy = Some(true))),
        "-"
    );
    assert_eq!(world.submit(job("careless", 1, 8)), "n1");
    world.edit_node("n2", |node| node.health = NodeHealth::Healthy);
    world.settle();
    assert_eq!(world.places("careful"), "n2");
}

#[test]
fn a_deleted_pod_that_exits_cleanly_leaves_its_rank_to_its_replacement() {
    let mut world = World::of("910b", 2);
    world.submit(job("a", 2, 8).each(|pod| pod.ordinal = None));
    let old = world.pods["a-1"].clone();
    world.set_pod(PodSpec { terminating: true, phase: PodPhase::Succeeded, ..old.clone() });
    let new = job("a", 3, 8).each(|pod| pod.ordinal = None).pods.remove(2);
    world.set_pod(new);
    world.settle();
    assert_eq!(world.bindings["a-2"].rank, old.rank);
}
