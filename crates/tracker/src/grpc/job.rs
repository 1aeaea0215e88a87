//! The service `job.Job`: summaries as they are stored.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use sirdar_api::{
    job_summary::Summary,
    rank_table,
    services::job::{self, ClientInfo, JobSummarySignal, JobSummarySignalList, ROLES, job_server},
};
use tonic::{Request, Response, Status};

use super::{
    Reply, SEND_BYTES, Server, Signals,
    access::{Action, COSTLY, Reach},
    new_uuid, quoted,
    sessions::{Lease, Refusal},
};
use crate::{
    board::{BACKLOG, Mailbox},
    now_ms,
};

/// For each role: of those who reach the whole cluster, and of those who reach one job.
const REGISTRATIONS: [usize; 2] = [10_000, 100];
const STREAMS: usize = 100;
/// Room for all of a signal but its table.
const SIGNAL_BYTES: usize = 2 << 10;
/// Below what a gRPC client takes by default. A single larger job is sent alone.
const BATCH_BYTES: usize = 3 << 20;

pub struct Client {
    role: String,
    mailbox: Arc<Mailbox>,
}

#[tonic::async_trait]
impl job_server::Job for Server {
    type SubscribeJobSummarySignalStream = Signals<JobSummarySignal>;
    type SubscribeJobSummarySignalListStream = Signals<JobSummarySignalList>;

    async fn register(&self, request: Request<ClientInfo>) -> Reply<job::Status> {
        let reach = self.gate.reach(&self.gate.admit(&request)?, Action::Read).await?;
        let role = request.into_inner().role;
        if !ROLES.contains(&role.as_str()) {
            return Err(Status::unknown(format!("role:{} is not in whitelist", quoted(&role))));
        }
        let (id, group, most) = (
            new_uuid(),
            format!("{role} {reach:?}"),
            REGISTRATIONS[usize::from(reach != Reach::Cluster)],
        );
        let mailbox =
            self.board.subscribe(move |summary| reach.covers(&summary.job.namespace, &summary.id));
        Ok(Response::new(
            match self.job_clients.register(&id, group, most, Client { role, mailbox }) {
                Ok(()) => {
                    job::Status { code: 200, info: "registration successful".into(), client_id: id }
                }
                Err(_) => job::Status {
                    code: 429,
                    info: format!("this role has {most} clients already"),
                    client_id: String::new(),
                },
            },
        ))
    }

    async fn subscribe_job_summary_signal(
        &self,
        request: Request<ClientInfo>,
    ) -> Reply<Signals<JobSummarySignal>> {
        let lease = self.lease(request, 0.0).await?;
        let changes = changes(lease.value.mailbox.clone());
        self.stream(lease.over(changes))
    }

    async fn subscribe_job_summary_signal_list(
        &self,
        request: Request<ClientInfo>,
    ) -> Reply<Signals<JobSummarySignalList>> {
        let lease = self.lease(request, COSTLY).await?;
        let present = self.board.catch_up(&lease.value.mailbox);
        let (count, time) = (present.len(), now_ms());
        let snapshot = stream::iter(batches(present))
            .map(move |batch| Ok(list(batch.iter().map(|it| signal(it)).collect(), count, time)));
        let changes =
            changes(lease.value.mailbox.clone()).map_ok(|signal| list(vec![signal], 1, now_ms()));
        self.stream(lease.over(snapshot.chain(changes).boxed()))
    }
}

impl Server {
    async fn lease(
        &self,
        request: Request<ClientInfo>,
        cost: f64,
    ) -> Result<Lease<Client>, Status> {
        let caller = self.gate.admit(&request)?;
        self.gate.reach(&caller, Action::Read).await?;
        self.gate.charge(&caller, cost)?;
        let ClientInfo { role, client_id: id } = request.into_inner();
        let unknown = || format!("invalid clientId: {}, please register first", quoted(&id));
        if self.job_clients.get(&id).ok_or_else(|| Status::unknown(unknown()))?.role != role {
            return Err(Status::unknown(format!(
                "invalid role: {}, please check role first",
                quoted(&role)
            )));
        }
        self.job_clients.open(&id, STREAMS).map_err(|refusal| match refusal {
            Refusal::NotRegistered => Status::unknown(unknown()),
            Refusal::TooMany => {
                Status::unknown(format!("role {role} has {STREAMS} streams already"))
            }
        })
    }
}

fn changes(mailbox: Arc<Mailbox>) -> Signals<JobSummarySignal> {
    let next = |mailbox: Arc<Mailbox>| async move {
        let behind = |_| {
            Status::data_loss(format!("over {BACKLOG} jobs behind: register and subscribe again"))
        };
        let summary = mailbox.next().await.map_err(behind)?;
        Ok(Some((signal(&summary), mailbox)))
    };
    stream::try_unfold(mailbox, next).boxed()
}

fn batches(summaries: Vec<Arc<Summary>>) -> Vec<Vec<Arc<Summary>>> {
    let (mut batches, mut bytes) = (Vec::<Vec<_>>::new(), 0);
    for summary in summaries {
        let size = SIGNAL_BYTES + table_bytes(&summary).unwrap_or(0);
        bytes += size;
        match batches.last_mut().filter(|_| bytes <= BATCH_BYTES) {
            Some(batch) => batch.push(summary),
            None => {
                batches.push(vec![summary]);
                bytes = size;
            }
        }
    }
    batches
}

/// The size of the job's table, if it can be sent.
fn table_bytes(summary: &Summary) -> Option<usize> {
    let switches =
        summary.rendezvous.as_ref().map_or(0, |it| it.shared_switches.len() + it.master.len());
    Some(summary.table.iter().map(String::len).sum::<usize>() + switches)
        .filter(|bytes| bytes + SIGNAL_BYTES <= SEND_BYTES)
}

fn list(
    job_summary_signals: Vec<JobSummarySignal>,
    jobs: usize,
    time_ms: i64,
) -> JobSummarySignalList {
    JobSummarySignalList {
        job_summary_signals,
        report_time: time_ms.to_string(),
        job_total_num: jobs.try_into().unwrap_or(i32::MAX),
    }
}

fn signal(summary: &Summary) -> JobSummarySignal {
    let rendezvous = summary.rendezvous.clone().unwrap_or_default();
    JobSummarySignal {
        uuid: new_uuid(),
        job_id: summary.id.clone(),
        job_name: summary.job.name.clone(),
        namespace: summary.job.namespace.clone(),
        frame_work: summary.framework.clone(),
        job_status: summary.status.name().to_owned(),
        time: summary.time.to_string(),
        cm_index: 0.to_string(),
        total: summary.table.len().to_string(),
        hccl_json: table_bytes(summary)
            .and_then(|_| rank_table::join(&summary.table).ok())
            .unwrap_or_default(),
        delete_time: summary.end_time.map(|time| time.to_string()).unwrap_or_default(),
        shared_tor_ip: rendezvous.shared_switches,
        master_addr: rendezvous.master,
        operator: summary.operator().to_owned(),
        sid: summary.sid.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_are_budgeted_by_bytes_and_a_table_that_cannot_be_sent_is_left_out() {
        let sized = |mib: usize| {
            Arc::new(Summary { table: vec!["x".repeat(mib << 20)], ..Summary::default() })
        };
        let batches = batches([1, 1, 1, 7, 8, 0].map(sized).into());
        let sent: Vec<Vec<_>> = batches
            .iter()
            .map(|batch| batch.iter().map(|it| signal(it).hccl_json.len() >> 20).collect())
            .collect();
        assert_eq!(sent, [vec![1, 1], vec![1], vec![7], vec![0, 0]]);
    }
}
