//! What is made from a role, and how it follows edits.

use serde_json::json;
use sirdar_api::{
    core::Kind,
    group::POD_GROUP,
    serving::{INFER_SERVICE, INSTANCE_SET, Phase, names::label},
};

use super::{
    sim::{Sim, holds, name},
    *,
};

fn node_port() -> Value {
    front(json!({"type": "NodePort", "ports": [{"port": 80, "nodePort": 30000}]}))
}

#[test]
fn children_have_the_labels_of_infer_operator() {
    let metric = json!({"type": "External", "external": {"metric": {"name": "queue"}}});
    let sim = Sim::running(parallel([role(
        "a",
        1,
        all([
            gang_of(2),
            node_port(),
            pod_labels(json!({"fault-scheduling": "grace"})),
            json!({"scalingPolicy": {"type": "HPA", "spec": {"maxReplicas": 4, "metrics": [metric]}}}),
            json!({"spec": {"template": {"metadata": {"annotations": {"huawei.com/schedule_policy": "chip8-node8-sp"}}}}}),
        ]),
    )]));
    let uid = &sim.get(INFER_SERVICE, "llm-0")["metadata"]["uid"];
    let own = json!({label::SERVICE: "llm-0", label::ROLE: "a"});
    let identity = all([own.clone(), json!({label::INDEX: "0", label::OPERATOR: "true"})]);
    let handed = all([own, json!({label::GANG: "true", label::STRATEGY: "Parallel"})]);
    let affinity = json!({"inferserviceid": uid});
    let grace = json!({"fault-scheduling": "grace"});
    let scaler = json!({label::SCALING_OWNER: "llm-0-a", label::OPERATOR: ""});
    for (kind, name, labels) in [
        (INFER_SERVICE, "llm-0", vec![&json!({label::SET: "llm", label::SERVICE_INDEX: "0"})]),
        (INSTANCE_SET, "llm-0-a", vec![&handed, &affinity]),
        (Kind::STATEFUL_SET, "llm-0-a-0", vec![&handed, &affinity, &identity, &grace]),
        (Kind::POD, "llm-0-a-0-1", vec![&json!({"app": "a"}), &affinity, &identity, &grace]),
        (Kind::SERVICE, "service-llm-0-a-0", vec![&identity]),
        (
            Kind::SERVICE,
            "front-llm-0-a",
            vec![&handed, &affinity, &identity, &json!({label::INDEX: ""})],
        ),
        (POD_GROUP, "pg-llm-0-a-0", vec![&handed, &identity]),
        (Kind::AUTOSCALER, "llm-0-a-scaler", vec![&handed, &affinity, &scaler]),
    ] {
        let mut found = sim.get(kind, name)["metadata"]["labels"].as_object().unwrap().clone();
        found.retain(|key, _| !key.starts_with("sirdar/"));
        let wanted = labels.into_iter().flat_map(|part| part.as_object().unwrap().clone());
        assert_eq!(Value::from(found), wanted.collect::<Value>(), "{name}");
    }

    let workload = &sim.get(Kind::STATEFUL_SET, "llm-0-a-0")["spec"];
    assert_eq!(workload["selector"], json!({"matchLabels": {"app": "a"}}));
    assert_eq!(
        [&workload["serviceName"], &workload["podManagementPolicy"]],
        ["service-llm-0-a-0", "Parallel"]
    );
    assert_eq!(
        workload["template"]["metadata"]["annotations"]["scheduling.k8s.io/group-name"],
        "pg-llm-0-a-0"
    );
    let group = sim.get(POD_GROUP, "pg-llm-0-a-0");
    assert_eq!(
        group["spec"],
        json!({"minMember": 2, "minResources": {"huawei.com/Ascend910": "16"}})
    );
    assert_eq!(group["metadata"]["annotations"]["huawei.com/schedule_policy"], "chip8-node8-sp");
    let autoscaler = &sim.get(Kind::AUTOSCALER, "llm-0-a-scaler")["spec"];
    assert_eq!(autoscaler["scaleTargetRef"]["name"], "llm-0-a");
    assert_eq!(
        autoscaler["metrics"][0]["external"]["metric"]["selector"]["matchLabels"],
        json!({label::SERVICE: "llm-0", label::METRIC_ROLE: "a", label::SET: "llm"})
    );
}

