//! Jobs to submit, stand-ins for their kubelets, and the times at which their pods get somewhere.

use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use futures::{TryStreamExt, stream};
use serde_json::{Value, json};
use sirdar_api::{
    core::{Key, Phase, Pod},
    report::ChipKind,
};
use sirdar_cluster::Store;
use sirdar_testkit::{Kind, Rig};
use tokio::{
    sync::mpsc::{UnboundedReceiver, unbounded_channel},
    time::timeout,
};

const PATIENCE: Duration = Duration::from_secs(200);

pub fn job(name: &str, pods: usize, chips: u32, by_pod: bool) -> Value {
    let container = json!({"name": "ascend", "image": "train", "resources": {"limits": {ChipKind::Ascend910.resource(): chips}}});
    let template =
        json!({"spec": {"automountServiceAccountToken": false, "containers": [container]}});
    let labels = json!({"framework": "pytorch", "fault-scheduling": "force", "pod-rescheduling": if by_pod { "on" } else { "off" }});
    let roles = json!({"Master": {"template": template}, "Worker": {"replicas": pods - 1, "template": template}});
    json!({"metadata": {"name": name, "labels": labels}, "spec": {"replicaSpecs": roles}})
}

/// The times at which pods come to satisfy `holds`.
pub fn arrivals(pods: &Store<Pod>, holds: fn(&Pod) -> bool) -> UnboundedReceiver<(Instant, Key)> {
    let (sender, receiver) = unbounded_channel();
    pods.on_change(move |old, new| {
        if let Some(pod) = new.filter(|new| holds(new) && old.is_none_or(|old| !holds(old))) {
            let _ = sender.send((Instant::now(), pod.metadata.key()));
        }
    });
    receiver
}

/// When the last of the next `count` arrives.
pub async fn last_of<T>(
    count: usize,
    arrivals: &mut UnboundedReceiver<(Instant, T)>,
) -> anyhow::Result<Instant> {
    let mut last = Instant::now();
    for _ in 0..count {
        last =
            timeout(PATIENCE, arrivals.recv()).await.ok().flatten().context("the job is stuck")?.0;
    }
    Ok(last)
}

pub fn is_bound(pod: &Pod) -> bool {
    pod.node().is_some()
}

pub fn is_running(pod: &Pod) -> bool {
    pod.status.phase == Phase::Running
}

/// Turns each pod that gets bound from now on Running, with one write. It ends only by failing.
pub fn kubelets(rig: &Rig, pods: &Store<Pod>) -> impl Future<Output = anyhow::Error> + use<> {
    let (client, mut bound) = (rig.cluster().unfenced(), arrivals(pods, is_bound));
    async move {
        let start_pod = async |(_, pod): (Instant, Key)| {
            let status = json!({"status": {"phase": "Running", "podIP": "10.244.0.1"}});
            client.patch_status(Kind::POD, &pod, &status).await.map(drop)
        };
        let bound = stream::poll_fn(|context| bound.poll_recv(context).map(|pod| pod.map(Ok)));
        bound
            .try_for_each_concurrent(32, start_pod)
            .await
            .map_or_else(Into::into, |()| anyhow!("the watch ended"))
    }
}
