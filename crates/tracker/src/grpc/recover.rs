//! The service `Recover`, as far as a hot switch needs it.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use futures::stream;
use sirdar_api::{
    job_summary::switch::{Agent, State, Step, Switch},
    services::recover::{
        self, BACKUP_RUNS, BEGIN_SWITCH, CHANGE_STRATEGY, ClientInfo, Code, EXIT, FaultRank,
        KEEP_ALIVE, MIGRATION, ORDINARY_FAULT, ProcessFaultRequest, ProcessManageSignal,
        RecoverStatusRequest, RecoverStrategyRequest, STOP_SWITCH, Signal, StopCompleteRequest,
        recover_server,
    },
};
use sirdar_cluster::WorkQueue;
use tokio::time::{Instant, Interval, MissedTickBehavior};
use tonic::{Request, Response, Status};

use super::{Reply, Server, Signals, access::Action, new_uuid, quoted};
use crate::{
    hot_switch::{self, Listening, Report},
    jobs::Jobs,
};

const KEEP_ALIVE_EVERY: Duration = Duration::from_secs(5);

/// A reply that is not [`Code::Fine`].
type Refusal = (Code, String);

#[tonic::async_trait]
impl recover_server::Recover for Server {
    type SubscribeProcessManageSignalStream = Signals<ProcessManageSignal>;

    async fn init(&self, request: Request<ClientInfo>) -> Reply<recover::Status> {
        let id = self.own_job(&request, &request.get_ref().job_id).await?;
        reply(
            self.introduce(id, Agent::Unknown, Agent::Initialised).await,
            format!("job(uid={id}) init success"),
        )
    }

    async fn register(&self, request: Request<ClientInfo>) -> Reply<recover::Status> {
        let id = self.own_job(&request, &request.get_ref().job_id).await?;
        reply(
            self.introduce(id, Agent::Initialised, Agent::Registered).await,
            "register success".into(),
        )
    }

    async fn health_check(&self, request: Request<ClientInfo>) -> Reply<recover::Status> {
        self.gate.admit(&request)?;
        reply(Ok(()), "serving".into())
    }

    async fn subscribe_process_manage_signal(
        &self,
        request: Request<ClientInfo>,
    ) -> Reply<Signals<ProcessManageSignal>> {
        let id = self.own_job(&request, &request.get_ref().job_id).await?;
        self.require(id, Agent::Registered).map_err(|(_, why)| Status::unknown(why))?;
        let mut keep_alive =
            tokio::time::interval_at(Instant::now() + KEEP_ALIVE_EVERY, KEEP_ALIVE_EVERY);
        keep_alive.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut subscription = Subscription {
            jobs: self.jobs.clone(),
            id: id.to_owned(),
            changes: self.jobs.changes(Some(id)),
            keep_alive,
            told: None,
            unsent: VecDeque::new(),
            _listening: self.hot_switch.listen(id),
        };
        // An agent that reconnects has acted on all but the latest signal, at most.
        subscription.look()?;
        subscription.unsent.drain(..subscription.unsent.len().saturating_sub(1));
        self.stream(stream::try_unfold(subscription, |mut it| async move {
            Ok(Some((it.next().await?, it)))
        }))
    }

    async fn report_recover_strategy(
        &self,
        request: Request<RecoverStrategyRequest>,
    ) -> Reply<recover::Status> {
        let id = self.own_job(&request, &request.get_ref().job_id).await?;
        let can_migrate = request.get_ref().strategies.iter().any(|strategy| strategy != EXIT);
        reply(self.report(id, Report::Paused { can_migrate }).await, "received".into())
    }

    async fn report_recover_status(
        &self,
        request: Request<RecoverStatusRequest>,
    ) -> Reply<recover::Status> {
        let id = self.own_job(&request, &request.get_ref().job_id).await?;
        let succeeded =
            request.get_ref().status.as_ref().is_none_or(|status| status.code == Code::Fine as i32);
        reply(self.report(id, Report::Migrated { succeeded }).await, "received".into())
    }

    async fn report_process_fault(
        &self,
        request: Request<ProcessFaultRequest>,
    ) -> Reply<recover::Status> {
        self.own_job(&request, &request.get_ref().job_id).await?;
        in_process_is_off()
    }

    async fn report_stop_complete(
        &self,
        request: Request<StopCompleteRequest>,
    ) -> Reply<recover::Status> {
        self.own_job(&request, &request.get_ref().job_id).await?;
        in_process_is_off()
    }
}

