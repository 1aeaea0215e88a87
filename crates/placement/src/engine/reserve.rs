//! Keeps backfill from starving a gang.
//!
//! Junior gangs pass a blocked one freely at first. Once it has waited long enough, the nodes and
//! the quota that it needs are kept for it as they come free. Nobody knows when pods will end, so
//! it never gives up a node, and takes a further set each time its wait has doubled.
//!
//! Between queues, what is kept goes by turns, and turns are given in the order of fair shares.

use super::{Engine, blocked::Blocked};
use crate::{
    Time,
    amounts::Amounts,
    fit,
    fleet::{NodeId, Reservation},
    gang::{Admission, Gang, GangId, Wait},
    job::{Goal, Job},
    plan::{Clearing, Placed, Planner, Stuck},
    queues::{QueueId, Shortfall},
    waitlist::{LineKey, Watch},
};

/// How many gangs may have nodes kept for them out of the same pool.
const DEPTH: usize = 2;

impl Engine {
    /// When nodes are next to be sought for a gang to wait on.
    pub(super) fn next_reserving(&self, id: GangId) -> Time {
        let gang = &self.gangs[id];
        let since = gang.census(&self.fleet).since;
        match gang.last_reserving {
            Some((at, edition)) if edition == self.fleet.edition || !gang.reserved.is_empty() => {
                at + at.saturating_sub(since).max(self.settings.retry_after)
            }
            _ => since.saturating_add(self.settings.reserve_after),
        }
    }

    /// Keeps nodes for a gang that is due for it. False if it has to wait for the gangs ahead first.
    pub(super) fn reserve(
        &mut self,
        id: GangId,
        job: &Job,
        goal: Goal,
        stuck: &Stuck,
        now: Time,
    ) -> bool {
        if self.gangs[id].reserved.iter().any(|&node| {
            self.fleet.nodes[node].reservation.as_ref().is_some_and(|kept| kept.holder.is_none())
        }) {
            self.release_nodes(id);
        }
        if let (true, Stuck::Pod { placed, .. }) = (self.holders.contains(&id), stuck) {
            self.keep_nodes(id, seats(placed), false);
        }
        if now < self.next_reserving(id) {
            return true;
        }
        let claimant = self.claimant(id);
        let competes = |holder: &&GangId| {
            let wanted = |node: &NodeId| {
                fit::admits(&self.fleet.nodes[*node], &goal.members[goal.members.len() - 1].shape)
                    .is_ok()
            };
            claimant.yields_to(self.claimant(**holder))
                && self.gangs[**holder].reserved.iter().any(wanted)
        };
        if !self.holders.contains(&id) && self.holders.iter().filter(competes).count() >= DEPTH {
            return false;
        }
        self.gangs[id].last_reserving = Some((now, self.fleet.edition));
        let clearing = Clearing::by_draining(self.gangs[id].reserved.iter().copied().collect());
        let mut planner =
            Planner::new(&mut self.fleet, &mut self.rankings, job, claimant).clearing(clearing);
        let nodes = planner.place(goal, &[]).map(|()| seats(planner.placed()));
        drop(planner);
        match nodes {
            Ok(nodes) => self.keep_nodes(id, nodes, false),
            // What others have reserved may be all that it lacks.
            Err(_)
                if !self.holders.contains(&id)
                    && self
                        .holders
                        .iter()
                        .any(|&holder| claimant.yields_to(self.claimant(holder))) =>
            {
                self.gangs[id].last_reserving = None;
                return false;
            }
            Err(_) => {}
        }
        true
    }

