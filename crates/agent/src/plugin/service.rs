//! The gRPC methods.

use std::{collections::BTreeMap, sync::Arc};

use futures::{StreamExt, future::ready, stream::BoxStream};
use sirdar_api::kubelet::device_plugin::{
    AllocateRequest, AllocateResponse, ContainerPreferredAllocationResponse, Device,
    DevicePluginOptions, Empty, HEALTHY, ListAndWatchResponse, NumaNode, PreStartContainerRequest,
    PreStartContainerResponse, PreferredAllocationRequest, PreferredAllocationResponse,
    TopologyInfo, UNHEALTHY, device_plugin_server::DevicePlugin,
};
use tokio::sync::watch;
use tokio_stream::wrappers::WatchStream;
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status};

use super::allocate;
use crate::{Mode, agent::Agent, view::View};

pub(super) const OPTIONS: DevicePluginOptions =
    DevicePluginOptions { pre_start_required: false, get_preferred_allocation_available: true };

pub(super) struct Service {
    pub agent: Arc<Agent>,
    pub resource: String,
    /// How many device lists are being watched.
    pub watchers: watch::Sender<usize>,
    pub stop: CancellationToken,
}

type Reply<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl DevicePlugin for Service {
    type ListAndWatchStream = BoxStream<'static, Result<ListAndWatchResponse, Status>>;

    async fn get_device_plugin_options(&self, _: Request<Empty>) -> Reply<DevicePluginOptions> {
        Ok(Response::new(OPTIONS))
    }

    async fn list_and_watch(&self, _: Request<Empty>) -> Reply<Self::ListAndWatchStream> {
        let (agent, resource, watcher) =
            (self.agent.clone(), self.resource.clone(), Watcher::new(&self.watchers));
        let mut last = None;
        let lists = WatchStream::new(self.agent.view.subscribe()).filter_map(move |view| {
            let _counted_while_open = &watcher;
            let list = ListAndWatchResponse { devices: devices(&agent, &view, &resource) };
            ready((last.as_ref() != Some(&list)).then(|| Ok(last.insert(list).clone())))
        });
        Ok(Response::new(lists.take_until(self.stop.clone().cancelled_owned()).boxed()))
    }

    async fn get_preferred_allocation(
        &self,
        request: Request<PreferredAllocationRequest>,
    ) -> Reply<PreferredAllocationResponse> {
        let mut container_responses = Vec::new();
        for request in &request.get_ref().container_requests {
            let device_i_ds =
                self.unless_stopped(allocate::prefer(&self.agent, &self.resource, request)).await?;
            container_responses.push(ContainerPreferredAllocationResponse { device_i_ds });
        }
        Ok(Response::new(PreferredAllocationResponse { container_responses }))
    }

    async fn allocate(&self, request: Request<AllocateRequest>) -> Reply<AllocateResponse> {
        let mut container_responses = Vec::new();
        for request in &request.get_ref().container_requests {
            let granted = self.unless_stopped(allocate::allocate(
                &self.agent,
                &self.resource,
                &request.devices_ids,
            ));
            container_responses.push(granted.await?.map_err(Status::failed_precondition)?);
        }
        Ok(Response::new(AllocateResponse { container_responses }))
    }

    async fn pre_start_container(
        &self,
        _: Request<PreStartContainerRequest>,
    ) -> Reply<PreStartContainerResponse> {
        Ok(Response::new(PreStartContainerResponse {}))
    }
}

impl Service {
    /// An agent that has been stopped must not go on handing out chips beside its successor.
    async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Result<T, Status> {
        self.stop
            .run_until_cancelled(work)
            .await
            .ok_or_else(|| Status::unavailable("the agent is stopping"))
    }
}

fn devices(agent: &Agent, view: &View, resource: &str) -> Vec<Device> {
    let (mode, carved) = (agent.config.mode, view.carved());
    let of_chips = view.hardware().chips().iter().map(|chip| {
        let id = chip.address.physical;
        let takes_pods =
            view.obstacle(id).is_none() && (mode == Mode::Static || !carved.contains(&id));
        // A restarted kubelet rejects the pods of unhealthy devices, so a chip that only takes no new pod stays healthy
        // for the one that it has.
        let healthy = takes_pods || (view.defect(id).is_none() && view.is_in_use(id));
        let nodes: Vec<_> =
            agent.host.numa_nodes(chip).into_iter().map(|id| NumaNode { id }).collect();
        (id, (healthy, (!nodes.is_empty()).then_some(TopologyInfo { nodes })))
    });
    let of_chips: BTreeMap<_, _> = of_chips.collect();
    let units = view.offers(mode).remove(resource).unwrap_or_default();
    let devices = units.into_iter().map(|unit| {
        let (healthy, topology) = of_chips.get(&unit.chip).cloned().unwrap_or_default();
        Device {
            id: unit.id,
            health: if healthy { HEALTHY } else { UNHEALTHY }.to_owned(),
            topology,
        }
    });
    devices.collect()
}

/// Counts an open stream.
struct Watcher(watch::Sender<usize>);

impl Watcher {
    fn new(count: &watch::Sender<usize>) -> Self {
        count.send_modify(|count| *count += 1);
        Self(count.clone())
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.0.send_modify(|count| *count -= 1);
    }
}
