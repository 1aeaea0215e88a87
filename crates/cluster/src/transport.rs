//! Finding the API server, and the connections to it.

use std::{env, net::IpAddr, path::Path, time::Duration};

use http::Uri;
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    Config,
    client::ConfigExt,
    config::{KubeConfigOptions, Kubeconfig},
};
use tower::{BoxError, ServiceBuilder};

use crate::{Error, Result, error::root_cause};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A server that vanishes closes nothing, and its watches only fall silent. Probes show it in 30 s.
const PROBE_AFTER: Duration = Duration::from_secs(15);
const PROBE_EVERY: Duration = Duration::from_secs(5);
const PROBES: u32 = 3;

/// Reads `kubeconfig`, or else finds the cluster as kubectl does. Returns a client and the server's URL.
pub(crate) async fn open(kubeconfig: Option<&Path>) -> Result<(kube::Client, String)> {
    let unusable =
        |cause: &dyn std::fmt::Display| Error::Config(cause.to_string().replace('\n', " "));
    let mut config = match kubeconfig {
        Some(path) => {
            let file = Kubeconfig::read_from(path).map_err(|cause| unusable(&cause))?;
            Config::from_custom_kubeconfig(file, &KubeConfigOptions::default())
                .await
                .map_err(|cause| unusable(&cause))?
        }
        None => Config::infer().await.map_err(|cause| unusable(&root_cause(&cause)))?,
    };
    // Retries happen in `Client` instead, where each one passes the fence.
    config.default_retry = false;
    config.connect_timeout = Some(CONNECT_TIMEOUT);
    let server = config.cluster_url.to_string().trim_end_matches('/').to_owned();
    let client = if is_proxied(&config) { config.try_into() } else { direct(config) };
    Ok((client.map_err(|cause| unusable(&cause))?, server))
}

/// As with kubectl, a proxy from the environment does not apply to loopback, and one from the kubeconfig does.
fn is_proxied(config: &Config) -> bool {
    let Some(proxy) = &config.proxy_url else { return false };
    let host = config.cluster_url.host().unwrap_or_default().trim_matches(['[', ']']);
    let is_loopback = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    let names_it =
        |variable| env::var(variable).is_ok_and(|it| it.parse().is_ok_and(|it: Uri| it == *proxy));
    !(is_loopback && ["HTTPS_PROXY", "https_proxy"].into_iter().any(names_it))
}

fn direct(config: Config) -> kube::Result<kube::Client> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(config.connect_timeout);
    tcp.set_keepalive(Some(PROBE_AFTER));
    tcp.set_keepalive_interval(Some(PROBE_EVERY));
    tcp.set_keepalive_retries(Some(PROBES));
    let pool: legacy::Client<_, kube::client::Body> = legacy::Builder::new(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .build(config.rustls_https_connector_with_connector(tcp)?);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(pool);
    Ok(kube::Client::new(service, config.default_namespace))
}
