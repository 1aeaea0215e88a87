//! The services that Sirdar replaces, as they appear in a cluster.

use std::fmt;

use crate::core::Pod;

/// Where the vendors' manifests install them. Pods elsewhere are not looked at, or any tenant could pose as one.
pub const NAMESPACES: [&str; 4] = ["volcano-system", "mindx-dl", "kube-system", "npu-exporter"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Incumbent {
    VolcanoScheduler,
    VolcanoController,
    Clusterd,
    AscendOperator,
    InferOperator,
    DevicePlugin,
    Exporter,
}

impl Incumbent {
    const ALL: [Self; 7] = [
        Self::VolcanoScheduler,
        Self::VolcanoController,
        Self::Clusterd,
        Self::AscendOperator,
        Self::InferOperator,
        Self::DevicePlugin,
        Self::Exporter,
    ];

    /// Which service a pod runs, or is about to: known by its image or, as images get renamed, by its workload.
    pub fn of(pod: &Pod) -> Option<Self> {
        let owner = pod.metadata.controller().map(|owner| owner.name.as_str());
        // A Deployment's pods belong to a ReplicaSet named `<deployment>-<hash>`.
        let workloads = [owner, owner.and_then(|name| Some(name.rsplit_once('-')?.0))];
        let runs = |image| {
            pod.spec.containers.iter().any(|container| image_name(&container.image) == image)
        };
        let found = Self::ALL
            .into_iter()
            .find(|it| workloads.contains(&Some(it.names().0)) || runs(it.names().1));
        found.filter(|_| !pod.is_finished())
    }

    /// The names of its workload and its image.
    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::VolcanoScheduler => ("volcano-scheduler", "vc-scheduler"),
            Self::VolcanoController => ("volcano-controllers", "vc-controller-manager"),
            Self::Clusterd => ("clusterd", "clusterd"),
            Self::AscendOperator => ("ascend-operator-manager", "ascend-operator"),
            Self::InferOperator => ("infer-operator-manager", "infer-operator"),
            Self::DevicePlugin => ("ascend-device-plugin-daemonset", "ascend-k8sdeviceplugin"),
            Self::Exporter => ("npu-exporter", "npu-exporter"),
        }
    }
}

impl fmt::Display for Incumbent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.names().0)
    }
}

/// An image without its registry, folders, tag and digest.
fn image_name(image: &str) -> &str {
    let last = image.rsplit_once('/').map_or(image, |(_, last)| last);
    last.split_once([':', '@']).map_or(last, |(name, _)| name)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_service_is_known_by_its_image_or_its_workload_while_it_lives() {
        for (image, owner, phase, want) in [
            (
                "hub.example:5000/volcanosh/vc-scheduler:v1.12.0",
                "x",
                "Running",
                Some(Incumbent::VolcanoScheduler),
            ),
            ("infer-operator@sha256:00", "x", "Pending", Some(Incumbent::InferOperator)),
            ("renamed", "clusterd-5d8f7c9b6", "Running", Some(Incumbent::Clusterd)),
            ("renamed", "ascend-device-plugin-daemonset", "Running", Some(Incumbent::DevicePlugin)),
            ("clusterd:v7", "clusterd-5d8f7c9b6", "Failed", None),
            ("clusterd-dashboard:v1", "clusterd-dashboard-5d8f7c9b6", "Running", None),
        ] {
            let pod = json!({
                "metadata": {"ownerReferences": [{"name": owner, "controller": true}]},
                "spec": {"containers": [{"image": image}]},
                "status": {"phase": phase},
            });
            assert_eq!(
                Incumbent::of(&serde_json::from_value(pod).unwrap()),
                want,
                "{image} of {owner}"
            );
        }
    }
}
