//! A node's health in the words of the service `fault.Fault`.

use std::collections::BTreeMap;

use sirdar_api::{
    report::Status,
    services::fault::{ALL, CHIP, DeviceFaultInfo, NODE, SWITCH, SwitchFaultInfo},
};
use sirdar_cluster::health::{ChipHealth, NodeHealth, Presence};
use sirdar_npu::PhysicalId;

#[derive(Default)]
struct Device {
    status: Status,
    /// The name of the level of each code.
    codes: BTreeMap<String, String>,
    ports: Vec<SwitchFaultInfo>,
}

/// The worst level on a node, and its faulty devices. For a job, give its `chips`: harmless faults are then left out.
pub fn devices(
    health: &NodeHealth,
    chips: Option<&[PhysicalId]>,
) -> (&'static str, Vec<DeviceFaultInfo>) {
    let matters = |level: &str| chips.is_none() || Status::of(level) > Status::Healthy;
    let mut devices = BTreeMap::<(String, &str), Device>::new();
    for (id, chip) in
        health.chips.iter().filter(|(id, _)| chips.is_none_or(|chips| chips.contains(id)))
    {
        devices.insert((id.to_string(), CHIP), Device::of_chip(chip, &matters));
    }
    for part in health.faulty_parts.iter().filter(|part| matters(&part.fault_level)) {
        let device = devices.entry((part.device_id.to_string(), &part.device_type)).or_default();
        device.status = device.status.max(Status::of(&part.fault_level));
        part.fault_code.iter().flatten().for_each(|code| device.add(code, &part.fault_level));
    }
    let switch = devices.entry((ALL.to_owned(), SWITCH)).or_default();
    switch.status = health.switch_status;
    for (fault, level) in health.switch_faults.iter().filter(|(_, level)| matters(level)) {
        switch.add(&fault.assembled_fault_code, level);
        switch.ports.push(SwitchFaultInfo {
            fault_code: fault.assembled_fault_code.clone(),
            switch_chip_id: fault.switch_chip_id.to_string(),
            switch_port_id: fault.switch_port_id.to_string(),
            fault_time: fault.alarm_raised_time.to_string(),
            fault_level: level.clone(),
        });
    }
    // Running pods are judged by the last good report, but nobody is told that such a node is fit.
    if health.presence != Presence::Ready || (chips.is_none() && health.problem.is_some()) {
        devices.entry((ALL.to_owned(), NODE)).or_default().status = Status::Unhealthy;
    }
    devices.retain(|_, device| device.status > Status::Healthy || !device.codes.is_empty());
    let worst = devices.values().map(|device| device.status).max().unwrap_or_default();
    let info = |((device_id, kind), device): ((String, &str), Device)| {
        let (fault_codes, fault_levels) = device.codes.into_iter().unzip();
        DeviceFaultInfo {
            device_id,
            device_type: kind.to_owned(),
            fault_codes,
            fault_levels,
            fault_level: level(device.status).to_owned(),
            switch_fault_infos: device.ports,
            ..DeviceFaultInfo::default()
        }
    };
    (level(worst), devices.into_iter().map(info).collect())
}

impl Device {
    fn of_chip(chip: &ChipHealth, matters: &dyn Fn(&str) -> bool) -> Self {
        let worst = chip
            .faults
            .iter()
            .map(|fault| Status::from(fault.level))
            .fold(chip.status, Status::max);
        let mut device = Self { status: worst, ..Self::default() };
        for (code, state) in chip
            .faults
            .iter()
            .flat_map(|fault| &fault.codes)
            .filter(|(_, state)| matters(&state.level))
        {
            device.add(code, &state.level);
        }
        device
    }

    fn add(&mut self, code: &str, level: &str) {
        self.status = self.status.max(Status::of(level));
        if self.codes.get(code).is_none_or(|known| Status::of(known) < Status::of(level)) {
            self.codes.insert(code.to_owned(), level.to_owned());
        }
    }
}

/// This service knows three levels.
fn level(status: Status) -> &'static str {
    if status == Status::PreSeparate { Status::SubHealthy } else { status }.name()
}

#[cfg(test)]
mod tests {
    use sirdar_api::report::{CodeState, FaultEntry, FaultKind, FaultyPart, SwitchFault};
    use sirdar_npu::FaultLevel;

    use super::*;

    #[test]
    fn a_job_hears_of_its_own_chips_and_of_the_node_but_not_of_harmless_codes() {
        let chip = |id: u16, level| {
            let codes = [(format!("C{id}"), CodeState::new(0, level))].into();
            let faults =
                vec![FaultEntry { chip: PhysicalId(id), kind: FaultKind::Chip, level, codes }];
            (PhysicalId(id), ChipHealth { faults, ..ChipHealth::default() })
        };
        let levels = [
            (0, FaultLevel::NotHandle),
            (1, FaultLevel::Separate),
            (2, FaultLevel::PreSeparate),
            (10, FaultLevel::SubHealth),
        ];
        let fan = FaultyPart {
            device_type: "Fan".into(),
            device_id: 2,
            fault_code: Some(vec!["F".into()]),
            fault_level: "PreSeparateFault".into(),
        };
        let mut health = NodeHealth {
            presence: Presence::Ready,
            chips: levels.map(|(id, level)| chip(id, level)).into(),
            faulty_parts: vec![fan],
            switch_faults: vec![(
                SwitchFault { assembled_fault_code: "S".into(), ..SwitchFault::default() },
                "SubHealthFault".into(),
            )],
            ..NodeHealth::default()
        };
        let gist = |health: &NodeHealth, chips: Option<&[PhysicalId]>| {
            let (level, devices) = devices(health, chips);
            let each = devices.iter().map(|it| {
                format!("{}{}={}", it.device_type, it.device_id, it.fault_codes.concat())
            });
            format!("{level}: {}", each.collect::<Vec<_>>().join(" "))
        };
        assert_eq!(
            gist(&health, Some(&[0, 2, 10].map(PhysicalId))),
            "SubHealthy: Switch-1=S NPU10=C10 Fan2=F NPU2=C2"
        );
        assert_eq!(
            gist(&health, None),
            "UnHealthy: Switch-1=S NPU0=C0 NPU1=C1 NPU10=C10 Fan2=F NPU2=C2"
        );
        health = NodeHealth::default();
        assert_eq!(gist(&health, Some(&[])), "UnHealthy: Node-1=");
    }
}
