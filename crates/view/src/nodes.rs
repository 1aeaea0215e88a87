//! Nodes that have chips.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;
use sirdar_api::{
    assignment,
    chip_state::{self, Record},
    core::{ConfigMap, Node, Pod},
    node_info::label,
    report::{self, ChipKind, VENDOR},
};
use sirdar_cluster::{
    Cluster, Result, Scope, Store,
    health::{Health, NodeHealth},
};
use sirdar_npu::PhysicalId;

use crate::{ChipRow, Holder, Listener, natural, notify};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct NodeRow {
    pub name: String,
    /// `Ready`, `NotReady` or `Cordoned`.
    pub status: &'static str,
    pub address: Option<String>,
    /// The driver's name for its chips, such as `910B3`.
    pub chip: Option<String>,
    pub super_pod: Option<u32>,
    pub rack: Option<u32>,
    /// Usable chips that nobody holds any part of.
    pub free: usize,
    pub held: usize,
    /// Chips that take no new pod.
    pub out: usize,
    /// Why it takes no pods, or which of its records cannot be read.
    pub problems: Vec<String>,
    pub chips: Vec<ChipRow>,
}

pub struct Nodes {
    nodes: Store<Node>,
    pods: Store<Pod>,
    records: Store<ConfigMap>,
    health: Health,
}

impl Nodes {
    pub async fn watch(cluster: &Cluster) -> Result<Self> {
        Self::with_pods(cluster, Scope::all()).await
    }

    /// One node, if it has chips. The pods of no other are read.
    pub async fn row(cluster: &Cluster, name: &str) -> Result<Option<NodeRow>> {
        let nodes = Self::with_pods(cluster, Scope::all().field("spec.nodeName", name)).await?;
        Ok(nodes.rows().into_iter().find(|row| row.name == name))
    }

    async fn with_pods(cluster: &Cluster, pods: Scope) -> Result<Self> {
        let records =
            Scope::all().namespace(report::DEVICE_NAMESPACE).label(chip_state::LABEL, "true");
        let (nodes, pods, records, health) = tokio::try_join!(
            cluster.watch(),
            cluster.watch_in(pods),
            cluster.watch_in(records),
            cluster.health()
        )?;
        Ok(Self { nodes, pods, records, health })
    }

    pub fn on_change(&self, listener: Listener) {
        notify(&self.nodes, &listener);
        notify(&self.pods, &listener);
        notify(&self.records, &listener);
        self.health.on_change(move |_, _, _| listener());
    }

    /// By name.
    pub fn rows(&self) -> Vec<NodeRow> {
        let pods = self.pods.list();
        let mut residents = HashMap::<&str, Vec<&Pod>>::new();
        for pod in pods.iter().filter(|pod| !pod.is_finished()) {
            residents.entry(pod.node().unwrap_or_default()).or_default().push(pod);
        }
        let row = |node: &Node| {
            let name = node.metadata.name.as_str();
            let record = self.records.get(&chip_state::key(name));
            NodeRow::new(
                node,
                &self.health.get(name),
                record.as_deref(),
                residents.get(name).map_or(&[], Vec::as_slice),
            )
        };
        let mut rows: Vec<_> = self.nodes.list().iter().filter_map(|node| row(node)).collect();
        rows.sort_by(|a, b| natural(&a.name).cmp(&natural(&b.name)));
        rows
    }
}

