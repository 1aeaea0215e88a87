//! Marks the pod of the leading replica, so that gRPC calls go to the one that answers.

use std::time::Duration;

use serde_json::json;
use sirdar_api::{
    core::{Key, Kind, Pod},
    lease::LEADER_LABEL,
};
use sirdar_cluster::{Client, Result, Scope};

/// Takes the label off this replica's pod, where an earlier process may have left it.
pub async fn clear(client: &Client, pod: &Key) -> Result<()> {
    write(&client.unfenced(), pod, None).await
}

/// Moves the label to this replica's pod, trying until it is there.
pub async fn take(client: Client, pod: Key) {
    let attempt = async || {
        for other in client
            .list::<Pod>(&Scope::all().namespace(&pod.namespace).has_label(LEADER_LABEL))
            .await?
        {
            write(&client, &other.metadata.key(), None).await?;
        }
        write(&client, &pod, Some("true")).await
    };
    while let Err(error) = attempt().await {
        tracing::warn!("cannot label pod {pod} as the leader: {error}");
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

async fn write(client: &Client, pod: &Key, value: Option<&str>) -> Result<()> {
    client
        .patch(Kind::POD, pod, &json!({"metadata": {"labels": {LEADER_LABEL: value}}}))
        .await
        .map(drop)
}
