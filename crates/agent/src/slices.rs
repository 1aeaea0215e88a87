//! Slices of chips: cut for a pod, and cleared away when it has ended.
//!
//! A hard slice is recorded in the cluster before the driver is asked for it, and only recorded slices are ever
//! destroyed. So a crash leaks none, and an operator's own are never touched.

mod owned;
pub mod soft;

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use serde_json::{Map, json};
use sirdar_api::{
    chip_state::{self, OwnedSlice, OwnedSlices},
    core::{Key, Pod},
};
use sirdar_driver::{Error, Slice};
use sirdar_npu::PhysicalId;

use crate::{
    Mode,
    agent::{Agent, ask},
    offer, publish, time,
    view::Cut,
    warden::{Notice, Reason},
};

const RETRY: Duration = Duration::from_secs(1);
/// How long a write is tried again. A pod whose slice cannot be recorded fails for good.
const SAVE_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Cutter {
    /// Absent until the stored list has been read. No slice is cut or destroyed before that.
    owned: Option<OwnedSlices>,
    /// Each chip's slices as the driver last listed them.
    present: BTreeMap<PhysicalId, Vec<Slice>>,
    /// Since when each owner's pod has been missing or finished, by UID.
    ended: BTreeMap<String, Instant>,
    complained: bool,
}

/// Finds slices that others cut or destroy, and clears ours away once their pods have ended.
pub async fn tend(agent: &Agent) -> anyhow::Result<()> {
    let (timings, mut pods_changed) = (agent.config.timings, agent.pods_changed.subscribe());
    let mut next_survey = Instant::now() + timings.rediscover;
    loop {
        let mut cutter = agent.cutter.lock().await;
        if Instant::now() >= next_survey {
            survey(agent, &mut cutter).await;
            next_survey = Instant::now() + timings.rediscover;
        }
        let hard_done = cutter.sweep(agent, timings.slice_grace, |_| true).await;
        let soft_done =
            !matches!(agent.config.mode, Mode::Share | Mode::Soft) || soft::sweep(agent).await;
        let saved = cutter.save(agent).await.is_ok() || cutter.owned.is_none();
        drop(cutter);
        tokio::select! {
            changed = pods_changed.changed() => changed?,
            () = tokio::time::sleep(RETRY), if !(hard_done && soft_done && saved) => {}
            () = tokio::time::sleep_until(next_survey.into()) => {}
        }
    }
}

/// Asks the driver for every chip's slices. A chip that does not answer keeps those last seen.
pub async fn survey(agent: &Agent, cutter: &mut Cutter) {
    let ids: Vec<_> = agent.view().hardware().ids().collect();
    cutter.look(agent, &ids).await;
}

/// Whether a pod is certainly over. The watch may lag, so a pod that it does not show is asked for.
async fn has_ended(agent: &Agent, key: &Key, uid: &str) -> bool {
    if agent.ledger.lock().grants.get(uid).is_some_and(|grant| grant.refused) {
        return true;
    }
    // The containers of a pod that was deleted by force run on for a moment.
    let lingers =
        agent.view().tenants.iter().any(|tenant| tenant.uid.is_none() && tenant.pod == *key);
    let is_over = |pod: &Pod| pod.metadata.uid != uid || pod.is_finished();
    match agent.watched.pods.get(key).filter(|pod| pod.metadata.uid == uid) {
        Some(pod) => pod.is_finished(),
        None => {
            !lingers
                && agent
                    .cluster
                    .get::<Pod>(key)
                    .await
                    .is_ok_and(|pod| pod.as_ref().is_none_or(is_over))
        }
    }
}

