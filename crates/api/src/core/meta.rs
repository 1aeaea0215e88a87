//! What all objects share: identity, labels, owners and conditions.

use std::{cmp::Ordering, fmt};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::DeserializeOwned};

use super::{Kind, Strings, Timestamp};

/// An object that can be listed, watched and cached.
///
/// A new version that equals the cached one wakes nobody, so a type should hold only the fields that it needs.
pub trait Object: DeserializeOwned + PartialEq + Send + Sync + 'static {
    const KIND: Kind;

    fn meta(&self) -> &Meta;
}

/// Implements [`Object`] for a struct with a `metadata` field.
#[macro_export]
macro_rules! object {
    ($type:ty, $kind:expr) => {
        impl $crate::core::Object for $type {
            const KIND: $crate::core::Kind = $kind;

            fn meta(&self) -> &$crate::core::Meta {
                &self.metadata
            }
        }
    };
}

/// An object's namespace (empty if it has none) and name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Key {
    pub namespace: String,
    pub name: String,
}

impl Key {
    pub fn new(namespace: impl Into<String>, name: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    /// The key of a node, a queue or another object that has no namespace.
    pub fn cluster_wide(name: impl Into<String>) -> Self {
        Self::new("", name)
    }
}

/// By namespace, then name.
impl Ord for Key {
    fn cmp(&self, other: &Self) -> Ordering {
        // `memcmp` is very slow on the dangling pointer of an empty string with AVX-512, and every node has one.
        let namespaces = match (self.namespace.is_empty(), other.namespace.is_empty()) {
            (false, false) => self.namespace.cmp(&other.namespace),
            (mine, theirs) => theirs.cmp(&mine),
        };
        namespaces.then_with(|| self.name.cmp(&other.name))
    }
}

impl PartialOrd for Key {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.namespace.is_empty() {
            f.write_str(&self.name)
        } else {
            write!(f, "{}/{}", self.namespace, self.name)
        }
    }
}

/// An object's metadata. Equality ignores the resource version.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Meta {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: Revision,
    pub generation: i64,
    pub creation_timestamp: Option<Timestamp>,
    /// When the grace period of a deletion ends.
    pub deletion_timestamp: Option<Timestamp>,
    pub deletion_grace_period_seconds: Option<i64>,
    pub labels: Strings,
    /// Without kubectl's copy of the last applied manifest.
    #[serde(deserialize_with = "annotations")]
    pub annotations: Strings,
    pub owner_references: Vec<Owner>,
}

fn annotations<'de, D: Deserializer<'de>>(input: D) -> Result<Strings, D::Error> {
    Strings::deserialize_without(input, "kubectl.kubernetes.io/last-applied-configuration")
}

impl Meta {
    pub fn key(&self) -> Key {
        Key::new(&self.namespace, &self.name)
    }

    /// The owner that manages this object.
    pub fn controller(&self) -> Option<&Owner> {
        self.owner_references.iter().find(|owner| owner.controller)
    }

    pub fn is_terminating(&self) -> bool {
        self.deletion_timestamp.is_some()
    }

    /// The owner reference that makes this object the controller of another.
    pub fn as_controller(&self, kind: Kind) -> Owner {
        Owner {
            api_version: kind.api_version(),
            kind: kind.kind.to_owned(),
            name: self.name.clone(),
            uid: self.uid.clone(),
            controller: true,
            block_owner_deletion: true,
        }
    }
}

impl PartialEq for Meta {
    fn eq(&self, other: &Self) -> bool {
        (&self.uid, &self.name, &self.namespace, self.generation)
            == (&other.uid, &other.name, &other.namespace, other.generation)
            && (self.deletion_timestamp, self.deletion_grace_period_seconds)
                == (other.deletion_timestamp, other.deletion_grace_period_seconds)
            && (&self.labels, &self.annotations, &self.owner_references)
                == (&other.labels, &other.annotations, &other.owner_references)
    }
}

/// A resource version. Those of one resource type are etcd revisions, so a greater one is a later one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Revision(pub u64);

impl<'de> Deserialize<'de> for Revision {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        String::deserialize(input)?.parse().map(Self).map_err(serde::de::Error::custom)
    }
}

impl Serialize for Revision {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        output.collect_str(&self.0)
    }
}

/// An owner reference.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Owner {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
    pub controller: bool,
    pub block_owner_deletion: bool,
}

impl Owner {
    /// Whether the owner is of this kind, in any version.
    pub fn is(&self, kind: Kind) -> bool {
        self.kind == kind.kind
            && self.api_version.rsplit_once('/').map_or("", |(group, _)| group) == kind.group
    }
}

/// The members that the conditions of all kinds share.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_transition_time: Option<Timestamp>,
}

impl Condition {
    pub fn find<'a>(conditions: &'a [Self], kind: &str) -> Option<&'a Self> {
        conditions.iter().find(|condition| condition.kind == kind)
    }

    pub fn is_true(&self) -> bool {
        self.status == "True"
    }
}

/// A time as Kubernetes keeps it: in whole seconds. A finer one would differ once read back.
pub fn wire_time(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}
