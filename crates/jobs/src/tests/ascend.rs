use sirdar_api::recovery::{Actor, Cause, Fault, Scope, Verdict};

use super::*;

/// A PyTorch job of a master and two workers with eight chips each, changed by a merge patch.
pub fn job(patch: Value) -> Value {
    let roles = json!({"Master": {"template": template(8)}, "Worker": {"replicas": 2, "template": template(8)}});
    merged(
        json!({"metadata": {"labels": {"framework": "pytorch"}}, "spec": {"replicaSpecs": roles}}),
        &patch,
    )
}

fn with_leader(framework: &str, leader: &str, chips: u32) -> Value {
    let roles = json!({"Master": null, leader: {"template": template(chips)}});
    job(json!({"metadata": {"labels": {"framework": framework}}, "spec": {"replicaSpecs": roles}}))
}

fn exit_code_job(run_policy: Value) -> Value {
    job(
        json!({"spec": {"runPolicy": run_policy, "replicaSpecs": {"Worker": {"restartPolicy": "ExitCode"}}}}),
    )
}

#[test]
fn each_framework_gets_its_variables() {
    let torch = World::new(job(json!({"metadata": {"annotations": {"sp-block": "16"}}})));
    torch.assert_env(
        "worker-1",
        "RANK=2 WORLD_SIZE=24 LOCAL_WORLD_SIZE=8 LOCAL_RANK=0,1,2,3,4,5,6,7 MASTER_ADDR=10.96.0.9 MASTER_PORT=2222
         REPLICA_TYPE=Worker MINDX_TASK_ID=U MINDX_SERVER_IP=clusterd-grpc-svc.mindx-dl.svc.cluster.local
         HostNetwork=false HCCL_LOGIC_SUPERPOD_ID=1 HIGH_AVAILABILITY=
         ASCEND_VISIBLE_DEVICES=metadata.annotations['huawei.com/Ascend910']",
    );
    assert_eq!(torch.pods["worker-1"]["metadata"]["annotations"]["hccl/rankIndex"], "2");
    assert_eq!(torch.pods["master-0"]["spec"]["containers"][0]["ports"][0]["containerPort"], 2222);
    assert_eq!(torch.pods["master-0"]["spec"]["schedulerName"], "volcano");

    let spore = World::new(with_leader("mindspore", "Scheduler", 0));
    spore.assert_env("scheduler-0", "MS_SCHED_HOST=status.podIP MS_ROLE=MS_SCHED MS_WORKER_NUM=16 NPU_POD=false ASCEND_VISIBLE_DEVICES=");
    spore.assert_env("worker-1", "MS_SCHED_HOST=10.96.0.9 MS_NODE_RANK=1 MS_LOCAL_WORKER=8 MS_ROLE=MS_WORKER NPU_POD=true MS_SERVER_NUM=0");

    let flow = World::new(with_leader("tensorflow", "Chief", 8));
    flow.assert_env(
        "chief-0",
        "CM_CHIEF_IP=status.podIP CM_RANK=0 CM_WORKER_SIZE=24 CM_CHIEF_DEVICE=0",
    );
    flow.assert_env(
        "worker-0",
        "CM_CHIEF_IP=10.96.0.9 CM_RANK=1 CM_WORKER_IP=status.podIP CM_CHIEF_PORT=2222",
    );
}

