//! The ConfigMaps that say what state a job is in and where its ranks run, and the keys that they are made from.

pub mod switch;

use crate::{
    core::{ConfigMap, Key, Meta, Strings},
    group::steering::RING_CONTROLLER,
    rank_table,
};

/// The label, set to `"true"`, of every part of a summary.
pub const LABEL: &str = "outside-job-info";
/// Annotation of a summary: what keeps its table from being complete until somebody acts.
pub const PROBLEM: &str = "sirdar/problem";
/// Node annotation: its serial number.
pub const NODE_SERIAL: &str = "product-serial-number";
/// Values of [`Summary::framework`].
pub const PYTORCH: &str = "pytorch";
pub const MINDSPORE: &str = "mindspore";

const PREFIX: &str = "job-summary-";
const JOB_ID: &str = "job_id";
const INDEX: &str = "cm_index";
const TOTAL: &str = "total";
const NAME: &str = "job_name";
const FRAMEWORK: &str = "framework";
const SID: &str = "sid";
const STATUS: &str = "job_status";
const OPERATOR: &str = "operator";
const TIME: &str = "time";
const END_TIME: &str = "deleteTime";
const MASTER: &str = "masterAddr";
/// Also the pod annotation that it is gathered from.
const SHARED_SWITCHES: &str = "sharedTorIp";
const DELETE: &str = "delete";

/// None is final: a failed job is one that is not whole right now, and runs again once it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Status {
    #[default]
    Pending,
    Running,
    Complete,
    Failed,
}

impl Status {
    pub const ALL: [Self; 4] = [Self::Pending, Self::Running, Self::Complete, Self::Failed];

