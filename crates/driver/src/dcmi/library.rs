//! The library's functions, each looked up when it is called, since older drivers lack some.
//!
//! This is the only file with `unsafe`. Its safety rests on the signatures below being the driver's, and on every buffer
//! being at least as large as the driver's documents and source say.

#![allow(unsafe_code)]

use std::{
    cell::{Cell, RefCell},
    collections::{HashMap, HashSet},
    ffi::{c_int, c_uint, c_void},
    mem::ManuallyDrop,
    panic::{AssertUnwindSafe, catch_unwind},
    path::Path,
    sync::Arc,
    time::Instant,
};

use libloading::os::unix;
use parking_lot::Mutex;
use sirdar_npu::{Family, LogicalId};

use super::{
    abi::{self, Zeroed},
    roll::Roll,
};
use crate::{Address, Assertion, Error, FaultEvent, Result, Severity, Sink};

pub const MOST_CARDS: usize = 64;
pub const MOST_CODES: usize = 128;
/// The call takes no capacity. Its documents say 32, and current drivers write up to 64.
pub const MOST_PROCESSES: usize = 1024;
/// Room for any text, well beyond what the calls without a capacity are documented to write.
pub type Text = [u8; 4096];

/// The callback has no argument of ours, and a process can subscribe only once. So this one thing is global.
static SINK: Mutex<Option<Sink>> = Mutex::new(None);

