//! openFuyao's dialect: requests in percent, chips registered in a node annotation, grants by container.

use std::fmt::Write;

use sirdar_npu::PhysicalId;

use super::{Level, Quota, SoftPolicy};
use crate::{
    assignment::{Holding, Malformed, Part},
    core::{Container, Meta, Pod, Resources},
};

/// Limit: slices, or whole chips if above 1. Nodes advertise one for each slot of each chip.
pub const NUMBER: &str = "huawei.com/vnpu-number";
/// Limit: percent of a chip.
pub const CORES: &str = "huawei.com/vnpu-cores";
/// Limit: GiB, in soft mode.
pub const MEMORY: &str = "huawei.com/vnpu-memory.1Gi";

pub const MODE: &str = "huawei.com/vnpu-mode";
pub const LEVEL: &str = "huawei.com/vnpu-hard-aicpu-level";
pub const SOFT_POLICY: &str = "huawei.com/vnpu-soft-scheduler-policy";
pub const NODE_ORDER: &str = "huawei.com/vnpu-pod-node-scheduler-policy";
pub const CHIP_ORDER: &str = "huawei.com/vnpu-pod-device-scheduler-policy";
pub const USE_DIE: &str = "huawei.com/vnpu-use-npu-dieID";
pub const USE_TYPE: &str = "huawei.com/vnpu-use-npu-type";

/// Node annotation: its chips, as [`Registered`] records.
pub const REGISTER: &str = "huawei.com/node-vnpu-register";
/// What a registered type has before the driver's name for the chip.
pub const TYPE_PREFIX: &str = "NPU-ASCEND-";
/// The slices that a chip takes unless it is registered otherwise.
pub const DEFAULT_SLOTS: u16 = 20;

pub const NODE: &str = "huawei.com/vnpu-node";
/// Unix nanoseconds.
pub const BIND_TIME: &str = "huawei.com/bind-time";
/// The scheduler writes [`ALLOCATING`], and the agent [`SUCCESS`] or [`FAILED`].
pub const BIND_PHASE: &str = "huawei.com/bind-phase";
pub const ALLOCATING: &str = "allocating";
pub const SUCCESS: &str = "success";
pub const FAILED: &str = "failed";
/// The lasting record of a pod's [`Grant`]s.
pub const ASSIGNED: &str = "huawei.com/vnpu-ids-new";
/// The same value, for the agent to consume.
pub const TO_ALLOCATE: &str = "huawei.com/vnpu-devices-to-allocate";
/// The template that stands for a whole chip.
pub const FULL: &str = "full";

words! {
    /// Whether slices are quotas or are cut by the driver. A pod's mode must be its node's.
    Mode { Soft = "soft", Hard = "hard" }
}

words! {
    /// Whether the fullest or the emptiest is preferred.
    Order { Binpack = "binpack", Spread = "spread" }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Request {
    pub mode: Mode,
    pub level: Level,
    pub policy: SoftPolicy,
    pub node_order: Order,
    pub chip_order: Order,
    pub die: Option<String>,
    /// Such as `NPU-ASCEND-310P3`.
    pub chip_type: Option<String>,
    /// One for each container that asks, in order.
    pub wants: Vec<Want>,
}

/// The request of one container.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Want {
    pub container: String,
    /// More than one means whole chips.
    pub chips: u16,
    pub percent: u8,
    /// `None` is all of the chip's.
    pub memory_mib: Option<u32>,
}

/// One chip in the [`REGISTER`] annotation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Registered {
    pub chip: PhysicalId,
    pub die: String,
    pub slots: u16,
    pub memory_mib: u32,
    /// Such as `NPU-ASCEND-310P3`.
    pub chip_type: String,
    pub healthy: bool,
    pub numa_node: i32,
    pub mode: Mode,
    pub cores: u16,
}

/// One chip, or slice of it, given to a container.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grant {
    pub chip: PhysicalId,
    pub die: String,
    /// This and `percent` are 0 in hard mode.
    pub memory_mib: u32,
    pub percent: u8,
    /// Unique among the slices of a chip.
    pub slot: u16,
    /// Empty in soft mode.
    pub template: String,
}

