//! InferServiceSet, InferService and InstanceSet, and the names of all that is made from them.
//!
//! A set is several copies of a service. A service has roles, each held by an InstanceSet. An *instance* of a role is
//! one whole StatefulSet or Deployment, whose pods together run one copy of the model.

mod crds;
mod document;
mod ledger;
pub mod names;
mod status;

pub use crds::crds;
pub use document::Document;
pub use ledger::{Applied, Incident, Ledger, Retired, Version};
use serde::{Deserialize, Serialize};
pub use status::{
    Detail, Failure, InstanceState, InstanceStatus, Phase, RoleStatus, RolloutState, ScalingStatus,
    Status, condition, reason,
};

use crate::core::{Kind, Meta, Strings};

const GROUP: &str = "mindcluster.huawei.com";
pub const INFER_SERVICE_SET: Kind =
    Kind::namespaced(GROUP, "v1", "InferServiceSet", "inferservicesets");
pub const INFER_SERVICE: Kind = Kind::namespaced(GROUP, "v1", "InferService", "inferservices");
pub const INSTANCE_SET: Kind = Kind::namespaced(GROUP, "v1", "InstanceSet", "instancesets");

pub const MAX_SERVICES: i32 = 64;
pub const MAX_ROLES: usize = 32;
pub const MAX_INSTANCES: i32 = 512;
pub const MAX_PRIORITY: i32 = 256;
pub const DEFAULT_PRIORITY: i32 = 32;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct InferServiceSet {
    pub metadata: Meta,
    pub spec: SetSpec,
    pub status: Status,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct InferService {
    pub metadata: Meta,
    pub spec: ServiceSpec,
    pub status: Status,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct InstanceSet {
    pub metadata: Meta,
    pub spec: Role,
    pub status: Status,
}

crate::object!(InferServiceSet, INFER_SERVICE_SET);
crate::object!(InferService, INFER_SERVICE);
crate::object!(InstanceSet, INSTANCE_SET);

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct SetSpec {
    /// Absent means one.
    pub replicas: Option<i32>,
    pub template: ServiceSpec,
}

/// Specs hold what was written, right or wrong, so that a mistake can be reported by its field.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ServiceSpec {
    pub roles: Vec<Role>,
    #[serde(skip_serializing_if = "is_default")]
    pub scheduling_strategy: SchedulingStrategy,
    #[serde(skip_serializing_if = "is_default")]
    pub rollout: Rollout,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct SchedulingStrategy {
    /// See [`Strategy::parse`].
    #[serde(rename = "type", skip_serializing_if = "is_default")]
    pub kind: String,
    /// How long some roles of the service's gang may hold chips while another cannot be placed.
    #[serde(skip_serializing_if = "is_default")]
    pub gang_timeout_seconds: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Strategy {
    #[default]
    Parallel,
    Priority,
}

impl Strategy {
    pub fn parse(name: &str) -> Option<Self> {
        match name {
            "" => Some(Self::Parallel),
            _ => [Self::Parallel, Self::Priority].into_iter().find(|known| known.name() == name),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Parallel => "Parallel",
            Self::Priority => "Priority",
        }
    }
}

/// How a service moves to a new version.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Rollout {
    #[serde(flatten)]
    pub budget: Budget,
    #[serde(skip_serializing_if = "is_default")]
    pub paused: bool,
    /// Returns to the version that served when the unfinished rollout began.
    #[serde(skip_serializing_if = "is_default")]
    pub rollback: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub progress_deadline_seconds: Option<u32>,
}

/// How many instances of a role a rollout may take away, and how many it may add.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Budget {
    #[serde(skip_serializing_if = "is_default")]
    pub max_unavailable: Option<Amount>,
    #[serde(skip_serializing_if = "is_default")]
    pub max_surge: Option<Amount>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a number of instances or a percentage such as 25%")]
pub enum Amount {
    Count(u32),
    Percent(String),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Role {
    pub name: String,
    /// The number of instances.
    #[serde(skip_serializing_if = "is_default")]
    pub replicas: Option<i32>,
    /// Smaller starts first.
    #[serde(skip_serializing_if = "is_default")]
    pub priority: Option<i32>,
    pub workload: WorkloadType,
    #[serde(skip_serializing_if = "is_default")]
    pub metadata: Metadata,
    /// A StatefulSet's or Deployment's spec. Its own `replicas` is the number of pods in an instance.
    pub spec: Document,
    #[serde(skip_serializing_if = "is_default")]
    pub services: Vec<RoleService>,
    #[serde(skip_serializing_if = "is_default")]
    pub scaling_policy: Option<ScalingPolicy>,
    /// Takes the place of the service's budget.
    #[serde(skip_serializing_if = "is_default")]
    pub rollout: Option<Budget>,
    /// How many instances, from the first, are placed together with those of other roles or not at all.
    #[serde(skip_serializing_if = "is_default")]
    pub gang_instances: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct WorkloadType {
    pub api_version: String,
    pub kind: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum WorkloadKind {
    #[default]
    StatefulSet,
    Deployment,
}

impl WorkloadType {
    pub fn parse(&self) -> Option<WorkloadKind> {
        [WorkloadKind::StatefulSet, WorkloadKind::Deployment].into_iter().find(|known| {
            known.kind().kind == self.kind && known.kind().api_version() == self.api_version
        })
    }
}

impl WorkloadKind {
    pub fn kind(self) -> Kind {
        match self {
            Self::StatefulSet => Kind::STATEFUL_SET,
            Self::Deployment => Kind::DEPLOYMENT,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Metadata {
    #[serde(skip_serializing_if = "Strings::is_empty")]
    pub labels: Strings,
    #[serde(skip_serializing_if = "Strings::is_empty")]
    pub annotations: Strings,
}

/// A Service for a whole role.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RoleService {
    pub name: String,
    #[serde(skip_serializing_if = "is_default")]
    pub metadata: Metadata,
    pub spec: Document,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ScalingPolicy {
    #[serde(rename = "type")]
    pub kind: String,
    /// A HorizontalPodAutoscaler's spec, without its target.
    pub spec: Document,
}

impl ScalingPolicy {
    /// The only type there is.
    pub const HPA: &str = "HPA";
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
