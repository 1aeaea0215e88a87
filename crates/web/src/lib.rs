//! The trace timeline and the live cluster view in the browser.
//!
//! The server only reads. It must not know how anything is decided.

mod assets;
mod cluster;
mod guard;
mod timeline;

use std::{net::SocketAddr, sync::Arc};

use anyhow::Context;
use axum::{Json, Router, middleware, response::Redirect, routing::get, serve::ListenerExt};
pub use cluster::{ClusterPages, Scheduler};
use futures::future::BoxFuture;
use guard::Guard;
use serde_json::json;
pub use timeline::TimelinePages;
use tokio::net::TcpListener;

/// What a server shows.
#[derive(Default)]
pub struct Pages {
    pub cluster: Option<ClusterPages>,
    /// Served at once, and answering when this has loaded.
    pub timeline: Option<BoxFuture<'static, anyhow::Result<TimelinePages>>>,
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

    /// Serves until dropped, or until the traces fail to load.
    pub async fn serve(self, pages: Pages) -> anyhow::Result<()> {
        let has = json!({"cluster": pages.cluster.is_some(), "timeline": pages.timeline.is_some()});
        let home = if pages.cluster.is_some() { "cluster.html" } else { "timeline.html" };
        let mut routes = Router::new()
            .route("/pages", get(async || Json(has)))
            .route("/{*file}", get(assets::serve));
        if let Some(cluster) = pages.cluster {
            routes = routes.merge(cluster.routes());
        }
        let home = get(async move || Redirect::temporary(home));
        let loaded = timeline::Awaited::default();
        routes = match pages.timeline {
            Some(_) => routes.merge(TimelinePages::routes(loaded.clone(), home)),
            None => routes.route("/", home),
        };
        let guarded = Router::new()
            .fallback_service(routes)
            .layer(middleware::from_fn_with_state(self.guard, guard::admit));
        let listener = self.listener.tap_io(|stream| drop(stream.set_nodelay(true)));
        let load = async {
            if let Some(loading) = pages.timeline {
                let _ = loaded.set(Arc::new(loading.await?));
            }
            anyhow::Ok(())
        };
        tokio::try_join!(load, async { Ok(axum::serve(listener, guarded).await?) }).map(drop)
    }
}
