//! What becomes of a gang that was not placed: the line that it sleeps in, and what wakes it.

use foldhash::HashSet;

use super::Engine;
use crate::{
    Decision, Name, Time,
    amounts::Amounts,
    gang::{GangId, Wait},
    job::{Goal, Job, Refusal},
    plan::Stuck,
    queues::Shortfall,
    waitlist::{Likeness, LineKey, Watch},
};

/// Why a gang was not placed, and what to wake it for beyond changes to itself or the queues.
pub(super) struct Blocked {
    /// `None` if it only pauses.
    pub wait: Option<Wait>,
    pub line: Option<Box<(LineKey, Watch)>>,
}

/// Why one goal was not placed.
pub(super) enum Failure {
    Quota(Amounts, Shortfall),
    Nodes(Box<Stuck>),
}

impl From<Wait> for Blocked {
    fn from(wait: Wait) -> Self {
        Self { wait: Some(wait), line: None }
    }
}

impl Blocked {
    pub fn in_line(wait: Wait, key: LineKey, watch: Watch) -> Self {
        Self { wait: Some(wait), line: Some(Box::new((key, watch))) }
    }
}

impl From<Refusal> for Blocked {
    fn from(Refusal { wait, shape }: Refusal) -> Self {
        match shape {
            Some(shape) => Self::in_line(
                wait,
                LineKey::Impossible(shape.clone()),
                Watch { shapes: vec![shape], ..Watch::default() },
            ),
            None => wait.into(),
        }
    }
}

impl Engine {
    /// Makes room for the first goal that failed, or has room kept for it, and picks the gang's line.
    pub(super) fn blocked(
        &mut self,
        id: GangId,
        job: &Job,
        failed: Vec<(Goal, Failure)>,
        now: Time,
        decisions: &mut Vec<Decision>,
    ) -> Blocked {
        let mut watch = self.watch(job);
        watch.quota = failed.iter().any(|(_, failure)| matches!(failure, Failure::Quota(..)));
        let (goal, failure) =
            failed.into_iter().next().expect("a goal that was not placed has failed");
        if self.may_evict(id) && self.preempt(id, job, goal, decisions) {
            self.claim(id, goal);
            return Blocked::in_line(
                Wait::Preempting,
                LineKey::Alone(id),
                Watch { quota: true, victims: true, ..watch },
            );
        }
        let is_plain = job.left_out.is_none() && goal.count == job.members.len();
        watch.victims = self.may_evict(id);
        match failure {
            Failure::Quota(need, shortfall) => {
                let blocked = self.blocked_by_quota(id, need, shortfall, now);
                let is_exact = is_plain
                    && !watch.victims
                    && job.members.iter().all(|member| !member.shape.ask.is_metered());
                if is_exact {
                    blocked
                } else {
                    Blocked { line: Some(Box::new((LineKey::Alone(id), watch))), ..blocked }
                }
            }
            Failure::Nodes(stuck) => {
                let queue = self.gangs[id].queue;
                let likeness = self.likeness(id, job).filter(|_| is_plain);
                let shared = likeness.map(|likeness| LineKey::Nodes { queue, likeness });
                // Where its like ahead of it found no nodes to wait on, it would find none either.
                if !shared.as_ref().is_some_and(|key| self.waitlist.is_led(key, id)) {
                    watch.reservations = !self.reserve(id, job, goal, &stuck, now);
                }
                if self.holders.contains(&id) {
                    self.claim(id, goal);
                } else {
                    self.drop_claim(id);
                }
                let shared = shared.filter(|_| !self.holders.contains(&id));
                if shared.is_some() {
                    watch.terms.clear();
                }
                Blocked::in_line(Wait::Nodes, shared.unwrap_or(LineKey::Alone(id)), watch)
            }
        }
    }

    fn watch(&self, job: &Job) -> Watch {
        let pods = job.members.iter().map(|member| &self.fleet.pods[member.pod]);
        let mut terms: Vec<_> = pods
            .flat_map(|pod| {
                pod.ties.iter().flat_map(|ties| ties.all()).chain(pod.selected_by.iter().copied())
            })
            .collect();
        terms.sort_unstable();
        terms.dedup();
        let shapes = job
            .members
            .iter()
            .map(|member| &member.shape)
            .chain(job.left_out.iter().flat_map(|refusal| &refusal.shape));
        Watch {
            shapes: shapes.collect::<HashSet<_>>().into_iter().cloned().collect(),
            terms,
            ..Watch::default()
        }
    }

    /// What the gang has in common with others that would fail as it did. `None` if it has a history,
    /// or if other pods bear on it: then it can speak for nobody else.
    fn likeness(&self, id: GangId, job: &Job) -> Option<Likeness> {
        let (terms, first) = (&self.fleet.peers.terms, &self.fleet.pods[job.members[0].pod]);
        let repelling = first.ties.as_ref().map_or(&[][..], |ties| &ties.anti_affinity);
        let mut members = Vec::new();
        for (position, member) in job.members.iter().enumerate() {
            let pod = &self.fleet.pods[member.pod];
            let is_simple =
                pod.ties.iter().flat_map(|ties| ties.all()).eq(repelling.iter().copied())
                    && pod.spec.peers.anti_affinity.len() == repelling.len()
                    && repelling.iter().all(|term| {
                        pod.selected_by.contains(term) && terms[*term].present.is_empty()
                    })
                    && pod.selected_by.iter().all(|&term| terms[term].repelling.is_empty())
                    && !(pod.spec.never_preempts && self.queues.all[self.gangs[id].queue].evicts())
                    && (job.levels.is_empty() || member.rank == Some(position as u32));
            is_simple
                .then(|| members.push((member.shape.clone(), pod.spec.peers.ports.clone())))?;
        }
        let repels: Vec<Name> =
            repelling.iter().map(|&term| terms[term].topology_key().clone()).collect();
        let is_fresh = job.seated.is_empty() && !self.holders.contains(&id);
        is_fresh.then(|| Likeness { members, levels: job.levels.clone(), repels })
    }
}
