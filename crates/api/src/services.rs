//! The tracker's gRPC services, and the words in their messages.

/// The descriptors that server reflection serves.
pub const DESCRIPTORS: [&[u8]; 4] = [
    include_bytes!(concat!(env!("OUT_DIR"), "/job.bin")),
    include_bytes!(concat!(env!("OUT_DIR"), "/fault.bin")),
    include_bytes!(concat!(env!("OUT_DIR"), "/pubfault.bin")),
    include_bytes!(concat!(env!("OUT_DIR"), "/recover.bin")),
];

/// The API group of the resources that RBAC rules name to let a bearer token in. No API server serves them.
pub const RBAC_GROUP: &str = "grpc.sirdar";

/// The service `job.Job`.
pub mod job {
    tonic::include_proto!("job");

    pub const ROLES: [&str; 4] = ["CCAgent", "DefaultUser1", "DefaultUser2", "FdAgent"];
}

/// The service `fault.Fault`.
pub mod fault {
    tonic::include_proto!("fault");

    /// The job id that stands for all jobs, and the device id of a node or a switch as a whole.
    pub const ALL: &str = "-1";
    pub const FAULT: &str = "fault";
    pub const NORMAL: &str = "normal";
    pub const CHIP: &str = "NPU";
    pub const SWITCH: &str = "Switch";
    pub const NODE: &str = "Node";
}

/// The two services without a package, whose messages share one namespace.
mod unpackaged {
    tonic::include_proto!("_");
}

/// The service `PubFault`.
pub mod public_fault {
    use std::collections::BTreeMap;

    use serde::Deserialize;

    pub use super::unpackaged::{
        Fault, PubFaultInfo, PublicFaultRequest, RespStatus, pub_fault_client, pub_fault_server,
    };
    use crate::report::or_default;

    pub const VERSION: &str = "1.0";
    pub const TYPES: [&str; 4] = ["NPU", "Node", "Network", "Storage"];
    pub const OCCUR: &str = "occur";
    pub const RECOVER: &str = "recover";
    pub const ONCE: &str = "once";

    impl PublicFaultRequest {
        /// Reads the form that a ConfigMap carries.
        pub fn from_json(json: &str) -> serde_json::Result<Self> {
            let Request { id, timestamp, version, resource, faults } =
                serde_json::from_str(json.trim_start_matches('\u{feff}'))?;
            let place = |it: Place| PubFaultInfo {
                node_name: it.name,
                node_sn: it.serial,
                device_ids: it.chips,
            };
            let fault = |it: Entry| Fault {
                fault_id: it.fault_id,
                fault_type: it.fault_type,
                fault_code: it.fault_code,
                fault_time: it.fault_time,
                assertion: it.assertion,
                fault_location: it.fault_location,
                influence: it.influence.into_iter().map(place).collect(),
                description: it.description,
            };
            Ok(Self {
                id,
                timestamp,
                version,
                resource,
                faults: faults.into_iter().map(fault).collect(),
            })
        }
    }

    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Request {
        id: String,
        timestamp: i64,
        version: String,
        resource: String,
        faults: Vec<Entry>,
    }

    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Entry {
        fault_id: String,
        fault_type: String,
        fault_code: String,
        fault_time: i64,
        assertion: String,
        #[serde(deserialize_with = "or_default")]
        fault_location: BTreeMap<String, String>,
        influence: Vec<Place>,
        description: String,
    }

    #[derive(Deserialize)]
    struct Place {
        #[serde(rename = "nodeName", default)]
        name: String,
        #[serde(rename = "nodeSN", default)]
        serial: String,
        #[serde(rename = "deviceIds", default)]
        chips: Vec<i32>,
    }
}

/// The service `Recover`.
pub mod recover {
    pub use super::unpackaged::{
        ClientInfo, FaultRank, ProcessFaultRequest, ProcessManageSignal, RecoverStatusRequest,
        RecoverStrategyRequest, Status, StopCompleteRequest, recover_client, recover_server,
    };

    /// A signal's type and its action.
    pub type Signal = (&'static str, &'static str);

    pub const BEGIN_SWITCH: Signal = ("hot-switch", "hot switch");
    pub const BACKUP_RUNS: Signal = ("hot-switch", "new pod running");
    pub const STOP_SWITCH: Signal = ("hot-switch", "stop switch");
    pub const CHANGE_STRATEGY: Signal = ("changeStrategy", "change_strategy");
    pub const KEEP_ALIVE: &str = "keep-alive";
    pub const MIGRATION: &str = "migration";
    pub const EXIT: &str = "exit";
    /// The `faultType` of a rank that has neither a memory nor a link error.
    pub const ORDINARY_FAULT: &str = "1";

    /// The values of [`Status::code`].
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub enum Code {
        Fine = 0,
        NotRegistered = 400,
        OutOfOrder = 401,
        NoSuchJob = 402,
        RecoveryOff = 403,
        NoInit = 408,
        Internal = 599,
    }
}
