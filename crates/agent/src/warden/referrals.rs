//! Which chips the agent resets itself, and which it hands to someone else.

use sirdar_api::{
    chip_state::{Chip, Party, Referral, ResetLists, Sight, Stage},
    core::Timestamp,
};
use sirdar_npu::{FaultLevel, PhysicalId};

use super::{Reason, Warden};
use crate::{HotReset, hardware::list, time::after};

impl Warden {
    /// Takes up the referrals that the node's annotation has and the record lacks, as after a move from MindCluster.
    pub fn adopt_referrals(&mut self, lists: &ResetLists) {
        // Whoever wrote the annotation has tried, so the budget is taken as spent.
        let retry_at = Some(after(self.now, self.policy.timings.budget_window));
        for (party, listed) in
            [(Party::Manual, &lists.manual), (Party::ThirdParty, &lists.third_party)]
        {
            for id in listed.iter().map(|it| it.physical) {
                if self.record.chips.get(&id).is_some_and(|chip| chip.referral.is_none()) {
                    self.refer(id, party, "it was listed before the agent started", retry_at);
                }
            }
        }
    }

    pub(super) fn refer(
        &mut self,
        id: PhysicalId,
        to: Party,
        why: &str,
        retry_at: Option<Timestamp>,
    ) {
        let since = self.now;
        if let Some(referral) = self.chip(id).referral.as_mut().filter(|referral| referral.to == to)
        {
            referral.retry_at = referral.retry_at.max(retry_at);
            return;
        }
        self.chip(id).referral = Some(Referral { to, since, why: why.to_owned(), retry_at });
        self.note(id, Reason::Referred, format!("listed for a {} reset: {why}", to.name()));
    }

    pub(super) fn review_referrals(&mut self) {
        for id in self.ids() {
            let chip = &self.record.chips[&id];
            match chip.referral.as_ref().map(|referral| referral.to) {
                Some(party) if !chip.unfit && chip.sight != Sight::Never && !self.is_down(id) => {
                    self.chip(id).referral = None;
                    self.note(
                        id,
                        Reason::Recovery,
                        format!("healthy again, and off the {} list", party.name()),
                    );
                }
                Some(Party::ThirdParty) if chip.unfit && !calls_for_reset(chip) => {
                    self.refer(id, Party::Manual, "no reset is called for any more", None);
                }
                None if self.policy.hot_reset == HotReset::On
                    && chip.level >= Some(FaultLevel::Separate) =>
                {
                    self.refer(id, Party::Manual, "its level rules out an automatic reset", None);
                }
                _ => {}
            }
        }
    }

    /// Whether the agent should reset the chip of its own accord.
    pub(super) fn wants_reset(&self, id: PhysicalId) -> bool {
        self.policy.hot_reset == HotReset::On
            && self.record.chips.get(&id).is_some_and(calls_for_reset)
    }

    pub(super) fn begin_resets(&mut self) {
        self.rehearsed.retain(|id| self.record.chips.get(id).is_some_and(calls_for_reset));
        for id in self.ids() {
            if self.policy.hot_reset == HotReset::DryRun && calls_for_reset(&self.record.chips[&id])
            {
                if self.rehearsed.insert(id) {
                    self.rehearse(id);
                }
            } else if self.wants_reset(id)
                && self.record.reset_of(id).is_none()
                && self.surroundings.doubt.is_none()
            {
                self.consider_reset(id);
            }
        }
    }

    fn consider_reset(&mut self, id: PhysicalId) {
        let group = self.hardware.reset_group(id);
        let referral = self.chip(id).referral.clone();
        if let Some(Referral { to: Party::ThirdParty, since, .. }) = referral {
            return self.begin(id, false, Stage::ThirdParty, since);
        }
        if referral.as_ref().and_then(|it| it.retry_at).is_some_and(|at| !self.reached(at)) {
            return;
        }
        if let Some(why) = self.ruled_out(id, &group) {
            self.refer(id, Party::Manual, &why, None);
        } else if let Some(refill) = self.budget_spent_until(&group) {
            self.refer(id, Party::Manual, "its group has spent its budget of resets", Some(refill));
            self.reached(refill);
        } else if referral.is_none()
            || !group.iter().any(|id| self.surroundings.held.contains_key(id))
        {
            // A chip that resets have failed gets another try only when that keeps no working chip idle for long.
            let text = format!("chips {} take no new pod, and are reset once idle", list(&group));
            self.note(id, Reason::ResetPlanned, text);
            self.begin(id, false, Stage::Waiting(String::new()), self.now);
        }
    }

    /// Why the agent cannot reset this chip however long it waits.
    pub(super) fn ruled_out(&self, id: PhysicalId, group: &[PhysicalId]) -> Option<String> {
        if self.hardware.address(id).is_none() {
            return Some("the driver no longer lists it".to_owned());
        }
        let carved = group.iter().find(|id| self.surroundings.carved.contains(id))?;
        Some(format!(
            "a reset would destroy the slices that an operator has cut from chip {carved}"
        ))
    }

    /// When the group may next be reset, if not now. Every member carries the count, so regrouping loses nothing.
    pub(super) fn budget_spent_until(&self, group: &[PhysicalId]) -> Option<Timestamp> {
        let refill = |chip: &Chip| {
            let deciding = chip
                .recent_resets
                .iter()
                .rev()
                .nth(usize::from(self.policy.budget).saturating_sub(1))?;
            Some(after(*deciding, self.policy.timings.budget_window))
                .filter(|refill| *refill > self.now)
        };
        group.iter().filter_map(|id| refill(self.record.chips.get(id)?)).max()
    }

    pub(super) fn rehearse(&mut self, id: PhysicalId) {
        let group = self.hardware.reset_group(id);
        let holder = group.iter().find_map(|id| self.surroundings.held.get(id));
        let deed = match (self.ruled_out(id, &group), holder) {
            (Some(why), _) => format!("list it for a manual reset, as {why}"),
            (None, Some(pod)) => {
                format!("withdraw chips {}, and reset them once pod {pod} has ended", list(&group))
            }
            (None, None) => {
                format!("withdraw chips {}, and reset them once no process uses them", list(&group))
            }
        };
        self.note(id, Reason::ResetPlanned, format!("dry run: would {deed}"));
    }
}

/// An escalation counts only while its code is active: a reset clears codes, not escalations.
fn calls_for_reset(chip: &Chip) -> bool {
    let active = chip
        .escalations
        .iter()
        .filter(|it| it.code.is_some_and(|code| chip.faults.contains_key(&code)));
    let mut levels = chip.faults.values().map(|fault| fault.level).chain(active.map(|it| it.level));
    chip.level < Some(FaultLevel::Separate) && levels.any(FaultLevel::calls_for_reset)
}
