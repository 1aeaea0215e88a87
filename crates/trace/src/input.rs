//! Opening input files, gzipped or not. They are only ever read.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read},
    path::Path,
};

use flate2::bufread::MultiGzDecoder;

use crate::Progress;

/// The most that one gzip file may inflate to.
const INFLATED_LIMIT: u64 = 64 << 30;

/// The largest file beside a trace that is read whole, such as `communication.json`.
const SIDE_FILE_LIMIT: u64 = 1 << 30;

const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
pub const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

pub type Input<'a> = Box<dyn Read + Send + 'a>;

/// The content of a file. `progress` hears of the bytes taken from the disk.
pub fn open<'a>(path: &Path, progress: Progress<'a>) -> io::Result<Input<'a>> {
    let mut file = BufReader::with_capacity(1 << 16, Reporting(File::open(path)?, progress));
    Ok(if file.fill_buf()?.starts_with(GZIP_MAGIC) {
        Box::new(Limited::new(MultiGzDecoder::new(file), INFLATED_LIMIT))
    } else {
        Box::new(file)
    })
}

pub fn is_gzip(path: &Path) -> io::Result<bool> {
    let mut start = Vec::new();
    File::open(path)?.take(2).read_to_end(&mut start)?;
    Ok(start == GZIP_MAGIC)
}

/// The whole of a small file, without its byte-order mark.
pub fn read_side_file(path: &Path) -> io::Result<Vec<u8>> {
    let mut content = Vec::new();
    Limited::new(open(path, &|_| ())?, SIDE_FILE_LIMIT).read_to_end(&mut content)?;
    if content.starts_with(BYTE_ORDER_MARK) {
        content.drain(..BYTE_ORDER_MARK.len());
    }
    Ok(content)
}

struct Reporting<'a>(File, Progress<'a>);

impl Read for Reporting<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&count| self.1(count as u64))
    }
}

/// Fails past a limit, where [`Read::take`] would end as if nothing were missing.
struct Limited<R> {
    inner: R,
    read: u64,
    limit: u64,
}

impl<R> Limited<R> {
    fn new(inner: R, limit: u64) -> Self {
        Self { inner, read: 0, limit }
    }
}

impl<R: Read> Read for Limited<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        self.read += count as u64;
        if self.read > self.limit {
            let message = format!("its content passes the limit of {} GiB", self.limit >> 30);
            return Err(io::Error::other(message));
        }
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn endless_content_stops_at_the_limit() {
        let error = io::copy(&mut Limited::new(io::repeat(0), 100_000), &mut io::sink());
        assert!(error.unwrap_err().to_string().contains("passes the limit"));
    }
}
