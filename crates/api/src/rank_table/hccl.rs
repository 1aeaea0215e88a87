//! The dialect that HCCL reads.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{
    Flaw, INITIALIZING, ScaleOut, Server, Table, as_text, asks_for_950, levels::Rank, share_a_node,
};
use crate::{
    ascend_job::job_label,
    assignment,
    core::{Meta, PodSpec},
    group::steering,
    node_info::{BaseDevice, label},
    report::go_json,
};

const COMPLETED: &str = "completed";
/// Pod annotation of MindIE jobs, passed on in the table.
const HARDWARE_TYPE: &str = "mind-cluster/hardware-type";
const SUPER_POD_POLICIES: [&str; 3] =
    ["chip2-node16-sp", "chip2-node8-sp", steering::MULTILEVEL_POLICY];
const SUPER_POD_ACCELERATORS: [&str; 2] = ["module-a3-16-super-pod", "module-a3-8-super-pod"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub enum Version {
    #[default]
    #[serde(rename = "1.0")]
    Plain,
    /// For A3 super-pods.
    #[serde(rename = "1.2")]
    SuperPods,
    /// For Ascend 950.
    #[serde(rename = "2.0")]
    Levels,
}

/// What a job says about the form of its table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Format {
    pub version: Version,
    pub scale_out: ScaleOut,
    /// Its blocks may span super-pods, so the scheduler numbers them.
    pub soft_affinity: bool,
    /// It is one instance of a MindIE service.
    pub mindie: bool,
    block_chips: Option<u64>,
    block_pods: Option<u64>,
}

impl Format {
    /// The format for a job with these pods or pod templates.
    pub fn of<'a>(job: &Meta, pods: impl Iterator<Item = &'a PodSpec> + Clone) -> Self {
        let (policy, block) =
            (job.annotations.get(steering::POLICY), job.annotations.get(steering::SP_BLOCK));
        let mut selected =
            pods.clone().filter_map(|pod| pod.node_selector.get(label::ACCELERATOR_TYPE));
        let super_pods = match policy {
            Some(policy) => SUPER_POD_POLICIES.contains(&policy),
            None => block.is_some() || selected.any(|kind| SUPER_POD_ACCELERATORS.contains(&kind)),
        };
        let levels = job
            .annotations
            .get(steering::LEVELS)
            .filter(|_| policy == Some(steering::MULTILEVEL_POLICY));
        let first_level = |levels: &str| {
            levels.split(',').find_map(|level| level.trim().strip_prefix("level1=")?.parse().ok())
        };
        Self {
            version: match super_pods {
                _ if pods.clone().any(asks_for_950) => Version::Levels,
                true => Version::SuperPods,
                false => Version::Plain,
            },
            scale_out: ScaleOut::of(job).unwrap_or_default(),
            soft_affinity: job.labels.get(steering::SUPER_POD_AFFINITY) == Some("soft"),
            mindie: job.labels.contains_key(job_label::JOB_ID)
                && job.labels.contains_key(job_label::APP),
            block_chips: block.and_then(|chips| chips.trim().parse().ok()),
            block_pods: levels.and_then(first_level),
        }
    }

    /// The logical super-pod of the pod at `position` among those with chips, unless the scheduler numbers them.
    pub fn logical_super_pod(&self, position: u64, chips_per_pod: u64) -> u64 {
        let chips =
            self.block_chips.or(self.block_pods.map(|pods| pods.saturating_mul(chips_per_pod)));
        match chips.unwrap_or(0) {
            0 => 0,
            chips => position / (chips / chips_per_pod.max(1)).max(1),
        }
    }
}

