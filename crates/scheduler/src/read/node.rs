//! A node and its chips, whichever agent reports them, or none.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use sirdar_api::{
    assignment::Malformed,
    core::Node,
    group::steering,
    node_info::{NodeInfo, label},
    report::{ChipKind, Status},
    vnpu::{self, fuyao},
};
use sirdar_cluster::health;
use sirdar_npu::{Catalog, ChipModel, Family, Layout, PhysicalId, Product};
use sirdar_placement::{
    Chip, ChipHealth, Location, NodeChips, NodeHealth, NodeSpec, Slicing, Taint,
};

use super::{chips, rules, static_slices};

/// The units of the chip resource that stand for one chip on a node that shares them.
const SHARES: i64 = 100;
/// The most chips that a node is taken to have when only their number is known.
const MOST_CHIPS: i64 = 128;

/// What is known about a node from other objects.
pub struct Context<'a> {
    pub health: &'a health::NodeHealth,
    /// The chips that its report calls free, or that pods hold whole.
    pub uncut: &'a BTreeSet<PhysicalId>,
    pub catalog: &'a Catalog,
    /// See [`crate::Options::levels`].
    pub levels: &'a BTreeMap<String, Vec<String>>,
}

/// The node, and the chip records that had to be left out.
pub fn read(node: &Node, context: &Context) -> (NodeSpec, Vec<Malformed>) {
    let info = NodeInfo::read(&node.metadata);
    let records = node
        .metadata
        .annotations
        .get(fuyao::REGISTER)
        .into_iter()
        .flat_map(fuyao::Registered::parse_all);
    let (registered, damage): (Vec<_>, Vec<_>) = records.partition_result();
    let chips = if advertised(node, fuyao::NUMBER) > 0 {
        registered_chips(node, &registered, &info, context)
    } else {
        reported_chips(node, &info, context)
    };
    let mut allocatable = super::resources(&node.status.allocatable);
    if let Some(chips) = chips.as_ref().filter(|chips| *chips.resource == *fuyao::NUMBER) {
        // Queues share such chips by the percent, since a slot says nothing of a slice's size.
        let healthy = chips.chips.iter().filter(|chip| chip.health != ChipHealth::Unhealthy);
        allocatable.retain(|(name, _)| **name != *fuyao::CORES);
        allocatable.push((fuyao::CORES.into(), SHARES * healthy.count() as i64));
    }
    let taints = node.spec.taints.iter().filter_map(|taint| {
        let effect = rules::effect(&taint.effect)?;
        Some(Taint { key: taint.key.as_str().into(), value: taint.value.as_str().into(), effect })
    });
    let spec = NodeSpec {
        name: node.metadata.name.as_str().into(),
        labels: super::labels(&node.metadata.labels),
        taints: taints.collect(),
        cordoned: node.spec.unschedulable,
        allocatable,
        health: match context.health.status() {
            _ if !node.is_ready() => NodeHealth::Unhealthy,
            Status::Healthy => NodeHealth::Healthy,
            Status::SubHealthy => NodeHealth::SubHealthy,
            Status::PreSeparate => NodeHealth::PreSeparated,
            Status::Unhealthy => NodeHealth::Unhealthy,
        },
        chips,
        location: location(node, &info, context),
    };
    (spec, damage)
}

/// The super-pod of a node, by its report or else its annotation.
pub fn super_pod(info: &NodeInfo, health: &health::NodeHealth) -> Option<u32> {
    health.super_pod.or(info.super_pod_id.try_into().ok())
}

/// The chips of a node in one of openFuyao's modes.
fn registered_chips(
    node: &Node,
    all: &[fuyao::Registered],
    info: &NodeInfo,
    context: &Context,
) -> Option<NodeChips> {
    let first = all.first()?;
    let family = info
        .family
        .or_else(|| Family::recognise(first.chip_name(), None))
        .unwrap_or(Family::Ascend910B);
    let alike = all
        .iter()
        .filter(|record| (record.mode, &record.chip_type) == (first.mode, &first.chip_type));
    let chips = alike.unique_by(|record| record.chip).map(|record| {
        let chip = chip(record.chip, record.memory_mib, context.health);
        let usable = record.healthy && context.health.problem.is_none();
        let health = if usable { chip.health } else { ChipHealth::Unhealthy };
        Chip { health, slots: record.slots, die: Some(record.die.as_str().into()), ..chip }
    });
    Some(NodeChips {
        resource: fuyao::NUMBER.into(),
        slicing: chips::slicing(first.mode),
        family,
        chip_name: first.chip_name().into(),
        layout: layout(node, family, all.len(), info),
        model: model(family, first.chip_name(), Some(first.cores), info, context.catalog),
        chips: chips.collect(),
    })
}

