//! Multi-role inference services: start-up in order, scaling, rolling updates and recovery.
//!
//! A service is always considered whole, because its roles wait for one another. Each pass goes one way:
//!
//! | Module | Gives |
//! |---|---|
//! | `snapshot` | the objects of one service, as they are |
//! | `model` | its roles and instances, with their health and versions |
//! | `handover`, `ledger` | what must be stored before anything is touched |
//! | `moves` | which instances to create and delete |
//! | `plan`, `children`, `pods` | the writes that do so |
//! | `report` | the statuses |
//!
//! Only `driver` reads the clock or talks to the cluster. This crate must not know how pods are placed, nor how faults
//! are found: it sees only the marks on pods.

mod children;
mod driver;
mod gang;
mod handover;
mod ledger;
mod model;
mod moves;
mod plan;
mod pods;
mod report;
mod set;
mod snapshot;
mod spec;
#[cfg(test)]
mod tests;
mod write;

use std::time::Duration;

pub use driver::start;

#[derive(Clone, Debug)]
pub struct Options {
    /// How long a node may be not ready before the pods of services on it are deleted by force.
    pub node_lost_after: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self { node_lost_after: Duration::from_secs(60) }
    }
}
