//! Health, processes and slices.

use std::time::{Duration, Instant};

use super::{
    abi::{self, Zeroed},
    library::{self, Library, MOST_CODES, MOST_PROCESSES, out},
};
use crate::{Address, Error, Health, Process, Result, Severity, Slice};

/// The network check sends packets, and can take a second for each chip.
const NETWORK_LIFE: Duration = Duration::from_secs(30);

impl Library {
    pub fn read_health(&self, chip: Address) -> Result<Health> {
        // The alarm is read on both sides of the codes. The worse one bounds the severity of every code in between,
        // and an alarm is believed to have no code only if it was there before and after.
        let before = self.alarm(chip)?;
        let mut count = 0;
        let codes = out(|codes| self.error_codes(chip, &mut count, codes, MOST_CODES as u32));
        let codes: Vec<_> = match codes {
            Ok(codes) => filled(&codes, count, "fault codes")?
                .iter()
                .copied()
                .filter(|code| *code != 0)
                .collect(),
            Err(Error::Unsupported(_)) => Vec::new(),
            // A chip can be too ill to say how, and that must not hide its alarm.
            Err(Error::Failed(_)) if before >= Some(Severity::Major) => Vec::new(),
            Err(cause) => return Err(cause),
        };
        let alarm = match (before, codes.is_empty()) {
            (None, true) => None,
            (_, true) => before.min(self.alarm(chip)?),
            (_, false) => before.max(self.alarm(chip)?),
        };
        Ok(Health { alarm, codes, network_ok: self.network_ok(chip) })
    }

    pub fn alarm(&self, chip: Address) -> Result<Option<Severity>> {
        match out(|health| self.health(chip, health))? {
            0 => Ok(None),
            abi::NO_ID => Err(Error::Lost),
            level => Ok(library::severity(level as usize).or(Some(Severity::Critical))),
        }
    }

    fn network_ok(&self, chip: Address) -> Option<bool> {
        const INITIALISING: i32 = 6;
        let known = self
            .networks
            .borrow()
            .get(&chip.logical)
            .copied()
            .filter(|(at, _)| at.elapsed() < NETWORK_LIFE);
        known.map(|(_, ok)| ok).unwrap_or_else(|| {
            let state =
                self.optional(chip, "network", || out(|state| self.network_health(chip, state)));
            let ok = state.map(|state| matches!(state, 0 | INITIALISING));
            self.networks.borrow_mut().insert(chip.logical, (Instant::now(), ok));
            ok
        })
    }

    pub fn read_processes(&self, chip: Address) -> Result<Vec<Process>> {
        let (mut list, mut count) = ([abi::ProcessMemory::ZERO; MOST_PROCESSES], 0);
        self.process_list(chip, &mut list, &mut count)?;
        Ok(filled(&list, count, "processes")?
            .iter()
            .map(|it| Process { pid: it.pid, memory_bytes: it.bytes })
            .collect())
    }

    pub fn slice_ids(&self, chip: Address) -> Result<Vec<u32>> {
        let total = self.total_resource(chip)?;
        Ok(filled(&total.vdev_ids, total.vdev_count.cast_signed(), "slices")?.to_vec())
    }

    pub fn read_slices(&self, chip: Address) -> Result<Vec<Slice>> {
        let slice = |id| {
            let info = self.vdev_info(chip, id)?;
            Ok(Slice {
                id,
                group: info.vfg_id,
                template: abi::text(&info.template).unwrap_or_default(),
            })
        };
        self.slice_ids(chip)?.into_iter().map(slice).collect()
    }

    pub fn cut(&self, chip: Address, template: String) -> Result<Slice> {
        let mut wanted =
            abi::CreateVdev { vdev_id: abi::NO_ID, vfg_id: abi::NO_ID, ..Zeroed::ZERO };
        if template.len() >= wanted.template.len() || template.contains('\0') {
            return Err(Error::Failed(format!("{template:?} cannot be the name of a template")));
        }
        wanted.template[..template.len()].copy_from_slice(template.as_bytes());
        let made = out(|made| self.create_vdevice(chip, &mut wanted, made))?;
        Ok(Slice { id: made.vdev_id, group: made.vfg_id, template })
    }
}

/// The part of a buffer that the library says it has filled.
pub fn filled<'a, T>(buffer: &'a [T], count: i32, what: &str) -> Result<&'a [T]> {
    let part = usize::try_from(count).ok().and_then(|count| buffer.get(..count));
    part.ok_or_else(|| {
        Error::Failed(format!("the driver counts {count} {what}, with room for {}", buffer.len()))
    })
}
