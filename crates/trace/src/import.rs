//! Turns the files of one recording into a [`Rank`].

mod arguments;
mod builder;
mod classify;
mod events;
mod lanes;
mod sidecars;
mod sqlite;
mod summaries;

use std::path::PathBuf;

pub use arguments::Arguments;
use builder::Builder;
pub(crate) use classify::classify;
pub(crate) use sidecars::{Sidecars, Transfer, side_files};
pub(crate) use summaries::Summaries;

use crate::{Error, Format, Progress, Rank, Result, Source};

/// Which slices to keep in memory. [`crate::About`] counts them all in any case.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Keep<'a> {
    /// Everything, with flows, counters and instants.
    All,
    /// What a [`crate::Digest`] needs: collectives, steps, and kernels or else outermost operators.
    Work,
    /// That, and the slices of one name.
    WorkAnd(&'a str),
}

/// Where an event is in its source: a file and an offset in it, or a table and a row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Origin(u64);

impl Origin {
    const POSITION_BITS: u32 = 44;

    fn new(part: usize, position: u64) -> Self {
        Self((part as u64) << Self::POSITION_BITS | position & ((1 << Self::POSITION_BITS) - 1))
    }

    fn part(self) -> usize {
        (self.0 >> Self::POSITION_BITS) as usize
    }

    fn position(self) -> u64 {
        self.0 & ((1 << Self::POSITION_BITS) - 1)
    }
}

/// What origins point into.
#[derive(Debug)]
pub(crate) enum Store {
    Json(Vec<PathBuf>),
    Sqlite(sqlite::Database),
    Summaries(Summaries),
}

pub(crate) fn load(
    source: &Source,
    keep: Keep<'_>,
    threads: usize,
    progress: Progress<'_>,
) -> Result<Rank> {
    let mut builder = Builder::new(keep);
    builder.about.path = source.path().to_owned();
    let first = &source.files[0];
    let store = if source.summaries_only {
        builder.about.format = Format::AscendSummaries;
        progress(source.bytes);
        Store::Summaries(Summaries::read(&source.files, &mut builder.about)?)
    } else if sqlite::is_database(first).map_err(Error::reading(first))? {
        builder.about.format = Format::AscendDb;
        let database = sqlite::import(first, &mut builder)?;
        progress(source.bytes);
        Store::Sqlite(database)
    } else {
        events::import(source, threads, progress, &mut builder)?;
        Store::Json(source.files.clone())
    };
    let sidecars = source.folder.as_ref().map(|folder| Sidecars::read(folder, &mut builder.about));
    Ok(builder.finish(store, sidecars.unwrap_or_default()))
}
