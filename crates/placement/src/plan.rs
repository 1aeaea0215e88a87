//! Seats the pods of a goal, all or none.
//!
//! A planner works on the fleet itself, so that each pod sees those before it, and undoes every
//! step when it is dropped unless the plan is kept.

mod clearing;
mod domains;
mod ledger;

pub(crate) use clearing::Clearing;
pub(crate) use ledger::{Ledger, Rights};

use crate::{
    amounts::Amounts,
    fit::{self, Guard, Take},
    fleet::{Fleet, NodeId, PodId, Seat},
    gang::Claimant,
    job::{Domain, Goal, Job, Member},
    ranking::{Filter, Rankings},
};

/// How often a goal is begun again with the pod that failed moved to the front.
const REORDERINGS: usize = 3;

/// Nodes in rising order, or `None` for all.
type Scope<'a> = Option<&'a [NodeId]>;

pub(crate) struct Planner<'a> {
    pub fleet: &'a mut Fleet,
    rankings: &'a mut Rankings,
    job: &'a Job,
    claimant: Claimant,
    /// How room may be made where there is none.
    clearing: Option<Clearing>,
    steps: Vec<Step>,
    /// Whether a rank goes back to its previous node.
    returning: bool,
    stuck: Option<Stuck>,
}

/// One pod of a plan.
#[derive(Clone)]
pub(crate) struct Placed {
    pub member: Member,
    pub seat: Seat,
    pub takes: Vec<Take>,
}

/// Where a plan failed.
pub(crate) enum Stuck {
    /// No node took this member after those that were placed.
    Pod { member: Member, placed: Vec<Placed> },
    /// No domain took a block of `pods` that begins with this member.
    Block { member: Member, domain: Domain, pods: usize, best: usize, pinned: bool },
}

enum Step {
    Put(Placed),
    Lift(PodId, Seat),
}

impl<'a> Planner<'a> {
    pub fn new(
        fleet: &'a mut Fleet,
        rankings: &'a mut Rankings,
        job: &'a Job,
        claimant: Claimant,
    ) -> Self {
        Self {
            fleet,
            rankings,
            job,
            claimant,
            clearing: None,
            steps: Vec::new(),
            returning: true,
            stuck: None,
        }
    }

    pub fn clearing(mut self, clearing: Clearing) -> Self {
        self.clearing = Some(clearing);
        self
    }

    /// Seats the goal, within the first of the `preferred` sets of nodes that can take it, or anywhere.
    pub fn place(&mut self, goal: Goal, preferred: &[Vec<NodeId>]) -> Result<(), Box<Stuck>> {
        let any_returns = goal.members.iter().any(|member| member.previous.is_some());
        for scope in preferred.iter().map(|nodes| Some(&nodes[..])).chain([None]) {
            for returning in [true, false].into_iter().take(1 + usize::from(any_returns)) {
                self.returning = returning;
                if self.attempt(|planner| planner.place_together(goal, scope)) {
                    return Ok(());
                }
            }
        }
        Err(Box::new(self.stuck.take().expect("every failure is recorded")))
    }

    pub fn placed(&self) -> impl Iterator<Item = &Placed> {
        self.steps
            .iter()
            .filter_map(|step| if let Step::Put(placed) = step { Some(placed) } else { None })
    }

    pub fn lifted(&self) -> impl Iterator<Item = PodId> {
        self.steps
            .iter()
            .filter_map(|step| if let Step::Lift(pod, _) = step { Some(*pod) } else { None })
    }

    /// What the placed pods would cost their queue.
    pub fn charge(&self) -> Amounts {
        self.placed().map(|placed| self.fleet.charge(placed.member.pod)).sum()
    }

    /// Makes the plan real. It must have lifted nobody.
    pub fn keep(mut self) -> Vec<Placed> {
        let placed = |step| if let Step::Put(placed) = step { Some(placed) } else { None };
        std::mem::take(&mut self.steps).into_iter().filter_map(placed).collect()
    }

    pub fn put(&mut self, placed: Placed) {
        self.fleet.put(placed.member.pod, placed.seat.clone());
        self.steps.push(Step::Put(placed));
    }

    pub fn lift(&mut self, pod: PodId) {
        if let Some(seat) = self.fleet.lift(pod) {
            self.steps.push(Step::Lift(pod, seat));
            self.clearing.iter_mut().for_each(|clearing| clearing.count(pod, 1));
        }
    }

    /// Runs `work`, and undoes its steps if it fails.
    fn attempt(&mut self, work: impl FnOnce(&mut Self) -> bool) -> bool {
        let mark = self.steps.len();
        let worked = work(self);
        if !worked {
            self.undo_to(mark);
        }
        worked
    }

    fn undo_to(&mut self, mark: usize) {
        for step in self.steps.split_off(mark).into_iter().rev() {
            match step {
                Step::Put(placed) => _ = self.fleet.lift(placed.member.pod),
                Step::Lift(pod, seat) => {
                    self.fleet.put(pod, seat);
                    self.clearing.iter_mut().for_each(|clearing| clearing.count(pod, -1));
                }
            }
        }
    }

