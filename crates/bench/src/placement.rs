//! Placement alone, with no cluster: what a pod costs, how tightly pods pack, how long gangs wait.

mod cost;
mod packing;
mod waits;

use std::path::{Path, PathBuf};

use anyhow::Context;
use serde::de::DeserializeOwned;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    part: Option<Part>,
}

#[derive(clap::Subcommand)]
enum Part {
    /// Time per pod in small and large clusters, and with pods waiting (the default)
    Cost {
        #[arg(long, value_delimiter = ',', default_value = "1000,5000,16000")]
        nodes: Vec<usize>,
    },
    /// Chips allocated on Alibaba's openb trace
    Packing {
        /// openb_node_list_gpu_node.csv, from hkust-adsl/kubernetes-scheduler-simulator
        #[arg(long, value_name = "FILE")]
        nodes: PathBuf,
        /// openb_pod_list_default.csv or other pod lists from the same place; `gpu_spec` is ignored
        #[arg(long, value_name = "FILE", num_args = 1.., required = true)]
        pods: Vec<PathBuf>,
        /// Also run the four variations of each list on which the policy was tuned
        #[arg(long)]
        variations: bool,
        #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u64).range(1..))]
        seeds: u64,
    },
    /// Waits by job size on Microsoft's ITP trace, beside first come, first served
    Waits {
        /// cluster04.csv, from microsoft/elasticflow-traces
        #[arg(long, value_name = "FILE")]
        jobs: PathBuf,
        /// Cluster sizes, in nodes of 8 chips
        #[arg(long, value_delimiter = ',', default_value = "80")]
        nodes: Vec<usize>,
    },
}

pub async fn run(args: Args, _sirdar: &Path) -> anyhow::Result<()> {
    match args.part.unwrap_or(Part::Cost { nodes: vec![1000, 5000, 16000] }) {
        Part::Cost { nodes } => cost::run(&nodes),
        Part::Packing { nodes, pods, variations, seeds } => {
            let mut mixes = Vec::new();
            for file in pods {
                let (name, pods) = (file.file_stem().unwrap_or_default().display(), rows(&file)?);
                let varied = packing::variations(&pods).into_iter().filter(|_| variations);
                mixes.extend([(name.to_string(), pods)].into_iter().chain(varied));
            }
            packing::run(&rows(&nodes)?, &mixes, seeds)
        }
        Part::Waits { jobs, nodes } => waits::run(&rows(&jobs)?, &nodes),
    }
}

fn rows<T: DeserializeOwned>(file: &Path) -> anyhow::Result<Vec<T>> {
    let read = || csv::Reader::from_path(file)?.deserialize().collect::<Result<Vec<T>, _>>();
    let rows = read().with_context(|| format!("cannot read {}", file.display()))?;
    anyhow::ensure!(!rows.is_empty(), "{} has no rows", file.display());
    Ok(rows)
}

/// So many 910B nodes of 8 chips.
fn cluster(nodes: usize) -> Vec<sirdar_placement::replay::Node> {
    let node = |at| sirdar_placement::replay::Node {
        name: format!("n{at}"),
        product: "910b".to_owned(),
        chips: None,
        cpu_milli: Some(192_000),
        memory_mib: Some(1536 << 10),
    };
    (0..nodes).map(node).collect()
}
