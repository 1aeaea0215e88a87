//! A node's report on its chips.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use sirdar_npu::{FaultLevel, PhysicalId};

use super::{BadReport, ChipKind, check_code, chip_id, chip_ids, go_json, or_default, parse};

const UNHEALTHY: &str = "-Unhealthy";
const NETWORK_UNHEALTHY: &str = "-NetworkUnhealthy";
const RECOVERING: &str = "-Recovering";
const FAULT: &str = "-Fault";

/// The report as it travels. [`Self::chips`] gives its meaning.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DeviceReport {
    pub lists: BTreeMap<String, String>,
    /// Unix seconds.
    pub update_time: i64,
    /// Negative if the node is in none.
    pub super_pod_id: i32,
    /// Only on Ascend 950, in super-pods that have racks.
    pub rack_id: Option<i32>,
    pub server_index: i32,
}

/// What a report says. A healthy chip that is in use or sliced appears nowhere in it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Chips {
    pub free: BTreeSet<PhysicalId>,
    pub unhealthy: BTreeSet<PhysicalId>,
    pub network_unhealthy: BTreeSet<PhysicalId>,
    /// Being reset.
    pub recovering: BTreeSet<PhysicalId>,
    /// For each chip, the entry for its network and then its own.
    pub faults: Vec<FaultEntry>,
}

/// The faults of one kind on one chip.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FaultEntry {
    pub chip: PhysicalId,
    pub kind: FaultKind,
    /// The most severe level among the codes and escalations.
    pub level: FaultLevel,
    /// By code, in upper-case hex.
    pub codes: BTreeMap<String, CodeState>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FaultKind {
    #[serde(rename = "CardNetworkUnhealthy")]
    Network,
    #[serde(rename = "PublicFault")]
    Public,
    #[serde(rename = "CardUnhealthy", other)]
    Chip,
}

/// When a code was raised, and at what level.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct CodeState {
    /// Unix milliseconds; seconds for a public fault.
    #[serde(rename = "fault_time")]
    pub time: i64,
    /// Text, because switches have their own levels.
    #[serde(rename = "fault_level")]
    pub level: String,
}

impl CodeState {
    pub fn new(time: i64, level: FaultLevel) -> Self {
        Self { time, level: level.name().to_owned() }
    }
}

impl DeviceReport {
    /// The report's key in its ConfigMap.
    pub const KEY: &str = "DeviceInfoCfg";

    /// The report of a node that is in no super-pod. Set the ids afterwards if it is.
    pub fn new(kind: ChipKind, chips: &Chips, update_time: i64) -> Self {
        let list =
            |suffix: &str, ids: &BTreeSet<_>| (key(kind, suffix), kind.join(ids.iter().copied()));
        let faults: Vec<_> =
            chips.faults.iter().map(|fault| fault.wire(kind.name(fault.chip))).collect();
        // The 310 files its faults under the name of the 310P.
        let fault_key =
            key(if kind == ChipKind::Ascend310 { ChipKind::Ascend310P } else { kind }, FAULT);
        let mut lists = BTreeMap::from([
            list("", &chips.free),
            list(UNHEALTHY, &chips.unhealthy),
            (fault_key, go_json(&faults)),
        ]);
        if matches!(kind, ChipKind::Ascend910 | ChipKind::Npu) {
            lists.extend([
                list(NETWORK_UNHEALTHY, &chips.network_unhealthy),
                list(RECOVERING, &chips.recovering),
            ]);
        }
        Self { lists, update_time, super_pod_id: -2, rack_id: None, server_index: -2 }
    }

    /// Reads a report and verifies its check code.
    pub fn parse(json: &str) -> Result<Self, BadReport> {
        let Envelope { info, super_pod_id, server_index, check_code: claimed, rack_id } =
            parse(Self::KEY, json)?;
        if claimed != check_code(&info) {
            return Err(BadReport::CheckCode(Self::KEY));
        }
        Ok(Self {
            lists: info.device_list,
            update_time: info.update_time,
            super_pod_id,
            rack_id,
            server_index,
        })
    }

