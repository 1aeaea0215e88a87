//! The identity of a simulated server.

use std::net::Ipv4Addr;

use sirdar_npu::{Family, Layout, LogicalId, PhysicalId, Product};

use crate::{Address, Chip, Inventory, SuperPod};

/// 198.18.0.0/15 is set aside for test networks.
const FIRST_IP: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 0);

pub(super) fn inventory(product: &'static Product, serial: u32) -> Inventory {
    Inventory {
        family: product.family,
        chip_name: product.chip_name.to_owned(),
        driver_version: Some("simulated".to_owned()),
        board: Some(product.board_id),
        mainboard: None,
        cores: Some(product.cores),
        cpus: product.model().map(|model| model.cpus),
        memory_mib: Some(product.memory_mib),
        super_pod: product.super_pod_nodes.map(u32::from).map(|nodes| SuperPod {
            id: Some(serial / nodes),
            server: Some(serial % nodes),
            rack: product.rack_nodes.map(|rack| serial % nodes / u32::from(rack)),
            kind: u32::from(product.rack_nodes.is_some()),
        }),
        chips: (0..product.chips).map(|id| chip(product, serial, id)).collect(),
        pending: 0,
    }
}

fn chip(product: &Product, serial: u32, id: u16) -> Chip {
    let card = i32::from(id / product.chips_per_card);
    let unique = serial.wrapping_mul(16).wrapping_add(u32::from(id));
    let has_roce = matches!(product.family, Family::Ascend910 | Family::Ascend910B | Family::A3);
    let card_name = if product.layout == Layout::CardsOfTwo { Chip::DUO } else { "Atlas 300I Pro" };
    Chip {
        address: Address {
            physical: PhysicalId(id),
            logical: LogicalId(id),
            card,
            device: i32::from(id % product.chips_per_card),
        },
        model: format!("{}-Ascend-V1", product.chip_name),
        product: (product.family == Family::Ascend310P).then(|| card_name.to_owned()),
        die: Some(format!("51D0A000-{:08X}-{serial:08X}-{id:08X}-00000000", product.board_id)),
        pcie: Some(format!("0000:{:02X}:00.0", 0x81 + id)),
        serial: Some(format!("SIM{serial:06}{card:02}")),
        near_cpus: None,
        ip: has_roce.then(|| Ipv4Addr::from(FIRST_IP.to_bits() + (unique + 1) % (1 << 17)).into()),
        super_device: product.super_pod_nodes.map(|_| unique),
        brother_card: (product.family == Family::A3).then_some(card ^ 1),
    }
}
