//! Insight's families of lanes.

use std::{fmt, str::FromStr};

use crate::{Format, Kind, Rank, Role, SliceId};

/// The `metaType` of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MetaType {
    /// Any lane of a JSON trace, without the Python stack frames.
    Text,
    PythonStack,
    /// The lanes of one role in a database. The profiler's overlap lanes are found in JSON too.
    Table(Role),
}

const NAMES: [(&str, MetaType); 9] = [
    ("TEXT", MetaType::Text),
    ("PYTORCH_API_PYTHON_STACK", MetaType::PythonStack),
    ("PYTORCH_API", MetaType::Table(Role::Framework)),
    ("CANN_API", MetaType::Table(Role::Runtime)),
    ("OSRT_API", MetaType::Table(Role::System)),
    ("MSTX_EVENTS", MetaType::Table(Role::Markers)),
    ("Ascend Hardware", MetaType::Table(Role::Stream)),
    ("HCCL", MetaType::Table(Role::Collectives)),
    ("OVERLAP_ANALYSIS", MetaType::Table(Role::Overlap)),
];

impl MetaType {
    /// The value that a request for this slice carries.
    pub fn of(rank: &Rank, slice: SliceId) -> Self {
        let slice = rank.slice(slice);
        Self::natural(rank.about.format, rank.lanes[slice.lane].role, slice.kind == Kind::Frame)
    }

    pub(super) fn covers(self, format: Format, role: Role, is_frame: bool) -> bool {
        self == Self::natural(format, role, is_frame)
            || role == Role::Overlap && self == Self::Table(role)
    }

    fn natural(format: Format, role: Role, is_frame: bool) -> Self {
        match format {
            _ if is_frame => Self::PythonStack,
            Format::AscendDb => Self::Table(role),
            _ => Self::Text,
        }
    }
}

impl FromStr for MetaType {
    /// Insight's message.
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let known = NAMES.iter().find(|(name, _)| *name == text);
        known.map(|&(_, value)| value).ok_or_else(|| format!("Unsupported metaType: {text}"))
    }
}

impl fmt::Display for MetaType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(NAMES.iter().find(|(_, value)| value == self).unwrap_or(&NAMES[0]).0)
    }
}
