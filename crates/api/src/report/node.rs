//! A node's report on its parts other than chips: power, fans, memory.

use serde::{Deserialize, Serialize};

use super::{BadReport, check_code, go_json, parse};

/// How fit something is for work, from best to worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Status {
    #[default]
    Healthy,
    /// It works, but badly.
    SubHealthy,
    /// It keeps its pods and takes no new ones.
    PreSeparate,
    Unhealthy,
}

impl Status {
    /// The name in a report's `NodeStatus`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Healthy => "Healthy",
            Self::SubHealthy => "SubHealthy",
            Self::PreSeparate => "PreSeparate",
            Self::Unhealthy => "UnHealthy",
        }
    }

    /// The meaning of a `NodeStatus`, or of a fault level of a chip, a switch or a node.
    pub fn of(level: &str) -> Self {
        match level {
            "UnHealthy" | "Separate" | "SeparateFault" => Self::Unhealthy,
            "PreSeparate" | "PreSeparateFault" => Self::PreSeparate,
            "SubHealthy" | "SubHealth" => Self::SubHealthy,
            _ => level.parse::<sirdar_npu::FaultLevel>().map_or(Self::Healthy, Self::from),
        }
    }
}

impl From<sirdar_npu::FaultLevel> for Status {
    fn from(level: sirdar_npu::FaultLevel) -> Self {
        match level {
            sirdar_npu::FaultLevel::SubHealth => Self::SubHealthy,
            sirdar_npu::FaultLevel::PreSeparate => Self::PreSeparate,
            _ if level.is_unhealthy() => Self::Unhealthy,
            _ => Self::Healthy,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeReport {
    /// `null` and `[]` have different check codes.
    #[serde(rename = "FaultDevList")]
    pub faults: Option<Vec<FaultyPart>>,
    /// See [`Status::of`].
    #[serde(rename = "NodeStatus", default)]
    pub status: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct FaultyPart {
    pub device_type: String,
    pub device_id: i64,
    pub fault_code: Option<Vec<String>>,
    pub fault_level: String,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Envelope {
    node_info: NodeReport,
    #[serde(default)]
    check_code: String,
}

impl NodeReport {
    /// The report's key in its ConfigMap.
    pub const KEY: &str = "NodeInfo";
    /// The key beside it that holds the time of the report, in RFC 3339.
    pub const TIME_KEY: &str = "updateTime";

    /// Reads a report and verifies its check code.
    pub fn parse(json: &str) -> Result<Self, BadReport> {
        let envelope: Envelope = parse(Self::KEY, json)?;
        let intact = envelope.check_code == check_code(&envelope.node_info);
        if intact { Ok(envelope.node_info) } else { Err(BadReport::CheckCode(Self::KEY)) }
    }

    /// The report with its check code.
    pub fn to_json(&self) -> String {
        go_json(&Envelope { node_info: self.clone(), check_code: check_code(self) })
    }

    pub fn parts(&self) -> &[FaultyPart] {
        self.faults.as_deref().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_report_reads_back_unless_it_was_changed() {
        for faults in [
            None,
            Some(vec![]),
            Some(vec![FaultyPart { device_type: "PSU".into(), ..FaultyPart::default() }]),
        ] {
            let report = NodeReport { faults, status: "UnHealthy".into() };
            assert!(NodeReport::parse(&report.to_json().replace("UnHealthy", "Healthy")).is_err());
            assert_eq!(NodeReport::parse(&report.to_json()), Ok(report));
        }
    }
}
