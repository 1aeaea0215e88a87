//! The answer that the pages open on.

use axum::Json;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};
use sirdar_trace::{Breakdown, Side, Straggler};

use super::{Refusal, Reply, TimelinePages};

const KERNELS: usize = 15;

pub fn overview(pages: &TimelinePages, _: IgnoredAny) -> Reply<Json<Value>> {
    let (report, recording) = (&pages.report, &pages.recording);
    let parts = |it: &Breakdown| [it.computing_ns, it.communication_not_overlapped_ns, it.free_ns];
    let ranks = report.ranks.iter().zip(&recording.ranks).map(|(rank, loaded)| {
        json!({
            "rank": rank.rank,
            "host": rank.host,
            "device": rank.device,
            "slices": loaded.slices.len(),
            "parts": parts(&rank.breakdown),
            "steps": rank.steps.iter().map(|step| (step.step, parts(&step.breakdown))).collect::<Vec<_>>(),
            "warnings": rank.warnings,
        })
    });
    let stragglers = report.stragglers.iter().map(|it| {
        json!({
            "rank": it.rank,
            "label": it.cause.label(),
            "cause": it.cause.to_string(),
            "advice": it.cause.advice(),
            "delay_ns": it.delay_ns,
            "cost_ns": it.cost_ns,
            "share": it.share,
            "slice": it.worst.as_ref().and_then(|worst| worst.slice),
            "typical": typical(pages, it),
        })
    });
    Ok(Json(json!({
        "ranks": ranks.collect::<Vec<_>>(),
        "stragglers": stragglers.collect::<Vec<_>>(),
        "kernels": &report.kernels[..report.kernels.len().min(KERNELS)],
        "collectives": report.matched_collectives,
        "notes": report.notes,
        "warnings": pages.warnings,
        "alignment": recording.analysis.alignment,
    })))
}

/// A rank to hold a straggler against: in its worst collective, the one that waited neither most nor least.
fn typical(pages: &TimelinePages, straggler: &Straggler) -> Option<u32> {
    let analysis = &pages.recording.analysis;
    let members = &analysis.matches.get(straggler.worst.as_ref()?.matched)?.members;
    let mut others: Vec<_> =
        members.iter().map(|it| (it.wait_ns, analysis.digests[it.index].about.rank)).collect();
    others.retain(|(_, rank)| *rank != straggler.rank);
    others.sort_unstable();
    others.get(others.len() / 2).map(|(_, rank)| *rank)
}

#[derive(Deserialize)]
pub struct Step {
    rank: u32,
    step: u32,
    alignment: u32,
}

/// When a step began, and when it ended on the host or, if later, on the device.
pub fn step(pages: &TimelinePages, Step { rank, step, alignment }: Step) -> Reply<Json<[i64; 2]>> {
    let (loaded, frame) = (pages.rank(rank)?.rank, pages.frame(alignment)?);
    let found = loaded.steps.iter().find(|it| it.number == step);
    let found =
        found.ok_or_else(|| Refusal(format!("rank {rank} has no timeline of step {step}")))?;
    let calls = loaded.collectives.iter().filter(|call| call.step == Some(step));
    let end = calls.map(|call| call.end).fold(found.end, i64::max);
    Ok(Json([found.start, end].map(|time| frame.to_page(rank, Side::Host, time))))
}
