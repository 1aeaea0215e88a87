//! The writes that Sirdar makes. Each returns the server's JSON reply.

use std::hash::{DefaultHasher, Hash, Hasher};

use bytes::Bytes;
use futures::{FutureExt, StreamExt, TryStreamExt, future::BoxFuture, stream};
use http::Method;
use serde::Serialize;
use serde_json::{Value, json};
use sirdar_api::core::{Key, Kind, Meta, Timestamp, wire_time};

use crate::{
    Client, Error, Result,
    client::{JSON, path},
};

const MERGE_PATCH: &str = "application/merge-patch+json";
const STRATEGIC_PATCH: &str = "application/strategic-merge-patch+json";

/// A quarter of what a client may have in flight, and enough to keep the API server busy.
const WRITES_FOR_ONE_JOB: usize = 16;

/// Makes the writes of one job a few at a time, so that those of others need not queue behind them all.
///
/// It stops at the first failure.
pub fn write_all<'a, T: Send + 'a, F: Future<Output = Result<T>> + Send + 'a>(
    writes: impl Iterator<Item = F>,
) -> BoxFuture<'a, Result<()>> {
    let writes = stream::iter(Vec::from_iter(writes)).buffer_unordered(WRITES_FOR_ONE_JOB);
    writes.map_ok(drop).try_collect().boxed()
}

/// How to delete an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deletion {
    /// With the object's own grace period. Its children go afterwards.
    Graceful,
    /// With no grace period: a pod leaves the API at once, whatever its containers do.
    Now,
}

/// The type of an Event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Severity {
    Normal,
    Warning,
}

impl Client {
    /// `namespace` is ignored for a kind that has none.
    pub async fn create(
        &self,
        kind: Kind,
        namespace: &str,
        object: &(impl Serialize + Sync),
    ) -> Result<Bytes> {
        self.request(Method::POST, path(kind, &Key::new(namespace, "")), JSON, encode(object)?)
            .await
    }

    /// As [`Self::create`], but an unknown field is refused, not dropped. For objects made from a user's template.
    pub async fn create_strictly(
        &self,
        kind: Kind,
        namespace: &str,
        object: &(impl Serialize + Sync),
    ) -> Result<Bytes> {
        let path = path(kind, &Key::new(namespace, "")) + "?fieldValidation=Strict";
        self.request(Method::POST, path, JSON, encode(object)?).await
    }

    /// Runs a strict creation through validation and admission, and stores nothing.
    pub async fn dry_run(&self, kind: Kind, namespace: &str, object: &Value) -> Result<()> {
        let path = path(kind, &Key::new(namespace, "")) + "?dryRun=All&fieldValidation=Strict";
        self.request(Method::POST, path, JSON, encode(object)?).await.map(drop)
    }

    /// Fails with a conflict if `object` carries a resource version that is no longer the latest.
    pub async fn replace(
        &self,
        kind: Kind,
        key: &Key,
        object: &(impl Serialize + Sync),
    ) -> Result<Bytes> {
        self.request(Method::PUT, path(kind, key), JSON, encode(object)?).await
    }

    /// A JSON merge patch: `null` removes a member, and a list is replaced whole.
    ///
    /// `metadata.resourceVersion` or `metadata.uid` in the patch makes it conditional.
    pub async fn patch(
        &self,
        kind: Kind,
        key: &Key,
        patch: &(impl Serialize + Sync),
    ) -> Result<Bytes> {
        self.request(Method::PATCH, path(kind, key), MERGE_PATCH, encode(patch)?).await
    }

    /// As [`Self::patch`], on the status subresource. The patch is `{"status": ...}`.
    ///
    /// The status of a custom resource ignores `metadata.uid`: only the resource version makes that conditional.
    pub async fn patch_status(
        &self,
        kind: Kind,
        key: &Key,
        patch: &(impl Serialize + Sync),
    ) -> Result<Bytes> {
        self.request(Method::PATCH, path(kind, key) + "/status", MERGE_PATCH, encode(patch)?).await
    }

    /// As [`Self::patch_status`], but conditions merge by type. For built-in kinds only.
    pub async fn merge_status(
        &self,
        kind: Kind,
        key: &Key,
        patch: &(impl Serialize + Sync),
    ) -> Result<Bytes> {
        self.request(Method::PATCH, path(kind, key) + "/status", STRATEGIC_PATCH, encode(patch)?)
            .await
    }

