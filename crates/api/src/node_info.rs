//! The labels and annotations by which a node describes its chips.
