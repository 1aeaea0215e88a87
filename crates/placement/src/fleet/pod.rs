//! A pod as the engine keeps it.

use sirdar_npu::ChipModel;
use smallvec::SmallVec;

use super::{NodeId, Room, TermId, Ties};
use crate::{
    Grant, PodPhase, PodRef, PodSpec,
    gang::GangId,
    queues::Charge,
    shape::{Ask, Interned},
};

pub(crate) struct Pod {
    /// Without the fields that moved to `ask`.
    pub spec: PodSpec,
    pub ask: Interned<Ask>,
    pub gang: Option<GangId>,
    /// Where it is bound, booked, or put for a trial.
    pub seat: Option<Seat>,
    /// The rank that it has or was booked with.
    pub rank: Option<u32>,
    /// We have asked for it to be evicted or deleted.
    pub doomed: bool,
    /// What has been entered in the queues' books for its seat.
    pub charged: Option<Charge>,
    pub ties: Option<Box<Ties>>,
    /// The terms, anyone's, that select it.
    pub selected_by: SmallVec<[TermId; 2]>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Seat {
    pub node: NodeId,
    pub grants: Vec<Grant>,
}

/// Where a pod is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    Waiting,
    Booked,
    Bound,
    /// It may still hold a seat, but no longer counts as a member.
    Leaving,
    Succeeded,
    Failed,
}

impl Pod {
    pub fn new(spec: PodSpec, ask: Interned<Ask>) -> Self {
        let (rank, selected_by) = (spec.rank, SmallVec::new());
        Self {
            spec,
            ask,
            gang: None,
            seat: None,
            rank,
            doomed: false,
            charged: None,
            ties: None,
            selected_by,
        }
    }

    pub fn standing(&self) -> Standing {
        match self.spec.phase {
            PodPhase::Failed => Standing::Failed,
            // A process that exits with 0 when it is told to stop has not done its work.
            _ if self.spec.terminating || self.doomed => Standing::Leaving,
            PodPhase::Succeeded => Standing::Succeeded,
            _ if self.spec.bound.is_some() => Standing::Bound,
            _ if self.seat.is_some() => Standing::Booked,
            _ => Standing::Waiting,
        }
    }

    pub fn has_chips(&self) -> bool {
        !self.ask.chips.is_empty() || !self.grants().is_empty()
    }

    pub fn grants(&self) -> &[Grant] {
        self.seat.as_ref().map_or(&[], |seat| &seat.grants)
    }

    pub fn node(&self) -> Option<NodeId> {
        self.seat.as_ref().map(|seat| seat.node)
    }

    pub fn reference(&self) -> PodRef {
        PodRef {
            uid: self.spec.uid.clone(),
            namespace: self.spec.namespace.clone(),
            name: self.spec.name.clone(),
        }
    }

    /// Takes what it holds out of `room`.
    pub fn occupy(&self, room: &mut Room, model: Option<&ChipModel>) {
        room.free -= &self.ask.requests;
        for grant in self.grants() {
            room.hold(grant, model);
        }
    }
}
