//! Answers the kubelet's two questions about a container: which units to take, and what they are.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;
use sirdar_api::{
    assignment::{Holding, Part},
    core::{Kind, Pod},
    kubelet::device_plugin::{ContainerAllocateResponse, ContainerPreferredAllocationRequest},
    vnpu::{self, Quota, fuyao},
};
use sirdar_cluster::Severity;
use sirdar_npu::{Layout, PhysicalId};
use tokio::time::{Instant, sleep, timeout};

use super::{
    handover::{self, Device},
    identify::{Applicant, Identity, PATIENCE, PAUSE, identify},
    portion::{self, Choice, Portion},
};
use crate::{
    Mode,
    agent::Agent,
    offer::Unit,
    slices::soft,
    tenants::{self, Grant},
};

/// The reasons of a refused pod's Event, as MindCluster has them.
const NO_CHIP: &str = "NoNPUResource";
const NO_SLICE: &str = "NPUSegmentFailed";

/// Failures are left for [`allocate`] to explain.
pub(super) async fn prefer(
    agent: &Agent,
    resource: &str,
    request: &ContainerPreferredAllocationRequest,
) -> Vec<String> {
    let (mode, size) =
        (agent.config.mode, usize::try_from(request.allocation_size).unwrap_or_default());
    let applicant = applicant(agent, resource, size).await.ok().flatten();
    let view = agent.view();
    let (hardware, uid) =
        (view.hardware(), applicant.as_ref().map(|it| it.pod.metadata.uid.clone()));
    let portion =
        applicant.and_then(|it| portion::of(mode, hardware, &it.pod, it.ordinal, size).ok()?);

    let offered: BTreeSet<_> =
        request.available_device_i_ds.iter().chain(&request.must_include_device_i_ds).collect();
    let units = view.offers(mode).remove(resource).unwrap_or_default();
    let units = units
        .iter()
        .filter(|unit| offered.contains(&unit.id))
        .map(|unit| (unit.id.as_str(), unit.chip));
    let others = view.tenants.iter().filter(|tenant| uid.is_none() || tenant.uid != uid);
    let card = if hardware.chips().iter().any(|chip| chip.is_duo()) {
        Some("duo")
    } else {
        hardware.inventory.card_type()
    };
    let choice = Choice {
        units: units.collect(),
        required: &request.must_include_device_i_ds,
        size,
        layout: Layout::of_node(hardware.family(), hardware.chips().len(), card),
        promised: others.flat_map(|tenant| &tenant.holdings).map(|it| it.chip).collect(),
    };
    choice.prefer(portion.as_ref())
}

pub(super) async fn allocate(
    agent: &Agent,
    resource: &str,
    ids: &[String],
) -> Result<ContainerAllocateResponse, String> {
    let applicant = applicant(agent, resource, ids.len()).await;
    let outcome = match &applicant {
        Ok(Some(applicant)) => serve(agent, resource, ids, applicant).await,
        Ok(None) => serve_unidentified(agent, resource, ids),
        Err(cause) => Err(cause.clone()),
    };
    if let Err(cause) = &outcome {
        let pod = applicant.ok().flatten().map(|applicant| applicant.pod);
        tracing::warn!(
            node = agent.config.node,
            pod = pod.as_ref().map(|it| it.metadata.key().to_string()),
            "refused: {cause}"
        );
        if let Some(pod) = pod {
            refuse(agent, &pod, cause).await;
        }
    }
    outcome
}

/// `None` where it makes no difference which pod it is, as the kubelet's choice stands.
async fn applicant(
    agent: &Agent,
    resource: &str,
    size: usize,
) -> Result<Option<Applicant>, String> {
    let mode = agent.config.mode;
    if mode == Mode::MixedCards || vnpu::parse_static_resource(resource).is_some() {
        return Ok(None);
    }
    match identify(agent, resource, size).await? {
        Identity::Known(applicant) => Ok(Some(applicant)),
        Identity::Unknown if mode.serves_any_pod() => Ok(None),
        Identity::Unknown => Err(format!(
            "the API server has no pod on this node that waits for {size} of {resource}"
        )),
        Identity::Ambiguous(pods) => {
            if mode.serves_any_pod()
                && pods.iter().all(|pod| !pod.metadata.annotations.contains_key(resource))
            {
                return Ok(None);
            }
            let names: Vec<_> = pods.iter().map(|pod| pod.metadata.key().to_string()).collect();
            Err(format!(
                "cannot tell which of the pods {} is being admitted, and will not guess",
                names.join(", ")
            ))
        }
    }
}

