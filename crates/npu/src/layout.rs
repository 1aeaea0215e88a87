//! How the chips of a node are linked, and which of them a pod may therefore have.

use serde::{Deserialize, Serialize};

use crate::{ChipSet, Family};

/// How the chips of a node are linked. Groups are runs of consecutive physical ids.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
#[serde(rename_all = "kebab-case")]
pub enum Layout {
    /// Every chip reaches every other equally well: a full mesh, or unlinked cards.
    #[default]
    Flat,
    /// The 910: rings 0-3 and 4-7, which cannot talk to each other.
    RingsOfFour,
    /// The 910B with 16 chips: rings 0-7 and 8-15, chip `i` linked to chip `i + 8`.
    RingsOfEight,
    /// Meshes of four, with slower links between them.
    MeshesOfFour,
    /// A3: the two dies of a package.
    Pairs,
    /// The Atlas 300I Duo.
    CardsOfTwo,
    /// The Atlas 300I.
    CardsOfFour,
}

/// What a job does with its chips, as far as that bears on which it may have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Usage {
    /// The job has several pods with chips.
    pub distributed: bool,
    pub cards: CardUse,
}

/// How chips are taken from inference cards.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum CardUse {
    /// Any chips.
    #[default]
    Chips,
    /// All on one card (`npu-310-strategy: card`).
    OneCard,
    /// Whole cards, and an odd chip from a half-used card if there is one (`distributed: "true"`).
    WholeCards,
}

/// Chips chosen on one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Choice {
    pub chips: ChipSet,
    /// How well they fill their group; 0 is best. Comparable between nodes of one layout.
    pub rank: u8,
}

/// The few ways of taking chips that all layouts are made of.
#[derive(Clone, Copy)]
enum Take {
    Any,
    /// From one group, preferred by its free count in this order; if none is given, the tightest.
    OneGroup(&'static [u32]),
    /// Entire groups, and any remainder from the tightest other group.
    WholeGroups,
    /// Half from each of two groups.
    Halves,
    /// The same positions in each of two groups.
    MirroredHalves,
}

impl Layout {
    /// The layout of a node, from its chips and from what it says of its cards: the label
    /// `infer-card-type`, else the annotation `cardType`, else the label `accelerator-type`.
    pub fn of_node(family: Family, chips: usize, card: Option<&str>) -> Self {
        let says = |word| card.is_some_and(|card| card.contains(word));
        match family {
            Family::Ascend910 if chips > 2 && !says("card") => Self::RingsOfFour,
            Family::Ascend910B if chips > 8 && !says("card") => Self::RingsOfEight,
            Family::A3 => Self::Pairs,
            Family::Ascend950 if says("-4p") => Self::MeshesOfFour,
            Family::Ascend310P if says("duo") => Self::CardsOfTwo,
            Family::Ascend310 => Self::CardsOfFour,
            _ => Self::Flat,
        }
    }

    /// The chips in a group, and what a group is called.
    pub fn group(self) -> (u32, &'static str) {
        match self {
            Self::Flat => (1, "node"),
            Self::RingsOfFour => (4, "ring"),
            Self::RingsOfEight => (8, "ring"),
            Self::MeshesOfFour => (4, "mesh"),
            Self::Pairs => (2, "pair"),
            Self::CardsOfTwo => (2, "card"),
            Self::CardsOfFour => (4, "card"),
        }
    }

    /// The most chips that all reach each other equally well. A3 pairs meet in a switch.
    pub fn linked(self) -> u32 {
        match self {
            Self::RingsOfFour | Self::RingsOfEight | Self::MeshesOfFour => self.group().0,
            Self::Flat | Self::Pairs | Self::CardsOfTwo | Self::CardsOfFour => u32::MAX,
        }
    }

