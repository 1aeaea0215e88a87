//! Ascend chips as data: ids, products, topologies, templates and fault levels.
//!
//! This crate does no I/O.

mod catalog;
mod family;
mod fault;
mod hint;
mod ids;
mod layout;
mod product;
mod set;
mod template;

pub use catalog::{Catalog, TemplateError};
pub use family::Family;
pub use fault::{FaultLevel, UnknownLevel};
pub use hint::{Hint, UnknownPolicy};
pub use ids::{LogicalId, PhysicalId};
pub use layout::{CardUse, Choice, Layout, Usage};
pub use product::{Product, UnknownProduct};
pub use set::ChipSet;
pub use template::{Carved, ChipModel, CpuLevel, Dvpp, Template};
