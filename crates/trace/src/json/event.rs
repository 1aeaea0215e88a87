//! One event, borrowed from the text. This is the only module that knows the JSON parser.

use std::borrow::Cow;

use jiter::{Jiter, JiterError, JiterErrorType, JsonErrorType, Peek};

use crate::{Kind, import::classify, time::parse_micros};

/// The members of an event that the format defines. Strings have no quotes but are still escaped.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Event<'a> {
    /// The letter in `ph`, or 0 without one.
    pub phase: u8,
    pub kind: Kind,
    pub start: Option<i64>,
    pub duration: i64,
    pub name: &'a [u8],
    pub category: &'a [u8],
    pub pid: &'a [u8],
    pub tid: &'a [u8],
    pub id: &'a [u8],
    /// As JSON text.
    pub args: &'a [u8],
}

pub enum Fault {
    /// The text ends too soon to tell whether it is well formed.
    Incomplete,
    Malformed,
}

impl<'a> Event<'a> {
    /// Reads the object at the start of `bytes`. Also returns its length.
    pub(super) fn parse(bytes: &'a [u8]) -> Result<(Self, usize), Fault> {
        Self::parse_members(bytes).map_err(|error| fault(&error, bytes.len()))
    }

    fn parse_members(bytes: &'a [u8]) -> Result<(Self, usize), JiterError> {
        let mut event = Self::default();
        let mut json = Jiter::new(bytes).with_allow_inf_nan();
        let mut key = json.next_object_bytes()?;
        while let Some(name) = key {
            match name {
                b"ph" => event.phase = scalar(&mut json)?.first().copied().unwrap_or(0),
                b"ts" => event.start = parse_micros(scalar(&mut json)?),
                b"dur" => event.duration = parse_micros(scalar(&mut json)?).unwrap_or(0),
                b"name" => event.name = scalar(&mut json)?,
                b"cat" => event.category = scalar(&mut json)?,
                b"pid" => event.pid = scalar(&mut json)?,
                b"tid" => event.tid = scalar(&mut json)?,
                b"id" | b"id2" => event.id = scalar(&mut json)?,
                b"args" => event.args = value(&mut json)?,
                _ => json.next_skip()?,
            }
            key = json.next_key_bytes()?;
        }
        if matches!(event.phase, b'X' | b'B') {
            event.kind = classify(&event);
        }
        Ok((event, json.current_index()))
    }
}

fn fault(error: &JiterError, length: usize) -> Fault {
    use JsonErrorType::*;
    /// A cut inside a token, such as a pair of `\u` escapes, is reported at the token's start.
    const LONGEST_TOKEN: usize = 12;
    match error.error_type {
        JiterErrorType::JsonError(
            EofWhileParsingList
            | EofWhileParsingObject
            | EofWhileParsingString
            | EofWhileParsingValue,
        ) => Fault::Incomplete,
        _ if error.index + LONGEST_TOKEN >= length => Fault::Incomplete,
        _ => Fault::Malformed,
    }
}

/// The text of the next value.
fn value<'a>(json: &mut Jiter<'a>) -> Result<&'a [u8], JiterError> {
    let peek = json.peek()?;
    let start = json.current_index();
    json.known_skip(peek)?;
    Ok(json.slice_to_current(start))
}

/// The text of the next value, without quotes if it is a string.
#[inline]
fn scalar<'a>(json: &mut Jiter<'a>) -> Result<&'a [u8], JiterError> {
    let peek = json.peek()?;
    let start = json.current_index();
    match peek {
        Peek::String => _ = json.known_bytes()?,
        _ if peek.is_num() => _ = json.known_number_bytes(peek)?,
        _ => json.known_skip(peek)?,
    }
    Ok(unquoted(json.slice_to_current(start)))
}

pub fn unquoted(value: &[u8]) -> &[u8] {
    match value {
        [b'"', inner @ .., b'"'] => inner,
        _ => value,
    }
}

/// Calls `each` with the key and the JSON text of every member of an object, up to any fault.
/// Returns whether `object` is one whole object.
pub fn members<'a>(object: &'a [u8], mut each: impl FnMut(&'a [u8], &'a [u8])) -> bool {
    nested_members(object, |[key], value| each(key, value))
}

/// As [`members`], for objects within objects, `DEPTH` keys down. Text that is cut off still gives
/// the members that are whole.
pub fn nested_members<'a, const DEPTH: usize>(
    object: &'a [u8],
    mut each: impl FnMut([&'a [u8]; DEPTH], &'a [u8]),
) -> bool {
    fn descend<'a, const DEPTH: usize>(
        json: &mut Jiter<'a>,
        (mut keys, level): ([&'a [u8]; DEPTH], usize),
        each: &mut impl FnMut([&'a [u8]; DEPTH], &'a [u8]),
    ) -> Result<(), JiterError> {
        let mut key = json.next_object_bytes()?.map(<[u8]>::len);
        while let Some(length) = key {
            keys[level] = key_just_read(json, length);
            match json.peek()? {
                _ if level + 1 == DEPTH => each(keys, value(json)?),
                Peek::Object => descend(json, (keys, level + 1), each)?,
                other => json.known_skip(other)?,
            }
            key = json.next_key_bytes()?.map(<[u8]>::len);
        }
        Ok(())
    }
    let mut json = Jiter::new(object).with_allow_inf_nan();
    descend(&mut json, ([&[]; DEPTH], 0), &mut each).and_then(|()| json.finish()).is_ok()
}

/// The parser lends a key only until its next call, so the key is found again in the text.
fn key_just_read<'a>(json: &Jiter<'a>, length: usize) -> &'a [u8] {
    let quoted = json.slice_to_current(0).strip_suffix(b":").unwrap_or_default().trim_ascii_end();
    quoted.len().checked_sub(length + 1).map_or(&[], |from| &quoted[from..from + length])
}

/// One member of an object, without quotes if it is a string.
pub fn member<'a>(object: &'a [u8], key: &str) -> Option<&'a [u8]> {
    let mut found = None;
    members(object, |name, value| {
        if name == key.as_bytes() {
            found = Some(unquoted(value));
        }
    });
    found
}

/// The meaning of an escaped string. Bytes that are not UTF-8 become U+FFFD.
pub fn text(escaped: &[u8]) -> Cow<'_, str> {
    let text = str::from_utf8(escaped).map_or_else(|_| String::from_utf8_lossy(escaped), Cow::from);
    if !text.contains('\\') {
        return text;
    }
    serde_json::from_str(&format!("\"{text}\"")).map_or(text, Cow::Owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nested_members_before_a_cut_are_kept() {
        let mut found = Vec::new();
        let cut = br#"{"a": {"x" : 1, "y": [2]}, "flat": 0, "b": {"z": 3, "lost": [4"#;
        let is_whole = nested_members(cut, |[outer, inner], value| {
            found.push([outer, inner, value].map(text).concat());
        });
        assert_eq!((is_whole, found.join(" ")), (false, "ax1 ay[2] bz3".to_owned()));
    }
}
