//! The loop: take in changes, let the engine decide, and carry the decisions out.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use sirdar_api::{
    assignment::PREDICATE_TIME,
    core::{Key, Kind, Pod},
};
use sirdar_cluster::{Cluster, Error, Severity};
use sirdar_placement::{Binding, Decision, Name, PodRef, Time};
use tokio::{task::JoinSet, time::Instant};

use crate::{
    Options,
    annotate::Placed,
    binder::{Binder, Order, Outcome},
    metrics::Metrics,
    mirror::{Complaint, Mirror},
    now,
    reporter::Reporter,
    sources::Sources,
};

/// How long changes gather before queues, metrics and the records on PodGroups are brought up to date.
const BOOKKEEPING: Duration = Duration::from_millis(500);

/// How often a Binding is sent before its chips are given up, which may let another gang take the room of a half-bound
/// one. With pauses that treble, this outlasts the seconds in which a restarted API server refuses everybody.
const TRIES: u32 = 4;
const FIRST_PAUSE: Duration = Duration::from_millis(250);

/// What an errand leaves to do.
enum Sequel {
    Resend(Order),
    Unbook(Arc<Pod>),
    /// With the UID of the pod.
    EvictionRefused(Name),
}

struct Driver {
    cluster: Cluster,
    mirror: Mirror,
    binder: Binder,
    reporter: Reporter,
    metrics: Metrics,
    /// Evictions, Events and pauses under way.
    errands: FuturesUnordered<BoxFuture<'static, Option<Sequel>>>,
    last_bind_time: u128,
}

/// With `takes_over`, it decides nothing until it has seen all that the previous leader bound.
pub async fn run(
    cluster: Cluster,
    sources: Sources,
    options: Options,
    metrics: Metrics,
    takes_over: bool,
) -> anyhow::Result<()> {
    // A task of its own, so that the API server answers while the mirror fills.
    let mut prelude = JoinSet::new();
    if takes_over {
        let (cluster, sources) = (cluster.clone(), sources.clone());
        prelude.spawn(async move { sources.catch_up(&cluster).await });
    }
    let reporter = Reporter::new(&cluster, sources.clone());
    let driver = Driver {
        binder: Binder::new((*cluster).clone()),
        cluster,
        mirror: Mirror::new(sources, options),
        reporter: reporter.clone(),
        metrics,
        errands: FuturesUnordered::new(),
        last_bind_time: 0,
    };
    tokio::select! {
        ended = driver.run(prelude).boxed() => ended,
        ended = reporter.run().boxed() => ended,
    }
}

impl Driver {
    async fn run(mut self, mut prelude: JoinSet<()>) -> anyhow::Result<()> {
        tokio::task::yield_now().await;
        let mut changes = self.mirror.sources.subscribe();
        self.mirror.apply((0..changes.len()).map_while(|_| changes.try_recv().ok()));
        prelude.join_next().await.transpose()?;
        let mut batch = Vec::new();
        let mut books_due: Option<Instant> = None;
        loop {
            // Each batch is all that has come, so that nothing is decided on half of the first list.
            batch.extend((0..changes.len()).map_while(|_| changes.try_recv().ok()));
            let began = Instant::now();
            self.mirror.apply(std::mem::take(&mut batch));
            self.decide();
            self.metrics.deciding.observe(began.elapsed().as_secs_f64());
            books_due.get_or_insert(began + BOOKKEEPING);
            let wake = self
                .mirror
                .engine
                .next_wake()
                .and_then(|at| Instant::now().checked_add(at.saturating_sub(now())));
            loop {
                self.reporter.set_backlog(self.binder.backlog());
                tokio::select! {
                    Some((order, outcome)) = self.binder.next() => self.ended(order, outcome),
                    Some(change) = changes.recv() => break batch.push(change),
                    Some(sequel) = self.errands.next() => {
                        if let Some(sequel) = sequel {
                            break self.follow_up(sequel);
                        }
                    }
                    () = until(wake) => break,
                    () = until(books_due) => {
                        books_due = None;
                        self.keep_books();
                    }
                }
            }
        }
    }

