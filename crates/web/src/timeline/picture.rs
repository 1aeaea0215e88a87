//! A rank's lanes, and the picture of some tracks.

use axum::Json;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sirdar_trace::{
    SliceId,
    viewport::{Picture, Track, Window},
};

use super::{Frame, Refusal, Reply, TimelinePages};

const MOST_TRACKS: usize = 1024;
const MOST_PIXELS: u32 = 16_384;
/// A narrower slice has no room for its name.
const NAMED_PIXELS: f32 = 24.0;
const LONGEST_LABEL: usize = 200;

#[derive(Deserialize)]
pub struct Of {
    rank: u32,
}

pub fn lanes(pages: &TimelinePages, Of { rank }: Of) -> Reply<Json<Value>> {
    let view = pages.rank(rank)?;
    let mut counters = vec![Vec::new(); view.rank.lanes.len()];
    for (index, counter) in view.rank.counters.iter().enumerate() {
        let described = |range: sirdar_trace::viewport::Level| json!({"index": index, "name": counter.name, "low": range.low, "high": range.high});
        counters[counter.lane as usize].extend(view.range_of(index).map(described));
    }
    let lanes =
        view.rank.lanes.iter().zip(counters).enumerate().map(|(index, (lane, counters))| {
            json!({
                "process": lane.process,
                "thread": lane.thread,
                "role": lane.role,
                "rows": view.rows_in(index),
                "instants": view.has_instants(index),
                "counters": counters,
            })
        });
    Ok(Json(lanes.collect()))
}

#[derive(Deserialize)]
pub struct View {
    alignment: u32,
    from: f64,
    to: f64,
    pixels: u32,
    /// Each with its rank.
    tracks: Vec<(u32, Track)>,
}

#[derive(Serialize)]
struct Contents<'a> {
    blocks: usize,
    /// The names of the wide blocks, each with its position.
    labels: Vec<(usize, &'a str)>,
}

/// The reply is the blocks of every track, then the [`Contents`] of every track as JSON, then the length of that JSON.
///
/// All but the JSON is in little-endian words of 4 bytes. A block has four: its left and right edge in pixels, as
/// floats; then a counter's lowest and highest value, as floats; or else an id, and a tint plus 256 if it is merged.
pub fn picture(pages: &TimelinePages, view: View) -> Reply<Vec<u8>> {
    if view.tracks.len() > MOST_TRACKS
        || !(1..=MOST_PIXELS).contains(&view.pixels)
        || view.to <= view.from
    {
        return Err(Refusal(format!(
            "ask for up to {MOST_TRACKS} tracks, 1 to {MOST_PIXELS} pixels, and a range that is not empty"
        )));
    }
    let (frame, mut reply) = (pages.frame(view.alignment)?, Vec::new());
    let draw = |(rank, track): &(u32, Track)| draw(pages, &frame, &view, *rank, *track, &mut reply);
    let contents = view.tracks.iter().map(draw).collect::<Reply<Vec<_>>>()?;
    let json = serde_json::to_vec(&contents).map_err(|cause| Refusal(cause.to_string()))?;
    reply.extend_from_slice(&json);
    reply.extend((json.len() as u32).to_le_bytes());
    Ok(reply)
}

fn draw<'a>(
    pages: &'a TimelinePages,
    frame: &Frame,
    view: &View,
    rank: u32,
    track: Track,
    reply: &mut Vec<u8>,
) -> Reply<Contents<'a>> {
    let (viewport, mut contents) = (pages.rank(rank)?, Contents { blocks: 0, labels: Vec::new() });
    let Some(side) = viewport.side(track) else { return Ok(contents) };
    let [from, to] = [view.from, view.to].map(|time| frame.to_rank(rank, side, time));
    let scale = f64::from(view.pixels) / (to - from).max(1) as f64;
    // What reaches far beyond the window is cut, as a float would lose its other edge.
    let x = |time: i64| ((time - from) as f64 * scale).clamp(-1e5, 1e5) as f32;
    let mut put = |start: i64, end: i64, words: [u32; 2]| {
        reply.extend_from_slice(
            [x(start).to_bits(), x(end).to_bits(), words[0], words[1]]
                .map(u32::to_le_bytes)
                .as_flattened(),
        );
    };
    match viewport.picture(track, Window { from, to, grain: (1.0 / scale) as i64 }) {
        Some(Picture::Levels(blocks)) => {
            blocks.iter().for_each(|it| {
                put(it.start, it.end, [it.content.low, it.content.high].map(f32::to_bits))
            });
            contents.blocks = blocks.len();
        }
        Some(Picture::Marks(blocks)) => {
            for (position, block) in blocks.iter().enumerate() {
                let mark = block.content;
                put(
                    block.start,
                    block.end,
                    [mark.id, u32::from(mark.tint) | u32::from(mark.merged) << 8],
                );
                if x(block.end) - x(block.start) >= NAMED_PIXELS
                    && !matches!(track, Track::Instants { .. })
                {
                    let name = viewport.rank.slice(SliceId(mark.id)).name;
                    contents
                        .labels
                        .push((position, &name[..name.floor_char_boundary(LONGEST_LABEL)]));
                }
            }
            contents.blocks = blocks.len();
        }
        None => {}
    }
    Ok(contents)
}
