//! What the scheduler tells Prometheus.

use prometheus_client::{
    metrics::{
        counter::Counter,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Metric, Registry},
};
use sirdar_placement::Totals;

pub struct Metrics {
    pub bound: Counter,
    pub failed: Counter,
    pub evicted: Counter,
    pub released: Counter,
    pub queue_wait: Histogram,
    pub binding: Histogram,
    pub deciding: Histogram,
    healthy_chips: Gauge,
    free_chips: Gauge,
    fragmented_chips: Gauge,
    waiting_groups: Gauge,
    waiting_pods: Gauge,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
            registry.register(name, help, metric.clone());
            metric
        }
        let all = registry.sub_registry_with_prefix("sirdar_scheduler");
        let seconds = |least| Histogram::new(exponential_buckets(least, 4.0, 11));
        Self {
            bound: add(all, "bound_pods", "Pods bound", Counter::default()),
            failed: add(
                all,
                "failed_bindings",
                "Bindings that the API server refused",
                Counter::default(),
            ),
            evicted: add(all, "evicted_pods", "Pods evicted to make room", Counter::default()),
            released: add(
                all,
                "released_pods",
                "Pods deleted because their gang could not be completed",
                Counter::default(),
            ),
            queue_wait: add(
                all,
                "queue_wait_seconds",
                "How long a gang waited before it was placed",
                seconds(0.25),
            ),
            binding: add(
                all,
                "binding_seconds",
                "From the decision on a pod to its Binding's reply",
                seconds(0.001),
            ),
            deciding: add(
                all,
                "decision_seconds",
                "The time spent on one batch of changes",
                seconds(0.000_01),
            ),
            healthy_chips: add(all, "healthy_chips", "Chips that can take pods", Gauge::default()),
            free_chips: add(all, "free_chips", "Healthy chips that nobody holds", Gauge::default()),
            fragmented_chips: add(
                all,
                "fragmented_chips",
                "Free chips on partly used nodes",
                Gauge::default(),
            ),
            waiting_groups: add(
                all,
                "waiting_groups",
                "Groups with pods that wait",
                Gauge::default(),
            ),
            waiting_pods: add(all, "waiting_pods", "Pods that wait", Gauge::default()),
        }
    }

    pub fn set_totals(&self, totals: Totals) {
        for (gauge, value) in [
            (&self.healthy_chips, totals.healthy_chips),
            (&self.free_chips, totals.free_chips),
            (&self.fragmented_chips, totals.fragmented_chips),
            (&self.waiting_groups, totals.waiting_groups),
            (&self.waiting_pods, totals.waiting_pods),
        ] {
            gauge.set(value.cast_signed());
        }
    }
}
