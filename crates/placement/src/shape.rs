//! What a pod asks of a node, apart from its peers. Pods of one shape rank all nodes alike.

use std::{
    hash::{Hash, Hasher},
    ops::Deref,
    sync::Arc,
};

use foldhash::HashSet;
use sirdar_npu::{Hint, Usage};

use crate::{Amount, ChipRequest, NodeRules, amounts::Amounts};

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Shape {
    pub ask: Interned<Ask>,
    /// What the pod's queue adds to its node affinity.
    pub queue_rules: Option<Interned<NodeRules>>,
    pub hint: Option<Hint>,
    pub usage: Usage,
    pub needs_network: bool,
    pub avoids_sub_healthy: bool,
}

/// The part of a shape that is written in the pod itself.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Ask {
    pub requests: Amounts,
    /// What it costs its queue at least: the requests, and a metered resource at what is asked.
    pub cost: Amounts,
    pub chips: Vec<ChipRequest>,
    pub rules: NodeRules,
}

impl Shape {
    /// The shape of a pod that belongs to no job.
    pub fn plain(ask: Interned<Ask>) -> Self {
        let usage = Usage::default();
        Self {
            ask,
            queue_rules: None,
            hint: None,
            usage,
            needs_network: false,
            avoids_sub_healthy: false,
        }
    }
}

impl Ask {
    /// Whether what it costs depends on what it is granted.
    pub fn is_metered(&self) -> bool {
        self.chips.iter().any(|request| request.metered_as.is_some())
    }

    /// The number of chips, if all that it wants of chips is whole ones.
    pub fn whole_chips(&self) -> Option<u32> {
        match self.chips[..] {
            [ChipRequest { amount: Amount::Whole(count), .. }] => Some(count),
            _ => None,
        }
    }
}

/// A value stored once, and so compared and hashed by its address.
pub(crate) struct Interned<T>(Arc<T>);

pub(crate) struct Interner<T> {
    values: HashSet<Arc<T>>,
    /// The size after the last sweep for values that nobody uses.
    swept: usize,
}

impl<T: Eq + Hash> Interner<T> {
    pub fn intern(&mut self, value: T) -> Interned<T> {
        if let Some(known) = self.values.get(&value) {
            return Interned(known.clone());
        }
        if self.values.len() > 2 * self.swept + 64 {
            self.values.retain(|value| Arc::strong_count(value) > 1);
            self.swept = self.values.len();
        }
        let value = Arc::new(value);
        self.values.insert(value.clone());
        Interned(value)
    }
}

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self { values: HashSet::default(), swept: 0 }
    }
}

impl<T> Clone for Interned<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> PartialEq for Interned<T> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl<T> Eq for Interned<T> {}

impl<T> Hash for Interned<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

impl<T> Deref for Interned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}
