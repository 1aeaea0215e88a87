//! Every Kubernetes object, annotation and message that Sirdar reads or writes.
//!
//! Each wire name is spelled here, once. This crate knows formats and no behaviour.

pub mod access;
pub mod ascend_job;
pub mod assignment;
pub mod chip_state;
pub mod core;
pub mod crd;
pub mod group;
pub mod incumbent;
pub mod job_summary;
pub mod kubelet;
pub mod lease;
pub mod node_info;
pub mod rank_table;
pub mod recovery;
pub mod report;
pub mod services;
pub mod serving;
pub mod vnpu;
pub mod volcano_job;
