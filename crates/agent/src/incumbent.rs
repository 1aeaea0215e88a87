//! Whether MindCluster's device plugin runs on this node. Two would take each other's socket and report.

use sirdar_api::{
    core::{Key, Pod},
    incumbent::{self, Incumbent},
};
use sirdar_cluster::Store;
use tokio::sync::watch;

/// The pods of that plugin among the pods of a node.
pub struct Rivals(watch::Receiver<Vec<Key>>);

impl Rivals {
    pub fn among(pods: &Store<Pod>) -> Self {
        let (sender, receiver) = watch::channel(Vec::new());
        pods.on_change(move |old, new| {
            let [old, new] = [old, new].map(|pod| pod.filter(|pod| is_rival(pod)));
            if old.is_some() != new.is_some() {
                sender.send_modify(|rivals| {
                    rivals.retain(|key| old.is_none_or(|old| old.metadata.key() != *key));
                    rivals.extend(new.map(|new| new.metadata.key()));
                });
            }
        });
        Self(receiver)
    }

    pub async fn arrival(&mut self) -> anyhow::Result<()> {
        Ok(self.0.wait_for(|rivals| !rivals.is_empty()).await.map(drop)?)
    }

    pub async fn absence(&mut self) -> anyhow::Result<()> {
        if let Some(pod) = self.0.borrow().first() {
            tracing::warn!(
                "the agent is passive while {} runs (pod {pod})",
                Incumbent::DevicePlugin
            );
        }
        Ok(self.0.wait_for(Vec::is_empty).await.map(drop)?)
    }
}

fn is_rival(pod: &Pod) -> bool {
    incumbent::NAMESPACES.contains(&pod.metadata.namespace.as_str())
        && Incumbent::of(pod) == Some(Incumbent::DevicePlugin)
}
