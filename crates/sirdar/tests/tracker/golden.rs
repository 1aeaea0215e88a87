//! Scenarios recorded from MindCluster's clusterd, whose output must be matched byte for byte.

use std::fs;

use futures::future::join_all;
use serde_json::{Map, Value, json};
use sirdar_api::{core::Timestamp, group::POD_GROUP};
use sirdar_testkit::{Kind, Scope, eventually, shared};

use crate::site::{Site, text};

#[tokio::test]
async fn every_recording_is_matched_byte_for_byte() {
    let Some(folder) = shared("golden/jobs") else { return };
    let files = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let files = files.filter(|file| file.extension().is_some_and(|extension| extension == "json"));
    let scenarios: Vec<Value> =
        files.map(|file| serde_json::from_slice(&fs::read(file).unwrap()).unwrap()).collect();
    assert!(scenarios.len() >= 5);
    let site = Site::start(&["--summary-ttl", "8s"]).await;
    for object in scenarios.iter().flat_map(|scenario| each(&scenario["setup"])) {
        site.try_apply(object).await.unwrap();
    }
    join_all(scenarios.iter().map(|scenario| play(&site, scenario))).await;
}

async fn play(site: &Site, scenario: &Value) {
    let mut before = &Value::Null;
    for step in each(&scenario["steps"]) {
        for operation in each(&step["ops"]) {
            perform(site, operation).await;
        }
        if step["expect"] == *before {
            site.settle().await;
            assert_eq!(
                watched(site, &scenario["watch"]).await,
                *before,
                "{}: {}",
                scenario["name"],
                step["note"]
            );
        }
        let mut last = Value::Null;
        eventually(&format!("{}: {}", scenario["name"], step["note"]), async || {
            let now = watched(site, &scenario["watch"]).await;
            if now != step["expect"] && now != last && now != *before {
                println!("{}: {}: so far {now}", scenario["name"], step["note"]);
            }
            last = now;
            (last == step["expect"]).then_some(())
        })
        .await;
        before = &step["expect"];
    }
}

async fn perform(site: &Site, operation: &Value) {
    let (object, verb) = (&operation["object"], text(&operation["op"]));
    let (kind, place) = if verb == "create" {
        (&object["kind"], &object["metadata"])
    } else {
        (&operation["kind"], operation)
    };
    let kind = [Kind::POD, Kind::CONFIG_MAP, POD_GROUP]
        .into_iter()
        .find(|known| kind == known.kind)
        .unwrap();
    let name = format!("{}/{}", text(&place["namespace"]), text(&place["name"]));
    match verb {
        "create" => {
            site.create(kind, object.clone()).await;
            if !object["status"].is_null() {
                site.patch_status(kind, name, object["status"].clone()).await;
            }
        }
        "patch" => drop(site.patch(kind, name, operation["merge"].clone()).await),
        "status" => drop(site.patch_status(kind, name, operation["status"].clone()).await),
        "delete" => site.delete_now(kind, name).await,
        other => panic!("unknown operation {other}"),
    }
}

/// The labels and data of the watched ConfigMaps, with recent times masked as the recordings have them.
async fn watched(site: &Site, watch: &Value) -> Value {
    let mut found = Map::new();
    for map in
        site.list_in(Kind::CONFIG_MAP, &Scope::all().namespace(text(&watch["namespace"]))).await
    {
        let name = text(&map["metadata"]["name"]);
        if name.starts_with(text(&watch["prefix"])) {
            let data = map["data"]
                .as_object()
                .unwrap()
                .iter()
                .map(|(key, value)| (key.clone(), masked(text(value)).into()));
            found.insert(
                name.to_owned(),
                json!({"labels": map["metadata"]["labels"], "data": data.collect::<Map<_, _>>()}),
            );
        }
    }
    found.into()
}

fn masked(value: &str) -> String {
    let now = Timestamp::now().as_second();
    let recent = now - 600..=now;
    if value.parse().is_ok_and(|time| recent.contains(&time)) {
        return "<unix>".to_owned();
    }
    let times =
        value.split(r#""UpdateTime":"#).skip(1).filter_map(|rest| rest.get(..10)?.parse().ok());
    let mask = |value: String, time: i64| {
        value.replace(&format!(r#""UpdateTime":{time}"#), r#""UpdateTime":"<unix>""#)
    };
    times.filter(|time| recent.contains(time)).fold(value.to_owned(), mask)
}

fn each(list: &Value) -> &[Value] {
    list.as_array().unwrap()
}
