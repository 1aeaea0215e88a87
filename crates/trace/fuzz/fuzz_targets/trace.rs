//! Any bytes read the same in small blocks as in one piece, and nothing after the reader panics.
//!
//! From `crates/trace`: `cargo +nightly fuzz run -a trace fuzz/corpus/trace fuzz/seeds`.
//! A zero byte separates the files of up to three ranks.

#![no_main]

use std::path::Path;

use sirdar_trace::{
    Analysis, Clocks, Digest, Rank,
    align::{Edge, Pick, Selector, on_slice},
    discover,
    export::Merged,
    json::{self, Options, Outcome},
};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let folder = tempfile::tempdir().unwrap();
    for (rank, text) in data.splitn(3, |&byte| byte == 0).enumerate() {
        assert_eq!(read(text, 1 + text.len() % 97), read(text, text.len() + 4096));
        std::fs::write(folder.path().join(format!("{rank}.json")), text).unwrap();
    }
    if let Ok(loaded) = discover(&[folder.path().into()]).and_then(|found| found.load(&|_| ())) {
        explain(&loaded.ranks);
    }
});

type Seen = Vec<(u64, u8, Option<i64>, usize, usize)>;

fn read(mut text: &[u8], block_size: usize) -> (Seen, Result<Outcome, String>) {
    let mut seen = Vec::new();
    let outcome = json::read(&mut text, Options { threads: 1, block_size }, &mut |event, at| {
        seen.push((at, event.phase, event.start, event.name.len(), event.args.len()));
    });
    (seen, outcome)
}

fn explain(ranks: &[Rank]) {
    let Ok(analysis) = Analysis::new(ranks.iter().map(Digest::of).collect(), None) else { return };
    serde_json::to_string(&analysis.report()).unwrap();
    if let Some(&name) = ranks[0].slices.name.last() {
        let (rank, name) = (ranks[0].about.rank, ranks[0].names[name].to_owned());
        let pick = Pick { rank, name, pid: None, meta_type: None, selector: Selector::Index(0), edge: Edge::End };
        assert_eq!(on_slice(ranks, &analysis, &pick).is_ok(), ranks.len() > 1);
    }

    let (clocks, mut text) = (Clocks::from(&analysis.alignment), Vec::new());
    let origin = Merged::origin(ranks.iter().map(|rank| &rank.about), &clocks);
    let mut merged = Merged::begin(&mut text, Path::new("merged"), &clocks, origin, i64::MIN..=i64::MAX).unwrap();
    ranks.iter().for_each(|rank| merged.add(rank, rank.about.rank).unwrap());
    assert_eq!(merged.finish().unwrap(), ranks.iter().map(|rank| rank.about.slices).sum::<u64>());
    serde_json::from_slice::<serde::de::IgnoredAny>(&text).unwrap();
}
