//! `sirdar doctor`.

mod access;
mod crds;
mod nodes;
mod others;

use std::fmt;

use futures::FutureExt;
use serde::Serialize;
use sirdar_cluster::Cluster;

use crate::{
    output::{OutputArgs, plain},
    runtime::{self, ClusterArgs},
    tables::joined,
};

/// Older kubelets cannot call a plugin built on a strict HTTP/2 stack.
const OLDEST_KUBERNETES: (u32, u32) = (1, 26);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    output: OutputArgs,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Level {
    Ok,
    /// Sirdar works, but not all of it.
    Warning,
    Problem,
}

#[derive(Debug, Serialize)]
struct Finding {
    check: &'static str,
    level: Level,
    message: String,
    /// What to do about it.
    fix: Option<String>,
}

#[derive(Serialize)]
struct Diagnosis {
    findings: Vec<Finding>,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let diagnosis =
        runtime::block_on(async { Ok(diagnose(&args.cluster.connect().await?).await) })?;
    args.output.print(&diagnosis, ToString::to_string)?;
    let problems =
        diagnosis.findings.iter().filter(|finding| finding.level == Level::Problem).count();
    anyhow::ensure!(
        problems == 0,
        "{problems} of the findings above must be fixed before Sirdar can work"
    );
    Ok(())
}

async fn diagnose(cluster: &Cluster) -> Diagnosis {
    let checks = [
        ("version", version(cluster).boxed()),
        ("crds", crds::check(cluster).boxed()),
        ("permissions", access::check(cluster).boxed()),
        ("driver", nodes::drivers(cluster).boxed()),
        ("runtime", nodes::runtimes(cluster).boxed()),
        ("control", others::control(cluster).boxed()),
        ("upstream", others::incumbents(cluster).boxed()),
    ];
    let run = checks.into_iter().map(|(check, findings)| async move {
        let unchecked = |error| {
            vec![Finding::warning(format!("not checked: {error}"), "run this as an administrator")]
        };
        let findings = findings.await.unwrap_or_else(unchecked);
        findings.into_iter().map(move |finding| Finding { check, ..finding })
    });
    Diagnosis { findings: futures::future::join_all(run).await.into_iter().flatten().collect() }
}

type Findings = sirdar_cluster::Result<Vec<Finding>>;

async fn version(cluster: &Cluster) -> Findings {
    let version = cluster.version().await?;
    let (major, minor) = OLDEST_KUBERNETES;
    Ok(vec![if is_before(&version, OLDEST_KUBERNETES) {
        Finding::problem(
            format!("Kubernetes {version} is too old"),
            format!("upgrade to {major}.{minor} or later"),
        )
    } else {
        Finding::ok(format!("Kubernetes {version} at {}", cluster.server()))
    }])
}

/// Whether a version such as `v1.25.3-eks` is known to be older than this major and minor one.
fn is_before(version: &str, wanted: (u32, u32)) -> bool {
    let mut numbers = version.trim_start_matches('v').split('.').map(|number| number.parse().ok());
    numbers.next().flatten().zip(numbers.next().flatten()).is_some_and(|found| found < wanted)
}

/// The first few of a list, such as `a, b, c and 7 more`.
fn some_of(items: &[impl fmt::Display]) -> String {
    let (first, rest) = items.split_at(items.len().min(3));
    joined(first, ", ")
        + &if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) }
}

impl Finding {
    fn ok(message: impl Into<String>) -> Self {
        Self { check: "", level: Level::Ok, message: message.into(), fix: None }
    }

    fn warning(message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { level: Level::Warning, fix: Some(fix.into()), ..Self::ok(message) }
    }

    fn problem(message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { level: Level::Problem, ..Self::warning(message, fix) }
    }
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Finding { check, level, message, fix } in &self.findings {
            writeln!(f, "{:<9}{check:<13}{}", format!("{level:?}").to_lowercase(), plain(message))?;
            fix.iter().try_for_each(|fix| writeln!(f, "{:22}fix: {}", "", plain(fix)))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_compare_by_number() {
        let old = ["v1.25.16-eks", "v1.9.0", "v1.26.0", "2.0.1", "unknown"]
            .map(|it| is_before(it, OLDEST_KUBERNETES));
        assert_eq!(old, [true, true, false, false, false]);
    }
}
