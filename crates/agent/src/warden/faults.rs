//! From events and readings to each chip's level.

use std::{mem, time::Duration};

use sirdar_api::{
    chip_state::{Cause, Chip, Code, Escalation, Fault, Sight},
    core::Timestamp,
};
use sirdar_driver::{Assertion, Error, FaultEvent, Health, Severity};
use sirdar_npu::{Family, FaultLevel, PhysicalId};

use super::{Job, Reason, Warden, Work};
use crate::time::after;

/// How long a fault stands that an event raised and the driver's list has never shown.
const TRUST_IN_EVENTS: Duration = Duration::from_secs(300);
/// How near in time an HBM error and its echo are.
const ECHO: Duration = Duration::from_secs(5);

impl Warden {
    pub fn event(&mut self, FaultEvent { chip, code, severity, assertion }: FaultEvent) {
        let Some(id) = self.hardware.by_logical(chip) else { return };
        let (code, severity) = (Code::from(code), severity.map(|severity| severity as u8));
        self.mark_changed(id);
        if code == Code::RESET_FINISHED || self.is_down(id) {
            return;
        }
        let trust = match assertion {
            Assertion::Raised => TRUST_IN_EVENTS,
            Assertion::OneOff => self.policy.timings.poll,
            Assertion::Recovered => {
                // It goes once a fresh reading agrees.
                if let Some(fault) = self.chip(id).faults.get_mut(&code) {
                    fault.trusted_until = None;
                }
                return;
            }
        };
        let until = after(self.now, trust);
        match self.chip(id).faults.get_mut(&code) {
            Some(known) => {
                known.severity = severity.or(known.severity);
                known.trusted_until = known.trusted_until.max(Some(until));
                if assertion == Assertion::OneOff && !self.rules.custom.duration.contains_key(&code)
                {
                    self.count_occurrence(id, code);
                }
            }
            None => {
                let reason =
                    if assertion == Assertion::OneOff { Reason::Notice } else { Reason::Occur };
                self.raise(id, code, severity, Some(until), reason);
            }
        }
    }

    /// Voids the readings that are under way, and asks for another.
    pub(super) fn mark_changed(&mut self, id: PhysicalId) {
        let ticket = self.next_ticket();
        self.changed.insert(id, ticket);
        self.unread.insert(id);
    }

    pub(super) fn read_unread(&mut self) {
        if self.reading {
            return;
        }
        let mut chips = Vec::new();
        for id in mem::take(&mut self.unread) {
            match self.hardware.address(id) {
                Some(address) if !self.is_down(id) => chips.push(address),
                _ => {}
            }
        }
        if !chips.is_empty() {
            self.reading = true;
            let ticket = self.next_ticket();
            self.plan.jobs.push(Job { ticket, work: Work::Read, chips });
        }
    }

    /// Takes the readings that the job with this ticket brought, except those that something has overtaken.
    pub(super) fn take_readings(
        &mut self,
        ticket: u64,
        readings: Vec<(PhysicalId, Result<Health, Error>)>,
    ) {
        for (id, reading) in readings {
            let overtaken = self.changed.get(&id).is_some_and(|changed| *changed > ticket);
            if !overtaken && !self.is_down(id) && self.record.chips.contains_key(&id) {
                self.changed.insert(id, ticket);
                self.take_reading(id, reading);
            }
        }
    }

    pub(super) fn take_reading(&mut self, id: PhysicalId, reading: Result<Health, Error>) {
        let sight = self.chip(id).sight;
        match reading {
            Ok(health) => self.take_health(id, &health),
            // Its other faults cannot be read, so they stand.
            Err(Error::Lost) => self.set_made_up(id, Code::LOST, true),
            Err(cause) if sight == Sight::Current => {
                self.chip(id).sight = Sight::Unknown;
                return self.note(id, Reason::HealthUnknown, format!("health is unknown: {cause}"));
            }
            Err(_) => return,
        }
        self.chip(id).sight = Sight::Current;
        if sight == Sight::Unknown {
            self.note(id, Reason::Notice, "health is known again".to_owned());
        }
    }

