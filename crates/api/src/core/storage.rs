//! Volumes and their claims, as far as they tie a pod to nodes.

use k8s_openapi::api::core::v1::VolumeNodeAffinity;
use serde::Deserialize;

use super::{Kind, Meta};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct VolumeClaim {
    pub metadata: Meta,
    pub spec: VolumeClaimSpec,
}

crate::object!(VolumeClaim, Kind::PERSISTENT_VOLUME_CLAIM);

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct VolumeClaimSpec {
    pub volume_name: String,
    pub access_modes: Vec<String>,
}

impl VolumeClaim {
    /// The annotation that Kubernetes sets once a claim and its volume point at each other.
    pub const BIND_COMPLETED: &str = "pv.kubernetes.io/bind-completed";
    /// The access mode that admits one pod in the whole cluster.
    pub const ONE_POD: &str = "ReadWriteOncePod";

    /// The name of its volume, once it is bound.
    pub fn volume(&self) -> Option<&str> {
        let bound = self.metadata.annotations.contains_key(Self::BIND_COMPLETED);
        Some(self.spec.volume_name.as_str()).filter(|name| bound && !name.is_empty())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct PersistentVolume {
    pub metadata: Meta,
    pub spec: PersistentVolumeSpec,
}

crate::object!(PersistentVolume, Kind::PERSISTENT_VOLUME);

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PersistentVolumeSpec {
    pub node_affinity: Option<VolumeNodeAffinity>,
}

impl PersistentVolume {
    /// Labels that tie a volume to the nodes that have one of its values, which are joined by `__`.
    pub const ZONE_LABELS: [&str; 2] =
        ["topology.kubernetes.io/zone", "topology.kubernetes.io/region"];
}
