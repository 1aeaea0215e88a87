//! Preemption: plan the whole gang over free and freed room, and evict only if that plan works.

use super::{Engine, reserve::seats};
use crate::{
    Decision, PodRef,
    amounts::Amounts,
    fleet::{Fleet, NodeId, PodId, Standing},
    gang::GangId,
    job::{Goal, Job},
    plan::{Clearing, Ledger, Planner, Rights},
    queues::{QueueId, Quota, Shortfall},
};

/// With victims in more gangs than this, no second look is taken for any that could be spared.
const MOST_RECONSIDERED: usize = 64;

impl Engine {
    pub(super) fn may_evict(&self, id: GangId) -> bool {
        let gang = &self.gangs[id];
        self.queues.all[gang.queue].evicts()
            && !gang.members.iter().any(|&pod| self.fleet.pods[pod].spec.never_preempts)
    }

    /// The quota that evictions could free for a gang, at most.
    pub(super) fn evictable_quota(&self, id: GangId, need: &Amounts) -> Vec<(QueueId, Amounts)> {
        if self.may_evict(id) {
            refunds(&self.fleet, self.ledger(id, need).targets())
        } else {
            Vec::new()
        }
    }

    /// Whether room is being made for the goal.
    pub(super) fn preempt(
        &mut self,
        id: GangId,
        job: &Job,
        goal: Goal,
        decisions: &mut Vec<Decision>,
    ) -> bool {
        let is_seated =
            |uid| self.pod_ids.get(uid).is_some_and(|&pod| self.fleet.pods[pod].seat.is_some());
        if self.gangs[id].victims.iter().any(is_seated) {
            return true;
        }
        let Some(mut victims) = self.find_victims(id, job, goal) else { return false };
        let Some(mut nodes) = self.plan_without(id, job, goal, &victims) else { return false };
        // A later victim may have freed enough to spare an earlier one.
        let mut gangs: Vec<_> =
            victims.iter().filter_map(|&pod| self.fleet.pods[pod].gang).collect();
        gangs.dedup();
        for &gang in gangs.iter().filter(|_| (2..=MOST_RECONSIDERED).contains(&gangs.len())) {
            let stays = |pod: PodId| {
                self.fleet.pods[pod].gang == Some(gang)
                    && self.fleet.pods[pod].standing() != Standing::Leaving
            };
            let fewer: Vec<_> = victims.iter().copied().filter(|&pod| !stays(pod)).collect();
            if let Some(others) = self.plan_without(id, job, goal, &fewer) {
                (victims, nodes) = (fewer, others);
            }
        }
        if victims.is_empty() {
            return false;
        }
        self.release_nodes(id);
        self.keep_nodes(id, nodes, true);
        self.holders.insert(id);
        self.gangs[id].victims =
            victims.iter().map(|&pod| self.fleet.pods[pod].spec.uid.clone()).collect();
        victims.retain(|&pod| self.fleet.pods[pod].standing() != Standing::Leaving);
        if !victims.is_empty() {
            let gang = &self.gangs[id];
            let (group, queue) = (gang.key.clone(), &self.queues.all[gang.queue].spec.name);
            let reason = format!(
                "to make room for {group} (priority {}) in queue {queue}",
                gang.seniority.priority.0
            );
            decisions.push(Decision::Evict { group, victims: self.doom(&victims), reason });
        }
        true
    }

    /// Marks pods as on their way out.
    pub(super) fn doom(&mut self, pods: &[PodId]) -> Vec<PodRef> {
        for &pod in pods {
            self.fleet.pods[pod].doomed = true;
            self.news.gangs.extend(self.fleet.pods[pod].gang);
        }
        pods.iter().map(|&pod| self.fleet.pods[pod].reference()).collect()
    }

    fn ledger(&self, id: GangId, need: &Amounts) -> Ledger {
        let budgets = self.budgets.values().collect();
        Ledger::new(
            &Rights {
                gang: &self.gangs[id],
                need,
                gangs: &self.gangs,
                queues: &self.queues,
                budgets,
            },
            &self.fleet,
        )
    }

    /// Pods without which the goal has both nodes and quota.
    fn find_victims(&mut self, id: GangId, job: &Job, goal: Goal) -> Option<Vec<PodId>> {
        let clearing = Clearing::by_evicting(self.ledger(id, &goal.requests()));
        let (quota, claimant) = (self.quota(&self.queues, id), self.claimant(id));
        let mut planner =
            Planner::new(&mut self.fleet, &mut self.rankings, job, claimant).clearing(clearing);
        planner.place(goal, &[]).ok()?;
        while let Err(short) = within_quota(&quota, &planner) {
            let counts_there = |queue| self.queues.chain(queue).any(|above| above == short.queue);
            let relieves = planner.lift_cheapest(|pod| {
                pod.charged.as_ref().is_some_and(|charge| {
                    charge.amounts.get(short.resource) > 0 && charge.queue.is_some_and(counts_there)
                })
            });
            relieves.then_some(())?;
        }
        Some(planner.lifted().collect())
    }

    /// The nodes that the goal will take once these pods are gone, if it can be placed then.
    fn plan_without(
        &mut self,
        id: GangId,
        job: &Job,
        goal: Goal,
        victims: &[PodId],
    ) -> Option<Vec<(NodeId, Amounts)>> {
        let (quota, claimant) = (self.quota(&self.queues, id), self.claimant(id));
        let mut planner = Planner::new(&mut self.fleet, &mut self.rankings, job, claimant);
        victims.iter().for_each(|&pod| planner.lift(pod));
        planner.place(goal, &[]).ok()?;
        within_quota(&quota, &planner).ok()?;
        Some(seats(planner.placed()))
    }
}

fn within_quota(quota: &Quota, planner: &Planner) -> Result<(), Shortfall> {
    quota.allows(&planner.charge(), &refunds(planner.fleet, planner.lifted()))
}

fn refunds(fleet: &Fleet, pods: impl Iterator<Item = PodId>) -> Vec<(QueueId, Amounts)> {
    let mut sums = std::collections::BTreeMap::<QueueId, Amounts>::new();
    for charge in pods.filter_map(|pod| fleet.pods[pod].charged.as_ref()) {
        if let Some(queue) = charge.queue {
            *sums.entry(queue).or_default() -= &charge.amounts;
        }
    }
    sums.into_iter().collect()
}
