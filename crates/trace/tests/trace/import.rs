//! What a loaded rank holds.

use serde_json::{Value, json};
use sirdar_trace::{
    Digest, Kind, Op, Role, Side, SliceId,
    synthetic::{Job, Layout},
};

use crate::support::{folder, load, load_text, simulate, slices};

#[test]
fn every_kind_of_event_is_imported_whatever_its_order() {
    let (rank, _folder) = load_text(
        r#"[{"ph":"E","pid":"p","tid":1,"ts":9},
        {"ts":"2.0005","dur":4,"ph":"X","name":"overlaps \u00e9","pid":"p","tid":1,"args":{"loss":NaN}},
        {"ph":"B","name":"pair","pid":"p","tid":1,"ts":3},
        {"ph":"X","name":"kernel","cat":"kernel","pid":0,"tid":7,"ts":10},
        {"ph":"f","cat":"go","id":"1736408883700059821","pid":0,"tid":7,"ts":10},
        {"ph":"s","cat":"go","id":1736408883700059821,"pid":"p","tid":1,"ts":8},
        {"ph":"f","cat":"go","id":1736408883700059822,"pid":0,"tid":7,"ts":10},
        {"ph":"C","name":"bw","pid":0,"tid":7,"ts":5,"args":{"value":2,"acc_id":1}},
        {"ph":"C","name":"bw","pid":0,"tid":7,"ts":1,"args":{"value":1,"acc_id":1}},
        {"ph":"C","name":"bw","pid":0,"tid":7,"ts":1,"args":{"value":9,"acc_id":2}},
        {"ph":"i","name":"mark","pid":"p","tid":1,"ts":4,"args":{"a":1}},
        {"ph":"b","name":"async","pid":"p","tid":1,"ts":4,"id":1},
        {"ph":"M","name":"process_labels","pid":0,"args":{"labels":"GPU 3"}},
        {"ph":"M","name":"thread_name","pid":"p","tid":1,"args":{"name":"main"}}]"#,
    );
    let rows: Vec<_> =
        slices(&rank).map(|slice| (slice.lane, slice.name, slice.start, slice.duration)).collect();
    assert_eq!(
        rows,
        [(0, "overlaps é", 2001, 4000), (0, "pair", 3000, 6000), (1, "kernel", 10_000, 0)]
    );
    let lanes: Vec<_> = rank
        .lanes
        .iter()
        .map(|lane| (&lane.thread[..], lane.role, lane.side, lane.device))
        .collect();
    assert_eq!(
        lanes,
        [("main", Role::Other, Side::Host, None), ("7", Role::Stream, Side::Device, Some(3))]
    );
    let arrows: Vec<_> =
        rank.flows.iter().map(|flow| [flow.from, flow.to].map(|end| rank.slice_at(end))).collect();
    assert_eq!(arrows, [[Some(SliceId(1)), Some(SliceId(2))]]);
    let counters: Vec<_> =
        rank.counters.iter().map(|counter| (&counter.name[..], &counter.values[..])).collect();
    assert_eq!(counters, [("bw 1", &[1.0, 2.0][..]), ("bw 2", &[9.0])]);
    assert_eq!(
        (rank.about.other_events, rank.about.first_event_ns, rank.about.warnings.len()),
        (1, Some(1000), 0)
    );

    let mut arguments = rank.arguments();
    assert_eq!(arguments.of_instant(&rank.instants[0]).unwrap().unwrap(), r#"{"a":1}"#);
    assert_eq!(arguments.of(SliceId(0)).unwrap().unwrap(), r#"{"loss":null}"#);
    assert_eq!(arguments.of(SliceId(2)).unwrap(), None);
}

#[test]
fn one_run_reads_the_same_from_json_a_database_and_kineto() {
    let digests = [Layout::AscendJson, Layout::AscendDb, Layout::Kineto].map(|layout| {
        let folder = simulate(&Job { layout, steps: 2, ..Job::of(2) });
        let rank = load(folder.path()).remove(1);
        let call = rank.collectives[0];
        let arguments: Value =
            serde_json::from_str(&rank.arguments().of(call.slice.unwrap()).unwrap().unwrap())
                .unwrap();
        assert_eq!(
            arguments[if layout == Layout::Kineto { "In msg nelems" } else { "count" }],
            40_000_000
        );
        let launched = |flow: &&sirdar_trace::Flow| rank.slice_at(flow.to) == call.slice;
        assert_eq!(
            rank.lanes[rank.flows.iter().find(launched).unwrap().from.lane as usize].side,
            Side::Host
        );
        assert_eq!(rank.counters.is_empty(), layout == Layout::Kineto);

        let digest = Digest::of(&rank);
        let calls: Vec<_> = digest
            .collectives
            .iter()
            .map(|call| json!([call.start, call.end, call.op, call.step]))
            .collect();
        json!([
            rank.about.rank,
            rank.about.device,
            rank.about.slices,
            digest.breakdown,
            digest.steps,
            digest.kernels,
            calls
        ])
    });
    assert_eq!((&digests[1], &digests[2]), (&digests[0], &digests[0]));
}

#[test]
fn the_breakdown_is_of_unions_and_an_interval_belongs_to_the_step_it_starts_in() {
    let slice = |name: &str, category: &str, tid: u32, ts: u32, dur: u32| json!({"ph": "X", "name": name, "cat": category, "pid": 0, "tid": tid, "ts": ts, "dur": dur});
    let (rank, _) = load_text(
        json!([
            slice("ProfilerStep#1", "user_annotation", 0, 0, 50),
            slice("ProfilerStep#2", "user_annotation", 0, 50, 50),
            slice("nccl:all_to_all", "user_annotation", 0, 5, 1),
            slice("a", "kernel", 1, 10, 10),
            slice("b", "kernel", 2, 15, 10),
            slice("copy", "gpu_memcpy", 2, 0, 100),
            slice("ncclKernel_SendRecv_RING", "kernel", 3, 20, 40),
            slice("a", "kernel", 1, 70, 5),
        ])
        .to_string(),
    );
    let digest = Digest::of(&rank);
    let micros = |time: sirdar_trace::Breakdown| {
        [
            time.computing_ns,
            time.communication_ns,
            time.communication_not_overlapped_ns,
            time.free_ns,
        ]
        .map(|ns| ns / 1000)
    };
    assert_eq!(micros(digest.breakdown), [20, 40, 35, 10]);
    assert_eq!(
        digest.steps.iter().map(|step| micros(step.breakdown)).collect::<Vec<_>>(),
        [[15, 40, 35, 0], [5, 0, 0, 0]]
    );
    assert_eq!(
        (
            digest.collectives[0].op,
            slices(&rank).filter(|slice| slice.kind == Kind::Kernel).count()
        ),
        (Op::AllToAll, 3)
    );
}

#[test]
fn summaries_are_read_by_column_name() {
    let traces = folder(&[
        (
            "ASCEND_PROFILER_OUTPUT/step_trace_time.csv",
            "\u{feff}Device_id,Step,Free,Computing,Communication(Not Overlapped),Communication\r\n4,13,1.5,2,3,4\r\n",
        ),
        (
            "ASCEND_PROFILER_OUTPUT/kernel_details.csv",
            "Name,Shapes,Accelerator Core,Start Time(us),Duration(us)\nAdd,\"\"\"1,2\"\"\",AI_CORE,10.000\t,2\nhcom_allReduce__001_0_1,N/A,HCCL,12.000\t,4\ncut",
        ),
    ]);
    let digest = Digest::of(&load(traces.path())[0]);
    assert_eq!(
        json!(digest.steps),
        json!([{"step": 13, "computing_ns": 2000, "communication_ns": 4000, "communication_not_overlapped_ns": 3000, "free_ns": 1500}])
    );
    assert_eq!(
        (json!(digest.kernels), digest.collectives.len(), digest.about.device),
        (json!([{"name": "Add", "count": 1, "total_ns": 2000}]), 1, Some(4))
    );
    assert!(digest.about.warnings[0].contains("kernel_details.csv is malformed"));
}
