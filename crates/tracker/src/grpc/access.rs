//! Who is calling, and what they may reach.

use std::{
    collections::{BTreeSet, HashMap},
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use serde_json::{Value, json};
use sirdar_api::{
    core::{Kind, Pod},
    services::RBAC_GROUP,
};
use sirdar_cluster::Client;
use tonic::{Request, Status};

use super::rate::{Limiter, Rate};
use crate::{Options, jobs::Jobs, metrics::Metrics, pod_index::job_of};

/// Calls from one address.
const RATE: Rate = Rate { per_second: 1000.0, burst: 5000.0 };
/// How many calls one counts as if it goes through the whole cluster or asks the API server.
pub const COSTLY: f64 = 100.0;
const TOKEN_BYTES: usize = 16 << 10;
/// How long Kubernetes' consent to a token is remembered.
const CONSENT_LIFE: Duration = Duration::from_secs(60);

/// What a call does, as RBAC knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Action {
    Read,
    ReportFault,
    Recover,
}

impl Action {
    fn verb_and_resource(self) -> (&'static str, &'static str) {
        match self {
            Self::Read => ("watch", "jobs"),
            Self::ReportFault => ("create", "publicfaults"),
            Self::Recover => ("update", "recoveries"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reach {
    Cluster,
    /// Jobs by namespace and id. The namespace counts, because a pod can name any UID as its owner.
    Jobs(BTreeSet<(String, String)>),
}

impl Reach {
    pub fn covers(&self, namespace: &str, id: &str) -> bool {
        match self {
            Self::Cluster => true,
            Self::Jobs(jobs) => jobs
                .iter()
                .any(|(own_namespace, own_id)| own_namespace == namespace && own_id == id),
        }
    }

    /// The reach of whoever has this address, given the live pods that have it.
    fn of(address: IpAddr, pods: &[Arc<Pod>], system_namespaces: &[String]) -> Self {
        // Not all of 127/8: a service mesh's sidecar passes on the calls of strangers from 127.0.0.6.
        let is_local = address == Ipv4Addr::LOCALHOST || address == Ipv6Addr::LOCALHOST;
        let is_system = |pod: &Arc<Pod>| {
            !pod.spec.host_network && system_namespaces.contains(&pod.metadata.namespace)
        };
        if is_local || (!pods.is_empty() && pods.iter().all(is_system)) {
            return Self::Cluster;
        }
        Self::Jobs(
            pods.iter()
                .map(|pod| (pod.metadata.namespace.clone(), job_of(pod).to_owned()))
                .collect(),
        )
    }
}

/// A call's address and bearer token.
pub struct Caller {
    address: IpAddr,
    token: Option<String>,
}

pub struct Gate {
    jobs: Arc<Jobs>,
    /// Reviews change nothing, and must not wait behind writes.
    reviewer: Client,
    system_namespaces: Vec<String>,
    rate: Limiter<IpAddr>,
    consents: Mutex<HashMap<(String, Action), Instant>>,
    metrics: Metrics,
}

impl Gate {
    pub fn new(jobs: &Arc<Jobs>, options: &Options, metrics: &Metrics) -> Self {
        Self {
            jobs: jobs.clone(),
            reviewer: jobs.cluster.unfenced(),
            system_namespaces: options.system_namespaces.clone(),
            rate: Limiter::new(RATE),
            consents: Mutex::default(),
            metrics: metrics.clone(),
        }
    }

    /// Counts a call against the rate of its address.
    pub fn admit<T>(&self, request: &Request<T>) -> Result<Caller, Status> {
        let address =
            request.remote_addr().ok_or_else(|| Status::internal("the caller has no address"))?;
        let header = request
            .metadata()
            .get("authorization")
            .and_then(|value| value.to_str().ok()?.split_once(' '));
        let token = header
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .map(|(_, token)| token.trim());
        let caller =
            Caller { address: address.ip().to_canonical(), token: token.map(str::to_owned) };
        self.charge(&caller, 1.0)?;
        Ok(caller)
    }

    pub fn charge(&self, caller: &Caller, calls: f64) -> Result<(), Status> {
        if self.rate.take(caller.address, calls, Instant::now()) {
            return Ok(());
        }
        self.metrics.count_refusal("rate");
        Err(Status::resource_exhausted(format!(
            "{} calls too often: wait a second",
            caller.address
        )))
    }

    /// What a caller reaches: all, if it has a token that Kubernetes authorises, and else what its address does.
    pub async fn reach(&self, caller: &Caller, action: Action) -> Result<Reach, Status> {
        if let Some(token) = &caller.token {
            return self.review(caller, token, action).await.map(|()| Reach::Cluster);
        }
        match Reach::of(caller.address, &self.jobs.pods_at(caller.address), &self.system_namespaces)
        {
            Reach::Jobs(jobs) if jobs.is_empty() => {
                Err(self.deny(caller, action, "is the address of no running pod"))
            }
            reach => Ok(reach),
        }
    }

    /// Lets only a caller pass that reaches the whole cluster.
    pub async fn cluster_wide(&self, caller: &Caller, action: Action) -> Result<(), Status> {
        match self.reach(caller, action).await? {
            Reach::Cluster => Ok(()),
            Reach::Jobs(_) => Err(self.beyond_own_job(caller, action)),
        }
    }

    /// Lets only a caller pass that reaches this job. Others do not learn whether it exists.
    pub async fn for_job(&self, caller: &Caller, action: Action, id: &str) -> Result<(), Status> {
        let reach = self.reach(caller, action).await?;
        let namespace = self.jobs.group(id).map(|group| group.metadata.namespace.clone());
        let passes = match (&reach, namespace) {
            (_, Some(namespace)) => reach.covers(&namespace, id),
            (Reach::Jobs(jobs), None) => jobs.iter().any(|(_, own)| own == id),
            (Reach::Cluster, None) => true,
        };
        if passes { Ok(()) } else { Err(self.beyond_own_job(caller, action)) }
    }

    pub fn beyond_own_job(&self, caller: &Caller, action: Action) -> Status {
        self.deny(caller, action, "reaches only its own job")
    }

    fn deny(&self, caller: &Caller, action: Action, because: &str) -> Status {
        self.metrics.count_refusal("access");
        let (verb, resource) = action.verb_and_resource();
        Status::permission_denied(format!(
            "{} {because}. For more, call from a pod of a system namespace that is not on the host network, \
             or send a bearer token that may {verb} {resource}.{RBAC_GROUP}",
            caller.address
        ))
    }

    async fn review(&self, caller: &Caller, token: &str, action: Action) -> Result<(), Status> {
        let key = (token.to_owned(), action);
        if self.consents.lock().get(&key).is_some_and(|given| given.elapsed() < CONSENT_LIFE) {
            return Ok(());
        }
        self.charge(caller, COSTLY)?;
        let is_plausible = (1..=TOKEN_BYTES).contains(&token.len());
        let identity = if is_plausible {
            self.ask(Kind::TOKEN_REVIEW, json!({"token": token})).await?
        } else {
            Value::Null
        };
        if identity["authenticated"] != true {
            self.metrics.count_refusal("token");
            return Err(Status::unauthenticated("Kubernetes does not accept this bearer token"));
        }
        let (user, (verb, resource)) = (&identity["user"], action.verb_and_resource());
        let question = json!({
            "user": user["username"],
            "uid": user["uid"],
            "groups": user["groups"],
            "extra": user["extra"],
            "resourceAttributes": {"group": RBAC_GROUP, "resource": resource, "verb": verb},
        });
        if self.ask(Kind::ACCESS_REVIEW, question).await?["allowed"] != true {
            self.metrics.count_refusal("access");
            let user = user["username"].as_str().unwrap_or_default();
            return Err(Status::permission_denied(format!(
                "{user} may not {verb} {resource}.{RBAC_GROUP}: grant that in a ClusterRole"
            )));
        }
        let mut consents = self.consents.lock();
        consents.retain(|_, given| given.elapsed() < CONSENT_LIFE);
        consents.insert(key, Instant::now());
        Ok(())
    }

    /// The status of a review.
    async fn ask(&self, kind: Kind, spec: Value) -> Result<Value, Status> {
        let review = json!({"apiVersion": kind.api_version(), "kind": kind.kind, "spec": spec});
        let reply = self.reviewer.create(kind, "", &review).await;
        let reply = reply.map_err(|error| {
            Status::unavailable(format!("the token cannot be checked: {error}"))
        })?;
        Ok(serde_json::from_slice::<Value>(&reply)
            .ok()
            .and_then(|review| review.get("status").cloned())
            .unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::pod;

    #[test]
    fn only_this_host_and_system_pods_with_their_own_address_reach_the_cluster() {
        let at = |namespace: &str, host_network| {
            let mut pod = pod(0);
            (pod.metadata.namespace, pod.spec.host_network) = (namespace.to_owned(), host_network);
            Arc::new(pod)
        };
        for (address, pods, own_job, cluster) in [
            ("127.0.0.1", vec![], true, true),
            ("::1", vec![], true, true),
            ("127.0.0.6", vec![], false, false),
            ("10.0.0.1", vec![at("ns", false)], true, false),
            ("10.0.0.1", vec![at("other", false)], false, false),
            ("10.0.0.1", vec![at("system", false)], true, true),
            ("10.0.0.1", vec![at("system", true)], false, false),
            ("10.0.0.1", vec![at("system", true), at("ns", true)], true, false),
            ("10.0.0.1", vec![at("system", false), at("ns", false)], true, false),
        ] {
            let reach = Reach::of(address.parse().unwrap(), &pods, &["system".to_owned()]);
            assert_eq!(
                (reach.covers("ns", "u"), reach == Reach::Cluster),
                (own_job, cluster),
                "{address} {reach:?}"
            );
        }
    }
}
