//! The nodes to which a pod's volumes tie it.

use std::sync::Arc;

use sirdar_api::core::{Key, PersistentVolume, Pod, VolumeClaim};
use sirdar_placement::{NodeTerm, Obstacle, Requirement, Test};

use super::rules;

/// The claims that the pod mounts.
pub fn claims(pod: &Pod) -> impl Iterator<Item = Key> {
    let names =
        pod.spec.volumes.iter().filter_map(|volume| match &volume.persistent_volume_claim {
            Some(claim) => Some(claim.claim_name.clone()),
            None => volume.ephemeral.then(|| format!("{}-{}", pod.metadata.name, volume.name)),
        });
    names.map(|name| Key::new(&pod.metadata.namespace, name))
}

/// Lists of terms, of each of which a node must match one.
pub fn rules(
    pod: &Pod,
    find_claim: impl Fn(&Key) -> Option<Arc<VolumeClaim>>,
    find_volume: impl Fn(&Key) -> Option<Arc<PersistentVolume>>,
) -> Result<Vec<Vec<NodeTerm>>, Obstacle> {
    let mut all = Vec::new();
    for key in claims(pod) {
        let not_yet =
            |state: &str| Obstacle::NotYet(format!("PersistentVolumeClaim {} {state}", key.name));
        let claim = find_claim(&key).ok_or_else(|| not_yet("does not exist"))?;
        if claim.metadata.is_terminating() {
            return Err(not_yet("is being deleted"));
        }
        if claim.spec.access_modes.iter().any(|mode| mode == VolumeClaim::ONE_POD) {
            let (name, mode) = (&key.name, VolumeClaim::ONE_POD);
            return Err(Obstacle::Invalid(format!(
                "access mode {mode} of PersistentVolumeClaim {name} is not supported"
            )));
        }
        let name = claim
            .volume()
            .ok_or_else(|| not_yet("is not bound (WaitForFirstConsumer is not supported)"))?;
        let volume =
            find_volume(&Key::cluster_wide(name)).ok_or_else(|| not_yet("has lost its volume"))?;
        let required =
            volume.spec.node_affinity.as_ref().and_then(|affinity| affinity.required.as_ref());
        all.extend(required.map(rules::node_terms));
        all.extend(zones(&volume));
    }
    Ok(all)
}

/// A node must be in the volume's zone and region, unless it says nothing about either.
fn zones(volume: &PersistentVolume) -> Option<Vec<NodeTerm>> {
    let within = PersistentVolume::ZONE_LABELS.into_iter().filter_map(|key| {
        let values = volume.metadata.labels.get(key)?.split("__").map(Into::into).collect();
        Some(Requirement { key: key.into(), test: Test::In(values) })
    });
    let within: Vec<_> = within.collect();
    let silent = PersistentVolume::ZONE_LABELS
        .map(|key| Requirement { key: key.into(), test: Test::DoesNotExist });
    let term = |labels| NodeTerm { labels, name: Vec::new() };
    (!within.is_empty()).then(|| vec![term(within), term(silent.into())])
}
