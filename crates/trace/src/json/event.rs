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
pub fn members<'a>(object: &'a [u8], mut each: impl FnMut(&[u8], &'a [u8])) -> bool {
    let mut json = Jiter::new(object).with_allow_inf_nan();
    let mut walk = || {
        let mut key = json.next_object_bytes()?.map(<[u8]>::len);
        while let Some(length) = key {
            let before_colon = json.slice_to_current(0).strip_suffix(b":").unwrap_or_default();
            let quoted = before_colon.trim_ascii_end();
            let name =
                quoted.len().checked_sub(length + 1).map(|from| &quoted[from..from + length]);
            each(name.unwrap_or_default(), value(&mut json)?);
            key = json.next_key_bytes()?.map(<[u8]>::len);
        }
        json.finish()
    };
    walk().is_ok()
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