#[test]
fn labels_and_requests_change_the_variables() {
    let workers = |limits: Value| {
        let containers =
            json!([{"name": "ascend", "image": "i", "env": null, "resources": {"limits": limits}}]);
        json!({"spec": {"replicaSpecs": {"Worker": {"template": {"spec": {"containers": containers}}}}}})
    };
    let labels = |labels: Value| json!({"metadata": {"labels": labels}});
    let share = ["aicoreQuota", "hbmQuota", "policy"]
        .map(|key| (format!("huawei.com/scheduler.softShareDev.{key}"), "8"));
    let strategies = |list: &str| json!({"metadata": {"annotations": {"recover-strategy": list}}});
    for (patch, wanted) in [
        (labels(json!({"jobID": "s", "app": "server"})), "MINDX_TASK_ID=s APP_TYPE=server RANK="),
        (labels(share.into_iter().collect()), "WORLD_SIZE=3 LOCAL_RANK=0 ASCEND_VISIBLE_DEVICES="),
        (
            labels(json!({"super-pod-affinity": "soft"})),
            "HCCL_LOGIC_SUPERPOD_ID=metadata.annotations['super-pod-rank']",
        ),
        (
            labels(json!({"subHealthyStrategy": "hotSwitch"})),
            "HIGH_AVAILABILITY=recover PROCESS_RECOVER=on HCCL_ASYNC_ERROR_HANDLING=",
        ),
        (
            workers(json!({"huawei.com/npu-core": 4})),
            "RANK=1 WORLD_SIZE= LOCAL_RANK= ASCEND_VISIBLE_DEVICES=",
        ),
        (
            workers(json!({"huawei.com/Ascend910": 2, "cpu": 1})),
            "WORLD_SIZE=12 LOCAL_WORLD_SIZE=2 ASCEND_VISIBLE_DEVICES=",
        ),
        (
            strategies("retry,exit,dump"),
            "HIGH_AVAILABILITY=dump,recover,retry ELASTIC_PROCESS_RECOVER_ENABLE=1 HCCL_ASYNC_ERROR_HANDLING=0",
        ),
        (strategies("elastic-training"), "PROCESS_RECOVER=on ELASTIC_PROCESS_RECOVER_ENABLE="),
    ] {
        World::new(job(patch)).assert_env("worker-0", wanted);
    }
    let spore =
        merged(with_leader("mindspore", "Scheduler", 0), &strategies("retry,recover-in-place"));
    let spore = World::running(merged(spore, &labels(json!({"pod-rescheduling": "on"}))));
    spore.assert_env("worker-0", "MS_ENABLE_TFT={ARF:1,HCCE:1,RSC:1,UCE:1} MINDIO_FOR_MINDSPORE=1 ENABLE_RESTART_FAULT_PROCESS=on");
    assert!(
        spore.status().1.ends_with(
            "In-process recovery is not available: faults are handled by pod rescheduling"
        )
    );
}

#[test]
fn an_invalid_job_fails_and_names_the_field() {
    let roles = |roles: Value| json!({"spec": {"replicaSpecs": roles}});
    let containers = |containers: Value| {
        roles(json!({"Worker": {"template": {"spec": {"containers": containers}}}}))
    };
    let labels = |labels: Value| json!({"metadata": {"labels": labels}});
    for (patch, wanted) in [
        (labels(json!({"framework": "jax"})), "InvalidFramework: metadata.labels.framework"),
        (roles(Value::Null), "InvalidSpecs: spec.replicaSpecs"),
        (roles(json!({"worker": {}})), "InvalidReplicaType: spec.replicaSpecs: has \"worker\""),
        (roles(json!({"Master": null})), "InvalidReplicaType: spec.replicaSpecs: needs a Master"),
        (
            roles(json!({"Master": {"replicas": 2}})),
            "InvalidReplicaSpec: spec.replicaSpecs.Master.replicas",
        ),
        (
            roles(json!({"Worker": {"replicas": 20_001}})),
            "InvalidReplicaSpec: spec.replicaSpecs.Worker.replicas",
        ),
        (
            roles(json!({"Worker": {"replicas": -1}})),
            "InvalidReplicaSpec: spec.replicaSpecs.Worker.replicas",
        ),
        (
            roles(json!({"Worker": {"restartPolicy": "never"}})),
            "spec.replicaSpecs.Worker.restartPolicy",
        ),
        (
            containers(json!([])),
            "InvalidReplicaSpec: spec.replicaSpecs.Worker.template.spec.containers",
        ),
        (
            containers(json!([{"name": "main", "image": "i"}])),
            "InvalidContainer: spec.replicaSpecs.Worker.template",
        ),
        (
            containers(json!([{"resources": {"limits": {"cpu": "lots"}}}])),
            "template: spec.containers[0].resources.limits",
        ),
        (json!({"spec": {"successPolicy": "Any"}}), "InvalidSuccessPolicy: spec.successPolicy"),
        (
            json!({"spec": {"runPolicy": {"schedulingPolicy": {"minAvailable": 4}}}}),
            "minAvailable: is 4, but must be from 0 to 3",
        ),
        (
            json!({"spec": {"runPolicy": {"cleanPodPolicy": "all"}}}),
            "spec.runPolicy.cleanPodPolicy",
        ),
        (labels(json!({"scaleout-type": "IB"})), "InvalidScaleOutConfig"),
        (labels(json!({"fault-retry-times": "many"})), "fault-retry-times"),
        (labels(json!({"mind-cluster/scaling-rule": "r"})), "InvalidScalingConfig"),
        (
            merged(labels(json!({"framework": "mindspore"})), &roles(json!({"Master": {}}))),
            "InvalidReplicaType",
        ),
    ] {
        let world = World::new(job(patch));
        let (state, message) = world.status();
        assert!(
            state == "Failed" && message.contains(wanted) && world.pods.is_empty(),
            "{wanted}: {message}"
        );
    }
}

