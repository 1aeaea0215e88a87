//! Readings, in our units.

use sirdar_npu::Family;

use super::{
    abi::{self, Zeroed},
    library::{Library, out},
};
use crate::{Address, Duplex, Ecc, Hbm, HccsCounts, HccsRates, Links, Memory, Readings, SliceUse};

const AI_CORE_CLOCK: i32 = 7;
const HBM_ECC: i32 = 2;
/// For how long a link's rate is sampled. It is `npu-exporter`'s default.
const SAMPLE_MS: i32 = 200;

impl Library {
    pub fn read_telemetry(&self, chip: Address) -> Readings {
        let is_percent = |percent: &u32| *percent <= 100;
        let rate = |what, kind| {
            self.optional(chip, what, || out(|it| self.utilization(chip, kind, it)))
                .filter(is_percent)
        };
        // Newer drivers give all four in one call.
        let all = self.optional(chip, "utilizations", || out(|all| self.utilizations(chip, all)));
        let deciwatts = self.optional(chip, "power", || match self.family.get() {
            Some(Family::Ascend310P) => out(|power| self.card_power(chip.card, power)),
            _ => out(|power| self.power(chip, power)),
        });
        let hbm = self
            .optional(chip, "hbm", || out(|info| self.hbm_info(chip, info)))
            .filter(|it| it.memory_size > 0);
        let ecc = hbm.and_then(|_| {
            self.optional(chip, "ecc", || out(|info| self.ecc_info(chip, HBM_ECC, info)))
        });
        Readings {
            core_percent: all.map(|it| it.core).filter(is_percent).or_else(|| rate("core rate", 2)),
            vector_percent: all
                .map(|it| it.vector)
                .filter(is_percent)
                .or_else(|| rate("vector rate", 12)),
            overall_percent: all
                .map(|it| it.overall)
                .filter(is_percent)
                .or_else(|| rate("overall rate", 13)),
            cube_percent: all
                .map(|it| it.cube)
                .filter(is_percent)
                .or_else(|| rate("cube rate", 14)),
            celsius: self.optional(chip, "temperature", || out(|it| self.temperature(chip, it))),
            watts: deciwatts.map(|deciwatts| f64::from(deciwatts) / 10.0),
            volts: self
                .optional(chip, "voltage", || out(|it| self.voltage(chip, it)))
                .map(|it| f64::from(it) / 100.0),
            core_mhz: self
                .optional(chip, "clock", || out(|mhz| self.frequency(chip, AI_CORE_CLOCK, mhz))),
            ddr: self.ddr(chip),
            hbm: hbm.map(|it| Hbm {
                memory: Memory { total_mib: it.memory_size, used_mib: it.memory_usage },
                celsius: it.temp,
                bandwidth_percent: it.bandwidth_percent,
                percent: rate("hbm rate", 6),
            }),
            hbm_ecc: ecc.map(|it| Ecc {
                enabled: it.enabled != 0,
                single: it.single,
                double: it.double,
                lifetime_single: it.total_single,
                lifetime_double: it.total_double,
                pages_retired_for_single: it.single_isolated,
                pages_retired_for_double: it.double_isolated,
            }),
            slices: self.slice_use(chip),
        }
    }

    pub fn read_links(&self, chip: Address) -> Links {
        let family = self.family.get();
        let has_hccs = matches!(family, Some(Family::Ascend910B | Family::A3));
        let has_sio = matches!(family, Some(Family::A3 | Family::Ascend950));
        let hccs_rates = self.optional(chip, "hccs rates", || {
            let mut it = abi::HccsBandwidth { sample_ms: SAMPLE_MS, ..Zeroed::ZERO };
            self.hccs_bandwidth(chip, &mut it)?;
            Ok(HccsRates {
                sample_ms: it.sample_ms,
                total: Duplex { sent: it.total_sent, received: it.total_received },
                links: Duplex { sent: it.sent, received: it.received },
            })
        });
        let pcie_rates = self.optional(chip, "pcie rates", || {
            let mut it = abi::PcieBandwidth { sample_ms: SAMPLE_MS, ..Zeroed::ZERO };
            self.pcie_bandwidth(chip, &mut it)?;
            Ok(Duplex { sent: it.sent, received: it.received })
        });
        let sio = has_sio.then(|| self.optional(chip, "sio", || self.sio_errors(chip))).flatten();
        Links {
            hccs_counts: has_hccs.then(|| self.any_hccs_counts(chip)).flatten(),
            hccs_rates,
            pcie_rates,
            sio_errors: sio.map(|it| Duplex { sent: it.sent, received: it.received }),
        }
    }

    /// Older drivers count in 32 bits.
    fn any_hccs_counts(&self, chip: Address) -> Option<[HccsCounts; 16]> {
        let wide = self.optional(chip, "hccs", || self.hccs_counts(chip));
        let [sent, received, errors] =
            wide.map(|it| [it.sent, it.received, it.crc_errors]).or_else(|| {
                let it = self.optional(chip, "old hccs", || self.old_hccs_counts(chip))?;
                Some([it.sent, it.received, it.crc_errors].map(|counts| counts.map(u64::from)))
            })?;
        Some(std::array::from_fn(|link| HccsCounts {
            packets: Duplex { sent: sent[link], received: received[link] },
            crc_errors: errors[link],
        }))
    }

    pub fn ddr(&self, chip: Address) -> Option<Memory> {
        let info = self.optional(chip, "ddr", || out(|info| self.memory_info(chip, info)))?;
        let used_mib = info.memory_size.saturating_sub(info.memory_available);
        (info.memory_size > 0).then_some(Memory { total_mib: info.memory_size, used_mib })
    }

    fn slice_use(&self, chip: Address) -> Vec<SliceUse> {
        let of_slice = |id| {
            let cores = self.vdev_info(chip, id).ok()?.computing.aic as u16;
            let it = self.optional(chip, "slice use", || self.vdev_activity(chip, id))?.computing;
            let used_mib = it.vdev_memory_total.saturating_sub(it.vdev_memory_free);
            let memory = Memory { total_mib: it.vdev_memory_total, used_mib };
            Some(SliceUse { id, cores, core_percent: it.vdev_percent, memory })
        };
        self.optional(chip, "slices", || self.slice_ids(chip))
            .into_iter()
            .flatten()
            .filter_map(of_slice)
            .collect()
    }
}
