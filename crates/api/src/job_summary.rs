//! Job summary and cluster-info ConfigMaps.
