//! What is left of one node.

use sirdar_npu::{Carved, ChipModel, ChipSet, PhysicalId};

use crate::{Grant, Part, SharePolicy, amounts::Amounts};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Room {
    pub free: Amounts,
    /// Chips with any holder.
    pub taken: ChipSet,
    /// Those of them that take nothing more: held whole, or in a way that is not understood.
    pub closed: ChipSet,
    /// Those that hold slices, by rising id.
    pub sliced: Vec<Sliced>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Sliced {
    pub chip: PhysicalId,
    pub count: u16,
    slots: u128,
    pub load: Load,
}

/// What the slices of a chip add up to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Load {
    Hard(Carved),
    Soft(Share),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Share {
    pub percent: u32,
    pub memory_mib: u32,
    pub policy: SharePolicy,
}

/// The most slices that one chip is given.
pub(crate) const MOST_SLOTS: u16 = 128;

impl Room {
    pub fn new(allocatable: Amounts) -> Self {
        Self { free: allocatable, ..Self::default() }
    }

    pub fn slices_of(&self, chip: PhysicalId) -> Option<&Sliced> {
        self.sliced.iter().find(|sliced| sliced.chip == chip)
    }

    /// The lowest slot that no slice of the chip has.
    pub fn next_slot(&self, chip: PhysicalId) -> u16 {
        self.slices_of(chip).map_or(0, |sliced| sliced.slots.trailing_ones() as u16)
    }

    pub fn close(&mut self, chips: ChipSet) {
        self.taken = self.taken | chips;
        self.closed = self.closed | chips;
    }

    /// Records a grant, whether or not it fits: the cluster may hold what we would not have placed.
    pub fn hold(&mut self, grant: &Grant, model: Option<&ChipModel>) {
        let before = self.slices_of(grant.chip).map(|sliced| sliced.load);
        let after = match (&grant.part, before) {
            (Part::Hard { template, slot }, None | Some(Load::Hard(_))) => {
                let carved =
                    if let Some(Load::Hard(carved)) = before { carved } else { Carved::default() };
                model
                    .and_then(|model| model.template(template))
                    .map(|found| (Load::Hard(carved.with(found)), *slot))
            }
            (&Part::Soft { percent, memory_mib, policy, slot }, None) => {
                Some((Load::Soft(Share { percent, memory_mib, policy }), slot))
            }
            (&Part::Soft { percent, memory_mib, policy, slot }, Some(Load::Soft(share))) => {
                share.with(Share { percent, memory_mib, policy }).map(|sum| (Load::Soft(sum), slot))
            }
            _ => None,
        };
        match after {
            Some((load, slot)) => self.slice(grant.chip, load, slot),
            None => self.close(ChipSet::of(grant.chip)),
        }
    }

    /// Adds a slice that brings the chip to `load`.
    pub fn slice(&mut self, chip: PhysicalId, load: Load, slot: u16) {
        self.taken = self.taken | ChipSet::of(chip);
        let at =
            self.sliced.binary_search_by_key(&chip, |sliced| sliced.chip).unwrap_or_else(|at| {
                self.sliced.insert(at, Sliced { chip, count: 0, slots: 0, load });
                at
            });
        let sliced = &mut self.sliced[at];
        sliced.count = sliced.count.saturating_add(1);
        sliced.slots |= 1u128.checked_shl(slot.into()).unwrap_or(0);
        sliced.load = load;
    }
}

impl Share {
    /// The sum of two shares, if they have the same policy.
    pub fn with(self, other: Self) -> Option<Self> {
        (self.policy == other.policy).then_some(Self {
            percent: self.percent.saturating_add(other.percent),
            memory_mib: self.memory_mib.saturating_add(other.memory_mib),
            policy: self.policy,
        })
    }
}
