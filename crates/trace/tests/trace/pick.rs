//! Aligning on a chosen slice.

use std::path::Path;

use sirdar_trace::{
    Analysis, Clocks, Digest, Side,
    align::{Edge, Method, Pick, Picked, Selector, on_slice},
};

use crate::{
    alignment::rank_in_groups,
    support::{folder, load, real},
};

fn pick(rank: u32, name: &str, selector: Selector, edge: Edge) -> Pick {
    Pick { rank, name: name.to_owned(), pid: None, meta_type: None, selector, edge }
}

fn ask(path: &Path, pick: &Pick) -> Result<Picked, String> {
    let ranks = load(path);
    let analysis = Analysis::new(ranks.iter().map(Digest::of).collect(), None).unwrap();
    on_slice(&ranks, &analysis, pick).map_err(|error| error.to_string())
}

fn offsets(picked: &Picked) -> Vec<(u32, i64, Method)> {
    picked.moved.iter().map(|moved| (moved.rank, moved.view_offset_ns, moved.method)).collect()
}

/// Slices as name, pid, tid, start and duration, in nanoseconds.
fn rank(rank: u32, slices: &[(&str, u32, u32, u32, u32)]) -> String {
    let event = |(name, pid, tid, ts, dur): &(&str, _, _, _, _)| {
        format!(
            r#"{{"ph":"X","name":"{name}","pid":{pid},"tid":{tid},"ts":{ts}e-3,"dur":{dur}e-3}}"#
        )
    };
    format!(
        r#"{{"distributedInfo":{{"rank":{rank}}},"traceEvents":[{}]}}"#,
        slices.iter().map(event).collect::<Vec<_>>().join(",")
    )
}

#[test]
fn a_collective_in_json_gives_insights_answer() {
    let Some(set) = real("ascend/text-level1") else { return };
    let selector = Selector::At { start: 1736408883732241564, duration: 79089520, id: None };
    let request = Pick {
        pid: Some("3170820576".into()),
        meta_type: "TEXT".parse().ok(),
        ..pick(0, "hcom_allReduce__586_0_1", selector, Edge::End)
    };
    let ends = ask(&set, &request).unwrap();
    assert_eq!(offsets(&ends), [(1, -6636, Method::Collective)]);
    assert_eq!(
        (&ends.moved[0].pids[..], ends.side, ends.base_offset_ns),
        (&["3170822625".to_owned()][..], Side::Device, 0)
    );

    let starts = ask(&set, &Pick { edge: Edge::Start, ..request }).unwrap();
    assert_eq!((starts.moved[0].offset_ns, starts.warnings.len()), (5607716, 1));
    assert_eq!(
        ask(&set, &pick(1, "hcom_allReduce__586_0_1", Selector::Index(0), Edge::End))
            .unwrap()
            .moved[0]
            .offset_ns,
        6636
    );
    let overlap = Pick {
        meta_type: "OVERLAP_ANALYSIS".parse().ok(),
        ..pick(0, "Computing", Selector::Index(0), Edge::Start)
    };
    assert_eq!(ask(&set, &overlap).unwrap().moved.len(), 1);
}

#[test]
fn a_kernel_in_a_database_gives_insights_answer() {
    let Some(set) = real("ascend/db-level1") else { return };
    let selector = Selector::At { start: 1736410576418312780, duration: 127542, id: None };
    let request = |family: &str, edge| Pick {
        meta_type: family.parse().ok(),
        ..pick(0, "aclnnAddmm_MatMulCommon_MatMulV2", selector, edge)
    };
    for (edge, want) in [(Edge::Start, 3919053), (Edge::End, 3918874)] {
        let moved = ask(&set, &request("Ascend Hardware", edge)).unwrap().moved.remove(0);
        assert_eq!((moved.view_offset_ns, moved.pids), (want, vec!["Ascend Hardware".to_owned()]));
    }
    assert!(
        ask(&set, &request("TEXT", Edge::End)).unwrap_err().starts_with("Base slice not found")
    );
}