    /// The chips that a pod wanting `count` gets out of `free`, if the layout lets it have any.
    pub fn choose(self, free: ChipSet, count: u32, usage: Usage) -> Option<Choice> {
        if free.len() < count {
            return None;
        }
        let size = self.group().0;
        let plain = |chips| Choice { chips, rank: 0 };
        match self.rule(count, usage)? {
            Take::Any => free.lowest(count).map(plain),
            Take::OneGroup(order) => one_group(free, size, count, order),
            Take::WholeGroups => {
                let whole = free.groups(size).filter(|group| group.len() == size);
                let chips = whole
                    .fold(ChipSet::default(), |all, group| all | group)
                    .lowest(count - count % size)?;
                match count % size {
                    0 => Some(plain(chips)),
                    odd => one_group(free - chips, size, odd, &[])
                        .map(|odd| Choice { chips: chips | odd.chips, ..odd }),
                }
            }
            Take::Halves => {
                let mut halves = free.groups(size).filter_map(|group| group.lowest(count / 2));
                Some(plain(halves.next()? | halves.next()?))
            }
            Take::MirroredHalves => free.mirrored(size, count / 2).map(plain),
        }
    }

    /// The counts that a pod may ask for on an idle node with these chips.
    pub fn counts(self, chips: ChipSet, usage: Usage) -> impl Iterator<Item = u32> {
        (1..=chips.len()).filter(move |&count| self.choose(chips, count, usage).is_some())
    }

    /// What is lacking when a node has `count` chips free and yet [`choose`](Self::choose) finds none.
    pub fn lack(self, count: u32, usage: Usage) -> String {
        let (size, noun) = self.group();
        match self.rule(count, usage) {
            Some(Take::OneGroup(_)) => format!("no {noun} has {count}"),
            Some(Take::WholeGroups) if count < 2 * size => format!("no {noun} is wholly free"),
            Some(Take::WholeGroups) => format!("no node has {} whole {noun}s", count / size),
            Some(Take::Halves) => format!("no node has {} in each {noun}", count / 2),
            Some(Take::MirroredHalves) => {
                format!("no node has the same {} positions in each {noun}", count / 2)
            }
            Some(Take::Any) | None => format!("no node has {count}"),
        }
    }

    fn rule(self, count: u32, Usage { distributed, cards }: Usage) -> Option<Take> {
        const TIGHTEST: Take = Take::OneGroup(&[]);
        Some(match (self, count, cards) {
            (_, 0, _) => return None,
            (Self::Flat, ..) => Take::Any,
            (Self::RingsOfFour, 1, _) | (Self::CardsOfFour, 1, CardUse::OneCard) => {
                Take::OneGroup(&[1, 3, 2, 4])
            }
            (Self::RingsOfFour, 2, _) => Take::OneGroup(&[2, 4, 3]),
            (Self::RingsOfFour, 4, _)
            | (Self::RingsOfEight, 1..=8, _)
            | (Self::MeshesOfFour, 1..=3, _) => TIGHTEST,
            (Self::RingsOfFour, 8, _) => Take::WholeGroups,
            (Self::RingsOfEight, 10 | 12 | 14 | 16, _) if distributed => Take::Halves,
            (Self::RingsOfEight, 10 | 12 | 14 | 16, _) => Take::MirroredHalves,
            (Self::MeshesOfFour, ..) if count.is_multiple_of(4) => Take::WholeGroups,
            (Self::MeshesOfFour, ..) => Take::Any,
            (Self::Pairs, 1, _) if !distributed => TIGHTEST,
            (Self::Pairs, ..) if count.is_multiple_of(2) => Take::WholeGroups,
            (Self::CardsOfTwo | Self::CardsOfFour, _, CardUse::Chips) => Take::Any,
            (Self::CardsOfTwo | Self::CardsOfFour, _, CardUse::OneCard) => TIGHTEST,
            (Self::CardsOfTwo | Self::CardsOfFour, _, CardUse::WholeCards) => Take::WholeGroups,
            (Self::RingsOfFour | Self::RingsOfEight | Self::Pairs, ..) => return None,
        })
    }
}

fn one_group(free: ChipSet, size: u32, count: u32, order: &[u32]) -> Option<Choice> {
    let rank = |group: ChipSet| {
        order
            .iter()
            .position(|&free| free == group.len())
            .map_or((group.len() - count) as u8, |place| place as u8)
    };
    let best =
        free.groups(size).filter(|group| group.len() >= count).min_by_key(|&group| rank(group))?;
    Some(Choice { chips: best.lowest(count)?, rank: rank(best) })
}

#[cfg(test)]
mod tests {
    use super::{CardUse::*, Layout::*, *};
    use crate::{PhysicalId, Product};