    /// The report with its check code.
    pub fn to_json(&self) -> String {
        let info = Info { device_list: self.lists.clone(), update_time: self.update_time };
        let Self { super_pod_id, rack_id, server_index, .. } = *self;
        go_json(&Envelope {
            check_code: check_code(&info),
            info,
            super_pod_id,
            server_index,
            rack_id,
        })
    }

    /// The resource that the report is about.
    pub fn resource(&self) -> Option<&str> {
        let listed = self.lists.keys().find_map(|key| key.strip_suffix(UNHEALTHY));
        listed.or_else(|| self.lists.keys().next().map(String::as_str))
    }

    pub fn chips(&self) -> Result<Chips, BadReport> {
        let (mut chips, mut faults) = (Chips::default(), Vec::new());
        for (key, list) in self.lists.iter().filter(|(_, list)| !list.is_empty()) {
            let set = match key.rfind('-').map_or("", |dash| &key[dash..]) {
                FAULT => {
                    faults.extend(wire_faults(key, list)?);
                    continue;
                }
                UNHEALTHY => &mut chips.unhealthy,
                NETWORK_UNHEALTHY => &mut chips.network_unhealthy,
                RECOVERING => &mut chips.recovering,
                _ => &mut chips.free,
            };
            set.append(&mut chip_ids(list)?);
        }
        chips.faults =
            faults.into_iter().map(|fault| fault.read(&chips)).collect::<Result<_, _>>()?;
        Ok(chips)
    }

    /// Empties every list of free chips.
    pub fn withhold_free(&mut self) {
        let is_free = |key: &str| {
            ![UNHEALTHY, NETWORK_UNHEALTHY, RECOVERING, FAULT].iter().any(|it| key.ends_with(it))
        };
        self.lists.iter_mut().filter(|(key, _)| is_free(key)).for_each(|(_, list)| list.clear());
    }

    /// Adds a fault that someone else reported. Above sub-health, it moves the chip from the free to the unhealthy.
    pub fn add_fault(&mut self, fault: &FaultEntry) -> Result<(), BadReport> {
        let Some(resource) = self.resource().map(str::to_owned) else { return Ok(()) };
        let name = format!("{}-{}", resource.rsplit('/').next().unwrap_or_default(), fault.chip);
        let fault_key = self.lists.keys().find(|key| key.ends_with(FAULT)).cloned();
        let fault_key = fault_key.unwrap_or_else(|| format!("{resource}{FAULT}"));
        let mut faults =
            wire_faults(&fault_key, self.lists.get(&fault_key).map_or("", String::as_str))?;
        faults.push(fault.wire(name.clone()));
        self.lists.insert(fault_key, go_json(&faults));
        if fault.level > FaultLevel::SubHealth {
            for (key, listed) in [(format!("{resource}{UNHEALTHY}"), true), (resource, false)] {
                let list = self.lists.entry(key).or_default();
                let others = list.split(',').filter(|other| !other.is_empty() && *other != name);
                let mut names: Vec<_> = others.chain(listed.then_some(name.as_str())).collect();
                names.sort_unstable();
                *list = names.join(",");
            }
        }
        Ok(())
    }
}

fn key(kind: ChipKind, suffix: &str) -> String {
    format!("{}{suffix}", kind.resource())
}

fn wire_faults(key: &str, json: &str) -> Result<Vec<WireFault>, BadReport> {
    if json.is_empty() { Ok(Vec::new()) } else { parse(key, json).map(Option::unwrap_or_default) }
}

#[derive(Serialize, Deserialize)]
struct Envelope {
    #[serde(rename = "DeviceInfo")]
    info: Info,
    #[serde(rename = "SuperPodID", default = "none")]
    super_pod_id: i32,
    #[serde(rename = "ServerIndex", default = "none")]
    server_index: i32,
    #[serde(rename = "CheckCode", default)]
    check_code: String,
    #[serde(rename = "RackID", skip_serializing_if = "Option::is_none")]
    rack_id: Option<i32>,
}

fn none() -> i32 {
    -1
}

/// The part that the check code covers. Other readers encode it again to check it, so it can gain no member.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Info {
    device_list: BTreeMap<String, String>,
    update_time: i64,
}

