//! Lists and watches, feeding a cache.

use std::{borrow::Cow, sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::BoxStream};
use kube::{
    Api, Resource,
    api::ObjectMeta,
    core::DynamicResourceScope,
    runtime::watcher::{self, Event},
};
use serde::{Deserialize, Deserializer, de::Error as _};
use serde_json::value::RawValue;
use sirdar_api::core::{Key, Kind, Meta, Revision};
use tokio::task::AbortHandle;

use crate::{Client, Error, Result, Scope, Severity, cache::Cache};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
const FIRST_LIST_TRIES: u32 = 5;

type Events = BoxStream<'static, watcher::Result<Event<Raw>>>;

/// A running watch. It ends when dropped.
pub(crate) struct Watch {
    cache: Arc<Cache>,
    task: AbortHandle,
}

impl Watch {
    /// Fills the cache, then keeps it current in the background.
    pub fn start(client: Client, cache: Cache) -> BoxFuture<'static, Result<Self>> {
        async move {
            let cache = Arc::new(cache);
            let mut events = events(&client, cache.kind, &cache.scope);
            first_list(&client, cache.kind, &mut events, &mut |event| {
                apply(&client, &cache, event)
            })
            .await?;
            let task = tokio::spawn(follow(client, cache.clone(), events)).abort_handle();
            Ok(Self { cache, task })
        }
        .boxed()
    }

    pub fn cache(&self) -> Arc<Cache> {
        self.cache.clone()
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Passes each object's key and JSON to `each`, a page at a time.
pub(crate) fn list<'a>(
    client: &'a Client,
    kind: Kind,
    scope: &'a Scope,
    each: &'a mut (dyn FnMut(&Key, &[u8]) + Send),
) -> BoxFuture<'a, Result<()>> {
    async move {
        // A list that is started again repeats its first objects.
        let mut passed = std::collections::HashSet::new();
        let mut pass = |event| {
            if let Event::<Raw>::InitApply(raw) = event
                && passed.insert(raw.key.clone())
            {
                each(&raw.key, raw.json.get().as_bytes());
            }
        };
        first_list(client, kind, &mut events(client, kind, scope), &mut pass).await
    }
    .boxed()
}

fn events(client: &Client, kind: Kind, scope: &Scope) -> Events {
    let api = match &scope.namespace {
        Some(namespace) if kind.namespaced => {
            Api::namespaced_with(client.kube.clone(), namespace, &kind)
        }
        _ => Api::all_with(client.kube.clone(), &kind),
    };
    watcher::watcher(api, scope.watcher_config()).boxed()
}

async fn first_list(
    client: &Client,
    kind: Kind,
    events: &mut Events,
    each: &mut (dyn FnMut(Event<Raw>) + Send),
) -> Result<()> {
    let mut tries = 0;
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::InitDone) => break,
            Ok(event) => each(event),
            Err(cause) => {
                let error = explain(client, kind, cause);
                tries += 1;
                if tries == FIRST_LIST_TRIES || !(error.is_transient() || error.code() == Some(410))
                {
                    return Err(error);
                }
                tokio::time::sleep(FIRST_PAUSE * 3u32.pow(tries)).await;
            }
        }
    }
    each(Event::InitDone);
    Ok(())
}

async fn follow(client: Client, cache: Arc<Cache>, mut events: Events) {
    let (mut pause, mut last_error) = (FIRST_PAUSE, String::new());
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Init) => cache.begin_list(),
            Ok(event) => {
                pause = FIRST_PAUSE;
                last_error.clear();
                apply(&client, &cache, event);
                // A long run of buffered events must not keep other tasks from this thread.
                tokio::task::consume_budget().await;
            }
            Err(cause) => {
                let error = explain(&client, cache.kind, cause).to_string();
                if error != last_error {
                    tracing::warn!("the watch on {} broke and will resume: {error}", cache.kind);
                    last_error = error;
                }
                tokio::time::sleep(pause).await;
                pause = LONGEST_PAUSE.min(pause * 2);
                wait_for_server(&client).await;
            }
        }
    }
}

