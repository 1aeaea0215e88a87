//! `sirdar trace`, as a user or a script runs it.

use std::{fs, path::Path};

use serde_json::{Value, json};
use sirdar_testkit::Output;
use sirdar_trace::synthetic::{Fault, Job};
use tempfile::TempDir;

/// A folder with `job`'s traces in `traces`.
fn recorded(job: &Job) -> TempDir {
    let folder = TempDir::new().unwrap();
    job.write(&folder.path().join("traces")).unwrap();
    folder
}

async fn trace(folder: &Path, args: &str) -> Output {
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_sirdar"));
    command.arg("trace").args(args.split(' ')).current_dir(folder);
    Output::of(command).await
}

fn column(rows: &Value, key: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[key].clone()).collect()
}

#[tokio::test]
async fn a_slow_chip_is_reported_to_scripts_and_to_people() {
    let folder =
        recorded(&Job { fault: Some(Fault::SlowChip { rank: 2, factor: 1.5 }), ..Job::of(4) });
    let info = trace(folder.path(), "info traces -o json").await.json();
    assert_eq!(column(&info["ranks"], "rank"), json!([0, 1, 2, 3]));
    assert_eq!(
        (&info["ranks"][0]["start_ns"], &info["ranks"][0]["warnings"]),
        (&json!("1767225600000000000"), &json!([]))
    );

    let report = trace(folder.path(), "report traces -o json").await.json();
    assert_eq!(column(&report["stragglers"], "rank"), json!([2]));
    let straggler = &report["stragglers"][0];
    assert!(
        straggler["cost_ns"].is_i64()
            && straggler["cause"].as_str().unwrap().starts_with("slow kernels")
    );
    assert_eq!(straggler["evidence"]["kind"], "slow_kernels");
    for key in ["computing_ns", "communication_ns", "communication_not_overlapped_ns", "free_ns"] {
        assert!(
            report["ranks"][0][key].as_i64() > Some(0)
                && report["ranks"][0]["steps"][5][key].as_i64() > Some(0),
            "{key}"
        );
    }

    let text = trace(folder.path(), "report traces").await.success();
    assert!(text.starts_with("1 straggler, going by 4 ranks and 18 matched collectives:\n\n  rank 2 (simulated-0, device 2)\n"), "{text}");
    assert!(
        text.contains("cause  slow kernels: they take 1.50x")
            && text.contains("These traces are simulated"),
        "{text}"
    );
}

#[tokio::test]
async fn an_alignment_is_saved_and_then_used_for_an_export() {
    let job = Job::of(3);
    let folder = recorded(&job);
    let automatic = trace(folder.path(), "align traces -o json").await.json();
    assert_eq!(
        (&automatic["base_rank"], column(&automatic["ranks"], "anchors")),
        (&json!(0), json!([18, 18]))
    );
    assert!(
        (automatic["ranks"][1]["offset_ns"].as_i64().unwrap() - job.clock(2).offset_ns).abs()
            < 5_000
    );

    let choice =
        "align traces --slice SwiGlu --rank 1 --index 3 --edge start --save clocks.json -o json";
    let chosen = trace(folder.path(), choice).await.json();
    assert_eq!(
        (&chosen["side"], column(&chosen["ranks"], "rank")),
        (&json!("device"), json!([0, 2]))
    );

    let export =
        "export traces --alignment clocks.json --ranks 1-2 --to 20ms --out all.json --csv tables";
    trace(folder.path(), export).await.success();
    let merged: Value =
        serde_json::from_slice(&fs::read(folder.path().join("all.json")).unwrap()).unwrap();
    let events = merged["traceEvents"].as_array().unwrap();
    let starts: Vec<_> = events
        .iter()
        .filter(|event| event["name"] == "SwiGlu")
        .map(|event| event["ts"].as_f64().unwrap())
        .collect();
    assert!(starts.iter().all(|&start| start <= 20_000.0));
    assert_eq!(
        starts.iter().filter(|&&start| start == starts[3]).count(),
        2,
        "the chosen slices start together"
    );
    assert_eq!(
        fs::read_to_string(folder.path().join("tables/steps.csv")).unwrap().lines().count(),
        1 + 2 * 6
    );
}

#[tokio::test]
async fn earlier_output_among_the_traces_is_replaced_but_no_side_file_is() {
    let folder = recorded(&Job::of(2));
    for _ in 0..2 {
        trace(folder.path(), "export traces --out traces/all.json.gz").await.success();
        trace(folder.path(), "align traces --save traces/clocks.json").await.success();
    }
    let report = trace(folder.path(), "report traces -o json").await.json();
    assert!(report["warnings"].to_string().contains("all.json.gz"), "{}", report["warnings"]);
    let side_file = "traces/simulated-0_40001_20260101000000000_ascend_pt/profiler_info_1.json";
    let error = trace(folder.path(), &format!("align traces --save {side_file}")).await.failure();
    assert!(error.contains("is one of the inputs"), "{error}");

    for (clock, message) in [
        (json!({"offset_ns": 0, "drift_ppm": 20}), "no `at_ns`"),
        (json!({"offset_ns": 0, "drift": 20}), "unknown field `drift`"),
    ] {
        let file = json!({"version": 1, "base_rank": 0, "ranks": {"1": {"host": clock}}});
        fs::write(folder.path().join("typed.json"), file.to_string()).unwrap();
        let export = "export traces --alignment typed.json --out all.json";
        let error = trace(folder.path(), export).await.failure();
        assert!(error.contains(message), "{error}");
    }
}

#[tokio::test]
async fn failures_and_damage_are_explained_and_inputs_are_left_alone() {
    let folder = TempDir::new().unwrap();
    let cut = r#"[{"ph":"X","cat":"kernel","name":"\u001b[2J","pid":0,"tid":0,"ts":1,"dur":1},{"ph":"X","na"#;
    ["a.json", "b.json"].iter().for_each(|name| fs::write(folder.path().join(name), cut).unwrap());

    let report = trace(folder.path(), "report a.json").await;
    assert!(
        report.stderr.contains("warning: rank 0: a.json: cut off inside the event at byte 77"),
        "{}",
        report.stderr
    );
    assert!(!report.success().contains('\u{1b}'), "a name cannot drive the terminal");
    for (args, message) in [
        ("info missing", "cannot read missing"),
        ("align . --save clocks.json", "no rank could be aligned to rank 0"),
        ("align . --slice absent", "Base slice not found for sliceName: absent"),
        ("export . --out a.json", "is one of the inputs"),
        ("export . --out all.json --ranks 7", "rank 7 is not among the traces"),
        ("export . --out all.json --alignment b.json", "is not a usable alignment file"),
    ] {
        let error = trace(folder.path(), args).await.failure();
        assert!(error.contains(message), "{args}: {error}");
    }
    assert_eq!(fs::read_to_string(folder.path().join("a.json")).unwrap(), cut);
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);
}
