//! Ascend chips behind one trait: the vendor's `libdcmi.so`, or a simulation.
//!
//! This crate must not know Kubernetes. It reports what the hardware says and judges nothing.

mod dcmi;
mod facts;
mod readings;
pub mod simulated;
mod wiring;

pub use dcmi::{Dcmi, DcmiOptions};
pub use facts::{
    Address, Assertion, Chip, FaultEvent, Health, Inventory, Process, Severity, Slice, SuperPod,
};
pub use readings::{Duplex, Ecc, Hbm, HccsCounts, HccsRates, Links, Memory, Readings, SliceUse};
pub use simulated::Simulated;

/// The chips of one host. Every call may block for seconds, so keep them off async threads.
pub trait Driver: Send + Sync {
    /// The chips that are up now. Ask again to find those that come up late.
    fn discover(&self) -> Result<Inventory>;

    /// Sends every later fault event to `sink`, in order, in place of any earlier sink.
    /// Faults that are already active are not replayed: read them with [`Driver::health`].
    fn subscribe(&self, sink: Sink) -> Result<()>;

    /// The chip's active faults. A chip that has dropped off the bus gives [`Error::Lost`].
    fn health(&self, chip: Address) -> Result<Health>;

    /// The host's processes that have the chip open.
    fn processes(&self, chip: Address) -> Result<Vec<Process>>;

    /// Resets the chip and every chip that is wired to reset with it.
    fn reset(&self, chip: Address, channel: Channel) -> Result<()>;

    /// Looks on the bus for a chip that something else has reset.
    fn rescan(&self, chip: Address) -> Result<()>;

    /// Waits for the resets that are under way, and refuses later ones. One that is cut short can leave its chip off the bus.
    fn finish_resets(&self) {}

    /// Whether the chip has finished booting.
    fn booted(&self, chip: Address) -> Result<bool>;

    /// The hard slices cut from the chip, by anyone.
    fn slices(&self, chip: Address) -> Result<Vec<Slice>>;

    fn create_slice(&self, chip: Address, template: &str) -> Result<Slice>;

    fn destroy_slice(&self, chip: Address, id: u32) -> Result<()>;

    /// Everything that the chip can measure about itself.
    fn readings(&self, chip: Address) -> Result<Readings>;

    /// The traffic and errors of its links. Rates are sampled, which keeps the driver busy for a moment.
    fn links(&self, chip: Address) -> Result<Links>;

    /// On A3, whether a container may use one die of a package without the other.
    fn set_independent_dies(&self, independent: bool) -> Result<()>;
}

/// Receives fault events, on a thread of the driver's. It must not block or call the driver.
pub type Sink = Box<dyn Fn(FaultEvent) + Send + Sync>;

/// The way by which a reset reaches the chip.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Channel {
    /// Over PCIe.
    InBand,
    /// Through the board's management controller, which works on a chip that no longer answers.
    OutOfBand,
}

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the chip does not answer")]
    Lost,
    #[error("{0} is not supported by this driver or product")]
    Unsupported(&'static str),
    #[error("the driver is stuck in {0}")]
    Hung(&'static str),
    #[error("{0}")]
    Failed(String),
}
