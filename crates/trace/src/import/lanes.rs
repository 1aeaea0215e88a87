//! Lanes while they are being filled, and what their names and content say about them.

use std::cmp::Reverse;

use super::Origin;
use crate::{Kind, Lane, Name, Role, Side};

/// A slice before it is put in columns.
#[derive(Clone, Copy)]
pub struct Row {
    pub start: i64,
    pub duration: i64,
    pub name: Name,
    pub category: Name,
    pub kind: Kind,
    pub origin: Origin,
}

#[derive(Default)]
pub struct Draft {
    /// Its role and side are worked out at the end, unless the importer has set the role.
    pub lane: Lane,
    /// The `process_labels` of its process: `CPU`, `GPU 3`, `NPU`.
    pub label: String,
    /// The sort indexes of its process and of itself.
    pub order: (i64, i64),
    pub rows: Vec<Row>,
    /// Whether it has more than metadata.
    pub used: bool,
    /// From the start to the end of the last outermost operator.
    pub operator: Option<(i64, i64)>,
}

impl Draft {
    /// Sorts the rows and settles the lane's names, role and side.
    pub fn settle(&mut self) {
        self.rows.sort_by_key(|row| (row.start, Reverse(row.duration)));
        if self.lane.role == Role::Other {
            self.lane.role = self.role();
        }
        let lane = &mut self.lane;
        let mut label = self.label.split(' ');
        let on_device = matches!(label.next(), Some("GPU" | "NPU"))
            || matches!(lane.role, Role::Stream | Role::Collectives | Role::Plane | Role::Overlap);
        if on_device {
            lane.side = Side::Device;
            // Ascend packs the process id, a lane number and the device into one number.
            let packed = || lane.pid.parse::<u64>().ok().filter(|&pid| pid >> 21 > 0);
            let labelled = label.next().and_then(|number| number.parse().ok());
            lane.device =
                lane.device.or(labelled).or_else(|| packed().map(|pid| (pid & 31) as u32));
        }
        for (name, id) in [(&mut lane.process, &lane.pid), (&mut lane.thread, &lane.tid)] {
            if name.is_empty() {
                name.clone_from(id);
            }
        }
    }

    /// Host before device; then by sort index, keeping each process together; then by id.
    pub fn place(&self) -> impl Ord + use<> {
        let Lane { side, pid, tid, process, .. } = &self.lane;
        let natural = |id: &String| (id.len(), id.clone());
        (*side, self.order.0, natural(pid), process.clone(), self.order.1, natural(tid))
    }

    fn role(&self) -> Role {
        let has = |kinds: &[Kind]| self.rows.iter().any(|row| kinds.contains(&row.kind));
        match self.lane.process.as_str() {
            "Python" => Role::Framework,
            "CANN" => Role::Runtime,
            "Ascend Hardware" => Role::Stream,
            "HCCL" | "Communication" if self.lane.thread.starts_with("Plane") => Role::Plane,
            "HCCL" | "Communication" => Role::Collectives,
            "Overlap Analysis" => Role::Overlap,
            _ if self.label.starts_with("GPU")
                || has(&[Kind::Kernel, Kind::Task, Kind::Collective]) =>
            {
                Role::Stream
            }
            _ if self.label == "CPU" || has(&[Kind::Operator, Kind::HostCollective]) => {
                Role::Framework
            }
            _ => Role::Other,
        }
    }
}
