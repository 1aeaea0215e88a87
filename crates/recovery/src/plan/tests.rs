use std::{collections::BTreeMap, time::Duration};

use serde::Deserialize;
use serde_json::{Value, json};
use sirdar_api::{core::ConfigMap, recovery::Progress};

use super::*;
use crate::reset::Notice;

/// Four pods, named by their ranks, in two blocks.
struct World {
    labels: String,
    pods: BTreeMap<usize, Value>,
    troubles: BTreeMap<usize, TroubleKind>,
    record: Record,
    breaker_is_open: bool,
    now: Timestamp,
    wake: Option<Timestamp>,
    made: u32,
}

impl World {
    /// `labels` are `key=value` words, which stand for annotations too.
    fn new(labels: &str) -> Self {
        let mut world = Self {
            labels: labels.to_owned(),
            pods: BTreeMap::new(),
            troubles: BTreeMap::new(),
            record: Record::default(),
            breaker_is_open: false,
            now: Timestamp::from_second(1_800_000_000).unwrap(),
            wake: None,
            made: 0,
        };
        world.refill(true);
        world
    }

    /// Does what the pods' owner does, and the scheduler if they are `placed`.
    fn refill(&mut self, placed: bool) {
        for rank in 0..4 {
            let annotations = json!({"hccl/rankIndex": rank.to_string(), "super-pod-rank": (rank / 2).to_string()});
            let pod = self.pods.entry(rank).or_insert_with(|| {
                self.made += 1;
                self.troubles.remove(&rank);
                let (name, uid) = (rank.to_string(), self.made.to_string());
                json!({"metadata": {"name": name, "uid": uid, "creationTimestamp": self.now, "annotations": annotations}})
            });
            if placed && pod["spec"].is_null() {
                (pod["spec"], pod["status"]) =
                    (json!({"nodeName": "n"}), json!({"phase": "Running"}));
            }
        }
    }

    fn pod(&mut self, rank: usize) -> &mut Value {
        self.pods.get_mut(&rank).unwrap()
    }

    fn fail(&mut self, rank: usize) -> String {
        self.pod(rank)["status"]["phase"] = json!("Failed");
        self.turn()
    }

    fn trouble(&mut self, rank: usize, kind: TroubleKind) -> String {
        self.troubles.insert(rank, kind);
        self.turn()
    }

    fn wait(&mut self, seconds: u64) -> String {
        self.now += Duration::from_secs(seconds);
        if self.wake.is_some_and(|wake| wake <= self.now) { self.turn() } else { String::new() }
    }

    /// Carries out one plan, and says what it did: `1!` deleted by force, `1` with grace, `1=<cause>` marked.
    fn turn(&mut self) -> String {
        let pods: Vec<_> =
            self.pods.iter().map(|(rank, pod)| (*rank, Pod::deserialize(pod).unwrap())).collect();
        let members = pods.iter().map(|(rank, pod)| Member {
            pod,
            leaving: pod.metadata.is_terminating(),
            trouble: self.troubles.get(rank).map(|&kind| Trouble {
                kind,
                chip: None,
                reason: "broken".into(),
            }),
        });
        let words = self.labels.clone();
        let get =
            |key: &str| words.split(' ').find_map(|word| word.strip_prefix(key)?.strip_prefix('='));
        let settings = Settings::read(get, get);
        let scene = Scene {
            members: members.collect(),
            settings,
            min_member: 4,
            breaker_is_open: self.breaker_is_open,
            now: self.now,
        };
        let plan = plan(&scene, &self.record, &Options::default());
        let mut done = Vec::new();
        for (pod, fault) in &plan.mark {
            self.pod(pod.metadata.name.parse().unwrap())["metadata"]["annotations"][POD_STATUS] =
                fault.cause.pod_status().into();
            done.push(format!("{}={}", pod.metadata.name, fault.cause.name()));
        }
        for (pod, how) in &plan.delete {
            let rank = pod.metadata.name.parse().unwrap();
            match how {
                Deletion::Now => drop(self.pods.remove(&rank)),
                _ => {
                    self.pod(rank)["metadata"]["deletionTimestamp"] =
                        json!(self.now + Duration::from_secs(30))
                }
            }
            done.push(format!("{rank}{}", if *how == Deletion::Now { "!" } else { "" }));
        }
        (self.record, self.wake) = (serde_json::from_value(json!(plan.record)).unwrap(), plan.wake);
        done.join(" ")
    }

    fn resume(&mut self) {
        self.refill(true);
        assert_eq!(self.turn(), "");
        assert_eq!(self.record.underway, None);
    }
}

const BY_POD: &str = "fault-scheduling=force pod-rescheduling=on";

