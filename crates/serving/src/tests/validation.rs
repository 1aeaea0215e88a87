//! Invalid specs, such as those stored under CRDs that check nothing.

use serde_json::json;
use sirdar_api::serving::{INFER_SERVICE, INSTANCE_SET, Ledger, Phase};

use super::{
    sim::{Sim, holds},
    *,
};

#[test]
fn f12_an_invalid_edit_names_its_field_and_disturbs_nothing() {
    let with = |changes| json!({"template": {"roles": [role("a", 2, image("v2")), role("b", 1, changes)]}});
    let containers =
        |containers| json!({"spec": {"template": {"spec": {"containers": containers}}}});
    let long = "x".repeat(45);
    for (changes, field) in [
        (json!({"replicas": 65}), "spec.replicas: must be"),
        (json!({"template": {"roles": []}}), "spec.template.roles: must list"),
        (
            json!({"template": {"schedulingStrategy": {"type": "priority"}}}),
            "schedulingStrategy.type: \"priority\"",
        ),
        (
            json!({"template": {"rollout": {"maxSurge": 0, "maxUnavailable": "0%"}}}),
            "template.rollout: max",
        ),
        (json!({"template": {"rollout": {"maxSurge": "many"}}}), "rollout.maxSurge: must be"),
        (with(json!({"name": "a"})), "roles[1].name: there is another role"),
        (with(json!({"name": "B"})), "roles[1].name: must be"),
        (with(json!({"name": long})), "roles[1].name: StatefulSet llm-0-xx"),
        (
            with(all([deployment(), json!({"name": long + "xxx"})])),
            "roles[1].name: Service service-llm-0-xx",
        ),
        (with(json!({"replicas": -1})), "roles[1].replicas: must be"),
        (with(priority(257)), "roles[1].priority: must be"),
        (with(json!({"workload": {"kind": "Job"}})), "roles[1].workload: must be"),
        (with(json!({"spec": {"replicas": null}})), "roles[1].spec.replicas: is missing"),
        (with(json!({"spec": {"selector": null}})), "roles[1].spec.selector: is missing"),
        (with(pod_labels(json!({"app": "other"}))), "roles[1].spec.selector: does not match"),
        (with(containers(json!([]))), "roles[1].spec.template.spec.containers: must list"),
        (
            with(containers(json!([{"resources": {"limits": {"cpu": "lots"}}}]))),
            "containers[0].resources.limits: cpu",
        ),
        (
            with(all([gang_of(2), json!({"spec": {"podManagementPolicy": "OrderedReady"}})])),
            "podManagementPolicy",
        ),
        (with(json!({"services": [{"name": "1st"}]})), "roles[1].services[0].name: must be"),
    ] {
        let mut sim = Sim::running(ordered([role("a", 2, json!({}))]));
        sim.edit_set(changes);
        assert_eq!(sim.settle(), "", "{field}");
        let status = sim.set_status();
        assert!(status.message.contains(field), "{field}: {}", status.message);
        assert_eq!(
            (status.phase, holds(&status, "Ready"), holds(&status, "Available")),
            (Phase::Invalid, false, true)
        );
        sim.assert_event(&format!("llm ValidateError: {}", status.message));
    }
}

#[test]
fn an_invalid_service_still_recovers_its_instances() {
    let mut sim = Sim::running(parallel([role("other", 1, json!({}))]));
    let service =
        json!({"metadata": {"name": "alone"}, "spec": parallel([role("a", 1, json!({}))])});
    sim.create(INFER_SERVICE, service);
    sim.settle();
    sim.patch(
        INFER_SERVICE,
        "alone",
        &json!({"spec": parallel([role("a", 5, json!({"spec": {"selector": null}}))])}),
    );
    sim.mark("alone-a-0-0", "CardUnhealthy");
    assert_eq!(sim.settle(), "-alone-a-0 +alone-a-0");
    assert_eq!(
        (sim.status(INFER_SERVICE, "alone").phase, sim.set_status().phase),
        (Phase::Invalid, Phase::Ready)
    );
}

#[test]
fn a_ledger_that_cannot_be_read_is_neither_guessed_at_nor_overwritten() {
    let mut sim = Sim::running(parallel([role("a", 1, json!({}))]));
    let annotations = json!({Ledger::ANNOTATION: r#"{"version":2,"data":{}}"#});
    sim.patch(INSTANCE_SET, "llm-0-a", &json!({"metadata": {"annotations": annotations}}));
    sim.edit("a", image("v2"));
    assert_eq!(sim.settle(), "");
    assert_eq!(sim.get(INSTANCE_SET, "llm-0-a")["metadata"]["annotations"], annotations);
    assert!(sim.set_status().message.contains("from a later Sirdar"));
}
