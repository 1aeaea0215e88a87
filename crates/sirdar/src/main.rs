//! Runs a Kubernetes cluster of Huawei Ascend NPUs.

fn main() {}
