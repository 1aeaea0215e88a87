//! Chips that exist only in memory, for the lab and for tests.

mod build;
mod calls;

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use sirdar_npu::{PhysicalId, Product};

use crate::{
    Address, Assertion, Channel, Error, FaultEvent, Inventory, Process, Result, Severity, Sink,
    Slice, SuperPod,
};

/// Long enough for an onlooker to see a chip booting.
const BOOT_TIME: Duration = Duration::from_millis(300);

/// One simulated server. Clones share its chips: give one to the agent, and keep one to break them.
///
/// ```
/// use sirdar_driver::{Driver, Simulated, simulated::Fault};
/// use sirdar_npu::PhysicalId;
///
/// let server = Simulated::new("910b".parse()?, 0);
/// server.raise(PhysicalId(3), Fault::default())?;
/// let chip = server.discover()?.chips[3].address;
/// assert_eq!(server.health(chip)?.codes, [Fault::DEFAULT_CODE]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Simulated(Arc<Mutex<Server>>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault {
    pub code: u32,
    pub severity: Severity,
    pub cure: Cure,
}

/// Which reset clears a fault.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Cure {
    /// Any reset.
    #[default]
    InBand,
    /// The in-band call fails, and an out-of-band reset works.
    OutOfBand,
    /// Every reset call fails, and so does a rescan.
    Never,
    /// Every reset seems to work, and the fault is still there after it.
    Returns,
}

/// A reset that was asked for, whether or not it worked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ResetCall {
    pub chip: PhysicalId,
    pub channel: Channel,
}

impl Fault {
    /// A code for which the vendor's table asks for a reset, and has no frequency rule.
    pub const DEFAULT_CODE: u32 = 0x8C03_A000;
}

impl Default for Fault {
    fn default() -> Self {
        Self { code: Self::DEFAULT_CODE, severity: Severity::Critical, cure: Cure::InBand }
    }
}

struct Server {
    product: &'static Product,
    inventory: Inventory,
    chips: BTreeMap<PhysicalId, ChipState>,
    sink: Option<Sink>,
    hung: bool,
    boot_time: Duration,
    resets: Vec<ResetCall>,
}

#[derive(Default)]
struct ChipState {
    absent: bool,
    faults: BTreeMap<u32, Fault>,
    processes: Vec<Process>,
    slices: Vec<Slice>,
    reset_at: Option<Instant>,
}

impl Simulated {
    /// A healthy server. Its `serial`, from 0, makes its addresses and die ids differ from those of
    /// other servers, and seats it in a super-pod if the product forms them.
    pub fn new(product: &'static Product, serial: u32) -> Self {
        let inventory = build::inventory(product, serial);
        let ids = inventory.chips.iter().map(|chip| chip.address.physical);
        let chips = ids.map(|id| (id, ChipState::default())).collect();
        let server = Server {
            product,
            inventory,
            chips,
            sink: None,
            hung: false,
            boot_time: BOOT_TIME,
            resets: Vec::new(),
        };
        Self(Arc::new(Mutex::new(server)))
    }

    /// Seats the server elsewhere than its serial would.
    pub fn set_super_pod(&self, super_pod: Option<SuperPod>) {
        self.0.lock().inventory.super_pod = super_pod;
    }

    /// Makes a chip fail, and tells the subscriber.
    pub fn raise(&self, chip: PhysicalId, fault: Fault) -> Result<()> {
        let mut server = self.0.lock();
        server.chip(chip)?.faults.insert(fault.code, fault);
        server.announce(chip, fault, Assertion::Raised);
        Ok(())
    }

    /// Makes a chip fail without an event, as when the driver's event is lost.
    pub fn raise_silently(&self, chip: PhysicalId, fault: Fault) -> Result<()> {
        self.0.lock().chip(chip)?.faults.insert(fault.code, fault);
        Ok(())
    }

    /// Repairs a chip: clears one of its faults, or all of them.
    pub fn clear(&self, chip: PhysicalId, code: Option<u32>) -> Result<()> {
        self.0.lock().clear(chip, |fault| code.is_none_or(|code| code == fault.code))
    }

