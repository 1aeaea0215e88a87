//! Writes statuses and their Events, apart from the work and with less of the API server's time.
//!
//! No decision waits for a status, so under load they fall behind, and only the latest of each object is written.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::FutureExt;
use parking_lot::Mutex;
use prometheus_client::{
    metrics::{counter::Counter, family::Family},
    registry::Registry,
};
use serde_json::json;
use sirdar_api::{
    core::{Key, Kind},
    serving::INSTANCE_SET,
};
use sirdar_cluster::{Outcome, WorkQueue};

use super::world::World;
use crate::{
    report::{self, Report},
    write::overwrite,
};

const WRITERS: usize = 4;
/// How long each status gives way while there is a backlog of work.
const DEFERRAL: Duration = Duration::from_millis(250);

pub struct Reporter {
    world: Arc<World>,
    queue: WorkQueue<(Kind, Key)>,
    latest: Mutex<HashMap<(Kind, Key), Arc<Report>>>,
    rebuilds: Family<[(&'static str, String); 1], Counter>,
}

impl Reporter {
    pub fn new(world: Arc<World>, metrics: &mut Registry) -> Self {
        let rebuilds = Family::default();
        metrics.register(
            "sirdar_serving_rebuilds",
            "Instances of inference services rebuilt after a fault",
            rebuilds.clone(),
        );
        Self { world, queue: WorkQueue::new(), latest: Mutex::default(), rebuilds }
    }

    pub fn send(&self, namespace: &str, reports: impl IntoIterator<Item = Report>) {
        let mut latest = self.latest.lock();
        for report in reports {
            let id = (report.kind, Key::new(namespace, &report.name));
            let is_news = self.world.with_status(id.0, &id.1, |_, stored| *stored != report.status);
            // One that is waiting or on its way must be overruled, even by no news.
            if is_news == Some(true) || latest.contains_key(&id) {
                latest.insert(id.clone(), Arc::new(report));
                self.queue.add(id);
            }
        }
    }

    pub async fn run(&self, is_busy: &(dyn Fn() -> bool + Sync)) -> anyhow::Result<()> {
        let write = |id| async move {
            if is_busy() {
                tokio::time::sleep(DEFERRAL).await;
            }
            self.write(id).await
        };
        self.queue.clone().run(WRITERS, |id| write(id).boxed()).await
    }

    async fn write(&self, id: (Kind, Key)) -> Outcome {
        let Some(report) = self.latest.lock().get(&id).cloned() else { return Ok(None) };
        let (kind, key, new) = (id.0, &id.1, &report.status);
        let stored =
            self.world.with_status(kind, key, |meta, status| (meta.clone(), status.clone()));
        if let Some((meta, old)) = stored.filter(|(meta, old)| meta.uid == report.uid && old != new)
        {
            // Events go first: saying one twice adds nothing, and a crash in between loses none.
            for (severity, reason, message) in report::events(&old, new) {
                self.world.cluster.event(kind, &meta, severity, reason, &message).await;
            }
            let patch = json!({
                "metadata": {"resourceVersion": meta.resource_version},
                "status": overwrite(&json!(old), json!(new)),
            });
            self.world.shelf(kind)?.patch_status(key, &patch).await?;
            if kind == INSTANCE_SET && new.detail.restarts > old.detail.restarts {
                let rebuilds = self.rebuilds.get_or_create(&[("namespace", key.namespace.clone())]);
                rebuilds.inc_by((new.detail.restarts - old.detail.restarts).into());
            }
        }
        let mut latest = self.latest.lock();
        if latest.get(&id).is_some_and(|waiting| Arc::ptr_eq(waiting, &report)) {
            latest.remove(&id);
        }
        Ok(None)
    }
}
