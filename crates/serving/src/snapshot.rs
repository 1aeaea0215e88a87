//! The objects of one service at one moment.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
    time::Duration,
};

use serde::Deserialize;
use sirdar_api::{
    core::{Key, Kind, Meta, Object, Pod, Timestamp, WorkloadStatus},
    group::POD_GROUP,
    serving::{InferService, InstanceSet, WorkloadKind},
};

/// The `clusterIP` of a headless Service.
pub const HEADLESS: &str = "None";

/// The InferService of a name, if there is one, and all that is labelled as belonging to it.
#[derive(Default)]
pub struct Snapshot {
    pub key: Key,
    pub now: Timestamp,
    pub service: Option<Arc<InferService>>,
    pub instance_sets: Vec<Arc<InstanceSet>>,
    pub children: Vec<(Kind, Arc<Child>)>,
    pub pods: Vec<Arc<Pod>>,
    /// The UIDs of those that have been deleted, though the watch has yet to say so.
    pub deleted: HashSet<String>,
    /// Since when each node of these pods has not been ready.
    pub lost_nodes: BTreeMap<String, Timestamp>,
    pub node_lost_after: Duration,
    /// Whether the cluster serves PodGroups.
    pub has_pod_groups: bool,
    /// Why the API server has just refused the service's roles.
    pub rejected: Option<String>,
}

impl Snapshot {
    pub fn is_leaving(&self, object: &Meta) -> bool {
        object.is_terminating() || self.deleted.contains(&object.uid)
    }

    pub fn children_of_kind(&self, wanted: Kind) -> impl Iterator<Item = &Child> {
        self.children.iter().filter(move |(kind, _)| *kind == wanted).map(|(_, child)| &**child)
    }

    pub fn workloads(&self) -> impl Iterator<Item = (WorkloadKind, &Child)> {
        [WorkloadKind::StatefulSet, WorkloadKind::Deployment]
            .into_iter()
            .flat_map(|kind| self.children_of_kind(kind.kind()).map(move |child| (kind, child)))
    }
}

/// A workload, ReplicaSet, Service, PodGroup or autoscaler. Pod templates, the bulk of them, are left out.
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Child {
    pub metadata: Meta,
    pub spec: ChildSpec,
    /// Of a StatefulSet or Deployment.
    #[serde(skip)]
    pub status: WorkloadStatus,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ChildSpec {
    pub replicas: u32,
    #[serde(rename = "clusterIP")]
    pub cluster_ip: String,
}

/// The kinds of [`Child`], in the order that [`Watched`] numbers them.
pub const CHILD_KINDS: [Kind; 6] = [
    Kind::STATEFUL_SET,
    Kind::DEPLOYMENT,
    Kind::REPLICA_SET,
    Kind::SERVICE,
    Kind::AUTOSCALER,
    POD_GROUP,
];

/// A child of kind `CHILD_KINDS[KIND]`, as a type that can be watched.
#[derive(PartialEq)]
pub struct Watched<const KIND: usize>(pub Arc<Child>);

impl<const KIND: usize> Object for Watched<KIND> {
    const KIND: Kind = CHILD_KINDS[KIND];

    fn meta(&self) -> &Meta {
        &self.0.metadata
    }
}

impl<'de, const KIND: usize> Deserialize<'de> for Watched<KIND> {
    fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        Child::read(CHILD_KINDS[KIND], input).map(Arc::new).map(Self)
    }
}

impl Child {
    /// Keeps the status of a workload only, so that the scheduler's and the autoscaler's reports wake nobody.
    pub fn read<'de, D: serde::Deserializer<'de>>(kind: Kind, input: D) -> Result<Self, D::Error> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Workload {
            metadata: Meta,
            spec: ChildSpec,
            status: WorkloadStatus,
        }
        if kind == Kind::STATEFUL_SET || kind == Kind::DEPLOYMENT {
            let Workload { metadata, spec, status } = Workload::deserialize(input)?;
            Ok(Self { metadata, spec, status })
        } else {
            Self::deserialize(input)
        }
    }
}
