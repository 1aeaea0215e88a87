//! CustomResourceDefinitions.

use serde_json::{Value, json};

use crate::core::Kind;

/// Every CRD that Sirdar serves.
pub fn all() -> Vec<Value> {
    let sources: &[fn() -> Vec<Value>] = &[
        crate::group::crds,
        // -
        crate::ascend_job::crds,
        crate::volcano_job::crds,
        // -
        crate::serving::crds,
    ];
    sources.iter().flat_map(|crds| crds()).collect()
}

/// A CRD with one version, built step by step.
#[derive(Clone, Debug)]
pub struct Crd(Value);

impl Crd {
    /// `spec` and `status` are the OpenAPI schemas of those members.
    pub fn new(kind: Kind, description: &str, spec: Value, status: Value) -> Self {
        Self(json!({
            "apiVersion": Kind::CRD.api_version(),
            "kind": Kind::CRD.kind,
            "metadata": {"name": kind.to_string()},
            "spec": {
                "group": kind.group,
                "scope": if kind.namespaced { "Namespaced" } else { "Cluster" },
                "names": {"kind": kind.kind, "plural": kind.plural, "singular": kind.kind.to_lowercase()},
                "versions": [{
                    "name": kind.version,
                    "served": true,
                    "storage": true,
                    "additionalPrinterColumns": [],
                    "schema": {"openAPIV3Schema": {
                        "type": "object",
                        "description": description,
                        "properties": {"spec": spec, "status": status},
                    }},
                }],
            },
        }))
    }

    pub fn short_names(mut self, names: &[&str]) -> Self {
        self.0["spec"]["names"]["shortNames"] = json!(names);
        self
    }

    pub fn status_subresource(mut self) -> Self {
        self.version()["subresources"]["status"] = json!({});
        self
    }

    /// The arguments are paths such as `.spec.replicas`.
    pub fn scale_subresource(mut self, wanted: &str, actual: &str, selector: &str) -> Self {
        self.version()["subresources"]["scale"] = json!({"specReplicasPath": wanted, "statusReplicasPath": actual, "labelSelectorPath": selector});
        self
    }

    /// Adds a column to `kubectl get`. `kind` is `string`, `integer`, `boolean` or `date`.
    pub fn column(mut self, name: &str, kind: &str, path: &str) -> Self {
        if let Some(columns) = self.version()["additionalPrinterColumns"].as_array_mut() {
            columns.push(json!({"name": name, "type": kind, "jsonPath": path}));
        }
        self
    }

    /// Adds a CEL rule on the whole object, which can see `self.metadata.name`.
    pub fn rule(mut self, rule: &str, message: &str) -> Self {
        let rules = &mut self.version()["schema"]["openAPIV3Schema"]["x-kubernetes-validations"];
        let earlier = rules.as_array().into_iter().flatten().cloned();
        *rules = earlier.chain([json!({"rule": rule, "message": message})]).collect();
        self
    }

    /// The manifest, with Age as its last column.
    pub fn build(self) -> Value {
        self.column("Age", "date", ".metadata.creationTimestamp").0
    }

    fn version(&mut self) -> &mut Value {
        &mut self.0["spec"]["versions"][0]
    }
}

/// Pieces of schemas.
pub mod schema {
    use serde_json::{Value, json};

    pub fn string() -> Value {
        json!({"type": "string"})
    }

    pub fn one_of(choices: &[&str]) -> Value {
        json!({"type": "string", "enum": choices})
    }

    pub fn time() -> Value {
        json!({"type": "string", "format": "date-time"})
    }

    pub fn integer() -> Value {
        json!({"type": "integer"})
    }

    pub fn boolean() -> Value {
        json!({"type": "boolean"})
    }

    pub fn list(items: Value) -> Value {
        json!({"type": "array", "items": items})
    }

    pub fn map(values: Value) -> Value {
        json!({"type": "object", "additionalProperties": values})
    }

    /// `properties` is a JSON object from member name to schema.
    pub fn object(properties: Value) -> Value {
        json!({"type": "object", "properties": properties})
    }

    /// An object whose members are kept unchecked. A typed pod template would make a CRD too big to apply.
    pub fn open() -> Value {
        json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
    }

    pub fn int_or_string() -> Value {
        json!({"x-kubernetes-int-or-string": true})
    }

    /// A map from resource name to quantity.
    pub fn resources() -> Value {
        map(int_or_string())
    }
}
