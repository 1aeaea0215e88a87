//! Which chips a pod was given. The scheduler writes these annotations in the Binding, and they are the only record.

mod devices;

use std::collections::BTreeSet;

pub use devices::{Device, Devices, Level, NetElement, RankAddress};
use sirdar_npu::PhysicalId;

use crate::{
    core::{Meta, Pod},
    report::{ChipKind, chip_ids},
    vnpu::{self, Quota},
};

/// Unix nanoseconds, strictly rising on each node. MindCluster's agent serves the oldest pod first.
pub const PREDICATE_TIME: &str = "predicate-time";
/// The value of [`PREDICATE_TIME`] once the agent has served the pod.
pub const CLAIMED: &str = "18446744073709551615";
/// `true` if the job has several pods with chips, else `false`.
pub const DISTRIBUTED_JOB: &str = "distributed-job";
/// The pod's rank in its job, from 0.
pub const RANK: &str = "hccl/rankIndex";
/// The number of the pod's block, in a super-pod job.
pub const SUPER_POD_RANK: &str = "super-pod-rank";
/// The physical super-pod of the pod's node, in a super-pod job.
pub const SUPER_POD_ID: &str = "super-pod-id";
/// The chips by physical id, or the slice that the agent cut.
pub const REAL_CHIPS: &str = "huawei.com/AscendReal";
/// The ids under which the kubelet counts the pod's chips.
pub const KUBELET_CHIPS: &str = "huawei.com/kltDev";

/// A chip, or part of one, that a pod was given.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holding {
    pub chip: PhysicalId,
    pub part: Part,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Part {
    Whole,
    /// A slice that the driver cuts from the template of this name.
    Hard(String),
    Soft(Quota),
}

/// A label, an annotation or a limit that cannot be understood.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{key} is {value:?}, but must be {expected}")]
pub struct Malformed {
    pub key: String,
    pub value: String,
    pub expected: String,
}

impl Malformed {
    pub fn new(key: &str, value: impl ToString, expected: impl ToString) -> Self {
        Self { key: key.to_owned(), value: value.to_string(), expected: expected.to_string() }
    }
}

/// What the pod's annotations give it, in any dialect. It holds that from its binding until it has finished or is gone.
///
/// Empty for a slice that was cut beforehand, and for chips that the kubelet chose and no agent has recorded yet.
pub fn holdings(pod: &Pod) -> Result<Vec<Holding>, Malformed> {
    let annotations = &pod.metadata.annotations;
    if let Some(text) = annotations.get(vnpu::fuyao::ASSIGNED) {
        let policy = vnpu::fuyao::soft_policy(&pod.metadata)?;
        let grants = vnpu::fuyao::Grant::parse_all(text)?;
        return Ok(grants.iter().flatten().map(|grant| grant.holding(policy)).collect());
    }
    if let Some(text) = annotations.get(vnpu::NPU_CORE) {
        return vnpu::parse_cut(text);
    }
    if pod
        .spec
        .all_containers()
        .flat_map(|it| it.resources.limits.iter())
        .any(|(name, _)| vnpu::parse_static_resource(name).is_some())
    {
        return Ok(Vec::new());
    }
    let mut keys = std::iter::once(REAL_CHIPS).chain(ChipKind::ALL.map(ChipKind::resource));
    let Some((key, text)) = keys.find_map(|key| Some((key, annotations.get(key)?))) else {
        return Ok(Vec::new());
    };
    let chips: BTreeSet<_> = chip_ids(text)
        .map_err(|_| Malformed::new(key, text, "a list such as Ascend910-0,Ascend910-1"))?;
    let part = Quota::read(|key| annotations.get(key))?.map_or(Part::Whole, Part::Soft);
    Ok(chips.into_iter().map(|chip| Holding { chip, part: part.clone() }).collect())
}

/// The pod's rank, if it has a valid one.
pub fn rank(pod: &Meta) -> Option<u32> {
    pod.annotations.get(RANK)?.parse().ok()
}

/// The value of the annotation that is named like the resource, such as `Ascend910-2,Ascend910-10`, in the order given.
///
/// On the 950 that annotation lists logical ids, and only [`REAL_CHIPS`] physical ones.
pub fn chip_list(kind: ChipKind, chips: impl IntoIterator<Item = PhysicalId>) -> String {
    chips.into_iter().map(|chip| kind.name(chip)).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::vnpu::SoftPolicy;

    fn held(annotations: &[(&str, &str)]) -> Result<Vec<(u16, Part)>, Malformed> {
        let metadata =
            Meta { annotations: annotations.iter().copied().collect(), ..Meta::default() };
        let holdings = holdings(&Pod { metadata, ..Pod::default() })?;
        Ok(holdings.into_iter().map(|held| (held.chip.0, held.part)).collect())
    }

    #[test]
    fn every_dialect_reads_as_holdings() {
        let hard = |name: &str| Part::Hard(name.to_owned());
        let soft = |policy| Part::Soft(Quota { percent: 50, memory_mib: 8192, policy });
        let shared = [
            ("huawei.com/Ascend910", "Ascend910-2"),
            (Quota::PERCENT, "50"),
            (Quota::MEMORY, "8192"),
            (Quota::POLICY, "elastic"),
        ];
        for (annotations, want) in [
            (&[][..], vec![]),
            (
                &[("huawei.com/Ascend910", "Ascend910-10,Ascend910-2")],
                vec![(2, Part::Whole), (10, Part::Whole)],
            ),
            (&[("huawei.com/npu", "npu-0"), (REAL_CHIPS, "npu-8")], vec![(8, Part::Whole)]),
            (&[(REAL_CHIPS, "Ascend310P-1")], vec![(1, Part::Whole)]),
            (
                &[(vnpu::NPU_CORE, "3-vir02_1c"), (REAL_CHIPS, "Ascend310P-2c.1cpu-100-3_1")],
                vec![(3, hard("vir02_1c"))],
            ),
            (&[(vnpu::NPU_CORE, "0,1")], vec![(0, Part::Whole), (1, Part::Whole)]),
            (&shared, vec![(2, soft(SoftPolicy::Elastic))]),
            (
                &[(vnpu::fuyao::ASSIGNED, "0,d,NPU,8192,50,0,:")],
                vec![(0, soft(SoftPolicy::FixedShare))],
            ),
            (
                &[(vnpu::fuyao::ASSIGNED, "0,d,NPU,0,0,1,vir01:;4,e,NPU,0,0,0,full:")],
                vec![(0, hard("vir01")), (4, Part::Whole)],
            ),
        ] {
            assert_eq!(held(annotations), Ok(want), "{annotations:?}");
        }
    }

    #[test]
    fn a_damaged_list_is_an_error_that_names_its_annotation() {
        let error = held(&[(REAL_CHIPS, "Ascend910-0,Ascend910-x")]).unwrap_err();
        assert_eq!(error.key, REAL_CHIPS);
        assert!(error.to_string().contains("Ascend910-0,Ascend910-1"), "{error}");
    }
}
