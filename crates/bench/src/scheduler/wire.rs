//! The cheapest possible ways to send Bindings and to see them arrive.

use std::{path::Path, time::Instant};

use anyhow::ensure;
use futures::{StreamExt, TryStreamExt, stream};
use http_body_util::BodyExt;
use hyper::{Method, Request, header};
use kube::{
    client::Body,
    config::{KubeConfigOptions, Kubeconfig},
};
use sirdar_testkit::Rig;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

/// As many as Sirdar uses.
const CONNECTIONS: usize = 32;
const JSON: &str = "application/json";

pub struct Wire(kube::Client);

impl Wire {
    pub async fn connect(kubeconfig: &Path) -> anyhow::Result<Self> {
        let file = Kubeconfig::read_from(kubeconfig)?;
        Ok(Self(
            kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default())
                .await?
                .try_into()?,
        ))
    }

    /// The time at which each pod appears on a metadata-only watch of the pods that have a node.
    pub async fn watch_bindings(self) -> anyhow::Result<UnboundedReceiver<Instant>> {
        let request =
            Request::get("/api/v1/pods?watch=1&resourceVersion=0&fieldSelector=spec.nodeName!%3D")
                .header(
                    header::ACCEPT,
                    "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1",
                );
        let reply = self.0.send(request.body(Body::empty())?).await?;
        ensure!(reply.status().is_success(), "the watch was refused: {}", reply.status());
        let (mut body, (sender, receiver)) =
            (reply.into_body().into_data_stream(), unbounded_channel());
        tokio::spawn(async move {
            let mut text = Vec::new();
            while let Some(Ok(chunk)) = body.next().await {
                text.extend_from_slice(&chunk);
                let whole = text.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1);
                let events = text[..whole].split(|byte| *byte == b'\n');
                for _ in events.filter(|event| event.starts_with(br#"{"type":"ADDED""#)) {
                    let _ = sender.send(Instant::now());
                }
                text.drain(..whole);
            }
        });
        Ok(receiver)
    }

    /// Posts each body to its path.
    pub async fn post_all(self, requests: Vec<(String, Vec<u8>)>) -> anyhow::Result<()> {
        let post = |(path, body): (String, Vec<u8>)| {
            let client = self.0.clone();
            async move {
                let request = Request::post(&path)
                    .header(header::CONTENT_TYPE, JSON)
                    .body(Body::from(body))?;
                let (head, body) = client.send(request).await?.into_parts();
                body.collect().await?;
                ensure!(head.status.is_success(), "POST {path}: {}", head.status);
                Ok(())
            }
        };
        stream::iter(requests).map(Ok).try_for_each_concurrent(CONNECTIONS, post).await
    }
}

/// How many requests priority and fairness has refused.
pub async fn throttled(rig: &Rig) -> anyhow::Result<u64> {
    let metrics =
        rig.cluster().request(Method::GET, "/metrics".to_owned(), JSON, "".into()).await?;
    let metrics = String::from_utf8_lossy(&metrics);
    let refusals = metrics
        .lines()
        .filter(|line| line.starts_with("apiserver_flowcontrol_rejected_requests_total"));
    Ok(refusals.filter_map(|line| line.rsplit(' ').next()?.parse::<u64>().ok()).sum())
}