impl Cutter {
    /// The pod's slice with this ordinal, cut now unless it has been.
    pub async fn cut(
        &mut self,
        agent: &Agent,
        pod: &Pod,
        ordinal: usize,
        chip: PhysicalId,
        template: &str,
    ) -> Result<Slice, String> {
        let address = agent
            .view()
            .hardware()
            .address(chip)
            .ok_or(format!("the driver no longer lists chip {chip}"))?;
        self.make_room(agent, &[chip]).await?;
        let present = self.present.entry(chip).or_default();
        let owned =
            self.owned.as_mut().ok_or(format!("the node's {} cannot be read", OwnedSlices::KEY))?;
        let pod_uid = pod.metadata.uid.clone();
        let earlier = owned
            .slices
            .iter()
            .find(|it| it.pod_uid == pod_uid && it.ordinal == ordinal && it.chip == chip);
        if let Some(slice) =
            earlier.and_then(|it| present.iter().find(|slice| Some(slice.id) == it.id))
        {
            return Ok(slice.clone());
        }

        let (before, template) =
            (present.iter().map(|slice| slice.id).collect(), template.to_owned());
        let (pod, since) = (pod.metadata.key(), time::now());
        owned.slices.push(OwnedSlice {
            chip,
            template: template.clone(),
            id: None,
            before,
            pod,
            pod_uid,
            ordinal,
            since,
        });
        if let Err(cause) = self.save(agent).await {
            self.owned.as_mut().map(|owned| owned.slices.pop());
            return Err(format!("the slice cannot be recorded first: {cause}"));
        }
        let wanted = template.clone();
        let made = ask(&agent.driver, move |driver| driver.create_slice(address, &wanted)).await;
        match (&made, self.owned.as_mut().and_then(|owned| owned.slices.last_mut())) {
            (Ok(slice), Some(entry)) => {
                (entry.id, entry.before) = (Some(slice.id), Vec::new());
                self.present.entry(chip).or_default().push(slice.clone());
                self.show(agent);
            }
            // A call that failed, or timed out, may have made it all the same.
            _ => _ = self.look(agent, &[chip]).await,
        }
        // The entry that is stored is enough to find the slice again, so its id follows off the path of admission.
        agent.pods_changed.send_replace(());
        made.map_err(|cause| format!("the driver cannot cut {template} from chip {chip}: {cause}"))
    }

    /// Destroys, with no time of grace, the slices on these chips whose pods have ended.
    pub async fn make_room(&mut self, agent: &Agent, chips: &[PhysicalId]) -> Result<(), String> {
        if let Some(cause) = self.look(agent, chips).await {
            return Err(format!("the driver does not list the chip's slices: {cause}"));
        }
        self.sweep(agent, Duration::ZERO, |owned| chips.contains(&owned.chip)).await;
        Ok(())
    }

    /// Destroys the slices of a pod whose admission has failed.
    pub async fn roll_back(&mut self, agent: &Agent, pod_uid: &str) {
        self.sweep(agent, Duration::ZERO, |owned| owned.pod_uid == pod_uid).await;
        agent.pods_changed.send_replace(());
    }

    /// Returns the first failure, if a chip does not answer.
    async fn look(&mut self, agent: &Agent, chips: &[PhysicalId]) -> Option<Error> {
        let view = agent.view();
        offer::model(view.hardware())?;
        self.load(agent);
        let up = chips.iter().filter(|id| !view.status.down.contains(id));
        let addresses: Vec<_> = up.filter_map(|id| view.hardware().address(*id)).collect();
        let lists = ask(&agent.driver, |driver| {
            Vec::from_iter(addresses.into_iter().map(|it| (it.physical, driver.slices(it))))
        });
        let mut failure = None;
        for (chip, list) in lists.await {
            match list {
                Ok(present) => {
                    if let Some(owned) = &mut self.owned {
                        owned::reconcile(owned, chip, &present);
                        if agent.config.mode == Mode::Dynamic {
                            owned::adopt(
                                owned,
                                chip,
                                &present,
                                &agent.watched.pods.list(),
                                view.hardware(),
                            );
                        }
                    }
                    self.present.insert(chip, present);
                }
                Err(Error::Unsupported(_)) => {}
                Err(cause) => failure = failure.or(Some(cause)),
            }
        }
        self.show(agent);
        failure
    }

