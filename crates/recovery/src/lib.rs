//! Reschedules training jobs after faults.
