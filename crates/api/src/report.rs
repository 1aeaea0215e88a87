//! What nodes report about their chips, their switch and themselves, and the faults that others report about them.

pub mod cluster_info;
mod device;
mod escalation;
mod names;
mod node;
pub mod public;
mod switch;

pub use device::{Chips, CodeState, DeviceReport, FaultEntry, FaultKind};
pub use escalation::{Escalation, EscalationKind, Escalations};
pub use names::{ChipKind, VENDOR, chip_id, chip_ids};
pub use node::{FaultyPart, NodeReport, Status};
use serde::{Deserialize, Deserializer, Serialize, de::DeserializeOwned};
use sha2::{Digest, Sha256};
pub use switch::{SwitchFault, SwitchReport};

/// The label, set to `"true"`, of every device and node report.
pub const LABEL: &str = "mx-consumer-cim";
/// Where device reports live.
pub const DEVICE_NAMESPACE: &str = "kube-system";
/// A device report's ConfigMap is named this, and then its node.
pub const DEVICE_PREFIX: &str = "mindx-dl-deviceinfo-";
/// Where node reports and cluster-wide state live.
pub const SYSTEM_NAMESPACE: &str = "mindx-dl";
/// A node report's ConfigMap is named this, and then its node.
pub const NODE_PREFIX: &str = "mindx-dl-nodeinfo-";

/// Why a report cannot be believed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadReport {
    #[error("key {0} is missing")]
    Missing(&'static str),
    #[error("{key} is malformed: {cause}")]
    Malformed { key: String, cause: String },
    #[error("the check code of {0} does not match its content")]
    CheckCode(&'static str),
    #[error("{0:?} is not a chip name such as Ascend910-3")]
    ChipName(String),
}

/// Compact JSON, escaped as Go escapes it: check codes are taken over that form.
pub(crate) fn go_json(value: &impl Serialize) -> String {
    let json =
        serde_json::to_string(value).expect("wire types have only text and numbers as map keys");
    let special = |c: char| matches!(c, '<' | '>' | '&' | '\u{2028}' | '\u{2029}');
    // Without an early exit this scan is vectorised. 0xe2 begins the two separators.
    if !json.bytes().fold(false, |found, byte| found | matches!(byte, b'<' | b'>' | b'&' | 0xe2)) {
        return json;
    }
    json.chars()
        .map(|c| if special(c) { format!("\\u{:04x}", u32::from(c)) } else { c.to_string() })
        .collect()
}

/// Reads a member for which Go writes `null` when it is empty.
pub(crate) fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    input: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(input)?.unwrap_or_default())
}

fn check_code(value: &impl Serialize) -> String {
    hex::encode(Sha256::digest(go_json(value)))
}

fn parse<T: DeserializeOwned>(key: &str, json: &str) -> Result<T, BadReport> {
    serde_json::from_str(json.trim_start_matches('\u{feff}'))
        .map_err(|error| BadReport::Malformed { key: key.to_owned(), cause: error.to_string() })
}

#[cfg(test)]
mod tests {
    #[test]
    fn markup_is_escaped_as_go_does() {
        assert_eq!(super::go_json(&"<é&>"), r#""\u003cé\u0026\u003e""#);
    }
}
