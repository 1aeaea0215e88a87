//! What faults cost.

use std::sync::atomic::AtomicU64;

use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};
use sirdar_api::{core::Timestamp, recovery::Record};

#[derive(Clone)]
pub struct Metrics {
    restarts: Family<[(&'static str, &'static str); 1], Counter>,
    recovery_seconds: Histogram,
    chip_hours_lost: Counter<f64, AtomicU64>,
    pub breaker_open: Gauge,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self {
            restarts: Family::default(),
            recovery_seconds: Histogram::new(exponential_buckets(0.05, 2.0, 16)),
            chip_hours_lost: Counter::default(),
            breaker_open: Gauge::default(),
        };
        registry.register(
            "sirdar_job_restarts",
            "Restarts of jobs, by cause",
            metrics.restarts.clone(),
        );
        registry.register(
            "sirdar_recovery_seconds",
            "From a fault until its job runs again",
            metrics.recovery_seconds.clone(),
        );
        registry.register(
            "sirdar_chip_hours_lost",
            "Chips of a job times the length of its restarts",
            metrics.chip_hours_lost.clone(),
        );
        registry.register(
            "sirdar_recovery_breaker_open",
            "1 while a burst of faults stops evictions",
            metrics.breaker_open.clone(),
        );
        metrics
    }

    /// Counts what has happened between two versions of a job's record.
    pub fn observe(&self, old: &Record, new: &Record, chips: impl FnOnce() -> usize) {
        let begun = new.restarts.iter().filter(|restart| restart.number > Some(old.count));
        for fault in begun.filter_map(|restart| restart.faults.first()) {
            self.restarts.get_or_create(&[("cause", fault.cause.name())]).inc();
        }
        let Some(was_open) = old.current() else { return };
        if let Some(over) =
            new.restarts.iter().find(|restart| restart.number == was_open.number && restart.resumed)
        {
            let seconds = over.time_lost(Timestamp::now()).as_secs_f64();
            self.recovery_seconds.observe(seconds);
            self.chip_hours_lost.inc_by(seconds * chips() as f64 / 3600.0);
        }
    }
}
