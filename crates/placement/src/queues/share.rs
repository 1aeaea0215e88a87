//! Fair shares: whose turn it is, and how much each queue deserves.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::{Queue, QueueId, Queues, ROOT};
use crate::amounts::{Amounts, Resource};

/// A queue's claim on one resource of its parent.
struct Bid {
    floor: f64,
    ceiling: f64,
    weight: f64,
}

impl Queues {
    /// The queue with the least of these is served next: from the top of the tree down, the higher
    /// priority, then the smaller part of its entitlement in use on the resource where that is greatest.
    pub fn turn(&self, id: QueueId, capacity: &Amounts) -> Vec<(Reverse<i32>, u64)> {
        let step = |id: QueueId| {
            let queue = &self.all[id];
            let siblings =
                self.all[queue.parent?].children.iter().map(|&sibling| &self.all[sibling]);
            let by_weight = queue.weight()
                / siblings
                    .filter(|sibling| sibling.exists)
                    .map(Queue::weight)
                    .sum::<f64>()
                    .max(1.0);
            let used = self.total(id, |queue| &queue.used);
            let parts = used.iter().filter(|&(resource, _)| capacity.get(resource) > 0).map(
                |(resource, used)| {
                    let entitled = queue
                        .explicit_share(resource)
                        .unwrap_or(by_weight * capacity.get(resource) as f64);
                    used as f64 / entitled.max(queue.guarantee.get(resource) as f64).max(0.5)
                },
            );
            Some((Reverse(queue.spec.priority), (parts.fold(0.0, f64::max) * 1e9) as u64))
        };
        let mut path: Vec<_> = self.chain(id).filter_map(step).collect();
        path.reverse();
        path
    }

    /// What each queue deserves: its guarantee, or its explicit share, or its weight's part of what
    /// the others leave; never more than it wants or than its capability.
    pub fn deserved(&self, capacity: &Amounts) -> HashMap<QueueId, Amounts> {
        let mut pool = capacity.clone();
        pool -= &self.outside;
        let mut shares = HashMap::default();
        self.divide(ROOT, pool, &mut shares);
        shares
    }

    fn divide(&self, id: QueueId, share: Amounts, shares: &mut HashMap<QueueId, Amounts>) {
        let children = &self.all[id].children;
        let demands: Vec<Amounts> = (children.iter())
            .map(|&child| {
                [self.total(child, |queue| &queue.used), self.total(child, |queue| &queue.wanted)]
                    .iter()
                    .sum()
            })
            .collect();
        let mut parts = vec![Amounts::default(); children.len()];
        for (resource, amount) in share.iter() {
            let bids: Vec<_> = children
                .iter()
                .zip(&demands)
                .map(|(&child, demand)| self.all[child].bid(resource, demand))
                .collect();
            let pool = amount.saturating_sub(self.all[id].used.get(resource)) as f64;
            let level = water_level(&bids, pool);
            parts
                .iter_mut()
                .zip(&bids)
                .for_each(|(part, bid)| part.set(resource, (bid.at(level) + 1e-3) as i64));
        }
        children.iter().zip(parts).for_each(|(&child, part)| self.divide(child, part, shares));
        shares.insert(id, share);
    }
}

impl Queue {
    fn weight(&self) -> f64 {
        self.spec.weight.max(1).into()
    }

    fn explicit_share(&self, resource: Resource) -> Option<f64> {
        self.deserved.iter().find(|(named, _)| *named == resource).map(|(_, amount)| *amount as f64)
    }

    fn bid(&self, resource: Resource, demand: &Amounts) -> Bid {
        let capability = self
            .capability
            .iter()
            .find(|(named, _)| *named == resource)
            .map_or(i64::MAX, |(_, limit)| *limit);
        let most = demand.get(resource).min(capability) as f64;
        let explicit = self.explicit_share(resource).map(|share| share.min(most));
        let floor = (self.guarantee.get(resource) as f64).max(explicit.unwrap_or(0.0));
        Bid { floor, ceiling: explicit.unwrap_or(most).max(floor), weight: self.weight() }
    }
}

impl Bid {
    fn at(&self, level: f64) -> f64 {
        (level * self.weight).clamp(self.floor, self.ceiling)
    }
}

/// The greatest amount per unit of weight at which the bids fit the pool.
fn water_level(bids: &[Bid], pool: f64) -> f64 {
    let (mut low, mut high) = (0.0, pool.max(0.0) + 1.0);
    for _ in 0..64 {
        let middle = f64::midpoint(low, high);
        if bids.iter().map(|bid| bid.at(middle)).sum::<f64>() <= pool {
            low = middle
        } else {
            high = middle
        }
    }
    low
}
