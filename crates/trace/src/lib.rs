//! Imports, aligns and explains multi-rank profiler traces. Knows nothing of Kubernetes or async.
//!
//! ```no_run
//! use sirdar_trace::{Analysis, Digest, discover};
//!
//! let found = discover(&["profiles".into()])?;
//!
//! // With bounded memory: each rank is reduced to a digest as soon as it is read.
//! let analysis = Analysis::new(found.digests(&|_bytes| ())?.ranks, None)?;
//! for straggler in analysis.report().stragglers {
//!     println!("rank {}: {}", straggler.rank, straggler.cause);
//! }
//!
//! // Or with every slice in memory, for a viewer.
//! let ranks = found.load(&|_bytes| ())?.ranks;
//! let analysis = Analysis::new(ranks.iter().map(Digest::of).collect(), None)?;
//! # Ok::<(), sirdar_trace::Error>(())
//! ```
//!
//! | Step | Input | Result |
//! |---|---|---|
//! | [`discover`] | paths | [`Found`]: the files of each rank |
//! | [`Found::load`] | files | [`Rank`]: lanes, slices, flows, counters, instants, steps |
//! | [`Digest::of`] | a rank | its collectives, kernel totals and time breakdown |
//! | [`Analysis::new`] | digests | matched collectives and the automatic [`Alignment`] |
//! | [`Analysis::report`] | an analysis | [`Report`]: breakdowns and stragglers |
//! | [`align::on_slice`] | ranks and a chosen slice | an offset or a reason for each other rank |
//! | [`export::Merged`] | ranks and [`Clocks`] | one trace for Perfetto |
//!
//! Times are integer nanoseconds on the clock of the rank that recorded them. They exceed 2^53, so
//! they are written to JSON as strings of digits; lengths of time are plain numbers.

pub mod align;
mod analysis;
mod collective;
mod digest;
mod discover;
mod error;
pub mod export;
mod import;
mod input;
mod intervals;
pub mod json;
mod load;
mod names;
mod rank;
pub mod report;
mod stats;
pub mod synthetic;
pub mod time;
pub mod viewport;

pub use align::{Alignment, Clock, Clocks, Matched, Member};
pub use analysis::Analysis;
pub use collective::{Collective, Group, Op};
pub use digest::{Breakdown, Digest, KernelTotal, StepBreakdown};
pub use discover::{Found, Source, discover};
pub use error::{Error, Result};
pub use import::{Arguments, Keep};
pub use load::{Loaded, Progress};
pub use names::{Name, Names};
pub use rank::{
    About, Counter, Flow, Format, Instant, Kind, Lane, Point, Rank, Role, Side, Slice, SliceId,
    Slices, Step,
};
pub use report::{Cause, Report, Straggler};
