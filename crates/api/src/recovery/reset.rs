//! The ConfigMap through which a job's training agents learn of restarts.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

/// Names of ConfigMap `reset-config-<job>`, which the user creates.
pub mod reset_config {
    pub const PREFIX: &str = "reset-config-";
    /// Set to `"true"` on the ConfigMap.
    pub const LABEL: &str = "reset";
    pub const INFO: &str = "reset.json";
    pub const CHECK_CODE: &str = "checkCode";
    pub const RESTART_TYPE: &str = "restartType";
    pub const POD_RESCHEDULE: &str = "podReschedule";
    /// Annotation: the last step of a restart that was written here, so that none is written twice.
    pub const WRITTEN_FOR: &str = "sirdar/restart";

    pub fn name(job: &str) -> String {
        format!("{PREFIX}{job}")
    }
}

/// The content of `reset.json`. The user's placeholder reads as the default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct ResetInfo {
    pub rank_list: Option<Vec<ResetRank>>,
    pub update_time: i64,
    pub retry_time: u32,
    pub fault_flushing: bool,
    pub graceful_exit: u8,
    pub restart_fault_process: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct ResetRank {
    pub rank_id: i64,
    pub logic_id: i32,
    pub status: String,
    pub policy: String,
    pub initial_policy: String,
    pub error_code: Option<Vec<i64>>,
    pub error_code_hex: String,
}

impl ResetInfo {
    /// Whether a node is resetting one of the job's chips, and so owns the ConfigMap for now.
    pub fn is_resetting(&self) -> bool {
        self.rank_list
            .iter()
            .flatten()
            .any(|rank| matches!(rank.policy.as_str(), "reset" | "restart"))
    }

    /// The two data keys that carry this content. Merged into the ConfigMap, they leave its other keys alone.
    pub fn data(&self) -> Value {
        let text = serde_json::to_string(self).expect("plain data serialises");
        json!({ reset_config::CHECK_CODE: hex::encode(Sha256::digest(&text)), reset_config::INFO: text })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_check_code_is_the_one_that_agents_expect() {
        let rank = ResetRank { rank_id: 3, status: "fault".into(), ..Default::default() };
        let info = ResetInfo {
            rank_list: Some(vec![rank]),
            update_time: 1_767_225_600,
            ..Default::default()
        };
        assert_eq!(
            info.data()["checkCode"],
            "e799f300f89738a96efd399560e54ec8d3b941f36609cc627dd25164c372fc06"
        );
    }
}
