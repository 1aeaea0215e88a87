//! The file that a replay reads.

use foldhash::HashSet;
use serde::Deserialize;
use sirdar_npu::{PhysicalId, Product, UnknownProduct};

use crate::{
    Amount, CPU, Chip, ChipRequest, GroupSpec, Key, MEMORY, Name, NodeChips, NodeSpec, Obstacle,
    PODS, Packing, PodSpec, Resources, SharePolicy, Slicing, Time,
};

/// All products share one resource, so that a job may run on any node whose layout suits it.
const CHIPS: &str = "Ascend";
const MOST_PODS: u32 = 100_000;
/// Some 31,000 years.
const MOST_SECONDS: f64 = 1e12;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct Workload {
    pub nodes: Vec<Node>,
    pub jobs: Vec<Job>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Node {
    pub name: String,
    pub product: String,
    /// As many as its product has, if absent.
    pub chips: Option<u16>,
    /// No limit, if absent.
    pub cpu_milli: Option<u32>,
    /// No limit, if absent.
    pub memory_mib: Option<u32>,
}

/// A gang of like pods. Requests are for each pod.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Job {
    pub name: String,
    pub arrival_s: f64,
    /// It never ends, if absent.
    pub duration_s: Option<f64>,
    /// It waits for ever, if absent. With 0 it is placed on arrival or dropped.
    pub patience_s: Option<f64>,
    pub priority: i32,
    pub pods: u32,
    pub chips: u32,
    /// A soft slice of one chip, in place of whole chips.
    pub share_percent: Option<u32>,
    pub cpu_milli: u32,
    pub memory_mib: u32,
}

