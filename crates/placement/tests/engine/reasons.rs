//! What waiting and rejected jobs are told.

use sirdar_npu::{CpuLevel, Dvpp};
use sirdar_placement::*;

use crate::{
    slices::{share, slice, sliced},
    world::*,
};

#[test]
fn fragmentation_is_named_with_the_nearest_miss_and_the_place_in_the_queue() {
    let mut world = World::of("910", 4);
    world.occupy("n0", &[0, 4]);
    world.occupy("n1", &[3, 7]);
    world.occupy("n2", &[0, 1, 2, 3, 4, 5, 6, 7]);
    world.edit_node("n3", |node| node.cordoned = true);
    world.submit(job("first", 1, 8));
    world.submit(job("second", 1, 4));
    assert_eq!(
        world.why("second").to_string(),
        "12 chips are free but no ring has 4. Nodes: 2 without the free chips in the right ring, 1 cordoned, \
         1 short of free chips. Nearest: n0 has chips 1,2,3,5,6,7 free. Place in queue default: 2. \
         To unblock: free the chips next to those that are free on n0."
    );
    world.finish("first");
    world.wait(5);
    assert_eq!(world.why("second").place.as_ref().unwrap().ahead, 0);
}

#[test]
fn a_gang_is_told_how_much_of_it_fits() {
    let mut world = World::of("910b", 3);
    world.occupy("n2", &[0, 1]);
    world.submit(job("a", 4, 8));
    assert_eq!(
        world.why("a").to_string(),
        "there is room for 2 of the 4 pods that must start together, and then 6 chips are free but no node has 8. \
         Nodes: 2 taken by its other pods, 1 short of free chips. Nearest: n2 has 6 of 8 chips free. \
         Place in queue default: 1. To unblock: make room for 2 more pods; for the next, free 2 more chips on n2."
    );
}

#[test]
fn a_status_is_reported_only_when_it_changes() {
    let mut world = World::of("910b", 1);
    world.submit(job("a", 2, 8));
    world.wait(10);
    world.statuses.clear();
    world.edit_node("n0", |node| node.labels = labels(&[("new", "label")]));
    world.wait(1000);
    assert!(world.statuses.is_empty());
}

#[test]
fn impossible_shapes_are_rejected_with_the_valid_choices() {
    let hard = || sliced("310p", Slicing::Hard, 1, 2);
    let block = |chips| job("a", 4, 16).group(|group| group.policy.super_pod_block = Some(chips));
    let cores = Amount::Cores { cores: 3, level: CpuLevel::Low, dvpp: Dvpp::Share };
    for (mut world, job, want) in [
        (
            World::of("910", 1),
            job("a", 1, 3),
            "3 chips to one pod: the valid choices are 1, 2, 4, 8 on 910A",
        ),
        (World::of("a3", 1), job("a", 1, 5), "1, 2, 4, 6, 8, 10, 12, 14, 16"),
        (World::of("a3", 1), job("a", 2, 1), "of a distributed job: the valid choices are 2, 4"),
        (World::of("910b", 1), job("a", 1, u32::MAX), "1, 2, 3, 4, 5, 6, 7, 8 on 910B3"),
        (World::of("a3", 4), block(48), "choose one of 16, 32, 64"),
        (World::of("a3", 4), block(0), "choose one of 16, 32, 64"),
        (
            World::of("a3", 4),
            job("a", 4, 16).each(|pod| pod.policy.levels = Some(vec![3])),
            "level1=3 does not divide 4",
        ),
        (hard(), slice("a", share(120)), "120 percent of a chip cannot be had: choose 1 to 100"),
        (hard(), slice("a", cores), "1, 2, 4, 4 without DVPP, 4 with all DVPP, 8, 16"),
    ] {
        world.submit(job);
        let why = world.why("a");
        assert!(why.cause == Cause::Invalid && why.summary.contains(want), "{why}");
    }
}

#[test]
fn a_rejected_shape_runs_once_a_node_can_serve_it() {
    let mut world = World::new([]);
    world.submit(job("a", 1, 3));
    assert_eq!(world.why("a").cause, Cause::Nodes);
    for (product, want) in [("910", "-"), ("910b", "910b")] {
        world.set_node(node(product, product));
        world.settle();
        assert_eq!(world.places("a"), want);
        assert!(want != "-" || world.why("a").cause == Cause::Invalid);
    }
}

#[test]
fn a_bad_pod_harms_only_the_gang_that_cannot_do_without_it() {
    for (minimum, want) in [(2, "- -"), (1, "- n0")] {
        let mut world = World::of("910b", 1);
        let mut job = job("a", 2, 1).min(minimum);
        job.pods[0].obstacle =
            Some(Obstacle::Invalid("resource claims are not supported".to_owned()));
        assert_eq!(world.submit(job), want);
        assert_eq!(world.why("a").summary, "pod a-0: resource claims are not supported");
    }
}

#[test]
fn pods_wait_for_their_group_and_a_group_for_its_pods() {
    let mut world = World::of("910b", 1);
    let Job { group, pods } = job("a", 2, 1);
    world.set_pod(pods[0].clone());
    world.settle();
    assert_eq!(world.why("a").cause, Cause::NoGroup);
    world.engine.set_group(group);
    world.settle();
    assert_eq!(world.why("a").summary, "the group has 1 of the 2 pods that must start together");
    world.set_pod(pods[1].clone());
    world.settle();
    assert_eq!(world.places("a"), "n0 n0");
}
