//! Hard and soft slices.

use sirdar_npu::{CpuLevel, Dvpp, PhysicalId};
use sirdar_placement::*;

use crate::world::*;

pub fn sliced(product: &str, slicing: Slicing, nodes: usize, chips: usize) -> World {
    World::new((0..nodes).map(|at| {
        let mut node = node(&format!("n{at}"), product);
        let offered = node.chips.as_mut().unwrap();
        offered.slicing = slicing;
        offered.chips.truncate(chips);
        offered
            .chips
            .iter_mut()
            .for_each(|chip| chip.die = Some(format!("die-{at}-{}", chip.id).into()));
        node
    }))
}

pub fn slice(name: &str, amount: Amount) -> Job {
    let slicing =
        if matches!(amount, Amount::Share { .. }) { Slicing::Soft } else { Slicing::Hard };
    job(name, 1, 0).each(|pod| pod.chips = vec![ChipRequest::new(CHIP, slicing, amount.clone())])
}

pub fn share(percent: u32) -> Amount {
    Amount::Share { percent, memory_mib: Some(1024), policy: SharePolicy::FixedShare }
}

fn percent(percent: u32, level: CpuLevel) -> Amount {
    Amount::Percent { percent, level }
}

/// Submits one pod after another, and gives the chip and template of each.
fn grants(world: &mut World, amounts: &[Amount]) -> String {
    let grant = |amount: &Amount| {
        let name = format!("p{}", world.pods.len());
        world.submit(slice(&name, amount.clone()));
        match world.bindings.get(&*format!("{name}-0")).map(|binding| &binding.grants[0][..]) {
            None => "-".to_owned(),
            Some([Grant { chip, part: Part::Hard { template, .. } }]) => {
                format!("{chip}:{template}")
            }
            Some([Grant { chip, part: Part::Soft { slot, .. } }]) => format!("{chip}#{slot}"),
            Some(whole) => {
                whole.iter().map(|grant| grant.chip.to_string()).collect::<Vec<_>>().join("+")
            }
        }
    };
    amounts.iter().map(grant).collect::<Vec<_>>().join(" ")
}

#[test]
fn hard_slices_count_cores_cpus_and_media_hardware() {
    let cores = |cores, dvpp| Amount::Cores { cores, level: CpuLevel::Low, dvpp };
    for (chips, amounts, want) in [
        (1, vec![percent(50, CpuLevel::High); 3], "0:vir04 0:vir04_3c -"),
        (2, vec![percent(50, CpuLevel::High); 3], "0:vir04 1:vir04 0:vir04_3c"),
        (
            1,
            vec![percent(10, CpuLevel::Low); 8],
            "0:vir01 0:vir01 0:vir01 0:vir01 0:vir01 0:vir01 0:vir01 -",
        ),
        (
            2,
            vec![
                percent(20, CpuLevel::Low),
                percent(51, CpuLevel::Low),
                percent(100, CpuLevel::Low),
            ],
            "0:vir02_1c 1 -",
        ),
        (
            1,
            vec![cores(4, Dvpp::All), cores(2, Dvpp::Share), cores(4, Dvpp::None)],
            "0:vir04_4c_dvpp - 0:vir04_3c_ndvpp",
        ),
        (3, vec![cores(1, Dvpp::Share), cores(16, Dvpp::Share)], "0:vir01 1+2"),
    ] {
        assert_eq!(grants(&mut sliced("310p", Slicing::Hard, 1, chips), &amounts), want);
    }
}

#[test]
fn a_grant_that_differs_from_the_request_says_so_and_is_charged_as_granted() {
    let mut world = sliced("310p", Slicing::Hard, 1, 2);
    let metered = |name, amount| {
        slice(name, amount).each(|pod| pod.chips[0].metered_as = Some("percent".into()))
    };
    world.submit(metered("a", percent(60, CpuLevel::Low)));
    world.submit(metered("b", percent(30, CpuLevel::High)));
    world.submit(metered("c", percent(30, CpuLevel::High)));
    let notes: Vec<_> =
        world.bindings.values().map(|binding| binding.note.as_deref().unwrap_or("")).collect();
    assert!(
        notes[0].contains("whole chip") && notes[1].is_empty() && notes[2].contains("vir04_3c"),
        "{notes:?}"
    );
    assert!(world.engine.queues()[0].allocated.contains(&("percent".into(), 200)));
}