#[test]
fn ranks_recorded_apart_get_a_base_offset() {
    let traces = folder(&[
        ("0.json", rank(0, &[("all", 1, 1, 1000, 1000), ("x", 1, 1, 1300, 10)])),
        ("1.json", rank(1, &[("all", 1, 1, 5000, 1000), ("x", 1, 1, 5200, 10)])),
    ]);
    let picked = ask(traces.path(), &pick(1, "x", Selector::Index(0), Edge::Start)).unwrap();
    assert_eq!((picked.base_offset_ns, offsets(&picked)), (4000, vec![(0, 100, Method::Position)]));
    let mut clocks = Clocks::raw(1);
    picked.apply(&mut clocks);
    assert_eq!((clocks.of(0).host.to_base(1300), clocks.of(0).device.offset_ns), (5200, 0));
}

#[test]
fn slices_are_counted_within_their_lane_and_step_and_each_miss_has_its_reason() {
    let steps = [("ProfilerStep#1", 1, 1, 0, 100), ("ProfilerStep#2", 1, 1, 100, 100)];
    let traces = folder(&[
        (
            "0.json",
            rank(
                0,
                &[
                    steps[0],
                    steps[1],
                    ("x", 1, 1, 10, 5),
                    ("x", 1, 2, 20, 5),
                    ("x", 1, 2, 30, 5),
                    ("x", 1, 1, 110, 5),
                    ("x", 1, 1, 120, 5),
                ],
            ),
        ),
        // Other ids, and more slices of the name on its second thread.
        (
            "1.json",
            rank(
                1,
                &[
                    steps[0],
                    steps[1],
                    ("x", 7, 7, 11, 5),
                    ("x", 7, 8, 21, 5),
                    ("x", 7, 7, 111, 5),
                    ("x", 7, 7, 123, 5),
                ],
            ),
        ),
        ("2.json", rank(2, &[steps[1], ("x", 1, 1, 112, 5), ("x", 1, 1, 127, 5)])),
        ("3.json", rank(3, &[steps[0], ("x", 1, 1, 10, 5)])),
        ("4.json", rank(4, &[("x", 1, 1, 10, 5)])),
        ("5.json", rank(5, &[("y", 1, 1, 10, 5)])),
    ]);
    let request = pick(0, "x", Selector::Index(4), Edge::Start);
    let picked = ask(traces.path(), &request).unwrap();
    assert_eq!(offsets(&picked), [(1, 3, Method::Position), (2, 7, Method::Step)]);
    let failure = "Failed ranks: 3 (Step 2 was not recorded); 4 (Insufficient slices: has 1, need 3); 5 (Slice not found)";
    assert_eq!(picked.failure().unwrap(), failure);

    let absent = Selector::At { start: 10, duration: 6, id: None };
    for (request, message) in [
        (Pick { rank: 9, ..request.clone() }, "Base rank database not found for rankId: 9"),
        (
            Pick { pid: Some("7".into()), ..request.clone() },
            "Base slice not found for sliceName: x, pid: 7",
        ),
        (
            Pick { selector: absent, ..request.clone() },
            "Selected slice not found for sliceName: x, startTime: 10, duration: 6",
        ),
    ] {
        assert_eq!(ask(traces.path(), &request).unwrap_err(), message);
    }
    assert_eq!(
        ask(&traces.path().join("0.json"), &request).unwrap_err(),
        "No target ranks found. Only base rank is loaded."
    );
}

#[test]
fn a_collective_is_followed_through_renumbering_and_other_groups() {
    let renumbered = (0..6).fold(rank_in_groups(1, 500, &[1, 2]), |text, call| {
        text.replace(&format!("001_{call}_1"), &format!("001_1{call}_1"))
    });
    let traces = folder(&[
        ("0.json", rank_in_groups(0, 0, &[1])),
        ("1.json", renumbered),
        ("2.json", rank_in_groups(2, 900, &[2])),
        ("3.json", rank_in_groups(3, 0, &[1]).replace("hcom_allReduce__001_2_1", "lost")),
    ]);
    let picked =
        ask(traces.path(), &pick(0, "hcom_allReduce__001_2_1", Selector::Index(0), Edge::End))
            .unwrap();
    assert_eq!(offsets(&picked), [(1, 500_000, Method::Collective), (2, 900_000, Method::Chained)]);
    assert_eq!(picked.failure().unwrap(), "Failed ranks: 3 (Slice not found)");
}
