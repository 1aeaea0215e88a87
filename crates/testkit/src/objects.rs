//! Reading and writing objects as plain JSON.
//!
//! A name is `namespace/name`, or just `name` for the namespace `default` or for none.

use std::fmt::Display;

use http::Method;
use serde_json::{Value, json};
use sirdar_api::core::{Key, Meta};
use sirdar_cluster::Deletion;

use crate::{Kind, OrFail, Rig, Scope};

const JSON: &str = "application/json";

/// The objects of a YAML text with any number of documents.
pub fn documents(yaml: &str) -> Vec<Value> {
    // kubectl reads `defaultMode: 0550` as octal.
    let options = serde_saphyr::options! { legacy_octal_numbers: true };
    let mut objects: Vec<Value> =
        serde_saphyr::from_multiple_with_options(yaml, options).or_fail("reading YAML");
    objects.retain(|object| !object.is_null());
    objects
}

impl Rig {
    pub async fn get(&self, kind: Kind, name: impl Display) -> Option<Value> {
        self.cluster().get_as(kind, &key(kind, &name)).await.or_fail("get")
    }

    /// The objects of all namespaces.
    pub async fn list(&self, kind: Kind) -> Vec<Value> {
        self.list_in(kind, &Scope::all()).await
    }

    pub async fn list_in(&self, kind: Kind, scope: &Scope) -> Vec<Value> {
        self.cluster().list_as(kind, scope).await.or_fail("list")
    }

    /// Fills in `apiVersion` and `kind`, and creates the object's namespace too if need be.
    pub async fn create(&self, kind: Kind, mut object: Value) -> Value {
        object["apiVersion"] = kind.api_version().into();
        object["kind"] = kind.kind.into();
        let namespace = self.namespace_for(&object).await;
        parse(&self.cluster().create(kind, namespace, &object).await.or_fail("create"))
    }

    /// A JSON merge patch.
    pub async fn patch(&self, kind: Kind, name: impl Display, patch: Value) -> Value {
        parse(&self.cluster().patch(kind, &key(kind, &name), &patch).await.or_fail("patch"))
    }

    /// Merges `status` into the object's status.
    pub async fn patch_status(&self, kind: Kind, name: impl Display, status: Value) -> Value {
        let (key, patch) = (key(kind, &name), json!({"status": status}));
        parse(&self.cluster().patch_status(kind, &key, &patch).await.or_fail("patch"))
    }

    /// As `kubectl delete --wait=false`. A bound pod stays until its kubelet lets it go.
    pub async fn delete(&self, kind: Kind, name: impl Display) {
        self.delete_how(kind, &name, Deletion::Graceful).await;
    }

    /// Deletes with no grace period.
    pub async fn delete_now(&self, kind: Kind, name: impl Display) {
        self.delete_how(kind, &name, Deletion::Now).await;
    }

    /// Has a pod of the lab end at once with this exit code.
    pub async fn exit_pod(&self, name: impl Display, code: i32) {
        let annotations = json!({sirdar_lab::EXIT_ANNOTATION: format!("0s:{code}")});
        self.patch(Kind::POD, name, json!({"metadata": {"annotations": annotations}})).await;
    }

    /// What the agent gave a running pod of the lab: by container and then resource, the kubelet's
    /// `ids`, `env`, and `devices` and `mounts` as maps from container path to host path.
    pub fn handed_over(&self, pod: &Value) -> Value {
        let (node, uid) = (text(&pod["spec"]["nodeName"]), text(&pod["metadata"]["uid"]));
        let record = std::fs::read(self.dir().join(format!("nodes/{node}/pods/{uid}.json")));
        parse(&record.or_fail("reading what a pod was given"))["containers"].take()
    }

    /// Creates or updates every object of a YAML text, and their namespaces. Returns the objects.
    pub async fn apply(&self, yaml: &str) -> Vec<Value> {
        let mut applied = Vec::new();
        for object in documents(yaml) {
            applied.push(self.try_apply(&object).await.or_fail("apply"));
        }
        applied
    }

    /// Creates or updates one object of any kind. Like kubectl, it refuses unknown fields.
    pub async fn try_apply(&self, object: &Value) -> sirdar_cluster::Result<Value> {
        let collection = self.collection_of(object).await?;
        let send = |method, path: &str, content_type| {
            let path = format!("{path}?fieldValidation=Strict");
            self.cluster().request(method, path, content_type, object.to_string().into())
        };
        let reply = match send(Method::POST, &collection, JSON).await {
            Err(error) if error.is_conflict() => {
                let path = format!("{collection}/{}", text(&object["metadata"]["name"]));
                // Only the built-in kinds know how to merge their lists.
                match send(Method::PATCH, &path, "application/strategic-merge-patch+json").await {
                    Err(error) if error.code() == Some(415) => {
                        send(Method::PATCH, &path, "application/merge-patch+json").await
                    }
                    reply => reply,
                }
            }
            reply => reply,
        };
        Ok(parse(&reply?))
    }

    /// Makes sure that a namespace exists and takes pods.
    pub async fn namespace(&self, name: &str) {
        if self.get(Kind::SERVICE_ACCOUNT, format!("{name}/default")).await.is_some() {
            return;
        }
        for (kind, object) in [(Kind::NAMESPACE, name), (Kind::SERVICE_ACCOUNT, "default")] {
            match self.cluster().create(kind, name, &json!({"metadata": {"name": object}})).await {
                Err(error) if error.is_conflict() => {}
                reply => drop(reply.or_fail("creating a namespace")),
            }
        }
    }

    async fn namespace_for<'a>(&self, object: &'a Value) -> &'a str {
        let namespace = object["metadata"]["namespace"].as_str().unwrap_or("default");
        if namespace != "default" {
            self.namespace(namespace).await;
        }
        namespace
    }

    /// Asks the server where objects of this one's kind live.
    async fn collection_of(&self, object: &Value) -> sirdar_cluster::Result<String> {
        let version = text(&object["apiVersion"]);
        let mut path = format!("/{}/{version}", if version.contains('/') { "apis" } else { "api" });
        let served =
            parse(&self.cluster().request(Method::GET, path.clone(), JSON, "".into()).await?);
        let resource = (served["resources"].as_array().into_iter().flatten())
            .find(|it| it["kind"] == object["kind"] && !text(&it["name"]).contains('/'))
            .unwrap_or_else(|| panic!("{version} has no kind {}", object["kind"]));
        if resource["namespaced"] == true {
            path += &format!("/namespaces/{}", self.namespace_for(object).await);
        }
        Ok(format!("{path}/{}", text(&resource["name"])))
    }

    async fn delete_how(&self, kind: Kind, name: &impl Display, how: Deletion) {
        let Key { namespace, name } = key(kind, name);
        let meta = Meta { namespace, name, ..Meta::default() };
        self.cluster().delete(kind, &meta, how).await.or_fail("delete");
    }
}

fn key(kind: Kind, name: &dyn Display) -> Key {
    match name.to_string().split_once('/') {
        Some((namespace, name)) => Key::new(namespace, name),
        None => Key::new(if kind.namespaced { "default" } else { "" }, name.to_string()),
    }
}

pub(crate) fn parse(reply: &[u8]) -> Value {
    serde_json::from_slice(reply).or_fail("reading JSON")
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
