//! The real `sirdar agent` on the C stub of the driver, with a kubelet that does only what a test tells it.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::Instant,
};

use serde_json::json;
use sirdar_api::{
    access,
    kubelet::{
        device_plugin::{
            self, AllocateRequest, ContainerAllocateRequest, ContainerAllocateResponse, Device,
            Empty, RegisterRequest,
            device_plugin_client::DevicePluginClient,
            registration_server::{Registration, RegistrationServer},
        },
        pod_resources::{
            self, ContainerDevices, ContainerResources, ListPodResourcesRequest,
            ListPodResourcesResponse, PodResources,
            pod_resources_lister_server::{PodResourcesLister, PodResourcesListerServer},
        },
    },
};
use tokio::{net::UnixListener, sync::watch, task::JoinSet};
use tokio_stream::wrappers::UnixListenerStream;
use tonic::{
    Request, Response, Status,
    transport::{Channel, Server},
};

use crate::{Daemon, Kind, OrFail, Rig, StubDriver, eventually};

pub struct StubNode {
    pub name: String,
    pub driver: StubDriver,
    /// Stands for the host's `/`.
    pub root: PathBuf,
    kubelet: Arc<Kubelet>,
    _servers: JoinSet<Result<(), tonic::transport::Error>>,
}

/// A device list, and when it arrived.
#[derive(Clone)]
pub struct DeviceList {
    pub at: Instant,
    pub devices: Vec<Device>,
}

struct Kubelet {
    dir: PathBuf,
    pods: watch::Sender<Vec<PodResources>>,
    plugins: watch::Sender<BTreeMap<String, (DevicePluginClient<Channel>, DeviceList)>>,
}

impl DeviceList {
    pub fn unhealthy(&self) -> Vec<&str> {
        self.devices
            .iter()
            .filter(|device| device.health != device_plugin::HEALTHY)
            .map(|device| &*device.id)
            .collect()
    }
}

impl StubNode {
    /// A Node with the chips of `product`, whose driver lacks the symbols in `missing`. No agent runs yet.
    pub async fn create(rig: &Rig, name: &str, product: &str, missing: &[&str]) -> Self {
        let dir = rig.dir().join(name);
        let listen = |socket: &str| {
            let path = dir.join(socket);
            fs::create_dir_all(path.parent().unwrap_or(&dir))
                .or_fail("making the kubelet's folders");
            UnixListenerStream::new(
                UnixListener::bind(path).or_fail("opening the kubelet's socket"),
            )
        };
        let kubelet = Arc::new(Kubelet {
            dir: dir.clone(),
            pods: watch::Sender::default(),
            plugins: watch::Sender::default(),
        });
        let mut servers = JoinSet::new();
        let (registration, lister) = (
            RegistrationServer::from_arc(kubelet.clone()),
            PodResourcesListerServer::from_arc(kubelet.clone()),
        );
        servers.spawn(
            Server::builder().serve_with_incoming(registration, listen(device_plugin::SOCKET)),
        );
        servers.spawn(Server::builder().serve_with_incoming(lister, listen(pod_resources::SOCKET)));

        let status = json!({"addresses": [{"type": "InternalIP", "address": "192.0.2.10"}]});
        rig.create(Kind::NODE, json!({"metadata": {"name": name}, "status": status})).await;
        let driver = StubDriver::build(&dir, product, missing).await;
        Self { name: name.to_owned(), driver, root: dir.join("host"), kubelet, _servers: servers }
    }

    /// Starts the agent under its own service account, with `flags` beside those that point it at this node.
    pub async fn start_agent(&self, rig: &Rig, flags: &[&str]) -> Daemon {
        let kubeconfig = rig.kubeconfig_as(&access::AGENT).await;
        let mut command = rig.command(rig.binary(), &["agent", "--node", &self.name]);
        let paths: [(_, &Path); 4] = [
            ("--kubeconfig", &kubeconfig),
            ("--kubelet-dir", &self.kubelet.dir),
            ("--host-root", &self.root),
            ("--dcmi", &self.driver.library()),
        ];
        paths.iter().for_each(|(flag, path)| _ = command.arg(flag).arg(path));
        command.args(flags);
        rig.spawn(&format!("agent-{}", self.name), command)
    }

    /// Waits for a device list of the resource that satisfies `holds`.
    pub async fn devices(&self, resource: &str, holds: impl Fn(&DeviceList) -> bool) -> DeviceList {
        let latest = || self.kubelet.plugins.borrow().get(resource).map(|(_, list)| list.clone());
        eventually(&format!("the devices of {resource} on {}", self.name), async || {
            latest().filter(&holds)
        })
        .await
    }

    /// Lists a pod of the default namespace with one container, `main`, that has these devices, or none yet.
    pub fn list_pod(&self, name: &str, resource: &str, ids: &[&str]) {
        let devices = ids.iter().map(|id| ContainerDevices {
            resource_name: resource.to_owned(),
            device_ids: vec![(*id).to_owned()],
        });
        let containers =
            vec![ContainerResources { name: "main".to_owned(), devices: devices.collect() }];
        self.unlist_pod(name);
        let pod =
            PodResources { name: name.to_owned(), namespace: "default".to_owned(), containers };
        self.kubelet.pods.send_modify(|pods| pods.push(pod));
    }

    pub fn unlist_pod(&self, name: &str) {
        self.kubelet.pods.send_modify(|pods| pods.retain(|pod| pod.name != name));
    }

    /// Asks for these devices, whatever the plugin would prefer. The error is the plugin's reason.
    pub async fn allocate(
        &self,
        resource: &str,
        ids: &[&str],
    ) -> Result<ContainerAllocateResponse, String> {
        let mut plugin = self.kubelet.plugins.borrow()[resource].0.clone();
        let container = ContainerAllocateRequest {
            devices_ids: ids.iter().map(|id| (*id).to_owned()).collect(),
        };
        let reply = plugin.allocate(AllocateRequest { container_requests: vec![container] }).await;
        Ok(reply
            .map_err(|status| status.message().to_owned())?
            .into_inner()
            .container_responses
            .remove(0))
    }
}

#[tonic::async_trait]
impl Registration for Kubelet {
    async fn register(&self, request: Request<RegisterRequest>) -> Result<Response<Empty>, Status> {
        let RegisterRequest { endpoint, resource_name, .. } = request.into_inner();
        let socket =
            format!("unix://{}", self.dir.join(device_plugin::FOLDER).join(endpoint).display());
        let mut plugin = DevicePluginClient::connect(socket)
            .await
            .map_err(|cause| Status::from_error(cause.into()))?;
        let (mut lists, plugins) =
            (plugin.list_and_watch(Empty {}).await?.into_inner(), self.plugins.clone());
        tokio::spawn(async move {
            while let Ok(Some(list)) = lists.message().await {
                let list = DeviceList { at: Instant::now(), devices: list.devices };
                plugins.send_modify(|plugins| {
                    _ = plugins.insert(resource_name.clone(), (plugin.clone(), list))
                });
            }
        });
        Ok(Response::new(Empty {}))
    }
}

#[tonic::async_trait]
impl PodResourcesLister for Kubelet {
    async fn list(
        &self,
        _: Request<ListPodResourcesRequest>,
    ) -> Result<Response<ListPodResourcesResponse>, Status> {
        Ok(Response::new(ListPodResourcesResponse { pod_resources: self.pods.borrow().clone() }))
    }
}
