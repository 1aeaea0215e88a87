//! Jobs that another controller began.

use super::*;

impl World {
    /// Forgets all that only Sirdar would have written down.
    fn adopt(&mut self) {
        (self.record, self.inherited) = (Record::default(), true);
        self.settle();
    }

    fn rank(&self, pod: &str) -> &str {
        self.pods[pod]["metadata"]["annotations"]["hccl/rankIndex"].as_str().unwrap()
    }
}

fn crashed(times: u32) -> Value {
    json!({"status": {"containerStatuses": [{"name": "ascend", "restartCount": times}]}})
}

#[test]
fn limits_that_the_operator_ignored_count_from_the_adoption() {
    let adopted = || {
        let limits = json!({"backoffLimit": 1, "activeDeadlineSeconds": 60});
        let mut world = World::running(ascend::job(json!({"spec": {"runPolicy": limits}})));
        world.edit("worker-0", crashed(7));
        world.now += Duration::from_secs(3600);
        world.adopt();
        world.wait(59);
        world.change("worker-0", crashed(8));
        assert_eq!((world.state(), world.created), ("Running", 3));
        world
    };
    let (mut late, mut crashing) = (adopted(), adopted());
    late.wait(1);
    assert!(late.status().1.contains("activeDeadlineSeconds"));
    crashing.change("worker-0", crashed(9));
    assert!(crashing.status().1.contains("backoffLimit is 1"));
}

#[test]
fn a_volcano_job_keeps_its_retries_and_the_claim_that_was_made_for_it() {
    let spec = json!({
        "policies": [{"event": "PodEvicted", "action": "RestartPod"}],
        "volumes": [{"mountPath": "/out", "volumeClaimName": "j-pvc-x7", "volumeClaim": {}}],
    });
    let mut world = World::running(volcano::job(spec, json!({})));
    world.job["status"]["retryCount"] = json!(1);
    world.adopt();
    world.delete("ps-0");
    world.run_all();
    let claim = &world.pods["ps-0"]["spec"]["volumes"][0]["persistentVolumeClaim"]["claimName"];
    assert_eq!((claim, &world.job["status"]["retryCount"]), (&json!("j-pvc-x7"), &json!(2)));
    assert!(world.manifest().read().unwrap().attachments().unwrap().is_empty());
    world.delete("ps-0");
    assert_eq!(world.state(), "Failed");
}

#[test]
fn however_the_pods_were_ranked_their_replacements_fill_the_gaps() {
    for seed in 0..20 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut world = World::running(volcano::job(json!({}), json!({"replicas": 6})));
        let pods: Vec<_> = (0..6).map(|index| format!("work-er-{index}")).collect();
        let mut ranks = ["0", "1", "2", "3", "4", "5"];
        random.shuffle(&mut ranks);
        for (pod, rank) in pods.iter().zip(ranks) {
            world.edit(pod, json!({"metadata": {"annotations": {"hccl/rankIndex": rank}}}));
        }
        world.adopt();
        ranks.sort();
        for _ in 0..4 {
            world.pods.retain(|_, _| random.u8(..3) > 0);
            world.settle();
            world.run_all();
            let mut held: Vec<_> = pods.iter().map(|pod| world.rank(pod)).collect();
            held.sort();
            assert_eq!(held, ranks, "seed {seed}");
        }
    }
}