/// The chips of a node in one of MindCluster's modes, or of one that only advertises their number.
fn reported_chips(node: &Node, info: &NodeInfo, context: &Context) -> Option<NodeChips> {
    let health = context.health;
    let counted = ChipKind::ALL.into_iter().find(|kind| advertised(node, kind.resource()) > 0);
    let kind = counted.or(health.kind).or(info.family.map(ChipKind::of))?;
    let family = info
        .family
        .filter(|family| ChipKind::of(*family) == kind)
        .unwrap_or_else(|| likely_family(kind, info));
    let chip_name = info.chip_name.as_deref().unwrap_or_default();
    let (resource, slicing) = match () {
        () if advertised(node, vnpu::NPU_CORE) > 0 => (vnpu::NPU_CORE, Slicing::Hard),
        () if info.soft_share => (kind.resource(), Slicing::Soft),
        () => (kind.resource(), Slicing::None),
    };
    // The template ConfigMap is openFuyao's. MindCluster's agents know only the driver's templates.
    let model = model(family, chip_name, info.cores, info, &Catalog::default())
        .filter(|_| slicing == Slicing::Hard);
    let units = match slicing {
        Slicing::None => 1,
        Slicing::Soft => SHARES,
        Slicing::Hard => model.as_ref().map_or(i64::MAX, |model| model.cores.max(1).into()),
    };
    let number = (advertised(node, resource) / units).min(MOST_CHIPS) as u16;
    let has_agent = health.reported || !health.chips.is_empty() || health.problem.is_some();
    let ids: Vec<_> = if has_agent {
        health.chips.keys().copied().collect()
    } else {
        (0..number).map(PhysicalId).collect()
    };
    let closed = has_agent && (!health.reported || health.problem.is_some());
    // Nothing says which chips were cut beforehand, except that they are never reported free.
    let has_static = static_slices::named_in(&node.status.capacity).next().is_some();
    let layout = layout(node, family, ids.len().max(number.into()), info);
    let memory_mib = info.memory_gib.unwrap_or(0).saturating_mul(1024);
    let chips = ids
        .into_iter()
        .filter(|id| !has_static || !has_agent || context.uncut.contains(id))
        .map(|id| {
            let chip = chip(id, memory_mib, health);
            if closed { Chip { health: ChipHealth::Unhealthy, ..chip } } else { chip }
        });
    Some(NodeChips {
        resource: resource.into(),
        slicing,
        family,
        chip_name: chip_name.into(),
        layout,
        model,
        chips: chips.collect(),
    })
}

fn chip(id: PhysicalId, memory_mib: u32, node: &health::NodeHealth) -> Chip {
    let Some(reported) = node.chips.get(&id) else { return Chip::new(id, memory_mib) };
    let health = match (reported.is_usable(), reported.is_sub_healthy()) {
        (false, _) => ChipHealth::Unhealthy,
        (true, true) => ChipHealth::SubHealthy,
        (true, false) => ChipHealth::Healthy,
    };
    Chip { health, network_unhealthy: reported.network_unhealthy, ..Chip::new(id, memory_mib) }
}

/// The driver's count of AI CPUs outranks the built-in one, but not the administrator's.
fn model(
    family: Family,
    name: &str,
    cores: Option<u16>,
    info: &NodeInfo,
    catalog: &Catalog,
) -> Option<ChipModel> {
    let model = catalog.model(family, name, cores)?;
    let built_in = Catalog::default().model(family, name, cores).as_ref() == Some(&model);
    Some(ChipModel {
        cpus: info.cpus.filter(|cpus| built_in && *cpus > 0).unwrap_or(model.cpus),
        ..model
    })
}

/// For a node whose agent does not name its chips: by the operator's label, else the commonest.
fn likely_family(kind: ChipKind, info: &NodeInfo) -> Family {
    let labelled = info.accelerator_type.as_deref().unwrap_or_default();
    let product = Product::ALL.into_iter().find(|product| product.accelerator_type == labelled);
    match kind {
        ChipKind::Ascend910 if labelled.contains("-a3-") => Family::A3,
        ChipKind::Ascend910 if product.is_some_and(|it| it.family == Family::Ascend910) => {
            Family::Ascend910
        }
        ChipKind::Ascend910 => Family::Ascend910B,
        ChipKind::Ascend310P => Family::Ascend310P,
        ChipKind::Ascend310 => Family::Ascend310,
        ChipKind::Npu => Family::Ascend950,
    }
}

fn layout(node: &Node, family: Family, chips: usize, info: &NodeInfo) -> Layout {
    let card = node.metadata.labels.get(label::INFER_CARD_TYPE).or(info.card_type.as_deref());
    Layout::of_node(family, chips, card.or(info.accelerator_type.as_deref()))
}

fn location(node: &Node, info: &NodeInfo, context: &Context) -> Location {
    let labels = &node.metadata.labels;
    let tree = labels.get(steering::TREE).unwrap_or(steering::DEFAULT_TREE);
    Location {
        super_pod: super_pod(info, context.health),
        rack: context.health.rack.or(info.rack_id.and_then(|rack| rack.try_into().ok())),
        tree: tree.into(),
        levels: context
            .levels
            .get(tree)
            .into_iter()
            .flatten()
            .map_while(|key| labels.get(key))
            .map(Into::into)
            .collect(),
    }
}

/// How many of a resource the node has, healthy or not.
fn advertised(node: &Node, resource: &str) -> i64 {
    node.status.capacity.amount(resource).max(node.status.allocatable.amount(resource))
}
