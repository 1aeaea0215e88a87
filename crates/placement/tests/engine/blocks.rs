//! Super-pod and rack blocks, multilevel trees and service affinity.

use sirdar_npu::Hint;
use sirdar_placement::*;

use crate::world::*;

/// Super-pods `a`, `b`, ... of these sizes, with nodes `a0`, `a1`, ... in racks of two.
fn super_pods(sizes: &[u32]) -> World {
    World::new(sizes.iter().zip('a'..).zip(0..).flat_map(|((&size, letter), id)| {
        (0..size).map(move |at| {
            let levels = vec![(at / 2).to_string().into(), letter.to_string().into()];
            let location = Location {
                super_pod: Some(id),
                rack: Some(at / 2),
                tree: "default".into(),
                levels,
            };
            NodeSpec { location, ..node(&format!("{letter}{at}"), "950") }
        })
    }))
}

fn blocks(name: &str, pods: u32, chips: u32) -> Job {
    job(name, pods, 8).group(|group| group.policy.super_pod_block = Some(chips))
}

#[test]
fn blocks_go_where_they_leave_least_and_onto_the_reserve_last() {
    for (sizes, pods, want) in [
        (&[9, 5, 4][..], 2, "c0 c1"),
        (&[9, 5, 4], 4, "c0 c1 b0 b1"),
        (&[9, 7], 2, "b0 b1"),
        (&[3, 9], 2, "b0 b1"),
        (&[1, 3], 2, "b0 b1"),
        (&[1, 3], 4, "- - - -"),
    ] {
        assert_eq!(super_pods(sizes).submit(blocks("j", pods, 16)), want, "{sizes:?}");
    }
}

#[test]
fn idlest_and_soft_blocks() {
    assert_eq!(
        super_pods(&[4, 9])
            .submit(blocks("j", 2, 16).group(|group| group.policy.idlest = Some(true))),
        "b0 b1"
    );
    let mut world = super_pods(&[1, 3]);
    assert_eq!(
        world.submit(blocks("j", 4, 16).group(|group| group.policy.soft_blocks = Some(true))),
        "b0 b1 a0 b2"
    );
    assert_eq!(
        world.bindings.values().map(|binding| binding.block.unwrap()).collect::<Vec<_>>(),
        [0, 0, 1, 1]
    );
}

#[test]
fn a_job_is_one_block_unless_it_says_otherwise() {
    let mut world = super_pods(&[2, 2]);
    world.submit(
        job("j", 3, 8).group(|group| group.policy.hint = Hint::from_policy("chip8-node8-sp").ok()),
    );
    assert_eq!(
        world.why("j").summary,
        "no super-pod has room for a block of 3 pods; the best has room for 2"
    );
}

#[test]
fn rack_blocks_and_levels_nest() {
    for policy in [
        JobPolicy { super_pod_block: Some(32), rack_block: Some(16), ..JobPolicy::default() },
        JobPolicy { levels: Some(vec![2, 4]), ..JobPolicy::default() },
    ] {
        let mut world = super_pods(&[6, 8]);
        ["a0", "a2", "b0", "b2"].iter().for_each(|node| world.occupy(node, &[0]));
        assert_eq!(
            world.submit(job("j", 4, 8).each(|pod| pod.policy = policy.clone())),
            "b4 b5 b6 b7"
        );
    }
}

#[test]
fn a_damaged_block_refills_from_its_own_super_pod_or_moves_whole() {
    let mut world = super_pods(&[3, 2]);
    let replace = |world: &mut World, rank: usize| {
        world.remove_pod(&format!("j-{rank}"));
        world.set_pod(blocks("j", 2, 16).pods[rank].clone());
    };
    assert_eq!(world.submit(blocks("j", 2, 16)), "a0 a1");
    for (broken, want) in [("a1", "a0 a2"), ("a2", "a0 -")] {
        world.edit_node(broken, |node| node.health = NodeHealth::Unhealthy);
        replace(&mut world, 1);
        world.settle();
        assert_eq!(world.places("j"), want);
    }
    replace(&mut world, 0);
    world.settle();
    assert_eq!(world.places("j"), "b0 b1");
}

#[test]
fn a_backup_joins_the_block_of_its_rank() {
    let mut world = super_pods(&[4, 9]);
    assert_eq!(world.submit(blocks("j", 2, 16)), "a0 a1");
    world.set_pod(PodSpec {
        uid: "j-backup".into(),
        rank: Some(1),
        ..blocks("j", 2, 16).pods[1].clone()
    });
    world.settle();
    assert_eq!(world.places("j"), "a0 a1 a2");
}

#[test]
fn a_network_fault_matters_only_between_super_pods() {
    let broken = || {
        let mut world = super_pods(&[4]);
        world
            .edit_node("a0", |node| node.chips.as_mut().unwrap().chips[0].network_unhealthy = true);
        world
    };
    assert_eq!(broken().submit(blocks("j", 4, 32)), "a0 a1 a2 a3");
    assert_eq!(broken().submit(blocks("j", 4, 16)), "- - - -");
}

#[test]
fn the_groups_of_a_service_keep_to_its_rack_and_then_its_super_pod() {
    let mut world = super_pods(&[4, 4]);
    let part = |name| job(name, 1, 8).group(|group| group.policy.service = Some("s".into()));
    world.submit(
        part("first").each(|pod| pod.nodes.selector = vec![Requirement::equals(HOSTNAME, "b2")]),
    );
    assert_eq!([world.submit(part("second")), world.submit(part("third"))], ["b3", "b0"]);
}

#[test]
fn nodes_are_kept_for_a_block_within_one_super_pod() {
    let mut world = super_pods(&[1, 2]);
    world.occupy("b0", &[0]);
    world.submit(blocks("j", 2, 16));
    world.wait(120);
    assert_eq!(world.submit(job("small", 2, 8).min(1)), "a0 -");
    world.remove_pod("on-b0");
    world.settle();
    assert_eq!(world.places("j"), "b0 b1");
}

#[test]
fn the_groups_setting_wins_and_the_disagreement_is_reported() {
    let mut world = super_pods(&[2, 2]);
    assert_eq!(
        world.submit(blocks("j", 4, 16).each(|pod| pod.policy.super_pod_block = Some(32))),
        "a0 a1 b0 b1"
    );
    assert!(world.statuses["j"].warnings[0].contains("super-pod block"));
}
