//! How pods ask for chips and slices of chips, in the dialects of MindCluster and openFuyao.

/// Declares an enum whose variants are words on the wire. The first is the default.
macro_rules! words {
    ($(#[$doc:meta])* $name:ident { $first:ident = $first_word:literal $(, $variant:ident = $word:literal)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum $name {
            #[default]
            $first,
            $($variant),*
        }

        impl $name {
            pub const fn as_str(self) -> &'static str {
                match self {
                    Self::$first => $first_word,
                    $(Self::$variant => $word),*
                }
            }

            /// Reads the value of `key`. An absent or empty one is the default.
            pub fn read(key: &str, value: Option<&str>) -> Result<Self, $crate::assignment::Malformed> {
                match value.unwrap_or_default() {
                    "" | $first_word => Ok(Self::$first),
                    $($word => Ok(Self::$variant),)*
                    other => Err($crate::assignment::Malformed::new(key, other, concat!("one of ", $first_word $(, ", ", $word)*))),
                }
            }
        }
    };
}

pub mod fuyao;
pub mod templates;

use sirdar_npu::Dvpp;

use crate::{
    assignment::{Holding, Malformed, Part},
    core::{Meta, Pod, Resources},
    group::{Steering, steering},
    report::ChipKind,
};

/// MindCluster's resource for slices cut on demand, counted in AI cores; and the annotation that says which to cut.
pub const NPU_CORE: &str = "huawei.com/npu-core";
/// Pod label: the [`Level`] of an [`NPU_CORE`] request.
pub const LEVEL: &str = "vnpu-level";
/// Pod label: `yes` for all of the chip's media hardware, `no` for none, `null` for a share.
pub const DVPP: &str = "vnpu-dvpp";
/// Node label: `true` if its chips are shared by [`Quota`], with 100 units of the chip resource for each.
pub const SOFT_SHARE_NODE: &str = "huawei.com/scheduler.chip1softsharedev.enable";
/// Pod annotation: what was granted, where that differs from what was asked.
pub const NOTE: &str = "sirdar/vnpu-note";

words! {
    /// Whether a hard slice should have few or many AI CPUs for its cores.
    Level { Low = "low", High = "high" }
}

words! {
    /// How the library in the container enforces a soft slice. All pods on a chip must agree.
    SoftPolicy { FixedShare = "fixed-share", Elastic = "elastic", BestEffort = "best-effort" }
}

/// A soft slice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Quota {
    pub percent: u8,
    pub memory_mib: u32,
    pub policy: SoftPolicy,
}

/// What a pod asks of a node's chips.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Request {
    /// Nothing that the scheduler has to choose. Slices that were cut beforehand are ordinary resources.
    None,
    Whole {
        kind: ChipKind,
        chips: u32,
    },
    /// MindCluster's slice cut on demand, or whole chips if `cores` is a multiple of a chip's.
    Cores {
        cores: u32,
        level: Level,
        dvpp: Dvpp,
    },
    /// MindCluster's soft slice.
    Share {
        kind: ChipKind,
        quota: Quota,
    },
    Fuyao(fuyao::Request),
    /// HAMi's dialect, recognised by this resource.
    Hami(String),
}

impl Request {
    /// `group` is the metadata of the pod's PodGroup. A bound pod can be read without it.
    pub fn of(pod: &Pod, group: Option<&Meta>) -> Result<Self, Malformed> {
        Self::read(pod, &pod.spec.requests(), group)
    }

    /// As [`Self::of`], for a caller that has the pod's requests at hand.
    pub fn read(pod: &Pod, requests: &Resources, group: Option<&Meta>) -> Result<Self, Malformed> {
        if let Some((name, _)) = requests.iter().find(|(name, _)| is_hami(name)) {
            return Ok(Self::Hami(name.to_owned()));
        }
        let mut kinds = requests.iter().filter(|&(name, amount)| amount > 0 && counts_chips(name));
        let Some((name, amount)) = kinds.next() else {
            return fuyao::refuse_strays(requests).map(|()| Self::None);
        };
        if let Some((other, amount)) = kinds.next() {
            return Err(Malformed::new(
                other,
                amount,
                format_args!("absent from a pod that asks for {name}"),
            ));
        }
        let steering = Steering { group, pod: &pod.metadata };
        let amount = u32::try_from(amount).unwrap_or(u32::MAX);
        match ChipKind::from_resource(name) {
            Some(kind) => Self::of_chips(kind, amount, steering),
            None if name == NPU_CORE => {
                let dvpp = match steering.get(DVPP) {
                    None | Some("null" | "") => Dvpp::Share,
                    Some("yes") => Dvpp::All,
                    Some("no") => Dvpp::None,
                    Some(other) => return Err(Malformed::new(DVPP, other, "one of null, yes, no")),
                };
                Ok(Self::Cores {
                    cores: amount,
                    level: Level::read(LEVEL, steering.get(LEVEL))?,
                    dvpp,
                })
            }
            None => fuyao::Request::of(pod).map(Self::Fuyao),
        }
    }

