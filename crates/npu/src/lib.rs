//! Ascend chips as data: ids, products, topologies, templates and fault levels.
//!
//! This crate does no I/O.

mod family;
mod fault;
mod ids;
mod layout;
mod product;
mod template;

pub use family::Family;
pub use fault::{FaultLevel, UnknownLevel};
pub use ids::{LogicalId, PhysicalId};
pub use layout::Layout;
pub use product::{Product, UnknownProduct};
pub use template::{Carved, ChipModel, Dvpp, Template};
