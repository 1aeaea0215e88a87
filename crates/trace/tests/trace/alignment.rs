//! Automatic alignment against known clocks, and the alignment file.

use std::fmt::Write;

use sirdar_trace::{
    Analysis, Clocks, Error,
    synthetic::{Job, Layout},
};

use crate::support::{analyse, folder, simulate};

#[test]
fn offsets_and_drifts_are_recovered_in_every_layout() {
    for layout in [Layout::AscendJson, Layout::Kineto, Layout::AscendDb] {
        let job = Job { shards: 2, replicas: 2, steps: 150, layers: 1, layout, ..Job::of(0) };
        let alignment = analyse(simulate(&job).path()).alignment;
        assert_eq!(alignment.ranks.len(), 3);
        for aligned in alignment.ranks {
            let (clock, truth) = (aligned.clock, job.clock(aligned.rank));
            assert!(
                (clock.offset_ns - truth.offset_at(clock.at_ns)).abs() < 3_000,
                "{aligned:?} {truth:?}"
            );
            assert!(
                (clock.drift_ppm - truth.drift_ppm).abs() < 3.0 && aligned.residual_ns < 2_500,
                "{aligned:?} {truth:?}"
            );
        }
    }
}

/// A rank with a clock `shift` µs ahead, and six all-reduces in each of its groups.
pub fn rank_in_groups(rank: u32, shift: u32, groups: &[u32]) -> String {
    let mut text = format!(r#"{{"distributedInfo":{{"rank":{rank}}},"traceEvents":[{{"ph":"M"}}"#);
    for (group, call) in groups.iter().flat_map(|group| (0..6).map(move |call| (group, call))) {
        let start = shift + call * call * (1000 + group * 700) + call * 20_000 + group * 300;
        write!(text, r#",{{"ph":"X","name":"hcom_allReduce__00{group}_{call}_1","pid":1,"tid":{group},"ts":{start},"dur":100}}"#).unwrap();
    }
    text + "]}"
}

#[test]
fn ranks_are_reached_through_other_groups_or_listed_with_the_reason() {
    let traces = folder(&[
        ("0.json", rank_in_groups(0, 0, &[1])),
        ("1.json", rank_in_groups(1, 500, &[1, 2])),
        ("2.json", rank_in_groups(2, 9_000_000, &[2, 3])),
        ("3.json", rank_in_groups(3, 70, &[3])),
        ("4.json", rank_in_groups(4, 0, &[4])),
        ("5.json", rank_in_groups(5, 0, &[])),
    ]);
    let analysis = analyse(traces.path());
    let aligned = |analysis: &Analysis| {
        analysis
            .alignment
            .ranks
            .iter()
            .map(|it| (it.rank, it.clock.offset_ns / 1000, it.via))
            .collect::<Vec<_>>()
    };
    assert_eq!(aligned(&analysis), [(1, 500, None), (2, 9_000_000, Some(1)), (3, 70, Some(2))]);
    let [apart, silent] = &analysis.alignment.unaligned[..] else {
        panic!("{:?}", analysis.alignment)
    };
    assert!(
        apart.rank == 4
            && apart.reason.contains("shares no group")
            && silent.reason.contains("recorded no all-reduce")
    );

    let from_three = Analysis::new(analysis.digests.clone(), Some(3)).unwrap();
    assert_eq!(aligned(&from_three), [(0, -70, Some(1)), (1, 430, Some(2)), (2, 8_999_930, None)]);
    assert!(matches!(Analysis::new(analysis.digests, Some(9)), Err(Error::NoSuchRank(9))));
}

#[test]
fn groups_whose_digits_collide_are_kept_apart() {
    // 65 groups of two: by the birthday effect, some share their three digits.
    let job = Job { shards: 2, replicas: 65, steps: 1, layers: 2, ..Job::of(0) };
    let analysis = analyse(simulate(&job).path());
    let mut sizes: Vec<_> = analysis.matches.iter().map(|matched| matched.members.len()).collect();
    sizes.sort();
    assert_eq!(sizes, [vec![2; 65 * 4], vec![65; 4], vec![130]].concat());
}

#[test]
fn a_saved_alignment_is_read_back_and_a_wrong_one_is_explained() {
    let traces = simulate(&Job::of(3));
    let (clocks, path) =
        (Clocks::from(&analyse(traces.path()).alignment), traces.path().join("clocks.json"));
    clocks.save(&path).unwrap();
    assert_eq!(Clocks::read(&path).unwrap(), clocks);
    for (text, reason) in [
        (r#"{"version":2}"#, "has version 2"),
        (
            r#"{"version":1,"base_rank":0,"ranks":{"1":{"host":{"offset_ns":1,"drift_ppm":-1e6}}}}"#,
            "rank 1 is out of range",
        ),
        (r#"{"version":1,"base_rank":0,"ranks":{"1":{"offset_ns":1}}}"#, "unknown field"),
    ] {
        assert!(Clocks::parse(text.as_bytes()).unwrap_err().contains(reason), "{text}");
    }
}

#[test]
fn a_receive_waits_for_a_send_that_ends_before_it() {
    let with = |rank, call: &str| {
        rank_in_groups(rank, 0, &[1])
            .replace("]}", &format!(r#",{{"ph":"X","pid":1,"tid":9,{call}}}]}}"#))
    };
    let traces = folder(&[
        ("0.json", with(0, r#""name":"hcom_send__009_4_1","ts":9000,"dur":50"#)),
        ("1.json", with(1, r#""name":"hcom_receive__009_0_1","ts":2000,"dur":8000"#)),
    ]);
    let analysis = analyse(traces.path());
    let pair = analysis.matches.iter().find(|matched| !matched.op.synchronizes()).unwrap();
    assert_eq!(
        pair.members.iter().map(|member| member.wait_ns).collect::<Vec<_>>(),
        [0, 7_000_000]
    );
}
