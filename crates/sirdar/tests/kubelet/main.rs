//! The real binary under a real kubelet, containerd and runc, against a stub of the driver library.
//!
//! These need root, and say that they were skipped without it.

mod agent;
mod chart;
mod host;
mod sandbox;
mod table;

const BIN: &str = env!("CARGO_BIN_EXE_sirdar");
