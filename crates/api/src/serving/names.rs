//! The names, labels and variables of a service's children. Launch scripts build host names from these.

/// Labels that the operator writes, or reads from a role.
pub mod label {
    pub const SET: &str = "infer.huawei.com/inferserviceset-name";
    pub const SERVICE_INDEX: &str = "infer.huawei.com/inferservice-index";
    pub const SERVICE: &str = "infer.huawei.com/inferservice-name";
    /// The role's name, not the InstanceSet's.
    pub const ROLE: &str = "infer.huawei.com/instanceset-name";
    pub const INDEX: &str = "infer.huawei.com/instanceset-index";
    pub const OPERATOR: &str = "infer.huawei.com/ascend-infer-operator";
    pub const STRATEGY: &str = "infer.huawei.com/priority-scheduling-strategy";
    pub const SCALING_OWNER: &str = "infer.huawei.com/scaling-owned-by";
    /// In the selector of an autoscaler's external metric.
    pub const METRIC_ROLE: &str = "infer.huawei.com/role-name";
    /// On a role: `"true"` gives each instance a PodGroup.
    pub const GANG: &str = "infer.huawei.com/gang-schedule";
    /// On a role: `"true"` asks for container snapshots.
    pub const SNAPSHOT: &str = "infer.huawei.com/container-snapshot";
    /// In the selector of a Service that infer-operator made for a role with snapshots.
    pub const SNAPSHOT_ACTIVE: &str = "infer.huawei.com/active";

    /// On a workload: the version that it was built from.
    pub const REVISION: &str = "sirdar/revision";
    /// On a workload: `"true"` if its pods are in the gang across roles.
    pub const SERVICE_GANG: &str = "sirdar/service-gang";
    /// On a gang's workload: a digest of its pods' UIDs, by which the loss of one shows even after it is replaced.
    pub const FORMED: &str = "sirdar/formed";
    /// `"true"` on one pod of each instance that has several, so that an autoscaler counts instances.
    pub const LEAD: &str = "sirdar/instance-lead";
}

/// The variables added to every container.
pub mod env {
    pub const INSTANCE_INDEX: &str = "INSTANCE_INDEX";
    pub const INSTANCE_ROLE: &str = "INSTANCE_ROLE";
    pub const SERVICE_INDEX: &str = "INFER_SERVICE_INDEX";
    pub const SERVICE_NAME: &str = "INFER_SERVICE_NAME";
}

/// The start of Sirdar's own keys, which are never handed down to children.
pub const OWN_PREFIX: &str = "sirdar/";
/// The one port of an instance's Service.
pub const PORT: (&str, u16) = ("infer", 8080);

pub fn service(set: &str, index: u32) -> String {
    format!("{set}-{index}")
}

pub fn instance_set(service: &str, role: &str) -> String {
    format!("{service}-{role}")
}

pub fn workload(service: &str, role: &str, index: u32) -> String {
    format!("{service}-{role}-{index}")
}

pub fn instance_service(service: &str, role: &str, index: u32) -> String {
    format!("service-{service}-{role}-{index}")
}

pub fn role_service(prefix: &str, service: &str, role: &str) -> String {
    format!("{prefix}-{service}-{role}")
}

pub fn pod_group(service: &str, role: &str, index: u32) -> String {
    format!("pg-{service}-{role}-{index}")
}

/// The PodGroup of the gang across roles.
pub fn service_gang(service: &str) -> String {
    format!("gang-{service}")
}

pub fn autoscaler(service: &str, role: &str) -> String {
    format!("{service}-{role}-scaler")
}
