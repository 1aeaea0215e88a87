//! Delivers rank tables to the ConfigMaps and folders that pods mount.

mod files;

use std::{
    collections::HashMap,
    hash::{DefaultHasher, Hash, Hasher},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;
use sirdar_api::{
    ascend_job::delivery::{CONFIG_MAP_PREFIX, MOUNTED_VERSION, VERSION, VOLUME},
    core::{ConfigMap, Key, Kind, Meta, Pod, PodSpec, Strings, Timestamp},
    rank_table::{self, Flaw, Format, INITIALIZING, KEY, Table},
};
use sirdar_cluster::{Result, Store, write_all};

use crate::plan::TablePods;

/// How soon a folder that cannot be written is tried again.
pub const RETRY: Duration = Duration::from_secs(15);
/// Room for the ConfigMap's other keys.
const MOST_BYTES: usize = ConfigMap::MAX_BYTES - 1024;

/// Any ConfigMap. Users need not label those for rank tables, so all are watched, but only those keep their data.
#[derive(Debug, PartialEq, Deserialize)]
#[serde(from = "ConfigMap")]
pub struct TableMap {
    metadata: Meta,
    data: Strings,
}

sirdar_api::object!(TableMap, Kind::CONFIG_MAP);

impl From<ConfigMap> for TableMap {
    fn from(ConfigMap { metadata, data }: ConfigMap) -> Self {
        let Meta { name, namespace, uid, resource_version, .. } = metadata;
        let data = if name.starts_with(CONFIG_MAP_PREFIX) { data } else { Strings::default() };
        Self { metadata: Meta { name, namespace, uid, resource_version, ..Meta::default() }, data }
    }
}

impl TableMap {
    /// The job whose table this holds.
    pub fn job(&self) -> Option<Key> {
        Some(Key::new(
            &self.metadata.namespace,
            self.metadata.name.strip_prefix(CONFIG_MAP_PREFIX)?,
        ))
    }
}

pub struct Tables {
    dir: PathBuf,
    maps: Store<TableMap>,
    pods: Store<Pod>,
    /// By job. Only saves work: all of it follows from the pods.
    built: Mutex<HashMap<Key, Built>>,
}

#[derive(Clone, Default)]
struct Built {
    inputs: Option<(u64, Format)>,
    table: Option<Result<Arc<str>, Flaw>>,
    /// What the file is known to hold.
    on_disk: Option<Arc<str>>,
}

/// What became of a table.
#[derive(Default)]
pub struct Delivery {
    /// What the user must put right.
    pub problem: Option<String>,
    /// Whether the problem may pass without any object changing.
    pub retry: bool,
    /// The ConfigMap as it is now, and whether its table is complete.
    mounted: Option<(Arc<TableMap>, bool)>,
}

impl Delivery {
    pub fn refused(problem: String) -> Self {
        Self { problem: Some(problem), ..Self::default() }
    }
}

pub fn wants_file(template: &PodSpec) -> bool {
    template.volumes.iter().any(|volume| volume.name == VOLUME)
}

impl Tables {
    pub fn new(dir: PathBuf, maps: Store<TableMap>, pods: Store<Pod>) -> Self {
        Self { dir, maps, pods, built: Mutex::default() }
    }

    /// Brings the job's ConfigMap and file, where it has them, up to date with its pods.
    pub async fn deliver(
        &self,
        job: &Meta,
        templates: &[&PodSpec],
        pods: &TablePods<'_>,
    ) -> Result<Delivery> {
        let (key, mut delivery) = (job.key(), Delivery::default());
        let mut built = self.built.lock().entry(key.clone()).or_default().clone();
        let map = self.maps.get(&Key::new(&job.namespace, [CONFIG_MAP_PREFIX, &job.name].concat()));
        let to_file = templates.iter().copied().any(wants_file);
        let table = match pods {
            TablePods::Unchanged => return Ok(delivery),
            TablePods::Incomplete => None,
            TablePods::All(pods) => {
                match built.update(pods, Format::of(job, templates.iter().copied())) {
                    Some(Ok(table)) => Some(table),
                    // A pod that has finished may have lost its address, which is no reason to stop the others.
                    _ if pods.iter().any(|pod| pod.is_finished()) => return Ok(delivery),
                    Some(Err(flaw)) => {
                        let matters =
                            to_file || map.is_some() || !matches!(flaw, Flaw::NoChipAddress { .. });
                        delivery.problem =
                            (matters && !flaw.is_wait()).then(|| format!("No rank table: {flaw}"));
                        None
                    }
                    None => None,
                }
            }
        };
        if to_file {
            let text = table.clone().unwrap_or_else(|| {
                rank_table::withdrawn(built.on_disk.as_deref().unwrap_or("")).into()
            });
            if built.on_disk.as_ref() != Some(&text) {
                let written = files::write(&self.dir, &key, text.clone()).await;
                built.on_disk = written.is_ok().then_some(text);
                if let Err(error) = written {
                    (delivery.problem, delivery.retry) =
                        (Some(format!("No rank table file: {error:#}")), true);
                }
            }
        }
        self.built.lock().insert(key, built);
        if let Some(map) = map {
            self.fill(map, table.as_deref(), &mut delivery).await?;
        }
        Ok(delivery)
    }

    async fn fill(
        &self,
        mut map: Arc<TableMap>,
        table: Option<&str>,
        delivery: &mut Delivery,
    ) -> Result<()> {
        let (name, old) = (&map.metadata.name, map.data.get(KEY).unwrap_or_default());
        if let Some(big) = table.filter(|table| table.len() > MOST_BYTES) {
            delivery.problem = Some(format!(
                "The rank table has {} bytes, which is too big for ConfigMap {name}: mount a hostPath volume named {VOLUME} instead",
                big.len()
            ));
        }
        let table = table.filter(|table| table.len() <= MOST_BYTES);
        // The user's own placeholder stays as it is.
        let is_placeholder = || old.split_whitespace().collect::<String>() == INITIALIZING;
        let new = table.map_or_else(|| rank_table::withdrawn(old), str::to_owned);
        if new != old && (table.is_some() || !is_placeholder()) {
            let data = json!({KEY: new, VERSION: next_version(map.data.get(VERSION)).to_string()});
            let patch = json!({"metadata": {"resourceVersion": map.metadata.resource_version}, "data": data});
            match self.maps.patch(&map.metadata.key(), &patch).await {
                Ok(written) => map = written,
                Err(error) if error.is_invalid() => {
                    delivery.problem = Some(format!("No rank table: {error}"))
                }
                Err(error) => return Err(error),
            }
        }
        delivery.mounted = Some((map, table.is_some()));
        Ok(())
    }

    /// Touches the pods that mount an older version of the ConfigMap. Their kubelets would otherwise take a minute.
    pub async fn refresh_mounts(&self, delivery: &Delivery, pods: &[&Pod]) -> Result<()> {
        let Some((map, complete)) = &delivery.mounted else { return Ok(()) };
        let Some(version) = map.data.get(VERSION) else { return Ok(()) };
        let is_stale = |pod: &&&Pod| {
            let mut mounted =
                pod.spec.volumes.iter().filter_map(|volume| volume.config_map.as_deref());
            pod.metadata.annotations.get(MOUNTED_VERSION).map_or(*complete, |seen| seen != version)
                && !pod.is_finished()
                && mounted.any(|mounted| mounted.name == map.metadata.name)
        };
        let touches = pods
            .iter()
            .filter(is_stale)
            .map(|pod| crate::annotate(&self.pods, pod, json!({MOUNTED_VERSION: version})));
        write_all(touches).await
    }

    /// Notes a job that needs no more tables, so that its file is removed with it all the same.
    pub fn keep(&self, job: Key) {
        self.built.lock().insert(job, Built::default());
    }

    /// Removes the table file of a job that is gone.
    pub async fn remove(&self, job: &Key) -> anyhow::Result<()> {
        if self.built.lock().contains_key(job) {
            files::remove(&self.dir, job).await?;
            self.built.lock().remove(job);
        }
        Ok(())
    }
}

impl Built {
    /// The table of these pods, or `None` while it is plain that they have not all started.
    fn update(&mut self, pods: &[&Arc<Pod>], format: Format) -> Option<Result<Arc<str>, Flaw>> {
        let has_started =
            |pod: &&Arc<Pod>| pod.status.pod_ip.is_some() || !rank_table::needs_chips(&pod.spec);
        if pods.is_empty() || !pods.iter().all(has_started) {
            return None;
        }
        let mut inputs = DefaultHasher::new();
        for pod in pods {
            (&pod.metadata.uid, pod.node(), &pod.status.pod_ip).hash(&mut inputs);
            pod.metadata
                .annotations
                .iter()
                .filter(|(key, _)| *key != MOUNTED_VERSION)
                .for_each(|it| it.hash(&mut inputs));
        }
        let inputs = Some((inputs.finish(), format));
        if self.inputs != inputs {
            self.inputs = inputs;
            self.table =
                Some(Table::new(pods.iter().map(|pod| &***pod)).hccl(&format).map(Arc::from));
        }
        self.table.clone()
    }
}

/// Unix seconds, but always above the last version.
fn next_version(last: Option<&str>) -> i64 {
    let last = last.and_then(|last| last.trim().parse::<i64>().ok()).unwrap_or(0);
    Timestamp::now().as_second().max(last.saturating_add(1))
}
