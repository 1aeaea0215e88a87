//! The node's labels and annotations.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};
use sirdar_api::{
    chip_state::{Chip, ResetLists},
    core::{Node, Strings},
    node_info::{self, BaseDevice, DeviceId, NOT_SET, NodeInfo, UNSUPPORTED, label},
    report::ChipKind,
    vnpu::fuyao,
};
use sirdar_npu::Family;

use super::Writer;
use crate::{HotReset, Mode, agent::Agent, view::View};

/// The boards of the 910B that are inference cards.
const INFERENCE_BOARDS: [u32; 2] = [0x28, 0x29];
/// The kinds of 950 super-pod that have racks.
const WITH_RACKS: [u32; 2] = [1, 2];

/// Values by key. `None` means that the key should not be there.
type Wanted = BTreeMap<&'static str, Option<String>>;

pub async fn node(agent: &Agent) -> anyhow::Result<()> {
    let (target, mut writer) = (&agent.watched.node, Writer::new(agent, "the node's description"));
    let mut written_labels = BTreeMap::new();
    loop {
        let view = writer.view();
        let Some(node) = target.get() else {
            writer.rest(None).await;
            continue;
        };
        if view.hardware().kind() == ChipKind::Npu
            && node.status.capacity.get(ChipKind::Ascend910.resource()).is_some()
        {
            // Early releases of MindCluster offered the 950 under this name, and the kubelet never takes a name back.
            let gone = json!({ChipKind::Ascend910.resource(): null});
            let patch = json!({"status": {"capacity": gone, "allocatable": gone}});
            writer.wrote(target.store.patch_status(&target.key, &patch).await.map(drop)).await;
        }

        let info = describe(&view, agent.config.mode);
        let described = info.labels();
        let mut labels = stowed_labels(&view, agent.config.auto_stowing);
        labels.insert(label::SOFT_SHARE, None);
        for (&key, value) in &described {
            // An operator's own value stands until ours changes, and `servertype` is theirs for good.
            let operators = key == label::SERVER_TYPE && info.family != Some(Family::Ascend950);
            let stands = node
                .metadata
                .labels
                .get(key)
                .filter(|_| operators || written_labels.get(key) == Some(value));
            labels.insert(key, Some(stands.unwrap_or(value).to_owned()));
        }
        let labels = changes(&node.metadata.labels, labels);
        let annotations =
            changes(&node.metadata.annotations, annotations(agent, &view, &node, &info));
        if labels.is_empty() && annotations.is_empty() {
            written_labels = described;
            writer.rest(None).await;
            continue;
        }
        let mut metadata = json!({"labels": labels, "annotations": annotations});
        if annotations.contains_key(ResetLists::ANNOTATION) {
            // Text that has been damaged since must be kept.
            metadata["resourceVersion"] = json!(node.metadata.resource_version);
        }
        writer
            .wrote(target.store.patch(&target.key, &json!({"metadata": metadata})).await.map(drop))
            .await;
    }
}