    fn of_chips(kind: ChipKind, amount: u32, steering: Steering) -> Result<Self, Malformed> {
        match Quota::read(|key| steering.get(key))? {
            Some(quota) if u32::from(quota.percent) == amount => Ok(Self::Share { kind, quota }),
            Some(quota) => Err(Malformed::new(
                kind.resource(),
                amount,
                format_args!("{}, as {} is", quota.percent, Quota::PERCENT),
            )),
            None if steering.get(steering::POLICY) == Some(steering::SOFT_SHARE_POLICY) => {
                Err(Malformed::new(Quota::PERCENT, "", "from 1 to 100 in a job that shares chips"))
            }
            None => Ok(Self::Whole { kind, chips: amount }),
        }
    }
}

impl Quota {
    /// This key and the next two are labels of a MindCluster job, and annotations of its bound pods.
    pub const PERCENT: &str = "huawei.com/scheduler.softShareDev.aicoreQuota";
    pub const MEMORY: &str = "huawei.com/scheduler.softShareDev.hbmQuota";
    pub const POLICY: &str = "huawei.com/scheduler.softShareDev.policy";

    /// Reads the three keys; `None` without [`Self::PERCENT`].
    pub fn read<'a>(get: impl Fn(&str) -> Option<&'a str>) -> Result<Option<Self>, Malformed> {
        let Some(percent) = get(Self::PERCENT) else { return Ok(None) };
        let memory = get(Self::MEMORY).unwrap_or_default();
        Ok(Some(Self {
            percent: (percent.parse().ok().filter(|percent| (1..=100).contains(percent)))
                .ok_or_else(|| Malformed::new(Self::PERCENT, percent, "from 1 to 100"))?,
            memory_mib: (memory.parse().ok().filter(|mib| *mib > 0))
                .ok_or_else(|| Malformed::new(Self::MEMORY, memory, "a number of MiB above 0"))?,
            policy: SoftPolicy::read(Self::POLICY, get(Self::POLICY))?,
        }))
    }

    pub fn annotations(self) -> [(&'static str, String); 3] {
        [
            (Self::PERCENT, self.percent.to_string()),
            (Self::MEMORY, self.memory_mib.to_string()),
            (Self::POLICY, self.policy.as_str().to_owned()),
        ]
    }
}

impl SoftPolicy {
    /// The number by which the enforcing library's file names it.
    pub const fn code(self) -> u8 {
        self as u8 + 1
    }
}

/// The resource of slices that were cut beforehand, such as `huawei.com/Ascend310P-2c.1cpu`.
pub fn static_resource(chips: ChipKind, static_type: &str) -> String {
    format!("{}-{static_type}", chips.resource())
}

/// The inverse of [`static_resource`].
pub fn parse_static_resource(name: &str) -> Option<(ChipKind, &str)> {
    let (chips, static_type) = name.split_once('-')?;
    static_type
        .starts_with(|first: char| first.is_ascii_digit())
        .then_some((ChipKind::from_resource(chips)?, static_type))
}

/// The value of the [`NPU_CORE`] annotation: `0-vir02` for a slice, `0,1` for whole chips.
pub fn format_cut(holdings: &[Holding]) -> String {
    let one = |held: &Holding| match &held.part {
        Part::Hard(template) => format!("{}-{template}", held.chip),
        Part::Whole | Part::Soft(_) => held.chip.to_string(),
    };
    holdings.iter().map(one).collect::<Vec<_>>().join(",")
}

