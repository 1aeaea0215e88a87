//! Who is named, and why, in jobs whose faults are known.

use std::path::Path;

use serde_json::json;
use sirdar_trace::{
    Analysis, Cause, Digest,
    synthetic::{Fault, Job, Layout},
};

use crate::support::{analyse, file_in, folder, load, simulate, verdict};

/// Tensor shards, replicas and pipeline stages.
const SHAPES: [(u32, u32, u32); 7] =
    [(1, 2, 1), (1, 5, 1), (2, 1, 1), (2, 3, 1), (1, 2, 2), (2, 2, 3), (1, 1, 4)];

fn job((shards, replicas, stages): (u32, u32, u32), fault: Option<Fault>) -> Job {
    let layout = [Layout::AscendJson, Layout::Kineto, Layout::AscendDb]
        [(shards + replicas + stages) as usize % 3];
    Job { shards, replicas, stages, steps: 4, layers: 2, fault, layout, ..Job::of(0) }
}

fn verdict_on(job: &Job) -> Vec<(u32, &'static str)> {
    verdict(&analyse(simulate(job).path()))
}

#[test]
fn a_healthy_job_names_no_one() {
    for (seed, shape) in (0..).zip(SHAPES.into_iter().chain([(1, 48, 1), (1, 2, 1), (1, 3, 1)])) {
        let late = Fault::LateProfiler { rank: 1, delay_ns: 80_000_000 };
        for (fault, steps) in [(None, 1), (None, 4), (Some(late), 1), (Some(late), 4)] {
            assert_eq!(
                verdict_on(&Job { seed, steps, ..job(shape, fault) }),
                [],
                "{shape:?} {fault:?} {steps}"
            );
        }
    }
}

#[test]
fn one_faulty_rank_is_named_alone_with_its_cause_in_any_layout() {
    for shape in SHAPES {
        let rank = shape.0 * shape.1 * shape.2 / 2;
        for (fault, cause) in [
            (Fault::SlowChip { rank, factor: 1.3 }, "slow kernels"),
            (Fault::SlowHost { rank, factor: 8.0 }, "host launch gaps"),
            (Fault::Stall { rank, step: 2, delay_ns: 150_000_000 }, "host launch gaps"),
            (Fault::SlowLoader { rank, delay_ns: 60_000_000 }, "late start"),
        ] {
            // In a pipeline's only step, a stage that starts late cannot be told from its profiler.
            let needs_steps =
                matches!(fault, Fault::Stall { .. }) || shape.2 > 1 && cause == "late start";
            for steps in [1, 4].into_iter().skip(needs_steps.into()) {
                assert_eq!(
                    verdict_on(&Job { steps, ..job(shape, Some(fault)) }),
                    [(rank, cause)],
                    "{shape:?} {fault:?} {steps}"
                );
            }
        }
    }
}

#[test]
fn a_heavy_stage_is_not_taken_for_bad_chips() {
    for (shape, stage, ranks) in [((1, 2, 2), 1, 2..4), ((2, 2, 3), 0, 0..4), ((1, 1, 4), 2, 2..3)]
    {
        let mut named = verdict_on(&job(shape, Some(Fault::HeavyStage { stage, layers: 1 })));
        named.sort();
        assert_eq!(
            named,
            ranks.map(|rank| (rank, "unbalanced stage")).collect::<Vec<_>>(),
            "{shape:?}"
        );
    }
}

#[test]
fn a_slow_link_is_found_where_two_slow_groups_cross() {
    for layout in [Layout::AscendJson, Layout::Kineto, Layout::AscendDb] {
        let job = Job { layout, ..job((2, 4, 1), Some(Fault::SlowLink { rank: 5, factor: 4.0 })) };
        assert_eq!(verdict_on(&job), [(5, "slow link")], "{layout:?}");
    }
}

#[test]
fn a_slow_link_is_found_from_the_transit_times_in_summaries() {
    let summary = |rank: usize| {
        let call = |number: u32| {
            let time = json!({"Start Timestamp(us)": 1e9 + f64::from(number * number) * 4e4, "Elapse Time(ms)": 30});
            let link = json!({"RDMA": {"Transit Size(MB)": 100, "Transit Time(ms)": if rank == 2 { 28 } else { 7 }}});
            (
                format!("hcom_allReduce__612_{number}_1@5862276093215481612"),
                json!({"Communication Time Info": time, "Communication Bandwidth Info": link}),
            )
        };
        json!({"step1": {"collective": serde_json::Map::from_iter((0..4).map(call))}}).to_string()
    };
    let names = [0, 1, 2].map(|rank| {
        [
            format!("{rank}/ASCEND_PROFILER_OUTPUT/communication.json"),
            format!("{rank}/profiler_info_{rank}.json"),
        ]
    });
    let files: Vec<_> = (0..3)
        .flat_map(|rank| [(names[rank][0].as_str(), summary(rank)), (&names[rank][1], "{}".into())])
        .collect();
    assert_eq!(verdict(&analyse(folder(&files).path())), [(2, "slow link")]);
}

