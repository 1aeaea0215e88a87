//! Nodes. Heartbeat times are left out, so a heartbeat is not a change.

use serde::Deserialize;

use super::{Condition, Kind, Meta, Resources};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Node {
    pub metadata: Meta,
    pub spec: NodeSpec,
    pub status: NodeStatus,
}

crate::object!(Node, Kind::NODE);

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct NodeSpec {
    pub unschedulable: bool,
    pub taints: Vec<Taint>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct NodeStatus {
    pub capacity: Resources,
    pub allocatable: Resources,
    pub conditions: Vec<Condition>,
    pub addresses: Vec<NodeAddress>,
    pub node_info: SystemInfo,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct NodeAddress {
    #[serde(rename = "type")]
    pub kind: String,
    pub address: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct SystemInfo {
    pub kubelet_version: String,
    /// Such as `containerd://1.7.24`.
    pub container_runtime_version: String,
}

impl Node {
    pub const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";

    pub fn ready_condition(&self) -> Option<&Condition> {
        Condition::find(&self.status.conditions, "Ready")
    }

    pub fn is_ready(&self) -> bool {
        self.ready_condition().is_some_and(Condition::is_true)
    }

    /// The address that the node's pods see as their host's.
    pub fn ip(&self) -> Option<&str> {
        let of = |kind: &str| self.status.addresses.iter().find(|address| address.kind == kind);
        of("InternalIP").or_else(|| of("ExternalIP")).map(|found| found.address.as_str())
    }
}
