//! Slices that an operator has cut beforehand, which pods ask for by the name of their template.

use std::collections::BTreeSet;

use itertools::Itertools;
use sirdar_api::{
    core::{Node, Resources},
    report::ChipKind,
    vnpu,
};
use sirdar_npu::{ChipModel, Family};

/// The resources that name a template: the built-in ones, and any that a node has advertised.
pub struct StaticSlices(BTreeSet<String>);

impl Default for StaticSlices {
    fn default() -> Self {
        let names = ChipModel::all().iter().flat_map(|model| {
            let kind =
                Family::recognise(&model.name, None).map_or(ChipKind::Ascend910, ChipKind::of);
            model.templates.iter().map(move |it| vnpu::static_resource(kind, &it.static_type))
        });
        Self(names.collect())
    }
}

impl StaticSlices {
    /// Takes in those of a node, and returns whether any is new.
    pub fn learn(&mut self, node: &Node) -> bool {
        let before = self.0.len();
        self.0.extend(named_in(&node.status.capacity).map(str::to_owned));
        self.0.len() > before
    }

    /// Refuses a request for a template that does not exist, with those that do.
    pub fn check(&self, requests: &Resources) -> Result<(), String> {
        let Some(unknown) = named_in(requests).find(|name| !self.0.contains(*name)) else {
            return Ok(());
        };
        let kind = vnpu::parse_static_resource(unknown).map(|(kind, _)| kind);
        let known = self.0.iter().filter_map(|name| vnpu::parse_static_resource(name));
        let choices = known.filter(|(of, _)| Some(*of) == kind).map(|(_, name)| name).join(", ");
        let choices = if choices.is_empty() { "none" } else { &choices };
        Err(format!("{unknown} names no known template: the valid endings are {choices}"))
    }
}

/// The static slices among these resources.
pub fn named_in(resources: &Resources) -> impl Iterator<Item = &str> {
    let slices = resources
        .iter()
        .filter(|&(name, amount)| amount > 0 && vnpu::parse_static_resource(name).is_some());
    slices.map(|(name, _)| name)
}
