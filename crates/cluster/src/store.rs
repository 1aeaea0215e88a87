//! The typed face of a cache.

use std::{any::Any, marker::PhantomData, sync::Arc};

use bytes::Bytes;
use serde::Serialize;
use sirdar_api::core::{ConfigMap, Key, Object, Revision};

use crate::{
    Client, Deletion, Result,
    cache::{Cache, Entry},
};

/// The current objects of one kind. Clones share them.
///
/// What is written through a store is in it when the write returns, without waiting for the watch. A malformed object
/// gets an Event, and its last good version, if there was one, stays.
pub struct Store<T> {
    client: Client,
    cache: Arc<Cache>,
    objects: PhantomData<fn() -> T>,
}

impl<T> Clone for Store<T> {
    fn clone(&self) -> Self {
        Self { client: self.client.clone(), cache: self.cache.clone(), objects: PhantomData }
    }
}

impl<T: Object> Store<T> {
    pub(crate) fn new(client: Client, cache: Arc<Cache>) -> Self {
        Self { client, cache, objects: PhantomData }
    }

    pub fn get(&self, key: &Key) -> Option<Arc<T>> {
        self.cache.objects().by_key.get(key).map(typed)
    }

    /// All objects, by namespace and name.
    pub fn list(&self) -> Vec<Arc<T>> {
        self.cache.objects().by_key.values().map(typed).collect()
    }

    /// The objects of a namespace whose names start with `prefix`, by name.
    pub fn with_prefix(&self, namespace: &str, prefix: &str) -> Vec<Arc<T>> {
        (self.cache.objects().by_key.range(Key::new(namespace, prefix)..))
            .take_while(|(key, _)| key.namespace == namespace && key.name.starts_with(prefix))
            .map(|(_, object)| typed(object))
            .collect()
    }

    /// The objects whose controller has this UID, by name.
    pub fn owned_by(&self, uid: &str) -> Vec<Arc<T>> {
        let objects = self.cache.objects();
        objects
            .by_controller
            .get(uid)
            .into_iter()
            .flatten()
            .filter_map(|key| objects.by_key.get(key))
            .map(typed)
            .collect()
    }

    /// Whether the object is terminating, or was deleted through this store and the watch has yet to say so.
    pub fn is_leaving(&self, object: &T) -> bool {
        object.meta().is_terminating() || self.cache.objects().leaving.contains(&object.meta().uid)
    }

    /// Calls `listener(old, new)` for every present object, as an addition, and then for every change, in order.
    ///
    /// Both sides always have one UID: a name that is reused is a removal and then an addition. The listener runs after
    /// the store has changed. It may read any store, but must be quick and must not call `on_change`: mark work in a
    /// [`crate::WorkQueue`].
    pub fn on_change(
        &self,
        mut listener: impl FnMut(Option<&Arc<T>>, Option<&Arc<T>>) + Send + 'static,
    ) {
        self.cache.listen(Box::new(move |old, new| {
            listener(old.map(typed).as_ref(), new.map(typed).as_ref())
        }));
    }

    /// See [`Client::create`].
    pub async fn create(
        &self,
        namespace: &str,
        object: &(impl Serialize + Sync),
    ) -> Result<Arc<T>> {
        self.keep(self.client.create(T::KIND, namespace, object)).await
    }

    /// See [`Client::create_strictly`].
    pub async fn create_strictly(
        &self,
        namespace: &str,
        object: &(impl Serialize + Sync),
    ) -> Result<Arc<T>> {
        self.keep(self.client.create_strictly(T::KIND, namespace, object)).await
    }

    /// See [`Client::replace`].
    pub async fn replace(&self, key: &Key, object: &(impl Serialize + Sync)) -> Result<Arc<T>> {
        self.keep(self.client.replace(T::KIND, key, object)).await
    }

    /// See [`Client::patch`].
    pub async fn patch(&self, key: &Key, patch: &(impl Serialize + Sync)) -> Result<Arc<T>> {
        self.keep(self.client.patch(T::KIND, key, patch)).await
    }

    /// See [`Client::patch_status`].
    pub async fn patch_status(&self, key: &Key, patch: &(impl Serialize + Sync)) -> Result<Arc<T>> {
        self.keep(self.client.patch_status(T::KIND, key, patch)).await
    }

    /// See [`Client::merge_status`].
    pub async fn merge_status(&self, key: &Key, patch: &(impl Serialize + Sync)) -> Result<Arc<T>> {
        self.keep(self.client.merge_status(T::KIND, key, patch)).await
    }

    /// See [`Client::delete`]. The object stays in the store, as [leaving](Self::is_leaving), until it is really gone.
    pub async fn delete(&self, object: &T, how: Deletion) -> Result<()> {
        self.client.delete(T::KIND, object.meta(), how).await?;
        self.cache.mark_leaving(object.meta());
        Ok(())
    }

    async fn keep(&self, write: impl Future<Output = Result<Bytes>>) -> Result<Arc<T>> {
        let object = self.cache.parse(&write.await?)?;
        self.cache.written(&object);
        Ok(typed(&object))
    }
}

impl Store<ConfigMap> {
    /// See [`Client::write_config_map`].
    pub async fn write(&self, map: &ConfigMap, over: Option<Revision>) -> Result<()> {
        let metadata = self.client.write_config_map(map, over).await?;
        let written: Entry = Arc::new(ConfigMap { metadata, data: map.data.clone() });
        self.cache.written(&written);
        Ok(())
    }
}

fn typed<T: Object>(object: &Entry) -> Arc<T> {
    let object: Arc<dyn Any + Send + Sync> = object.clone();
    object.downcast().expect("a cache holds only the type that it was made for")
}
