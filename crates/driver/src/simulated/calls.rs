//! How simulated chips answer the driver's calls.

use std::time::Instant;

use sirdar_npu::Family;

use super::{Cure, ResetCall, Simulated};
use crate::{
    Address, Channel, Driver, Ecc, Error, Hbm, Health, Inventory, Links, Memory, Process, Readings,
    Result, Sink, Slice, SliceUse,
};

impl Driver for Simulated {
    fn discover(&self) -> Result<Inventory> {
        let server = self.0.lock();
        server.answer("discovery")?;
        let mut inventory = server.inventory.clone();
        inventory.chips.retain(|chip| !server.chips[&chip.address.physical].absent);
        Ok(inventory)
    }

    fn subscribe(&self, sink: Sink) -> Result<()> {
        self.0.lock().sink = Some(sink);
        Ok(())
    }

    fn health(&self, chip: Address) -> Result<Health> {
        let mut server = self.0.lock();
        let has_port = server.inventory.chips.iter().any(|chip| chip.ip.is_some());
        let faults = &server.reach("the health call", chip)?.faults;
        Ok(Health {
            alarm: faults.values().map(|fault| fault.severity).max(),
            codes: faults.keys().copied().collect(),
            network_ok: has_port.then_some(true),
        })
    }

    fn processes(&self, chip: Address) -> Result<Vec<Process>> {
        Ok(self.0.lock().reach("the process list", chip)?.processes.clone())
    }

    fn reset(&self, chip: Address, channel: Channel) -> Result<()> {
        let mut server = self.0.lock();
        server.answer("a reset")?;
        server.resets.push(ResetCall { chip: chip.physical, channel });
        let inventory = &server.inventory;
        let target = inventory.chips.iter().filter(|found| found.address == chip);
        let group = target.flat_map(|target| inventory.reset_group(target));
        let group: Vec<_> = group.map(|member| member.address.physical).collect();
        let refuses =
            |cure| cure == Cure::Never || (cure == Cure::OutOfBand && channel == Channel::InBand);
        if group.iter().flat_map(|id| server.chips[id].faults.values()).any(|f| refuses(f.cure)) {
            return Err(Error::Failed("the chip refused the reset".to_owned()));
        }
        for id in group {
            let member = server.chip(id)?;
            member.reset_at = Some(Instant::now());
            member.processes.clear();
            member.slices.clear();
            server.clear(id, |fault| fault.cure != Cure::Returns)?;
        }
        Ok(())
    }

    fn rescan(&self, chip: Address) -> Result<()> {
        let mut server = self.0.lock();
        if server.reach("a rescan", chip)?.faults.values().any(|fault| fault.cure == Cure::Never) {
            return Err(Error::Failed("the rescan did not find the chip".to_owned()));
        }
        Ok(())
    }

    fn booted(&self, chip: Address) -> Result<bool> {
        let mut server = self.0.lock();
        let reset_at = server.reach("the boot status call", chip)?.reset_at;
        Ok(reset_at.is_none_or(|at| at.elapsed() >= server.boot_time))
    }

    fn slices(&self, chip: Address) -> Result<Vec<Slice>> {
        Ok(self.0.lock().reach("the slice list", chip)?.slices.clone())
    }

    fn create_slice(&self, chip: Address, template: &str) -> Result<Slice> {
        let mut server = self.0.lock();
        server.reach("slicing", chip)?;
        server.cut(chip.physical, template)
    }

    fn destroy_slice(&self, chip: Address, id: u32) -> Result<()> {
        let mut server = self.0.lock();
        let slices = &mut server.reach("slicing", chip)?.slices;
        let at = slices.iter().position(|slice| slice.id == id);
        slices.remove(at.ok_or_else(|| Error::Failed(format!("there is no slice {id}")))?);
        Ok(())
    }

    fn readings(&self, chip: Address) -> Result<Readings> {
        let mut server = self.0.lock();
        let product = server.product;
        let state = server.reach("telemetry", chip)?;
        let load = if state.processes.is_empty() { 0 } else { 80 };
        let used_mib = state.processes.iter().map(|process| process.memory_bytes >> 20).sum();
        let memory = Memory { total_mib: product.memory_mib.into(), used_mib };
        let has_hbm = product.family != Family::Ascend310P;
        let slices = state.slices.iter().filter_map(|slice| {
            let template = product.model()?.template(&slice.template)?;
            let memory = Memory { total_mib: template.memory_mib.into(), used_mib: 0 };
            Some(SliceUse { id: slice.id, cores: template.cores, core_percent: load, memory })
        });
        Ok(Readings {
            core_percent: Some(load),
            vector_percent: Some(load / 2),
            cube_percent: Some(load),
            overall_percent: Some(load),
            celsius: Some(40 + load.cast_signed() / 4),
            watts: Some(f64::from(90 + 3 * load)),
            volts: Some(0.85),
            core_mhz: Some(if load == 0 { 800 } else { 1800 }),
            ddr: (!has_hbm).then_some(memory),
            hbm: has_hbm.then(|| Hbm {
                memory,
                celsius: 38,
                bandwidth_percent: load / 2,
                percent: u32::try_from(used_mib * 100 / memory.total_mib).ok(),
            }),
            hbm_ecc: has_hbm.then(|| Ecc { enabled: true, ..Ecc::default() }),
            slices: slices.collect(),
        })
    }

    /// Simulated chips carry no traffic.
    fn links(&self, chip: Address) -> Result<Links> {
        self.0.lock().reach("telemetry", chip).map(|_| Links::default())
    }

    fn set_independent_dies(&self, _: bool) -> Result<()> {
        self.0.lock().answer("the die policy call")
    }
}
