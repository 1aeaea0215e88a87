//! The objects behind a store, and the rules that merge a watch with our own writes.
//!
//! Types are erased here, so that this is compiled once for all kinds.

use std::{
    any::Any,
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use sirdar_api::core::{Key, Kind, Meta, Object, Revision};

use crate::{Result, Scope, client::parse};

pub(crate) trait Cached: Any + Send + Sync {
    fn metadata(&self) -> &Meta;
    fn equals(&self, other: &dyn Cached) -> bool;
}

impl<T: Object> Cached for T {
    fn metadata(&self) -> &Meta {
        self.meta()
    }

    fn equals(&self, other: &dyn Cached) -> bool {
        (other as &dyn Any).downcast_ref() == Some(self)
    }
}

pub(crate) type Entry = Arc<dyn Cached>;
type Listener = Box<dyn FnMut(Option<&Entry>, Option<&Entry>) + Send>;

pub(crate) struct Cache {
    pub kind: Kind,
    pub scope: Scope,
    parse: fn(&[u8]) -> Result<Entry>,
    objects: RwLock<Objects>,
    /// Held for the whole of a change, so that listeners hear changes in order and can still read the objects.
    feed: Mutex<Feed>,
}

#[derive(Default)]
pub(crate) struct Objects {
    pub by_key: BTreeMap<Key, Entry>,
    pub by_controller: HashMap<String, BTreeSet<Key>>,
    /// The UIDs of cached objects that we have deleted.
    pub leaving: HashSet<String>,
}

#[derive(Default)]
struct Feed {
    listeners: Vec<Listener>,
    /// The latest version that the list or the watch has delivered.
    seen: Revision,
    listing: Option<Listing>,
}

#[derive(Default)]
struct Listing {
    listed: HashSet<Key>,
    /// Written by us since the list began, and so perhaps newer than it.
    written: HashSet<Key>,
}

impl Cache {
    pub fn of<T: Object>(scope: Scope) -> Self {
        let parse = |json: &[u8]| {
            Ok(Arc::new(parse::<T>(json, &format_args!("this {}", T::KIND.kind))?) as Entry)
        };
        Self { kind: T::KIND, scope, parse, objects: RwLock::default(), feed: Mutex::default() }
    }

    pub fn parse(&self, json: &[u8]) -> Result<Entry> {
        (self.parse)(json)
    }

    pub fn objects(&self) -> RwLockReadGuard<'_, Objects> {
        self.objects.read()
    }

    pub fn listen(&self, mut listener: Listener) {
        let mut feed = self.feed.lock();
        let present: Vec<_> = self.objects().by_key.values().cloned().collect();
        for object in &present {
            listener(None, Some(object));
        }
        feed.listeners.push(listener);
    }

    /// Returns the newest version that is cached, which a list must not be older than.
    pub fn begin_list(&self) -> Revision {
        self.feed.lock().listing = Some(Listing::default());
        let objects = self.objects();
        objects.by_key.values().map(|it| it.metadata().resource_version).max().unwrap_or_default()
    }

    /// Takes an object from the list or the watch. A malformed one is `None`, and its last good version stays.
    pub fn observed(&self, key: Key, revision: Revision, object: Option<Entry>) {
        let feed = &mut *self.feed.lock();
        feed.seen = feed.seen.max(revision);
        // A list is believed even when its versions went backwards, as they do when etcd is restored.
        let believed = feed.listing.as_mut().is_some_and(|listing| {
            listing.listed.insert(key.clone());
            !listing.written.contains(&key)
        });
        if object.is_some() && (believed || self.revision_of(&key) < revision) {
            self.change(feed, key, object);
        }
    }

    /// Takes a deletion from the watch.
    pub fn deleted(&self, key: Key, revision: Revision) {
        let feed = &mut *self.feed.lock();
        feed.seen = feed.seen.max(revision);
        if self.revision_of(&key) <= revision {
            self.change(feed, key, None);
        }
    }

    /// Drops what the list of this version lacked, but for what we have written since that version.
    pub fn end_list(&self, revision: Revision) {
        let feed = &mut *self.feed.lock();
        let Listing { listed, written } = feed.listing.take().unwrap_or_default();
        feed.seen = revision;
        let is_newer = |key: &Key, object: &Entry| {
            written.contains(key) && object.metadata().resource_version > revision
        };
        let gone: Vec<_> = (self.objects().by_key.iter())
            .filter(|(key, object)| !listed.contains(key) && !is_newer(key, object))
            .map(|(key, _)| key.clone())
            .collect();
        for key in gone {
            self.change(feed, key, None);
        }
    }

    /// Takes the reply to one of our writes, unless the watch may be past it already.
    pub fn written(&self, object: &Entry) {
        let feed = &mut *self.feed.lock();
        let (key, revision) = (object.metadata().key(), object.metadata().resource_version);
        if revision > feed.seen.max(self.revision_of(&key)) && self.scope.admits(object.metadata())
        {
            if let Some(listing) = &mut feed.listing {
                listing.written.insert(key.clone());
            }
            self.change(feed, key, Some(object.clone()));
        }
    }

    pub fn mark_leaving(&self, object: &Meta) {
        let mut objects = self.objects.write();
        if objects
            .by_key
            .get(&object.key())
            .is_some_and(|cached| cached.metadata().uid == object.uid)
        {
            objects.leaving.insert(object.uid.clone());
        }
    }

    fn revision_of(&self, key: &Key) -> Revision {
        self.objects()
            .by_key
            .get(key)
            .map(|object| object.metadata().resource_version)
            .unwrap_or_default()
    }

    fn change(&self, feed: &mut Feed, key: Key, new: Option<Entry>) {
        let old = self.objects.write().put(key, new.clone());
        let mut tell = |old, new| feed.listeners.iter_mut().for_each(|listener| listener(old, new));
        match (&old, &new) {
            (None, None) => {}
            (Some(old), Some(new)) if old.metadata().uid != new.metadata().uid => {
                tell(Some(old), None);
                tell(None, Some(new));
            }
            (Some(old), Some(new)) if old.equals(&**new) => {}
            _ => tell(old.as_ref(), new.as_ref()),
        }
    }
}

