//! Writes one merged trace for Perfetto, and tables as CSV.

mod merged;
mod tables;

use std::{
    fs::{File, Permissions},
    io::{self, BufWriter, Read, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use flate2::{Compression, write::GzEncoder};
pub use merged::Merged;
pub use tables::write_tables;

use crate::{Clocks, Error, Result, input};

/// The member by which a merged trace is known, so that it is not taken for one more rank.
pub(crate) const MARK: &str = "sirdarExport";

/// Whether a file is a merged trace or a saved alignment, going by how those begin.
pub(crate) fn is_own(path: &Path) -> bool {
    let mut start = Vec::new();
    let read = input::open(path, &|_| ()).and_then(|file| file.take(64).read_to_end(&mut start));
    start.retain(|byte| !byte.is_ascii_whitespace());
    read.is_ok()
        && (start.starts_with(format!("{{\"{MARK}\"").as_bytes())
            || start.starts_with(b"{\"version\"") && Clocks::read(path).is_ok())
}

/// Creates or replaces a file, whole or not at all. A name that ends in `.gz` is gzipped.
pub fn write_file<T>(path: &Path, fill: impl FnOnce(&mut dyn Write) -> Result<T>) -> Result<T> {
    let failed = Error::writing(path);
    // A device or a pipe, such as /dev/stdout, must not be replaced.
    if path.metadata().is_ok_and(|existing| !existing.is_file()) {
        return buffered(File::create(path).map_err(&failed)?, fill, &failed)
            .map(|(result, _)| result);
    }
    let folder =
        path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let draft = tempfile::Builder::new()
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(folder)
        .map_err(&failed)?;
    let (result, draft) = if path.extension().is_some_and(|extension| extension == "gz") {
        let (result, gzip) = buffered(GzEncoder::new(draft, Compression::new(3)), fill, &failed)?;
        (result, gzip.finish().map_err(&failed)?)
    } else {
        buffered(draft, fill, &failed)?
    };
    draft.persist(path).map_err(|error| failed(error.error))?;
    Ok(result)
}

fn buffered<W: Write, T>(
    out: W,
    fill: impl FnOnce(&mut dyn Write) -> Result<T>,
    failed: &dyn Fn(io::Error) -> Error,
) -> Result<(T, W)> {
    let mut out = BufWriter::with_capacity(1 << 18, out);
    let result = fill(&mut out)?;
    Ok((result, out.into_inner().map_err(|error| failed(error.into_error()))?))
}
