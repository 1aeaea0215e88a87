//! The reset of one group of chips, from its withdrawal to its cure or its referral.
//!
//! ```text
//! Waiting ⇄ Settling → Resetting in band → Booting → cured
//!    ↑                      │ fails          │ too slow
//!    │                      └→ Resetting out of band → Booting → cured
//!    └─ Pausing ←─ still faulty, or all failed ─→ with no budget left: ThirdParty → manual list
//! ```
//!
//! The driver is told to reset only when the cluster has stored that it will be, with the budget spent, and an
//! inspection that began after that has found the group idle.

use std::time::Duration;

use sirdar_api::{
    chip_state::{Party, Reset, Stage},
    core::Timestamp,
};
use sirdar_driver::Channel;
use sirdar_npu::PhysicalId;

use super::{Job, Outcome, Reason, Warden, Work};
use crate::{HotReset, hardware::list, time::after};

/// What is going on for one reset in this process.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Flight {
    /// The job whose answer is awaited.
    ticket: Option<u64>,
    /// The next look at the group is not taken before this.
    next_look: Timestamp,
    /// The driver has been told to reset.
    called: bool,
}

/// Whether a reset goes on.
type Next = Option<Reset>;

impl Warden {
    /// Whether the chip is in the middle of a reset, so that what it says about itself means nothing.
    pub fn is_down(&self, id: PhysicalId) -> bool {
        self.record.resets.iter().any(|reset| reset.group.contains(&id) && self.has_begun(reset))
    }

    fn has_begun(&self, reset: &Reset) -> bool {
        match reset.stage {
            Stage::Resetting { out_of_band } => {
                out_of_band || self.flights.get(&reset.chip).is_some_and(|it| it.called)
            }
            Stage::Booting { .. } => true,
            _ => false,
        }
    }

    /// A reset that the last process may or may not have begun is never begun again. It may even still be running in
    /// a child of that process, so the group gets time before it is believed to have booted.
    pub(super) fn resume_resets(&mut self) {
        let next_look = after(self.now, self.policy.timings.retry);
        for index in 0..self.record.resets.len() {
            let reset = &mut self.record.resets[index];
            if let (Stage::Resetting { out_of_band }, id) = (reset.stage.clone(), reset.chip) {
                reset.stage = Stage::Booting { out_of_band };
                let group = reset.group.clone();
                self.date_last_spending(&group);
                self.flights.insert(id, Flight { next_look, ..Flight::default() });
                self.note(id, Reason::Notice, "the agent restarted during the reset".to_owned());
            }
        }
    }

    pub(super) fn begin(&mut self, chip: PhysicalId, asked: bool, stage: Stage, since: Timestamp) {
        let group = self.hardware.reset_group(chip);
        self.record.resets.push(Reset { chip, group, asked, attempts: 0, stage, since });
    }

    pub(super) fn ask_for_reset(&mut self, id: PhysicalId, because: &str) {
        if self.policy.hot_reset == HotReset::DryRun {
            return self.rehearse(id);
        }
        if let Some(why) = self.ruled_out(id, &self.hardware.reset_group(id)) {
            return self.note(
                id,
                Reason::ResetFailed,
                format!("the reset that an operator asked for is refused: {why}"),
            );
        }
        self.note(id, Reason::ResetPlanned, format!("an operator asked for a reset{because}"));
        match self.record.reset_of(id).cloned() {
            None => self.begin(id, true, Stage::Waiting(String::new()), self.now),
            Some(reset)
                if matches!(reset.stage, Stage::Resetting { .. } | Stage::Booting { .. }) => {}
            Some(reset) => {
                let next = self
                    .enter(Reset { asked: true, ..reset.clone() }, Stage::Waiting(String::new()));
                self.store(reset.chip, next);
            }
        }
    }

    pub(super) fn withdraw_request(&mut self, id: PhysicalId) {
        for reset in self.record.resets.iter_mut().filter(|reset| reset.group.contains(&id)) {
            reset.asked &= matches!(reset.stage, Stage::Resetting { .. } | Stage::Booting { .. });
        }
    }

