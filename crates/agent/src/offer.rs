//! The resources that the kubelet is offered in each mode, and which chip each of their units stands for.

use std::collections::BTreeMap;

use sirdar_api::{
    core::Node,
    node_info::label,
    report::VENDOR,
    vnpu::{self, fuyao},
};
use sirdar_driver::Slice;
use sirdar_npu::{ChipModel, Family, PhysicalId};

use crate::{Mode, hardware::Hardware, view::Cut};

/// The units of a chip that is shared by percent.
const PERCENT: u16 = 100;
/// In [`Mode::MixedCards`], what follows the resource's name for each product.
const CARD_SUFFIXES: [(&str, &str); 3] =
    [("Atlas 300V", "V"), ("Atlas 300V Pro", "VPro"), ("Atlas 300I Pro", "IPro")];

/// The units of each resource.
pub type Offers = BTreeMap<String, Vec<Unit>>;

/// What the kubelet calls a device.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unit {
    pub id: String,
    pub chip: PhysicalId,
    /// The operator's slice that it is, if it is one.
    pub slice: Option<u32>,
}

/// The mode that the node's label asks for, or else `default`.
pub fn mode_of(node: &Node, default: Mode, hardware: &Hardware) -> Result<Mode, String> {
    let Some(word) = node.metadata.labels.get(label::MODE) else { return Ok(default) };
    let mode = word.parse().and_then(|mode| refusal(mode, hardware).map_or(Ok(mode), Err));
    mode.map_err(|cause| format!("the node's label {} is ignored: {cause}", label::MODE))
}

/// The resources that the node still has from an agent in any mode.
pub fn advertised(node: &Node, hardware: &Hardware) -> Vec<String> {
    let all = [hardware.kind().resource(), vnpu::NPU_CORE, fuyao::NUMBER];
    all.into_iter().filter(|it| node.status.capacity.amount(it) > 0).map(str::to_owned).collect()
}

/// Why a node cannot run in a mode.
pub fn refusal(mode: Mode, hardware: &Hardware) -> Option<String> {
    let name = &hardware.inventory.chip_name;
    match mode {
        Mode::Dynamic | Mode::Hard
            if model(hardware).is_none() || hardware.inventory.cores.is_none() =>
        {
            Some(format!(
                "{name} chips cannot be cut on demand: choose the mode static, share or soft"
            ))
        }
        Mode::MixedCards if hardware.family() != Family::Ascend310P => {
            Some(format!("only 310P cards can be mixed, and these chips are {name}"))
        }
        _ => None,
    }
}

pub fn model(hardware: &Hardware) -> Option<&'static ChipModel> {
    ChipModel::find(hardware.family(), &hardware.inventory.chip_name, hardware.inventory.cores)
}

pub fn offers(mode: Mode, hardware: &Hardware, cuts: &[Cut]) -> Offers {
    let kind = hardware.kind();
    let main = match mode {
        Mode::Dynamic => vnpu::NPU_CORE,
        Mode::Hard | Mode::Soft => fuyao::NUMBER,
        _ => kind.resource(),
    };
    let mut offers = Offers::new();
    if mode != Mode::MixedCards {
        offers.insert(main.to_owned(), Vec::new());
    }
    for found in hardware.chips() {
        let chip = found.address.physical;
        let mut add = |resource: &str, id, slice| {
            offers.entry(resource.to_owned()).or_default().push(Unit { id, chip, slice });
        };
        let carved: Vec<_> =
            cuts.iter().filter(|cut| cut.chip == chip && cut.owner.is_none()).collect();
        let copies = match mode {
            Mode::Static if carved.is_empty() => {
                add(main, kind.name(chip), None);
                continue;
            }
            Mode::Static => {
                for cut in carved {
                    let Some((resource, id)) = slice_names(hardware, chip, &cut.slice) else {
                        continue;
                    };
                    add(&resource, id, Some(cut.slice.id));
                }
                continue;
            }
            Mode::MixedCards => {
                let suffix = CARD_SUFFIXES
                    .iter()
                    .find(|(product, _)| found.product.as_deref() == Some(product));
                let resource =
                    suffix.map_or(main.to_owned(), |(_, suffix)| format!("{main}-{suffix}"));
                add(&resource, format!("{}-{chip}", stem(&resource)), None);
                continue;
            }
            Mode::Dynamic => {
                // Numbered by physical id, so that a chip which comes late renames no other's cores.
                let cores = u32::from(hardware.inventory.cores.unwrap_or_default());
                (0..cores).for_each(|core| {
                    add(main, format!("{}-{}", stem(main), u32::from(chip.0) * cores + core), None)
                });
                continue;
            }
            Mode::Share => PERCENT,
            Mode::Hard | Mode::Soft => fuyao::DEFAULT_SLOTS,
            Mode::Copies(copies) => copies,
        };
        (0..copies).for_each(|copy| add(main, format!("{}-{copy}", kind.name(chip)), None));
    }
    offers
}