fn units(agent: &Agent, resource: &str, ids: &[String]) -> Result<Vec<Unit>, String> {
    let offered = agent.view().offers(agent.config.mode).remove(resource).unwrap_or_default();
    let unit = |id: &String| {
        offered
            .iter()
            .find(|unit| unit.id == *id)
            .cloned()
            .ok_or(format!("the node has no device {id}"))
    };
    ids.iter().map(unit).collect()
}

fn whole(chips: impl IntoIterator<Item = PhysicalId>) -> Vec<Holding> {
    BTreeSet::from_iter(chips).into_iter().map(|chip| Holding { chip, part: Part::Whole }).collect()
}

fn serve_unidentified(
    agent: &Agent,
    resource: &str,
    ids: &[String],
) -> Result<ContainerAllocateResponse, String> {
    let units = units(agent, resource, ids)?;
    let slices = units.iter().filter(|unit| unit.slice.is_some()).count();
    if slices > 1 {
        return Err(format!("a container can have only one slice: ask for 1 of {resource}"));
    }
    let ids = units.iter().map(|unit| (unit.id.clone(), unit.chip)).collect();
    tenants::amend(agent, |ledger| ledger.grant_unidentified(ids));
    let (view, holdings) = (agent.view(), whole(units.iter().map(|unit| unit.chip)));
    if let Some(why) = portion::unavailable(&view, &holdings, slices == 1) {
        return Err(why);
    }
    let devices: BTreeSet<_> = units
        .iter()
        .map(|unit| unit.slice.map_or(Device::Chip(unit.chip), Device::Slice))
        .collect();
    handover::respond(agent, &Vec::from_iter(devices), Vec::new())
}

async fn serve(
    agent: &Agent,
    resource: &str,
    ids: &[String],
    applicant: &Applicant,
) -> Result<ContainerAllocateResponse, String> {
    let Applicant { pod, ordinal } = applicant;
    let (uid, hardware) = (&pod.metadata.uid, agent.view().status.hardware.clone());
    let portion = portion::of(agent.config.mode, &hardware, pod, *ordinal, ids.len())?;
    let deadline = Instant::now() + PATIENCE;
    let (paired, holdings) = loop {
        let known =
            agent.ledger.lock().grants.get(uid).map(|grant| grant.ids.clone()).unwrap_or_default();
        let (paired, holdings) = claim(known, &units(agent, resource, ids)?, portion.as_ref());
        let is_exclusive = !matches!(agent.config.mode, Mode::Copies(_));
        match portion::contested(&agent.view(), &holdings, uid).filter(|_| is_exclusive) {
            None => break (paired, holdings),
            Some(why) if Instant::now() >= deadline => return Err(why),
            // The last holder may be gone already, in all but the kubelet's list.
            Some(_) => sleep(PAUSE).await,
        }
        let _ = tenants::refresh(agent).await;
    };
    // The claim is shown before the chips are checked, so a reset that this check misses will see the claim.
    tenants::amend(agent, |ledger| ledger.grant(pod).ids.extend(paired));
    if let Some(why) = portion::unavailable(&agent.view(), &holdings, false) {
        return Err(why);
    }

    let (mut devices, mut mounts) = (Vec::new(), Vec::new());
    let is_sliced = |chip| agent.view().cuts.iter().any(|cut| cut.chip == chip);
    let is_private = portion.as_ref().is_some_and(|portion| portion.is_private);
    for Holding { chip, part } in holdings {
        if let Part::Hard(template) = &part {
            let ordinal = if is_private { *ordinal } else { 0 };
            devices.push(Device::Slice(
                agent.cutter.lock().await.cut(agent, pod, ordinal, chip, template).await?.id,
            ));
            continue;
        }
        if is_sliced(chip) {
            agent.cutter.lock().await.make_room(agent, &[chip]).await?;
        }
        if is_sliced(chip) {
            return Err(format!("chip {chip} still has slices"));
        }
        // All of a chip needs no quota.
        let is_all = |quota: &Quota| {
            quota.percent == 100 && Some(quota.memory_mib) >= hardware.inventory.memory_mib
        };
        if let (Part::Soft(quota), Some(found)) = (&part, hardware.chip(chip))
            && !is_all(quota)
            && mounts.is_empty()
        {
            let (_sweeping, slot) =
                (agent.cutter.lock().await, portion.as_ref().and_then(|portion| portion.slot));
            mounts = soft::prepare(agent, pod, found, *quota, slot)
                .map_err(|cause| cause.to_string())?;
        }
        devices.push(Device::Chip(chip));
    }
    let response = handover::respond(agent, &devices, mounts)?;
    tenants::amend(agent, |ledger| ledger.grant(pod).served += 1);
    tracing::debug!(node = agent.config.node, "pod {} gets {devices:?}", pod.metadata.key());
    Ok(response)
}

