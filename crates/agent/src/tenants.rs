//! Which pods hold which chips.
//!
//! No one source knows. Annotations miss what the kubelet chose by itself; the kubelet's list misses init containers
//! and pods that it has yet to admit; and what was granted a moment ago is in neither.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use sirdar_api::{
    assignment::{self, Holding, Malformed, Part},
    core::{Container, Key, Pod},
    report::VENDOR,
};
use sirdar_npu::{Family, LogicalId, PhysicalId};

use crate::{
    Mode,
    agent::Agent,
    hardware::Hardware,
    kubelet::{self, Listed},
    offer::{self, Offers},
    view::View,
};

/// The kubelet limits the rate of its list, and admission needs it more than we do.
const BETWEEN_LISTS: Duration = Duration::from_millis(100);
const RETRY: Duration = Duration::from_secs(1);
const UNIDENTIFIED: &str = "(being admitted)";

#[derive(Clone, Debug, PartialEq)]
pub struct Tenant {
    pub pod: Key,
    /// Absent for a pod that only the kubelet knows.
    pub uid: Option<String>,
    /// The kubelet has given it units. Until then its chips are only promised.
    pub admitted: bool,
    /// Every container that asks has been served.
    pub complete: bool,
    pub holdings: Vec<Holding>,
    /// The kubelet's ids, each with the chip that it stands for.
    pub ids: BTreeMap<String, PhysicalId>,
    /// Each container that the kubelet lists with units, and their ids.
    pub containers: Vec<(String, Vec<String>)>,
}

/// What only this process has seen.
#[derive(Default)]
pub struct Ledger {
    /// By pod UID.
    pub grants: BTreeMap<String, Grant>,
    pub listing: Vec<Listed>,
}

/// The answers that the kubelet has had for one pod.
#[derive(Clone, Debug)]
pub struct Grant {
    pub pod: Key,
    pub ids: BTreeMap<String, PhysicalId>,
    /// How many of its containers have been served.
    pub served: usize,
    /// It was refused, so the kubelet is failing it and it holds nothing.
    pub refused: bool,
    /// When it was made, for as long as the watch has not shown the pod.
    pub unseen_since: Option<Instant>,
}

impl Grant {
    pub fn new(pod: Key) -> Self {
        Self {
            pod,
            ids: BTreeMap::new(),
            served: 0,
            refused: false,
            unseen_since: Some(Instant::now()),
        }
    }
}

impl Ledger {
    pub fn grant(&mut self, pod: &Pod) -> &mut Grant {
        self.grants
            .entry(pod.metadata.uid.clone())
            .or_insert_with(|| Grant::new(pod.metadata.key()))
    }

    /// Holds units for a pod of unknown name, for as long as it may take to appear in the kubelet's list.
    pub fn grant_unidentified(&mut self, ids: BTreeMap<String, PhysicalId>) {
        let stand_in = ids.keys().cloned().collect();
        self.grants.insert(stand_in, Grant { ids, ..Grant::new(Key::cluster_wide(UNIDENTIFIED)) });
    }
}

impl Tenant {
    pub fn is_unidentified(&self) -> bool {
        self.pod.name == UNIDENTIFIED
    }

    pub fn holds(&self, chip: PhysicalId) -> bool {
        self.holdings.iter().any(|it| it.chip == chip)
    }
}

impl View {
    /// The units of each resource, each with the chip that it stands for now.
    pub fn offers(&self, mode: Mode) -> Offers {
        let claims = self
            .tenants
            .iter()
            .flat_map(|it| &it.ids)
            .map(|(id, chip)| (id.as_str(), *chip))
            .collect();
        let mut offers = offer::offers(mode, self.hardware(), &self.cuts);
        offers.values_mut().for_each(|units| offer::redirect(units, &claims));
        offers
    }
}

/// Keeps the view's tenants current.
pub async fn follow(agent: &Agent) -> anyhow::Result<()> {
    let mut pods_changed = agent.pods_changed.subscribe();
    loop {
        let listed = refresh(agent).await.is_ok();
        tokio::time::sleep(BETWEEN_LISTS).await;
        // The kubelet's list cannot be watched, so it is polled while it says something that no pod's change will end.
        let unsettled = !listed || agent.view().tenants.iter().any(|tenant| tenant.uid.is_none());
        let unsettled = unsettled
            || agent.ledger.lock().grants.values().any(|grant| grant.unseen_since.is_some());
        tokio::select! {
            changed = pods_changed.changed() => changed?,
            () = tokio::time::sleep(RETRY), if unsettled => {}
        }
    }
}

/// Asks the kubelet afresh, and brings the view up to date even if it does not answer.
pub async fn refresh(agent: &Agent) -> anyhow::Result<Vec<Listed>> {
    let listing = kubelet::list(&agent.config.kubelet_dir).await;
    amend(agent, |ledger| {
        if let Ok(listing) = &listing {
            ledger.listing =
                listing.iter().filter(|it| !it.containers.is_empty()).cloned().collect();
        }
    });
    listing
}

/// Changes the ledger. The view shows the result before this returns.
pub fn amend(agent: &Agent, change: impl FnOnce(&mut Ledger)) {
    let mut ledger = agent.ledger.lock();
    change(&mut ledger);
    let pods = agent.watched.pods.list();
    ledger.grants.retain(|uid, grant| match pods.iter().find(|pod| pod.metadata.uid == *uid) {
        Some(pod) => {
            grant.unseen_since = None;
            !pod.is_finished()
        }
        None => grant
            .unseen_since
            .is_some_and(|since| since.elapsed() < agent.config.timings.slice_grace),
    });
    let view = agent.view();
    let offers = offer::offers(agent.config.mode, view.hardware(), &view.cuts);
    agent.show(|view| &mut view.tenants, count(&pods, &ledger, view.hardware(), &offers));
}

