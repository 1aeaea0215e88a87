//! Moving from one version to the next.

use serde_json::json;
use sirdar_api::{
    core::Kind,
    group::POD_GROUP,
    serving::{INSTANCE_SET, Phase, RolloutState},
};

use super::{
    sim::{Sim, holds},
    *,
};

fn one_role(replicas: u32) -> Sim {
    Sim::running(parallel([role("a", replicas, pod_labels(json!({"fault-retry-times": "9"})))]))
}

#[test]
fn f10_instances_are_replaced_within_the_budget() {
    for (replicas, budget, log) in [
        (3, json!({}), "-a-2 +a-2 -a-1 +a-1 -a-0 +a-0"),
        (1, json!({}), "+a-1 -a-0 +a-0 -a-1"),
        (1, json!({"maxSurge": 0}), "-a-0 +a-0"),
        (2, json!({"maxUnavailable": 0}), "+a-2 -a-1 +a-1 -a-0 +a-0 -a-2"),
        (2, json!({"maxUnavailable": "25%"}), "+a-2 -a-1 +a-1 -a-0 +a-0 -a-2"),
        (4, json!({"maxUnavailable": "50%"}), "-a-2 -a-3 +a-2 +a-3 -a-0 -a-1 +a-0 +a-1"),
        (2, json!({"maxSurge": "100%"}), "+a-2 +a-3 -a-0 -a-1 +a-0 +a-1 -a-2 -a-3"),
    ] {
        let mut sim = one_role(replicas);
        sim.edit_rollout(budget.clone());
        sim.edit("a", image("v2"));
        assert_eq!(sim.settle(), log, "{budget}");
        assert_eq!(sim.images("a"), vec!["v2"; replicas as usize]);
        assert_eq!(sim.names(Kind::SERVICE).len(), replicas as usize);
        assert_eq!(sim.get(INSTANCE_SET, "llm-0-a")["metadata"]["annotations"], json!({}));
        sim.assert_event("llm-0 Rollout: Finished");
    }
}

#[test]
fn f10_a_new_kind_or_size_replaces_instances_and_their_companions() {
    let mut sim = Sim::running(parallel([role("a", 2, gang_of(2))]));
    sim.edit("a", all([deployment(), gang_of(3)]));
    sim.slow = vec!["a-1"];
    sim.settle();
    let sizes = |sim: &Sim| {
        sim.list(POD_GROUP).map(|it| it["spec"]["minMember"].clone()).collect::<Vec<_>>()
    };
    assert_eq!(sizes(&sim), [2, 3]);
    assert_eq!(sim.get(Kind::SERVICE, "service-llm-0-a-0")["spec"]["clusterIP"], "None");
    sim.slow.clear();
    sim.settle();
    assert_eq!((sim.names(Kind::STATEFUL_SET).len(), sim.names(Kind::DEPLOYMENT).len()), (0, 2));
    assert!(sim.list(Kind::SERVICE).all(|service| service["spec"]["clusterIP"].is_null()));
    assert_eq!(sizes(&sim), [3, 3]);
}

#[test]
fn only_what_reaches_the_pods_causes_a_rollout() {
    let mut sim = Sim::running(parallel([role("a", 2, deployment())]));
    sim.edit(
        "a",
        json!({"replicas": 3, "priority": 7, "metadata": {"annotations": {"team": "x"}}}),
    );
    sim.edit_set(json!({"template": {"schedulingStrategy": {"type": "Priority"}}}));
    assert_eq!(sim.settle(), "+a-2");

    // The annotation unsettles both old Deployments, which must not make them look broken.
    sim.edit(
        "a",
        all([image("v2"), json!({"replicas": 2, "metadata": {"annotations": {"team": "y"}}})]),
    );
    assert_eq!(sim.settle(), "-a-1 -a-2 +a-1 -a-0 +a-0");
}

#[test]
fn roles_advance_in_step_under_either_strategy() {
    let roles = || [role("decode", 2, priority(1)), role("prefill", 6, priority(2))];
    for template in [parallel(roles()), ordered(roles())] {
        let mut sim = Sim::running(template);
        sim.edit("decode", image("v2"));
        sim.edit("prefill", image("v2"));
        sim.slow = vec!["prefill-4"];
        sim.settle();
        assert_eq!(sim.images("decode"), ["v1", "v2"]);
        assert_eq!(
            sim.role_status("decode").message,
            "1 of 2 instances updated; waiting for prefill"
        );
        assert_eq!(sim.set_status().phase, Phase::Updating);

        sim.slow.clear();
        sim.settle_with(&mut |sim, write| {
            sim.write(write);
            let old = |role| sim.images(role).iter().filter(|image| **image == "v1").count();
            assert!((3 * old("decode")).abs_diff(old("prefill")) <= 3);
        });
        assert_eq!(sim.set_status().phase, Phase::Ready);
    }
}

