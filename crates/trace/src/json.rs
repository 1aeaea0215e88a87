//! A parallel reader of the Chrome trace event format that survives damage.
//!
//! The stream is cut into blocks where an event seems to begin, and the blocks are scanned on
//! several threads. A guess can be wrong, inside a string or nested arguments, so it is checked: a
//! block's events count only if the block before it ended cleanly. Otherwise the two are scanned
//! again as one. The result is therefore that of one pass over the whole stream.

mod blocks;
mod event;
mod repair;
mod scan;

use std::{
    io::Read,
    sync::{Condvar, Mutex, PoisonError},
};

use blocks::{Block, Blocks};
pub use event::Event;
pub(crate) use event::{member, members, nested_members, text, unquoted};
pub(crate) use scan::first_item;
use scan::{Item, Scan, Stop, scan};

/// The size of the largest event. Larger ones are lost, with a warning.
pub const EVENT_LIMIT: usize = 16 << 20;

/// How much may come before `traceEvents`, and how much is read after it.
const ENVELOPE_LIMIT: usize = 64 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub threads: usize,
    pub block_size: usize,
}

impl Options {
    /// Blocks that stay in a core's own cache between reading and scanning.
    pub fn with_threads(threads: usize) -> Self {
        Self { threads, block_size: 256 << 10 }
    }
}

/// What there was besides whole events.
#[derive(Debug, Default, PartialEq)]
pub struct Outcome {
    /// The text before and after the array of events.
    pub envelope: Vec<u8>,
    /// Events that broke the rules of JSON and were mended.
    pub repaired: Tally,
    pub lost: Tally,
    pub ending: Ending,
    /// Why the stream could not be read to its end.
    pub read_error: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tally {
    pub count: u64,
    pub first_offset: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Ending {
    Closed,
    /// The array has no closing bracket.
    #[default]
    Open,
    /// The stream ends inside the event that begins at this offset.
    Cut(u64),
    /// The array is closed, but the object around it is not.
    CutAfter,
    /// A bare array is followed by this many bytes of something else.
    Surplus(usize),
}

impl Tally {
    pub(crate) fn add(&mut self, offset: u64) {
        if self.count == 0 {
            self.first_offset = offset;
        }
        self.count += 1;
    }
}

impl Outcome {
    /// The value of a member beside `traceEvents`, even if its neighbours are malformed.
    pub fn member(&self, key: &str) -> Option<serde_json::Value> {
        let value = blocks::after_key(&self.envelope, key)?;
        // A number at the very end may have lost digits.
        if self.envelope[value..].iter().all(u8::is_ascii_digit) {
            return None;
        }
        let mut values = serde_json::Deserializer::from_slice(&self.envelope[value..]);
        serde::Deserialize::deserialize(&mut values).ok()
    }
}

/// Gives `sink` each event with its offset in the stream, in order.
///
/// # Errors
/// The reason, if the stream is not a trace at all.
pub fn read(
    input: &mut (dyn Read + Send),
    options: Options,
    sink: &mut (dyn FnMut(&Event<'_>, u64) + Send),
) -> Result<Outcome, String> {
    let (blocks, envelope) = Blocks::open(input, options.block_size)?;
    let blocks = Mutex::new(blocks);
    let outcome = Outcome { envelope, ..Outcome::default() };
    let splicer = Mutex::new(Splicer {
        sink,
        outcome,
        turn: 0,
        left_over: Vec::new(),
        dropping: None,
        trailer: None,
    });
    let next_turn = Condvar::new();
    let work = || {
        let mut block = Block::default();
        while blocks.lock().is_ok_and(|mut blocks| blocks.next(&mut block)) {
            // Declared first, so that the others wake even if this thread panics with the lock.
            let _wake = WakeOnDrop(&next_turn);
            let guess = scan(block.bytes(), block.is_last);
            let turn =
                splicer.lock().and_then(|s| next_turn.wait_while(s, |s| s.turn != block.number));
            let Ok(mut splicer) = turn else { return };
            splicer.take(&block, guess);
        }
    };
    std::thread::scope(|scope| {
        for _ in 1..options.threads {
            scope.spawn(work);
        }
        work();
    });
    let mut outcome = splicer.into_inner().unwrap_or_else(PoisonError::into_inner).finish();
    outcome.read_error = blocks.into_inner().unwrap_or_else(PoisonError::into_inner).error;
    Ok(outcome)
}

struct WakeOnDrop<'a>(&'a Condvar);

impl Drop for WakeOnDrop<'_> {
    fn drop(&mut self) {
        self.0.notify_all();
    }
}

/// Takes the scanned blocks in order, and checks each guess against the block before.
struct Splicer<'a> {
    sink: &'a mut (dyn FnMut(&Event<'_>, u64) + Send),
    outcome: Outcome,
    turn: u64,
    /// The end of the previous block, if it stopped inside an event.
    left_over: Vec<u8>,
    /// Where the rest of an event that was over the limit begins. It has been counted as lost.
    dropping: Option<u64>,
    /// What follows the array, once it has closed.
    trailer: Option<Vec<u8>>,
}

impl Splicer<'_> {
    fn take(&mut self, block: &Block, guess: Scan<'_>) {
        self.turn += 1;
        if let Some(trailer) = &mut self.trailer {
            if trailer.len() < ENVELOPE_LIMIT || block.is_last {
                trailer.extend_from_slice(block.bytes());
            }
        } else if self.left_over.is_empty() {
            self.accept(block.bytes(), block.offset, guess);
        } else {
            let mut joined = std::mem::take(&mut self.left_over);
            let offset = block.offset - joined.len() as u64;
            joined.extend_from_slice(block.bytes());
            self.accept(&joined, offset, scan(&joined, block.is_last));
        }
    }

    fn accept(&mut self, bytes: &[u8], offset: u64, scan: Scan<'_>) {
        for (at, item) in &scan.items {
            let at = offset + *at as u64;
            match item {
                Item::Repaired(_) => self.outcome.repaired.add(at),
                Item::Lost if self.dropping != Some(at) => self.outcome.lost.add(at),
                Item::Whole(_) | Item::Lost => {}
            }
            item.with_event(|event| (self.sink)(event, at));
        }
        match scan.stop {
            Stop::Clean => {}
            Stop::Inside(at) if bytes.len() - at > EVENT_LIMIT => {
                let start = offset + at as u64;
                if self.dropping.replace(offset + bytes.len() as u64) != Some(start) {
                    self.outcome.lost.add(start);
                }
            }
            Stop::Inside(at) => self.left_over = bytes[at..].to_vec(),
            Stop::Cut(at) => self.outcome.ending = Ending::Cut(offset + at as u64),
            Stop::Closed(after) => self.trailer = Some(bytes[after..].to_vec()),
        }
    }

    fn finish(mut self) -> Outcome {
        if let Some(trailer) = self.trailer {
            let rest = trailer.trim_ascii();
            self.outcome.ending = match self.outcome.envelope.is_empty() {
                true if !rest.is_empty() => Ending::Surplus(rest.len()),
                false if !rest.ends_with(b"}") => Ending::CutAfter,
                _ => Ending::Closed,
            };
            self.outcome.envelope.extend(trailer);
        }
        self.outcome
    }
}
