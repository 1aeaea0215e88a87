//! A group as the engine keeps it: its members, its admission, and what is kept for it.

use std::cmp::Reverse;

use foldhash::HashMap;

use crate::{
    Cause, GroupSpec, GroupStatus, Key, Name, Phase, PodPhase, Time,
    amounts::Amounts,
    fleet::{Fleet, NodeId, PodId, Standing},
    queues::{QueueId, Shortfall},
    slab::Id,
};

pub(crate) type GangId = Id<Gang>;

pub(crate) struct Gang {
    pub key: Key,
    /// `None` while only its pods are known.
    pub spec: Option<GroupSpec>,
    pub queue: QueueId,
    pub members: Vec<PodId>,
    /// Breaks ties between gangs of the same age.
    pub arrival: u64,
    pub seniority: Seniority,
    pub admission: Admission,
    /// Quota set aside by its admission.
    pub hold: Amounts,
    /// What its waiting pods ask for, as entered in the queue's books.
    pub wanted: Amounts,
    /// It has been whole, and has had members ever since.
    pub started: bool,
    pub completed: bool,
    /// The node that each rank last had.
    pub previous: HashMap<u32, Name>,
    /// Not to be tried before then.
    pub paused_until: Time,
    /// How often in a row some of its binds have failed.
    pub failed_rounds: u32,
    /// When it was first found partly bound without having started.
    pub torn_since: Option<Time>,
    pub reserved: Vec<NodeId>,
    /// Its place among the gangs of all queues that something is kept for; the lower, the earlier.
    pub turn: Option<u64>,
    /// When nodes were last sought for it to wait on, and in which edition of the fleet.
    pub last_reserving: Option<(Time, u64)>,
    /// The pods whose departure it waits for, by UID.
    pub victims: Vec<Name>,
    pub wait: Option<Wait>,
    pub reported: Option<GroupStatus>,
}

/// The order of gangs within a queue: the lesser is the senior.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Seniority {
    /// A half-bound gang comes before all others.
    pub half_bound: Reverse<bool>,
    pub queue_priority: Reverse<i32>,
    pub priority: Reverse<i32>,
    pub created: Time,
    pub arrival: u64,
}

/// A gang, as far as the nodes and the quota that are kept for others care.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Claimant {
    pub gang: GangId,
    pub queue: QueueId,
    pub seniority: Seniority,
    pub turn: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Admission {
    Waiting,
    Admitted {
        until: Time,
    },
    /// It held quota for too long. It is placed if it can be, but not admitted again before then.
    Lapsed {
        until: Time,
    },
}

/// Why a gang was not placed when it was last tried.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Wait {
    /// A reason that needs no look at the cluster.
    Because {
        cause: Cause,
        summary: String,
        remedy: String,
    },
    /// Its queue serves in strict order.
    Behind,
    Quota(Shortfall),
    Nodes,
    Preempting,
}

/// A gang's members, counted.
#[derive(Default)]
pub(crate) struct Census {
    pub waiting: u32,
    pub booked: u32,
    pub bound: u32,
    pub running: u32,
    pub succeeded: u32,
    pub failed: u32,
    pub priority: i32,
    /// When it began to wait.
    pub since: Time,
}

impl Gang {
    pub fn new(key: Key, queue: QueueId, arrival: u64) -> Self {
        Self {
            key,
            spec: None,
            queue,
            members: Vec::new(),
            arrival,
            seniority: Seniority::default(),
            admission: Admission::Waiting,
            hold: Amounts::default(),
            wanted: Amounts::default(),
            started: false,
            completed: false,
            previous: HashMap::default(),
            paused_until: Time::ZERO,
            failed_rounds: 0,
            torn_since: None,
            reserved: Vec::new(),
            turn: None,
            last_reserving: None,
            victims: Vec::new(),
            wait: None,
            reported: None,
        }
    }

    pub fn minimum(&self) -> u32 {
        self.spec.as_ref().map_or(1, |spec| spec.min_member.max(1))
    }

