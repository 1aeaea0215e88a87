//! One job policy out of what a group and its pods each say.

use crate::{JobPolicy, fleet::Fleet, gang::Gang};

/// The group's settings, completed by those of its first pod by name that has each, and a warning
/// for every setting on which they disagree. Hints may differ between roles, and do so silently.
pub(crate) fn merged_policy(gang: &Gang, fleet: &Fleet) -> (JobPolicy, Vec<String>) {
    let mut merged = gang.spec.as_ref().map(|spec| spec.policy.clone()).unwrap_or_default();
    let pods = gang.members.iter().map(|&pod| &fleet.pods[pod].spec);
    let mut pods: Vec<_> =
        pods.filter(|pod| pod.policy != merged && pod.policy != JobPolicy::default()).collect();
    if pods.windows(2).all(|pair| pair[0].policy == pair[1].policy) {
        pods = pods.into_iter().min_by_key(|pod| &pod.name).into_iter().collect();
    }
    pods.sort_by_key(|pod| &pod.name);
    let mut disputes: Vec<(&str, &str)> = Vec::new();
    for pod in pods {
        let theirs = &pod.policy;
        merged.hint = merged.hint.or(theirs.hint);
        let agreements = [
            ("the super-pod block", adopt(&mut merged.super_pod_block, &theirs.super_pod_block)),
            ("the rack block", adopt(&mut merged.rack_block, &theirs.rack_block)),
            ("super-pod affinity", adopt(&mut merged.soft_blocks, &theirs.soft_blocks)),
            ("the super-pod fit", adopt(&mut merged.idlest, &theirs.idlest)),
            ("the affinity levels", adopt(&mut merged.levels, &theirs.levels)),
            ("the inference service", adopt(&mut merged.service, &theirs.service)),
            (
                "the sub-health strategy",
                adopt(&mut merged.avoid_sub_healthy, &theirs.avoid_sub_healthy),
            ),
            ("the card strategy", adopt(&mut merged.cards, &theirs.cards)),
        ];
        for (setting, agrees) in agreements {
            if !agrees && disputes.iter().all(|(known, _)| *known != setting) {
                disputes.push((setting, &pod.name));
            }
        }
    }
    let warn = |(setting, pod)| {
        format!("pod {pod} disagrees with the rest of its group on {setting}, and is overruled")
    };
    (merged, disputes.into_iter().map(warn).collect())
}

/// Takes over a setting that is not made yet, and returns whether the two agree.
fn adopt<T: Clone + PartialEq>(ours: &mut Option<T>, theirs: &Option<T>) -> bool {
    theirs.as_ref().is_none_or(|theirs| ours.get_or_insert_with(|| theirs.clone()) == theirs)
}
