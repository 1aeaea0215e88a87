//! Queues, gangs, topology, slices and preemption, with reasons.
