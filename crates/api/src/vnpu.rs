//! The dialects in which pods ask for, and are given, slices of a chip.
