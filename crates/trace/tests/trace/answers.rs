//! Real recordings against answers that were worked out without any trace tool.

use std::{collections::BTreeMap, fs};

use serde_json::{Value, json};
use sirdar_trace::{Cause, Digest, Keep, discover, json};

use crate::support::{analyse, load, real, verdict};

fn expected(section: &str) -> Option<BTreeMap<String, Value>> {
    let mut all: Value =
        serde_json::from_slice(&fs::read(real("EXPECTED.json")?).unwrap()).unwrap();
    serde_json::from_value(all[section].take()).unwrap()
}

#[test]
fn every_file_gives_its_known_facts() {
    let Some(files) = expected("files") else { return };
    for (name, want) in files {
        let path = real(&name).unwrap();
        let rank = load(&path).remove(0);
        let (about, digest) = (json!(rank.about), Digest::of(&rank));
        let same = |got: &Value, key: &str| {
            assert!(want.get(key).is_none_or(|want| want == got), "{name}: {key} is {got}")
        };
        same(&about["rank"], "rank");
        same(&about["format"], "kind");
        same(&about["device"], "device");
        same(&about["host"], "host");
        same(&about["collectives"], "collectives");
        same(&about["first_event_ns"], "min_event_ts_ns");
        if want["nccl_kernels"] != 0 {
            same(&about["collectives"], "nccl_kernels");
        }
        let begun = want["by_phase"]["B"].as_u64().unwrap_or(0);
        assert_eq!(
            rank.slices.len() as u64,
            want["complete_slices"].as_u64().unwrap() + begun,
            "{name}"
        );
        if begun == 0 {
            assert_eq!(rank.about.warnings, [""; 0], "{name}");
            same(&about["start_ns"], "first_start_ns");
            same(&about["end_ns"], "last_end_ns");
            same(&json!(rank.slices.duration.iter().sum::<i64>().to_string()), "sum_dur_ns");
        }
        let got = json!(digest.breakdown);
        for (part, time) in want["breakdown_ns"].as_object().into_iter().flatten() {
            assert_eq!(&got[format!("{part}_ns")], time, "{name}: {part}");
        }

        let lean = discover(&[path]).unwrap().sources[0].load(Keep::Work, &|_| ()).unwrap();
        let lean = Digest::of(&lean);
        assert_eq!(
            (json!(lean.about), lean.breakdown, lean.kernels),
            (about, digest.breakdown, digest.kernels),
            "{name}"
        );
    }
}

#[test]
fn every_event_of_every_json_file_is_read() {
    let Some(files) = expected("files") else { return };
    for (name, want) in files.iter().filter(|(_, want)| want["by_phase"].is_object()) {
        let file = fs::File::open(real(name).unwrap()).unwrap();
        let mut input: Box<dyn std::io::Read + Send> = if name.ends_with(".gz") {
            Box::new(flate2::read::GzDecoder::new(file))
        } else {
            Box::new(file)
        };
        let (mut phases, mut latest) = (BTreeMap::<char, u64>::new(), None);
        let outcome = json::read(&mut input, json::Options::with_threads(2), &mut |event, _| {
            *phases.entry(event.phase.into()).or_default() += 1;
            latest = latest.max(event.start.filter(|_| event.phase != b'M'));
        });
        let outcome = outcome.unwrap();
        let base = outcome.member("baseTimeNanoseconds").map_or(0, |base| base.as_i64().unwrap());
        assert_eq!(json!(phases), want["by_phase"], "{name}");
        assert_eq!((base + latest.unwrap()).to_string(), want["max_event_ts_ns"], "{name}");
        assert_eq!(
            outcome.ending == json::Ending::Open,
            want["closing_bracket_missing"] == true,
            "{name}"
        );
    }
}

#[test]
fn every_set_gives_its_known_matches_offsets_and_waits() {
    let Some(sets) = expected("sets") else { return };
    for (name, want) in sets {
        let analysis = analyse(&real(&name).unwrap());
        assert_eq!(analysis.report().matched_collectives, want["matched"], "{name}");
        assert_eq!(analysis.alignment.unaligned, [], "{name}");
        for aligned in &analysis.alignment.ranks {
            let ends = &want["end_minus_lowest_rank_end_ns"][aligned.rank.to_string()];
            assert_eq!(
                json!([aligned.anchors, aligned.clock.offset_ns]),
                json!([ends["anchors"], ends["median"]]),
                "{name}"
            );
            assert_eq!(aligned.clock.drift_ppm, 0.0, "{name}");
        }
        let [mut shortest, mut waited, mut caused] = [(); 3]
            .map(|()| BTreeMap::from_iter((0..analysis.digests.len()).map(|rank| (rank, 0))));
        for matched in analysis.matches.iter().filter(|matched| matched.op.synchronizes()) {
            let last = matched.members.iter().find(|member| member.wait_ns == 0).unwrap().index;
            *shortest.get_mut(&last).unwrap() += 1;
            for member in &matched.members {
                *waited.get_mut(&member.index).unwrap() += member.wait_ns;
                *caused.get_mut(&last).unwrap() += member.wait_ns;
            }
        }
        assert_eq!(
            json!([shortest, waited, caused]),
            json!([want["times_shortest"], want["waited_ns"], want["wait_caused_ns"]]),
            "{name}"
        );
    }
}

#[test]
fn the_breakdown_of_a_step_is_the_profilers_own() {
    let Some(set) = real("ascend/text-level1") else { return };
    let table =
        fs::read_to_string(set.join("rank0_ascend_pt/ASCEND_PROFILER_OUTPUT/step_trace_time.csv"))
            .unwrap();
    let row: Vec<f64> =
        table.lines().nth(1).unwrap().split(',').map(|cell| cell.parse().unwrap()).collect();
    let step = analyse(&set).digests[0].steps[0];
    let time = step.breakdown;
    assert_eq!(f64::from(step.step), row[0]);
    for (got, column) in [
        (time.computing_ns, 1),
        (time.communication_not_overlapped_ns, 2),
        (time.communication_ns, 4),
        (time.free_ns, 5),
    ] {
        assert!((got as f64 - row[column] * 1e3).abs() <= 30.0, "column {column}: {got}");
    }
}

#[test]
fn a_profiler_that_started_late_is_no_straggler() {
    for set in ["text-level0", "text-level1", "db-level0", "db-level1", "msprof-2023"] {
        let Some(path) = real(&format!("ascend/{set}")) else { return };
        assert_eq!(verdict(&analyse(&path)), [], "{set}");
    }
    let Some(path) = real("kineto/dlrm-8rank") else { return };
    let worst = analyse(&path).report().stragglers.remove(0);
    // Rank 7 is last in four later collectives, which cost 9.1 ms; the first one's 26 ms do not count.
    assert!(worst.rank == 7 && (5_000_000..10_000_000).contains(&worst.cost_ns), "{worst:?}");
}

#[test]
fn summaries_alone_show_the_heavy_stage_of_a_pipeline() {
    let Some(path) = real("ascend/qwen3-4rank-summaries") else { return };
    let report = analyse(&path).report();
    assert_eq!(report.ranks[2].breakdown.computing_ns, 400_448_260);
    assert_eq!(
        report.ranks.iter().map(|rank| rank.device.unwrap()).collect::<Vec<_>>(),
        [0, 1, 4, 5]
    );
    assert_eq!(report.stragglers.len(), 2);
    for straggler in report.stragglers {
        assert!(
            matches!(&straggler.cause, Cause::UnbalancedStage { stage, .. } if stage == &[2, 3]),
            "{straggler:?}"
        );
    }
}