    pub fn name(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Running => "running",
            Self::Complete => "complete",
            Self::Failed => "failed",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    /// The UID of the job: the controller of its PodGroup and its pods.
    pub id: String,
    /// The job's namespace and name.
    pub job: Key,
    pub framework: String,
    /// The id by which its user knows it.
    pub sid: String,
    pub status: Status,
    /// The job is gone, and the summary will follow.
    pub deleted: bool,
    /// When the summary was made, in Unix seconds.
    pub time: i64,
    /// When it last changed, if the job is failed or complete.
    pub end_time: Option<i64>,
    /// The parts of the rank table. There is at least one.
    pub table: Vec<String>,
    /// Only for PyTorch jobs that have left pending.
    pub rendezvous: Option<Rendezvous>,
    /// It runs on Ascend 950.
    pub on_950: bool,
    pub problem: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rendezvous {
    pub master: String,
    /// A JSON list of the leaf switches that it shares with other jobs, or nothing.
    pub shared_switches: String,
}

impl Summary {
    /// The key of a part of a job's summary.
    pub fn key(job: &Key, part: usize) -> Key {
        let suffix = if part == 0 { String::new() } else { format!("-{part}") };
        Key::new(&job.namespace, format!("{PREFIX}{}{suffix}", job.name))
    }

    /// The id and the key of the job to which a part belongs.
    pub fn owner(part: &ConfigMap) -> Option<(&str, Key)> {
        Some((part.data.get(JOB_ID)?, Key::new(&part.metadata.namespace, part.data.get(NAME)?)))
    }

    /// Reads the summary that begins with `first`. If `find` lacks one of its other parts, it has no table.
    pub fn read<P: AsRef<ConfigMap>>(
        first: &ConfigMap,
        find: impl Fn(&Key) -> Option<P>,
    ) -> Option<Self> {
        let (id, job) = Self::owner(first)?;
        let text = |key| first.data.get(key).map(str::to_owned);
        let number = |key| first.data.get(key)?.parse::<i64>().ok();
        let table_of = |part: &ConfigMap| {
            part.data
                .get(rank_table::KEY)
                .filter(|_| part.data.get(JOB_ID) == Some(id))
                .map(str::to_owned)
        };
        let others = (1..number(TOTAL)?)
            .map(|index| table_of(find(&Self::key(&job, index as usize))?.as_ref()));
        let table =
            std::iter::once(table_of(first).filter(|_| number(INDEX) == Some(0))).chain(others);
        Some(Self {
            id: id.to_owned(),
            framework: text(FRAMEWORK).unwrap_or_default(),
            sid: text(SID).unwrap_or_else(|| id.to_owned()),
            status: Status::ALL
                .into_iter()
                .find(|status| first.data.get(STATUS) == Some(status.name()))?,
            deleted: first.data.get(OPERATOR) == Some(DELETE),
            time: number(TIME)?,
            end_time: number(END_TIME),
            table: table.collect::<Option<_>>().unwrap_or_else(Self::no_table),
            rendezvous: text(MASTER).map(|master| Rendezvous {
                master,
                shared_switches: text(SHARED_SWITCHES).unwrap_or_default(),
            }),
            on_950: !first.metadata.labels.contains_key(RING_CONTROLLER),
            problem: first.metadata.annotations.get(PROBLEM).map(str::to_owned),
            job,
        })
    }

    /// The [`Self::table`] of a job that has none.
    pub fn no_table() -> Vec<String> {
        vec![rank_table::INITIALIZING.to_owned()]
    }

    pub fn operator(&self) -> &'static str {
        if self.deleted { DELETE } else { "add" }
    }

    /// Its ConfigMaps, in order.
    pub fn parts(&self) -> impl Iterator<Item = ConfigMap> {
        self.table.iter().enumerate().map(|(index, table)| {
            let (number, total, time) =
                (index.to_string(), self.table.len().to_string(), self.time.to_string());
            let end_time = self.end_time.map(|time| time.to_string());
            let mut data = vec![
                (JOB_ID, self.id.as_str()),
                (NAME, &self.job.name),
                (FRAMEWORK, &self.framework),
                (SID, &self.sid),
                (STATUS, self.status.name()),
                (OPERATOR, self.operator()),
                (TIME, &time),
                (INDEX, &number),
                (TOTAL, &total),
                (rank_table::KEY, table),
            ];
            data.extend(end_time.as_deref().map(|time| (END_TIME, time)));
            if let Some(Rendezvous { master, shared_switches }) = &self.rendezvous {
                data.extend([(MASTER, master.as_str()), (SHARED_SWITCHES, shared_switches)]);
            }
            let labels = [(LABEL, "true")]
                .into_iter()
                .chain((!self.on_950).then_some((RING_CONTROLLER, "ascend-910")));
            let annotations = self.problem.iter().map(|problem| (PROBLEM, problem)).collect();
            let Key { namespace, name } = Self::key(&self.job, index);
            let metadata =
                Meta { namespace, name, labels: labels.collect(), annotations, ..Meta::default() };
            ConfigMap { metadata, data: data.into_iter().collect() }
        })
    }
}

/// The id that a user has given a job, in the labels of its PodGroup or of a pod.
pub fn custom_id(labels: &Strings) -> Option<&str> {
    let given = |key| labels.get(key).map(str::trim).filter(|id| !id.is_empty());
    labels.get("customJobKey").and_then(given).or_else(|| given("custom-job-id"))
}

/// The value of [`Rendezvous::shared_switches`] for these pods.
pub fn shared_switches<'a>(pods: impl Iterator<Item = &'a Meta>) -> String {
    let sharing = pods.filter(|pod| pod.annotations.get("isSharedTor") == Some("1"));
    let switches: std::collections::BTreeSet<_> =
        sharing.filter_map(|pod| pod.annotations.get(SHARED_SWITCHES)).collect();
    if switches.is_empty() { String::new() } else { crate::report::go_json(&switches) }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn a_summary_reads_back_and_a_missing_part_costs_only_its_table() {
        let summary = Summary {
            id: "u".into(),
            job: Key::new("ns", "a"),
            status: Status::Failed,
            deleted: true,
            end_time: Some(9),
            table: vec!["first".into(), "second".into()],
            rendezvous: Some(Rendezvous {
                master: "10.0.0.1".into(),
                shared_switches: String::new(),
            }),
            problem: Some("why".into()),
            ..Summary::default()
        };
        let parts: Vec<_> = summary.parts().map(Arc::new).collect();
        assert_eq!(parts[1].metadata.name, "job-summary-a-1");
        let find = |key: &Key| parts.iter().find(|part| part.metadata.key() == *key).cloned();
        assert_eq!(Summary::read(&parts[0], find).as_ref(), Some(&summary));
        let alone = Summary::read(&parts[0], |_| None::<Arc<ConfigMap>>);
        assert_eq!(alone, Some(Summary { table: Summary::no_table(), ..summary }));
    }
}