/// The call that is under way, and since when.
pub type Activity = Arc<Mutex<Option<(&'static str, Instant)>>>;

/// It is not `Sync`, so two threads cannot call it at once.
pub struct Library {
    /// Never unloaded: its threads, and the subscription, last as long as the process.
    handle: ManuallyDrop<unix::Library>,
    /// The `dcmiv2_` calls, which name a chip by its logical id alone.
    second_api: Cell<bool>,
    pub activity: Activity,
    /// Its chips as of the last initialisation, if that worked.
    pub roll: RefCell<Option<Roll>>,
    /// Known once a chip has been found.
    pub family: Cell<Option<Family>>,
    unsupported: RefCell<HashSet<(&'static str, LogicalId)>>,
    /// The last answer about each chip's network, and its time.
    pub networks: RefCell<HashMap<LogicalId, (Instant, Option<bool>)>>,
}

/// Calls a C function by name, with the type that its arguments spell.
macro_rules! invoke {
    ($library:expr, $symbol:expr $(, $arg:expr => $type:ty)*) => {{
        // SAFETY: see the top of this file.
        let found = unsafe { $library.handle.get::<unsafe extern "C" fn($($type),*) -> c_int>($symbol) };
        let function = found.map_err(|_| Error::Unsupported($symbol));
        // SAFETY: likewise.
        function.and_then(|function| $library.watch($symbol, || unsafe { function($($arg),*) }))
    }};
}

/// Calls that name no chip, or name it in a way of their own.
macro_rules! host_calls {
    ($($name:ident($($arg:ident: $type:ty),*) = $symbol:literal;)*) => {
        impl Library {
            $(pub fn $name(&self, $($arg: $type),*) -> Result<()> {
                invoke!(self, $symbol $(, $arg => $type)*)
            })*
        }
    };
}

/// Calls that begin with a card and a device in the first API, and with a logical id in the second.
macro_rules! chip_calls {
    ($($visibility:vis $name:ident($($arg:ident: $type:ty),*) = $first:literal, $second:expr;)*) => {
        impl Library {
            $($visibility fn $name(&self, chip: Address, $($arg: $type),*) -> Result<()> {
                if !self.second_api.get() {
                    return invoke!(self, $first, chip.card => c_int, chip.device => c_int $(, $arg => $type)*);
                }
                let second = Option::<&'static str>::from($second).ok_or(Error::Unsupported($first))?;
                invoke!(self, second, chip.logical.0.into() => c_int $(, $arg => $type)*)
            })*
        }
    };
}

host_calls! {
    card_list(count: &mut c_int, cards: &mut [c_int; MOST_CARDS], capacity: c_int) = "dcmi_get_card_list";
    device_list(ids: &mut [c_int; MOST_CARDS], count: &mut c_int, capacity: c_int) = "dcmiv2_get_device_list";
    devices_in_card(card: c_int, count: &mut c_int) = "dcmi_get_device_num_in_card";
    logical_id(logical: &mut c_int, card: c_int, device: c_int) = "dcmi_get_device_logic_id";
    physical_id(logical: c_uint, physical: &mut c_uint) = "dcmi_get_device_phyid_from_logicid";
    physical_id_v2(logical: c_uint, physical: &mut c_uint) = "dcmiv2_get_chip_phy_id_by_dev_id";
    version(text: &mut Text, capacity: c_uint) = "dcmi_get_dcmi_version";
    version_v2(text: &mut Text, capacity: c_uint) = "dcmiv2_get_dcmi_version";
    card_label(card: c_int, label: &mut abi::Label) = "dcmi_get_card_elabel_v2";
    device_label(logical: c_int, label: &mut abi::Label) = "dcmiv2_get_device_elabel_info";
    card_power(card: c_int, deciwatts: &mut c_int) = "dcmi_mcu_get_power_info";
    set_multi_die_policy(independent: c_int) = "dcmi_set_multi_die_policy";
    multi_die_policy(independent: &mut c_int) = "dcmi_get_multi_die_policy";
}

chip_calls! {
    pub device_type(kind: &mut c_int) = "dcmi_get_device_type", "dcmiv2_get_device_type";
    pub chip_info(info: &mut abi::ChipInfo) = "dcmi_get_device_chip_info_v2", "dcmiv2_get_device_chip_info";
    pub old_chip_info(info: &mut abi::ChipInfo) = "dcmi_get_device_chip_info", None;
    pub board_info(info: &mut abi::BoardInfo) = "dcmi_get_device_board_info", "dcmiv2_get_device_board_info";
    pub mainboard_id(id: &mut c_uint) = "dcmi_get_mainboard_id", "dcmiv2_get_mainboard_id";
    pub product_type(text: &mut Text, capacity: c_int) = "dcmi_get_product_type", None;
    pub pcie_info(info: &mut abi::PcieInfo) = "dcmi_get_device_pcie_info_v2", "dcmiv2_get_device_pcie_info";
    pub die(kind: c_int, die: &mut abi::DieId) = "dcmi_get_device_die_v2", "dcmiv2_get_device_die_id";
    pub near_cpus(text: &mut Text, length: &mut c_int) =
        "dcmi_get_affinity_cpu_info_by_device_id", "dcmiv2_get_affinity_cpu_info_by_dev_id";
    pub ip(port_kind: c_int, port: c_int, ip: &mut abi::IpAddress, mask: &mut abi::IpAddress) = "dcmi_get_device_ip", None;
    pub brother_card(card: &mut c_int) = "dcmi_get_netdev_brother_device", None;

    pub health(health: &mut c_uint) = "dcmi_get_device_health", "dcmiv2_get_device_health";
    pub error_codes(count: &mut c_int, codes: &mut [c_uint; MOST_CODES], capacity: c_uint) =
        "dcmi_get_device_errorcode_v2", "dcmiv2_get_device_error_code_list";
    pub network_health(health: &mut c_int) = "dcmi_get_device_network_health", "dcmiv2_get_device_network_health";
    pub process_list(list: &mut [abi::ProcessMemory; MOST_PROCESSES], count: &mut c_int) =
        "dcmi_get_device_resource_info", "dcmiv2_get_device_proc_mem_info";

    pub boot_status(status: &mut c_int) = "dcmi_get_device_boot_status", "dcmiv2_get_device_boot_status";
    pub reset(channel: c_int) = "dcmi_set_device_reset", "dcmiv2_reset_device";
    pub out_of_band_state(state: &mut c_int) =
        "dcmi_get_device_outband_channel_state", "dcmiv2_get_device_outband_channel_state";
    pub pre_reset() = "dcmi_pre_reset_soc", "dcmiv2_pre_reset_device";
    pub newer_pre_reset() = "dcmi_set_device_pre_reset", None;
    pub rescan() = "dcmi_rescan_soc", "dcmiv2_rescan_device";

    pub create_vdevice(wanted: &mut abi::CreateVdev, made: &mut abi::CreatedVdev) = "dcmi_create_vdevice", None;
    pub destroy_vdevice(id: c_uint) = "dcmi_set_destroy_vdevice", None;
    info(main: c_int, sub: c_uint, buffer: *mut c_void, size: &mut c_uint) = "dcmi_get_device_info", "dcmiv2_get_device_info";

    pub temperature(celsius: &mut c_int) = "dcmi_get_device_temperature", "dcmiv2_get_device_temperature";
    pub power(deciwatts: &mut c_int) = "dcmi_get_device_power_info", "dcmiv2_get_device_power_info";
    pub voltage(centivolts: &mut c_uint) = "dcmi_get_device_voltage", "dcmiv2_get_device_voltage";
    pub frequency(kind: c_int, mhz: &mut c_uint) = "dcmi_get_device_frequency", "dcmiv2_get_device_frequency";
    pub utilization(kind: c_int, percent: &mut c_uint) =
        "dcmi_get_device_utilization_rate", "dcmiv2_get_device_utilization_rate";
    pub utilizations(all: &mut abi::Utilization) =
        "dcmi_get_device_multi_utilization_rate", "dcmiv2_get_device_multi_utilization_rate";
    pub hbm_info(info: &mut abi::HbmInfo) = "dcmi_get_device_hbm_info", "dcmiv2_get_device_hbm_info";
    pub memory_info(info: &mut abi::MemoryInfo) = "dcmi_get_device_memory_info_v3", None;
    pub ecc_info(kind: c_int, info: &mut abi::EccInfo) = "dcmi_get_device_ecc_info", "dcmiv2_get_device_ecc_info";
    pub hccs_bandwidth(info: &mut abi::HccsBandwidth) = "dcmi_get_hccs_link_bandwidth_info", None;
    pub pcie_bandwidth(info: &mut abi::PcieBandwidth) =
        "dcmi_get_pcie_link_bandwidth_info", "dcmiv2_get_pcie_link_bandwidth_info";
}

/// Makes a call that fills in one value.
pub fn out<T: Zeroed>(call: impl FnOnce(&mut T) -> Result<()>) -> Result<T> {
    let mut value = T::ZERO;
    call(&mut value).map(|()| value)
}

impl Library {
    pub fn load(path: &Path) -> std::result::Result<Self, String> {
        // SAFETY: this runs the library's initialisers. It is the file that the operator has installed, or named.
        let opened =
            unsafe { unix::Library::open(Some(path), unix::RTLD_LAZY | unix::RTLD_GLOBAL) };
        let reason = |cause: libloading::Error| {
            std::error::Error::source(&cause).map_or(cause.to_string(), ToString::to_string)
        };
        let handle = ManuallyDrop::new(opened.map_err(reason)?);
        // SAFETY: the symbols are only looked for.
        if ["dcmi_init", "dcmiv2_init"]
            .iter()
            .all(|name| unsafe { handle.get::<*const c_void>(*name) }.is_err())
        {
            return Err("it has no dcmi_init".to_owned());
        }
        Ok(Self {
            handle,
            second_api: Cell::new(false),
            activity: Activity::default(),
            roll: RefCell::default(),
            family: Cell::new(None),
            unsupported: RefCell::default(),
            networks: RefCell::default(),
        })
    }

    /// Must succeed before any other call. It tells which of the two APIs the driver speaks.
    pub fn init(&self) -> Result<()> {
        self.unsupported.take();
        let first = invoke!(self, "dcmi_init");
        let outcome = first.clone().or_else(|_| invoke!(self, "dcmiv2_init"));
        if outcome.is_ok() {
            self.second_api.set(first.is_err());
        }
        if matches!(outcome, Err(Error::Unsupported(_))) { first } else { outcome }
    }

    pub fn is_second_api(&self) -> bool {
        self.second_api.get()
    }

    /// An answer that can be done without. What a chip does not support, it is not asked again.
    pub fn optional<T>(
        &self,
        chip: Address,
        what: &'static str,
        query: impl FnOnce() -> Result<T>,
    ) -> Option<T> {
        if self.unsupported.borrow().contains(&(what, chip.logical)) {
            return None;
        }
        let answer = query();
        if let Err(Error::Unsupported(_)) = answer {
            self.unsupported.borrow_mut().insert((what, chip.logical));
        }
        answer.ok()
    }

    pub fn super_pod_info(&self, chip: Address) -> Result<abi::SuperPodInfo> {
        self.query(chip, 12, 1, Zeroed::ZERO)
    }

    pub fn total_resource(&self, chip: Address) -> Result<abi::TotalResource> {
        self.query(chip, 52, 1, Zeroed::ZERO)
    }

    pub fn vdev_info(&self, chip: Address, vdev_id: u32) -> Result<abi::VdevInfo> {
        Ok(self.query(chip, 52, 0, abi::VdevQuery { vdev_id, ..Zeroed::ZERO })?.info)
    }

    pub fn vdev_activity(&self, chip: Address, vdev_id: u32) -> Result<abi::VdevInfo> {
        Ok(self.query(chip, 52, 5, abi::VdevQuery { vdev_id, ..Zeroed::ZERO })?.info)
    }

    pub fn hccs_counts(&self, chip: Address) -> Result<abi::HccsCounts> {
        self.query(chip, 16, 5, Zeroed::ZERO)
    }

    pub fn old_hccs_counts(&self, chip: Address) -> Result<abi::OldHccsCounts> {
        self.query(chip, 16, 3, Zeroed::ZERO)
    }

    pub fn sio_errors(&self, chip: Address) -> Result<abi::SioErrors> {
        self.query(chip, 56, 0, Zeroed::ZERO)
    }

    /// The two numbers decide what type the buffer must have.
    fn query<T: Zeroed>(
        &self,
        chip: Address,
        main: c_int,
        sub: c_uint,
        mut buffer: T,
    ) -> Result<T> {
        self.info(chip, main, sub, (&raw mut buffer).cast(), &mut (size_of::<T>() as c_uint))
            .map(|()| buffer)
    }

    pub fn subscribe(&self, sink: Sink) -> Result<()> {
        type Callback = extern "C" fn(*const abi::Event);
        const EVERY: c_int = -1;
        if SINK.lock().replace(sink).is_some() {
            return Ok(());
        }
        let filter = abi::EventFilter::ZERO;
        let outcome = if self.second_api.get() {
            invoke!(self, "dcmiv2_subscribe_fault_event", EVERY => c_int, filter => abi::EventFilter, on_event => Callback)
        } else {
            invoke!(self, "dcmi_subscribe_fault_event", EVERY => c_int, EVERY => c_int, filter => abi::EventFilter, on_event => Callback)
        };
        outcome.inspect_err(|_| *SINK.lock() = None)
    }

    fn watch(&self, symbol: &'static str, call: impl FnOnce() -> c_int) -> Result<()> {
        *self.activity.lock() = Some((symbol, Instant::now()));
        let code = call();
        *self.activity.lock() = None;
        let meaning = match code {
            0 => return Ok(()),
            -8008 | -8012 => return Err(Error::Lost),
            -8255 => return Err(Error::Unsupported(symbol)),
            -8001 => "bad argument",
            -8002 => "not permitted; it needs root and, on some products, no container",
            -8005 => "internal error",
            -8006 => "timed out",
            -8007 => "bad device id",
            -8009 => "ioctl failed",
            -8010 | -8011 => "cannot talk to the device",
            -8013 => "not available here; the agent's container must be privileged",
            -8015 => "reset failed",
            -8017 => "an upgrade is in progress",
            -8020 => "in use",
            _ => "see the driver's manual",
        };
        Err(Error::Failed(format!("{symbol} returned {code}: {meaning}")))
    }
}

/// Runs on a thread of the library's, and must neither block nor unwind.
extern "C" fn on_event(event: *const abi::Event) {
    // SAFETY: the library passes null or an event that lives until this returns.
    let Some(abi::Event { kind: 0, fault }) = (unsafe { event.as_ref() }) else { return };
    let assertion = match fault.assertion {
        0 => Assertion::Recovered,
        2 => Assertion::OneOff,
        _ => Assertion::Raised,
    };
    let event = FaultEvent {
        chip: LogicalId(fault.device),
        code: fault.event_id,
        severity: severity(fault.severity.into()),
        assertion,
    };
    if let (Some(sink), 1..) = (&*SINK.lock(), event.code) {
        let _ = catch_unwind(AssertUnwindSafe(|| sink(event)));
    }
}

pub fn severity(number: usize) -> Option<Severity> {
    [Severity::Notice, Severity::Minor, Severity::Major, Severity::Critical].get(number).copied()
}