#[test]
fn broken_old_instances_go_first_and_outside_the_budget() {
    let mut sim = Sim::new(parallel([role("a", 4, json!({}))]));
    sim.slow = vec!["a-0", "a-1"];
    sim.settle();
    sim.edit("a", image("v2"));
    assert_eq!(sim.settle(), "-a-0 -a-1 +a-0 +a-1");
    sim.slow.clear();
    assert_eq!(sim.settle(), "-a-3 +a-3 -a-2 +a-2");
}

#[test]
fn a_bad_version_stalls_while_the_old_one_serves_and_is_kept_alive() {
    let mut sim = one_role(3);
    sim.edit("a", image("bad"));
    assert_eq!(sim.settle(), "-a-2 +a-2");
    assert_eq!(sim.next_wake(), Some(1800));
    sim.wait(1800);
    let status = sim.set_status();
    assert_eq!(
        (status.phase, status.detail.rollout),
        (Phase::Degraded, Some(RolloutState::Stalled))
    );
    assert!(holds(&status, "Available") && !holds(&status, "Ready"));

    sim.mark("llm-0-a-0-0", "CardUnhealthy");
    assert_eq!(sim.settle(), "-a-0 +a-0");
    assert_eq!(sim.images("a"), ["v1", "v1", "bad"]);
    sim.edit("a", image("v1"));
    assert_eq!(sim.settle(), "-a-2 +a-2");
    assert_eq!(sim.set_status().phase, Phase::Ready);
}

#[test]
fn an_old_instance_that_broke_during_the_trial_serves_again_once_it_stalls() {
    let mut sim = one_role(1);
    sim.edit("a", image("bad"));
    assert_eq!(sim.settle(), "+a-1");
    sim.wait(60);
    sim.mark("llm-0-a-0-0", "CardUnhealthy");
    sim.settle();
    assert_eq!(sim.images("a"), ["bad", "bad"]);
    assert_eq!(sim.wait(1800), "-a-0 +a-0");
    assert_eq!(sim.images("a"), ["v1", "bad"]);
    assert!(holds(&sim.set_status(), "Available"));
}

#[test]
fn a_failed_pod_of_the_new_version_stalls_at_once_and_a_fix_resumes() {
    let mut sim = one_role(1);
    sim.edit("a", image("bad"));
    assert_eq!(sim.settle(), "+a-1");
    sim.mark("llm-0-a-1-0", "pod-failed");
    assert_eq!(sim.settle(), "-a-1 +a-1");
    sim.assert_event("Rollout: Stalled");
    assert_eq!(sim.images("a"), ["v1", "bad"]);
    sim.edit("a", image("v3"));
    assert_eq!(sim.settle(), "-a-1 +a-1 -a-0 +a-0 -a-1");
}

#[test]
fn a_paused_rollout_spreads_no_further_and_rolls_back_as_a_whole() {
    let mut sim = Sim::running(parallel([
        role("a", 3, json!({})),
        role("b", 1, json!({"rollout": {"maxSurge": 0}})),
    ]));
    sim.edit("a", image("v2"));
    sim.edit("b", image("v2"));
    sim.slow = vec!["a-2"];
    sim.settle();
    sim.edit_rollout(json!({"paused": true}));
    sim.edit("a", json!({"replicas": 4}));
    sim.slow.clear();
    assert_eq!(sim.settle(), "+a-3");
    assert_eq!((sim.images("a"), sim.images("b")), (vec!["v1", "v1", "v2", "v1"], vec!["v2"]));
    assert_eq!(sim.set_status().detail.rollout, Some(RolloutState::Paused));

    sim.edit_rollout(json!({"paused": null, "rollback": true}));
    sim.settle();
    assert_eq!((sim.images("a"), sim.images("b")), (vec!["v1"; 4], vec!["v1"]));
    let status = sim.set_status();
    assert_eq!(
        (status.detail.rollout, holds(&status, "Ready")),
        (Some(RolloutState::RolledBack), false)
    );

    sim.edit_rollout(json!({"rollback": null}));
    sim.settle();
    assert_eq!((sim.images("a"), sim.set_status().phase), (vec!["v2"; 4], Phase::Ready));
}
