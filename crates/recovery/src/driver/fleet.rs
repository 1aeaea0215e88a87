//! Feeds the circuit breaker with the health of all nodes, and keeps its state in the cluster.

use std::{collections::HashSet, sync::Arc, time::Duration};

use serde_json::json;
use sirdar_api::{
    core::{Kind, Pod, Timestamp},
    rank_table::needs_chips,
    recovery::{BREAKER_KEY, BREAKER_RESUME, Breaker},
};
use sirdar_cluster::{
    Outcome, Severity,
    health::{NodeHealth, Presence, TroubleKind},
};

use super::{Driver, Work};
use crate::{breaker, diagnosis};

/// A fault that leaves the breaker as it was can wait to be saved until its jobs have recovered.
const SAVE_DELAY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Fleet {
    breaker: Breaker,
    /// The nodes that exist.
    present: HashSet<String>,
    /// Whether every node has been heard of, so that a share of them means something.
    listed: bool,
}

impl Driver {
    pub(super) fn breaker_is_open(&self) -> bool {
        self.fleet.lock().breaker.is_open()
    }

    pub(super) fn restore_breaker(&self) {
        self.fleet.lock().breaker =
            Breaker::read(self.stored_breaker.get(&Breaker::key()).as_deref());
        // Nodes that vanished while nobody watched are known only through their pods.
        let nodes: Vec<_> = self.residents.lock().keys().cloned().collect();
        nodes.iter().for_each(|node| {
            self.node_changed(node, &NodeHealth::default(), &self.health.get(node))
        });
    }

    pub(super) fn node_changed(&self, node: &str, old: &NodeHealth, new: &NodeHealth) {
        let was_faulty = self.fleet.lock().breaker.faulty_since.contains_key(node);
        let hosts = |which: &dyn Fn(&Arc<Pod>) -> bool| {
            self.pods_on(node).iter().any(|pod| !pod.is_finished() && which(pod))
        };
        let chips: Vec<_> = new.chips.keys().copied().collect();
        let faulty = new.trouble(&chips).is_some_and(|trouble| match trouble.kind {
            TroubleKind::SubHealthy => {
                hosts(&|pod| diagnosis::exits_when_sub_healthy(&self.settings(pod).0))
            }
            TroubleKind::ChipUnhealthy | TroubleKind::NodeUnhealthy => true,
            TroubleKind::NodeLost
                if (old.presence, new.presence) == (Presence::Ready, Presence::NotReady) =>
            {
                true
            }
            // An idle node that is joining, or is being taken away, has no fault.
            TroubleKind::NodeLost => was_faulty || hosts(&|pod| needs_chips(&pod.spec)),
        });
        let mut fleet = self.fleet.lock();
        breaker::note(&mut fleet.breaker, node, faulty, Timestamp::now());
        match new.presence {
            Presence::Missing => fleet.present.remove(node),
            _ => fleet.present.insert(node.to_owned()),
        };
        if fleet.listed && faulty != was_faulty {
            drop(fleet);
            self.settle_breaker();
        }
    }

    pub(super) fn settle_breaker(&self) {
        let (mut guard, now) = (self.fleet.lock(), Timestamp::now());
        let Fleet { breaker, present, listed } = &mut *guard;
        // At the very first start, nothing says that the faults which are there came together.
        if !std::mem::replace(listed, true) && self.stored_breaker.get(&Breaker::key()).is_none() {
            breaker::resume(breaker);
        }
        let was_open = breaker.is_open();
        let burst = &breaker.burst;
        breaker.faulty_since.retain(|node, since| {
            present.contains(node) || burst.contains(node) || breaker::is_recent(*since, now)
        });
        let vanished = breaker.faulty_since.keys().filter(|node| !present.contains(*node)).count();
        breaker::settle(breaker, present.len() + vanished, &self.options, now);
        let is_open = breaker.is_open();
        drop(guard);
        self.metrics.breaker_open.set(is_open.into());
        self.queue.add_after(
            Work::SaveBreaker,
            if is_open == was_open { SAVE_DELAY } else { Duration::ZERO },
        );
        if was_open && !is_open {
            self.release_held_jobs();
        }
    }

    fn release_held_jobs(&self) {
        let (pods, records) = (self.pods.list(), self.records.list());
        pods.iter().filter(|pod| self.is_troubled(pod)).for_each(|pod| self.mark(&pod.metadata));
        let waits =
            records.iter().filter(|it| it.record.underway.is_some() || it.record.verdict.is_some());
        waits.for_each(|record| self.mark(&record.metadata));
    }

    pub(super) async fn save_breaker(&self) -> Outcome {
        let (key, map) = (Breaker::key(), self.stored_breaker.get(&Breaker::key()));
        let resumed =
            map.as_ref().is_some_and(|map| map.metadata.annotations.contains_key(BREAKER_RESUME));
        if resumed {
            breaker::resume(&mut self.fleet.lock().breaker);
            self.metrics.breaker_open.set(0);
            self.release_held_jobs();
        }
        let (old, new) = (Breaker::read(map.as_deref()), self.fleet.lock().breaker.clone());
        if old == new && !resumed && map.is_some() {
            return Ok(None);
        }
        let body = json!({
            "metadata": {
                "name": key.name,
                "resourceVersion": map.as_ref().map(|map| map.metadata.resource_version),
                "annotations": resumed.then(|| json!({BREAKER_RESUME: null})),
            },
            "data": {BREAKER_KEY: serde_json::to_string(&new)?},
        });
        let saved = match map {
            Some(_) => self.stored_breaker.patch(&key, &body).await,
            None => self.stored_breaker.create(&key.namespace, &body).await,
        }?;
        match (old.is_open(), new.is_open()) {
            (false, true) => {
                let since = Timestamp::now().strftime("%F %T UTC");
                let alert = format!(
                    "{} nodes turned faulty by {since}. {}",
                    new.burst.len(),
                    crate::plan::HELD
                );
                tracing::error!("{alert}");
                self.cluster
                    .event(
                        Kind::CONFIG_MAP,
                        &saved.metadata,
                        Severity::Warning,
                        "CircuitBreakerOpen",
                        &alert,
                    )
                    .await;
            }
            (true, false) => tracing::info!("the circuit breaker has closed, so evictions go on"),
            _ => {}
        }
        Ok(None)
    }
}
