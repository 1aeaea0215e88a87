//! The generations of Ascend chips, and how each is recognised.

use serde::{Deserialize, Serialize};

/// A generation of chips. All chips of a node are of one family.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Family {
    Ascend310,
    Ascend310B,
    Ascend310P,
    /// The first 910, also called 910A.
    Ascend910,
    /// Also called A2.
    Ascend910B,
    A3,
    /// Also called A5.
    Ascend950,
}

const A3_BOARDS: [u32; 9] = [0xb0, 0xb1, 0xb2, 0xb3, 0xb4, 0x81, 0x83, 0xd1, 0xd3];

impl Family {
    /// The family of a chip, from the driver's name for it and, where known, the id of its board.
    pub fn recognise(chip_name: &str, board: Option<u32>) -> Option<Self> {
        let numbered = |prefix: &str| {
            chip_name
                .strip_prefix(prefix)
                .is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
        };
        let rules = [
            (Self::A3, board.is_some_and(|board| A3_BOARDS.contains(&board))),
            (Self::Ascend950, chip_name.starts_with("Ascend950")),
            (Self::Ascend310P, chip_name.starts_with("310P") || chip_name.starts_with("I2")),
            (Self::Ascend310B, chip_name.contains("310B")),
            (Self::Ascend310, chip_name.contains("310")),
            (Self::Ascend910B, numbered("910B") || numbered("A2G")),
            (Self::Ascend910, chip_name.starts_with("910")),
        ];
        rules.into_iter().find_map(|(family, matches)| matches.then_some(family))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_matching_rule_names_the_family() {
        for (name, board, want) in [
            ("910B3", Some(0x30), Some(Family::Ascend910B)),
            ("910B3", Some(0xb1), Some(Family::A3)),
            ("910B", None, Some(Family::Ascend910)),
            ("910ProB", None, Some(Family::Ascend910)),
            ("A2G3", None, Some(Family::Ascend910B)),
            ("310P3", None, Some(Family::Ascend310P)),
            ("310B1", None, Some(Family::Ascend310B)),
            ("310", None, Some(Family::Ascend310)),
            ("Ascend950PR", None, Some(Family::Ascend950)),
            ("H100", None, None),
        ] {
            assert_eq!(Family::recognise(name, board), want, "{name}");
        }
    }
}
