//! Whether Sirdar's service accounts may do what they must.

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use sirdar_api::{
    access::{self, Account, NAMESPACE, Rule},
    core::{Key, Kind, Named},
};
use sirdar_cluster::{Cluster, Result};

use super::{Finding, Findings, some_of};

const INSTALL: &str = "install or upgrade the chart, which grants exactly what is needed";

pub async fn check(cluster: &Cluster) -> Findings {
    let mut findings = Vec::new();
    for account in [&access::CONTROL, &access::AGENT] {
        let key = Key::new(NAMESPACE, account.name);
        if cluster.get_as::<Named>(Kind::SERVICE_ACCOUNT, &key).await?.is_none() {
            findings.push(Finding::warning(format!("there is no service account {key}"), INSTALL));
            continue;
        }
        let mut questions = Vec::new();
        for rule in account.rules {
            questions.extend(rule.verbs.iter().map(|verb| denial(cluster, account, rule, verb)));
        }
        let denied: Vec<_> = stream::iter(questions).buffered(16).try_collect().await?;
        let denied: Vec<_> = denied.into_iter().flatten().collect();
        findings.push(match denied.as_slice() {
            [] => Finding::ok(format!("{key} has all its rights")),
            denied => Finding::problem(format!("{key} may not {}", some_of(denied)), INSTALL),
        });
    }
    Ok(findings)
}

/// What the account may not do, if it may not do this.
async fn denial(
    cluster: &Cluster,
    account: &Account,
    rule: &Rule,
    verb: &str,
) -> Result<Option<String>> {
    let review = json!({"spec": {
        "user": format!("system:serviceaccount:{NAMESPACE}:{}", account.name),
        "groups": ["system:authenticated", "system:serviceaccounts", format!("system:serviceaccounts:{NAMESPACE}")],
        "resourceAttributes": {
            "verb": verb,
            "group": rule.kind.group,
            "resource": rule.kind.plural,
            "subresource": rule.subresource,
            "namespace": rule.namespace,
        },
    }});
    let reply = cluster.create(Kind::ACCESS_REVIEW, "", &review).await?;
    let allowed = serde_json::from_slice::<Value>(&reply)
        .is_ok_and(|reply| reply["status"]["allowed"] == true);
    Ok((!allowed).then(|| format!("{verb} {}", rule.resource())))
}