impl Request {
    pub(super) fn of(pod: &Pod) -> Result<Self, Malformed> {
        let get = |key| pod.metadata.annotations.get(key).filter(|value| !value.is_empty());
        let (mode, policy) = (Mode::read(MODE, get(MODE))?, soft_policy(&pod.metadata)?);
        let mut early =
            pod.spec.init_containers.iter().map(|init| init.resources.effective().amount(NUMBER));
        if let Some(number) = early.find(|number| *number > 0) {
            return Err(Malformed::new(NUMBER, number, "absent from init containers"));
        }
        let wants = pod
            .spec
            .containers
            .iter()
            .filter_map(|container| Want::of(container, mode, policy).transpose());
        Ok(Self {
            mode,
            level: Level::read(LEVEL, get(LEVEL)).unwrap_or_default(),
            policy,
            node_order: Order::read(NODE_ORDER, get(NODE_ORDER))?,
            chip_order: Order::read(CHIP_ORDER, get(CHIP_ORDER))?,
            die: get(USE_DIE).map(str::to_owned),
            chip_type: get(USE_TYPE).map(str::to_owned),
            wants: wants.collect::<Result<_, _>>()?,
        })
    }
}

impl Want {
    fn of(
        container: &Container,
        mode: Mode,
        policy: SoftPolicy,
    ) -> Result<Option<Self>, Malformed> {
        let limits = container.resources.effective();
        let (chips, percent) = (limits.amount(NUMBER), limits.get(CORES).unwrap_or(100));
        if chips <= 0 {
            return refuse_strays(&limits).map(|()| None);
        }
        let least = i64::from(mode == Mode::Hard || policy != SoftPolicy::BestEffort);
        if !(least..=100).contains(&percent) {
            return Err(Malformed::new(
                CORES,
                percent,
                "from 1 to 100, or 0 under the soft policy best-effort",
            ));
        }
        if chips > 1 && (1..100).contains(&percent) {
            return Err(Malformed::new(
                CORES,
                percent,
                format_args!("100 or absent when {NUMBER} is above 1"),
            ));
        }
        let memory = limits.get(MEMORY).filter(|_| mode == Mode::Soft);
        if let Some(gib @ ..=0) = memory {
            return Err(Malformed::new(
                MEMORY,
                gib,
                "above 0, or absent for all of the chip's memory",
            ));
        }
        if mode == Mode::Soft && container.security_context.privileged {
            return Err(Malformed::new(
                "securityContext.privileged",
                true,
                "false in a container with a soft slice",
            ));
        }
        Ok(Some(Self {
            container: container.name.clone(),
            chips: u16::try_from(chips).unwrap_or(u16::MAX),
            percent: percent as u8,
            memory_mib: memory
                .map(|gib| u32::try_from(gib.saturating_mul(1024)).unwrap_or(u32::MAX)),
        }))
    }
}

/// Refuses cores or memory that come without a number.
pub(super) fn refuse_strays(limits: &Resources) -> Result<(), Malformed> {
    match [CORES, MEMORY].into_iter().find(|name| limits.amount(name) > 0) {
        Some(stray) => {
            Err(Malformed::new(NUMBER, 0, format_args!("at least 1 where {stray} is set")))
        }
        None => Ok(()),
    }
}

pub fn soft_policy(pod: &Meta) -> Result<SoftPolicy, Malformed> {
    SoftPolicy::read(SOFT_POLICY, pod.annotations.get(SOFT_POLICY))
}

impl Registered {
    /// Each record by itself, so that a malformed one costs only its chip.
    pub fn parse_all(text: &str) -> impl Iterator<Item = Result<Self, Malformed>> {
        let expected = "records of id,die,slots,MiB,type,healthy,NUMA node,mode,cores";
        records(text).map(move |record| {
            Self::parse(record).ok_or_else(|| Malformed::new(REGISTER, record, expected))
        })
    }

