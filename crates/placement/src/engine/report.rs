//! What the engine says of groups, queues and the cluster.

use std::collections::BTreeSet;

use foldhash::HashMap;
use sirdar_npu::PhysicalId;

use super::Engine;
use crate::{
    Cause, Decision, Explanation, Grant, GroupStatus, Key, Name, Part, Phase, Place, PodRef,
    QueueStatus, Time, Totals, diagnosis,
    fit::{self, Guard},
    fleet::Standing,
    gang::{GangId, Wait},
    job::merged_policy,
    plan::{Planner, Stuck},
    shape::Shape,
    waitlist::LineId,
};

/// A refresh that looks at more nodes than this puts off the next one in proportion.
const NODES_PER_REFRESH: usize = 50_000;

#[derive(Default)]
pub(super) struct Reporter {
    touched: BTreeSet<GangId>,
    /// The version of the cluster at the last refresh of all reasons, and the time for the next.
    refreshed: (u64, Time),
    /// Why the gangs of each line find no nodes, in this call of `report`.
    diagnoses: HashMap<LineId, Explanation>,
}

impl Reporter {
    pub fn touch(&mut self, gang: GangId) {
        self.touched.insert(gang);
    }

    pub fn forget(&mut self, gang: GangId) {
        self.touched.remove(&gang);
    }
}

impl Engine {
    /// A group's status as of the last [`decide`](Self::decide), with its reasons worked out afresh.
    pub fn status(&mut self, group: &Key) -> Option<GroupStatus> {
        self.reporter.diagnoses.clear();
        self.gang_ids.get(group).copied().map(|id| self.status_of(id))
    }

    /// The queues by name. This looks at every group.
    pub fn queues(&self) -> Vec<QueueStatus> {
        let (names, deserved) = (&self.fleet.resources, self.queues.deserved(&self.fleet.capacity));
        let mut phases = HashMap::<_, u32>::default();
        for (_, gang) in self.gangs.iter().filter(|(_, gang)| gang.spec.is_some()) {
            *phases
                .entry((gang.queue, gang.phase(&gang.census(&self.fleet)) as u8))
                .or_default() += 1;
        }
        let statuses = self.queues.existing().map(|(id, queue)| {
            let count = |phase: Phase| phases.get(&(id, phase as u8)).copied().unwrap_or(0);
            QueueStatus {
                name: queue.spec.name.clone(),
                allocated: names.resources(&self.queues.total(id, |queue| &queue.used)),
                deserved: names.resources(&deserved[&id]),
                pending: count(Phase::Pending),
                inqueue: count(Phase::Inqueue),
                running: count(Phase::Running),
                unknown: count(Phase::Unknown),
                completed: count(Phase::Completed),
            }
        });
        statuses.collect()
    }

    /// This looks at every node and every waiting group.
    pub fn totals(&self) -> Totals {
        let mut totals = Totals { attempts: self.attempts, ..Totals::default() };
        for (_, node) in self.fleet.present_nodes() {
            let free = u64::from((node.healthy - node.room.taken).len());
            totals.healthy_chips += u64::from(node.healthy.len());
            totals.free_chips += free;
            totals.fragmented_chips += if node.room.taken.is_empty() { 0 } else { free };
        }
        for gang in self.waitlist.gangs() {
            totals.waiting_groups += 1;
            totals.waiting_pods += u64::from(self.gangs[gang].census(&self.fleet).waiting);
        }
        totals
    }

    /// The nodes that could take a waiting pod by itself now, leaving aside its job and its queue.
    pub fn feasible_nodes(&self, uid: &str) -> Vec<Name> {
        let Some(&pod) = self.pod_ids.get(uid) else { return Vec::new() };
        let (shape, guard) =
            (Shape::plain(self.fleet.pods[pod].ask.clone()), Guard::new(&self.fleet, pod));
        let nodes = self.fleet.nodes.iter().map(|(_, node)| node);
        nodes
            .filter(|node| fit::judge(node, &shape, &guard).is_ok())
            .map(|node| node.spec.name.clone())
            .collect()
    }

    /// The chips of a node that pods hold whole.
    pub fn held_whole(&self, node: &str) -> impl Iterator<Item = PhysicalId> {
        let pods = self.fleet.node_ids.get(node).map(|&id| &self.fleet.nodes[id].pods);
        let grants = pods.into_iter().flatten().flat_map(|&pod| self.fleet.pods[pod].grants());
        grants.filter(|grant| grant.part == Part::Whole).map(|grant| grant.chip)
    }

    /// The slices on a node whose templates it does not know. Each closes its chip.
    pub fn unknown_slices(&self, node: &str) -> impl Iterator<Item = (PodRef, PhysicalId, &Name)> {
        let node = self.fleet.node_ids.get(node).map(|&id| &self.fleet.nodes[id]);
        node.into_iter().filter(|node| !node.room.closed.is_empty()).flat_map(|node| {
            let pods = node.pods.iter().map(|&pod| &self.fleet.pods[pod]);
            let grants = pods.flat_map(|pod| pod.grants().iter().map(move |grant| (pod, grant)));
            grants.filter_map(|(pod, Grant { chip, part })| {
                let Part::Hard { template, .. } = part else { return None };
                let is_unknown = node.model()?.template(template).is_none();
                is_unknown.then(|| (pod.reference(), *chip, template))
            })
        })
    }

