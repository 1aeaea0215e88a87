//! Turns what happened to a job's pods into restarts and endings, as the job's policies ask.

use std::{collections::BTreeMap, time::Duration};

use sirdar_api::{
    core::{Phase, Pod, Timestamp},
    recovery::{Actor, Cause, Fault, Progress, Record, Scope, Verdict},
};

use super::{
    Member, Presence, Scene,
    roster::{Roster, Seat},
};
use crate::job::{Action, Dialect, Ending, Event, Reaction};

/// How long a failed pod with no retries left waits for recovery to blame the hardware, in case it is not running.
const WAIT_FOR_RECOVERY: Duration = Duration::from_secs(10);

pub struct Judge<'a, 'r> {
    pub dialect: &'a dyn Dialect,
    pub scene: &'a Scene<'a>,
    pub roster: &'r Roster<'a>,
    pub record: &'r mut Record,
    pub wake: &'r mut Option<Timestamp>,
    /// The timers of the last pass. Those whose events are still there move back into the record.
    pub was_waiting: BTreeMap<String, i64>,
}

type Flow = Result<(), Ending>;

impl<'a> Judge<'a, '_> {
    /// Updates the record. An error is the end of the job.
    pub fn run(&mut self) -> Flow {
        let roster = self.roster;
        for seat in &roster.seats {
            self.note_finished(seat);
        }
        for seat in &roster.seats {
            self.notice_loss(seat);
        }
        self.answer_eviction()?;
        for seats in roster.seats.chunk_by(|a, b| a.role.name == b.role.name) {
            seats.iter().try_for_each(|seat| self.answer_pod(seat))?;
            self.answer_role(seats)?;
        }
        Ok(())
    }

    fn progress(&mut self) -> &mut Progress {
        self.record.progress.get_or_insert_default()
    }

    fn note_finished(&mut self, seat: &Seat) {
        let (role, index) = (seat.role.name.as_str(), seat.index);
        let reruns = seat.leaver.is_some_and(|leaver| self.record.dooms(&leaver.pod));
        let progress = self.progress();
        if seat.pod().is_some_and(|pod| pod.status.phase == Phase::Succeeded) {
            progress.succeeded.insert(role, index);
        } else if reruns || seat.pod().is_some_and(|pod| !pod.is_finished()) {
            progress.succeeded.remove(role, index);
            progress.failed.remove(role, index);
        }
    }

    /// A pod that somebody else deleted begins a restart.
    fn notice_loss(&mut self, seat: &Seat) {
        let progress = self.progress();
        if seat.is_vacant()
            && progress.started.contains(&seat.role.name, seat.index)
            && !seat.is_settled(progress)
        {
            let fault = match seat.leaver {
                Some(leaver) => Fault::new(Cause::PodDeleted, &leaver.pod, "deleted"),
                None => self.fault_of_empty(seat, Cause::PodDeleted, "deleted"),
            };
            self.begin(fault);
        }
    }

    /// Shows the job's policies, once, a restart that they did not order.
    fn answer_eviction(&mut self) -> Flow {
        let Some(restart) = self.record.current().cloned() else { return Ok(()) };
        let (Some(number), Some(fault)) = (restart.number, restart.faults.first()) else {
            return Ok(());
        };
        if self.progress().judged == number {
            return Ok(());
        }
        let job = self.dialect.job();
        let is_its = |seat: &&Seat| {
            let name = job.pod_name(seat.role, seat.index);
            fault
                .pod
                .strip_prefix(&name)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with("-hot-"))
        };
        let seat = self.roster.seats.iter().find(is_its);
        match seat.and_then(|seat| Some((seat, self.dialect.react(seat.role, Event::PodEvicted)?)))
        {
            Some((_, reaction)) if !self.is_due(restart.began, reaction.after) => {}
            Some((seat, reaction)) => self.act(seat, reaction.action, fault)?,
            None => self.progress().judged = number,
        }
        Ok(())
    }

    fn answer_pod(&mut self, seat: &Seat<'a>) -> Flow {
        let Some(member) = seat.holder.filter(|member| !self.record.dooms(&member.pod)) else {
            return Ok(());
        };
        let pod = &*member.pod;
        match pod.status.phase {
            Phase::Failed => self.answer_failure(seat, member),
            Phase::Succeeded => Ok(()),
            phase => {
                if let Some(reaction) = self.dialect.react(seat.role, Event::PodPending)
                    && phase == Phase::Pending
                    && self.is_due(
                        pod.metadata.creation_timestamp.unwrap_or(self.scene.now),
                        reaction.after,
                    )
                {
                    let detail = format!("still pending after {:?}", reaction.after);
                    return self.restart_or_end(
                        seat,
                        reaction.action,
                        Fault::new(Cause::Policy, pod, &detail),
                    );
                }
                let restarts = container_restarts(pod);
                let fault = |_: &Self| {
                    Fault::new(
                        Cause::Policy,
                        pod,
                        &format!("containers restarted {restarts} times"),
                    )
                };
                self.answer(seat, Event::ContainersRestarted(restarts), fault).map(drop)
            }
        }
    }

    fn answer_failure(&mut self, seat: &Seat<'a>, member: &Member) -> Flow {
        let pod = &*member.pod;
        if self.progress().failed.contains(&seat.role.name, seat.index)
            || self.awaits_recovery(member)
        {
            return Ok(());
        }
        if !self.answer(seat, Event::PodFailed(pod), |_| Fault::of_failed(pod))? {
            self.progress().failed.insert(&seat.role.name, seat.index);
        }
        Ok(())
    }

    /// Recovery has the first word on a failed pod, because it knows whether the hardware is to blame.
    fn awaits_recovery(&mut self, member: &Member) -> bool {
        let faults = self.dialect.job().faults;
        let has_retries = self.record.pod_failures < faults.retry_times;
        match self.record.verdict {
            _ if !faults.evicts() => false,
            Some(Verdict::GaveUp(_)) => false,
            Some(Verdict::Held(_)) => true,
            None if member.presence == Presence::Remembered => has_retries,
            None => {
                has_retries
                    || !self.has_lasted(format!("recovery/{}", member.name()), WAIT_FOR_RECOVERY)
            }
        }
    }

    fn answer_role(&mut self, seats: &[Seat<'a>]) -> Flow {
        let Some(first) = seats.first() else { return Ok(()) };
        let succeeded = &self.progress().succeeded;
        if seats.iter().all(|seat| succeeded.contains(&seat.role.name, seat.index)) {
            let detail = format!("task {} completed", first.role.name);
            self.answer(first, Event::RoleCompleted, |judge| {
                judge.fault_of_empty(first, Cause::Policy, &detail)
            })?;
        }
        let unplaced = seats.iter().find(|seat| seat.pod().is_some_and(|pod| pod.node().is_none()));
        if let Some(seat) =
            unplaced.filter(|_| self.scene.gang_is_broken && self.record.underway.is_none())
        {
            let detail = "cannot be placed beside the rest of the job";
            self.answer(seat, Event::GangBroken, |judge| {
                judge.fault_of_empty(seat, Cause::Policy, detail)
            })?;
        }
        Ok(())
    }

    /// Whether a policy takes care of the event, now or when its timeout is over.
    fn answer(
        &mut self,
        seat: &Seat<'a>,
        event: Event,
        fault: impl Fn(&Self) -> Fault,
    ) -> Result<bool, Ending> {
        let Some(Reaction { action, after }) = self.dialect.react(seat.role, event) else {
            return Ok(false);
        };
        let fault = fault(self);
        if after.is_zero()
            || self.has_lasted(format!("{}/{}", fault.cause.name(), fault.pod), after)
        {
            self.restart_or_end(seat, action, fault)?;
        }
        Ok(true)
    }

    fn restart_or_end(&mut self, seat: &Seat<'a>, action: Action, fault: Fault) -> Flow {
        if matches!(action, Action::Restart(_)) {
            match seat.pod() {
                Some(pod) if self.record.predates_restart(pod) => self.record.join(fault.clone()),
                _ => self.begin(fault.clone()),
            }
        }
        self.act(seat, action, &fault)
    }

    fn act(&mut self, seat: &Seat<'a>, action: Action, fault: &Fault) -> Flow {
        let scope = match action {
            Action::Restart(scope) => scope,
            Action::End(end) => {
                return Err(Ending { end, reason: "LifecyclePolicy", message: fault.to_string() });
            }
        };
        let hit = |role: &str, index| match scope {
            Scope::Job => true,
            Scope::Task => role == seat.role.name,
            _ => role == seat.role.name && index == seat.index,
        };
        // An evicted pod's replacement is not what the policy means.
        let is_replaced =
            scope == Scope::Pod && seat.pod().is_some_and(|pod| !self.record.predates_restart(pod));
        let pods: Vec<_> = (self.scene.members.iter().map(|member| &*member.pod))
            .filter(|pod| !is_replaced && !self.record.dooms(pod))
            .filter(|pod| self.dialect.seat_of(pod).is_some_and(|(role, index)| hit(role, index)))
            .collect();
        self.record.doom(Actor::Controller, scope, pods);
        let number = self.record.count;
        let progress = self.progress();
        progress.retries += u32::from(progress.judged != number);
        progress.judged = number;
        progress.succeeded.retain(|role, index| !hit(role, index));
        progress.failed.retain(|role, index| !hit(role, index));
        Ok(())
    }

    fn begin(&mut self, fault: Fault) {
        self.record.begin(
            fault,
            self.scene.members.iter().map(|member| &*member.pod),
            self.scene.now,
        );
    }

    fn fault_of_empty(&self, seat: &Seat, cause: Cause, detail: &str) -> Fault {
        Fault {
            cause,
            pod: self.dialect.job().pod_name(seat.role, seat.index),
            node: None,
            detail: detail.to_owned(),
        }
    }

    /// Whether the event of this name has been there for `time`, across passes and crashes.
    fn has_lasted(&mut self, event: String, time: Duration) -> bool {
        let since =
            self.was_waiting.get(&event).copied().unwrap_or(self.scene.now.as_millisecond());
        let due = self.is_due(Timestamp::from_millisecond(since).unwrap_or(self.scene.now), time);
        self.progress().waiting.insert(event, since);
        due
    }

    fn is_due(&mut self, since: Timestamp, after: Duration) -> bool {
        after.is_zero()
            || since
                .checked_add(after)
                .is_ok_and(|at| super::has_come(at, self.scene.now, self.wake))
    }
}

impl Seat<'_> {
    /// Whether the seat's pod has finished for good.
    pub fn is_settled(&self, progress: &Progress) -> bool {
        progress.succeeded.contains(&self.role.name, self.index)
            || progress.failed.contains(&self.role.name, self.index)
    }
}

pub fn container_restarts(pod: &Pod) -> u32 {
    let containers =
        pod.status.init_container_statuses.iter().chain(&pod.status.container_statuses);
    containers.fold(0, |sum, container| sum.saturating_add(container.restart_count))
}
