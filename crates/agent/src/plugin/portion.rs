//! The rules of allocation: what a container is due, which units to prefer for it, and when to refuse.

use std::collections::{BTreeMap, BTreeSet};

use sirdar_api::{
    assignment::{Holding, Part},
    core::Pod,
    vnpu::{self, fuyao},
};
use sirdar_npu::{ChipSet, Layout, PhysicalId, Usage};

use crate::{Mode, hardware::Hardware, offer, tenants, view::View};

/// What the scheduler has set aside, from which one container is served.
#[derive(Debug, PartialEq)]
pub(super) struct Portion {
    pub holdings: Vec<Holding>,
    /// How many of the kubelet's units each holding is worth.
    pub units: usize,
    /// Whether the holdings are this container's alone. If not, the pod's containers divide them.
    pub is_private: bool,
    /// The scheduler's number for a soft slice among those of its chip.
    pub slot: Option<u16>,
}

/// `None` if no scheduler has chosen, and the mode lets the kubelet choose.
pub(super) fn of(
    mode: Mode,
    hardware: &Hardware,
    pod: &Pod,
    ordinal: usize,
    size: usize,
) -> Result<Option<Portion>, String> {
    let key = match mode {
        Mode::Dynamic => vnpu::NPU_CORE,
        Mode::Hard | Mode::Soft => fuyao::ASSIGNED,
        _ => hardware.kind().resource(),
    };
    let Some(text) = pod.metadata.annotations.get(key) else {
        let advice = format!(
            "the pod has no annotation {key}: on a node that slices its chips, use schedulerName sirdar"
        );
        return if mode.serves_any_pod() { Ok(None) } else { Err(advice) };
    };
    let (holdings, slot, asked) = if key == fuyao::ASSIGNED {
        let policy = fuyao::soft_policy(&pod.metadata).map_err(|cause| cause.to_string())?;
        let all = fuyao::Grant::parse_all(text).map_err(|cause| cause.to_string())?;
        let grants = all.get(ordinal).map(Vec::as_slice).unwrap_or_default();
        (
            grants.iter().map(|grant| grant.holding(policy)).collect(),
            grants.first().map(|grant| grant.slot),
            size,
        )
    } else {
        let asked = usize::try_from(pod.spec.requests().amount(key)).unwrap_or_default();
        (tenants::assigned(pod, hardware).map_err(|cause| cause.to_string())?, None, asked)
    };

    let cores_of =
        |template: &str| Some(usize::from(offer::model(hardware)?.template(template)?.cores));
    let units_of = |holding: &Holding| match (mode, &holding.part) {
        (Mode::Static | Mode::Copies(_) | Mode::Hard | Mode::Soft, Part::Whole)
        | (Mode::Hard, Part::Hard(_))
        | (Mode::Soft, Part::Soft(_)) => Some(1),
        (Mode::Dynamic, Part::Whole) => hardware.inventory.cores.map(usize::from),
        (Mode::Dynamic, Part::Hard(template)) => cores_of(template.as_str()),
        (Mode::Share, Part::Soft(quota)) => Some(usize::from(quota.percent)),
        _ => None,
    };
    let worth: Option<BTreeSet<_>> = holdings.iter().map(units_of).collect();
    let worth = worth.ok_or_else(|| {
        format!(
            "{key} is {text:?}, which a {} in mode {mode} cannot give",
            hardware.inventory.chip_name
        )
    })?;
    let has_slice = holdings.iter().any(|it| matches!(it.part, Part::Hard(_)));
    match Vec::from_iter(worth)[..] {
        [units] if units * holdings.len() == asked && (!has_slice || units == size) => {
            Ok(Some(Portion { holdings, units, is_private: key == fuyao::ASSIGNED, slot }))
        }
        _ => Err(format!(
            "{key} is {text:?}, which does not fit a request for {size} of the pod's {asked}"
        )),
    }
}

/// What the kubelet may choose from.
pub(super) struct Choice<'a> {
    /// The units that it has free, and those that it insists on, each with its chip.
    pub units: Vec<(&'a str, PhysicalId)>,
    pub required: &'a [String],
    pub size: usize,
    pub layout: Layout,
    /// Chips that other pods hold or are due. The kubelet can offer a held one, if a pod ended during its admission.
    pub promised: BTreeSet<PhysicalId>,
}

