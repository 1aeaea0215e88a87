//! The two gRPC servers of a kubelet, and its connections to the plugins that register.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use sirdar_api::kubelet::{
    device_plugin::{
        self, Empty, RegisterRequest,
        device_plugin_client::DevicePluginClient,
        registration_server::{Registration, RegistrationServer},
    },
    pod_resources::{
        self, ListPodResourcesRequest, ListPodResourcesResponse,
        pod_resources_lister_server::{PodResourcesLister, PodResourcesListerServer},
    },
};
use tokio::net::UnixListener;
use tokio_stream::wrappers::UnixListenerStream;
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status, service::Routes, transport::Server};

use super::devices::{Devices, Plugin};

/// One run of a kubelet's servers. Dropping it closes them, and every connection to a plugin.
pub struct Sockets(Arc<Services>);

struct Services {
    plugin_dir: PathBuf,
    devices: Arc<Devices>,
    stop: CancellationToken,
    /// By resource: what ends the stream from its latest plugin.
    streams: Mutex<BTreeMap<String, CancellationToken>>,
}

impl Sockets {
    /// Like a kubelet that starts, this removes the sockets of all plugins.
    pub fn open(dir: &Path, devices: Arc<Devices>) -> Result<Self> {
        let services = Arc::new(Services {
            plugin_dir: dir.join(device_plugin::FOLDER),
            devices,
            stop: CancellationToken::new(),
            streams: Mutex::default(),
        });
        let sockets = Self(services.clone());
        let lister = Routes::new(PodResourcesListerServer::from_arc(services.clone()));
        sockets.serve(&dir.join(pod_resources::SOCKET), lister)?;
        let registry = Routes::new(RegistrationServer::from_arc(services));
        sockets.serve(&dir.join(device_plugin::SOCKET), registry)?;
        Ok(sockets)
    }

    /// How many plugins have a socket, registered or not.
    pub fn plugins(&self) -> usize {
        sockets_in(&self.0.plugin_dir).count().saturating_sub(1)
    }

    fn serve(&self, socket: &Path, routes: Routes) -> Result<()> {
        let listen = || {
            let dir = socket.parent().unwrap_or(socket);
            fs::create_dir_all(dir)?;
            // A plugin may be removing its own.
            sockets_in(dir).for_each(|old| drop(fs::remove_file(old)));
            UnixListener::bind(socket)
        };
        let listener =
            listen().with_context(|| format!("cannot listen on {}", socket.display()))?;
        let stop = self.0.stop.clone().cancelled_owned();
        let server = Server::builder().add_routes(routes);
        tokio::spawn(server.serve_with_incoming_shutdown(UnixListenerStream::new(listener), stop));
        Ok(())
    }
}

impl Drop for Sockets {
    fn drop(&mut self) {
        let streams = self.0.streams.lock();
        self.0.stop.cancel();
        streams.keys().for_each(|resource| self.0.devices.withdraw(resource));
    }
}

fn sockets_in(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let paths = fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
    paths.filter(|path| path.extension().is_some_and(|extension| extension == "sock"))
}

#[tonic::async_trait]
impl Registration for Services {
    async fn register(&self, request: Request<RegisterRequest>) -> Result<Response<Empty>, Status> {
        let RegisterRequest { version, endpoint, resource_name, .. } = request.into_inner();
        if version != device_plugin::VERSION || !resource_name.contains('/') {
            return Err(Status::unknown(format!(
                "cannot register {resource_name:?} in {version:?}"
            )));
        }
        let address = format!("unix://{}", self.plugin_dir.join(endpoint).display());
        let client = DevicePluginClient::connect(address).await;
        let mut client =
            client.map_err(|cause| Status::unknown(format!("failed to dial: {cause}")))?;
        let options = client.get_device_plugin_options(Empty {}).await?.into_inner();

        let stop = self.stop.child_token();
        if let Some(earlier) = self.streams.lock().insert(resource_name.clone(), stop.clone()) {
            earlier.cancel();
        }
        let stream = follow(self.devices.clone(), resource_name, Plugin { client, options });
        tokio::spawn(stop.run_until_cancelled_owned(stream));
        Ok(Response::new(Empty {}))
    }
}

/// Keeps a resource's devices current for as long as its plugin answers.
async fn follow(devices: Arc<Devices>, resource: String, plugin: Plugin) {
    if let Ok(reply) = plugin.client.clone().list_and_watch(Empty {}).await {
        let mut lists = reply.into_inner();
        while let Ok(Some(list)) = lists.message().await {
            devices.offer(&resource, &plugin, list.devices);
        }
    }
    devices.withdraw(&resource);
}

#[tonic::async_trait]
impl PodResourcesLister for Services {
    async fn list(
        &self,
        _: Request<ListPodResourcesRequest>,
    ) -> Result<Response<ListPodResourcesResponse>, Status> {
        Ok(Response::new(ListPodResourcesResponse { pod_resources: self.devices.list() }))
    }
}
