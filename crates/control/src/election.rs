//! Leader election on a Lease.
//!
//! No two clocks are compared. A standby takes the Lease once it has seen it unchanged for its whole duration. The
//! leader writes only for two thirds of that duration, counted from before it sent its last successful renewal, which
//! leaves the last third for writes that are still on their way.

use std::{sync::Arc, time::Duration};

use anyhow::{bail, ensure};
use futures::FutureExt;
use serde_json::json;
use sirdar_api::{
    core::{Key, Object, Timestamp},
    lease::{self, Lease},
};
use sirdar_cluster::{Client, Cluster, Error, Part, Scope};
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout, timeout_at},
};

#[derive(Clone)]
pub struct Election {
    cluster: Cluster,
    /// The Lease must be written while the fence is closed, and never wait behind other writes.
    client: Client,
    key: Key,
    identity: String,
    duration: Duration,
}

impl Election {
    /// Stands for the Lease. The cluster takes no other writes until [`Self::win`] returns.
    pub fn new(cluster: &Cluster, duration: Duration) -> anyhow::Result<Self> {
        ensure!(
            (2..=3600).contains(&duration.as_secs()),
            "the lease duration must be from 2s to 1h"
        );
        cluster.fence().close();
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "sirdar".to_owned());
        Ok(Self {
            cluster: cluster.clone(),
            client: cluster.unfenced(),
            key: Key::new(cluster.default_namespace(), lease::NAME),
            identity: format!("{host}_{}", uuid::Uuid::new_v4()),
            duration: Duration::from_secs(duration.as_secs()),
        })
    }

    /// Waits until this replica leads. The returned future keeps the lead, and fails when it is lost.
    pub async fn win(&self) -> anyhow::Result<Part> {
        let leases = self.cluster.watch_in::<Lease>(Scope::object(&self.key)).await?;
        let changed = Arc::new(Notify::new());
        leases.on_change({
            let changed = changed.clone();
            move |_, _| changed.notify_one()
        });
        let (mut last_held, mut unchanged_since) = (None::<Arc<Lease>>, Instant::now());
        loop {
            let lease = leases.get(&self.key);
            // Deleting the Lease does not stop its holder, so it is waited for all the same.
            let held = lease
                .clone()
                .or(last_held.clone())
                .filter(|lease| lease.holder().is_some_and(|it| it != self.identity));
            if let Some(held) = &held {
                if last_held.as_ref().is_none_or(|last| last.holder() != held.holder()) {
                    tracing::info!("standing by while {} leads", held.holder().unwrap_or_default());
                }
                let version = |lease: &Arc<Lease>| lease.metadata.resource_version;
                if last_held
                    .replace(held.clone())
                    .is_none_or(|last| version(&last) != version(held))
                {
                    unchanged_since = Instant::now();
                }
                let left = Duration::from_secs(held.spec.lease_duration_seconds)
                    .saturating_sub(unchanged_since.elapsed());
                if timeout(left, changed.notified()).await.is_ok() {
                    continue;
                }
            }
            match self.claim(lease.as_deref()).await {
                Ok((lease, deadline)) => return Ok(self.clone().keep(lease, deadline).boxed()),
                Err(error)
                    if error.is_conflict() || error.is_not_found() || error.is_transient() =>
                {
                    // The change that beat us, if there was one, is on its way.
                    let _ = timeout(self.duration / 10, changed.notified()).await;
                }
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// Stops writing and, if the Lease is ours, frees it so that a standby takes over at once.
    pub async fn resign(&self) {
        self.cluster.fence().close();
        let release = async {
            if let Some(lease) = self.ours().await? {
                let free = json!({
                    "metadata": {"resourceVersion": lease.metadata.resource_version},
                    "spec": {"holderIdentity": null},
                });
                self.client.patch(Lease::KIND, &self.key, &free).await?;
            }
            Ok::<_, Error>(())
        };
        if !matches!(timeout(Duration::from_secs(2), release).await, Ok(Ok(()))) {
            tracing::warn!(
                "could not free Lease {}; a standby takes over when it runs out",
                self.key
            );
        }
    }

    async fn keep(self, mut lease: Lease, mut deadline: Instant) -> anyhow::Result<()> {
        tracing::info!("leading as {}", self.identity);
        loop {
            let renewal = async {
                sleep(self.duration / 8).await;
                self.renew(&lease).await
            };
            match timeout_at(deadline, renewal).await {
                Ok(Ok(Some(renewed))) => (lease, deadline) = renewed,
                Ok(Ok(None)) => bail!(
                    "Lease {} is no longer ours; exiting, to come back as a standby",
                    self.key
                ),
                Ok(Err(error)) => tracing::warn!("cannot renew Lease {}: {error}", self.key),
                Err(_) => bail!(
                    "could not renew Lease {} in time; exiting, to come back as a standby",
                    self.key
                ),
            }
        }
    }

    async fn renew(&self, lease: &Lease) -> Result<Option<(Lease, Instant)>, Error> {
        match self.claim(Some(lease)).await {
            // An earlier renewal may have worked although its reply was lost.
            Err(error) if error.is_conflict() || error.is_not_found() => match self.ours().await? {
                Some(lease) => self.claim(Some(&lease)).await.map(Some),
                None => Ok(None),
            },
            other => other.map(Some),
        }
    }

    async fn ours(&self) -> Result<Option<Lease>, Error> {
        Ok(self
            .client
            .get::<Lease>(&self.key)
            .await?
            .filter(|lease| lease.holder() == Some(&self.identity)))
    }

    /// Writes our name over exactly this version of the Lease, and opens the fence.
    async fn claim(&self, current: Option<&Lease>) -> Result<(Lease, Instant), Error> {
        let deadline = Instant::now() + self.duration * 2 / 3;
        let claim =
            Lease::claim(&self.key, current, &self.identity, self.duration, Timestamp::now());
        let reply = match current {
            Some(_) => self.client.patch(Lease::KIND, &self.key, &claim).await?,
            None => self.client.create(Lease::KIND, &self.key.namespace, &claim).await?,
        };
        let malformed = |cause: serde_json::Error| Error::Malformed {
            what: "the Lease".into(),
            cause: cause.to_string(),
        };
        let lease = serde_json::from_slice(&reply).map_err(malformed)?;
        self.cluster.fence().open_until(deadline);
        Ok((lease, deadline))
    }
}
