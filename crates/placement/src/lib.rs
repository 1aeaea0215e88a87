//! Queues, gangs, topology, slices and preemption, with reasons.
//!
//! This crate knows nothing of Kubernetes, async or the clock.
#![allow(dead_code)]

mod decision;
mod explanation;
mod spec;

pub use decision::*;
pub use explanation::*;
pub use spec::*;
