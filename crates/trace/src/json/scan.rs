//! Finds the events in a stretch of text, and finds its way back after damage.

use super::{
    event::{Event, Fault, members},
    repair::repair,
};

pub struct Scan<'a> {
    /// Each with its position in the text.
    pub items: Vec<(usize, Item<'a>)>,
    pub stop: Stop,
}

pub enum Item<'a> {
    Whole(Event<'a>),
    /// The mended text of an event.
    Repaired(Vec<u8>),
    Lost,
}

pub enum Stop {
    /// The text ends between two events.
    Clean,
    /// More text is needed to decide about the event that begins here.
    Inside(usize),
    /// The stream ends inside the event that begins here.
    Cut(usize),
    /// The array has closed just before this position.
    Closed(usize),
}

impl Item<'_> {
    pub fn with_event<T>(&self, then: impl FnOnce(&Event<'_>) -> T) -> Option<T> {
        match self {
            Self::Whole(event) => Some(then(event)),
            Self::Repaired(text) => Event::parse(text).ok().map(|(event, _)| then(&event)),
            Self::Lost => None,
        }
    }

    fn mended(damaged: &[u8]) -> Self {
        let text = repair(damaged);
        match Event::parse(&text) {
            Ok((event, length))
                if event.phase != 0 && skip_separators(&text, length) == text.len() =>
            {
                Self::Repaired(text)
            }
            _ => Self::Lost,
        }
    }
}

/// Scans text that begins between two events. `is_last` says that no more will follow.
///
/// What is decided at a position depends only on the text from there on. That is what lets blocks
/// be scanned apart and then joined.
pub fn scan(bytes: &[u8], is_last: bool) -> Scan<'_> {
    scan_up_to(usize::MAX, bytes, is_last)
}

/// The item at the start of the text, with its position, if the text shows all of it.
pub fn first_item(bytes: &[u8], is_last: bool) -> Option<(usize, Item<'_>)> {
    scan_up_to(1, bytes, is_last).items.pop()
}

fn scan_up_to(most: usize, bytes: &[u8], is_last: bool) -> Scan<'_> {
    let all_utf8 = str::from_utf8(bytes).is_ok();
    let mut items = Vec::with_capacity(most.min(bytes.len() / 128));
    let mut at = 0;
    let stop = loop {
        at = skip_separators(bytes, at);
        match bytes.get(at) {
            None => break Stop::Clean,
            _ if items.len() == most => break Stop::Inside(at),
            Some(b']') => break Stop::Closed(at + 1),
            Some(_) => {}
        }
        let next = match whole_event(&bytes[at..], is_last) {
            Ok((event, length)) => {
                let text = &bytes[at..at + length];
                let sound = all_utf8 || str::from_utf8(text).is_ok();
                let lossy = || Item::Repaired(String::from_utf8_lossy(text).into_owned().into());
                items.push((at, if sound { Item::Whole(event) } else { lossy() }));
                at += length;
                continue;
            }
            Err(Fault::Incomplete) if !is_last => break Stop::Inside(at),
            Err(_) => next_event(bytes, at, is_last),
        };
        let end = match next {
            None if !is_last => break Stop::Inside(at),
            _ => next.or_else(|| array_end(bytes, at)).unwrap_or(bytes.len()),
        };
        match Item::mended(&bytes[at..end]) {
            Item::Lost if end == bytes.len() => break Stop::Cut(at),
            item => items.push((at, item)),
        }
        at = end;
    };
    Scan { items, stop }
}

/// Whether the brace at `at` follows `},` and is followed by a key. Nested objects can, too.
pub fn seems_to_begin_event(bytes: &[u8], at: usize) -> bool {
    let before = bytes[..at].trim_ascii_end().strip_suffix(b",");
    before.is_some_and(|before| before.trim_ascii_end().ends_with(b"}"))
        && matches!(bytes[at + 1..].trim_ascii_start(), [b'"', b'a'..=b'z', ..])
}

fn skip_separators(bytes: &[u8], from: usize) -> usize {
    let is_separator = |byte: &&u8| **byte == b',' || byte.is_ascii_whitespace();
    from + bytes[from..].iter().take_while(is_separator).count()
}

/// An event, unless what follows shows that a stray quote has closed it early.
#[inline]
fn whole_event(bytes: &[u8], is_last: bool) -> Result<(Event<'_>, usize), Fault> {
    let (event, length) = Event::parse(bytes)?;
    match bytes[length..].trim_ascii_start().first() {
        Some(b',' | b']' | b'{') => Ok((event, length)),
        Some(_) => Err(Fault::Malformed),
        None if is_last => Ok((event, length)),
        None => Err(Fault::Incomplete),
    }
}

/// The start of the event after the damaged one at `damaged`, if the text so far shows it.
fn next_event(bytes: &[u8], damaged: usize, is_last: bool) -> Option<usize> {
    let bytes = &bytes[damaged..];
    for at in memchr::memchr_iter(b'{', bytes).filter(|&at| seems_to_begin_event(bytes, at)) {
        match Event::parse(&bytes[at..]) {
            Ok((nested, _)) if nested.phase == 0 => {}
            Err(Fault::Incomplete) if !is_last => return None,
            _ => return Some(damaged + at),
        }
    }
    None
}

/// The bracket that closes the array after a damaged last event: the one that a well-formed
/// remainder of the file follows.
fn array_end(bytes: &[u8], damaged: usize) -> Option<usize> {
    let ends_file =
        |rest: &[u8]| rest.is_empty() || members(&[b"{\"\":0", rest].concat(), |_, _| ());
    memchr::memchr_iter(b']', &bytes[damaged..])
        .map(|at| damaged + at)
        .filter(|&at| bytes[damaged..at].trim_ascii_end().ends_with(b"}"))
        .take(64)
        .find(|&at| ends_file(bytes[at + 1..].trim_ascii()))
}