#[test]
fn a_chip_with_an_unknown_template_takes_nothing_more() {
    let mut world = sliced("310p", Slicing::Hard, 1, 2);
    let grant =
        Grant { chip: PhysicalId(0), part: Part::Hard { template: "vir99".into(), slot: 0 } };
    world.set_pod(PodSpec {
        uid: "odd".into(),
        bound: Some(Bound { node: "n0".into(), grants: vec![grant] }),
        ..PodSpec::default()
    });
    assert_eq!(grants(&mut world, &[percent(10, CpuLevel::Low)]), "1:vir01");
}

#[test]
fn soft_slices_share_percent_memory_slots_and_policy() {
    let other = |memory_mib, policy| Amount::Share { percent: 10, memory_mib, policy };
    for (amounts, want) in [
        (vec![share(60), share(60), share(40), share(41)], "0#0 1#0 0#1 -"),
        (
            vec![
                share(10),
                other(None, SharePolicy::FixedShare),
                other(Some(21_000), SharePolicy::FixedShare),
            ],
            "0#0 1#0 -",
        ),
        (
            vec![
                share(10),
                other(Some(1), SharePolicy::Elastic),
                other(Some(1), SharePolicy::BestEffort),
            ],
            "0#0 1#0 -",
        ),
        (vec![share(1); 4], "0#0 0#1 0#2 1#0"),
    ] {
        let mut world = sliced("310p", Slicing::Soft, 1, 2);
        world.edit_node("n0", |node| node.chips.as_mut().unwrap().chips[0].slots = 3);
        assert_eq!(grants(&mut world, &amounts), want);
    }
}

#[test]
fn a_freed_slot_is_given_again() {
    let mut world = sliced("310p", Slicing::Soft, 1, 1);
    grants(&mut world, &[share(10), share(10)]);
    world.set_pod(PodSpec { phase: PodPhase::Failed, ..world.pods["p0-0"].clone() });
    assert_eq!(grants(&mut world, &[share(10), share(10)]), "0#0 0#2");
}

#[test]
fn nodes_and_chips_are_packed_or_spread_separately() {
    use Packing::{Binpack, Spread};
    for (node_order, chip_order, want) in
        [(Binpack, Binpack, ("n0", 0)), (Binpack, Spread, ("n0", 1)), (Spread, Binpack, ("n1", 0))]
    {
        for (slicing, amount) in
            [(Slicing::Soft, share(25)), (Slicing::Hard, percent(25, CpuLevel::Low))]
        {
            let mut world = sliced("310p", slicing, 2, 2);
            world.submit(slice("a", amount.clone()));
            let node = world.submit(slice("b", amount).each(|pod| {
                (pod.chips[0].node_order, pod.chips[0].chip_order) = (node_order, chip_order)
            }));
            assert_eq!((node.as_str(), world.chips_of("b-0")[0]), want);
        }
    }
}

#[test]
fn pins_and_health_hold_in_every_mode() {
    for (slicing, amount) in
        [(Slicing::Soft, share(25)), (Slicing::Hard, percent(25, CpuLevel::Low))]
    {
        let mut world = sliced("310p", slicing, 2, 3);
        world.edit_node("n1", |node| {
            node.chips.as_mut().unwrap().chips[1].health = ChipHealth::Unhealthy
        });
        let on_die = |name, die: &str| {
            slice(name, amount.clone()).each(|pod| pod.chips[0].die = Some(die.into()))
        };
        assert_eq!(
            (world.submit(on_die("a", "die-1-2")).as_str(), world.chips_of("a-0")),
            ("n1", vec![2])
        );
        assert_eq!(world.submit(on_die("b", "die-1-1")), "-");
        assert_eq!(
            world.submit(
                slice("c", amount.clone())
                    .each(|pod| pod.chips[0].chip_name = Some("910B4".into()))
            ),
            "-"
        );
        assert_eq!(world.submit(job("whole", 1, 1)), "-", "the node is in another mode");
    }
}

#[test]
fn the_containers_of_a_pod_are_served_in_order_on_one_node() {
    let mut world = sliced("310p", Slicing::Soft, 1, 2);
    let request = |percent| ChipRequest::new(CHIP, Slicing::Soft, share(percent));
    world
        .submit(job("a", 1, 0).each(|pod| pod.chips = vec![request(70), request(50), request(30)]));
    assert_eq!(world.chips_of("a-0"), [0, 1, 0]);
}

#[test]
fn the_default_policy_learns_which_remainders_get_filled() {
    let mut world = sliced("910b", Slicing::Soft, 4, 8);
    grants(&mut world, &[60, 40, 60, 40, 60, 40, 60, 40, 60].map(share));
    world.submit(slice("odd", share(20)));
    assert_ne!(world.chips_of("odd-0"), world.chips_of("p8-0"), "40 percent are kept for a 40");
}
