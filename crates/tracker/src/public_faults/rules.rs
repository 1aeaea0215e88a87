//! Which public faults are valid, and how they change a node's ledger.

use std::{
    collections::{BTreeSet, HashMap},
    fmt,
    ops::RangeInclusive,
    time::Duration,
};

use sirdar_api::{
    report::public::{Catalogue, Ledger, PublicFault},
    services::public_fault::{
        Fault, OCCUR, ONCE, PubFaultInfo, PublicFaultRequest, RECOVER, TYPES, VERSION,
    },
};
use sirdar_npu::PhysicalId;

use crate::{after, until};

/// As many as fit one ConfigMap at their longest.
pub const MOST_PER_NODE: usize = 500;
/// Unix milliseconds of 13 digits, from the start of 2025.
const TIMES: RangeInclusive<i64> = 1_735_689_600_000..=9_999_999_999_999;

/// Why a request, or a fault in it, is refused.
#[derive(Clone, Debug, PartialEq)]
pub struct Invalid(String);

impl fmt::Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    Raise(PublicFault),
    End { resource: String, id: String },
}

type ByNode = HashMap<String, Vec<Change>>;

/// The changes of a request, and why the first of those left out was. `find` gives a node by name or else by serial.
pub fn check(
    request: &PublicFaultRequest,
    catalogue: &Catalogue,
    find: &dyn Fn(&str, &str) -> Option<String>,
    now_ms: i64,
) -> Result<(ByNode, Option<Invalid>), Invalid> {
    require(request.version == VERSION, "invalid version")?;
    require(
        is_id(&request.id),
        "invalid id: it must be 8 to 128 letters, digits, '-', '_' or '.'",
    )?;
    require(
        TIMES.contains(&request.timestamp),
        "invalid timestamp: it must be in milliseconds, from 2025 on",
    )?;
    if !catalogue.resources.contains(&request.resource) {
        return Err(Invalid(format!(
            "invalid resource: it must be one of {}",
            catalogue.resources.join(", ")
        )));
    }
    require((1..=100).contains(&request.faults.len()), "invalid faults: there must be 1 to 100")?;
    let (mut changes, mut skipped) = (ByNode::new(), None);
    for fault in &request.faults {
        let checked = check_fault(fault, &request.resource, catalogue, now_ms);
        let Ok(raised) = checked.map_err(|why| skipped.get_or_insert(why)) else { continue };
        for place in &fault.influence {
            let Ok((node, chips)) =
                check_place(place, find).map_err(|why| skipped.get_or_insert(why))
            else {
                continue;
            };
            changes.entry(node).or_default().push(match fault.assertion.as_str() {
                RECOVER => Change::End { resource: raised.resource.clone(), id: raised.id.clone() },
                _ => Change::Raise(PublicFault { chips, ..raised.clone() }),
            });
        }
    }
    match skipped {
        Some(why) if changes.is_empty() => Err(why),
        skipped => Ok((changes, skipped)),
    }
}

/// Makes the changes and drops the faults that have ended and been held for long enough. Says when the next one will be.
pub fn apply(
    Ledger(faults): &mut Ledger,
    changes: &[Change],
    hold: Duration,
    now_ms: i64,
) -> Option<Duration> {
    for change in changes {
        let (Change::Raise(PublicFault { resource, id, .. }) | Change::End { resource, id }) =
            change;
        match (
            change,
            faults.iter_mut().find(|fault| fault.resource == *resource && fault.id == *id),
        ) {
            (Change::Raise(raised), None) => faults.push(raised.clone()),
            (Change::Raise(raised), Some(fault)) if fault.ended => *fault = raised.clone(),
            (Change::End { .. }, Some(fault)) => fault.ended = true,
            _ => {}
        }
    }
    let left = |fault: &PublicFault| until(after(fault.received_ms, hold), now_ms);
    faults.retain(|fault| !fault.ended || left(fault).is_some());
    faults.iter().filter(|fault| fault.ended).filter_map(left).min()
}

fn check_fault(
    fault: &Fault,
    resource: &str,
    catalogue: &Catalogue,
    now_ms: i64,
) -> Result<PublicFault, Invalid> {
    let Fault { fault_location: location, description, .. } = fault;
    require(
        is_id(&fault.fault_id),
        "invalid faultId: it must be 8 to 128 letters, digits, '-', '_' or '.'",
    )?;
    require(
        TYPES.contains(&fault.fault_type.as_str()),
        "invalid faultType: it must be NPU, Node, Network or Storage",
    )?;
    let unlisted = || {
        Invalid(format!(
            "invalid faultCode: {:?} is not in the catalogue",
            clipped(&fault.fault_code)
        ))
    };
    let level = *catalogue.levels.get(&fault.fault_code).ok_or_else(unlisted)?;
    require(
        TIMES.contains(&fault.fault_time),
        "invalid faultTime: it must be in milliseconds, from 2025 on",
    )?;
    require(
        [OCCUR, RECOVER, ONCE].contains(&fault.assertion.as_str()),
        "invalid assertion: it must be occur, recover or once",
    )?;
    require(
        location.len() <= 10
            && location.iter().all(|(key, value)| key.len() <= 16 && value.len() <= 128),
        "invalid faultLocation: at most 10 entries, with keys of 16 bytes and values of 128",
    )?;
    require(
        (1..=1000).contains(&fault.influence.len()),
        "invalid influence: it must name 1 to 1000 nodes",
    )?;
    require(
        description.chars().count() <= 512
            && !description.contains(|c: char| c != ' ' && (c.is_whitespace() || c.is_control())),
        "invalid description: at most 512 characters, on one line",
    )?;
    Ok(PublicFault {
        resource: resource.to_owned(),
        id: fault.fault_id.clone(),
        fault_type: fault.fault_type.clone(),
        code: fault.fault_code.clone(),
        level,
        chips: Vec::new(),
        time_ms: fault.fault_time,
        received_ms: now_ms,
        ended: fault.assertion == ONCE,
        description: description.clone(),
    })
}

