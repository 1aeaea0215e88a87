//! Decides which of a job's pods must go. Nothing here reads the cluster or the clock.

use std::{collections::BTreeSet, time::Duration};

use sirdar_api::{
    assignment::{self, SUPER_POD_RANK},
    core::{Phase, Pod, Timestamp},
    recovery::{
        Actor, Cause, FAULT_RETRY_TIMES, Fault, FaultScheduling, POD_STATUS, Record, Scope,
        Settings, SubHealthyStrategy, UNHEALTHY, Verdict,
    },
};
use sirdar_cluster::{
    Deletion,
    health::{Trouble, TroubleKind},
};

use crate::{Options, diagnosis};

pub const HELD: &str = "Evictions are stopped because many nodes turned faulty at once. To go on regardless, run \
    `kubectl -n mindx-dl annotate configmap sirdar-breaker sirdar/resume=true`";

/// A process can die of a broken chip before that is reported. This outlasts the agent's period of reading its chips.
const WAIT_FOR_REPORT: Duration = Duration::from_secs(7);

/// What there is to see of a job.
pub struct Scene<'a> {
    pub members: Vec<Member<'a>>,
    pub settings: Settings,
    pub min_member: u32,
    pub breaker_is_open: bool,
    pub now: Timestamp,
}

pub struct Member<'a> {
    pub pod: &'a Pod,
    pub leaving: bool,
    /// What is wrong with its hardware.
    pub trouble: Option<Trouble>,
}

/// The writes to make, in the order of the fields.
#[derive(Debug, Default)]
pub struct Plan<'a> {
    pub record: Record,
    /// Pods to annotate as unhealthy, for an owner that deletes them itself.
    pub mark: Vec<(&'a Pod, Fault)>,
    pub delete: Vec<(&'a Pod, Deletion)>,
    /// When to plan again even if nothing changes.
    pub wake: Option<Timestamp>,
}

struct Planner<'s, 'a> {
    scene: &'s Scene<'a>,
    options: &'s Options,
    plan: Plan<'a>,
}

pub fn plan<'a>(scene: &Scene<'a>, stored: &Record, options: &Options) -> Plan<'a> {
    let mut planner =
        Planner { scene, options, plan: Plan { record: stored.clone(), ..Plan::default() } };
    planner.plan.record.verdict = None;
    planner.finish_hot_switches();
    let faults = planner.faults(matches!(stored.verdict, Some(Verdict::GaveUp(_))));
    match scene.settings.scheduling {
        _ if scene.breaker_is_open && !faults.is_empty() => {
            planner.plan.record.verdict = Some(Verdict::Held(HELD.to_owned()))
        }
        FaultScheduling::ExternalForce | FaultScheduling::ExternalGrace => planner.mark(faults),
        _ => faults.into_iter().for_each(|(pod, fault)| planner.evict(pod, fault)),
    }
    if !scene.breaker_is_open {
        planner.widen();
    }
    planner.delete_evicted();
    planner.end_if_whole();
    planner.plan
}

impl<'s, 'a> Planner<'s, 'a> {
    /// The pods that nobody is deleting.
    fn staying(&self) -> impl Iterator<Item = &'s Member<'a>> {
        self.scene
            .members
            .iter()
            .filter(|member| !member.leaving && !self.plan.record.dooms(member.pod))
    }

    fn has_backup(&self, source: &Pod) -> bool {
        self.staying().any(|it| {
            diagnosis::source_of(it.pod) == Some(&source.metadata.name) && !it.pod.is_finished()
        })
    }

    /// A pod that has a backup goes without a restart.
    fn finish_hot_switches(&mut self) {
        let switched = self
            .staying()
            .filter(|it| diagnosis::is_switched_out(it.pod) && self.has_backup(it.pod));
        for member in switched.collect::<Vec<_>>() {
            self.plan.record.note_hot_switch(switch_fault(member), self.scene.now);
            self.plan.delete.push((member.pod, Deletion::Now));
        }
    }

