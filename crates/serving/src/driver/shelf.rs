//! A store whose objects can be found by the service or set that they are labelled with.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Weak},
};

use futures::{FutureExt, TryFutureExt, future::BoxFuture};
use parking_lot::Mutex;
use serde_json::Value;
use sirdar_api::{
    core::{Key, Meta, Object},
    serving::reason,
};
use sirdar_cluster::{Cluster, Deletion, Error, Result, Severity, Store};

pub struct Shelf<T> {
    pub store: Store<T>,
    groups: Arc<Groups<T>>,
}

/// Objects by owner, and then by name.
type Groups<T> = Mutex<HashMap<Key, BTreeMap<String, Arc<T>>>>;

/// A view of a shelf for the listener of another store, which outlives it.
pub struct Finder<T>(Weak<Groups<T>>);

impl<T> Finder<T> {
    /// The owners of the objects that pass a test.
    pub fn having(&self, test: &dyn Fn(&T) -> bool) -> Vec<Key> {
        let Some(groups) = self.0.upgrade() else { return Vec::new() };
        let groups = groups.lock();
        let found = groups.iter().filter(|(_, group)| group.values().any(|object| test(object)));
        found.map(|(owner, _)| owner.clone()).collect()
    }
}

impl<T: Object> Shelf<T> {
    /// `owner` names the group of an object, if it has one, and `changed` hears of each group that changes.
    pub fn new(
        store: Store<T>,
        owner: fn(&Meta) -> Option<&str>,
        changed: impl Fn(Key) + Send + 'static,
    ) -> Self {
        let shelf = Self { store, groups: Arc::default() };
        // The store outlives this part, so it must not keep the index alive.
        let index = Arc::downgrade(&shelf.groups);
        shelf.store.on_change(move |old, new| {
            let Some(index) = index.upgrade() else { return };
            let key =
                |object: &Arc<T>| Some(Key::new(&object.meta().namespace, owner(object.meta())?));
            let (left, joined) = (old.and_then(key), new.and_then(key));
            let mut groups = index.lock();
            if let Some((key, old)) = left.as_ref().zip(old).filter(|_| left != joined)
                && let Some(group) = groups.get_mut(key)
            {
                group.remove(&old.meta().name);
                if group.is_empty() {
                    groups.remove(key);
                }
                changed(key.clone());
            }
            if let Some((key, new)) = joined.zip(new) {
                groups.entry(key.clone()).or_default().insert(new.meta().name.clone(), new.clone());
                changed(key);
            }
        });
        shelf
    }

    pub fn finder(&self) -> Finder<T> {
        Finder(Arc::downgrade(&self.groups))
    }

    /// The objects of a group, by name, each with whether it is being deleted.
    pub fn group(&self, owner: &Key) -> Vec<(Arc<T>, bool)> {
        let groups = self.groups.lock();
        let is_leaving = |object: &T| {
            // The store drops an object, and the mark of its deletion, just before the index hears of it.
            self.store.is_leaving(object)
                || self
                    .store
                    .get(&object.meta().key())
                    .is_none_or(|it| it.meta().uid != object.meta().uid)
        };
        let group = groups.get(owner).into_iter().flat_map(BTreeMap::values);
        group.map(|object| (object.clone(), is_leaving(object))).collect()
    }
}

/// The writes to a shelf of any kind. Each is in the shelf when it returns.
pub trait Writable: Send + Sync {
    /// A field that the kind does not have is dropped, as infer-operator drops it, but with a warning.
    fn create<'a>(
        &'a self,
        cluster: &'a Cluster,
        namespace: &'a str,
        object: &'a Value,
    ) -> BoxFuture<'a, Result<()>>;
    fn patch<'a>(&'a self, key: &'a Key, patch: &'a Value) -> BoxFuture<'a, Result<()>>;
    fn patch_status<'a>(&'a self, key: &'a Key, patch: &'a Value) -> BoxFuture<'a, Result<()>>;
    fn delete<'a>(&'a self, key: &'a Key, uid: &'a str, how: Deletion)
    -> BoxFuture<'a, Result<()>>;
    /// Fails unless the server has this very object and is not deleting it.
    fn confirm<'a>(
        &'a self,
        cluster: &'a Cluster,
        key: &'a Key,
        uid: &'a str,
    ) -> BoxFuture<'a, Result<()>>;
}

impl<T: Object> Writable for Shelf<T> {
    fn create<'a>(
        &'a self,
        cluster: &'a Cluster,
        namespace: &'a str,
        object: &'a Value,
    ) -> BoxFuture<'a, Result<()>> {
        async move {
            match self.store.create_strictly(namespace, object).await {
                Err(error) if error.is_unknown_field() => {
                    let created = self.store.create(namespace, object).await?;
                    let error = error.to_string();
                    let fields = &error[error.find("unknown field").unwrap_or(0)..];
                    let (reason, message) = (reason::UNKNOWN_FIELD, format!("ignored {fields}"));
                    cluster
                        .event(T::KIND, created.meta(), Severity::Warning, reason, &message)
                        .await;
                    Ok(())
                }
                created => created.map(drop),
            }
        }
        .boxed()
    }

    fn patch<'a>(&'a self, key: &'a Key, patch: &'a Value) -> BoxFuture<'a, Result<()>> {
        self.store.patch(key, patch).map_ok(drop).boxed()
    }

    fn patch_status<'a>(&'a self, key: &'a Key, patch: &'a Value) -> BoxFuture<'a, Result<()>> {
        self.store.patch_status(key, patch).map_ok(drop).boxed()
    }

    fn delete<'a>(
        &'a self,
        key: &'a Key,
        uid: &'a str,
        how: Deletion,
    ) -> BoxFuture<'a, Result<()>> {
        async move {
            match self.store.get(key).filter(|object| object.meta().uid == uid) {
                Some(object) => self.store.delete(&object, how).await,
                None => Ok(()),
            }
        }
        .boxed()
    }

    fn confirm<'a>(
        &'a self,
        cluster: &'a Cluster,
        key: &'a Key,
        uid: &'a str,
    ) -> BoxFuture<'a, Result<()>> {
        async move {
            match cluster.get::<T>(key).await? {
                Some(object) if object.meta().uid == uid && !object.meta().is_terminating() => {
                    Ok(())
                }
                _ => Err(Error::Refused {
                    action: format!("adopt children for {} {key}", T::KIND.kind),
                    code: 404,
                    reason: "NotFound".to_owned(),
                    message: "it is being deleted".to_owned(),
                }),
            }
        }
        .boxed()
    }
}
