//! Interned strings.

use std::{
    hash::BuildHasher,
    ops::{Index, Range},
};

use foldhash::fast::RandomState;
use hashbrown::HashTable;

/// A string in the [`Names`] of one rank. The default is the empty string.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(pub u32);

/// Each distinct string once, numbered from 0 in order of arrival.
#[derive(Debug)]
pub struct Names {
    text: String,
    /// Name `n` is `text[bounds[n]..bounds[n + 1]]`.
    bounds: Vec<usize>,
    table: HashTable<Name>,
    hasher: RandomState,
}

impl Names {
    pub fn find(&self, text: impl AsRef<[u8]>) -> Option<Name> {
        let text = text.as_ref();
        let is_it = |&name: &Name| self.text.as_bytes()[span(&self.bounds, name)] == *text;
        self.table.find(self.hasher.hash_one(text), is_it).copied()
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (Name, &str)> {
        (0..self.bounds.len() as u32 - 1).map(|n| (Name(n), &self[Name(n)]))
    }

    pub(crate) fn intern(&mut self, text: &str) -> Name {
        self.find(text).unwrap_or_else(|| {
            let Self { text: all, bounds, table, hasher } = self;
            let name = Name(bounds.len() as u32 - 1);
            all.push_str(text);
            bounds.push(all.len());
            let hash = |&name: &Name| hasher.hash_one(&all.as_bytes()[span(bounds, name)]);
            table.insert_unique(hash(&name), name, hash);
            name
        })
    }

    pub(crate) fn shrink_to_fit(&mut self) {
        self.text.shrink_to_fit();
        self.bounds.shrink_to_fit();
    }
}

fn span(bounds: &[usize], Name(n): Name) -> Range<usize> {
    bounds[n as usize]..bounds[n as usize + 1]
}

impl Default for Names {
    fn default() -> Self {
        let (table, hasher) = Default::default();
        let mut names = Self { text: String::new(), bounds: vec![0], table, hasher };
        names.intern("");
        names
    }
}

impl Index<Name> for Names {
    type Output = str;

    fn index(&self, name: Name) -> &str {
        &self.text[span(&self.bounds, name)]
    }
}
