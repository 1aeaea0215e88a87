//! `sirdar lab`, as its users meet it.

mod chart;
mod command;
mod kubelet;

const BIN: &str = env!("CARGO_BIN_EXE_sirdar");
