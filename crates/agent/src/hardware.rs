//! Every chip that the node is known to have, whether or not the driver lists it today.

use std::collections::BTreeSet;

use sirdar_api::{
    chip_state::{Identity, Record},
    report::ChipKind,
};
use sirdar_driver::{Address, Chip, Inventory};
use sirdar_npu::{Family, LogicalId, PhysicalId};

/// A chip that vanishes must be reported as lost, not forgotten, so discoveries add up.
#[derive(Clone, Debug, PartialEq)]
pub struct Hardware {
    pub inventory: Inventory,
    /// The chips of `inventory` that the latest discovery did not find.
    missing: BTreeSet<PhysicalId>,
}

impl Hardware {
    /// What the driver has found at start, and the chips that only the record remembers.
    pub fn new(found: Inventory, record: &Record) -> Self {
        let remembered = record.chips.iter().filter_map(|(&physical, chip)| {
            let Identity { logical, card, device, brother_card } = chip.identity?;
            Some(Chip { brother_card, ..Chip::at(Address { physical, logical, card, device }) })
        });
        Self::merge(found, &remembered.collect::<Vec<_>>())
    }

    /// The hardware after another discovery.
    pub fn updated(&self, mut found: Inventory) -> Self {
        // A query that fails once must not rewrite the node's labels.
        let known = &self.inventory;
        (found.family, found.board) = (known.family, found.board.or(known.board));
        (found.cores, found.cpus) = (found.cores.or(known.cores), found.cpus.or(known.cpus));
        (found.memory_mib, found.mainboard) =
            (found.memory_mib.or(known.memory_mib), found.mainboard.or(known.mainboard));
        found.super_pod = found.super_pod.or(known.super_pod);
        found.driver_version = found.driver_version.or_else(|| known.driver_version.clone());
        Self::merge(found, &known.chips)
    }

    fn merge(mut inventory: Inventory, known: &[Chip]) -> Self {
        let mut missing = BTreeSet::new();
        for old in known {
            match inventory
                .chips
                .iter_mut()
                .find(|new| new.address.physical == old.address.physical)
            {
                Some(new) if new.address == old.address => {
                    (new.ip, new.super_device) =
                        (new.ip.or(old.ip), new.super_device.or(old.super_device));
                    new.brother_card = new.brother_card.or(old.brother_card);
                    new.die = new.die.take().or_else(|| old.die.clone());
                    new.product = new.product.take().or_else(|| old.product.clone());
                }
                Some(_) => {}
                None => {
                    missing.insert(old.address.physical);
                    inventory.chips.push(old.clone());
                }
            }
        }
        inventory.chips.sort_by_key(|chip| chip.address.physical);
        Self { inventory, missing }
    }

    /// Drops a chip that has been taken out for good. Returns whether it was missing.
    pub fn forget(&mut self, id: PhysicalId) -> bool {
        let missing = self.missing.remove(&id);
        self.inventory.chips.retain(|chip| !missing || chip.address.physical != id);
        missing
    }

    pub fn family(&self) -> Family {
        self.inventory.family
    }

    pub fn kind(&self) -> ChipKind {
        ChipKind::of(self.family())
    }

    pub fn chips(&self) -> &[Chip] {
        &self.inventory.chips
    }

    pub fn ids(&self) -> impl Iterator<Item = PhysicalId> {
        self.chips().iter().map(|chip| chip.address.physical)
    }

    pub fn chip(&self, id: PhysicalId) -> Option<&Chip> {
        self.chips().iter().find(|chip| chip.address.physical == id)
    }

    pub fn by_logical(&self, id: LogicalId) -> Option<PhysicalId> {
        self.ids()
            .filter_map(|id| self.address(id))
            .find(|it| it.logical == id)
            .map(|it| it.physical)
    }

    /// Where to call the driver about a chip. A missing chip has no address: the driver does not know its numbers, or
    /// has given them to another.
    pub fn address(&self, id: PhysicalId) -> Option<Address> {
        self.chip(id).filter(|_| !self.missing.contains(&id)).map(|chip| chip.address)
    }

    pub fn reset_group(&self, id: PhysicalId) -> Vec<PhysicalId> {
        let members = self.chip(id).into_iter().flat_map(|chip| self.inventory.reset_group(chip));
        members.map(|chip| chip.address.physical).collect()
    }
}

/// The chips of a list, for a message: `0,1,2`.
pub fn list<'a>(chips: impl IntoIterator<Item = &'a PhysicalId>) -> String {
    chips.into_iter().map(ToString::to_string).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use sirdar_driver::{Driver, Simulated};

    use super::*;

    #[test]
    fn a_missing_chip_is_kept_and_never_confused_with_the_one_that_took_its_numbers() {
        let all = Simulated::new("310p".parse().unwrap(), 0).discover().unwrap();
        let hardware = Hardware::new(all.clone(), &Record::default());
        let mut fewer = all.clone();
        fewer.chips.remove(6);
        fewer.chips[6].address.logical = LogicalId(6);
        let renumbered = hardware.updated(fewer);
        assert_eq!(renumbered.ids().count(), 8);
        assert_eq!(renumbered.address(PhysicalId(6)), None);
        assert_eq!(renumbered.by_logical(LogicalId(6)), Some(PhysicalId(7)));
    }
}
