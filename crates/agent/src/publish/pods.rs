//! What the agent notes on a pod once the kubelet has admitted it. That takes one write, off the path of admission.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;
use sirdar_api::{
    assignment::{self, Device, Devices},
    core::Pod,
    report::ChipKind,
    vnpu::fuyao,
};
use sirdar_npu::Family;

use super::{Writer, node::describe};
use crate::{Mode, agent::Agent, offer, tenants::Tenant, view::View};

/// The address that MindCluster gives every slice.
const SLICE_IP: &str = "127.0.0.1";

pub async fn pods(agent: &Agent) -> anyhow::Result<()> {
    let mut writer = Writer::new(agent, "a pod's record of its chips");
    let mut turn = 0_usize;
    loop {
        let view = writer.view();
        let due = view.tenants.iter().filter(|tenant| tenant.complete).filter_map(|tenant| {
            let pod = agent.live_pod(&tenant.pod, tenant.uid.as_ref()?)?;
            let notes = notes(agent, &view, tenant, &pod);
            let patch = json!({"metadata": {"uid": tenant.uid, "annotations": notes}});
            (!notes.is_empty()).then_some((&tenant.pod, patch))
        });
        let due: Vec<_> = due.collect();
        if due.is_empty() {
            writer.rest(None).await;
            continue;
        }
        // They take turns, so that a pod whose patch is always refused holds up no other.
        turn = turn.wrapping_add(1);
        let (key, patch) = &due[turn % due.len()];
        writer.wrote(agent.watched.pods.patch(key, patch).await.map(drop)).await;
    }
}

/// The annotations that the pod still lacks.
fn notes(agent: &Agent, view: &View, tenant: &Tenant, pod: &Pod) -> BTreeMap<&'static str, String> {
    let (has, mode) = (&pod.metadata.annotations, agent.config.mode);
    let mut notes = BTreeMap::new();
    if has.get(assignment::PREDICATE_TIME).is_some_and(|time| time != assignment::CLAIMED) {
        notes.insert(assignment::PREDICATE_TIME, assignment::CLAIMED.to_owned());
    }
    if matches!(mode, Mode::Hard | Mode::Soft) {
        if has.get(fuyao::BIND_PHASE) == Some(fuyao::ALLOCATING) {
            notes.extend([
                (fuyao::BIND_PHASE, fuyao::SUCCESS.to_owned()),
                (fuyao::TO_ALLOCATE, String::new()),
            ]);
        }
        return notes;
    }

    let (hardware, kind) = (view.hardware(), view.hardware().kind());
    let chips: BTreeSet<_> = tenant.holdings.iter().map(|it| it.chip).collect();
    let is_static_slice = chips.iter().any(|chip| view.carved().contains(chip));
    let cut = view.cuts.iter().find(|cut| cut.owner.is_some() && cut.owner == tenant.uid);
    let mut add = |key, value: String| {
        if !has.contains_key(key) {
            notes.insert(key, value);
        }
    };
    if !is_static_slice {
        let slice_name = cut.and_then(|cut| {
            let (_, id) = offer::slice_names(hardware, cut.chip, &cut.slice)?;
            Some(if hardware.family() == Family::Ascend310P {
                format!("{id}_{}", cut.slice.group)
            } else {
                id
            })
        });
        add(assignment::REAL_CHIPS, slice_name.unwrap_or_else(|| kind.join(chips.iter().copied())));
        add(
            assignment::KUBELET_CHIPS,
            tenant.ids.keys().map(String::as_str).collect::<Vec<_>>().join(","),
        );
    }

    let node = describe(view, mode);
    if matches!(kind, ChipKind::Ascend910 | ChipKind::Npu) || node.duo {
        let own_ip = || Some(agent.watched.node.get()?.ip()?.to_owned());
        let host_ip = agent.config.host_ip.clone().or_else(own_ip).unwrap_or_default();
        let devices = chips.iter().map(|id| {
            let whole = node.devices.get(id).filter(|_| cut.is_none());
            Device {
                device_id: id.to_string(),
                device_ip: whole.map_or(SLICE_IP.to_owned(), |chip| chip.ip.clone()),
                super_device_id: whole
                    .map(|chip| chip.super_device_id.to_string())
                    .unwrap_or_default(),
                levels: Vec::new(),
            }
        });
        let devices = Devices {
            pod_name: pod.metadata.name.clone(),
            server_id: pod.metadata.uid.clone(),
            host_ip: host_ip.clone(),
            super_pod_id: node.super_pod_id.into(),
            devices: devices.collect(),
            rack_id: node.rack_id.unwrap_or_default().into(),
            server_index: node.server_index.to_string(),
            server_ip: host_ip,
        };
        add(Devices::key(kind), devices.to_json());
    }
    notes
}
