//! One workload and its pods: whether it is ready, and whether it must be rebuilt.

use sha2::{Digest, Sha256};
use sirdar_api::{
    core::{Condition, Meta, Pod},
    recovery::{Cause, FAULT_RETRY_TIMES, POD_STATUS, UNHEALTHY},
    serving::{Failure, Incident, WorkloadKind, names::label},
};

use crate::snapshot::Child;

pub struct Instance<'a> {
    pub kind: WorkloadKind,
    pub workload: &'a Child,
    pub pods: Vec<&'a Pod>,
    pub health: Health,
    /// Whether it is of the version that its role is moving to.
    pub is_current: bool,
    pub fault: Option<Fault<'a>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Health {
    Ready,
    /// Its pods are ready, but its controller has yet to confirm it. It is neither counted on nor given up.
    Unconfirmed,
    Unready,
}

#[derive(Clone, Copy)]
pub enum Fault<'a> {
    /// It is due a rebuild, which is not in the ledger yet.
    New { cause: &'a str, pod: Option<&'a Pod> },
    /// Its rebuild is in the ledger.
    Recorded,
    /// A pod failed, and the retries are spent.
    Exhausted { pod: &'a Pod, allowed: u32 },
}

impl<'a> Instance<'a> {
    /// `incident` is the latest at its index.
    pub fn read(
        kind: WorkloadKind,
        workload: &'a Child,
        pods: Vec<&'a Pod>,
        incident: Option<&Incident>,
    ) -> Self {
        let health = Health::Unready;
        let mut instance = Self { kind, workload, pods, health, is_current: false, fault: None };
        instance.fault = instance.find_fault(incident);
        if matches!(instance.fault, None | Some(Fault::Exhausted { .. })) {
            instance.health = instance.reported_health();
        }
        instance
    }

    pub fn meta(&self) -> &'a Meta {
        &self.workload.metadata
    }

    pub fn revision(&self) -> &'a str {
        self.meta().labels.get(label::REVISION).unwrap_or_default()
    }

    pub fn is_in_service_gang(&self) -> bool {
        self.meta().labels.contains_key(label::SERVICE_GANG)
    }

    pub fn is_ready(&self) -> bool {
        self.health == Health::Ready
    }

    /// The pods that make up the instance. One that has ended counts while it is marked, since retries govern it.
    pub fn crew(&self) -> impl Iterator<Item = &'a Pod> {
        self.pods.iter().copied().filter(|pod| is_present(pod))
    }

    /// Whether all of its pods exist.
    pub fn is_complete(&self) -> bool {
        self.crew().count() == self.workload.spec.replicas as usize
    }

    /// Whether all of its pods have nodes.
    pub fn is_placed(&self) -> bool {
        self.health != Health::Unready
            || (self.is_complete() && self.crew().all(|pod| pod.node().is_some()))
    }

    /// A digest of which pods it has.
    pub fn fingerprint(&self) -> String {
        let mut uids: Vec<_> = self.crew().map(|pod| pod.metadata.uid.as_str()).collect();
        uids.sort_unstable();
        hex::encode(&Sha256::digest(uids.join(" "))[..8])
    }

    fn find_fault(&self, incident: Option<&Incident>) -> Option<Fault<'a>> {
        if incident.is_some_and(|incident| incident.workload == self.meta().uid) {
            return Some(Fault::Recorded);
        }
        let marked = || self.crew().filter_map(|pod| Some((mark(pod)?, pod)));
        if let Some((cause, pod)) = marked().find(|(cause, _)| !is_own_failure(cause)) {
            return Some(Fault::New { cause, pod: Some(pod) });
        }
        let failed = marked().next().map(|(cause, pod)| {
            let allowed = pod.metadata.labels.get(FAULT_RETRY_TIMES);
            let allowed = allowed.and_then(|times| times.parse().ok()).unwrap_or(0);
            let used =
                incident.filter(|it| it.revision == self.revision()).map_or(0, |it| it.retries);
            if used < allowed {
                Fault::New { cause, pod: Some(pod) }
            } else {
                Fault::Exhausted { pod, allowed }
            }
        });
        let formed = self.meta().labels.get(label::FORMED);
        if !matches!(failed, Some(Fault::New { .. }))
            && formed.is_some_and(|it| it != self.fingerprint())
        {
            let lost = self.pods.iter().copied().filter(|pod| !is_present(pod));
            let pod = lost.max_by_key(|pod| pod.metadata.is_terminating());
            return Some(Fault::New { cause: Failure::POD_DELETED, pod });
        }
        failed
    }

    fn reported_health(&self) -> Health {
        let (wanted, status) = (self.workload.spec.replicas, &self.workload.status);
        let holds =
            |kind| Condition::find(&status.conditions, kind).is_some_and(Condition::is_true);
        let settled = match self.kind {
            // Its controller counts a terminating pod as ready.
            WorkloadKind::StatefulSet
                if self.pods.iter().any(|pod| pod.metadata.is_terminating()) =>
            {
                return Health::Unready;
            }
            WorkloadKind::StatefulSet => {
                let (current, update) = (&status.current_revision, &status.update_revision);
                current == update || current.is_empty() || update.is_empty()
            }
            WorkloadKind::Deployment => {
                status.available_replicas == wanted && holds("Available") && holds("Progressing")
            }
        };
        let observed = status.observed_generation >= self.meta().generation;
        if observed
            && settled
            && (status.ready_replicas, status.updated_replicas) == (wanted, wanted)
        {
            Health::Ready
        } else if status.ready_replicas >= wanted {
            Health::Unconfirmed
        } else {
            Health::Unready
        }
    }
}

/// Whether a cause lies with the pod and not its hardware, and so uses up a retry.
pub fn is_own_failure(cause: &str) -> bool {
    cause.ends_with(Cause::PodFailed.name())
}

fn is_present(pod: &Pod) -> bool {
    !pod.metadata.is_terminating() && (!pod.is_finished() || mark(pod).is_some())
}

/// The type of fault that a pod is marked with.
fn mark(pod: &Pod) -> Option<&str> {
    let cause = pod.metadata.annotations.get(POD_STATUS)?.strip_prefix(UNHEALTHY)?;
    Some(cause.strip_prefix('-').unwrap_or(UNHEALTHY))
}
