//! `sirdar replay`, from a file to its output.

use std::{fs, process::Command};

use serde_json::{Value, json};

/// What the command prints for a file with this text: on stdout if it succeeds, else on stderr.
fn replay(text: &str, args: &[&str]) -> Result<String, String> {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("workload.json");
    fs::write(&file, text).unwrap();
    let output = Command::new(env!("CARGO_BIN_EXE_sirdar"))
        .arg("replay")
        .arg(file)
        .args(args)
        .output()
        .unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

fn report(workload: &Value, args: &[&str]) -> Value {
    serde_json::from_str(&replay(&workload.to_string(), &[args, &["-o", "json"]].concat()).unwrap())
        .unwrap()
}

fn starts(report: &Value) -> Value {
    report["jobs"].as_array().unwrap().iter().map(|job| job["start_s"].clone()).collect()
}

fn workload() -> Value {
    json!({
        "nodes": [{"name": "n0", "product": "910"}, {"name": "n1", "product": "910", "cpu_milli": 8000}],
        "jobs": [
            {"name": "first", "duration_s": 600, "chips": 4},
            {"name": "gang", "arrival_s": 10, "duration_s": 100, "pods": 2, "chips": 8},
            {"name": "share", "arrival_s": 20.5, "duration_s": 60, "share_percent": 46},
            {"name": "hasty", "arrival_s": 200, "patience_s": 0, "chips": 2},
            {"name": "patient", "arrival_s": 200, "duration_s": 300, "patience_s": 500, "chips": 2},
            {"name": "chipless", "arrival_s": 200, "chips": 0, "cpu_milli": 9000},
            {"name": "odd", "arrival_s": 200, "chips": 3},
        ],
    })
}

#[test]
fn jobs_start_wait_and_give_up_in_simulated_time() {
    let backfilled = report(&workload(), &[]);
    assert_eq!(starts(&backfilled), json!([0, 600, 20.5, null, 700, 200, null]));
    assert_eq!(
        backfilled["jobs"][2],
        json!({"name": "share", "start_s": 20.5, "pods": [{"node": "n0", "chips": [4]}]})
    );
    assert_eq!(backfilled["jobs"][5]["pods"], json!([{"node": "n0", "chips": []}]));
    assert_eq!(
        starts(&report(&workload(), &["--fifo"])),
        json!([0, 600, 700, null, 700, 700, null])
    );
    assert_eq!(starts(&report(&workload(), &["--reserve-after", "1h"]))[3], 200);
}

#[test]
fn the_text_gives_utilisation_waits_by_size_and_reasons() {
    let want = "\
Placed 5 of 7 jobs on 16 chips.
Utilisation: 28.92% over 16m.

CHIPS    JOBS   PLACED   MEDIAN WAIT   P99 WAIT   LONGEST WAIT
0        1      1        0s            0s         0s
shares   1      1        0s            0s         0s
2        2      1        8m            8m         8m
3        1      0        -             -          -
4        1      1        0s            0s         0s
16       1      1        9m            9m         9m
all      7      5        0s            9m         9m

Never placed:
  odd: no node can give 3 chips to one pod: the valid choices are 1, 2, 4, 8 on 910A
  hasty: no node fits; the nearest is reserved for a gang ahead
";
    assert_eq!(replay(&workload().to_string(), &[]).unwrap(), want);
    let saved_on_windows = format!("\u{feff}{:#}\n", workload()).replace('\n', "\r\n");
    assert_eq!(replay(&saved_on_windows, &[]).unwrap(), want);
}

#[test]
fn a_bad_file_is_refused_with_what_is_wrong_in_it() {
    for (nodes, jobs, want) in [
        (
            json!([{"name": "n", "product": "h100"}]),
            json!([]),
            "unknown product \"h100\": choose one of 910, 910b",
        ),
        (
            json!([{"name": "n", "product": "910", "chips": 9}]),
            json!([]),
            "has 9 chips, and a 910 has at most 8",
        ),
        (json!([]), json!([{"name": "j"}, {"name": "j"}]), "two jobs are named \"j\""),
        (json!([]), json!([{"name": "j", "duration": 5}]), "unknown field `duration`"),
        (json!([]), json!([{"name": "j", "arrival_s": -1}]), "job \"j\": arrival_s must be from 0"),
        (json!([]), json!([{"name": "j", "pods": 0}]), "pods must be from 1"),
    ] {
        let error = replay(&json!({"nodes": nodes, "jobs": jobs}).to_string(), &[]).unwrap_err();
        assert!(error.contains("workload.json") && error.contains(want), "{error}");
    }
    assert!(replay(r#"{"nodes": ["#, &[]).unwrap_err().contains("line 1 column 11"));
}

/// The cells of each row of a trace, after the name in the first.
fn rows(name: &str) -> Option<Vec<Vec<u64>>> {
    let text = fs::read_to_string(sirdar_testkit::shared(&format!("workloads/{name}"))?).unwrap();
    Some(
        text.lines()
            .skip(1)
            .map(|line| line.split(',').skip(1).map_while(|cell| cell.parse().ok()).collect())
            .collect(),
    )
}

#[test]
fn a_quarter_of_the_openb_cluster_is_packed_tighter_than_by_binpack() {
    let Some(nodes) = rows("openb_node_list_gpu_node.csv") else { return };
    let mut pods = rows("openb_pod_list_default.csv").unwrap();
    fastrand::Rng::with_seed(1).shuffle(&mut pods);
    let node = |(at, row): (usize, &Vec<u64>)| json!({"name": at.to_string(), "product": "910b", "cpu_milli": row[0], "memory_mib": row[1], "chips": row[2]});
    let job = |(at, row): (usize, &Vec<u64>)| {
        json!({"name": at.to_string(), "patience_s": 0, "cpu_milli": row[0], "memory_mib": row[1],
               "chips": row[2], "share_percent": row[3] / 10})
    };
    let nodes: Value = nodes.iter().enumerate().step_by(4).map(node).collect();
    let workload = json!({"nodes": nodes, "jobs": pods.iter().enumerate().take(2700).map(job).collect::<Value>()});
    let allocated = |packing| {
        report(&workload, &["--packing", packing])["summary"]["allocated_at_end"].as_f64().unwrap()
    };
    let (ours, binpack) = (allocated("least-waste"), allocated("binpack"));
    assert!(ours > 0.9539 && ours > binpack + 0.01, "{ours} against {binpack}");
}

#[test]
fn on_the_itp_trace_backfill_shortens_waits_and_starves_no_gang() {
    let Some(jobs) = rows("itp_cluster04.csv") else { return };
    let job = |(at, row): (usize, &Vec<u64>)| json!({"name": at.to_string(), "arrival_s": row[0], "duration_s": row[1], "pods": row[2].div_ceil(8), "chips": row[2].min(8)});
    let nodes: Value =
        (0..72).map(|at| json!({"name": at.to_string(), "product": "910b"})).collect();
    let workload =
        json!({"nodes": nodes, "jobs": jobs.iter().enumerate().map(job).collect::<Value>()});
    let [ours, fcfs] = [&[][..], &["--fifo"]].map(|args| report(&workload, args)["summary"].take());
    assert_eq!(ours["all"]["placed"], jobs.len());
    assert!(ours["all"]["median_wait_s"].as_f64() < fcfs["all"]["median_wait_s"].as_f64());
    let worst_of_largest = |summary: &Value| {
        summary["sizes"].as_array().unwrap().last().unwrap()["longest_wait_s"].as_f64()
    };
    assert!(worst_of_largest(&ours) <= worst_of_largest(&fcfs));
}
