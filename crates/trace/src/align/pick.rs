//! Aligns ranks on one chosen slice: MindStudio Insight's `timeline/rankOffset`, and its messages.

mod meta_type;
mod namesakes;

use serde::Serialize;

use self::namesakes::Candidate;
pub use self::{meta_type::MetaType, namesakes::Namesakes};
use crate::{Analysis, Clock, Clocks, Rank, Side, SliceId, intervals::Union};

/// A slice on one rank, the base, and the edge of it to line up.
#[derive(Clone, Debug)]
pub struct Pick {
    pub rank: u32,
    pub name: String,
    /// Look only in the lanes of this process.
    pub pid: Option<String>,
    /// Look only in this family of lanes.
    pub meta_type: Option<MetaType>,
    pub selector: Selector,
    pub edge: Edge,
}

/// Which of the slices of that name is meant.
#[derive(Clone, Copy, Debug)]
pub enum Selector {
    /// Counting from 0: by start, longer first, then by lane and order in the file.
    Index(usize),
    /// By its recorded times. The `id` decides between slices that are equal in them.
    At { start: i64, duration: i64, id: Option<SliceId> },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Edge {
    /// Insight's `LEFT`.
    Start,
    /// Insight's `RIGHT`.
    End,
}

#[derive(Clone, Debug)]
pub struct Picked {
    pub base_rank: u32,
    pub slice: SliceId,
    /// The clock domain of the slice's lane. All of a rank's lanes on this side move together.
    pub side: Side,
    /// Insight's `baseOffset`: 0 for ranks that were recorded together.
    pub base_offset_ns: i64,
    /// In order of rank, and never the base.
    pub moved: Vec<Offset>,
    pub missed: Vec<(u32, Miss)>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Offset {
    pub rank: u32,
    /// This rank's edge minus the base's.
    pub offset_ns: i64,
    /// Insight's `offset`: that plus the base offset. A lane is drawn at `recorded - origin - this`.
    pub view_offset_ns: i64,
    pub method: Method,
    /// Absent when the rank was reached through others.
    #[serde(skip)]
    pub slice: Option<SliceId>,
    /// Insight's `processId`.
    pub pids: Vec<String>,
}

/// How the same slice was found on another rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Method {
    /// It is the same collective.
    Collective,
    /// The rank is not in the collective's group, and was reached through other groups.
    Chained,
    /// It has the same position in the same step, in the corresponding lane.
    Step,
    /// It has the same position in the corresponding lane.
    Position,
}

/// Why a rank could not be moved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Miss {
    #[error("Slice not found")]
    NotFound,
    #[error("Insufficient slices: has {has}, need {need}")]
    Insufficient { has: usize, need: usize },
    #[error("Step {0} was not recorded")]
    NoSuchStep(u32),
    #[error("No timeline, only summaries")]
    NoTimeline,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum PickError {
    #[error("Base rank database not found for rankId: {0}")]
    NoSuchRank(u32),
    #[error("Base slice not found for sliceName: {name}, pid: {}", pid.as_deref().unwrap_or("any"))]
    NoSuchName { name: String, pid: Option<String> },
    #[error(
        "Selected slice not found for sliceName: {name}, startTime: {start}, duration: {duration}"
    )]
    NoSuchSlice { name: String, start: i64, duration: i64 },
    #[error(
        "Selected slice not found for sliceName: {name}, index: {index}; there are {count}, counted from 0"
    )]
    NoSuchIndex { name: String, index: usize, count: usize },
    #[error("No target ranks found. Only base rank is loaded.")]
    NoTargets,
}

impl Picked {
    /// Insight's `error.message`, if some ranks could not be moved.
    pub fn failure(&self) -> Option<String> {
        let each: Vec<_> =
            self.missed.iter().map(|(rank, miss)| format!("{rank} ({miss})")).collect();
        (!each.is_empty()).then(|| format!("Failed ranks: {}", each.join("; ")))
    }

    /// Moves this side of the other ranks to where the base's slice is drawn under `clocks`.
    pub fn apply(&self, clocks: &mut Clocks) {
        let base = clocks.of(self.base_rank).of(self.side);
        for moved in &self.moved {
            let offset_ns = base.offset_ns.saturating_add(moved.offset_ns);
            clocks.set(moved.rank, self.side, Clock { offset_ns, ..base });
        }
    }
}

/// Finds the picked slice on every other rank, and says how far each is from the base.
///
/// `ranks` are those that `analysis` was made from, in the same order.
pub fn on_slice(ranks: &[Rank], analysis: &Analysis, pick: &Pick) -> Result<Picked, PickError> {
    let namesakes: Vec<_> = ranks.iter().map(|rank| Namesakes::of(rank, &pick.name)).collect();
    among(&namesakes, analysis, pick)
}

