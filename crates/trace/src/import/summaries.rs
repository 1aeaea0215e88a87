//! What can be known of a rank that has `communication.json` and CSV files but no timeline.

use std::path::{Path, PathBuf};

use super::{classify::carries_out_collective, sidecars::each_communication};
use crate::{
    About, Breakdown, Collective, Error, Name, Names, Result,
    discover::{COMMUNICATION, KERNELS, STEP_TIMES, file_name},
    input::read_side_file,
    intervals::Interval,
    json::member,
    time::{LATEST, parse_micros},
};

#[derive(Debug, Default)]
pub struct Summaries {
    /// In order of start.
    pub collectives: Vec<Collective>,
    /// The profiler's own breakdown of each step, or of the whole if it has no steps.
    pub steps: Vec<(Option<u32>, Breakdown)>,
    pub kernels: Vec<(Name, Interval)>,
    pub names: Names,
}

impl Summaries {
    pub(super) fn read(files: &[PathBuf], about: &mut About) -> Result<Self> {
        let mut summaries = Self::default();
        // `communication.json` sorts first, and its collectives are preferred to the kernel list's.
        for path in files {
            let content = read_side_file(path).map_err(Error::reading(path))?;
            let whole = match file_name(path) {
                COMMUNICATION => summaries.read_communication(&content),
                STEP_TIMES => summaries.read_steps(&content, about),
                KERNELS => summaries.read_kernels(&content),
                _ => true,
            };
            if !whole {
                about.warnings.push(format!(
                    "{} is malformed or cut off; what could be read was kept",
                    file_name(path)
                ));
            }
        }
        if summaries.collectives.is_empty()
            && summaries.steps.is_empty()
            && summaries.kernels.is_empty()
        {
            return Err(Error::not_a_trace(
                Path::new(&about.path),
                "its summaries are empty or malformed",
            ));
        }
        summaries.collectives.sort_by_key(|call| call.start);
        about.collectives = summaries.collectives.len();
        about.steps = summaries.steps.iter().filter_map(|&(step, _)| step).collect();
        about
            .warnings
            .push("no timeline, only summaries: there are no slices to show or export".to_owned());
        Ok(summaries)
    }

    fn read_communication(&mut self, content: &[u8]) -> bool {
        each_communication(content, |step, name, details| {
            let call = || {
                let (name, hash) = name.split_once('@').unwrap_or((name, ""));
                let times = member(details, "Communication Time Info")?;
                let start = parse_micros(member(times, "Start Timestamp(us)")?)?;
                let milliseconds: f64 =
                    str::from_utf8(member(times, "Elapse Time(ms)")?).ok()?.parse().ok()?;
                let (start, end) = interval(start, (milliseconds * 1e6).round() as i64)?;
                let mut call = Collective { start, end, step, ..Collective::hccl(name) };
                call.group.identify(hash.parse().ok().as_slice());
                Some(call)
            };
            self.collectives.extend(call().filter(|_| !name.starts_with("Total")));
        })
    }

    fn read_steps(&mut self, content: &[u8], about: &mut About) -> bool {
        let columns = [
            "Step",
            "Device_id",
            "Computing",
            "Communication",
            "Communication(Not Overlapped)",
            "Free",
        ];
        each_row(content, columns, |[step, device, times @ ..]| {
            let [computing, communication, not_overlapped, free] =
                times.map(|time| Some(interval(0, micros(time)?)?.1));
            let breakdown = Breakdown {
                computing_ns: computing?,
                communication_ns: communication?,
                communication_not_overlapped_ns: not_overlapped?,
                free_ns: free?,
            };
            about.device = about.device.or(device.parse().ok());
            self.steps.push((step.parse().ok(), breakdown));
            Some(())
        })
    }

    fn read_kernels(&mut self, content: &[u8]) -> bool {
        let has_collectives = !self.collectives.is_empty();
        let columns = ["Name", "Accelerator Core", "Step Id", "Start Time(us)", "Duration(us)"];
        each_row(content, columns, |[name, core, step, start, duration]| {
            let (start, end) = interval(micros(start)?, micros(duration)?)?;
            if !matches!(core, "HCCL" | "COMMUNICATION") && !carries_out_collective(name.as_bytes())
            {
                self.kernels.push((self.names.intern(name), (start, end)));
            } else if !has_collectives && name.starts_with("hcom_") {
                self.collectives.push(Collective {
                    start,
                    end,
                    step: step.parse().ok(),
                    ..Collective::hccl(name)
                });
            }
            Some(())
        })
    }
}

fn micros(cell: &str) -> Option<i64> {
    parse_micros(cell.as_bytes())
}

fn interval(start: i64, duration: i64) -> Option<Interval> {
    (0..=LATEST - start).contains(&duration).then(|| (start, start + duration))
}

/// Gives `each` the named cells of every row, empty where a column is absent.
/// Returns whether it could use them all.
fn each_row<const N: usize>(
    content: &[u8],
    columns: [&str; N],
    mut each: impl FnMut([&str; N]) -> Option<()>,
) -> bool {
    let mut table = csv::ReaderBuilder::new().flexible(true).from_reader(content);
    let Ok(header) = table.byte_headers() else { return false };
    let places =
        columns.map(|column| header.iter().position(|name| name.trim_ascii() == column.as_bytes()));
    let (width, mut row, mut whole) = (header.len(), csv::ByteRecord::new(), true);
    while table.read_byte_record(&mut row).is_ok_and(|more| more) {
        let cell = |place: Option<usize>| place.and_then(|at| row.get(at)).unwrap_or_default();
        let cells = places.map(|place| String::from_utf8_lossy(cell(place).trim_ascii()));
        // A short row was cut off, perhaps in the middle of a number.
        let used = row.len() >= width && each(cells.each_ref().map(|cell| &**cell)).is_some();
        whole &= used || row.as_slice().trim_ascii().is_empty();
    }
    whole
}
