//! Relates the clocks of ranks: automatically by the ends of their collectives, or on one slice.

pub(crate) mod chain;
mod clock;
pub(crate) mod matching;
mod pick;
mod saved;
mod series;

pub use clock::Clock;
pub use matching::{Matched, Member};
pub use pick::{
    Edge, MetaType, Method, Miss, Namesakes, Offset, Pick, PickError, Picked, Selector, among,
    on_slice,
};
pub use saved::{Clocks, RankClocks};
use serde::Serialize;

/// The result of aligning automatically.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Alignment {
    pub base_rank: u32,
    /// Never the base.
    pub ranks: Vec<Aligned>,
    pub unaligned: Vec<Unaligned>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Aligned {
    pub rank: u32,
    #[serde(flatten)]
    pub clock: Clock,
    /// The number of collectives whose ends the clock was fitted to.
    pub anchors: usize,
    /// The median distance of those ends from the fit.
    pub residual_ns: i64,
    /// The rank that it was aligned through, if not directly to the base.
    pub via: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Unaligned {
    pub rank: u32,
    pub reason: String,
}
