//! The parts of the control plane, each of which can run without the others.

use std::{fmt, str::FromStr};

use prometheus_client::registry::Registry;
use sirdar_cluster::{Cluster, Part};

use crate::Options;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PartName {
    Scheduler,
    Jobs,
    Tracker,
    Recovery,
    Serving,
}

impl PartName {
    pub const ALL: [Self; 5] =
        [Self::Scheduler, Self::Jobs, Self::Tracker, Self::Recovery, Self::Serving];

    pub fn name(self) -> &'static str {
        match self {
            Self::Scheduler => "scheduler",
            Self::Jobs => "jobs",
            Self::Tracker => "tracker",
            Self::Recovery => "recovery",
            Self::Serving => "serving",
        }
    }

    pub(crate) async fn start(
        self,
        cluster: &Cluster,
        options: &Options,
        metrics: &mut Registry,
    ) -> anyhow::Result<Part> {
        match self {
            Self::Scheduler => {
                sirdar_scheduler::start(cluster, options.scheduler.clone(), metrics).await
            }
            Self::Jobs => {
                let options =
                    sirdar_jobs::Options { rank_table_dir: options.rank_table_dir.clone() };
                sirdar_jobs::start(cluster, options, metrics).await
            }
            Self::Tracker => sirdar_tracker::start(cluster, options.tracker.clone(), metrics).await,
            Self::Recovery => {
                sirdar_recovery::start(cluster, options.recovery.clone(), metrics).await
            }
            Self::Serving => sirdar_serving::start(cluster, options.serving.clone(), metrics).await,
        }
    }
}

impl FromStr for PartName {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|part| part.name() == name);
        found.ok_or_else(|| format!("the parts are {}", Self::ALL.map(Self::name).join(", ")))
    }
}

impl fmt::Display for PartName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
