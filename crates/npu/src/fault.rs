//! How severe a chip's fault is.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

/// What a fault calls for. Levels are ordered from harmless to most severe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "&str", try_from = "String")]
pub enum FaultLevel {
    Normal,
    NotHandle,
    SubHealth,
    RestartRequest,
    RestartBusiness,
    FreeRestart,
    Restart,
    PreSeparate,
    Separate,
    ManuallySeparate,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0:?} is not a fault level")]
pub struct UnknownLevel(pub String);

impl FaultLevel {
    pub const ALL: [Self; 10] = [
        Self::Normal,
        Self::NotHandle,
        Self::SubHealth,
        Self::RestartRequest,
        Self::RestartBusiness,
        Self::FreeRestart,
        Self::Restart,
        Self::PreSeparate,
        Self::Separate,
        Self::ManuallySeparate,
    ];

    /// The level's name in fault tables and chip reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::Normal => "NormalNPU",
            Self::NotHandle => "NotHandleFault",
            Self::SubHealth => "SubHealthFault",
            Self::RestartRequest => "RestartRequest",
            Self::RestartBusiness => "RestartBusiness",
            Self::FreeRestart => "FreeRestartNPU",
            Self::Restart => "RestartNPU",
            Self::PreSeparate => "PreSeparateNPU",
            Self::Separate => "SeparateNPU",
            Self::ManuallySeparate => "ManuallySeparateNPU",
        }
    }

    /// Whether resetting the chip may cure the fault.
    pub fn calls_for_reset(self) -> bool {
        matches!(
            self,
            Self::RestartRequest | Self::RestartBusiness | Self::FreeRestart | Self::Restart
        )
    }

    /// Whether the chip is unfit even for the pod that holds it. A pre-separated chip only takes no new pod.
    pub fn is_unhealthy(self) -> bool {
        self.calls_for_reset() || self >= Self::Separate
    }
}

impl fmt::Display for FaultLevel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for FaultLevel {
    type Err = UnknownLevel;

    fn from_str(name: &str) -> Result<Self, UnknownLevel> {
        Self::ALL
            .into_iter()
            .find(|level| level.name() == name)
            .ok_or_else(|| UnknownLevel(name.to_owned()))
    }
}

impl From<FaultLevel> for &str {
    fn from(level: FaultLevel) -> Self {
        level.name()
    }
}

impl TryFrom<String> for FaultLevel {
    type Error = UnknownLevel;

    fn try_from(name: String) -> Result<Self, UnknownLevel> {
        name.parse()
    }
}
