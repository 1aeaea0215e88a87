//! What operators say about a chip.

use std::sync::Arc;

use sirdar_api::{
    chip_state::{Action, Cause, Code, Escalation, Request},
    report::{self, EscalationKind},
};
use sirdar_npu::{FaultLevel, PhysicalId};

use super::{Reason, Warden};

impl Warden {
    pub fn request(&mut self, Request { chip: id, action, mut note }: Request) {
        if !self.record.chips.contains_key(&id) {
            return;
        }
        note.truncate(note.floor_char_boundary(Request::NOTE_BYTES));
        let because = if note.is_empty() { String::new() } else { format!(": {note}") };
        match action {
            Action::Isolate => {
                self.note(id, Reason::Escalated, format!("isolated by an operator{because}"));
                self.mark(id, None, FaultLevel::ManuallySeparate, note);
            }
            Action::Suspect => {
                self.note(id, Reason::Escalated, format!("marked sub-healthy{because}"));
                self.mark(id, Some(Code::SLOW), FaultLevel::SubHealth, note);
            }
            Action::Reset => self.ask_for_reset(id, &because),
            Action::Release => self.release(id, &because),
        }
    }

    /// Takes up a name that has appeared in the device report's list of isolated chips, with the reasons given there.
    pub fn listed_as_isolated(&mut self, id: PhysicalId, reasons: &[report::Escalation]) {
        if self.record.chips.get(&id).is_none_or(|chip| chip.isolation().is_some()) {
            return;
        }
        let level = FaultLevel::ManuallySeparate;
        let by_frequency =
            reasons.iter().filter(|it| it.kind == EscalationKind::Frequency && it.level == level);
        let code = by_frequency
            .filter_map(|it| it.code.parse().ok())
            .find(|code: &Code| !code.is_of_network());
        let (cause, since) = (code.map_or(Cause::Operator, |_| Cause::Frequency), self.now);
        let note = "listed in the device report".to_owned();
        self.note(id, Reason::Escalated, format!("isolated: {note}"));
        self.chip(id).escalations.push(Escalation {
            cause,
            code,
            level,
            since,
            quiet_since: None,
            note,
        });
    }

    /// An operator has deleted the chip from the device report's list of isolated chips.
    pub fn unlisted_as_isolated(&mut self, id: PhysicalId) {
        if self.record.chips.get(&id).is_some_and(|chip| chip.isolation().is_some()) {
            self.release(id, ": deleted from the device report's list");
        }
    }

    /// An operator has taken the chip off the node's label of recovered chips, or of recovered networks.
    pub fn unstow(&mut self, id: PhysicalId, network: bool) {
        let Some(chip) = self.record.chips.get_mut(&id) else { return };
        if std::mem::take(if network { &mut chip.network_stowed } else { &mut chip.stowed }) {
            self.note(id, Reason::Released, "returned to service by an operator".to_owned());
        }
    }

    fn mark(&mut self, id: PhysicalId, code: Option<Code>, level: FaultLevel, note: String) {
        let (cause, since, escalations) =
            (Cause::Operator, self.now, &mut self.chip(id).escalations);
        escalations.retain(|it| it.cause != cause || it.code != code);
        escalations.push(Escalation { cause, code, level, since, quiet_since: None, note });
    }

    /// Active faults stand, and so does the budget: neither is the operator's to wish away.
    fn release(&mut self, id: PhysicalId, because: &str) {
        self.note(id, Reason::Released, format!("released by an operator{because}"));
        self.withdraw_request(id);
        let chip = self.chip(id);
        chip.escalations.clear();
        chip.occurrences.clear();
        // With no level on record, the next judgement does not take this for a recovery that must be stowed.
        (chip.unfit, chip.network_level, chip.stowed, chip.network_stowed) =
            (false, None, false, false);
        if !self.is_down(id) && Arc::make_mut(&mut self.hardware).forget(id) {
            self.record.chips.remove(&id);
        }
    }
}