/// The chip that each of a container's units will stand for, and so what it gets. `known` has the units of the pod's
/// earlier containers, which the kubelet reuses after an init container.
fn claim(
    mut known: BTreeMap<String, PhysicalId>,
    units: &[Unit],
    portion: Option<&Portion>,
) -> (BTreeMap<String, PhysicalId>, Vec<Holding>) {
    let mut own: BTreeMap<_, _> = units.iter().map(|unit| (unit.id.clone(), unit.chip)).collect();
    let Some(portion) = portion else { return (own.clone(), whole(own.into_values())) };
    if portion.is_private {
        known.clear();
    }
    own.retain(|id, _| !known.contains_key(id));
    tenants::pair(&mut known, own, &portion.holdings, portion.units);
    // The kubelet can come with more ids than the pod is due, if it does not reuse an init container's. They too stand
    // for the pod's own chips.
    let due: Vec<_> = portion.holdings.iter().map(|it| it.chip).collect();
    known.retain(|id, chip| due.contains(chip) && units.iter().any(|unit| unit.id == *id));
    let rest = units
        .iter()
        .filter(|unit| !known.contains_key(&unit.id))
        .map(|unit| (unit.id.clone(), unit.chip))
        .collect();
    tenants::pair(&mut known, rest, &portion.holdings, portion.units);
    let holdings = portion
        .holdings
        .iter()
        .filter(|it| known.values().any(|chip| *chip == it.chip))
        .cloned()
        .collect();
    (known, holdings)
}

/// Takes back whatever the pod's earlier containers were given, since the kubelet now fails the whole pod.
async fn refuse(agent: &Agent, pod: &Pod, why: &str) {
    let (meta, mode) = (&pod.metadata, agent.config.mode);
    tenants::amend(agent, |ledger| {
        *ledger.grant(pod) = Grant { refused: true, ..Grant::new(meta.key()) }
    });
    let cuts_slices = matches!(mode, Mode::Dynamic | Mode::Hard);
    if cuts_slices {
        agent.cutter.lock().await.roll_back(agent, &meta.uid).await;
    }
    let tell = async {
        if meta.annotations.contains_key(fuyao::BIND_PHASE) {
            let patch = json!({"metadata": {"uid": meta.uid, "annotations": {fuyao::BIND_PHASE: fuyao::FAILED}}});
            let _ = agent.watched.pods.patch(&meta.key(), &patch).await;
        }
        agent
            .cluster
            .event(
                Kind::POD,
                meta,
                Severity::Warning,
                if cuts_slices { NO_SLICE } else { NO_CHIP },
                why,
            )
            .await;
    };
    // The kubelet puts the reason in the pod's status anyway.
    let _ = timeout(PATIENCE, tell).await;
}
