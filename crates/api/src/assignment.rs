//! The pod annotations that record which chips a pod holds.
