//! The chip, switch and node reports that agents publish.
