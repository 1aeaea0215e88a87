//! Gathers the nodes' reports into the cluster-info ConfigMaps, for readers that know nothing else.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use sirdar_api::{
    core::{ConfigMap, Kind},
    job_summary::PROBLEM,
    rank_table::PART_BYTES,
    report::{
        DeviceReport, SYSTEM_NAMESPACE, Status,
        cluster_info::{self, DEVICES, NODES, SWITCHES},
    },
};
use sirdar_cluster::{
    Severity, WorkQueue,
    health::{NodeHealth, Reports},
};

use crate::{config_maps::ConfigMaps, jobs::Jobs};

/// Each write is of up to 800 kB, and a busy cluster's reports change all the time.
const PAUSE_AFTER_WRITE: Duration = Duration::from_secs(1);

pub struct ClusterInfo {
    jobs: Arc<Jobs>,
    maps: ConfigMaps,
}

/// A node's members of each kind of ConfigMap.
#[derive(Default, PartialEq)]
struct Members {
    devices: Option<String>,
    switch: Option<String>,
    parts: Option<(Status, String)>,
    problem: Option<String>,
}

impl ClusterInfo {
    pub async fn watch(jobs: &Arc<Jobs>) -> sirdar_cluster::Result<Self> {
        let maps = ConfigMaps::watch(&jobs.cluster, SYSTEM_NAMESPACE, cluster_info::LABEL).await?;
        Ok(Self { jobs: jobs.clone(), maps })
    }

    pub async fn run(&self) -> anyhow::Result<()> {
        // A node whose reports have changed, or none if it is the ConfigMaps that need a look.
        let queue = WorkQueue::<Option<String>>::new();
        let (of_nodes, of_maps) = (queue.clone(), queue.clone());
        self.jobs.health.on_report(move |node| of_nodes.add(Some(node.to_owned())));
        self.maps.store.on_change(move |_, _| of_maps.add(None));
        let (mut nodes, mut last_error) = (BTreeMap::new(), String::new());
        loop {
            let mut changed = false;
            for node in queue.drain().await {
                changed |= match node {
                    Some(node) => self.refresh(&mut nodes, node).await,
                    None => true,
                };
            }
            match if changed { self.write(&nodes).await } else { Ok(false) } {
                Ok(false) => continue,
                Ok(true) => last_error.clear(),
                Err(error) => {
                    let error = format!("{error:#}");
                    if error != last_error {
                        tracing::warn!(
                            "the cluster-info ConfigMaps will be written again: {error}"
                        );
                    }
                    last_error = error;
                    queue.add(None);
                }
            }
            tokio::time::sleep(PAUSE_AFTER_WRITE).await;
        }
    }

    /// Says whether the node's members have changed.
    async fn refresh(&self, nodes: &mut BTreeMap<String, Members>, node: String) -> bool {
        let new =
            Members::of(&node, &self.jobs.health.reports(&node), &self.jobs.health.get(&node));
        let old = nodes.remove(&node).unwrap_or_default();
        if let Some(problem) = new.problem.as_ref().filter(|_| new.problem != old.problem) {
            let message = format!(
                "{problem}. No chip of {node} is given out until a sound report is written"
            );
            tracing::warn!("{message}");
            if let Some(node) = self.jobs.node(&node) {
                self.jobs
                    .cluster
                    .event(Kind::NODE, &node.metadata, Severity::Warning, "BadReport", &message)
                    .await;
            }
        }
        let changed = new != old;
        if new != Members::default() {
            nodes.insert(node, new);
        }
        changed
    }

    /// Says whether anything had to be written.
    async fn write(&self, nodes: &BTreeMap<String, Members>) -> anyhow::Result<bool> {
        let mut wanted =
            self.numbered(DEVICES, nodes.values().filter_map(|node| node.devices.as_deref()));
        wanted.extend(
            self.numbered(SWITCHES, nodes.values().filter_map(|node| node.switch.as_deref())),
        );
        let (parts, left_out) = fit(
            nodes.values().filter_map(|node| node.parts.as_ref()),
            ConfigMap::MAX_BYTES - NODES.len(),
        );
        if !nodes.is_empty() || !self.maps.store.with_prefix(SYSTEM_NAMESPACE, NODES).is_empty() {
            let mut map = self.maps.single(NODES, NODES, &parts);
            if left_out > 0 {
                let overflow = "the node reports exceed the 1 MiB of one ConfigMap, so the healthiest nodes are left out";
                map.metadata.annotations = [(PROBLEM, overflow)].into_iter().collect();
            }
            wanted.push(map);
        }
        let mut wrote = false;
        for map in wanted {
            let present = self.maps.store.get(&map.metadata.key());
            if let Some(overflow) = map.metadata.annotations.get(PROBLEM)
                && present
                    .as_ref()
                    .is_none_or(|present| !present.metadata.annotations.contains_key(PROBLEM))
            {
                tracing::warn!("{NODES} lacks {left_out} nodes: {overflow}");
            }
            wrote |= present.as_ref().is_none_or(|present| present.data != map.data);
            self.maps.put(map, present.as_deref()).await?;
        }
        Ok(wrote)
    }

