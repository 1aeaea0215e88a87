//! Finds the recordings under the paths that the user gave, and the files of each.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use walkdir::WalkDir;

use crate::{Error, Result, export, import::side_files};

pub(crate) const OUTPUT_FOLDER: &str = "ASCEND_PROFILER_OUTPUT";
const MSPROF_FOLDER: &str = "mindstudio_profiler_output";
pub(crate) const COMMUNICATION: &str = "communication.json";
pub(crate) const STEP_TIMES: &str = "step_trace_time.csv";
pub(crate) const KERNELS: &str = "kernel_details.csv";

/// The recordings under some paths. Nothing has been parsed yet.
#[derive(Debug)]
pub struct Found {
    /// In order of path, with `rank2` before `rank10`.
    pub sources: Vec<Source>,
    /// Folders that were passed over, and why.
    pub warnings: Vec<String>,
}

/// One recording of one rank.
#[derive(Clone, Debug)]
pub struct Source {
    /// Its timeline, whole or in parts; or else its summaries.
    pub files: Vec<PathBuf>,
    pub bytes: u64,
    /// The folder of an Ascend recording, where the files that describe it are.
    pub(crate) folder: Option<PathBuf>,
    pub(crate) summaries_only: bool,
    /// Whether the user named the file itself. If so, failing to read it is an error.
    pub(crate) named: bool,
}

/// How a file holds a recording. Where a folder has several, the first of these is loaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Form {
    TraceView,
    FrameworkDb,
    Msprof,
    MsprofSlice,
    MsprofIteration,
    MsprofDb,
    Summary,
    /// A file that stands alone.
    Single,
}

/// Looks for traces in files and folders. A folder may be any number of levels above them.
pub fn discover(paths: &[PathBuf]) -> Result<Found> {
    let mut walk = Walk::default();
    for path in paths {
        walk.visit(path)?;
    }
    let mut sources: Vec<_> =
        walk.recordings.into_iter().flat_map(|(home, forms)| choose(&home, forms)).collect();

    sources.sort_by_cached_key(|source| natural_order(source.path()));

    // torch_npu keeps msprof's output inside its own folder, and has merged it into its own.
    let timelines = sources.iter().filter(|source| !source.summaries_only);
    let homes: BTreeSet<_> = timelines.filter_map(|source| source.folder.clone()).collect();
    sources.retain(|source| {
        let mut above = source.folder.iter().flat_map(|folder| folder.ancestors());
        let msprof = above.find(|folder| file_name(folder).starts_with("PROF_"));
        source.named || !msprof.and_then(Path::parent).is_some_and(|parent| homes.contains(parent))
    });

    let used: BTreeSet<_> = sources.iter().flat_map(|source| source.files[0].ancestors()).collect();
    let is_raw = |folder: &&PathBuf| {
        !used.contains(folder.as_path())
            && !folder.ancestors().skip(1).any(|above| walk.marked.contains(above))
    };
    let mut raw = walk.marked.iter().filter(is_raw).map(|folder| Error::RawData(folder.clone()));
    if sources.is_empty() {
        let places: Vec<_> = paths.iter().map(|path| path.display().to_string()).collect();
        return Err(raw.next().unwrap_or_else(|| Error::NothingFound(places.join(", "))));
    }
    walk.warnings.extend(raw.map(|error| error.to_string()));
    Ok(Found { sources, warnings: walk.warnings })
}

impl Found {
    /// The total that a load's progress adds up to.
    pub fn bytes(&self) -> u64 {
        self.sources.iter().map(|source| source.bytes).sum()
    }

    /// Whether `path` is one of the files that are read. An earlier export or alignment that lies
    /// among them is not.
    pub fn includes(&self, path: &Path) -> bool {
        let Ok(path) = path.canonicalize() else { return false };
        let is_it = |file: &PathBuf| file.canonicalize().is_ok_and(|file| file == path);
        self.sources.iter().any(|source| {
            let is_timeline = source.files.iter().any(is_it);
            is_timeline && (source.named || !export::is_own(&path))
                || source.folder.iter().flat_map(|folder| side_files(folder)).any(|it| is_it(&it))
        })
    }
}

impl Source {
    /// The file, or the folder when there are several.
    pub fn path(&self) -> &Path {
        match (&self.files[..], &self.folder) {
            ([_, _, ..], Some(folder)) => folder,
            (files, _) => &files[0],
        }
    }
}

struct File {
    path: PathBuf,
    bytes: u64,
    named: bool,
}

#[derive(Default)]
struct Walk {
    /// By the recording's folder, or by the file itself if it stands alone.
    recordings: BTreeMap<PathBuf, BTreeMap<Form, Vec<File>>>,
    /// Folders that a profiler made.
    marked: BTreeSet<PathBuf>,
    seen: BTreeSet<PathBuf>,
    warnings: Vec<String>,
}

