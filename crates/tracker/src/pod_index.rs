//! Ways into the pods that their store does not offer, kept up one change at a time.

use std::{collections::HashMap, net::IpAddr, time::Duration};

use sirdar_api::core::{Key, Phase, Pod};

/// Looking at a job costs time in proportion to its pods, so changes that cannot alter its status gather for this long
/// for each pod. That bounds the share of a core which one job can take.
const PAUSE_PER_POD: Duration = Duration::from_millis(1);

#[derive(Default)]
pub struct PodIndex {
    tallies: HashMap<String, Tally>,
    /// For each node, how many pods each job has there.
    by_node: HashMap<String, HashMap<String, i32>>,
    by_address: HashMap<IpAddr, Vec<Key>>,
}

#[derive(Clone, Copy, Default)]
struct Tally {
    pods: i32,
    running: i32,
    succeeded: i32,
    failed: i32,
}

/// The id of a pod's job. A pod without a controller can be the owner of a PodGroup itself.
pub fn job_of(pod: &Pod) -> &str {
    pod.metadata.controller().map_or(&pod.metadata.uid, |owner| &owner.uid)
}

impl PodIndex {
    /// Takes in a change to a pod that stays in one job, and says how long that job can wait to be looked at.
    pub fn change(&mut self, job: &str, old: Option<&Pod>, new: Option<&Pod>) -> Duration {
        let before = self.tallies.get(job).copied().unwrap_or_default();
        let mut after = before;
        for (pod, by) in [(old, -1), (new, 1)] {
            if let Some(pod) = pod {
                after.count(pod, by);
                self.place(job, pod, by);
            }
        }
        if after.pods == 0 {
            self.tallies.remove(job);
        } else {
            self.tallies.insert(job.to_owned(), after);
        }
        let urgent =
            before.shape() != after.shape() || (after.all_up() && before.pods != after.pods);
        if urgent { Duration::ZERO } else { PAUSE_PER_POD * after.pods.unsigned_abs() }
    }

    pub fn jobs_on(&self, node: &str) -> impl Iterator<Item = &String> {
        self.by_node.get(node).into_iter().flat_map(HashMap::keys)
    }

    /// The pods that have this address and have not ended.
    pub fn pods_at(&self, address: IpAddr) -> &[Key] {
        self.by_address.get(&address).map_or(&[], Vec::as_slice)
    }

    fn place(&mut self, job: &str, pod: &Pod, by: i32) {
        if let Some(node) = pod.node() {
            let jobs = self.by_node.entry(node.to_owned()).or_default();
            *jobs.entry(job.to_owned()).or_default() += by;
            jobs.retain(|_, pods| *pods > 0);
            if jobs.is_empty() {
                self.by_node.remove(node);
            }
        }
        // The address of a pod that has ended may be another's by now.
        let address = pod.status.pod_ip.as_deref().filter(|_| !pod.is_finished());
        if let Some(address) = address.and_then(|address| address.parse().ok()) {
            let (pods, key) = (self.by_address.entry(address).or_default(), pod.metadata.key());
            pods.retain(|other| *other != key);
            pods.extend((by > 0).then_some(key));
            if pods.is_empty() {
                self.by_address.remove(&address);
            }
        }
    }
}

impl Tally {
    fn count(&mut self, pod: &Pod, by: i32) {
        self.pods += by;
        match pod.status.phase {
            Phase::Running => self.running += by,
            Phase::Succeeded => self.succeeded += by,
            Phase::Failed => self.failed += by,
            Phase::Pending | Phase::Unknown => {}
        }
    }

    fn all_up(self) -> bool {
        self.running + self.succeeded == self.pods
    }

    /// What the status of a job depends on, as far as phases go.
    fn shape(self) -> [bool; 3] {
        [self.failed > 0, self.all_up(), self.succeeded == self.pods]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{in_phase, pod};

    #[test]
    fn only_the_last_pod_to_run_is_urgent_and_nothing_is_left_behind() {
        let mut index = PodIndex::default();
        let pending = [0, 1, 2].map(|rank| in_phase(pod(rank), Phase::Pending));
        let running = [0, 1, 2].map(pod);
        for pod in &pending {
            index.change("u", None, Some(pod));
        }
        let waits = [0, 1, 2]
            .map(|rank| index.change("u", Some(&pending[rank]), Some(&running[rank])).as_millis());
        assert_eq!(waits, [3, 3, 0]);
        assert_eq!(index.jobs_on("n1").collect::<Vec<_>>(), ["u"]);
        assert_eq!(index.pods_at([10, 244, 0, 1].into()), [Key::new("ns", "p1")]);
        assert!(running.iter().all(|pod| index.change("u", Some(pod), None).is_zero()));
        assert!(
            index.tallies.is_empty() && index.by_node.is_empty() && index.by_address.is_empty()
        );
    }
}
