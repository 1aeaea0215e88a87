//! Pods.

use k8s_openapi::api::core::v1::{Affinity, Toleration, TopologySpreadConstraint};
use serde::{Deserialize, Deserializer};

use super::{Condition, Kind, Meta, Named, Resources, Strings, Timestamp};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub metadata: Meta,
    pub spec: PodSpec,
    pub status: PodStatus,
}

crate::object!(Pod, Kind::POD);

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PodSpec {
    pub node_name: Option<String>,
    pub scheduler_name: String,
    #[serde(deserialize_with = "tight")]
    pub containers: Vec<Container>,
    #[serde(deserialize_with = "tight")]
    pub init_containers: Vec<Container>,
    pub overhead: Resources,
    /// Requests for the pod as a whole.
    pub resources: Option<Box<Requirements>>,
    pub resource_claims: Vec<Named>,
    pub node_selector: Strings,
    pub affinity: Option<Box<Affinity>>,
    #[serde(deserialize_with = "tight")]
    pub tolerations: Vec<Toleration>,
    #[serde(deserialize_with = "tight")]
    pub topology_spread_constraints: Vec<TopologySpreadConstraint>,
    pub scheduling_gates: Vec<Named>,
    pub priority: i32,
    pub priority_class_name: Option<String>,
    pub preemption_policy: Option<String>,
    pub host_network: bool,
    pub restart_policy: Option<String>,
    pub termination_grace_period_seconds: Option<i64>,
    #[serde(deserialize_with = "tight")]
    pub volumes: Vec<Volume>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Container {
    pub name: String,
    pub image: String,
    pub resources: Requirements,
    #[serde(deserialize_with = "tight")]
    pub ports: Vec<Port>,
    /// Only the variables in [`EnvVar::KEPT`].
    #[serde(deserialize_with = "kept_variables")]
    pub env: Vec<EnvVar>,
    /// `Always` makes an init container a sidecar.
    pub restart_policy: Option<String>,
    pub security_context: SecurityContext,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Requirements {
    pub requests: Resources,
    pub limits: Resources,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Port {
    pub name: Option<String>,
    pub container_port: u16,
    /// Zero if there is none.
    pub host_port: u16,
    #[serde(rename = "hostIP")]
    pub host_ip: Option<String>,
    pub protocol: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct EnvVar {
    pub name: String,
    /// Absent when the value comes from elsewhere.
    pub value: Option<String>,
}

impl EnvVar {
    pub const MASTER_ADDR: &str = "MASTER_ADDR";
    pub const TASK_INDEX: &str = "VC_TASK_INDEX";
    pub const VISIBLE_DEVICES: &str = "ASCEND_VISIBLE_DEVICES";
    /// The variables that anything in Sirdar reads back from a pod.
    pub const KEPT: [&str; 3] = [Self::MASTER_ADDR, Self::TASK_INDEX, Self::VISIBLE_DEVICES];
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct SecurityContext {
    pub privileged: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Volume {
    pub name: String,
    pub config_map: Option<Box<Named>>,
    pub host_path: Option<Box<HostPath>>,
    pub persistent_volume_claim: Option<Box<Claim>>,
    /// Whether a claim named `<pod>-<volume>` is made for it.
    #[serde(deserialize_with = "present")]
    pub ephemeral: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct HostPath {
    pub path: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Claim {
    pub claim_name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PodStatus {
    pub phase: Phase,
    pub reason: Option<String>,
    pub message: Option<String>,
    #[serde(rename = "hostIP")]
    pub host_ip: Option<String>,
    #[serde(rename = "podIP")]
    pub pod_ip: Option<String>,
    pub start_time: Option<Timestamp>,
    #[serde(deserialize_with = "tight")]
    pub conditions: Vec<Condition>,
    #[serde(deserialize_with = "tight")]
    pub container_statuses: Vec<ContainerStatus>,
    #[serde(deserialize_with = "tight")]
    pub init_container_statuses: Vec<ContainerStatus>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum Phase {
    #[default]
    Pending,
    Running,
    Succeeded,
    Failed,
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ContainerStatus {
    pub name: String,
    #[serde(rename = "containerID")]
    pub container_id: Option<String>,
    pub restart_count: u32,
    pub state: ContainerState,
    pub last_state: ContainerState,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ContainerState {
    #[serde(deserialize_with = "present")]
    pub running: bool,
    pub waiting: Option<Box<Waiting>>,
    pub terminated: Option<Box<Terminated>>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Waiting {
    pub reason: String,
    pub message: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Terminated {
    pub exit_code: i32,
    pub reason: String,
    pub finished_at: Option<Timestamp>,
}

impl Pod {
    /// The node that the pod is bound to.
    pub fn node(&self) -> Option<&str> {
        self.spec.node_name.as_deref().filter(|name| !name.is_empty())
    }

    /// Whether the pod has ended for good, and so holds nothing.
    pub fn is_finished(&self) -> bool {
        matches!(self.status.phase, Phase::Succeeded | Phase::Failed)
    }

    pub fn is_ready(&self) -> bool {
        Condition::find(&self.status.conditions, "Ready").is_some_and(Condition::is_true)
    }
}

impl PodSpec {
    /// Init containers and then the others: the order in which the kubelet admits them.
    pub fn all_containers(&self) -> impl Iterator<Item = &Container> {
        self.init_containers.iter().chain(&self.containers)
    }

    /// The literal value of one of [`EnvVar::KEPT`], from the first container that has it.
    pub fn env(&self, name: &str) -> Option<&str> {
        // Within a container, the last of several values counts.
        self.containers.iter().find_map(|container| {
            container.env.iter().rfind(|var| var.name == name)?.value.as_deref()
        })
    }

    /// What the pod takes from its node, as the kubelet counts it: init containers, sidecars and overhead included.
    pub fn requests(&self) -> Resources {
        let (mut running, mut peak) = (Resources::default(), Resources::default());
        for init in &self.init_containers {
            let mut during = init.resources.effective();
            during.add(&running, 1);
            peak.raise_to(&during);
            if init.is_sidecar() {
                running = during;
            }
        }
        for container in &self.containers {
            running.add(&container.resources.effective(), 1);
        }
        running.raise_to(&peak);
        for (name, amount) in self.resources.iter().flat_map(|whole| whole.requests.iter()) {
            running.set(name, amount);
        }
        running.add(&self.overhead, 1);
        running
    }
}

impl Container {
    /// For an init container: whether it keeps running beside the others.
    pub fn is_sidecar(&self) -> bool {
        self.restart_policy.as_deref() == Some("Always")
    }
}

impl Requirements {
    /// The requests, with the limit standing in where there is none, as it does once a template becomes a pod.
    pub fn effective(&self) -> Resources {
        self.limits.iter().chain(self.requests.iter()).collect()
    }
}

/// A list without spare capacity, which would otherwise be most of a cached pod. Templates may say `null` for it.
fn tight<'de, D: Deserializer<'de>, T: Deserialize<'de>>(input: D) -> Result<Vec<T>, D::Error> {
    Ok(Option::<Box<[T]>>::deserialize(input)?.unwrap_or_default().into())
}

fn kept_variables<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<EnvVar>, D::Error> {
    let mut variables: Vec<EnvVar> = Option::deserialize(input)?.unwrap_or_default();
    variables.retain(|variable| EnvVar::KEPT.contains(&variable.name.as_str()));
    variables.shrink_to_fit();
    Ok(variables)
}

fn present<'de, D: Deserializer<'de>>(input: D) -> Result<bool, D::Error> {
    Ok(Option::<serde::de::IgnoredAny>::deserialize(input)?.is_some())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn requests_count_the_busiest_moment_of_the_pod() {
        let cpu = |cores: u32| json!({"resources": {"limits": {"cpu": cores}}});
        let sidecar = |cores: u32| json!({"restartPolicy": "Always", "resources": {"requests": {"cpu": cores}}});
        for (spec, cores) in [
            (json!({"containers": [cpu(1), cpu(2)]}), 3),
            (json!({"initContainers": [cpu(5)], "containers": [cpu(2)]}), 5),
            (json!({"initContainers": [sidecar(1), cpu(5)], "containers": [cpu(2)]}), 6),
            (json!({"initContainers": [cpu(5), sidecar(4)], "containers": [cpu(2)]}), 6),
            (
                json!({"containers": [cpu(2)], "resources": {"requests": {"cpu": 4}}, "overhead": {"cpu": 1}}),
                5,
            ),
        ] {
            assert_eq!(
                PodSpec::deserialize(&spec).unwrap().requests().amount("cpu"),
                cores * 1000,
                "{spec}"
            );
        }
    }
}
