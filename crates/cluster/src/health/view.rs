//! One node's health, and what it means for new and for running pods.

use std::collections::BTreeMap;

use sirdar_api::report::{ChipKind, FaultEntry, FaultKind, FaultyPart, Status, SwitchFault};
use sirdar_npu::{FaultLevel, PhysicalId};

use super::Reports;

/// All that is known about the fitness of a node. It holds nothing that changes while health does not.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeHealth {
    pub presence: Presence,
    /// The resource of its device report. `None` if it has no report, or uses a name of its own.
    pub kind: Option<ChipKind>,
    /// Whether there is a device report. Without one, nothing is known about the chips.
    pub reported: bool,
    /// Every chip that the Node lists or a report names, whether or not a pod holds it.
    ///
    /// A report leaves out healthy chips that are in use, so a Node that lists none has only its other chips here.
    pub chips: BTreeMap<PhysicalId, ChipHealth>,
    pub super_pod: Option<u32>,
    pub rack: Option<u32>,
    pub server_index: Option<u32>,
    /// The status in the node report, which covers power, fans, memory and the like.
    pub parts_status: Status,
    pub faulty_parts: Vec<FaultyPart>,
    pub switch_status: Status,
    /// Each with the name of its level.
    pub switch_faults: Vec<(SwitchFault, String)>,
    /// Why a report cannot be believed. No chip is usable meanwhile; running pods are judged by the last good report.
    pub problem: Option<String>,
}

/// Whether Kubernetes has the Node and hears from it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Presence {
    #[default]
    Missing,
    NotReady,
    Ready,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ChipHealth {
    /// By its own faults and public ones. Its network is judged apart.
    pub status: Status,
    pub network_unhealthy: bool,
    /// It is being reset.
    pub recovering: bool,
    /// Harmless ones included.
    pub faults: Vec<FaultEntry>,
}

/// What is wrong with the hardware under a running pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trouble {
    pub kind: TroubleKind,
    /// The chip at fault, if it is one.
    pub chip: Option<PhysicalId>,
    /// Reads on after the node's name: `chip 3 is unhealthy: 80E01801 (RestartNPU)`.
    pub reason: String,
}

/// From mildest to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TroubleKind {
    /// A chip, its network, the switch or the node works badly.
    SubHealthy,
    ChipUnhealthy,
    /// By its node report or its switch.
    NodeUnhealthy,
    /// The Node is gone or not Ready.
    NodeLost,
}

impl NodeHealth {
    /// The status of the node as a whole: the worse of its parts and its switch.
    pub fn status(&self) -> Status {
        self.parts_status.max(self.switch_status)
    }

    /// Why no new pod should get a chip of this node, if so. [`Self::presence`] is left to the caller.
    pub fn closed(&self) -> Option<String> {
        let unreported = || (!self.reported).then(|| "its agent has reported no chips".to_owned());
        let unfit = || (self.status() >= Status::PreSeparate).then(|| self.node_reason());
        self.problem.clone().or_else(unreported).or_else(unfit)
    }

    /// The chips that a new pod may be given, if nobody holds them. None while the node is [closed](Self::closed).
    pub fn usable_chips(&self) -> impl Iterator<Item = (PhysicalId, &ChipHealth)> {
        let open = self.closed().is_none();
        self.chips
            .iter()
            .filter(move |(_, chip)| open && chip.is_usable())
            .map(|(id, chip)| (*id, chip))
    }

    /// Whether the node, its switch or any of its chips is sub-healthy.
    pub fn is_sub_healthy(&self) -> bool {
        self.status() == Status::SubHealthy || self.chips.values().any(ChipHealth::is_sub_healthy)
    }

    /// The worst trouble of a pod that runs here on these chips. What is only pre-separated keeps its pods.
    pub fn trouble(&self, chips: &[PhysicalId]) -> Option<Trouble> {
        let of_node = |kind, reason| Some(Trouble { kind, chip: None, reason });
        let of_chip = |kind, state: &str, test: fn(&ChipHealth) -> bool| {
            let (id, chip) = chips
                .iter()
                .find_map(|id| self.chips.get_key_value(id).filter(|(_, chip)| test(chip)))?;
            Some(Trouble {
                kind,
                chip: Some(*id),
                reason: with_details(format!("chip {id} is {state}"), chip.codes()),
            })
        };
        match (self.presence, self.status()) {
            (Presence::Missing, _) => of_node(TroubleKind::NodeLost, "the node is gone".to_owned()),
            (Presence::NotReady, _) => {
                of_node(TroubleKind::NodeLost, "the node is not Ready".to_owned())
            }
            (_, Status::Unhealthy) => of_node(TroubleKind::NodeUnhealthy, self.node_reason()),
            (_, status) => of_chip(TroubleKind::ChipUnhealthy, "unhealthy", |chip| {
                chip.status == Status::Unhealthy
            })
            .or_else(|| of_chip(TroubleKind::SubHealthy, "sub-healthy", ChipHealth::is_sub_healthy))
            .or_else(|| {
                of_node(
                    TroubleKind::SubHealthy,
                    (status == Status::SubHealthy).then(|| self.node_reason())?,
                )
            }),
        }
    }

