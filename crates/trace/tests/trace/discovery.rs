//! Finding ranks under any path, and naming what is not one.

use std::{fs, path::Path};

use sirdar_trace::{
    Analysis, Format, discover,
    synthetic::{Job, Layout},
};

use crate::support::{file_in, folder, gzip, load, simulate};

const ONE: &str = r#"[{"ph":"X","name":"a","pid":1,"tid":1,"ts":1,"dur":1}]"#;

fn ranks(path: &Path) -> Vec<(Option<u32>, u64)> {
    load(path).iter().map(|rank| (rank.about.stated_rank, rank.about.slices)).collect()
}

fn error(path: &Path) -> String {
    let loaded = discover(&[path.to_owned()]).and_then(|found| found.digests(&|_| ()));
    loaded.and_then(|loaded| Analysis::new(loaded.ranks, None)).unwrap_err().to_string()
}

#[test]
fn every_ascend_layout_gives_one_rank_per_recording() {
    let traces = folder(&[
        // torch_npu, with msprof's own export of the same recording inside.
        ("job/node7_123_20250101_ascend_pt/profiler_info_12.json", "{}"),
        ("job/node7_123_20250101_ascend_pt/ASCEND_PROFILER_OUTPUT/trace_view.json", ONE),
        ("job/node7_123_20250101_ascend_pt/ASCEND_PROFILER_OUTPUT/communication_matrix.json", "{}"),
        ("job/node7_123_20250101_ascend_pt/PROF_1/mindstudio_profiler_output/msprof_1.json", ONE),
        ("job/renamed/profiler_info.json", r#"{"rank_id": "3"}"#),
        ("job/renamed/ASCEND_PROFILER_OUTPUT/trace_view.json", ONE),
        // Exported twice.
        ("PROF_2/device_4/info.json.4", r#"{"rank_id": 20, "devices": "4"}"#),
        ("PROF_2/mindstudio_profiler_output/msprof_20250101.json", "[]"),
        ("PROF_2/mindstudio_profiler_output/msprof_20250102.json", ONE),
        ("PROF_2/mindstudio_profiler_output/msprof_tx_20250102.json", ONE),
        // Sliced.
        ("PROF_3/device_0/info.json.0", r#"{"rank_id": 21}"#),
        ("PROF_3/mindstudio_profiler_output/msprof_slice_0_20250101.json", ONE),
        ("PROF_3/mindstudio_profiler_output/msprof_slice_1_20250101.json", ONE),
        ("PROF_3/mindstudio_profiler_output/msprof_slice_10_20250101.json", ONE),
        // A file per iteration, and a rank that is unknown.
        ("PROF_4/device_1/info.json.1", r#"{"rank_id": -1}"#),
        ("PROF_4/device_1/timeline/msprof_1_0_1.json", ONE),
        ("PROF_4/device_1/timeline/msprof_1_0_2.json", ONE),
        ("PROF_4/device_1/timeline/task_time_1_0_2.json", ONE),
    ]);
    assert_eq!(
        ranks(traces.path()),
        [(None, 2), (Some(3), 1), (Some(12), 1), (Some(20), 1), (Some(21), 3)]
    );
    for inner in ["", "ASCEND_PROFILER_OUTPUT", "ASCEND_PROFILER_OUTPUT/trace_view.json", "PROF_1"]
    {
        let about = load(&traces.path().join("job/node7_123_20250101_ascend_pt").join(inner))
            .remove(0)
            .about;
        assert_eq!(about.stated_rank, Some(12), "{inner}");
    }
    assert_eq!(load(&traces.path().join("job"))[1].about.host.as_deref(), Some("node7"));
}

#[test]
fn a_recording_in_two_forms_is_loaded_once_and_a_database_may_be_gzipped() {
    let traces = simulate(&Job::of(2));
    Job { layout: Layout::AscendDb, ..Job::of(2) }.write(traces.path()).unwrap();
    let as_json = load(traces.path());
    assert_eq!(
        as_json.iter().map(|rank| rank.about.format).collect::<Vec<_>>(),
        [Format::AscendJson; 2]
    );

    fs::remove_file(&as_json[1].about.path).unwrap();
    let packed = gzip(&fs::read(file_in(traces.path(), ".db")).unwrap());
    assert_eq!(
        ranks(folder(&[("100% a?b/msprof_1.db.gz", packed)]).path()),
        [(Some(1), as_json[1].about.slices)]
    );
}

#[test]
fn what_is_not_a_usable_trace_is_named_as_such() {
    let rank_three = r#"{"distributedInfo":{"rank":3},"traceEvents":[{"ph":"M"}]}"#;
    for (files, message) in [
        (
            &[
                ("a_ascend_pt/FRAMEWORK/torch.op_mark", ""),
                ("a_ascend_pt/PROF_1/host/sample.json", "{}"),
            ][..],
            "a_ascend_pt holds raw profiler data",
        ),
        (&[("PROF_1/device_0/data/hwts.data", "")], "PROF_1 holds raw profiler data"),
        (&[("notes.txt", "")], "no traces in"),
        (
            &[("a.json", r#"{"name": "package"}"#)],
            "a.json is not a trace: it is a JSON object with no `traceEvents`",
        ),
        (&[("a.json", "[1, 2]")], "a.json is not a trace: it holds no trace events"),
        (&[("a.json", r#"[{"id": 1}]"#)], "a.json is not a trace: it holds no trace events"),
        (&[("a.json", "")], "a.json is not a trace: it is empty"),
        (&[("a.json", "<html>")], "a.json is not a trace: it is neither JSON"),
        (&[("a.json", rank_three), ("b.json", rank_three)], "duplicate rank 3"),
    ] {
        let got = error(folder(files).path());
        assert!(got.contains(message), "{got}");
    }
}

#[test]
fn strays_beside_real_traces_are_passed_over_unless_named() {
    let traces = folder(&[
        ("a.json", ONE),
        ("config.json", "{}"),
        ("raw_ascend_pt/profiler_info_1.json", "{}"),
    ]);
    let loaded = discover(&[traces.path().into(), traces.path().join("a.json")])
        .unwrap()
        .load(&|_| ())
        .unwrap();
    assert_eq!(loaded.ranks.len(), 1);
    assert!(
        loaded.warnings[0].contains("raw profiler data")
            && loaded.warnings[1].contains("config.json is not a trace")
    );
    assert!(
        discover(&[traces.path().join("a.json"), traces.path().join("config.json")])
            .unwrap()
            .load(&|_| ())
            .is_err()
    );
}
