//! Which chips the library can be asked about.
//!
//! It makes its table of chips when it is initialised, from those that answer then. So a chip that comes up later needs
//! another initialisation, and that forgets any chip that is lost by then, which could no longer be reset.

use serde::{Deserialize, Serialize};
use sirdar_npu::{LogicalId, PhysicalId};

use super::{
    library::{Library, MOST_CARDS, out},
    queries::filled,
};
use crate::{Address, Result};

const CHIPS_IN_A_CARD: i32 = 4;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Roll {
    pub chips: Vec<Address>,
    /// Cards or chips that are not ready to give their addresses.
    pub pending: u16,
}

impl Library {
    /// Initialises the library, for the first time or again.
    pub fn enrol(&self) -> Result<Roll> {
        self.roll.take();
        self.init()?;
        let roll = self.list()?;
        Ok(self.roll.borrow_mut().insert(roll).clone())
    }

    /// The roll, made afresh if that can gain a chip and lose none. The host has a device node for each of `expected`.
    pub fn call_roll(&self, expected: &[PhysicalId]) -> Result<Roll> {
        let Some(roll) = self.roll.borrow().clone() else { return self.enrol() };
        let renumbered = self.list()?.chips.iter().any(|chip| !roll.chips.contains(chip));
        let is_listed = |id: &PhysicalId| roll.chips.iter().any(|chip| chip.physical == *id);
        let is_short = roll.chips.is_empty() || roll.pending > 0 || !expected.iter().all(is_listed);
        if renumbered || (is_short && roll.chips.iter().all(|chip| self.alarm(*chip).is_ok())) {
            return self.enrol();
        }
        Ok(roll)
    }

    fn list(&self) -> Result<Roll> {
        let found = if self.is_second_api() { self.by_device() } else { self.by_card() }?;
        let pending = found.iter().filter(|address| address.is_none()).count() as u16;
        // A card may list its controller, or a CPU, beside its chips.
        let is_npu = |chip: &Address| {
            out(|kind| self.device_type(*chip, kind)).ok().is_none_or(|kind| !matches!(kind, 1 | 2))
        };
        Ok(Roll { chips: found.into_iter().flatten().filter(is_npu).collect(), pending })
    }

    fn by_card(&self) -> Result<Vec<Option<Address>>> {
        let (mut count, mut found) = (0, Vec::new());
        let cards = out(|cards| self.card_list(&mut count, cards, MOST_CARDS as i32))?;
        for &card in filled(&cards, count, "cards")? {
            match (card >= 0).then(|| out(|count| self.devices_in_card(card, count))) {
                Some(Ok(count @ 1..=CHIPS_IN_A_CARD)) => found.extend((0..count).map(|device| {
                    let logical = out(|logical| self.logical_id(logical, card, device)).ok()?;
                    self.address(logical, card, device)
                })),
                _ => found.push(None),
            }
        }
        Ok(found)
    }

    /// The second API has no cards, so each chip counts as a card with the number of its logical id.
    fn by_device(&self) -> Result<Vec<Option<Address>>> {
        let mut count = 0;
        let ids = out(|ids| self.device_list(ids, &mut count, MOST_CARDS as i32))?;
        Ok(filled(&ids, count, "chips")?.iter().map(|&id| self.address(id, id, 0)).collect())
    }

    fn address(&self, logical: i32, card: i32, device: i32) -> Option<Address> {
        let logical = u16::try_from(logical).ok()?;
        let query = if self.is_second_api() { Self::physical_id_v2 } else { Self::physical_id };
        let physical =
            u16::try_from(out(|physical| query(self, logical.into(), physical)).ok()?).ok()?;
        Some(Address { physical: PhysicalId(physical), logical: LogicalId(logical), card, device })
    }
}
