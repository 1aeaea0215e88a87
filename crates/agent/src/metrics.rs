//! The HTTP listeners: liveness, and the chips' metrics under the names of MindCluster's `npu-exporter`.

mod families;

use std::{
    sync::{Arc, OnceLock, Weak},
    time::{Duration, Instant},
};

use anyhow::Context;
use axum::{
    Router,
    extract::State,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::get,
};
use futures::{
    FutureExt,
    future::{BoxFuture, Shared, try_join_all},
};
use parking_lot::Mutex;
use prometheus_client::{encoding::text::encode, registry::Registry};
use sirdar_driver::{Health, Process, Readings};
use sirdar_npu::PhysicalId;
use tokio::net::TcpListener;

use crate::{
    Config,
    agent::{Agent, ask},
};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
/// How long a scrape waits for the driver before it makes do with the last reading.
const PATIENCE: Duration = Duration::from_secs(3);
/// An older reading is not shown at all.
const STALE: Duration = Duration::from_secs(120);

pub struct Server {
    listeners: Vec<(TcpListener, bool)>,
    exporter: Arc<Exporter>,
}

/// Reads the chips when somebody asks, and never otherwise.
#[derive(Default)]
pub struct Exporter {
    agent: OnceLock<Weak<Agent>>,
    state: Mutex<Telemetry>,
}

#[derive(Default)]
struct Telemetry {
    last: Option<Reading>,
    /// However many scrape, the driver is asked by one.
    reading: Option<Shared<BoxFuture<'static, Reading>>>,
}

/// Every chip's sample, and when the last was taken.
type Reading = (Instant, Arc<Vec<Sample>>);

/// What one chip has said. Whatever it has not is absent.
struct Sample {
    chip: PhysicalId,
    health: Option<Health>,
    processes: Option<Vec<Process>>,
    readings: Readings,
}

impl Server {
    pub async fn bind(config: &Config) -> anyhow::Result<Self> {
        let mut listeners = Vec::new();
        let healthz = config
            .healthz
            .filter(|address| Some(*address) != config.metrics || address.port() == 0);
        for (address, what) in [(config.metrics, "metrics"), (healthz, "healthz")] {
            let Some(address) = address else { continue };
            let failed =
                || format!("cannot listen on {address}: choose another address with --{what}");
            let listener = TcpListener::bind(address).await.with_context(failed)?;
            tracing::info!("serving {what} on http://{}", listener.local_addr()?);
            listeners.push((listener, what == "metrics"));
        }
        Ok(Self { listeners, exporter: Arc::default() })
    }

    pub fn exporter(&self) -> Arc<Exporter> {
        self.exporter.clone()
    }

    pub async fn run(self) -> anyhow::Result<()> {
        let servers = self.listeners.into_iter().map(|(listener, has_metrics)| {
            let alive = get(async || "ok\n");
            let mut routes = Router::new().route("/", alive.clone()).route("/healthz", alive);
            if has_metrics {
                routes = routes.route("/metrics", get(scrape));
            }
            axum::serve(listener, routes.with_state(self.exporter.clone())).into_future()
        });
        try_join_all(servers).await?;
        Ok(())
    }
}

impl Exporter {
    pub fn attach(&self, agent: &Arc<Agent>) {
        let _ = self.agent.set(Arc::downgrade(agent));
    }

    async fn samples(&self, agent: &Agent) -> Arc<Vec<Sample>> {
        let younger = |state: &Telemetry, limit| {
            state.last.clone().filter(|it| it.0.elapsed() < limit).map(|it| it.1)
        };
        let reading = {
            let mut state = self.state.lock();
            if let Some(done) = state.reading.clone().and_then(FutureExt::now_or_never) {
                (state.last, state.reading) = (Some(done), None);
            }
            if let Some(fresh) = younger(&state, agent.config.timings.telemetry) {
                return fresh;
            }
            state.reading.get_or_insert_with(|| read(agent).shared()).clone()
        };
        match tokio::time::timeout(PATIENCE, reading).await {
            Ok((_, samples)) => samples,
            Err(_) => younger(&self.state.lock(), STALE).unwrap_or_default(),
        }
    }
}

fn read(agent: &Agent) -> BoxFuture<'static, Reading> {
    let view = agent.view();
    let up = view.hardware().ids().filter(|id| !view.status.down.contains(id));
    let addresses: Vec<_> = up.filter_map(|id| view.hardware().address(id)).collect();
    let calls = ask(&agent.driver, move |driver| {
        let sample = |chip: sirdar_driver::Address| Sample {
            chip: chip.physical,
            health: driver.health(chip).ok(),
            processes: driver.processes(chip).ok(),
            readings: driver.readings(chip).unwrap_or_default(),
        };
        let samples = Arc::new(addresses.into_iter().map(sample).collect());
        (Instant::now(), samples)
    });
    calls.boxed()
}

async fn scrape(State(exporter): State<Arc<Exporter>>) -> Response {
    let Some(agent) = exporter.agent.get().and_then(Weak::upgrade) else {
        return (
            StatusCode::SERVICE_UNAVAILABLE,
            "the agent is waiting for the driver or the cluster\n",
        )
            .into_response();
    };
    let samples = exporter.samples(&agent).await;
    let (mut registry, mut text) = (Registry::default(), String::new());
    registry.register_collector(Box::new(families::collect(&agent, &samples)));
    match encode(&mut text, &registry) {
        Ok(()) => ([(header::CONTENT_TYPE, OPEN_METRICS)], text).into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}
