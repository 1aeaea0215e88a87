//! Judges a run by what the API server and the simulated chips say. It shares no code with
//! Sirdar's watches or its reading of annotations, so it cannot share their mistakes.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::http::Request;
use futures::{AsyncBufReadExt, TryStreamExt};
use serde_json::Value;
use sirdar_driver::{Channel, Simulated};
use sirdar_npu::PhysicalId;

use crate::workload::{CHIPS, CORES};

const JOBS: &str = "/apis/mindxdl.gitee.com/v1/ascendjobs";
const SERVICES: &str = "/apis/mindcluster.huawei.com/v1/inferservicesets";
const CORES_PER_CHIP: u32 = 8;
/// The agent's default, for a window that is longer than any run.
const RESET_BUDGET: usize = 3;

pub struct Checker {
    api: kube::Client,
    servers: BTreeMap<String, Simulated>,
    violations: Mutex<BTreeSet<String>>,
    /// By UID.
    pods: Mutex<BTreeMap<String, Value>>,
    /// The rebuilds that each service has reported, by UID.
    rebuilds: Mutex<BTreeMap<String, u64>>,
    /// The pods that were ever bound, and those that a kubelet rejected, with its reason.
    pub bound: Mutex<BTreeSet<String>>,
    pub rejected: Mutex<BTreeMap<String, String>>,
}

