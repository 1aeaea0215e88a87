//! Gangs are bound whole or not at all, whatever goes wrong on the way.

use itertools::Itertools;
use serde_json::{Value, json};
use sirdar_api::{
    core::{Key, Pod},
    group::POD_GROUP,
};
use sirdar_scheduler::{State, Subject, explain};
use sirdar_testkit::{Kind, Scope, eventually};

use crate::cluster::*;

#[tokio::test]
async fn a_gang_waits_whole_says_why_and_is_bound_in_one_write_each() {
    let rig = bare().start().await;
    add_nodes(&rig, 2).await;
    let foreign = json!({
        "metadata": {"annotations": {"huawei.com/AscendReal": "Ascend910-0,Ascend910-5"}},
        "spec": {"schedulerName": "default-scheduler", "nodeName": "n1"},
    });
    rig.create(Kind::POD, with(pod("foreign", json!({CHIPS: 2})), foreign)).await;
    let _control = scheduler(&rig, &[]).await;

    // Job controllers create pods only for a group that has been admitted without them.
    let spec = json!({"minMember": 2, "minResources": {CHIPS: 16}});
    rig.create(POD_GROUP, json!({"metadata": {"name": "big"}, "spec": spec})).await;
    wait_for_phase(&rig, "big", "Inqueue").await;
    for index in 0..2 {
        rig.create(Kind::POD, member("big", index, 8)).await;
    }
    let message = group_waits(&rig, "big", "NotEnoughResources").await;
    assert!(message.contains("n1") && message.contains("To unblock"), "{message}");
    pod_waits(&rig, "big-0", "To unblock").await;
    let why = explain(rig.cluster(), Subject::Job(Key::new("default", "big")), &Default::default())
        .await
        .unwrap()
        .unwrap();
    assert_eq!(
        (why.state, why.nearest.as_ref().unwrap().node.as_str()),
        (State::Waiting, "n1"),
        "{why}"
    );
    assert!(message.starts_with(&why.summary), "{why}\n{message}");
    rig.kubectl(&["create", "role", "reader", "--verb=get,list", "--resource=pods,podgroups"])
        .await
        .success();
    rig.kubectl(&[
        "create",
        "rolebinding",
        "reader",
        "--role=reader",
        "--serviceaccount=default:user",
    ])
    .await
    .success();
    let user = rig.kubeconfig_for("default", "user").await;
    let told =
        rig.sirdar(&["why", "pod/big-0", "--kubeconfig", user.to_str().unwrap()]).await.success();
    assert!(
        told.contains(&why.summary) && told.contains("what the scheduler last wrote"),
        "{told}"
    );

    // A terminating pod keeps its chips, so the pods that pass the gang must go around them.
    rig.delete(Kind::POD, "foreign").await;
    let pods = rig.cluster().watch::<Pod>().await.unwrap();
    let (writes, mut written) = tokio::sync::mpsc::unbounded_channel();
    pods.on_change(move |old, new| {
        if let (Some(_), Some(new)) = (old, new) {
            let _ = writes.send(new.metadata.name.clone());
        }
    });
    add_gang(&rig, "small", 7, 2, json!({})).await;
    let small = bound(&rig, "small", 7).await;
    let on_n1: Vec<_> = small.iter().filter(|pod| node_of(pod) == "n1").collect();
    let chips = on_n1.iter().flat_map(|pod| annotation(pod, CHIPS).split(',')).sorted().join(" ");
    assert_eq!(chips, [1, 2, 3, 4, 6, 7].map(|id| format!("Ascend910-{id}")).join(" "));
    assert!(on_n1.iter().map(|pod| annotation(pod, "predicate-time")).all_unique());
    for (rank, pod) in small.iter().enumerate() {
        assert_eq!(annotation(pod, "hccl/rankIndex"), rank.to_string());
        assert_eq!(annotation(pod, "distributed-job"), "true");
    }
    wait_for_phase(&rig, "small", "Running").await;
    eventually("the watch", async || {
        pods.with_prefix("default", "small").iter().all(|pod| pod.node().is_some()).then_some(())
    })
    .await;
    let writes =
        std::iter::from_fn(|| written.try_recv().ok()).filter(|name| name.starts_with("small"));
    assert_eq!(writes.count(), 7);
    assert_eq!(count_bound(&rig, "big").await, 0);

    // Finished pods hold nothing.
    rig.delete_now(Kind::POD, "foreign").await;
    for index in 0..7 {
        rig.patch_status(Kind::POD, format!("small-{index}"), json!({"phase": "Succeeded"})).await;
    }
    assert_no_chip_is_shared(&bound(&rig, "big", 2).await);
    assert_eq!(wait_for_phase(&rig, "small", "Completed").await["status"]["succeeded"], 7);
    let conditions = wait_for_phase(&rig, "big", "Running").await["status"]["conditions"].take();
    assert_eq!(
        (conditions.as_array().unwrap().len(), &conditions[0]["type"]),
        (1, &json!("Scheduled"))
    );
}

