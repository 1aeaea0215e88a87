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
use sirdar_api::{
    core::Timestamp,
    recovery::{Cause, Record},
};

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
        // A counter that first shows at 1 has no increase for an alert to see.
        Cause::ALL.into_iter().for_each(|cause| _ = metrics.restarts_by(cause));
        metrics
    }

    /// Counts what has happened between two versions of a job's record.
    pub fn observe(&self, old: &Record, new: &Record, chips: impl Fn() -> i64) {
        let (ended_before, now) =
            (old.count.saturating_sub(old.current().is_some().into()), Timestamp::now());
        for restart in new.restarts.iter().filter(|restart| restart.number > Some(ended_before)) {
            if let Some(fault) = restart.faults.first().filter(|_| restart.number > Some(old.count))
            {
                self.restarts_by(fault.cause).inc();
            }
            let seconds = restart.time_lost(now).as_secs_f64();
            if restart.ended.is_some() {
                self.chip_hours_lost.inc_by(seconds * chips() as f64 / 3600.0);
            }
            if restart.resumed {
                self.recovery_seconds.observe(seconds);
            }
        }
    }

    fn restarts_by(&self, cause: Cause) -> Counter {
        self.restarts.get_or_create(&[("cause", cause.name())]).clone()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use sirdar_api::{core::Pod, recovery::Fault};

    use super::*;

    #[test]
    fn each_restart_is_counted_once_whether_or_not_the_job_resumed_and_whatever_was_seen() {
        let at = |minutes| Timestamp::UNIX_EPOCH + Duration::from_mins(minutes);
        let fault = |cause| Fault::new(cause, &Pod::default(), "");
        let mut versions = vec![Record::default(); 4];
        for (skipped, record) in versions.iter_mut().enumerate().skip(1) {
            record.begin(fault(Cause::CardUnhealthy), [].into_iter(), at(0));
            if skipped > 1 {
                record.begin(fault(Cause::PodFailed), [].into_iter(), at(30));
            }
        }
        versions[3].end(true, at(90));
        for seen in [&[0, 1, 1, 2, 3, 3][..], &[0, 3]] {
            let metrics = Metrics::register(&mut Registry::default());
            for pair in seen.windows(2) {
                metrics.observe(&versions[pair[0]], &versions[pair[1]], || 16);
            }
            let counts = Cause::ALL.map(|cause| metrics.restarts_by(cause).get());
            assert_eq!((counts.iter().sum(), metrics.chip_hours_lost.get()), (2, 24.0));
        }
    }
}
