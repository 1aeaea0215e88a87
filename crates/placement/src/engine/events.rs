//! How the engine is told what exists.

use std::mem::take;

use super::Engine;
use crate::{
    BudgetSpec, GroupSpec, Key, Labels, Name, NodeSpec, PodPhase, PodSpec, QueueSpec, Time,
    amounts::{Amounts, Resource},
    fleet::{Node, NodeId, Pod, PodId, Seat, Standing},
    gang::{Admission, Gang, GangId},
    queues::Charge,
    shape::Ask,
};

impl Engine {
    pub fn set_node(&mut self, spec: NodeSpec) {
        let id = self.fleet.node_named(&spec.name);
        let allocatable = self.fleet.resources.amounts(&spec.allocatable);
        let (new, old) = (Node::new(spec, allocatable, true), &self.fleet.nodes[id]);
        if !(old.present && old.spec == new.spec && old.allocatable == new.allocatable) {
            self.replace_node(id, new);
        }
    }

    /// Its pods stay, and count again if the node comes back.
    pub fn remove_node(&mut self, name: &str) {
        if let Some(&id) = self.fleet.node_ids.get(name) {
            let spec = NodeSpec { name: name.into(), ..NodeSpec::default() };
            self.replace_node(id, Node::new(spec, Amounts::default(), false));
            self.fleet.forget_if_unused(id);
        }
    }

    /// Sets a pod by its UID. A booked pod stays booked until it is set as bound.
    pub fn set_pod(&mut self, mut spec: PodSpec) {
        let mut requests = self.fleet.resources.amounts(&take(&mut spec.requests));
        requests.set(Resource::PODS, 1);
        let mut cost = requests.clone();
        for request in &spec.chips {
            if let Some(meter) = request.metered_as.as_ref().map(|it| self.fleet.resources.id(it)) {
                cost.set(meter, cost.get(meter) + request.amount.least_percent());
            }
        }
        let ask = self.asks.intern(Ask {
            requests,
            cost,
            chips: take(&mut spec.chips),
            rules: take(&mut spec.nodes),
        });
        let mut new = Pod::new(spec, ask);
        let known = self.pod_ids.get(&new.spec.uid).copied();
        let old = known.map(|id| &self.fleet.pods[id]);
        if old.is_some_and(|old| old.spec == new.spec && old.ask == new.ask) {
            return;
        }
        new.doomed = old.is_some_and(|old| old.doomed);
        let kept = old.filter(|old| old.seat.is_some());
        new.rank = new.rank.or(kept.and_then(|old| old.rank));
        let seat = match &new.spec.bound {
            _ if matches!(new.spec.phase, PodPhase::Succeeded | PodPhase::Failed) => None,
            None => kept.and_then(|old| old.seat.clone()),
            Some(bound) => Some(Seat {
                node: self.fleet.node_named(&bound.node),
                grants: bound.grants.clone(),
            }),
        };
        let id = match known {
            Some(id) if self.only_progressed(id, &new, seat.as_ref()) => {
                let pod = &mut self.fleet.pods[id];
                (pod.spec, pod.rank) = (new.spec, new.rank);
                id
            }
            _ => self.replace_pod(known, new, seat),
        };
        let pod = &self.fleet.pods[id];
        if let Some(gang) = pod.gang {
            if let (Some(bound), Some(rank), true) =
                (&pod.spec.bound, pod.rank, pod.has_chips() && pod.standing() == Standing::Bound)
            {
                self.gangs[gang].previous.insert(rank, bound.node.clone());
            }
            self.news.gangs.insert(gang);
        }
    }

    pub fn remove_pod(&mut self, uid: &str) {
        if let Some(node) = self.pod_ids.get(uid).copied().and_then(|id| self.drop_pod(id)) {
            self.fleet.forget_if_unused(node);
        }
    }

    pub fn set_group(&mut self, spec: GroupSpec) {
        let key = spec.key.clone();
        self.replace_group(&key, Some(spec));
    }

    /// Its pods stay; those that wait are told that the group is missing.
    pub fn remove_group(&mut self, key: &Key) {
        if self.gang_ids.contains_key(key) {
            self.replace_group(key, None);
        }
    }

    pub fn set_queue(&mut self, spec: QueueSpec) {
        let name = spec.name.clone();
        self.replace_queue(&name, Some(spec));
    }

    pub fn remove_queue(&mut self, name: &str) {
        self.replace_queue(&name.into(), None);
    }

