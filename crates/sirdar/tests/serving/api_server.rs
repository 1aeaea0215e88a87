//! With no controllers: the test says when a workload is ready.

use serde_json::{Value, json};
use sirdar_api::{
    group::POD_GROUP,
    serving::{INFER_SERVICE, INFER_SERVICE_SET, INSTANCE_SET, names::label},
};
use sirdar_testkit::{Kind, Rig, Scope};

use super::*;

async fn make_ready(rig: &Rig, name: &str) {
    let workload = rig.wait_for(Kind::STATEFUL_SET, name, |_| true).await;
    let (pods, generation) = (&workload["spec"]["replicas"], &workload["metadata"]["generation"]);
    let status = json!({"observedGeneration": generation, "replicas": pods, "readyReplicas": pods, "updatedReplicas": pods});
    rig.patch_status(Kind::STATEFUL_SET, name, status).await;
}

/// Changes whenever anything of a service is written.
async fn versions(rig: &Rig, service: &str) -> Vec<Value> {
    let mut objects = Vec::from_iter(rig.get(INFER_SERVICE, service).await);
    for kind in [INSTANCE_SET, Kind::STATEFUL_SET, Kind::DEPLOYMENT, Kind::SERVICE, POD_GROUP] {
        objects.extend(rig.list_in(kind, &of_service(service)).await);
    }
    objects.iter().map(|object| object["metadata"]["resourceVersion"].clone()).collect()
}

#[tokio::test]
async fn roles_start_in_order_and_a_restart_rewrites_nothing() {
    let rig = Rig::bare().sirdar(BIN).start().await;
    let mut control = rig.control(&ONLY_SERVING).await;
    let mut set = example("llm");
    apply_until(&rig, &set, |status| {
        status["message"] == "llm-0: decode: llm-0-decode-0: 0 of 2 pods ready"
    })
    .await;
    let waiting =
        rig.wait_for(INSTANCE_SET, "llm-0-router", |it| it["status"]["phase"] == "Waiting").await;
    assert_eq!(waiting["status"]["waitingFor"], "decode");
    assert_eq!(names(&rig, Kind::STATEFUL_SET, &Scope::all()).await, ["llm-0-decode-0"]);
    let table = rig.kubectl(&["get", "ist", "llm-0-router"]).await.success();
    assert!(table.contains("INSTANCES") && table.contains("waiting for decode"), "{table}");

    make_ready(&rig, "llm-0-decode-0").await;
    make_ready(&rig, "llm-0-prefill-0").await;
    rig.wait_for(INFER_SERVICE, "llm-0", |it| it["status"]["roles"][1]["readyReplicas"] == 1).await;
    assert!(rig.list(Kind::DEPLOYMENT).await.is_empty());
    make_ready(&rig, "llm-0-prefill-1").await;
    apply_until(&rig, &set, |status| {
        status["message"] == "llm-0: router: llm-0-router-0: 0 of 1 pods ready"
    })
    .await;
    for (name, phase) in
        [("llm-0-decode", "Ready"), ("llm-0-prefill", "Ready"), ("llm-0-router", "Starting")]
    {
        rig.wait_for(INSTANCE_SET, name, |it| it["status"]["phase"] == phase).await;
    }

    // The queue is first come, first served, so a later set shows that the earlier one has had its turn.
    let before = versions(&rig, "llm-0").await;
    control.restart();
    apply_until(&rig, &example("later"), |status| status["phase"] == "Starting").await;
    assert_eq!(versions(&rig, "llm-0").await, before);

    // A template that the API server would refuse costs no instance, and holds back the rest of its edit.
    container(&mut set, "decode")["image"] = json!("engine:2");
    container(&mut set, "router")["name"] = json!("Not A Name");
    let status = apply_until(&rig, &set, |status| status["phase"] == "Invalid").await;
    assert!(text(&status["message"]).contains("spec.template.spec.containers[0].name"), "{status}");
    wait_for_event(&rig, "ValidateError", "containers[0].name").await;
    assert_eq!(versions(&rig, "llm-0").await[1..], before[1..]);

    container(&mut set, "router")["name"] = json!("router");
    container(&mut set, "decode")["resource"] = json!({});
    let is_named = |status: &Value| text(&status["message"]).contains("containers[0].resource\"");
    apply_until(&rig, &set, is_named).await;
    assert_eq!(versions(&rig, "llm-0").await[1..], before[1..]);

    let table = rig.sirdar(&["get", "services"]).await.success();
    assert!(table.contains("llm-0") && table.contains("later-0"), "{table}");
    rig.wait_for(INFER_SERVICE, "later-0", |it| it["status"]["roles"][1]["phase"] == "Waiting")
        .await;
    let why = rig.sirdar(&["why", "service/later-0"]).await.success();
    assert!(why.contains("waiting for decode") && why.contains("0 of 2 pods ready"), "{why}");

    rig.kubectl(&["scale", "iss/later", "--replicas=0"]).await.success();
    rig.wait_for(INFER_SERVICE_SET, "later", |it| it["status"]["phase"] == "Stopped").await;
    assert_eq!(names(&rig, INFER_SERVICE, &Scope::all()).await, ["llm-0"]);
}

