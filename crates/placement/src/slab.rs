//! Storage addressed by small typed handles.

use std::{
    cmp::Ordering,
    fmt,
    hash::{Hash, Hasher},
    marker::PhantomData,
    ops::{Index, IndexMut},
};

/// The place of a `T` in its [`Slab`]. It may be given to another `T` once this one is removed.
pub(crate) struct Id<T>(u32, PhantomData<fn() -> T>);

pub(crate) struct Slab<T> {
    items: Vec<Option<T>>,
    vacant: Vec<Id<T>>,
}

impl<T> Slab<T> {
    pub fn insert(&mut self, item: T) -> Id<T> {
        let id = self.vacant.pop().unwrap_or_else(|| {
            self.items.push(None);
            Id::at(self.items.len() - 1)
        });
        self.items[id.index()] = Some(item);
        id
    }

    pub fn remove(&mut self, id: Id<T>) -> T {
        self.vacant.push(id);
        self.items[id.index()].take().expect("an id is removed once")
    }

    pub fn get(&self, id: Id<T>) -> Option<&T> {
        self.items.get(id.index())?.as_ref()
    }

    pub fn iter(&self) -> impl Iterator<Item = (Id<T>, &T)> {
        self.items.iter().enumerate().filter_map(|(at, item)| Some((Id::at(at), item.as_ref()?)))
    }

    pub fn ids(&self) -> Vec<Id<T>> {
        self.iter().map(|(id, _)| id).collect()
    }

    /// One more than the highest index ever used.
    pub fn span(&self) -> usize {
        self.items.len()
    }
}

impl<T> Default for Slab<T> {
    fn default() -> Self {
        Self { items: Vec::new(), vacant: Vec::new() }
    }
}

impl<T> Index<Id<T>> for Slab<T> {
    type Output = T;

    fn index(&self, id: Id<T>) -> &T {
        self.get(id).expect("no id outlives its item")
    }
}

impl<T> IndexMut<Id<T>> for Slab<T> {
    fn index_mut(&mut self, id: Id<T>) -> &mut T {
        self.items[id.index()].as_mut().expect("no id outlives its item")
    }
}

impl<T> Id<T> {
    pub const fn at(index: usize) -> Self {
        Self(index as u32, PhantomData)
    }

    pub fn index(self) -> usize {
        self.0 as usize
    }
}

// Deriving these would demand the same traits of `T`.

impl<T> Clone for Id<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Id<T> {}

impl<T> PartialEq for Id<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<T> Eq for Id<T> {}

impl<T> PartialOrd for Id<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T> Ord for Id<T> {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.cmp(&other.0)
    }
}

impl<T> Hash for Id<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

impl<T> fmt::Debug for Id<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "#{}", self.0)
    }
}