    pub fn set_budget(&mut self, budget: BudgetSpec) {
        if self.budgets.get(&budget.key) != Some(&budget) {
            self.budgets.insert(budget.key.clone(), budget);
            self.version += 1;
        }
    }

    pub fn remove_budget(&mut self, key: &Key) {
        self.version += u64::from(self.budgets.remove(key).is_some());
    }

    /// For affinity terms that select namespaces. A namespace that is gone has no labels.
    pub fn set_namespace(&mut self, name: &str, labels: Labels) {
        if self.fleet.set_namespace(name, labels) {
            self.news.all_terms = true;
            self.version += 1;
        }
    }

    /// Undoes the booking of a pod whose bind has certainly failed. Its gang is tried again after a
    /// pause that doubles with each such round; if that leaves it half bound, the node is kept for it.
    pub fn release(&mut self, uid: &str, now: Time) {
        const MOST_DOUBLINGS: u32 = 6;
        let Some(&id) = self.pod_ids.get(uid) else { return };
        let pod = &self.fleet.pods[id];
        let (Some(gang_id), Some(node), None) = (pod.gang, pod.node(), &pod.spec.bound) else {
            return;
        };
        let requests = pod.ask.requests.clone();
        self.unseat(id);
        self.fleet.pods[id].rank = self.fleet.pods[id].spec.rank;
        let gang = &mut self.gangs[gang_id];
        if gang.paused_until <= now {
            gang.paused_until =
                now + self.settings.retry_after * (1 << gang.failed_rounds.min(MOST_DOUBLINGS));
            gang.failed_rounds += 1;
        }
        if gang.is_half_bound(&gang.census(&self.fleet)) && !gang.is_independent() {
            gang.torn_since.get_or_insert(now);
            if self.fleet.nodes[node].present {
                self.keep_nodes(gang_id, vec![(node, requests)], true);
            }
        } else {
            self.stop_keeping(gang_id);
        }
        self.fleet.forget_if_unused(node);
        self.news.gangs.insert(gang_id);
    }

    /// Notes that a pod which was to be evicted or released stays. The gang that waited for it
    /// plans again after a pause.
    pub fn eviction_refused(&mut self, uid: &str, now: Time) {
        let Some(&id) = self.pod_ids.get(uid) else { return };
        self.fleet.pods[id].doomed = false;
        self.news.gangs.extend(self.fleet.pods[id].gang);
        for gang in self.holders.clone() {
            if self.gangs[gang].victims.iter().any(|victim| **victim == *uid) {
                self.gangs[gang].victims.clear();
                self.gangs[gang].paused_until = now + self.settings.retry_after;
                self.news.gangs.insert(gang);
            }
        }
    }

    /// Enters a pod that has just been given its seat in the books.
    pub(super) fn note_seated(&mut self, id: PodId) {
        self.charge(id);
        self.note_terms(id);
        self.version += 1;
    }

    fn unseat(&mut self, id: PodId) -> Option<NodeId> {
        let node = self.fleet.lift(id)?.node;
        if let Some(charge) = self.fleet.pods[id].charged.take() {
            self.queues.refund(&charge);
        }
        self.note_terms(id);
        self.news.freed.insert(node);
        self.news.quota = true;
        self.version += 1;
        Some(node)
    }

    fn note_terms(&mut self, id: PodId) {
        let pod = &self.fleet.pods[id];
        self.news.terms.extend(
            pod.selected_by.iter().chain(pod.ties.iter().flat_map(|ties| &ties.anti_affinity)),
        );
    }

    /// Charges a seated pod to its queue, in place of any earlier charge.
    fn charge(&mut self, id: PodId) {
        let pod = &self.fleet.pods[id];
        if pod.seat.is_none() {
            return;
        }
        let gang = pod.gang.map(|gang| &self.gangs[gang]);
        let lasting = gang.map_or(!pod.has_chips(), Gang::is_lasting);
        let charge =
            Charge { queue: gang.map(|gang| gang.queue), lasting, amounts: self.fleet.charge(id) };
        self.queues.charge(&charge);
        if let Some(earlier) = self.fleet.pods[id].charged.replace(charge) {
            self.queues.refund(&earlier);
        }
    }

    /// Whether the new version of a pod differs in nothing that bears on other pods.
    fn only_progressed(&self, id: PodId, new: &Pod, seat: Option<&Seat>) -> bool {
        let old = &self.fleet.pods[id];
        let (was, is) = (&old.spec, &new.spec);
        (old.seat.as_ref(), &old.ask) == (seat, &new.ask)
            && (&was.group, &was.labels, &was.peers, was.terminating)
                == (&is.group, &is.labels, &is.peers, is.terminating)
    }