    fn load(&mut self, agent: &Agent) {
        if self.owned.is_some() {
            return;
        }
        match OwnedSlices::read(&agent.watched.state.get().unwrap_or_default()) {
            Ok(owned) => self.owned = Some(owned),
            Err(cause) if !std::mem::replace(&mut self.complained, true) => {
                let key = &agent.watched.state.key;
                let text = format!(
                    "ConfigMap {key}: {cause}. No slice is cut or destroyed until it is repaired or deleted"
                );
                agent.notify(Notice { reason: Reason::Unreadable, text });
            }
            Err(_) => {}
        }
    }

    /// Returns whether nothing is left to do until a pod changes.
    async fn sweep(
        &mut self,
        agent: &Agent,
        grace: Duration,
        chosen: impl Fn(&OwnedSlice) -> bool,
    ) -> bool {
        let all = self.owned.as_ref().map(|owned| owned.slices.clone()).unwrap_or_default();
        self.ended.retain(|uid, _| all.iter().any(|owned| owned.pod_uid == *uid));
        let mut done = true;
        for owned in all.into_iter().filter(chosen) {
            let refused =
                agent.ledger.lock().grants.get(&owned.pod_uid).is_some_and(|grant| grant.refused);
            if !refused && agent.live_pod(&owned.pod, &owned.pod_uid).is_some() {
                continue;
            }
            let waited =
                self.ended.entry(owned.pod_uid.clone()).or_insert_with(Instant::now).elapsed();
            done &= waited >= grace
                && has_ended(agent, &owned.pod, &owned.pod_uid).await
                && self.destroy(agent, &owned).await;
        }
        done
    }

    async fn destroy(&mut self, agent: &Agent, owned: &OwnedSlice) -> bool {
        let chip = owned.chip;
        if let (Some(id), Some(address)) = (owned.id, agent.view().hardware().address(chip)) {
            match ask(&agent.driver, move |driver| driver.destroy_slice(address, id)).await {
                Ok(()) => tracing::info!(
                    "destroyed slice {id} of chip {chip}, as pod {} has ended",
                    owned.pod
                ),
                Err(cause) => {
                    tracing::warn!("cannot destroy slice {id} of chip {chip} yet: {cause}")
                }
            }
        }
        // The entry goes only when the driver no longer lists the slice.
        self.look(agent, &[chip]).await;
        self.owned.as_ref().is_some_and(|all| {
            !all.slices.iter().any(|it| it.pod_uid == owned.pod_uid && it.chip == chip)
        })
    }

    async fn save(&self, agent: &Agent) -> Result<(), String> {
        let owned = self.owned.as_ref().ok_or("the stored list has not been read")?;
        let (began, mut pause) = (Instant::now(), Duration::from_millis(10));
        loop {
            let stored = agent.watched.state.get();
            if OwnedSlices::read(&stored.clone().unwrap_or_default())
                .map_err(|cause| cause.to_string())?
                == *owned
            {
                return Ok(());
            }
            let data = Map::from_iter([(OwnedSlices::KEY.to_owned(), owned.to_json().into())]);
            let metadata = json!({"labels": {chip_state::LABEL: "true"}});
            match publish::put(&agent.watched.state, stored.as_deref(), metadata, data).await {
                // Conflicts are with the chip record, which shares the ConfigMap.
                Err(error)
                    if (error.is_conflict() || error.is_transient())
                        && began.elapsed() < SAVE_PATIENCE =>
                {
                    tokio::time::sleep(pause).await;
                    pause = RETRY.min(pause * 2);
                }
                outcome => return outcome.map_err(|error| error.to_string()),
            }
        }
    }

    fn show(&self, agent: &Agent) {
        let owned = self.owned.iter().flat_map(|owned| &owned.slices);
        let cuts = self
            .present
            .iter()
            .flat_map(|(&chip, slices)| slices.iter().map(move |slice| (chip, slice)));
        let cuts = cuts.map(|(chip, slice)| {
            let owner = owned.clone().find(|it| it.chip == chip && it.id == Some(slice.id));
            Cut { chip, slice: slice.clone(), owner: owner.map(|it| it.pod_uid.clone()) }
        });
        agent.show(|view| &mut view.cuts, cuts.collect());
    }
}