    pub(super) fn drive_resets(&mut self) {
        for reset in self.record.resets.clone() {
            let (chip, next) = (reset.chip, self.drive(reset));
            self.store(chip, next);
        }
    }

    fn store(&mut self, chip: PhysicalId, next: Next) {
        let Some(index) = self.record.resets.iter().position(|reset| reset.chip == chip) else {
            return;
        };
        match next {
            Some(next) => self.record.resets[index] = next,
            None => {
                self.record.resets.remove(index);
                self.flights.remove(&chip);
            }
        }
    }

    fn drive(&mut self, mut reset: Reset) -> Next {
        if !self.has_begun(&reset) {
            if !self.is_wanted(&reset) {
                self.refund(&mut reset);
                self.note(reset.chip, Reason::Notice, "the reset is called off".to_owned());
                return None;
            }
            let group = self.hardware.reset_group(reset.chip);
            if group != reset.group {
                self.refund(&mut reset);
                reset = self.enter(Reset { group, ..reset }, Stage::Waiting(String::new()))?;
            }
            if let (Some(obstacle), Stage::Waiting(_) | Stage::Settling | Stage::Resetting { .. }) =
                (self.obstacle(&reset), &reset.stage)
            {
                // Its end is news, so the first look after it need not wait.
                return self.wait(reset, obstacle, Duration::ZERO);
            }
        }
        let (flight, timings) = (*self.flights.entry(reset.chip).or_default(), self.policy.timings);
        let (work, due) = match reset.stage {
            _ if flight.ticket.is_some() => return Some(reset),
            Stage::Waiting(_) => (Work::Inspect, flight.next_look),
            Stage::Settling => {
                (Work::Inspect, flight.next_look.min(after(reset.since, timings.settle)))
            }
            Stage::Resetting { .. } if self.saved.contains(&reset) => (Work::Inspect, self.now),
            Stage::Resetting { .. } => return Some(reset),
            Stage::Booting { .. } => (Work::CheckBoot, flight.next_look),
            Stage::Pausing => {
                let pause =
                    timings.retry.saturating_mul(1 << reset.attempts.saturating_sub(1).min(6));
                let over = self.reached(after(reset.since, pause));
                return if over {
                    self.enter(reset, Stage::Waiting(String::new()))
                } else {
                    Some(reset)
                };
            }
            Stage::ThirdParty => (Work::Rescan, after(reset.since, timings.third_party)),
        };
        if self.reached(due) {
            self.launch(&reset, work);
        }
        Some(reset)
    }

    fn is_wanted(&self, reset: &Reset) -> bool {
        let asked = reset.asked && self.policy.hot_reset != HotReset::DryRun;
        (asked || self.wants_reset(reset.chip))
            && self.ruled_out(reset.chip, &reset.group).is_none()
    }

    /// What is known to stand in the way, without asking the driver.
    fn obstacle(&self, reset: &Reset) -> Option<String> {
        let holder = |id| Some(format!("pod {} holds chip {id}", self.surroundings.held.get(id)?));
        let overlaps = |other: &Reset| {
            other.chip != reset.chip
                && self.has_begun(other)
                && other.group.iter().any(|id| reset.group.contains(id))
        };
        let other = self
            .record
            .resets
            .iter()
            .any(overlaps)
            .then(|| "another reset is under way".to_owned());
        self.surroundings.doubt.clone().or_else(|| reset.group.iter().find_map(holder)).or(other)
    }

    fn launch(&mut self, reset: &Reset, work: Work) {
        let members = reset
            .group
            .iter()
            .filter(|id| **id != reset.chip)
            .filter_map(|id| self.hardware.address(*id));
        // Without the chip's own address the job gets none at all, and fails: the first is the one that is reset.
        let chips =
            self.hardware.address(reset.chip).map(|own| [own].into_iter().chain(members).collect());
        let ticket = self.next_ticket();
        self.flights.entry(reset.chip).or_default().ticket = Some(ticket);
        self.plan.jobs.push(Job { ticket, work, chips: chips.unwrap_or_default() });
    }

