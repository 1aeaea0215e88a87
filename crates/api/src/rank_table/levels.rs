//! The `rank_list` of version 2.0, which says how each chip is attached to each level of the network.

use std::borrow::Cow;

use serde::Serialize;

use super::{Server, Table};
use crate::{
    assignment::{Device, NetElement},
    core::Meta,
};

/// The network over which a job's chips talk between super-pods.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ScaleOut {
    /// Whichever the chips have, RoCE first.
    #[default]
    Any,
    Roce,
    Uboe,
}

/// A port type, and the level that it serves.
pub(super) type Port = (&'static str, u8);

const ROCE: Port = ("ROCE", 3);
const UBOE: Port = ("UBOE", 2);
const UBG: Port = ("UBG", 2);

impl ScaleOut {
    pub const LABEL: &str = "scaleout-type";

    /// The choice of a job, or `None` if its label is neither RoCE nor UBoE.
    pub fn of(job: &Meta) -> Option<Self> {
        match job.labels.get(Self::LABEL) {
            None => Some(Self::Any),
            Some(name) if name.eq_ignore_ascii_case(ROCE.0) => Some(Self::Roce),
            Some(name) if name.eq_ignore_ascii_case(UBOE.0) => Some(Self::Uboe),
            Some(_) => None,
        }
    }

    /// The port type that all chips of the job use.
    pub(super) fn port(self, table: &Table) -> Option<Port> {
        let (wanted, fallback): (&[Port], _) = match self {
            Self::Any => (&[ROCE, UBOE, UBG], None),
            Self::Roce => (&[ROCE], Some(ROCE)),
            Self::Uboe => (&[UBOE, UBG], Some(UBOE)),
        };
        let devices = || table.servers.iter().flat_map(|server| &server.devices.devices);
        wanted
            .iter()
            .copied()
            .find(|port| devices().any(|device| element(device, *port).is_some()))
            .or(fallback)
    }
}

#[derive(Serialize)]
pub(super) struct Rank<'a> {
    rank_id: u64,
    local_id: u16,
    device_id: u16,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    level_list: Vec<Cow<'a, NetElement>>,
}

impl Server<'_> {
    pub(super) fn ranks(&self, scale_out: Option<Port>) -> impl Iterator<Item = Rank<'_>> {
        self.ranked().map(move |(rank_id, device)| {
            let at = |wanted| {
                device.levels.iter().find(|level| level.level == wanted)?.info.values().next()
            };
            let outward = scale_out
                .map(|port| element(device, port).map_or_else(|| unattached(port), Cow::Borrowed));
            let level_list =
                [0, 1].into_iter().filter_map(at).map(Cow::Borrowed).chain(outward).collect();
            // A table holds only devices whose ids are numbers.
            let id = device.device_id.parse().unwrap_or_default();
            Rank { rank_id, local_id: id, device_id: id, level_list }
        })
    }
}

fn element(device: &Device, (port, _): Port) -> Option<&NetElement> {
    device.levels.iter().find_map(|level| level.info.get(port))
}

fn unattached<'a>((_, level): Port) -> Cow<'a, NetElement> {
    Cow::Owned(NetElement {
        net_layer: level.into(),
        net_instance_id: "CLUSTER1".to_owned(),
        net_type: "CLOS".to_owned(),
        ..NetElement::default()
    })
}
