//! The Ascend driver library and simulated chips behind one trait.