    /// The ConfigMaps that hold these members. Those that are no longer needed are emptied, as their readers expect.
    fn numbered<'a>(&self, prefix: &str, members: impl Iterator<Item = &'a str>) -> Vec<ConfigMap> {
        let surplus = self.maps.store.with_prefix(SYSTEM_NAMESPACE, prefix);
        let mut parts: BTreeMap<_, _> =
            surplus.iter().map(|map| (map.metadata.name.clone(), String::new())).collect();
        parts.extend(
            split(members, PART_BYTES)
                .into_iter()
                .enumerate()
                .map(|(index, part)| (format!("{prefix}{index}"), part)),
        );
        parts.iter().map(|(name, part)| self.maps.single(name, name, part)).collect()
    }
}

impl Members {
    fn of(node: &str, reports: &Reports, health: &NodeHealth) -> Self {
        let parts = reports
            .parts
            .as_ref()
            .map(|report| cluster_info::node_member(node, report, reports.parts_time_ms));
        Self {
            devices: merged(reports, health)
                .map(|report| cluster_info::device_member(node, &report)),
            switch: reports.switch.as_ref().map(|report| cluster_info::switch_member(node, report)),
            parts: parts.map(|member| (health.parts_status, member)),
            problem: health.problem.clone(),
        }
    }
}

/// The device report with the node's public faults in it.
fn merged(reports: &Reports, health: &NodeHealth) -> Option<DeviceReport> {
    let mut report = reports.devices.clone()?;
    let mut faults =
        reports.public.entries().filter(|fault| health.chips.contains_key(&fault.chip));
    if faults.try_for_each(|fault| report.add_fault(&fault)).is_err() || health.problem.is_some() {
        report.withhold_free();
    }
    let arrivals = reports.public.0.iter().map(|fault| fault.received_ms / 1000);
    report.update_time = arrivals.fold(report.update_time, i64::max);
    Some(report)
}

/// JSON objects of at most `most` bytes that hold these members between them.
fn split<'a>(members: impl Iterator<Item = &'a str>, most: usize) -> Vec<String> {
    let mut parts = Vec::<String>::new();
    for member in members {
        match parts.last_mut().filter(|part| part.len() + member.len() + ",}".len() <= most) {
            Some(part) => part.extend([",", member]),
            None => parts.push(format!("{{{member}")),
        }
    }
    parts.into_iter().map(|part| part + "}").collect()
}

/// One JSON object of at most `most` bytes, or nothing, and how many members it lacks. The worst nodes go in first.
fn fit<'a>(members: impl Iterator<Item = &'a (Status, String)>, most: usize) -> (String, usize) {
    let mut members: Vec<_> = members.collect();
    let count = members.len();
    members.sort_by_key(|(status, _)| std::cmp::Reverse(*status));
    let mut room = most.saturating_sub("{".len());
    members
        .retain(|(_, member)| room.checked_sub(member.len() + 1).map(|left| room = left).is_some());
    members.sort_by_key(|(_, member)| member);
    let object = split(members.iter().map(|(_, member)| member.as_str()), most).pop();
    (object.unwrap_or_default(), count - members.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn members_are_split_into_whole_objects_that_fit() {
        let members = [r#""a":1"#, r#""b":2"#, r#""c":3"#];
        assert_eq!(split(members.into_iter(), 13), [r#"{"a":1,"b":2}"#, r#"{"c":3}"#]);
        assert_eq!(split(members.into_iter(), 12).len(), 3);
        assert!(split([].into_iter(), 12).is_empty());
    }

    #[test]
    fn when_node_reports_overflow_the_faulty_nodes_stay_in() {
        let statuses = [
            (Status::Healthy, r#""a":1"#),
            (Status::SubHealthy, r#""b":2"#),
            (Status::Unhealthy, r#""c":3"#),
        ];
        let members = statuses.map(|(status, member)| (status, member.to_owned()));
        assert_eq!(fit(members.iter(), 19), (r#"{"a":1,"b":2,"c":3}"#.to_owned(), 0));
        assert_eq!(fit(members.iter(), 18), (r#"{"b":2,"c":3}"#.to_owned(), 1));
        assert_eq!(fit([].iter(), 18), (String::new(), 0));
    }
}