    /// Why a group waits, as far as that can be said without a look at the nodes.
    pub(crate) fn brief_reason(&self, group: &Key) -> Option<&str> {
        Some(match self.gangs[*self.gang_ids.get(group)?].wait.as_ref()? {
            Wait::Because { summary, .. } => summary,
            Wait::Behind => "the gang at the head of its queue is blocked",
            Wait::Quota(_) | Wait::Nodes | Wait::Preempting => "there is no room for it",
        })
    }

    pub(super) fn next_report(&self) -> Option<Time> {
        let (version, at) = self.reporter.refreshed;
        (self.settings.explain_every.is_some()
            && version != self.version
            && self.waitlist.any_queued())
        .then_some(at)
    }

    /// Reports the groups that were touched, and now and then those at the front of each queue.
    pub(super) fn report(&mut self, now: Time, decisions: &mut Vec<Decision>) {
        let mut gangs = std::mem::take(&mut self.reporter.touched);
        let Some(every) = self.settings.explain_every else { return };
        let refresh = self.next_report().is_some_and(|at| at <= now);
        if refresh {
            gangs.extend(self.waitlist.fronts(Place::FAR as usize));
        }
        self.reporter.diagnoses.clear();
        for id in gangs {
            // Between a booking and its confirmation there is nothing worth a write.
            let is_booked = |&pod: &_| self.fleet.pods[pod].standing() == Standing::Booked;
            if self.gangs[id].members.iter().any(is_booked) {
                continue;
            }
            let status = self.status_of(id);
            let gang = &mut self.gangs[id];
            if gang.reported.as_ref() != Some(&status) {
                gang.reported = Some(status.clone());
                decisions.push(Decision::Status { group: gang.key.clone(), status });
            }
        }
        if refresh {
            let effort =
                self.reporter.diagnoses.len() * self.fleet.nodes.span() / NODES_PER_REFRESH;
            self.reporter.refreshed = (self.version, now + every * effort.max(1) as u32);
        }
    }

    fn status_of(&mut self, id: GangId) -> GroupStatus {
        let waiting = self.explain(id);
        let gang = &self.gangs[id];
        let census = gang.census(&self.fleet);
        let pods = gang.members.iter().map(|&pod| &self.fleet.pods[pod]);
        let pending: Vec<_> = pods
            .filter(|pod| pod.standing() == Standing::Waiting)
            .map(|pod| pod.reference())
            .collect();

        let (running, succeeded, failed) = (census.running, census.succeeded, census.failed);
        let warnings = merged_policy(gang, &self.fleet).1;
        GroupStatus {
            phase: gang.phase(&census),
            running,
            succeeded,
            failed,
            waiting,
            pending,
            warnings,
        }
    }

    fn explain(&mut self, id: GangId) -> Option<Explanation> {
        let gang = &self.gangs[id];
        let wait = gang.wait.as_ref()?;
        let queue = self.queues.all[gang.queue].spec.name.clone();
        let ahead = self.waitlist.ahead(id).take(Place::FAR as usize).count() as u32;
        let place = wait.is_queued().then(|| Place { queue: queue.clone(), ahead });
        let plain = |summary, remedy| diagnosis::plain(wait.cause(), summary, remedy);
        let explanation = match wait {
            Wait::Because { summary, remedy, .. } => plain(summary.clone(), remedy.clone()),
            Wait::Behind => {
                let summary = format!(
                    "queue {queue} serves in strict order, and the gang at its head is blocked"
                );
                plain(summary, "wait for the gangs ahead, or raise the job's priority".to_owned())
            }
            Wait::Quota(shortfall) => diagnosis::quota(
                shortfall,
                &self.queues.all[shortfall.queue].spec.name,
                &self.fleet.resources,
            ),
            Wait::Preempting => {
                let pods = diagnosis::count(gang.victims.len() as u64, "pod");
                plain(
                    format!("room is being made for it by the eviction of {pods}"),
                    "wait for them to stop".to_owned(),
                )
            }
            Wait::Nodes => self.diagnose_line(id, ahead == Place::FAR),
        };
        Some(Explanation { place, ..explanation })
    }

    /// Gangs of one line share a diagnosis. One far back in its queue makes do with an old one.
    fn diagnose_line(&mut self, id: GangId, is_far: bool) -> Explanation {
        let Some(line) = self.waitlist.line_of(id) else { return self.diagnose(id) };
        let old = self
            .waitlist
            .first_in(line)
            .filter(|_| is_far)
            .and_then(|first| self.gangs[first].reported.as_ref()?.waiting.as_ref());
        if let Some(known) =
            self.reporter.diagnoses.get(&line).or(old.filter(|old| old.cause == Cause::Nodes))
        {
            return known.clone();
        }
        let explanation = self.diagnose(id);
        self.reporter.diagnoses.insert(line, explanation.clone());
        explanation
    }

    /// Plans the gang once more, and looks at every node at the point where that fails.
    fn diagnose(&mut self, id: GangId) -> Explanation {
        let changing = || {
            diagnosis::plain(
                Cause::Nodes,
                "the cluster has just changed".to_owned(),
                "wait for the next try".to_owned(),
            )
        };
        let Ok(job) = self.read_job(id) else { return changing() };
        let Some(&goal) = job.goals(&self.fleet).first() else { return changing() };
        let claimant = self.claimant(id);
        let mut planner = Planner::new(&mut self.fleet, &mut self.rankings, &job, claimant);
        let Err(stuck) = planner.place(goal, &[]) else { return changing() };
        if let Stuck::Pod { placed, .. } = &*stuck {
            placed.iter().for_each(|placed| planner.put(placed.clone()));
        }
        diagnosis::nodes(planner.fleet, &self.gangs, claimant, goal.count, &stuck)
    }
}
