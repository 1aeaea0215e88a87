//! Every decision about the health and the resets of a node's chips, as one pure state machine.
//!
//! The warden is told what has happened and what time it is. It keeps the [`Record`], and asks for [`Job`]s. It calls
//! nothing, and whatever it holds outside the record may be lost at any moment.

mod faults;
mod job;
mod ladder;
mod marks;
mod referrals;
mod rules;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
};

pub use job::{Job, Outcome, Work};
pub use rules::{CodeTable, Customisation, Rules};
use sirdar_api::{
    chip_state::{Chip, Entry, Identity, Record, Reset},
    core::Timestamp,
};
use sirdar_driver::Inventory;
use sirdar_npu::PhysicalId;

use crate::{Config, HotReset, Timings, hardware::Hardware};

/// The most of one history entry that is kept. Sixteen full histories must fit one ConfigMap many times over.
const ENTRY_BYTES: usize = 400;

pub struct Warden {
    pub rules: Rules,
    pub surroundings: Surroundings,
    policy: Policy,
    hardware: Arc<Hardware>,
    record: Record,
    /// The resets as the cluster is known to have stored them.
    saved: Vec<Reset>,
    /// By the chip that needs the reset.
    flights: BTreeMap<PhysicalId, ladder::Flight>,
    /// Chips whose reset a dry run has already announced.
    rehearsed: BTreeSet<PhysicalId>,
    /// Rises with every job and event, and so tells which of two came first.
    ticket: u64,
    /// The last ticket at which each chip changed. A reading that was asked for earlier is out of date.
    changed: BTreeMap<PhysicalId, u64>,
    unread: BTreeSet<PhysicalId>,
    reading: bool,
    now: Timestamp,
    plan: Plan,
}

#[derive(Clone, Copy, Debug)]
pub struct Policy {
    pub hot_reset: HotReset,
    pub budget: u16,
    pub auto_stowing: bool,
    pub timings: Timings,
}

/// What bears on a reset, and is not the warden's to know first hand.
#[derive(Clone, Debug, Default)]
pub struct Surroundings {
    /// A pod that holds each chip that is held.
    pub held: BTreeMap<PhysicalId, String>,
    /// Chips with slices that an operator has cut.
    pub carved: BTreeSet<PhysicalId>,
    /// Why the node's state is not known, if it is not. Nothing is reset meanwhile.
    pub doubt: Option<String>,
}

/// What to do after a step.
#[derive(Debug, Default)]
pub struct Plan {
    pub jobs: Vec<Job>,
    pub notices: Vec<Notice>,
    /// When to step again even if nothing happens.
    pub wake: Option<Timestamp>,
}

/// Something that operators should hear of.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    pub reason: Reason,
    pub text: String,
}

/// The reason of an Event. MindCluster's names are kept where it has one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Occur,
    Recovery,
    Notice,
    Escalated,
    Released,
    HealthUnknown,
    ResetPlanned,
    ResetStart,
    ResetComplete,
    ResetFailed,
    Referred,
    Unreadable,
}

impl Reason {
    pub fn name(self) -> &'static str {
        match self {
            Self::Occur => "Occur",
            Self::Recovery => "Recovery",
            Self::Notice => "Notice",
            Self::Escalated => "FaultEscalated",
            Self::Released => "EventReleaseUpgradeFault",
            Self::HealthUnknown => "HealthUnknown",
            Self::ResetPlanned => "HotResetPlanned",
            Self::ResetStart => "HotResetStart",
            Self::ResetComplete => "HotResetComplete",
            Self::ResetFailed => "HotResetFailed",
            Self::Referred => "ResetReferred",
            Self::Unreadable => "StateUnreadable",
        }
    }

    pub fn is_warning(self) -> bool {
        use Reason::*;
        matches!(self, Occur | Escalated | HealthUnknown | ResetFailed | Referred | Unreadable)
    }
}