#[test]
fn f10_metadata_and_services_follow_edits_and_what_others_added_stays() {
    let metadata = |key: &str| json!({"labels": {key: "1"}, "annotations": {key: "1"}});
    let listed = |key, spec| json!([{"name": "front", "metadata": metadata(key), "spec": spec}]);
    let sticky = json!({"ports": [{"port": 80}], "sessionAffinity": "ClientIP"});
    let mut sim = Sim::running(parallel([role(
        "a",
        1,
        json!({"metadata": metadata("old"), "services": listed("old-own", sticky)}),
    )]));
    let foreign = json!({"metadata": metadata("foreign"), "spec": {"externalIPs": ["192.0.2.1"]}});
    sim.patch(Kind::SERVICE, "front-llm-0-a", &foreign);

    sim.edit("a", json!({"metadata": null}));
    sim.edit("a", json!({"metadata": metadata("new"), "services": listed("new-own", json!({"ports": [{"port": 81}]}))}));
    assert_eq!(sim.settle(), "");
    let keys = |kind, name, member: &str| {
        let all = sim.get(kind, name)["metadata"][member].as_object().unwrap().keys();
        all.filter(|key| !key.contains('/')).cloned().collect::<Vec<_>>().join(" ")
    };
    for member in ["labels", "annotations"] {
        assert_eq!(keys(INSTANCE_SET, "llm-0-a", member), "new");
        assert_eq!(keys(Kind::STATEFUL_SET, "llm-0-a-0", member), "new");
        assert_eq!(keys(Kind::SERVICE, "front-llm-0-a", member), "foreign new new-own");
    }
    assert_eq!(
        sim.get(Kind::SERVICE, "front-llm-0-a")["spec"],
        json!({"ports": [{"port": 81}], "externalIPs": ["192.0.2.1"]})
    );
    assert_eq!(sim.get(INSTANCE_SET, "llm-0-a")["metadata"]["annotations"], json!({"new": "1"}));

    sim.edit_set(json!({"template": {"roles": [role("b", 1, json!({}))]}}));
    sim.settle();
    assert_eq!(
        (sim.names(INSTANCE_SET), sim.names(Kind::SERVICE)),
        (vec!["llm-0-b"], vec!["service-llm-0-b-0"])
    );
}

#[test]
fn f10_taking_over_restarts_nothing_but_an_edit_made_meanwhile_is_rolled_out() {
    let mut sim = Sim::running(parallel([role("a", 2, gang_of(2)), role("b", 2, deployment())]));
    for kind in [Kind::STATEFUL_SET, Kind::DEPLOYMENT, Kind::SERVICE, POD_GROUP] {
        let metadata =
            json!({"labels": {label::REVISION: null, label::FORMED: null}, "annotations": null});
        for object in sim.list(kind).cloned().collect::<Vec<_>>() {
            sim.patch(
                kind,
                name(&object),
                &json!({"metadata": metadata, "spec": {"publishNotReadyAddresses": null}}),
            );
        }
    }
    sim.run_kubernetes();
    sim.patch(Kind::STATEFUL_SET, "llm-0-a-1", &json!({"metadata": {"ownerReferences": null}}));
    sim.patch(
        Kind::SERVICE,
        "service-llm-0-a-0",
        &json!({"spec": {"selector": {label::SNAPSHOT_ACTIVE: "true"}}}),
    );
    sim.edit("b", image("v2"));
    assert_eq!(sim.settle(), "-b-1 +b-1 -b-0 +b-0");
    assert_eq!(
        sim.get(Kind::STATEFUL_SET, "llm-0-a-1")["metadata"]["ownerReferences"][0]["name"],
        "llm-0-a"
    );
    let service = &sim.get(Kind::SERVICE, "service-llm-0-a-0")["spec"];
    assert!(
        service["publishNotReadyAddresses"] == true
            && service["selector"][label::SNAPSHOT_ACTIVE].is_null()
    );
}