#[test]
fn the_labels_say_which_pods_go_and_how() {
    use TroubleKind::*;
    for (labels, rank, trouble, want) in [
        ("", 1, ChipUnhealthy, ""),
        ("fault-scheduling=sometimes", 1, NodeLost, ""),
        ("fault-scheduling=force", 1, ChipUnhealthy, "0! 1! 2! 3!"),
        ("fault-scheduling=grace", 1, NodeUnhealthy, "0 1 2 3"),
        ("fault-scheduling=force process-recover-enable=on", 1, ChipUnhealthy, "0! 1! 2! 3!"),
        ("fault-scheduling=force ProcessRecoverStrategy=x", 1, ChipUnhealthy, ""),
        ("fault-scheduling=external-force", 1, ChipUnhealthy, "1=CardUnhealthy"),
        ("fault-scheduling=external-grace", 1, NodeLost, "1=NodeUnhealthy"),
        (BY_POD, 1, NodeLost, "1!"),
        (BY_POD, 0, ChipUnhealthy, "0! 1! 2! 3!"),
        (&format!("{BY_POD} huawei.com/recover_policy_path=pod"), 0, ChipUnhealthy, "0!"),
        (BY_POD, 1, SubHealthy, ""),
        (&format!("{BY_POD} subHealthyStrategy=hotSwitch"), 1, SubHealthy, ""),
        (&format!("{BY_POD} subHealthyStrategy=graceExit"), 1, SubHealthy, "1"),
        ("fault-scheduling=grace subHealthyStrategy=forceExit", 1, SubHealthy, "0! 1! 2! 3!"),
    ] {
        let mut world = World::new(labels);
        assert_eq!(world.trouble(rank, trouble), want, "{labels}");
        assert_eq!(world.turn(), "", "{labels}: nothing is done twice");
    }
}

#[test]
fn a_process_that_dies_before_its_chip_is_reported_costs_no_retry() {
    for is_reported in [true, false] {
        let mut world = World::new(BY_POD);
        let end = json!({"terminated": {"exitCode": 1, "finishedAt": world.now}});
        world.pod(1)["status"]["containerStatuses"] = json!([{"state": end}]);
        assert_eq!((world.fail(1) + &world.wait(5), &world.record.verdict), (String::new(), &None));
        if is_reported {
            assert_eq!(world.trouble(1, TroubleKind::ChipUnhealthy), "1!");
        }
        world.wait(2);
        assert_eq!(matches!(world.record.verdict, Some(Verdict::GaveUp(_))), !is_reported);
    }
}

#[test]
fn the_marks_of_a_reset_under_way_are_left_alone() {
    let mut world = World::new(BY_POD);
    world.trouble(1, TroubleKind::ChipUnhealthy);
    world.resume();
    let notice = Notice::of(&world.record, false, true).unwrap();
    for (ranks, restart_type) in
        [(json!([]), json!("podReschedule")), (json!([{"Policy": "reset"}]), Value::Null)]
    {
        let map =
            json!({"data": {"reset.json": json!({"RankList": ranks}).to_string(), "other": "x"}});
        let patch = notice.patch("U", &ConfigMap::deserialize(map).unwrap(), world.now).unwrap();
        assert_eq!(
            (&patch["data"]["restartType"], patch["data"].get("other")),
            (&restart_type, None)
        );
    }
}

#[test]
fn failures_use_up_retries_and_hardware_faults_do_not() {
    let mut world = World::new(&format!("{BY_POD} fault-retry-times=2"));
    for _ in 0..2 {
        world.troubles.insert(2, TroubleKind::ChipUnhealthy);
        assert_eq!(world.fail(2), "2!");
        world.resume();
        assert_eq!(world.fail(1), "1!");
        assert_eq!(world.fail(3), "3!", "a peer that dies of the same incident costs nothing");
        world.resume();
    }
    assert_eq!(world.fail(1), "");
    let gave_up = Some(Verdict::GaveUp(
        "Its hardware is healthy, and no restarts are left: fault-retry-times is 2".into(),
    ));
    assert_eq!(
        (world.record.count, world.record.pod_failures, &world.record.verdict),
        (4, 2, &gave_up)
    );
}

#[test]
fn a_replacement_that_fails_is_a_new_restart_and_the_jobs_own_limit_holds() {
    let mut world = World::new(&format!("{BY_POD} fault-retry-times=9"));
    world.record.progress = Some(Progress { limit: Some(2), ..Progress::default() });
    let turns = [(); 3].map(|()| {
        world.refill(true);
        world.fail(1)
    });
    assert_eq!((turns, world.record.count), (["1!", "1!", ""].map(String::from), 2));
}

#[test]
fn a_crash_counts_while_it_is_fresh_and_only_with_retries() {
    for (retries, seconds_ago, want) in [(1, 5, "1=pod-failed"), (1, 3600, ""), (0, 5, "")] {
        let mut world =
            World::new(&format!("fault-scheduling=external-force fault-retry-times={retries}"));
        let last = json!({"terminated": {"exitCode": 1, "finishedAt": world.now - Duration::from_secs(seconds_ago)}});
        world.pod(1)["status"]["containerStatuses"] =
            json!([{"state": {"running": {}}, "lastState": last}]);
        assert_eq!(world.turn(), want);
    }
}

