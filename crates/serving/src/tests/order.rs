//! The order in which roles start, the gang across them, and scaling.

use serde_json::json;
use sirdar_api::{
    core::Kind,
    group::POD_GROUP,
    serving::{INFER_SERVICE, INSTANCE_SET, InstanceState, Phase},
};

use super::{
    sim::{Sim, holds},
    *,
};

fn decode_then_prefill(decode: u32, prefill: u32) -> Value {
    ordered([role("prefill", prefill, priority(2)), role("decode", decode, priority(1))])
}

#[test]
fn f1_every_priority_starts_in_its_turn_and_equals_start_together() {
    let mut sim = Sim::new(ordered([
        role("p256", 1, priority(256)),
        role("p33", 1, priority(33)),
        role("absent", 1, json!({})),
        role("p32", 1, priority(32)),
        role("none", 0, priority(2)),
        role("p1", 1, priority(1)),
    ]));
    sim.slow = vec!["p1", "absent", "p33"];
    for started in ["+p1-0", "+absent-0 +p32-0", "+p33-0", "+p256-0"] {
        assert_eq!(sim.settle(), started);
        sim.slow.drain(..sim.slow.len().min(1));
    }
    let order: Vec<_> = sim.service_status().roles.into_iter().map(|role| role.name).collect();
    assert_eq!(order, ["p1", "none", "absent", "p32", "p33", "p256"]);
}

#[test]
fn parallel_ignores_priorities() {
    let mut sim = Sim::new(parallel([role("a", 1, priority(999)), role("b", 1, priority(0))]));
    sim.slow = vec!["llm"];
    assert_eq!(sim.settle(), "+a-0 +b-0");
}

#[test]
fn f2_a_waiting_role_names_the_role_ahead_and_sets_no_timer() {
    let mut sim = Sim::new(decode_then_prefill(1, 1));
    sim.unplaceable = vec!["decode"];
    sim.settle();
    let prefill = sim.role_status("prefill");
    assert_eq!(
        (prefill.phase, prefill.detail.waiting_for.as_deref()),
        (Phase::Waiting, Some("decode"))
    );
    assert_eq!(sim.set_status().message, "llm-0: decode: llm-0-decode-0: no chips");
    assert_eq!(sim.next_wake(), None);
}

#[test]
fn f3_a_ready_or_waiting_role_still_repairs_its_instances() {
    let roles =
        [role("decode", 1, priority(1)), role("prefill", 1, all([priority(2), gang_of(2)]))];
    let mut sim = Sim::running(ordered(roles));
    for is_gate_closed in [false, true] {
        sim.slow = vec!["decode"];
        sim.edit("decode", json!({"replicas": 1 + u32::from(is_gate_closed)}));
        sim.remove(Kind::SERVICE, "service-llm-0-prefill-0");
        sim.remove(POD_GROUP, "pg-llm-0-prefill-0");
        sim.settle();
        sim.get(Kind::SERVICE, "service-llm-0-prefill-0");
        sim.get(POD_GROUP, "pg-llm-0-prefill-0");
    }
}

#[test]
fn f4_readiness_counts_only_for_the_current_spec() {
    let mut sim = Sim::running(decode_then_prefill(1, 1));
    sim.slow = vec!["decode-1"];
    sim.edit("decode", json!({"replicas": 2}));
    sim.edit("prefill", json!({"replicas": 2}));
    let generation =
        sim.get(sirdar_api::serving::INFER_SERVICE_SET, "llm")["metadata"]["generation"].clone();
    let log = sim.settle_with(&mut |sim, write| {
        sim.write(write);
        sim.plan_set();
        let status = sim.set_status();
        assert!(!(generation == status.observed_generation && holds(&status, "Ready")));
    });
    assert_eq!(log, "+decode-1");
    assert_eq!(sim.set_status().phase, Phase::Degraded);

    sim.slow.clear();
    sim.settle();
    sim.edit("decode", image("v2"));
    sim.edit("prefill", json!({"replicas": 3}));
    assert_eq!(sim.settle(), "-decode-1 +decode-1 -decode-0 +decode-0 +prefill-2");
}

#[test]
fn the_gate_holds_for_life_and_status_tells_degraded_from_down() {
    let mut sim = Sim::running(decode_then_prefill(2, 1));
    sim.slow = vec!["decode"];
    sim.remove(Kind::STATEFUL_SET, "llm-0-decode-1");
    assert_eq!(sim.settle(), "+decode-1");
    let status = sim.set_status();
    assert_eq!(
        (status.phase, holds(&status, "Available"), holds(&status, "Ready")),
        (Phase::Degraded, true, false)
    );

    sim.remove(Kind::STATEFUL_SET, "llm-0-prefill-0");
    assert_eq!(sim.settle(), "");
    let status = sim.set_status();
    assert_eq!((status.phase, holds(&status, "Available")), (Phase::Down, false));
    assert_eq!(status.message, "llm-0: prefill: waiting for decode");
    sim.slow.clear();
    assert_eq!(sim.settle(), "+prefill-0");
    assert_eq!(sim.set_status().phase, Phase::Ready);
}

