use sirdar_api::core::Kind;

use super::*;

/// One chipless `ps` and two workers, with `spec` merged into the job and `task` into the workers.
pub fn job(spec: Value, task: Value) -> Value {
    let workers = merged(json!({"name": "work-er", "replicas": 2, "template": template(8)}), &task);
    let tasks = json!([{"name": "ps", "replicas": 1, "template": template(0)}, workers]);
    json!({"kind": "Job", "spec": merged(json!({"tasks": tasks}), &spec)})
}

fn on(event: &str, action: &str) -> Value {
    json!({"policies": [{"event": event, "action": action}]})
}

#[test]
fn the_defaults_are_those_of_the_absent_webhook() {
    let tasks = json!([
        {"replicas": 3, "minAvailable": 1, "template": merged(template(0), &json!({"spec": {"hostNetwork": true}}))},
        {"replicas": 2, "template": template(4)},
    ]);
    let world = World::new(job(json!({"tasks": tasks}), json!({})));
    let manifest = world.manifest();
    assert_eq!(
        json!(manifest.read().unwrap().job().group),
        json!({
            "minMember": 3,
            "minTaskMember": {"default0": 1, "default1": 2},
            "minResources": {"huawei.com/Ascend910": "8"},
            "queue": "default",
        })
    );
    assert_eq!(world.pods["default0-0"]["spec"]["dnsPolicy"], "ClusterFirstWithHostNet");
    let ranks: Vec<_> =
        world.pods.values().map(|pod| &pod["metadata"]["annotations"]["hccl/rankIndex"]).collect();
    assert_eq!(json!(ranks), json!(["2", "3", "4", "0", "1"]));
}

#[test]
fn policies_answer_events() {
    let (none, all) = (json!({}), vec!["ps-0", "work-er-0", "work-er-1"]);
    let evict: fn(&mut World) = |world| world.delete("work-er-1");
    let fail: fn(&mut World) = |world| world.exit("work-er-1", 3);
    let finish: fn(&mut World) =
        |world| ["work-er-0", "work-er-1"].into_iter().for_each(|pod| world.exit(pod, 0));
    let crash: fn(&mut World) = |world| {
        world.change("work-er-1", json!({"status": {"containerStatuses": [{"restartCount": 3}]}}))
    };
    let code = |code: i32| json!({"policies": [{"exitCode": code, "action": "TerminateJob"}]});
    for (spec, task, event, phase, new, retries) in [
        (none.clone(), none.clone(), evict, "Restarting", vec!["work-er-1"], 0),
        (none.clone(), none.clone(), fail, "Running", vec![], 0),
        (on("PodEvicted", "RestartJob"), none.clone(), evict, "Restarting", all.clone(), 1),
        (on("PodEvicted", "RestartPod"), none.clone(), evict, "Restarting", vec!["work-er-1"], 1),
        (on("PodEvicted", "RestartJob"), none.clone(), fail, "Running", vec![], 0),
        (on("*", "RestartJob"), none.clone(), fail, "Restarting", all.clone(), 1),
        (on("PodFailed", "AbortJob"), none.clone(), fail, "Aborting", vec![], 0),
        (
            on("PodFailed", "AbortJob"),
            on("PodFailed", "RestartTask"),
            fail,
            "Restarting",
            all[1..].to_vec(),
            1,
        ),
        (none.clone(), on("PodFailed", "RestartPod"), fail, "Restarting", vec!["work-er-1"], 1),
        (none.clone(), on("TaskCompleted", "CompleteJob"), finish, "Completing", vec![], 0),
        (on("TaskFailed", "RestartJob"), none.clone(), crash, "Restarting", all.clone(), 1),
        (on("TaskFailed", "RestartJob"), json!({"maxRetry": -1}), crash, "Running", vec![], 0),
        (code(3), none.clone(), fail, "Terminating", vec![], 0),
        (code(4), none.clone(), fail, "Running", vec![], 0),
    ] {
        let mut world = World::running(job(spec.clone(), task.clone()));
        event(&mut world);
        let seen = (world.state(), world.newer_than(3), world.job["status"]["retryCount"].as_u64());
        assert_eq!(seen, (phase, new, Some(retries)), "{spec} {task}");
    }
}

#[test]
fn the_retry_that_reaches_max_retry_fails_the_job() {
    let mut world = World::running(job(on("PodEvicted", "RestartJob"), json!({})));
    let phases = [(); 3].map(|()| {
        world.delete("ps-0");
        world.run_all();
        world.state().to_owned()
    });
    assert_eq!(phases, ["Running", "Running", "Failed"]);
    assert_eq!(world.job["status"]["retryCount"], 3);
}

#[test]
fn a_timeout_lets_an_event_pass() {
    let after = |event: &str| {
        job(
            json!({"policies": [{"event": event, "action": "AbortJob", "timeout": "1m30s"}]}),
            json!({}),
        )
    };
    let [mut pending, mut started] = [(); 2].map(|()| World::new(after("PodPending")));
    started.run_all();
    let [mut replaced, mut unplaced] = [(); 2].map(|()| World::running(after("PodEvicted")));
    [&mut replaced, &mut unplaced].into_iter().for_each(|world| world.delete("ps-0"));
    replaced.run_all();
    let mut failed = World::running(after("PodFailed"));
    failed.exit("ps-0", 1);
    for (world, aborts) in [
        (&mut pending, true),
        (&mut started, false),
        (&mut replaced, false),
        (&mut unplaced, true),
        (&mut failed, true),
    ] {
        world.wait(89);
        assert_ne!(world.state(), "Aborting");
        world.wait(1);
        assert_eq!(world.state() == "Aborting", aborts);
    }
}

