//! The kinds of server that the lab simulates and that replays name.

use std::str::FromStr;

use crate::{ChipModel, Family, Layout};

/// A kind of server.
#[derive(Debug, PartialEq, Eq)]
pub struct Product {
    /// Our short name for it, such as `910b`.
    pub name: &'static str,
    pub family: Family,
    /// The driver's name for its chips.
    pub chip_name: &'static str,
    /// A board id with which [`Family::recognise`] gives `family`.
    pub board_id: u32,
    pub chips: u16,
    /// Chips that share a card, and so a card id.
    pub chips_per_card: u16,
    pub layout: Layout,
    /// AI cores of one chip.
    pub cores: u16,
    /// Memory of one chip, as the driver reports it.
    pub memory_mib: u32,
    /// The value that operators give the node label `accelerator-type`.
    pub accelerator_type: &'static str,
    /// Nodes in a full super-pod, if it forms them.
    pub super_pod_nodes: Option<u16>,
    /// Nodes in a rack of a super-pod, if racks bear on placement.
    pub rack_nodes: Option<u16>,
}

/// A name that is not one of [`Product::ALL`].
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("unknown product {0:?}: choose one of {names}", names = Product::ALL.map(|product| product.name).join(", "))]
pub struct UnknownProduct(pub String);

const A2: Product = Product {
    name: "910b",
    family: Family::Ascend910B,
    chip_name: "910B3",
    board_id: 0x30,
    chips: 8,
    chips_per_card: 1,
    layout: Layout::Flat,
    cores: 20,
    memory_mib: 65536,
    accelerator_type: "module-910b-8",
    super_pod_nodes: None,
    rack_nodes: None,
};

const INFERENCE: Product = Product {
    name: "310p",
    family: Family::Ascend310P,
    chip_name: "310P3",
    board_id: 0x64,
    cores: 8,
    memory_mib: 21527,
    accelerator_type: "card",
    ..A2
};

impl Product {
    pub const ALL: [&'static Self; 7] = [
        &Self {
            name: "910",
            family: Family::Ascend910,
            chip_name: "910A",
            board_id: 0x20,
            layout: Layout::RingsOfFour,
            cores: 30,
            memory_mib: 32768,
            accelerator_type: "module",
            ..A2
        },
        &A2,
        &Self {
            name: "910b-16",
            chip_name: "910B2C",
            board_id: 0x50,
            chips: 16,
            layout: Layout::RingsOfEight,
            cores: 24,
            accelerator_type: "module-910b-16",
            ..A2
        },
        &Self {
            name: "a3",
            family: Family::A3,
            chip_name: "Ascend910",
            board_id: 0xb0,
            chips: 16,
            chips_per_card: 2,
            layout: Layout::Pairs,
            cores: 24,
            accelerator_type: "module-a3-16-super-pod",
            super_pod_nodes: Some(48),
            ..A2
        },
        &Self {
            name: "950",
            family: Family::Ascend950,
            chip_name: "Ascend950PR",
            board_id: 0x01,
            cores: 32,
            memory_mib: 131_072,
            accelerator_type: "900SuperPod-A5-8",
            super_pod_nodes: Some(128),
            rack_nodes: Some(8),
            ..A2
        },
        &INFERENCE,
        &Self {
            name: "310p-duo",
            chips_per_card: 2,
            layout: Layout::CardsOfTwo,
            memory_mib: 44280,
            ..INFERENCE
        },
    ];

    /// Its chips' totals and templates, if they can be sliced.
    pub fn model(&self) -> Option<&'static ChipModel> {
        ChipModel::find(self.family, self.chip_name, Some(self.cores))
    }
}

impl FromStr for &'static Product {
    type Err = UnknownProduct;

    fn from_str(name: &str) -> Result<Self, UnknownProduct> {
        let found =
            Product::ALL.into_iter().find(|product| product.name.eq_ignore_ascii_case(name));
        found.ok_or_else(|| UnknownProduct(name.to_owned()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_product_is_recognised_as_its_own_family() {
        for product in Product::ALL {
            assert_eq!(
                Family::recognise(product.chip_name, Some(product.board_id)),
                Some(product.family)
            );
            assert_eq!(product.name.parse(), Ok(product));
            assert!(
                product.model().is_none_or(|model| model.cores == product.cores),
                "{}",
                product.name
            );
        }
    }
}