    fn set(ids: &[u16]) -> ChipSet {
        ids.iter().copied().map(PhysicalId).collect()
    }

    #[test]
    fn each_layout_chooses_its_chips() {
        let alone = Usage::default();
        let distributed = Usage { distributed: true, ..alone };
        let card = Usage { cards: OneCard, ..alone };
        let cards = Usage { cards: WholeCards, ..alone };
        let split: &[u16] = &[0, 1, 2, 3, 4, 9, 10, 11, 12, 13];
        type Chips = &'static [u16];
        let cases: &[(Layout, Chips, u32, Usage, Chips)] = &[
            (RingsOfFour, &[0, 1, 4, 5, 6], 1, alone, &[4]),
            (RingsOfFour, &[0, 1, 4, 5, 6], 2, alone, &[0, 1]),
            (RingsOfFour, &[0, 1, 4, 5, 6], 3, alone, &[]),
            (RingsOfFour, &[0, 1, 4, 5, 6], 4, alone, &[]),
            (RingsOfFour, &[0, 1, 2, 4, 5, 6, 7], 2, alone, &[4, 5]),
            (Flat, &[1, 5, 40, 127], 3, alone, &[1, 5, 40]),
            (RingsOfEight, split, 10, distributed, split),
            (RingsOfEight, split, 10, alone, &[]),
            (RingsOfEight, &[0, 1, 2, 8, 9], 2, alone, &[8, 9]),
            (MeshesOfFour, &[0, 1, 2, 4, 5, 6, 7], 4, alone, &[4, 5, 6, 7]),
            (MeshesOfFour, &[0, 1, 2, 4, 5, 6], 5, alone, &[0, 1, 2, 4, 5]),
            (Pairs, &[0, 2, 3, 4], 2, alone, &[2, 3]),
            (Pairs, &[0, 2, 3, 4], 4, alone, &[]),
            (Pairs, &[0, 1, 3], 1, alone, &[3]),
            (Pairs, &[0, 1, 3], 1, distributed, &[]),
            (CardsOfFour, &[0, 1, 4, 5, 6], 1, card, &[4]),
            (CardsOfFour, &[0, 1, 2, 3, 4, 5, 6], 2, card, &[4, 5]),
            (CardsOfTwo, &[1, 2], 2, card, &[]),
            (CardsOfTwo, &[1, 2], 2, alone, &[1, 2]),
            (CardsOfTwo, &[0, 1, 2, 3, 5], 3, cards, &[0, 1, 5]),
        ];
        for &(layout, free, count, usage, want) in cases {
            let chosen = layout.choose(set(free), count, usage).map(|choice| choice.chips);
            assert_eq!(chosen.unwrap_or_default(), set(want), "{count} of {free:?} on {layout:?}");
        }
    }

    #[test]
    fn the_valid_counts_follow_from_the_rules() {
        let counts = |layout: Layout, chips| {
            layout.counts((0..chips).map(PhysicalId).collect(), Usage::default())
        };
        assert!(counts(RingsOfFour, 8).eq([1, 2, 4, 8]));
        assert!(counts(RingsOfEight, 16).eq([1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16]));
        assert!(counts(Pairs, 8).eq([1, 2, 4, 6, 8]));
    }

    #[test]
    fn a_products_layout_can_be_read_from_its_node() {
        for product in Product::ALL {
            let card =
                if product.name == "310p-duo" { "card-300i-duo" } else { product.accelerator_type };
            assert_eq!(
                Layout::of_node(product.family, product.chips.into(), Some(card)),
                product.layout
            );
        }
    }
}
