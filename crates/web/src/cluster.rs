//! What the cluster pages ask the server for.

mod feed;

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{Query, State},
    http::StatusCode,
    response::{IntoResponse, Sse},
    routing::get,
};
use feed::Views;
use futures::future::BoxFuture;
use serde::Deserialize;
use serde_json::Value;
use sirdar_api::{
    core::{Key, Timestamp},
    rank_table::Placed,
};
use sirdar_cluster::Cluster;

/// The questions that only the scheduler's own rules can answer.
pub trait Scheduler: Send + Sync {
    /// Each queue with its share and its use.
    fn queues<'a>(&'a self, cluster: &'a Cluster) -> BoxFuture<'a, anyhow::Result<Value>>;
    /// Why the job of this name waits; null if the scheduler does not know it.
    fn why<'a>(&'a self, cluster: &'a Cluster, job: Key) -> BoxFuture<'a, anyhow::Result<Value>>;
}

/// The live, read-only view of a cluster, with the rights of whoever connected to it.
pub struct ClusterPages {
    views: Views,
    scheduler: Box<dyn Scheduler>,
}

type Shared = State<Arc<ClusterPages>>;
type Reply<T> = Result<Json<T>, (StatusCode, String)>;

impl ClusterPages {
    /// Lists what the pages show. A section that the user may not read says so, and the others work.
    pub async fn watch(cluster: Cluster, scheduler: impl Scheduler + 'static) -> Self {
        Self { views: Views::watch(cluster).await, scheduler: Box::new(scheduler) }
    }

    pub(crate) fn routes(self) -> Router {
        Router::new()
            .route("/cluster/events", get(events))
            .route("/cluster/queues", get(queues))
            .route("/cluster/why", get(why))
            .route("/cluster/ranks", get(ranks))
            .with_state(Arc::new(self))
    }
}

async fn events(State(pages): Shared) -> impl IntoResponse {
    Sse::new(feed::events(pages.views.clone()))
}

async fn queues(State(pages): Shared) -> Reply<Value> {
    pages.scheduler.queues(pages.views.cluster()).await.map(Json).map_err(unavailable)
}

async fn why(State(pages): Shared, Query(job): Query<Key>) -> Reply<Value> {
    pages.scheduler.why(pages.views.cluster(), job).await.map(Json).map_err(unavailable)
}

#[derive(Deserialize)]
struct JobId {
    uid: String,
}

async fn ranks(State(pages): Shared, Query(JobId { uid }): Query<JobId>) -> Reply<Vec<Placed>> {
    let jobs = pages.views.jobs().map_err(unavailable)?;
    let job = jobs.rows(Timestamp::now()).into_iter().find(|job| job.uid == uid);
    let job = job.ok_or((StatusCode::NOT_FOUND, "the job is gone".to_owned()))?;
    jobs.ranks(&job).map(Json).map_err(|why| (StatusCode::CONFLICT, why))
}

fn unavailable(cause: impl std::fmt::Display) -> (StatusCode, String) {
    (StatusCode::BAD_GATEWAY, format!("{cause:#}"))
}
