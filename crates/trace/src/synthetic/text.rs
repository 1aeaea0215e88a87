//! Writes a simulated recording as torch_npu and as Kineto would.

use std::io::{self, Write};

use super::{
    Job,
    run::{KERNELS, Recording, Task, What},
};
use crate::time::Micros;

/// How long before its kernel an operator and its launch begin, and how long each lasts.
pub const OPERATOR: (i64, i64) = (24_000, 18_000);
pub const LAUNCH: (i64, i64) = (16_000, 7_000);

pub fn ascend(out: &mut dyn Write, recording: &Recording<'_>) -> io::Result<()> {
    let host = recording.pid;
    let [cann, streams, hccl] = [7, 13, 15]
        .map(|lane| u64::from(host) << 10 | lane << 5 | u64::from(recording.device & 31));
    write!(out, "[")?;
    for (id, &Task { start, end, what }) in recording.tasks.iter().enumerate() {
        let (ts, dur) = (Micros(start), Micros(end - start));
        let (operator, pid, tid) = match what {
            What::Step(step) => {
                write!(
                    out,
                    r#"{{"ph": "X", "name": "ProfilerStep#{step}", "pid": {host}, "tid": {host}, "ts": "{ts}", "dur": {dur}, "cat": "cpu_op", "args": {{}}}}, "#
                )?;
                continue;
            }
            What::Kernel(kernel) => {
                let (operator, name, _) = KERNELS[kernel];
                write!(
                    out,
                    r#"{{"name": "{name}", "pid": {streams}, "tid": 2, "ts": "{ts}", "dur": {dur}, "args": {{"Model Id": 4294967295, "Task Type": "AI_CORE", "Physic Stream Id": 2, "Task Id": {id}, "Batch Id": 0, "Subtask Id": 4294967295, "connection_id": {id}}}, "ph": "X"}}, "#
                )?;
                (operator, streams, 2)
            }
            What::Call { op, group, number, count } => {
                let name = recording.groups[group].call_name(op, number);
                write!(
                    out,
                    r#"{{"name": "{name}", "pid": {hccl}, "tid": {group}, "ts": "{ts}", "dur": {dur}, "args": {{"connection_id": {id}, "model id": 4294967295, "data_type": "BFP16", "alg_type": "MESH-RING", "count": {count}}}, "ph": "X"}}, "#
                )?;
                ("c10d::collective", hccl, group)
            }
        };
        let [(op_ts, op_dur), (launch_ts, launch_dur)] =
            [OPERATOR, LAUNCH].map(|(ahead, length)| (Micros(start - ahead), Micros(length)));
        write!(
            out,
            r#"{{"ph": "X", "name": "{operator}", "pid": {host}, "tid": {host}, "ts": "{op_ts}", "dur": {op_dur}, "cat": "cpu_op", "args": {{"Sequence number": {id}, "Fwd thread id": 0, "Input Dims": "4096,1,4096;\r\n4096,4096", "Input type": "c10::BFloat16;\r\nc10::BFloat16"}}}}, "#
        )?;
        write!(
            out,
            r#"{{"name": "Node@launch", "pid": {cann}, "tid": {host}, "ts": "{launch_ts}", "dur": {launch_dur}, "args": {{"Thread Id": {host}, "Mode": "Node", "level": "node", "id": "launch", "item_id": "0", "connection_id": {id}}}, "ph": "X"}}, "#
        )?;
        write!(
            out,
            r#"{{"ph": "s", "bp": "e", "name": "torch_to_npu", "id": {start}, "pid": {host}, "tid": {host}, "ts": "{op_ts}", "cat": "async_npu"}}, "#
        )?;
        write!(
            out,
            r#"{{"ph": "f", "bp": "e", "name": "torch_to_npu", "id": {start}, "pid": {pid}, "tid": {tid}, "ts": "{ts}", "cat": "async_npu"}}, "#
        )?;
        if id % 8 == 0 {
            let used = 20_000_000 + id % 56 * 300_000;
            write!(
                out,
                r#"{{"name": "APP/HBM", "ts": "{ts}", "pid": {streams}, "tid": 0, "args": {{"KB": {used}}}, "ph": "C"}}, "#
            )?;
        }
    }

    let mut name = |what: &str, pid: u64, tid: usize, name: &str| {
        write!(
            out,
            r#"{{"ph": "M", "name": "{what}_name", "pid": {pid}, "tid": {tid}, "args": {{"name": "{name}"}}}}, "#
        )
    };
    for (pid, process) in
        [(host.into(), "Python"), (cann, "CANN"), (streams, "Ascend Hardware"), (hccl, "HCCL")]
    {
        name("process", pid, 0, process)?;
    }
    [host.into(), cann]
        .into_iter()
        .try_for_each(|pid| name("thread", pid, host as usize, &format!("Thread {host}")))?;
    name("thread", streams, 0, "Memory")?;
    name("thread", streams, 2, "Stream 2")?;
    for (tid, group) in recording
        .groups
        .iter()
        .enumerate()
        .filter(|(_, group)| group.ranks.contains(&recording.rank))
    {
        name("thread", hccl, tid, &format!("Group {} Communication", group.name))?;
    }
    write!(
        out,
        r#"{{"ph": "M", "name": "process_labels", "pid": {streams}, "tid": 0, "args": {{"labels": "NPU {}"}}}}]"#,
        recording.device
    )
}

