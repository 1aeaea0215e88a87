//! Describing the chips.

use std::{
    fs,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    path::Path,
};

use sirdar_npu::{Family, PhysicalId};

use super::{
    abi::{self, Zeroed},
    library::{Library, out},
    roll::Roll,
    worker::Worker,
};
use crate::{Address, Chip, Error, Inventory, Result, SuperPod};

/// What calls are told of a text buffer's capacity. They refuse one that they find too large.
const VERSION_BYTES: u32 = 32;
const PRODUCT_BYTES: i32 = 64;

/// Each chip is a job of its own, so that health checks get their turn in between.
pub fn discover(worker: &Worker, root: &Path) -> Result<Inventory> {
    let expected = device_nodes(root);
    let Roll { chips: addresses, pending } =
        worker.run(move |library| library.call_roll(&expected))?;
    let mut described = Err(Error::Failed("it lists none".to_owned()));
    for &chip in &addresses {
        described = worker.run(move |library| library.describe_host(chip));
        if described.is_ok() {
            break;
        }
    }
    let mut inventory = Inventory { pending, ..described? };
    let family = inventory.family;
    for chip in addresses {
        let mut chip = worker.run(move |library| Ok(library.describe(chip, family)))?;
        chip.near_cpus = chip.near_cpus.or_else(|| local_cpus(root, chip.pcie.as_ref()?));
        inventory.chips.push(chip);
    }
    inventory.chips.sort_by_key(|chip| chip.address.physical);
    inventory.chips.dedup_by_key(|chip| chip.address.physical);
    Ok(inventory)
}

/// The chips that the kernel's driver has found.
fn device_nodes(root: &Path) -> Vec<PhysicalId> {
    let nodes = fs::read_dir(root.join("dev")).into_iter().flatten().flatten();
    nodes
        .filter_map(|node| node.file_name().to_str()?.strip_prefix("davinci")?.parse().ok())
        .collect()
}

/// The library names a chip's nearest CPUs on few products. The kernel does for every PCI device.
fn local_cpus(root: &Path, pcie: &str) -> Option<String> {
    let file = format!("sys/bus/pci/devices/{}/local_cpulist", pcie.to_lowercase());
    abi::text(&fs::read(root.join(file)).ok()?)
}

impl Library {
    fn any_chip_info(&self, chip: Address) -> Result<abi::ChipInfo> {
        out(|info| self.chip_info(chip, info))
            .or_else(|cause| out(|info| self.old_chip_info(chip, info)).map_err(|_| cause))
    }

    /// What all chips have in common, as one of them tells it.
    fn describe_host(&self, chip: Address) -> Result<Inventory> {
        let info = self.any_chip_info(chip)?;
        let chip_name = abi::text(&info.chip_name).unwrap_or_default();
        // Only its board tells an A3 from a 910B, so a failure here must not be passed over.
        let board = match out(|board| self.board_info(chip, board)) {
            Err(Error::Unsupported(_)) => None,
            other => Some(other?.board_id),
        };
        let unknown = || {
            Error::Failed(format!("chips named {chip_name:?} are of no family that Sirdar knows"))
        };
        let family = Family::recognise(&chip_name, board).ok_or_else(unknown)?;
        self.family.set(Some(family));

        let total = self
            .optional(chip, "slices", || self.total_resource(chip))
            .map(|total| total.computing);
        let plausible =
            |count: u32| u16::try_from(count).ok().filter(|count| (1..=256).contains(count));
        let hbm = self
            .optional(chip, "hbm", || out(|info| self.hbm_info(chip, info)))
            .map(|it| it.memory_size);
        let memory = hbm.filter(|mib| *mib > 0).or_else(|| Some(self.ddr(chip)?.total_mib));
        let version = if self.is_second_api() { Self::version_v2 } else { Self::version };
        let set = |id| (id != abi::NO_ID).then_some(id);
        Ok(Inventory {
            family,
            chip_name,
            driver_version: out(|text| version(self, text, VERSION_BYTES))
                .ok()
                .and_then(|text| abi::text(&text)),
            board,
            mainboard: self.optional(chip, "mainboard", || out(|id| self.mainboard_id(chip, id))),
            cores: total.and_then(|it| plausible(it.aic as u32)).or(plausible(info.aicore_cnt)),
            cpus: total.and_then(|it| plausible(it.device_aicpu.into())),
            memory_mib: memory.and_then(|mib| mib.try_into().ok()),
            super_pod: self.seat(chip, family).map(|it| SuperPod {
                id: set(it.id),
                server: set(it.server),
                rack: set(it.chassis),
                kind: it.kind,
            }),
            chips: Vec::new(),
            pending: 0,
        })
    }

