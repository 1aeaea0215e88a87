//! InferServiceSet, InferService and InstanceSet.
