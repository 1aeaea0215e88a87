//! Admission: quota is set aside for a group before its pods exist, but not for ever.

use super::{Engine, blocked::Blocked};
use crate::{
    Cause, Time,
    amounts::Amounts,
    fleet::Standing,
    gang::{Admission, GangId, Wait},
    queues::{Queues, Quota},
};

impl Engine {
    /// Admits a gang that has nothing placed. One whose admission has lapsed passes without quota
    /// being held for it, provided that it has its members.
    pub(super) fn admit(
        &mut self,
        id: GangId,
        has_members: bool,
        now: Time,
    ) -> Result<(), Blocked> {
        let (gang, timeout) = (&self.gangs[id], self.settings.admission_timeout);
        if self.expiry(id).is_some_and(|expiry| expiry <= now) {
            self.set_admission(id, Admission::Lapsed { until: now + timeout });
            return self.admit(id, has_members, now);
        }
        match gang.admission {
            Admission::Admitted { .. } => return Ok(()),
            Admission::Lapsed { .. } if has_members => return Ok(()),
            Admission::Lapsed { until } if now < until => {
                let summary = format!(
                    "the group held quota for {} s without getting its pods",
                    timeout.as_secs()
                );
                return Err(Wait::because(
                    Cause::Quota,
                    summary,
                    "create its pods, or wait as long again",
                )
                .into());
            }
            Admission::Lapsed { .. } | Admission::Waiting => {}
        }
        let closed = self
            .queues
            .chain(gang.queue)
            .map(|queue| &self.queues.all[queue].spec)
            .find(|queue| queue.closed);
        if let Some(closed) = closed.map(|queue| &queue.name) {
            return Err(Wait::because(
                Cause::Queue,
                format!("queue {closed} is closed"),
                "open it, or use another queue",
            )
            .into());
        }
        self.check_turn(id)?;
        let need = self.min_resources(id);
        let quota = self.quota(&self.queues, id);
        if let Err(shortfall) = quota.allows(&need, &[])
            && quota.allows(&need, &self.evictable_quota(id, &need)).is_err()
        {
            return Err(self.blocked_by_quota(id, need, shortfall, now));
        }
        self.drop_claim(id);
        self.set_admission(id, Admission::Admitted { until: now + timeout });
        self.queues.all[self.gangs[id].queue].held += &need;
        self.gangs[id].hold = need;
        Ok(())
    }

    /// When the gang's admission lapses. It never does while it keeps nothing from anyone.
    pub(super) fn expiry(&self, id: GangId) -> Option<Time> {
        let gang = &self.gangs[id];
        let Admission::Admitted { until } = gang.admission else { return None };
        (self.queues.is_limited() && !gang.hold.is_zero()).then_some(until)
    }

    /// Changes a gang's admission, and returns any quota that was held for it.
    pub(super) fn set_admission(&mut self, id: GangId, admission: Admission) {
        let gang = &mut self.gangs[id];
        let hold = std::mem::take(&mut gang.hold);
        gang.admission = admission;
        self.queues.all[gang.queue].held -= &hold;
        self.news.quota |= self.queues.is_limited() && !hold.is_zero();
    }

    pub(super) fn set_wanted(&mut self, id: GangId, wanted: Amounts) {
        let gang = &mut self.gangs[id];
        let queue = &mut self.queues.all[gang.queue];
        queue.wanted -= &gang.wanted;
        queue.wanted += &wanted;
        gang.wanted = wanted;
    }

    /// What a gang asks of its queue beyond what it has.
    pub(super) fn demand(&mut self, id: GangId) -> Amounts {
        let pods = || self.gangs[id].members.iter().map(|&pod| &self.fleet.pods[pod]);
        let mut demand: Amounts =
            pods().filter(|pod| pod.standing() == Standing::Waiting).map(|pod| &pod.ask.cost).sum();
        if pods().all(|pod| pod.seat.is_none()) {
            demand.raise_to(&self.min_resources(id));
        }
        demand
    }

    /// The quota as this gang sees it. `queues` is passed so that the rest of `self` stays free.
    pub(super) fn quota<'a>(&self, queues: &'a Queues, id: GangId) -> Quota<'a> {
        let (gang, claimant) = (&self.gangs[id], self.claimant(id));
        let senior = self.claims.iter().map(|(&other, claim)| (self.claimant(other), claim));
        let senior = senior.filter(|(other, _)| claimant.yields_to(*other));
        let mut corrections: Vec<_> =
            senior.map(|(other, claim)| (other.queue, claim.clone())).collect();
        corrections.extend((!gang.hold.is_zero()).then(|| (gang.queue, gang.hold.negated())));
        Quota { queues, queue: gang.queue, capacity: self.fleet.capacity.clone(), corrections }
    }

    fn min_resources(&mut self, id: GangId) -> Amounts {
        self.gangs[id]
            .spec
            .as_ref()
            .map(|spec| self.fleet.resources.amounts(&spec.min_resources))
            .unwrap_or_default()
    }
}
