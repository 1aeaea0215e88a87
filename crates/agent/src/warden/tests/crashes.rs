//! Random histories of faults, pods, operators and outages, with the agent killed at every step of each.

use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};

use super::*;

/// Two cards of two chips.
const CHIPS: u16 = 4;
const WINDOW: u64 = 900;

#[derive(Clone, Copy, Debug)]
enum Happening {
    Raise(u16, u32, Cure),
    Repair(u16),
    PodArrives(u16),
    PodEnds(u16),
    Processes(u16, u16),
    Ask(u16, Action),
    ClusterIsUp(bool),
    DriverHangs(bool),
    /// The agent takes this many small steps, in an order that the second number decides.
    Work(usize, usize),
    Kill,
}

fn happening() -> impl Strategy<Value = Happening> {
    let chip = || 0..CHIPS;
    let code = prop_oneof![6 => Just(RESTART), 2 => Just(RECURRING), 1 => Just(PRE_SEPARATE)];
    let cure =
        prop::sample::select(vec![Cure::InBand, Cure::OutOfBand, Cure::Never, Cure::Returns]);
    let action = prop::sample::select(vec![
        Action::Isolate,
        Action::Release,
        Action::Release,
        Action::Reset,
    ]);
    prop_oneof![
        5 => (chip(), code, cure).prop_map(|(chip, code, cure)| Happening::Raise(chip, code, cure)),
        2 => chip().prop_map(Happening::Repair),
        2 => chip().prop_map(Happening::PodArrives),
        4 => chip().prop_map(Happening::PodEnds),
        2 => (chip(), prop::bool::weighted(0.3)).prop_map(|(chip, some)| Happening::Processes(chip, some.into())),
        2 => (chip(), action).prop_map(|(chip, action)| Happening::Ask(chip, action)),
        1 => prop::bool::weighted(0.7).prop_map(Happening::ClusterIsUp),
        1 => prop::bool::weighted(0.2).prop_map(Happening::DriverHangs),
        14 => (1..40_usize, 0..25_usize).prop_map(|(steps, order)| Happening::Work(steps, order)),
        1 => Just(Happening::Kill),
    ]
}

struct Trial {
    world: World,
    steps: usize,
    /// Whether to kill the agent after the step with this number.
    kills: Box<dyn Fn(usize) -> bool>,
    /// Chips that an operator, or a stored record, has isolated.
    isolated: [bool; CHIPS as usize],
    /// Chips that a stored record has referred, and that nobody has repaired since.
    referred: [bool; CHIPS as usize],
    /// When each chip was last repaired or released.
    touched: [Timestamp; CHIPS as usize],
    /// Each card's resets that an operator has asked for, which are outside the budget.
    asked: [usize; 2],
}

impl Trial {
    fn run(history: &[Happening], kills: impl Fn(usize) -> bool + 'static) -> Self {
        let chips = Simulated::new("310p-duo".parse().unwrap(), 0);
        (CHIPS..8).for_each(|id| chips.set_present(PhysicalId(id), false).unwrap());
        let mut world = World::with(chips, HotReset::On);
        let (poll, budget_window) = (seconds(60), seconds(WINDOW));
        world.policy.timings = Timings { poll, budget_window, ..Timings::default() };
        world.restart();
        let (isolated, referred, touched) = Default::default();
        let mut trial = Self {
            world,
            steps: 0,
            kills: Box::new(kills),
            isolated,
            referred,
            touched,
            asked: [0; 2],
        };
        history.iter().for_each(|happening| trial.apply(*happening));
        trial.check_budget();
        trial
    }

    fn apply(&mut self, happening: Happening) {
        let world = &mut self.world;
        match happening {
            Happening::Raise(chip, code, cure) => {
                world
                    .chips
                    .raise(PhysicalId(chip), Fault { code, severity: Severity::Critical, cure })
                    .unwrap();
                self.touch(chip);
            }
            Happening::Repair(chip) => {
                world.chips.clear(PhysicalId(chip), None).unwrap();
                self.touch(chip);
            }
            // The plugin refuses a chip that is closed.
            Happening::PodArrives(chip) if world.closed().contains(&chip) => {}
            Happening::PodArrives(chip) => {
                _ = world.held.insert(PhysicalId(chip), "default/job".to_owned())
            }
            Happening::PodEnds(chip) => _ = world.held.remove(&PhysicalId(chip)),
            // Nothing can stop a host process that starts between the last look and the call.
            Happening::Processes(chip, 1..) if world.state(chip) == "resetting" => {}
            Happening::Processes(chip, count) => {
                world.chips.set_processes(PhysicalId(chip), count).unwrap()
            }
            Happening::Ask(chip, action) => {
                world.ask(chip, action);
                match action {
                    Action::Reset => self.asked[usize::from(chip / 2)] += 1,
                    _ => self.isolated[usize::from(chip)] = action == Action::Isolate,
                }
                self.touch(chip);
            }
            Happening::ClusterIsUp(up) => world.cluster_is_up = up,
            Happening::DriverHangs(hung) => world.chips.set_hung(hung),
            Happening::Kill => self.kill(),
            Happening::Work(steps, order) => {
                for step in 0..steps {
                    if !self.world.tick(order % 5 + step * (order / 5)) {
                        self.world.jump(Timestamp::MAX);
                    }
                    self.after_step();
                }
            }
        }
        self.world.step();
        self.after_step();
    }