    pub(super) fn take_health(&mut self, id: PhysicalId, health: &Health) {
        let mut listed: Vec<_> = health.codes.iter().map(|code| Code::from(*code)).collect();
        if listed.is_empty() && health.alarm >= Some(Severity::Major) {
            // The query for codes can fail on a chip that is this ill, and that is no recovery.
            let is_grave = |fault: &Fault| {
                fault.trusted_until.is_none() && fault.severity >= Some(Severity::Major as u8)
            };
            let known = self.chip(id).faults.iter().filter(|(_, fault)| is_grave(fault));
            listed.extend(known.map(|(code, _)| *code));
            listed.extend(listed.is_empty().then_some(Code::UNNAMED));
        }
        listed.retain(|code| *code != Code::RESET_FINISHED);
        for &code in &listed {
            match self.chip(id).faults.get_mut(&code) {
                Some(known) => known.trusted_until = None,
                // The chip's alarm is as severe as its worst code, so no code is worse than that.
                None => {
                    self.raise(id, code, health.alarm.map(|alarm| alarm as u8), None, Reason::Occur)
                }
            }
        }
        let now = self.now;
        let stands = |code: &Code, fault: &Fault| {
            let port_is_down = code.is_of_network() && health.network_ok == Some(false);
            listed.contains(code)
                || matches!(*code, Code::UB_DOWN_ON_SOME | Code::UB_DOWN_ON_ALL)
                || fault.trusted_until.is_some_and(|until| now < until || port_is_down)
        };
        let gone: Vec<_> = self
            .chip(id)
            .faults
            .iter()
            .filter(|(code, it)| !stands(code, it))
            .map(|it| *it.0)
            .collect();
        // A code that was found by reading has the severity of the worst one, which may be among those that are gone.
        if let Some(alarm) = health.alarm.filter(|_| !gone.is_empty()) {
            let faults = self.chip(id).faults.iter_mut().filter(|(code, _)| listed.contains(code));
            faults.for_each(|(_, it)| it.severity = it.severity.min(Some(alarm as u8)));
        }
        for code in gone {
            self.set_made_up(id, code, false);
        }
    }

    /// Raises or clears a code that comes with no severity.
    fn set_made_up(&mut self, id: PhysicalId, code: Code, active: bool) {
        let faults = &mut self.chip(id).faults;
        if active && !faults.contains_key(&code) {
            self.raise(id, code, None, None, Reason::Occur);
        } else if !active && faults.remove(&code).is_some() {
            self.note(id, Reason::Recovery, format!("fault {code} cleared"));
        }
    }

    fn raise(
        &mut self,
        id: PhysicalId,
        code: Code,
        severity: Option<u8>,
        trusted_until: Option<Timestamp>,
        reason: Reason,
    ) {
        let (since, level) = (self.now, self.rules.level(code, severity));
        self.chip(id).faults.insert(code, Fault { since, level, severity, trusted_until });
        let meaning = match code {
            Code::LOST => ": the chip does not answer",
            Code::UNNAMED => ": the driver reports an alarm, and no code",
            Code::LINK_DOWN => ": its link is down",
            _ => "",
        };
        self.note(id, reason, format!("fault {code} ({level}){meaning}"));
        // A code that has a duration rule counts only when it has lasted.
        if !self.rules.custom.duration.contains_key(&code) {
            self.count_occurrence(id, code);
        }
    }

    fn count_occurrence(&mut self, id: PhysicalId, code: Code) {
        let (Some(&rule), now) = (self.rules.custom.frequency.get(&code), self.now) else { return };
        if self.is_echo(id, code) {
            return;
        }
        let times = self.chip(id).occurrences.entry(code).or_default();
        times.retain(|at| after(*at, rule.window) >= now);
        times.push(now);
        if times.len() >= rule.times {
            self.chip(id).occurrences.remove(&code);
            let why = format!("occurred {} times within {} s", rule.times, rule.window.as_secs());
            self.escalate(id, code, Cause::Frequency, rule.level, &why);
        }
    }

    /// Returns whether the escalation is new.
    fn escalate(
        &mut self,
        id: PhysicalId,
        code: Code,
        cause: Cause,
        level: FaultLevel,
        why: &str,
    ) -> bool {
        let (since, escalations) = (self.now, &mut self.chip(id).escalations);
        if escalations
            .iter()
            .any(|it| it.code == Some(code) && it.cause == cause && it.level >= level)
        {
            return false;
        }
        escalations.retain(|it| it.code != Some(code) || it.cause != cause);
        escalations.push(Escalation {
            cause,
            code: Some(code),
            level,
            since,
            quiet_since: None,
            note: String::new(),
        });
        self.note(id, Reason::Escalated, format!("fault {code} {why}: raised to {level}"));
        true
    }

    /// Whether the code only echoes an HBM error that a duration rule is giving time to heal.
    fn is_echo(&self, id: PhysicalId, code: Code) -> bool {
        let since = |code| Some(self.record.chips.get(&id)?.faults.get(&code)?.since);
        Code::HBM_ECHOES.contains(&code)
            && self.rules.custom.duration.contains_key(&Code::HBM_ERROR)
            && since(code)
                .zip(since(Code::HBM_ERROR))
                .is_some_and(|(a, b)| a.max(b) <= after(a.min(b), ECHO))
    }

