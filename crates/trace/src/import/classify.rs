//! What a slice is, judged from the event alone: metadata may come later, or be cut off.

use std::sync::LazyLock;

use memchr::memmem::{self, Finder};

use crate::{Kind, Op, json::Event};

pub fn classify(event: &Event<'_>) -> Kind {
    let name = event.name;
    match event.category {
        b"" => match task_type(event.args) {
            Some(task) if is_compute_task(task) && !carries_out_collective(name) => Kind::Kernel,
            Some(_) => Kind::Task,
            None if name.starts_with(b"hcom_") || is_graph_collective(name) => Kind::Collective,
            None => host_kind(name, Kind::Other),
        },
        b"cpu_op" | b"Operator" => host_kind(name, Kind::Operator),
        b"user_annotation" => host_kind(name, Kind::Other),
        b"python_function" => Kind::Frame,
        b"kernel" | b"Kernel" if is_nccl_kernel(name) => Kind::Collective,
        b"kernel" | b"Kernel" => Kind::Kernel,
        b"gpu_memcpy" | b"gpu_memset" | b"Memcpy" | b"Memset" => Kind::Task,
        b"Iteration Time" => Kind::Step,
        _ => Kind::Other,
    }
}

/// The number in `ProfilerStep#50` or `Iteration 2`.
pub fn step_number(name: &str) -> Option<u32> {
    name.rsplit(['#', ' ']).next()?.parse().ok()
}

/// Whether a kernel on an Ascend stream is only the body of a collective.
pub fn carries_out_collective(name: &[u8]) -> bool {
    [b"hcom_".as_slice(), b"Hccl", b"hccl", b"aiv_all", b"aiv_reduce", b"aiv_broadcast"]
        .iter()
        .any(|prefix| name.starts_with(prefix))
        || name == b"AivKernel"
        || name.ends_with(b"AicpuKernel")
}

fn host_kind(name: &[u8], otherwise: Kind) -> Kind {
    match name {
        _ if name.starts_with(b"ProfilerStep#") => Kind::Step,
        _ if name.starts_with(b"gloo:") => Kind::HostCollective,
        _ if name.starts_with(b"nccl:") => Kind::Enqueue,
        _ => otherwise,
    }
}

/// The text from the value of `Task Type` on. Searching is much faster than parsing again.
fn task_type(args: &[u8]) -> Option<&[u8]> {
    static KEY: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new("\"Task Type\""));
    let after = &args[KEY.find(args)? + KEY.needle().len()..];
    after.trim_ascii_start().strip_prefix(b":")?.trim_ascii_start().strip_prefix(b"\"")
}

fn is_compute_task(task: &[u8]) -> bool {
    [b"AI_".as_slice(), b"MIX_AI", b"KERNEL_", b"DSA"].iter().any(|prefix| task.starts_with(prefix))
}

/// Such as `Default/AllReduce-op534_0`.
fn is_graph_collective(name: &[u8]) -> bool {
    let Some(slash) = memchr::memrchr(b'/', name) else { return false };
    let node = &name[slash + 1..];
    memmem::find(node, b"-op").is_some() && Op::named(&String::from_utf8_lossy(node)) != Op::Unknown
}

fn is_nccl_kernel(name: &[u8]) -> bool {
    let name = name.strip_prefix(b"void ").unwrap_or(name);
    name.get(..4).is_some_and(|start| start.eq_ignore_ascii_case(b"nccl") || start == b"rccl")
        && name.windows(6).any(|word| word.eq_ignore_ascii_case(b"kernel"))
}