impl Server {
    async fn own_job<'a, T: Sync>(
        &self,
        request: &Request<T>,
        id: &'a str,
    ) -> Result<&'a str, Status> {
        self.gate.for_job(&self.gate.admit(request)?, Action::Recover, id).await.map(|()| id)
    }

    /// Checks that a job can be switched, and that its agent has come this far.
    fn require(&self, id: &str, agent: Agent) -> Result<(), Refusal> {
        let group = self
            .jobs
            .group(id)
            .ok_or_else(|| (Code::NoSuchJob, format!("jobId={} not exist", quoted(id))))?;
        if let Some(why) = hot_switch::unavailable(&group) {
            return Err((Code::RecoveryOff, why.to_owned()));
        }
        match agent {
            _ if State::of(&group.metadata).agent >= agent => Ok(()),
            Agent::Registered => {
                Err((Code::NotRegistered, format!("jobId={id} is not registered: call Register")))
            }
            _ => Err((Code::NoInit, format!("jobId={id} is not initialised: call Init"))),
        }
    }

    async fn introduce(&self, id: &str, before: Agent, after: Agent) -> Result<(), Refusal> {
        self.require(id, before)?;
        self.hot_switch
            .introduce(id, after)
            .await
            .map_err(|error| (Code::Internal, error.to_string()))
    }

    async fn report(&self, id: &str, report: Report) -> Result<(), Refusal> {
        self.require(id, Agent::Registered)?;
        match self.hot_switch.report(id, report).await {
            Ok(true) => Ok(()),
            Ok(false) => Err((
                Code::OutOfOrder,
                format!("no hot switch of jobId={id} waits for this report"),
            )),
            Err(error) => Err((Code::Internal, error.to_string())),
        }
    }
}

fn reply(outcome: Result<(), Refusal>, fine: String) -> Reply<recover::Status> {
    let (code, info) = outcome.err().unwrap_or((Code::Fine, fine));
    Ok(Response::new(recover::Status { code: code as i32, info }))
}

fn in_process_is_off() -> Reply<recover::Status> {
    reply(Err((Code::RecoveryOff, hot_switch::IN_PROCESS_IS_OFF.to_owned())), String::new())
}

struct Subscription {
    jobs: Arc<Jobs>,
    id: String,
    changes: Arc<WorkQueue<String>>,
    keep_alive: Interval,
    /// The switch that it was last told of, and with how many signals.
    told: Option<(String, usize)>,
    unsent: VecDeque<ProcessManageSignal>,
    _listening: Listening,
}

impl Subscription {
    async fn next(&mut self) -> Result<ProcessManageSignal, Status> {
        loop {
            if let Some(signal) = self.unsent.pop_front() {
                return Ok(signal);
            }
            tokio::select! {
                _ = self.changes.drain() => self.look()?,
                _ = self.keep_alive.tick() => {
                    let (uuid, job_id) = (new_uuid(), self.id.clone());
                    return Ok(ProcessManageSignal { uuid, job_id, signal_type: KEEP_ALIVE.into(), ..Default::default() });
                }
            }
        }
    }

    /// Queues every signal that the stored step implies and that has not been queued yet, so that none is skipped.
    fn look(&mut self) -> Result<(), Status> {
        let group =
            self.jobs.group(&self.id).ok_or_else(|| Status::not_found("the job has ended"))?;
        let Some(switch) = State::of(&group.metadata).switch else { return Ok(()) };
        let signals: &[Signal] = match switch.step {
            Step::AwaitBackup => &[BEGIN_SWITCH],
            Step::Abandoned => &[BEGIN_SWITCH, STOP_SWITCH],
            Step::AwaitStrategy | Step::AwaitRemoval => &[BEGIN_SWITCH, BACKUP_RUNS],
            Step::AwaitOutcome => &[BEGIN_SWITCH, BACKUP_RUNS, CHANGE_STRATEGY],
            Step::Done | Step::Failed { .. } => return Ok(()),
        };
        let told = self.told.replace((switch.source.uid.clone(), signals.len()));
        let told =
            told.filter(|(source, _)| *source == switch.source.uid).map_or(0, |(_, count)| count);
        self.unsent
            .extend(signals.iter().skip(told).map(|signal| message(&self.id, &switch, *signal)));
        Ok(())
    }
}

fn message(
    job: &str,
    switch: &Switch,
    signal @ (signal_type, action): Signal,
) -> ProcessManageSignal {
    let fault =
        |rank: &u32| FaultRank { rank_id: rank.to_string(), fault_type: ORDINARY_FAULT.into() };
    ProcessManageSignal {
        uuid: switch.source.uid.clone(),
        job_id: job.to_owned(),
        signal_type: signal_type.into(),
        actions: vec![action.into()],
        fault_ranks: switch.ranks.iter().filter(|_| signal == BEGIN_SWITCH).map(fault).collect(),
        change_strategy: if signal == CHANGE_STRATEGY { MIGRATION } else { "" }.into(),
        ..ProcessManageSignal::default()
    }
}
