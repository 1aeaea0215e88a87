//! Copies a job's control ConfigMaps to the host, where its training processes see a change at once. Through a volume
//! they would wait up to a minute for it.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use sirdar_api::{
    core::{ConfigMap, Key, Pod},
    recovery::reset_config,
};
use sirdar_cluster::Scope;

use crate::agent::Agent;

const RETRY: Duration = Duration::from_secs(5);

struct Mirror {
    /// ConfigMaps are named this, and then their job.
    prefix: &'static str,
    /// Each gets the folder `<namespace>.<name>` in here.
    root: &'static str,
    /// The keys that become files, in the order in which they are written.
    files: &'static [&'static str],
}

const MIRRORS: [Mirror; 2] = [
    // Whoever sees the new `reset.json` reads the restart type next.
    Mirror {
        prefix: reset_config::PREFIX,
        root: "/user/restore/reset",
        files: &[reset_config::RESTART_TYPE, reset_config::INFO],
    },
    Mirror {
        prefix: "data-trace-",
        root: "/user/cluster-info/datatrace-config",
        files: &["profilingSwitch"],
    },
];

pub async fn run(agent: &Agent) -> anyhow::Result<()> {
    let mut changes = agent.pods_changed.subscribe();
    // Every node would otherwise watch every job's ConfigMaps, though most never run a job that has any.
    changes.wait_for(|()| MIRRORS.iter().any(|mirror| mirror.is_needed(agent))).await?;
    let store = loop {
        match agent
            .cluster
            .watch_in::<ConfigMap>(Scope::all().label(reset_config::LABEL, "true"))
            .await
        {
            Ok(store) => break store,
            Err(cause) => tracing::warn!("cannot mirror the jobs' ConfigMaps yet: {cause}"),
        }
        tokio::time::sleep(RETRY).await;
    };
    let (signal, mut maps_changed) = tokio::sync::watch::channel(());
    store.on_change(move |_, _| signal.send_replace(()));
    loop {
        let (pods, maps) = (live_pods(agent), store.list());
        let failure =
            MIRRORS.iter().filter_map(|mirror| mirror.sync(agent, &pods, &maps).err()).last();
        if let Some(cause) = &failure {
            tracing::warn!("{cause}");
        }
        tokio::select! {
            changed = changes.changed() => changed?,
            changed = maps_changed.changed() => changed?,
            () = tokio::time::sleep(RETRY), if failure.is_some() => {}
        }
    }
}

fn live_pods(agent: &Agent) -> Vec<Arc<Pod>> {
    agent.watched.pods.list().into_iter().filter(|pod| !pod.is_finished()).collect()
}

fn host_paths(pod: &Pod) -> impl Iterator<Item = &Path> {
    pod.spec.volumes.iter().filter_map(|volume| Some(Path::new(&volume.host_path.as_ref()?.path)))
}

impl Mirror {
    fn is_needed(&self, agent: &Agent) -> bool {
        let mounts_it = |pod: &Arc<Pod>| host_paths(pod).any(|path| path.starts_with(self.root));
        live_pods(agent).iter().any(mounts_it) || !agent.host.entries(self.root).is_empty()
    }

    fn folder(&self, key: &Key) -> PathBuf {
        Path::new(self.root).join(format!("{}.{}", key.namespace, key.name))
    }

    /// Whether the pod mounts the ConfigMap's folder or, if it is of that job, the root of all.
    fn is_read_by(&self, key: &Key, pod: &Pod) -> bool {
        let of_job = pod
            .metadata
            .controller()
            .is_some_and(|job| key.name.strip_prefix(self.prefix) == Some(&job.name));
        let reads =
            |path: &Path| path == self.folder(key) || (of_job && path == Path::new(self.root));
        pod.metadata.namespace == key.namespace && host_paths(pod).any(reads)
    }

    fn sync(
        &self,
        agent: &Agent,
        pods: &[Arc<Pod>],
        maps: &[Arc<ConfigMap>],
    ) -> std::io::Result<()> {
        let (host, mut outcome) = (&agent.host, Ok(()));
        let maps = maps.iter().filter(|map| map.metadata.name.starts_with(self.prefix));
        for map in maps
            .clone()
            .filter(|map| pods.iter().any(|pod| self.is_read_by(&map.metadata.key(), pod)))
        {
            for (file, text) in
                self.files.iter().filter_map(|file| Some((file, map.data.get(file)?)))
            {
                outcome =
                    outcome.and(host.write(self.folder(&map.metadata.key()).join(file), text));
            }
        }
        for folder in host.entries(self.root) {
            let is_ours = folder
                .file_name()
                .is_some_and(|name| name.to_string_lossy().contains(&format!(".{}", self.prefix)));
            let in_use = maps.clone().any(|map| self.folder(&map.metadata.key()) == folder)
                || pods.iter().any(|pod| host_paths(pod).any(|path| path == folder));
            // An empty folder may be one that the kubelet has just made for a pod that the watch has yet to show.
            if is_ours && !in_use && self.files.iter().any(|file| host.has(folder.join(file))) {
                outcome = outcome.and(fs::remove_dir_all(host.path(folder)));
            }
        }
        outcome
    }
}
