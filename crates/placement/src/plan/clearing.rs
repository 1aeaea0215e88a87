//! Makes room for a pod by supposing that others were gone.
//!
//! Preemption and reservations are the same search: the one evicts the pods that it lifts, and the
//! other waits for them to end.

use std::{cmp::Reverse, collections::BinaryHeap};

use foldhash::HashSet;

use super::{Ledger, Planner, Scope, nodes_in};
use crate::{
    Time,
    fit::{self, Guard},
    fleet::{Fleet, NodeId, Pod, PodId, Room, Standing},
    gang::Claimant,
    job::Member,
    shape::Shape,
};

pub(crate) struct Clearing {
    method: Method,
    /// The nodes that could be cleared for the shape last asked about, anywhere in the cluster.
    known: Option<(Shape, Candidates)>,
}

enum Method {
    Evict(Ledger),
    /// Wait for pods that will end, on any node but these.
    Drain(HashSet<NodeId>),
}

type Candidates = BinaryHeap<Reverse<(Cost, NodeId)>>;

/// The harm of clearing a node. Pods that are leaving anyway add nothing.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Cost {
    priority: Option<i32>,
    /// The percent of a chip that is taken away.
    size: i64,
    pods: usize,
    /// The younger the better: less work is lost, and what has run long is likely to go on.
    oldest: Reverse<Option<Time>>,
}

impl Clearing {
    pub fn by_evicting(ledger: Ledger) -> Self {
        Self { method: Method::Evict(ledger), known: None }
    }

    pub fn by_draining(except: HashSet<NodeId>) -> Self {
        Self { method: Method::Drain(except), known: None }
    }

    /// Notes that a pod was lifted (1) or put back (-1).
    pub(super) fn count(&mut self, pod: PodId, change: i32) {
        if let Method::Evict(ledger) = &mut self.method {
            ledger.count(pod, change);
        }
        if change < 0 {
            self.known = None;
        }
    }

    /// The room that a node would have with all gone that may go, if the shape would then fit.
    pub(super) fn vacated(
        &self,
        fleet: &Fleet,
        id: NodeId,
        claimant: Claimant,
        shape: &Shape,
    ) -> Option<Room> {
        let node = &fleet.nodes[id];
        let excepted = matches!(&self.method, Method::Drain(except) if except.contains(&id));
        if excepted || !node.pods.iter().any(|&pod| self.may_go(fleet, pod)) {
            return None;
        }
        fit::admits(node, shape).ok().filter(|()| !node.is_barred(claimant, shape))?;
        let room = node.room_with(
            node.pods.iter().filter(|&&pod| !self.may_go(fleet, pod)).map(|&pod| &fleet.pods[pod]),
        );
        fit::fit(node, &room, shape, None).is_ok().then_some(room)
    }

    fn may_go(&self, fleet: &Fleet, id: PodId) -> bool {
        let pod = &fleet.pods[id];
        pod.standing() == Standing::Leaving
            || match &self.method {
                Method::Evict(ledger) => ledger.offers(id),
                Method::Drain(_) => pod.charged.as_ref().is_some_and(|charge| !charge.lasting),
            }
    }

    /// The fewest and least important pods that must go for a member to fit on a node.
    fn victims(
        &self,
        fleet: &Fleet,
        id: NodeId,
        claimant: Claimant,
        member: &Member,
        guard: &Guard,
    ) -> Option<(Cost, Vec<PodId>)> {
        let node = &fleet.nodes[id];
        let mut room = self
            .vacated(fleet, id, claimant, &member.shape)
            .filter(|_| Some(id) != member.avoid)?;
        let mut victims: Vec<_> =
            node.pods.iter().copied().filter(|&pod| self.may_go(fleet, pod)).collect();
        // The costliest get the first chance to stay, and before them any that cannot go alone.
        victims.sort_by_cached_key(|&pod| {
            self.with_mates(fleet, vec![pod]).map(|pods| Reverse(self.cost(fleet, &pods)))
        });
        victims.retain(|&pod| {
            let mut tighter = room.clone();
            fleet.pods[pod].occupy(&mut tighter, node.model());
            let spared = !guard.clashes_with(&fleet.pods[pod])
                && fit::fit(node, &tighter, &member.shape, None).is_ok();
            if spared {
                room = tighter;
            }
            !spared
        });
        let victims = self.with_mates(fleet, victims).filter(|victims| !victims.is_empty())?;
        Some((self.cost(fleet, &victims), victims))
    }