#[tokio::test]
async fn a_half_bound_gang_is_completed_or_released() {
    let rig = bare().start().await;
    add_nodes(&rig, 5).await;
    // What a scheduler that died after the first Binding of each gang leaves behind.
    let all_chips = (0..8).map(|id| format!("Ascend910-{id}")).join(",");
    for (name, pods, node) in [("fits", 2, "n0"), ("too-big", 5, "n1")] {
        add_gang(&rig, name, pods, 8, json!({})).await;
        let first = rig
            .cluster()
            .get::<Pod>(&Key::new("default", format!("{name}-0")))
            .await
            .unwrap()
            .unwrap();
        rig.cluster()
            .bind(&first.metadata, node, &json!({CHIPS: all_chips, "hccl/rankIndex": "0"}))
            .await
            .unwrap();
    }
    rig.apply(
        "
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: refuse}
webhooks:
  - name: not.this.one
    rules: [{apiGroups: [''], apiVersions: [v1], operations: [CREATE], resources: [pods/binding]}]
    matchConditions: [{name: one, expression: \"request.name == 'refused-1'\"}]
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig: {service: {namespace: default, name: absent}}
",
    )
    .await;
    let _control = scheduler(&rig, &["--completion-timeout", "2s"]).await;
    let fits = bound(&rig, "fits", 2).await;
    assert_eq!(annotation(&fits[1], "hccl/rankIndex"), "1");

    let absent = sirdar_api::core::Meta {
        namespace: "default".into(),
        name: "refused-1".into(),
        ..Default::default()
    };
    let in_force = async || {
        rig.cluster().bind(&absent, "n0", &json!({})).await.err().filter(|it| !it.is_not_found())
    };
    eventually("the webhook to take effect", in_force).await;
    add_gang(&rig, "refused", 2, 1, json!({})).await;
    assert!(event(&rig, "refused-1", "FailedBinding").await.contains("not.this.one"));
    for released in ["too-big-0", "refused-0"] {
        rig.wait_for(Kind::POD, released, |pod| pod["metadata"]["deletionTimestamp"].is_string())
            .await;
        event(&rig, released, "GangReleased").await;
    }
    assert_eq!(count_bound(&rig, "too-big").await, 1);
    assert!(
        bound(&rig, "fits", 2)
            .await
            .iter()
            .all(|pod| pod["metadata"]["deletionTimestamp"].is_null())
    );
}

#[tokio::test]
async fn no_chip_is_given_twice_when_the_scheduler_or_the_api_server_is_killed() {
    let mut rig = bare().start().await;
    add_nodes(&rig, 40).await;
    let mut random = fastrand::Rng::with_seed(7);
    let sizes: Vec<_> =
        (0..45).map(|_| (random.usize(2..=8), [1, 1, 2, 4][random.usize(..4)])).collect();
    for (number, (pods, chips)) in sizes.iter().enumerate() {
        add_gang(&rig, &format!("gang-{number}"), *pods, *chips, json!({})).await;
    }
    let (bindings, mut seen) = tokio::sync::mpsc::unbounded_channel();
    rig.cluster().watch::<Pod>().await.unwrap().on_change(move |_, new| {
        if new.is_some_and(|pod| pod.node().is_some()) {
            let _ = bindings.send(());
        }
    });
    let mut control = scheduler(&rig, &["--completion-timeout", "2s"]).await;
    let mut count = 0;
    for kill_at in [1, 30, 60, 90] {
        while count < kill_at {
            seen.recv().await.unwrap();
            count += 1;
        }
        if kill_at < 90 {
            control.restart();
        } else {
            rig.control_plane().restart_api_server().await.unwrap();
        }
    }

    // A gang that a new process can no longer complete is released, and its pods stay Terminating here.
    let is_settled = |pods: &[Value]| {
        let live = pods.iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null());
        let gangs = live.into_group_map_by(|pod| pod["metadata"]["labels"]["job"].to_string());
        pods.iter().all(|pod| pod["status"]["conditions"].is_array())
            && gangs.values().all(|gang| gang.iter().map(|pod| is_bound(pod)).all_equal())
    };
    let pods = rig.wait_for_all(Kind::POD, Scope::all(), is_settled).await;
    assert_no_chip_is_shared(&pods);
    assert!(!pods.iter().all(is_bound), "the cluster was meant to be too small");
    let ranks = pods.iter().filter(|pod| is_bound(pod));
    assert!(
        ranks
            .map(|pod| (
                pod["metadata"]["labels"]["job"].to_string(),
                annotation(pod, "hccl/rankIndex")
            ))
            .all_unique()
    );
}

