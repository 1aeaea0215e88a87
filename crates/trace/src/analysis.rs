//! The ranks of one job, with their collectives matched and their clocks related.

use crate::{
    Alignment, Clock, Collective, Digest, Error, Matched, Member, Report, Result, SliceId,
    align::{chain, matching},
    report,
};

#[derive(Debug)]
pub struct Analysis {
    /// In order of rank. Where a rank is given as an index, it is into this.
    pub digests: Vec<Digest>,
    /// In order of time.
    pub matches: Vec<Matched>,
    pub alignment: Alignment,
    /// For each rank, its clock against the base. A rank that cannot be aligned has its clock
    /// against another such rank, if it shares collectives with one.
    pub(crate) clocks: Vec<Clock>,
    /// For each rank and each of its collectives, an index into `matches`.
    match_of: Vec<Vec<Option<u32>>>,
}

impl Analysis {
    /// Matches collectives and aligns every rank that it can to `base`, by default the lowest.
    ///
    /// # Errors
    /// If two digests have the same rank, or none has the rank `base`.
    pub fn new(mut digests: Vec<Digest>, base: Option<u32>) -> Result<Self> {
        digests.sort_by_key(|digest| digest.about.rank);
        digests.windows(2).try_for_each(|pair| pair[0].about.distinct_from(&pair[1].about))?;
        let base = digests
            .iter()
            .position(|digest| base.is_none_or(|base| base == digest.about.rank))
            .ok_or(Error::NoSuchRank(base.unwrap_or(0)))?;

        let mut matches = matching::by_pattern(&digests);
        let (alignment, clocks) = chain::align(&digests, &matches, base);
        matching::by_time(&digests, &clocks, &mut matches);

        let mut match_of: Vec<_> =
            digests.iter().map(|digest| vec![None; digest.collectives.len()]).collect();
        for (index, matched) in matches.iter().enumerate() {
            for member in &matched.members {
                match_of[member.index][member.call] = Some(index as u32);
            }
        }
        Ok(Self { digests, matches, alignment, clocks, match_of })
    }

    pub fn report(&self) -> Report {
        report::build(self)
    }

    pub fn index_of(&self, rank: u32) -> Option<usize> {
        self.digests.binary_search_by_key(&rank, |digest| digest.about.rank).ok()
    }

    /// A member's own record of the call, with its slice.
    pub fn call(&self, member: &Member) -> &Collective {
        member.call(&self.digests)
    }

    /// The collective that a slice of the rank at `index` is part of, on all its ranks.
    pub fn matched_at(&self, index: usize, slice: SliceId) -> Option<&Matched> {
        let call =
            self.digests[index].collectives.iter().position(|call| call.slice == Some(slice))?;
        Some(&self.matches[self.match_of[index][call]? as usize])
    }
}
