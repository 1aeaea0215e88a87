//! Placeholder.
use crate::{
    Chip,
    fleet::{Load, Node, Room},
    shape::{Ask, Interned},
};
#[derive(Default)]
pub(crate) struct Mix {}
impl Mix {
    pub fn edition(&self) -> u64 {
        0
    }
    pub fn observe(&mut self, _ask: &Interned<Ask>, _nodes: usize) {}
    pub fn waste(&self, _node: &Node, _room: &Room) -> i64 {
        0
    }
    pub fn chip_waste(&self, _chip: &Chip, _load: Option<Load>) -> i64 {
        0
    }
}
