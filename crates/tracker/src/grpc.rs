//! The gRPC server: its limits, and what its services share.

mod access;
mod connections;
mod fault;
mod fault_view;
mod job;
mod public_fault;
mod rate;
mod recover;
mod sessions;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Context;
use futures::{FutureExt, Stream, StreamExt, stream::BoxStream};
use sirdar_api::services::{
    DESCRIPTORS, fault::fault_server::FaultServer, job::job_server::JobServer,
    public_fault::pub_fault_server::PubFaultServer, recover::recover_server::RecoverServer,
};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tonic::{Response, Status};

use self::{access::Gate, sessions::Sessions};
use crate::{
    Options, board::Board, hot_switch::HotSwitch, jobs::Jobs, metrics::Metrics,
    public_faults::PublicFaults,
};

/// The most that is sent in one message. What is received is held to gRPC's usual 4 MiB.
const SEND_BYTES: usize = 8 << 20;
const STREAMS_PER_CONNECTION: u32 = 64;
const PING_AFTER: Duration = Duration::from_secs(60);
const PING_TIMEOUT: Duration = Duration::from_secs(5);

type Reply<T> = Result<Response<T>, Status>;
type Signals<T> = BoxStream<'static, Result<T, Status>>;

/// All four services.
pub struct Server {
    jobs: Arc<Jobs>,
    board: Arc<Board>,
    public_faults: Arc<PublicFaults>,
    hot_switch: Arc<HotSwitch>,
    gate: Gate,
    job_clients: Arc<Sessions<job::Client>>,
    fault_clients: Arc<Sessions<()>>,
    /// By the name of the monitor.
    public_fault_rate: rate::Limiter<String>,
    /// Ends every stream. Their connections are tasks that would otherwise outlive the server.
    stopped: CancellationToken,
}

pub async fn bind(address: SocketAddr) -> anyhow::Result<TcpListener> {
    let listener = TcpListener::bind(address).await;
    listener.map_err(|cause| {
        anyhow::anyhow!(
            "cannot serve gRPC on {address}: {cause}. Choose another address with --grpc"
        )
    })
}

impl Server {
    pub fn new(
        jobs: &Arc<Jobs>,
        board: &Arc<Board>,
        public_faults: &Arc<PublicFaults>,
        hot_switch: &Arc<HotSwitch>,
        options: &Options,
        metrics: &Metrics,
    ) -> Arc<Self> {
        Arc::new(Self {
            jobs: jobs.clone(),
            board: board.clone(),
            public_faults: public_faults.clone(),
            hot_switch: hot_switch.clone(),
            gate: Gate::new(jobs, options, metrics),
            job_clients: Arc::default(),
            fault_clients: Arc::default(),
            public_fault_rate: rate::Limiter::new(public_fault::RATE),
            stopped: CancellationToken::new(),
        })
    }

    pub async fn serve(self: Arc<Self>, listener: TcpListener) -> anyhow::Result<()> {
        let _stop_streams = self.stopped.clone().drop_guard();
        let reflection = || {
            let builder = tonic_reflection::server::Builder::configure();
            DESCRIPTORS
                .into_iter()
                .fold(builder, |builder, file| builder.register_encoded_file_descriptor_set(file))
        };
        let router = tonic::transport::Server::builder()
            .max_concurrent_streams(STREAMS_PER_CONNECTION)
            .http2_keepalive_interval(Some(PING_AFTER))
            .http2_keepalive_timeout(Some(PING_TIMEOUT))
            .add_service(JobServer::from_arc(self.clone()).max_encoding_message_size(SEND_BYTES))
            .add_service(FaultServer::from_arc(self.clone()).max_encoding_message_size(SEND_BYTES))
            .add_service(PubFaultServer::from_arc(self.clone()))
            .add_service(RecoverServer::from_arc(self.clone()))
            .add_service(reflection().build_v1()?)
            .add_service(reflection().build_v1alpha()?);
        tracing::info!("serving gRPC on {}", listener.local_addr()?);
        // With a shutdown signal, even one that never comes, connections close when this future is dropped.
        let serving = router
            .serve_with_incoming_shutdown(connections::accept(listener), std::future::pending());
        let serving = serving.boxed().map(|ended| ended.context("the gRPC server stopped"));
        tokio::try_join!(serving, self.job_clients.expire(), self.fault_clients.expire()).map(drop)
    }

    /// Replies with a stream that ends, with a status that has the client reconnect, when the server stops.
    fn stream<T: Send + 'static>(
        &self,
        signals: impl Stream<Item = Result<T, Status>> + Send + 'static,
    ) -> Reply<Signals<T>> {
        let stopped = Status::unavailable("this tracker has stopped: connect again");
        Ok(Response::new(cut_off(signals.boxed(), self.stopped.clone(), stopped)))
    }
}

/// The signals until `token` is cancelled, and then `why`.
fn cut_off<T: Send + 'static>(
    signals: Signals<T>,
    token: CancellationToken,
    why: Status,
) -> Signals<T> {
    signals.take_until(token.cancelled_owned()).chain(futures::stream::iter([Err(why)])).boxed()
}

fn new_uuid() -> String {
    uuid::Uuid::new_v4().to_string()
}

/// A caller's text, short enough to be quoted in a reply.
fn quoted(text: &str) -> &str {
    &text[..text.floor_char_boundary(128)]
}
