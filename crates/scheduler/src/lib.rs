//! The gang scheduler: from the cluster to placement and back.
