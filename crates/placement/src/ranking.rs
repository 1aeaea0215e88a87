//! For each shape in use, every node in order of merit.
//!
//! A ranking is built once, and then follows the fleet's log: choosing a node costs the nodes that
//! changed since that shape was last used, however many there are in all.

use foldhash::HashMap;

use crate::{
    diagnosis,
    fit::{self, Lasting, Miss},
    fleet::{Fleet, Node, NodeId},
    gang::{Claimant, Wait},
    shape::Shape,
};

/// The key of a node that cannot take the shape.
const UNFIT: u64 = u64::MAX;
/// Marks the key of a node that has been ruled out for the pod in hand.
const MASKED: u64 = 1 << 63;
const FAN_OUT: usize = 16;
/// Keys kept over all rankings, at 8 bytes each.
const MOST_KEYS: usize = 4 << 20;

#[derive(Default)]
pub(crate) struct Rankings {
    by_shape: HashMap<Shape, Ranking>,
    uses: u64,
}

#[derive(Default)]
pub(crate) struct Ranking {
    /// The key of each node, then the least of every [`FAN_OUT`] of those, and so on up to one.
    levels: Vec<Vec<u64>>,
    /// Nodes that can take the shape.
    pub fitting: usize,
    position: u64,
    mix_edition: u64,
    last_use: u64,
    masked: Vec<NodeId>,
    masked_by: Option<Filter>,
    /// The answer of [`Rankings::impossible`], and the edition of the fleet that it holds for.
    verdict: Option<(u64, Option<Wait>)>,
}

/// All that decides which fitting nodes are ruled out. While it stays equal, so do they.
#[derive(PartialEq)]
pub(crate) struct Filter {
    pub peers: Lasting,
    pub claimant: Option<Claimant>,
    pub loosened: u64,
}

impl Rankings {
    /// The ranking of a shape, brought up to date.
    pub fn of(&mut self, fleet: &Fleet, shape: &Shape) -> &mut Ranking {
        if !self.by_shape.contains_key(shape) {
            if self.by_shape.len() >= (MOST_KEYS / fleet.nodes.span().max(1)).clamp(16, 1024) {
                let oldest = self.by_shape.values().map(|ranking| ranking.last_use).min();
                self.by_shape.retain(|_, ranking| Some(ranking.last_use) != oldest);
            }
            self.by_shape.insert(shape.clone(), Ranking::default());
        }
        self.uses += 1;
        let ranking = self.by_shape.get_mut(shape).expect("it was just inserted");
        ranking.last_use = self.uses;
        ranking.update(fleet, shape);
        ranking
    }

    /// The rejection of a shape if there are nodes that it is meant for, and none could serve it even when idle.
    pub fn impossible(&mut self, fleet: &Fleet, shape: &Shape) -> Option<&Wait> {
        let ranking = self.of(fleet, shape);
        if ranking.fitting > 0 {
            return None;
        }
        ranking.verdict.take_if(|(edition, _)| *edition != fleet.edition);
        let judge = || {
            let mut misses = fleet.nodes.iter().map(|(_, node)| fit::admits(node, shape).err());
            let nearest = misses.try_fold(Miss::Absent, |nearest, miss| Some(nearest.max(miss?)));
            matches!(nearest, Some(Miss::Shape(_))).then(|| diagnosis::impossible(fleet, shape))
        };
        ranking.verdict.get_or_insert_with(|| (fleet.edition, judge())).1.as_ref()
    }
}

impl Ranking {
    /// How good a place the node is, if the shape fits there; lower is better.
    pub fn key(&self, node: NodeId) -> Option<u64> {
        self.levels[0].get(node.index()).filter(|&&key| key != UNFIT).map(|key| key & !MASKED)
    }

    /// The best fitting node that is `open`; of equal ones, the one that was known first.
    pub fn best(
        &mut self,
        filter: Option<Filter>,
        open: impl Fn(NodeId) -> bool,
    ) -> Option<NodeId> {
        if filter.is_none() || filter != self.masked_by {
            for node in std::mem::take(&mut self.masked) {
                self.set(node, self.key(node).unwrap_or(UNFIT));
            }
            self.masked_by = filter;
        }
        loop {
            let least = self.levels.last()?.first().copied().filter(|&least| least < MASKED)?;
            let mut at = 0;
            for level in self.levels.iter().rev().skip(1) {
                at = at * FAN_OUT + level[at * FAN_OUT..].iter().position(|&key| key == least)?;
            }
            let node = NodeId::at(at);
            if open(node) {
                return Some(node);
            }
            self.set(node, least | MASKED);
            self.masked.push(node);
        }
    }

    fn update(&mut self, fleet: &Fleet, shape: &Shape) {
        let current = self.mix_edition == fleet.mix.edition()
            && self.levels.first().is_some_and(|keys| keys.len() >= fleet.nodes.span());
        let score = |node: &Node| {
            fit::fit(node, &node.room, shape, Some(&fleet.mix)).ok().map(|fit| fit.score)
        };
        match fleet.log.since(self.position).filter(|_| current) {
            Some(changed) => {
                for id in changed {
                    self.set(
                        id,
                        fleet.nodes.get(id).map_or(UNFIT, |node| key_of(node, shape, score)),
                    );
                }
            }
            None => {
                let mut keys =
                    vec![UNFIT; (fleet.nodes.span() + 1).next_multiple_of(FAN_OUT * FAN_OUT)];
                let mut scores = HashMap::default();
                for (id, node) in fleet.nodes.iter() {
                    let shared = |node: &Node| {
                        *scores.entry(node.fingerprint()).or_insert_with(|| score(node))
                    };
                    keys[id.index()] = key_of(node, shape, shared);
                }
                self.rebuild(keys);
            }
        }
        self.position = fleet.log.end();
        self.mix_edition = fleet.mix.edition();
    }

    fn rebuild(&mut self, keys: Vec<u64>) {
        self.fitting = keys.iter().filter(|&&key| key != UNFIT).count();
        self.masked.clear();
        let above = |level: &Vec<u64>| {
            (level.len() > 1).then(|| level.chunks(FAN_OUT).map(least).collect())
        };
        self.levels = std::iter::successors(Some(keys), above).collect();
    }

    fn set(&mut self, node: NodeId, mut key: u64) {
        let mut at = node.index();
        self.fitting =
            self.fitting + usize::from(key != UNFIT) - usize::from(self.levels[0][at] != UNFIT);
        for level in &mut self.levels {
            if std::mem::replace(&mut level[at], key) == key {
                break;
            }
            at /= FAN_OUT;
            key = least(&level[at * FAN_OUT..level.len().min((at + 1) * FAN_OUT)]);
        }
    }
}

fn key_of(node: &Node, shape: &Shape, score: impl FnOnce(&Node) -> Option<u64>) -> u64 {
    fit::admits(node, shape)
        .ok()
        .and_then(|()| score(node))
        .map_or(UNFIT, |score| fit::key(node, shape, score))
}

fn least(keys: &[u64]) -> u64 {
    keys.iter().copied().min().unwrap_or(UNFIT)
}
