//! A node's report on its LingQu switch (A3 and Ascend 950). It has no check code.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{BadReport, CodeState, Status, go_json, or_default, parse};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct SwitchReport {
    /// Each is the JSON of a [`SwitchFault`].
    #[serde(deserialize_with = "or_default")]
    pub fault_code: Vec<String>,
    pub fault_level: String,
    /// Unix seconds.
    pub update_time: i64,
    /// See [`Status::of`].
    pub node_status: String,
    /// By [`SwitchFault::key`].
    #[serde(deserialize_with = "or_default")]
    pub fault_time_and_level_map: BTreeMap<String, CodeState>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct SwitchFault {
    pub event_type: u64,
    /// Such as `[0x00f1fef5,155912,npu,na]`.
    pub assembled_fault_code: String,
    pub peer_port_device: u64,
    pub peer_port_id: u64,
    pub switch_chip_id: u64,
    pub switch_port_id: u64,
    pub severity: u64,
    pub assertion: u64,
    pub alarm_raised_time: i64,
}

impl SwitchFault {
    pub fn key(&self) -> String {
        format!("{}_{}_{}", self.assembled_fault_code, self.switch_chip_id, self.switch_port_id)
    }
}

impl SwitchReport {
    /// The report's key in the ConfigMap of the device report.
    pub const KEY: &str = "SwitchInfoCfg";

    /// A report of faults, each with the name of its level. With none, the switch is healthy.
    pub fn new(faults: &[(SwitchFault, &str)], update_time: i64) -> Self {
        let worst = faults
            .iter()
            .map(|(_, level)| *level)
            .max_by_key(|level| (Status::of(level), *level))
            .unwrap_or("");
        let state = |fault: &SwitchFault, level: &str| CodeState {
            time: fault.alarm_raised_time,
            level: level.into(),
        };
        Self {
            fault_code: faults.iter().map(|(fault, _)| go_json(fault)).collect(),
            fault_level: worst.to_owned(),
            update_time,
            node_status: Status::of(worst).name().to_owned(),
            fault_time_and_level_map: faults
                .iter()
                .map(|(fault, level)| (fault.key(), state(fault, level)))
                .collect(),
        }
    }

    pub fn parse(json: &str) -> Result<Self, BadReport> {
        parse(Self::KEY, json)
    }

    pub fn to_json(&self) -> String {
        go_json(self)
    }

    /// Each fault with the name of its level. Older agents list bare codes.
    pub fn faults(&self) -> impl Iterator<Item = (SwitchFault, &str)> {
        self.fault_code.iter().map(|text| {
            let bare =
                |_| SwitchFault { assembled_fault_code: text.clone(), ..SwitchFault::default() };
            let fault = serde_json::from_str(text).unwrap_or_else(bare);
            let level = self
                .fault_time_and_level_map
                .get(&fault.key())
                .map_or(&self.fault_level, |state| &state.level);
            (fault, level.as_str())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_worst_fault_sets_the_status() {
        let healthy = r#"{"FaultCode":[],"FaultLevel":"","UpdateTime":5,"NodeStatus":"Healthy","FaultTimeAndLevelMap":{}}"#;
        assert_eq!(SwitchReport::new(&[], 5).to_json(), healthy);
        let on_port = |switch_port_id| SwitchFault { switch_port_id, ..SwitchFault::default() };
        let faults = [(on_port(1), "SubHealthFault"), (on_port(2), "RestartRequest")];
        let report = SwitchReport::parse(&SwitchReport::new(&faults, 5).to_json()).unwrap();
        assert_eq!(
            (report.node_status.as_str(), report.faults().collect()),
            ("UnHealthy", faults.to_vec())
        );
    }
}
