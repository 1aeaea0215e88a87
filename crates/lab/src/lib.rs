//! A local Kubernetes control plane with simulated Ascend nodes.
//!
//! etcd, the API server and the controller manager are the real programs. Only chips and kubelets
//! are simulated.

mod control_plane;
mod port;
mod process;
mod programs;

pub use control_plane::{ControlPlane, ControlPlaneOptions};
pub use port::Port;
pub use process::Process;
pub use programs::Program;

/// The annotation that ends a pod of the lab: `"5s:1"` is after 5 s, with exit code 1.
pub const EXIT_ANNOTATION: &str = "sirdar/lab-exit";
