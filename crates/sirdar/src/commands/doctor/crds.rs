//! Whether the cluster's CRDs, whoever installed them, keep all that Sirdar reads and writes.

use serde_json::Value;
use sirdar_api::core::{Key, Kind};
use sirdar_cluster::Cluster;

use super::{Finding, Findings, some_of};

const REPLACE: &str =
    "`sirdar crds | kubectl apply -f -` replaces the schemas and keeps the objects";

pub async fn check(cluster: &Cluster) -> Findings {
    let (wanted, mut missing, mut findings) = (sirdar_api::crd::all(), Vec::new(), Vec::new());
    for ours in &wanted {
        let name = ours["metadata"]["name"].as_str().unwrap_or_default();
        match cluster.get_as::<Value>(Kind::CRD, &Key::cluster_wide(name)).await? {
            Some(theirs) => findings.extend(compare(name, &ours["spec"]["versions"][0], &theirs)),
            None => missing.push(name),
        }
    }
    if !missing.is_empty() {
        let fix = "install the chart, or run `sirdar crds | kubectl create -f -`, which leaves existing ones alone";
        findings.push(Finding::problem(format!("missing: {}", some_of(&missing)), fix));
    }
    if findings.is_empty() {
        findings.push(Finding::ok(format!("all {} are installed", wanted.len())));
    }
    Ok(findings)
}

fn compare(name: &str, ours: &Value, crd: &Value) -> Option<Finding> {
    let mut versions = crd["spec"]["versions"].as_array().into_iter().flatten();
    let Some(theirs) = versions.find(|it| it["name"] == ours["name"] && it["served"] == true)
    else {
        return Some(Finding::problem(
            format!("{name} does not serve version {}", ours["name"]),
            REPLACE,
        ));
    };
    let has_status = |version: &Value| version["subresources"].get("status").is_some();
    if has_status(ours) != has_status(theirs) {
        return Some(Finding::problem(
            format!("{name} differs in whether status is a subresource"),
            REPLACE,
        ));
    }
    let mut dropped = Vec::new();
    pruned(
        &ours["schema"]["openAPIV3Schema"],
        &theirs["schema"]["openAPIV3Schema"],
        "",
        &mut dropped,
    );
    (!dropped.is_empty()).then(|| {
        Finding::warning(format!("{name} works, but drops {}", some_of(&dropped)), REPLACE)
    })
}

/// Collects the fields of our schema that the API server would remove under theirs.
fn pruned(ours: &Value, theirs: &Value, path: &str, dropped: &mut Vec<String>) {
    for (name, field) in ours["properties"].as_object().into_iter().flatten() {
        let path = format!("{path}.{name}");
        match theirs["properties"].get(name).or(theirs.get("additionalProperties")) {
            Some(known) => pruned(field, known, &path, dropped),
            None if theirs["x-kubernetes-preserve-unknown-fields"] == true => {}
            None => dropped.push(path),
        }
    }
    for each in ["items", "additionalProperties"] {
        if let (Some(ours), Some(theirs)) = (ours.get(each), theirs.get(each)) {
            pruned(ours, theirs, &format!("{path}[]"), dropped);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use sirdar_api::crd::schema::{list, object, open, string};

    use super::*;

    #[test]
    fn only_fields_that_the_other_schema_would_remove_are_named() {
        let schema = |role: Value, status: Value| {
            object(json!({"roles": list(object(role)), "status": status}))
        };
        let ours = schema(
            json!({"name": string(), "rollout": string()}),
            object(json!({"phase": string()})),
        );
        let mut dropped = Vec::new();
        pruned(
            &ours,
            &schema(json!({"name": string(), "extra": string()}), open()),
            "",
            &mut dropped,
        );
        assert_eq!(dropped, [".roles[].rollout"]);
    }
}