    /// A chip that is ill still has its address, and is listed with no more than that.
    fn describe(&self, chip: Address, family: Family) -> Chip {
        let text = |buffer: Option<super::library::Text>| abi::text(&buffer?);
        let die_kind = if family == Family::Ascend950 { 2 } else { 1 };
        let die = self.optional(chip, "die", || out(|die| self.die(chip, die_kind, die)));
        let pcie = self.optional(chip, "pcie", || out(|info| self.pcie_info(chip, info)));
        let label = self.optional(chip, "label", || {
            let query = if self.is_second_api() { Self::device_label } else { Self::card_label };
            out(|label| query(self, chip.card, label))
        });
        let brother =
            || self.optional(chip, "brother", || out(|card| self.brother_card(chip, card)));
        let has_roce = matches!(family, Family::Ascend910 | Family::Ascend910B | Family::A3);
        let model = |it: abi::ChipInfo| {
            [it.chip_name, it.chip_type, it.chip_ver]
                .map(|part| abi::text(&part).unwrap_or_default())
        };
        Chip {
            address: chip,
            model: self.any_chip_info(chip).map(|info| model(info).join("-")).unwrap_or_default(),
            product: text(self.optional(chip, "product", || {
                out(|text| self.product_type(chip, text, PRODUCT_BYTES))
            })),
            die: die.map(|die| die.words.map(|word| format!("{word:08X}")).join("-")),
            pcie: pcie.map(|it| {
                format!("{:04X}:{:02X}:{:02X}.{:X}", it.domain, it.bus, it.device, it.function)
            }),
            serial: label.and_then(|label| abi::text(&label.serial_number)),
            near_cpus: text(
                self.optional(chip, "near cpus", || out(|text| self.near_cpus(chip, text, &mut 0))),
            ),
            ip: has_roce.then(|| self.roce_address(chip)).flatten(),
            super_device: self.seat(chip, family).map(|it| it.super_device),
            brother_card: (family == Family::A3).then(brother).flatten(),
        }
    }

    fn seat(&self, chip: Address, family: Family) -> Option<abi::SuperPodInfo> {
        matches!(family, Family::A3 | Family::Ascend950)
            .then(|| self.optional(chip, "super-pod", || self.super_pod_info(chip)))?
    }

    fn roce_address(&self, chip: Address) -> Option<IpAddr> {
        const ROCE: i32 = 1;
        let bytes = |kind| {
            let mut ip = abi::IpAddress { kind, ..Zeroed::ZERO };
            let mut mask = ip;
            self.ip(chip, ROCE, 0, &mut ip, &mut mask).ok().map(|()| ip.bytes)
        };
        let v4 = bytes(0)
            .map(|[a, b, c, d, ..]| Ipv4Addr::new(a, b, c, d))
            .filter(|ip| !ip.is_unspecified());
        let v6 = || {
            bytes(1)
                .map(Ipv6Addr::from)
                .filter(|ip| !ip.is_unspecified() && !ip.is_unicast_link_local())
        };
        v4.map(IpAddr::from).or_else(|| v6().map(IpAddr::from))
    }
}
