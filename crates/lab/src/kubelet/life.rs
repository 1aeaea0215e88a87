//! What the containers of a simulated pod do, as a function of the pod and the time.

use std::{net::Ipv4Addr, time::Duration};

use serde_json::{Value, json};
use sirdar_api::core::{Container, Pod, Timestamp, wire_time};

/// The annotation that ends a pod of the lab: `"5s:1"` is after 5 s, with exit code 1.
pub const EXIT_ANNOTATION: &str = "sirdar/lab-exit";
/// The annotation that makes a deleted pod of the lab take a while, such as `"10s"`, to stop.
pub const LINGER_ANNOTATION: &str = "sirdar/lab-linger";

const TERMINATED: u8 = 128 + 15;
const KILLED: u8 = 128 + 9;

/// What a pod's annotations tell its containers to do.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Script {
    exit: Option<(Duration, u8)>,
    linger: Duration,
}

impl Script {
    pub fn of(pod: &Pod) -> Result<Self, String> {
        let annotation = |key| pod.metadata.annotations.get(key);
        let time = |text: &str| humantime::parse_duration(text.trim()).ok();
        let exit = annotation(EXIT_ANNOTATION).map(|text| {
            let parts = text.split_once(':');
            let exit = parts.and_then(|(after, code)| time(after).zip(code.trim().parse().ok()));
            exit.ok_or(format!(
                "{EXIT_ANNOTATION} is {text:?}, not a time and an exit code such as 5s:1"
            ))
        });
        let linger = annotation(LINGER_ANNOTATION).map(|text| {
            time(text).ok_or(format!("{LINGER_ANNOTATION} is {text:?}, not a time such as 10s"))
        });
        Ok(Self { exit: exit.transpose()?, linger: linger.transpose()?.unwrap_or_default() })
    }
}

/// The containers of an admitted pod. They all start and end together.
#[derive(Clone, Debug)]
pub struct Life {
    admitted: Timestamp,
    started: Timestamp,
    restarts: u32,
    state: State,
    previous: Option<Run>,
    script: Script,
    /// When the exit's countdown began: at the latest start, or when the script changed.
    countdown: Timestamp,
    deleted: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug)]
enum State {
    Running,
    BackingOff { until: Timestamp },
    Ended(Run),
}

/// One run of the containers, from start to exit.
#[derive(Clone, Copy, Debug)]
struct Run {
    started: Timestamp,
    finished: Timestamp,
    code: u8,
}

impl Life {
    pub fn begin(now: Timestamp) -> Self {
        Self {
            admitted: now,
            started: now,
            restarts: 0,
            state: State::Running,
            previous: None,
            script: Script::default(),
            countdown: now,
            deleted: None,
        }
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.state, State::Ended(_))
    }

    /// Does all that is due by `now`, and says when something more will be.
    pub fn advance(&mut self, pod: &Pod, script: Script, now: Timestamp) -> Option<Timestamp> {
        if script.exit != self.script.exit {
            self.countdown = now;
        }
        self.script = script;
        if pod.metadata.is_terminating() {
            self.deleted.get_or_insert(now);
        }
        loop {
            match (self.state, self.previous) {
                (State::Ended(_), _) => return None,
                (State::BackingOff { .. }, Some(run)) if self.deleted.is_some() => {
                    self.state = State::Ended(run);
                }
                (State::BackingOff { until }, _) if now < until => return Some(until),
                (State::BackingOff { .. }, _) => {
                    (self.state, self.started, self.countdown) = (State::Running, now, now);
                    self.restarts += 1;
                }
                (State::Running, _) => match self.next_exit(pod)? {
                    (due, _) if now < due => return Some(due),
                    (_, code) => self.exit(pod, Run { started: self.started, finished: now, code }),
                },
            }
        }
    }

    /// The pod's `status`, as a strategic merge patch.
    pub fn status(&self, pod: &Pod, host_ip: Ipv4Addr, pod_ip: Ipv4Addr) -> Value {
        let (phase, since) = match (self.state, self.previous) {
            (State::Ended(run), _) => {
                (if run.code == 0 { "Succeeded" } else { "Failed" }, run.finished)
            }
            (State::BackingOff { .. }, Some(run)) => ("Running", run.finished),
            _ => ("Running", self.started),
        };
        let condition = |kind: &str, holds: bool, since| {
            let status = if holds { "True" } else { "False" };
            json!({"type": kind, "status": status, "lastTransitionTime": wire_time(since)})
        };
        let ready = matches!(self.state, State::Running);
        let statuses = |containers: &[Container], are_init: bool| -> Vec<_> {
            let is_done = |container: &Container| are_init && !container.is_sidecar();
            containers.iter().map(|it| self.container_status(pod, it, is_done(it))).collect()
        };
        json!({
            "phase": phase,
            "startTime": wire_time(self.admitted),
            "hostIP": host_ip,
            "hostIPs": [{"ip": host_ip}],
            "podIP": pod_ip,
            "podIPs": [{"ip": pod_ip}],
            "conditions": [
                condition("PodScheduled", true, self.admitted),
                condition("Initialized", true, self.admitted),
                condition("ContainersReady", ready, since),
                condition("Ready", ready, since),
            ],
            "initContainerStatuses": statuses(&pod.spec.init_containers, true),
            "containerStatuses": statuses(&pod.spec.containers, false),
        })
    }

    /// When the running containers will exit, and with which code.
    fn next_exit(&self, pod: &Pod) -> Option<(Timestamp, u8)> {
        let grace = pod.metadata.deletion_grace_period_seconds.unwrap_or(0).unsigned_abs();
        let (grace, linger) = (Duration::from_secs(grace), self.script.linger);
        let stop = if linger <= grace { (linger, TERMINATED) } else { (grace, KILLED) };
        let exits = [
            self.script.exit.map(|exit| (self.countdown, exit)),
            self.deleted.map(|at| (at, stop)),
        ];
        let timed = |(from, (after, code)): (Timestamp, _)| {
            Some((from.checked_add::<Duration>(after).ok()?, code))
        };
        exits.into_iter().flatten().filter_map(timed).min()
    }

    fn exit(&mut self, pod: &Pod, run: Run) {
        let restarts = match pod.spec.restart_policy.as_deref() {
            Some("Never") => false,
            Some("OnFailure") => run.code != 0,
            _ => true,
        };
        if restarts && self.deleted.is_none() {
            // A real kubelet starts at 10 s.
            let pause = Duration::from_secs(1 << self.restarts.min(8));
            (self.state, self.previous) =
                (State::BackingOff { until: run.finished + pause }, Some(run));
        } else {
            self.state = State::Ended(run);
        }
    }

    fn container_status(&self, pod: &Pod, container: &Container, is_done: bool) -> Value {
        let (state, previous, restarts) = match is_done {
            true => (
                State::Ended(Run { started: self.admitted, finished: self.admitted, code: 0 }),
                None,
                0,
            ),
            false => (self.state, self.previous, self.restarts),
        };
        let runs = matches!(state, State::Running);
        json!({
            "name": container.name,
            "image": container.image,
            "imageID": "",
            "containerID": format!("lab://{}-{}-{restarts}", pod.metadata.uid, container.name),
            "restartCount": restarts,
            "started": runs,
            "ready": runs || is_done,
            "lastState": previous.map_or(json!({}), Run::state),
            "state": match state {
                State::Running => json!({"running": {"startedAt": wire_time(self.started)}}),
                State::BackingOff { .. } => json!({"waiting": {"reason": "CrashLoopBackOff"}}),
                State::Ended(run) => run.state(),
            },
        })
    }
}

