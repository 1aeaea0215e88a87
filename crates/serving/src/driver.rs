//! Reads the caches, asks for a plan, and makes its writes.

mod nodes;
mod reporter;
mod shelf;
mod world;

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::{FutureExt, StreamExt, stream};
use prometheus_client::{metrics::counter::Counter, registry::Registry};
use sirdar_api::core::{Key, Meta, Timestamp};
use sirdar_cluster::{Cluster, Error, Outcome, Part, Severity, WorkQueue};

use self::{reporter::Reporter, world::World};
use crate::{
    Options,
    model::Service,
    plan::{self, Plan, Stage},
    report::{self, Refusal},
    write::{Step, Verb, Write},
};

const WORKERS: usize = 8;
const STEPS_AT_ONCE: usize = 16;
/// More than the stages of a plan take.
const ROUNDS: usize = 10;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Work {
    Set(Key),
    Service(Key),
}

/// Opens the watches. The returned future does the work.
pub async fn start(
    cluster: &Cluster,
    options: Options,
    metrics: &mut Registry,
) -> anyhow::Result<Part> {
    let queue = WorkQueue::new();
    let world = Arc::new(World::watch(cluster, &queue, options).await?);
    let reporter = Reporter::new(world.clone(), metrics);
    let driver =
        Driver { world, reporter, passes: Counter::default(), working: AtomicUsize::new(0) };
    metrics.register(
        "sirdar_serving_passes",
        "Times that an inference service or set was looked at",
        driver.passes.clone(),
    );
    Ok(async move {
        let work = queue.run(WORKERS, |work| driver.pass(work).boxed());
        let is_busy = || driver.working.load(Relaxed) >= WORKERS - 1;
        tokio::try_join!(work, driver.reporter.run(&is_busy)).map(drop)
    }
    .boxed())
}

struct Driver {
    world: Arc<World>,
    reporter: Reporter,
    passes: Counter,
    working: AtomicUsize,
}

/// A write that did not happen.
struct Setback {
    refusal: Refusal,
    error: Error,
    /// Whether it lost a race or a connection, which is nothing to tell the user.
    is_passing: bool,
}

impl Driver {
    async fn pass(&self, work: Work) -> Outcome {
        self.passes.inc();
        self.working.fetch_add(1, Relaxed);
        let outcome = match work {
            Work::Set(key) => self.set(key).await,
            Work::Service(key) => self.service(key).await,
        };
        self.working.fetch_sub(1, Relaxed);
        outcome
    }

    async fn set(&self, key: Key) -> Outcome {
        let Some(mut set) = self.world.set(&key) else { return Ok(None) };
        let steps = set.plan();
        let setbacks = self.apply(&key.namespace, steps).await;
        if let Some(refusals) = refusals(&setbacks) {
            set = self.world.set(&key).unwrap_or(set);
            self.reporter.send(&key.namespace, set.report(&refusals, Timestamp::now()));
        }
        outcome(setbacks, None)
    }

    async fn service(&self, key: Key) -> Outcome {
        let mut rejection = None::<Setback>;
        for _ in 0..ROUNDS {
            let snapshot = || {
                self.world.snapshot(&key, rejection.as_ref().map(|it| it.refusal.message.clone()))
            };
            let report = |service: &Service, refusals: &[Refusal]| {
                self.reporter.send(&key.namespace, report::service(service, refusals))
            };
            let (Plan { stage, steps }, deadline) = {
                let snapshot = snapshot();
                let service = Service::read(&snapshot);
                let plan = plan::plan(&service);
                if plan.steps.is_empty() {
                    report(&service, &[]);
                }
                (plan, plan::next_deadline(&service))
            };
            let mut setbacks = self.apply(&key.namespace, steps).await;
            match refusals(&setbacks) {
                Some(_) if stage != Stage::Act && setbacks.is_empty() => continue,
                // The roles that exist are still looked after.
                Some(_) if stage == Stage::HandDown => {
                    rejection = setbacks.pop();
                    continue;
                }
                Some(refusals) if !refusals.is_empty() => {
                    report(&Service::read(&snapshot()), &refusals)
                }
                // What was written has queued another pass, which reports.
                _ => {}
            }
            setbacks.extend(rejection.filter(|rejection| !rejection.error.is_invalid()));
            let wait = deadline
                .map(|time| time.duration_since(Timestamp::now()).try_into().unwrap_or_default());
            if let Some(wait) = wait.filter(|_| !setbacks.is_empty()) {
                self.world.revisit_after(key, wait);
            }
            return outcome(setbacks, wait);
        }
        anyhow::bail!(
            "its InstanceSets do not stay as they are written; is something else changing them?"
        )
    }

    async fn apply(&self, namespace: &str, steps: Vec<Step>) -> Vec<Setback> {
        let steps: Vec<_> =
            steps.into_iter().map(|step| self.take(namespace, step).boxed()).collect();
        let results: Vec<_> = stream::iter(steps).buffered(STEPS_AT_ONCE).collect().await;
        results.into_iter().filter_map(Result::err).collect()
    }

    async fn take(&self, namespace: &str, step: Step) -> Result<(), Setback> {
        for write in &step.writes {
            self.write(namespace, write).await.map_err(|error| {
                let is_new = matches!(write.verb, Verb::Create(_));
                let is_passing = error.is_transient()
                    || (!is_new && (error.is_not_found() || error.is_conflict()));
                let message = match &error {
                    Error::Refused { message, .. } => {
                        format!("{} {} is refused: {message}", write.kind.kind, write.name)
                    }
                    other => other.to_string(),
                };
                let message = message[..message.floor_char_boundary(1024)].to_owned();
                Setback {
                    refusal: Refusal { role: step.role.clone(), kind: write.kind, message },
                    error,
                    is_passing,
                }
            })?;
        }
        Ok(())
    }

    async fn write(&self, namespace: &str, write: &Write) -> Result<(), Error> {
        let (cluster, kind, key) =
            (&self.world.cluster, write.kind, Key::new(namespace, &write.name));
        let shelf = self.world.shelf(kind)?;
        match &write.verb {
            Verb::Create(object) => shelf.create(cluster, namespace, object).await,
            Verb::Patch(patch) => shelf.patch(&key, patch).await,
            Verb::Delete { uid, how } => {
                tracing::info!("deleting {} {key}", kind.kind);
                shelf.delete(&key, uid, *how).await
            }
            Verb::Confirm { uid } => shelf.confirm(cluster, &key, uid).await,
            Verb::Try(object) => match cluster.dry_run(kind, namespace, object).await {
                // Its name is taken, and its share of a quota, by the instance that it is to replace.
                Err(error)
                    if error.is_conflict() || error.to_string().contains("exceeded quota") =>
                {
                    Ok(())
                }
                verdict => verdict,
            },
            Verb::Warn { uid, reason, message } => {
                let about = Meta {
                    namespace: key.namespace,
                    name: key.name,
                    uid: uid.clone(),
                    ..Meta::default()
                };
                cluster.event(kind, &about, Severity::Warning, reason, message).await;
                Ok(())
            }
        }
    }
}

/// What to tell the user; `None` if it is too soon to say.
fn refusals(setbacks: &[Setback]) -> Option<Vec<Refusal>> {
    setbacks.iter().map(|setback| (!setback.is_passing).then(|| setback.refusal.clone())).collect()
}

/// Even an invalid write is tried again, since what it clashed with, such as a node port, may go.
fn outcome(setbacks: Vec<Setback>, wait: Option<Duration>) -> Outcome {
    setbacks.into_iter().next().map_or(Ok(wait), |setback| Err(setback.error.into()))
}
