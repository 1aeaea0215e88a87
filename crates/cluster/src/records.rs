//! Writing the record of a job's restarts, which the job controller and recovery share.

use sirdar_api::{
    core::Owner,
    recovery::{JobRecord, Record},
};

use crate::{Result, Store};

impl Store<JobRecord> {
    /// Stores `record`, which was made from `stored`. Fails with a conflict if somebody else has written since.
    pub async fn save(
        &self,
        namespace: &str,
        job: &Owner,
        stored: Option<&JobRecord>,
        record: &Record,
    ) -> Result<()> {
        let manifest = JobRecord::manifest(namespace, job, stored, record);
        match stored {
            Some(stored) => self.replace(&stored.metadata.key(), &manifest).await.map(drop),
            None => self.create(namespace, &manifest).await.map(drop),
        }
    }
}
