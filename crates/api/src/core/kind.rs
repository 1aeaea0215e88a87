//! Where each kind of object lives on the API server.

use std::fmt;

/// A resource type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Kind {
    /// Empty for the core group.
    pub group: &'static str,
    pub version: &'static str,
    pub kind: &'static str,
    pub plural: &'static str,
    pub namespaced: bool,
}

impl Kind {
    pub const CONFIG_MAP: Self = Self::namespaced("", "v1", "ConfigMap", "configmaps");
    pub const EVENT: Self = Self::namespaced("", "v1", "Event", "events");
    pub const NAMESPACE: Self = Self::cluster_wide("", "v1", "Namespace", "namespaces");
    pub const NODE: Self = Self::cluster_wide("", "v1", "Node", "nodes");
    pub const PERSISTENT_VOLUME: Self =
        Self::cluster_wide("", "v1", "PersistentVolume", "persistentvolumes");
    pub const PERSISTENT_VOLUME_CLAIM: Self =
        Self::namespaced("", "v1", "PersistentVolumeClaim", "persistentvolumeclaims");
    pub const POD: Self = Self::namespaced("", "v1", "Pod", "pods");
    pub const SECRET: Self = Self::namespaced("", "v1", "Secret", "secrets");
    pub const SERVICE: Self = Self::namespaced("", "v1", "Service", "services");
    pub const SERVICE_ACCOUNT: Self =
        Self::namespaced("", "v1", "ServiceAccount", "serviceaccounts");
    pub const CRD: Self = Self::cluster_wide(
        "apiextensions.k8s.io",
        "v1",
        "CustomResourceDefinition",
        "customresourcedefinitions",
    );
    pub const DAEMON_SET: Self = Self::namespaced("apps", "v1", "DaemonSet", "daemonsets");
    pub const DEPLOYMENT: Self = Self::namespaced("apps", "v1", "Deployment", "deployments");
    pub const REPLICA_SET: Self = Self::namespaced("apps", "v1", "ReplicaSet", "replicasets");
    pub const STATEFUL_SET: Self = Self::namespaced("apps", "v1", "StatefulSet", "statefulsets");
    pub const TOKEN_REVIEW: Self =
        Self::cluster_wide("authentication.k8s.io", "v1", "TokenReview", "tokenreviews");
    pub const ACCESS_REVIEW: Self = Self::cluster_wide(
        "authorization.k8s.io",
        "v1",
        "SubjectAccessReview",
        "subjectaccessreviews",
    );
    pub const SELF_ACCESS_REVIEW: Self = Self::cluster_wide(
        "authorization.k8s.io",
        "v1",
        "SelfSubjectAccessReview",
        "selfsubjectaccessreviews",
    );
    pub const AUTOSCALER: Self = Self::namespaced(
        "autoscaling",
        "v2",
        "HorizontalPodAutoscaler",
        "horizontalpodautoscalers",
    );
    pub const LEASE: Self = Self::namespaced("coordination.k8s.io", "v1", "Lease", "leases");
    pub const DISRUPTION_BUDGET: Self =
        Self::namespaced("policy", "v1", "PodDisruptionBudget", "poddisruptionbudgets");
    pub const NETWORK_POLICY: Self =
        Self::namespaced("networking.k8s.io", "v1", "NetworkPolicy", "networkpolicies");
    pub const PRIORITY_CLASS: Self =
        Self::cluster_wide("scheduling.k8s.io", "v1", "PriorityClass", "priorityclasses");

    pub const fn namespaced(
        group: &'static str,
        version: &'static str,
        kind: &'static str,
        plural: &'static str,
    ) -> Self {
        Self { group, version, kind, plural, namespaced: true }
    }

    pub const fn cluster_wide(
        group: &'static str,
        version: &'static str,
        kind: &'static str,
        plural: &'static str,
    ) -> Self {
        Self { group, version, kind, plural, namespaced: false }
    }

    pub fn api_version(&self) -> String {
        if self.group.is_empty() {
            self.version.to_owned()
        } else {
            format!("{}/{}", self.group, self.version)
        }
    }
}

/// The name by which kubectl and RBAC know the resource, such as `podgroups.scheduling.volcano.sh`.
impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.group.is_empty() {
            f.write_str(self.plural)
        } else {
            write!(f, "{}.{}", self.plural, self.group)
        }
    }
}
