//! The Helm chart, installed by helm, with a job run through it.

use std::{fs, path::Path, process::Command};

use serde_json::{Value, json};
use sirdar_api::{access::NAMESPACE, ascend_job};
use sirdar_testkit::{Kind, Output, Program, Scope, eventually};

use crate::{
    BIN,
    host::{Containerd, Host, NODE, container_logs},
    sandbox::Sandbox,
};

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/chart");

/// It waits for its rank table, says what it sees, and succeeds.
const JOB: &str = r#"
apiVersion: v1
kind: ConfigMap
metadata:
  name: rings-config-train
  labels: {ring-controller.atlas: ascend-910b}
data:
  hccl.json: '{"status":"initializing"}'
---
apiVersion: mindxdl.gitee.com/v1
kind: AscendJob
metadata:
  name: train
  labels: {framework: pytorch, ring-controller.atlas: ascend-910b}
spec:
  schedulerName: volcano
  runPolicy:
    cleanPodPolicy: None
    schedulingPolicy: {minAvailable: 1, queue: default}
  replicaSpecs:
    Master:
      replicas: 1
      restartPolicy: Never
      template:
        spec:
          containers:
            - name: ascend
              image: localhost/busybox:test
              command:
                - sh
                - -c
                - |
                  until busybox grep -q completed /config/hccl.json; do sleep 0.1; done
                  ls -1 /dev/davinci[0-9]*; cat /config/hccl.json; echo; echo end
              ports: [{name: ascendjob-port, containerPort: 2222}]
              resources:
                limits: {huawei.com/Ascend910: 2}
              volumeMounts: [{name: config, mountPath: /config}]
          volumes:
            - {name: config, configMap: {name: rings-config-train}}
"#;

#[tokio::test]
async fn a_job_runs_on_a_cluster_that_helm_set_up() {
    let Some(sandbox) = Sandbox::enter().await else { return };
    let host = Host::start(&sandbox, Containerd::WithCdi, false).await;
    let rig = &host.rig;
    let _scheduler = rig.kube_scheduler(json!({})).await;
    rig.patch(
        Kind::NODE,
        NODE,
        json!({"metadata": {"labels": {"workerselector": "dls-worker-node"}}}),
    )
    .await;
    import_sirdar(&host).await;
    let values = "image.repository=localhost/sirdar,agent.handover=cdi,agent.hotReset=on,agent.args={--brisk}";
    helm(&host, &["install", "sirdar", CHART, "--create-namespace", "--set", values]).await;
    rig.wait_for_running(Scope::all().namespace(NAMESPACE), 3).await;
    host.wait_for_allocatable("huawei.com/Ascend910", 8).await;

    // The standby takes over, and the Service that training code calls follows it.
    let first = leader(&host, "").await;
    rig.delete(Kind::POD, format!("{NAMESPACE}/{first}")).await;
    leader(&host, &first).await;

    rig.apply(JOB).await;
    let output = host.output("train-master-0", "ascend").await;
    let (nodes, table) = output.split_at(output.find('{').unwrap());
    let table: Value = serde_json::from_str(table).unwrap();
    let devices = table["server_list"][0]["device"].as_array().unwrap();
    let ids: Vec<u8> =
        devices.iter().map(|it| it["device_id"].as_str().unwrap().parse().unwrap()).collect();
    assert_eq!(nodes, format!("/dev/davinci{}\n/dev/davinci{}\n", ids[0], ids[1]));
    assert_eq!(devices[1]["device_ip"], format!("198.51.100.{}", ids[1] + 1));
    rig.wait_for(ascend_job::KIND, "train", |job| {
        job["status"].to_string().contains("\"Succeeded\"")
    })
    .await;

    // A reset runs in a second process, which must work in the agent's container too.
    host.driver.set_chip(4, "processes", 1);
    host.driver.raise(4, 0x8C03_A000, 3);
    host.wait_for_allocatable("huawei.com/Ascend910", 0).await;
    every_metric_that_the_chart_uses_is_served(&host).await;
    host.driver.set_chip(4, "processes", 0);
    eventually("a reset", async || (host.driver.resets() == ["4 in-band"]).then_some(())).await;
    host.wait_for_allocatable("huawei.com/Ascend910", 8).await;
    for (file, log) in container_logs() {
        assert!(!log.contains("forbidden") && !log.contains("Read-only"), "{file}:\n{log}");
    }

    helm(&host, &["uninstall", "sirdar"]).await;
    rig.wait_for_all(Kind::POD, Scope::all().namespace(NAMESPACE), <[_]>::is_empty).await;
    assert!(rig.get(ascend_job::KIND, "train").await.is_some());
}

