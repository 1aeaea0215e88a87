//! Which nodes a lab has, as in `910b=4,310p:dynamic=2`.

use std::str::FromStr;

use sirdar_agent::Mode;
use sirdar_npu::Product;

/// More would need more open files and memory than a workstation gives one process.
const MOST_NODES: usize = 1000;

/// The nodes of a lab.
#[derive(Clone, Debug, PartialEq)]
pub struct Fleet(pub Vec<NodePlan>);

/// One node that is to be simulated.
#[derive(Clone, Debug, PartialEq)]
pub struct NodePlan {
    pub product: &'static Product,
    /// Counts the nodes of this product, from 0.
    pub number: u32,
    /// How its chips are sliced, if they are.
    pub mode: Option<Mode>,
}

impl NodePlan {
    pub fn name(&self) -> String {
        format!("{}-{}", self.product.name, self.number)
    }
}

impl FromStr for Fleet {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut nodes: Vec<NodePlan> = Vec::new();
        for group in text.split(',').map(str::trim) {
            let (kind, count) = group.split_once('=').unwrap_or((group, "1"));
            let count: usize = count.parse().map_err(|_| {
                format!("{group:?} does not end in a number of nodes: write it like 910b=4")
            })?;
            let (product, mode) = parse_kind(kind)?;
            if count > MOST_NODES - nodes.len() {
                return Err(format!("a lab has at most {MOST_NODES} nodes"));
            }
            let earlier = nodes.iter().filter(|node| node.product == product).count() as u32;
            nodes.extend((earlier..).take(count).map(|number| NodePlan { product, number, mode }));
        }
        Ok(Self(nodes))
    }
}

fn parse_kind(kind: &str) -> Result<(&'static Product, Option<Mode>), String> {
    let (product, word) = kind.split_once(':').map_or((kind, None), |(p, mode)| (p, Some(mode)));
    let product: &Product = product.parse().map_err(|unknown| format!("{unknown}"))?;
    let mode = word.map(str::parse).transpose()?;
    if matches!(mode, Some(Mode::Static | Mode::Dynamic | Mode::Hard)) && product.model().is_none()
    {
        return Err(format!(
            "a {} cannot be cut into hard slices: leave out the mode",
            product.name
        ));
    }
    Ok((product, mode))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nodes_are_numbered_by_product_across_modes() {
        let Fleet(nodes) = "310p:dynamic=2, 910B, a3=0,310p=1".parse().unwrap();
        let names: Vec<_> = nodes.iter().map(NodePlan::name).collect();
        assert_eq!(names, ["310p-0", "310p-1", "910b-0", "310p-2"]);
        assert_eq!((nodes[1].mode, nodes[3].mode), (Some(Mode::Dynamic), None));
    }

    #[test]
    fn a_mistake_is_named() {
        for (text, want) in [
            ("h100=1", "unknown product \"h100\""),
            ("", "unknown product \"\""),
            ("910b=-1", "\"910b=-1\" does not end in a number"),
            ("910b:fast=1", "unknown mode \"fast\""),
            ("950:hard=1", "cannot be cut"),
            ("910=600,a3=401", "at most 1000"),
        ] {
            let error = text.parse::<Fleet>().unwrap_err();
            assert!(error.contains(want), "{text}: {error}");
        }
    }
}
