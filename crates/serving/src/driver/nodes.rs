//! Which nodes are not ready, and since when.

use std::collections::BTreeMap;

use sirdar_api::core::{Node, Timestamp};

/// The times are when this process saw it, so neither a restart nor a node's wrong clock can shorten a delay.
#[derive(Default)]
pub struct LostNodes {
    total: usize,
    /// Whether recovery has stopped all evictions.
    breaker_is_open: bool,
    since: BTreeMap<String, Timestamp>,
}

impl LostNodes {
    /// Takes a change to a node. Returns whether anything about lost nodes changed.
    pub fn observe(&mut self, old: Option<&Node>, new: Option<&Node>, now: Timestamp) -> bool {
        let is_lost = |node: Option<&Node>| {
            node.and_then(Node::ready_condition).is_some_and(|it| !it.is_true())
        };
        let was_outage = self.is_outage();
        self.total =
            (self.total + usize::from(new.is_some())).saturating_sub(usize::from(old.is_some()));
        let flipped = new.or(old).filter(|_| is_lost(old) != is_lost(new));
        match flipped.map(|node| &node.metadata.name) {
            Some(name) if is_lost(new) => self.since.insert(name.clone(), now),
            Some(name) => self.since.remove(name),
            None => None,
        };
        self.end_outage(was_outage, now) || flipped.is_some()
    }

    /// Takes the state of the circuit breaker. Returns whether nodes count as lost again.
    pub fn set_breaker(&mut self, is_open: bool, now: Timestamp) -> bool {
        let was_outage = self.is_outage();
        self.breaker_is_open = is_open;
        self.end_outage(was_outage, now)
    }

    fn end_outage(&mut self, was_outage: bool, now: Timestamp) -> bool {
        let has_ended = was_outage && !self.is_outage();
        if has_ended {
            // The rest are probably about to return too.
            self.since.values_mut().for_each(|since| *since = now);
        }
        has_ended
    }

    pub fn since(&self, node: &str) -> Option<Timestamp> {
        self.since.get(node).copied().filter(|_| !self.is_outage())
    }

    /// When most nodes seem lost, the fault is more likely in the path to the API server, and their pods still serve.
    /// The threshold is that of Kubernetes' own node controller.
    fn is_outage(&self) -> bool {
        self.breaker_is_open || self.since.len() > 2 && self.since.len() * 100 >= self.total * 55
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn no_node_is_lost_while_most_seem_to_be_and_delays_start_again_afterwards() {
        let node = |name: usize, ready: &str| -> Node {
            let status = json!({"conditions": [{"type": "Ready", "status": ready}]});
            serde_json::from_value(
                json!({"metadata": {"name": name.to_string()}, "status": status}),
            )
            .unwrap()
        };
        let at = |second| Timestamp::from_second(second).unwrap();
        let mut nodes = LostNodes::default();
        for name in 0..5 {
            assert!(!nodes.observe(None, Some(&node(name, "True")), at(0)));
        }
        for (name, first_since) in [(0, Some(at(10))), (1, Some(at(10))), (2, None)] {
            assert!(nodes.observe(Some(&node(name, "True")), Some(&node(name, "Unknown")), at(10)));
            assert_eq!(nodes.since("0"), first_since);
        }
        nodes.observe(Some(&node(2, "Unknown")), Some(&node(2, "True")), at(99));
        assert_eq!([nodes.since("0"), nodes.since("2")], [Some(at(99)), None]);

        assert_eq!((nodes.set_breaker(true, at(100)), nodes.since("0")), (false, None));
        assert_eq!((nodes.set_breaker(false, at(200)), nodes.since("0")), (true, Some(at(200))));
    }
}
