//! The tree of queues: what each holds, and whether it may have more.

mod share;

use std::collections::BTreeMap;

use crate::{
    DEFAULT_QUEUE, Name, NodeRules, QueueSpec, ROOT_QUEUE,
    amounts::{Amounts, Limits, Resource, ResourceNames},
    shape::{Interned, Interner},
    slab::{Id, Slab},
};

pub(crate) type QueueId = Id<Queue>;

const ROOT: QueueId = Id::at(0);

pub(crate) struct Queues {
    pub all: Slab<Queue>,
    ids: BTreeMap<Name, QueueId>,
    rules: Interner<NodeRules>,
    /// Held by the pods of other schedulers.
    outside: Amounts,
    /// Some queue has a capability or a guarantee.
    limited: bool,
}

pub(crate) struct Queue {
    pub spec: QueueSpec,
    /// False for a queue that is known only because something names it.
    pub exists: bool,
    /// Why it can take no groups, and what would mend that.
    pub flaw: Option<(String, String)>,
    pub rules: Option<Interned<NodeRules>>,
    /// Held by its own pods, not counting those of the queues below.
    pub used: Amounts,
    /// Set aside for its admitted groups.
    pub held: Amounts,
    /// Asked for by its waiting groups.
    pub wanted: Amounts,
    /// The part of `used` that will not be freed by itself.
    lasting: Amounts,
    parent: Option<QueueId>,
    children: Vec<QueueId>,
    capability: Limits,
    deserved: Limits,
    guarantee: Amounts,
}

/// What a seated pod costs, and whom.
pub(crate) struct Charge {
    /// `None` for another scheduler's pod.
    pub queue: Option<QueueId>,
    /// The pod is not expected to end by itself.
    pub lasting: bool,
    pub amounts: Amounts,
}

/// The limit that a request would break.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Shortfall {
    pub queue: QueueId,
    pub resource: Resource,
    pub need: i64,
    pub left: i64,
    /// The queue's capability; `None` if what is left of the cluster is guaranteed to others.
    pub capability: Option<i64>,
}

/// One gang's view of the quota.
pub(crate) struct Quota<'a> {
    pub queues: &'a Queues,
    pub queue: QueueId,
    pub capacity: Amounts,
    /// To be added to the books: what is claimed by senior gangs, less its own hold.
    pub corrections: Vec<(QueueId, Amounts)>,
}

impl Default for Queues {
    fn default() -> Self {
        let (all, ids, rules, outside) = Default::default();
        let mut queues = Self { all, ids, rules, outside, limited: false };
        queues.named(&ROOT_QUEUE.into());
        queues.named(&DEFAULT_QUEUE.into());
        queues
    }
}

impl Queues {
    /// The queue of this name, which is noted as missing if it is not known.
    pub fn named(&mut self, name: &Name) -> QueueId {
        let name = if name.is_empty() { DEFAULT_QUEUE } else { name };
        self.ids.get(name).copied().unwrap_or_else(|| {
            let id = self.all.insert(Queue::missing(name.into()));
            self.ids.insert(name.into(), id);
            self.relink();
            id
        })
    }

    /// Sets or removes a queue, and returns whether that changed anything.
    pub fn set(&mut self, name: &Name, spec: Option<QueueSpec>, names: &mut ResourceNames) -> bool {
        let id = self.named(name);
        let blank = Queue::missing(name.clone());
        let (exists, spec) = (spec.is_some() || blank.exists, spec.unwrap_or(blank.spec));
        if self.all[id].exists == exists && self.all[id].spec == spec {
            return false;
        }
        if let Some(parent) = &spec.parent {
            self.named(parent);
        }
        let rules = NodeRules {
            affinity: spec.nodes.clone(),
            preferred: spec.preferred_nodes.clone(),
            ..NodeRules::default()
        };
        let queue = &mut self.all[id];
        queue.rules = (rules != NodeRules::default()).then(|| self.rules.intern(rules));
        queue.capability = names.limits(&spec.capability);
        queue.deserved = names.limits(&spec.deserved);
        queue.guarantee = names.amounts(&spec.guarantee);
        (queue.exists, queue.spec) = (exists, spec);
        self.relink();
        true
    }

    pub fn is_limited(&self) -> bool {
        self.limited
    }

    pub fn charge(&mut self, charge: &Charge) {
        self.enter(charge, &charge.amounts);
    }

    pub fn refund(&mut self, charge: &Charge) {
        self.enter(charge, &charge.amounts.negated());
    }

    /// A queue and those above it, up to the root.
    pub fn chain(&self, id: QueueId) -> impl Iterator<Item = QueueId> {
        std::iter::successors(Some(id), |&id| self.all[id].parent)
    }

    /// The sum of something over a queue and all below it.
    pub fn total(&self, id: QueueId, part: fn(&Queue) -> &Amounts) -> Amounts {
        let mut sum = part(&self.all[id]).clone();
        self.all[id].children.iter().for_each(|&child| sum += &self.total(child, part));
        sum
    }

    /// The queues by name.
    pub fn existing(&self) -> impl Iterator<Item = (QueueId, &Queue)> {
        self.ids.values().map(|&id| (id, &self.all[id])).filter(|(_, queue)| queue.exists)
    }

    fn enter(&mut self, charge: &Charge, amounts: &Amounts) {
        let Some(queue) = charge.queue.map(|queue| &mut self.all[queue]) else {
            self.outside += amounts;
            return;
        };
        queue.used += amounts;
        if charge.lasting {
            queue.lasting += amounts;
        }
    }

