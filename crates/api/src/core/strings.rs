//! Labels and annotations, in two allocations however many there are.

use std::{borrow::Cow, collections::BTreeMap, fmt};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// An immutable map from text to text, ordered by key.
#[derive(Clone, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Strings {
    text: Box<str>,
    /// For each entry: where its key starts, where its value starts, and where that ends.
    spans: Box<[[u32; 3]]>,
}

impl Strings {
    pub fn get(&self, key: &str) -> Option<&str> {
        let found = self.spans.binary_search_by(|span| self.entry(span).0.cmp(key)).ok()?;
        Some(self.entry(&self.spans[found]).1)
    }

    pub fn contains_key(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &str)> + Clone {
        self.spans.iter().map(|span| self.entry(span))
    }

    pub fn len(&self) -> usize {
        self.spans.len()
    }

    pub fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    /// A copy that can be changed.
    pub fn to_map(&self) -> BTreeMap<String, String> {
        self.iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
    }

    pub(super) fn deserialize_without<'de, D: Deserializer<'de>>(
        input: D,
        unwanted: &str,
    ) -> Result<Self, D::Error> {
        #[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
        struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

        let entries = Option::<BTreeMap<Text, Text>>::deserialize(input)?.unwrap_or_default();
        Ok(Self::pack(
            entries
                .iter()
                .map(|(key, value)| (&*key.0, &*value.0))
                .filter(|(key, _)| *key != unwanted),
        ))
    }

    fn entry(&self, &[key, value, end]: &[u32; 3]) -> (&str, &str) {
        (&self.text[key as usize..value as usize], &self.text[value as usize..end as usize])
    }

    fn pack<'a>(sorted: impl Iterator<Item = (&'a str, &'a str)> + Clone) -> Self {
        let mut text =
            String::with_capacity(sorted.clone().map(|(key, value)| key.len() + value.len()).sum());
        let mut append = |part: &str| {
            let start = text.len() as u32;
            text.push_str(part);
            start
        };
        let spans = sorted.map(|(key, value)| [append(key), append(value), append("")]).collect();
        Self { text: text.into(), spans }
    }
}

/// Of two entries with one key, the later is kept.
impl<K: AsRef<str>, V: AsRef<str>> FromIterator<(K, V)> for Strings {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        let entries: Vec<_> = entries.into_iter().collect();
        let sorted: BTreeMap<_, _> =
            entries.iter().map(|(key, value)| (key.as_ref(), value.as_ref())).collect();
        Self::pack(sorted.iter().map(|(key, value)| (*key, *value)))
    }
}

impl<'de> Deserialize<'de> for Strings {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        Self::deserialize_without(input, "")
    }
}

impl Serialize for Strings {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        output.collect_map(self.iter())
    }
}

impl fmt::Debug for Strings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_are_found_and_written_in_order() {
        let strings: Strings = serde_json::from_str(r#"{"b":"{\"é\":1}","a":"","c":"3"}"#).unwrap();
        assert_eq!(
            ["a", "b", "c", "d"].map(|key| strings.get(key)),
            [Some(""), Some(r#"{"é":1}"#), Some("3"), None]
        );
        assert_eq!(serde_json::to_string(&strings).unwrap(), r#"{"a":"","b":"{\"é\":1}","c":"3"}"#);
        assert_eq!(strings, strings.to_map().into_iter().rev().collect());
        assert!(serde_json::from_str::<Strings>("null").unwrap().is_empty());
    }
}
