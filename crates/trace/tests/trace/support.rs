//! Short ways to make and load traces.

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
};

use sirdar_trace::{Analysis, Rank, discover, synthetic::Job};
use tempfile::TempDir;

pub fn real(path: &str) -> Option<PathBuf> {
    crate::shared::shared(&format!("traces/{path}"))
}

pub fn load(path: &Path) -> Vec<Rank> {
    discover(&[path.to_owned()]).unwrap().load(&|_| ()).unwrap().ranks
}

pub fn analyse(path: &Path) -> Analysis {
    Analysis::new(discover(&[path.to_owned()]).unwrap().digests(&|_| ()).unwrap().ranks, None)
        .unwrap()
}

pub fn simulate(job: &Job) -> TempDir {
    let folder = TempDir::new().unwrap();
    job.write(folder.path()).unwrap();
    folder
}

pub fn folder<C: AsRef<[u8]>>(files: &[(&str, C)]) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (name, content) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    folder
}

/// Loads one trace. The folder must outlive any reading of arguments.
pub fn load_text(text: impl AsRef<[u8]>) -> (Rank, TempDir) {
    let folder = folder(&[("trace.json", text)]);
    (load(folder.path()).remove(0), folder)
}

pub fn gzip(content: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(content).unwrap();
    encoder.finish().unwrap()
}

pub fn slices(rank: &Rank) -> impl Iterator<Item = sirdar_trace::Slice<'_>> {
    (0..rank.slices.len() as u32).map(|index| rank.slice(sirdar_trace::SliceId(index)))
}

/// Each straggler's rank and kind of cause, worst first.
pub fn verdict(analysis: &Analysis) -> Vec<(u32, &'static str)> {
    analysis
        .report()
        .stragglers
        .iter()
        .map(|straggler| (straggler.rank, straggler.cause.label()))
        .collect()
}

/// The one file under `folder` whose path contains `part`.
pub fn file_in(folder: &Path, part: &str) -> PathBuf {
    let found = discover(&[folder.to_owned()]).unwrap();
    let mut files = found.sources.into_iter().flat_map(|source| source.files);
    files
        .find(|file| {
            file.strip_prefix(folder.canonicalize().unwrap())
                .unwrap()
                .to_str()
                .unwrap()
                .contains(part)
        })
        .unwrap()
}
