//! The small files beside an Ascend timeline: they give its rank, host, groups and link speeds.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use serde_json::Value;

use crate::{
    About,
    collective::hccl_hash,
    discover::{COMMUNICATION, KERNELS, OUTPUT_FOLDER, STEP_TIMES, file_name},
    input::read_side_file,
    json::{member, members, nested_members, text},
    synthetic,
};

/// How the names of the files begin.
const PROFILER_INFO: &str = "profiler_info";
const METADATA: &str = "profiler_metadata.json";
const DEVICE_INFO: &str = "info.json";

#[derive(Debug, Default)]
pub struct Sidecars {
    /// The hashes of the communicators that this rank is in.
    pub group_hashes: Vec<u64>,
    /// By kind of link.
    pub transfers: BTreeMap<String, Transfer>,
}

/// What went over one kind of link, and how long that took without the waiting.
#[derive(Clone, Copy, Debug, Default)]
pub struct Transfer {
    pub megabytes: f64,
    pub milliseconds: f64,
}

impl Sidecars {
    pub(super) fn read(folder: &Path, about: &mut About) -> Self {
        let mut sidecars = Self::default();
        let files = side_files(folder);
        let starting =
            |prefix| files.iter().filter(move |path| file_name(path).starts_with(prefix));

        // A folder into which several ranks' files were copied says nothing about any one of them.
        let mut rank = None;
        if let [path] = starting(PROFILER_INFO).collect::<Vec<_>>()[..] {
            let numbered = file_name(path)
                .strip_prefix("profiler_info_")
                .and_then(|rest| rest.strip_suffix(".json"));
            rank = numbered.and_then(|number| number.parse().ok());
            rank = rank.or_else(|| number(read_json(path, about)?.get("rank_id")?));
        }
        rank = rank.or(about.stated_rank);
        if let Some(metadata) = starting(METADATA).next().and_then(|path| read_json(path, about)) {
            rank = rank.or_else(|| number(metadata.pointer("/distributed_args/rank")?));
            about.world_size = metadata.pointer("/distributed_args/world_size").and_then(number);
            about.simulated = metadata[synthetic::MARK] == true;
            let groups = metadata["parallel_group_info"].as_object().into_iter().flatten();
            sidecars.group_hashes.extend(groups.map(|(name, _)| hccl_hash(name)));
        }
        for path in starting(DEVICE_INFO).filter(|path| !file_name(path).ends_with(".done")) {
            let Some(info) = read_json(path, about) else { continue };
            rank = rank.or_else(|| number(&info["rank_id"]));
            about.host = about.host.take().or_else(|| info["hostname"].as_str().map(str::to_owned));
            about.device = about.device.or_else(|| number(&info["devices"]));
        }
        about.stated_rank = rank;
        about.host = about.host.take().or_else(|| worker_name(file_name(folder)));
        if let Some(content) =
            starting(COMMUNICATION).next().and_then(|path| read_side_file(path).ok())
        {
            each_communication(&content, |_, name, details| sidecars.note(name, details));
        }
        sidecars.group_hashes.sort_unstable();
        sidecars.group_hashes.dedup();
        sidecars
    }

    fn note(&mut self, name: &str, details: &[u8]) {
        if let Some(hash) = name.rsplit_once('@').and_then(|(_, hash)| hash.parse().ok()) {
            self.group_hashes.push(hash);
        }
        if name.starts_with("Total") {
            return;
        }
        members(
            member(details, "Communication Bandwidth Info").unwrap_or_default(),
            |link, amounts| {
                let amount = |key| {
                    member(amounts, key).and_then(|value| text(value).parse().ok()).unwrap_or(0.0)
                };
                let megabytes = amount("Transit Size(MB)");
                // SDMA is the sum of the links within a host.
                if megabytes > 0.0 && link != b"SDMA" {
                    let transfer = self.transfers.entry(text(link).into_owned()).or_default();
                    transfer.megabytes += megabytes;
                    transfer.milliseconds += amount("Transit Time(ms)");
                }
            },
        );
    }
}

/// Calls `each` with the step, name and details of every entry of `communication.json`.
/// Returns whether the file is whole.
pub fn each_communication(content: &[u8], mut each: impl FnMut(Option<u32>, &str, &[u8])) -> bool {
    nested_members(content, |[step, _kind, name], details| {
        let step = text(step).strip_prefix("step").and_then(|number| number.parse().ok());
        each(step, &text(name), details);
    })
}

/// A number that may be written as a string. One out of range, such as a rank of -1, is unknown.
pub fn number<T: TryFrom<i64>>(value: &Value) -> Option<T> {
    value.as_i64().or_else(|| value.as_str()?.parse().ok())?.try_into().ok()
}

/// The files that describe a recording: in its folder, in its parts, and in the torch_npu folder
/// that holds it.
pub fn side_files(folder: &Path) -> Vec<PathBuf> {
    let list = |folder: &Path| {
        let mut paths: Vec<_> = fs::read_dir(folder)
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path())
            .collect();
        paths.sort();
        paths
    };
    let mut files = list(folder);
    let is_part = |path: &&PathBuf| {
        file_name(path) == OUTPUT_FOLDER || file_name(path).starts_with("device_")
    };
    let inner: Vec<_> = files.iter().filter(is_part).flat_map(|part| list(part)).collect();
    files.extend(inner);
    let msprof = folder.ancestors().take(2).find(|above| file_name(above).starts_with("PROF_"));
    if let Some(outer) =
        msprof.and_then(Path::parent).filter(|outer| file_name(outer).contains("_ascend_"))
    {
        files.extend(list(outer));
    }
    let stems = [PROFILER_INFO, METADATA, DEVICE_INFO, COMMUNICATION, STEP_TIMES, KERNELS];
    files.retain(|path| stems.iter().any(|stem| file_name(path).starts_with(stem)));
    files
}

fn read_json(path: &Path, about: &mut About) -> Option<Value> {
    let value = read_side_file(path).and_then(|content| Ok(serde_json::from_slice(&content)?));
    value
        .map_err(|error| about.warnings.push(format!("{} was ignored: {error}", file_name(path))))
        .ok()
}

/// The `<worker>` of `<worker>_<pid>_<time>_ascend_pt`, which by default is the host's name.
fn worker_name(folder: &str) -> Option<String> {
    let mut fields = folder.strip_suffix("_ascend_pt")?.rsplitn(3, '_');
    let numbered = fields.by_ref().take(2).all(|field| field.parse::<u64>().is_ok());
    fields.next().filter(|_| numbered).map(str::to_owned)
}