#[test]
fn the_minimums_decide_how_a_job_ends() {
    for (spec, task, codes, phase) in [
        (json!({}), json!({}), &[0, 0, 0][..], "Completed"),
        (json!({}), json!({}), &[0, 0, 1], "Failed"),
        (json!({}), json!({"minAvailable": 1}), &[0, 0, 1], "Completed"),
        (json!({}), json!({"minAvailable": 1}), &[1, 0, 0], "Failed"),
        (json!({"minAvailable": 2}), json!({}), &[1, 0, 0], "Completed"),
        (json!({"minSuccess": 1}), json!({}), &[0], "Completing"),
        (json!({"minSuccess": 3, "minAvailable": 1}), json!({}), &[0, 0, 1], "Failed"),
    ] {
        let mut world = World::running(job(spec.clone(), task.clone()));
        for (pod, &code) in ["ps-0", "work-er-0", "work-er-1"].into_iter().zip(codes) {
            world.exit(pod, code);
            world.delete(pod);
        }
        assert_eq!((world.state(), world.created), (phase, 3), "{spec} {task} {codes:?}");
    }
}

#[test]
fn scaling_adds_and_removes_pods_without_a_restart() {
    let mut world = World::running(job(on("PodEvicted", "RestartJob"), json!({})));
    for replicas in [4, 1, 2] {
        world.job["spec"]["tasks"][1]["replicas"] = json!(replicas);
        world.settle();
        world.run_all();
        assert_eq!(
            (world.pods.len(), world.state(), world.record.count),
            (replicas + 1, "Running", 0)
        );
    }
}

#[test]
fn plugins_give_pods_their_index_their_peers_and_a_key() {
    let plugins =
        json!({"env": [], "svc": ["--disable-network-policy"], "ssh": ["--ssh-port", "2200"]});
    let volumes = json!([{"mountPath": "/out", "volumeClaim": {"accessModes": ["ReadWriteMany"]}}]);
    let world = World::new(job(json!({"plugins": plugins, "volumes": volumes}), json!({})));
    world.assert_env(
        "work-er-1",
        "VC_TASK_INDEX=1 VK_TASK_INDEX=1 VC_WORK_ER_HOSTS=j-svc VC_PS_NUM=j-svc",
    );
    let spec = &world.pods["work-er-1"]["spec"];
    assert_eq!([&spec["hostname"], &spec["subdomain"]], ["j-work-er-1", "j"]);
    let mounts: Vec<_> = spec["containers"][0]["volumeMounts"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| &it["mountPath"])
        .collect();
    assert_eq!(mounts, ["/out", "/etc/volcano", "/root/.ssh"]);

    let attached = world.manifest().read().unwrap().attachments().unwrap();
    let kinds: Vec<_> = attached.iter().map(|it| it.kind).collect();
    assert_eq!(
        kinds,
        [Kind::PERSISTENT_VOLUME_CLAIM, Kind::CONFIG_MAP, Kind::SERVICE, Kind::SECRET]
    );
    assert_eq!(attached[1].body["data"]["work_er.host"], "j-work-er-0.j\nj-work-er-1.j");
    let file = |name: &str| attached[3].body["stringData"][name].as_str().unwrap();
    let key = ssh_key::PrivateKey::from_openssh(file("id_rsa")).unwrap();
    assert_eq!(key.public_key().to_openssh().unwrap(), file("authorized_keys").trim());
    assert!(file("config").contains("Host j-ps-0\n  HostName j-ps-0.j\n  Port 2200\n"));
}

#[test]
fn what_is_wrong_or_unsupported_is_refused_by_name() {
    for (spec, task, wanted) in [
        (json!({"tasks": []}), json!({}), "spec.tasks: needs a task"),
        (json!({}), json!({"name": "ps"}), "spec.tasks[1].name"),
        (json!({"minAvailable": 4}), json!({}), "spec.minAvailable"),
        (json!({}), json!({"minAvailable": 3}), "spec.tasks[1].minAvailable"),
        (json!({}), json!({"dependsOn": {"name": ["ps"]}}), "Unsupported: spec.tasks[1].dependsOn"),
        (
            json!({"networkTopology": {"mode": "hard"}}),
            json!({}),
            "Unsupported: spec.networkTopology",
        ),
        (json!({"plugins": {"mpi": []}}), json!({}), "Unsupported: spec.plugins.mpi"),
        (
            json!({"plugins": {"ssh": ["--ssh-port=x"]}}),
            json!({}),
            "spec.plugins.ssh: --ssh-port cannot be",
        ),
        (
            json!({"plugins": {"svc": ["--fast"]}}),
            json!({}),
            "spec.plugins.svc: has no argument --fast",
        ),
        (
            on("PodFailed", "ResumeJob"),
            json!({}),
            "Unsupported: spec.policies[0].action \"ResumeJob\"",
        ),
        (json!({}), on("OutOfSync", "RestartJob"), "spec.tasks[1].policies[0].event \"OutOfSync\""),
        (
            json!({"policies": [{"action": "AbortJob"}]}),
            json!({}),
            "needs either events or an exitCode",
        ),
        (json!({"volumes": [{"mountPath": "/a"}]}), json!({}), "spec.volumes[0]"),
    ] {
        let world = World::new(job(spec, task));
        assert!(
            world.state() == "Failed" && world.status().1.contains(wanted),
            "{wanted}: {:?}",
            world.status()
        );
    }
}