    pub(super) fn merge(reports: &Reports) -> Self {
        let devices = reports.devices.as_ref();
        let id = |id: Option<i32>| u32::try_from(id?).ok();
        let switch_faults = reports.switch.iter().flat_map(|switch| switch.faults());
        Self {
            presence: reports.presence,
            kind: devices.and_then(|report| ChipKind::from_resource(report.resource()?)),
            reported: devices.is_some(),
            chips: merge_chips(reports),
            super_pod: id(devices.map(|report| report.super_pod_id)),
            rack: id(devices.and_then(|report| report.rack_id)),
            server_index: id(devices.map(|report| report.server_index)),
            parts_status: reports
                .parts
                .as_ref()
                .map_or(Status::Healthy, |report| Status::of(&report.status)),
            faulty_parts: reports.parts.iter().flat_map(|report| report.parts()).cloned().collect(),
            switch_status: reports
                .switch
                .as_ref()
                .map_or(Status::Healthy, |report| Status::of(&report.node_status)),
            switch_faults: switch_faults.map(|(fault, level)| (fault, level.to_owned())).collect(),
            problem: reports.problems.values().next().cloned(),
        }
    }

    fn node_reason(&self) -> String {
        let state = match self.status() {
            Status::Healthy => "healthy",
            Status::SubHealthy => "sub-healthy",
            Status::PreSeparate => "about to be taken out",
            Status::Unhealthy => "unhealthy",
        };
        if self.switch_status > self.parts_status {
            let faults = self
                .switch_faults
                .iter()
                .map(|(fault, level)| format!("{} ({level})", fault.assembled_fault_code));
            return with_details(format!("its switch is {state}"), faults.collect());
        }
        let parts = self.faulty_parts.iter().map(|part| {
            let codes = part.fault_code.as_deref().unwrap_or_default().join(",");
            format!("{} {} {codes} ({})", part.device_type, part.device_id, part.fault_level)
        });
        with_details(format!("the node is {state}"), parts.collect())
    }
}

impl ChipHealth {
    /// Whether a new pod may be given the chip. A distributed job also minds [`Self::network_unhealthy`].
    pub fn is_usable(&self) -> bool {
        self.status < Status::PreSeparate && !self.recovering
    }

    /// Whether the chip or its network has a fault at the level of sub-health.
    pub fn is_sub_healthy(&self) -> bool {
        self.faults.iter().any(|fault| fault.level == FaultLevel::SubHealth)
    }

    /// The most severe level among its faults, those of its network included.
    pub fn level(&self) -> FaultLevel {
        self.faults.iter().map(|fault| fault.level).max().unwrap_or(FaultLevel::Normal)
    }

    /// Its faults that matter, each as `80E01801 (RestartNPU)`.
    pub fn codes(&self) -> Vec<String> {
        let harmful = self.faults.iter().filter(|fault| fault.level > FaultLevel::NotHandle);
        harmful
            .map(|fault| format!("{} ({})", fault.code_list(), fault.level).trim_start().to_owned())
            .collect()
    }

    fn add(&mut self, fault: FaultEntry) {
        if fault.kind != FaultKind::Network {
            self.status = self.status.max(fault.level.into());
        }
        self.faults.push(fault);
    }
}

fn merge_chips(reports: &Reports) -> BTreeMap<PhysicalId, ChipHealth> {
    let listed = &reports.chips;
    let named = [
        &reports.inventory,
        &listed.free,
        &listed.unhealthy,
        &listed.network_unhealthy,
        &listed.recovering,
    ];
    let mut chips: BTreeMap<_, _> =
        named.into_iter().flatten().map(|id| (*id, ChipHealth::default())).collect();
    for fault in &listed.faults {
        chips.entry(fault.chip).or_default().add(fault.clone());
    }
    for (id, chip) in &mut chips {
        chip.network_unhealthy = listed.network_unhealthy.contains(id);
        chip.recovering = listed.recovering.contains(id);
        // An idle pre-separated chip is listed as unhealthy too, but a pod that has just been given it may stay.
        if listed.unhealthy.contains(id) && chip.status != Status::PreSeparate {
            chip.status = Status::Unhealthy;
        }
    }
    // A public fault cannot add a chip to a Node that lists its own.
    for fault in reports.public.entries() {
        if reports.inventory.is_empty() || chips.contains_key(&fault.chip) {
            chips.entry(fault.chip).or_default().add(fault);
        }
    }
    chips
}

fn with_details(summary: String, details: Vec<String>) -> String {
    if details.is_empty() { summary } else { format!("{summary}: {}", details.join(", ")) }
}
