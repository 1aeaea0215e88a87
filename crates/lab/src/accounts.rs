//! Acting as a service account, so that Sirdar has the rights here that its chart gives it.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use http::Method;
use serde_json::{Value, json};
use sirdar_api::{
    access::{self, Account},
    core::Kind,
};
use sirdar_cluster::Client;

use crate::{ControlPlane, control_plane::write_secret};

/// Creates the account and its roles unless they exist, and returns a kubeconfig that acts as it.
///
/// `admin` is the kubeconfig of `client`. The new one is written beside it.
pub async fn install_account(client: &Client, admin: &Path, account: &Account) -> Result<PathBuf> {
    let namespace = (Kind::NAMESPACE, "", json!({"metadata": {"name": access::NAMESPACE}}));
    for (kind, namespace, manifest) in [namespace].into_iter().chain(account.manifests()) {
        match client.create(kind, namespace, &manifest).await {
            Err(error) if error.is_conflict() => {}
            created => drop(created?),
        }
    }
    await_rights(client, account).await?;
    kubeconfig_for(client, admin, access::NAMESPACE, account.name).await
}

/// Writes, beside `admin`, a kubeconfig that acts as a service account which exists.
pub async fn kubeconfig_for(
    client: &Client,
    admin: &Path,
    namespace: &str,
    account: &str,
) -> Result<PathBuf> {
    let file =
        admin.with_file_name(ControlPlane::KEYS).join(format!("{namespace}.{account}.kubeconfig"));
    if !file.exists() {
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token");
        let request = json!({"spec": {"expirationSeconds": 365 * 86_400}}).to_string();
        let reply = client.request(Method::POST, path, "application/json", request.into()).await?;
        let admin = fs::read(admin).with_context(|| format!("cannot read {}", admin.display()))?;
        let mut config: Value = serde_json::from_slice(&admin)?;
        config["users"][0]["user"]["token"] =
            serde_json::from_slice::<Value>(&reply)?["status"]["token"].take();
        config["contexts"][0]["context"]["namespace"] = namespace.into();
        // Another caller may have made it meanwhile.
        if !file.exists() {
            write_secret(&file, &config.to_string())?;
        }
    }
    Ok(file)
}

/// The API server learns of new roles a moment after it has stored them.
async fn await_rights(client: &Client, account: &Account) -> Result<()> {
    let mut one_of_each_role = Vec::from_iter(account.rules);
    one_of_each_role.sort_by_key(|rule| rule.namespace);
    one_of_each_role.dedup_by_key(|rule| rule.namespace);
    for rule in one_of_each_role {
        let review = json!({"spec": {
            "user": format!("system:serviceaccount:{}:{}", access::NAMESPACE, account.name),
            "resourceAttributes": {
                "namespace": rule.namespace,
                "group": rule.kind.group,
                "resource": rule.kind.plural,
                "subresource": rule.subresource,
                "verb": rule.verbs.first(),
            },
        }});
        for tries in 0.. {
            let reply = client.create(Kind::ACCESS_REVIEW, "", &review).await?;
            if serde_json::from_slice::<Value>(&reply)?["status"]["allowed"] == true {
                break;
            }
            ensure!(tries < 3000, "{} does not get its rights", account.name);
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
    Ok(())
}