impl From<&Config> for Policy {
    fn from(config: &Config) -> Self {
        let Config { hot_reset, reset_budget: budget, auto_stowing, timings, .. } = *config;
        Self { hot_reset, budget, auto_stowing, timings }
    }
}

impl Warden {
    /// Takes up where the stored `record` left off.
    pub fn new(
        policy: Policy,
        rules: Rules,
        found: Inventory,
        record: Record,
        now: Timestamp,
    ) -> Self {
        let mut warden = Self {
            rules,
            surroundings: Surroundings::default(),
            policy,
            hardware: Arc::new(Hardware::new(found, &record)),
            record,
            saved: Vec::new(),
            flights: BTreeMap::new(),
            rehearsed: BTreeSet::new(),
            ticket: 0,
            changed: BTreeMap::new(),
            unread: BTreeSet::new(),
            reading: false,
            now,
            plan: Plan::default(),
        };
        warden.enrol();
        warden.resume_resets();
        warden
    }

    pub fn record(&self) -> &Record {
        &self.record
    }

    pub fn hardware(&self) -> &Arc<Hardware> {
        &self.hardware
    }

    /// Sets the time for what the warden is told next.
    pub fn at(&mut self, now: Timestamp) -> &mut Self {
        self.now = now;
        self
    }

    pub fn discovered(&mut self, found: Inventory) {
        let hardware = self.hardware.updated(found);
        if hardware != *self.hardware {
            self.hardware = Arc::new(hardware);
            self.enrol();
        }
    }

    /// Asks for a full read, which catches whatever events have missed.
    pub fn poll(&mut self) {
        self.unread.extend(self.hardware.ids());
    }

    /// The cluster has stored a record with these resets.
    pub fn saved(&mut self, resets: Vec<Reset>) {
        self.saved = resets;
    }

    pub fn finished(&mut self, job: &Job, outcome: Outcome) {
        match job.work {
            Work::Read => {
                self.reading = false;
                self.take_readings(job.ticket, outcome.unwrap_or_default());
            }
            _ => self.reset_job_finished(job, outcome),
        }
    }

    /// Draws every conclusion from what it has been told.
    pub fn step(&mut self) -> Plan {
        self.judge();
        self.drive_resets();
        self.review_referrals();
        self.begin_resets();
        self.drive_resets();
        self.read_unread();
        mem::take(&mut self.plan)
    }

    fn enrol(&mut self) {
        for chip in self.hardware.chips() {
            let (it, brother_card) = (chip.address, chip.brother_card);
            let identity =
                Identity { logical: it.logical, card: it.card, device: it.device, brother_card };
            self.record.chips.entry(it.physical).or_default().identity = Some(identity);
        }
        self.poll();
    }

    fn chip(&mut self, id: PhysicalId) -> &mut Chip {
        self.record.chips.entry(id).or_default()
    }

    fn ids(&self) -> Vec<PhysicalId> {
        self.record.chips.keys().copied().collect()
    }

    fn next_ticket(&mut self) -> u64 {
        self.ticket += 1;
        self.ticket
    }

    /// Whether `deadline` has come. If not, the warden will be woken then.
    fn reached(&mut self, deadline: Timestamp) -> bool {
        if self.now < deadline {
            self.plan.wake = Some(self.plan.wake.map_or(deadline, |wake| wake.min(deadline)));
        }
        self.now >= deadline
    }

    /// Adds to a chip's history, and tells the operators.
    fn note(&mut self, id: PhysicalId, reason: Reason, mut text: String) {
        let (at, name) = (self.now, self.hardware.kind().name(id));
        self.plan.notices.push(Notice { reason, text: format!("{name}: {text} (at {at})") });
        text.truncate(text.floor_char_boundary(ENTRY_BYTES));
        let history = &mut self.chip(id).history;
        history.push(Entry { at, text });
        history.drain(..history.len().saturating_sub(Chip::HISTORY));
    }
}