/// Why a workload cannot be replayed.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum WorkloadError {
    #[error("node {0:?}: {1}")]
    Product(String, UnknownProduct),
    #[error("node {node:?} has {chips} chips, and a {} has at most {}", .product.name, .product.chips)]
    TooManyChips { node: String, chips: u16, product: &'static Product },
    #[error("two {0}s are named {1:?}: give each its own name")]
    Duplicate(&'static str, String),
    #[error("{0} number {1} has no name: give it one")]
    Nameless(&'static str, usize),
    #[error("job {0:?}: {1} must be from 0 to {MOST_SECONDS:e} seconds")]
    Time(String, &'static str),
    #[error("job {0:?}: pods must be from 1 to {MOST_PODS}")]
    Pods(String),
}

impl Default for Job {
    fn default() -> Self {
        Self {
            name: String::new(),
            arrival_s: 0.0,
            duration_s: None,
            patience_s: None,
            priority: 0,
            pods: 1,
            chips: 1,
            share_percent: None,
            cpu_milli: 0,
            memory_mib: 0,
        }
    }
}

impl Workload {
    pub(super) fn check(&self) -> Result<(), WorkloadError> {
        check_names("node", self.nodes.iter().map(|node| &node.name))?;
        check_names("job", self.jobs.iter().map(|job| &job.name))?;
        for job in &self.jobs {
            for (field, seconds) in [
                ("arrival_s", Some(job.arrival_s)),
                ("duration_s", job.duration_s),
                ("patience_s", job.patience_s),
            ] {
                if seconds.is_some_and(|seconds| !(0.0..=MOST_SECONDS).contains(&seconds)) {
                    return Err(WorkloadError::Time(job.name.clone(), field));
                }
            }
            if !(1..=MOST_PODS).contains(&job.pods) {
                return Err(WorkloadError::Pods(job.name.clone()));
            }
        }
        Ok(())
    }
}

fn check_names<'a>(
    kind: &'static str,
    names: impl Iterator<Item = &'a String>,
) -> Result<(), WorkloadError> {
    let mut seen = HashSet::default();
    for (at, name) in names.enumerate() {
        if name.is_empty() {
            return Err(WorkloadError::Nameless(kind, at + 1));
        } else if !seen.insert(name) {
            return Err(WorkloadError::Duplicate(kind, name.clone()));
        }
    }
    Ok(())
}

impl Node {
    /// The node as the engine is told of it. Its chips can be had whole or shared.
    pub fn spec(&self) -> Result<NodeSpec, WorkloadError> {
        let product: &Product = self
            .product
            .parse()
            .map_err(|error| WorkloadError::Product(self.name.clone(), error))?;
        let chips = self.chips.unwrap_or(product.chips);
        if chips > product.chips {
            return Err(WorkloadError::TooManyChips { node: self.name.clone(), chips, product });
        }
        let mut allocatable =
            resources(self.cpu_milli.unwrap_or(u32::MAX), self.memory_mib.unwrap_or(u32::MAX));
        allocatable.push((PODS.into(), u32::MAX.into()));
        let chips = NodeChips {
            resource: CHIPS.into(),
            slicing: Slicing::Soft,
            family: product.family,
            chip_name: product.chip_name.into(),
            layout: product.layout,
            model: None,
            chips: (0..chips).map(|id| Chip::new(PhysicalId(id), product.memory_mib)).collect(),
        };
        Ok(NodeSpec {
            name: self.name.as_str().into(),
            allocatable,
            chips: Some(chips),
            ..NodeSpec::default()
        })
    }
}

impl Job {
    /// The hundredths of a chip that all its pods want together.
    pub fn percent(&self) -> u64 {
        u64::from(self.pods) * u64::from(self.chips) * u64::from(self.share_percent.unwrap_or(100))
    }

    /// The job's group as the engine is told of it.
    pub fn group(&self, key: Key) -> GroupSpec {
        let (priority, lasting) = (Some(self.priority), self.duration_s.is_none());
        GroupSpec {
            key,
            priority,
            lasting,
            created: self.arrival(),
            min_member: self.pods,
            ..GroupSpec::default()
        }
    }

    /// One of the job's pods as the engine is told of it.
    pub fn pod(&self, group: &Key, ordinal: u32, packing: Packing) -> PodSpec {
        let share = self.share_percent.filter(|&percent| percent != 100);
        let amount = match share {
            Some(percent) => {
                Amount::Share { percent, memory_mib: Some(0), policy: SharePolicy::FixedShare }
            }
            None => Amount::Whole(self.chips),
        };
        let request = ChipRequest {
            node_order: packing,
            chip_order: packing,
            ..ChipRequest::new(CHIPS, Slicing::Soft, amount)
        };
        let several = "a share is of one chip: set chips to 1, or leave out share_percent";
        PodSpec {
            uid: uid(group, ordinal),
            namespace: group.namespace.clone(),
            name: format!("{}-{ordinal}", self.name).into(),
            group: Some(group.name.clone()),
            ordinal: Some(ordinal),
            created: self.arrival(),
            requests: resources(self.cpu_milli, self.memory_mib),
            chips: (self.chips > 0).then_some(request).into_iter().collect(),
            obstacle: (share.is_some() && self.chips > 1)
                .then(|| Obstacle::Invalid(several.to_owned())),
            ..PodSpec::default()
        }
    }

    pub(super) fn arrival(&self) -> Time {
        time(self.arrival_s)
    }

    pub(super) fn duration(&self) -> Option<Time> {
        self.duration_s.map(time)
    }

    pub(super) fn patience(&self) -> Option<Time> {
        self.patience_s.map(time)
    }
}

pub(super) fn uid(group: &Key, ordinal: u32) -> Name {
    format!("{}-{ordinal}", group.name).into()
}

fn time(seconds: f64) -> Time {
    Time::try_from_secs_f64(seconds).unwrap_or_default()
}

fn resources(cpu_milli: u32, memory_mib: u32) -> Resources {
    vec![(CPU.into(), cpu_milli.into()), (MEMORY.into(), i64::from(memory_mib) << 20)]
}
