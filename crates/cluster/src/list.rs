//! Lists, whose objects are passed on unparsed, so that a malformed one cannot fail the rest.

use std::time::Duration;

use bytes::Bytes;
use http::Method;
use serde::Deserialize;
use serde_json::value::RawValue;
use sirdar_api::core::{Key, Kind, Meta, Revision};

use crate::{
    Client, Error, Result, Scope,
    client::{JSON, escaped, parse},
};

const PAGE: u32 = 500;
const TRIES: u32 = 5;
const FIRST_RETRY: Duration = Duration::from_millis(150);

/// Passes the JSON of each object to `each`, and returns the version that the list is of.
///
/// The list is the latest, or else from the API server's cache and not older than `floor`.
pub(crate) async fn list(
    client: &Client,
    kind: Kind,
    scope: &Scope,
    floor: Option<Revision>,
    each: &mut (dyn FnMut(&[u8]) + Send),
) -> Result<Revision> {
    #[derive(Deserialize)]
    struct Page<'a> {
        metadata: Position,
        #[serde(borrow)]
        items: Option<Vec<&'a RawValue>>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Position {
        resource_version: Revision,
        #[serde(default)]
        r#continue: String,
    }

    let mut query = match floor {
        // With a limit, the server would go to etcd after all.
        Some(floor) => format!("resourceVersion={}&resourceVersionMatch=NotOlderThan", floor.0),
        None => format!("limit={PAGE}"),
    };
    loop {
        let reply = client.request(Method::GET, scope.path(kind, &query), JSON, Bytes::new()).await;
        let reply = reply.map_err(|error| reading(kind, error))?;
        let Page { metadata, items } = parse(&reply, &format_args!("the list of {kind}"))?;
        for item in items.into_iter().flatten() {
            each(item.get().as_bytes());
            tokio::task::consume_budget().await;
        }
        if metadata.r#continue.is_empty() {
            return Ok(metadata.resource_version);
        }
        query = format!("limit={PAGE}&continue={}", escaped(&metadata.r#continue));
    }
}

/// Repeats a list a few times while it fails for a passing reason, such as its later pages having expired.
pub(crate) async fn retried<T, F: Future<Output = Result<T>>>(list: impl Fn() -> F) -> Result<T> {
    for tries in 0..TRIES - 1 {
        match list().await {
            Err(error) if error.is_transient() || error.code() == Some(410) => {
                tokio::time::sleep(FIRST_RETRY * 3u32.pow(tries)).await
            }
            outcome => return outcome,
        }
    }
    list().await
}

/// The error of a list or watch, in the user's terms.
pub(crate) fn reading(kind: Kind, error: Error) -> Error {
    match error {
        Error::Refused { code: 404, .. } => Error::NotServed(kind),
        Error::Refused { code, reason, message, .. } => {
            Error::Refused { action: format!("read {kind}"), code, reason, message }
        }
        other => other,
    }
}

/// Reads only which object this is, and which version of it. That works on a malformed one too.
pub(crate) fn identify(json: &[u8]) -> Result<Meta> {
    #[derive(Deserialize)]
    struct Head {
        metadata: Identity,
    }
    #[derive(Default, Deserialize)]
    #[serde(rename_all = "camelCase", default)]
    struct Identity {
        namespace: String,
        name: String,
        uid: String,
        resource_version: Revision,
    }
    let Identity { namespace, name, uid, resource_version } =
        parse::<Head>(json, &"an object's metadata")?.metadata;
    Ok(Meta { namespace, name, uid, resource_version, ..Meta::default() })
}

/// Logs that an object cannot be read, and returns which it is.
pub(crate) fn log_malformed(kind: Kind, json: &[u8], error: &Error) -> Option<Meta> {
    let object = identify(json).ok();
    let key: Key = object.as_ref().map(Meta::key).unwrap_or_default();
    tracing::warn!("{} {key}: {error}", kind.kind);
    object
}
