//! The families of `npu-exporter` for a chip's links: HCCS to other chips, PCIe to the host, and SIO between dies.

use std::ops::Range;

use sirdar_driver::{Duplex, Inventory, Links};
use sirdar_npu::Family;

use super::families::{Families, Labels, with};

const PCIE_PACKETS: [&str; 3] = ["p", "np", "cpl"];
const PCIE_STATISTICS: [&str; 3] = ["minPcieBw", "maxPcieBw", "avgPcieBw"];

impl Families {
    pub(super) fn links(&mut self, inventory: &Inventory, links: &Links, own: &Labels) {
        for (link, counts) in links
            .hccs_counts
            .iter()
            .flatten()
            .enumerate()
            .filter(|it| wired(inventory).contains(&it.0))
        {
            for (what, count) in
                ways(counts.packets).into_iter().chain([("crc_err", counts.crc_errors)])
            {
                let name = format!("hccs_statistic_info_{what}_cnt_{link}");
                self.chip(&name, "A count on one HCCS link", own, Some(count as f64));
            }
        }
        if let Some(rates) = links.hccs_rates {
            let name = |what: &str| format!("hccs_bandwidth_info_{what}");
            self.chip(
                &name("profiling_time"),
                "The length of a sample, in ms",
                own,
                Some(rates.sample_ms),
            );
            for (way, total) in ways(rates.total) {
                self.chip(
                    &name(&format!("total_{way}")),
                    "All HCCS links, in GB/s",
                    own,
                    Some(total),
                );
            }
            for (way, each) in ways(rates.links) {
                for link in wired(inventory) {
                    self.chip(
                        &name(&format!("{way}_{link}")),
                        "One HCCS link, in GB/s",
                        own,
                        Some(each[link]),
                    );
                }
            }
        }
        for (way, rates) in links.pcie_rates.into_iter().flat_map(ways) {
            for (packets, rates) in PCIE_PACKETS.into_iter().zip(rates) {
                for (statistic, rate) in PCIE_STATISTICS.into_iter().zip(rates) {
                    let labels = with(own, [("pcie_bw_type", statistic.to_owned())]);
                    self.chip(&format!("pcie_{way}_{packets}_bw"), "In MB/ms", &labels, Some(rate));
                }
            }
        }
        for (way, count) in links.sio_errors.into_iter().flat_map(ways) {
            self.chip(
                &format!("sio_crc_{way}_err_cnt"),
                "CRC errors between the dies",
                own,
                Some(count),
            );
        }
    }
}

fn ways<T>(both: Duplex<T>) -> [(&'static str, T); 2] {
    [("tx", both.sent), ("rx", both.received)]
}

/// The HCCS links that a product uses.
fn wired(inventory: &Inventory) -> Range<usize> {
    match (inventory.family, inventory.mainboard) {
        (Family::Ascend910B, _) | (_, Some(0x14 | 0x18 | 0x19)) => 1..8,
        (_, Some(0x1c | 0x1d)) => 2..8,
        _ => 0..8,
    }
}