#[test]
fn f7_an_autoscaled_role_needs_no_replicas_and_keeps_its_live_count() {
    let policy =
        json!({"scalingPolicy": {"type": "HPA", "spec": {"minReplicas": 2, "maxReplicas": 9}}});
    let mut sim = Sim::new(parallel([role("auto", 0, policy), role("fixed", 0, json!({}))]));
    sim.edit("auto", json!({"replicas": null}));
    sim.edit("fixed", json!({"replicas": null}));
    assert_eq!(sim.settle(), "+auto-0 +auto-1 +fixed-0");
    for set in ["llm-0-auto", "llm-0-fixed"] {
        sim.patch(INSTANCE_SET, set, &json!({"spec": {"replicas": 3}}));
    }
    sim.edit("auto", json!({"scalingPolicy": {"spec": {"maxReplicas": 5}}}));
    assert_eq!(sim.settle(), "+auto-2");
    assert_eq!(sim.get(Kind::AUTOSCALER, "llm-0-auto-scaler")["spec"]["maxReplicas"], 5);

    sim.edit("auto", json!({"scalingPolicy": null}));
    assert_eq!(sim.settle(), "-auto-1 -auto-2");
    assert!(sim.names(Kind::AUTOSCALER).is_empty());
}

#[test]
fn f9_scale_down_leaves_nothing_behind() {
    let mut sim = Sim::running(parallel([role("a", 3, gang_of(2))]));
    sim.edit("a", json!({"replicas": 1}));
    assert_eq!(sim.settle(), "-a-1 -a-2");
    assert_eq!(sim.names(POD_GROUP), ["pg-llm-0-a-0"]);
    assert_eq!(sim.names(Kind::SERVICE), ["service-llm-0-a-0"]);

    sim.edit_set(json!({"replicas": 0}));
    sim.settle();
    assert!(
        [INFER_SERVICE, INSTANCE_SET, POD_GROUP, Kind::POD]
            .iter()
            .all(|kind| sim.names(*kind).is_empty())
    );
    assert_eq!(sim.set_status().phase, Phase::Stopped);
}

#[test]
fn scale_down_takes_the_unhealthy_first_where_no_host_name_depends_on_the_index() {
    let free = all([deployment(), front(json!({"ports": [{"port": 80}]}))]);
    let mut sim = Sim::new(parallel([role("free", 3, free), role("named", 3, json!({}))]));
    sim.slow = vec!["free-0", "named-0"];
    sim.settle();
    sim.edit("free", json!({"replicas": 2}));
    sim.edit("named", json!({"replicas": 2}));
    assert_eq!(sim.settle(), "-free-0 -named-2");
    assert_eq!(sim.role_status("free").phase, Phase::Ready);
    sim.edit("free", json!({"replicas": 3}));
    assert_eq!(sim.settle(), "+free-0");
}

#[test]
fn a_service_gang_never_holds_prefill_without_decode() {
    let share = |pods: u32| json!({"gangInstances": 1, "spec": {"replicas": pods}});
    let mut sim = Sim::new(ordered([
        role("decode", 1, all([priority(1), share(2)])),
        role("prefill", 2, all([priority(2), share(1)])),
    ]));
    let placed =
        |sim: &Sim| sim.list(Kind::POD).filter(|pod| pod["spec"]["nodeName"].is_string()).count();
    sim.unplaceable = vec!["decode"];
    assert_eq!(sim.settle(), "+decode-0 +prefill-0");
    let wanted = json!({
        "minMember": 3,
        "minTaskMember": {"decode": 2, "prefill": 1},
        "minResources": {"huawei.com/Ascend910": "24"},
    });
    assert_eq!((&sim.get(POD_GROUP, "gang-llm-0")["spec"], placed(&sim)), (&wanted, 0));
    sim.unplaceable.clear();
    assert_eq!(sim.settle(), "+prefill-1");

    sim.unplaceable = vec!["decode"];
    sim.mark("llm-0-decode-0-1", "CardUnhealthy");
    assert_eq!(sim.settle(), "-decode-0 +decode-0");
    assert_eq!(sim.role_status("decode").detail.instances[0].state, InstanceState::Unschedulable);
    assert_eq!((sim.next_wake(), placed(&sim)), (Some(300), 2));
    assert_eq!(sim.wait(300), "-prefill-0 -prefill-1 +prefill-0");
    assert_eq!((sim.next_wake(), placed(&sim)), (None, 0));
    sim.unplaceable.clear();
    assert_eq!(sim.settle(), "+prefill-1");

    sim.edit("decode", json!({"gangInstances": null}));
    sim.edit("prefill", json!({"gangInstances": null}));
    sim.settle();
    assert_eq!((sim.set_status().phase, sim.names(POD_GROUP).len()), (Phase::Ready, 0));
}
