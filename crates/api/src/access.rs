//! What Sirdar may do in a cluster.
//!
//! The chart grants exactly this, the lab and the tests run under it, and `sirdar doctor` checks
//! it. After a change, refresh the chart: `UPDATE_CHART=1 cargo test -p sirdar --test lab chart`.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::{ascend_job, core::Kind, group, report, serving, volcano_job};

/// Where Sirdar is installed.
pub const NAMESPACE: &str = report::SYSTEM_NAMESPACE;

const RBAC: &str = "rbac.authorization.k8s.io";

/// A service account in [`NAMESPACE`], and its rights.
#[derive(Debug)]
pub struct Account {
    pub name: &'static str,
    pub rules: &'static [Rule],
}

#[derive(Debug)]
pub struct Rule {
    pub kind: Kind,
    /// Empty for the objects themselves.
    pub subresource: &'static str,
    pub verbs: &'static [&'static str],
    /// `None` for the whole cluster.
    pub namespace: Option<&'static str>,
}

const READ: &[&str] = &["get", "list", "watch"];
const READ_AND_DELETE: &[&str] = &["get", "list", "watch", "delete"];
const KEEP: &[&str] = &["get", "list", "watch", "create", "patch"];
const MANAGE: &[&str] = &["get", "list", "watch", "create", "patch", "delete"];

/// `sirdar control`, with all its parts.
pub const CONTROL: Account = Account {
    name: "sirdar-control",
    rules: &[
        may(KEEP, Kind::LEASE).only_in(NAMESPACE),
        may(&["create"], Kind::EVENT),
        may(&["get", "list", "watch", "create", "patch", "update", "delete"], Kind::CONFIG_MAP),
        // Scheduling.
        may(MANAGE, Kind::POD),
        may(&["create"], Kind::POD).on("binding"),
        may(&["create"], Kind::POD).on("eviction"),
        status(Kind::POD),
        may(MANAGE, group::POD_GROUP),
        may(KEEP, group::QUEUE),
        status(group::QUEUE),
        may(READ, Kind::NODE),
        may(READ, Kind::NAMESPACE),
        may(READ, Kind::PRIORITY_CLASS),
        may(READ, Kind::DISRUPTION_BUDGET),
        may(READ, Kind::PERSISTENT_VOLUME),
        may(READ, Kind::REPLICA_SET),
        // Jobs, which are deleted when their time to live is over.
        may(READ_AND_DELETE, ascend_job::KIND),
        status(ascend_job::KIND),
        may(READ_AND_DELETE, volcano_job::KIND),
        status(volcano_job::KIND),
        may(MANAGE, Kind::SERVICE),
        may(&["get", "list", "watch", "create", "delete"], Kind::PERSISTENT_VOLUME_CLAIM),
        // For the `svc` and `ssh` plugins of Volcano Jobs.
        may(&["get", "create", "delete"], Kind::NETWORK_POLICY),
        may(&["get", "create", "patch", "delete"], Kind::SECRET),
        // Serving.
        may(READ, serving::INFER_SERVICE_SET),
        status(serving::INFER_SERVICE_SET),
        may(MANAGE, serving::INFER_SERVICE),
        status(serving::INFER_SERVICE),
        may(MANAGE, serving::INSTANCE_SET),
        status(serving::INSTANCE_SET),
        may(MANAGE, Kind::DEPLOYMENT),
        may(MANAGE, Kind::STATEFUL_SET),
        may(MANAGE, Kind::AUTOSCALER),
        // For the tracker to check its callers.
        may(&["create"], Kind::TOKEN_REVIEW),
        may(&["create"], Kind::ACCESS_REVIEW),
        owner(ascend_job::KIND),
        owner(volcano_job::KIND),
        owner(group::POD_GROUP),
        owner(serving::INFER_SERVICE_SET),
        owner(serving::INFER_SERVICE),
        owner(serving::INSTANCE_SET),
        owner(Kind::DEPLOYMENT),
        owner(Kind::REPLICA_SET),
        owner(Kind::STATEFUL_SET),
        owner(Kind::POD),
    ],
};

/// `sirdar agent`.
pub const AGENT: Account = Account {
    name: "sirdar-agent",
    rules: &[
        may(&["get", "list", "watch", "patch"], Kind::NODE),
        status(Kind::NODE),
        may(&["get", "list", "watch", "patch"], Kind::POD),
        may(&["create"], Kind::EVENT),
        // It copies those of jobs, in any namespace, to the host.
        may(READ, Kind::CONFIG_MAP),
        may(&["create", "patch"], Kind::CONFIG_MAP).only_in(report::DEVICE_NAMESPACE),
    ],
};

const fn may(verbs: &'static [&'static str], kind: Kind) -> Rule {
    Rule { kind, subresource: "", verbs, namespace: None }
}

const fn status(kind: Kind) -> Rule {
    may(&["patch"], kind).on("status")
}

/// Some clusters ask for this right from whoever makes such an object the owner of another.
const fn owner(kind: Kind) -> Rule {
    may(&["update"], kind).on("finalizers")
}

impl Rule {
    const fn on(self, subresource: &'static str) -> Self {
        Self { subresource, ..self }
    }

    const fn only_in(self, namespace: &'static str) -> Self {
        Self { namespace: Some(namespace), ..self }
    }

    /// As RBAC names it, such as `pods/binding`.
    pub fn resource(&self) -> String {
        match self.subresource {
            "" => self.kind.plural.to_owned(),
            subresource => format!("{}/{subresource}", self.kind.plural),
        }
    }
}

impl Account {
    /// The service account, its roles and their bindings, each with its kind and namespace.
    pub fn manifests(&self) -> Vec<(Kind, &'static str, Value)> {
        let mut manifests = vec![(Kind::SERVICE_ACCOUNT, NAMESPACE, json!({}))];
        for namespace in self.rules.iter().map(|rule| rule.namespace).collect::<BTreeSet<_>>() {
            let (role, binding) = match namespace {
                Some(_) => (
                    Kind::namespaced(RBAC, "v1", "Role", "roles"),
                    Kind::namespaced(RBAC, "v1", "RoleBinding", "rolebindings"),
                ),
                None => (
                    Kind::cluster_wide(RBAC, "v1", "ClusterRole", "clusterroles"),
                    Kind::cluster_wide(RBAC, "v1", "ClusterRoleBinding", "clusterrolebindings"),
                ),
            };
            let rules = self.rules.iter().filter(|rule| rule.namespace == namespace);
            let rules: Vec<_> = rules
                .map(|rule| json!({"apiGroups": [rule.kind.group], "resources": [rule.resource()], "verbs": rule.verbs}))
                .collect();
            let bound = json!({
                "roleRef": {"apiGroup": RBAC, "kind": role.kind, "name": self.name},
                "subjects": [{"kind": Kind::SERVICE_ACCOUNT.kind, "namespace": NAMESPACE, "name": self.name}],
            });
            let namespace = namespace.unwrap_or_default();
            manifests
                .extend([(role, namespace, json!({"rules": rules})), (binding, namespace, bound)]);
        }
        for (kind, namespace, manifest) in &mut manifests {
            manifest["apiVersion"] = kind.api_version().into();
            manifest["kind"] = kind.kind.into();
            manifest["metadata"]["name"] = self.name.into();
            if kind.namespaced {
                manifest["metadata"]["namespace"] = (*namespace).into();
            }
        }
        manifests
    }
}