impl Choice<'_> {
    /// The units of the portion's own chips or, with no portion, of chips that are well linked. If those are not to be
    /// had, any others: the container gets its own chips under whatever ids.
    pub fn prefer(&self, portion: Option<&Portion>) -> Vec<String> {
        let (mut chosen, mut rest): (Vec<&(&str, PhysicalId)>, Vec<_>) =
            self.units.iter().partition(|it| self.required.iter().any(|id| id == it.0));
        let is_eligible = |chip: &PhysicalId| match portion {
            Some(portion) => portion.holdings.iter().any(|it| it.chip == *chip),
            None => !self.promised.contains(chip),
        };
        let room = portion.map_or(1, |portion| portion.units);
        let eligible = rest
            .iter()
            .map(|it| it.1)
            .filter(|chip| is_eligible(chip) && chip.0 < ChipSet::CAPACITY)
            .collect();
        let missing = self.size.saturating_sub(chosen.len());
        let linked = self.layout.choose(
            eligible,
            u32::try_from(missing / room).unwrap_or_default(),
            Usage::default(),
        );

        let mut counts = BTreeMap::new();
        chosen.iter().for_each(|it| *counts.entry(it.1).or_insert(0) += 1);
        rest.sort_by_cached_key(|&&(_, chip): &&(&str, PhysicalId)| {
            let count = counts.entry(chip).or_insert(0);
            *count += 1;
            let fits = is_eligible(&chip) && *count <= room;
            (
                !fits,
                !(fits && linked.is_some_and(|it| it.chips.contains(chip))),
                self.promised.contains(&chip),
                chip,
            )
        });
        chosen.extend(rest.into_iter().take(missing));
        chosen.into_iter().map(|it| it.0.to_owned()).collect()
    }
}

/// Why a chip itself rules out a new pod.
pub(super) fn unavailable(
    view: &View,
    holdings: &[Holding],
    as_operators_slices: bool,
) -> Option<String> {
    holdings.iter().find_map(|Holding { chip, .. }| {
        let is_carved = !as_operators_slices && view.carved().contains(chip);
        let why = view
            .obstacle(*chip)
            .or_else(|| is_carved.then(|| "has been sliced by an operator".to_owned()))?;
        Some(format!("chip {chip} {why}"))
    })
}

