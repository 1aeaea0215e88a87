//! What is running: Sirdar's control plane, and the services that it replaces.

use std::collections::BTreeMap;

use serde_json::Value;
use sirdar_api::{
    access::NAMESPACE,
    core::{Key, Kind, Pod, Timestamp},
    incumbent::{self, Incumbent},
    lease::{self, Lease},
};
use sirdar_cluster::{Cluster, Scope};
use sirdar_control::PartName;

use super::{Finding, Findings, some_of};
use crate::tables::joined;

const WEBHOOKS: [Kind; 2] = [
    Kind::cluster_wide(
        ADMISSION,
        "v1",
        "MutatingWebhookConfiguration",
        "mutatingwebhookconfigurations",
    ),
    Kind::cluster_wide(
        ADMISSION,
        "v1",
        "ValidatingWebhookConfiguration",
        "validatingwebhookconfigurations",
    ),
];
const ADMISSION: &str = "admissionregistration.k8s.io";

pub async fn control(cluster: &Cluster) -> Findings {
    let key = Key::new(NAMESPACE, lease::NAME);
    // Generous, as this machine's clock is compared with the leader's.
    let is_fresh = |lease: &&Lease| {
        let age = lease.spec.renew_time.map(|at| Timestamp::now().duration_since(at).as_secs());
        age.is_some_and(|age| age < 60 + lease.spec.lease_duration_seconds as i64)
    };
    let lease = cluster.get::<Lease>(&key).await?;
    Ok(vec![match lease.as_ref().filter(is_fresh).and_then(Lease::holder) {
        Some(leader) => Finding::ok(format!("{leader} leads")),
        None => Finding::warning(
            format!("no replica holds Lease {key}"),
            "install the chart or read its pods' logs; nothing, if `sirdar control` runs without --leader-elect",
        ),
    }])
}

pub async fn incumbents(cluster: &Cluster) -> Findings {
    let mut running = BTreeMap::<Incumbent, Vec<Key>>::new();
    for namespace in incumbent::NAMESPACES {
        for pod in cluster.list::<Pod>(&Scope::all().namespace(namespace)).await? {
            Incumbent::of(&pod)
                .into_iter()
                .for_each(|it| running.entry(it).or_default().push(pod.metadata.key()));
        }
    }
    let mut findings: Vec<_> =
        running.iter().map(|(it, pods)| still_running(*it, &some_of(pods))).collect();
    findings.extend(orphaned_webhooks(cluster).await?);
    if findings.is_empty() {
        findings.push(Finding::ok("no service of Volcano or MindCluster is in the way"));
    }
    Ok(findings)
}

fn still_running(incumbent: Incumbent, pods: &str) -> Finding {
    let parts: Vec<_> =
        PartName::ALL.into_iter().filter(|part| part.replaces().contains(&incumbent)).collect();
    if parts.is_empty() {
        return Finding::warning(
            format!("{incumbent} runs as {pods}"),
            "take it off each node before the agent goes there",
        );
    }
    let message = format!("{incumbent} runs as {pods}; passive meanwhile: {}", joined(parts, ", "));
    Finding::warning(message, "scale its Deployment to 0 when you are ready, and Sirdar takes over")
}

/// Volcano's webhooks refuse every job and PodGroup once the Service behind them is gone.
async fn orphaned_webhooks(cluster: &Cluster) -> Findings {
    let mut findings = Vec::new();
    for kind in WEBHOOKS {
        for configuration in cluster.list_as::<Value>(kind, &Scope::all()).await? {
            let name = configuration["metadata"]["name"].as_str().unwrap_or_default();
            let service = &configuration["webhooks"][0]["clientConfig"]["service"];
            if let (Some(namespace), Some(service)) =
                (service["namespace"].as_str(), service["name"].as_str())
                && name.starts_with("volcano-admission")
                && cluster
                    .get_as::<Value>(Kind::SERVICE, &Key::new(namespace, service))
                    .await?
                    .is_none()
            {
                let message =
                    format!("webhook {name} calls Service {namespace}/{service}, which is gone");
                findings.push(Finding::problem(
                    message,
                    format!("kubectl delete {} {name}", kind.plural),
                ));
            }
        }
    }
    Ok(findings)
}
