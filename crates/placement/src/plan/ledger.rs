//! Whom a gang may have evicted, and how much of that a plan has used up.

use foldhash::HashMap;

use crate::{
    BudgetSpec, Name,
    amounts::{Amounts, Resource},
    fleet::{Fleet, Pod, PodId, Standing},
    gang::Gang,
    queues::{QueueId, Queues},
    selects,
    slab::Slab,
};

#[derive(Default)]
pub(crate) struct Ledger {
    targets: HashMap<PodId, Target>,
    crews: Vec<Crew>,
    /// The evictions that each budget still allows.
    budgets: Vec<i64>,
    /// What each lending queue holds above its share, of the resources that the gang needs.
    surplus: HashMap<QueueId, Amounts>,
}

/// What entitles a gang to evict.
pub(crate) struct Rights<'a> {
    pub gang: &'a Gang,
    pub need: &'a Amounts,
    pub gangs: &'a Slab<Gang>,
    pub queues: &'a Queues,
    pub budgets: Vec<&'a BudgetSpec>,
}

struct Target {
    crew: usize,
    budgets: Vec<usize>,
    charge: Amounts,
    role: Name,
}

/// The bound members of a gang that may lose some.
struct Crew {
    pods: Vec<PodId>,
    priority: i32,
    /// How many may go before the rest are useless, in all and in each role.
    spare: i64,
    spare_by_role: Vec<(Name, i64)>,
    /// Its queue, if it is evicted for that queue being above its share.
    lender: Option<QueueId>,
}

impl Ledger {
    pub fn new(rights: &Rights, fleet: &Fleet) -> Self {
        let Rights { gang, queues, .. } = *rights;
        let own = &queues.all[gang.queue].spec;
        let mut ledger = Self {
            budgets: rights.budgets.iter().map(|budget| budget.allowed.into()).collect(),
            ..Self::default()
        };
        if own.reclaims {
            ledger.surplus = surpluses(rights, &fleet.capacity);
        }
        for (_, other) in
            rights.gangs.iter().filter(|(_, other)| other.spec.is_some() && other.key != gang.key)
        {
            let pods = || other.members.iter().map(|&id| (id, &fleet.pods[id]));
            for (_, pod) in pods().filter(|(_, pod)| pod.doomed && !pod.spec.terminating) {
                budgets_of(pod, &rights.budgets)
                    .into_iter()
                    .for_each(|budget| ledger.budgets[budget] -= 1);
            }
            let lender = ledger.surplus.contains_key(&other.queue).then_some(other.queue);
            let outranked = own.preempts
                && other.queue == gang.queue
                && other.seniority.priority > gang.seniority.priority;
            if !(outranked || lender.is_some())
                || pods().any(|(_, pod)| pod.standing() == Standing::Booked)
            {
                continue;
            }
            let bound = || {
                pods().filter(|(_, pod)| pod.standing() == Standing::Bound && pod.seat.is_some())
            };
            for (id, pod) in bound().filter(|(_, pod)| !pod.spec.protected) {
                let (budgets, role) = (budgets_of(pod, &rights.budgets), pod.spec.role.clone());
                ledger.targets.insert(
                    id,
                    Target { crew: ledger.crews.len(), budgets, charge: fleet.charge(id), role },
                );
            }
            let in_role =
                |role: &Name| bound().filter(|(_, pod)| pod.spec.role == *role).count() as i64;
            let spare_of =
                |(role, minimum): &(Name, u32)| (role.clone(), in_role(role) - i64::from(*minimum));
            let (minimum, roles) = if other.is_independent() {
                (0, &[][..])
            } else {
                (other.minimum(), other.role_minimums())
            };
            ledger.crews.push(Crew {
                pods: bound().map(|(id, _)| id).collect(),
                priority: other.seniority.priority.0,
                spare: bound().count() as i64 - i64::from(minimum),
                spare_by_role: roles.iter().map(spare_of).collect(),
                lender,
            });
        }
        ledger
    }

    /// Every pod that might be evicted.
    pub fn targets(&self) -> impl Iterator<Item = PodId> {
        self.targets.keys().copied()
    }

    pub(super) fn priority(&self, pod: PodId) -> Option<i32> {
        Some(self.crews[self.targets.get(&pod)?.crew].priority)
    }

    /// Whether the pod could be the next to go, judged by itself.
    pub(super) fn offers(&self, pod: PodId) -> bool {
        self.targets.get(&pod).is_some_and(|target| {
            let lender = self.crews[target.crew].lender;
            target.budgets.iter().all(|&budget| self.budgets[budget] > 0)
                && lender.is_none_or(|queue| is_borrowed(&target.charge, &self.surplus[&queue]))
        })
    }