    /// The faulty pods, hardware first: a pod that fails because of it must not cost a retry.
    fn faults(&self, gave_up: bool) -> Vec<(&'a Pod, Fault)> {
        let settings = &self.scene.settings;
        let acts = settings.scheduling != FaultScheduling::Off && !settings.deleted_by_others;
        let names: BTreeSet<_> =
            self.staying().map(|member| member.pod.metadata.name.as_str()).collect();
        let fault_of = |member: &Member| match member.pod {
            // The tracker calls off a backup that does not work.
            pod if diagnosis::source_of(pod).is_some_and(|source| names.contains(source)) => None,
            pod if diagnosis::is_switched_out(pod) => {
                (!self.has_backup(pod)).then(|| switch_fault(member))
            }
            pod if !acts || pod.status.phase == Phase::Succeeded => None,
            pod => {
                // The chips of a pod that failed long ago are somebody else's by now.
                let trouble = member.trouble.as_ref().filter(|_| !(gave_up && pod.is_finished()));
                let hardware =
                    trouble.and_then(|trouble| diagnosis::hardware_fault(pod, trouble, settings));
                hardware.or_else(|| diagnosis::own_fault(pod, settings, self.scene.now))
            }
        };
        let mut faults: Vec<_> =
            self.staying().filter_map(|member| Some((member.pod, fault_of(member)?))).collect();
        faults.sort_by_key(|(_, fault)| !fault.cause.is_hardware());
        faults
    }

    fn mark(&mut self, faults: Vec<(&'a Pod, Fault)>) {
        let is_news = |(pod, fault): &(&Pod, Fault)| match pod.metadata.annotations.get(POD_STATUS)
        {
            Some(mark) if mark.starts_with(UNHEALTHY) => {
                fault.cause.is_hardware() && mark == Cause::PodFailed.pod_status()
            }
            _ => true,
        };
        self.plan.mark = faults.into_iter().filter(is_news).collect();
    }

    fn evict(&mut self, pod: &'a Pod, fault: Fault) {
        let (settings, record) = (&self.scene.settings, &mut self.plan.record);
        let cause = fault.cause;
        if record.dooms(pod) {
            if cause.is_hardware() {
                record.join(fault);
            }
            return;
        }
        if record.predates_restart(pod) {
            record.join(fault);
        } else if let Some(why) = out_of_retries(record, settings).filter(|_| !cause.is_hardware())
        {
            let ends = pod.status.container_statuses.iter().flat_map(|it| &it.state.terminated);
            let ended = ends.filter_map(|end| end.finished_at).max();
            match ended.and_then(|at| at.checked_add(WAIT_FOR_REPORT).ok()) {
                _ if !pod.is_finished() => {}
                Some(until) if until > self.scene.now => self.wake_at(until),
                _ => record.verdict = Some(Verdict::GaveUp(why)),
            }
            return;
        } else {
            record.begin(fault, self.scene.members.iter().map(|member| member.pod), self.scene.now);
        }
        let strategy = (cause == Cause::SubHealthFault).then_some(settings.sub_healthy);
        if let Some(underway) = &mut record.underway {
            underway.checkpoint |= strategy == Some(SubHealthyStrategy::GraceExit);
            underway.blocks.extend(pod.metadata.annotations.get(SUPER_POD_RANK).map(str::to_owned));
        }
        let by_force = strategy.map_or(settings.scheduling == FaultScheduling::Force, |it| {
            it != SubHealthyStrategy::GraceExit
        });
        // The others find their peers through rank 0, and cannot outlive it.
        if settings.by_pod && (settings.never_widen || assignment::rank(&pod.metadata) != Some(0)) {
            self.doom(Scope::Pod, by_force, vec![pod]);
        } else {
            self.doom(Scope::Job, by_force, self.placed(|_| true));
        }
    }

    /// The pods that a wider restart takes. A replacement that waits for a node can go on waiting.
    fn placed(&self, within: impl Fn(&Pod) -> bool) -> Vec<&'a Pod> {
        let pods = self.staying().map(|member| member.pod);
        pods.filter(|pod| (pod.node().is_some() || pod.is_finished()) && within(pod)).collect()
    }

    fn doom(&mut self, scope: Scope, by_force: bool, pods: Vec<&Pod>) {
        let now = self.scene.now;
        let Some(underway) = &mut self.plan.record.underway else { return };
        let force_at = if by_force {
            now
        } else {
            now.checked_add(self.options.grace).unwrap_or(Timestamp::MAX)
        };
        let is_stopping =
            || self.scene.members.iter().any(|member| underway.evicted.contains(member.pod));
        let earlier = underway.force_at.filter(|at| *at < force_at && is_stopping());
        underway.force_at = earlier.or(Some(force_at));
        self.plan.record.doom(Actor::Recovery, scope, pods);
    }

