use super::*;
use crate::{
    summaries::plan::summarise,
    testing::{annotated, group, in_phase, pod, pod_on},
};

/// A job whose pods on the `sick` nodes are sub-healthy.
struct World {
    state: State,
    pods: Vec<Arc<Pod>>,
    sick: Vec<u32>,
    listening: bool,
    now_ms: i64,
}

impl World {
    fn new(pods: u32, sick: impl IntoIterator<Item = u32>) -> Self {
        let state = State { agent: Agent::Registered, ..State::default() };
        let (pods, sick) = ((0..pods).map(pod).map(Arc::new).collect(), sick.into_iter().collect());
        Self { state, pods, sick, listening: true, now_ms: 0 }
    }

    /// A job of three pods that has been asked to pause, as the backup of `p1` runs.
    fn with_backup_running() -> Self {
        let mut world = Self::new(3, [1]);
        world.turn(None);
        world.add_backup(Phase::Running);
        assert_eq!(world.turn(None), (Some(Step::AwaitStrategy), String::new()));
        world
    }

    fn add_backup(&mut self, phase: Phase) {
        let marks = [(POD_TYPE, BACKUP), (SOURCE_NAME, "p1"), (IN_FLOW, "true")];
        self.remove("backup");
        self.pods.push(Arc::new(in_phase(annotated(pod_on("backup", 1, 99), &marks), phase)));
    }

    fn remove(&mut self, name: &str) {
        self.pods.retain(|pod| pod.metadata.name != name);
    }

    /// Takes a report or a look, and makes the marks. Gives the step, and the marks as `pod+set` or `pod-removed`.
    fn turn(&mut self, report: Option<Report>) -> (Option<Step>, String) {
        let summary = summarise(None, Some(&group(2)), &self.pods, &str::to_owned, 0);
        let facts = Facts {
            pods: &self.pods,
            summary: Some(&summary),
            may_begin: self.listening,
            is_sub_healthy: &|pod| {
                self.sick.iter().any(|node| pod.node() == Some(&format!("n{node}")))
            },
            timeouts: Timeouts {
                backup: Duration::from_secs(60),
                report: Duration::from_secs(900),
            },
            now_ms: self.now_ms,
        };
        self.state = report.map_or_else(
            || advance(&self.state, &facts),
            |it| hear(&self.state, it, &facts).unwrap(),
        );
        let (before, mut made) = (self.pods.clone(), Vec::new());
        for (marked, patch) in self.state.switch.iter().flat_map(|switch| marks(switch, &before)) {
            let pod = Arc::make_mut(
                self.pods.iter_mut().find(|pod| pod.metadata.uid == marked.metadata.uid).unwrap(),
            );
            let mut annotations = pod.metadata.annotations.to_map();
            for (key, value) in patch["annotations"].as_object().unwrap() {
                made.push(format!(
                    "{}{}{key}",
                    pod.metadata.name,
                    if value.is_null() { '-' } else { '+' }
                ));
                annotations.remove(key);
                annotations.extend(value.as_str().map(|value| (key.clone(), value.to_owned())));
            }
            pod.metadata.annotations = annotations.into_iter().collect();
        }
        made.sort();
        (self.state.switch.as_ref().map(|switch| switch.step.clone()), made.join(" "))
    }
}

const PAUSED: Option<Report> = Some(Report::Paused { can_migrate: true });

#[test]
fn pods_are_switched_one_at_a_time_and_a_source_goes_only_once_its_backup_runs() {
    let mut world = World::new(3, [0, 2, 1]);
    assert_eq!(
        world.turn(None),
        (Some(Step::AwaitBackup), "p1+inHotSwitchFlow p1+needOperatorOpe".into())
    );
    assert_eq!(world.state.switch.as_ref().unwrap().ranks, [2, 3]);
    world.add_backup(Phase::Pending);
    assert_eq!(world.turn(None), (Some(Step::AwaitBackup), String::new()));
    world.add_backup(Phase::Running);
    assert_eq!(world.turn(None), (Some(Step::AwaitStrategy), String::new()));
    assert_eq!(world.turn(PAUSED), (Some(Step::AwaitRemoval), "p1+needVolcanoOpe".into()));
    assert_eq!(world.turn(PAUSED), world.turn(None));
    world.remove("p1");
    assert_eq!(world.turn(None), (Some(Step::AwaitOutcome), String::new()));
    assert_eq!(
        world.turn(Some(Report::Migrated { succeeded: true })),
        (Some(Step::Done), "backup-inHotSwitchFlow".into())
    );
    assert_eq!(world.turn(None).0, None);
    assert_eq!(world.turn(None).1, "p2+inHotSwitchFlow p2+needOperatorOpe");
}

#[test]
fn no_switch_begins_for_rank_zero_without_an_agent_or_with_too_many_affected() {
    let unregistered = World { state: State::default(), ..World::new(3, [1]) };
    for mut world in
        [World::new(3, [0]), World { listening: false, ..World::new(3, [1]) }, unregistered]
    {
        assert_eq!((world.turn(None).0, world.state.disabled), (None, None));
    }
    assert!(World::new(12, 1..=10).turn(None).0.is_some());
    let mut world = World::new(12, 1..=11);
    assert_eq!(world.turn(None).0, None);
    assert!(world.state.disabled.unwrap().contains("11 of its pods"));
}

#[test]
fn a_backup_that_does_not_run_in_time_is_cleared_away_and_no_other_is_tried() {
    let mut world = World::new(3, [1]);
    world.turn(None);
    world.now_ms = 60_000;
    assert_eq!(
        world.turn(None),
        (Some(Step::Abandoned), "p1-inHotSwitchFlow p1-needOperatorOpe".into())
    );
    world.add_backup(Phase::Running);
    assert_eq!(world.turn(None), (Some(Step::Abandoned), "backup+needOperatorOpe".into()));
    world.now_ms += 900_000;
    assert_eq!([world.turn(None).0, world.turn(None).0], [None, None]);
}

#[test]
fn once_training_is_paused_any_failure_restarts_the_job_once() {
    let failures: [fn(&mut World) -> Option<Report>; 5] = [
        |_| Some(Report::Paused { can_migrate: false }),
        |world| (world.now_ms = 900_000, None).1,
        |world| (world.remove("backup"), None).1,
        |world| (world.turn(PAUSED), world.now_ms = 900_000, None).2,
        |world| {
            (
                world.turn(PAUSED),
                world.remove("p1"),
                world.turn(None),
                Some(Report::Migrated { succeeded: false }),
            )
                .3
        },
    ];
    for (case, failure) in failures.into_iter().enumerate() {
        let mut world = World::with_backup_running();
        let report = failure(&mut world);
        let (step, made) = world.turn(report);
        assert!(
            matches!(step, Some(Step::Failed { .. })) && made.contains("p0+needVolcanoOpe"),
            "{case}: {made}"
        );
        world.remove("p0");
        world.pods.push(Arc::new(pod_on("new-p0", 0, 0)));
        assert_eq!(
            (world.turn(None).1, world.state.disabled.is_some()),
            (String::new(), true),
            "{case}"
        );
    }
}
