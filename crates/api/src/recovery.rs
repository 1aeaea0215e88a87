//! The labels that steer recovery, its history, and the hot-switch marks.