    /// Deletes this very object, never a later one of its name. Succeeds if it is gone already.
    pub async fn delete(&self, kind: Kind, object: &Meta, how: Deletion) -> Result<()> {
        let mut options = delete_options(object);
        options["propagationPolicy"] = json!("Background");
        if how == Deletion::Now {
            options["gracePeriodSeconds"] = json!(0);
        }
        let reply =
            self.request(Method::DELETE, path(kind, &object.key()), JSON, encode(&options)?).await;
        self.unless_gone(kind, object, reply).await
    }

    /// Binds this very pod to a node. The API server copies the annotations to the pod in the same write.
    pub async fn bind(
        &self,
        pod: &Meta,
        node: &str,
        annotations: &(impl Serialize + Sync),
    ) -> Result<()> {
        let binding = json!({
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"name": pod.name, "uid": pod.uid, "annotations": annotations},
            "target": {"kind": Kind::NODE.kind, "name": node},
        });
        self.request(
            Method::POST,
            path(Kind::POD, &pod.key()) + "/binding",
            JSON,
            encode(&binding)?,
        )
        .await
        .map(drop)
    }

    /// Evicts this very pod. A disruption budget refuses with code 429. Succeeds if the pod is gone already.
    pub async fn evict(&self, pod: &Meta) -> Result<()> {
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name},
            "deleteOptions": delete_options(pod),
        });
        let path = path(Kind::POD, &pod.key()) + "/eviction";
        let reply = self.request(Method::POST, path, JSON, encode(&eviction)?).await;
        self.unless_gone(Kind::POD, pod, reply).await
    }

    /// A conflict says that the name is another object's by now, or that the server lost races of its own, as over a
    /// disruption budget. Only the object can tell which.
    async fn unless_gone(&self, kind: Kind, object: &Meta, reply: Result<Bytes>) -> Result<()> {
        match reply {
            Err(error) if error.is_conflict() => {
                let now = self.get_as::<Value>(kind, &object.key()).await?;
                let is_it =
                    |now: Value| object.uid.is_empty() || now["metadata"]["uid"] == *object.uid;
                if now.is_some_and(is_it) { Err(error) } else { Ok(()) }
            }
            Err(error) if !error.is_not_found() => Err(error),
            _ => Ok(()),
        }
    }

    /// Records an Event about an object. A failure is only logged.
    ///
    /// The Event is named after its content, so saying the same thing again, even after a restart, adds nothing.
    pub async fn event(
        &self,
        kind: Kind,
        about: &Meta,
        severity: Severity,
        reason: &str,
        message: &str,
    ) {
        let mut content = DefaultHasher::new();
        (&about.uid, reason, message).hash(&mut content);
        let stem = about.name[..about.name.floor_char_boundary(200)].trim_end_matches(['-', '.']);
        let now = wire_time(Timestamp::now());
        let event = json!({
            "metadata": {"name": format!("{stem}.{:016x}", content.finish())},
            "involvedObject": {
                "apiVersion": kind.api_version(),
                "kind": kind.kind,
                "namespace": about.namespace,
                "name": about.name,
                "uid": about.uid,
            },
            "type": severity,
            "reason": reason,
            "message": message[..message.floor_char_boundary(1024)],
            "source": {"component": "sirdar"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        });
        let namespace = if kind.namespaced { &about.namespace } else { "default" };
        match self.create(Kind::EVENT, namespace, &event).await {
            Err(Error::NotLeader) | Ok(_) => {}
            Err(error) if error.is_conflict() => {}
            Err(error) => {
                tracing::warn!(reason, "no Event for {} {}: {error}", kind.kind, about.key())
            }
        }
    }
}

fn delete_options(object: &Meta) -> Value {
    if object.uid.is_empty() { json!({}) } else { json!({"preconditions": {"uid": object.uid}}) }
}

fn encode(body: &impl Serialize) -> Result<Bytes> {
    let malformed = |cause: serde_json::Error| Error::Malformed {
        what: "a request".to_owned(),
        cause: cause.to_string(),
    };
    serde_json::to_vec(body).map(Bytes::from).map_err(malformed)
}
