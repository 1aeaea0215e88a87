//! Benchmarks of Sirdar beside its peers.

fn main() {}