#[tokio::test]
async fn gangs_are_bound_whole_while_the_api_server_throttles_the_scheduler() {
    let rig = bare().start().await;
    add_nodes(&rig, 24).await;
    rig.apply(
        "
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata: {name: narrow}
spec: {type: Limited, limited: {nominalConcurrencyShares: 2, borrowingLimitPercent: 0, limitResponse: {type: Reject}}}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata: {name: narrow}
spec:
  matchingPrecedence: 10
  priorityLevelConfiguration: {name: narrow}
  rules:
    - subjects: [{kind: Group, group: {name: 'system:serviceaccounts'}}]
      resourceRules: [{verbs: [create], apiGroups: [''], resources: [pods/binding], namespaces: ['*']}]
",
    )
    .await;
    rig.kubectl(&["wait", "flowschema/narrow", "--for=condition=Dangling=False"]).await.success();
    let _control = scheduler(&rig, &[]).await;
    // Whether requests overlap enough to be refused is down to timing, so it may take several rounds.
    for round in 0.. {
        let name = format!("round-{round}");
        add_gang(&rig, &name, 24, 8, json!({})).await;
        let pods = bound(&rig, &name, 24).await;
        assert_no_chip_is_shared(&pods);
        let metrics = rig.kubectl(&["get", "--raw", "/metrics"]).await.success();
        let mut refusals = metrics.lines().filter(|line| line.contains("flowcontrol_rejected"));
        if refusals.any(|line| line.contains("narrow")) {
            break;
        }
        assert!(round < 20, "no Binding was ever throttled");
        for pod in pods {
            rig.delete_now(Kind::POD, pod["metadata"]["name"].as_str().unwrap()).await;
        }
    }
}

#[tokio::test]
async fn what_cannot_be_honoured_waits_and_is_named() {
    let rig = bare().start().await;
    let rings = json!({"metadata": {"labels": {"accelerator-type": "module"}}});
    rig.create(Kind::NODE, with(node("n0"), rings)).await;
    let _control = scheduler(&rig, &[]).await;
    let one = || json!({CHIPS: 1});
    let claim = json!({"spec": {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}});
    let mut cases = vec![
        ("three", json!({CHIPS: 3}), json!({}), "1, 2, 4"),
        ("hami", json!({"huawei.com/Ascend910B3": 1}), json!({}), "HAMi"),
        (
            "tor",
            one(),
            json!({"metadata": {"labels": {"tor-affinity": "normal-schema"}}}),
            "tor-affinity",
        ),
        (
            "policy",
            one(),
            json!({"metadata": {"annotations": {"huawei.com/schedule_policy": "fast"}}}),
            "chip8-node8",
        ),
        (
            "dra",
            one(),
            json!({"spec": {"resourceClaims": [{"name": "a", "resourceClaimName": "a"}]}}),
            "resourceClaims",
        ),
        (
            "percent",
            json!({"huawei.com/vnpu-number": 1, "huawei.com/vnpu-cores": 120}),
            json!({}),
            "from 1 to 100",
        ),
        (
            "orphan",
            one(),
            json!({"metadata": {"annotations": {"scheduling.k8s.io/group-name": "late"}}}),
            "late",
        ),
        ("mounts", one(), claim, "PersistentVolumeClaim data"),
    ];
    // Older API servers drop the field.
    let has_claims = *rig.cluster().version().await.unwrap() >= *"v1.34";
    cases.retain(|(name, ..)| has_claims || *name != "dra");
    for (name, limits, more, _) in &cases {
        rig.create(Kind::POD, with(pod(name, limits.clone()), more.clone())).await;
    }
    rig.create(
        Kind::POD,
        with(pod("gated", one()), json!({"spec": {"schedulingGates": [{"name": "hold"}]}})),
    )
    .await;
    rig.create(Kind::POD, with(pod("other", one()), json!({"spec": {"schedulerName": "other"}})))
        .await;
    for (name, _, _, text) in &cases {
        pod_waits(&rig, name, text).await;
    }
    let why = async |name| {
        explain(rig.cluster(), Subject::Pod(Key::new("default", name)), &Default::default())
            .await
            .unwrap()
    };
    assert!(why("gated").await.unwrap().to_string().contains("scheduling gate hold"));
    assert_eq!(why("other").await.unwrap().state, State::OtherScheduler);
    assert!(why("absent").await.is_none());

    rig.patch(Kind::POD, "gated", json!({"spec": {"schedulingGates": null}})).await;
    rig.create(POD_GROUP, json!({"metadata": {"name": "late"}, "spec": {"minMember": 1}})).await;
    rig.apply(
        "
apiVersion: v1
kind: PersistentVolume
metadata: {name: disk}
spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], hostPath: {path: /data}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data, annotations: {pv.kubernetes.io/bind-completed: 'yes'}}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}, volumeName: disk}
",
    )
    .await;
    for name in ["gated", "orphan", "mounts"] {
        rig.wait_for(Kind::POD, name, is_bound).await;
    }
    let other = rig.get(Kind::POD, "other").await.unwrap();
    assert!(!is_bound(&other) && other["status"]["conditions"].is_null());
}