impl Objects {
    fn put(&mut self, key: Key, new: Option<Entry>) -> Option<Entry> {
        let old = match &new {
            Some(new) => self.by_key.insert(key.clone(), new.clone()),
            None => self.by_key.remove(&key),
        };
        let (before, after) =
            (old.as_deref().map(Cached::metadata), new.as_deref().map(Cached::metadata));
        if let Some(before) =
            before.filter(|before| after.is_none_or(|after| after.uid != before.uid))
        {
            self.leaving.remove(&before.uid);
        }
        let [was, is] = [before, after].map(|meta| meta?.controller().map(|owner| &owner.uid));
        if was != is {
            if let Some(was) = was
                && let Some(siblings) = self.by_controller.get_mut(was)
                && siblings.remove(&key)
                && siblings.is_empty()
            {
                self.by_controller.remove(was);
            }
            if let Some(is) = is {
                self.by_controller.entry(is.clone()).or_default().insert(key);
            }
        }
        old
    }
}

#[cfg(test)]
mod tests {
    use sirdar_api::core::ConfigMap;

    use super::*;

    /// A cache of ConfigMaps, and a log of its changes as `old>new`, each a name followed by a version.
    fn logged() -> (Cache, Arc<Mutex<Vec<String>>>) {
        let (cache, log) = (Cache::of::<ConfigMap>(Scope::all()), Arc::new(Mutex::new(Vec::new())));
        let name = |object: Option<&Entry>| {
            object
                .map(|it| format!("{}{}", it.metadata().name, it.metadata().resource_version.0))
                .unwrap_or_default()
        };
        let sink = log.clone();
        cache.listen(Box::new(move |old, new| {
            sink.lock().push(format!("{}>{}", name(old), name(new)))
        }));
        (cache, log)
    }

    fn object(name: &str, uid: &str, revision: u64) -> Entry {
        let metadata = Meta {
            name: name.into(),
            uid: uid.into(),
            resource_version: Revision(revision),
            ..Meta::default()
        };
        Arc::new(ConfigMap { metadata, data: [("at", revision.to_string())].into_iter().collect() })
    }

    fn observe(cache: &Cache, name: &str, uid: &str, revision: u64) {
        cache.observed(
            Key::cluster_wide(name),
            Revision(revision),
            Some(object(name, uid, revision)),
        );
    }

    #[test]
    fn a_lagging_watch_does_not_undo_our_write() {
        let (cache, log) = logged();
        cache.written(&object("a", "second", 3));
        observe(&cache, "a", "first", 1);
        cache.deleted(Key::cluster_wide("a"), Revision(2));
        observe(&cache, "a", "second", 3);
        assert_eq!(*log.lock(), [">a3"]);
    }

    #[test]
    fn a_late_reply_does_not_bring_back_a_deleted_object() {
        let (cache, log) = logged();
        observe(&cache, "a", "first", 1);
        cache.deleted(Key::cluster_wide("a"), Revision(2));
        cache.written(&object("a", "first", 1));
        assert_eq!(*log.lock(), [">a1", "a1>"]);
    }

    #[test]
    fn a_list_reveals_what_happened_during_a_gap() {
        let (cache, log) = logged();
        for (name, revision) in [("gone", 1), ("kept", 2), ("reborn", 3)] {
            observe(&cache, name, "first", revision);
        }
        log.lock().clear();
        cache.begin_list();
        observe(&cache, "kept", "first", 2);
        observe(&cache, "reborn", "second", 7);
        cache.written(&object("brief", "first", 8));
        cache.written(&object("ours", "first", 10));
        cache.end_list(Revision(9));
        cache.written(&object("late", "first", 11));
        assert_eq!(
            *log.lock(),
            ["reborn3>", ">reborn7", ">brief8", ">ours10", "brief8>", "gone1>", ">late11"]
        );
    }
}
