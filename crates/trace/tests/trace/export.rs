//! The merged trace and the tables.

use std::{collections::BTreeMap, fs, ops::RangeInclusive, path::Path};

use serde_json::Value;
use sirdar_trace::{
    Clocks, Rank, discover,
    export::{Merged, write_file, write_tables},
    synthetic::Job,
};

use crate::support::{analyse, folder, load, load_text, simulate, slices};

fn merge(ranks: &[Rank], clocks: &Clocks, range: RangeInclusive<i64>, path: &Path) -> Rank {
    let origin = Merged::origin(ranks.iter().map(|rank| &rank.about), clocks);
    let written = write_file(path, |out| {
        let mut merged = Merged::begin(out, path, clocks, origin, range)?;
        ranks.iter().try_for_each(|rank| merged.add(rank, rank.about.rank))?;
        merged.finish()
    });
    let merged = load(path).remove(0);
    assert_eq!((written.unwrap(), &merged.about.warnings[..]), (merged.about.slices, &[][..]));
    merged
}

#[test]
fn a_merged_trace_has_everything_and_its_collectives_end_together() {
    let traces = simulate(&Job { steps: 2, ..Job::of(3) });
    let (ranks, clocks) = (load(traces.path()), Clocks::from(&analyse(traces.path()).alignment));
    let merged = merge(&ranks, &clocks, i64::MIN..=i64::MAX, &traces.path().join("all.json.gz"));
    let amounts = |rank: &Rank| {
        [
            rank.slices.len(),
            rank.flows.len(),
            rank.counters.iter().map(|counter| counter.times.len()).sum(),
        ]
    };
    assert_eq!(amounts(&merged), amounts(&ranks[0]).map(|amount| 3 * amount));
    assert_eq!(merged.about.first_event_ns, Some(0));

    let mut ends = BTreeMap::<_, Vec<_>>::new();
    slices(&merged)
        .filter(|slice| slice.name.starts_with("hcom_"))
        .for_each(|slice| ends.entry(slice.name).or_default().push(slice.start + slice.duration));
    assert!(ends.len() == 6 && ends.values().all(|ends| ends.len() == 3 && ends.iter().all(|end| (end - ends[0]).abs() < 8_000)), "{ends:?}");
    assert_eq!(
        discover(&[traces.path().into()]).unwrap().load(&|_| ()).unwrap().ranks.len(),
        3,
        "the export is not taken for a rank"
    );
}

#[test]
fn overlapping_slices_get_threads_of_their_own_and_a_range_keeps_those_it_touches() {
    let (rank, folder) = load_text(
        r#"[{"ph":"X","name":"early","pid":1,"tid":1,"ts":100,"dur":1}, {"ph":"X","name":"a \"b\"","pid":1,"tid":1,"ts":110,"dur":10,"args":{"k":[1]}},
        {"ph":"X","name":"inside","pid":1,"tid":1,"ts":112,"dur":4}, {"ph":"X","name":"across","pid":1,"tid":1,"ts":118,"dur":5}]"#,
    );
    let path = folder.path().join("part.json");
    let merged = merge(&[rank], &Clocks::raw(0), 15_000..=19_000, &path);
    let placed: Vec<_> = slices(&merged)
        .map(|slice| (&merged.lanes[slice.lane].thread[..], slice.name, slice.start))
        .collect();
    assert_eq!(
        placed,
        [("1", "a \"b\"", 10_000), ("1", "inside", 12_000), ("1 (overlap 1)", "across", 18_000)]
    );
    let strict: Value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    assert!(
        strict["traceEvents"].as_array().unwrap().iter().any(|event| event["args"]["k"][0] == 1)
    );
}

#[test]
fn names_stay_text_in_tables() {
    let traces = folder(&[(
        "a.json",
        r#"[{"ph":"X","cat":"kernel","name":"=SUM(1,\"2\")","pid":0,"tid":1,"ts":0,"dur":1}]"#,
    )]);
    let tables =
        write_tables(&traces.path().join("tables"), &analyse(traces.path()), &|_| true).unwrap();
    assert_eq!(tables.len(), 6);
    let kernels = fs::read_to_string(traces.path().join("tables/kernels.csv")).unwrap();
    assert_eq!(kernels, "rank,name,count,total_ns\n0,\"'=SUM(1,\"\"2\"\")\",1,1000\n");
}