    fn decide(&mut self) {
        let now = now();
        for decision in self.mirror.engine.decide(now) {
            match decision {
                Decision::Bind { group, pods, distributed, since } => {
                    self.metrics.queue_wait.observe(now.saturating_sub(since).as_secs_f64());
                    let group = api_key(&group);
                    pods.iter().for_each(|binding| self.bind(&group, binding, distributed, now));
                }
                Decision::Evict { group, victims, reason } => {
                    tracing::info!("evicting {} pods for {group}: {reason}", victims.len());
                    victims.iter().for_each(|victim| self.evict(victim, &reason));
                }
                Decision::Release { group, pods } => {
                    tracing::warn!(
                        "releasing {} pods of {group}, which could not be bound whole",
                        pods.len()
                    );
                    self.metrics.released.inc_by(pods.len() as u64);
                    pods.iter().for_each(|pod| self.reporter.release(pod));
                }
                Decision::Status { group, status } => {
                    self.reporter.set_status(api_key(&group), status)
                }
            }
        }
        for Complaint { kind, about, reason, message } in self.mirror.complaints.drain(..) {
            let cluster = self.cluster.clone();
            tracing::warn!("{} {}: {message}", kind.kind, about.key());
            let event = async move {
                cluster.event(kind, &about, Severity::Warning, reason, &message).await
            };
            self.errands.push(event.map(|()| None).boxed());
        }
    }

    fn bind(&mut self, group: &Key, binding: &Binding, distributed: bool, now: Time) {
        let sources = &self.mirror.sources;
        let pod = self.mirror.waiting(group, &binding.pod.uid).cloned();
        // The node may have gone since the batch was taken.
        let Some((pod, node)) = pod.zip(sources.nodes.get(&Key::cluster_wide(&*binding.node)))
        else {
            return self.mirror.engine.release(&binding.pod.uid, now);
        };
        let health = sources.health.get(&binding.node);
        let placed = Placed {
            pod: &pod,
            binding,
            node: &node,
            health: &health,
            distributed,
            time: self.next_bind_time(),
        };
        let annotations = placed.annotations();
        self.binder.push(Order {
            pod,
            node: binding.node.clone(),
            annotations,
            decided: now,
            failures: 0,
        });
    }

    fn next_bind_time(&mut self) -> u128 {
        self.last_bind_time = now().as_nanos().max(self.last_bind_time + 1);
        self.last_bind_time
    }

    fn ended(&mut self, mut order: Order, outcome: Outcome) {
        let error = match outcome {
            Outcome::Bound => {
                self.metrics.bound.inc();
                return self
                    .metrics
                    .binding
                    .observe(now().saturating_sub(order.decided).as_secs_f64());
            }
            Outcome::Overtaken => return,
            Outcome::Failed(error) => error,
        };
        self.metrics.failed.inc();
        order.failures += 1;
        let cluster = self.cluster.clone();
        let errand = async move {
            if order.failures >= TRIES {
                let pod = &order.pod.metadata;
                tracing::warn!("pod {} was not bound: {error}", pod.key());
                cluster
                    .event(Kind::POD, pod, Severity::Warning, "FailedBinding", &error.to_string())
                    .await;
                if !may_yet_land(&error) {
                    return Some(Sequel::Unbook(order.pod));
                }
            }
            tokio::time::sleep(FIRST_PAUSE * 3u32.pow(order.failures.min(TRIES) - 1)).await;
            Some(Sequel::Resend(order))
        };
        self.errands.push(errand.boxed());
    }

    fn follow_up(&mut self, sequel: Sequel) {
        match sequel {
            Sequel::Resend(mut order) => {
                if let Some(time) = order.annotations.get_mut(PREDICATE_TIME) {
                    *time = self.next_bind_time().to_string();
                }
                self.binder.push(order);
            }
            Sequel::Unbook(pod) => self.mirror.engine.release(&pod.metadata.uid, now()),
            Sequel::EvictionRefused(uid) => self.mirror.engine.eviction_refused(&uid, now()),
        }
    }

    fn evict(&mut self, victim: &PodRef, reason: &str) {
        let Some(pod) = self.mirror.sources.pod(victim) else { return };
        let (cluster, uid, reason) = (self.cluster.clone(), victim.uid.clone(), reason.to_owned());
        let evicted = self.metrics.evicted.clone();
        let eviction = async move {
            if let Err(error) = cluster.evict(&pod.metadata).await {
                tracing::warn!("pod {} was not evicted: {error}", pod.metadata.key());
                return Some(Sequel::EvictionRefused(uid));
            }
            evicted.inc();
            cluster.event(Kind::POD, &pod.metadata, Severity::Warning, "Preempted", &reason).await;
            None
        };
        self.errands.push(eviction.boxed());
    }

    fn keep_books(&mut self) {
        for (key, record) in self.mirror.take_records() {
            self.reporter.set_record(key, record);
        }
        self.reporter.set_queues(self.mirror.engine.queues());
        self.metrics.set_totals(self.mirror.engine.totals());
    }
}

/// A request that timed out may still be carried out, so its chips must not be given to another pod.
fn may_yet_land(error: &Error) -> bool {
    matches!(error, Error::Unreachable { .. }) || error.code() == Some(504)
}

fn api_key(key: &sirdar_placement::Key) -> Key {
    Key::new(&*key.namespace, &*key.name)
}

async fn until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}