    /// A replacement that finds no place takes its block with it, and then the job, so that they can move together.
    fn widen(&mut self) {
        let (settings, record) = (&self.scene.settings, &self.plan.record);
        let (Some(underway), Some(restart)) = (&record.underway, record.current()) else { return };
        if underway.evicted.is_empty() || settings.never_widen || restart.scope == Scope::Job {
            return;
        }
        let is_unplaced = |pod: &&Pod| pod.node().is_none() && !record.predates_restart(pod);
        let created = self
            .staying()
            .map(|it| it.pod)
            .filter(is_unplaced)
            .filter_map(|pod| pod.metadata.creation_timestamp);
        // While evicted pods are still stopping, their chips are about to be free.
        let Some(since) =
            created.min().filter(|_| !self.scene.members.iter().any(|it| record.dooms(it.pod)))
        else {
            return;
        };
        let (scope, steps) = match restart.scope {
            Scope::Pod if !underway.blocks.is_empty() => (Scope::Block, 1),
            _ => (Scope::Job, 2),
        };
        let Ok(at) =
            since.max(restart.began).checked_add(self.options.widen_after.saturating_mul(steps))
        else {
            return;
        };
        if at > self.scene.now {
            return self.wake_at(at);
        }
        let in_block = |pod: &Pod| {
            pod.metadata
                .annotations
                .get(SUPER_POD_RANK)
                .is_some_and(|it| underway.blocks.contains(it))
        };
        let pods = self.placed(|pod| scope == Scope::Job || in_block(pod));
        self.doom(scope, settings.scheduling == FaultScheduling::Force, pods);
        // A block of one pod frees nothing, so no event would bring the next step.
        self.widen();
    }

    fn delete_evicted(&mut self) {
        let Scene { now, settings, breaker_is_open, .. } = *self.scene;
        for Member { pod, leaving, trouble } in &self.scene.members {
            let underway = self.plan.record.underway.as_ref().filter(|it| it.evicted.contains(pod));
            let evicted_at = underway.map(|underway| underway.force_at.unwrap_or(now));
            // No kubelet will ever confirm that a pod on a lost node has stopped, whoever deleted it.
            let is_stranded = trouble.as_ref().is_some_and(|it| it.kind == TroubleKind::NodeLost)
                && (evicted_at.is_some() || settings.evicts() && !breaker_is_open);
            let grace_ends = pod.metadata.deletion_timestamp.filter(|_| is_stranded);
            let stranded_at = grace_ends
                .map(|end| if settings.scheduling == FaultScheduling::Force { now } else { end });
            let Some(at) = evicted_at.into_iter().chain(stranded_at).min() else { continue };
            if at > now {
                self.wake_at(at);
            }
            match (at <= now, pod.metadata.deletion_grace_period_seconds) {
                (true, Some(0)) => {}
                (true, _) => self.plan.delete.push((pod, Deletion::Now)),
                (false, _) if !leaving => self.plan.delete.push((pod, Deletion::Graceful)),
                (false, _) => {}
            }
        }
    }

    /// Sirdar's job controller says itself when its jobs are whole. For other owners, the pods must do.
    fn end_if_whole(&mut self) {
        let record = &self.plan.record;
        let is_up =
            |member: &Member| matches!(member.pod.status.phase, Phase::Running | Phase::Succeeded);
        if record.progress.is_none()
            && !self.scene.members.iter().any(|member| record.dooms(member.pod))
            && self.staying().any(|member| !record.predates_restart(member.pod) && is_up(member))
            && self.staying().filter(|member| is_up(member)).count()
                >= self.scene.min_member as usize
        {
            self.plan.record.end(true, self.scene.now);
        }
    }

    fn wake_at(&mut self, time: Timestamp) {
        self.plan.wake = Some(self.plan.wake.map_or(time, |wake| wake.min(time)));
    }
}

fn switch_fault(member: &Member) -> Fault {
    let reason =
        member.trouble.as_ref().map_or("its hardware is sub-healthy", |trouble| &trouble.reason);
    Fault::new(Cause::SubHealthFault, member.pod, reason)
}

/// Why a pod that failed on healthy hardware may not be restarted, if so.
fn out_of_retries(record: &Record, settings: &Settings) -> Option<String> {
    let (setting, limit) = match record.progress.as_ref().and_then(|progress| progress.limit) {
        Some(limit) if record.count >= limit => ("backoffLimit", limit),
        _ if record.pod_failures >= settings.retry_times => {
            (FAULT_RETRY_TIMES, settings.retry_times)
        }
        _ => return None,
    };
    Some(format!("Its hardware is healthy, and no restarts are left: {setting} is {limit}"))
}

#[cfg(test)]
mod tests;
