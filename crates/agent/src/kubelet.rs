//! Calls to the kubelet.

use std::{path::Path, time::Duration};

use anyhow::Context;
use sirdar_api::{
    core::Key,
    kubelet::{
        device_plugin::{self, RegisterRequest, registration_client::RegistrationClient},
        pod_resources::{
            self, ListPodResourcesRequest, pod_resources_lister_client::PodResourcesListerClient,
        },
    },
    report::VENDOR,
};
use tonic::transport::{Channel, Endpoint};

const TIMEOUT: Duration = Duration::from_secs(10);
const LARGEST_LIST: usize = 16 << 20;

/// A pod as the kubelet lists it: by name only, with the NPU units that it has given out so far.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Listed {
    pub pod: Key,
    /// Each container that has units, with their ids.
    pub containers: Vec<(String, Vec<String>)>,
}

impl Listed {
    pub fn ids(&self) -> impl Iterator<Item = &String> {
        self.containers.iter().flat_map(|(_, ids)| ids)
    }
}

/// The pods that the kubelet runs, and the one that it is admitting.
pub async fn list(folder: &Path) -> anyhow::Result<Vec<Listed>> {
    let socket = folder.join(pod_resources::SOCKET);
    let call = async {
        let mut client = PodResourcesListerClient::new(connect(&socket).await?)
            .max_decoding_message_size(LARGEST_LIST);
        anyhow::Ok(client.list(ListPodResourcesRequest {}).await.map_err(brief)?.into_inner())
    };
    let reply = call
        .await
        .with_context(|| format!("the kubelet does not list its pods on {}", socket.display()))?;
    let listed = reply.pod_resources.into_iter().map(|pod| {
        let containers = pod.containers.into_iter().map(|container| {
            let ours = container
                .devices
                .into_iter()
                .filter(|devices| devices.resource_name.starts_with(VENDOR));
            let mut ids: Vec<_> = ours.flat_map(|devices| devices.device_ids).collect();
            // A device is listed once for each of its NUMA nodes.
            ids.sort();
            ids.dedup();
            (container.name, ids)
        });
        let containers = containers.filter(|(_, ids)| !ids.is_empty()).collect();
        Listed { pod: Key::new(pod.namespace, pod.name), containers }
    });
    Ok(listed.collect())
}

pub async fn register(folder: &Path, request: RegisterRequest) -> anyhow::Result<()> {
    let socket = folder.join(device_plugin::SOCKET);
    let call = async {
        RegistrationClient::new(connect(&socket).await?).register(request).await.map_err(brief)
    };
    call.await
        .map(drop)
        .with_context(|| format!("cannot register with the kubelet on {}", socket.display()))
}

async fn connect(socket: &Path) -> anyhow::Result<Channel> {
    let endpoint = Endpoint::from_shared(format!("unix://{}", socket.display()))?;
    let connected = endpoint.connect_timeout(TIMEOUT).timeout(TIMEOUT).connect().await;
    connected.map_err(|cause| anyhow::anyhow!("{}", anyhow::Error::new(cause).root_cause()))
}

fn brief(status: tonic::Status) -> anyhow::Error {
    anyhow::anyhow!("{}", status.message())
}
