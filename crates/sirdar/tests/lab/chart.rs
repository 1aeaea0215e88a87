//! The Helm chart, as far as it can be checked without a kubelet.

use std::{env, fs, path::PathBuf, process::Command};

use serde_json::Value;
use sirdar_api::access;
use sirdar_testkit::{Output, Program, Rig, documents};

fn chart() -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "../../deploy/chart"].iter().collect()
}

async fn render(namespace: &str, values: &str) -> Output {
    let mut helm = Command::new(Program::Helm.path().await.unwrap());
    helm.args(["template", "sirdar", "--namespace", namespace, "--set", values]).arg(chart());
    Output::of(helm).await
}

#[test]
fn its_crds_roles_and_version_are_those_of_the_code() {
    let manifests =
        |account: access::Account| account.manifests().into_iter().map(|(_, _, it)| it).collect();
    for (file, objects) in [
        ("crds/sirdar.yaml", sirdar_api::crd::all()),
        ("files/rbac-control.yaml", manifests(access::CONTROL)),
        ("files/rbac-agent.yaml", manifests(access::AGENT)),
    ] {
        let (path, update) =
            (chart().join(file), "UPDATE_CHART=1 cargo test -p sirdar --test lab chart");
        if env::var_os("UPDATE_CHART").is_some() {
            let yaml = serde_saphyr::to_string_multiple(&objects).unwrap();
            fs::write(&path, format!("# Written by `{update}`.\n{yaml}")).unwrap();
        }
        assert!(
            documents(&fs::read_to_string(path).unwrap()) == objects,
            "{file} is out of date: run `{update}`"
        );
    }
    let about = documents(&fs::read_to_string(chart().join("Chart.yaml")).unwrap());
    assert_eq!(about[0]["appVersion"], env!("CARGO_PKG_VERSION"));
}

#[tokio::test]
async fn the_api_server_accepts_every_option() {
    let rig = Rig::bare().without_crds().start().await;
    let values = "image.repository=sirdar,control.only={scheduler,jobs},agent.hotReset=true,\
                  control.rankTableVolume.hostPath.path=/tables,agent.args={--reset-budget=2},\
                  networkPolicy.grpcFrom[0].ipBlock.cidr=10.0.0.0/8,monitoring.dashboard=true";
    let objects = rig.apply(&render(access::NAMESPACE, values).await.success()).await;
    let args = |kind: &str| -> Vec<Value> {
        let workload = objects.iter().find(|object| object["kind"] == kind).unwrap();
        workload["spec"]["template"]["spec"]["containers"][0]["args"].as_array().unwrap().clone()
    };
    assert!(args("Deployment").contains(&"--only=scheduler,jobs".into()));
    assert!(args("DaemonSet").contains(&"--hot-reset=on".into()));
    let dashboard = objects.iter().find_map(|object| object["data"]["sirdar.json"].as_str());
    let dashboard: Value = serde_json::from_str(dashboard.unwrap()).unwrap();
    assert_eq!(dashboard["panels"][4]["targets"][0]["legendFormat"], "{{node}}");
    // Without the tracker, the Service stays clusterd's.
    assert!(objects.iter().all(|object| object["kind"] != "Service"));
}

#[tokio::test]
async fn its_alerts_keep_their_own_templates() {
    let values = "image.repository=sirdar,monitoring.rules=true,monitoring.podMonitor=true";
    let objects = documents(&render(access::NAMESPACE, values).await.success());
    let rules = objects.iter().find(|object| object["kind"] == "PrometheusRule").unwrap();
    assert!(rules["spec"]["groups"][0]["rules"].to_string().contains("{{ $labels.node }}"));
}

#[tokio::test]
async fn wrong_values_are_refused_with_the_reason() {
    for (namespace, values, want) in [
        ("default", "image.repository=sirdar", "--namespace mindx-dl"),
        (access::NAMESPACE, "agent.mode=static", "set image.repository"),
        (access::NAMESPACE, "image.repository=sirdar,agent.mode=fast", "agent/mode"),
    ] {
        let error = render(namespace, values).await.failure();
        assert!(error.contains(want), "{error}");
    }
}
