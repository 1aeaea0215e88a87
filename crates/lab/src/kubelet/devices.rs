//! A kubelet's device manager: which plugins offer what, and which container holds which device.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use parking_lot::Mutex;
use serde_json::{Value, json};
use sirdar_api::{
    core::{Container, Pod},
    kubelet::{
        device_plugin::{
            AllocateRequest, ContainerAllocateRequest, ContainerAllocateResponse,
            ContainerPreferredAllocationRequest, Device, DevicePluginOptions, HEALTHY,
            PreStartContainerRequest, PreferredAllocationRequest,
            device_plugin_client::DevicePluginClient,
        },
        pod_resources::{ContainerDevices, ContainerResources, PodResources},
    },
};
use tokio::sync::watch;
use tonic::{Status, transport::Channel};

type Ids = BTreeSet<String>;

/// For each resource: how many devices there are, and how many of them are healthy.
pub type Counts = BTreeMap<String, (usize, usize)>;

#[derive(Default)]
pub struct Devices {
    state: Mutex<State>,
    counts: watch::Sender<Counts>,
}

/// The connection to one plugin.
#[derive(Clone)]
pub struct Plugin {
    pub client: DevicePluginClient<Channel>,
    pub options: DevicePluginOptions,
}

#[derive(Default)]
struct State {
    offers: BTreeMap<String, Offer>,
    /// By UID: the pods that run, and the one being admitted.
    pods: BTreeMap<String, Holder>,
}

struct Offer {
    plugin: Plugin,
    total: usize,
    healthy: Ids,
}

struct Holder {
    pod: Arc<Pod>,
    /// By container and resource.
    devices: BTreeMap<(String, String), Ids>,
}

impl Devices {
    pub fn counts(&self) -> watch::Receiver<Counts> {
        self.counts.subscribe()
    }

    /// Takes a plugin's full list of devices.
    pub fn offer(&self, resource: &str, plugin: &Plugin, devices: Vec<Device>) {
        let total = devices.len();
        let healthy =
            devices.into_iter().filter(|it| it.health == HEALTHY).map(|it| it.id).collect();
        let mut state = self.state.lock();
        state.offers.insert(resource.to_owned(), Offer { plugin: plugin.clone(), total, healthy });
        self.recount(&state);
    }

    /// The plugin is gone. Its devices still count as capacity, and none is allocatable.
    pub fn withdraw(&self, resource: &str) {
        let mut state = self.state.lock();
        if let Some(offer) = state.offers.get_mut(resource) {
            offer.healthy.clear();
        }
        self.recount(&state);
    }

    /// Gives each container its devices, and returns what the plugins want it to have.
    ///
    /// The pod is listed from the first moment, and holds nothing if this fails.
    pub async fn admit(&self, pod: &Arc<Pod>) -> Result<Value, String> {
        let holder = Holder { pod: pod.clone(), devices: BTreeMap::new() };
        self.state.lock().pods.insert(pod.metadata.uid.clone(), holder);
        self.allocate_all(pod).await.inspect_err(|_| self.release(&pod.metadata.uid))
    }

    pub fn release(&self, uid: &str) {
        self.state.lock().pods.remove(uid);
    }

    /// The answer to a pod-resources `List`, which leaves out ordinary init containers.
    pub fn list(&self) -> Vec<PodResources> {
        self.state.lock().pods.values().map(Holder::describe).collect()
    }

    async fn allocate_all(&self, pod: &Pod) -> Result<Value, String> {
        let mut handed_over = json!({});
        // What init containers had goes to the containers after them.
        let mut reusable = BTreeMap::<&str, Ids>::new();
        for (position, container) in pod.spec.all_containers().enumerate() {
            let runs_on = position >= pod.spec.init_containers.len() || container.is_sidecar();
            for (resource, wanted) in container.resources.limits.iter().filter(|(_, n)| *n > 0) {
                let Some((plugin, free)) = self.free(resource) else { continue };
                let reusable = reusable.entry(resource).or_default();
                let ids = plugin.choose(resource, wanted as usize, reusable, free).await?;
                handed_over[&container.name][resource] =
                    describe(&ids, plugin.allocate(&ids).await?);
                if runs_on {
                    reusable.retain(|id| !ids.contains(id));
                } else {
                    reusable.extend(ids.iter().cloned());
                }
                if let Some(holder) = self.state.lock().pods.get_mut(&pod.metadata.uid) {
                    holder.devices.insert((container.name.clone(), resource.to_owned()), ids);
                }
            }
        }
        Ok(handed_over)
    }