/// Why other pods rule out these holdings for the pod with this UID.
pub(super) fn contested(view: &View, holdings: &[Holding], uid: &str) -> Option<String> {
    holdings.iter().find_map(|wanted| {
        let others = view
            .tenants
            .iter()
            .filter(|it| it.admitted && !it.is_unidentified() && it.uid.as_deref() != Some(uid));
        let percent_of =
            |part: &Part| if let Part::Soft(quota) = part { u32::from(quota.percent) } else { 0 };
        let mut percent = percent_of(&wanted.part);
        for (tenant, held) in
            others.flat_map(|tenant| tenant.holdings.iter().map(move |held| (tenant, held)))
        {
            if held.chip != wanted.chip {
                continue;
            }
            percent += percent_of(&held.part);
            // The driver knows whether hard slices fit together.
            let can_share = matches!(
                (&held.part, &wanted.part),
                (Part::Hard(_), Part::Hard(_)) | (Part::Soft(_), Part::Soft(_))
            );
            if !can_share || percent > 100 {
                return Some(format!("chip {} is held by pod {}", wanted.chip, tenant.pod));
            }
        }
        None
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use sirdar_api::chip_state::Record;
    use sirdar_driver::{Driver, Simulated};

    use super::*;

    fn portion(
        product: &str,
        mode: Mode,
        annotations: Value,
        resource: &str,
        size: usize,
    ) -> Result<Option<Portion>, String> {
        let found = Simulated::new(product.parse().unwrap(), 0).discover().unwrap();
        let containers =
            json!([{"resources": {"limits": {format!("huawei.com/{resource}"): size}}}]);
        let pod =
            json!({"metadata": {"annotations": annotations}, "spec": {"containers": containers}});
        of(
            mode,
            &Hardware::new(found, &Record::default()),
            &serde_json::from_str(&pod.to_string()).unwrap(),
            0,
            size,
        )
    }

    #[test]
    fn an_annotation_is_not_trusted() {
        let (chips, cores) = (
            |list: &str| json!({"huawei.com/Ascend310P": list}),
            |cut: &str| json!({vnpu::NPU_CORE: cut}),
        );
        for (mode, annotations, resource, size, want) in [
            (Mode::Static, chips("Ascend310P-1"), "Ascend310P", 2, "does not fit"),
            (Mode::Static, chips("Ascend310P-1,Ascend310P-1"), "Ascend310P", 2, "does not fit"),
            (Mode::Static, chips("one"), "Ascend310P", 1, "a list such as"),
            (Mode::Share, chips("Ascend310P-1"), "Ascend310P", 1, "in mode share cannot give"),
            (Mode::Dynamic, json!({}), "npu-core", 2, "use schedulerName sirdar"),
            (Mode::Dynamic, cores("0-vir04"), "npu-core", 2, "does not fit"),
            (Mode::Dynamic, cores("0-vir99"), "npu-core", 2, "cannot give"),
            (Mode::Dynamic, cores("0-vir02,1-vir02"), "npu-core", 4, "does not fit"),
            (
                Mode::Soft,
                json!({fuyao::ASSIGNED: "0,d,NPU,0,0,0,vir01:"}),
                "vnpu-number",
                1,
                "cannot give",
            ),
            (Mode::Hard, json!({fuyao::ASSIGNED: ""}), "vnpu-number", 1, "does not fit"),
        ] {
            let refusal = portion("310p", mode, annotations.clone(), resource, size).unwrap_err();
            assert!(refusal.contains(want), "{annotations}: {refusal}");
        }
        assert_eq!(portion("310p", Mode::Static, json!({}), "Ascend310P", 1), Ok(None));
        assert_eq!(
            portion("310p", Mode::Dynamic, cores("2,3"), "npu-core", 16).unwrap().unwrap().units,
            8
        );
    }

    #[test]
    fn the_schedulers_chips_are_preferred_and_else_the_best_linked() {
        type Case<'a> =
            (&'a str, &'a [u16], &'a [u16], Option<&'a [u16]>, &'a [u16], usize, &'a [u16]);
        let cases: [Case; 6] = [
            ("assigned", &[0, 1, 2, 5, 6], &[], Some(&[5, 6]), &[], 2, &[5, 6]),
            ("one ring", &[3, 4, 5, 6], &[], None, &[], 2, &[4, 5]),
            ("fills the fuller ring", &[0, 1, 2, 3, 7], &[], None, &[], 1, &[7]),
            ("spares what is promised", &[0, 1, 2, 3, 7], &[], None, &[7], 1, &[0]),
            ("reuses an init container's", &[0, 4, 5, 6], &[6], Some(&[5, 6]), &[], 2, &[5, 6]),
            ("its own is counted elsewhere", &[0, 1, 5], &[], Some(&[5, 6]), &[0], 2, &[1, 5]),
        ];
        for (case, free, required, assigned, promised, size, want) in cases {
            let names: Vec<_> = (0..8).map(|id: u16| id.to_string()).collect();
            let name = |id: &u16| &names[usize::from(*id)];
            let holdings = |ids: &[u16]| {
                ids.iter().map(|id| Holding { chip: PhysicalId(*id), part: Part::Whole }).collect()
            };
            let portion = assigned.map(|ids| Portion {
                holdings: holdings(ids),
                units: 1,
                is_private: false,
                slot: None,
            });
            let choice = Choice {
                units: free.iter().map(|id| (name(id).as_str(), PhysicalId(*id))).collect(),
                required: &required.iter().map(name).cloned().collect::<Vec<_>>(),
                size,
                layout: Layout::RingsOfFour,
                promised: promised.iter().copied().map(PhysicalId).collect(),
            };
            let mut chosen = choice.prefer(portion.as_ref());
            chosen.sort();
            assert_eq!(chosen, want.iter().map(name).cloned().collect::<Vec<_>>(), "{case}");
        }
    }
}
