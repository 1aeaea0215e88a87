//! The warden on simulated chips, with a clock and a cluster that the test controls.

mod crashes;
mod faults;
mod ladder;

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{Arc, mpsc},
    time::Duration,
};

use sirdar_api::{
    chip_state::{Action, Chip, Record, Request},
    core::{ConfigMap, Timestamp},
};
use sirdar_driver::{
    Channel, Driver, FaultEvent, Severity, Simulated,
    simulated::{Cure, Fault},
};
use sirdar_npu::PhysicalId;

use super::*;
use crate::{
    time::after,
    view::{Status, View},
};

const RESTART: u32 = 0x8C03_A000;
const SEPARATE: u32 = 0x80E1_8402;
const PRE_SEPARATE: u32 = 0x8118_043C;
const HARMLESS: u32 = 0x80E2_1007;
/// Calls for a reset, and isolates the chip when it occurs twice.
const RECURRING: u32 = 0x80E3_8008;
const TABLE: &str = r#"{"RestartNPUCodes": ["8C03A000", "80E38008", "40F84E00", "80C98009"], "SeparateNPUCodes": ["80E18402"],
    "PreSeparateNPUCodes": ["8118043C"], "NotHandleFaultCodes": ["80E21007", "81078603", "80E01801"]}"#;
const CUSTOM: &str = r#"{"FaultFrequency":
    [{"EventId": ["80E38008"], "TimeWindow": 86400, "Times": 2, "FaultHandling": "ManuallySeparateNPU"}]}"#;

struct World {
    chips: Simulated,
    policy: Policy,
    warden: Warden,
    now: Timestamp,
    wake: Option<Timestamp>,
    next_poll: Timestamp,
    held: BTreeMap<PhysicalId, String>,
    events: mpsc::Receiver<FaultEvent>,
    jobs: VecDeque<Job>,
    answers: VecDeque<(Job, Outcome)>,
    /// Every reset that the driver was told to make, with its time.
    calls: Vec<(Timestamp, PhysicalId, Channel)>,
    cluster_is_up: bool,
    stored: Record,
    /// Requests that no stored record takes account of yet.
    mailbox: Vec<Request>,
    /// The cluster has stored a record that the warden has not heard of.
    unacknowledged: bool,
}

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

impl World {
    fn new(product: &str) -> Self {
        Self::with(Simulated::new(product.parse().unwrap(), 0), HotReset::On)
    }

    fn with(chips: Simulated, hot_reset: HotReset) -> Self {
        chips.set_boot_time(Duration::ZERO);
        let policy =
            Policy { hot_reset, budget: 3, auto_stowing: true, timings: Timings::default() };
        let now = Timestamp::from_second(1_800_000_000).unwrap();
        let rules = Rules {
            table: CodeTable::parse(TABLE).ok(),
            custom: Customisation::parse(CUSTOM).unwrap(),
        };
        let mut world = Self {
            warden: Warden::new(policy, rules, chips.discover().unwrap(), Record::default(), now),
            chips,
            policy,
            now,
            wake: None,
            next_poll: now,
            held: BTreeMap::new(),
            events: mpsc::channel().1,
            jobs: VecDeque::new(),
            answers: VecDeque::new(),
            calls: Vec::new(),
            cluster_is_up: true,
            stored: Record::default(),
            mailbox: Vec::new(),
            unacknowledged: false,
        };
        world.restart();
        world.settle();
        world
    }

    /// `kill -9`, and a new process that has only what the cluster has stored.
    fn restart(&mut self) {
        let (sink, events) = mpsc::channel();
        self.chips.subscribe(Box::new(move |event| _ = sink.send(event))).unwrap();
        let data = [(Record::KEY, self.stored.to_json())].into_iter().collect();
        let record = Record::read(&ConfigMap { data, ..ConfigMap::default() }).unwrap().unwrap();
        let found =
            self.chips.discover().unwrap_or_else(|_| self.warden.hardware.inventory.clone());
        self.warden = Warden::new(self.policy, self.warden.rules.clone(), found, record, self.now);
        self.mailbox.iter().for_each(|request| self.warden.request(request.clone()));
        (self.events, self.unacknowledged) = (events, false);
        self.jobs.clear();
        self.answers.clear();
        self.step();
    }

    fn step(&mut self) {
        self.now = after(self.now, Duration::from_millis(1));
        self.warden.surroundings.held = self.held.clone();
        let plan = self.warden.at(self.now).step();
        self.jobs.extend(plan.jobs);
        self.wake = plan.wake;
    }