/// What stands in for a table once a pod has left: the old lists, marked as initializing.
pub fn withdrawn(table: &str) -> String {
    let opening = INITIALIZING.trim_end_matches('}');
    match table
        .strip_prefix(&format!(r#"{{"status":"{COMPLETED}""#))
        .or_else(|| table.strip_prefix(opening))
    {
        Some(rest) => [opening, rest].concat(),
        None => INITIALIZING.to_owned(),
    }
}

impl Table<'_> {
    /// The table for HCCL. The caller checks that the job has all its pods, and leaves out those that are leaving.
    pub fn hccl(&self, format: &Format) -> Result<String, Flaw> {
        if let Some(flaw) = self.flaw() {
            return Err(flaw.clone());
        }
        if let Some(server) = self.servers.iter().find(|server| server.pod_ip().is_empty()) {
            return Err(Flaw::NoAddress(server.pod.metadata.name.clone()));
        }
        let version = format.version;
        if version == Version::Levels {
            let port = format.scale_out.port(self);
            let rank_list: Vec<_> =
                self.servers.iter().flat_map(|server| server.ranks(port)).collect();
            return Ok(go_json(&ByRank {
                status: COMPLETED,
                version,
                rank_count: rank_list.len(),
                rank_list,
            }));
        }
        let chipless = self.chipless.iter().map(|(_, pod)| *pod);
        let shared = share_a_node(self.servers.iter().map(|server| server.pod).chain(chipless));
        let super_pod_list =
            (version == Version::SuperPods).then(|| self.super_pods(format, shared)).transpose()?;
        // Within one super-pod the chips do not use RoCE.
        if super_pod_list.as_ref().is_none_or(|super_pods| super_pods.len() > 1) {
            self.check_chip_addresses()?;
        }
        Ok(go_json(&ByServer {
            status: COMPLETED,
            server_list: self
                .servers
                .iter()
                .map(|server| server.for_hccl(format, shared))
                .collect(),
            server_count: self.servers.len() as u64,
            version,
            super_pod_list,
        }))
    }

    fn check_chip_addresses(&self) -> Result<(), Flaw> {
        for server in &self.servers {
            if let Some(device) =
                server.devices.devices.iter().find(|it| it.device_ip == BaseDevice::UNKNOWN_IP)
            {
                return Err(Flaw::NoChipAddress {
                    pod: server.pod.metadata.name.clone(),
                    chip: device.device_id.clone(),
                });
            }
        }
        Ok(())
    }

    fn super_pods(&self, format: &Format, shared: bool) -> Result<Vec<SuperPod<'_>>, Flaw> {
        let mut members = BTreeMap::<u64, Vec<_>>::new();
        let chips_per_pod = self.servers.first().map_or(0, Server::chips);
        for (position, server) in (0..).zip(&self.servers) {
            let pod = &server.pod.metadata;
            let annotated = |key| pod.annotations.get(key).and_then(|id| id.parse().ok());
            let required = |key, id: Option<u64>| {
                id.ok_or_else(|| Flaw::NoSuperPod { pod: pod.name.clone(), key })
            };
            let id = if format.soft_affinity {
                required(assignment::SUPER_POD_RANK, annotated(assignment::SUPER_POD_RANK))?
            } else if format.mindie {
                let physical = u64::try_from(server.devices.super_pod_id).ok();
                required(
                    assignment::SUPER_POD_ID,
                    annotated(assignment::SUPER_POD_ID).or(physical),
                )?
            } else {
                format.logical_super_pod(position, chips_per_pod)
            };
            members.entry(id).or_default().push(ServerId { server_id: server.id(shared) });
        }
        Ok(members
            .into_iter()
            .map(|(super_pod_id, server_list)| SuperPod { super_pod_id, server_list })
            .collect())
    }
}

impl Server<'_> {
    fn pod_ip(&self) -> &str {
        self.pod.status.pod_ip.as_deref().unwrap_or_default()
    }

    fn for_hccl(&self, format: &Format, shared: bool) -> WireServer<'_> {
        let device = self.ranked().map(|(rank_id, device)| WireDevice {
            device_id: &device.device_id,
            device_ip: &device.device_ip,
            super_device_id: if format.version == Version::SuperPods {
                &device.super_device_id
            } else {
                ""
            },
            rank_id,
        });
        WireServer {
            device: device.collect(),
            hardware_type: self
                .pod
                .metadata
                .annotations
                .get(HARDWARE_TYPE)
                .filter(|_| format.mindie),
            server_id: self.id(shared),
            host_ip: self.host_ip(),
            container_ip: self.pod_ip(),
        }
    }
}

#[derive(Serialize)]
struct ByRank<'a> {
    status: &'a str,
    version: Version,
    rank_list: Vec<Rank<'a>>,
    rank_count: usize,
}

#[derive(Serialize)]
struct ByServer<'a> {
    status: &'a str,
    server_list: Vec<WireServer<'a>>,
    #[serde(serialize_with = "as_text")]
    server_count: u64,
    version: Version,
    #[serde(skip_serializing_if = "Option::is_none")]
    super_pod_list: Option<Vec<SuperPod<'a>>>,
}

#[derive(Serialize)]
struct WireServer<'a> {
    device: Vec<WireDevice<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    hardware_type: Option<&'a str>,
    server_id: &'a str,
    host_ip: &'a str,
    container_ip: &'a str,
}

#[derive(Serialize)]
struct WireDevice<'a> {
    device_id: &'a str,
    device_ip: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    super_device_id: &'a str,
    #[serde(serialize_with = "as_text")]
    rank_id: u64,
}

#[derive(Serialize)]
struct SuperPod<'a> {
    #[serde(serialize_with = "as_text")]
    super_pod_id: u64,
    server_list: Vec<ServerId<'a>>,
}

#[derive(Serialize)]
struct ServerId<'a> {
    server_id: &'a str,
}
