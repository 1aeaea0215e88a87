//! `sirdar why`.

use std::{fmt, str::FromStr};

use anyhow::{Context, ensure};
use serde::Serialize;
use sirdar_api::core::{Key, Timestamp};
use sirdar_cluster::{Cluster, Scope};
use sirdar_scheduler::Options;
use sirdar_view::{JobRow, Jobs, ServiceRow, Services};

use super::control::scheduler::SchedulerArgs;
use crate::{
    output::{OutputArgs, plain},
    runtime::{self, ClusterArgs},
    tables,
};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  sirdar why job/resnet              why it waits or failed, and each restart with the time lost
  sirdar why pod/resnet-worker-3     what each node lacks, and what would unblock the pod
  sirdar why service/llm -n serve    which role holds the others back")]
pub struct Args {
    /// pod/NAME, job/NAME or service/NAME
    target: Target,
    /// [default: that of the kubeconfig's context]
    #[arg(short, long)]
    namespace: Option<String>,
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    scheduler: Box<SchedulerArgs>,
}

#[derive(Clone)]
enum Target {
    Pod(String),
    Job(String),
    Service(String),
}

impl FromStr for Target {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split_once('/').filter(|(_, name)| !name.is_empty()) {
            Some(("pod" | "pods" | "po", name)) => Ok(Self::Pod(name.to_owned())),
            Some(("job" | "jobs" | "acjob" | "vcjob" | "podgroup" | "pg", name)) => {
                Ok(Self::Job(name.to_owned()))
            }
            Some(("service" | "services" | "iss" | "is", name)) => {
                Ok(Self::Service(name.to_owned()))
            }
            _ => Err("write pod/NAME, job/NAME or service/NAME"),
        }
    }
}

pub fn run(args: Args) -> anyhow::Result<()> {
    runtime::block_on(async {
        let cluster = args.cluster.connect().await?;
        let scheduler = Options::from(*args.scheduler);
        let key =
            |name| Key::new(args.namespace.as_deref().unwrap_or(cluster.default_namespace()), name);
        match args.target {
            Target::Pod(name) => {
                let key = key(name);
                let why = sirdar_scheduler::explain(
                    &cluster,
                    sirdar_scheduler::Subject::Pod(key.clone()),
                    &scheduler,
                )
                .await?;
                args.output
                    .print(&why.with_context(|| missing("pod", &key))?, |why| format!("{why}\n"))
            }
            Target::Job(name) => args.output.print(
                &JobStory::read(&cluster, key(name), &scheduler).await?,
                ToString::to_string,
            ),
            Target::Service(name) => args
                .output
                .print(&ServiceStory::read(&cluster, key(name)).await?, ToString::to_string),
        }
    })
}

fn missing(what: &str, key: &Key) -> String {
    format!(
        "there is no {what} {:?} in namespace {}; name another namespace with -n",
        key.name, key.namespace
    )
}

/// Where a job stands, and how it got there.
#[derive(Serialize)]
pub struct JobStory {
    job: Option<JobRow>,
    /// The scheduler's account, while any pod has no place.
    waiting: Option<sirdar_scheduler::Why>,
}

impl JobStory {
    pub async fn read(cluster: &Cluster, key: Key, scheduler: &Options) -> anyhow::Result<Self> {
        let jobs = Jobs::watch_named(cluster, Scope::all().namespace(&key.namespace), &key.name)
            .await?
            .rows(Timestamp::now());
        let job = jobs.into_iter().find(|job| job.name == key.name);
        let placed =
            |job: &JobRow| job.state != "Waiting" && job.pods.iter().all(|pod| pod.node.is_some());
        // The scheduler's account takes reading the whole cluster, which a placed job's owner need not wait for.
        let waiting = match &job {
            Some(job) if placed(job) => None,
            _ => {
                sirdar_scheduler::explain(
                    cluster,
                    sirdar_scheduler::Subject::Job(key.clone()),
                    scheduler,
                )
                .await?
            }
        };
        ensure!(job.is_some() || waiting.is_some(), missing("job", &key));
        Ok(Self { job, waiting })
    }
}

impl fmt::Display for JobStory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let waiting = self.waiting.as_ref().filter(|why| why.is_waiting() || self.job.is_none());
        if let Some(job) = &self.job {
            write!(f, "{} {}/{} is {}", job.kind, job.namespace, job.name, job.state)?;
            writeln!(f, ": {} of {} pods run, on {} chips.", job.running, job.wanted, job.chips)?;
            if waiting.is_none() && !job.message.is_empty() {
                writeln!(f, "{}", plain(&job.message))?;
            }
            if !job.history.is_empty() {
                writeln!(
                    f,
                    "\nRestarts: {}. Time lost: {}.",
                    job.restarts,
                    tables::span(job.time_lost_s)
                )?;
                write!(f, "{}", tables::restarts(job))?;
            }
        }
        waiting.map_or(Ok(()), |why| {
            writeln!(f, "{}{why}", if self.job.is_some() { "\n" } else { "" })
        })
    }
}

/// A service, or every service of a set.
#[derive(Serialize)]
struct ServiceStory {
    services: Vec<ServiceRow>,
}

impl ServiceStory {
    async fn read(cluster: &Cluster, key: Key) -> anyhow::Result<Self> {
        let mut services =
            Services::watch(cluster, Scope::all().namespace(&key.namespace)).await?.rows();
        services
            .retain(|service| service.name == key.name || service.set.as_ref() == Some(&key.name));
        ensure!(!services.is_empty(), missing("service", &key));
        Ok(Self { services })
    }
}

impl fmt::Display for ServiceStory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, service) in self.services.iter().enumerate() {
            let gap = if position == 0 { "" } else { "\n" };
            let why = if service.message.is_empty() {
                ".".to_owned()
            } else {
                format!(": {}", plain(&service.message))
            };
            writeln!(
                f,
                "{gap}Service {}/{} is {}{why}",
                service.namespace, service.name, service.phase
            )?;
            if !service.roles.is_empty() {
                write!(f, "\n{}", tables::roles(service))?;
            }
            for role in &service.roles {
                let failure =
                    role.last_failure.iter().map(|failure| format!("last failure: {failure}"));
                for line in role.unready.iter().cloned().chain(failure) {
                    writeln!(f, "  {}: {}", role.name, plain(&line))?;
                }
            }
        }
        Ok(())
    }
}