    /// Applies the rules, which may have changed, and the passing of time.
    pub(super) fn judge(&mut self) {
        let has_ub_fault = |chip: &Chip| chip.faults.contains_key(&Code::UB_PORT_DOWN);
        let ub_down_on_all = self.record.chips.values().all(has_ub_fault);
        for id in self.ids() {
            if self.hardware.address(id).is_none() {
                self.take_reading(id, Err(Error::Lost));
            }
            if self.hardware.family() == Family::Ascend950 {
                let ub_down = has_ub_fault(self.chip(id));
                self.set_made_up(id, Code::UB_DOWN_ON_SOME, ub_down && !ub_down_on_all);
                self.set_made_up(id, Code::UB_DOWN_ON_ALL, ub_down_on_all);
            }
            self.judge_faults(id);
            self.release_escalations(id);
            let (auto_stowing, now, rules) =
                (self.policy.auto_stowing, self.now, &self.rules.custom.frequency);
            if let Some(chip) = self.record.chips.get_mut(&id) {
                let counts = |code, at: &Timestamp| {
                    rules.get(&code).is_none_or(|rule| after(*at, rule.window) >= now)
                };
                chip.occurrences
                    .retain(|code, times| times.last().is_some_and(|at| counts(*code, at)));
                sum_up(chip, auto_stowing);
            }
        }
    }

    fn judge_faults(&mut self, id: PhysicalId) {
        for (code, mut fault) in self.chip(id).faults.clone() {
            fault.level = if self.is_echo(id, code) {
                FaultLevel::NotHandle
            } else {
                self.rules.level(code, fault.severity)
            };
            if let Some(&rule) = self.rules.custom.duration.get(&code)
                && self.reached(after(fault.since, rule.timeout))
                && self.escalate(
                    id,
                    code,
                    Cause::Duration,
                    rule.level,
                    &format!("lasted {} s", rule.timeout.as_secs()),
                )
            {
                self.count_occurrence(id, code);
            }
            self.chip(id).faults.insert(code, fault);
        }
    }

    fn release_escalations(&mut self, id: PhysicalId) {
        for mut escalation in mem::take(&mut self.chip(id).escalations) {
            if let Some(code) = escalation.code
                && let Some(wait) = self.release_after(code, &escalation)
            {
                let active = self.chip(id).faults.contains_key(&code);
                escalation.quiet_since =
                    (!active).then(|| escalation.quiet_since.unwrap_or(self.now));
                if escalation.quiet_since.is_some_and(|since| self.reached(after(since, wait))) {
                    let text =
                        format!("fault {code} has stayed away: no longer {}", escalation.level);
                    self.note(id, Reason::Released, text);
                    continue;
                }
            }
            self.chip(id).escalations.push(escalation);
        }
    }

    /// How long the code must stay away for the escalation to end by itself, if it does. When its rule has been
    /// deleted, an isolation stays and anything less ends with the code.
    fn release_after(&self, code: Code, escalation: &Escalation) -> Option<Duration> {
        let without_rule =
            (escalation.level < FaultLevel::ManuallySeparate).then_some(Duration::ZERO);
        let custom = &self.rules.custom;
        match escalation.cause {
            Cause::Operator => None,
            Cause::Frequency => {
                custom.frequency.get(&code).map_or(without_rule, |rule| rule.release)
            }
            Cause::Duration => {
                custom.duration.get(&code).map_or(without_rule, |rule| Some(rule.release))
            }
        }
    }
}

/// Sets a chip's levels from its faults and escalations.
fn sum_up(chip: &mut Chip, auto_stowing: bool) {
    let of_faults = chip.faults.iter().map(|(code, fault)| (code.is_of_network(), fault.level));
    let all = of_faults.chain(chip.escalations.iter().map(|it| (it.is_of_network(), it.level)));
    let levels = |network: bool| all.clone().filter(move |it| it.0 == network).map(|it| it.1);
    let (level, network_level) = (levels(false).max(), levels(true).max());
    // The most severe level is not enough: pre-separation ranks above the restart levels, and yet spares a running pod.
    let unfit = levels(false).any(FaultLevel::is_unhealthy);
    let is_bad = |level: Option<FaultLevel>| level > Some(FaultLevel::NotHandle);
    chip.stowed = !auto_stowing && (chip.stowed || (chip.unfit && !unfit));
    chip.network_stowed = !auto_stowing
        && (chip.network_stowed || (is_bad(chip.network_level) && !is_bad(network_level)));
    (chip.level, chip.network_level, chip.unfit) = (level, network_level, unfit);
}