impl Checker {
    /// Checks every version of every pod, and every reset, from now on.
    pub fn start(api: kube::Client, servers: BTreeMap<String, Simulated>) -> Arc<Self> {
        let (violations, pods, rebuilds, bound, rejected) = Default::default();
        let checker = Arc::new(Self { api, servers, violations, pods, rebuilds, bound, rejected });
        let (pods, resets) = (checker.clone(), checker.clone());
        tokio::spawn(async move {
            loop {
                let _interrupted = pods.follow_pods().await;
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        });
        tokio::spawn(async move { resets.follow_resets().await });
        checker
    }

    pub fn violations(&self) -> Vec<String> {
        self.violations.lock().unwrap().iter().cloned().collect()
    }

    pub fn resets(&self) -> usize {
        self.servers.values().map(|server| server.resets().len()).sum()
    }

    /// No crash may lose a count.
    pub async fn check_counts(&self) {
        let Ok(services) = self.get(SERVICES).await else { return };
        for service in items(&services) {
            let now = service["status"]["restarts"].as_u64().unwrap_or(0);
            if self.rebuilds.lock().unwrap().insert(uid(service).to_owned(), now) > Some(now) {
                self.violate(format!("service {} has forgotten a rebuild", name(service)));
            }
        }
    }

    /// A pod's container must have the whole chips that its annotation names.
    pub fn check_hand_over(&self, pod: &Value, given: &Value) {
        let mut chips: Vec<_> = holdings(pod).iter().map(|(chip, _)| chip.to_string()).collect();
        chips.sort();
        let visible = &given["ascend"][CHIPS]["env"]["ASCEND_VISIBLE_DEVICES"];
        if annotation(pod, CHIPS).is_some() && *visible != chips.join(",") {
            self.violate(format!("pod {} holds chips {chips:?} and sees {visible}", name(pod)));
        }
    }

    /// What is wrong with the cluster, if it were to stay as it is now.
    pub async fn unrest(&self) -> anyhow::Result<Vec<String>> {
        let groups = self.get("/apis/scheduling.volcano.sh/v1beta1/podgroups").await?;
        let pods = self.get("/api/v1/pods").await?;
        let live: Vec<_> = items(&pods).filter(|pod| !has_ended(pod)).collect();
        let mut unrest = Vec::new();
        for group in items(&groups) {
            let is_member = |pod: &&&Value| {
                annotation(pod, "scheduling.k8s.io/group-name") == Some(name(group))
            };
            let members: Vec<_> =
                items(&pods).collect::<Vec<_>>().iter().filter(is_member).copied().collect();
            let bound = members.iter().filter(|pod| node(pod).is_some()).count();
            let waits = members.iter().any(|pod| node(pod).is_none());
            if bound > 0
                && waits
                && (bound as u64) < group["spec"]["minMember"].as_u64().unwrap_or(1)
            {
                unrest.push(format!("gang {} has only {bound} pods bound", name(group)));
            }
        }
        for pod in live.iter().filter(|pod| node(pod).is_none()) {
            let group = items(&groups)
                .find(|it| annotation(pod, "scheduling.k8s.io/group-name") == Some(name(it)));
            if !says_why(pod) && !group.is_some_and(says_why) {
                unrest.push(format!("pod {} waits and does not say why", name(pod)));
            }
        }
        let events =
            self.get("/api/v1/namespaces/default/events?fieldSelector=type=Warning").await?;
        let jobs = self.get(JOBS).await?;
        unrest.extend(items(&jobs).filter_map(|job| job_unrest(job, &live, &events)));
        let services = self.get(SERVICES).await?;
        unrest.extend(items(&services).filter_map(|service| service_unrest(service, &live)));
        for (server, chips) in &self.servers {
            let cut = (0..8).flat_map(|chip| chips.slices_of(PhysicalId(chip)).unwrap()).count();
            let held = live
                .iter()
                .filter(|pod| node(pod) == Some(server) && annotation(pod, CORES).is_some());
            if cut != held.clone().count() {
                unrest.push(format!("{server} has {cut} slices for {} pods", held.count()));
            }
        }
        Ok(unrest)
    }

    async fn get(&self, path: &str) -> anyhow::Result<Value> {
        Ok(self.api.request(Request::get(path).body(Vec::new())?).await?)
    }

    /// A list is one moment's truth, and each event after it gives the next moment's.
    async fn follow_pods(&self) -> anyhow::Result<()> {
        let list = self.get("/api/v1/pods").await?;
        *self.pods.lock().unwrap() =
            items(&list).map(|pod| (uid(pod).to_owned(), pod.clone())).collect();
        items(&list).for_each(|pod| self.check(pod));
        let path = format!(
            "/api/v1/pods?watch=true&resourceVersion={}",
            text(&list["metadata"]["resourceVersion"])
        );
        let mut events =
            Box::pin(self.api.request_stream(Request::get(path).body(Vec::new())?).await?.lines());
        while let Some(event) = events.try_next().await? {
            let event: Value = serde_json::from_str(&event)?;
            let pod = &event["object"];
            match text(&event["type"]) {
                "ADDED" | "MODIFIED" => {
                    let old = self.pods.lock().unwrap().insert(uid(pod).to_owned(), pod.clone());
                    if old
                        .is_some_and(|old| node(&old).is_some() && holdings(&old) != holdings(pod))
                    {
                        self.violate(format!("the chips of pod {} have changed", name(pod)));
                    }
                    self.check(pod);
                }
                "DELETED" => drop(self.pods.lock().unwrap().remove(uid(pod))),
                _ => break,
            }
        }
        Ok(())
    }

    fn check(&self, pod: &Value) {
        let Some(server) = node(pod) else { return };
        self.bound.lock().unwrap().insert(uid(pod).to_owned());
        if pod["status"]["reason"] == "UnexpectedAdmissionError" {
            self.rejected
                .lock()
                .unwrap()
                .insert(uid(pod).to_owned(), text(&pod["status"]["message"]).to_owned());
        }
        let limits = &pod["spec"]["containers"][0]["resources"]["limits"];
        let amount = |resource| text(&limits[resource]).parse().unwrap_or(0);
        let wanted: u32 = amount(CHIPS) * CORES_PER_CHIP + amount(CORES);
        if holdings(pod).iter().map(|(_, cores)| cores).sum::<u32>() != wanted {
            self.violate(format!("pod {} is bound without its assignment", name(pod)));
        }

        let pods = self.pods.lock().unwrap();
        let neighbours =
            pods.values().filter(|other| node(other) == Some(server) && !has_ended(other));
        let mut holders = BTreeMap::<u16, (u32, Vec<&str>)>::new();
        for (other, (chip, cores)) in
            neighbours.flat_map(|it| holdings(it).into_iter().map(move |held| (it, held)))
        {
            let (used, names) = holders.entry(chip).or_default();
            *used += cores;
            names.push(name(other));
        }
        for (chip, (_, names)) in holders.iter().filter(|(_, (used, _))| *used > CORES_PER_CHIP) {
            self.violate(format!("chip {chip} of {server} is held by {names:?}"));
        }
    }

    async fn follow_resets(&self) {
        let mut seen = BTreeMap::<&str, usize>::new();
        loop {
            // A pod that ran before a reset and still runs after it ran during it.
            let pods = self
                .pods
                .lock()
                .unwrap()
                .values()
                .filter(|pod| runs(pod))
                .cloned()
                .collect::<Vec<_>>();
            let before: BTreeMap<_, _> =
                self.servers.iter().map(|(it, chips)| (it, chips.resets().len())).collect();
            tokio::time::sleep(Duration::from_millis(100)).await;
            for (server, chips) in &self.servers {
                let resets = chips.resets();
                // All chips of a 910B reset together, and each of a 310P by itself.
                let together = |a: u16, b: u16| a == b || server.starts_with("910b");
                let start = seen.insert(server, resets.len()).unwrap_or(0);
                for (position, reset) in resets.iter().enumerate().skip(start) {
                    let chip = reset.chip.0;
                    let spent = resets
                        .iter()
                        .filter(|it| it.channel == Channel::InBand && together(it.chip.0, chip));
                    if spent.count() > RESET_BUDGET {
                        self.violate(format!(
                            "chip {chip} of {server} was reset beyond its budget"
                        ));
                    }
                    let holds = |pod: &&Value| {
                        node(pod) == Some(server)
                            && holdings(pod).iter().any(|it| together(it.0, chip))
                    };
                    for pod in pods.iter().filter(holds).filter(|_| position >= before[server]) {
                        let now = self
                            .get(&format!("/api/v1/namespaces/default/pods/{}", name(pod)))
                            .await;
                        if now.is_ok_and(|now| uid(&now) == uid(pod) && runs(&now)) {
                            self.violate(format!(
                                "chip {chip} of {server} was reset under pod {}",
                                name(pod)
                            ));
                        }
                    }
                }
            }
        }
    }

    fn violate(&self, what: String) {
        self.violations.lock().unwrap().insert(what);
    }
}

/// A malformed job names its mistake, and any other has all its pods.
fn job_unrest(job: &Value, live: &[&Value], events: &Value) -> Option<String> {
    let roles = &job["spec"]["replicaSpecs"];
    if roles["Master"]["template"]["spec"]["containers"].is_string() {
        let own = items(events).filter(|event| event["involvedObject"]["uid"] == uid(job));
        let mut texts = own.chain([&job["status"]]).map(Value::to_string);
        return (!texts.any(|text| text.contains("containers")))
            .then(|| format!("job {} is malformed and does not say so", name(job)));
    }
    let wanted: u64 =
        ["Master", "Worker"].iter().filter_map(|it| roles[it]["replicas"].as_u64()).sum();
    let is_own = |pod: &&&Value| pod["metadata"]["ownerReferences"][0]["uid"] == uid(job);
    let pods = live.iter().filter(is_own).count() as u64;
    (pods != wanted)
        .then(|| format!("job {} has {pods} of {wanted} pods: {}", name(job), job["status"]))
}

/// A service is `Ready` just when its pods run, and says why if it is not.
fn service_unrest(service: &Value, live: &[&Value]) -> Option<String> {
    let wanted = &service["spec"]["template"]["roles"][0]["spec"]["replicas"];
    let is_own = |pod: &&&Value| pod["metadata"]["labels"]["app"] == name(service) && runs(pod);
    let (status, is_whole) = (&service["status"], *wanted == live.iter().filter(is_own).count());
    let is_true = if is_whole { status["phase"] == "Ready" } else { status["message"].is_string() };
    (!is_true).then(|| format!("service {} says {status}", name(service)))
}

/// The chips that a pod's annotations give it, with the cores of each. A whole chip counts as full.
fn holdings(pod: &Value) -> Vec<(u16, u32)> {
    let whole = annotation(pod, CHIPS).into_iter().flat_map(|list| list.split(','));
    let whole = whole
        .filter_map(|chip| Some((chip.strip_prefix("Ascend910-")?.parse().ok()?, CORES_PER_CHIP)));
    let slice = annotation(pod, CORES).and_then(|cut| {
        let (chip, template) = cut.split_once("-vir")?;
        Some((chip.parse().ok()?, template.get(..2)?.parse().ok()?))
    });
    whole.chain(slice).collect()
}

fn says_why(object: &Value) -> bool {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.any(|it| {
        ["PodScheduled", "Unschedulable"].contains(&text(&it["type"]))
            && !text(&it["message"]).is_empty()
    })
}

/// Its kubelet frees the chips of a deleted pod a moment before it says so.
fn runs(pod: &Value) -> bool {
    pod["status"]["phase"] == "Running" && pod["metadata"]["deletionTimestamp"].is_null()
}

fn has_ended(pod: &Value) -> bool {
    ["Succeeded", "Failed"].contains(&text(&pod["status"]["phase"]))
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list["items"].as_array().into_iter().flatten()
}

fn annotation<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object["metadata"]["annotations"][key].as_str()
}

fn node(pod: &Value) -> Option<&str> {
    pod["spec"]["nodeName"].as_str()
}

fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

fn uid(object: &Value) -> &str {
    text(&object["metadata"]["uid"])
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
