//! One shared set of watches on a Kubernetes cluster, and the writes to it.
