//! The alignments that pages have made. Each is kept unchanged under a number, so a link or an undo only names one.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, PoisonError},
};

use axum::{Json, http::header, response::IntoResponse};
use serde::Deserialize;
use serde_json::{Value, json};
use sirdar_trace::{Clocks, Side, time::LATEST, viewport::Recording};

use super::{Refusal, Reply, TimelinePages};

const AUTOMATIC: u32 = 0;
const RAW: u32 = 1;
/// How far back undo reaches.
const KEPT: usize = 256;

pub struct Alignments {
    origin: i64,
    kept: Mutex<BTreeMap<u32, Arc<Clocks>>>,
}

/// Converts between recorded times and those of a page.
pub struct Frame {
    origin: i64,
    pub clocks: Arc<Clocks>,
}

impl Alignments {
    pub fn new(recording: &Recording) -> Self {
        let automatic = Clocks::from(&recording.analysis.alignment);
        let starts = recording.ranks.iter().filter_map(|rank| {
            Some(automatic.of(rank.about.rank).host.to_base(rank.about.start_ns?))
        });
        Self {
            origin: starts.min().unwrap_or_default(),
            kept: Mutex::new(
                [(RAW, Clocks::raw(automatic.base_rank).into()), (AUTOMATIC, automatic.into())]
                    .into(),
            ),
        }
    }

    pub fn frame(&self, number: u32) -> Reply<Frame> {
        let clocks = self.kept.lock().unwrap_or_else(PoisonError::into_inner).get(&number).cloned();
        let clocks = clocks.ok_or_else(|| {
            Refusal(format!("alignment {number} is no longer kept; choose another"))
        })?;
        Ok(Frame { origin: self.origin, clocks })
    }

    pub fn add(&self, clocks: Clocks) -> u32 {
        let mut kept = self.kept.lock().unwrap_or_else(PoisonError::into_inner);
        let number = kept.keys().last().map_or(RAW, |last| *last) + 1;
        kept.insert(number, clocks.into());
        kept.retain(|other, _| *other <= RAW || (number - other) < KEPT as u32);
        number
    }
}

impl Frame {
    pub fn to_page(&self, rank: u32, side: Side, time: i64) -> i64 {
        self.clocks.of(rank).of(side).to_base(time).saturating_sub(self.origin)
    }

    pub fn to_rank(&self, rank: u32, side: Side, time: f64) -> i64 {
        let base = self.origin.saturating_add(time as i64);
        base.saturating_add(self.clocks.of(rank).of(side).offset_at(base)).clamp(-LATEST, LATEST)
    }
}

#[derive(Deserialize)]
pub struct Which {
    alignment: u32,
}

/// Where the slices begin and end under an alignment, and how far it moves each rank.
pub fn describe(pages: &TimelinePages, Which { alignment }: Which) -> Reply<Json<Value>> {
    let frame = pages.frame(alignment)?;
    let mut edges = Vec::new();
    for about in pages.recording.ranks.iter().map(|rank| &rank.about) {
        for time in [about.start_ns, about.end_ns].into_iter().flatten() {
            edges.extend(
                [Side::Host, Side::Device].map(|side| frame.to_page(about.rank, side, time)),
            );
        }
    }
    let (from, to) = (edges.iter().min().unwrap_or(&0), edges.iter().max().unwrap_or(&0));
    Ok(Json(json!({"from": from, "to": to, "clocks": frame.clocks.ranks})))
}

/// The file that `sirdar trace export --alignment` takes.
pub fn save(pages: &TimelinePages, Which { alignment }: Which) -> Reply<impl IntoResponse + use<>> {
    let download = [(header::CONTENT_DISPOSITION, "attachment; filename=alignment.json")];
    Ok((download, Json(pages.frame(alignment)?.clocks)))
}

/// Takes the text of such a file.
pub fn load(pages: &TimelinePages, text: String) -> Reply<Json<u32>> {
    let clocks = Clocks::parse(text.as_bytes())
        .map_err(|why| Refusal(format!("that is no alignment file: {why}")))?;
    if !clocks.ranks.is_empty()
        && !clocks.ranks.keys().any(|rank| pages.recording.rank(*rank).is_some())
    {
        return Err(Refusal("that alignment is of other ranks than these".to_owned()));
    }
    Ok(Json(pages.alignments.add(clocks)))
}