fn count(pods: &[Arc<Pod>], ledger: &Ledger, hardware: &Hardware, offers: &Offers) -> Vec<Tenant> {
    let homes: BTreeMap<_, _> =
        offers.values().flatten().map(|unit| (unit.id.as_str(), unit.chip)).collect();
    let at_home = |ids: &mut dyn Iterator<Item = &String>| -> BTreeMap<_, _> {
        ids.filter_map(|id| Some((id.clone(), *homes.get(id.as_str())?))).collect()
    };
    let listed = |key: &Key| ledger.listing.iter().find(|it| it.pod == *key);
    let mut tenants = Vec::new();
    for pod in pods.iter().filter(|pod| !pod.is_finished()) {
        let (key, grant) = (pod.metadata.key(), ledger.grants.get(&pod.metadata.uid));
        if grant.is_some_and(|grant| grant.refused) {
            continue;
        }
        let holdings = assigned(pod, hardware).unwrap_or_default();
        // The list goes by name. Until this pod has started, its entry may be that of an earlier one.
        let entry = listed(&key).filter(|_| grant.is_some() || pod.status.start_time.is_some());
        let mut ids = grant.map(|grant| grant.ids.clone()).unwrap_or_default();
        let unknown = at_home(
            &mut entry.into_iter().flat_map(Listed::ids).filter(|id| !ids.contains_key(*id)),
        );
        let room = unknown.len().saturating_add(ids.len()).div_ceil(holdings.len().max(1));
        pair(&mut ids, unknown, &holdings, room);
        let asking = || pod.spec.containers.iter().filter(|it| asks(it));
        let is_listed = |wanted: &Container| {
            entry.is_some_and(|it| it.containers.iter().any(|it| it.0 == wanted.name))
        };
        let complete = match grant {
            Some(grant)
                if grant.served >= pod.spec.all_containers().filter(|it| asks(it)).count() =>
            {
                true
            }
            _ => asking().next().is_some() && asking().all(is_listed),
        };
        let containers = entry.map(|it| it.containers.clone()).unwrap_or_default();
        tenants.push(tenant(
            key,
            Some(pod.metadata.uid.clone()),
            holdings,
            ids,
            containers,
            complete,
        ));
    }
    for (uid, grant) in
        ledger.grants.iter().filter(|(_, grant)| grant.unseen_since.is_some() && !grant.refused)
    {
        tenants.push(tenant(
            grant.pod.clone(),
            Some(uid.clone()),
            Vec::new(),
            grant.ids.clone(),
            Vec::new(),
            false,
        ));
    }
    for entry in &ledger.listing {
        // Older kubelets go on listing pods that have finished.
        let finished = pods.iter().any(|pod| pod.is_finished() && pod.metadata.key() == entry.pod);
        let ids = at_home(
            &mut entry.ids().filter(|id| !tenants.iter().any(|it| it.ids.contains_key(*id))),
        );
        if !finished {
            tenants.push(tenant(
                entry.pod.clone(),
                None,
                Vec::new(),
                ids,
                entry.containers.clone(),
                false,
            ));
        }
    }
    tenants.retain(|tenant| !tenant.holdings.is_empty());
    tenants
}

fn tenant(
    pod: Key,
    uid: Option<String>,
    mut holdings: Vec<Holding>,
    ids: BTreeMap<String, PhysicalId>,
    containers: Vec<(String, Vec<String>)>,
    complete: bool,
) -> Tenant {
    for &chip in ids.values() {
        if holdings.iter().all(|it| it.chip != chip) {
            holdings.push(Holding { chip, part: Part::Whole });
        }
    }
    Tenant { pod, uid, admitted: !ids.is_empty(), complete, holdings, ids, containers }
}

/// Adds kubelet ids to `paired`, each with one of a pod's chips, at most `room` ids for each holding.
///
/// `fresh` gives the chip that each id stands for so far, which it keeps if that is one of the pod's or if none is left.
pub fn pair(
    paired: &mut BTreeMap<String, PhysicalId>,
    fresh: BTreeMap<String, PhysicalId>,
    holdings: &[Holding],
    room: usize,
) {
    let has_room = |paired: &BTreeMap<_, _>, chip| {
        paired.values().filter(|it| **it == chip).count()
            < room * holdings.iter().filter(|it| it.chip == chip).count()
    };
    let mut displaced = Vec::new();
    for (id, chip) in fresh {
        if has_room(paired, chip) {
            paired.insert(id, chip);
        } else {
            displaced.push((id, chip));
        }
    }
    for (id, own) in displaced {
        let chip = holdings.iter().map(|it| it.chip).find(|chip| has_room(paired, *chip));
        paired.insert(id, chip.unwrap_or(own));
    }
}

/// What a pod's annotations give it, by physical id.
pub fn assigned(pod: &Pod, hardware: &Hardware) -> Result<Vec<Holding>, Malformed> {
    let (mut holdings, annotations) = (assignment::holdings(pod)?, &pod.metadata.annotations);
    let key = hardware.kind().resource();
    if let Some(list) = annotations.get(key)
        && hardware.family() == Family::Ascend950
        && !annotations.contains_key(assignment::REAL_CHIPS)
    {
        for holding in &mut holdings {
            let unknown = || Malformed::new(key, list, "a list of this node's logical ids");
            holding.chip = hardware.by_logical(LogicalId(holding.chip.0)).ok_or_else(unknown)?;
        }
    }
    Ok(holdings)
}

/// Whether a container asks for any NPU resource.
pub fn asks(container: &Container) -> bool {
    container.resources.limits.iter().any(|(name, amount)| amount > 0 && name.starts_with(VENDOR))
}
