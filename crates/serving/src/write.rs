//! Writes as data, and the merge patches that they carry.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};
use sirdar_api::{
    core::{Kind, Meta, Strings},
    serving::INSTANCE_SET,
};
use sirdar_cluster::Deletion;

/// Labels or annotations that an object should have.
pub type Keys = BTreeMap<String, String>;

/// Writes that are made in order, up to the first that fails. Steps are independent of one another.
#[derive(Debug, Default)]
pub struct Step {
    /// The role that is told of a failure.
    pub role: Option<String>,
    pub writes: Vec<Write>,
}

#[derive(Debug)]
pub struct Write {
    pub kind: Kind,
    pub name: String,
    pub verb: Verb,
}

#[derive(Debug)]
pub enum Verb {
    Create(Value),
    /// Asks whether the API server would accept this object.
    Try(Value),
    Patch(Value),
    Delete {
        uid: String,
        how: Deletion,
    },
    /// Fails unless the server, past any cache, still has this object. To adopt a child that its owner's deletion has
    /// just set free would be to delete it.
    Confirm {
        uid: String,
    },
    Warn {
        uid: String,
        reason: &'static str,
        message: String,
    },
}

impl From<Vec<Write>> for Step {
    fn from(writes: Vec<Write>) -> Self {
        Self { role: None, writes }
    }
}

impl Write {
    /// `metadata` lacks the name.
    pub fn create(kind: Kind, name: &str, metadata: Value, spec: Value) -> Self {
        Self { kind, name: name.to_owned(), verb: Verb::Create(object(kind, name, metadata, spec)) }
    }

    /// Patches this very object, never a later one of its name.
    pub fn patch(kind: Kind, object: &Meta, mut patch: Value) -> Self {
        patch["metadata"]["uid"] = json!(object.uid);
        // Its ledger is written whole, so a write that timed out must not land after a later one.
        if kind == INSTANCE_SET {
            patch["metadata"]["resourceVersion"] = json!(object.resource_version);
        }
        Self::on(kind, object, Verb::Patch(patch))
    }

    pub fn label(kind: Kind, object: &Meta, key: &str, value: &str) -> Self {
        Self::patch(kind, object, json!({"metadata": {"labels": {key: value}}}))
    }

    pub fn delete(kind: Kind, object: &Meta) -> Self {
        Self::on(kind, object, Verb::Delete { uid: object.uid.clone(), how: Deletion::Graceful })
    }

    pub fn kill(pod: &Meta) -> Self {
        Self::on(Kind::POD, pod, Verb::Delete { uid: pod.uid.clone(), how: Deletion::Now })
    }

    pub fn warn(kind: Kind, object: &Meta, reason: &'static str, message: String) -> Self {
        Self::on(kind, object, Verb::Warn { uid: object.uid.clone(), reason, message })
    }

    fn on(kind: Kind, object: &Meta, verb: Verb) -> Self {
        Self { kind, name: object.name.clone(), verb }
    }
}

pub fn object(kind: Kind, name: &str, mut metadata: Value, spec: Value) -> Value {
    metadata["name"] = json!(name);
    let mut object = json!({"apiVersion": kind.api_version(), "kind": kind.kind});
    object["metadata"] = metadata;
    object["spec"] = spec;
    object
}

/// The metadata that a child should have.
#[derive(Clone)]
pub struct Stamp<'a> {
    pub owner: (Kind, &'a Meta),
    pub labels: Keys,
    pub annotations: Keys,
}

impl Stamp<'_> {
    pub fn label(mut self, key: &str, value: impl Into<String>) -> Self {
        self.labels.insert(key.to_owned(), value.into());
        self
    }

    pub fn to_value(&self) -> Value {
        let (kind, owner) = self.owner;
        json!({"labels": self.labels, "annotations": self.annotations, "ownerReferences": [owner.as_controller(kind)]})
    }

    /// The writes that give an existing child this metadata and, if there is one, a patch of its spec. Keys that others
    /// added stay, but the `stale` labels and annotations go.
    pub fn update(
        &self,
        kind: Kind,
        child: &Meta,
        stale: [&[&String]; 2],
        spec: Option<Value>,
    ) -> Vec<Write> {
        let mut metadata = Map::new();
        for (member, has, wanted, stale) in [
            ("labels", &child.labels, &self.labels, stale[0]),
            ("annotations", &child.annotations, &self.annotations, stale[1]),
        ] {
            let changes = key_changes(has, wanted, stale);
            if !changes.is_empty() {
                metadata.insert(member.to_owned(), changes.into());
            }
        }
        let mut writes = Vec::new();
        if child.controller().is_none() {
            let (kind, owner) = self.owner;
            let owners = [&child.owner_references[..], &[owner.as_controller(kind)]].concat();
            metadata.insert("ownerReferences".to_owned(), json!(owners));
            writes.push(Write::on(kind, owner, Verb::Confirm { uid: owner.uid.clone() }));
        }
        if !metadata.is_empty() || spec.is_some() {
            let members = [("metadata", Some(metadata.into())), ("spec", spec)];
            let patch = members.into_iter().filter_map(|(name, value)| Some((name, value?)));
            writes.push(Write::patch(kind, child, patch.collect::<Value>()));
        }
        writes
    }
}

fn key_changes(has: &Strings, wanted: &Keys, stale: &[&String]) -> Map<String, Value> {
    let removed = (stale.iter())
        .filter(|key| has.contains_key(key) && !wanted.contains_key(**key))
        .map(|key| (key.to_string(), Value::Null));
    let changed = (wanted.iter())
        .filter(|(key, value)| has.get(key) != Some(value))
        .map(|(key, value)| (key.clone(), json!(value)));
    removed.chain(changed).collect()
}

/// Whether `owner` controls the child, or may adopt it.
pub fn is_own(child: &Meta, owner: &Meta) -> bool {
    child.controller().is_none_or(|controller| controller.uid == owner.uid)
}

/// The merge patch that sets all of `new` and removes what only `old` has.
pub fn overwrite(old: &Value, mut new: Value) -> Value {
    if let (Value::Object(old), Value::Object(new)) = (old, &mut new) {
        for (name, before) in old {
            let after = new.entry(name).or_insert(Value::Null);
            *after = overwrite(before, after.take());
        }
    }
    new
}
