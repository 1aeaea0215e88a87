//! Assembles the control plane: parts, leader election, health and metrics.
