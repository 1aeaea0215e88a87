//! `sirdar trace align`.

use std::{fmt::Write, path::PathBuf};

use serde::Serialize;
use sirdar_trace::{
    About, Alignment, Analysis, Clocks, Digest, Keep, Side,
    align::{self, Edge, MetaType, Method, Namesakes, Offset, Pick, Selector, Unaligned},
    report::name_ranks,
    time::Span,
};

use super::{
    inputs::{Inputs, Paths, warn},
    text::optional,
};
use crate::output::{OutputArgs, Table};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    paths: Paths,
    /// The base, whose clock the others are measured against [default: the lowest rank]
    #[arg(long, visible_alias = "base", value_name = "R")]
    rank: Option<u32>,
    /// Write the alignment to a file, for `trace export --alignment`
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    #[command(flatten)]
    choice: Choice,
}

#[derive(clap::Args)]
#[command(next_help_heading = "On a chosen slice, instead of all collectives")]
struct Choice {
    /// The exact name of a slice on the base
    #[arg(long, value_name = "NAME")]
    slice: Option<String>,
    /// Which of the slices of that name, counting from 0 in order of start
    #[arg(long, requires = "slice", default_value_t = 0, value_name = "K")]
    index: usize,
    /// Which edge of it to line up
    #[arg(long, requires = "slice", default_value = "end", value_parser = ["start", "end"])]
    edge: String,
    /// Count only the slices of this process
    #[arg(long, requires = "slice")]
    pid: Option<String>,
    /// Count only the slices of this lane family of Insight's: TEXT, HCCL, CANN_API, ...
    #[arg(long, requires = "slice", value_name = "TYPE")]
    meta_type: Option<MetaType>,
    /// Save the offset for host and device lanes alike, not only for the side that the slice is on
    #[arg(long, requires_all = ["slice", "save"])]
    whole_rank: bool,
}

pub fn run(args: Args, output: &OutputArgs) -> anyhow::Result<()> {
    let inputs = args.paths.find()?;
    args.save.iter().try_for_each(|path| inputs.refuse_to_overwrite(path))?;
    let (clocks, unaligned) = match &args.choice.slice {
        Some(name) => on_slice(&inputs, args.rank, name, &args.choice, output)?,
        None => {
            let alignment = inputs.analyse(args.rank)?.0.alignment;
            output.print(&alignment, describe)?;
            (Clocks::from(&alignment), alignment.unaligned.len())
        }
    };
    anyhow::ensure!(
        unaligned == 0 || !clocks.ranks.is_empty(),
        "no rank could be aligned to rank {}",
        clocks.base_rank
    );
    Ok(args.save.iter().try_for_each(|path| clocks.save(path))?)
}

fn describe(alignment: &Alignment) -> String {
    let base = alignment.base_rank;
    let mut text = match (alignment.ranks.len(), alignment.unaligned.len()) {
        (0, 0) => return format!("Rank {base} is the only one, so there is nothing to align.\n"),
        (0, _) => String::new(),
        _ => format!(
            "Each clock minus rank {base}'s, from the ends of their common collectives:\n\n"
        ),
    };
    let mut table = Table::new(&["RANK", "OFFSET", "DRIFT", "ANCHORS", "RESIDUAL", "THROUGH"]);
    for aligned in &alignment.ranks {
        let drift = Some(aligned.clock.drift_ppm)
            .filter(|&ppm| ppm != 0.0)
            .map(|ppm| format!("{ppm:+.1} ppm"));
        let (offset, via) = (
            format!("{:+}", Span(aligned.clock.offset_ns)),
            aligned.via.map(|via| name_ranks(&[via])),
        );
        table.row(&[
            &aligned.rank,
            &offset,
            &optional(drift),
            &aligned.anchors,
            &Span(aligned.residual_ns),
            &optional(via),
        ]);
    }
    text.extend((!alignment.ranks.is_empty()).then(|| table.to_string()));
    text + &describe_unaligned(&alignment.unaligned)
}

