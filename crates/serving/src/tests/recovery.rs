//! Faults. The simulated operator keeps nothing between plans, so every step here is also a restart.

use serde_json::json;
use sirdar_api::{
    core::Kind,
    serving::{InstanceState, Phase},
};

use super::{sim::Sim, *};

fn scheduling(mode: &str, retries: u32) -> Value {
    pod_labels(json!({"fault-scheduling": mode, "fault-retry-times": retries.to_string()}))
}

#[test]
fn f5_grace_ends_for_the_old_pods_only_at_their_own_deadline() {
    let mut sim =
        Sim::running(parallel([role("a", 1, all([gang_of(2), scheduling("external-grace", 0)]))]));
    sim.pods_linger = true;
    sim.mark("llm-0-a-0-1", "CardUnhealthy");
    assert_eq!(sim.settle(), "-a-0");
    assert_eq!(sim.role_status("a").detail.instances[0].state, InstanceState::Draining);
    assert_eq!((sim.wait(29).as_str(), sim.next_wake()), ("", Some(1)));
    assert_eq!(sim.wait(1), "!a-0-0 !a-0-1 +a-0");
    assert_eq!((sim.wait(3600).as_str(), sim.set_status().phase), ("", Phase::Ready));
}

#[test]
fn f6_one_fault_is_one_rebuild_and_repeats_back_off() {
    for kind in [json!({}), deployment()] {
        let mut sim = Sim::running(parallel([role(
            "a",
            2,
            all([kind, gang_of(2), scheduling("external-force", 0)]),
        )]));
        let fail = |sim: &mut Sim| {
            let pods: Vec<_> =
                sim.names(Kind::POD).into_iter().take(2).map(str::to_owned).collect();
            pods.iter().for_each(|pod| sim.mark(pod, "NodeUnhealthy"));
            sim.settle().split(' ').map(|entry| &entry[..1]).collect::<String>()
        };
        assert_eq!(fail(&mut sim), "-!!+");
        for pause in [2, 4, 8] {
            assert_eq!((fail(&mut sim).as_str(), sim.next_wake()), ("-!!", Some(pause)));
            assert_eq!(sim.role_status("a").detail.instances[0].state, InstanceState::BackingOff);
            assert_eq!(sim.wait(pause), "+a-0");
        }
        sim.wait(600);
        assert_eq!(fail(&mut sim), "-!!+");

        for (replicas, log) in [(0, "-a-0 -a-1"), (2, "+a-0 +a-1")] {
            sim.edit("a", json!({"replicas": replicas}));
            assert_eq!(sim.settle(), log);
        }
        let detail = sim.set_status().detail;
        assert_eq!(
            (detail.restarts, detail.last_failure.unwrap().cause.as_str()),
            (5, "NodeUnhealthy")
        );
    }
}

#[test]
fn a_gang_that_lost_a_pod_is_rebuilt_even_if_the_pod_is_back_already() {
    let mut sim = Sim::running(parallel([
        role("gang", 1, gang_of(2)),
        role("loose", 1, json!({"spec": {"replicas": 2}})),
    ]));
    sim.remove(Kind::POD, "llm-0-gang-0-1");
    sim.remove(Kind::POD, "llm-0-loose-0-1");
    (0..5).for_each(|_| sim.run_kubernetes());
    assert_eq!(sim.settle(), "-gang-0 +gang-0");
    sim.wait(600);
    sim.delete_pod("llm-0-gang-0-0");
    assert_eq!(sim.settle(), "-gang-0 +gang-0");
    sim.assert_event(
        "llm-0-gang-0: PodDeleted in pod llm-0-gang-0-0 on node-of-llm-0-gang-0-0 (rebuild 2)",
    );
}

#[test]
fn f8_the_retry_budget_is_kept_per_instance_and_spares_hardware_faults() {
    let mut sim = Sim::running(parallel([role("a", 2, scheduling("external-grace", 2))]));
    let mut fail = |pod, cause| {
        sim.mark(pod, cause);
        sim.settle() + &sim.wait(600)
    };
    for (pod, cause, log) in [
        ("llm-0-a-0-0", "pod-failed", "-a-0 +a-0"),
        ("llm-0-a-0-0", "CardUnhealthy", "-a-0 +a-0"),
        ("llm-0-a-0-0", "pod-failed", "-a-0 +a-0"),
        ("llm-0-a-0-0", "pod-failed", ""),
        ("llm-0-a-1-0", "pod-failed", "-a-1 +a-1"),
        ("llm-0-a-0-0", "CardUnhealthy", "-a-0 +a-0"),
        ("llm-0-a-0-0", "pod-failed", ""),
    ] {
        assert_eq!(fail(pod, cause), log, "{pod} {cause}");
    }
    assert_eq!(sim.role_status("a").detail.instances[0].state, InstanceState::Exhausted);
    sim.assert_event("RetriesExhausted: llm-0-a-0: pod llm-0-a-0-0 failed");

    sim.edit("a", image("v2"));
    sim.settle();
    sim.mark("llm-0-a-0-0", "pod-failed");
    assert_eq!(sim.settle(), "-a-0 +a-0", "a new version has a new budget");
}

#[test]
fn f13_only_a_real_rebuild_takes_chips_and_only_from_unready_less_urgent_instances() {
    let mut sim = Sim::new(ordered([
        role("urgent", 1, all([priority(1), scheduling("external-grace", 0)])),
        role("default", 2, json!({})),
        role("other-kind", 1, all([priority(32), deployment()])),
    ]));
    sim.slow = vec!["default-1", "other-kind"];
    sim.settle();
    sim.mark("llm-0-urgent-0-0", "pod-failed");
    assert_eq!(sim.settle(), "");
    sim.mark("llm-0-urgent-0-0", "CardUnhealthy");
    assert_eq!(
        sim.settle(),
        "-default-1 -other-kind-0 -urgent-0 +urgent-0 +default-1 +other-kind-0"
    );
}

#[test]
fn f15_a_lost_node_is_given_time_and_pods_may_opt_out() {
    let tolerating = |seconds: Option<u32>| {
        let toleration = json!({"key": "node.kubernetes.io/unreachable", "operator": "Exists", "tolerationSeconds": seconds});
        json!({"spec": {"template": {"spec": {"tolerations": [toleration]}}}})
    };
    let mut sim = Sim::running(parallel([
        role("plain", 1, json!({})),
        role("off", 1, scheduling("off", 0)),
        role("patient", 1, tolerating(Some(100))),
        role("forever", 1, tolerating(None)),
    ]));
    sim.lost_nodes =
        sim.names(Kind::POD).iter().map(|pod| (format!("node-of-{pod}"), sim.now)).collect();
    assert_eq!((sim.wait(59).as_str(), sim.next_wake()), ("", Some(1)));
    for (seconds, pod) in [(1, "plain-0-0"), (40, "patient-0-0")] {
        sim.unplaceable.push(pod);
        assert_eq!(sim.wait(seconds), format!("!{pod}"));
    }
    assert_eq!(sim.next_wake(), None);
    sim.assert_event("NodeLost");
}