    /// Rebuilds the tree. A queue that does not lead to the root hangs from it, with a flaw.
    fn relink(&mut self) {
        let ids = self.all.ids();
        ids.iter().for_each(|&id| self.all[id].children.clear());
        for &id in &ids[1..] {
            let flaw = self.flaw_of(id);
            let parent = self.declared_parent(id).filter(|_| flaw.is_none()).unwrap_or(ROOT);
            (self.all[id].parent, self.all[id].flaw) = (Some(parent), flaw);
            self.all[parent].children.push(id);
        }
        self.limited = self
            .all
            .iter()
            .any(|(_, queue)| !queue.capability.is_empty() || !queue.guarantee.is_zero());
    }

    fn declared_parent(&self, id: QueueId) -> Option<QueueId> {
        self.ids.get(self.all[id].spec.parent.as_ref().filter(|_| id != ROOT)?).copied()
    }

    fn flaw_of(&self, id: QueueId) -> Option<(String, String)> {
        const DEEPEST: usize = 64;
        let name = &self.all[id].spec.name;
        let upwards = || std::iter::successors(Some(id), |&id| self.declared_parent(id));
        if let Some(missing) =
            upwards().take(DEEPEST).map(|id| &self.all[id]).find(|queue| !queue.exists)
        {
            let missing = &missing.spec.name;
            let whose =
                if missing == name { String::new() } else { format!(", above queue {name},") };
            return Some((
                format!("queue {missing}{whose} does not exist"),
                format!("create queue {missing}"),
            ));
        }
        upwards().nth(DEEPEST).map(|_| {
            (
                format!("the parents of queue {name} form a loop, or are over {DEEPEST} deep"),
                "correct the parents".to_owned(),
            )
        })
    }
}

impl Queue {
    /// Whether its gangs may have pods evicted.
    pub fn evicts(&self) -> bool {
        self.spec.preempts || self.spec.reclaims
    }

    fn missing(name: Name) -> Self {
        let (used, held, wanted, lasting, guarantee, children, capability, deserved) =
            Default::default();
        let exists = [ROOT_QUEUE, DEFAULT_QUEUE].contains(&&*name);
        let (spec, flaw, rules, parent) = (QueueSpec::new(name), None, None, None);
        Self {
            spec,
            exists,
            flaw,
            rules,
            used,
            held,
            wanted,
            lasting,
            parent,
            children,
            capability,
            deserved,
            guarantee,
        }
    }
}

impl Quota<'_> {
    /// Whether the queue may have `need` more, once `changes` are made to the books.
    pub fn allows(&self, need: &Amounts, changes: &[(QueueId, Amounts)]) -> Result<(), Shortfall> {
        self.check(need, &|id, resource| {
            let extra = self.corrections.iter().chain(changes).filter(|(queue, _)| *queue == id);
            let queue = &self.queues.all[id];
            let books =
                [&queue.used, &queue.held].into_iter().chain(extra.map(|(_, amounts)| amounts));
            books.map(|amounts| i128::from(amounts.get(resource))).sum()
        })
    }

    /// Whether the queue may have `need` once every pod that will end has ended.
    pub fn will_allow(&self, need: &Amounts) -> bool {
        self.check(need, &|id, resource| self.queues.all[id].lasting.get(resource).into()).is_ok()
    }

    fn check(
        &self,
        need: &Amounts,
        own: &dyn Fn(QueueId, Resource) -> i128,
    ) -> Result<(), Shortfall> {
        if !self.queues.limited {
            return Ok(());
        }
        for (resource, need) in need.iter() {
            let before = |id| own(id, resource);
            let after = |id| before(id) + if id == self.queue { need.into() } else { 0 };
            let committed =
                |id, own: &dyn Fn(QueueId) -> i128| self.committed(id, resource, own, true);
            let breaks = |queue: QueueId, limit: i64, capability| {
                let over = committed(queue, &after) - i128::from(limit);
                let left = (i128::from(need) - over).max(0) as i64;
                let grows = committed(queue, &after) > committed(queue, &before);
                if over > 0 && grows {
                    Err(Shortfall { queue, resource, need, left, capability })
                } else {
                    Ok(())
                }
            };
            for id in self.queues.chain(self.queue) {
                if let Some(&(_, limit)) =
                    self.queues.all[id].capability.iter().find(|(limited, _)| *limited == resource)
                {
                    breaks(id, limit, Some(limit))?;
                }
            }
            // Where no guarantee lies idle, a full cluster is for the nodes to explain.
            let cluster = self.capacity.get(resource);
            if cluster > 0
                && committed(ROOT, &after) > self.committed(ROOT, resource, &after, false)
            {
                breaks(ROOT, cluster.saturating_sub(self.queues.outside.get(resource)), None)?;
            }
        }
        Ok(())
    }

    /// What a queue and those below it hold, each of those counting for at least its guarantee.
    fn committed(
        &self,
        id: QueueId,
        resource: Resource,
        own: &dyn Fn(QueueId) -> i128,
        guarantees: bool,
    ) -> i128 {
        let below = self.queues.all[id].children.iter().map(|&child| {
            let floor = if guarantees { self.queues.all[child].guarantee.get(resource) } else { 0 };
            self.committed(child, resource, own, guarantees).max(floor.into())
        });
        own(id) + below.sum::<i128>()
    }
}
