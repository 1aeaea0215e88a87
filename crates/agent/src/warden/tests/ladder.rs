use Channel::{InBand, OutOfBand};
use sirdar_api::chip_state::{ResetLists, Stage};

use super::*;

#[test]
fn a_group_is_withdrawn_at_once_and_reset_only_after_a_full_minute_idle() {
    let mut world = World::new("910");
    world.hold(5, true);
    world.raise(6, RESTART, Cure::InBand);
    assert_eq!(world.closed(), [4, 5, 6, 7]);
    world.pass(600);
    assert_eq!(
        world.warden.record.resets[0].stage,
        Stage::Waiting("pod default/job holds chip 5".to_owned())
    );

    world.hold(5, false);
    world.pass(50);
    world.chips.set_processes(PhysicalId(4), 1).unwrap();
    world.pass(20);
    assert_eq!(
        world.warden.record.resets[0].stage,
        Stage::Waiting("process 4000 uses chip 4".to_owned())
    );
    world.chips.set_processes(PhysicalId(4), 0).unwrap();
    world.pass(55);
    assert_eq!(
        (world.state(6), world.channels()),
        ("settling", vec![]),
        "the minute starts afresh"
    );

    world.pass(15);
    assert_eq!((world.closed(), world.channels()), (vec![], vec![InBand]));
    assert_eq!([3, 4, 6].map(|id| world.chip(id).reset_count), [0, 1, 1]);
}

#[test]
fn each_way_of_failing_ends_where_it_should() {
    for (cure, channels, state) in [
        (Cure::InBand, vec![InBand], "none"),
        (Cure::OutOfBand, vec![InBand, OutOfBand], "none"),
        (Cure::Returns, vec![InBand; 3], "manual"),
        (Cure::Never, [InBand, OutOfBand].repeat(3), "manual"),
    ] {
        let mut world = World::new("a3");
        world.raise(5, RESTART, cure);
        // A second faulty member must not make the group reset twice as often.
        world.raise(6, RESTART, cure);
        world.pass(1200);
        assert_eq!(
            (world.channels(), world.state(5), world.state(6)),
            (channels, state, state),
            "{cure:?}"
        );
        assert_eq!(world.closed(), if state == "none" { vec![] } else { vec![5, 6] }, "{cure:?}");
    }
}

