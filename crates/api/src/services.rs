//! The gRPC services that training code calls.
