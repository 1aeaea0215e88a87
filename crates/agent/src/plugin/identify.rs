//! Which pod is the kubelet asking about?
//!
//! Its calls name none. But it admits one pod at a time, and lists that pod on its pod-resources socket meanwhile. So the
//! pod is the listed one that asks for the resource and has not been served.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use sirdar_api::core::{Container, Pod};
use tokio::time::{Instant, sleep, timeout};

use crate::{
    agent::Agent,
    kubelet::Listed,
    tenants::{self, Grant},
};

/// How long an unclear situation is given to clear up. The kubelet admits nothing else meanwhile.
pub(super) const PATIENCE: Duration = Duration::from_secs(3);
pub(super) const PAUSE: Duration = Duration::from_millis(100);

pub(super) struct Applicant {
    pub pod: Arc<Pod>,
    /// How many of its ordinary containers that ask for the resource come before the one being served.
    pub ordinal: usize,
}

pub(super) enum Identity {
    Known(Applicant),
    /// The API server has no such pod: a static one, which no scheduler has placed.
    Unknown,
    Ambiguous(Vec<Arc<Pod>>),
}

pub(super) async fn identify(
    agent: &Agent,
    resource: &str,
    size: usize,
) -> Result<Identity, String> {
    let (deadline, mut trust_watch) = (Instant::now() + PATIENCE, true);
    loop {
        match candidates(agent, resource, size, trust_watch).await {
            Ok(mut found) if found.len() == 1 => {
                let applicant = found.remove(0);
                catch_up(agent, &applicant.pod).await;
                return Ok(Identity::Known(applicant));
            }
            Ok(found) if found.is_empty() && trust_watch => trust_watch = false,
            Ok(found) if found.is_empty() => return Ok(Identity::Unknown),
            _ if Instant::now() < deadline => sleep(PAUSE).await,
            Ok(found) => {
                return Ok(Identity::Ambiguous(found.into_iter().map(|it| it.pod).collect()));
            }
            Err(cause) => return Err(format!("cannot tell which pod is being admitted: {cause}")),
        }
    }
}

async fn candidates(
    agent: &Agent,
    resource: &str,
    size: usize,
    trust_watch: bool,
) -> Result<Vec<Applicant>, String> {
    let listing = tenants::refresh(agent).await.map_err(|cause| format!("{cause:#}"))?;
    let grants = agent.ledger.lock().grants.clone();
    let next = |pod: &Pod, entry: &Listed| {
        unserved(pod, entry, grants.get(&pod.metadata.uid), resource, size)
    };
    let examine = async |entry: &Listed| {
        let cached = agent.watched.pods.get(&entry.pod);
        let ruled_out = match &cached {
            Some(pod) => {
                next(pod, entry).is_none() && (trust_watch || !entry.containers.is_empty())
            }
            None => false,
        };
        if ruled_out {
            return Ok(None);
        }
        // The list goes by name, and a replacement has the name of the pod before it, which the watch may still show.
        let pod = match (timeout(PATIENCE, agent.cluster.get::<Pod>(&entry.pod)).await, cached) {
            (Ok(Ok(pod)), _) => pod.map(Arc::new),
            (_, Some(cached)) => Some(cached),
            (Ok(Err(cause)), None) => return Err(cause.to_string()),
            (Err(_), None) => {
                return Err(format!("the API server does not answer about pod {}", entry.pod));
            }
        };
        let pod = pod.filter(|pod| pod.node() == Some(&agent.config.node));
        Ok(pod.and_then(|pod| Some(Applicant { ordinal: next(&pod, entry)?, pod })))
    };
    let mut found = Vec::new();
    for applicant in join_all(listing.iter().map(|entry| examine(entry)).collect::<Vec<_>>()).await
    {
        found.extend(applicant?);
    }
    // A pod and its replacement can be listed under one name.
    found.sort_by_key(|it| (it.pod.metadata.uid.clone(), it.ordinal));
    found.dedup_by_key(|it| it.pod.metadata.uid.clone());
    // A pod that has started is admitted again only after a reboot. Otherwise it lacks chips because it came before
    // any plugin did, or because Kubernetes 1.26 lists it as running until it is gone.
    if found.iter().any(|it| it.pod.status.start_time.is_none()) {
        found.retain(|it| it.pod.status.start_time.is_none());
    }
    Ok(found)
}