fn check_place(
    place: &PubFaultInfo,
    find: &dyn Fn(&str, &str) -> Option<String>,
) -> Result<(String, Vec<PhysicalId>), Invalid> {
    let chips =
        place.device_ids.iter().filter_map(|id| u16::try_from(*id).ok().filter(|id| *id < 32));
    let chips: BTreeSet<_> = chips.map(PhysicalId).collect();
    require(
        !chips.is_empty() && chips.len() == place.device_ids.len(),
        "invalid deviceIds: they must be distinct, from 0 to 31",
    )?;
    let named = if place.node_name.is_empty() { &place.node_sn } else { &place.node_name };
    let unknown =
        || Invalid(format!("invalid influence: no node is known as {:?}", clipped(named)));
    Ok((find(&place.node_name, &place.node_sn).ok_or_else(unknown)?, chips.into_iter().collect()))
}

fn is_id(id: &str) -> bool {
    (8..=128).contains(&id.len())
        && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

fn clipped(text: &str) -> &str {
    &text[..text.floor_char_boundary(253)]
}

fn require(holds: bool, otherwise: &str) -> Result<(), Invalid> {
    if holds { Ok(()) } else { Err(Invalid(otherwise.to_owned())) }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use sirdar_npu::FaultLevel;

    use super::*;

    fn checked(
        pointer: &str,
        value: Value,
        now_ms: i64,
    ) -> Result<(ByNode, Option<Invalid>), Invalid> {
        let fault = json!({
            "faultId": "fault-0001", "faultType": "NPU", "faultCode": "020001003", "faultTime": TIMES.start(),
            "assertion": "occur", "faultLocation": null, "description": "",
            "influence": [{"nodeName": "n", "deviceIds": [2]}],
        });
        let mut request = json!({"id": "request-1", "timestamp": TIMES.start(), "version": "1.0", "resource": "CCAE", "faults": [fault]});
        *request.pointer_mut(pointer).unwrap() = value;
        let find =
            |name: &str, serial: &str| (name == "n" || serial == "SN").then(|| "n".to_owned());
        check(
            &PublicFaultRequest::from_json(&format!("\u{feff}{request}\r\n")).unwrap(),
            &Catalogue::default(),
            &find,
            now_ms,
        )
    }

    #[test]
    fn a_refusal_names_the_field() {
        for (pointer, value) in [
            ("/version", json!("2.0")),
            ("/id", json!("short")),
            ("/timestamp", json!(1_767_225_600)),
            ("/resource", json!("stranger")),
            ("/faults", json!([])),
            ("/faults/0/faultId", json!("../../../etc")),
            ("/faults/0/faultType", json!("Disk")),
            ("/faults/0/faultCode", json!("020001002")),
            ("/faults/0/faultTime", json!(-1)),
            ("/faults/0/assertion", json!("maybe")),
            ("/faults/0/faultLocation", json!({"a-key-that-is-too-long": ""})),
            ("/faults/0/description", json!("two\nlines")),
            ("/faults/0/influence", json!([])),
            ("/faults/0/influence", json!([{"nodeSN": "other", "deviceIds": [0]}])),
            ("/faults/0/influence/0/deviceIds", json!([1, 1])),
            ("/faults/0/influence/0/deviceIds", json!([32])),
        ] {
            let why = checked(pointer, value, 0).unwrap_err().to_string();
            assert!(
                why.starts_with(&format!("invalid {}", pointer.rsplit('/').next().unwrap())),
                "{pointer}: {why}"
            );
        }
    }

    #[test]
    fn one_unknown_node_does_not_hide_the_others() {
        let places =
            json!([{"nodeName": "gone", "deviceIds": [0]}, {"nodeSN": "SN", "deviceIds": [3, 1]}]);
        let (changes, skipped) = checked("/faults/0/influence", places, 0).unwrap();
        let [Change::Raise(fault)] = &changes["n"][..] else { panic!("{changes:?}") };
        assert_eq!(
            (fault.level, &fault.chips[..]),
            (FaultLevel::Separate, &[PhysicalId(1), PhysicalId(3)][..])
        );
        assert!(skipped.unwrap().to_string().contains("gone"));
    }

    #[test]
    fn a_fault_stays_until_it_has_ended_and_been_held() {
        let mut ledger = Ledger::default();
        for (now_ms, assertion, faults, due_ms) in [
            (0, Some(RECOVER), 0, None),
            (0, Some(OCCUR), 1, None),
            (3000, Some(OCCUR), 1, None),
            (4000, Some(RECOVER), 1, Some(1000)),
            (4500, Some(OCCUR), 1, None),
            (60_000, None, 1, None),
            (60_000, Some(RECOVER), 0, None),
            (70_000, Some(ONCE), 1, Some(5000)),
            (75_000, None, 0, None),
        ] {
            let changes = assertion.map(|it| {
                checked("/faults/0/assertion", json!(it), now_ms).unwrap().0["n"].clone()
            });
            let due =
                apply(&mut ledger, &changes.unwrap_or_default(), Duration::from_secs(5), now_ms);
            assert_eq!(
                (ledger.0.len(), due),
                (faults, due_ms.map(Duration::from_millis)),
                "at {now_ms}"
            );
        }
    }
}