impl Run {
    fn state(self) -> Value {
        json!({"terminated": {
            "exitCode": self.code,
            "reason": if self.code == 0 { "Completed" } else { "Error" },
            "startedAt": wire_time(self.started),
            "finishedAt": wire_time(self.finished),
        }})
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pod(policy: &str, metadata: Value) -> Pod {
        let spec = json!({"restartPolicy": policy, "containers": [{"name": "main"}]});
        serde_json::from_str(&json!({"metadata": metadata, "spec": spec}).to_string()).unwrap()
    }

    /// The pod's phase, restarts and exit code after it has lived for a while.
    fn after(seconds: i64, pod: &Pod) -> String {
        let mut life = Life::begin(Timestamp::UNIX_EPOCH);
        let mut due = Some(Timestamp::UNIX_EPOCH);
        while let Some(now) = due.filter(|now| now.as_second() <= seconds) {
            due = life.advance(pod, Script::of(pod).unwrap(), now);
        }
        let status = life.status(pod, Ipv4Addr::LOCALHOST, Ipv4Addr::LOCALHOST);
        let container = &status["containerStatuses"][0];
        let code = &container["state"]["terminated"]["exitCode"];
        format!("{} {} {code}", status["phase"].as_str().unwrap(), container["restartCount"])
    }

    #[test]
    fn the_restart_policy_decides_what_follows_an_exit() {
        for (policy, exit, seconds, want) in [
            ("Never", "5s:1", 4, "Running 0 null"),
            ("Never", "5s:1", 5, "Failed 0 1"),
            ("Never", "0s:0", 0, "Succeeded 0 0"),
            ("Never", "500000000years:0", 99, "Running 0 null"),
            ("OnFailure", "5s:0", 99, "Succeeded 0 0"),
            ("OnFailure", "5s:2", 6, "Running 1 null"),
            ("Always", "0s:0", 7, "Running 3 null"),
        ] {
            let pod = pod(policy, json!({"annotations": {EXIT_ANNOTATION: exit}}));
            assert_eq!(after(seconds, &pod), want, "{policy} {exit} at {seconds}");
        }
    }

    #[test]
    fn a_deleted_pod_lingers_no_longer_than_its_grace_period() {
        for (linger, seconds, want) in [
            ("0s", 0, "Failed 0 143"),
            ("10s", 9, "Running 0 null"),
            ("10s", 10, "Failed 0 143"),
            ("1h", 30, "Failed 0 137"),
        ] {
            let metadata = json!({
                "annotations": {LINGER_ANNOTATION: linger},
                "deletionTimestamp": "1970-01-01T00:00:30Z",
                "deletionGracePeriodSeconds": 30,
            });
            assert_eq!(after(seconds, &pod("Always", metadata)), want, "{linger} at {seconds}");
        }
    }

    #[test]
    fn a_malformed_script_is_quoted() {
        for exit in ["5s", "soon:1", "5s:256", "5s:-1"] {
            let pod = pod("Never", json!({"annotations": {EXIT_ANNOTATION: exit}}));
            assert!(Script::of(&pod).unwrap_err().contains(exit));
        }
    }
}
