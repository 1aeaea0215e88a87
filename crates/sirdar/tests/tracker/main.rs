//! `sirdar control --only tracker` against a real API server, with grpcurl as its gRPC client.

mod access;
mod faults;
mod golden;
mod grpcurl;
mod hot_switch;
mod signals;
mod site;
mod summaries;