fn describe_unaligned(unaligned: &[Unaligned]) -> String {
    let mut text = if unaligned.is_empty() { "" } else { "\nNot aligned:\n" }.to_owned();
    for alike in unaligned.chunk_by(|a, b| a.reason == b.reason) {
        let ranks: Vec<_> = alike.iter().map(|out| out.rank).collect();
        let _ = writeln!(text, "  {}: {}", name_ranks(&ranks), alike[0].reason);
    }
    text
}

/// What is kept of a rank to align on a slice.
struct Kept(Digest, Namesakes);

impl AsMut<About> for Kept {
    fn as_mut(&mut self) -> &mut About {
        &mut self.0.about
    }
}

#[derive(Serialize)]
struct OnSlice {
    base_rank: u32,
    edge: Edge,
    side: Side,
    base_offset_ns: i64,
    ranks: Vec<Moved>,
    unaligned: Vec<Unaligned>,
    warnings: Vec<String>,
}

/// In the shape of an automatic alignment: one anchor gives no drift and leaves no residual.
#[derive(Serialize)]
struct Moved {
    #[serde(flatten)]
    offset: Offset,
    drift_ppm: f64,
    anchors: u32,
    residual_ns: i64,
}

fn on_slice(
    inputs: &Inputs,
    base: Option<u32>,
    name: &str,
    choice: &Choice,
    output: &OutputArgs,
) -> anyhow::Result<(Clocks, usize)> {
    let keep = |rank| Kept(Digest::of(&rank), Namesakes::of(&rank, name));
    let loaded =
        inputs.load(|found, progress| found.load_each(Keep::WorkAnd(name), progress, &keep))?;
    let (digests, namesakes): (Vec<_>, Vec<_>) =
        loaded.ranks.into_iter().map(|Kept(digest, slices)| (digest, slices)).unzip();
    let analysis = Analysis::new(digests, base)?;
    let pick = Pick {
        rank: analysis.alignment.base_rank,
        name: name.to_owned(),
        pid: choice.pid.clone(),
        meta_type: choice.meta_type,
        selector: Selector::Index(choice.index),
        edge: if choice.edge == "start" { Edge::Start } else { Edge::End },
    };
    let picked = align::among(&namesakes, &analysis, &pick)?;
    warn(&picked.warnings);

    let mut clocks = Clocks::raw(pick.rank);
    for side in [Side::Host, Side::Device]
        .into_iter()
        .filter(|&side| choice.whole_rank || side == picked.side)
    {
        align::Picked { side, ..picked.clone() }.apply(&mut clocks);
    }
    let result = OnSlice {
        base_rank: pick.rank,
        edge: pick.edge,
        side: picked.side,
        base_offset_ns: picked.base_offset_ns,
        ranks: picked
            .moved
            .into_iter()
            .map(|offset| Moved { offset, drift_ppm: 0.0, anchors: 1, residual_ns: 0 })
            .collect(),
        unaligned: picked
            .missed
            .iter()
            .map(|&(rank, miss)| Unaligned { rank, reason: miss.to_string() })
            .collect(),
        warnings: picked.warnings,
    };
    output.print(&result, |result| describe_choice(result, &choice.edge))?;
    Ok((clocks, result.unaligned.len()))
}

fn describe_choice(result: &OnSlice, edge: &str) -> String {
    let mut table = Table::new(&["RANK", "OFFSET", "NANOSECONDS", "FOUND AS"]);
    for Moved { offset, .. } in &result.ranks {
        let method = match offset.method {
            Method::Collective => "the same collective",
            Method::Chained => "not a member; reached through other groups",
            Method::Step => "the same position in the same step",
            Method::Position => "the same position in its lane",
        };
        table.row(&[
            &offset.rank,
            &format!("{:+}", Span(offset.offset_ns)),
            &offset.offset_ns,
            &method,
        ]);
    }
    let side = if result.side == Side::Host { "host" } else { "device" };
    let moved = format!(
        "The slice's {edge} on each rank minus that on rank {}, for the {side} lanes:\n\n{table}",
        result.base_rank
    );
    (if result.ranks.is_empty() { String::new() } else { moved })
        + &describe_unaligned(&result.unaligned)
}
