//! Stands between Sirdar and the API server, and makes that server a bad one.

use std::{
    collections::{BTreeMap, VecDeque},
    fs,
    future::IntoFuture,
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use axum::{
    Router,
    body::{Body, Bytes, to_bytes},
    extract::{Request, State},
    http::{Method, StatusCode, header},
    response::{IntoResponse, Response},
};
use futures::{StreamExt, stream};
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::json;
use tokio::{net::TcpListener, sync::Notify};

const LATENESS: Duration = Duration::from_millis(300);

/// What happens to one write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mishap {
    /// 409, as if somebody else had written first.
    Conflict,
    /// 429.
    Throttled,
    /// 504, and the write did not happen.
    LostRequest,
    /// 504, and the write did happen.
    LostReply,
    /// 504, and the write happens afterwards.
    Late,
}

impl Mishap {
    pub const ALL: [Self; 5] =
        [Self::Conflict, Self::Throttled, Self::LostRequest, Self::LostReply, Self::Late];
}

pub struct Proxy {
    upstream: kube::Client,
    mishaps: Mutex<VecDeque<Mishap>>,
    expiry: Arc<Notify>,
    /// All but watches.
    requests: AtomicU64,
    spoiled: Mutex<BTreeMap<Mishap, u64>>,
}

impl Proxy {
    /// Forwards with the credentials in `upstream`. Returns a kubeconfig for the proxy too.
    pub async fn start(upstream: &Path) -> (Arc<Self>, PathBuf) {
        let proxy = Arc::new(Self {
            upstream: client(upstream).await,
            mishaps: Mutex::default(),
            expiry: Arc::default(),
            requests: AtomicU64::new(0),
            spoiled: Mutex::default(),
        });
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let kubeconfig = json!({
            "current-context": "proxy",
            "contexts": [{"name": "proxy", "context": {"cluster": "proxy"}}],
            "clusters": [{"name": "proxy", "cluster": {"server": format!("http://{}", listener.local_addr().unwrap())}}],
        });
        let file = upstream.with_extension("proxy");
        fs::write(&file, kubeconfig.to_string()).unwrap();
        let routes = Router::new().fallback(forward).with_state(proxy.clone());
        tokio::spawn(axum::serve(listener, routes).into_future());
        (proxy, file)
    }

    /// Spoils one of the next writes.
    pub fn spoil(&self, mishap: Mishap) {
        self.mishaps.lock().unwrap().push_back(mishap);
    }

    /// Spoils no more.
    pub fn calm(&self) {
        self.mishaps.lock().unwrap().clear();
    }

    /// Ends every open watch with 410 Gone.
    pub fn expire_watches(&self) {
        self.expiry.notify_waiters();
    }

    pub fn requests(&self) -> u64 {
        self.requests.load(Ordering::Relaxed)
    }

    pub fn spoiled(&self) -> BTreeMap<Mishap, u64> {
        self.spoiled.lock().unwrap().clone()
    }

    /// A conflict means something else to a create or a delete, and a real server would not lie.
    fn mishap_for(&self, method: &Method) -> Option<Mishap> {
        let mut mishaps = self.mishaps.lock().unwrap();
        let suits = |mishap: &Mishap| {
            *mishap != Mishap::Conflict || [Method::PUT, Method::PATCH].contains(method)
        };
        let position = mishaps.iter().position(suits)?;
        *self.spoiled.lock().unwrap().entry(mishaps[position]).or_default() += 1;
        mishaps.remove(position)
    }
}

/// A client that shares no code with Sirdar's.
pub async fn client(kubeconfig: &Path) -> kube::Client {
    let file = Kubeconfig::read_from(kubeconfig).unwrap();
    let mut config =
        kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.unwrap();
    config.default_retry = false;
    config.try_into().unwrap()
}

async fn forward(State(proxy): State<Arc<Proxy>>, request: Request) -> Response {
    let (mut head, body) = request.into_parts();
    head.headers.remove(header::HOST);
    let is_watch = head.uri.query().is_some_and(|query| query.contains("watch=true"));
    proxy.requests.fetch_add((!is_watch).into(), Ordering::Relaxed);
    let mishap = (head.method != Method::GET).then(|| proxy.mishap_for(&head.method)).flatten();
    let Ok(body) = to_bytes(body, usize::MAX).await else {
        return refusal(StatusCode::BAD_REQUEST, "BadRequest");
    };
    let request = Request::from_parts(head, body.into());
    match mishap {
        Some(Mishap::Conflict) => return refusal(StatusCode::CONFLICT, "Conflict"),
        Some(Mishap::Throttled) => {
            return refusal(StatusCode::TOO_MANY_REQUESTS, "TooManyRequests");
        }
        Some(Mishap::LostRequest) => return refusal(StatusCode::GATEWAY_TIMEOUT, "Timeout"),
        Some(Mishap::Late) => {
            tokio::spawn(async move {
                tokio::time::sleep(LATENESS).await;
                drop(proxy.upstream.send(request).await);
            });
            return refusal(StatusCode::GATEWAY_TIMEOUT, "Timeout");
        }
        Some(Mishap::LostReply) | None => {}
    }
    let Ok(reply) = proxy.upstream.send(request).await else {
        return refusal(StatusCode::SERVICE_UNAVAILABLE, "ServiceUnavailable");
    };
    if mishap.is_some() {
        return refusal(StatusCode::GATEWAY_TIMEOUT, "Timeout");
    }
    reply
        .map(Body::new)
        .map(|body| if is_watch { until_expiry(body, proxy.expiry.clone()) } else { body })
}

fn until_expiry(events: Body, expiry: Arc<Notify>) -> Body {
    let gone = json!({"type": "ERROR", "object": status(StatusCode::GONE, "Expired")});
    let last = stream::iter([Ok(Bytes::from(format!("{gone}\n")))]);
    Body::from_stream(events.into_data_stream().take_until(expiry.notified_owned()).chain(last))
}

fn refusal(code: StatusCode, reason: &str) -> Response {
    (code, [(header::RETRY_AFTER, "1")], status(code, reason).to_string()).into_response()
}

fn status(code: StatusCode, reason: &str) -> serde_json::Value {
    json!({"kind": "Status", "status": "Failure", "code": code.as_u16(), "reason": reason, "message": "chaos"})
}
