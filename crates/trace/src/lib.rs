//! Import, align and explain multi-rank profiler traces.
