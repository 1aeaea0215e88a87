//! Kubernetes' own objects, cut down to the fields that Sirdar reads.
//!
//! These types are for reading and caching. They drop fields, so they are never written back: changes go out as
//! patches, and new objects as JSON.

mod kind;
mod meta;
mod node;
mod objects;
mod pod;
mod policy;
mod resources;
mod selector;
mod storage;
mod strings;

pub use k8s_openapi::jiff::{SignedDuration, Timestamp};
pub use kind::Kind;
pub use meta::{Condition, Key, Meta, Object, Owner, Revision, wire_time};
pub use node::{Node, NodeAddress, NodeSpec, NodeStatus, SystemInfo, Taint};
pub use objects::{
    ConfigMap, Deployment, Named, PodTemplate, ReplicaSet, Service, ServiceSpec, StatefulSet,
    Workload, WorkloadSpec, WorkloadStatus,
};
pub use pod::{
    Claim, Container, ContainerState, ContainerStatus, EnvVar, HostPath, Phase, Pod, PodSpec,
    PodStatus, Port, Requirements, SecurityContext, Terminated, Volume, Waiting,
};
pub use policy::{Budget, BudgetSpec, BudgetStatus, Namespace, PriorityClass};
pub use resources::{BadQuantity, Resources};
pub use selector::{Requirement, Selector};
pub use storage::{PersistentVolume, PersistentVolumeSpec, VolumeClaim, VolumeClaimSpec};
pub use strings::Strings;
