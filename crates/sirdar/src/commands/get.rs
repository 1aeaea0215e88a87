//! `sirdar get`.

use anyhow::ensure;
use serde::Serialize;
use sirdar_api::core::Timestamp;
use sirdar_cluster::{Cluster, Scope};
use sirdar_view::{ChipRow, Jobs, NodeRow, Nodes, Services};

use super::control::scheduler::SchedulerArgs;
use crate::{
    output::{OutputArgs, Table},
    runtime::{self, ClusterArgs},
    tables,
};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  sirdar get nodes                  free, held and faulty chips on each node
  sirdar get chips 910b-0           who holds each chip of a node, and its health
  sirdar get chips --history        faults and resets, in order of time
  sirdar get jobs -n team -o json   jobs with their pods, chips and restarts")]
pub struct Args {
    #[command(subcommand)]
    what: What,
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    output: OutputArgs,
}

#[derive(clap::Subcommand)]
enum What {
    /// Nodes that have chips
    #[command(alias = "node")]
    Nodes {
        /// Only these nodes
        names: Vec<String>,
    },
    /// Each chip with its health, holder, fault and resets
    #[command(alias = "chip")]
    Chips {
        /// Only the chips of these nodes
        nodes: Vec<String>,
        /// Only chips that are not healthy
        #[arg(long)]
        faulty: bool,
        /// Print what has happened to the chips instead
        #[arg(long)]
        history: bool,
    },
    /// AscendJobs, Volcano Jobs, and whatever else has a PodGroup
    #[command(alias = "job")]
    Jobs(Selection),
    /// Queues, with the chips that each holds against its share and its limit
    #[command(alias = "queue")]
    Queues {
        /// Only these queues
        names: Vec<String>,
        #[command(flatten)]
        scheduler: Box<SchedulerArgs>,
    },
    /// Inference services, with their roles in the order in which they start
    #[command(alias = "service")]
    Services(Selection),
}

#[derive(clap::Args)]
struct Selection {
    /// Only those of these names
    names: Vec<String>,
    /// Only those of this namespace [default: all]
    #[arg(short, long)]
    namespace: Option<String>,
    /// The default; accepted as kubectl spells it
    #[arg(short = 'A', long, hide = true, conflicts_with = "namespace")]
    all_namespaces: bool,
}

impl Selection {
    fn scope(&self) -> Scope {
        Scope::all().namespace(self.namespace.as_deref().unwrap_or_default())
    }
}

pub fn run(args: Args) -> anyhow::Result<()> {
    runtime::block_on(async {
        let (cluster, output) = (&args.cluster.connect().await?, &args.output);
        match &args.what {
            What::Nodes { names } => {
                let nodes = nodes(cluster, names).await?;
                print(output, "nodes", &nodes, || tables::nodes(&nodes))
            }
            What::Chips { nodes: names, faulty, history } => {
                let mut nodes = nodes(cluster, names).await?;
                for node in nodes.iter_mut().filter(|_| *faulty) {
                    node.chips.retain(|chip| chip.health != sirdar_view::Condition::Healthy);
                }
                let chips = nodes.iter().flat_map(|node| {
                    node.chips.iter().map(|chip| Located { node: &node.name, chip })
                });
                let table = if *history { tables::chip_history } else { tables::chips };
                print(output, "chips", &chips.collect::<Vec<_>>(), || table(&nodes))
            }
            What::Jobs(selection) => {
                let jobs = match &selection.names[..] {
                    [name] => Jobs::watch_named(cluster, selection.scope(), name).await?,
                    _ => Jobs::watch(cluster, selection.scope()).await?,
                };
                let jobs = jobs.rows(Timestamp::now());
                let jobs = named(jobs, &selection.names, "job", |job| &job.name)?;
                print(output, "jobs", &jobs, || tables::jobs(&jobs))
            }
            What::Queues { names, scheduler } => {
                let queues =
                    sirdar_scheduler::queues(cluster, &(**scheduler).clone().into()).await?;
                let queues = named(queues, names, "queue", |queue| &queue.name)?;
                print(output, "queues", &queues, || tables::queues(&queues))
            }
            What::Services(selection) => {
                let services = Services::watch(cluster, selection.scope()).await?.rows();
                let services =
                    named(services, &selection.names, "service", |service| &service.name)?;
                print(output, "services", &services, || tables::services(&services))
            }
        }
    })
}

#[derive(Serialize)]
struct Located<'a> {
    node: &'a str,
    #[serde(flatten)]
    chip: &'a ChipRow,
}

async fn nodes(cluster: &Cluster, names: &[String]) -> anyhow::Result<Vec<NodeRow>> {
    let rows = match names {
        [name] => Vec::from_iter(Nodes::row(cluster, name).await?),
        _ => Nodes::watch(cluster).await?.rows(),
    };
    named(rows, names, "node with chips", |node| &node.name)
}

fn named<T>(
    mut rows: Vec<T>,
    names: &[String],
    what: &str,
    name: fn(&T) -> &String,
) -> anyhow::Result<Vec<T>> {
    rows.retain(|row| names.is_empty() || names.contains(name(row)));
    for wanted in names {
        ensure!(rows.iter().any(|row| name(row) == wanted), "there is no {what} named {wanted:?}");
    }
    Ok(rows)
}

fn print<T: Serialize>(
    output: &OutputArgs,
    what: &str,
    rows: &[T],
    table: impl FnOnce() -> Table,
) -> anyhow::Result<()> {
    output.print(&std::collections::BTreeMap::from([(what, rows)]), |_| table())
}
