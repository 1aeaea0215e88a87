//! A set of the chips of one node.

use std::ops::{BitAnd, BitOr, Sub};

use crate::PhysicalId;

/// A set of physical ids below [`ChipSet::CAPACITY`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ChipSet(u128);

impl ChipSet {
    pub const CAPACITY: u16 = 128;

    /// The set of one chip; empty if the id is too high.
    pub fn of(chip: PhysicalId) -> Self {
        Self(1u128.checked_shl(chip.0.into()).unwrap_or(0))
    }

    pub fn len(self) -> u32 {
        self.0.count_ones()
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn contains(self, chip: PhysicalId) -> bool {
        !(self & Self::of(chip)).is_empty()
    }

    /// The chips, by rising id.
    pub fn iter(self) -> impl Iterator<Item = PhysicalId> {
        let mut rest = self.0;
        std::iter::from_fn(move || {
            let lowest = (rest != 0).then(|| PhysicalId(rest.trailing_zeros() as u16))?;
            rest &= rest - 1;
            Some(lowest)
        })
    }

    /// The `count` lowest chips, if there are that many.
    pub fn lowest(self, count: u32) -> Option<Self> {
        (self.len() >= count).then(|| self.iter().take(count as usize).collect())
    }

    /// The members in each run of `size` ids, from id 0 to the highest member.
    pub(crate) fn groups(self, size: u32) -> impl Iterator<Item = Self> {
        let end = u128::BITS - self.0.leading_zeros();
        (0..end.div_ceil(size))
            .map(move |group| Self(self.0 & (((1 << size) - 1) << (group * size))))
    }

    /// The chips `i` and `i + distance`, for the `count` lowest `i` where both are members.
    pub(crate) fn mirrored(self, distance: u32, count: u32) -> Option<Self> {
        let lower = Self(self.0 & (self.0 >> distance) & ((1 << distance) - 1)).lowest(count)?;
        Some(Self(lower.0 | lower.0 << distance))
    }
}

impl FromIterator<PhysicalId> for ChipSet {
    fn from_iter<I: IntoIterator<Item = PhysicalId>>(chips: I) -> Self {
        chips.into_iter().fold(Self::default(), |set, chip| set | Self::of(chip))
    }
}

impl BitOr for ChipSet {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitAnd for ChipSet {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Sub for ChipSet {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}
