//! Every dialect's request and record, as the engine's one type.

use sirdar_api::{
    assignment::{self, Holding, Malformed},
    core::Pod,
    group::{Steering, steering},
    vnpu::{self, Level, Request, SoftPolicy, fuyao},
};
use sirdar_npu::{CpuLevel, Family};
use sirdar_placement::{Amount, ChipRequest, Grant, Packing, Part, SharePolicy, Slicing};

pub fn requests(request: &Request, steering: Steering) -> Result<Vec<ChipRequest>, String> {
    let one = match request {
        Request::None => return Ok(Vec::new()),
        Request::Fuyao(request) => {
            return Ok(request
                .wants
                .iter()
                .map(|want| of_container(request, want, steering))
                .collect());
        }
        Request::Hami(resource) => {
            return Err(format!(
                "{resource} is HAMi's dialect, which is not supported; ask with {} or {}",
                fuyao::NUMBER,
                vnpu::NPU_CORE
            ));
        }
        Request::Whole { kind, chips } => {
            ChipRequest::new(kind.resource(), Slicing::None, Amount::Whole(*chips))
        }
        Request::Share { kind, quota } => {
            let (percent, memory_mib) = (quota.percent.into(), Some(quota.memory_mib));
            let amount = Amount::Share { percent, memory_mib, policy: share_policy(quota.policy) };
            ChipRequest::new(kind.resource(), Slicing::Soft, amount)
        }
        Request::Cores { cores, level, dvpp } => {
            let families = match steering.get(steering::RING_CONTROLLER) {
                Some(steering::FOR_310P) => vec![Family::Ascend310P],
                Some(steering::FOR_910B) => vec![Family::Ascend910B, Family::A3],
                _ => Vec::new(),
            };
            let amount = Amount::Cores { cores: *cores, level: cpu_level(*level), dvpp: *dvpp };
            ChipRequest { families, ..ChipRequest::new(vnpu::NPU_CORE, Slicing::Hard, amount) }
        }
    };
    Ok(vec![one])
}

/// What a bound pod holds.
pub fn grants(pod: &Pod) -> Result<Vec<Grant>, Malformed> {
    // Only openFuyao records slots, and in the order of the holdings.
    let recorded =
        pod.metadata.annotations.get(fuyao::ASSIGNED).map(fuyao::Grant::parse_all).transpose()?;
    let slots = recorded
        .into_iter()
        .flatten()
        .flatten()
        .map(|grant| grant.slot)
        .chain(std::iter::repeat(0));
    let grant = |(Holding { chip, part }, slot)| {
        let part = match part {
            assignment::Part::Whole => Part::Whole,
            assignment::Part::Hard(template) => Part::Hard { template: template.into(), slot },
            assignment::Part::Soft(quota) => Part::Soft {
                percent: quota.percent.into(),
                memory_mib: quota.memory_mib,
                policy: share_policy(quota.policy),
                slot,
            },
        };
        Grant { chip, part }
    };
    Ok(assignment::holdings(pod)?.into_iter().zip(slots).map(grant).collect())
}

pub fn slicing(mode: fuyao::Mode) -> Slicing {
    match mode {
        fuyao::Mode::Soft => Slicing::Soft,
        fuyao::Mode::Hard => Slicing::Hard,
    }
}

pub fn soft_policy(policy: SharePolicy) -> SoftPolicy {
    match policy {
        SharePolicy::FixedShare => SoftPolicy::FixedShare,
        SharePolicy::Elastic => SoftPolicy::Elastic,
        SharePolicy::BestEffort => SoftPolicy::BestEffort,
    }
}

fn of_container(request: &fuyao::Request, want: &fuyao::Want, steering: Steering) -> ChipRequest {
    let percent = want.percent.into();
    let amount = match request.mode {
        _ if want.chips > 1 => Amount::Whole(want.chips.into()),
        fuyao::Mode::Hard => Amount::Percent { percent, level: cpu_level(request.level) },
        fuyao::Mode::Soft => Amount::Share {
            percent,
            memory_mib: want.memory_mib,
            policy: share_policy(request.policy),
        },
    };
    // A pod that states no order gets the one that wastes least.
    let packing = |key, order| match order {
        fuyao::Order::Spread => Packing::Spread,
        fuyao::Order::Binpack if steering.pod.annotations.contains_key(key) => Packing::Binpack,
        fuyao::Order::Binpack => Packing::default(),
    };
    let chip_name = request
        .chip_type
        .as_deref()
        .map(|name| name.strip_prefix(fuyao::TYPE_PREFIX).unwrap_or(name));
    ChipRequest {
        chip_name: chip_name.map(Into::into),
        die: request.die.as_deref().map(Into::into),
        node_order: packing(fuyao::NODE_ORDER, request.node_order),
        chip_order: packing(fuyao::CHIP_ORDER, request.chip_order),
        metered_as: Some(fuyao::CORES.into()),
        ..ChipRequest::new(fuyao::NUMBER, slicing(request.mode), amount)
    }
}

fn cpu_level(level: Level) -> CpuLevel {
    match level {
        Level::Low => CpuLevel::Low,
        Level::High => CpuLevel::High,
    }
}

fn share_policy(policy: SoftPolicy) -> SharePolicy {
    match policy {
        SoftPolicy::FixedShare => SharePolicy::FixedShare,
        SoftPolicy::Elastic => SharePolicy::Elastic,
        SoftPolicy::BestEffort => SharePolicy::BestEffort,
    }
}