/// A slice's static resource and its id, such as `Ascend310P-2c-100-3`. A slice of an unknown template has neither.
pub fn slice_names(
    hardware: &Hardware,
    chip: PhysicalId,
    slice: &Slice,
) -> Option<(String, String)> {
    let resource = vnpu::static_resource(
        hardware.kind(),
        &model(hardware)?.template(&slice.template)?.static_type,
    );
    let id = format!("{}-{}-{chip}", stem(&resource), slice.id);
    Some((resource, id))
}

/// A resource's name without its vendor.
pub fn stem(resource: &str) -> &str {
    resource.strip_prefix(VENDOR).unwrap_or(resource)
}

/// Points units at the chips that they really stand for.
///
/// The kubelet sometimes counts a pod's chips under other ids than theirs: its topology manager can overrule our
/// preference, and MindCluster's agent states none. Such an id then stands for the chip that the pod has, and a spare id
/// of that chip for the one that is left over, so every chip keeps its number of units.
pub fn redirect(units: &mut [Unit], claims: &BTreeMap<&str, PhysicalId>) {
    let mut surplus: BTreeMap<PhysicalId, i32> = BTreeMap::new();
    for unit in units.iter_mut() {
        if let Some(&real) = claims.get(unit.id.as_str()) {
            *surplus.entry(real).or_default() += 1;
            *surplus.entry(unit.chip).or_default() -= 1;
            unit.chip = real;
        }
    }
    for unit in units.iter_mut().filter(|unit| !claims.contains_key(unit.id.as_str())) {
        let Some(short) = surplus.iter().find_map(|(chip, count)| (*count < 0).then_some(*chip))
        else {
            return;
        };
        if let Some(count @ 1..) = surplus.get_mut(&unit.chip) {
            *count -= 1;
            *surplus.entry(short).or_default() += 1;
            unit.chip = short;
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use sirdar_api::chip_state::Record;
    use sirdar_driver::{Driver, Simulated};

    use super::*;

    fn hardware(product: &str) -> Hardware {
        Hardware::new(
            Simulated::new(product.parse().unwrap(), 0).discover().unwrap(),
            &Record::default(),
        )
    }

    #[test]
    fn each_mode_names_its_resource_and_units() {
        for (product, mode, resource, count, last) in [
            ("910b", Mode::Static, "Ascend910", 8, "Ascend910-7"),
            ("950", Mode::Static, "npu", 8, "npu-7"),
            ("310p", Mode::Dynamic, "npu-core", 64, "npu-core-63"),
            ("910b", Mode::Share, "Ascend910", 800, "Ascend910-7-99"),
            ("310p", Mode::Copies(3), "Ascend310P", 24, "Ascend310P-7-2"),
            ("310p", Mode::Hard, "vnpu-number", 160, "Ascend310P-7-19"),
            ("310p", Mode::MixedCards, "Ascend310P-IPro", 8, "Ascend310P-IPro-7"),
        ] {
            let offers = offers(mode, &hardware(product), &[]);
            let found: Vec<_> = offers
                .iter()
                .map(|(name, all)| (stem(name), all.len(), &*all[all.len() - 1].id))
                .collect();
            assert_eq!(found, [(resource, count, last)], "{mode:?}");
        }
    }

    #[test]
    fn a_sliced_chip_is_offered_only_as_its_slices() {
        let slice = Slice { id: 100, group: 0, template: "vir02_1c".to_owned() };
        let offers = offers(
            Mode::Static,
            &hardware("310p"),
            &[Cut { chip: PhysicalId(3), slice, owner: None }],
        );
        assert!(offers["huawei.com/Ascend310P"].iter().all(|unit| unit.chip != PhysicalId(3)));
        assert_eq!(offers["huawei.com/Ascend310P-2c.1cpu"][0].id, "Ascend310P-2c.1cpu-100-3");
    }

    proptest! {
        #[test]
        fn redirected_units_honour_every_claim_and_keep_each_chips_count(
            order in Just((0..24usize).collect::<Vec<_>>()).prop_shuffle(),
            claimed in 0..=24usize,
        ) {
            let before = offers(Mode::Copies(3), &hardware("310p"), &[]).pop_first().unwrap().1;
            let claims = (0..claimed).map(|n| (before[n].id.as_str(), before[order[n]].chip)).collect();
            let mut units = before.clone();
            redirect(&mut units, &claims);
            prop_assert!(units.iter().all(|unit| claims.get(unit.id.as_str()).is_none_or(|chip| *chip == unit.chip)));
            for chip in (0..8).map(PhysicalId) {
                prop_assert_eq!(units.iter().filter(|unit| unit.chip == chip).count(), 3);
            }
        }
    }
}
