//! One turn of a job that is over: cleans up, and deletes the job when its time has come.

use sirdar_api::{
    core::{Kind, Meta, Phase, Pod, Timestamp},
    group::PodGroup,
};
use sirdar_cluster::{Deletion, Outcome, write_all};

use super::{Driver, time_until};
use crate::{
    job::{Aftermath, Cleaning, Manifest},
    plan::{Member, Presence},
};

impl Driver {
    pub(super) async fn finished_turn(
        &self,
        job: &dyn Manifest,
        aftermath: &Aftermath,
        members: &[Member],
    ) -> Outcome {
        let (meta, now) = (job.meta(), Timestamp::now());
        if self.table_owner(&meta.key()) == Some(job.kind()) {
            self.tables.keep(meta.key());
        }
        if let Some(stored) = self.record(meta).filter(|stored| stored.record.underway.is_some()) {
            let mut record = stored.record.clone();
            record.end(false, now);
            self.records
                .save(&meta.namespace, &meta.as_controller(job.kind()), Some(&stored), &record)
                .await?;
        }
        if let Some(group) = self.groups.get(&PodGroup::key_for_job(meta))
            && !self.groups.is_leaving(&group)
        {
            self.groups.delete(&group, Deletion::Graceful).await?;
        }
        let goes = |pod: &&Pod| match aftermath.cleaning {
            Cleaning::Pending => pod.status.phase == Phase::Pending,
            Cleaning::Unfinished => !pod.is_finished(),
            Cleaning::All => true,
        };
        let live = members.iter().filter(|member| member.presence == Presence::Live);
        let going: Vec<_> = live.map(|member| &*member.pod).filter(goes).collect();
        if let Some(name) = &aftermath.leader_service
            && going.iter().any(|pod| pod.metadata.name == *name)
        {
            let service =
                Meta { name: name.clone(), namespace: meta.namespace.clone(), ..Meta::default() };
            self.cluster.delete(Kind::SERVICE, &service, Deletion::Graceful).await?;
        }
        write_all(going.into_iter().map(|pod| self.pods.delete(pod, Deletion::Graceful))).await?;

        let remaining = members.iter().filter(|member| member.presence != Presence::Remembered);
        let remaining: Vec<_> = remaining.map(|member| &*member.pod).collect();
        self.write_status(job, job.wind_down(&remaining, now)).await?;
        match aftermath.expires {
            Some(at) if at <= now => Ok(self
                .cluster
                .delete(job.kind(), meta, Deletion::Graceful)
                .await
                .map(|()| None)?),
            later => Ok(later.map(time_until)),
        }
    }
}
