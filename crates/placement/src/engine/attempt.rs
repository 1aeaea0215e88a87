//! One try at one gang: from its admission to its bindings, or to the line in which it sleeps.

use foldhash::HashSet;

use super::{
    Engine,
    blocked::{Blocked, Failure},
};
use crate::{
    Amount, Binding, Cause, Decision, Time,
    amounts::Amounts,
    fit::Take,
    fleet::{NodeId, Standing},
    gang::{Admission, Claimant, GangId, Wait},
    job::{Domain, Goal, Job, Reading, Refusal},
    plan::{Placed, Planner},
    waitlist::{LineKey, Watch},
};

impl Engine {
    pub(super) fn attempt(&mut self, id: GangId, now: Time, decisions: &mut Vec<Decision>) {
        self.attempts += 1;
        self.reporter.touch(id);
        let Err(Blocked { wait, line }) = self.advance(id, now, decisions) else {
            self.gangs[id].wait = None;
            self.news.gangs.insert(id);
            return;
        };
        if let Some(cause) = wait.as_ref().filter(|wait| !wait.is_queued()).map(Wait::cause) {
            self.stop_keeping(id);
            if matches!(cause, Cause::Invalid | Cause::NoGroup | Cause::Queue) {
                self.set_admission(id, Admission::Waiting);
                self.set_wanted(id, Amounts::default());
            }
        }
        if line.as_ref().is_some_and(|line| line.1.victims) {
            self.victim_search.get_or_insert((self.version, now));
        }
        let queued = wait.as_ref().is_some_and(Wait::is_queued);
        let is_first = self.waitlist.park(id, line.map(|line| *line), queued);
        let gang = &self.gangs[id];
        let alarms = [
            Some(gang.paused_until),
            gang.torn_since.map(|since| since + self.settings.completion_timeout),
            self.expiry(id),
            if let Admission::Lapsed { until } = gang.admission { Some(until) } else { None },
            (queued && is_first).then(|| self.next_reserving(id)),
        ];
        self.waitlist.set_alarm(id, alarms.into_iter().flatten().filter(|&at| at > now).min());
        self.gangs[id].wait = wait;
    }

    pub(super) fn read_job(&mut self, id: GangId) -> Result<Job, Refusal> {
        let gang = &self.gangs[id];
        let queue_rules = self.queues.all[gang.queue].rules.as_ref();
        Job::read(
            &Reading { gang, fleet: &self.fleet, settings: &self.settings, queue_rules },
            &mut self.rankings,
        )
    }

    pub(super) fn claimant(&self, id: GangId) -> Claimant {
        let gang = &self.gangs[id];
        Claimant { gang: id, queue: gang.queue, seniority: gang.seniority, turn: gang.turn }
    }

    /// Fails if the gang's queue serves in strict order and another gang is ahead.
    pub(super) fn check_turn(&mut self, id: GangId) -> Result<(), Blocked> {
        let queue = self.gangs[id].queue;
        if self.queues.all[queue].spec.fifo && self.waitlist.ahead(id).next().is_some() {
            self.stop_keeping(id);
            return Err(Blocked::in_line(Wait::Behind, LineKey::Behind(queue), Watch::default()));
        }
        Ok(())
    }

    /// `Ok` if some pods were booked or released.
    fn advance(
        &mut self,
        id: GangId,
        now: Time,
        decisions: &mut Vec<Decision>,
    ) -> Result<(), Blocked> {
        let gang = &self.gangs[id];
        let Some(spec) = &gang.spec else {
            let summary = format!("pod group {} does not exist", gang.key);
            return Err(Wait::because(
                Cause::NoGroup,
                summary,
                "create it, or correct the group that the pods name",
            )
            .into());
        };
        let census = gang.census(&self.fleet);
        let torn = gang.is_half_bound(&census) && census.booked == 0 && !gang.is_independent();
        if torn
            && gang.torn_since.is_some_and(|since| since + self.settings.completion_timeout <= now)
        {
            self.release_gang(id, decisions);
            return Ok(());
        } else if let Some(why) = &spec.invalid {
            return Err(Wait::invalid(why).into());
        } else if let Some((summary, remedy)) = &self.queues.all[gang.queue].flaw {
            return Err(Wait::because(Cause::Queue, summary, remedy).into());
        } else if torn {
            self.gangs[id].torn_since.get_or_insert(now);
        }
        if now < self.gangs[id].paused_until {
            return Err(Blocked { wait: None, line: None });
        }
        self.place(id, census.placed() == 0, now, decisions)
    }

    /// Gives up on completing a half-bound gang.
    fn release_gang(&mut self, id: GangId, decisions: &mut Vec<Decision>) {
        let gang = &self.gangs[id];
        let bound: Vec<_> = gang
            .members
            .iter()
            .copied()
            .filter(|&pod| self.fleet.pods[pod].standing() == Standing::Bound)
            .collect();
        decisions.push(Decision::Release { group: gang.key.clone(), pods: self.doom(&bound) });
        self.stop_keeping(id);
    }

