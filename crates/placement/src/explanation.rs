//! Why a gang waits, and what would unblock it.

use std::fmt;

use crate::Name;

/// Why a gang waits. `Display` gives all of it as one paragraph.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Explanation {
    pub cause: Cause,
    /// What is wrong, such as "12 chips are free but no ring has 4".
    pub summary: String,
    /// How many nodes fail for each reason, the commonest first.
    pub nodes: Vec<(String, u32)>,
    /// The node that comes closest, and what it lacks.
    pub nearest: Option<(Name, String)>,
    pub place: Option<Place>,
    /// What would unblock it.
    pub remedy: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// It can never run as written, or on any node of this cluster. It holds no quota.
    Invalid,
    /// Its pods name a group that does not exist.
    NoGroup,
    /// Its queue is missing or closed, or serves in strict order and another gang is ahead.
    Queue,
    /// Its queue has no quota left for it.
    Quota,
    /// Fewer pods than `min_member` exist and may be placed.
    Members,
    /// A role has fewer pods than its minimum.
    RoleMembers,
    /// The nodes have no room.
    Nodes,
    /// Pods are being evicted for it.
    Preempting,
}

/// A gang's place among those that wait in its queue.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    pub queue: Name,
    /// Gangs ahead of it, counted up to [`Place::FAR`] so that a long queue is not rewritten
    /// whenever it moves.
    pub ahead: u32,
}

impl Place {
    pub const FAR: u32 = 100;
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.", self.summary)?;
        if !self.nodes.is_empty() {
            let counts: Vec<_> =
                self.nodes.iter().map(|(reason, nodes)| format!("{nodes} {reason}")).collect();
            write!(f, " Nodes: {}.", counts.join(", "))?;
        }
        if let Some((node, lack)) = &self.nearest {
            write!(f, " Nearest: {node} {lack}.")?;
        }
        match &self.place {
            Some(Place { queue, ahead: Place::FAR.. }) => {
                write!(f, " Place in queue {queue}: over {}.", Place::FAR)?
            }
            Some(Place { queue, ahead }) => write!(f, " Place in queue {queue}: {}.", ahead + 1)?,
            None => {}
        }
        write!(f, " To unblock: {}.", self.remedy)
    }
}