#[test]
fn the_cost_is_the_waiting_of_all_others_and_the_worst_moment_is_the_stall() {
    let job = job((2, 4, 1), Some(Fault::Stall { rank: 3, step: 2, delay_ns: 50_000_000 }));
    let folder = simulate(&job);
    let ranks = load(folder.path());
    let report = Analysis::new(ranks.iter().map(Digest::of).collect(), None).unwrap().report();
    let [straggler] = &report.stragglers[..] else { panic!("{:?}", report.stragglers) };
    // One rank waits for it directly, and six more through other groups.
    assert!(
        (straggler.cost_ns - 7 * 50_000_000).abs() < 7_000_000
            && (straggler.delay_ns - 50_000_000).abs() < 2_000_000,
        "{straggler:?}"
    );
    let worst = straggler.worst.as_ref().unwrap();
    assert_eq!(
        (worst.step, ranks[3].slice(worst.slice.unwrap()).start),
        (Some(12), worst.start_ns)
    );
    assert_eq!(
        json!(report),
        json!(analyse(folder.path()).report()),
        "digests and whole ranks agree"
    );
}

#[test]
fn slow_kernels_are_listed_with_their_ratio() {
    let folder =
        simulate(&Job { fault: Some(Fault::SlowChip { rank: 9, factor: 1.05 }), ..Job::of(16) });
    let report = analyse(folder.path()).report();
    let Cause::SlowKernels { ratio, kernels, .. } = &report.stragglers[0].cause else {
        panic!("{report:?}")
    };
    assert!(
        (ratio - 1.05).abs() < 0.01 && kernels[0].name.contains("MatMulV3"),
        "{ratio} {kernels:?}"
    );
    assert!(report.stragglers.len() == 1 && report.notes[0].contains("simulated"));
}

#[test]
fn a_slow_chip_is_steady_and_inputs_of_varying_size_are_not() {
    let steady = |ranks, steps, seed, fault| {
        let job = Job { steps, seed, layers: 2, fault: Some(fault), ..Job::of(ranks) };
        let report = analyse(simulate(&job).path()).report();
        let is_steady = |cause: &Cause| matches!(cause, Cause::SlowKernels { steady: true, .. });
        Vec::from_iter(report.stragglers.iter().filter(|it| is_steady(&it.cause)).map(|it| it.rank))
    };
    for (ranks, steps) in [(2, 1), (2, 6), (4, 1), (4, 2), (4, 3), (8, 1), (8, 4)] {
        for seed in 0..8 {
            let uneven = steady(ranks, steps, seed, Fault::UnevenInputs { share: 0.15 });
            assert_eq!(uneven, [0; 0], "{ranks} ranks, {steps} steps, seed {seed}");
        }
        let slow = steady(ranks, steps, 1, Fault::SlowChip { rank: 1, factor: 1.2 });
        assert_eq!(slow == [1], (ranks - 1) * steps >= 6, "{ranks} ranks, {steps} steps");
    }
}

#[test]
fn finding_no_straggler_says_what_could_not_be_seen() {
    let notes = |job: Job, ranks| {
        let folder = tempfile::tempdir().unwrap();
        job.write_ranks(folder.path(), ranks).unwrap();
        let report = analyse(folder.path()).report();
        assert_eq!(report.stragglers, []);
        report.notes.join("\n")
    };
    for layout in [Layout::AscendJson, Layout::Kineto] {
        let job =
            Job { layout, fault: Some(Fault::SlowChip { rank: 3, factor: 1.5 }), ..Job::of(4) };
        assert!(notes(job, 0..3).contains("Only 3 of at least 4 ranks are here (ranks 0-2)"));
    }
    let uneven =
        Job { steps: 40, layers: 2, fault: Some(Fault::UnevenInputs { share: 0.9 }), ..Job::of(4) };
    assert!(notes(uneven, 0..4).contains("no one rank is the cause"));
    assert_eq!(notes(Job { layout: Layout::Kineto, ..Job::of(4) }, 0..4), "");
}

#[test]
fn a_rank_whose_trace_is_cut_short_is_not_taken_for_one_that_never_waits() {
    let folder = simulate(&Job {
        steps: 10,
        fault: Some(Fault::SlowChip { rank: 3, factor: 1.3 }),
        ..Job::of(4)
    });
    let path = file_in(folder.path(), "_40001_");
    let content = std::fs::read(&path).unwrap();
    std::fs::write(&path, &content[..content.len() * 4 / 9]).unwrap();
    assert_eq!(verdict(&analyse(folder.path())), [(3, "slow kernels")]);
}

#[test]
fn real_gloo_jobs_name_the_slowed_rank_and_no_other() {
    let recorded = |name: &str| {
        analyse(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/trace/fixtures").join(name))
    };
    let (healthy, slowed) = (recorded("gloo-healthy"), recorded("gloo-slow-rank-2"));
    assert_eq!((verdict(&healthy), verdict(&slowed)), (vec![], vec![(2, "host launch gaps")]));
    // It slept for 30 ms in each of 8 steps.
    assert!((slowed.report().stragglers[0].delay_ns - 240_000_000).abs() < 30_000_000);
    // All four processes read the same clock.
    for aligned in healthy.alignment.ranks.iter().chain(&slowed.alignment.ranks) {
        assert!(
            aligned.anchors == 16
                && aligned.clock.offset_ns.abs() < 200_000
                && aligned.clock.drift_ppm == 0.0,
            "{aligned:?}"
        );
    }
}
