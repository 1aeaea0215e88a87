//! Writing ConfigMaps that may be large.
//!
//! The API server spends longer on unescaping a large JSON text, and escaping it again for its reply, than on storing it.
//! So these go as protobuf, and only their metadata comes back.

use std::collections::BTreeMap;

use http::Method;
use prost::Message;
use sirdar_api::core::{ConfigMap, Key, Kind, Meta, Revision};

use crate::{
    Client, Result,
    client::{Media, parse, path},
};

const MEDIA: Media = Media {
    sent: "application/vnd.kubernetes.protobuf",
    accepted: "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json",
};
const MAGIC: &[u8] = b"k8s\0";

impl Client {
    /// Creates `map`, or replaces the version `over` with it. Only its labels, annotations and data are written.
    pub async fn write_config_map(&self, map: &ConfigMap, over: Option<Revision>) -> Result<Meta> {
        let (method, key) = match over {
            Some(_) => (Method::PUT, map.metadata.key()),
            None => (Method::POST, Key::new(&map.metadata.namespace, "")),
        };
        let body = encode(map, over).into();
        let reply = self.request_as(method, path(Kind::CONFIG_MAP, &key), MEDIA, body).await?;
        Ok(parse::<ConfigMap>(&reply, &"the written ConfigMap")?.metadata)
    }
}

fn encode(map: &ConfigMap, over: Option<Revision>) -> Vec<u8> {
    let metadata = WireMeta {
        name: map.metadata.name.clone(),
        resource_version: over.map(|version| version.0.to_string()),
        labels: map.metadata.labels.to_map(),
        annotations: map.metadata.annotations.to_map(),
    };
    let Kind { version, kind, .. } = Kind::CONFIG_MAP;
    let envelope = Envelope {
        kind: Some(WireKind { api_version: version.into(), kind: kind.into() }),
        raw: WireMap { metadata: Some(metadata), data: map.data.to_map() }.encode_to_vec(),
    };
    let mut body = MAGIC.to_vec();
    body.reserve(envelope.encoded_len());
    envelope.encode(&mut body).expect("a vector grows as needed");
    body
}

/// Kubernetes' `runtime.Unknown`.
#[derive(Message)]
struct Envelope {
    #[prost(message, tag = 1)]
    kind: Option<WireKind>,
    #[prost(bytes, tag = 2)]
    raw: Vec<u8>,
}

#[derive(Message)]
struct WireKind {
    #[prost(string, tag = 1)]
    api_version: String,
    #[prost(string, tag = 2)]
    kind: String,
}

#[derive(Message)]
struct WireMap {
    #[prost(message, tag = 1)]
    metadata: Option<WireMeta>,
    #[prost(btree_map = "string, string", tag = 2)]
    data: BTreeMap<String, String>,
}

#[derive(Message)]
struct WireMeta {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(string, optional, tag = 6)]
    resource_version: Option<String>,
    #[prost(btree_map = "string, string", tag = 11)]
    labels: BTreeMap<String, String>,
    #[prost(btree_map = "string, string", tag = 12)]
    annotations: BTreeMap<String, String>,
}