    /// The minimum of each role, unless together they exceed the gang's.
    pub fn role_minimums(&self) -> &[(Name, u32)] {
        let minimums = self.spec.as_ref().map_or(&[][..], |spec| &spec.min_per_role);
        let sum: u64 = minimums.iter().map(|(_, minimum)| u64::from(*minimum)).sum();
        if sum > self.minimum().into() { &[] } else { minimums }
    }

    pub fn is_independent(&self) -> bool {
        self.spec.as_ref().is_some_and(|spec| spec.independent)
    }

    pub fn is_lasting(&self) -> bool {
        self.spec.as_ref().is_some_and(|spec| spec.lasting)
    }

    pub fn census(&self, fleet: &Fleet) -> Census {
        let mut census = Census::default();
        let (mut priority, mut oldest) = (None, None::<Time>);
        for pod in self.members.iter().map(|&pod| &fleet.pods[pod]) {
            priority = priority.max(Some(pod.spec.priority));
            match pod.standing() {
                Standing::Waiting => {
                    census.waiting += 1;
                    oldest = Some(
                        oldest.map_or(pod.spec.created, |oldest| oldest.min(pod.spec.created)),
                    );
                }
                Standing::Booked => census.booked += 1,
                Standing::Bound => {
                    census.bound += 1;
                    census.running += u32::from(pod.spec.phase == PodPhase::Running);
                }
                Standing::Succeeded => census.succeeded += 1,
                Standing::Failed => census.failed += 1,
                Standing::Leaving => {}
            }
        }
        census.priority =
            self.spec.as_ref().and_then(|spec| spec.priority).or(priority).unwrap_or(0);
        census.since = self.spec.as_ref().map(|spec| spec.created).max(oldest).unwrap_or_default();
        census
    }

    /// Whether some members are bound although the gang has never been whole.
    pub fn is_half_bound(&self, census: &Census) -> bool {
        !self.started && census.seated() > 0 && census.placed() < self.minimum()
    }

    pub fn phase(&self, census: &Census) -> Phase {
        match self.admission {
            _ if self.completed => Phase::Completed,
            _ if census.bound + census.succeeded >= self.minimum() => Phase::Running,
            _ if self.started && census.bound > 0 => Phase::Unknown,
            _ if census.seated() > 0 => Phase::Inqueue,
            Admission::Admitted { .. } => Phase::Inqueue,
            Admission::Waiting | Admission::Lapsed { .. } => Phase::Pending,
        }
    }
}

impl Census {
    pub fn seated(&self) -> u32 {
        self.booked + self.bound
    }

    /// The members that count towards the minimum.
    pub fn placed(&self) -> u32 {
        self.seated() + self.succeeded
    }
}

impl Seniority {
    pub fn is_half_bound(&self) -> bool {
        self.half_bound.0
    }

    /// The part of it that does not come from age.
    pub fn urgency(self) -> Self {
        Self { created: Time::ZERO, arrival: 0, ..self }
    }
}

impl Claimant {
    /// Whether it must leave alone what is kept for `holder`. Age counts within a queue only, or an
    /// old backlog would keep every other queue from its share.
    pub fn yields_to(self, holder: Self) -> bool {
        if self.queue == holder.queue {
            return holder.seniority < self.seniority;
        }
        let rank = |gang: Self| (gang.seniority.urgency(), gang.turn.unwrap_or(u64::MAX));
        rank(holder) < rank(self)
    }
}

impl Wait {
    pub fn because(cause: Cause, summary: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::Because { cause, summary: summary.into(), remedy: remedy.into() }
    }

    pub fn invalid(summary: impl Into<String>) -> Self {
        Self::because(Cause::Invalid, summary, "correct the manifest and apply it again")
    }

    pub fn cause(&self) -> Cause {
        match self {
            Self::Because { cause, .. } => *cause,
            Self::Behind => Cause::Queue,
            Self::Quota(_) => Cause::Quota,
            Self::Nodes => Cause::Nodes,
            Self::Preempting => Cause::Preempting,
        }
    }

    /// Whether the gang is ready to run and waits only for its turn or for room.
    pub fn is_queued(&self) -> bool {
        !matches!(self, Self::Because { .. })
    }
}
