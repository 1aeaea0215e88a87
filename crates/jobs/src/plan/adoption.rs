//! Carrying on with a job that MindCluster's operator or Volcano's controller began.

use std::collections::HashMap;

use sirdar_api::{
    assignment,
    rank_table::needs_chips,
    recovery::{Adoption, Progress},
};

use super::{
    Scene,
    roster::{Roster, Seat},
};
use crate::job::Job;

/// The progress of a job that is seen for the first time.
pub fn first_progress(job: &Job, scene: &Scene) -> Progress {
    if !scene.inherited {
        return Progress::default();
    }
    let adoption = Adoption { at: scene.now, container_restarts: u32::MAX };
    Progress { retries: job.retries_shown, adoption: Some(adoption), ..Progress::default() }
}

/// Those of the job's container restarts that came after its adoption. Earlier ones go with their pods.
pub fn own_crashes(progress: &mut Progress, crashes: u32) -> u32 {
    let Some(Adoption { container_restarts: earlier, .. }) = &mut progress.adoption else {
        return crashes;
    };
    *earlier = crashes.min(*earlier);
    crashes - *earlier
}

/// The ranks of pods that have another seat's, each with that of their own seat.
///
/// MindCluster's scheduler ranks the pods of a Volcano Job in no particular order, unless it has the `env` plugin.
pub struct Ranks(HashMap<u32, u32>);

impl Ranks {
    pub fn of(roster: &Roster, progress: &Progress) -> Self {
        let seats = roster.seats.iter().filter(|_| progress.adoption.is_some());
        let ranks = seats.filter_map(|seat| {
            let pod = seat.pod().filter(|pod| needs_chips(&pod.spec))?;
            Some((assignment::rank(&pod.metadata)?, seat.role.rank(seat.index)))
        });
        Self(ranks.filter(|(held, own)| held != own).collect())
    }

    /// The rank of a vacant seat, or else the one that its holder leaves free. No two seats get the same.
    pub fn for_new_pod(&self, seat: &Seat) -> u32 {
        let chain = std::iter::successors(Some(seat.role.rank(seat.index)), |rank| {
            self.0.get(rank).copied()
        });
        chain.take(self.0.len() + 1).last().unwrap_or_default()
    }
}
