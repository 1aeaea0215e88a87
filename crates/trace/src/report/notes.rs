//! What limits a report's findings.

use std::collections::HashSet;

use super::{name_ranks, waits::Account};
use crate::{Analysis, stats::part, time::Span};

/// Waiting for this share of the time is worth a word, even with nobody to blame.
const LONG_WAIT: f64 = 0.15;

pub fn notes(analysis: &Analysis, accounts: &[Account], has_stragglers: bool) -> Vec<String> {
    let digests = &analysis.digests;
    let ranks = |wanted: &dyn Fn(usize) -> bool| {
        let ranks: Vec<_> = (0..digests.len())
            .filter(|&index| wanted(index))
            .map(|index| digests[index].about.rank)
            .collect();
        (!ranks.is_empty()).then(|| name_ranks(&ranks))
    };
    let excused = accounts.iter().map(|account| account.excused).max().unwrap_or(0);
    let mut notes = Vec::new();
    if digests.iter().any(|digest| digest.about.simulated) {
        notes.push("These traces are simulated; no chip recorded them.".to_owned());
    }
    if digests.iter().any(|digest| digest.on_host) {
        notes.push("This job ran on CPUs: the outermost operators count as kernels.".to_owned());
    }
    let idle = ranks(&|index| digests[index].breakdown.total_ns() == 0);
    notes.extend(idle.map(|ranks| format!("No kernels or collectives were recorded on {ranks}.")));
    if digests.len() == 1 {
        notes.push("Finding stragglers takes the traces of two or more ranks.".to_owned());
    } else if let Some(ranks) = ranks(&|index| accounts[index].calls == 0) {
        notes.push(format!(
            "Not compared, as no collective could be matched with another rank's: {ranks}."
        ));
    }
    let world = digests.iter().flat_map(|it| {
        [it.about.world_size, it.about.stated_rank.map(|rank| rank.saturating_add(1))]
    });
    if let Some(world) =
        world.flatten().max().filter(|&world| (2..world as usize).contains(&digests.len()))
    {
        let (count, loaded) = (digests.len(), ranks(&|_| true).unwrap_or_default());
        notes.push(format!("Only {count} of at least {world} ranks are here ({loaded}); a straggler among the others cannot be seen."));
    }
    let unaligned: HashSet<_> = analysis.alignment.unaligned.iter().map(|it| it.rank).collect();
    let adrift =
        ranks(&|index| accounts[index].calls > 0 && unaligned.contains(&digests[index].about.rank));
    notes.extend(adrift.map(|ranks| {
        let base = analysis.alignment.base_rank;
        format!("No collective relates the clocks of {ranks} to rank {base}'s, so waits in sends and receives between them are only as right as the clocks are.")
    }));
    let waits_long = |index: usize| {
        let (digest, account) = (&digests[index], &accounts[index]);
        let waited = account.waited.saturating_sub(excused);
        !has_stragglers && !digest.on_host && waited > part(digest.breakdown.total_ns(), LONG_WAIT)
    };
    notes.extend(ranks(&waits_long).map(|ranks| {
        format!("Waiting takes over {:.0}% of the time of {ranks}, but no one rank is the cause: that may be a pipeline's bubble, a delay that moves from rank to rank, or most ranks being slow.", LONG_WAIT * 100.0)
    }));
    let latest = digests.iter().zip(accounts).max_by_key(|(_, account)| account.excused);
    if let Some((digest, account)) =
        latest.filter(|(digest, account)| account.excused > digest.breakdown.total_ns() / 100)
    {
        let (rank, late) = (digest.about.rank, Span(account.excused));
        notes.push(format!("Rank {rank} began recording later than others; the {late} that they first waited for it is not held against it."));
    }
    notes
}