/// The ordinal of the container that the kubelet could be serving, if the pod has one.
fn unserved(
    pod: &Pod,
    entry: &Listed,
    grant: Option<&Grant>,
    resource: &str,
    size: usize,
) -> Option<usize> {
    let amount = |container: &Container| {
        usize::try_from(container.resources.limits.amount(resource)).unwrap_or_default()
    };
    // Older kubelets also list the pods that have finished, and those that they have rejected.
    if pod.is_finished()
        || grant.is_some_and(|grant| grant.refused)
        || pod.spec.all_containers().all(|it| amount(it) != size)
    {
        return None;
    }
    let mut asking = pod.spec.containers.iter().filter(|it| amount(it) > 0).peekable();
    if asking.peek().is_some() {
        return asking.position(|it| entry.containers.iter().all(|(served, _)| *served != it.name));
    }
    // Init containers are not listed, so only our own count tells that such a pod has been served, or its start.
    let wanted = pod.spec.init_containers.iter().filter(|it| amount(it) > 0).count();
    (pod.status.start_time.is_none() && grant.map_or(0, |grant| grant.served) < wanted).then_some(0)
}

/// Waits for the watch to show the pod. It then also shows the end of every pod whose chips this one was given.
async fn catch_up(agent: &Agent, pod: &Pod) {
    let (key, mut changes) = (pod.metadata.key(), agent.pods_changed.subscribe());
    let shown =
        |_: &()| agent.watched.pods.get(&key).is_some_and(|it| it.metadata.uid == pod.metadata.uid);
    let _ = timeout(PATIENCE, changes.wait_for(shown)).await;
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_pod_is_a_candidate_until_all_its_containers_are_served() {
        let asking =
            |name: &str, chips: u32| json!({"name": name, "resources": {"limits": {"npu": chips}}});
        let two = json!({"containers": [asking("a", 1), asking("log", 0), asking("b", 2)]});
        let init_only = json!({"initContainers": [asking("i", 1)], "containers": [asking("a", 0)]});
        let (pending, started) = (json!({}), json!({"startTime": "2027-01-01T00:00:00Z"}));
        type Case<'a> = (&'a str, &'a Value, &'a Value, &'a [&'a str], usize, usize, Option<usize>);
        let cases: [Case; 8] = [
            ("fresh", &two, &pending, &[], 0, 1, Some(0)),
            ("half served", &two, &pending, &["a"], 1, 2, Some(1)),
            ("served", &two, &pending, &["a", "b"], 0, 2, None),
            ("of another size", &two, &pending, &[], 0, 4, None),
            ("rejected", &two, &json!({"phase": "Failed"}), &[], 0, 1, None),
            ("init only", &init_only, &pending, &[], 0, 1, Some(0)),
            ("init only, served", &init_only, &pending, &[], 1, 1, None),
            ("init only, served by an earlier agent", &init_only, &started, &[], 0, 1, None),
        ];
        for (case, spec, status, listed, served, size, want) in cases {
            let pod: Pod =
                serde_json::from_str(&json!({"spec": spec, "status": status}).to_string()).unwrap();
            let containers =
                listed.iter().map(|name| ((*name).to_owned(), vec!["id".to_owned()])).collect();
            let grant = Grant { served, ..Grant::new(pod.metadata.key()) };
            assert_eq!(
                unserved(
                    &pod,
                    &Listed { containers, ..Listed::default() },
                    Some(&grant),
                    "npu",
                    size
                ),
                want,
                "{case}"
            );
        }
    }
}