/// A resumed watch is silent until something changes, so only asking shows that the server is back.
async fn wait_for_server(client: &Client) {
    let mut pause = FIRST_PAUSE;
    loop {
        let outage = match client.version().await {
            Err(error @ Error::Unreachable { .. }) => Some(error.to_string()),
            _ => None,
        };
        let is_back = outage.is_none();
        client.outage.send_if_modified(|known| std::mem::replace(known, outage) != *known);
        if is_back {
            return;
        }
        tokio::time::sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

fn apply(client: &Client, cache: &Arc<Cache>, event: Event<Raw>) {
    match event {
        Event::Init => cache.begin_list(),
        Event::InitApply(raw) | Event::Apply(raw) => {
            let object = cache.parse(raw.json.get().as_bytes());
            let object =
                object.map_err(|error| report_malformed(client, cache.kind, &raw, &error)).ok();
            cache.observed(raw.key, raw.revision, object);
        }
        Event::Delete(raw) => cache.deleted(raw.key, raw.revision),
        Event::InitDone => {
            for doubtful in cache.end_list() {
                tokio::spawn(drop_if_gone(
                    client.clone(),
                    cache.clone(),
                    doubtful.metadata().clone(),
                ));
            }
        }
    }
}

/// Settles an object that we wrote during a list and that the list lacked: it is either newer, or deleted already.
async fn drop_if_gone(client: Client, cache: Arc<Cache>, object: Meta) {
    loop {
        match client.get_as::<serde::de::IgnoredAny>(cache.kind, &object.key()).await {
            Ok(None) => return cache.deleted(object.key(), object.resource_version),
            Err(error) if error.is_transient() => tokio::time::sleep(LONGEST_PAUSE).await,
            _ => return,
        }
    }
}

fn report_malformed(client: &Client, kind: Kind, raw: &Raw, error: &Error) {
    tracing::warn!("{} {}: {error}", kind.kind, raw.key);
    let Key { namespace, name } = raw.key.clone();
    let about =
        Meta { namespace, name, uid: raw.meta.uid.clone().unwrap_or_default(), ..Meta::default() };
    let (client, message) = (client.clone(), error.to_string());
    tokio::spawn(async move {
        client.event(kind, &about, Severity::Warning, "Malformed", &message).await
    });
}

fn explain(client: &Client, kind: Kind, cause: watcher::Error) -> Error {
    use watcher::Error::{InitialListFailed, WatchError, WatchFailed, WatchStartFailed};
    match cause {
        InitialListFailed(kube::Error::Api(status))
        | WatchStartFailed(kube::Error::Api(status))
        | WatchFailed(kube::Error::Api(status))
        | WatchError(status) => match status.code {
            404 => Error::NotServed(kind),
            code => Error::Refused {
                action: format!("read {kind}"),
                code,
                reason: status.reason,
                message: status.message,
            },
        },
        other => client.unreachable(&other),
    }
}

/// An object of any kind, not yet parsed, so that a malformed one cannot fail the list that it is in.
#[derive(Clone, Debug)]
struct Raw {
    key: Key,
    revision: Revision,
    /// Only the UID and the version, which the watcher resumes from.
    meta: ObjectMeta,
    json: Box<RawValue>,
}

impl<'de> Deserialize<'de> for Raw {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Head {
            metadata: Identity,
        }
        #[derive(Default, Deserialize)]
        #[serde(rename_all = "camelCase", default)]
        struct Identity {
            namespace: String,
            name: String,
            uid: Option<String>,
            resource_version: Revision,
        }

        let json = Box::<RawValue>::deserialize(input)?;
        let Identity { namespace, name, uid, resource_version: revision } =
            serde_json::from_str::<Head>(json.get()).map_err(D::Error::custom)?.metadata;
        let meta = ObjectMeta {
            uid,
            resource_version: Some(revision.0.to_string()),
            ..ObjectMeta::default()
        };
        Ok(Self { key: Key { namespace, name }, revision, meta, json })
    }
}

impl Resource for Raw {
    type DynamicType = Kind;
    type Scope = DynamicResourceScope;

    fn kind(kind: &Kind) -> Cow<'_, str> {
        kind.kind.into()
    }

    fn group(kind: &Kind) -> Cow<'_, str> {
        kind.group.into()
    }

    fn version(kind: &Kind) -> Cow<'_, str> {
        kind.version.into()
    }

    fn plural(kind: &Kind) -> Cow<'_, str> {
        kind.plural.into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.meta
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.meta
    }
}
