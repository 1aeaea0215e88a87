//! The cluster's views as text.

use std::{fmt::Display, time::Duration};

use sirdar_api::{
    core::{Resources, Timestamp},
    report::VENDOR,
};
use sirdar_scheduler::QueueUse;
use sirdar_view::{JobRow, NodeRow, ServiceRow};

use crate::output::Table;

pub fn nodes(nodes: &[NodeRow]) -> Table {
    let mut table = Table::new(&[
        "NODE",
        "STATUS",
        "CHIP",
        "SUPER-POD",
        "CHIPS",
        "FREE",
        "HELD",
        "OUT",
        "PROBLEM",
    ]);
    for node in nodes {
        let (chip, super_pod, problems) =
            (or_blank(&node.chip), or_blank(&node.super_pod), node.problems.join("; "));
        let chips = node.chips.len();
        table.row(&[
            &node.name,
            &node.status,
            &chip,
            &super_pod,
            &chips,
            &node.free,
            &node.held,
            &node.out,
            &problems,
        ]);
    }
    table
}

pub fn chips(nodes: &[NodeRow]) -> Table {
    let mut table = Table::new(&["NODE", "CHIP", "HEALTH", "HOLDER", "RESETS", "FAULT"]);
    for (node, chip) in
        nodes.iter().flat_map(|node| node.chips.iter().map(move |chip| (node, chip)))
    {
        let reset = chip.reset.map(|state| format!("reset: {state}"));
        let fault = joined(chip.faults.iter().chain(&reset).chain(&chip.note), "; ");
        table.row(&[
            &node.name,
            &chip.id,
            &chip.health,
            &joined(&chip.holders, ", "),
            &chip.resets,
            &fault,
        ]);
    }
    table
}

/// What has happened to these chips, oldest first.
pub fn chip_history(nodes: &[NodeRow]) -> Table {
    let mut entries = Vec::new();
    for node in nodes {
        entries.extend(
            node.chips
                .iter()
                .flat_map(|chip| chip.history.iter().map(|entry| (entry, &node.name, chip.id))),
        );
    }
    entries.sort_by_key(|(entry, ..)| entry.at);
    let mut table = Table::new(&["TIME", "NODE", "CHIP", "EVENT"]);
    for (entry, node, chip) in entries {
        table.row(&[&format_args!("{:.0}", entry.at), node, &chip, &entry.text]);
    }
    table
}

pub fn jobs(jobs: &[JobRow]) -> Table {
    let mut table = Table::new(&[
        "NAMESPACE",
        "JOB",
        "KIND",
        "STATE",
        "PODS",
        "CHIPS",
        "QUEUE",
        "RESTARTS",
        "AGE",
    ]);
    for job in jobs {
        let (pods, queue) = (format!("{}/{}", job.running, job.wanted), or_blank(&job.queue));
        let age = age(job.created);
        table.row(&[
            &job.namespace,
            &job.name,
            &job.kind,
            &job.state,
            &pods,
            &job.chips,
            &queue,
            &job.restarts,
            &age,
        ]);
    }
    table
}

/// Where a job's pods are.
pub fn placement(job: &JobRow) -> Table {
    let mut table = Table::new(&["RANK", "POD", "PHASE", "NODE", "CHIPS"]);
    for pod in &job.pods {
        let chips = ranges(pod.chips.iter().map(|chip| chip.0.into()))
            + &pod.slice.as_ref().map(|slice| format!(" ({slice})")).unwrap_or_default();
        table.row(&[&or_blank(&pod.rank), &pod.name, &pod.phase, &or_blank(&pod.node), &chips]);
    }
    table
}

pub fn restarts(job: &JobRow) -> Table {
    let mut table = Table::new(&["TIME", "LOST", "WHAT HAPPENED"]);
    for restart in &job.history {
        let lost = span(restart.time_lost_s) + if restart.ended.is_none() { " so far" } else { "" };
        table.row(&[&format_args!("{:.0}", restart.began), &lost, &restart.what]);
    }
    table
}

pub fn queues(queues: &[QueueUse]) -> Table {
    let chips = |amounts: &Resources| {
        let of_npus = amounts
            .iter()
            .filter_map(|(name, amount)| Some(format!("{amount} {}", name.strip_prefix(VENDOR)?)));
        joined(of_npus, ", ")
    };
    let mut table = Table::new(&[
        "QUEUE", "PARENT", "STATE", "WEIGHT", "HELD", "SHARE", "LIMIT", "RUNNING", "WAITING",
    ]);
    for it in queues {
        let [held, share, limit] = [&it.allocated, &it.deserved, &it.capability].map(chips);
        let waiting = it.pending + it.inqueue;
        table.row(&[
            &it.name,
            &it.parent,
            &it.state,
            &it.weight,
            &held,
            &share,
            &limit,
            &it.running,
            &waiting,
        ]);
    }
    table
}

pub fn services(services: &[ServiceRow]) -> Table {
    let mut table =
        Table::new(&["NAMESPACE", "SERVICE", "STATE", "ROLES", "ROLLOUT", "RESTARTS", "AGE"]);
    for service in services {
        let roles = service
            .roles
            .iter()
            .map(|role| format!("{} {}/{}", role.name, role.ready, role.wanted));
        let (roles, rollout, age) =
            (joined(roles, ", "), or_blank(&service.rollout), age(service.created));
        table.row(&[
            &service.namespace,
            &service.name,
            &service.phase,
            &roles,
            &rollout,
            &service.restarts,
            &age,
        ]);
    }
    table
}

/// A service's roles, in the order in which they start.
pub fn roles(service: &ServiceRow) -> Table {
    let mut table =
        Table::new(&["PRIORITY", "ROLE", "STATE", "READY", "UPDATED", "RESTARTS", "WHY"]);
    for role in &service.roles {
        let (priority, ready) =
            (or_blank(&role.priority), format!("{}/{}", role.ready, role.wanted));
        table.row(&[
            &priority,
            &role.name,
            &role.phase,
            &ready,
            &role.updated,
            &role.restarts,
            &role.message,
        ]);
    }
    table
}

pub fn or_blank(value: &Option<impl Display>) -> String {
    joined(value, "")
}

pub fn joined(items: impl IntoIterator<Item = impl Display>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

/// A length of time in its largest sensible unit, as kubectl gives ages.
pub fn span(seconds: f64) -> String {
    match Duration::try_from_secs_f64(seconds).unwrap_or_default().as_secs() {
        0..10 if seconds.fract() != 0.0 => format!("{:.1}s", seconds.max(0.0)),
        whole @ 0..120 => format!("{whole}s"),
        whole @ 120..7200 => format!("{}m", whole / 60),
        whole @ 7200..172_800 => format!("{}h", whole / 3600),
        whole => format!("{}d", whole / 86_400),
    }
}

fn age(since: Option<Timestamp>) -> String {
    since
        .map(|since| span(Timestamp::now().duration_since(since).as_secs() as f64))
        .unwrap_or_default()
}

/// Such as `0-3,6`.
pub fn ranges(numbers: impl Iterator<Item = u32>) -> String {
    let numbers: Vec<_> = numbers.collect();
    let runs = numbers.chunk_by(|a, b| a.checked_add(1) == Some(*b)).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => joined(run, ""),
    });
    joined(runs, ",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chips_and_times_are_short() {
        assert_eq!(ranges([0, 1, 2, 3, 6, 8, 9].into_iter()), "0-3,6,8-9");
        assert_eq!(
            [0.31, 7.0, 119.9, 7199.0, 200_000.0, -1.0].map(span),
            ["0.3s", "7s", "119s", "119m", "2d", "0s"]
        );
    }
}