    pub fn format_all(chips: &[Self]) -> String {
        let mut text = String::new();
        for Self { chip, die, slots, memory_mib, chip_type, healthy, numa_node, mode, cores } in
            chips
        {
            let mode = mode.as_str();
            let _ = write!(
                text,
                "{chip},{die},{slots},{memory_mib},{chip_type},{healthy},{numa_node},{mode},{cores}:"
            );
        }
        text
    }

    /// The driver's name for the chip, such as `310P3`.
    pub fn chip_name(&self) -> &str {
        self.chip_type.strip_prefix(TYPE_PREFIX).unwrap_or(&self.chip_type)
    }

    fn parse(record: &str) -> Option<Self> {
        let [chip, die, slots, memory, chip_type, healthy, numa_node, mode, cores] =
            fields(record)?;
        Some(Self {
            chip: chip.parse().ok()?,
            die: die.to_owned(),
            slots: slots.parse().ok()?,
            memory_mib: memory.parse().ok()?,
            chip_type: chip_type.to_owned(),
            healthy: healthy.parse().ok()?,
            numa_node: numa_node.parse().ok()?,
            mode: Mode::read(MODE, Some(mode)).ok()?,
            cores: cores.parse().ok()?,
        })
    }
}

impl Grant {
    /// The value of [`ASSIGNED`]: a list for each container that asks, in order.
    pub fn parse_all(text: &str) -> Result<Vec<Vec<Self>>, Malformed> {
        let containers = text.split(';').filter(|container| !container.is_empty());
        let grants = containers
            .map(|container| records(container).map(Self::parse).collect())
            .collect::<Option<_>>();
        grants.ok_or_else(|| {
            Malformed::new(ASSIGNED, text, "records of id,die,NPU,MiB,percent,slot,template")
        })
    }

    pub fn format_all(containers: &[Vec<Self>]) -> String {
        let one = |Self { chip, die, memory_mib, percent, slot, template }: &Self| {
            format!("{chip},{die},NPU,{memory_mib},{percent},{slot},{template}:")
        };
        containers
            .iter()
            .map(|grants| grants.iter().map(one).collect())
            .collect::<Vec<String>>()
            .join(";")
    }

    /// `policy` is the pod's [`soft_policy`].
    pub fn holding(&self, policy: SoftPolicy) -> Holding {
        let part = match self.template.as_str() {
            "" => Part::Soft(Quota { percent: self.percent, memory_mib: self.memory_mib, policy }),
            FULL => Part::Whole,
            template => Part::Hard(template.to_owned()),
        };
        Holding { chip: self.chip, part }
    }

    fn parse(record: &str) -> Option<Self> {
        let [chip, die, _, memory, percent, slot, template] = fields(record)?;
        Some(Self {
            chip: chip.parse().ok()?,
            die: die.to_owned(),
            memory_mib: memory.parse().ok()?,
            percent: percent.parse().ok()?,
            slot: slot.parse().ok()?,
            template: template.to_owned(),
        })
    }
}

fn records(text: &str) -> impl Iterator<Item = &str> {
    text.split(':').map(str::trim).filter(|record| !record.is_empty())
}

fn fields<const N: usize>(record: &str) -> Option<[&str; N]> {
    record.split(',').collect::<Vec<_>>().try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_malformed_record_costs_only_its_chip() {
        let good = "0,die-a,20,21527,NPU-ASCEND-310P3,true,0,hard,8:5,die-b,20,21527,NPU-ASCEND-310P3,false,-1,hard,8:";
        let text = format!("2,die-c,20:{good}");
        let (chips, errors): (Vec<_>, Vec<_>) =
            Registered::parse_all(&text).partition(Result::is_ok);
        assert_eq!(Registered::format_all(&chips.into_iter().flatten().collect::<Vec<_>>()), good);
        assert_eq!(errors.len(), 1);
    }

    #[test]
    fn grants_survive_reading_and_writing() {
        let text = "0,a,NPU,8192,50,0,:;1,b,NPU,0,0,0,full:2,c,NPU,0,0,0,full:";
        let grants = Grant::parse_all(text).unwrap();
        assert_eq!(grants.iter().map(Vec::len).collect::<Vec<_>>(), [1, 2]);
        assert_eq!(Grant::format_all(&grants), text);
    }
}
