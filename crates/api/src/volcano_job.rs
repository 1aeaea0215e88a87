//! Volcano's Job resource.
