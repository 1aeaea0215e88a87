//! The services `fault.Fault` and `PubFault`, and the cluster-info ConfigMaps.

use futures::future::join_all;
use serde_json::{Value, json};
use sirdar_api::{
    job_summary::PROBLEM,
    report::{self, FaultyPart, NodeReport, SwitchFault, SwitchReport, public},
};
use sirdar_npu::FaultLevel;
use sirdar_testkit::Kind;

use crate::{
    grpcurl::Client,
    site::{Job, Site, report_with, text},
};

pub const REGISTER: &str = "fault.Fault/Register";
pub const SUBSCRIBE: &str = "fault.Fault/SubscribeFaultMsgSignal";
pub const GET: &str = "fault.Fault/GetFaultMsgSignal";
pub const SEND: &str = "PubFault/SendPublicFault";

/// A request about chip 0 of node `n0`, which it names by serial number.
pub fn public_fault(assertion: &str) -> Value {
    let time = 1_767_225_600_000_i64;
    let fault = json!({
        "faultId": "fault-0001", "faultType": "NPU", "faultCode": "220001001", "faultTime": time, "assertion": assertion,
        "influence": [{"nodeSN": "SN0", "deviceIds": [0]}],
    });
    json!({"id": "request-1", "timestamp": time, "version": "1.0", "resource": "CCAE", "faults": [fault]})
}

/// Waits until the cluster-info ConfigMap lists these chips of `n0` as free.
async fn free_chips_are(site: &Site, want: &str) {
    let free = |map: &Value| {
        let nodes: Value =
            serde_json::from_str(text(&map["data"]["cluster-info-device-0"])).unwrap_or_default();
        nodes["mindx-dl-deviceinfo-n0"]["DeviceList"]["huawei.com/Ascend910"] == want
    };
    site.wait_for(Kind::CONFIG_MAP, "mindx-dl/cluster-info-device-0", free).await;
}

fn config_map(namespace: &str, name: &str, label: &str, key: &str, value: &str) -> Value {
    json!({"metadata": {"namespace": namespace, "name": name, "labels": {label: "true"}}, "data": {key: value}})
}

#[tokio::test]
async fn subscribers_hear_of_the_faults_under_their_jobs_and_of_their_end() {
    let site = Site::start(&[]).await;
    let client = Client::new(&site, site.grpc);
    join_all([0, 1].map(|node| site.add_node(node))).await;
    let [wide, narrow] = ["wide", "narrow"].map(|name| Job::new("team", name));
    site.run_job(&wide, 2, json!({"jobID": "service", "app": "mindie-ms-server"})).await;
    site.run_job(&narrow, 1, json!({"jobID": "service", "app": "mindie-ms-controller"})).await;
    site.write_report(1, &report_with(Some(FaultLevel::Restart))).await;

    let request = |id: &str| json!({"jobId": id, "role": "mindie-ms-controller"});
    assert!(
        client
            .refusal(SUBSCRIBE, &request(&wide.id))
            .await
            .contains("not registered, role=mindie-ms-controller")
    );
    assert!(
        client
            .refusal(REGISTER, &request("nobody"))
            .await
            .contains("not exist and is not multi-instance")
    );
    let mut streams = Vec::new();
    for id in [&narrow.id, &wide.id, "service", "-1"] {
        assert_eq!(
            client.call(REGISTER, &request(id)).await,
            json!({"code": 0, "info": "register success"})
        );
        streams.push(client.stream(SUBSCRIBE, &request(id)).await);
    }
    let chip = json!({
        "deviceId": "1", "deviceType": "NPU", "faultCodes": ["80E01801"], "faultLevel": "UnHealthy",
        "faultLevels": ["RestartNPU"], "faultType": [], "faultReason": [], "switchFaultInfos": [],
    });
    let nodes = json!([{"nodeName": "n1", "nodeIP": "10.0.0.1", "nodeSN": "SN1", "faultLevel": "UnHealthy", "faultDevice": [chip]}]);
    for stream in &streams[1..] {
        let signal = stream.latest(|signal| signal["signalType"] == "fault").await;
        assert_eq!((text(&signal["jobId"]), &signal["nodeFaultInfo"]), (&*wide.id, &nodes));
    }
    assert_eq!(client.call(GET, &request(&wide.id)).await["faultSignal"]["nodeFaultInfo"], nodes);
    let all = &client.call(GET, &request("")).await["faultSignal"];
    assert_eq!([&all["jobId"], &all["nodeFaultInfo"][0]["faultLevel"]], ["-1", "Healthy"]);
    assert_eq!(all["nodeFaultInfo"][1], nodes[0]);
    assert!(
        text(&client.call(GET, &request("no-such-job")).await["info"])
            .ends_with("not found fault info")
    );
    assert!(client.refusal(GET, &request("short")).await.contains("is invalid"));

    site.write_report(1, &report_with(None)).await;
    for stream in &streams[1..] {
        stream.latest(|signal| signal["signalType"] == "normal").await;
        assert_eq!(stream.messages().len(), 2);
    }
    site.delete(Kind::NODE, "n0").await;
    let lost = streams[0].latest(|_| true).await;
    assert_eq!(
        (&lost["nodeFaultInfo"][0]["faultDevice"][0]["deviceType"], streams[0].messages().len()),
        (&json!("Node"), 1)
    );
}

