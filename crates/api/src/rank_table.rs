//! Rank tables, in both dialects and every version.
