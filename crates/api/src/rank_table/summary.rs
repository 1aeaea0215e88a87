//! The dialect of job summaries, which names pods and nodes and is split to fit ConfigMaps.

use std::{collections::BTreeMap, fmt::Write};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{ScaleOut, Server, Table, Unreadable, as_text, share_a_node};
use crate::report::go_json;

/// The most JSON in one part, unless a single server is larger.
pub const PART_BYTES: usize = 819_200;

const COMPLETE: &str = "complete";

/// Whether a table in the summary dialect, or a part of one, says that it is complete.
pub fn is_complete(table: &str) -> bool {
    table
        .strip_prefix(r#"{"status":""#)
        .and_then(|rest| rest.split_once('"'))
        .is_some_and(|(status, _)| status == COMPLETE)
}

/// The whole table from its parts, given in order.
pub fn join(parts: &[impl AsRef<str>]) -> Result<String, Unreadable> {
    #[derive(Deserialize)]
    struct Part<'a> {
        status: &'a str,
        #[serde(borrow)]
        server_list: Vec<&'a RawValue>,
        #[serde(borrow, default)]
        rank_list: Vec<&'a RawValue>,
    }

    if let [only] = parts {
        return Ok(only.as_ref().to_owned());
    }
    let parts = parts
        .iter()
        .map(|part| serde_json::from_str(part.as_ref()))
        .collect::<Result<Vec<Part>, _>>()?;
    let servers: Vec<_> =
        parts.iter().flat_map(|part| &part.server_list).map(|raw| raw.get()).collect();
    let ranks: Vec<_> =
        parts.iter().flat_map(|part| &part.rank_list).map(|raw| raw.get()).collect();
    let frame = Frame {
        status: parts.first().ok_or(Unreadable::Empty)?.status,
        servers: servers.len(),
        ranks: (!ranks.is_empty()).then_some(ranks.len() as u64),
    };
    Ok(frame.around(&servers.join(","), &ranks.join(","), parts.len()))
}

impl Table<'_> {
    /// The parts of the table, each a whole JSON document. With `levels`, it is of version 2.0.
    ///
    /// It is complete if it has no flaw and `all_present`. `serial` gives the serial number of a node.
    pub fn summary(
        &self,
        all_present: bool,
        levels: Option<ScaleOut>,
        serial: &dyn Fn(&str) -> String,
    ) -> Vec<String> {
        self.split(all_present, levels, serial, PART_BYTES)
    }

    pub(super) fn split(
        &self,
        all_present: bool,
        levels: Option<ScaleOut>,
        serial: &dyn Fn(&str) -> String,
        most: usize,
    ) -> Vec<String> {
        let frame = Frame {
            status: if all_present && self.flaws.is_empty() { COMPLETE } else { "initializing" },
            servers: self.servers.len(),
            ranks: levels.map(|_| self.servers.iter().map(Server::chips).sum()),
        };
        let room = most.saturating_sub(frame.around("", "", 0).len());
        let shared = share_a_node(self.servers.iter().map(|server| server.pod));
        let port = levels.map(|scale_out| scale_out.port(self));
        let mut lists = Vec::<[String; 2]>::new();
        for server in &self.servers {
            let ranks = port.map(|port| {
                server.ranks(port).map(|rank| go_json(&rank)).collect::<Vec<_>>().join(",")
            });
            let more = [go_json(&server.for_summary(shared, serial)), ranks.unwrap_or_default()];
            let added: usize =
                more.iter().filter(|text| !text.is_empty()).map(|text| 1 + text.len()).sum();
            match lists
                .last_mut()
                .filter(|[servers, ranks]| servers.len() + ranks.len() + added <= room)
            {
                Some(part) => {
                    for (list, text) in
                        part.iter_mut().zip(&more).filter(|(_, text)| !text.is_empty())
                    {
                        list.extend([",", text]);
                    }
                }
                None => lists.push(more),
            }
        }
        lists.iter().map(|[servers, ranks]| frame.around(servers, ranks, lists.len())).collect()
    }
}

/// What every part repeats.
struct Frame<'a> {
    status: &'a str,
    servers: usize,
    /// Only in version 2.0.
    ranks: Option<u64>,
}

impl Frame<'_> {
    fn around(&self, server_list: &str, rank_list: &str, total: usize) -> String {
        let Self { status, servers, ranks } = self;
        let mut json = format!(
            r#"{{"status":"{status}","server_list":[{server_list}],"server_count":"{servers}","total":{total}"#
        );
        if let Some(ranks) = ranks {
            let _ =
                write!(json, r#","version":"2.0","rank_list":[{rank_list}],"rank_count":{ranks}"#);
        }
        json + "}"
    }
}

impl Server<'_> {
    fn for_summary(&self, shared: bool, serial: &dyn Fn(&str) -> String) -> WireServer<'_> {
        let device = self.ranked().map(|(rank_id, device)| WireDevice {
            device_id: &device.device_id,
            device_ip: &device.device_ip,
            rank_id,
            super_device_id: &device.super_device_id,
        });
        let node = self.pod.node().unwrap_or_default();
        let containers = self.pod.status.container_statuses.iter();
        WireServer {
            device: device.collect(),
            server_id: self.id(shared),
            host_ip: self.host_ip(),
            super_pod_id: self.devices.super_pod_id,
            server_name: node,
            server_sn: serial(node),
            pod_name: &self.pod.metadata.name,
            container_ids: containers
                .map(|it| (&*it.name, it.container_id.as_deref().unwrap_or_default()))
                .collect(),
        }
    }
}

#[derive(Serialize)]
struct WireServer<'a> {
    device: Vec<WireDevice<'a>>,
    server_id: &'a str,
    host_ip: &'a str,
    super_pod_id: i64,
    server_name: &'a str,
    server_sn: String,
    pod_name: &'a str,
    container_ids: BTreeMap<&'a str, &'a str>,
}

#[derive(Serialize)]
struct WireDevice<'a> {
    device_id: &'a str,
    device_ip: &'a str,
    #[serde(serialize_with = "as_text")]
    rank_id: u64,
    #[serde(skip_serializing_if = "str::is_empty")]
    super_device_id: &'a str,
}
