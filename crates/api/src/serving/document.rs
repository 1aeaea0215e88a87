//! Parts of a spec that are handed on rather than understood.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error as _};
use serde_json::{Value, value::RawValue};

/// JSON in a canonical form: members in order, and none of them null.
///
/// Two documents that mean the same are therefore the same text, however often a server or a merge patch has rewritten
/// them, and text is a tenth the size of a tree.
#[derive(Clone, Debug)]
pub struct Document(Box<RawValue>);

impl Document {
    pub fn text(&self) -> &str {
        self.0.get()
    }

    /// A copy that can be changed.
    pub fn to_value(&self) -> Value {
        serde_json::from_str(self.text()).unwrap_or_default()
    }

    /// Reads the document as a `T`. The error is the path of the member at fault, and what is wrong with it.
    pub fn parse<'a, T: Deserialize<'a>>(&'a self) -> Result<T, (String, String)> {
        serde_json::from_str(self.text()).or_else(|_| {
            serde_path_to_error::deserialize(self.to_value())
                .map_err(|error| (error.path().to_string(), error.inner().to_string()))
        })
    }
}

impl Default for Document {
    fn default() -> Self {
        Self(RawValue::from_string("{}".to_owned()).expect("an empty object is JSON"))
    }
}

impl PartialEq for Document {
    fn eq(&self, other: &Self) -> bool {
        self.text() == other.text()
    }
}

impl Serialize for Document {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(output)
    }
}

impl<'de> Deserialize<'de> for Document {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let mut value = Value::deserialize(input)?;
        if value.is_null() {
            return Ok(Self::default());
        }
        drop_nulls(&mut value);
        value.sort_all_objects();
        serde_json::value::to_raw_value(&value).map(Self).map_err(D::Error::custom)
    }
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(members) => members.retain(|_, member| {
            drop_nulls(member);
            !member.is_null()
        }),
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spelling_order_and_nulls_make_no_difference() {
        let read = |json: &str| serde_json::from_str::<Document>(json).unwrap();
        let document = read(r#"{"b": [{"x": null, "y": "\u003c"}], "a": 1, "c": null}"#);
        assert_eq!(document.text(), r#"{"a":1,"b":[{"y":"<"}]}"#);
        assert_eq!(read("null"), Document::default());
        let (path, _) = document.parse::<std::collections::BTreeMap<String, u8>>().unwrap_err();
        assert_eq!(path, "b");
    }
}
