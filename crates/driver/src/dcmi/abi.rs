//! The library's C structs and constants. Each size, alignment and offset is asserted when this is compiled.
//!
//! Text is bytes, since C's `char` is signed on x86-64 and unsigned on aarch64. Enums are plain integers, since the
//! driver returns values that its header does not list. Runs of fields that are never read are arrays.

use std::ffi::{c_int, c_ulong};

/// The boot status of a chip that is ready for work.
pub const READY: c_int = 16;
/// An id that is not set, or that the driver is to choose.
pub const NO_ID: u32 = u32::MAX;

/// Plain data, which starts out all zero: the library fills in only what it knows.
pub trait Zeroed: Copy {
    const ZERO: Self;
}

impl<T: Zeroed, const N: usize> Zeroed for [T; N] {
    const ZERO: Self = [T::ZERO; N];
}

macro_rules! numbers {
    ($($number:ty),*) => {
        $(impl Zeroed for $number {
            const ZERO: Self = 0 as Self;
        })*
    };
}

numbers!(u8, u16, u32, u64, i32, f32, f64);

macro_rules! structs {
    ($($(#[$doc:meta])* $name:ident, size $size:literal, align $align:literal {
        $($offset:literal $field:ident: $type:ty,)*
    })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy)]
        #[repr(C)]
        pub struct $name {
            $(pub $field: $type,)*
        }

        impl Zeroed for $name {
            const ZERO: Self = Self { $($field: Zeroed::ZERO,)* };
        }

        const _: () = {
            assert!(size_of::<$name>() == $size && align_of::<$name>() == $align);
            $(assert!(std::mem::offset_of!($name, $field) == $offset);)*
        };
    )*};
}

