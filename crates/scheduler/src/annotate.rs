//! The annotations of a Binding: the whole assignment, in the dialect in which the pod asked.

use std::collections::BTreeMap;

use serde::Deserialize;
use sirdar_api::{
    assignment::{self, Device, Devices, Holding},
    core::{Node, Pod},
    node_info::{BaseDevice, NodeInfo},
    report::ChipKind,
    vnpu::{self, Quota, fuyao},
};
use sirdar_cluster::health::NodeHealth;
use sirdar_npu::PhysicalId;
use sirdar_placement::{Binding, Grant, Part};

use crate::read;

pub type Annotations = BTreeMap<&'static str, String>;

/// A pod and where it goes.
pub struct Placed<'a> {
    pub pod: &'a Pod,
    pub binding: &'a Binding,
    pub node: &'a Node,
    pub health: &'a NodeHealth,
    pub distributed: bool,
    /// Unix nanoseconds, later than those of any pod before it.
    pub time: u128,
}

impl Placed<'_> {
    pub fn annotations(&self) -> Annotations {
        let mut all = Annotations::new();
        all.extend(self.binding.rank.map(|rank| (assignment::RANK, rank.to_string())));
        all.extend(self.binding.note.clone().map(|note| (vnpu::NOTE, note)));
        let grants: Vec<_> = self.binding.grants.iter().flatten().collect();
        let Some(first) = grants.first() else { return all };
        let requests = self.pod.spec.requests();
        if requests.amount(fuyao::NUMBER) > 0 {
            all.extend(self.for_fuyao());
            return all;
        }
        all.insert(assignment::PREDICATE_TIME, self.time.to_string());
        all.insert(assignment::DISTRIBUTED_JOB, self.distributed.to_string());
        let Some(kind) =
            ChipKind::ALL.into_iter().find(|kind| requests.amount(kind.resource()) > 0)
        else {
            all.insert(
                vnpu::NPU_CORE,
                vnpu::format_cut(&grants.into_iter().map(holding).collect::<Vec<_>>()),
            );
            return all;
        };
        let info = NodeInfo::read(&self.node.metadata);
        let chips: Vec<_> = grants.iter().map(|grant| grant.chip).collect();
        all.insert(
            kind.resource(),
            assignment::chip_list(kind, chips.iter().map(|chip| visible_id(*chip, &info))),
        );
        if let Some(block) = self.binding.block {
            all.insert(assignment::SUPER_POD_RANK, block.to_string());
            let super_pod = read::node::super_pod(&info, self.health);
            all.extend(super_pod.map(|id| (assignment::SUPER_POD_ID, id.to_string())));
        }
        let devices = match holding(first).part {
            assignment::Part::Soft(quota) => {
                all.extend(quota.annotations());
                None
            }
            _ => self.devices(&chips, &info),
        };
        // With these two the agent has nothing left to write. A value copied from another pod must not survive either.
        if devices.is_some() || self.pod.metadata.annotations.contains_key(assignment::REAL_CHIPS) {
            all.insert(assignment::REAL_CHIPS, kind.join(chips));
        }
        all.extend(devices.map(|devices| (Devices::key(kind), devices.to_json())));
        all
    }

    /// `None` unless the node gives the address of every chip.
    fn devices(&self, chips: &[PhysicalId], info: &NodeInfo) -> Option<Devices> {
        let device = |chip: &PhysicalId| {
            let BaseDevice { ip, super_device_id, level_list, .. } = info.devices.get(chip)?;
            let levels = level_list.as_ref().map(Option::<Vec<_>>::deserialize).transpose().ok()?;
            Some(Device {
                device_id: chip.to_string(),
                device_ip: ip.clone(),
                super_device_id: super_device_id.to_string(),
                levels: levels.flatten().unwrap_or_default(),
            })
        };
        let devices = chips.iter().map(device).collect::<Option<_>>()?;
        let address = self.node.ip()?;
        Some(Devices {
            pod_name: self.pod.metadata.name.clone(),
            server_id: self.pod.metadata.uid.clone(),
            host_ip: address.to_owned(),
            super_pod_id: read::node::super_pod(info, self.health)
                .map_or(info.super_pod_id.into(), i64::from),
            devices,
            rack_id: info.rack_id.unwrap_or(0).into(),
            server_index: info.server_index.to_string(),
            server_ip: address.to_owned(),
        })
    }

    fn for_fuyao(&self) -> [(&'static str, String); 5] {
        let register = self.node.metadata.annotations.get(fuyao::REGISTER).unwrap_or_default();
        let records: Vec<_> = fuyao::Registered::parse_all(register).flatten().collect();
        let write = |grant: &Grant| {
            let record = records.iter().find(|record| record.chip == grant.chip);
            let (memory_mib, percent, slot, template) = match (&grant.part, record) {
                (Part::Hard { template, slot }, _) => (0, 0, *slot, &**template),
                (Part::Soft { percent, memory_mib, slot, .. }, _) => {
                    (*memory_mib, *percent as u8, *slot, "")
                }
                (Part::Whole, Some(record)) if record.mode == fuyao::Mode::Soft => {
                    (record.memory_mib, 100, 0, "")
                }
                (Part::Whole, _) => (0, 0, 0, fuyao::FULL),
            };
            let die = record.map(|record| record.die.clone()).unwrap_or_default();
            fuyao::Grant {
                chip: grant.chip,
                die,
                memory_mib,
                percent,
                slot,
                template: template.to_owned(),
            }
        };
        let containers: Vec<_> =
            self.binding.grants.iter().map(|grants| grants.iter().map(write).collect()).collect();
        let grants = fuyao::Grant::format_all(&containers);
        [
            (fuyao::NODE, self.node.metadata.name.clone()),
            (fuyao::BIND_TIME, self.time.to_string()),
            (fuyao::BIND_PHASE, fuyao::ALLOCATING.to_owned()),
            (fuyao::ASSIGNED, grants.clone()),
            (fuyao::TO_ALLOCATE, grants),
        ]
    }
}

/// The number under which the container sees a chip: on the 950, its logical id.
fn visible_id(chip: PhysicalId, info: &NodeInfo) -> PhysicalId {
    info.devices
        .get(&chip)
        .and_then(BaseDevice::logical)
        .map_or(chip, |logical| PhysicalId(logical.0))
}

fn holding(grant: &Grant) -> Holding {
    let part = match &grant.part {
        Part::Whole => assignment::Part::Whole,
        Part::Hard { template, .. } => assignment::Part::Hard(template.to_string()),
        Part::Soft { percent, memory_mib, policy, .. } => assignment::Part::Soft(Quota {
            percent: *percent as u8,
            memory_mib: *memory_mib,
            policy: read::soft_policy(*policy),
        }),
    };
    Holding { chip: grant.chip, part }
}
