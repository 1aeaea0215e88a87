//! The service `fault.Fault`: what is wrong with the hardware under a job.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    sync::Arc,
};

use futures::{StreamExt, stream};
use sirdar_api::{
    ascend_job::job_label::{APP, JOB_ID},
    core::Phase,
    group::PodGroup,
    services::fault::{
        self, ALL, ClientInfo, FAULT, FaultMsgSignal, FaultQueryResult, NORMAL, NodeFaultInfo,
        fault_server,
    },
};
use sirdar_cluster::WorkQueue;
use sirdar_npu::PhysicalId;
use tonic::{Request, Response, Status};

use super::{
    Reply, Server, Signals,
    access::{Action, COSTLY, Caller, Reach},
    fault_view, new_uuid, quoted,
};
use crate::jobs::{Jobs, chips_of};

const ROLES_PER_JOB: usize = 100;
const ROLE_BYTES: usize = 128;

/// Whose faults a subscriber hears of.
#[derive(Debug)]
enum Target {
    All,
    Job(String),
    /// The jobs with one multi-instance id, in the caller's namespace unless it reaches all.
    Instances {
        id: String,
        namespace: Option<String>,
    },
}

#[tonic::async_trait]
impl fault_server::Fault for Server {
    type SubscribeFaultMsgSignalStream = Signals<FaultMsgSignal>;

    async fn register(&self, request: Request<ClientInfo>) -> Reply<fault::Status> {
        let (caller, client) = (self.gate.admit(&request)?, request.into_inner());
        if client.role.is_empty() || client.role.len() > ROLE_BYTES {
            return Err(Status::unknown("request is nil or role is empty"));
        }
        let missing = || {
            Status::unknown(format!(
                "jobId={} not exist and is not multi-instance",
                quoted(&client.job_id)
            ))
        };
        let target = self.target(&caller, &client).await?.ok_or_else(missing)?;
        let registered = self.fault_clients.register(
            &target.session(&client.role),
            format!("{target:?}"),
            ROLES_PER_JOB,
            (),
        );
        registered.map_err(|_| {
            Status::unknown(format!("jobId={} has {ROLES_PER_JOB} roles already", client.job_id))
        })?;
        Ok(Response::new(fault::Status { code: 0, info: "register success".into() }))
    }

    async fn subscribe_fault_msg_signal(
        &self,
        request: Request<ClientInfo>,
    ) -> Reply<Signals<FaultMsgSignal>> {
        let (caller, client) = (self.gate.admit(&request)?, request.into_inner());
        let unregistered = || {
            Status::unknown(format!(
                "jobId={} not registered, role={}",
                quoted(&client.job_id),
                quoted(&client.role)
            ))
        };
        let target = self.target(&caller, &client).await?.ok_or_else(unregistered)?;
        let lease = self
            .fault_clients
            .open(&target.session(&client.role), ROLES_PER_JOB)
            .map_err(|_| unregistered())?;
        let (changes, due) = match &target {
            Target::Job(id) => (self.jobs.changes(Some(id)), [id.clone()].into()),
            _ => (self.jobs.changes(None), self.jobs.ids().into()),
        };
        let subscription =
            Subscription { jobs: self.jobs.clone(), target, changes, due, sent: HashMap::new() };
        let signals =
            stream::unfold(subscription, |mut it| async move { Some((Ok(it.next().await), it)) });
        self.stream(lease.over(signals.boxed()))
    }

    async fn get_fault_msg_signal(&self, request: Request<ClientInfo>) -> Reply<FaultQueryResult> {
        let (caller, id) = (self.gate.admit(&request)?, request.into_inner().job_id);
        let result = |info: &str, fault_signal| {
            Ok(Response::new(FaultQueryResult { code: 200, info: info.into(), fault_signal }))
        };
        if id.is_empty() {
            self.gate.cluster_wide(&caller, Action::Read).await?;
            self.gate.charge(&caller, COSTLY)?;
            let nodes = self.jobs.health.list().into_iter().filter(|(_, it)| {
                it.reported || it.problem.is_some() || !it.faulty_parts.is_empty()
            });
            return result(
                "Succeed",
                Some(signal(
                    ALL,
                    sorted(nodes.map(|(node, _)| node_info(&self.jobs, &node, None))),
                )),
            );
        }
        if !(8..=128).contains(&id.len()) || !id.is_ascii() {
            return Err(Status::unknown(format!("job with jobId: {} is invalid", quoted(&id))));
        }
        self.gate.for_job(&caller, Action::Read, &id).await?;
        match faults_of(&self.jobs, &id) {
            Some(nodes) => result("all info returned", Some(signal(&id, nodes))),
            None => result(&format!("job with jobId: {id} not found fault info"), None),
        }
    }
}

