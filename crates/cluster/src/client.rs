//! Requests to the API server: reading from it, and sending within its limits.

use std::{num::NonZeroU32, path::Path, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use http::{Method, Request, Response, StatusCode, header};
use http_body_util::BodyExt;
use kube::client::Body;
use serde::{Deserialize, de::DeserializeOwned};
use sirdar_api::core::{Key, Kind, Object};
use tokio::{sync::Semaphore, time::Instant};

use crate::{Error, Fence, Result, Scope, error::root_cause, list, pace::Pace, transport};

/// Far below the level at which priority and fairness starts to refuse a service account.
const WRITES_IN_FLIGHT: usize = 64;
const TIMEOUT: Duration = Duration::from_secs(30);
const TRIES_WHEN_THROTTLED: u32 = 8;
pub(crate) const JSON: &str = "application/json";

/// The content types of a request and of its reply.
#[derive(Clone, Copy)]
pub(crate) struct Media {
    pub sent: &'static str,
    pub accepted: &'static str,
}

impl Media {
    fn of(sent: &'static str) -> Self {
        Self { sent, accepted: "*/*" }
    }
}

/// A connection to the API server. Clones share it.
#[derive(Clone)]
pub struct Client {
    kube: kube::Client,
    server: Arc<str>,
    fence: Fence,
    write_slots: Arc<Semaphore>,
    pace: Option<Arc<Pace>>,
    pub(crate) outage: tokio::sync::watch::Sender<Option<String>>,
}

impl Client {
    /// Reads `kubeconfig`, or else finds the cluster as kubectl does. Nothing is sent yet.
    pub async fn configure(kubeconfig: Option<&Path>) -> Result<Self> {
        let (kube, server) = transport::open(kubeconfig).await?;
        Ok(Self {
            server: server.into(),
            kube,
            fence: Fence::default(),
            write_slots: Arc::new(Semaphore::new(WRITES_IN_FLIGHT)),
            pace: None,
            outage: Default::default(),
        })
    }

    /// The fence that all writes of this client and its clones must pass.
    pub fn fence(&self) -> &Fence {
        &self.fence
    }

    /// A client on the same connection whose writes wait for no others and pass no fence.
    pub fn unfenced(&self) -> Self {
        Self {
            fence: Fence::default(),
            write_slots: Arc::new(Semaphore::new(WRITES_IN_FLIGHT)),
            pace: None,
            ..self.clone()
        }
    }

    /// A client on the same connection that, with its clones, makes at most this many writes a second.
    pub fn paced(&self, per_second: Option<NonZeroU32>) -> Self {
        Self { pace: per_second.map(|rate| Arc::new(Pace::new(rate))), ..self.clone() }
    }

    /// While a watch cannot reach the server, and so its store grows stale: the reason.
    pub fn outage(&self) -> tokio::sync::watch::Receiver<Option<String>> {
        self.outage.subscribe()
    }

    pub fn server(&self) -> &str {
        &self.server
    }

    /// The namespace of the kubeconfig's context, or of the pod that this runs in.
    pub fn default_namespace(&self) -> &str {
        self.kube.default_namespace()
    }

    /// The server's version, such as `v1.34.3`.
    pub async fn version(&self) -> Result<String> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Version {
            git_version: String,
        }
        let reply = self.request(Method::GET, "/version".to_owned(), JSON, Bytes::new()).await?;
        Ok(parse::<Version>(&reply, &"the server's version")?.git_version)
    }

    /// Reads one object from the server, past any cache.
    pub async fn get<T: Object>(&self, key: &Key) -> Result<Option<T>> {
        self.get_as(T::KIND, key).await
    }

    /// As [`Self::get`], into any type, such as `serde_json::Value`.
    pub async fn get_as<T: DeserializeOwned>(&self, kind: Kind, key: &Key) -> Result<Option<T>> {
        match self.request(Method::GET, path(kind, key), JSON, Bytes::new()).await {
            Ok(reply) => parse(&reply, &format_args!("{} {key}", kind.kind)).map(Some),
            Err(error) if error.is_not_found() => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Lists objects from the server, past any cache. A malformed one is logged and left out.
    pub async fn list<T: Object>(&self, scope: &Scope) -> Result<Vec<T>> {
        self.list_as(T::KIND, scope).await
    }

    /// As [`Self::list`], into any type, such as `serde_json::Value`.
    pub async fn list_as<T: DeserializeOwned + Send>(
        &self,
        kind: Kind,
        scope: &Scope,
    ) -> Result<Vec<T>> {
        list::retried(|| async {
            let mut objects = Vec::new();
            let mut keep = |json: &[u8]| match parse(json, &format_args!("this {}", kind.kind)) {
                Ok(object) => objects.push(object),
                Err(error) => drop(list::log_malformed(kind, json, &error)),
            };
            list::list(self, kind, scope, None, &mut keep).await?;
            Ok(objects)
        })
        .await
    }

    /// Sends any request and returns the body of a successful reply.
    ///
    /// Writes are bounded in number and pass the fence. A request that the server throttles is sent again when it says.
    pub fn request(
        &self,
        method: Method,
        path: String,
        content_type: &'static str,
        body: Bytes,
    ) -> BoxFuture<'_, Result<Bytes>> {
        self.request_as(method, path, Media::of(content_type), body)
    }

    pub(crate) fn request_as(
        &self,
        method: Method,
        path: String,
        media: Media,
        body: Bytes,
    ) -> BoxFuture<'_, Result<Bytes>> {
        async move {
            let is_write = method != Method::GET;
            let _slot = if is_write { self.write_slots.acquire().await.ok() } else { None };
            let wait = self.pace.as_ref().filter(|_| is_write).map(|it| it.book(Instant::now()));
            if let Some(wait) = wait.filter(|wait| !wait.is_zero()) {
                tokio::time::sleep(wait).await;
            }
            let mut tries = 0;
            loop {
                if is_write && !self.fence.is_open() {
                    return Err(Error::NotLeader);
                }
                let exchange = async {
                    let (head, body) = self.send(&method, &path, media, &body).await?.into_parts();
                    Ok((head, self.collect(body).await?))
                };
                let (head, reply) = self.in_time(exchange).await?;
                if head.status.is_success() {
                    return Ok(reply);
                }
                tries += 1;
                // A disruption budget refuses an eviction with the same status, and that is an answer, not a delay.
                let throttled = head.status == 429 && !path.ends_with("/eviction");
                if !throttled || tries == TRIES_WHEN_THROTTLED {
                    return Err(refusal(format!("{method} {path}"), Some(head.status), &reply));
                }
                let asked = head
                    .headers
                    .get(header::RETRY_AFTER)
                    .and_then(|value| value.to_str().ok()?.parse().ok());
                tokio::time::sleep(Duration::from_secs(asked.unwrap_or(1).min(10))).await;
            }
        }
        .boxed()
    }

    /// The body of a successful reply that goes on, such as a watch.
    pub(crate) async fn stream(&self, path: &str) -> Result<Body> {
        self.in_time(async {
            let (head, body) =
                self.send(&Method::GET, path, Media::of(JSON), &Bytes::new()).await?.into_parts();
            if head.status.is_success() {
                return Ok(body);
            }
            Err(refusal(format!("GET {path}"), Some(head.status), &self.collect(body).await?))
        })
        .await
    }

    async fn in_time<T>(&self, exchange: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::time::timeout(TIMEOUT, exchange).await.map_err(|late| self.unreachable(&late))?
    }

    async fn collect(&self, body: Body) -> Result<Bytes> {
        Ok(body.collect().await.map_err(|cause| self.unreachable(&cause))?.to_bytes())
    }

    async fn send(
        &self,
        method: &Method,
        path: &str,
        media: Media,
        body: &Bytes,
    ) -> Result<Response<Body>> {
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(header::CONTENT_TYPE, media.sent)
            .header(header::ACCEPT, media.accepted)
            .header(header::USER_AGENT, "sirdar")
            .body(Body::from(body.clone()))
            .map_err(|cause| Error::Malformed {
                what: format!("the path {path}"),
                cause: cause.to_string(),
            })?;
        self.kube.send(request).await.map_err(|cause| self.unreachable(&cause))
    }

    pub(crate) fn unreachable(&self, cause: &(dyn std::error::Error + 'static)) -> Error {
        Error::Unreachable { server: self.server.to_string(), cause: root_cause(cause) }
    }
}

/// Reads the server's reasons. An error inside a watch has no HTTP status of its own.
pub(crate) fn refusal(action: String, status: Option<StatusCode>, reply: &[u8]) -> Error {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Status {
        code: u16,
        reason: String,
        message: String,
    }
    let Status { code, reason, mut message } = serde_json::from_slice(reply).unwrap_or_default();
    if message.is_empty() {
        let status = status.map(|status| format!("{status}: ")).unwrap_or_default();
        message = status + String::from_utf8_lossy(reply).trim();
    }
    let code = match status.map_or(code, |status| status.as_u16()) {
        // A patch that names an earlier object's UID is taken for a try at changing it.
        422 if message.contains("metadata.uid: Invalid value") => 409,
        code => code,
    };
    Error::Refused { action, code, reason, message }
}

/// The path of an object, or of its collection if the key has no name. Names stay one segment each.
pub(crate) fn path(kind: Kind, key: &Key) -> String {
    let mut path =
        format!("/{}/{}", if kind.group.is_empty() { "api" } else { "apis" }, kind.api_version());
    let namespace =
        (kind.namespaced && !key.namespace.is_empty()).then_some(["namespaces", &key.namespace]);
    for segment in namespace
        .into_iter()
        .flatten()
        .chain([kind.plural, &key.name])
        .filter(|text| !text.is_empty())
    {
        path.push('/');
        path.push_str(&escaped(segment));
    }
    path
}

/// Text as one segment of a path, or one value of a query.
pub(crate) fn escaped(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for byte in text.bytes() {
        match byte {
            b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'-' | b'.' | b':' => {
                escaped.push(byte.into())
            }
            _ => escaped.push_str(&format!("%{byte:02X}")),
        }
    }
    escaped
}

/// Parses a reply; the error names the field at fault.
pub(crate) fn parse<'a, T: Deserialize<'a>>(
    json: &'a [u8],
    what: &dyn std::fmt::Display,
) -> Result<T> {
    serde_json::from_slice(json).map_err(|cause| {
        // Tracking the path slows parsing, so it is done only to explain a failure.
        let located = serde_path_to_error::deserialize::<_, T>(
            &mut serde_json::Deserializer::from_slice(json),
        )
        .err();
        Error::Malformed {
            what: what.to_string(),
            cause: located.map_or(cause.to_string(), |cause| cause.to_string()),
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_leave_its_segment() {
        assert_eq!(
            path(Kind::POD, &Key::new("a", "../b?c")),
            "/api/v1/namespaces/a/pods/..%2Fb%3Fc"
        );
        assert_eq!(
            path(Kind::DEPLOYMENT, &Key::new("a", "")),
            "/apis/apps/v1/namespaces/a/deployments"
        );
        assert_eq!(path(Kind::NODE, &Key::new("ignored", "n0")), "/api/v1/nodes/n0");
    }
}
