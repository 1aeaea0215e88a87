//! Admits a node's pods one at a time, reports their status, and lets deleted ones go.

use std::{collections::BTreeMap, fs, net::Ipv4Addr, path::PathBuf, sync::Arc};

use parking_lot::Mutex;
use serde_json::{Value, json};
use sirdar_api::core::{Kind, Pod, Resources, Timestamp, wire_time};
use sirdar_cluster::{Client, Deletion, Outcome, Severity, WorkQueue};

use super::{
    Machine,
    devices::Devices,
    life::{Life, Script},
};

/// The pods of one node.
pub struct Pods {
    client: Client,
    machine: Machine,
    devices: Arc<Devices>,
    /// Where to record what each container was given.
    records: PathBuf,
    /// By UID, as the watch last showed them.
    bound: Mutex<BTreeMap<String, Arc<Pod>>>,
    queue: WorkQueue<String>,
}

/// A pod on which the kubelet has decided.
struct Decided {
    fate: Fate,
    /// The status that the API server has.
    reported: Value,
}

enum Fate {
    Admitted { life: Box<Life>, ip: Ipv4Addr, requests: Resources },
    Rejected { status: Value },
}

type Decisions = BTreeMap<String, Decided>;

impl Pods {
    pub fn new(client: Client, machine: Machine, devices: Arc<Devices>, records: PathBuf) -> Self {
        Self { client, machine, devices, records, bound: Mutex::default(), queue: WorkQueue::new() }
    }

    /// Takes the latest version of a pod of this node, or `None` once it is gone.
    pub fn observe(&self, uid: &str, pod: Option<&Arc<Pod>>) {
        match pod {
            Some(pod) => self.bound.lock().insert(uid.to_owned(), pod.clone()),
            None => self.bound.lock().remove(uid),
        };
        self.queue.add(uid.to_owned());
    }

    pub async fn run(&self) -> anyhow::Result<()> {
        let decisions = &tokio::sync::Mutex::new(Decisions::new());
        let sync = |uid| async move { self.sync(uid, &mut *decisions.lock().await).await };
        self.queue.clone().run(1, sync).await
    }

    async fn sync(&self, uid: String, decisions: &mut Decisions) -> Outcome {
        let Some(pod) = self.bound.lock().get(&uid).cloned() else {
            self.forget(&uid, decisions);
            return Ok(None);
        };
        let is_terminating = pod.metadata.is_terminating();
        if pod.is_finished() {
            self.devices.release(&uid);
            decisions.remove(&uid);
        } else if !is_terminating && !decisions.contains_key(&uid) {
            // The removal of a pod that made room may still be behind this one in the queue.
            let gone =
                |uid: &&String| self.bound.lock().get(*uid).is_none_or(|pod| pod.is_finished());
            for uid in Vec::from_iter(decisions.keys().filter(gone).cloned()) {
                self.devices.release(&uid);
                decisions.remove(&uid);
            }
            let fate = self.admit(&pod, decisions).await;
            decisions.insert(uid.clone(), Decided { fate, reported: Value::Null });
        }

        let due = match decisions.get_mut(&uid) {
            Some(decided) => self.report(&pod, decided).await?,
            None => None,
        };
        if is_terminating && due.is_none() && pod.metadata.deletion_grace_period_seconds != Some(0)
        {
            self.client.delete(Kind::POD, &pod.metadata, Deletion::Now).await?;
        }
        Ok(due.map(|due| Timestamp::now().duration_until(due).try_into().unwrap_or_default()))
    }

    fn forget(&self, uid: &str, decisions: &mut Decisions) {
        self.devices.release(uid);
        decisions.remove(uid);
        // Only pods with devices have a record.
        let _ = fs::remove_file(self.record(uid));
    }

    async fn admit(&self, pod: &Arc<Pod>, decisions: &Decisions) -> Fate {
        let mut requests = pod.spec.requests();
        requests.set(Resources::PODS, 1);
        let (mut used, mut taken) = (Resources::default(), Vec::new());
        for decided in decisions.values() {
            if let Fate::Admitted { life, ip, requests } = &decided.fate
                && !life.has_ended()
            {
                used.add(requests, 1);
                taken.push(*ip);
            }
        }
        for (name, capacity) in Machine::resources().iter() {
            let (wanted, used) = (requests.amount(name), used.amount(name));
            if wanted > capacity - used {
                let why = format!(
                    "Node didn't have enough resource: {name}, requested: {wanted}, used: {used}, capacity: {capacity}"
                );
                return self.reject(pod, &format!("OutOf{name}"), &why).await;
            }
        }
        match self.devices.admit(pod).await {
            Ok(given) => self.keep_record(pod, &given),
            Err(cause) => {
                let why = format!("Allocate failed due to {cause}, which is unexpected");
                return self.reject(pod, "UnexpectedAdmissionError", &why).await;
            }
        }
        let ip = if pod.spec.host_network {
            self.machine.ip()
        } else {
            self.machine.next_pod_ip(&taken)
        };
        Fate::Admitted { life: Box::new(Life::begin(Timestamp::now())), ip, requests }
    }

    async fn reject(&self, pod: &Pod, reason: &str, why: &str) -> Fate {
        tracing::warn!(
            "the kubelet of {} rejects pod {}: {why}",
            self.machine.name,
            pod.metadata.key()
        );
        self.client.event(Kind::POD, &pod.metadata, Severity::Warning, reason, why).await;
        let (message, now) = (format!("Pod was rejected: {why}"), wire_time(Timestamp::now()));
        Fate::Rejected {
            status: json!({"phase": "Failed", "reason": reason, "message": message, "startTime": now}),
        }
    }

    /// Moves the pod on, writes its status if that changed, and says when to look again.
    async fn report(&self, pod: &Pod, decided: &mut Decided) -> anyhow::Result<Option<Timestamp>> {
        let meta = &pod.metadata;
        let (status, due) = match &mut decided.fate {
            Fate::Rejected { status } => (status.clone(), None),
            Fate::Admitted { life, ip, .. } => {
                let script = Script::of(pod);
                if let Err(why) = &script {
                    self.client
                        .event(Kind::POD, meta, Severity::Warning, "InvalidAnnotation", why)
                        .await;
                }
                let due = life.advance(pod, script.unwrap_or_default(), Timestamp::now());
                if life.has_ended() {
                    self.devices.release(&meta.uid);
                }
                (life.status(pod, self.machine.ip(), *ip), due)
            }
        };
        if status != decided.reported {
            let patch = json!({"metadata": {"uid": meta.uid}, "status": status});
            match self.client.merge_status(Kind::POD, &meta.key(), &patch).await {
                // The name is another pod's by now, and the watch is about to say so.
                Err(error) if error.is_conflict() && error.to_string().contains("metadata.uid") => {
                }
                written => drop(written?),
            }
            decided.reported = status;
        }
        Ok(due)
    }

    fn keep_record(&self, pod: &Pod, given: &Value) {
        if given.as_object().is_some_and(|containers| !containers.is_empty()) {
            let record =
                json!({"version": 1, "pod": pod.metadata.key().to_string(), "containers": given});
            let file = self.record(&pod.metadata.uid);
            let written = fs::create_dir_all(&self.records)
                .and_then(|()| fs::write(&file, format!("{record:#}\n")));
            if let Err(error) = written {
                tracing::warn!("cannot write {}: {error}", file.display());
            }
        }
    }

    fn record(&self, uid: &str) -> PathBuf {
        self.records.join(format!("{uid}.json"))
    }
}
