//! The scheduler against a real API server, the real kube-scheduler, and the lab.

mod cluster;
mod differential;
mod gangs;
mod groups;
mod lab;
mod queues;
mod reports;
mod topologies;
