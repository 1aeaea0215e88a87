use sirdar_api::chip_state::{Code, Sight};
use sirdar_driver::{Assertion, Health};
use sirdar_npu::{FaultLevel, LogicalId};

use super::*;

fn world(product: &str) -> World {
    World::with(Simulated::new(product.parse().unwrap(), 0), HotReset::Off)
}

fn event(world: &mut World, code: u32, assertion: Assertion) {
    world.warden.event(FaultEvent {
        chip: LogicalId(0),
        code,
        severity: Some(Severity::Major),
        assertion,
    });
    world.settle();
}

#[test]
fn no_code_hides_another() {
    for (codes, level, unfit) in [
        (&[HARMLESS][..], FaultLevel::NotHandle, false),
        (&[HARMLESS, 0x1234], FaultLevel::Separate, true),
        (&[PRE_SEPARATE], FaultLevel::PreSeparate, false),
        (&[PRE_SEPARATE, RESTART], FaultLevel::PreSeparate, true),
    ] {
        let mut world = world("910b");
        codes.iter().for_each(|code| world.raise(0, *code, Cure::InBand));
        assert_eq!((world.chip(0).level, world.chip(0).unfit), (Some(level), unfit), "{codes:X?}");
    }
}

#[test]
fn the_full_read_finds_what_events_miss() {
    let mut world = world("910b");
    world.chips.raise_silently(PhysicalId(1), Fault::default()).unwrap();
    world.chips.set_present(PhysicalId(2), false).unwrap();
    world.pass(6);
    assert_eq!(world.closed(), [1, 2]);
    assert!(world.chip(2).faults.contains_key(&Code::LOST));

    world.restart();
    assert_eq!(
        world.closed(),
        [1, 2],
        "before the first reading, and though the driver no longer lists chip 2"
    );
    world.chips.set_present(PhysicalId(2), true).unwrap();
    world.warden.discovered(world.chips.discover().unwrap());
    world.pass(6);
    assert_eq!(world.closed(), [1]);
}

#[test]
fn events_and_readings_that_disagree() {
    let mut world = world("910b");
    world.raise(0, RESTART, Cure::InBand);
    event(&mut world, RESTART, Assertion::Recovered);
    assert_eq!(world.closed(), [0], "the driver still lists the code");
    world.clear(0);

    event(&mut world, RESTART, Assertion::Raised);
    world.pass(290);
    assert_eq!(world.closed(), [0], "the list never shows some codes");
    event(&mut world, RESTART, Assertion::Recovered);
    assert_eq!(world.closed(), [0_u16; 0]);

    event(&mut world, RESTART, Assertion::OneOff);
    assert_eq!(world.closed(), [0]);
    world.pass(11);
    event(&mut world, 0x8C2F_A009, Assertion::OneOff);
    assert_eq!(world.closed(), [0_u16; 0]);
}

#[test]
fn a_reading_that_an_event_has_overtaken_is_dropped() {
    let mut world = world("910b");
    world.raise(0, RECURRING, Cure::InBand);
    world.warden.poll();
    world.step();
    world.perform();
    world.clear(0);
    assert_eq!(
        (world.closed(), world.history(0).lines().count()),
        (vec![], 2),
        "{}",
        world.history(0)
    );
}

#[test]
fn a_hung_driver_leaves_the_last_reading_standing() {
    let mut world = world("910b");
    world.raise(0, RESTART, Cure::InBand);
    world.chips.set_hung(true);
    world.pass(20);
    assert_eq!((world.closed(), world.chip(1).sight), (vec![0], Sight::Unknown));
    world.chips.set_hung(false);
    world.pass(6);
    assert_eq!(world.chip(1).sight, Sight::Current);
}

#[test]
fn a_code_that_recurs_isolates_the_chip_across_restarts_until_it_is_released() {
    let mut world = world("910b");
    for (pause, closed) in [(0, vec![]), (90_000, vec![]), (100, vec![0])] {
        world.skip(pause);
        world.raise(0, RECURRING, Cure::InBand);
        world.restart();
        world.pass(10);
        world.clear(0);
        assert_eq!(world.closed(), closed, "after {pause} s");
    }
    world.skip(1_000_000);
    assert_eq!(world.closed(), [0]);
    world.ask(0, Action::Release);
    assert_eq!(world.closed(), [0_u16; 0]);
}