    pub(super) fn reset_job_finished(&mut self, job: &Job, outcome: Outcome) {
        let awaits = |reset: &&Reset| {
            self.flights.get(&reset.chip).is_some_and(|it| it.ticket == Some(job.ticket))
        };
        let Some(reset) = self.record.resets.iter().find(awaits).cloned() else { return };
        let chip = reset.chip;
        self.flights.entry(chip).or_default().ticket = None;
        let next = match (job.work, outcome) {
            (Work::Inspect, Ok(readings)) => {
                self.take_readings(job.ticket, readings);
                self.judge();
                self.found_idle(reset)
            }
            (Work::Inspect, Err(obstacle)) => self.found_busy(reset, obstacle),
            (Work::Reset(channel), Ok(_)) => {
                self.enter(reset, Stage::Booting { out_of_band: channel == Channel::OutOfBand })
            }
            (Work::Reset(_), Err(cause)) => self.channel_failed(reset, &cause),
            (Work::CheckBoot | Work::Rescan, Ok(readings)) => {
                for (id, reading) in readings {
                    // The group has been through a reset, so its own list of codes is all that counts.
                    self.chip(id).faults.values_mut().for_each(|fault| fault.trusted_until = None);
                    self.take_reading(id, reading);
                    self.mark_changed(id);
                }
                self.judge();
                self.verify(reset)
            }
            (Work::CheckBoot, Err(cause))
                if self.now >= after(reset.since, self.policy.timings.boot) =>
            {
                self.channel_failed(reset, &cause)
            }
            (Work::CheckBoot, Err(_)) => self.look_again(reset, self.policy.timings.poll / 5),
            (Work::Rescan, Err(cause)) => {
                self.give_up(&reset, &format!("no outside system has reset it: {cause}"))
            }
            (Work::Read, _) => Some(reset),
        };
        self.store(chip, next);
    }

    fn found_idle(&mut self, reset: Reset) -> Next {
        let timings = self.policy.timings;
        if let Some(obstacle) = self.obstacle(&reset) {
            return self.found_busy(reset, obstacle);
        }
        match reset.stage {
            Stage::Resetting { .. } if self.hardware.reset_group(reset.chip) != reset.group => {
                self.found_busy(reset, "its group has changed".to_owned())
            }
            // The next step calls it off.
            _ if !self.has_begun(&reset) && !self.is_wanted(&reset) => Some(reset),
            Stage::Resetting { out_of_band } => {
                self.launch(
                    &reset,
                    Work::Reset(if out_of_band { Channel::OutOfBand } else { Channel::InBand }),
                );
                self.flights.entry(reset.chip).or_default().called = true;
                self.date_last_spending(&reset.group);
                Some(reset)
            }
            _ if reset.asked => self.spend(reset),
            Stage::Settling if self.now >= after(reset.since, timings.settle) => {
                if self.budget_spent_until(&reset.group).is_some() {
                    None
                } else {
                    self.spend(reset)
                }
            }
            Stage::Settling => self.look_again(reset, timings.poll),
            _ => {
                let settling = self.enter(reset, Stage::Settling)?;
                self.look_again(settling, timings.poll)
            }
        }
    }

    fn found_busy(&mut self, reset: Reset, obstacle: String) -> Next {
        if self.has_begun(&reset) {
            self.attempt_failed(reset, &format!("no out-of-band reset is tried, as {obstacle}"))
        } else {
            self.wait(reset, obstacle, self.policy.timings.poll)
        }
    }

    /// Goes back to waiting, so that the time to settle starts afresh.
    fn wait(&mut self, mut reset: Reset, obstacle: String, next_look: Duration) -> Next {
        self.refund(&mut reset);
        let since = if matches!(reset.stage, Stage::Waiting(_)) { reset.since } else { self.now };
        let waiting = self.enter(reset, Stage::Waiting(obstacle))?;
        self.look_again(Reset { since, ..waiting }, next_look)
    }