    fn touch(&mut self, chip: u16) {
        (self.referred[usize::from(chip)], self.touched[usize::from(chip)]) =
            (false, self.world.now);
    }

    fn kill(&mut self) {
        // A reset's process outlives the agent that started it, about half of the time.
        self.world
            .jobs
            .retain(|job| matches!(job.work, Work::Reset(_)) && self.steps.is_multiple_of(2));
        while self.world.perform().is_some() {}
        self.world.restart();
    }

    fn after_step(&mut self) {
        self.steps += 1;
        for (id, stored) in self.world.stored.chips.iter().filter(|_| self.world.mailbox.is_empty())
        {
            let index = usize::from(id.0);
            self.isolated[index] |= stored.isolation().is_some();
            let is_current = stored
                .referral
                .as_ref()
                .is_some_and(|it| it.since > after(self.touched[index], seconds(60)));
            self.referred[index] |= is_current
                && self.is_still_faulty(id.0)
                && stored.faults.contains_key(&RESTART.into());
        }
        if (self.kills)(self.steps) {
            self.kill();
        }
        for id in 0..CHIPS {
            let (chip, index) = (self.world.chip(id), usize::from(id));
            self.referred[index] &= self.is_still_faulty(id);
            assert!(
                !self.isolated[index] || chip.unfit,
                "the isolation of chip {id} was forgotten"
            );
            assert!(
                !self.referred[index] || chip.referral.is_some(),
                "the referral of chip {id} was forgotten"
            );
        }
    }

    fn is_still_faulty(&self, id: u16) -> bool {
        let health =
            self.world.chips.health(self.world.warden.hardware.address(PhysicalId(id)).unwrap());
        health.is_ok_and(|health| health.codes.contains(&RESTART))
    }

    fn check_budget(&self) {
        for (card, asked) in self.asked.into_iter().enumerate() {
            let calls = self.world.calls.iter().filter(|call| usize::from(call.1.0 / 2) == card);
            for channel in [Channel::InBand, Channel::OutOfBand] {
                let times: Vec<_> =
                    calls.clone().filter(|call| call.2 == channel).map(|call| call.0).collect();
                for run in times.windows(4 + asked) {
                    assert!(
                        run[3 + asked] >= after(run[0], seconds(WINDOW - 1)),
                        "card {card} is over budget: {run:?}"
                    );
                }
            }
        }
    }

    /// Once nothing is in the way, every chip is either cured or in someone's hands.
    fn check_that_it_ends(mut self) {
        self.world.policy.timings.budget_window = seconds(1_000_000);
        self.world.cluster_is_up = true;
        self.world.held.clear();
        self.world.chips.set_hung(false);
        (0..CHIPS).for_each(|id| self.world.chips.set_processes(PhysicalId(id), 0).unwrap());
        self.kill();
        self.world.pass(3000);
        assert_eq!(self.world.warden.record.resets, []);
        for id in 0..CHIPS {
            assert!(
                !self.is_still_faulty(id) || self.world.state(id) == "manual",
                "{}",
                self.world.history(id)
            );
        }
    }
}

fn cases(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(910),
        failure_persistence: None,
        max_shrink_time: 20_000,
        ..Config::default()
    }
}

proptest! {
    #![proptest_config(cases(6))]

    #[test]
    fn one_kill_at_any_step_loses_nothing(history in prop::collection::vec(happening(), 24)) {
        for victim in 1..=Trial::run(&history, |_| false).steps {
            Trial::run(&history, move |step| step == victim);
        }
    }
}

proptest! {
    #![proptest_config(cases(150))]

    #[test]
    fn a_crash_loop_loses_nothing(history in prop::collection::vec(happening(), 1..90), period in 1..60_usize) {
        Trial::run(&history, move |step| step % period == 0).check_that_it_ends();
    }
}
