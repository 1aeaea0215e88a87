//! One slice, the next one of a name, and the totals of many.

use axum::Json;
use serde::Deserialize;
use serde_json::{Value, json};
use sirdar_trace::{
    Instant, Point, Rank, Side, SliceId,
    align::MetaType,
    viewport::{self, Hit, Viewport},
};

use super::{Frame, Refusal, Reply, TimelinePages};

const MOST_TOTALS: usize = 500;

#[derive(Deserialize)]
pub struct Which {
    rank: u32,
    id: u32,
    /// Whether the id is that of an instant.
    #[serde(default)]
    instant: bool,
    #[serde(default)]
    alignment: u32,
    /// Whether to leave out flows and the members of a collective.
    #[serde(default)]
    brief: bool,
}

enum Event<'a> {
    Slice(SliceId),
    Instant(&'a Instant),
}

impl Which {
    fn find<'a>(&self, rank: &'a Rank) -> Reply<Event<'a>> {
        let found = match self.instant {
            true => rank.instants.get(self.id as usize).map(Event::Instant),
            false => {
                ((self.id as usize) < rank.slices.len()).then_some(Event::Slice(SliceId(self.id)))
            }
        };
        found.ok_or_else(|| Refusal(format!("rank {} has no event {}", self.rank, self.id)))
    }
}

pub fn slice(pages: &TimelinePages, which: Which) -> Reply<Json<Value>> {
    let (view, frame) = (pages.rank(which.rank)?, pages.frame(which.alignment)?);
    let rank = view.rank;
    let (name, at, duration, id) = match which.find(rank)? {
        Event::Instant(instant) => (&rank.names[instant.name], instant.at, 0, None),
        Event::Slice(id) => {
            let slice = rank.slice(id);
            (
                slice.name,
                Point { time: slice.start, lane: slice.lane as u32 },
                slice.duration,
                Some(id),
            )
        }
    };
    let lane = &rank.lanes[at.lane as usize];
    let whole = id.filter(|_| !which.brief);
    Ok(Json(json!({
        "rank": which.rank,
        "id": which.id,
        "name": name,
        "category": id.map(|id| rank.slice(id).category),
        "lane": at.lane,
        "row": whole.map(|id| view.row_of(id)),
        "process": lane.process,
        "thread": lane.thread,
        "side": lane.side,
        "start": frame.to_page(which.rank, lane.side, at.time),
        "duration": duration,
        "recorded": format!("{}", { at.time }),
        "pid": lane.pid,
        "meta_type": id.map(|id| MetaType::of(rank, id).to_string()),
        "flows": whole.map(|id| flows(view, &frame, id)).unwrap_or_default(),
        "members": whole.map(|id| members(pages, view, &frame, id)).unwrap_or_default(),
    })))
}

fn flows(view: Viewport, frame: &Frame, id: SliceId) -> Vec<Value> {
    let rank = view.rank;
    let end = |point: Point| {
        let slice = rank.slice_at(point);
        json!({
            "lane": point.lane,
            "row": slice.map_or(0, |slice| view.row_of(slice)),
            "time": frame.to_page(rank.about.rank, rank.lanes[point.lane as usize].side, point.time),
            "id": slice,
            "name": slice.map(|slice| rank.slice(slice).name),
        })
    };
    view.flows(id).map(|flow| json!({"from": end(flow.from), "to": end(flow.to)})).collect()
}

/// The same collective on each of its ranks, with the time that each spent waiting for the last.
fn members(pages: &TimelinePages, view: Viewport, frame: &Frame, id: SliceId) -> Vec<Value> {
    let analysis = &pages.recording.analysis;
    let members =
        analysis.matched_at(view.position, id).into_iter().flat_map(|matched| &matched.members);
    let describe = |member: &sirdar_trace::Member| {
        let (rank, call) = (&pages.recording.ranks[member.index], analysis.call(member));
        let lane = rank.slice(call.slice?).lane;
        let [start, end] = [call.start, call.end]
            .map(|time| frame.to_page(rank.about.rank, rank.lanes[lane].side, time));
        Some(
            json!({"rank": rank.about.rank, "id": call.slice, "lane": lane, "start": start, "end": end, "wait": member.wait_ns}),
        )
    };
    members.filter_map(describe).collect()
}

/// As the text of a JSON object, whose long numbers a browser would round.
pub fn arguments(pages: &TimelinePages, which: Which) -> Reply<Json<Option<String>>> {
    let rank = pages.rank(which.rank)?.rank;
    let found = match which.find(rank)? {
        Event::Slice(id) => rank.arguments().of(id),
        Event::Instant(instant) => rank.arguments().of_instant(instant),
    };
    found.map(Json).map_err(|cause| Refusal(cause.to_string()))
}

#[derive(Deserialize)]
pub struct Search {
    text: String,
    /// With `id`, the slice to go on from.
    rank: Option<u32>,
    id: Option<u32>,
    #[serde(default)]
    backwards: bool,
}

pub fn search(
    pages: &TimelinePages,
    Search { text, rank, id, backwards }: Search,
) -> Reply<Json<Option<Hit>>> {
    Ok(Json(viewport::search(&pages.recording.ranks, &text, rank.zip(id.map(SliceId)), backwards)))
}

#[derive(Deserialize)]
pub struct Area {
    alignment: u32,
    from: f64,
    to: f64,
    /// Each rank with its lanes; without lanes, its computing and communication.
    ranks: std::collections::BTreeMap<u32, Option<Vec<usize>>>,
}

pub fn totals(
    pages: &TimelinePages,
    Area { alignment, from, to, ranks }: Area,
) -> Reply<Json<Value>> {
    let frame = pages.frame(alignment)?;
    let chosen = ranks
        .into_iter()
        .map(|(rank, lanes)| Ok((pages.rank(rank)?.rank, lanes)))
        .collect::<Reply<Vec<_>>>()?;
    let at = |rank: &Rank, side: Side, time| frame.to_rank(rank.about.rank, side, time);
    let totals = viewport::totals(&chosen, &|rank, side| {
        (at(rank, side, from), at(rank, side, to.max(from)))
    });
    Ok(Json(json!({"names": totals.len(), "totals": &totals[..totals.len().min(MOST_TOTALS)]})))
}
