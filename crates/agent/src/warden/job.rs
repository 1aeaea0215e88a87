//! The driver calls that the warden asks for.

use sirdar_driver::{Address, Channel, Driver, Error, Health};
use sirdar_npu::PhysicalId;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Job {
    pub(super) ticket: u64,
    pub work: Work,
    /// The chips to read or, for the other work, the group, with the chip that needs the reset first.
    pub chips: Vec<Address>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    Read,
    /// Fails unless the group is certainly idle. Whoever runs it must also look afresh for pods.
    Inspect,
    Reset(Channel),
    /// Fails unless the whole group has booted.
    CheckBoot,
    Rescan,
}

/// The health of the job's chips once the work was done, or else what stood in its way.
pub type Outcome = Result<Vec<(PhysicalId, sirdar_driver::Result<Health>)>, String>;

impl Job {
    /// Blocks for as long as the driver does.
    pub fn perform(&self, driver: &dyn Driver) -> Outcome {
        let mut members = self.chips.iter().copied();
        let target = *self.chips.first().ok_or("the chip has no address")?;
        match self.work {
            Work::Read => {}
            Work::Inspect => members.try_for_each(|chip| is_idle(driver, chip))?,
            Work::Reset(channel) => {
                return driver
                    .reset(target, channel)
                    .map(|()| Vec::new())
                    .map_err(|cause| cause.to_string());
            }
            Work::CheckBoot => members.try_for_each(|chip| has_booted(driver, chip))?,
            Work::Rescan => driver.rescan(target).map_err(|cause| cause.to_string())?,
        }
        let readings: Vec<_> =
            self.chips.iter().map(|chip| (chip.physical, driver.health(*chip))).collect();
        let unanswered = readings.iter().find_map(|(chip, health)| match (self.work, health) {
            (Work::Inspect, Err(Error::Lost)) | (Work::Read | Work::Rescan, _) | (_, Ok(_)) => None,
            (_, Err(cause)) => Some(format!("the health of chip {chip} is unknown: {cause}")),
        });
        unanswered.map_or(Ok(readings), Err)
    }
}

/// A failed query counts as use. Only a chip that has dropped off the bus altogether can be serving nobody.
fn is_idle(driver: &dyn Driver, chip: Address) -> Result<(), String> {
    let id = chip.physical;
    let is_lost = || driver.health(chip) == Err(Error::Lost);
    match driver.processes(chip).as_deref() {
        Ok([]) => {}
        Ok([first, ..]) => return Err(format!("process {} uses chip {id}", first.pid)),
        Err(Error::Lost) if is_lost() => return Ok(()),
        Err(cause) => return Err(format!("the processes of chip {id} cannot be listed: {cause}")),
    }
    match driver.slices(chip).as_deref() {
        Ok([]) | Err(Error::Unsupported(_)) => Ok(()),
        Ok([first, ..]) => Err(format!("chip {id} has slice {}", first.id)),
        Err(Error::Lost) if is_lost() => Ok(()),
        Err(cause) => Err(format!("the slices of chip {id} cannot be listed: {cause}")),
    }
}

fn has_booted(driver: &dyn Driver, chip: Address) -> Result<(), String> {
    match driver.booted(chip) {
        // A driver too old to say leaves it to the health call, which fails on a chip that is not up.
        Ok(true) | Err(Error::Unsupported(_)) => Ok(()),
        Ok(false) => Err(format!("chip {} has not booted", chip.physical)),
        Err(cause) => Err(format!("chip {} has not booted: {cause}", chip.physical)),
    }
}
