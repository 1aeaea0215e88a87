//! A rank's slices of one name, and which of them corresponds to a slice on another rank.

use super::{Edge, Method, Miss, Pick, PickError, Selector};
use crate::{Format, Kind, Lane, Rank, Role, Side, SliceId, Step};

/// All that aligning on a slice needs of a rank, beside its digest.
#[derive(Debug)]
pub struct Namesakes {
    format: Format,
    lanes: Vec<Lane>,
    steps: Vec<Step>,
    /// In the order of [`Rank::named`].
    slices: Vec<Candidate>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Candidate {
    pub id: SliceId,
    pub start: i64,
    pub duration: i64,
    pub lane: usize,
    pub is_frame: bool,
}

impl Candidate {
    pub fn edge(&self, edge: Edge) -> i64 {
        match edge {
            Edge::Start => self.start,
            Edge::End => self.start + self.duration,
        }
    }
}

impl Namesakes {
    pub fn of(rank: &Rank, name: &str) -> Self {
        let candidate = |&id: &SliceId| {
            let slice = rank.slice(id);
            Candidate {
                id,
                start: slice.start,
                duration: slice.duration,
                lane: slice.lane,
                is_frame: slice.kind == Kind::Frame,
            }
        };
        let slices = rank
            .names
            .find(name)
            .into_iter()
            .flat_map(|name| rank.named(name))
            .map(candidate)
            .collect();
        Self {
            format: rank.about.format,
            lanes: rank.lanes.clone(),
            steps: rank.steps.clone(),
            slices,
        }
    }

    pub(super) fn has_timeline(&self) -> bool {
        self.format != Format::AscendSummaries
    }

    pub(super) fn side(&self, slice: Candidate) -> Side {
        self.lanes[slice.lane].side
    }

    pub(super) fn lane_of(&self, slice: Option<SliceId>) -> usize {
        self.lanes.partition_point(|lane| lane.slices.end <= slice.unwrap_or_default().0 as usize)
    }

    pub(super) fn select(&self, pick: &Pick) -> Result<Candidate, PickError> {
        let wanted = |slice: &Candidate| {
            let lane = &self.lanes[slice.lane];
            pick.pid.as_ref().is_none_or(|pid| *pid == lane.pid)
                && pick
                    .meta_type
                    .is_none_or(|family| family.covers(self.format, lane.role, slice.is_frame))
        };
        let (slices, name): (Vec<_>, _) =
            (self.slices.iter().copied().filter(wanted).collect(), pick.name.clone());
        match pick.selector {
            _ if slices.is_empty() => Err(PickError::NoSuchName { name, pid: pick.pid.clone() }),
            Selector::Index(index) => slices.get(index).copied().ok_or(PickError::NoSuchIndex {
                name,
                index,
                count: slices.len(),
            }),
            Selector::At { start, duration, id } => {
                let equal = slices
                    .into_iter()
                    .filter(|slice| (slice.start, slice.duration) == (start, duration));
                equal.min_by_key(|slice| Some(slice.id) != id).ok_or(PickError::NoSuchSlice {
                    name,
                    start,
                    duration,
                })
            }
        }
    }

    /// The slice on `other` at the position of `chosen`, and how many there are on each of the two.
    pub(super) fn counterpart(
        &self,
        chosen: Candidate,
        other: &Self,
    ) -> Result<(Method, Candidate, (usize, usize)), Miss> {
        let lane = self.corresponding_lane(chosen, other).ok_or(Miss::NotFound)?;
        let (mut own, mut theirs) =
            (self.in_lane(chosen.lane, chosen), other.in_lane(lane, chosen));
        // A device runs behind its host, so the edges of steps are trusted only when they must be.
        let numbers = |rank: &Self| rank.steps.iter().map(|step| step.number).collect::<Vec<_>>();
        let recorded_alike = own.len() == theirs.len() && numbers(self) == numbers(other);
        let step = Step::number_at(&self.steps, chosen.start)
            .filter(|_| !recorded_alike && !other.steps.is_empty());
        if let Some(step) = step {
            if !numbers(other).contains(&step) {
                return Err(Miss::NoSuchStep(step));
            }
            own.retain(|slice| Step::number_at(&self.steps, slice.start) == Some(step));
            theirs.retain(|slice| Step::number_at(&other.steps, slice.start) == Some(step));
        }
        let position = own.iter().position(|&slice| slice == chosen).unwrap_or(0);
        let found = theirs
            .get(position)
            .ok_or(Miss::Insufficient { has: theirs.len(), need: position + 1 })?;
        let is_sure = step.is_some() && own.len() == theirs.len();
        Ok((
            if is_sure { Method::Step } else { Method::Position },
            *found,
            (own.len(), theirs.len()),
        ))
    }

    fn in_lane(&self, lane: usize, like: Candidate) -> Vec<Candidate> {
        self.slices
            .iter()
            .copied()
            .filter(|slice| slice.lane == lane && slice.is_frame == like.is_frame)
            .collect()
    }

    /// Ids differ between ranks. Among the lanes of the same role that have the name, this is the
    /// one with the same label if both ranks label them alike, or else the same order of first use.
    fn corresponding_lane(&self, chosen: Candidate, other: &Self) -> Option<usize> {
        let lane = &self.lanes[chosen.lane];
        let holders = |rank: &Self| {
            let mut holders = Vec::new();
            for slice in rank.slices.iter().filter(|slice| slice.is_frame == chosen.is_frame) {
                if rank.lanes[slice.lane].role == lane.role && !holders.contains(&slice.lane) {
                    holders.push(slice.lane);
                }
            }
            holders
        };
        let (own, theirs) = (holders(self), holders(other));
        let labelled_like = |lane: &Lane| {
            let same =
                |other: &Lane| (&other.process, &other.thread) == (&lane.process, &lane.thread);
            theirs.iter().copied().find(|&index| same(&other.lanes[index]))
        };
        let by_label = labelled_like(lane).filter(|_| {
            own.len() != theirs.len()
                || own.iter().all(|&index| labelled_like(&self.lanes[index]).is_some())
        });
        let order = own.iter().position(|&index| index == chosen.lane)?;
        by_label.or(theirs.get(order).copied())
    }

    /// The processes that Insight would move: in a database, all of the slice's table; in JSON,
    /// those with a slice of the name. With no slice, all of the side.
    pub(super) fn pids(&self, found: Option<Candidate>, side: Side) -> Vec<String> {
        let role = found.map_or(Role::Other, |slice| self.lanes[slice.lane].role);
        let mut has_name = vec![false; self.lanes.len()];
        self.slices.iter().chain(&found).for_each(|slice| has_name[slice.lane] = true);
        let moves = |&(lane, has_name): &(&Lane, bool)| match found {
            None => lane.side == side,
            Some(_) if self.format == Format::AscendDb => lane.role == role,
            Some(_) => has_name && lane.side == side,
        };
        let mut pids: Vec<_> = self
            .lanes
            .iter()
            .zip(has_name)
            .filter(moves)
            .map(|(lane, _)| lane.pid.clone())
            .collect();
        pids.sort();
        pids.dedup();
        pids
    }
}