#[test]
fn a_job_succeeds_only_when_all_that_work_have() {
    let mut world = World::new(job(json!({"spec": {"successPolicy": "AllWorkers"}})));
    for pod in ["worker-0", "worker-1"] {
        world.exit(pod, 0);
        assert_eq!(world.state(), "Running");
    }
    world.exit("master-0", 0);
    let conditions = world.job["status"]["conditions"].as_array().unwrap().iter();
    let conditions: Vec<_> = conditions.map(|it| [&it["type"], &it["status"]]).collect();
    assert_eq!(
        json!(conditions),
        json!([["Created", "True"], ["Running", "False"], ["Succeeded", "True"]])
    );

    for (policy, state) in [("", "Running"), ("AllWorkers", "Succeeded")] {
        let patch = json!({"spec": {"successPolicy": policy}});
        let mut world = World::running(merged(with_leader("mindspore", "Scheduler", 0), &patch));
        world.exit("worker-0", 0);
        world.exit("worker-1", 0);
        assert_eq!(world.state(), state, "{policy:?}");
    }
}

#[test]
fn a_finished_pod_that_is_collected_stays_finished() {
    let mut world = World::running(job(json!({})));
    world.exit("worker-0", 0);
    world.delete("worker-0");
    assert_eq!((world.pods.len(), world.record.count), (2, 0));
    world.exit("worker-1", 0);
    world.exit("master-0", 0);
    assert_eq!(world.status(), ("Succeeded", "3 of 3 pods succeeded"));
}

#[test]
fn a_pod_that_exits_because_it_is_deleted_has_neither_failed_nor_succeeded() {
    for code in [0, 143] {
        let mut world = World::running(job(json!({})));
        world.edit("worker-0", json!({"metadata": {"deletionTimestamp": world.now}}));
        world.exit("worker-0", code);
        world.delete("worker-0");
        assert_eq!((world.state(), world.newer_than(3)), ("Restarting", vec!["worker-0"]));
    }
}

#[test]
fn exit_codes_from_128_restart_the_pod_until_the_limit() {
    for (limit, codes, state, restarts) in [
        (None, &[1][..], "Failed", 0),
        (None, &[137, 137, 137], "Running", 3),
        (Some(0), &[137], "Failed", 0),
        (Some(2), &[137, 137], "Running", 2),
        (Some(2), &[137, 137, 137], "Failed", 2),
    ] {
        let mut world = World::running(exit_code_job(json!({"backoffLimit": limit})));
        for &code in codes {
            world.exit("worker-1", code);
            world.wait(1);
            world.run_all();
        }
        assert_eq!((world.state(), world.record.count), (state, restarts), "{limit:?} {codes:?}");
        assert_eq!(world.pods["worker-1"]["metadata"]["labels"]["version"], restarts.to_string());
    }
}

#[test]
fn a_crash_loop_backs_off_and_a_long_run_forgives_it() {
    let mut world = World::running(exit_code_job(json!({})));
    let mut delay = |run: u64| {
        world.wait(run);
        world.exit("worker-0", 137);
        let delay = world.wake.map_or(0, |wake| world.now.duration_until(wake).as_millis());
        assert_eq!(world.pods.contains_key("worker-0"), delay == 0);
        world.wait(60);
        world.run_all();
        delay
    };
    assert_eq!([1, 1, 1, 1, 700, 1].map(&mut delay), [0, 250, 500, 1000, 0, 250]);
}

#[test]
fn deleting_all_pods_is_one_restart_and_container_restarts_count_too() {
    let mut world = World::running(job(json!({"spec": {"runPolicy": {"backoffLimit": 2}}})));
    ["master-0", "worker-0", "worker-1"].into_iter().for_each(|pod| world.delete(pod));
    world.wait(5);
    world.run_all();
    assert_eq!(
        (world.state(), world.record.count, world.record.time_lost(world.now).as_secs()),
        ("Running", 1, 5)
    );
    world.change(
        "worker-0",
        json!({"status": {"containerStatuses": [{"name": "ascend", "restartCount": 2}]}}),
    );
    assert_eq!(
        world.status(),
        ("Failed", "containers keep failing. No restarts are left: backoffLimit is 2")
    );
}

