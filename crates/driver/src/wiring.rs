//! How a host's chips are wired: on what cards, and which reset together.

use sirdar_npu::Family;

use crate::{Chip, Inventory};

/// 910B boards without HCCS links, whose chips stand alone.
const UNLINKED_BOARDS: [u32; 4] = [0x28, 0x29, 0x33, 0x3c];

impl Chip {
    /// The product whose two chips share a card.
    pub const DUO: &str = "Atlas 300I Duo";

    pub fn is_duo(&self) -> bool {
        self.product.as_deref() == Some(Self::DUO)
    }
}

impl Inventory {
    /// On 950 plug-in cards, MindCluster's name for their kind: single, or linked in fours.
    pub fn card_type(&self) -> Option<&'static str> {
        match self.mainboard.filter(|_| self.family == Family::Ascend950)? {
            0x68 => Some("300I-Atlas350"),
            0x6c => Some("300I-Atlas350-4p"),
            _ => None,
        }
    }

    /// The chips that a reset of `chip` takes down, itself among them, by rising physical id.
    ///
    /// Where the driver has not said enough the answer errs on the large side, since a chip that
    /// is wrongly left out would be reset while in use.
    pub fn reset_group<'a>(&'a self, chip: &'a Chip) -> impl Iterator<Item = &'a Chip> {
        self.chips.iter().filter(move |other| self.reset_together(chip, other))
    }

    fn reset_together(&self, a: &Chip, b: &Chip) -> bool {
        let same_card = a.address.card == b.address.card;
        let same_run = |of: u16| a.address.logical.0 / of == b.address.logical.0 / of;
        let unlinked = self.board.is_some_and(|board| UNLINKED_BOARDS.contains(&board));
        match self.family {
            Family::Ascend910 => same_run(4),
            // One mesh of 8, or two that are linked: the whole node either way.
            Family::Ascend910B if !unlinked => true,
            Family::A3 if self.chips.iter().any(|chip| chip.brother_card.is_none()) => true,
            Family::A3 => {
                same_card
                    || a.brother_card == Some(b.address.card)
                    || b.brother_card == Some(a.address.card)
            }
            // Only a Duo has two 310P chips on a card, whether or not it gave its product name.
            Family::Ascend310P => same_card,
            _ => a.address == b.address,
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::{Driver, Inventory, Simulated};

    fn group(inventory: &Inventory, chip: usize) -> Vec<u16> {
        inventory.reset_group(&inventory.chips[chip]).map(|c| c.address.physical.0).collect()
    }

    fn inventory(product: &str) -> Inventory {
        Simulated::new(product.parse().unwrap(), 0).discover().unwrap()
    }

    #[test]
    fn each_product_has_its_reset_groups() {
        for (product, want) in [
            ("910", vec![4, 5, 6, 7]),
            ("910b", (0..8).collect()),
            ("910b-16", (0..16).collect()),
            ("a3", vec![4, 5, 6, 7]),
            ("950", vec![5]),
            ("310p", vec![5]),
            ("310p-duo", vec![4, 5]),
        ] {
            assert_eq!(group(&inventory(product), 5), want, "{product}");
        }
        assert_eq!(group(&Inventory { board: Some(0x28), ..inventory("910b") }, 5), [5]);
    }

    #[test]
    fn an_a3_card_with_no_brother_stands_alone_and_an_unknown_one_takes_the_whole_node() {
        let mut a3 = inventory("a3");
        a3.chips.iter_mut().for_each(|chip| chip.brother_card = Some(-1));
        assert_eq!(group(&a3, 5), [4, 5]);
        a3.chips[0].brother_card = None;
        assert_eq!(group(&a3, 5).len(), 16);
    }
}