#[tokio::test]
async fn a_public_fault_outlives_the_tracker_and_one_that_has_ended_stays_ended() {
    let mut site = Site::start(&[]).await;
    site.add_node(0).await;
    free_chips_are(&site, "Ascend910-0,Ascend910-1").await;
    let request = |namespace, json: &str| {
        config_map(namespace, "monitor", public::REQUEST_LABEL, public::REQUEST_KEY, json)
    };
    site.create(Kind::CONFIG_MAP, request("team", &public_fault("occur").to_string())).await;
    assert!(
        site.event("PublicFaultRefused")
            .await
            .contains("only from the namespaces mindx-dl, cluster-system")
    );
    let ledger = "mindx-dl/sirdar-public-faults-n0";
    assert_eq!(site.get(Kind::CONFIG_MAP, ledger).await, None);

    site.create(Kind::CONFIG_MAP, request("cluster-system", &public_fault("occur").to_string()))
        .await;
    let is_handled = |map: &Value| map["metadata"]["annotations"][public::HANDLED].is_string();
    site.wait_for(Kind::CONFIG_MAP, "cluster-system/monitor", is_handled).await;
    site.restart().await;
    // Any other process sees it too.
    let health = site.cluster().health().await.unwrap().get("n0");
    assert_eq!(health.usable_chips().map(|(id, _)| id.0).collect::<Vec<_>>(), [1]);
    free_chips_are(&site, "Ascend910-1").await;

    let client = Client::new(&site, site.grpc);
    let mut unlisted = public_fault("recover");
    unlisted["resource"] = "ours".into();
    let reply = client.call(SEND, &unlisted).await;
    assert!(reply["code"] == 409 && text(&reply["info"]).contains("invalid resource"), "{reply}");
    assert_eq!(
        client.call(SEND, &public_fault("recover")).await,
        json!({"code": 0, "info": "public fault send successfully"})
    );
    site.wait_until_gone(Kind::CONFIG_MAP, ledger).await;
    site.restart().await;
    free_chips_are(&site, "Ascend910-0,Ascend910-1").await;

    let catalogue = json!({"publicFaultCode": {"SubHealthFaultCodes": ["220001001"]}, "publicFaultResource": ["ours"]});
    let catalogue = config_map(
        "mindx-dl",
        public::CATALOGUE,
        "any",
        public::Catalogue::KEY,
        &catalogue.to_string(),
    );
    site.create(Kind::CONFIG_MAP, catalogue).await;
    unlisted["faults"][0]["assertion"] = "occur".into();
    let client = Client::new(&site, site.grpc);
    sirdar_testkit::eventually("the catalogue", async || {
        (client.call(SEND, &unlisted).await["code"] == 0).then_some(())
    })
    .await;
    let stored = site.get(Kind::CONFIG_MAP, ledger).await.unwrap();
    let stored = public::Ledger::parse(text(&stored["data"][public::Ledger::KEY])).unwrap();
    assert_eq!(
        stored.0.iter().map(|fault| fault.level).collect::<Vec<_>>(),
        [FaultLevel::SubHealth]
    );
}

#[tokio::test]
async fn cluster_info_frees_no_chip_of_a_bad_report_and_says_when_it_overflows() {
    let site = Site::start(&[]).await;
    site.add_node(0).await;
    free_chips_are(&site, "Ascend910-0,Ascend910-1").await;
    site.write_report(0, &report_with(None).replace("Ascend910-1", "Ascend910-2")).await;
    assert!(site.event("BadReport").await.contains("check code of DeviceInfoCfg"));
    free_chips_are(&site, "").await;
    let all = Client::new(&site, site.grpc).call(GET, &json!({})).await;
    assert_eq!(all["faultSignal"]["nodeFaultInfo"][0]["faultLevel"], "UnHealthy");
    site.write_report(0, &report_with(None)).await;

    let switch = SwitchReport::new(&[(SwitchFault::default(), "Separate")], 1).to_json();
    site.patch(
        Kind::CONFIG_MAP,
        "kube-system/mindx-dl-deviceinfo-n0",
        json!({"data": {SwitchReport::KEY: switch}}),
    )
    .await;
    for (node, status) in [("a", "Healthy"), ("b", "UnHealthy")] {
        let part = FaultyPart { device_type: "x".repeat(600_000), ..FaultyPart::default() };
        let json = NodeReport { faults: Some(vec![part]), status: status.into() }.to_json();
        let name = format!("{}{node}", report::NODE_PREFIX);
        site.create(
            Kind::CONFIG_MAP,
            config_map("mindx-dl", &name, report::LABEL, NodeReport::KEY, &json),
        )
        .await;
    }
    let overflows = |map: &Value| map["metadata"]["annotations"][PROBLEM].is_string();
    let nodes = site.wait_for(Kind::CONFIG_MAP, "mindx-dl/cluster-info-node-cm", overflows).await;
    assert!(text(&nodes["data"]["cluster-info-node-cm"]).starts_with(r#"{"mindx-dl-nodeinfo-b":"#));
    free_chips_are(&site, "Ascend910-0,Ascend910-1").await;

    let switches = |holds: fn(&str) -> bool| {
        site.wait_for(Kind::CONFIG_MAP, "mindx-dl/cluster-info-switch-0", move |map| {
            holds(text(&map["data"]["cluster-info-switch-0"]))
        })
    };
    switches(|json| {
        json.contains(r#""NodeStatus":"UnHealthy""#)
            && json.ends_with(r#""CmName":"mindx-dl-switchinfo-n0"}}"#)
    })
    .await;
    site.delete(Kind::CONFIG_MAP, "kube-system/mindx-dl-deviceinfo-n0").await;
    switches(str::is_empty).await;
}
