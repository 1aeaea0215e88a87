//! The HTTP listeners: liveness, and the chips' metrics under the names of MindCluster's `npu-exporter`.

mod families;
mod links;

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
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
use sirdar_driver::{Address, Driver, Health, Links, Process, Readings};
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
/// Sampling the links of 16 chips keeps the driver busy for seconds, so it is done seldom, and no scrape waits for it.
const LINKS_LIFE: Duration = Duration::from_secs(60);

pub struct Server {
    listeners: Vec<(TcpListener, bool)>,
    exporter: Arc<Exporter>,
}

/// Reads the chips when somebody asks, and never otherwise.
#[derive(Default)]
pub struct Exporter {
    agent: Mutex<Weak<Agent>>,
    samples: Cache<Sample>,
    links: Cache<Links>,
}

/// One kind of reading, of every chip.
#[derive(Default)]
struct Cache<T>(Mutex<Readout<T>>);

#[derive(Default)]
struct Readout<T> {
    last: Option<Reading<T>>,
    /// However many scrape, the driver is asked by one.
    reading: Option<Shared<BoxFuture<'static, Reading<T>>>>,
}

/// What the chips said, and when the last of them did.
type Reading<T> = (Instant, ByChip<T>);
type ByChip<T> = Arc<BTreeMap<PhysicalId, T>>;

/// What one chip has said. Whatever it has not is absent.
#[derive(Default)]
struct Sample {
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
        *self.agent.lock() = Arc::downgrade(agent);
    }
}

impl<T: Send + Sync + 'static> Cache<T> {
    /// Reads the chips again if the last reading is older than `life`, and waits for that as long as `patience`.
    async fn get(
        &self,
        agent: &Agent,
        life: Duration,
        patience: Duration,
        of_chip: fn(&dyn Driver, Address) -> T,
    ) -> ByChip<T> {
        let younger = |state: &Readout<T>, limit| {
            state.last.clone().filter(|it| it.0.elapsed() < limit).map(|it| it.1)
        };
        let reading = {
            let mut state = self.0.lock();
            if let Some(done) = state.reading.clone().and_then(FutureExt::now_or_never) {
                (state.last, state.reading) = (Some(done), None);
            }
            if let Some(fresh) = younger(&state, life) {
                return fresh;
            }
            state.reading.get_or_insert_with(|| read(agent, of_chip).shared()).clone()
        };
        match tokio::time::timeout(patience, reading).await {
            Ok((_, fresh)) => fresh,
            Err(_) => younger(&self.0.lock(), life + STALE).unwrap_or_default(),
        }
    }
}

fn read<T: Send + Sync + 'static>(
    agent: &Agent,
    of_chip: fn(&dyn Driver, Address) -> T,
) -> BoxFuture<'static, Reading<T>> {
    let view = agent.view();
    let up = view.hardware().ids().filter(|id| !view.status.down.contains(id));
    let addresses: Vec<_> = up.filter_map(|id| view.hardware().address(id)).collect();
    let calls = ask(&agent.driver, move |driver| {
        let all =
            addresses.into_iter().map(|chip| (chip.physical, of_chip(driver, chip))).collect();
        (Instant::now(), Arc::new(all))
    });
    calls.boxed()
}

fn sample(driver: &dyn Driver, chip: Address) -> Sample {
    Sample {
        health: driver.health(chip).ok(),
        processes: driver.processes(chip).ok(),
        readings: driver.readings(chip).unwrap_or_default(),
    }
}

async fn scrape(State(exporter): State<Arc<Exporter>>) -> Response {
    let Some(agent) = exporter.agent.lock().upgrade() else {
        return (
            StatusCode::SERVICE_UNAVAILABLE,
            "the agent is waiting for the driver or the cluster\n",
        )
            .into_response();
    };
    let samples =
        exporter.samples.get(&agent, agent.config.timings.telemetry, PATIENCE, sample).await;
    let links = |driver: &dyn Driver, chip| driver.links(chip).unwrap_or_default();
    let links = exporter.links.get(&agent, LINKS_LIFE, Duration::ZERO, links).await;
    let (mut registry, mut text) = (Registry::default(), String::new());
    registry.register_collector(Box::new(families::collect(&agent, &samples, &links)));
    match encode(&mut text, &registry) {
        Ok(()) => ([(header::CONTENT_TYPE, OPEN_METRICS)], text).into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}
