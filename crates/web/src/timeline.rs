//! What the trace pages ask the server for.
//!
//! Times go to and from the pages as nanoseconds since an origin, on the base rank's clock, so that JavaScript keeps
//! them exact.

mod alignments;
mod details;
mod insight;
mod overview;
mod picture;

use std::sync::Arc;

use alignments::{Alignments, Frame};
use axum::{
    Json, Router,
    extract::{Query, Request, State, WebSocketUpgrade, ws::rejection::WebSocketUpgradeRejection},
    handler::Handler,
    http::StatusCode,
    response::{IntoResponse, Response},
    routing::{MethodRouter, get, post},
};
use serde::de::DeserializeOwned;
use sirdar_trace::{
    Report,
    viewport::{Recording, Viewport},
};
use tokio::sync::SetOnce;

/// The pages of one recording.
pub struct TimelinePages {
    recording: Recording,
    report: Report,
    /// What was passed over while loading.
    warnings: Vec<String>,
    alignments: Alignments,
}

/// Requests wait for this, so that a browser can start while the traces are read.
pub(crate) type Awaited = Arc<SetOnce<Arc<TimelinePages>>>;

/// What is wrong with a request.
struct Refusal(String);

type Reply<T> = Result<T, Refusal>;

impl TimelinePages {
    pub fn new(recording: Recording, warnings: Vec<String>) -> Self {
        Self {
            report: recording.analysis.report(),
            alignments: Alignments::new(&recording),
            recording,
            warnings,
        }
    }

    /// The root is the WebSocket too, so that scripts need only the address that was printed.
    pub(crate) fn routes(pages: Awaited, home: MethodRouter) -> Router {
        let root = async move |State(pages): State<Awaited>,
                               upgrade: Result<WebSocketUpgrade, WebSocketUpgradeRejection>,
                               request: Request| match upgrade {
            Ok(upgrade) => insight::accept(upgrade, pages.wait().await.clone()),
            Err(_) => Handler::call(home, request, ()).await,
        };
        Router::new()
            .route("/", get(root))
            .route("/timeline/overview", query(overview::overview))
            .route("/timeline/step", query(overview::step))
            .route("/timeline/lanes", query(picture::lanes))
            .route("/timeline/picture", body(picture::picture))
            .route("/timeline/slice", query(details::slice))
            .route("/timeline/arguments", query(details::arguments))
            .route("/timeline/search", query(details::search))
            .route("/timeline/totals", body(details::totals))
            .route("/timeline/alignment", query(alignments::describe))
            .route(
                "/timeline/alignment-file",
                query(alignments::save).merge(body(alignments::load)),
            )
            .with_state(pages)
    }

    fn rank(&self, rank: u32) -> Reply<Viewport<'_>> {
        self.recording.rank(rank).ok_or_else(|| Refusal(format!("rank {rank} is not loaded")))
    }

    fn frame(&self, alignment: u32) -> Reply<Frame> {
        self.alignments.frame(alignment)
    }
}

type Answer<Q, R> = fn(&TimelinePages, Q) -> Reply<R>;

fn query<Q: DeserializeOwned + Send + 'static, R: IntoResponse + 'static>(
    answer: Answer<Q, R>,
) -> MethodRouter<Awaited> {
    get(async move |State(pages), Query(question)| off_thread(pages, answer, question).await)
}

fn body<Q: DeserializeOwned + Send + 'static, R: IntoResponse + 'static>(
    answer: Answer<Q, R>,
) -> MethodRouter<Awaited> {
    post(async move |State(pages), Json(question)| off_thread(pages, answer, question).await)
}

/// An answer may build an index or inflate a file, which must not hold up the others.
async fn off_thread<Q: Send + 'static, R: IntoResponse + 'static>(
    pages: Awaited,
    answer: Answer<Q, R>,
    question: Q,
) -> Response {
    let pages = pages.wait().await.clone();
    let work = tokio::task::spawn_blocking(move || answer(&pages, question).into_response());
    work.await.unwrap_or_else(|failure| {
        (StatusCode::INTERNAL_SERVER_ERROR, failure.to_string()).into_response()
    })
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (StatusCode::BAD_REQUEST, self.0).into_response()
    }
}