    /// The victims with the rest of every gang that they would break; `None` if those may not all go.
    pub(super) fn with_mates(&self, fleet: &Fleet, mut victims: Vec<PodId>) -> Option<Vec<PodId>> {
        let mut crews: Vec<_> =
            victims.iter().filter_map(|pod| Some(self.targets.get(pod)?.crew)).collect();
        crews.sort_unstable();
        crews.dedup();
        let (mut surplus, mut spent) =
            (HashMap::<QueueId, Amounts>::default(), HashMap::<usize, i64>::default());
        for at in crews {
            let crew = &self.crews[at];
            let mut going: Vec<_> = victims
                .extract_if(.., |pod| self.targets.get(pod).is_some_and(|target| target.crew == at))
                .collect();
            let in_role = |role: &Name| {
                going.iter().filter(|pod| self.targets[pod].role == *role).count() as i64
            };
            let breaks = going.len() as i64 > crew.spare
                || crew.spare_by_role.iter().any(|(role, spare)| in_role(role) > (*spare).max(0));
            if breaks {
                going = crew
                    .pods
                    .iter()
                    .copied()
                    .filter(|&pod| fleet.pods[pod].seat.is_some())
                    .collect();
            }
            for (done, pod) in going.iter().enumerate() {
                let target = self.targets.get(pod)?;
                target.budgets.iter().for_each(|&budget| *spent.entry(budget).or_default() += 1);
                if let Some(queue) = crew.lender {
                    // A broken gang goes as one, even if that takes its queue below its share.
                    let left = surplus.entry(queue).or_insert_with(|| self.surplus[&queue].clone());
                    let allowed = if breaks {
                        done > 0 || !left.is_zero()
                    } else {
                        is_borrowed(&target.charge, left)
                    };
                    allowed.then_some(())?;
                    *left -= &target.charge;
                }
            }
            victims.extend(going);
        }
        spent.iter().all(|(&budget, &count)| count <= self.budgets[budget]).then_some(victims)
    }

    pub(super) fn count(&mut self, pod: PodId, change: i32) {
        let Some(target) = self.targets.get(&pod) else { return };
        let (crew, change) = (&mut self.crews[target.crew], i64::from(change));
        crew.spare -= change;
        crew.spare_by_role
            .iter_mut()
            .filter(|(role, _)| *role == target.role)
            .for_each(|(_, spare)| *spare -= change);
        target.budgets.iter().for_each(|&budget| self.budgets[budget] -= change);
        if let Some(surplus) = crew.lender.and_then(|queue| self.surplus.get_mut(&queue)) {
            if change > 0 { *surplus -= &target.charge } else { *surplus += &target.charge }
        }
    }
}

/// The queues that the gang may reclaim from: none if it would then exceed its own queue's share.
fn surpluses(rights: &Rights, capacity: &Amounts) -> HashMap<QueueId, Amounts> {
    let (queues, own) = (rights.queues, rights.gang.queue);
    let deserved = queues.deserved(capacity);
    let contested = || {
        rights
            .need
            .iter()
            .filter(|&(resource, _)| resource != Resource::PODS && capacity.get(resource) > 0)
    };
    let over = |queue: QueueId, resource| {
        queues.all[queue].used.get(resource) - deserved[&queue].get(resource)
    };
    if contested().any(|(resource, need)| over(own, resource).saturating_add(need) > 0) {
        return HashMap::default();
    }
    let lenders = queues.existing().filter(|(id, queue)| *id != own && queue.spec.reclaimable);
    let surplus =
        |id| contested().map(|(resource, _)| (resource, over(id, resource))).collect::<Amounts>();
    lenders.map(|(id, _)| (id, surplus(id))).filter(|(_, surplus)| !surplus.is_zero()).collect()
}

fn is_borrowed(charge: &Amounts, surplus: &Amounts) -> bool {
    surplus.iter().any(|(resource, _)| charge.get(resource) > 0)
}

fn budgets_of(pod: &Pod, budgets: &[&BudgetSpec]) -> Vec<usize> {
    let covers = |budget: &BudgetSpec| {
        budget.key.namespace == pod.spec.namespace
            && budget.selector.as_ref().is_some_and(|selector| selects(selector, &pod.spec.labels))
    };
    (0..budgets.len()).filter(|&at| covers(budgets[at])).collect()
}
