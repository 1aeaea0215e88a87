//! One module for each command, with its `Args` and its `run`.

pub mod agent;
pub mod chip;
pub mod control;
pub mod crds;
pub mod demo;
pub mod doctor;
pub mod get;
pub mod lab;
pub mod replay;
pub mod trace;
pub mod ui;
pub mod why;