pub(super) fn describe(view: &View, mode: Mode) -> NodeInfo {
    let (hardware, carved) = (view.hardware(), view.carved());
    let (it, family) = (&hardware.inventory, hardware.family());
    let number = |id: Option<u32>| id.and_then(|id| i32::try_from(id).ok()).unwrap_or(NOT_SET);
    let has_roce = hardware.kind() == ChipKind::Ascend910;
    let devices =
        hardware.chips().iter().filter(|chip| !carved.contains(&chip.address.physical)).map(
            |chip| {
                let device = BaseDevice {
                    device_id: (family == Family::Ascend950)
                        .then_some(DeviceId::Number(chip.address.logical.0)),
                    ip: chip.ip.map_or(
                        if has_roce { BaseDevice::UNKNOWN_IP } else { "" }.to_owned(),
                        |ip| ip.to_string(),
                    ),
                    super_device_id: chip.super_device.unwrap_or_default(),
                    level_list: None,
                };
                (chip.address.physical, device)
            },
        );
    let is_inference = family == Family::Ascend910B
        && it.board.is_some_and(|board| INFERENCE_BOARDS.contains(&board));
    let has_hbm = matches!(hardware.kind(), ChipKind::Ascend910 | ChipKind::Npu);
    let with_racks =
        it.super_pod.filter(|pod| family == Family::Ascend950 && WITH_RACKS.contains(&pod.kind));
    NodeInfo {
        family: Some(family),
        chip_name: Some(it.chip_name.clone()),
        cores: it.cores,
        cpus: it.cpus,
        memory_gib: it.memory_mib.filter(|_| has_hbm || mode == Mode::Share).map(|mib| mib / 1024),
        driver_version: it.driver_version.clone(),
        accelerator_type: is_inference.then(|| node_info::INFERENCE_910B.to_owned()),
        duo: hardware
            .chips()
            .iter()
            .filter(|chip| chip.product.is_some())
            .map(|chip| chip.is_duo())
            .min()
            == Some(true),
        soft_share: mode == Mode::Share,
        super_pod_id: it.super_pod.map_or(UNSUPPORTED, |pod| number(pod.id)),
        server_index: it.super_pod.map_or(UNSUPPORTED, |pod| number(pod.server)),
        rack_id: with_racks.map(|pod| number(pod.rack)),
        card_type: it.card_type().map(str::to_owned),
        devices: devices.collect(),
    }
}

fn stowed_labels(view: &View, auto_stowing: bool) -> Wanted {
    let list = |is_stowed: fn(&Chip) -> bool| {
        let stowed =
            view.status.record.chips.iter().filter(|(_, chip)| is_stowed(chip)).map(|(id, _)| *id);
        (!auto_stowing).then(|| node_info::recovered_label(stowed))
    };
    Wanted::from([
        (label::RECOVER, list(|it| it.stowed)),
        (label::NETWORK_RECOVER, list(|it| it.network_stowed)),
    ])
}

fn annotations(agent: &Agent, view: &View, node: &Node, info: &NodeInfo) -> Wanted {
    let mut wanted: Wanted =
        info.annotations().into_iter().map(|(key, value)| (key, Some(value))).collect();
    wanted.insert(fuyao::REGISTER, register(agent, view));
    let lists = ResetLists::of(&view.status.record);
    let replaceable = match node.metadata.annotations.get(ResetLists::ANNOTATION) {
        Some(json) => ResetLists::parse(json).is_ok(),
        None => agent.config.hot_reset == HotReset::On || lists != ResetLists::default(),
    };
    if replaceable && view.status.lists_adopted {
        wanted.insert(ResetLists::ANNOTATION, Some(lists.to_json()));
    }
    wanted
}

/// The node's chips in openFuyao's form, if it runs in one of openFuyao's modes.
fn register(agent: &Agent, view: &View) -> Option<String> {
    let mode = match agent.config.mode {
        Mode::Hard => fuyao::Mode::Hard,
        Mode::Soft => fuyao::Mode::Soft,
        _ => return None,
    };
    let (inventory, carved) = (&view.hardware().inventory, view.carved());
    let chips = inventory.chips.iter().filter(|chip| !carved.contains(&chip.address.physical)).map(
        |chip| fuyao::Registered {
            chip: chip.address.physical,
            die: chip.die.clone().unwrap_or_default(),
            slots: fuyao::DEFAULT_SLOTS,
            memory_mib: inventory.memory_mib.unwrap_or_default(),
            chip_type: format!("{}{}", fuyao::TYPE_PREFIX, inventory.chip_name),
            healthy: view.obstacle(chip.address.physical).is_none(),
            numa_node: agent.host.numa_nodes(chip).first().map_or(0, |node| *node as i32),
            mode,
            cores: inventory.cores.unwrap_or_default(),
        },
    );
    Some(fuyao::Registered::format_all(&chips.collect::<Vec<_>>()))
}

/// The merge patch that makes `present` what is wanted.
fn changes(present: &Strings, wanted: Wanted) -> Map<String, Value> {
    let differing = wanted.into_iter().filter(|(key, value)| present.get(key) != value.as_deref());
    differing.map(|(key, value)| (key.to_owned(), value.into())).collect()
}