#[test]
fn f11_every_container_learns_its_place_in_a_set_or_alone() {
    let two = json!({"spec": {"template": {"spec": {"containers": [container("v1"), {"name": "side", "image": "v1"}]}}}});
    let template = parallel([role("a", 2, all([two, node_port()]))]);
    let mut sim = Sim::new(template.clone());
    sim.edit_set(json!({"replicas": 2}));
    for name in ["alone", "alone-7"] {
        sim.create(INFER_SERVICE, json!({"metadata": {"name": name}, "spec": template}));
    }
    sim.settle();
    for (service, index, name, port) in [
        ("llm-1", "1", "llm", 30001),
        ("alone", "0", "alone", 30000),
        ("alone-7", "0", "alone-7", 30000),
    ] {
        let wanted = json!([
            {"name": "INSTANCE_INDEX", "value": "1"},
            {"name": "INSTANCE_ROLE", "value": "a"},
            {"name": "INFER_SERVICE_INDEX", "value": index},
            {"name": "INFER_SERVICE_NAME", "value": name},
        ]);
        let containers = &sim.get(Kind::POD, &format!("{service}-a-1-0"))["spec"]["containers"];
        assert_eq!([&containers[0]["env"], &containers[1]["env"]], [&wanted; 2]);
        assert_eq!(
            sim.get(Kind::SERVICE, &format!("front-{service}-a"))["spec"]["ports"][0]["nodePort"],
            port
        );
    }
}

#[test]
fn f14_the_scale_selector_matches_one_pod_of_each_instance() {
    let size = json!({"spec": {"replicas": 3}});
    let mut sim = Sim::running(parallel([
        role("a", 2, size.clone()),
        role("b", 2, all([size, deployment()])),
        role("c", 2, json!({})),
    ]));
    sim.remove(Kind::POD, "llm-0-a-0-0");
    sim.settle();
    for set in sim.names(INSTANCE_SET) {
        let selector = sim.status(INSTANCE_SET, set).label_selector;
        let terms = || selector.split(',').map(|term| term.split_once('=').unwrap());
        let selected = sim
            .list(Kind::POD)
            .filter(|pod| terms().all(|(key, value)| pod["metadata"]["labels"][key] == value));
        assert_eq!(
            selected.map(|pod| &pod["metadata"]["labels"][label::INDEX]).collect::<Vec<_>>(),
            ["0", "1"],
            "{set}"
        );
    }
}

#[test]
fn f16_ranks_can_resolve_each_other_before_they_are_ready() {
    let sim = Sim::running(parallel([role("a", 1, json!({})), role("b", 1, deployment())]));
    let spec = |name| &sim.get(Kind::SERVICE, name)["spec"];
    let (headless, balanced) = (spec("service-llm-0-a-0"), spec("service-llm-0-b-0"));
    assert!(headless["clusterIP"] == "None" && headless["publishNotReadyAddresses"] == true);
    assert!(balanced["clusterIP"].is_null() && balanced["publishNotReadyAddresses"].is_null());
    assert_eq!(balanced["ports"], json!([{"name": "infer", "port": 8080, "targetPort": 8080}]));
}

#[test]
fn a_role_that_asks_for_snapshots_starts_and_says_that_it_has_none() {
    let sim = Sim::running(parallel([role(
        "a",
        1,
        json!({"metadata": {"labels": {label::SNAPSHOT: "true"}}}),
    )]));
    let status = sim.status(INSTANCE_SET, "llm-0-a");
    assert!(status.phase == Phase::Ready && !holds(&status, "ContainerSnapshot"));
    assert!(status.message.contains("snapshots are not supported"));
}
