//! `sirdar lab`, as its users meet it.

mod chart;
mod command;
mod kubelet;
mod kubernetes;

const BIN: &str = env!("CARGO_BIN_EXE_sirdar");
