//! Runs a workload through the engine in simulated time.

mod summary;
mod workload;

use std::collections::BTreeSet;

use serde::{Serialize, Serializer};
use sirdar_npu::PhysicalId;
pub use summary::{SizeSummary, Summary};
pub use workload::{Job, Node, Workload, WorkloadError};

use crate::{DEFAULT_QUEUE, Decision, Engine, Key, Name, Packing, QueueSpec, Settings, Time};

/// A full reason takes a pass over the nodes, so only this many unplaced jobs get one.
const MOST_DIAGNOSED: usize = 100;

/// How a workload is scheduled.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub settings: Settings,
    pub packing: Packing,
    /// First come, first served: nothing passes a job that waits.
    pub fifo: bool,
}

/// What became of one job.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Outcome {
    pub name: String,
    /// `None` if it was never placed.
    #[serde(rename = "start_s", serialize_with = "optional_seconds")]
    pub start: Option<Time>,
    pub pods: Vec<PodPlace>,
    /// Why it was never placed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct PodPlace {
    pub node: Name,
    pub chips: Vec<PhysicalId>,
}

/// At one moment, jobs end before others arrive, and those that still wait then give up.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    End(usize),
    Arrive(usize),
    GiveUp(usize),
}

struct Replay<'a> {
    jobs: &'a [Job],
    engine: Engine,
    packing: Packing,
    events: BTreeSet<(Time, Event)>,
    outcomes: Vec<Outcome>,
    unplaced: usize,
}

/// Replays a workload, and returns the outcome of each job in the order of the file.
pub fn run(workload: &Workload, options: &Options) -> Result<Vec<Outcome>, WorkloadError> {
    workload.check()?;
    let mut engine = Engine::new(Settings { explain_every: None, ..options.settings.clone() });
    engine.set_queue(QueueSpec { fifo: options.fifo, ..QueueSpec::new(DEFAULT_QUEUE) });
    for node in &workload.nodes {
        engine.set_node(node.spec()?);
    }
    let jobs = &workload.jobs[..];
    let unplaced =
        |job: &Job| Outcome { name: job.name.clone(), start: None, pods: Vec::new(), reason: None };
    let mut replay = Replay {
        jobs,
        engine,
        packing: options.packing,
        events: jobs
            .iter()
            .enumerate()
            .map(|(at, job)| (job.arrival(), Event::Arrive(at)))
            .collect(),
        outcomes: jobs.iter().map(unplaced).collect(),
        unplaced: 0,
    };
    while let Some(&(next, event)) = replay.events.first() {
        match replay.engine.next_wake().filter(|&wake| wake < next) {
            Some(wake) => replay.decide(wake),
            None => replay.handle(next, event),
        }
    }
    (0..jobs.len()).for_each(|job| replay.note_reason(job));
    Ok(replay.outcomes)
}

impl Replay<'_> {
    fn handle(&mut self, now: Time, event: Event) {
        self.events.remove(&(now, event));
        match event {
            Event::Arrive(at) => {
                let job = &self.jobs[at];
                self.engine.set_group(job.group(key(at)));
                (0..job.pods)
                    .for_each(|pod| self.engine.set_pod(job.pod(&key(at), pod, self.packing)));
                match job.patience() {
                    Some(Time::ZERO) => {
                        self.decide(now);
                        self.give_up(at);
                    }
                    patience => self
                        .events
                        .extend(patience.map(|patience| (now + patience, Event::GiveUp(at)))),
                }
            }
            Event::End(at) => self.remove(at),
            Event::GiveUp(at) => self.give_up(at),
        }
        // Jobs that end at the same moment free their chips together.
        if !matches!(self.events.first(), Some(&(at, Event::End(_))) if at == now) {
            self.decide(now);
        }
    }

    fn decide(&mut self, now: Time) {
        for decision in self.engine.decide(now) {
            let Decision::Bind { group, pods, .. } = decision else { continue };
            let at: usize = group.name.parse().expect("groups are named by position");
            self.events
                .extend(self.jobs[at].duration().map(|duration| (now + duration, Event::End(at))));
            self.outcomes[at].start = Some(now);
            self.outcomes[at].pods = (pods.into_iter())
                .map(|pod| PodPlace {
                    node: pod.node,
                    chips: pod.grants.iter().flatten().map(|grant| grant.chip).collect(),
                })
                .collect();
        }
    }

    fn give_up(&mut self, job: usize) {
        if self.outcomes[job].start.is_none() {
            self.note_reason(job);
            self.remove(job);
        }
    }

    fn note_reason(&mut self, job: usize) {
        if let Outcome { start: None, reason: reason @ None, .. } = &mut self.outcomes[job] {
            self.unplaced += 1;
            *reason = if self.unplaced <= MOST_DIAGNOSED {
                self.engine.status(&key(job)).and_then(|status| Some(status.waiting?.summary))
            } else {
                self.engine.brief_reason(&key(job)).map(str::to_owned)
            };
        }
    }

    fn remove(&mut self, job: usize) {
        (0..self.jobs[job].pods)
            .for_each(|pod| self.engine.remove_pod(&workload::uid(&key(job), pod)));
        self.engine.remove_group(&key(job));
    }
}

fn key(job: usize) -> Key {
    Key::new("replay", job.to_string())
}

/// Whole seconds are written as integers, as they are in most workloads.
fn seconds<S: Serializer>(time: &Time, serializer: S) -> Result<S::Ok, S::Error> {
    match time.subsec_nanos() {
        0 => serializer.serialize_u64(time.as_secs()),
        _ => serializer.serialize_f64(time.as_secs_f64()),
    }
}

fn optional_seconds<S: Serializer>(time: &Option<Time>, serializer: S) -> Result<S::Ok, S::Error> {
    match time {
        Some(time) => seconds(time, serializer),
        None => serializer.serialize_none(),
    }
}
