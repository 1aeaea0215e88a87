//! The services that keep each part passive while they run.

use sirdar_api::incumbent::Incumbent;

use crate::PartName;

impl PartName {
    /// The services whose work this part would do a second time.
    pub fn replaces(self) -> &'static [Incumbent] {
        match self {
            // MindCluster reschedules after faults from inside Volcano's scheduler.
            Self::Scheduler | Self::Recovery => &[Incumbent::VolcanoScheduler],
            Self::Jobs => &[Incumbent::AscendOperator, Incumbent::VolcanoController],
            Self::Tracker => &[Incumbent::Clusterd],
            Self::Serving => &[Incumbent::InferOperator],
        }
    }
}
