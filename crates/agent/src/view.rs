//! The latest that is known about the node, and what follows from it for each chip.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use sirdar_api::chip_state::{Chip, Record, Sight};
use sirdar_driver::Slice;
use sirdar_npu::{FaultLevel, PhysicalId};

use crate::{hardware::Hardware, tenants::Tenant};

#[derive(Clone)]
pub struct View {
    pub status: Arc<Status>,
    pub tenants: Arc<Vec<Tenant>>,
    pub cuts: Arc<Vec<Cut>>,
}

/// The keeper's share of the view.
#[derive(Debug, PartialEq)]
pub struct Status {
    pub hardware: Arc<Hardware>,
    pub record: Record,
    /// Chips in the middle of a reset.
    pub down: BTreeSet<PhysicalId>,
    /// The keys of the requests that `record` takes account of.
    pub taken: BTreeSet<String>,
    /// `record` does not descend from the stored one, which cannot be read, so it must not replace that.
    pub blind: bool,
    /// The node's lists of referred chips have been taken account of, so they may be replaced.
    pub lists_adopted: bool,
}

/// A hard slice that exists.
#[derive(Clone, Debug, PartialEq)]
pub struct Cut {
    pub chip: PhysicalId,
    pub slice: Slice,
    /// The UID of the pod that the agent cut it for. An operator's has none.
    pub owner: Option<String>,
}

impl View {
    pub fn hardware(&self) -> &Hardware {
        &self.status.hardware
    }

    pub fn chip(&self, id: PhysicalId) -> Option<&Chip> {
        self.status.record.chips.get(&id)
    }

    /// Why even a pod that holds the chip cannot rely on it.
    pub fn defect(&self, id: PhysicalId) -> Option<String> {
        let Some(chip) = self.chip(id) else { return Some("does not exist".to_owned()) };
        match chip.level {
            Some(level) if chip.unfit => Some(format!("is unhealthy ({level})")),
            _ if chip.sight == Sight::Never => Some("has not reported its health yet".to_owned()),
            _ if chip.stowed => {
                Some("has recovered, and waits for an operator to return it".to_owned())
            }
            _ => None,
        }
    }

    /// Why the chip takes no new pod.
    pub fn obstacle(&self, id: PhysicalId) -> Option<String> {
        (self.defect(id))
            .or_else(|| self.is_pre_separated(id).then(|| "is about to be separated".to_owned()))
            .or_else(|| {
                self.status.record.reset_of(id).map(|_| "is withdrawn for a reset".to_owned())
            })
    }

    pub fn is_pre_separated(&self, id: PhysicalId) -> bool {
        self.chip(id).is_some_and(|chip| chip.level == Some(FaultLevel::PreSeparate))
    }

    /// Whether the kubelet has given the chip, or part of it, to a pod.
    pub fn is_in_use(&self, id: PhysicalId) -> bool {
        self.tenants.iter().any(|tenant| tenant.admitted && tenant.holds(id))
    }

    /// A pod for each chip that is in use or promised.
    pub fn holders(&self) -> BTreeMap<PhysicalId, String> {
        let all = self
            .tenants
            .iter()
            .flat_map(|tenant| tenant.holdings.iter().map(move |it| (it.chip, tenant)));
        all.map(|(chip, tenant)| (chip, tenant.pod.to_string())).collect()
    }

    /// The chips that an operator has sliced.
    pub fn carved(&self) -> BTreeSet<PhysicalId> {
        self.cuts.iter().filter(|cut| cut.owner.is_none()).map(|cut| cut.chip).collect()
    }
}
