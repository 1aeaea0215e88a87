//! How far a job's hot switch has come. It is kept on the PodGroup, so that a restart of the tracker loses no step.

use serde::{Deserialize, Serialize};

use crate::core::Meta;

const VERSION: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct State {
    pub agent: Agent,
    /// Why the job gets no more hot switches.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disabled: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub switch: Option<Switch>,
}

/// How far the job's training agent has introduced itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Agent {
    #[default]
    Unknown,
    Initialised,
    Registered,
}

/// The replacement of one pod.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Switch {
    /// The pod to be replaced. Its UID also names the switch to the training agent.
    pub source: PodId,
    /// The ranks of its chips.
    pub ranks: Vec<u32>,
    /// Known once it runs.
    pub backup: Option<PodId>,
    pub step: Step,
    /// When the step times out, in Unix milliseconds.
    pub deadline_ms: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Step {
    AwaitBackup,
    /// The agent is pausing the training, and will say whether it can migrate.
    AwaitStrategy,
    /// Until the source is gone and the summary lists the backup.
    AwaitRemoval,
    /// The agent is migrating, and will say how that went.
    AwaitOutcome,
    Done,
    /// No backup came to run, and training goes on as it was.
    Abandoned,
    /// Training was paused and cannot go on, so this pod of rank 0 is to be deleted, and the job with it.
    Failed {
        leader: Option<PodId>,
    },
}

impl Step {
    /// Whether the switch has yet to end.
    pub fn is_waiting(&self) -> bool {
        !matches!(self, Self::Done | Self::Abandoned | Self::Failed { .. })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PodId {
    pub name: String,
    pub uid: String,
}

impl From<&Meta> for PodId {
    fn from(pod: &Meta) -> Self {
        Self { name: pod.name.clone(), uid: pod.uid.clone() }
    }
}

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    #[serde(flatten)]
    state: State,
}

impl State {
    pub const ANNOTATION: &str = "sirdar/hot-switch";

    /// The state on a PodGroup. One that cannot be read allows no switch until it is removed.
    pub fn of(group: &Meta) -> Self {
        match group.annotations.get(Self::ANNOTATION).map(serde_json::from_str) {
            None => Self::default(),
            Some(Ok(Stored { version: VERSION, state })) => state,
            Some(_) => {
                let why = format!(
                    "annotation {} of its PodGroup cannot be read: remove it",
                    Self::ANNOTATION
                );
                Self { disabled: Some(why), ..Self::default() }
            }
        }
    }

    pub fn to_json(&self) -> String {
        crate::report::go_json(&Stored { version: VERSION, state: self.clone() })
    }
}
