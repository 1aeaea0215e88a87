//! Whether the nodes' drivers, kubelets and container runtimes will do.

use std::collections::{BTreeMap, HashSet};

use sirdar_api::{
    core::{Key, Node, Pod},
    node_info::label,
};
use sirdar_cluster::Cluster;
use sirdar_view::Nodes;

use super::{Finding, Findings, OLDEST_KUBERNETES, is_before, some_of};

pub async fn drivers(cluster: &Cluster) -> Findings {
    let (rows, nodes) = (Nodes::watch(cluster).await?.rows(), cluster.watch::<Node>().await?);
    let fix = "run the agent on the Ascend hosts; if it runs, its log says where it looked for libdcmi.so";
    if rows.is_empty() {
        return Ok(vec![Finding::warning("no node offers chips", fix)]);
    }
    let (mut versions, mut problems) = (BTreeMap::<_, usize>::new(), BTreeMap::<_, Vec<_>>::new());
    for row in &rows {
        let node = nodes.get(&Key::cluster_wide(&row.name));
        let version =
            node.as_ref().and_then(|node| node.metadata.labels.get(label::DRIVER_VERSION));
        *versions.entry(version.unwrap_or("of unknown version").to_owned()).or_default() += 1;
        row.problems
            .iter()
            .for_each(|problem| problems.entry(problem).or_default().push(&row.name));
    }
    let versions: Vec<_> = versions
        .iter()
        .map(|(version, nodes)| format!("driver {version} on {nodes} nodes"))
        .collect();
    let chips: usize = rows.iter().map(|row| row.chips.len()).sum();
    let mut findings = vec![Finding::ok(format!("{chips} chips; {}", some_of(&versions)))];
    let problems = problems.iter().map(|(problem, nodes)| format!("{}: {problem}", some_of(nodes)));
    findings.extend(
        problems
            .take(10)
            .map(|problem| Finding::warning(problem, "read the log of that node's agent")),
    );
    let is_agent = |pod: &Pod| {
        let label = |key| pod.metadata.labels.get(key);
        (label("app.kubernetes.io/name"), label("app.kubernetes.io/component"))
            == (Some("sirdar"), Some("agent"))
    };
    let mut agents = cluster.watch::<Pod>().await?.list();
    agents.retain(|pod| is_agent(pod));
    let offering: HashSet<_> = rows.iter().map(|row| row.name.as_str()).collect();
    let silent: Vec<_> = agents
        .iter()
        .filter_map(|pod| pod.node())
        .filter(|node| !offering.contains(node))
        .collect();
    if !silent.is_empty() {
        findings.push(Finding::warning(
            format!("the agent of {} offers no chips", some_of(&silent)),
            fix,
        ));
    }
    if let out @ 1.. = rows.iter().map(|row| row.out).sum::<usize>() {
        findings.push(Finding::warning(
            format!("{out} chips take no pods"),
            "see `sirdar get chips --faulty`",
        ));
    }
    Ok(findings)
}

pub async fn runtimes(cluster: &Cluster) -> Findings {
    let nodes = cluster.watch::<Node>().await?.list();
    let (mut runtimes, mut old) = (BTreeMap::<_, usize>::new(), Vec::new());
    for node in &nodes {
        *runtimes.entry(node.status.node_info.container_runtime_version.as_str()).or_default() += 1;
        if is_before(&node.status.node_info.kubelet_version, OLDEST_KUBERNETES) {
            old.push(&node.metadata.name);
        }
    }
    runtimes.remove("");
    let describe = |(runtime, nodes): (&str, usize)| {
        let no_cdi =
            runtime.strip_prefix("containerd://").is_some_and(|version| is_before(version, (1, 7)));
        let note =
            if no_cdi { "; it ignores CDI, so chips are handed over as device nodes" } else { "" };
        Finding::ok(format!("{runtime} on {nodes} nodes{note}"))
    };
    let mut findings: Vec<_> = runtimes.into_iter().map(describe).collect();
    if !old.is_empty() {
        let (major, minor) = OLDEST_KUBERNETES;
        let message = format!("the kubelet of {} is too old to call the agent", some_of(&old));
        findings.push(Finding::problem(message, format!("upgrade it to {major}.{minor} or later")));
    }
    Ok(findings)
}
