//! A local Kubernetes control plane with simulated Ascend nodes.
//!
//! etcd, the API server and the controller manager are the real programs, and each node runs the
//! real agent. Only chips and kubelets are simulated.
//!
//! ```no_run
//! # async fn example() -> anyhow::Result<()> {
//! use sirdar_driver::simulated::Fault;
//! use sirdar_lab::{Lab, LabOptions};
//! use sirdar_npu::PhysicalId;
//!
//! let fleet = "910b=4".parse().map_err(anyhow::Error::msg)?;
//! let lab = Lab::start(&LabOptions::new("lab", fleet)).await?;
//! lab.node("910b-0")?.chips().raise(PhysicalId(3), Fault::default())?;
//! lab.stop().await;
//! # Ok(()) }
//! ```

mod accounts;
mod control_plane;
mod fleet;
mod folder;
mod kubelet;
mod lab;
mod node;
mod orders;
mod port;
mod process;
mod programs;

pub use accounts::{install_account, kubeconfig_for};
pub use control_plane::{ControlPlane, ControlPlaneOptions};
pub use fleet::{Fleet, NodePlan};
pub use kubelet::{EXIT_ANNOTATION, LINGER_ANNOTATION};
pub use lab::{Lab, LabOptions};
pub use node::SimulatedNode;
pub use orders::{Action, Order};
pub use port::Port;
pub use process::Process;
pub use programs::Program;