    /// Sets how many host processes have the chip open.
    pub fn set_processes(&self, chip: PhysicalId, count: u16) -> Result<()> {
        let process = |n| Process { pid: 4000 + i32::from(n), memory_bytes: 512 << 20 };
        self.0.lock().chip(chip)?.processes = (0..count).map(process).collect();
        Ok(())
    }

    /// Takes a chip off the bus, or puts it back.
    pub fn set_present(&self, chip: PhysicalId, present: bool) -> Result<()> {
        self.0.lock().chip(chip)?.absent = !present;
        Ok(())
    }

    /// Makes every call fail as it would behind a stuck library.
    pub fn set_hung(&self, hung: bool) {
        self.0.lock().hung = hung;
    }

    /// Sets how long chips take to boot after a reset.
    pub fn set_boot_time(&self, time: Duration) {
        self.0.lock().boot_time = time;
    }

    /// Cuts a slice as an operator would, behind the agent's back.
    pub fn cut(&self, chip: PhysicalId, template: &str) -> Result<Slice> {
        self.0.lock().cut(chip, template)
    }

    /// The slices that a chip has now.
    pub fn slices_of(&self, chip: PhysicalId) -> Result<Vec<Slice>> {
        Ok(self.0.lock().chip(chip)?.slices.clone())
    }

    /// Every reset so far, oldest first.
    pub fn resets(&self) -> Vec<ResetCall> {
        self.0.lock().resets.clone()
    }
}

impl Server {
    fn chip(&mut self, id: PhysicalId) -> Result<&mut ChipState> {
        let last = self.product.chips - 1;
        let unknown = || Error::Failed(format!("there is no chip {id}: choose from 0 to {last}"));
        self.chips.get_mut(&id).ok_or_else(unknown)
    }

    /// A chip as a driver call finds it.
    fn reach(&mut self, call: &'static str, chip: Address) -> Result<&mut ChipState> {
        self.answer(call)?;
        Some(self.chip(chip.physical)?).filter(|chip| !chip.absent).ok_or(Error::Lost)
    }

    fn answer(&self, call: &'static str) -> Result<()> {
        if self.hung { Err(Error::Hung(call)) } else { Ok(()) }
    }

    fn announce(&self, chip: PhysicalId, fault: Fault, assertion: Assertion) {
        let found = self.inventory.chips.iter().find(|found| found.address.physical == chip);
        if let (Some(sink), Some(found)) = (&self.sink, found) {
            let (chip, severity) = (found.address.logical, Some(fault.severity));
            sink(FaultEvent { chip, code: fault.code, severity, assertion });
        }
    }

    fn clear(&mut self, chip: PhysicalId, cured: impl Fn(&Fault) -> bool) -> Result<()> {
        let faults = &mut self.chip(chip)?.faults;
        let gone: Vec<_> = faults.extract_if(.., |_, fault| cured(fault)).collect();
        for (_, fault) in gone {
            self.announce(chip, fault, Assertion::Recovered);
        }
        Ok(())
    }

    fn cut(&mut self, chip: PhysicalId, template: &str) -> Result<Slice> {
        let model = self.product.model().ok_or(Error::Unsupported("slicing"))?;
        let used: Vec<_> = self.chips.values().flat_map(|c| &c.slices).map(|s| s.id).collect();
        let slices = &mut self.chip(chip)?.slices;
        let wanted = model.template(template).ok_or_else(|| {
            Error::Failed(format!("a {} has no template {template:?}", model.name))
        })?;
        if !model.holds(slices.iter().filter_map(|s| model.template(&s.template)).chain([wanted])) {
            return Err(Error::Failed(format!("chip {chip} has no room for {template}")));
        }
        let id = (100..).find(|id| !used.contains(id)).unwrap_or_default();
        let group = (0..).find(|g| slices.iter().all(|s| s.group != *g)).unwrap_or_default();
        let slice = Slice { id, group, template: template.to_owned() };
        slices.push(slice.clone());
        Ok(slice)
    }
}
