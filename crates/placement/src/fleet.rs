//! The model of the cluster: nodes, the pods on them, and a log of which nodes changed.

mod node;
mod peers;
mod pod;
mod room;

use foldhash::HashMap;
pub(crate) use node::{Node, Reservation};
pub(crate) use peers::{Peers, TermId, Ties};
pub(crate) use pod::{Pod, Seat, Standing};
pub(crate) use room::{Load, MOST_SLOTS, Room, Share};

use crate::{
    Name, NodeHealth, NodeSpec,
    amounts::{Amounts, ResourceNames},
    mix::Mix,
    slab::{Id, Slab},
};

pub(crate) type NodeId = Id<Node>;
pub(crate) type PodId = Id<Pod>;

#[derive(Default)]
pub(crate) struct Fleet {
    pub nodes: Slab<Node>,
    pub pods: Slab<Pod>,
    pub node_ids: HashMap<Name, NodeId>,
    pub resources: ResourceNames,
    /// The sum of what all nodes can allocate.
    pub capacity: Amounts,
    pub peers: Peers,
    pub mix: Mix,
    pub log: Log,
    /// Rises when a node itself changes, rather than the pods on it.
    pub edition: u64,
    /// Rises whenever a node that was ruled out by its pods or its reservation may no longer be.
    pub loosened: u64,
    pub reserved_nodes: usize,
}

impl Fleet {
    /// The node of this name, which is noted as absent if it is not known.
    pub fn node_named(&mut self, name: &Name) -> NodeId {
        self.node_ids.get(name).copied().unwrap_or_else(|| {
            let spec = NodeSpec { name: name.clone(), ..NodeSpec::default() };
            let id = self.nodes.insert(Node::new(spec, Amounts::default(), false));
            self.node_ids.insert(name.clone(), id);
            id
        })
    }

    /// Puts `new` in the place of a node that is not reserved, keeping its pods.
    pub fn replace_node(&mut self, id: NodeId, mut new: Node) {
        new.pods = std::mem::take(&mut self.nodes[id].pods);
        new.room = new.room_with(new.pods.iter().map(|&pod| &self.pods[pod]));
        let old = &self.nodes[id];
        for &pod in &new.pods {
            self.peers.count(&self.pods[pod], &old.spec.labels, -1);
            self.peers.count(&self.pods[pod], &new.spec.labels, 1);
        }
        // A node that is down keeps its allocatable, but there is nothing in it to share or lend.
        if old.spec.health != NodeHealth::Unhealthy {
            self.capacity -= &old.allocatable;
        }
        if new.spec.health != NodeHealth::Unhealthy {
            self.capacity += &new.allocatable;
        }
        self.nodes[id] = new;
        self.edition += 1;
        self.loosened += 1;
        self.log.record(id);
    }

    /// Drops an absent node once its last pod has gone.
    pub fn forget_if_unused(&mut self, id: NodeId) {
        if self.nodes.get(id).is_some_and(|node| !node.present && node.pods.is_empty()) {
            self.node_ids.remove(&self.nodes.remove(id).spec.name);
        }
    }

    pub fn present_nodes(&self) -> impl Iterator<Item = (NodeId, &Node)> {
        self.nodes.iter().filter(|(_, node)| node.present)
    }

    /// Seats a pod that has no seat.
    pub fn put(&mut self, id: PodId, seat: Seat) {
        self.log.record(seat.node);
        let (pod, node) = (&mut self.pods[id], &mut self.nodes[seat.node]);
        pod.seat = Some(seat);
        node.pods.push(id);
        pod.occupy(&mut node.room, node.spec.chips.as_ref().and_then(|chips| chips.model.as_ref()));
        self.peers.count(pod, &node.spec.labels, 1);
    }

    /// Takes a pod off its node, and returns the seat that it had.
    pub fn lift(&mut self, id: PodId) -> Option<Seat> {
        let seat = self.pods[id].seat.take()?;
        let node = &mut self.nodes[seat.node];
        node.pods.retain(|&other| other != id);
        node.room = node.room_with(node.pods.iter().map(|&pod| &self.pods[pod]));
        self.peers.count(&self.pods[id], &node.spec.labels, -1);
        self.loosened += 1;
        self.log.record(seat.node);
        Some(seat)
    }

    /// Adds a seated pod to the mix.
    pub fn learn_from(&mut self, id: PodId) {
        if let Some(node) = self.pods[id].node() {
            self.mix.observe(&self.pods[id], &self.nodes[node], self.nodes.span());
        }
    }

    pub fn set_reservation(&mut self, id: NodeId, reservation: Option<Reservation>) {
        let slot = &mut self.nodes[id].reservation;
        self.reserved_nodes =
            self.reserved_nodes + usize::from(reservation.is_some()) - usize::from(slot.is_some());
        *slot = reservation.map(Box::new);
        self.loosened += 1;
    }

    /// What a pod costs its queue: its requests, with a metered resource at what was granted.
    pub fn charge(&self, id: PodId) -> Amounts {
        let pod = &self.pods[id];
        let mut charge = pod.ask.requests.clone();
        let meter = pod
            .ask
            .chips
            .iter()
            .find_map(|request| self.resources.find(request.metered_as.as_ref()?));
        if let (Some(meter), Some(seat)) = (meter, &pod.seat) {
            charge.set(meter, self.nodes[seat.node].percent_of(&seat.grants));
        }
        charge
    }
}

/// The nodes that changed, in order. Readers keep their own position in it.
#[derive(Default)]
pub(crate) struct Log {
    entries: Vec<NodeId>,
    /// The position of the first entry that is still kept.
    start: u64,
    /// The position of each node's last entry.
    latest: Vec<u64>,
}

impl Log {
    pub fn end(&self) -> u64 {
        self.start + self.entries.len() as u64
    }

    /// Each node that changed at or after `position`, once; `None` if that is too long ago.
    pub fn since(&self, position: u64) -> Option<impl Iterator<Item = NodeId>> {
        let entries = &self.entries[position.checked_sub(self.start)? as usize..];
        Some(
            (position..)
                .zip(entries)
                .filter(|(at, node)| self.latest[node.index()] == *at)
                .map(|(_, node)| *node),
        )
    }

    fn record(&mut self, node: NodeId) {
        self.latest.resize(self.latest.len().max(node.index() + 1), 0);
        self.latest[node.index()] = self.end();
        self.entries.push(node);
        let keep = 8 * self.latest.len() + 1024;
        if self.entries.len() > 2 * keep {
            self.entries.drain(..keep);
            self.start += keep as u64;
        }
    }
}