impl Walk {
    fn visit(&mut self, path: &Path) -> Result<()> {
        let metadata = path.metadata().map_err(Error::reading(path))?;
        // The folders above a file say which rank it is, however short the path given.
        let path = &path.canonicalize().unwrap_or_else(|_| path.to_owned());
        if !metadata.is_dir() {
            self.add(File { path: path.clone(), bytes: metadata.len(), named: true });
            return Ok(());
        }
        let visible = |entry: &walkdir::DirEntry| {
            entry.depth() == 0 || !file_name(entry.path()).starts_with('.')
        };
        for entry in WalkDir::new(path)
            .follow_links(true)
            .sort_by_file_name()
            .into_iter()
            .filter_entry(visible)
        {
            let entry = match entry {
                Ok(entry) => entry,
                Err(error) => {
                    self.warnings.push(error.to_string());
                    continue;
                }
            };
            let name = file_name(entry.path());
            if entry.file_type().is_file() {
                if name.starts_with("profiler_info") {
                    self.marked.extend(entry.path().parent().map(Path::to_owned));
                }
                let bytes = entry.metadata().map_or(0, |metadata| metadata.len());
                self.add(File { path: entry.into_path(), bytes, named: false });
            } else if name.starts_with("PROF_")
                || name.ends_with("_ascend_pt")
                || name.ends_with("_ascend_ms")
            {
                self.marked.insert(entry.into_path());
            }
        }
        Ok(())
    }

    fn add(&mut self, file: File) {
        let Some(form) = form(&file.path).or(file.named.then_some(Form::Single)) else { return };
        // A file beside its own gzipped copy, or reached by two paths, counts once.
        let plain = file.path.with_file_name(file_name(&file.path));
        if self.seen.insert(plain) {
            let home = if form == Form::Single { &file.path } else { home(&file.path) };
            self.recordings.entry(home.to_owned()).or_default().entry(form).or_default().push(file);
        }
    }
}

/// The last part of a path, without `.gz`.
pub(crate) fn file_name(path: &Path) -> &str {
    let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    name.strip_suffix(".gz").unwrap_or(name)
}

/// A key by which runs of digits sort as numbers.
fn natural_order(path: &Path) -> Vec<(usize, Vec<u8>)> {
    let bytes = path.as_os_str().as_encoded_bytes();
    let runs = bytes.chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    runs.map(|run| (if run[0].is_ascii_digit() { run.len() } else { usize::MAX }, run.to_vec()))
        .collect()
}

fn form(path: &Path) -> Option<Form> {
    let (name, folder) = (file_name(path), path.parent().map_or("", file_name));
    let is = |prefix, suffix| name.starts_with(prefix) && name.ends_with(suffix);
    let describes = ["profiler_info", "profiler_metadata", "communication_matrix", "msprof_tx"];
    let in_raw_data =
        || path.ancestors().skip(1).take(3).any(|above| file_name(above).starts_with("PROF_"));
    Some(match name {
        "trace_view.json" => Form::TraceView,
        COMMUNICATION | STEP_TIMES | KERNELS => Form::Summary,
        _ if describes.iter().any(|prefix| name.starts_with(prefix)) => return None,
        _ if is("ascend_", ".db") && name.contains("_profiler") => Form::FrameworkDb,
        _ if is("msprof", ".db") => Form::MsprofDb,
        _ if is("msprof_slice_", ".json") => Form::MsprofSlice,
        _ if is("msprof", ".json") && folder == "timeline" => Form::MsprofIteration,
        _ if is("msprof", ".json") && folder == MSPROF_FOLDER => Form::Msprof,
        _ if is("msprof", ".json") => Form::Single,
        _ if [OUTPUT_FOLDER, MSPROF_FOLDER].contains(&folder) || in_raw_data() => return None,
        _ if name.ends_with(".json") => Form::Single,
        _ => return None,
    })
}

/// The folder of the Ascend recording that a file belongs to.
fn home(file: &Path) -> &Path {
    let folder = file.parent().unwrap_or(file);
    let is_inner = [OUTPUT_FOLDER, MSPROF_FOLDER, "timeline"].contains(&file_name(folder));
    folder.parent().filter(|_| is_inner).unwrap_or(folder)
}

/// The sources to load from the files of one folder, which describe a recording several times over.
fn choose(place: &Path, mut forms: BTreeMap<Form, Vec<File>>) -> Vec<Source> {
    let Some((form, mut files)) = forms.pop_first() else { return Vec::new() };
    // The names of exports end in their time, so the last is the newest.
    files.sort_by(|a, b| b.path.cmp(&a.path));
    let slice_number = |file: &mut File| file_name(&file.path).split('_').nth(2).map(str::to_owned);
    match form {
        Form::Msprof => files.truncate(1),
        Form::MsprofDb if file_name(place).starts_with("PROF_") => files.truncate(1),
        Form::MsprofSlice => files.dedup_by_key(slice_number),
        _ => {}
    }
    files.reverse();
    let folder = match form {
        Form::Single => Some(home(place)).filter(|&home| Some(home) != place.parent()),
        _ => Some(place),
    };
    let each = if matches!(form, Form::FrameworkDb | Form::MsprofDb) { 1 } else { files.len() };
    let source = |files: &[File]| Source {
        files: files.iter().map(|file| file.path.clone()).collect(),
        bytes: files.iter().map(|file| file.bytes).sum(),
        folder: folder.map(Path::to_owned),
        summaries_only: form == Form::Summary,
        named: files.iter().any(|file| file.named),
    };
    files.chunks(each).map(source).collect()
}