    fn place(
        &mut self,
        id: GangId,
        needs_admission: bool,
        now: Time,
        decisions: &mut Vec<Decision>,
    ) -> Result<(), Blocked> {
        let job = self.read_job(id);
        if needs_admission
            && !job.as_ref().is_err_and(|refusal| refusal.wait.cause() == Cause::Invalid)
        {
            self.admit(id, job.is_ok(), now)?;
        }
        let job = job?;
        let goals = job.goals(&self.fleet);
        if goals.is_empty() {
            return Err(job.left_out.map_or(Blocked { wait: None, line: None }, Blocked::from));
        }
        self.check_turn(id)?;
        // Extra members go a few at a time while other queues wait, so that fair shares hold.
        let most = if self.waitlist.due().any(|(queue, _)| queue != self.gangs[id].queue) {
            goals.len().div_ceil(32)
        } else {
            goals.len()
        };
        let (since, preferred) =
            (self.gangs[id].census(&self.fleet).since, self.near_service(&job));
        let (mut pods, mut failed) = (Vec::new(), Vec::<(Goal, Failure)>::new());
        for goal in goals {
            let is_twin = |(other, _): &(Goal, _)| {
                job.levels.is_empty() && other.members[0].is_twin_of(&goal.members[0], &self.fleet)
            };
            if pods.len() < most && !failed.iter().any(is_twin) {
                match self.plan(id, &job, goal, &preferred) {
                    Ok(placed) => {
                        pods.extend(placed.into_iter().map(|placed| self.book(&job, placed)))
                    }
                    Err(failure) => failed.push((goal, failure)),
                }
            }
        }
        if pods.is_empty() {
            return Err(self.blocked(id, &job, failed, now, decisions));
        }
        self.stop_keeping(id);
        self.set_admission(id, Admission::Waiting);
        pods.sort_by_key(|binding| binding.rank);
        decisions.push(Decision::Bind {
            group: self.gangs[id].key.clone(),
            pods,
            distributed: job.distributed,
            since,
        });
        Ok(())
    }

    /// Seats a goal on free room, within quota.
    fn plan(
        &mut self,
        id: GangId,
        job: &Job,
        goal: Goal,
        preferred: &[Vec<NodeId>],
    ) -> Result<Vec<Placed>, Failure> {
        let (quota, claimant) = (self.quota(&self.queues, id), self.claimant(id));
        let check = |need: Amounts| {
            quota.allows(&need, &[]).map_err(|shortfall| Failure::Quota(need, shortfall))
        };
        if self.queues.is_limited() && goal.count == goal.members.len() {
            check(goal.requests())?;
        }
        let mut planner = Planner::new(&mut self.fleet, &mut self.rankings, job, claimant);
        planner.place(goal, preferred).map_err(Failure::Nodes)?;
        if self.queues.is_limited() {
            check(planner.charge())?;
        }
        Ok(planner.keep())
    }

    fn book(&mut self, job: &Job, Placed { member, seat, takes }: Placed) -> Binding {
        self.fleet.pods[member.pod].rank = member.rank;
        self.note_seated(member.pod);
        self.fleet.learn_from(member.pod);
        let node = &self.fleet.nodes[seat.node];
        let note = member.shape.ask.chips.iter().zip(&takes).find_map(|(request, take)| {
            match (&request.amount, take) {
                (Amount::Percent { percent: percent @ ..100, .. }, Take::Whole { .. }) => {
                    Some(format!(
                        "no template has {percent} percent of the cores, so it has a whole chip"
                    ))
                }
                (_, Take::Hard { template, fell_back: true, .. }) => Some(format!(
                    "AI CPUs were short, so it has {}, with fewer",
                    node.model()?.templates[*template].name
                )),
                _ => None,
            }
        });
        Binding {
            pod: self.fleet.pods[member.pod].reference(),
            node: node.spec.name.clone(),
            grants: takes.iter().map(|take| take.grants(node)).collect(),
            rank: member.rank,
            block: job.super_pod_block(&member),
            whole_node: takes
                .iter()
                .any(|take| matches!(take, Take::Whole { chips, .. } if *chips == node.chips)),
            note,
        }
    }

    /// The nodes of the racks, and then of the super-pods, where the job's service already runs.
    fn near_service(&self, job: &Job) -> Vec<Vec<NodeId>> {
        let Some(service) = &job.service else { return Vec::new() };
        let mut nodes = Vec::new();
        for (_, gang) in self.gangs.iter() {
            let pods = gang.members.iter().map(|&pod| &self.fleet.pods[pod]);
            let stated = gang.spec.as_ref().and_then(|spec| spec.policy.service.as_ref());
            let serving = pods.filter(|pod| {
                stated.or(pod.spec.policy.service.as_ref()) == Some(service) && pod.has_chips()
            });
            nodes.extend(serving.filter_map(|pod| pod.node()));
        }
        let near = |domain: Domain| -> Vec<NodeId> {
            let used: HashSet<_> =
                nodes.iter().filter_map(|&node| domain.of(&self.fleet.nodes[node].spec)).collect();
            let inside = self
                .fleet
                .present_nodes()
                .filter(|(_, node)| domain.of(&node.spec).is_some_and(|id| used.contains(&id)));
            inside.map(|(id, _)| id).collect()
        };
        [Domain::Rack, Domain::SuperPod]
            .map(near)
            .into_iter()
            .filter(|nodes| !nodes.is_empty())
            .collect()
    }
}
