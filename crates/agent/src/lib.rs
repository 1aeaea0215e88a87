//! The node agent: device plugin, health, reset, slices and metrics.
//!
//! This crate must not know whether its chips are real.

mod config;
pub mod operator;

pub use config::{Config, Handover, HotReset, Mode, Timings};