    /// Seats a goal with no regard to blocks.
    fn place_pods(&mut self, goal: Goal, scope: Scope) -> bool {
        let mut order: Vec<&Member> = goal.members.iter().collect();
        let mixed = order.windows(2).any(|pair| pair[0].shape != pair[1].shape);
        if goal.count == order.len() {
            // Those with a node to go back to, then those with the fewest nodes to choose from.
            order.sort_by_cached_key(|member| {
                let choices =
                    if mixed { self.rankings.of(self.fleet, &member.shape).fitting } else { 0 };
                // One whose node no longer takes it would otherwise take the node of another.
                let returns = member.previous.is_some_and(|id| {
                    self.rankings.of(self.fleet, &member.shape).key(id).is_some()
                        && !self.fleet.nodes[id].sub_healthy
                });
                (
                    !self.returning || !returns,
                    choices,
                    u32::MAX - member.shape.ask.whole_chips().unwrap_or(0),
                )
            });
        }
        for _ in 0..=REORDERINGS {
            let mark = self.steps.len();
            let Err(failed) = self.place_in_order(goal, &order, scope) else { return true };
            let placed = self.steps[mark..]
                .iter()
                .filter_map(|step| if let Step::Put(placed) = step { Some(placed) } else { None });
            self.stuck =
                Some(Stuck::Pod { member: failed.clone(), placed: placed.cloned().collect() });
            self.undo_to(mark);
            if failed.shape == order[0].shape {
                break;
            }
            order.sort_by_key(|member| member.shape != failed.shape);
        }
        false
    }

    /// On failure, gives the first member that found no node.
    fn place_in_order<'m>(
        &mut self,
        goal: Goal,
        order: &[&'m Member],
        scope: Scope,
    ) -> Result<(), &'m Member> {
        let (mut roles, mut missing) = (goal.roles.to_vec(), goal.count);
        let mut rest = order.to_vec();
        loop {
            let (before, mut failed, mut passed) = (missing, None::<&Member>, Vec::new());
            for member in rest {
                let pod = &self.fleet.pods[member.pod];
                let role =
                    roles.iter().position(|(role, missing)| *missing > 0 && *role == pod.spec.role);
                let kept_for_roles: usize =
                    roles.iter().map(|(_, missing)| *missing as usize).sum();
                // Affinity or spread may let a pod in once others are placed; nothing else can.
                let may_follow = pod
                    .ties
                    .as_ref()
                    .is_some_and(|ties| !ties.affinity.is_empty() || !ties.spread.is_empty());
                let hopeless = !may_follow
                    && failed.is_some_and(|failed| failed.is_twin_of(member, self.fleet));
                if (role.is_none() && missing <= kept_for_roles) || hopeless {
                    passed.push(member);
                } else if self.seat(member, scope) {
                    role.into_iter().for_each(|role| roles[role].1 -= 1);
                    missing -= 1;
                } else if goal.count == order.len() && !may_follow {
                    return Err(member);
                } else {
                    failed.get_or_insert(member);
                    passed.push(member);
                }
                if missing == 0 {
                    return Ok(());
                }
            }
            if missing == before {
                return Err(failed.unwrap_or(order[0]));
            }
            rest = passed;
        }
    }

    fn seat(&mut self, member: &Member, scope: Scope) -> bool {
        match self.choose(member, scope) {
            Some(node) => self.seat_on(member, node),
            None => self.clear_and_seat(member, scope),
        }
    }

    fn seat_on(&mut self, member: &Member, id: NodeId) -> bool {
        let node = &self.fleet.nodes[id];
        let Ok(fit) = fit::fit(node, &node.room, &member.shape, Some(&self.fleet.mix)) else {
            return false;
        };
        let seat = Seat {
            node: id,
            grants: fit.takes.iter().flat_map(|take| take.grants(node)).collect(),
        };
        self.put(Placed { member: member.clone(), seat, takes: fit.takes.into_vec() });
        true
    }

    /// The best node that has room for a member now.
    fn choose(&mut self, member: &Member, scope: Scope) -> Option<NodeId> {
        let (fleet, claimant) = (&*self.fleet, self.claimant);
        let ranking = self.rankings.of(fleet, &member.shape);
        if ranking.fitting == 0 {
            return None;
        }
        let guard = Guard::new(fleet, member.pod);
        let open = |id: NodeId| {
            let node = &fleet.nodes[id];
            Some(id) != member.avoid
                && !node.is_barred(claimant, &member.shape)
                && guard.check(node).is_ok()
        };
        let previous = member.previous.filter(|id| {
            self.returning && scope.is_none_or(|scope| scope.binary_search(id).is_ok())
        });
        if let Some(id) = previous
            .filter(|&id| ranking.key(id).is_some() && !fleet.nodes[id].sub_healthy && open(id))
        {
            return Some(id);
        }
        if scope.is_none() && !guard.has_preferences() {
            let claimant = (fleet.reserved_nodes > 0).then_some(claimant);
            let peers = guard.lasting().filter(|_| member.avoid.is_none());
            return ranking.best(
                peers.map(|peers| Filter { peers, claimant, loosened: fleet.loosened }),
                open,
            );
        }
        let mut best = None;
        for id in nodes_in(fleet, scope) {
            let Some(key) = ranking.key(id) else { continue };
            let merit = (fleet.nodes[id].sub_healthy, guard.reluctance(&fleet.nodes[id]), key, id);
            if best.is_none_or(|best| merit < best) && open(id) {
                best = Some(merit);
            }
        }
        best.map(|(.., id)| id)
    }
}

impl Drop for Planner<'_> {
    fn drop(&mut self) {
        self.undo_to(0);
    }
}

fn nodes_in<'a>(fleet: &'a Fleet, scope: Scope<'a>) -> impl Iterator<Item = NodeId> {
    let all = scope.is_none().then(|| fleet.present_nodes().map(|(id, _)| id));
    scope.into_iter().flatten().copied().chain(all.into_iter().flatten())
}