async fn every_metric_that_the_chart_uses_is_served(host: &Host) {
    let queries = ["alerts", "panels"]
        .map(|file| fs::read_to_string(format!("{CHART}/files/{file}.yaml")).unwrap());
    let words =
        queries.iter().flat_map(|text| text.split(|c: char| !c.is_ascii_lowercase() && c != '_'));
    let mut missing: Vec<_> =
        words.filter(|word| word.starts_with("sirdar_") || word.starts_with("npu_")).collect();
    assert!(missing.len() > 10);
    for pod in host.rig.list_in(Kind::POD, &Scope::all().namespace(NAMESPACE)).await {
        let ports = pod["spec"]["containers"][0]["ports"].as_array().unwrap();
        let port = &ports.iter().find(|port| port["name"] == "metrics").unwrap()["containerPort"];
        let name = pod["metadata"]["name"].as_str().unwrap();
        let path = format!("/api/v1/namespaces/{NAMESPACE}/pods/{name}:{port}/proxy/metrics");
        let served = host.rig.kubectl(&["get", "--raw", &path]).await.stdout;
        let family = |metric: &str| {
            format!("# TYPE {} ", metric.trim_end_matches("_total").trim_end_matches("_bucket"))
        };
        // A family with labels shows only once it has a member, and no job has restarted.
        missing.retain(|metric| {
            !served.contains(&family(metric)) && *metric != "sirdar_job_restarts_total"
        });
    }
    assert_eq!(missing, [""; 0]);
}

async fn helm(host: &Host, args: &[&str]) {
    let mut helm = host.rig.command(&Program::Helm.path().await.unwrap(), args);
    helm.args(["--namespace", NAMESPACE]).env("HOME", host.rig.dir());
    Output::of(helm).await.success();
}

/// What the Containerfile makes: the binary, on the libraries of a glibc system.
async fn import_sirdar(host: &Host) {
    let root = tempfile::tempdir().unwrap();
    let copy = |from: &str, to: &str| {
        let to = root.path().join(Path::new(to).strip_prefix("/").unwrap());
        fs::create_dir_all(to.parent().unwrap()).unwrap();
        fs::copy(from, to).unwrap();
    };
    copy(BIN, "/usr/bin/sirdar");
    let mut ldd = Command::new("ldd");
    ldd.arg(BIN);
    for library in
        Output::of(ldd).await.success().split_whitespace().filter(|word| word.starts_with('/'))
    {
        copy(library, library);
    }
    let config = json!({"Entrypoint": ["/usr/bin/sirdar"], "User": "9000:9000"});
    host.import_image(root.path(), concat!("localhost/sirdar:", env!("CARGO_PKG_VERSION")), config)
        .await;
}

/// Waits until `clusterd-grpc-svc` leads to one ready pod other than `former`, and names it.
async fn leader(host: &Host, former: &str) -> String {
    let slices = Kind::namespaced("discovery.k8s.io", "v1", "EndpointSlice", "endpointslices");
    let of_service = Scope::all().label("kubernetes.io/service-name", "clusterd-grpc-svc");
    eventually("a leader behind the Service", async || {
        let slice = host.rig.list_in(slices, &of_service).await.pop()?;
        let [endpoint] = &slice["endpoints"].as_array()?[..] else { return None };
        let name = endpoint["targetRef"]["name"].as_str().filter(|name| *name != former)?;
        std::net::TcpStream::connect((endpoint["addresses"][0].as_str()?, 8899)).ok()?;
        (endpoint["conditions"]["ready"] == true).then(|| name.to_owned())
    })
    .await
}
