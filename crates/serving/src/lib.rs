//! Multi-role inference services.