#[tokio::test]
async fn mistakes_are_refused_or_named_and_harm_nothing_else() {
    let rig = Rig::bare().controllers(&["horizontalpodautoscaling"]).sirdar(BIN).start().await;
    let _control = rig.control(&ONLY_SERVING).await;
    for (pointer, value, complaint) in [
        ("/spec/template/roles/1/name", json!("decode"), "spec.template.roles[1]: Duplicate value"),
        (
            "/spec/template/roles/0/spec/selector",
            Value::Null,
            "roles[0].spec.selector: Required value",
        ),
        (
            "/spec/template/schedulingStrategy/type",
            json!("priority"),
            "schedulingStrategy.type: Unsupported value",
        ),
        ("/spec/template/roles/0/priority", json!(257), "priority must be from 1 to 256"),
        ("/spec/template/roles/0/replicas", json!(-1), "roles[0].replicas: Invalid value"),
        ("/spec/template/roles/0/workload/kind", json!("Job"), "workload.kind: Unsupported value"),
        ("/spec/template/rollout/maxSurge", json!("many"), "rollout.maxSurge: Invalid value"),
        ("/spec/template/rollout/maxSurge", json!(-1), "rollout.maxSurge: Invalid value"),
        (
            "/spec/template/rollout",
            json!({"pause": true}),
            "unknown field \"spec.template.rollout.pause\"",
        ),
    ] {
        let mut set = example("refused");
        set["spec"]["template"]["rollout"] = json!({"maxSurge": "25%", "maxUnavailable": 1});
        *set.pointer_mut(pointer).unwrap() = value;
        let error = rig.try_apply(&set).await.unwrap_err().to_string();
        assert!(error.contains(complaint), "{error}");
    }

    let status =
        apply_until(&rig, &example(&"x".repeat(46)), |status| status["phase"] == "Invalid").await;
    assert!(
        text(&status["message"]).starts_with("spec.template.roles[0].name: Service service-xx"),
        "{status}"
    );
    wait_for_event(&rig, "ValidateError", "63 is the most").await;

    let mut unlabelled =
        json!({"metadata": {"name": "alone"}, "spec": role(&mut example(""), "prefill")});
    rig.create(INSTANCE_SET, unlabelled.clone()).await;
    wait_for_event(&rig, "ValidateError", "inferservice-name is missing").await;
    unlabelled["metadata"]["labels"] = json!({label::SERVICE: "solo", label::ROLE: "prefill"});
    rig.patch(INSTANCE_SET, "alone", unlabelled).await;
    rig.wait_for(Kind::STATEFUL_SET, "solo-prefill-1", |_| true).await;

    // A node port that is taken and an autoscaler without a maximum keep no instance from starting.
    let taken = json!({"type": "NodePort", "ports": [{"port": 80, "nodePort": 30080}]});
    rig.create(Kind::SERVICE, json!({"metadata": {"name": "squatter"}, "spec": taken})).await;
    let mut set = example("llm");
    set["spec"]["template"]["schedulingStrategy"]["type"] = json!("Parallel");
    role(&mut set, "router")["services"][0]["spec"] = taken;
    container(&mut set, "decode")["comand"] = json!(["serve"]);
    let prefill = role(&mut set, "prefill");
    prefill["scalingPolicy"] = json!({"type": "HPA", "spec": {"minReplicas": 2}});
    prefill["replicas"] = Value::Null;
    rig.try_apply(&set).await.unwrap();
    wait_for_event(&rig, "ServiceCreateError", "already allocated").await;
    wait_for_event(
        &rig,
        "UnknownField",
        "ignored unknown field \"spec.template.spec.containers[0].comand",
    )
    .await;
    let scaling = |it: &Value| it["status"]["scalingResourceStatus"].clone();
    rig.wait_for(INSTANCE_SET, "llm-0-prefill", |it| {
        text(&scaling(it)["message"]).contains("maxReplicas")
    })
    .await;
    rig.wait_for(Kind::DEPLOYMENT, "llm-0-router-0", |_| true).await;

    rig.delete(Kind::SERVICE, "squatter").await;
    rig.kubectl(&["scale", "ist/llm-0-prefill", "--replicas=3"]).await.success();
    role(&mut set, "prefill")["scalingPolicy"]["spec"]["maxReplicas"] = json!(4);
    apply_until(&rig, &set, |status| !text(&status["message"]).contains("refused")).await;
    rig.wait_for(INSTANCE_SET, "llm-0-prefill", |it| {
        scaling(it)["ready"] == true && it["status"]["replicas"] == 3
    })
    .await;

    // With no metrics, Kubernetes' autoscaler still keeps to its bounds.
    role(&mut set, "prefill")["scalingPolicy"]["spec"]["minReplicas"] = json!(4);
    role(&mut set, "router")["services"][0]["spec"] = json!({"ports": [{"port": 81}]});
    rig.try_apply(&set).await.unwrap();
    rig.wait_for(Kind::STATEFUL_SET, "llm-0-prefill-3", |_| true).await;
    rig.wait_for(Kind::SERVICE, "front-llm-0-router", |it| it["spec"]["type"] == "ClusterIP").await;
}

#[tokio::test]
async fn pods_leave_a_node_that_stays_lost_unless_they_opt_out() {
    let rig = Rig::bare().sirdar(BIN).start().await;
    let _control = rig.control(&["--only", "serving", "--node-lost-after", "1s"]).await;
    let ready = |status| json!({"conditions": [{"type": "Ready", "status": status}]});
    rig.create(Kind::NODE, json!({"metadata": {"name": "n0"}, "status": ready("True")})).await;
    for mode in ["off", "grace"] {
        let labels = json!({label::SERVICE: "llm-0", "fault-scheduling": mode});
        let spec = json!({"nodeName": "n0", "containers": [{"name": "main", "image": "engine"}]});
        rig.create(Kind::POD, json!({"metadata": {"name": mode, "labels": labels}, "spec": spec}))
            .await;
    }
    rig.patch_status(Kind::NODE, "n0", ready("Unknown")).await;
    wait_for_event(&rig, "NodeLost", "n0 has not been ready for 1 s").await;
    assert_eq!(names(&rig, Kind::POD, &Scope::all()).await, ["off"]);
}
