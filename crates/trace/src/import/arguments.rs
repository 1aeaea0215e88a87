//! Reads the arguments of slices from their source, on demand.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    path::Path,
};

use super::{Origin, Store, sqlite};
use crate::{
    Error, Instant, Rank, Result, SliceId,
    input::{self, Input},
    json::{self, EVENT_LIMIT},
};

/// A reader of one rank's arguments, as the text of a JSON object.
///
/// A gzipped file is inflated from its start up to the event. So to read many, keep one reader and
/// ask in the order of [`Arguments::sort`].
pub struct Arguments<'a> {
    rank: &'a Rank,
    window: Option<Window>,
    connection: Option<rusqlite::Connection>,
}

impl<'a> Arguments<'a> {
    pub(crate) fn new(rank: &'a Rank) -> Self {
        Self { rank, window: None, connection: None }
    }

    /// `None` if the slice has no arguments. Python's `NaN` and `Infinity` become `null`.
    pub fn of(&mut self, slice: SliceId) -> Result<Option<String>> {
        self.at(self.rank.slices.origin[slice.0 as usize])
    }

    pub fn of_instant(&mut self, instant: &Instant) -> Result<Option<String>> {
        self.at(instant.origin)
    }

    /// Puts slices in the order of their source.
    pub fn sort(&self, slices: &mut [SliceId]) {
        slices.sort_unstable_by_key(|slice| self.rank.slices.origin[slice.0 as usize]);
    }

    pub(crate) fn at(&mut self, origin: Origin) -> Result<Option<String>> {
        let read = match &self.rank.store {
            Store::Json(files) => self.in_json(&files[origin.part()], origin),
            Store::Sqlite(database) => self.in_database(database, origin).map_err(io::Error::other),
            Store::Summaries(_) => Ok(None),
        };
        read.map_err(Error::reading(&self.rank.about.path))
    }

    fn in_database(
        &mut self,
        database: &sqlite::Database,
        origin: Origin,
    ) -> rusqlite::Result<Option<String>> {
        let connection = match &mut self.connection {
            Some(connection) => connection,
            unopened => unopened.insert(database.connect()?),
        };
        Ok(Some(serde_json::Value::Object(sqlite::arguments(connection, origin)?).to_string()))
    }

    fn in_json(&mut self, path: &Path, origin: Origin) -> io::Result<Option<String>> {
        let window = match &mut self.window {
            Some(window) if window.start.part() == origin.part() && window.start <= origin => {
                window
            }
            other => other.insert(Window::open(path, origin)?),
        };
        let mut length = 512;
        while length <= 2 * EVENT_LIMIT {
            let bytes = window.read(origin, length)?;
            let is_last = bytes.len() < length;
            match json::first_item(bytes, is_last) {
                Some((0, item)) => {
                    return Ok(item.with_event(|event| strict(event.args)).flatten());
                }
                None if !is_last => length *= 4,
                _ => break,
            }
        }
        Err(io::Error::other("the file has changed since it was loaded"))
    }
}

/// An object that any JSON parser accepts.
fn strict(args: &[u8]) -> Option<String> {
    let text = str::from_utf8(args).ok().filter(|text| text.starts_with('{'))?;
    if !text.contains("NaN") && !text.contains("Infinity") {
        return Some(text.to_owned());
    }
    let mut is_escaped = false;
    let is_quote = |character| {
        let was_escaped = std::mem::take(&mut is_escaped);
        is_escaped = character == '\\' && !was_escaped;
        character == '"' && !was_escaped
    };
    let mut strict = String::with_capacity(text.len());
    for (piece, in_string) in text.split_inclusive(is_quote).zip([false, true].iter().cycle()) {
        if *in_string || !piece.contains(['N', 'I']) {
            strict.push_str(piece);
        } else {
            let words = ["-Infinity", "Infinity", "NaN"].iter();
            strict += &words.fold(piece.to_owned(), |text, word| text.replace(word, "null"));
        }
    }
    Some(strict)
}

/// A part of a file that moves forwards only.
struct Window {
    input: Input<'static>,
    start: Origin,
    bytes: Vec<u8>,
}

impl Window {
    const READ_AHEAD: usize = 1 << 16;

    fn open(path: &Path, at: Origin) -> io::Result<Self> {
        if input::is_gzip(path)? {
            let input = input::open(path, &|_| ())?;
            return Ok(Self { input, start: Origin::new(at.part(), 0), bytes: Vec::new() });
        }
        let mut file = File::open(path)?;
        file.seek(SeekFrom::Start(at.position()))?;
        Ok(Self { input: Box::new(file), start: at, bytes: Vec::new() })
    }

    /// `length` bytes from `at`, or fewer at the end of the file.
    fn read(&mut self, at: Origin, length: usize) -> io::Result<&[u8]> {
        let mut skip = (at.position() - self.start.position()) as usize;
        if skip + length > self.bytes.len() {
            let unread = skip.saturating_sub(self.bytes.len());
            self.bytes.drain(..skip - unread);
            io::copy(&mut self.input.by_ref().take(unread as u64), &mut io::sink())?;
            // A stream that is cut off still gives what it has.
            let _cut = self
                .input
                .by_ref()
                .take((length + Self::READ_AHEAD) as u64)
                .read_to_end(&mut self.bytes);
            (self.start, skip) = (at, 0);
        }
        Ok(&self.bytes[skip..self.bytes.len().min(skip + length)])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_that_json_lacks_become_null_and_strings_stay_as_they_are() {
        let written = br#"{"a \" NaN\\": [NaN, -Infinity, 1], "Infinity": Infinity}"#;
        let wanted = r#"{"a \" NaN\\": [null, null, 1], "Infinity": null}"#;
        assert_eq!(strict(written).unwrap(), wanted);
    }
}
