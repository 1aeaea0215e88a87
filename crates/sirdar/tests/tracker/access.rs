//! Who may call what. Pods are given addresses in 127/8, from which the test can call.

use serde_json::{Value, json};
use sirdar_testkit::{Kind, eventually};

use crate::{
    faults::{self, public_fault},
    grpcurl::Client,
    signals::{self, register},
    site::{Job, Site, text},
};

const DENIED: &str = "PermissionDenied";

#[tokio::test]
async fn a_caller_reaches_only_its_own_job_unless_its_namespace_or_token_says_more() {
    let site = Site::start(&[]).await;
    site.add_node(0).await;
    let (mine, theirs, system) =
        (Job::new("team", "mine"), Job::new("others", "theirs"), Job::new("mindx-dl", "monitor"));
    let instance = json!({"jobID": "service", "app": "mindie-ms-controller"});
    site.run_job(&theirs, 1, instance.clone()).await;
    site.add_group(&mine, 1, instance).await;
    site.run_pod_at(mine.pod(0), "127.0.0.10").await;
    site.run_pod_at(system.pod(0), "127.0.0.11").await;
    let mut on_host = system.pod(1);
    on_host["spec"]["hostNetwork"] = true.into();
    site.run_pod_at(on_host, "127.0.0.12").await;
    site.run_pod_at(Job { namespace: "team".into(), ..theirs.clone() }.pod(0), "127.0.0.13").await;
    site.settle().await;
    let local = Client::new(&site, site.grpc);
    let about = |id: &str| json!({"jobId": id, "role": "mindie-ms-controller"});

    let member = local.from("127.0.0.10").await;
    assert_eq!(member.call(faults::GET, &about(&mine.id)).await["info"], "all info returned");
    let lists = member.stream(signals::SUBSCRIBE_LIST, &register(&member).await).await;
    let snapshot = lists.message(|_| true).await;
    assert_eq!(
        (&snapshot["JobTotalNum"], text(&snapshot["jobSummarySignals"][0]["jobId"])),
        (&json!(1), &*mine.id)
    );
    for (method, request) in [
        (faults::GET, about(&theirs.id)),
        (faults::GET, about("no-such-job")),
        (faults::GET, about("")),
        (faults::REGISTER, about("-1")),
        (faults::SUBSCRIBE, about(&theirs.id)),
        (faults::SEND, public_fault("occur")),
        ("Recover/Init", about(&theirs.id)),
        ("Recover/ReportRecoverStrategy", json!({"jobId": theirs.id})),
    ] {
        assert!(member.refusal(method, &request).await.contains(DENIED), "{method} {request}");
    }

    // A pod on the host network, a pod that names another namespace's job as its owner, and an address of no pod.
    for address in ["127.0.0.12", "127.0.0.13", "127.0.0.14"] {
        let caller = local.from(address).await;
        assert!(
            caller.refusal(faults::GET, &about(&theirs.id)).await.contains(DENIED),
            "{address}"
        );
        assert!(
            caller.refusal(faults::SEND, &public_fault("occur")).await.contains(DENIED),
            "{address}"
        );
    }
    assert_eq!(site.get(Kind::CONFIG_MAP, "mindx-dl/sirdar-public-faults-n0").await, None);

    // A multi-instance id does not reach across namespaces.
    assert_eq!(member.call(faults::REGISTER, &about("service")).await["code"], 0);
    let service = member.stream(faults::SUBSCRIBE, &about("service")).await;
    let monitor = local.from("127.0.0.11").await;
    assert_eq!(monitor.call(faults::SEND, &public_fault("occur")).await["code"], 0);
    service.message(|signal| signal["jobId"] == *mine.id).await;
    site.patch_status(Kind::POD, system.pod_name(0), json!({"phase": "Succeeded"})).await;
    site.settle().await;
    assert!(monitor.refusal(faults::GET, &about("")).await.contains("no running pod"));
    assert_eq!((service.messages().len(), lists.messages().len()), (1, 1));

    let kubeconfig = std::fs::read(site.kubeconfig_for("team", "reader").await).unwrap();
    let kubeconfig: Value = serde_json::from_slice(&kubeconfig).unwrap();
    let outsider = local.from("127.0.0.14").await;
    let reader = outsider.with_token(text(&kubeconfig["users"][0]["user"]["token"]));
    assert!(
        outsider
            .with_token("made-up")
            .refusal(faults::GET, &about(""))
            .await
            .contains("Unauthenticated")
    );
    assert!(
        reader
            .refusal(faults::GET, &about(""))
            .await
            .contains("team:reader may not watch jobs.grpc.sirdar")
    );
    site.apply(READER_ROLE).await;
    let may_read = ["auth", "can-i", "--list", "--as=system:serviceaccount:team:reader"];
    eventually("the role", async || {
        site.kubectl(&may_read).await.stdout.contains("grpc.sirdar").then_some(())
    })
    .await;
    assert_eq!(reader.call(faults::GET, &about("")).await["info"], "Succeed");
    assert!(reader.refusal(faults::SEND, &public_fault("occur")).await.contains(DENIED));
}

const READER_ROLE: &str = "
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: reader}
rules: [{apiGroups: [grpc.sirdar], resources: [jobs], verbs: [watch]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: reader}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: reader}
subjects: [{kind: ServiceAccount, namespace: team, name: reader}]
";
