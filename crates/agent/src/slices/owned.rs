//! Which of a chip's slices are the agent's.

use std::sync::Arc;

use sirdar_api::{
    assignment::REAL_CHIPS,
    chip_state::{OwnedSlice, OwnedSlices},
    core::Pod,
    vnpu::NPU_CORE,
};
use sirdar_driver::Slice;
use sirdar_npu::PhysicalId;

use crate::{hardware::Hardware, offer, time};

/// Brings one chip's entries into line with what the driver lists. No call to cut a slice may be under way.
pub(super) fn reconcile(owned: &mut OwnedSlices, chip: PhysicalId, present: &[Slice]) {
    let mut claimed: Vec<_> =
        owned.slices.iter().filter(|it| it.chip == chip).filter_map(|it| it.id).collect();
    owned.slices.retain_mut(|entry| {
        if entry.chip != chip {
            return true;
        }
        let is_it = |slice: &&Slice| {
            let is_new = !entry.before.contains(&slice.id) && !claimed.contains(&slice.id);
            slice.template == entry.template && entry.id.map_or(is_new, |id| id == slice.id)
        };
        let Some(slice) = present.iter().find(is_it) else { return false };
        (entry.id, entry.before) = (Some(slice.id), Vec::new());
        claimed.push(slice.id);
        true
    });
}

/// Takes over the slices that MindCluster's agent cut for pods which are still on the node.
pub(super) fn adopt(
    owned: &mut OwnedSlices,
    chip: PhysicalId,
    present: &[Slice],
    pods: &[Arc<Pod>],
    hardware: &Hardware,
) {
    for slice in present {
        let Some((_, name)) = offer::slice_names(hardware, chip, slice) else { continue };
        let was_cut_for = |pod: &&Arc<Pod>| {
            let has = &pod.metadata.annotations;
            // Ids are reused, so the claim of a pod that has finished proves nothing.
            let is_running = pod.status.start_time.is_some() && !pod.is_finished();
            is_running
                && has.contains_key(NPU_CORE)
                && has.get(REAL_CHIPS).and_then(|it| it.split('_').next()) == Some(&name)
        };
        if owned.slices.iter().all(|it| it.chip != chip || it.id != Some(slice.id))
            && let Some(pod) = pods.iter().find(was_cut_for)
        {
            owned.slices.push(OwnedSlice {
                chip,
                template: slice.template.clone(),
                id: Some(slice.id),
                before: Vec::new(),
                pod: pod.metadata.key(),
                pod_uid: pod.metadata.uid.clone(),
                ordinal: 0,
                since: time::now(),
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use sirdar_api::core::{Key, Timestamp};

    use super::*;

    #[test]
    fn after_a_crash_an_entry_finds_its_own_slice_or_goes() {
        let chip = PhysicalId(0);
        let slice = |id, template: &str| Slice { id, group: 0, template: template.to_owned() };
        let entry = |id, before: &[u32]| OwnedSlice {
            chip,
            template: "vir02".to_owned(),
            id,
            before: before.to_vec(),
            pod: Key::default(),
            pod_uid: String::new(),
            ordinal: 0,
            since: Timestamp::UNIX_EPOCH,
        };
        let (old, new) = (slice(100, "vir02"), slice(101, "vir02"));
        for (case, entries, present, want) in [
            ("died before the call", vec![entry(None, &[100])], vec![old.clone()], vec![]),
            (
                "died after the call",
                vec![entry(None, &[100])],
                vec![old.clone(), new.clone()],
                vec![101],
            ),
            ("another template", vec![entry(None, &[])], vec![slice(100, "vir04")], vec![]),
            (
                "already another's",
                vec![entry(None, &[]), entry(Some(100), &[])],
                vec![old.clone()],
                vec![100],
            ),
            ("lost in a reboot", vec![entry(Some(100), &[])], vec![new], vec![]),
            ("its id was reused", vec![entry(Some(100), &[])], vec![slice(100, "vir04")], vec![]),
        ] {
            let mut owned = OwnedSlices { slices: entries };
            reconcile(&mut owned, chip, &present);
            assert_eq!(
                owned.slices.iter().filter_map(|it| it.id).collect::<Vec<_>>(),
                want,
                "{case}"
            );
            assert_eq!(owned.slices.len(), want.len(), "{case}");
        }
    }
}