/// The inverse of [`format_cut`].
pub fn parse_cut(text: &str) -> Result<Vec<Holding>, Malformed> {
    let one = |item: &str| {
        let (chip, part) = item
            .split_once('-')
            .map_or((item, Part::Whole), |(chip, name)| (chip, Part::Hard(name.to_owned())));
        Some(Holding { chip: chip.parse().ok()?, part })
    };
    let holdings = text.split(',').map(one).collect::<Option<_>>();
    holdings.ok_or_else(|| {
        Malformed::new(NPU_CORE, text, "a slice such as 0-vir02, or chips such as 0,1")
    })
}

/// Whether a pod with these requests is given chips, or slices that the scheduler chooses.
pub fn asks_for_chips(requests: &Resources) -> bool {
    requests.iter().any(|(name, amount)| amount > 0 && counts_chips(name))
}

fn counts_chips(resource: &str) -> bool {
    ChipKind::from_resource(resource).is_some() || resource == NPU_CORE || resource == fuyao::NUMBER
}

fn is_hami(resource: &str) -> bool {
    let Some(word) = resource.strip_prefix("huawei.com/Ascend") else { return false };
    word.ends_with("-memory")
        || word.ends_with("-core")
        || ["910A", "910B", "910C"].iter().any(|it| word.starts_with(it))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn request(keys: Value, limits: Value) -> Result<Request, String> {
        let pod = json!({"metadata": {"annotations": keys}, "spec": {"containers": [{"resources": {"limits": limits}}]}});
        Request::of(&serde_json::from_str(&pod.to_string()).unwrap(), None)
            .map_err(|error| error.to_string())
    }

    #[test]
    fn each_dialect_is_told_by_its_resource() {
        let kind = ChipKind::Ascend910;
        let quota = Quota { percent: 50, memory_mib: 2048, policy: SoftPolicy::FixedShare };
        for (keys, limits, want) in [
            (json!({}), json!({"cpu": 1, "huawei.com/Ascend910": 0}), Request::None),
            (json!({}), json!({"huawei.com/Ascend310P-2c": 1}), Request::None),
            (json!({}), json!({"huawei.com/Ascend910": 4}), Request::Whole { kind, chips: 4 }),
            (
                json!({LEVEL: "high", DVPP: "no"}),
                json!({NPU_CORE: 4}),
                Request::Cores { cores: 4, level: Level::High, dvpp: Dvpp::None },
            ),
            (
                json!({Quota::PERCENT: "50", Quota::MEMORY: "2048"}),
                json!({"huawei.com/Ascend910": 50}),
                Request::Share { kind, quota },
            ),
            (
                json!({}),
                json!({"huawei.com/Ascend310P": 1, "huawei.com/Ascend310P-memory": 3072}),
                Request::Hami("huawei.com/Ascend310P-memory".to_owned()),
            ),
        ] {
            assert_eq!(request(keys, limits.clone()), Ok(want), "{limits}");
        }
    }

    #[test]
    fn an_impossible_request_is_told_the_valid_choices() {
        for (keys, limits, want) in [
            (json!({}), json!({fuyao::NUMBER: 1, fuyao::CORES: 120}), "from 1 to 100"),
            (json!({}), json!({fuyao::NUMBER: 1, fuyao::CORES: 0}), "best-effort"),
            (json!({}), json!({fuyao::NUMBER: 2, fuyao::CORES: 50}), "100 or absent"),
            (json!({}), json!({fuyao::NUMBER: 1, fuyao::MEMORY: 0}), "above 0"),
            (json!({}), json!({fuyao::CORES: 50}), "vnpu-number"),
            (
                json!({fuyao::SOFT_POLICY: "fair"}),
                json!({fuyao::NUMBER: 1}),
                "one of fixed-share, elastic, best-effort",
            ),
            (
                json!({}),
                json!({NPU_CORE: 1, "huawei.com/Ascend910": 1}),
                "absent from a pod that asks",
            ),
            (
                json!({Quota::PERCENT: "50", Quota::MEMORY: "1"}),
                json!({"huawei.com/Ascend910": 1}),
                "must be 50",
            ),
            (json!({Quota::PERCENT: "120"}), json!({"huawei.com/Ascend910": 120}), "from 1 to 100"),
        ] {
            let error = request(keys, limits).unwrap_err();
            assert!(error.contains(want), "{error}");
        }
    }
}
