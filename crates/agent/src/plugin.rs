//! The kubelet's device-plugin API: a server for each resource, registered again whenever the kubelet forgets it.

mod allocate;
mod handover;
mod identify;
mod portion;
mod service;

use std::{
    collections::BTreeSet,
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use futures::{StreamExt, stream::FuturesUnordered};
use service::Service;
use sirdar_api::kubelet::device_plugin::{
    self, RegisterRequest, device_plugin_server::DevicePluginServer,
};
use tokio::{net::UnixListener, sync::watch};
use tokio_stream::wrappers::UnixListenerStream;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{agent::Agent, kubelet, offer};

const FIRST_RETRY: Duration = Duration::from_millis(50);
/// Pods that are bound while the plugin is not registered fail, so the kubelet's return must be noticed soon.
const LAST_RETRY: Duration = Duration::from_millis(500);
/// How long a kubelet may take to connect after it has accepted a registration.
const CALL_BACK: Duration = Duration::from_secs(10);

/// Serves every resource that the node has or comes to have. One that loses its last unit stays, with none.
pub async fn serve(agent: &Arc<Agent>) -> anyhow::Result<()> {
    let (mut view, mut servers, mut served) =
        (agent.view.subscribe(), FuturesUnordered::new(), BTreeSet::new());
    let mut last = None;
    loop {
        let now = view.borrow_and_update().clone();
        let stock = Some((now.status.hardware.clone(), now.cuts.clone()));
        if stock != last {
            last = stock;
            let resources = offer::offers(agent.config.mode, now.hardware(), &now.cuts).into_keys();
            // The kubelet would go on counting the units of an earlier mode for five minutes.
            let earlier =
                agent.watched.node.get().map(|node| offer::advertised(&node, now.hardware()));
            servers.extend(
                resources
                    .chain(earlier.unwrap_or_default())
                    .filter(|it| served.insert(it.clone()))
                    .map(|it| keep_registered(agent, it)),
            );
            // The spec lives on a file system that a reboot empties, and the kubelet does not ask again after one.
            if let Err(cause) = handover::write_cdi_spec(agent, &now) {
                tracing::warn!("{cause}");
            }
        }
        tokio::select! {
            changed = view.changed() => changed?,
            Some(()) = servers.next() => {}
        }
    }
}

async fn keep_registered(agent: &Arc<Agent>, resource: String) {
    let (mut pause, mut last_error) = (FIRST_RETRY, String::new());
    loop {
        match session(agent, &resource).await {
            Ok(()) => (pause, last_error) = (FIRST_RETRY, String::new()),
            Err(error) if format!("{error:#}") != last_error => {
                last_error = format!("{error:#}");
                tracing::warn!(
                    node = agent.config.node,
                    resource,
                    "{last_error}; trying until it works"
                );
            }
            Err(_) => {}
        }
        tokio::time::sleep(pause).await;
        pause = LAST_RETRY.min(pause * 2);
    }
}

/// Serves one life of the kubelet. A kubelet that starts deletes every plugin's socket, so each life gets a new one.
async fn session(agent: &Arc<Agent>, resource: &str) -> anyhow::Result<()> {
    let (folder, endpoint) = (&agent.config.kubelet_dir, format!("{}.sock", offer::stem(resource)));
    let (watchers, mut watched) = watch::channel(0_usize);
    let stop = CancellationToken::new();
    let service = Service {
        agent: agent.clone(),
        resource: resource.to_owned(),
        watchers,
        stop: stop.clone(),
    };
    let path = folder.join(device_plugin::FOLDER).join(&endpoint);
    let _server = Server::start(&path, service, stop)
        .with_context(|| format!("cannot listen on {}", path.display()))?;

    let (version, resource_name) = (device_plugin::VERSION.to_owned(), resource.to_owned());
    kubelet::register(
        folder,
        RegisterRequest { version, endpoint, resource_name, options: Some(service::OPTIONS) },
    )
    .await?;
    tokio::time::timeout(CALL_BACK, watched.changed())
        .await
        .context("the kubelet has not connected to the plugin")??;
    tracing::info!(node = agent.config.node, "the kubelet has registered {resource}");
    watched.wait_for(|watchers| *watchers == 0).await?;
    Ok(())
}

/// Stops, and removes its socket, when dropped.
struct Server {
    path: PathBuf,
    _stop: DropGuard,
}

impl Server {
    fn start(path: &Path, service: Service, stop: CancellationToken) -> std::io::Result<Self> {
        // An agent that was killed has left its socket behind.
        let _ = fs::remove_file(path);
        let listener = UnixListener::bind(path)?;
        let server = Self { path: path.to_owned(), _stop: stop.clone().drop_guard() };
        fs::set_permissions(path, fs::Permissions::from_mode(0o600))?;
        tokio::spawn(tonic::transport::Server::builder().serve_with_incoming_shutdown(
            DevicePluginServer::new(service),
            UnixListenerStream::new(listener),
            stop.cancelled_owned(),
        ));
        Ok(server)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}
