//! The keys of a device report that keep raised levels across restarts of the agent.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use sirdar_npu::{FaultLevel, PhysicalId};

use super::{BadReport, ChipKind, chip_id, chip_ids, go_json, parse};

/// Which chips are held at a higher level than their codes call for, and why.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Escalations {
    /// Chips that stay out until released. An operator releases one by deleting its name.
    pub isolated: BTreeSet<PhysicalId>,
    pub reasons: BTreeMap<PhysicalId, Vec<Escalation>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Escalation {
    /// Unix milliseconds.
    #[serde(rename = "upgrade_time")]
    pub time: i64,
    /// In lower-case hex, or [`Self::AUTOFILL_CODE`].
    #[serde(rename = "fault_code")]
    pub code: String,
    #[serde(rename = "fault_level")]
    pub level: FaultLevel,
    #[serde(rename = "upgrade_type")]
    pub kind: EscalationKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum EscalationKind {
    #[serde(rename = "FaultFrequency")]
    Frequency,
    #[serde(rename = "FaultDuration")]
    Duration,
    /// The chip is isolated with no reason on record.
    #[serde(rename = "FaultAutofill")]
    Autofill,
}

impl Escalation {
    pub const AUTOFILL_CODE: &str = "AutofillFaultCode";
}

impl Escalations {
    pub const ISOLATED_KEY: &str = "ManuallySeparateNPU";
    pub const REASONS_KEY: &str = "UpgradeFaultReason";

    /// Reads the values of the two keys. An absent one is `""`.
    pub fn parse(isolated: &str, reasons: &str) -> Result<Self, BadReport> {
        let by_name: Option<BTreeMap<String, _>> =
            if reasons.trim().is_empty() { None } else { parse(Self::REASONS_KEY, reasons)? };
        let by_id = |(name, reasons): (String, _)| {
            Ok((chip_id(&name).ok_or(BadReport::ChipName(name))?, reasons))
        };
        let reasons = by_name.into_iter().flatten().map(by_id).collect::<Result<_, BadReport>>()?;
        Ok(Self { isolated: chip_ids(isolated)?, reasons })
    }

    /// Both keys with their values.
    pub fn to_data(&self, kind: ChipKind) -> [(&'static str, String); 2] {
        let by_name: BTreeMap<_, _> =
            self.reasons.iter().map(|(chip, reasons)| (kind.name(*chip), reasons)).collect();
        [
            (Self::ISOLATED_KEY, kind.join(self.isolated.iter().copied())),
            (Self::REASONS_KEY, go_json(&by_name)),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escalations_read_back() {
        let reasons = r#"{"npu-0":[{"upgrade_time":5,"fault_code":"80e01801","fault_level":"ManuallySeparateNPU","upgrade_type":"FaultFrequency"}]}"#;
        let read = Escalations::parse("npu-3, npu-0\n", reasons).unwrap();
        assert_eq!(read.to_data(ChipKind::Npu).map(|(_, value)| value), ["npu-0,npu-3", reasons]);
        assert_eq!(Escalations::parse("", ""), Ok(Escalations::default()));
    }
}
