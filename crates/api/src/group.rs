//! PodGroups and queues, and the labels and annotations that steer placement.
