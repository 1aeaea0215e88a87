//! Against a scripted server, for the replies that a real one gives only when things go wrong.

use std::fs;

use serde_json::{Value, json};
use sirdar_api::core::ConfigMap;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpListener,
    sync::mpsc,
};

use crate::{Client, Cluster, Scope};

fn object(name: &str, version: u32) -> Value {
    let metadata = json!({"name": name, "uid": name, "resourceVersion": version.to_string()});
    json!({"metadata": metadata, "data": {"version": version.to_string()}})
}

fn list(version: u32, next: &str, items: &[Value]) -> (u16, String) {
    let metadata = json!({"resourceVersion": version.to_string(), "continue": next});
    (200, json!({"metadata": metadata, "items": items}).to_string())
}

fn events(events: &[(&str, Value)]) -> (u16, String) {
    let line = |(kind, object): &(&str, Value)| json!({"type": kind, "object": object});
    (200, events.iter().map(|event| format!("{}\n", line(event))).collect())
}

fn refusal(code: u16) -> (u16, String) {
    (code, json!({"code": code, "message": "no"}).to_string())
}

/// Answers each list or watch, whose path must hold the given text, and anything else with success.
async fn serve(server: &TcpListener, script: Vec<(&str, (u16, String))>) {
    let mut script = script.into_iter().peekable();
    while script.peek().is_some() {
        let mut client = BufReader::new(server.accept().await.unwrap().0);
        let mut request = String::new();
        while !request.ends_with("\r\n\r\n") {
            client.read_line(&mut request).await.unwrap();
        }
        let is_scripted = request.starts_with("GET /api/v1/configmaps?");
        let (wanted, (code, body)) = script.next_if(|_| is_scripted).unwrap_or(("", refusal(200)));
        assert!(request.contains(wanted), "{wanted} is not in {request}");
        let reply = format!("HTTP/1.1 {code} X\r\nConnection: close\r\n\r\n{body}");
        for piece in reply.as_bytes().chunks(50) {
            client.write_all(piece).await.unwrap();
            tokio::task::yield_now().await;
        }
    }
}

#[tokio::test]
async fn a_watch_resumes_where_it_can_and_lists_again_where_it_cannot() {
    let server = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let kubeconfig = tempfile::NamedTempFile::new().unwrap();
    let url = format!("http://{}", server.local_addr().unwrap());
    let config = json!({
        "current-context": "it",
        "contexts": [{"name": "it", "context": {"cluster": "it"}}],
        "clusters": [{"name": "it", "cluster": {"server": url}}],
    });
    fs::write(&kubeconfig, config.to_string()).unwrap();
    let cluster = Cluster::new(Client::configure(Some(kubeconfig.path())).await.unwrap());

    let mut malformed = object("a", 12);
    malformed["data"] = json!(7);
    let too_new = json!({"code": 504, "message": "Too large resource version"});
    let script = vec![
        ("limit=500&labelSelector=k%3Dv", list(5, "x", &[object("stale", 1)])),
        ("continue=x", refusal(410)),
        ("limit=500&label", list(10, "a/+=", &[object("a", 2)])),
        ("continue=a%2F%2B%3D", list(10, "", &[object("b", 3)])),
        ("resourceVersion=10&label", refusal(429)),
        (
            "resourceVersion=10&label",
            events(&[
                ("DELETED", object("b", 11)),
                ("MODIFIED", malformed),
                ("BOOKMARK", object("", 20)),
            ]),
        ),
        ("resourceVersion=20&label", refusal(410)),
        (
            "?resourceVersion=20&resourceVersionMatch=NotOlderThan&label",
            list(30, "", &[object("a", 25)]),
        ),
        // etcd is restored, and its versions go back.
        ("resourceVersion=30&label", events(&[("ERROR", too_new)])),
        ("NotOlderThan", refusal(504)),
        ("limit=500&label", list(4, "", &[object("a", 2)])),
        ("resourceVersion=4&label", events(&[("ADDED", object("c", 5))])),
    ];
    let follow = async {
        let store = cluster.watch_in::<ConfigMap>(Scope::all().label("k", "v")).await.unwrap();
        let (log, mut logged) = mpsc::unbounded_channel();
        store.on_change(move |old, new| {
            let [old, new] = [old, new].map(|it| {
                it.map(|it| format!("{}{}", it.metadata.name, it.metadata.resource_version.0))
            });
            let _ = log.send(format!("{}>{}", old.unwrap_or_default(), new.unwrap_or_default()));
        });
        for wanted in [">a2", ">b3", "b3>", "a2>a25", "a25>a2", ">c5"] {
            assert_eq!(logged.recv().await.unwrap(), wanted);
        }
    };
    tokio::join!(serve(&server, script), follow);
}
