//! MindCluster's node annotation of the chips that someone else must reset.

use serde::{Deserialize, Serialize};
use sirdar_npu::{LogicalId, PhysicalId};

use super::{Party, Record, Unreadable, parse};
use crate::report::or_default;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ResetLists {
    #[serde(rename = "ThirdPartyResetDevs", deserialize_with = "or_default")]
    pub third_party: Vec<ListedChip>,
    #[serde(rename = "ManualResetDevs", deserialize_with = "or_default")]
    pub manual: Vec<ListedChip>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ListedChip {
    #[serde(rename = "CardId")]
    pub card: i32,
    #[serde(rename = "DeviceId")]
    pub device: i32,
    /// The brother card on A3, and -1 elsewhere.
    #[serde(rename = "AssociatedCardId")]
    pub associated_card: i32,
    #[serde(rename = "PhyID")]
    pub physical: PhysicalId,
    #[serde(rename = "LogicID")]
    pub logical: LogicalId,
}

impl ResetLists {
    pub const ANNOTATION: &str = "ResetInfo";

    pub fn parse(json: &str) -> Result<Self, Unreadable> {
        parse(Self::ANNOTATION, json)
    }

    /// The chips that a record has referred, each list in the order of referral.
    pub fn of(record: &Record) -> Self {
        let list = |party| {
            let referred = record.chips.iter().filter_map(|(&physical, chip)| {
                let (referral, it) =
                    (chip.referral.as_ref().filter(|it| it.to == party)?, chip.identity?);
                let associated_card = it.brother_card.unwrap_or(-1);
                let (card, device, logical) = (it.card, it.device, it.logical);
                Some((
                    referral.since,
                    ListedChip { card, device, associated_card, physical, logical },
                ))
            });
            let mut referred: Vec<_> = referred.collect();
            referred.sort_by_key(|(since, _)| *since);
            referred.into_iter().map(|(_, chip)| chip).collect()
        };
        Self { third_party: list(Party::ThirdParty), manual: list(Party::Manual) }
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("it holds only numbers")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_annotation_keeps_mindclusters_form() {
        let json = r#"{"ThirdPartyResetDevs":[],"ManualResetDevs":[{"CardId":1,"DeviceId":0,"AssociatedCardId":5,"PhyID":2,"LogicID":2}]}"#;
        assert_eq!(ResetLists::parse(json).unwrap().to_json(), json);
        assert_eq!(ResetLists::parse(&json.replace("[]", "null")).unwrap().to_json(), json);
        for damaged in ["", "null", r#"{"Manual":[]}"#, r#"{"ManualResetDevs":[{}]}"#, &json[..60]]
        {
            assert!(ResetLists::parse(damaged).is_err(), "{damaged}");
        }
    }
}