    fn replace_pod(&mut self, known: Option<PodId>, mut new: Pod, seat: Option<Seat>) -> PodId {
        let vacated = known.and_then(|id| self.drop_pod(id));
        new.gang = new
            .spec
            .group
            .clone()
            .map(|name| self.gang_named(&Key { namespace: new.spec.namespace.clone(), name }));
        let (uid, gang) = (new.spec.uid.clone(), new.gang);
        let id = self.fleet.pods.insert(new);
        self.pod_ids.insert(uid, id);
        self.fleet.tie(id);
        gang.into_iter().for_each(|gang| self.gangs[gang].members.push(id));
        if let Some(seat) = seat {
            self.fleet.put(id, seat);
            self.note_seated(id);
            if vacated.is_none() && gang.is_some() {
                self.fleet.learn_from(id);
            }
        }
        vacated.into_iter().for_each(|node| self.fleet.forget_if_unused(node));
        id
    }

    /// Returns the node that the pod was on.
    fn drop_pod(&mut self, id: PodId) -> Option<NodeId> {
        let node = self.unseat(id);
        self.fleet.untie(id);
        let pod = self.fleet.pods.remove(id);
        self.pod_ids.remove(&pod.spec.uid);
        if let Some(gang) = pod.gang {
            self.gangs[gang].members.retain(|&member| member != id);
            self.news.gangs.insert(gang);
        }
        node
    }

    fn replace_node(&mut self, id: NodeId, mut new: Node) {
        let old = &mut self.fleet.nodes[id];
        let as_usable = (
            old.present,
            &old.spec.labels,
            &old.spec.taints,
            old.spec.cordoned,
            old.spec.health,
            &old.spec.chips,
        ) == (
            new.present,
            &new.spec.labels,
            &new.spec.taints,
            new.spec.cordoned,
            new.spec.health,
            &new.spec.chips,
        );
        match old.reservation.as_ref().map(|reservation| reservation.gang) {
            Some(_) if as_usable => new.reservation = old.reservation.take(),
            Some(holder) => {
                self.release_nodes(holder);
                self.news.gangs.insert(holder);
            }
            None => {}
        }
        self.fleet.replace_node(id, new);
        for pod in self.fleet.nodes[id].pods.clone() {
            self.charge(pod);
        }
        self.news.changed.insert(id);
        self.version += 1;
    }

    fn gang_named(&mut self, key: &Key) -> GangId {
        self.gang_ids.get(key).copied().unwrap_or_else(|| {
            self.arrivals += 1;
            let id = self.gangs.insert(Gang::new(
                key.clone(),
                self.queues.named(&Name::default()),
                self.arrivals,
            ));
            self.gang_ids.insert(key.clone(), id);
            id
        })
    }

    fn replace_group(&mut self, key: &Key, spec: Option<GroupSpec>) {
        let id = self.gang_named(key);
        let gang = &self.gangs[id];
        if gang.spec == spec {
            return;
        }
        let queue = spec.as_ref().map_or(gang.queue, |spec| self.queues.named(&spec.queue));
        let terms = |spec: &GroupSpec| (spec.created, spec.lasting, spec.min_resources.clone());
        let readmit =
            queue != gang.queue || gang.spec.as_ref().map(terms) != spec.as_ref().map(terms);
        if readmit {
            self.set_admission(id, Admission::Waiting);
            self.set_wanted(id, Amounts::default());
            self.stop_keeping(id);
        }
        let gang = &mut self.gangs[id];
        let started = |spec: &Option<GroupSpec>| spec.as_ref().is_some_and(|spec| spec.started);
        gang.started |= started(&spec) && !started(&gang.spec);
        if gang.spec.as_ref().map(|spec| spec.created) != spec.as_ref().map(|spec| spec.created) {
            (gang.completed, gang.reported) = (false, None);
        }
        (gang.queue, gang.spec) = (queue, spec);
        if readmit {
            for pod in self.gangs[id].members.clone() {
                self.news.quota |= self.fleet.pods[pod].seat.is_some();
                self.charge(pod);
            }
        }
        self.news.gangs.insert(id);
    }

    fn replace_queue(&mut self, name: &Name, spec: Option<QueueSpec>) {
        if self.queues.set(name, spec, &mut self.fleet.resources) {
            self.news.gangs.extend(self.waitlist.gangs());
            self.version += 1;
        }
    }
}
