//! Ascend chips as data: ids, products, topologies, templates and fault levels.
//!
//! This crate does no I/O.

mod family;
mod fault;
mod ids;

pub use family::Family;
pub use fault::{FaultLevel, UnknownLevel};
pub use ids::{LogicalId, PhysicalId};
