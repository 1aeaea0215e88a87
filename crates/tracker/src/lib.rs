//! Job summaries, cluster health summaries and their gRPC services.
