//! ConfigMaps, Services and the built-in workloads.

use std::ops::Deref;

use serde::Deserialize;

use super::{Condition, Kind, Meta, Object, PodSpec, Selector, Strings};

/// A reference to something by name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Named {
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ConfigMap {
    pub metadata: Meta,
    pub data: Strings,
}

crate::object!(ConfigMap, Kind::CONFIG_MAP);

impl ConfigMap {
    /// The most data that the API server accepts in one ConfigMap.
    pub const MAX_BYTES: usize = 1 << 20;
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Service {
    pub metadata: Meta,
    pub spec: ServiceSpec,
}

crate::object!(Service, Kind::SERVICE);

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ServiceSpec {
    /// `None`, as text, for a headless Service.
    #[serde(rename = "clusterIP")]
    pub cluster_ip: Option<String>,
    pub selector: Strings,
    pub publish_not_ready_addresses: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct PodTemplate {
    pub metadata: Meta,
    pub spec: PodSpec,
}

/// What Deployments, StatefulSets and ReplicaSets have in common.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Workload {
    pub metadata: Meta,
    pub spec: WorkloadSpec,
    pub status: WorkloadStatus,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct WorkloadSpec {
    pub replicas: u32,
    pub selector: Selector,
    pub template: PodTemplate,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct WorkloadStatus {
    pub observed_generation: i64,
    pub replicas: u32,
    pub ready_replicas: u32,
    pub available_replicas: u32,
    pub updated_replicas: u32,
    pub current_revision: String,
    pub update_revision: String,
    pub conditions: Vec<Condition>,
}

macro_rules! workload {
    ($name:ident, $kind:expr) => {
        #[derive(Clone, Debug, Default, PartialEq, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub Workload);

        impl Object for $name {
            const KIND: Kind = $kind;

            fn meta(&self) -> &Meta {
                &self.0.metadata
            }
        }

        impl Deref for $name {
            type Target = Workload;

            fn deref(&self) -> &Workload {
                &self.0
            }
        }
    };
}

workload!(Deployment, Kind::DEPLOYMENT);
workload!(StatefulSet, Kind::STATEFUL_SET);
workload!(ReplicaSet, Kind::REPLICA_SET);
