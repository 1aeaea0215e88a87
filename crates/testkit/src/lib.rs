//! Runs the sirdar binary and real Kubernetes for tests and benchmarks.
