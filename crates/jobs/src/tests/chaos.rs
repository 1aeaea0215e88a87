//! Random accidents, with the controller dying between any two writes.

use super::*;

#[test]
fn each_accident_is_one_restart_wherever_the_controller_dies() {
    let restart = |action: &str| json!({"maxRetry": 99, "policies": [{"events": ["PodEvicted", "PodFailed"], "action": action}]});
    let exit_code = json!({"restartPolicy": "ExitCode"});
    let jobs = [
        ascend::job(json!({"spec": {"replicaSpecs": {"Master": exit_code, "Worker": exit_code}}})),
        volcano::job(restart("RestartJob"), json!({})),
        volcano::job(restart("RestartTask"), json!({})),
        volcano::job(restart("RestartPod"), json!({})),
    ];
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut world = World::running(jobs[seed as usize % jobs.len()].clone());
        let names: Vec<_> = world.pods.keys().cloned().collect();
        for accidents in 1..=6 {
            let (victim, made) = (random.choice(&names).unwrap(), world.created);
            match random.bool() {
                true => drop(world.pods.remove(victim)),
                false => world.edit(victim, exited(137)),
            }
            (0..random.usize(..5)).for_each(|_| _ = world.turn(random.usize(..4)));
            world.settle();
            world.wait(60);
            world.run_all();
            assert_eq!((world.state(), world.record.count), ("Running", accidents), "seed {seed}");
            assert!(
                world.pods.keys().eq(&names) && world.newer_than(made).contains(&victim.as_str()),
                "seed {seed}"
            );
            assert_eq!(
                world.newer_than(made).len() as u32,
                world.created - made,
                "seed {seed}: a pod was made twice"
            );
            assert!(world.record.restarts.iter().all(|restart| restart.resumed), "seed {seed}");
        }
    }
}