#[test]
fn a_hopeless_chip_goes_to_the_third_party_then_to_an_operator_and_leaves_when_repaired() {
    let mut world = World::new("a3");
    world.raise(5, RESTART, Cure::Never);
    world.pass(300);
    let entry = r#"{"CardId":2,"DeviceId":1,"AssociatedCardId":3,"PhyID":5,"LogicID":5}"#;
    let lists = |world: &World| ResetLists::of(&world.warden.record).to_json();
    assert_eq!(
        lists(&world),
        format!(r#"{{"ThirdPartyResetDevs":[{entry}],"ManualResetDevs":[]}}"#)
    );
    assert_eq!(world.closed(), [4, 5, 6, 7], "the outside system will reset the whole group");
    world.pass(300);
    assert_eq!(
        lists(&world),
        format!(r#"{{"ThirdPartyResetDevs":[],"ManualResetDevs":[{entry}]}}"#)
    );
    world.clear(5);
    assert_eq!(ResetLists::of(&world.warden.record), ResetLists::default());
}

#[test]
fn good_resets_spend_the_budget_too_and_time_refills_it() {
    let mut world = World::new("910");
    for chip in 0..4 {
        world.raise(chip, RESTART, Cure::InBand);
        world.pass(70);
    }
    assert_eq!((world.calls.len(), world.state(3), world.closed()), (3, "manual", vec![3]));

    // A working neighbour is not withdrawn for a chip that is already with an operator.
    world.hold(0, true);
    world.skip(6 * 3600);
    assert_eq!(world.closed(), [3]);
    world.hold(0, false);
    world.pass(70);
    assert_eq!((world.calls.len(), world.state(3)), (4, "none"));
}

#[test]
fn a_fault_that_clears_by_itself_costs_no_reset() {
    let mut world = World::new("910b");
    world.raise(0, RESTART, Cure::InBand);
    world.pass(30);
    world.clear(0);
    world.pass(100);
    assert_eq!((world.closed(), world.chip(0).reset_count, world.channels()), (vec![], 0, vec![]));
}

#[test]
fn nothing_is_reset_that_the_cluster_has_not_stored() {
    let mut world = World::new("910b");
    world.cluster_is_up = false;
    world.raise(0, RESTART, Cure::InBand);
    world.pass(600);
    assert_eq!(world.channels(), []);
    world.clear(0);
    assert_eq!(
        (world.closed(), world.chip(0).reset_count),
        (vec![], 0),
        "health goes on, and the price is returned"
    );
}

#[test]
fn what_rules_a_reset_out() {
    type Case = (&'static str, HotReset, fn(&mut World), &'static str, &'static str);
    let cases: [Case; 6] = [
        ("off", HotReset::Off, |_| (), "none", "RestartNPU"),
        ("dry run", HotReset::DryRun, |_| (), "none", "dry run: would withdraw chips 0,1,2,3"),
        (
            "doubt",
            HotReset::On,
            |it| it.warden.surroundings.doubt = Some("damage".to_owned()),
            "none",
            "RestartNPU",
        ),
        (
            "operator's slices",
            HotReset::On,
            |it| _ = it.warden.surroundings.carved.insert(PhysicalId(2)),
            "manual",
            "slices",
        ),
        (
            "separated",
            HotReset::On,
            |it| it.raise(0, SEPARATE, Cure::InBand),
            "manual",
            "rules out",
        ),
        ("isolated", HotReset::On, |it| it.ask(0, Action::Isolate), "manual", "rules out"),
    ];
    for (case, hot_reset, prepare, state, said) in cases {
        let mut world = World::with(Simulated::new("910".parse().unwrap(), 0), hot_reset);
        prepare(&mut world);
        world.raise(0, RESTART, Cure::InBand);
        world.pass(200);
        assert_eq!(
            (world.channels(), world.state(0), world.closed()),
            (vec![], state, vec![0]),
            "{case}"
        );
        assert_eq!(world.history(0).matches(said).count(), 1, "{case}: {}", world.history(0));
    }
}

#[test]
fn a_hung_driver_resets_nothing_and_a_slow_boot_is_waited_for() {
    let mut world = World::new("310p");
    world.raise(0, RESTART, Cure::InBand);
    world.chips.set_hung(true);
    world.pass(200);
    assert_eq!((world.state(0), world.channels()), ("waiting", vec![]));

    world.chips.set_hung(false);
    world.chips.set_boot_time(Duration::MAX);
    world.pass(70);
    world.chips.set_hung(true);
    world.pass(100);
    assert_eq!(
        (world.state(0), world.channels()),
        ("booting", vec![InBand]),
        "failed queries do not fail the reset"
    );
    world.chips.set_hung(false);
    world.pass(80);
    assert_eq!(world.channels(), [InBand, OutOfBand], "until the deadline");
    world.chips.set_boot_time(Duration::ZERO);
    world.pass(5);
    assert_eq!(world.closed(), [0_u16; 0]);
}

#[test]
fn an_operators_reset_needs_no_fault_and_no_flag_but_waits_for_pods_like_any_other() {
    let mut world = World::with(Simulated::new("310p-duo".parse().unwrap(), 0), HotReset::Off);
    world.hold(3, true);
    world.ask(2, Action::Reset);
    world.pass(100);
    assert_eq!((world.closed(), world.channels()), (vec![2, 3], vec![]));
    world.ask(2, Action::Release);
    assert_eq!(world.closed(), [0_u16; 0]);

    world.ask(2, Action::Reset);
    world.hold(3, false);
    world.pass(100);
    assert_eq!((world.closed(), world.channels()), (vec![], vec![InBand]));
}

#[test]
fn mindclusters_lists_are_taken_over() {
    for hot_reset in [HotReset::On, HotReset::Off] {
        let mut world = World::with(Simulated::new("310p".parse().unwrap(), 0), HotReset::Off);
        [1, 2].into_iter().for_each(|chip| world.raise(chip, RESTART, Cure::InBand));
        world.policy.hot_reset = hot_reset;
        world.warden.policy = world.policy;
        let entry = |id| {
            format!(
                r#"{{"CardId":{id},"DeviceId":0,"AssociatedCardId":0,"PhyID":{id},"LogicID":{id}}}"#
            )
        };
        let lists = format!(
            r#"{{"ThirdPartyResetDevs":[{}],"ManualResetDevs":[{},{}]}}"#,
            entry(1),
            entry(2),
            entry(3)
        );
        world.warden.adopt_referrals(&ResetLists::parse(&lists).unwrap());
        world.pass(100);
        assert_eq!([1, 2, 3].map(|id| world.state(id)), ["third-party", "manual", "none"]);
        assert_eq!(world.channels(), []);
    }
}
