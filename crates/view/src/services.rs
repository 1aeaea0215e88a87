//! Inference services.

use serde::Serialize;
use sirdar_api::{
    core::{Meta, Timestamp},
    serving::{InferService, InferServiceSet, Phase, RolloutState, Status, names::label},
};
use sirdar_cluster::{Cluster, Result, Scope, Store};

use crate::{Listener, natural, notify};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ServiceRow {
    pub namespace: String,
    pub name: String,
    /// The InferServiceSet that it is one copy of.
    pub set: Option<String>,
    pub created: Option<Timestamp>,
    pub phase: Phase,
    pub message: String,
    pub rollout: Option<RolloutState>,
    pub restarts: u32,
    /// In the order in which they start.
    pub roles: Vec<RoleRow>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct RoleRow {
    pub name: String,
    pub priority: Option<i32>,
    pub phase: Phase,
    pub message: String,
    pub waiting_for: Option<String>,
    /// This and the next two count instances.
    pub wanted: u32,
    pub ready: u32,
    pub updated: u32,
    pub restarts: u32,
    pub last_failure: Option<String>,
    /// What holds back its first few instances that are not ready.
    pub unready: Vec<String>,
}

pub struct Services {
    sets: Store<InferServiceSet>,
    services: Store<InferService>,
}

impl Services {
    pub async fn watch(cluster: &Cluster, scope: Scope) -> Result<Self> {
        let (sets, services) =
            tokio::try_join!(cluster.watch_in(scope.clone()), cluster.watch_in(scope))?;
        Ok(Self { sets, services })
    }

    pub fn on_change(&self, listener: Listener) {
        notify(&self.sets, &listener);
        notify(&self.services, &listener);
    }

    /// By namespace and name. A set that is refused, or has no service, stands for itself.
    pub fn rows(&self) -> Vec<ServiceRow> {
        let mut sets = self.sets.list();
        sets.retain(|set| {
            set.status.phase == Phase::Invalid
                || self.services.owned_by(&set.metadata.uid).is_empty()
        });
        let mut rows: Vec<_> =
            sets.iter().map(|set| ServiceRow::new(&set.metadata, &set.status)).collect();
        rows.extend(
            self.services
                .list()
                .iter()
                .map(|service| ServiceRow::new(&service.metadata, &service.status)),
        );
        rows.sort_by(|a, b| {
            (&a.namespace, natural(&a.name)).cmp(&(&b.namespace, natural(&b.name)))
        });
        rows
    }
}

impl ServiceRow {
    fn new(meta: &Meta, status: &Status) -> Self {
        let roles = status.roles.iter().map(|role| RoleRow {
            name: role.name.clone(),
            priority: role.priority,
            phase: role.phase,
            message: role.message.clone(),
            waiting_for: role.detail.waiting_for.clone(),
            wanted: role.replicas,
            ready: role.ready_replicas,
            updated: role.updated_replicas,
            restarts: role.detail.restarts,
            last_failure: role
                .detail
                .last_failure
                .as_ref()
                .map(|failure| format!("{failure}, at {}", failure.at)),
            unready: role
                .detail
                .instances
                .iter()
                .map(|it| format!("{} ({}): {}", it.name, it.state, it.message))
                .collect(),
        });
        Self {
            namespace: meta.namespace.clone(),
            name: meta.name.clone(),
            set: meta.labels.get(label::SET).map(str::to_owned),
            created: meta.creation_timestamp,
            phase: status.phase,
            message: status.message.clone(),
            rollout: status.detail.rollout,
            restarts: status.detail.restarts,
            roles: roles.collect(),
        }
    }
}