#[derive(Serialize, Deserialize)]
struct WireFault {
    fault_type: FaultKind,
    npu_name: String,
    #[serde(default)]
    large_model_fault_level: String,
    #[serde(default)]
    fault_level: String,
    #[serde(default)]
    fault_handling: String,
    #[serde(default)]
    fault_code: String,
    #[serde(default, deserialize_with = "or_default")]
    fault_time_and_level_map: BTreeMap<String, CodeState>,
}

impl FaultEntry {
    /// Its codes, joined by commas.
    pub fn code_list(&self) -> String {
        self.codes.keys().map(String::as_str).collect::<Vec<_>>().join(",")
    }

    fn wire(&self, npu_name: String) -> WireFault {
        WireFault {
            fault_type: self.kind,
            npu_name,
            large_model_fault_level: self.level.to_string(),
            fault_level: self.level.to_string(),
            fault_handling: self.level.to_string(),
            fault_code: self.code_list(),
            fault_time_and_level_map: self.codes.clone(),
        }
    }
}

impl WireFault {
    fn read(self, lists: &Chips) -> Result<FaultEntry, BadReport> {
        let chip = chip_id(&self.npu_name).ok_or(BadReport::ChipName(self.npu_name))?;
        // For a level that we do not know, the lists say how bad it is.
        let unknown = if lists.unhealthy.contains(&chip) {
            FaultLevel::Separate
        } else {
            FaultLevel::NotHandle
        };
        let level = self.fault_level.parse().unwrap_or(unknown);
        let mut codes = self.fault_time_and_level_map;
        for code in self.fault_code.split(',').filter(|code| !code.is_empty()) {
            codes.entry(code.to_owned()).or_insert_with(|| CodeState::new(0, level));
        }
        Ok(FaultEntry { chip, kind: self.fault_type, level, codes })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ids<const N: usize>(ids: [u16; N]) -> BTreeSet<PhysicalId> {
        ids.map(PhysicalId).into()
    }

    fn fault(chip: u16, kind: FaultKind, level: FaultLevel) -> FaultEntry {
        FaultEntry {
            chip: PhysicalId(chip),
            kind,
            level,
            codes: [("80E18402".into(), CodeState::new(7, level))].into(),
        }
    }

    #[test]
    fn the_check_code_is_that_of_a_real_node() {
        let chips = Chips { free: (0..8).map(PhysicalId).collect(), ..Chips::default() };
        let json = DeviceReport::new(ChipKind::Ascend910, &chips, 1_763_713_955).to_json();
        let code = "e5cc7a2c30df99b05fb3415484369006515105b0228fc26b097744dceede93ca";
        assert!(
            json.ends_with(&format!(r#""SuperPodID":-2,"ServerIndex":-2,"CheckCode":"{code}"}}"#)),
            "{json}"
        );
        let forged = json.replace("Ascend910-7", "Ascend910-8");
        assert_eq!(DeviceReport::parse(&forged), Err(BadReport::CheckCode(DeviceReport::KEY)));
    }

    #[test]
    fn every_kind_of_report_reads_back() {
        for kind in ChipKind::ALL {
            let faults = vec![fault(4, FaultKind::Chip, FaultLevel::Restart)];
            let chips =
                Chips { free: ids([2, 10]), unhealthy: ids([4]), faults, ..Chips::default() };
            let report = DeviceReport { rack_id: Some(3), ..DeviceReport::new(kind, &chips, 1) };
            assert_eq!(DeviceReport::parse(&report.to_json()).as_ref(), Ok(&report));
            assert_eq!((report.resource(), report.chips()), (Some(kind.resource()), Ok(chips)));
        }
    }

    #[test]
    fn an_added_fault_takes_the_chip_only_above_sub_health() {
        let mut report = DeviceReport::new(
            ChipKind::Npu,
            &Chips { free: ids([0, 1, 2]), ..Chips::default() },
            1,
        );
        let faults = vec![
            fault(0, FaultKind::Public, FaultLevel::SubHealth),
            fault(1, FaultKind::Public, FaultLevel::Separate),
        ];
        faults.iter().for_each(|fault| report.add_fault(fault).unwrap());
        assert_eq!(
            report.chips(),
            Ok(Chips { free: ids([0, 2]), unhealthy: ids([1]), faults, ..Chips::default() })
        );
    }
}
