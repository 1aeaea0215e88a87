//! Random edits, faults and restarts. The checks read the cluster's JSON, not the operator's model of it.

use std::collections::HashSet;

use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::json;
use sirdar_api::{
    core::Kind,
    group::{GROUP_NAME, POD_GROUP},
    recovery::POD_STATUS,
    serving::{INFER_SERVICE, INSTANCE_SET, Ledger, Phase, names::label},
};

use super::{
    sim::{SERVICE, Sim, image_of, name, role_of},
    *,
};
use crate::{
    model::{Service, after},
    write::{Verb, Write},
};

const ROLES: [&str; 3] = ["decode", "prefill", "router"];

#[derive(Clone, Debug)]
enum Happening {
    Scale(usize, u32),
    /// The roles, as bits, and their new image.
    Release(u8, &'static str),
    Budget(u32, u32),
    Priority(usize, i32),
    Flag(&'static str, bool),
    Mark(usize, &'static str),
    DeletePod(usize),
    Wait(i64),
    Kubernetes,
    /// The operator plans, takes its steps from this one on, and is killed after this many writes.
    Crash(usize, usize),
    /// This many rounds of the operator and Kubernetes.
    Run(usize),
}

fn happening() -> impl Strategy<Value = Happening> {
    use Happening::*;
    let pick = |choices: &'static [&'static str]| prop::sample::select(choices);
    prop_oneof![
        2 => (0..3usize, 0..5u32).prop_map(|(role, replicas)| Scale(role, replicas)),
        3 => (1..8u8, pick(&["v1", "v2", "v3", "bad"])).prop_map(|(roles, image)| Release(roles, image)),
        1 => (0..3u32, 0..3u32).prop_map(|(unavailable, surge)| Budget(unavailable.max(u32::from(surge == 0)), surge)),
        1 => (0..3usize, 1..4).prop_map(|(role, priority)| Priority(role, priority)),
        1 => (pick(&["paused", "rollback"]), prop::bool::weighted(0.4)).prop_map(|(flag, on)| Flag(flag, on)),
        2 => (0..99usize, pick(&["CardUnhealthy", "pod-failed"])).prop_map(|(pod, cause)| Mark(pod, cause)),
        1 => (0..99usize).prop_map(DeletePod),
        1 => prop_oneof![Just(5), Just(2000)].prop_map(Wait),
        2 => Just(Kubernetes),
        5 => (0..9usize, 1..4usize).prop_map(|(first, writes)| Crash(first, writes)),
        7 => (1..9usize).prop_map(Run),
    ]
}

/// Checks each of the operator's writes before it is made.
#[derive(Default)]
struct Auditor {
    /// Workloads that were beyond `replicas` when the user last changed that or the budget: theirs to lose.
    given_up: HashSet<String>,
    /// Workloads that have had a fault.
    faulty: HashSet<String>,
}

fn uid(object: &Value) -> String {
    object["metadata"]["uid"].to_string()
}

fn is_ready(workload: &&Value) -> bool {
    workload["status"]["readyReplicas"] == workload["spec"]["replicas"]
}

impl Auditor {
    fn write(&mut self, sim: &mut Sim, write: &Write) {
        if [Kind::STATEFUL_SET, Kind::DEPLOYMENT].contains(&write.kind) {
            match (&write.verb, sim.find(write.kind, &write.name)) {
                (Verb::Create(workload), _) => check_order(sim, workload),
                (Verb::Delete { .. }, Some(workload)) => self.check_budget(sim, workload),
                _ => {}
            }
        }
        sim.write(write);
    }

    fn check_budget(&self, sim: &Sim, doomed: &Value) {
        if !is_ready(&doomed)
            || self.faulty.contains(&uid(doomed))
            || self.given_up.contains(&uid(doomed))
        {
            return;
        }
        // A gang that has been incomplete for too long gives up its chips, as the user asked it to.
        if sim.events.last().is_some_and(|event| event.contains("give theirs up")) {
            return;
        }
        let spec = &sim.get(INFER_SERVICE, SERVICE)["spec"];
        let replicas =
            roles(spec).find(|role| role["name"] == role_of(doomed)).unwrap()["replicas"]
                .as_u64()
                .unwrap();
        let unavailable =
            spec["rollout"]["maxUnavailable"].as_u64().unwrap_or(u64::from(replicas != 1));
        let left =
            sim.workloads().filter(|it| role_of(it) == role_of(doomed)).filter(is_ready).count()
                as u64
                - 1;
        assert!(
            left + unavailable >= replicas,
            "deleting {} leaves {left} of {replicas}",
            name(doomed)
        );
    }

    fn give_up_surplus(&mut self, sim: &Sim) {
        for role in roles(&sim.get(INFER_SERVICE, SERVICE)["spec"]) {
            let index =
                |it: &Value| it["metadata"]["labels"][label::INDEX].as_str().unwrap().parse().ok();
            let surplus = sim
                .workloads()
                .filter(|it| role["name"] == role_of(it) && index(it) >= role["replicas"].as_u64());
            self.given_up.extend(surplus.map(uid));
        }
    }

    /// Picks a pod to harm, and notes its workload.
    fn victim(&mut self, sim: &Sim, choice: usize) -> Option<String> {
        let pods = sim.names(Kind::POD);
        let pod = pods.get(choice % pods.len().max(1))?;
        self.faulty.extend(sim.workloads().filter(|it| pod.starts_with(name(it))).map(uid));
        Some((*pod).to_owned())
    }
}

fn roles(spec: &Value) -> impl Iterator<Item = &Value> {
    spec["roles"].as_array().unwrap().iter()
}

fn check_order(sim: &Sim, workload: &Value) {
    let starting = role_of(workload);
    let spec = &sim.get(INFER_SERVICE, SERVICE)["spec"];
    if spec["schedulingStrategy"]["type"] != "Priority" {
        return;
    }
    let priority = |role: &Value| role["priority"].as_i64();
    // The gang across roles starts with its most urgent role.
    let is_in_gang = !workload["metadata"]["labels"][label::SERVICE_GANG].is_null();
    let is_mate = |role: &Value| is_in_gang && role["gangInstances"] == 1 && role["replicas"] != 0;
    let own = roles(spec)
        .filter(|role| role["name"] == starting || is_mate(role))
        .map(priority)
        .min()
        .unwrap();
    let is_rolling = |set: &Value| {
        set["metadata"]["annotations"][Ledger::ANNOTATION].to_string().contains("rolling")
    };
    // Old versions count only in a rollout that is shared with this role or a later one, or that is not going ahead.
    let old_will_do =
        sim.list(INSTANCE_SET).any(|set| priority(&set["spec"]) >= own && is_rolling(set))
            || spec["rollout"]["rollback"] == true
            || Service::read(&sim.snapshot(SERVICE)).is_held();
    for urgent in roles(spec).filter(|role| priority(role) < own) {
        let is_current = |it: &&Value| {
            image_of(&it["spec"]["template"]) == image_of(&urgent["spec"]["template"])
        };
        let own = sim.workloads().filter(|it| urgent["name"] == role_of(it));
        let ready = own.filter(is_ready).filter(|it| old_will_do || is_current(it)).count() as u64;
        assert!(
            Some(ready) >= urgent["replicas"].as_u64(),
            "{starting} starts before {}",
            urgent["name"]
        );
    }
}

fn play(is_ordered: bool, has_gang: bool, happenings: Vec<Happening>) {
    let faults = |mode| pod_labels(json!({"fault-scheduling": mode, "fault-retry-times": "2"}));
    let share = json!({"gangInstances": u32::from(has_gang)});
    let listed = [
        role("decode", 2, all([priority(1), gang_of(2), faults("external-force"), share.clone()])),
        role("prefill", 3, all([priority(2), faults("external-grace"), share])),
        role(
            "router",
            1,
            all([priority(3), deployment(), front(json!({})), faults("external-grace")]),
        ),
    ];
    let mut sim = Sim::running(if is_ordered { ordered(listed) } else { parallel(listed) });
    let mut auditor = Auditor::default();
    for happening in happenings {
        let changes_size = matches!(happening, Happening::Scale(..) | Happening::Budget(..));
        happen(&mut sim, &mut auditor, happening);
        sim.plan_set().iter().flat_map(|step| &step.writes).for_each(|write| sim.write(write));
        if changes_size {
            auditor.give_up_surplus(&sim);
        }
    }

    // Whatever came before, a good spec is reached and nothing is left over.
    sim.edit_rollout(json!({"paused": null, "rollback": null}));
    for role in
        roles(&sim.template().clone()).filter(|role| image_of(&role["spec"]["template"]) == "bad")
    {
        sim.edit(role["name"].as_str().unwrap(), image("fixed"));
    }
    sim.now = after(sim.now, 300);
    for _ in 0..2 {
        sim.settle_with(&mut |sim, write| auditor.write(sim, write));
        sim.now = after(sim.now, 300);
    }
    let status = sim.service_status();
    assert!(matches!(status.phase, Phase::Ready | Phase::Stopped), "{status:#?}");
    for role in roles(sim.template()) {
        let wanted =
            vec![image_of(&role["spec"]["template"]); role["replicas"].as_u64().unwrap() as usize];
        assert_eq!(sim.images(role["name"].as_str().unwrap()), wanted);
    }
    let groups: HashSet<_> = sim
        .list(Kind::POD)
        .filter_map(|pod| pod["metadata"]["annotations"][GROUP_NAME].as_str())
        .collect();
    assert_eq!(HashSet::from_iter(sim.names(POD_GROUP)), groups);
    assert_eq!(sim.names(Kind::SERVICE).len(), sim.names(Kind::STATEFUL_SET).len() + 1);
    assert!(status.detail.restarts as usize <= auditor.faulty.len(), "more rebuilds than faults");
    assert!(
        sim.list(Kind::POD)
            .all(|pod| pod["metadata"]["annotations"][POD_STATUS] != "Unhealthy-CardUnhealthy")
    );
    assert_eq!(sim.next_wake(), None);
}

fn happen(sim: &mut Sim, auditor: &mut Auditor, happening: Happening) {
    match happening {
        Happening::Scale(role, replicas) => sim.edit(ROLES[role], json!({"replicas": replicas})),
        Happening::Release(bits, new) => {
            (0..ROLES.len())
                .filter(|role| bits >> role & 1 == 1)
                .for_each(|role| sim.edit(ROLES[role], image(new)));
        }
        Happening::Budget(unavailable, surge) => {
            sim.edit_rollout(json!({"maxUnavailable": unavailable, "maxSurge": surge}))
        }
        Happening::Priority(role, new) => sim.edit(ROLES[role], priority(new)),
        Happening::Flag(flag, on) => sim.edit_rollout(json!({flag: on})),
        Happening::Mark(choice, cause) => {
            auditor.victim(sim, choice).iter().for_each(|pod| sim.mark(pod, cause))
        }
        Happening::DeletePod(choice) => {
            auditor.victim(sim, choice).iter().for_each(|pod| sim.delete_pod(pod))
        }
        Happening::Wait(seconds) => sim.now = after(sim.now, seconds),
        Happening::Kubernetes => sim.run_kubernetes(),
        Happening::Crash(first, writes) => {
            let mut steps = sim.plan_service(SERVICE);
            let first = first % steps.len().max(1);
            steps.rotate_left(first);
            steps
                .iter()
                .flat_map(|step| &step.writes)
                .take(writes)
                .for_each(|write| auditor.write(sim, write));
        }
        Happening::Run(rounds) => {
            for _ in 0..rounds {
                sim.operate(&mut |sim, write| auditor.write(sim, write));
                sim.run_kubernetes();
            }
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::with_cases(32)
    })]

    #[test]
    fn order_and_budget_hold_whatever_happens(
        is_ordered in prop::bool::weighted(0.7),
        has_gang in prop::bool::weighted(0.3),
        happenings in prop::collection::vec(happening(), 10..50),
    ) {
        play(is_ordered, has_gang, happenings);
    }
}
