//! Health and metrics over HTTP.

use std::{net::SocketAddr, sync::Arc};

use anyhow::Context;
use axum::{
    Router,
    extract::State,
    http::{StatusCode, header},
    response::IntoResponse,
    routing::get,
};
use futures::FutureExt;
use parking_lot::Mutex;
use prometheus_client::registry::Registry;
use sirdar_cluster::Part;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// The metrics, which exist once every part has listed its objects.
#[derive(Clone, Default)]
pub struct Status(Arc<Mutex<Option<Arc<Registry>>>>);

impl Status {
    pub fn publish(&self, metrics: Registry) {
        *self.0.lock() = Some(Arc::new(metrics));
    }

    fn ready(&self) -> Result<Arc<Registry>, (StatusCode, &'static str)> {
        self.0
            .lock()
            .clone()
            .ok_or((StatusCode::SERVICE_UNAVAILABLE, "still listing the cluster\n"))
    }
}

pub async fn serve(address: SocketAddr, status: Status) -> anyhow::Result<Part> {
    let listener = tokio::net::TcpListener::bind(address).await;
    let listener = listener
        .with_context(|| format!("cannot listen on {address} (choose another with --http)"))?;
    tracing::info!("health and metrics on http://{}", listener.local_addr()?);
    let alive = get(async || "ok\n");
    let routes = Router::new()
        .route("/", alive.clone())
        .route("/healthz", alive)
        .route("/readyz", get(async |State(status): State<Status>| status.ready().map(|_| "ok\n")))
        .route("/metrics", get(metrics))
        .with_state(status);
    Ok(async { Ok(axum::serve(listener, routes).await?) }.boxed())
}

async fn metrics(
    State(status): State<Status>,
) -> Result<impl IntoResponse, (StatusCode, &'static str)> {
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &*status.ready()?)
        .map_err(|_| (StatusCode::INTERNAL_SERVER_ERROR, "a metric cannot be encoded\n"))?;
    Ok(([(header::CONTENT_TYPE, OPEN_METRICS)], text))
}
