//! Runs the sirdar binary and real Kubernetes for tests and benchmarks.
//!
//! ```no_run
//! # async fn example(binary: &str, manifest: &str) {
//! use sirdar_testkit::{Kind, Rig};
//!
//! let rig = Rig::lab(binary, "910b=2").start().await;
//! rig.apply(manifest).await;
//! rig.wait_for(Kind::POD, "default/job-master-0", |pod| pod["status"]["phase"] == "Running").await;
//! # }
//! ```
//!
//! Whatever goes wrong here panics with the reason, and a [`Rig`] that is dropped by a panic prints
//! the end of each of its logs.

mod commands;
mod daemon;
mod measure;
mod objects;
mod rig;
mod scratch;
mod shared;
mod stub_driver;
mod stub_node;
mod wait;

pub use commands::Output;
pub use daemon::Daemon;
pub use measure::{Usage, metric};
pub use objects::documents;
pub use rig::{Rig, Setup};
pub use shared::{shared, skip};
pub use sirdar_api::core::Kind;
pub use sirdar_cluster::Scope;
pub use sirdar_lab::{ControlPlaneOptions, Port, Program};
pub use stub_driver::StubDriver;
pub use stub_node::{DeviceList, StubNode};
pub use wait::eventually;

/// `expect`, with the whole chain of causes on one line.
trait OrFail<T> {
    fn or_fail(self, doing: &str) -> T;
}

impl<T, E: Into<anyhow::Error>> OrFail<T> for Result<T, E> {
    #[track_caller]
    fn or_fail(self, doing: &str) -> T {
        match self {
            Ok(value) => value,
            Err(error) => panic!("{doing}: {:#}", error.into()),
        }
    }
}