    /// The healthy devices that nobody holds, if a plugin offers the resource.
    fn free(&self, resource: &str) -> Option<(Plugin, Ids)> {
        let state = self.state.lock();
        let offer = state.offers.get(resource)?;
        let holdings = state.pods.values().flat_map(|holder| &holder.devices);
        let held: Ids = (holdings.filter(|((_, of), _)| of == resource))
            .flat_map(|(_, ids)| ids.iter().cloned())
            .collect();
        Some((offer.plugin.clone(), &offer.healthy - &held))
    }

    fn recount(&self, state: &State) {
        let count =
            |(name, offer): (&String, &Offer)| (name.clone(), (offer.total, offer.healthy.len()));
        let counts: Counts = state.offers.iter().map(count).collect();
        self.counts.send_if_modified(|known| std::mem::replace(known, counts.clone()) != counts);
    }
}

impl Plugin {
    async fn choose(
        &self,
        resource: &str,
        wanted: usize,
        reusable: &Ids,
        free: Ids,
    ) -> Result<Ids, String> {
        let mut chosen: Ids = reusable.iter().take(wanted).cloned().collect();
        let missing = wanted - chosen.len();
        if free.len() < missing {
            return Err(format!(
                "requested number of devices unavailable for {resource}. Requested: {missing}, Available: {}",
                free.len()
            ));
        }
        let mut preferred = Vec::new();
        if missing > 0 && self.options.get_preferred_allocation_available {
            let container_requests = vec![ContainerPreferredAllocationRequest {
                available_device_i_ds: free.union(&chosen).cloned().collect(),
                must_include_device_i_ds: chosen.iter().cloned().collect(),
                allocation_size: wanted as i32,
            }];
            let request = PreferredAllocationRequest { container_requests };
            let reply =
                self.client.clone().get_preferred_allocation(request).await.map_err(rpc_error)?;
            preferred.extend(
                reply.into_inner().container_responses.into_iter().flat_map(|it| it.device_i_ds),
            );
        }
        // A kubelet fills up in no particular order, so nothing may count on the lowest ids.
        for id in preferred.iter().filter(|id| free.contains(*id)).chain(free.iter().rev()) {
            if chosen.len() < wanted {
                chosen.insert(id.clone());
            }
        }
        Ok(chosen)
    }

    async fn allocate(&self, ids: &Ids) -> Result<ContainerAllocateResponse, String> {
        let (mut client, devices_ids) = (self.client.clone(), Vec::from_iter(ids.iter().cloned()));
        let container_requests =
            vec![ContainerAllocateRequest { devices_ids: devices_ids.clone() }];
        let reply =
            client.allocate(AllocateRequest { container_requests }).await.map_err(rpc_error)?;
        if self.options.pre_start_required {
            client
                .pre_start_container(PreStartContainerRequest { devices_ids })
                .await
                .map_err(rpc_error)?;
        }
        let first = reply.into_inner().container_responses.into_iter().next();
        first.ok_or_else(|| "no containers return in allocation response".to_owned())
    }
}

impl Holder {
    fn describe(&self) -> PodResources {
        let describe = |container: &Container| {
            let held = self.devices.iter().filter(|((holder, _), _)| *holder == container.name);
            // One entry for each device, as a kubelet sends them.
            let devices = held.flat_map(|((_, resource), ids)| {
                ids.iter().map(|id| ContainerDevices {
                    resource_name: resource.clone(),
                    device_ids: vec![id.clone()],
                })
            });
            ContainerResources { name: container.name.clone(), devices: devices.collect() }
        };
        let Pod { metadata, spec, .. } = &*self.pod;
        let sidecars = spec.init_containers.iter().filter(|container| container.is_sidecar());
        PodResources {
            name: metadata.name.clone(),
            namespace: metadata.namespace.clone(),
            containers: sidecars.chain(&spec.containers).map(describe).collect(),
        }
    }
}

fn describe(ids: &Ids, given: ContainerAllocateResponse) -> Value {
    let devices: BTreeMap<_, _> =
        given.devices.into_iter().map(|it| (it.container_path, it.host_path)).collect();
    let mounts: BTreeMap<_, _> =
        given.mounts.into_iter().map(|it| (it.container_path, it.host_path)).collect();
    json!({"ids": ids, "env": given.envs, "devices": devices, "mounts": mounts})
}

fn rpc_error(status: Status) -> String {
    format!("rpc error: code = {:?} desc = {}", status.code(), status.message())
}
