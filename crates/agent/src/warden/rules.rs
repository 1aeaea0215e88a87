//! The operator's fault tables: what level each code has, and when a fault is escalated.

use std::{collections::BTreeMap, ops::RangeInclusive, time::Duration};

use serde::Deserialize;
use sirdar_api::chip_state::{Code, FAULT_CODES, FAULT_RULES, Unreadable, parse};
use sirdar_npu::FaultLevel;

const DAY: u64 = 86_400;

/// The lists of the code table, by the start of their names.
const LISTS: [(&str, FaultLevel); 8] = [
    ("NotHandleFault", FaultLevel::NotHandle),
    ("SubHealthFault", FaultLevel::SubHealth),
    ("RestartRequest", FaultLevel::RestartRequest),
    ("RestartBusiness", FaultLevel::RestartBusiness),
    ("FreeRestartNPU", FaultLevel::FreeRestart),
    ("RestartNPU", FaultLevel::Restart),
    ("PreSeparateNPU", FaultLevel::PreSeparate),
    ("SeparateNPU", FaultLevel::Separate),
];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rules {
    pub table: Option<CodeTable>,
    pub custom: Customisation,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CodeTable {
    levels: BTreeMap<Code, FaultLevel>,
    /// The names in the file that are those of no list.
    pub unknown_lists: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Customisation {
    pub frequency: BTreeMap<Code, FrequencyRule>,
    pub duration: BTreeMap<Code, DurationRule>,
    /// A line for each rule that was left out.
    pub skipped: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FrequencyRule {
    pub times: usize,
    pub window: Duration,
    pub level: FaultLevel,
    /// How long the code must stay away. With none, only an operator releases the chip.
    pub release: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DurationRule {
    pub timeout: Duration,
    pub level: FaultLevel,
    pub release: Duration,
}

impl Rules {
    /// The level of one code, judged alone. `severity` is the driver's, from 0 to 3.
    pub fn level(&self, code: Code, severity: Option<u8>) -> FaultLevel {
        if let Some(&listed) = self.table.as_ref().and_then(|table| table.levels.get(&code)) {
            return fitted(code, listed);
        }
        let untabled = self.table.is_none();
        match (code, severity) {
            _ if code.is_of_network() && untabled && self.custom.duration.contains_key(&code) => {
                FaultLevel::NotHandle
            }
            _ if code.is_of_network() => FaultLevel::PreSeparate,
            (Code::LOST, _) => FaultLevel::Restart,
            (Code::UB_DOWN_ON_ALL, _) => FaultLevel::SubHealth,
            (_, Some(0 | 1)) => FaultLevel::NotHandle,
            // With no table nothing would ever be reset. The chip is just as unhealthy, and ends up with an operator if
            // resets do not cure it.
            (_, Some(_)) if untabled => FaultLevel::Restart,
            _ => FaultLevel::Separate,
        }
    }
}

/// No reset repairs a network.
fn fitted(code: Code, level: FaultLevel) -> FaultLevel {
    if code.is_of_network() && level.calls_for_reset() { FaultLevel::NotHandle } else { level }
}

impl CodeTable {
    /// A code that is in several lists has the most severe of their levels.
    pub fn parse(json: &str) -> Result<Self, Unreadable> {
        let unreadable = |cause| Unreadable { key: FAULT_CODES.to_owned(), cause };
        let mut lists: BTreeMap<String, serde_json::Value> = parse(FAULT_CODES, json)?;
        let mut levels = BTreeMap::new();
        for (stem, level) in LISTS {
            for (name, network_only) in
                [(format!("{stem}Codes"), false), (format!("{stem}NetworkCodes"), true)]
            {
                let Some(list) = lists.remove(&name).filter(|list| !list.is_null()) else {
                    continue;
                };
                let codes = Vec::<Code>::deserialize(list)
                    .map_err(|cause| unreadable(format!("{name}: {cause}")))?;
                // The lists come from harmless to severe, so the last one to name a code wins.
                levels.extend(
                    codes
                        .into_iter()
                        .filter(|code| !network_only || code.is_of_network())
                        .map(|code| (code, level)),
                );
            }
        }
        if levels.is_empty() {
            return Err(unreadable(
                "it has no code in any list such as SeparateNPUCodes".to_owned(),
            ));
        }
        Ok(Self { levels, unknown_lists: lists.into_keys().collect() })
    }
}

impl Default for Customisation {
    /// A link that is down is given 20 s to come back, and one that does that five times in a day is given up on.
    fn default() -> Self {
        let seconds = Duration::from_secs;
        let flapping = FrequencyRule {
            times: 5,
            window: seconds(DAY),
            level: FaultLevel::ManuallySeparate,
            release: Some(seconds(2 * DAY)),
        };
        let lasting = DurationRule {
            timeout: seconds(20),
            level: FaultLevel::PreSeparate,
            release: seconds(60),
        };
        Self {
            frequency: [(Code::LINK_DOWN, flapping)].into(),
            duration: [(Code::LINK_DOWN, lasting)].into(),
            skipped: Vec::new(),
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct RuleFile {
    fault_frequency: Option<Vec<Entry>>,
    fault_duration: Option<Vec<Entry>>,
    grace_tolerance: Option<serde::de::IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct Entry {
    event_id: Vec<String>,
    fault_handling: String,
    time_window: i64,
    times: i64,
    release_time_window: i64,
    fault_timeout: i64,
    recover_timeout: i64,
}

impl Customisation {
    /// A rule that is out of range is skipped. Of two rules of one kind that name a code, the first counts.
    pub fn parse(json: &str) -> Result<Self, Unreadable> {
        let file: RuleFile = parse(FAULT_RULES, json)?;
        if file.fault_frequency.is_none()
            && file.fault_duration.is_none()
            && file.grace_tolerance.is_none()
        {
            let cause = "it has neither FaultFrequency nor FaultDuration".to_owned();
            return Err(Unreadable { key: FAULT_RULES.to_owned(), cause });
        }
        let mut skipped = Vec::new();
        let frequency =
            by_code("FaultFrequency", file.fault_frequency, Entry::frequency, &mut skipped);
        let duration = by_code("FaultDuration", file.fault_duration, Entry::duration, &mut skipped);
        Ok(Self { frequency, duration, skipped })
    }
}

fn by_code<R>(
    kind: &str,
    entries: Option<Vec<Entry>>,
    rule: fn(&Entry, FaultLevel) -> Result<R, String>,
    skipped: &mut Vec<String>,
) -> BTreeMap<Code, R> {
    let mut rules = BTreeMap::new();
    for (index, entry) in entries.iter().flatten().enumerate() {
        let of_code = |text: &String| {
            let level =
                entry.fault_handling.parse().map_err(|cause| format!("FaultHandling {cause}"))?;
            let code = text.parse()?;
            Ok((code, rule(entry, fitted(code, level))?))
        };
        match entry.event_id.iter().map(of_code).collect::<Result<Vec<_>, String>>() {
            Ok(all) => {
                all.into_iter().for_each(|(code, rule)| _ = rules.entry(code).or_insert(rule))
            }
            Err(cause) => skipped.push(format!("{kind}[{index}] is skipped: {cause}")),
        }
    }
    rules
}

impl Entry {
    fn frequency(&self, level: FaultLevel) -> Result<FrequencyRule, String> {
        let release = match (self.release_time_window, level) {
            (0, FaultLevel::ManuallySeparate) => None,
            (seconds, _) => {
                Some(Duration::from_secs(within("ReleaseTimeWindow", seconds, 60..=1 << 32)?))
            }
        };
        let times = within("Times", self.times, 1..=100)? as usize;
        let window = Duration::from_secs(within("TimeWindow", self.time_window, 60..=10 * DAY)?);
        Ok(FrequencyRule { times, window, level, release })
    }

    fn duration(&self, level: FaultLevel) -> Result<DurationRule, String> {
        if level == FaultLevel::ManuallySeparate {
            return Err(format!("FaultHandling cannot be {level}"));
        }
        let timeout = Duration::from_secs(within("FaultTimeout", self.fault_timeout, 0..=600)?);
        let release = Duration::from_secs(within("RecoverTimeout", self.recover_timeout, 0..=DAY)?);
        Ok(DurationRule { timeout, level, release })
    }
}

fn within(name: &str, value: i64, range: RangeInclusive<u64>) -> Result<u64, String> {
    (u64::try_from(value).ok().filter(|value| range.contains(value))).ok_or_else(|| {
        format!("{name} is {value}, but must be from {} to {}", range.start(), range.end())
    })
}

#[cfg(test)]
mod tests {
    use FaultLevel::*;

    use super::*;

    const TABLE: &str = r#"{"NotHandleFaultCodes": ["80e21007"], "RestartBusinessCodes": ["A2301001", "81078603"],
        "SeparateNPUCodes": ["A2301001", "200001002"], "SubHealthFaultNetworkCodes": ["110000002", "80E21007"]}"#;

    #[test]
    fn each_code_is_judged_alone() {
        let tabled = Rules { table: Some(CodeTable::parse(TABLE).unwrap()), ..Rules::default() };
        for (code, severity, with_table, without) in [
            (0x80E2_1007, Some(3), NotHandle, Restart),
            (0xA230_1001, Some(0), Separate, NotHandle),
            (0x2_0000_1002, None, Separate, Separate),
            (0x1234, Some(1), NotHandle, NotHandle),
            (0x1234, Some(2), Separate, Restart),
            (0x1234, None, Separate, Separate),
            (Code::LOST.0, Some(3), Restart, Restart),
            (Code::LINK_DOWN.0, Some(3), NotHandle, NotHandle),
            (0x1_1000_0002, Some(0), SubHealth, PreSeparate),
            (0x8107_8607, Some(0), PreSeparate, PreSeparate),
        ] {
            let levels =
                [&tabled, &Rules::default()].map(|rules| rules.level(Code(code), severity));
            assert_eq!(levels, [with_table, without], "{code:X} at {severity:?}");
        }
    }

    #[test]
    fn a_table_reads_the_same_however_it_was_saved() {
        let saved = format!("\u{feff}{}\r\n", TABLE.replace('\n', "\r\n"));
        assert_eq!(CodeTable::parse(&saved), CodeTable::parse(TABLE));
    }

    #[test]
    fn a_damaged_file_is_never_taken_for_empty() {
        for json in [
            "",
            "{}",
            "[]",
            "null",
            &TABLE[..50],
            r#"{"SeparateNPUCodes": ["80E0180G"]}"#,
            r#"{"a": ["1"]}"#,
        ] {
            assert!(CodeTable::parse(json).is_err(), "{json}");
            assert!(Customisation::parse(json).is_err(), "{json}");
        }
    }

    #[test]
    fn a_rule_out_of_range_is_skipped_by_name_and_the_first_good_one_wins() {
        let custom = Customisation::parse(
            r#"{"FaultFrequency": [
                {"EventId": ["1"], "TimeWindow": 59, "Times": 2, "FaultHandling": "ManuallySeparateNPU"},
                {"EventId": ["1"], "TimeWindow": 60, "Times": 2, "FaultHandling": "SeparateNPU"},
                {"EventId": ["1"], "TimeWindow": 60, "Times": 3, "FaultHandling": "ManuallySeparateNPU"},
                {"EventId": ["1"], "TimeWindow": 60, "Times": 4, "FaultHandling": "ManuallySeparateNPU"}],
                "FaultDuration": [{"EventId": ["2"], "FaultHandling": "ManuallySeparateNPU"}]}"#,
        )
        .unwrap();
        assert_eq!(custom.frequency[&Code(1)].times, 3);
        assert!(custom.duration.is_empty());
        for (line, want) in custom.skipped.iter().zip([
            "[0] is skipped: TimeWindow",
            "ReleaseTimeWindow",
            "cannot be",
        ]) {
            assert!(line.contains(want), "{line}");
        }
    }
}
