//! One turn of a job: plans, then writes.

use std::time::Duration;

use serde_json::json;
use sirdar_api::{
    ascend_job,
    core::{ConfigMap, Key, Kind, Meta, Owner, Pod, Timestamp},
    group::PodGroup,
    recovery::{POD_STATUS, Record, Settings, Verdict, reset_config},
    volcano_job,
};
use sirdar_cluster::{Outcome, Result, Severity, write_all};

use super::{Driver, Job, owner_of};
use crate::{
    diagnosis,
    plan::{Member, Plan, Scene, plan},
    reset::Notice,
};

/// A turn takes time for each pod, so a big job rests in proportion while its pods' events pile up.
const REST_PER_POD: Duration = Duration::from_micros(20);
/// The owners that get Events. For any other, the Event goes to a pod.
const KNOWN_OWNERS: [Kind; 4] =
    [ascend_job::KIND, volcano_job::KIND, Kind::REPLICA_SET, Kind::STATEFUL_SET];

impl Driver {
    pub(super) async fn turn(&self, job: &Job) -> Outcome {
        let (pods, stored, none, now) =
            (self.pods_of(job), self.record(job), Record::default(), Timestamp::now());
        let record = stored.as_ref().map_or(&none, |stored| &stored.record);
        if stored.is_none() {
            self.told.lock().remove(job);
        }
        let Some(first) = pods.first() else {
            let cleared = Notice::of(record, false, false).filter(|_| record.underway.is_some());
            return self.tell(job, cleared).await.map(|()| None);
        };
        let (settings, min_member) = self.settings(first);
        let members = pods.iter().map(|pod| Member {
            pod,
            leaving: self.pods.is_leaving(pod),
            trouble: pod.node().and_then(|node| diagnosis::trouble(pod, &self.health.get(node))),
        });
        let scene = Scene {
            members: members.collect(),
            settings,
            min_member,
            breaker_is_open: self.breaker_is_open(),
            now,
        };
        let plan = plan(&scene, record, &self.options);

        let owner = owner_of(&first.metadata);
        if plan.record != *record {
            self.records.save(&job.key.namespace, &owner, stored.as_deref(), &plan.record).await?;
        }
        let evicted_remain = plan
            .record
            .underway
            .as_ref()
            .is_some_and(|it| pods.iter().any(|pod| it.evicted.contains(pod)));
        // A pod on failed hardware must go even if its agents cannot be told.
        let told = self.tell(job, Notice::of(&plan.record, evicted_remain, settings.by_pod)).await;
        if !told.as_ref().is_err_and(|error| {
            error.downcast_ref().is_some_and(sirdar_cluster::Error::is_conflict)
        }) {
            self.write_pods(&plan).await?;
        }
        self.announce(&owner, first, record, &plan.record).await;
        told?;
        let rest = REST_PER_POD * pods.len() as u32;
        if rest >= Duration::from_millis(2) {
            tokio::time::sleep(rest).await;
        }
        Ok(plan.wake.map(|at| Timestamp::now().duration_until(at).try_into().unwrap_or_default()))
    }

    /// The settings and the minimum of a pod's job. A job whose PodGroup is gone is over, and asks for nothing.
    pub(super) fn settings(&self, pod: &Pod) -> (Settings, u32) {
        match self.groups.get(&PodGroup::key_of(&pod.metadata)) {
            Some(group) => {
                (diagnosis::settings(Some(&group.metadata), &pod.metadata), group.spec.min_member)
            }
            None if PodGroup::named_by(&pod.metadata).is_some() => (Settings::default(), 1),
            None => (diagnosis::settings(None, &pod.metadata), 1),
        }
    }

    async fn write_pods(&self, plan: &Plan<'_>) -> Result<()> {
        let marks = plan.mark.iter().map(async |(pod, fault)| {
            let patch = json!({"metadata": {"uid": pod.metadata.uid, "annotations": {POD_STATUS: fault.cause.pod_status()}}});
            self.pods.patch(&pod.metadata.key(), &patch).await?;
            self.cluster.event(Kind::POD, &pod.metadata, Severity::Warning, "PodUnhealthy", &fault.to_string()).await;
            Result::<()>::Ok(())
        });
        write_all(marks).await?;
        write_all(plan.delete.iter().map(|(pod, how)| self.pods.delete(pod, *how))).await
    }

    /// Writes a notice to the job's `reset-config`, if the user has made one.
    async fn tell(&self, job: &Job, notice: Option<Notice>) -> anyhow::Result<()> {
        let Some(notice) = notice.filter(|notice| self.told.lock().get(job) != Some(notice)) else {
            return Ok(());
        };
        let key = Key::new(&job.key.namespace, reset_config::name(&job.key.name));
        let map = self.cluster.get::<ConfigMap>(&key).await?;
        if let Some(patch) = map.and_then(|map| notice.patch(&job.uid, &map, Timestamp::now())) {
            self.cluster.patch(Kind::CONFIG_MAP, &key, &patch).await?;
        }
        self.told.lock().insert(job.clone(), notice);
        Ok(())
    }

    /// Records an Event for what is new in the job's record.
    async fn announce(&self, owner: &Owner, pod: &Pod, old: &Record, new: &Record) {
        let (reason, message) = match (&new.verdict, new.restarts.last()) {
            (Some(held @ Verdict::Held(_)), _) if new.verdict != old.verdict => {
                ("RecoveryHeld", held.to_string())
            }
            (_, Some(last))
                if old
                    .restarts
                    .last()
                    .is_none_or(|was| (was.began, was.scope) != (last.began, last.scope)) =>
            {
                (
                    if last.number.is_some() { "JobRestarting" } else { "HotSwitched" },
                    last.to_string(),
                )
            }
            _ => return,
        };
        let job = Meta {
            name: owner.name.clone(),
            uid: owner.uid.clone(),
            namespace: pod.metadata.namespace.clone(),
            ..Meta::default()
        };
        let (kind, about) = KNOWN_OWNERS
            .into_iter()
            .find(|kind| owner.is(*kind))
            .map_or((Kind::POD, &pod.metadata), |kind| (kind, &job));
        self.cluster.event(kind, about, Severity::Warning, reason, &message).await;
    }
}
