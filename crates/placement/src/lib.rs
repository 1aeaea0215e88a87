//! Queues, gangs, topology, slices and preemption, with reasons.
//!
//! This crate knows nothing of Kubernetes, async or the clock. A driver tells an [`Engine`] what
//! exists, calls [`Engine::decide`], and carries out the [`Decision`]s.
//!
//! From the bottom up: `fleet` models nodes and pods; `fit` judges one pod on one node, weighing
//! waste by the `mix` of requests seen; `ranking` keeps that judgement for all nodes; `plan` seats a
//! whole `job` or nothing; `queues` and the `waitlist` say whose turn it is; `engine` joins them.

mod amounts;
mod decision;
mod diagnosis;
mod engine;
mod explanation;
mod fit;
mod fleet;
mod gang;
mod job;
mod mix;
mod plan;
mod queues;
mod ranking;
pub mod replay;
mod shape;
mod slab;
mod spec;
mod waitlist;

pub use decision::*;
pub use engine::Engine;
pub use explanation::*;
pub use spec::*;
