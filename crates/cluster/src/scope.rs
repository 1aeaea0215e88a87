//! Which objects of a kind to list or watch.

use sirdar_api::core::{Key, Kind, Meta};

use crate::client::{escaped, path};

/// A filter that the API server applies.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Scope {
    namespace: Option<String>,
    name: Option<String>,
    labels: Vec<(String, Option<String>)>,
    fields: Vec<String>,
}

impl Scope {
    pub fn all() -> Self {
        Self::default()
    }

    /// One object, whether or not it exists yet.
    pub fn object(key: &Key) -> Self {
        Self { name: Some(key.name.clone()), ..Self::all().namespace(&key.namespace) }
            .field("metadata.name", &key.name)
    }

    pub fn namespace(mut self, namespace: &str) -> Self {
        self.namespace = Some(namespace.to_owned()).filter(|namespace| !namespace.is_empty());
        self
    }

    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.labels.push((key.to_owned(), Some(value.to_owned())));
        self
    }

    pub fn has_label(mut self, key: &str) -> Self {
        self.labels.push((key.to_owned(), None));
        self
    }

    /// Such as `field("spec.nodeName", node)`. A store takes it on trust that objects written through it match.
    pub fn field(mut self, path: &str, value: &str) -> Self {
        let value = value.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
        self.fields.push(format!("{path}={value}"));
        self
    }

    pub(crate) fn admits(&self, meta: &Meta) -> bool {
        let has = |(key, wanted): &(String, Option<String>)| {
            meta.labels
                .get(key)
                .is_some_and(|value| wanted.as_ref().is_none_or(|wanted| wanted == value))
        };
        self.namespace.as_ref().is_none_or(|namespace| *namespace == meta.namespace)
            && self.name.as_ref().is_none_or(|name| *name == meta.name)
            && self.labels.iter().all(has)
    }

    /// Whether the server must look at more objects than it returns.
    pub(crate) fn is_filtered(&self) -> bool {
        self.name.is_none() && !(self.labels.is_empty() && self.fields.is_empty())
    }

    /// The path of a list or watch of these objects, with the rest of its query.
    pub(crate) fn path(&self, kind: Kind, query: &str) -> String {
        let label = |(key, value): &(String, Option<String>)| match value {
            Some(value) => format!("{key}={value}"),
            None => key.clone(),
        };
        let labels: Vec<_> = self.labels.iter().map(label).collect();
        let collection = Key::new(self.namespace.as_deref().unwrap_or_default(), "");
        let mut path = format!("{}?{query}", path(kind, &collection));
        for (name, terms) in [("labelSelector", &labels), ("fieldSelector", &self.fields)] {
            if !terms.is_empty() {
                path += &format!("&{name}={}", escaped(&terms.join(",")));
            }
        }
        path
    }
}