#[test]
fn the_deadline_is_a_timer() {
    let mut world =
        World::running(job(json!({"spec": {"runPolicy": {"activeDeadlineSeconds": 30}}})));
    world.wait(29);
    assert_eq!(world.state(), "Running");
    world.wait(1);
    assert_eq!(world.status(), ("Failed", "the job outlived activeDeadlineSeconds"));
}

#[test]
fn hardware_faults_cost_no_retries_and_new_pods_wait_for_all_old_ones() {
    let mut world = World::running(job(
        json!({"metadata": {"labels": {"fault-scheduling": "grace", "fault-retry-times": "1"}}}),
    ));
    for round in 1..=3 {
        let pods = world.typed_pods();
        world.record.begin(
            Fault::new(Cause::CardUnhealthy, &pods[1], "chip 3"),
            pods.iter(),
            world.now,
        );
        world.record.doom(Actor::Recovery, Scope::Job, &pods);
        world.delete("worker-0");
        world.delete("worker-1");
        assert_eq!((world.pods.len(), world.state()), (1, "Restarting"));
        world.delete("master-0");
        world.run_all();
        assert_eq!((world.pods.len(), world.state(), world.record.count), (3, "Running", round));
    }
}

#[test]
fn a_failed_pod_waits_for_the_word_of_recovery_but_not_for_ever() {
    let failed = || {
        let mut world =
            World::running(job(json!({"metadata": {"labels": {"fault-scheduling": "force"}}})));
        world.exit("worker-0", 1);
        assert_eq!(world.state(), "Restarting");
        world
    };
    for (verdict, seconds, state) in [
        (None, 9, "Restarting"),
        (None, 10, "Failed"),
        (Some(Verdict::Held("held".into())), 999, "Restarting"),
        (Some(Verdict::GaveUp("no more".into())), 0, "Failed"),
    ] {
        let mut world = failed();
        world.record.verdict = verdict.clone();
        world.settle();
        world.wait(seconds);
        assert_eq!(world.state(), state, "{verdict:?}");
    }
}

#[test]
fn a_backup_inherits_its_seat_and_takes_it_without_a_restart() {
    let marks = |marks: Value| json!({"metadata": {"annotations": marks}});
    let ask = marks(json!({"inHotSwitchFlow": "true", "needOperatorOpe": "create"}));
    let mut world = World::running(job(json!({"spec": {"runPolicy": {"backoffLimit": 0}}})));
    for (source, backup) in
        [("worker-1", "worker-1-hot-0001"), ("worker-1-hot-0001", "worker-1-hot-0002")]
    {
        world.change(source, ask.clone());
        let annotation = |world: &World, pod: &str, key: &str| {
            world.pods[pod]["metadata"]["annotations"][key].clone()
        };
        assert_eq!(annotation(&world, source, "backupNewPodName"), format!("j-{backup}"));
        assert_eq!(annotation(&world, source, "needOperatorOpe"), Value::Null);
        assert_eq!(annotation(&world, backup, "backupSourcePodName"), format!("j-{source}"));
        world.assert_env(backup, "RANK=2");
        world.run_all();
        assert_eq!(world.job["status"]["replicaStatuses"]["Worker"]["active"], 2);
        world.delete(source);
        assert_eq!(annotation(&world, backup, "podType"), Value::Null);
        assert_eq!((world.state(), world.pods.len()), ("Running", 3));
    }
    world.change("worker-0", ask);
    world.change("worker-0-hot-0001", marks(json!({"needOperatorOpe": "delete"})));
    assert_eq!((world.state(), world.pods.len()), ("Running", 3));
    assert!(world.pods["worker-0"]["metadata"]["annotations"]["inHotSwitchFlow"].is_null());
}

#[test]
fn a_misspelt_setting_is_named_in_the_status() {
    let labels = json!({"fault-scheduling": "Force", "pod-rescheduling": "off"});
    let world = World::running(job(json!({"metadata": {"labels": labels}})));
    let note = r#"Label fault-scheduling is ignored: "Force" is none of off, force, grace,"#;
    assert!(world.status().1.contains(note) && !world.status().1.contains("pod-rescheduling"));
}