pub fn kineto(out: &mut dyn Write, job: &Job, recording: &Recording<'_>) -> io::Result<()> {
    let Recording { rank, device, pid: host, .. } = *recording;
    let base = job.start_ns - job.start_ns % 1_000_000_000 - 1_000_000_000_000;
    writeln!(
        out,
        r#"{{ "schemaVersion": 1, "distributedInfo": {{"backend": "nccl", "rank": {rank}, "world_size": {}}},"#,
        job.ranks()
    )?;
    writeln!(out, r#"  "traceEvents": ["#)?;
    for (id, &Task { start, end, what }) in recording.tasks.iter().enumerate() {
        let start = start - base;
        let mut slice = |category: &str,
                         name: &str,
                         (pid, tid): (u32, u32),
                         (start, length): (i64, i64),
                         args: std::fmt::Arguments<'_>| {
            writeln!(
                out,
                "  {{\n    \"ph\": \"X\", \"cat\": \"{category}\", \"name\": \"{name}\", \"pid\": {pid}, \"tid\": {tid},"
            )?;
            writeln!(
                out,
                "    \"ts\": {}, \"dur\": {},\n    \"args\": {{\n      \"External id\": {id}{args}\n    }}\n  }},",
                Micros(start),
                Micros(length)
            )
        };
        let times = (start, end - base - start);
        let stream = if let What::Call { group, .. } = what { 20 + group as u32 } else { 7 };
        let launch = format_args!(
            r#", "queued": 0, "device": {device}, "context": 1, "stream": {stream}, "correlation": {id}, "registers per thread": 96, "shared memory": 41760, "blocks per SM": 0.1, "grid": [8, 1, 1], "block": [640, 1, 1]"#
        );
        let operator = match what {
            What::Step(step) => {
                slice(
                    "user_annotation",
                    &format!("ProfilerStep#{step}"),
                    (host, host),
                    times,
                    format_args!(""),
                )?;
                continue;
            }
            What::Kernel(kernel) => {
                slice("kernel", KERNELS[kernel].1, (device, stream), times, launch)?;
                KERNELS[kernel].0
            }
            What::Call { op, group, count, .. } => {
                let name = &recording.groups[group].name;
                let args = format_args!(
                    r#"{launch}, "Collective name": "{op}", "In msg nelems": {count}, "Process Group Name": "{name}""#
                );
                slice(
                    "kernel",
                    "ncclDevKernel_Generic(ncclDevKernelArgsStorage<4096ul>)",
                    (device, stream),
                    times,
                    args,
                )?;
                "record_param_comms"
            }
        };
        let shapes = format_args!(
            r#", "Ev Idx": {id}, "Input Dims": [[4096, 1, 4096], [4096, 4096], []], "Input type": ["c10::BFloat16", "c10::BFloat16", ""]"#
        );
        slice("cpu_op", operator, (host, host), (start - OPERATOR.0, OPERATOR.1), shapes)?;
        slice(
            "cuda_runtime",
            "cudaLaunchKernel",
            (host, host),
            (start - LAUNCH.0, LAUNCH.1),
            format_args!(r#", "cbid": 211, "correlation": {id}"#),
        )?;
        for (phase, pid, tid, ts) in
            [("s", host, host, start - LAUNCH.0), ("f", device, stream, start)]
        {
            writeln!(
                out,
                "  {{\n    \"ph\": \"{phase}\", \"id\": {id}, \"pid\": {pid}, \"tid\": {tid}, \"ts\": {},",
                Micros(ts)
            )?;
            writeln!(out, "    \"cat\": \"ac2g\", \"name\": \"ac2g\", \"bp\": \"e\"\n  }},")?;
        }
    }
    writeln!(
        out,
        r#"  {{"name": "process_labels", "ph": "M", "pid": {device}, "tid": 0, "args": {{"labels": "GPU {device}"}}}}"#
    )?;
    writeln!(out, "  ],\n  \"baseTimeNanoseconds\": {base}\n}}")
}
