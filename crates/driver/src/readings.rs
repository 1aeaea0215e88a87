//! Telemetry. A reading is absent where the product, the driver or the moment does not give it.

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Readings {
    pub core_percent: Option<u32>,
    pub vector_percent: Option<u32>,
    pub cube_percent: Option<u32>,
    pub overall_percent: Option<u32>,
    pub celsius: Option<i32>,
    pub watts: Option<f64>,
    pub volts: Option<f64>,
    pub core_mhz: Option<u32>,
    pub ddr: Option<Memory>,
    pub hbm: Option<Hbm>,
    pub hbm_ecc: Option<Ecc>,
    pub slices: Vec<SliceUse>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Memory {
    pub total_mib: u64,
    pub used_mib: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Hbm {
    pub memory: Memory,
    pub celsius: i32,
    pub bandwidth_percent: u32,
    pub percent: Option<u32>,
}

/// Memory errors: corrected ones are of a single bit, uncorrected ones of two.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ecc {
    pub enabled: bool,
    pub single: u32,
    pub double: u32,
    pub lifetime_single: u32,
    pub lifetime_double: u32,
    pub pages_retired_for_single: u32,
    pub pages_retired_for_double: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SliceUse {
    pub id: u32,
    pub cores: u16,
    pub core_percent: u32,
    pub memory: Memory,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Links {
    /// By the number of the HCCS link, which joins chips.
    pub hccs_counts: Option<[HccsCounts; 16]>,
    pub hccs_rates: Option<HccsRates>,
    /// For posted, non-posted and completion packets: the least, the most and the mean, in MB/ms.
    pub pcie_rates: Option<Duplex<[[u32; 3]; 3]>>,
    /// CRC errors between the two dies of a package.
    pub sio_errors: Option<Duplex<u16>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Duplex<T> {
    pub sent: T,
    pub received: T,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct HccsCounts {
    pub packets: Duplex<u64>,
    pub crc_errors: u64,
}

/// In GB/s.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct HccsRates {
    pub sample_ms: i32,
    pub total: Duplex<f64>,
    pub links: Duplex<[f64; 16]>,
}