/// As [`on_slice`], for a caller that has kept only each rank's slices of the picked name.
pub fn among(ranks: &[Namesakes], analysis: &Analysis, pick: &Pick) -> Result<Picked, PickError> {
    let base = analysis.index_of(pick.rank).ok_or(PickError::NoSuchRank(pick.rank))?;
    let chosen = ranks[base].select(pick)?;
    if ranks.len() == 1 {
        return Err(PickError::NoTargets);
    }
    let search = Search { ranks, analysis, base, chosen, edge: pick.edge };
    let mut picked = Picked {
        base_rank: pick.rank,
        slice: chosen.id,
        side: ranks[base].side(chosen),
        base_offset_ns: base_offset(analysis, base),
        moved: Vec::new(),
        missed: Vec::new(),
        warnings: Vec::new(),
    };
    let is_collective =
        analysis.digests[base].collectives.iter().any(|call| call.slice == Some(chosen.id));
    if is_collective && pick.edge == Edge::Start {
        let warning = "lining up the starts of a collective hides which rank was late; its ends are what coincide";
        picked.warnings.push(warning.to_owned());
    }
    for target in (0..ranks.len()).filter(|&target| target != base) {
        let rank = analysis.digests[target].about.rank;
        match search.on(target, &mut picked.warnings) {
            Ok((method, slice, offset_ns)) => picked.moved.push(Offset {
                rank,
                offset_ns,
                view_offset_ns: offset_ns.saturating_add(picked.base_offset_ns),
                method,
                slice: slice.map(|slice| slice.id),
                pids: ranks[target].pids(slice, picked.side),
            }),
            Err(miss) => picked.missed.push((rank, miss)),
        }
    }
    Ok(picked)
}

/// How long after the earliest recording the base's began, counting those that overlap as one.
fn base_offset(analysis: &Analysis, base: usize) -> i64 {
    let extents =
        analysis.digests.iter().filter_map(|digest| digest.about.start_ns.zip(digest.about.end_ns));
    let recorded = Union::of(extents.map(|(start, end)| (start, end.max(start))));
    let own = analysis.digests[base].about.start_ns.unwrap_or(0);
    let parts = recorded.parts();
    parts.iter().rfind(|&&(start, _)| start <= own).map_or(0, |(start, _)| start - parts[0].0)
}

struct Search<'a> {
    ranks: &'a [Namesakes],
    analysis: &'a Analysis,
    base: usize,
    chosen: Candidate,
    edge: Edge,
}

impl Search<'_> {
    /// The method, the slice found on the rank at `target`, and the offset.
    fn on(
        &self,
        target: usize,
        warnings: &mut Vec<String>,
    ) -> Result<(Method, Option<Candidate>, i64), Miss> {
        let (analysis, other) = (self.analysis, &self.ranks[target]);
        let found = |method, slice: Candidate| {
            (method, Some(slice), slice.edge(self.edge) - self.chosen.edge(self.edge))
        };
        if !other.has_timeline() {
            return Err(Miss::NoTimeline);
        }
        let matched = analysis.matched_at(self.base, self.chosen.id);
        let member = matched
            .and_then(|matched| matched.members.iter().find(|member| member.index == target));
        if let Some(call) = member.map(|member| analysis.call(member)) {
            let lane = other.lane_of(call.slice);
            let slice = Candidate {
                id: call.slice.unwrap_or_default(),
                start: call.start,
                duration: call.duration(),
                lane,
                is_frame: false,
            };
            return Ok(found(Method::Collective, slice));
        }
        if let Some(outcome) = self.through_groups(target) {
            return outcome.map(|offset| (Method::Chained, None, offset));
        }
        let (method, slice, counts) = self.ranks[self.base].counterpart(self.chosen, other)?;
        if method == Method::Position && counts.0 != counts.1 {
            let rank = analysis.digests[target].about.rank;
            warnings.push(format!("the base has {} such slices and rank {rank} has {}, so they may not be the same call", counts.0, counts.1));
        }
        Ok(found(method, slice))
    }

    /// For a collective that the target has no part in, if the automatic alignment relates the two.
    fn through_groups(&self, target: usize) -> Option<Result<i64, Miss>> {
        let Analysis { digests, alignment, clocks, .. } = self.analysis;
        let call = digests[self.base]
            .collectives
            .iter()
            .find(|call| call.slice == Some(self.chosen.id))?;
        let is_aligned = |index: usize| {
            alignment.unaligned.iter().all(|out| out.rank != digests[index].about.rank)
        };
        if !is_aligned(self.base) || !is_aligned(target) {
            return None;
        }
        // A member of the group that has no such call did not record it.
        if digests[target].collectives.iter().any(|other| other.group.could_be(call.group)) {
            return Some(Err(Miss::NotFound));
        }
        let moment = clocks[self.base].to_base(self.chosen.edge(self.edge));
        Some(Ok(clocks[target]
            .offset_at(moment)
            .saturating_sub(clocks[self.base].offset_at(moment))))
    }
}