impl Server {
    /// What a client asks for, or `None` if there is no such thing. It is an error if the client may not have it.
    async fn target(
        &self,
        caller: &Caller,
        ClientInfo { job_id: id, role }: &ClientInfo,
    ) -> Result<Option<Target>, Status> {
        if id.is_empty() || id == ALL {
            return self.gate.cluster_wide(caller, Action::Read).await.map(|()| Some(Target::All));
        }
        if self.jobs.group(id).is_some() {
            return self
                .gate
                .for_job(caller, Action::Read, id)
                .await
                .map(|()| Some(Target::Job(id.clone())));
        }
        let has_role = |group: &PodGroup| {
            let labels = &group.metadata.labels;
            labels.get(JOB_ID) == Some(id) && labels.get(APP) == Some(role)
        };
        let instances = |namespace| Target::Instances { id: id.clone(), namespace };
        match self.gate.reach(caller, Action::Read).await? {
            Reach::Cluster => Ok(self
                .jobs
                .groups
                .list()
                .iter()
                .any(|group| has_role(group))
                .then(|| instances(None))),
            Reach::Jobs(own) => {
                let is_instance = |(namespace, id): &(String, String)| {
                    self.jobs.group(id).is_some_and(|group| {
                        group.metadata.namespace == *namespace && has_role(&group)
                    })
                };
                let (namespace, _) = own
                    .into_iter()
                    .find(is_instance)
                    .ok_or_else(|| self.gate.beyond_own_job(caller, Action::Read))?;
                Ok(Some(instances(Some(namespace))))
            }
        }
    }
}

impl Target {
    fn session(&self, role: &str) -> String {
        format!("{self:?} {role}")
    }

    fn includes(&self, group: &PodGroup) -> bool {
        let Self::Instances { id, namespace } = self else { return true };
        group.metadata.labels.get(JOB_ID) == Some(id)
            && namespace.as_ref().is_none_or(|it| *it == group.metadata.namespace)
    }
}

/// A subscriber's view. Faults are read when it is ready for them, so a slow one gets the latest.
struct Subscription {
    jobs: Arc<Jobs>,
    target: Target,
    changes: Arc<WorkQueue<String>>,
    due: VecDeque<String>,
    /// What it last heard about each job that has faults.
    sent: HashMap<String, Vec<NodeFaultInfo>>,
}

impl Subscription {
    async fn next(&mut self) -> FaultMsgSignal {
        loop {
            let Some(id) = self.due.pop_front() else {
                self.due = self.changes.drain().await.into();
                continue;
            };
            let is_wanted = self.jobs.group(&id).is_some_and(|group| self.target.includes(&group));
            let nodes = is_wanted.then(|| faults_of(&self.jobs, &id)).flatten().unwrap_or_default();
            let known = if nodes.is_empty() {
                self.sent.remove(&id)
            } else {
                self.sent.insert(id.clone(), nodes.clone())
            };
            if nodes != known.unwrap_or_default() {
                return signal(&id, nodes);
            }
        }
    }
}

/// The nodes on which a job has faults, or `None` if there is no such job.
fn faults_of(jobs: &Jobs, id: &str) -> Option<Vec<NodeFaultInfo>> {
    let (job, mut chips) = (jobs.get(id)?, BTreeMap::<_, Vec<_>>::new());
    for pod in job.pods.iter().filter(|pod| pod.status.phase != Phase::Succeeded) {
        if let Some(node) = pod.node() {
            chips.entry(node).or_default().extend(chips_of(pod));
        }
    }
    let nodes = chips.iter().map(|(node, chips)| node_info(jobs, node, Some(chips)));
    Some(sorted(nodes.filter(|node| !node.fault_device.is_empty())))
}

fn node_info(jobs: &Jobs, node: &str, chips: Option<&[PhysicalId]>) -> NodeFaultInfo {
    let (level, fault_device) = fault_view::devices(&jobs.health.get(node), chips);
    NodeFaultInfo {
        node_name: node.to_owned(),
        node_ip: jobs.node(node).as_ref().and_then(|node| node.ip()).unwrap_or_default().to_owned(),
        node_sn: jobs.serial(node),
        fault_level: level.to_owned(),
        fault_device,
    }
}

fn sorted(nodes: impl Iterator<Item = NodeFaultInfo>) -> Vec<NodeFaultInfo> {
    let mut nodes: Vec<_> = nodes.collect();
    nodes.sort_by(|a, b| a.node_ip.cmp(&b.node_ip));
    nodes
}

fn signal(job: &str, node_fault_info: Vec<NodeFaultInfo>) -> FaultMsgSignal {
    let is_faulty = node_fault_info.iter().any(|node| !node.fault_device.is_empty());
    let signal_type = if is_faulty { FAULT } else { NORMAL }.to_owned();
    FaultMsgSignal { uuid: new_uuid(), job_id: job.to_owned(), signal_type, node_fault_info }
}
