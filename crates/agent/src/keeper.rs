//! Feeds the warden with what happens, and carries out what it asks.

mod inputs;
mod start;
mod tables;

use std::collections::{BTreeMap, BTreeSet};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use inputs::Input;
use sirdar_driver::{FaultEvent, Inventory};
pub use start::start;
use tokio::{
    sync::mpsc,
    time::{Instant, Interval, MissedTickBehavior},
};

use crate::{
    Mode,
    agent::{Agent, ask},
    tenants, time,
    view::Status,
    warden::{Job, Notice, Outcome, Reason, Surroundings, Warden, Work},
};

pub struct Keeper {
    warden: Warden,
    events: mpsc::Receiver<FaultEvent>,
    /// Every version of the watched objects, in order: an operator's edit may last for only one.
    inputs: mpsc::UnboundedReceiver<Input>,
    /// The latest discovery, from which a new warden can be made.
    found: Inventory,
    /// The keys of the requests that have been applied and are still in the cluster.
    taken: BTreeSet<String>,
    /// The stored record could not be read at start, and still cannot.
    blind: bool,
    /// The warden has been told of every chip in the device report's list of isolated ones.
    isolations_adopted: bool,
    lists_adopted: bool,
    /// What is wrong with each thing that cannot be read.
    complaints: BTreeMap<String, Complaint>,
    /// Whether the warden has a good version of each of the two fault tables.
    tables_known: [bool; 2],
    /// The mode of a node with no label that says otherwise.
    default_mode: Mode,
    mode_changed: bool,
}

struct Complaint {
    text: String,
    stops_resets: bool,
}

enum Done {
    Job(Job, Outcome),
    Discovery(sirdar_driver::Result<Inventory>),
}

type Running<'a> = FuturesUnordered<BoxFuture<'a, Done>>;

impl Keeper {
    /// Returns when the node is to be in another mode.
    pub async fn run(mut self, agent: &Agent) -> anyhow::Result<()> {
        let timings = agent.config.timings;
        let (mut polls, mut searches) = (every(timings.poll), every(timings.rediscover));
        let (mut view, mut running) = (agent.view.subscribe(), Running::new());
        while !self.mode_changed {
            let wake = self.step(agent, &mut running);
            tokio::select! {
                biased;
                Some(done) = running.next() => self.finish(agent, done),
                Some(input) = self.inputs.recv() => self.take(agent, input, &mut running),
                _ = polls.tick() => self.warden.poll(),
                _ = searches.tick() => {
                    self.load_tables(agent);
                    running.push(ask(&agent.driver, |driver| Done::Discovery(driver.discover())).boxed());
                }
                Some(event) = self.events.recv() => self.warden.at(time::now()).event(event),
                changed = view.changed() => changed?,
                () = time::sleep_until(wake) => {}
            }
        }
        Ok(())
    }

    /// Lets the warden decide, shows the result, and starts its jobs. Returns when it wants to be woken.
    fn step<'a>(
        &mut self,
        agent: &'a Agent,
        running: &mut Running<'a>,
    ) -> Option<sirdar_api::core::Timestamp> {
        self.look_around(agent);
        let plan = self.warden.at(time::now()).step();
        // A withdrawal is shown before the group is inspected, and a grant before it is checked against the view. So
        // of a reset and an allocation that cross, at least one sees the other.
        agent.show(|view| &mut view.status, self.status());
        running.extend(plan.jobs.into_iter().map(|job| perform(agent, job).boxed()));
        plan.notices.into_iter().for_each(|notice| agent.notify(notice));
        plan.wake
    }

    fn look_around(&mut self, agent: &Agent) {
        let view = agent.view();
        let doubt = self.complaints.values().find(|it| it.stops_resets).map(|it| it.text.clone());
        self.warden.surroundings =
            Surroundings { held: view.holders(), carved: view.carved(), doubt };
    }

    fn finish(&mut self, agent: &Agent, done: Done) {
        self.look_around(agent);
        match done {
            Done::Job(job, outcome) => self.warden.at(time::now()).finished(&job, outcome),
            Done::Discovery(Ok(found)) => {
                self.warden.discovered(found.clone());
                self.found = found;
            }
            // The health of each chip says more than this would.
            Done::Discovery(Err(cause)) => tracing::debug!("discovery failed: {cause}"),
        }
    }

    fn status(&self) -> Status {
        let hardware = self.warden.hardware().clone();
        Status {
            down: hardware.ids().filter(|id| self.warden.is_down(*id)).collect(),
            hardware,
            record: self.warden.record().clone(),
            taken: self.taken.clone(),
            blind: self.blind,
            lists_adopted: self.lists_adopted,
        }
    }

    /// Reports something that cannot be read, once, or ends the complaint about it.
    fn complain(&mut self, agent: &Agent, about: &str, text: Option<String>, stops_resets: bool) {
        let Some(text) = text else { return drop(self.complaints.remove(about)) };
        let old = self
            .complaints
            .insert(about.to_owned(), Complaint { text: text.clone(), stops_resets });
        if old.is_none_or(|old| old.text != text) {
            let consequence = if stops_resets {
                ". No chip is reset until it is repaired or deleted"
            } else {
                ""
            };
            agent.notify(Notice { reason: Reason::Unreadable, text: text + consequence });
        }
    }
}

async fn perform(agent: &Agent, job: Job) -> Done {
    if job.work == Work::Inspect
        && let Err(cause) = tenants::refresh(agent).await
    {
        return Done::Job(job, Err(format!("{cause:#}")));
    }
    ask(&agent.driver, move |driver| {
        let outcome = job.perform(driver);
        Done::Job(job, outcome)
    })
    .await
}

fn every(period: std::time::Duration) -> Interval {
    let mut ticks = tokio::time::interval_at(Instant::now() + period, period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks
}
