//! The report as CSV files.

use std::{
    borrow::Cow,
    fmt::Display,
    io::Write,
    path::{Path, PathBuf},
};

use super::write_file;
use crate::{Analysis, Breakdown, Error, Result};

const TIMES: [&str; 4] =
    ["computing_ns", "communication_ns", "communication_not_overlapped_ns", "free_ns"];

/// Writes the tables into `folder`, with the rows of the ranks that `wanted` picks. Returns their paths.
pub fn write_tables(
    folder: &Path,
    analysis: &Analysis,
    wanted: &dyn Fn(u32) -> bool,
) -> Result<Vec<PathBuf>> {
    std::fs::create_dir_all(folder).map_err(Error::writing(folder))?;
    let report = analysis.report();
    let ranks = || report.ranks.iter().filter(|rank| wanted(rank.rank));
    let digests = || analysis.digests.iter().filter(|digest| wanted(digest.about.rank));
    let mut paths = Vec::new();
    let mut table = |name: &str, header: &[&str], rows: &mut dyn Iterator<Item = Vec<String>>| {
        let path = folder.join(name);
        write_file(&path, |out| {
            write_rows(out, header, rows).map_err(|error| Error::writing(&path)(error.into()))
        })?;
        paths.push(path);
        Ok::<_, Error>(())
    };

    let mut rows = ranks().map(|rank| {
        let host = as_text(rank.host.as_deref().unwrap_or_default());
        [
            cells(&[&rank.rank, &host, &optional(rank.device), &rank.waiting_ns]),
            times(&rank.breakdown),
        ]
        .concat()
    });
    table(
        "ranks.csv",
        &[&["rank", "host", "device", "waiting_ns"][..], &TIMES].concat(),
        &mut rows,
    )?;

    let mut rows = ranks().flat_map(|rank| {
        rank.steps
            .iter()
            .map(|step| [cells(&[&rank.rank, &step.step]), times(&step.breakdown)].concat())
    });
    table("steps.csv", &[&["rank", "step"][..], &TIMES].concat(), &mut rows)?;

    let mut rows = digests().flat_map(|digest| {
        digest.kernels.iter().map(|kernel| {
            cells(&[&digest.about.rank, &as_text(&kernel.name), &kernel.count, &kernel.total_ns])
        })
    });
    table("kernels.csv", &["rank", "name", "count", "total_ns"], &mut rows)?;

    let stragglers = report.stragglers.iter().filter(|straggler| wanted(straggler.rank));
    let mut rows = stragglers
        .map(|it| cells(&[&it.rank, &it.cost_ns, &it.delay_ns, &it.cause.label(), &it.cause]));
    table("stragglers.csv", &["rank", "cost_ns", "delay_ns", "kind", "cause"], &mut rows)?;

    let aligned = analysis.alignment.ranks.iter().filter(|aligned| wanted(aligned.rank));
    let mut rows = aligned.map(|it| {
        cells(&[&it.rank, &it.clock.offset_ns, &it.clock.drift_ppm, &it.anchors, &it.residual_ns])
    });
    table(
        "alignment.csv",
        &["rank", "offset_ns", "drift_ppm", "anchors", "residual_ns"],
        &mut rows,
    )?;

    // Spreadsheets keep 15 digits, so times count from the end of the first collective.
    let origin = analysis.matches.first().map_or(0, |first| first.end_ns);
    let members =
        analysis.matches.iter().enumerate().flat_map(|(number, matched)| {
            matched.members.iter().map(move |member| (number, member))
        });
    let mut rows = members.filter_map(|(number, member)| {
        let (rank, call) = (analysis.digests[member.index].about.rank, analysis.call(member));
        let start = analysis.clocks[member.index].to_base(call.start).saturating_sub(origin);
        wanted(rank).then(|| {
            cells(&[
                &number,
                &call.op,
                &rank,
                &optional(call.step),
                &start,
                &call.duration(),
                &member.wait_ns,
            ])
        })
    });
    table(
        "collectives.csv",
        &["collective", "op", "rank", "step", "start_ns", "duration_ns", "wait_ns"],
        &mut rows,
    )?;
    Ok(paths)
}

fn write_rows(
    out: &mut dyn Write,
    header: &[&str],
    rows: &mut dyn Iterator<Item = Vec<String>>,
) -> csv::Result<()> {
    let mut table = csv::Writer::from_writer(out);
    table.write_record(header)?;
    for row in rows {
        table.write_record(row)?;
    }
    Ok(table.flush()?)
}

fn cells(values: &[&dyn Display]) -> Vec<String> {
    values.iter().map(ToString::to_string).collect()
}

fn times(time: &Breakdown) -> Vec<String> {
    cells(&[
        &time.computing_ns,
        &time.communication_ns,
        &time.communication_not_overlapped_ns,
        &time.free_ns,
    ])
}

fn optional(value: Option<u32>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// A name that a spreadsheet would run as a formula gets an apostrophe before it.
fn as_text(name: &str) -> Cow<'_, str> {
    let is_formula =
        name.starts_with(['\t', '\r']) || name.trim_start().starts_with(['=', '+', '-', '@']);
    if is_formula { format!("'{name}").into() } else { name.into() }
}