#[test]
fn a_link_gets_twenty_seconds_and_five_chances_and_never_costs_the_chip() {
    let mut world = world("910b");
    world.warden.rules = Rules::default();
    let network = |world: &World| world.chip(0).network_level;
    for spell in 1..=5 {
        world.raise(0, 0x8107_8603, Cure::Never);
        world.pass(19);
        assert_eq!(network(&world), Some(FaultLevel::NotHandle));
        world.pass(2);
        world.clear(0);
        world.pass(59);
        assert!(network(&world) >= Some(FaultLevel::PreSeparate));
        world.pass(2);
        assert_eq!(network(&world), (spell == 5).then_some(FaultLevel::ManuallySeparate));
    }
    assert_eq!(world.closed(), [0_u16; 0]);
    world.skip(2 * 86_400);
    assert_eq!(network(&world), None);
}

#[test]
fn the_echo_of_an_hbm_error_is_dropped_while_that_has_time_to_heal() {
    for (delay, closed) in [(1, vec![]), (8, vec![0])] {
        let mut world = world("910b");
        let rule = r#"{"FaultDuration": [{"EventId": ["80E01801"], "FaultTimeout": 30, "FaultHandling": "SeparateNPU"}]}"#;
        world.warden.rules.custom = Customisation::parse(rule).unwrap();
        world.raise(0, 0x80E0_1801, Cure::InBand);
        world.pass(delay);
        world.raise(0, 0x80C9_8009, Cure::InBand);
        assert_eq!(world.closed(), closed, "after {delay} s");
        world.pass(30);
        assert_eq!(world.chip(0).level, Some(FaultLevel::Separate));
    }
}

#[test]
fn a_ub_port_that_is_down_everywhere_is_the_fabrics_fault() {
    let mut world = world("950");
    world.warden.rules.table = CodeTable::parse(r#"{"NotHandleFaultCodes": ["81B18603"]}"#).ok();
    let codes = |world: &World| Vec::from_iter(world.chip(0).faults.keys().map(Code::to_string));
    world.raise(0, 0x81B1_8603, Cure::Never);
    assert_eq!(
        (codes(&world), world.closed()),
        (vec!["020001002".to_owned(), "81B18603".to_owned()], vec![0])
    );
    (1..8).for_each(|chip| world.raise(chip, 0x81B1_8603, Cure::Never));
    assert_eq!(
        (codes(&world), world.closed()),
        (vec!["020000002".to_owned(), "81B18603".to_owned()], vec![])
    );
}

#[test]
fn without_auto_stowing_a_recovered_chip_waits_for_an_operator() {
    let mut world = world("910b");
    world.policy.auto_stowing = false;
    world.restart();
    world.raise(0, RESTART, Cure::InBand);
    world.clear(0);
    world.restart();
    world.pass(60);
    assert_eq!(world.closed(), [0]);
    world.warden.unstow(PhysicalId(0), false);
    world.ask(1, Action::Isolate);
    world.ask(1, Action::Release);
    assert_eq!(world.closed(), [0_u16; 0]);
}

#[test]
fn a_minor_code_stops_counting_as_critical_when_the_critical_one_beside_it_clears() {
    let mut world = world("910b");
    for (code, severity) in [(0x1234, Severity::Minor), (0x5678, Severity::Critical)] {
        let fault = Fault { code, severity, cure: Cure::InBand };
        world.chips.raise_silently(PhysicalId(0), fault).unwrap();
    }
    world.pass(6);
    assert_eq!(world.closed(), [0]);
    world.chips.clear(PhysicalId(0), Some(0x5678)).unwrap();
    world.pass(6);
    assert_eq!(world.closed(), [0_u16; 0]);
}

#[test]
fn a_failed_query_for_codes_is_neither_a_recovery_nor_a_second_occurrence() {
    let mut world = world("910b");
    world.raise(0, RECURRING, Cure::InBand);
    world.pass(6);
    let before = world.history(0);
    let mute = Health { alarm: Some(Severity::Critical), codes: Vec::new(), network_ok: None };
    world.warden.take_health(PhysicalId(0), &mute);
    world.pass(6);
    assert_eq!(world.history(0), before);
}
