//! The AscendJob resource, and the labels and variables of its pods.