structs! {
    /// Also serves the first version of the call, whose struct ends before `npu_name`.
    ChipInfo, size 132, align 4 {
        0 chip_type: [u8; 32],
        32 chip_name: [u8; 32],
        64 chip_ver: [u8; 32],
        96 aicore_cnt: u32,
        100 npu_name: [u8; 32],
    }

    PcieInfo, size 64, align 4 {
        0 ids: [u32; 4],
        16 domain: i32,
        20 bus: u32,
        24 device: u32,
        28 function: u32,
        32 reserved: [u8; 32],
    }

    DieId, size 20, align 4 {
        0 words: [u32; 5],
    }

    BoardInfo, size 16, align 4 {
        0 board_id: u32,
        4 pcb_id: u32,
        8 bom_id: u32,
        12 slot_id: u32,
    }

    HbmInfo, size 32, align 8 {
        0 memory_size: u64,
        8 freq: u32,
        16 memory_usage: u64,
        24 temp: i32,
        28 bandwidth_percent: u32,
    }

    MemoryInfo, size 112, align 8 {
        0 memory_size: u64,
        8 memory_available: u64,
        16 freq: u32,
        24 huge_pages: [c_ulong; 3],
        48 percent: u32,
        52 reserved: [u8; 60],
    }

    /// Some drivers' struct ends before `next_isolated`.
    EccInfo, size 36, align 4 {
        0 enabled: i32,
        4 single: u32,
        8 double: u32,
        12 total_single: u32,
        16 total_double: u32,
        20 single_isolated: u32,
        24 double_isolated: u32,
        28 next_isolated: [u32; 2],
    }

    IpAddress, size 20, align 4 {
        0 bytes: [u8; 16],
        16 kind: c_int,
    }

    ProcessMemory, size 16, align 8 {
        0 pid: i32,
        8 bytes: c_ulong,
    }

    SuperPodInfo, size 48, align 4 {
        0 super_device: u32,
        4 size: u32,
        8 id: u32,
        12 server: u32,
        16 chassis: u32,
        20 kind: u32,
        24 reserved: [u32; 6],
    }

    Utilization, size 48, align 4 {
        0 cube: u32,
        4 vector: u32,
        8 core: u32,
        12 overall: u32,
        16 reserved: [u32; 8],
    }

    HccsCounts, size 1024, align 8 {
        0 sent: [u64; 16],
        128 received: [u64; 16],
        256 crc_errors: [u64; 16],
        384 others: [u64; 80],
    }

    OldHccsCounts, size 512, align 4 {
        0 sent: [u32; 16],
        64 received: [u32; 16],
        128 crc_errors: [u32; 16],
        192 others: [u32; 80],
    }

    HccsBandwidth, size 280, align 8 {
        0 sample_ms: c_int,
        8 total_sent: f64,
        16 total_received: f64,
        24 sent: [f64; 16],
        152 received: [f64; 16],
    }

    PcieBandwidth, size 88, align 4 {
        0 sample_ms: c_int,
        4 sent: [[u32; 3]; 3],
        40 latency: [u32; 3],
        52 received: [[u32; 3]; 3],
    }

    SioErrors, size 12, align 2 {
        0 sent: u16,
        2 received: u16,
        4 reserved: [u8; 8],
    }

    Label, size 1280, align 1 {
        0 others: [[u8; 256]; 4],
        1024 serial_number: [u8; 256],
    }

    /// All zero lets every event through.
    EventFilter, size 48, align 8 {
        0 flags: u64,
        8 event_id: u32,
        12 severity: u8,
        13 node_type: u8,
        14 reserved: [u8; 32],
    }

    FaultEvent, size 352, align 8 {
        0 event_id: u32,
        4 device: u16,
        6 nodes: [u8; 4],
        10 severity: u8,
        11 assertion: u8,
        12 serials: [i32; 2],
        24 raised_time: u64,
        32 name: [u8; 256],
        288 additional: [u8; 32],
        320 reserved: [u8; 32],
    }

    Event, size 360, align 8 {
        0 kind: c_int,
        8 fault: FaultEvent,
    }

    CreateVdev, size 104, align 4 {
        0 vdev_id: u32,
        4 vfg_id: u32,
        8 template: [u8; 32],
        40 reserved: [u8; 64],
    }

    CreatedVdev, size 52, align 4 {
        0 vdev_id: u32,
        4 pcie: [u32; 3],
        16 vfg_id: u32,
        20 reserved: [u8; 32],
    }

    BaseResource, size 64, align 8 {
        0 tokens: [u64; 3],
        24 vfg_id: u32,
        28 vip_mode: u8,
        29 reserved: [u8; 31],
    }

    ComputingResource, size 96, align 8 {
        0 aic: f32,
        4 aiv: f32,
        8 engines: [u16; 8],
        24 memory_size: u64,
        32 id_counts: [u32; 4],
        48 host_cpus: [u16; 3],
        54 device_aicpu: u16,
        56 topic_slots: u16,
        60 vdev_percent: u32,
        64 vdev_memory_total: u64,
        72 vdev_memory_free: u64,
        80 reserved: [u8; 12],
    }

    MediaResource, size 56, align 4 {
        0 engines: [f32; 6],
        24 reserved: [u8; 32],
    }

    VdevInfo, size 256, align 8 {
        0 template: [u8; 16],
        16 status: u32,
        20 is_container_used: u32,
        24 vfid: u32,
        28 vfg_id: u32,
        32 container_id: u64,
        40 base: BaseResource,
        104 computing: ComputingResource,
        200 media: MediaResource,
    }

    VdevQuery, size 264, align 8 {
        0 vdev_id: u32,
        8 info: VdevInfo,
    }

    TotalResource, size 360, align 8 {
        0 vdev_count: u32,
        4 vdev_ids: [u32; 32],
        132 vfg_count: u32,
        136 vfg_bitmap: u32,
        144 base: BaseResource,
        208 computing: ComputingResource,
        304 media: MediaResource,
    }
}

/// The text in a buffer, which need not end in a NUL. Empty text is none.
pub fn text(buffer: &[u8]) -> Option<String> {
    let bytes = buffer.split(|byte| *byte == 0).next()?;
    Some(String::from_utf8_lossy(bytes).trim().to_owned()).filter(|text| !text.is_empty())
}