    fn spend(&mut self, mut reset: Reset) -> Next {
        let (now, window) = (self.now, self.policy.timings.budget_window);
        for &id in &reset.group {
            let chip = self.chip(id);
            chip.recent_resets.retain(|at| after(*at, window) > now);
            chip.recent_resets.push(now);
            chip.reset_count = chip.reset_count.saturating_add(1);
        }
        reset.attempts = reset.attempts.saturating_add(1);
        let text =
            format!("resetting chips {} in band, attempt {}", list(&reset.group), reset.attempts);
        self.note(reset.chip, Reason::ResetStart, text);
        self.enter(reset, Stage::Resetting { out_of_band: false })
    }

    /// A reset counts from when it may have happened, which is long after it was paid for if the cluster was away.
    fn date_last_spending(&mut self, group: &[PhysicalId]) {
        for &id in group {
            let now = self.now;
            if let Some(last) = self.chip(id).recent_resets.last_mut() {
                *last = now;
            }
        }
    }

    /// Takes back the price of a reset that was certainly not begun.
    fn refund(&mut self, reset: &mut Reset) {
        if reset.stage != (Stage::Resetting { out_of_band: false }) {
            return;
        }
        reset.attempts = reset.attempts.saturating_sub(1);
        for id in &reset.group {
            if let Some(chip) = self.record.chips.get_mut(id) {
                chip.recent_resets.pop();
                chip.reset_count = chip.reset_count.saturating_sub(1);
            }
        }
    }

    fn channel_failed(&mut self, reset: Reset, cause: &str) -> Next {
        match reset.stage {
            Stage::Resetting { out_of_band: false } | Stage::Booting { out_of_band: false } => {
                let text = format!("the in-band reset failed ({cause}): resetting out of band");
                self.note(reset.chip, Reason::ResetFailed, text);
                self.enter(reset, Stage::Resetting { out_of_band: true })
            }
            _ => self.attempt_failed(reset, &format!("the out-of-band reset failed ({cause})")),
        }
    }

    fn verify(&mut self, reset: Reset) -> Next {
        let faults = &self.chip(reset.chip).faults;
        let Some((&code, _)) =
            faults.iter().find(|(code, it)| !code.is_of_network() && it.level.is_unhealthy())
        else {
            self.note(
                reset.chip,
                Reason::ResetComplete,
                format!("chips {} are back from their reset", list(&reset.group)),
            );
            return None;
        };
        match reset.stage {
            Stage::ThirdParty => {
                self.give_up(&reset, &format!("no outside system has cured fault {code}"))
            }
            _ => {
                self.attempt_failed(reset, &format!("fault {code} is still there after the reset"))
            }
        }
    }

    fn attempt_failed(&mut self, reset: Reset, why: &str) -> Next {
        let id = reset.chip;
        self.note(id, Reason::ResetFailed, why.to_owned());
        reset.group.iter().for_each(|&member| self.mark_changed(member));
        let reset = Reset { asked: false, ..reset };
        let with_operator =
            self.chip(id).referral.as_ref().is_some_and(|it| it.to == Party::Manual);
        if !self.wants_reset(id) {
            None
        } else if reset.attempts < self.policy.budget
            && self.budget_spent_until(&reset.group).is_none()
        {
            self.enter(reset, Stage::Pausing)
        } else if with_operator {
            self.give_up(&reset, why)
        } else {
            self.refer(id, Party::ThirdParty, "the agent's own resets have not cured it", None);
            self.enter(reset, Stage::ThirdParty)
        }
    }

    /// Leaves the chip to an operator, and returns the rest of its group to service.
    fn give_up(&mut self, reset: &Reset, why: &str) -> Next {
        let whole_window = after(self.now, self.policy.timings.budget_window);
        let retry_at = self.budget_spent_until(&reset.group).unwrap_or(whole_window);
        self.refer(reset.chip, Party::Manual, why, Some(retry_at));
        None
    }

    /// Moves to another stage. Any answer that is still awaited belongs to the last one, and will be ignored.
    fn enter(&mut self, reset: Reset, stage: Stage) -> Next {
        self.flights.insert(reset.chip, Flight::default());
        Some(Reset { stage, since: self.now, ..reset })
    }

    fn look_again(&mut self, reset: Reset, delay: Duration) -> Next {
        self.flights.entry(reset.chip).or_default().next_look = after(self.now, delay);
        Some(reset)
    }
}
