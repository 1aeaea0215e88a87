//! A local Kubernetes control plane with simulated Ascend nodes.
