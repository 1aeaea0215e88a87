//! The server that a simulated kubelet claims to run on.

use std::{
    net::Ipv4Addr,
    sync::{
        Arc,
        atomic::{AtomicU8, Ordering},
    },
};

use serde_json::{Value, json};
use sirdar_api::{
    core::{Node, Resources, Timestamp, wire_time},
    node_info::label,
};
use sirdar_npu::Product;

#[derive(Clone)]
pub struct Machine {
    pub name: String,
    product: &'static Product,
    /// Counts all nodes of the lab, from 0.
    serial: u32,
    last_pod_address: Arc<AtomicU8>,
}

impl Machine {
    pub fn new(name: String, product: &'static Product, serial: u32) -> Self {
        Self { name, product, serial, last_pod_address: Arc::new(AtomicU8::new(1)) }
    }

    /// What it has besides chips.
    pub fn resources() -> Resources {
        [(Resources::CPU, 192_000), (Resources::MEMORY, 1536 << 30), (Resources::PODS, 110)]
            .into_iter()
            .collect()
    }

    pub fn ip(&self) -> Ipv4Addr {
        Ipv4Addr::new(10, 0, (self.serial / 250) as u8, (self.serial % 250 + 1) as u8)
    }

    /// Goes round the node's subnet, so that a pod's replacement gets another address.
    pub fn next_pod_ip(&self, taken: &[Ipv4Addr]) -> Ipv4Addr {
        let [.., high, low] = self.serial.to_be_bytes();
        loop {
            let last = self.last_pod_address.fetch_add(1, Ordering::Relaxed);
            let ip = Ipv4Addr::new(10, 128 + high, low, last);
            if (2..255).contains(&last) && !taken.contains(&ip) {
                return ip;
            }
        }
    }

    /// Its Node, with the labels that a kubelet and an operator give it.
    pub fn manifest(&self) -> Value {
        let mut resources = json!(Self::resources());
        resources[Resources::MEMORY] =
            format!("{}Gi", Self::resources().amount(Resources::MEMORY) >> 30).into();
        resources["ephemeral-storage"] = "4Ti".into();
        let now = wire_time(Timestamp::now());
        json!({
            "metadata": {"name": self.name, "labels": {
                Node::HOSTNAME_LABEL: self.name,
                "kubernetes.io/os": "linux",
                "kubernetes.io/arch": "arm64",
                "node-role.kubernetes.io/worker": "worker",
                "workerselector": "dls-worker-node",
                "host-arch": "huawei-arm",
                label::ACCELERATOR_TYPE: self.product.accelerator_type,
            }},
            "status": {
                "capacity": resources,
                "allocatable": resources,
                "addresses": [
                    {"type": "InternalIP", "address": self.ip()},
                    {"type": "Hostname", "address": self.name},
                ],
                "conditions": [{
                    "type": "Ready",
                    "status": "True",
                    "reason": "KubeletReady",
                    "message": "simulated by sirdar lab",
                    "lastHeartbeatTime": now,
                    "lastTransitionTime": now,
                }],
                "nodeInfo": {
                    "architecture": "arm64",
                    "operatingSystem": "linux",
                    "kubeletVersion": "v1.34.3-simulated",
                    "containerRuntimeVersion": "lab://1",
                },
            },
        })
    }
}
