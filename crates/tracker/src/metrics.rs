//! What the tracker counts.

use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};
use sirdar_api::job_summary::Summary;

type Label = [(&'static str, &'static str); 1];

#[derive(Clone, Default)]
pub struct Metrics {
    jobs: Family<Label, Gauge>,
    passes: Counter,
    refusals: Family<Label, Counter>,
    switches: Family<Label, Counter>,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self::default();
        registry.register("sirdar_tracked_jobs", "Jobs that have a summary", metrics.jobs.clone());
        registry.register(
            "sirdar_summary_passes",
            "Times that a job's summary was worked out",
            metrics.passes.clone(),
        );
        registry.register(
            "sirdar_grpc_refusals",
            "gRPC calls that were turned away",
            metrics.refusals.clone(),
        );
        registry.register(
            "sirdar_hot_switches",
            "Hot switches that have ended",
            metrics.switches.clone(),
        );
        metrics
    }

    pub fn count_job(&self, summary: &Summary, by: i64) {
        let status = if summary.deleted { "deleted" } else { summary.status.name() };
        self.jobs.get_or_create(&[("status", status)]).inc_by(by);
    }

    pub fn count_pass(&self) {
        self.passes.inc();
    }

    pub fn count_refusal(&self, reason: &'static str) {
        self.refusals.get_or_create(&[("reason", reason)]).inc();
    }

    pub fn count_switch(&self, outcome: &'static str) {
        self.switches.get_or_create(&[("outcome", outcome)]).inc();
    }
}