#[test]
fn grace_ends_in_force_and_sooner_on_a_lost_node() {
    let mut world = World::new("fault-scheduling=grace");
    assert_eq!(world.trouble(1, TroubleKind::NodeLost), "0 1 2 3");
    world.turn();
    assert_eq!([29, 1, 869, 1].map(|seconds| world.wait(seconds)), ["", "1!", "", "0! 2! 3!"]);
}

#[test]
fn a_pod_that_somebody_else_deleted_does_not_stay_on_a_lost_node() {
    for (mode, want) in [("force", ["1!", ""]), ("grace", ["", "1!"]), ("off", ["", ""])] {
        let mut world = World::new(&format!("fault-scheduling={mode}"));
        world.pod(1)["metadata"]["deletionTimestamp"] = json!(world.now + Duration::from_secs(30));
        assert_eq!([world.trouble(1, TroubleKind::NodeLost), world.wait(30)], want, "{mode}");
    }
}

#[test]
fn an_unplaced_replacement_takes_its_block_and_then_the_job() {
    for (more, blocks, want) in [
        ("", true, ["", "2!", "", "0! 1!"]),
        ("", false, ["", "", "", "0! 1! 2!"]),
        ("huawei.com/recover_policy_path=pod", true, [""; 4]),
    ] {
        let mut world = World::new(&format!("{BY_POD} {more}"));
        if !blocks {
            world.pod(3)["metadata"]["annotations"] = json!({});
        }
        assert_eq!(world.trouble(3, TroubleKind::ChipUnhealthy), "3!");
        let steps = [5, 1, 5, 1].map(|seconds| {
            world.refill(false);
            world.turn();
            world.wait(seconds)
        });
        assert_eq!(steps, want);
        world.resume();
        assert_eq!((world.record.count, world.record.time_lost(world.now).as_secs()), (1, 12));
    }
}

#[test]
fn an_open_breaker_holds_evictions_and_says_so() {
    let mut world = World::new(BY_POD);
    world.breaker_is_open = true;
    assert_eq!(world.trouble(1, TroubleKind::NodeLost), "");
    assert_eq!(world.record.verdict, Some(Verdict::Held(HELD.into())));
    world.breaker_is_open = false;
    assert_eq!((world.turn(), world.record.verdict), ("1!".into(), None));
}

#[test]
fn a_marked_pod_gives_way_to_its_backup_or_else_restarts_the_job() {
    for (has_backup, want, restarts) in [(true, "1!", 0), (false, "0! 1! 2! 3!", 1)] {
        let mut world = World::new("subHealthyStrategy=hotSwitch");
        world.pod(1)["metadata"]["annotations"]["needVolcanoOpe"] = json!("delete");
        if has_backup {
            world.pod(3)["metadata"]["annotations"]["backupSourcePodName"] = json!("1");
        }
        assert_eq!(
            (world.turn().as_str(), world.record.count, world.record.restarts.len()),
            (want, restarts, 1)
        );
    }
}

#[test]
fn agents_are_told_each_step_once() {
    let mut world = World::new(&format!("{BY_POD} subHealthyStrategy=graceExit"));
    let mut map = json!({"data": {"reset.json": "{\"status\":\"initializing\"}"}});
    let mut told = |world: &World, evicted_remain| {
        let notice = Notice::of(&world.record, evicted_remain, true).unwrap();
        let patch =
            |map: &Value| notice.patch("U", &ConfigMap::deserialize(map).unwrap(), world.now);
        map = patch(&map).unwrap();
        assert_eq!(patch(&map), None);
        let info: Value =
            serde_json::from_str(map["data"]["reset.json"].as_str().unwrap()).unwrap();
        [&info["GracefulExit"], &info["RetryTime"]].map(|number| number.as_u64().unwrap())
    };
    world.trouble(1, TroubleKind::SubHealthy);
    assert_eq!([told(&world, true), told(&world, false)], [[1, 0], [0, 0]]);
    world.pods.remove(&1);
    world.resume();
    assert_eq!(told(&world, false), [0, 1]);
}

#[test]
fn no_healthy_job_is_touched_and_no_pod_stays_on_broken_hardware() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut world = World::new(if random.bool() { BY_POD } else { "fault-scheduling=force" });
        for faults in 1..=30 {
            let rank = random.usize(..4);
            if !world.pods[&rank]["spec"].is_null() {
                world.trouble(rank, TroubleKind::ChipUnhealthy);
                assert!(!world.pods.contains_key(&rank), "seed {seed}");
            }
            world.wait(random.u64(..8));
            world.refill(random.bool());
            world.turn();
            world.refill(false);
            assert!(
                world.record.count <= faults && world.record.restarts.len() <= 20,
                "seed {seed}"
            );
        }
        world.resume();
        assert!(world.record.restarts.iter().all(|restart| restart.ended.is_some()), "seed {seed}");
        assert_eq!(world.wait(9999) + &world.turn(), "", "seed {seed}");
    }
}