impl NodeRow {
    /// `None` for a node that has nothing to do with NPUs.
    fn new(
        node: &Node,
        health: &NodeHealth,
        record: Option<&ConfigMap>,
        pods: &[&Pod],
    ) -> Option<Self> {
        let offered = &node.status.capacity;
        if health.chips.is_empty()
            && !health.reported
            && !offered.iter().any(|(name, _)| name.starts_with(VENDOR))
        {
            return None;
        }
        let mut problems: Vec<_> = health.closed().into_iter().collect();
        let record = record.and_then(|map| {
            Record::read(map).map_err(|bad| problems.push(bad.to_string())).ok()?
        });
        let mut holders: BTreeMap<_, Vec<_>> =
            health.chips.keys().map(|id| (*id, Vec::new())).collect();
        if holders.is_empty() {
            // With no report, all that is known is how many chips the node advertises.
            let count =
                ChipKind::ALL.iter().map(|kind| offered.amount(kind.resource())).sum::<i64>();
            holders.extend((0..count.clamp(0, 64) as u16).map(|id| (PhysicalId(id), Vec::new())));
        }
        for pod in pods {
            match assignment::holdings(pod) {
                Ok(held) => {
                    held.into_iter().for_each(|it| {
                        holders.entry(it.chip).or_default().push(Holder::new(pod, it.part))
                    });
                }
                Err(bad) => problems.push(format!("pod {}: {bad}", pod.metadata.key())),
            }
        }
        // A report names only the chips that are free or faulty, so one that it leaves out is healthy and in use.
        let (believed, unnamed) = (health.reported && health.problem.is_none(), Default::default());
        let chips: Vec<_> = (holders.into_iter())
            .map(|(id, holders)| {
                let health = believed.then(|| health.chips.get(&id).unwrap_or(&unnamed));
                ChipRow::new(id, health, record.as_ref(), holders)
            })
            .collect();
        let count = |wanted: fn(&ChipRow) -> bool| chips.iter().filter(|chip| wanted(chip)).count();
        Some(Self {
            name: node.metadata.name.clone(),
            status: match (node.is_ready(), node.spec.unschedulable) {
                (false, _) => "NotReady",
                (true, true) => "Cordoned",
                (true, false) => "Ready",
            },
            address: node.ip().map(str::to_owned),
            chip: node.metadata.labels.get(label::CHIP_NAME).map(str::to_owned),
            super_pod: health.super_pod,
            rack: health.rack,
            free: count(|chip| chip.health.is_usable() && chip.holders.is_empty()),
            held: count(|chip| !chip.holders.is_empty()),
            out: count(|chip| !chip.health.is_usable()),
            problems,
            chips,
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};
    use sirdar_api::report::Status;
    use sirdar_cluster::health::ChipHealth;

    use super::*;

    fn holding(chips: &str) -> Pod {
        from_value(
            json!({"metadata": {"name": "p", "annotations": {"huawei.com/Ascend910": chips}}}),
        )
        .unwrap()
    }

    fn conditions(row: &NodeRow) -> Vec<String> {
        row.chips
            .iter()
            .map(|chip| format!("{}:{}:{}", chip.id, chip.health, chip.holders.len()))
            .collect()
    }

    #[test]
    fn a_held_chip_that_the_report_omits_is_listed_and_a_bad_record_is_named() {
        let faulty = ChipHealth { status: Status::Unhealthy, ..ChipHealth::default() };
        let chips = [(PhysicalId(0), ChipHealth::default()), (PhysicalId(1), faulty)].into();
        let health = NodeHealth { reported: true, chips, ..NodeHealth::default() };
        let row = NodeRow::new(
            &Node::default(),
            &health,
            None,
            &[&holding("Ascend910-5"), &holding("five")],
        )
        .unwrap();
        assert_eq!(conditions(&row), ["0:healthy:0", "1:unhealthy:0", "5:healthy:1"]);
        assert_eq!((row.free, row.held, row.out), (1, 1, 1));
        assert!(row.problems[0].contains("\"five\""), "{:?}", row.problems);
    }

    #[test]
    fn chips_without_a_report_are_unknown_and_a_node_without_chips_is_left_out() {
        let node =
            from_value(json!({"status": {"capacity": {"huawei.com/Ascend910": "2"}}})).unwrap();
        let row = NodeRow::new(&node, &NodeHealth::default(), None, &[]).unwrap();
        assert_eq!(conditions(&row), ["0:unknown:0", "1:unknown:0"]);
        assert_eq!(NodeRow::new(&Node::default(), &NodeHealth::default(), None, &[]), None);
    }
}