    fn with_mates(&self, fleet: &Fleet, victims: Vec<PodId>) -> Option<Vec<PodId>> {
        match &self.method {
            Method::Evict(ledger) => ledger.with_mates(fleet, victims),
            Method::Drain(_) => Some(victims),
        }
    }

    fn cost(&self, fleet: &Fleet, victims: &[PodId]) -> Cost {
        let harmed =
            || victims.iter().filter(|&&pod| fleet.pods[pod].standing() != Standing::Leaving);
        let percent =
            |pod: &Pod| pod.node().map_or(0, |node| fleet.nodes[node].percent_of(pod.grants()));
        let (priority, size) = match &self.method {
            Method::Evict(ledger) => (
                harmed().filter_map(|&pod| ledger.priority(pod)).max(),
                harmed().map(|&pod| percent(&fleet.pods[pod])).sum(),
            ),
            Method::Drain(_) => (None, 0),
        };
        let oldest = Reverse(harmed().map(|&pod| fleet.pods[pod].spec.created).min());
        Cost { priority, size, pods: harmed().count(), oldest }
    }
}

impl Planner<'_> {
    /// Lifts the cheapest victim that passes the test, with its mates; false if there is none.
    pub fn lift_cheapest(&mut self, helps: impl Fn(&Pod) -> bool) -> bool {
        let (Some(clearing), fleet) = (&self.clearing, &*self.fleet) else { return false };
        let candidates = fleet
            .pods
            .iter()
            .filter(|&(id, pod)| pod.seat.is_some() && clearing.may_go(fleet, id) && helps(pod));
        let cheapest = candidates
            .filter_map(|(id, _)| clearing.with_mates(fleet, vec![id]))
            .min_by_key(|pods| clearing.cost(fleet, pods));
        cheapest.map(|pods| pods.into_iter().for_each(|pod| self.lift(pod))).is_some()
    }

    /// Seats a member on the node that is cheapest to clear, if the planner may clear any.
    pub(super) fn clear_and_seat(&mut self, member: &Member, scope: Scope) -> bool {
        let Some(clearing) = &mut self.clearing else { return false };
        let known =
            clearing.known.take().filter(|(shape, _)| scope.is_none() && *shape == member.shape);
        let mut candidates =
            known.map_or_else(|| self.candidates(member, scope), |(_, candidates)| candidates);
        while let Some(Reverse((cost, node))) = candidates.pop() {
            let guard = Guard::new(self.fleet, member.pod);
            let Some((current, victims)) = self.victims_on(node, member, &guard) else { continue };
            if current > cost {
                candidates.push(Reverse((current, node)));
                continue;
            }
            let seated = self.attempt(|planner| {
                victims.into_iter().for_each(|pod| planner.lift(pod));
                Guard::new(planner.fleet, member.pod).check(&planner.fleet.nodes[node]).is_ok()
                    && planner.seat_on(member, node)
            });
            if seated {
                candidates.push(Reverse((Cost::default(), node)));
                if let (Some(clearing), None) = (&mut self.clearing, scope) {
                    clearing.known = Some((member.shape.clone(), candidates));
                }
                return true;
            }
        }
        false
    }

    fn candidates(&self, member: &Member, scope: Scope) -> Candidates {
        let guard = Guard::new(self.fleet, member.pod);
        nodes_in(self.fleet, scope)
            .filter_map(|node| Some(Reverse((self.victims_on(node, member, &guard)?.0, node))))
            .collect()
    }

    fn victims_on(
        &self,
        node: NodeId,
        member: &Member,
        guard: &Guard,
    ) -> Option<(Cost, Vec<PodId>)> {
        self.clearing.as_ref()?.victims(self.fleet, node, self.claimant, member, guard)
    }
}
