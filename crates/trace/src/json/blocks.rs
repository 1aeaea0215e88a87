//! Cuts a stream into blocks that probably begin with an event.

use std::io::{ErrorKind, Read};

use super::{ENVELOPE_LIMIT, scan::seems_to_begin_event};
use crate::input::BYTE_ORDER_MARK;

#[derive(Default)]
pub struct Block {
    /// Reused from block to block, and so longer than its content.
    buffer: Vec<u8>,
    length: usize,
    pub number: u64,
    pub offset: u64,
    pub is_last: bool,
}

impl Block {
    pub fn bytes(&self) -> &[u8] {
        &self.buffer[..self.length]
    }
}

pub struct Blocks<'a> {
    input: &'a mut (dyn Read + Send),
    size: usize,
    /// Read already, and the beginning of the next block.
    carried: Vec<u8>,
    number: u64,
    offset: u64,
    exhausted: bool,
    finished: bool,
    pub error: Option<String>,
}

impl<'a> Blocks<'a> {
    /// Reads up to the first event. Also returns the text before the array, if it is in an object.
    pub fn open(input: &'a mut (dyn Read + Send), size: usize) -> Result<(Self, Vec<u8>), String> {
        let (carried, error) = Default::default();
        let mut blocks = Self {
            input,
            size,
            carried,
            number: 0,
            offset: 0,
            exhausted: false,
            finished: false,
            error,
        };
        let mut head = Block::default();
        loop {
            let more = head.length.max(size.min(4096));
            blocks.fill(&mut head, more);
            let bytes = head.bytes();
            let complete = blocks.exhausted || bytes.len() > ENVELOPE_LIMIT;
            let found = find_array(bytes, complete);
            if let Some((first, in_object)) =
                found.map_err(|why| blocks.error.take().unwrap_or(why.into()))?
            {
                blocks.carried = bytes[first..].to_vec();
                blocks.offset = first as u64;
                return Ok((blocks, if in_object { bytes[..first].to_vec() } else { Vec::new() }));
            }
        }
    }

    /// Overwrites `block` with the next one, if there is one.
    pub fn next(&mut self, block: &mut Block) -> bool {
        if self.finished {
            return false;
        }
        block.length = self.carried.len();
        block.buffer.resize(block.buffer.len().max(block.length), 0);
        block.buffer[..block.length].copy_from_slice(&self.carried);
        self.carried.clear();
        self.fill(block, self.size);
        if !self.exhausted {
            let bytes = block.bytes();
            let cut = memchr::memrchr_iter(b'{', bytes).find(|&at| seems_to_begin_event(bytes, at));
            let cut = cut.unwrap_or(bytes.len());
            self.carried.extend_from_slice(&bytes[cut..]);
            block.length = cut;
        }
        (block.number, block.offset, block.is_last) = (self.number, self.offset, self.exhausted);
        self.number += 1;
        self.offset += block.length as u64;
        self.finished = self.exhausted;
        true
    }

    /// Appends `more` bytes. A read error ends the stream, so that what came before it is kept.
    fn fill(&mut self, block: &mut Block, more: usize) {
        let wanted = block.length + more;
        block.buffer.resize(block.buffer.len().max(wanted), 0);
        while block.length < wanted && !self.exhausted {
            match self.input.read(&mut block.buffer[block.length..wanted]) {
                Ok(0) => self.exhausted = true,
                Ok(count) => block.length += count,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => (self.exhausted, self.error) = (true, Some(error.to_string())),
            }
        }
    }
}

/// Where the events begin and whether an object encloses them; `None` if more must be read.
fn find_array(bytes: &[u8], complete: bool) -> Result<Option<(usize, bool)>, &'static str> {
    let content = bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(bytes).trim_ascii_start();
    let after_first = bytes.len() - content.len() + 1;
    let reason = match content.first() {
        Some(b'[') => return Ok(Some((after_first, false))),
        Some(b'{') => match after_key(bytes, "traceEvents") {
            Some(value) if bytes.get(value) == Some(&b'[') => return Ok(Some((value + 1, true))),
            _ => "it is a JSON object with no `traceEvents` array",
        },
        None => "it is empty",
        Some(_) if bytes.len() < BYTE_ORDER_MARK.len() => "it is too short",
        Some(_) => return Err("it is neither JSON in UTF-8 nor an SQLite database"),
    };
    if complete { Err(reason) } else { Ok(None) }
}

/// Where the value of the first member named `key` begins.
pub fn after_key(bytes: &[u8], key: &str) -> Option<usize> {
    let key = format!("\"{key}\"");
    memchr::memmem::find_iter(bytes, &key).find_map(|at| {
        let value = bytes[at + key.len()..].trim_ascii_start().strip_prefix(b":")?;
        Some(bytes.len() - value.trim_ascii_start().len())
    })
}
