//! The other end of an agent's mailbox: how a command asks something of a node.

use std::time::Duration;

use anyhow::{Context, bail};
use serde_json::json;
use sirdar_api::{
    chip_state::{self, Record, Request},
    core::{ConfigMap, Key, Node, Timestamp},
};
use sirdar_cluster::{Cluster, Scope};
use tokio::sync::watch;

/// Leaves a request for a node's agent, and waits up to `patience` for the agent to record it.
///
/// Returns the node's record with the request applied, or `None` if the agent has not got to it yet. The request then
/// stays in the cluster, and takes effect when the agent is back.
pub async fn submit(
    cluster: &Cluster,
    node: &str,
    request: &Request,
    patience: Duration,
) -> anyhow::Result<Option<Record>> {
    let Request { chip, note, .. } = request;
    if note.len() > Request::NOTE_BYTES {
        bail!("the note has {} bytes: shorten it to {}", note.len(), Request::NOTE_BYTES);
    }
    let key = chip_state::key(node);
    let store = cluster.watch_in::<ConfigMap>(Scope::object(&key)).await?;
    let record = || store.get(&key).map_or(Ok(None), |config| Record::read(&config));
    let Some(before) = record().with_context(|| format!("repair or delete ConfigMap {key}"))?
    else {
        let nodes = cluster.list::<Node>(&Scope::object(&Key::cluster_wide(node))).await?;
        if nodes.is_empty() {
            bail!("there is no node {node:?}: `sirdar get nodes` lists them");
        }
        bail!("no Sirdar agent has reported the chips of node {node}: start `sirdar agent` there");
    };
    if !before.chips.contains_key(chip) {
        let ids: Vec<_> = before.chips.keys().map(ToString::to_string).collect();
        bail!("node {node} has no chip {chip}: choose one of {}", ids.join(", "));
    }

    let (changed, mut changes) = watch::channel(());
    store.on_change(move |_, _| changed.send_replace(()));
    let (name, value) = request.entry(Timestamp::now());
    store.patch(&key, &json!({"data": {&name: value}})).await?;
    let taken = changes
        .wait_for(|()| store.get(&key).is_some_and(|config| !config.data.contains_key(&name)));
    if tokio::time::timeout(patience, taken).await.is_err() {
        return Ok(None);
    }
    Ok(record()?)
}
