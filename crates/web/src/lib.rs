//! The trace timeline and the live cluster view in the browser.
//!
//! The server only reads. It must not know how anything is decided.

mod assets;
mod cluster;
mod guard;

use std::{net::SocketAddr, sync::Arc};

use anyhow::Context;
use axum::{Json, Router, middleware, response::Redirect, routing::get};
pub use cluster::{ClusterPages, Scheduler};
use guard::Guard;
use serde_json::json;
use tokio::net::TcpListener;

/// What a server shows.
#[derive(Default)]
pub struct Pages {
    pub cluster: Option<ClusterPages>,
}

/// A listening socket, and the secret without which it answers nothing.
pub struct Server {
    listener: TcpListener,
    guard: Arc<Guard>,
}

impl Server {
    /// Listens on loopback. Port 0 picks one.
    pub async fn bind(port: u16) -> anyhow::Result<Self> {
        let address = SocketAddr::from(([127, 0, 0, 1], port));
        let listener = TcpListener::bind(address).await;
        let listener = listener
            .with_context(|| format!("cannot listen on {address} (choose another with --port)"))?;
        Ok(Self { guard: Arc::new(Guard::new(listener.local_addr()?)), listener })
    }

    /// The address to open, secret included.
    pub fn url(&self) -> String {
        self.guard.url()
    }

    /// Serves until dropped.
    pub async fn serve(self, pages: Pages) -> anyhow::Result<()> {
        let has = json!({"cluster": pages.cluster.is_some(), "timeline": false});
        let home = if pages.cluster.is_some() { "cluster.html" } else { "timeline.html" };
        let mut routes = Router::new()
            .route("/", get(async move || Redirect::temporary(home)))
            .route("/pages", get(async || Json(has)))
            .route("/{*file}", get(assets::serve));
        if let Some(cluster) = pages.cluster {
            routes = routes.merge(cluster.routes());
        }
        let guarded = Router::new()
            .fallback_service(routes)
            .layer(middleware::from_fn_with_state(self.guard, guard::admit));
        Ok(axum::serve(self.listener, guarded).await?)
    }
}
