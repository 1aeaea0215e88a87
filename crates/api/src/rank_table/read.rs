//! Reading a table back, in any dialect and version.

use serde::{Deserialize, Deserializer, de::Error};
use sirdar_npu::PhysicalId;

/// Where a rank runs, as far as its table says.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Placed {
    pub rank: u32,
    pub chip: PhysicalId,
    /// Only in a job summary.
    pub node: Option<String>,
    /// Only in a job summary.
    pub pod: Option<String>,
    /// The node's address, or else the server's id. HCCL's version 2.0 has neither.
    pub host: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    #[error("it is not a rank table")]
    Malformed(#[from] serde_json::Error),
    #[error("it lists no ranks: use the hccl.json of a job whose pods have all started")]
    Empty,
    #[error("it lists rank {0} twice")]
    Duplicate(u32),
}

/// The ranks of a table, in order. The text may be several parts, one after the other.
pub fn read(json: &str) -> Result<Vec<Placed>, Unreadable> {
    let mut ranks = Vec::new();
    for part in serde_json::Deserializer::from_str(json.trim_start_matches('\u{feff}')).into_iter()
    {
        let Part { server_list, rank_list } = part?;
        let bare = || vec![Server { device: rank_list.unwrap_or_default(), ..Server::default() }];
        for server in server_list.filter(|servers| !servers.is_empty()).unwrap_or_else(bare) {
            let given = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
            ranks.extend(server.device.iter().map(|device| Placed {
                rank: device.rank_id,
                chip: PhysicalId(device.device_id),
                node: given(&server.server_name),
                pod: given(&server.pod_name),
                host: given(&server.host_ip).or_else(|| given(&server.server_id)),
            }));
        }
    }
    ranks.sort_by_key(|placed| placed.rank);
    match ranks.windows(2).find(|pair| pair[0].rank == pair[1].rank) {
        Some(pair) => Err(Unreadable::Duplicate(pair[0].rank)),
        None if ranks.is_empty() => Err(Unreadable::Empty),
        None => Ok(ranks),
    }
}

#[derive(Deserialize)]
struct Part {
    server_list: Option<Vec<Server>>,
    rank_list: Option<Vec<Device>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Server {
    device: Vec<Device>,
    server_id: String,
    host_ip: String,
    server_name: String,
    pod_name: String,
}

#[derive(Deserialize)]
struct Device {
    #[serde(deserialize_with = "number")]
    rank_id: u32,
    #[serde(deserialize_with = "number")]
    device_id: u16,
}

/// A number, quoted or not.
fn number<'de, D: Deserializer<'de>, T: std::str::FromStr>(input: D) -> Result<T, D::Error> {
    let text = <&serde_json::value::RawValue>::deserialize(input)?.get();
    text.trim_matches('"')
        .parse()
        .map_err(|_| D::Error::custom(format!("{text:.40} is not a rank or chip number")))
}
