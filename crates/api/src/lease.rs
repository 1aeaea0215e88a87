//! The Lease that the leading replica holds.

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::core::{Key, Kind, Meta, Timestamp};

/// All replicas in a namespace share one Lease, whichever parts a rolling update gives them.
pub const NAME: &str = "sirdar";
/// On the pod of the leading replica, as `"true"`, so that the gRPC Service can select it.
pub const LEADER_LABEL: &str = "sirdar/leader";

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Lease {
    pub metadata: Meta,
    pub spec: LeaseSpec,
}

crate::object!(Lease, Kind::LEASE);

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct LeaseSpec {
    pub holder_identity: String,
    pub lease_duration_seconds: u64,
    pub renew_time: Option<Timestamp>,
    pub lease_transitions: u32,
}

impl Lease {
    pub fn holder(&self) -> Option<&str> {
        Some(self.spec.holder_identity.as_str()).filter(|holder| !holder.is_empty())
    }

    /// The object to create, or the patch that applies to exactly the `current` version, for `holder` to hold it.
    pub fn claim(
        key: &Key,
        current: Option<&Self>,
        holder: &str,
        duration: Duration,
        now: Timestamp,
    ) -> Value {
        let now = format!("{now:.6}");
        let mut claim = json!({
            "metadata": {"name": key.name},
            "spec": {"holderIdentity": holder, "leaseDurationSeconds": duration.as_secs(), "renewTime": now},
        });
        if let Some(current) = current {
            claim["metadata"]["resourceVersion"] = json!(current.metadata.resource_version);
        }
        if current.and_then(Self::holder) != Some(holder) {
            claim["spec"]["acquireTime"] = json!(now);
            claim["spec"]["leaseTransitions"] =
                json!(current.map_or(0, |lease| lease.spec.lease_transitions + 1));
        }
        claim
    }
}
