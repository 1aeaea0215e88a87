use std::{
    io,
    path::{Path, PathBuf},
};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {}: {cause}", path.display())]
    Read { path: PathBuf, cause: io::Error },

    #[error("cannot write {}: {cause}", path.display())]
    Write { path: PathBuf, cause: io::Error },

    #[error("{} is not a trace: {reason}", path.display())]
    NotATrace { path: PathBuf, reason: String },

    #[error(
        "{} holds raw profiler data only: export it first, with \
         `torch_npu.profiler.profiler.analyse` or `msprof --export=on`",
        .0.display()
    )]
    RawData(PathBuf),

    #[error(
        "no traces in {0}: looked for trace_view.json, msprof_*.json, Ascend databases, \
         communication.json, and Kineto or Chrome *.json[.gz] files"
    )]
    NothingFound(String),

    #[error(
        "duplicate rank {rank}: it is in both {} and {}; pass the paths of one recording only",
        first.display(), second.display()
    )]
    DuplicateRank { rank: u32, first: PathBuf, second: PathBuf },

    #[error("rank {0} is not among the traces; `sirdar trace info` lists those that are")]
    NoSuchRank(u32),

    #[error("{} is not a usable alignment file: {reason}", path.display())]
    BadAlignment { path: PathBuf, reason: String },
}

impl Error {
    pub(crate) fn reading(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Read { path: path.to_owned(), cause }
    }

    pub(crate) fn writing(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Write { path: path.to_owned(), cause }
    }

    pub(crate) fn not_a_trace(path: &Path, reason: impl ToString) -> Self {
        Self::NotATrace { path: path.to_owned(), reason: reason.to_string() }
    }
}
