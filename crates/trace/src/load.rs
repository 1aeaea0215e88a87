//! Loads many ranks, a few at a time.

use std::{
    collections::{BTreeSet, HashSet},
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
};

use crate::{About, Digest, Error, Found, Keep, Rank, Result, Source, import};

/// More ranks at once would cost memory and gain little, as the disk is the limit by then.
const MOST_RANKS_AT_ONCE: usize = 16;

/// Events are stored in order by one thread at a time, which keeps about this many busy.
const MOST_THREADS_PER_RANK: usize = 8;

/// Hears of each further number of bytes read, from any thread. See [`Found::bytes`].
pub type Progress<'a> = &'a (dyn Fn(u64) + Sync);

#[derive(Debug)]
pub struct Loaded<T> {
    /// In order of rank. There is at least one.
    pub ranks: Vec<T>,
    /// What was passed over, and why. A rank's own warnings are in its [`About`].
    pub warnings: Vec<String>,
}

impl Found {
    /// Loads every rank whole.
    pub fn load(&self, progress: Progress<'_>) -> Result<Loaded<Rank>> {
        self.load_each(Keep::All, progress, &|rank| rank)
    }

    /// Loads a digest of every rank, never holding the slices of more than a few.
    pub fn digests(&self, progress: Progress<'_>) -> Result<Loaded<Digest>> {
        // Ranks run the same kernels, whose names can be kilobytes long.
        let names = Mutex::new(HashSet::new());
        self.load_each(Keep::Work, progress, &|rank| {
            let mut digest = Digest::of(&rank);
            if let Ok(mut names) = names.lock() {
                digest.share_names(&mut names);
            }
            digest
        })
    }

    /// Loads every rank and keeps what `reduce` makes of it.
    ///
    /// A file that was only found in a folder, and is no trace, is passed over with a warning.
    pub fn load_each<T: AsMut<About> + Send>(
        &self,
        keep: Keep<'_>,
        progress: Progress<'_>,
        reduce: &(dyn Fn(Rank) -> T + Sync),
    ) -> Result<Loaded<T>> {
        let (cores, count) = (cores(), self.sources.len());
        let next = AtomicUsize::new(0);
        let work = || {
            let indexes = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
            let load = |index: usize| {
                let threads = cores.div_ceil((count - index).min(MOST_RANKS_AT_ONCE));
                let threads = threads.min(MOST_THREADS_PER_RANK);
                (index, import::load(&self.sources[index], keep, threads, progress).map(reduce))
            };
            indexes.take_while(|&index| index < count).map(load).collect::<Vec<_>>()
        };
        let mut results = thread::scope(|scope| {
            let helpers = (1..cores.min(count).min(MOST_RANKS_AT_ONCE)).map(|_| scope.spawn(work));
            let helpers: Vec<_> = helpers.collect();
            let mut results = work();
            for helper in helpers {
                results
                    .extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            }
            results
        });
        results.sort_by_key(|&(index, _)| index);

        let (mut ranks, mut skipped) = (Vec::new(), Vec::new());
        for (index, result) in results {
            match result {
                Ok(rank) => ranks.push(rank),
                Err(error) if self.sources[index].named => return Err(error),
                Err(error) => skipped.push(error),
            }
        }
        if ranks.is_empty() {
            let nothing = || Error::NothingFound("the paths given".to_owned());
            return Err(skipped.into_iter().next().unwrap_or_else(nothing));
        }
        number(&mut ranks);
        let skipped = skipped.iter().map(|error| format!("skipped: {error}"));
        Ok(Loaded { ranks, warnings: self.warnings.iter().cloned().chain(skipped).collect() })
    }
}

impl Source {
    /// Loads this one rank, on all cores.
    pub fn load(&self, keep: Keep<'_>, progress: Progress<'_>) -> Result<Rank> {
        import::load(self, keep, cores().min(MOST_THREADS_PER_RANK), progress)
    }
}

fn cores() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

/// Numbers the traces that state no rank, sorts all by rank, and points out duplicates.
fn number<T: AsMut<About>>(ranks: &mut Vec<T>) {
    let several = ranks.len() > 1;
    let taken: BTreeSet<_> =
        ranks.iter_mut().filter_map(|rank| rank.as_mut().stated_rank).collect();
    let unstated = ranks.iter_mut().map(T::as_mut).filter(|about| about.stated_rank.is_none());
    for (about, free) in unstated.zip((0..).filter(|rank| !taken.contains(rank))) {
        about.rank = free;
        if several {
            about
                .warnings
                .push(format!("{} states no rank, so it is called {free}", about.path.display()));
        }
    }
    let mut keyed: Vec<_> = ranks.drain(..).map(|mut rank| (rank.as_mut().rank, rank)).collect();
    keyed.sort_by_key(|&(rank, _)| rank);
    ranks.extend(keyed.into_iter().map(|(_, rank)| rank));
    for index in 1..ranks.len() {
        let (before, after) = ranks.split_at_mut(index);
        let (first, second) = (before[index - 1].as_mut(), after[0].as_mut());
        if let Err(duplicate) = first.distinct_from(second) {
            second.warnings.push(duplicate.to_string());
        }
    }
}

impl About {
    pub(crate) fn distinct_from(&self, other: &Self) -> Result<()> {
        if self.rank != other.rank {
            return Ok(());
        }
        Err(Error::DuplicateRank {
            rank: self.rank,
            first: self.path.clone(),
            second: other.path.clone(),
        })
    }
}

impl AsMut<About> for About {
    fn as_mut(&mut self) -> &mut About {
        self
    }
}
