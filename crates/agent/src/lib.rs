//! The node agent: device plugin, health, reset, slices and metrics.