    /// Does the smallest thing that is waiting to happen, starting the search at `choice`. False if nothing is.
    fn tick(&mut self, choice: usize) -> bool {
        let moves: [fn(&mut Self) -> Option<()>; 5] =
            [Self::hear, Self::store, Self::acknowledge, Self::perform, Self::answer];
        let moved =
            (0..moves.len()).any(|offset| moves[(choice + offset) % moves.len()](self).is_some());
        if moved {
            self.step();
        }
        moved
    }

    fn hear(&mut self) -> Option<()> {
        self.warden.event(self.events.try_recv().ok()?);
        Some(())
    }

    fn store(&mut self) -> Option<()> {
        (self.cluster_is_up && self.stored != self.warden.record).then(|| {
            (self.stored, self.unacknowledged) = (self.warden.record.clone(), true);
            self.mailbox.clear();
        })
    }

    fn acknowledge(&mut self) -> Option<()> {
        std::mem::take(&mut self.unacknowledged)
            .then(|| self.warden.saved(self.stored.resets.clone()))
    }

    /// Whatever the test, a chip that is in use is never reset.
    fn perform(&mut self) -> Option<()> {
        let job = self.jobs.pop_front()?;
        if let (Work::Reset(channel), Some(target)) = (job.work, job.chips.first()) {
            for id in self.warden.hardware.reset_group(target.physical) {
                assert!(!self.held.contains_key(&id), "chip {id} was reset under a pod");
                let processes = self.chips.processes(self.warden.hardware.address(id).unwrap());
                assert!(
                    processes.unwrap_or_default().is_empty(),
                    "chip {id} was reset under a process"
                );
            }
            self.calls.push((self.now, target.physical, channel));
        }
        let outcome = job.perform(&self.chips);
        self.answers.push_back((job, outcome));
        Some(())
    }

    fn answer(&mut self) -> Option<()> {
        let (job, outcome) = self.answers.pop_front()?;
        self.warden.finished(&job, outcome);
        Some(())
    }

    fn settle(&mut self) {
        self.step();
        assert!((0..10_000).any(|_| !self.tick(0)), "the warden never comes to rest");
    }

    /// Moves the clock to the next timer, but not past `limit`.
    fn jump(&mut self, limit: Timestamp) {
        self.now = self.now.max(limit.min(self.next_poll).min(self.wake.unwrap_or(limit)));
        if self.now >= self.next_poll {
            self.next_poll = after(self.now, self.policy.timings.poll);
            self.warden.poll();
        }
        self.step();
    }

    fn pass(&mut self, time: u64) {
        let end = after(self.now, seconds(time));
        self.settle();
        while self.now < end {
            self.jump(end);
            self.settle();
        }
    }

    /// Lets hours go by with nothing looking.
    fn skip(&mut self, time: u64) {
        self.now = after(self.now, seconds(time));
        self.pass(1);
    }

    fn raise(&mut self, chip: u16, code: u32, cure: Cure) {
        self.chips
            .raise(PhysicalId(chip), Fault { code, severity: Severity::Critical, cure })
            .unwrap();
        self.settle();
    }

    fn clear(&mut self, chip: u16) {
        self.chips.clear(PhysicalId(chip), None).unwrap();
        self.settle();
    }

    fn hold(&mut self, chip: u16, held: bool) {
        self.held.remove(&PhysicalId(chip));
        self.held.extend(held.then(|| (PhysicalId(chip), "default/job".to_owned())));
        self.settle();
    }

    fn ask(&mut self, chip: u16, action: Action) {
        let request = Request { chip: PhysicalId(chip), action, note: String::new() };
        self.mailbox.push(request.clone());
        self.warden.request(request);
        self.step();
    }

    fn chip(&self, id: u16) -> &Chip {
        &self.warden.record.chips[&PhysicalId(id)]
    }

    fn state(&self, id: u16) -> &'static str {
        self.warden.record.reset_state(PhysicalId(id)).unwrap_or("none")
    }

    fn history(&self, id: u16) -> String {
        self.chip(id).history.iter().map(|entry| format!("{}\n", entry.text)).collect()
    }

    fn channels(&self) -> Vec<Channel> {
        self.calls.iter().map(|call| call.2).collect()
    }

    /// The chips that take no new pod.
    fn closed(&self) -> Vec<u16> {
        let (hardware, record) = (self.warden.hardware.clone(), self.warden.record.clone());
        let status = Status {
            hardware,
            record,
            down: [].into(),
            taken: [].into(),
            blind: false,
            lists_adopted: true,
        };
        let view = View { status: Arc::new(status), tenants: Arc::default(), cuts: Arc::default() };
        view.hardware().ids().filter(|id| view.obstacle(*id).is_some()).map(|id| id.0).collect()
    }
}