    /// Keeps nodes for a gang, taking them from any junior one. A `firm` hold yields to nobody.
    pub(super) fn keep_nodes(&mut self, id: GangId, nodes: Vec<(NodeId, Amounts)>, firm: bool) {
        for (node, requests) in nodes {
            match self.fleet.nodes[node].reservation.as_ref().map(|kept| (kept.gang, kept.holder)) {
                Some((holder, _)) if holder == id => continue,
                Some((holder, Some(theirs))) if theirs.yields_to(self.claimant(id)) => {
                    self.stop_keeping(holder);
                    self.news.gangs.insert(holder);
                }
                Some(_) => continue,
                None => {}
            }
            self.give_turn(id);
            let holder = (!firm).then(|| self.claimant(id));
            self.fleet.set_reservation(node, Some(Reservation { gang: id, holder, requests }));
            self.gangs[id].reserved.push(node);
            self.holders.insert(id);
            self.version += 1;
        }
    }

    pub(super) fn release_nodes(&mut self, id: GangId) {
        let gang = &mut self.gangs[id];
        gang.last_reserving = None;
        gang.victims.clear();
        for node in std::mem::take(&mut gang.reserved) {
            self.fleet.set_reservation(node, None);
            self.news.freed.insert(node);
        }
        if self.holders.remove(&id) {
            self.news.reservations = true;
            self.version += 1;
        }
    }

    /// Keeps quota for a gang that has nodes kept, since it needs both at once.
    pub(super) fn claim(&mut self, id: GangId, goal: Goal) {
        if self.queues.is_limited() {
            let mut need = goal.requests();
            need -= &self.gangs[id].hold;
            self.claims.insert(id, need.iter().collect());
        }
    }

    pub(super) fn drop_claim(&mut self, id: GangId) {
        self.news.quota |= self.claims.remove(&id).is_some();
    }

    /// Gives up the nodes and the quota that were kept for a gang.
    pub(super) fn stop_keeping(&mut self, id: GangId) {
        self.release_nodes(id);
        self.drop_claim(id);
        self.gangs[id].turn = None;
    }

    fn give_turn(&mut self, id: GangId) {
        self.turns += 1;
        self.gangs[id].turn.get_or_insert(self.turns);
    }

    /// Whether no queue that is served before the gang's own has a claim on the same limit.
    fn is_least_served(&self, id: GangId, limit: QueueId) -> bool {
        let turn = |gang: &Gang| self.queues.turn(gang.queue, &self.fleet.capacity);
        let rivals = self.claims.keys().map(|&other| &self.gangs[other]);
        rivals
            .filter(|other| matches!(&other.wait, Some(Wait::Quota(short)) if short.queue == limit))
            .all(|other| turn(other) >= turn(&self.gangs[id]))
    }

    /// Puts a gang in line for quota, and keeps quota for it if it is its queue's longest waiter.
    pub(super) fn blocked_by_quota(
        &mut self,
        id: GangId,
        need: Amounts,
        shortfall: Shortfall,
        now: Time,
    ) -> Blocked {
        self.release_nodes(id);
        let gang = &self.gangs[id];
        let is_first = || {
            self.claims
                .keys()
                .map(|&other| &self.gangs[other])
                .all(|other| other.queue != gang.queue || other.seniority >= gang.seniority)
        };
        let claims = now >= self.next_reserving(id)
            && is_first()
            && self.quota(&self.queues, id).will_allow(&need);
        let watch = Watch { quota: true, victims: self.may_evict(id), ..Watch::default() };
        let admitted = gang.admission != Admission::Waiting;
        let key = LineKey::Quota {
            queue: gang.queue,
            need: need.clone(),
            hold: gang.hold.clone(),
            admitted,
        };
        if claims {
            self.claims.insert(id, need);
            if self.is_least_served(id, shortfall.queue) {
                self.give_turn(id);
            }
        } else {
            self.drop_claim(id);
        }
        Blocked::in_line(Wait::Quota(shortfall), key, watch)
    }
}

/// The nodes of a plan, each with what it puts there.
pub(super) fn seats<'a>(placed: impl IntoIterator<Item = &'a Placed>) -> Vec<(NodeId, Amounts)> {
    let mut nodes = std::collections::BTreeMap::<NodeId, Amounts>::new();
    for placed in placed {
        *nodes.entry(placed.seat.node).or_default() += &placed.member.shape.ask.requests;
    }
    nodes.into_iter().collect()
}
