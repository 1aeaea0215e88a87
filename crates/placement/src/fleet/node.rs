//! A node as the engine keeps it.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use sirdar_npu::{ChipModel, ChipSet, PhysicalId};

use super::{Pod, PodId, Room};
use crate::{
    Chip, ChipHealth, Grant, NodeHealth, NodeSpec, Part,
    amounts::Amounts,
    gang::{Claimant, GangId},
    shape::Shape,
};

pub(crate) struct Node {
    pub spec: NodeSpec,
    /// False for a node that is known only because pods are bound to it.
    pub present: bool,
    pub allocatable: Amounts,
    pub chips: ChipSet,
    pub healthy: ChipSet,
    /// The healthy chips whose network works too.
    pub networked: ChipSet,
    pub sub_healthy: bool,
    pub room: Room,
    pub pods: Vec<PodId>,
    pub reservation: Option<Box<Reservation>>,
    hardware: u64,
}

/// A node is kept for a gang, so that what is freed on it is not given away again.
pub(crate) struct Reservation {
    pub gang: GangId,
    /// Gangs that do not yield to this may still use the node. `None` if pods were evicted to make the room.
    pub holder: Option<Claimant>,
    /// What the gang is to have here.
    pub requests: Amounts,
}

impl Node {
    pub fn new(mut spec: NodeSpec, allocatable: Amounts, present: bool) -> Self {
        spec.allocatable = Vec::new();
        let listed = spec.chips.as_ref().map_or(&[][..], |chips| &chips.chips);
        let those = |test: fn(&Chip) -> bool| {
            listed.iter().filter(|chip| test(chip)).map(|chip| chip.id).collect()
        };
        let chips: ChipSet = those(|_| true);
        let healthy = chips - those(|chip| chip.health == ChipHealth::Unhealthy);
        let networked = healthy - those(|chip| chip.network_unhealthy);
        let sub_healthy = spec.health == NodeHealth::SubHealthy
            || !those(|chip| chip.health == ChipHealth::SubHealthy).is_empty();
        let sizes: Vec<_> =
            listed.iter().map(|chip| (chip.id, chip.memory_mib, chip.slots)).collect();
        let kind = spec
            .chips
            .as_ref()
            .map(|chips| (&chips.resource, chips.slicing, chips.layout, &chips.model));
        let hardware =
            FixedState::default().hash_one((&allocatable, healthy, networked, sizes, kind));
        let room = Room::new(allocatable.clone());
        let (pods, reservation) = (Vec::new(), None);
        Self {
            spec,
            present,
            allocatable,
            chips,
            healthy,
            networked,
            sub_healthy,
            room,
            pods,
            reservation,
            hardware,
        }
    }

    /// Equal for nodes on which any pod that both admit fits equally well.
    pub fn fingerprint(&self) -> u64 {
        FixedState::default().hash_one((self.hardware, &self.room))
    }

    pub fn model(&self) -> Option<&ChipModel> {
        self.spec.chips.as_ref()?.model.as_ref()
    }

    pub fn chip(&self, id: PhysicalId) -> Option<&Chip> {
        let chips = &self.spec.chips.as_ref()?.chips;
        chips
            .get(usize::from(id.0))
            .filter(|chip| chip.id == id)
            .or_else(|| chips.iter().find(|chip| chip.id == id))
    }

    /// The chips that a pod of this shape could be given if nobody held them.
    pub fn usable(&self, shape: &Shape) -> ChipSet {
        if shape.needs_network { self.networked } else { self.healthy }
    }

    /// The room that would be left if only these pods were here.
    pub fn room_with<'a>(&self, pods: impl IntoIterator<Item = &'a Pod>) -> Room {
        let mut room = Room::new(self.allocatable.clone());
        for pod in pods {
            pod.occupy(&mut room, self.model());
        }
        room
    }

    /// The percent of a chip that these grants add up to.
    pub fn percent_of(&self, grants: &[Grant]) -> i64 {
        let percent = |grant: &Grant| match &grant.part {
            Part::Whole => Some(100),
            Part::Soft { percent, .. } => Some(i64::from(*percent)),
            Part::Hard { template, .. } => {
                let model = self.model()?;
                (100 * i64::from(model.template(template)?.cores)).checked_div(model.cores.into())
            }
        };
        grants.iter().map(|grant| percent(grant).unwrap_or(100)).sum()
    }

    /// Whether the node is kept for another gang. A pod without chips may have what is to spare.
    pub fn is_barred(&self, claimant: Claimant, shape: &Shape) -> bool {
        let Some(kept) = &self.reservation else { return false };
        let spare = || {
            let mut both = shape.ask.requests.iter();
            both.all(|(resource, amount)| {
                amount.saturating_add(kept.requests.get(resource)) <= self.room.free.get(resource)
            })
        };
        kept.gang != claimant.gang
            && !claimant.seniority.is_half_bound()
            && kept.holder.is_none_or(|holder| claimant.yields_to(holder))
            && !(shape.ask.chips.is_empty() && spare())
    }
}
