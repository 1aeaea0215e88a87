//! Keeps a page current: all rows at first, then only those that changed.

use std::{
    collections::{BTreeMap, HashMap},
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::{Duration, Instant},
};

use axum::response::sse::Event;
use futures::{Stream, stream};
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use sirdar_api::core::{Key, Timestamp};
use sirdar_cluster::{Cluster, Error, Scope};
use sirdar_view::{Jobs, Listener, Nodes, Services};
use tokio::sync::watch;

const SHORTEST_GAP: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub struct Views(Arc<Watched>);

struct Watched {
    cluster: Cluster,
    nodes: Result<Nodes, Error>,
    jobs: Result<Jobs, Error>,
    services: Result<Services, Error>,
    changed: watch::Sender<()>,
}

impl Views {
    pub async fn watch(cluster: Cluster) -> Self {
        // Someone who may read only their own namespace sees that.
        let own = Scope::all().namespace(cluster.default_namespace());
        let forbidden = |error: &Error| error.code() == Some(403);
        let jobs = match Jobs::watch(&cluster, Scope::all()).await {
            Err(error) if forbidden(&error) => Jobs::watch(&cluster, own.clone()).await,
            other => other,
        };
        let services = match Services::watch(&cluster, Scope::all()).await {
            Err(error) if forbidden(&error) => Services::watch(&cluster, own).await,
            other => other,
        };
        let (nodes, changed) = (Nodes::watch(&cluster).await, watch::Sender::new(()));
        let sender = changed.clone();
        let listener: Listener = Arc::new(move || sender.send_replace(()));
        nodes.iter().for_each(|view| view.on_change(listener.clone()));
        jobs.iter().for_each(|view| view.on_change(listener.clone()));
        services.iter().for_each(|view| view.on_change(listener.clone()));
        Self(Arc::new(Watched { cluster, nodes, jobs, services, changed }))
    }

    pub fn cluster(&self) -> &Cluster {
        &self.0.cluster
    }

    pub fn jobs(&self) -> Result<&Jobs, &Error> {
        self.0.jobs.as_ref()
    }
}

/// One page's updates. A slow page gets fewer, each with the latest state, and with no page open nothing is done.
pub fn events(views: Views) -> impl Stream<Item = Result<Event, axum::Error>> {
    let (mut changed, outage) = (views.0.changed.subscribe(), views.cluster().outage());
    changed.mark_changed();
    stream::unfold(
        (Sent::default(), changed, outage, Duration::ZERO),
        move |(mut sent, mut changed, mut outage, gap)| {
            let views = views.clone();
            async move {
                tokio::time::sleep(gap).await;
                tokio::select! {
                    _ = changed.changed() => {}
                    _ = outage.changed() => {}
                }
                let (began, lost) = (Instant::now(), outage.borrow_and_update().clone());
                let work = move || (Event::default().json_data(sent.update(&views.0, lost)), sent);
                let (event, sent) = tokio::task::spawn_blocking(work).await.ok()?;
                // However large and busy the cluster, a page costs at most a fifth of a core.
                Some((event, (sent, changed, outage, SHORTEST_GAP.max(began.elapsed() * 4))))
            }
        },
    )
}

/// The hash of each row that a page has, by section and key.
#[derive(Default)]
struct Sent {
    hasher: RandomState,
    sections: HashMap<&'static str, HashMap<String, u64>>,
}

#[derive(Serialize)]
struct Update<'a> {
    server: &'a str,
    outage: Option<String>,
    nodes: Section,
    jobs: Section,
    services: Section,
}

#[derive(Default, Serialize)]
struct Section {
    error: Option<String>,
    /// By key; `null` for a row that is gone.
    changed: BTreeMap<String, Option<Box<RawValue>>>,
}

impl Sent {
    fn update<'a>(&mut self, views: &'a Watched, outage: Option<String>) -> Update<'a> {
        let jobs = views.jobs.as_ref().map(|jobs| jobs.rows(Timestamp::now()));
        let services = views.services.as_ref().map(Services::rows);
        Update {
            server: views.cluster.server(),
            outage,
            nodes: self
                .section("nodes", views.nodes.as_ref().map(Nodes::rows), |node| node.name.clone()),
            jobs: self.section("jobs", jobs, |job| job.uid.clone()),
            services: self
                .section("services", services, |it| Key::new(&it.namespace, &it.name).to_string()),
        }
    }

    fn section<T: Serialize>(
        &mut self,
        name: &'static str,
        rows: Result<Vec<T>, &Error>,
        key: fn(&T) -> String,
    ) -> Section {
        let mut section =
            Section { error: rows.as_ref().err().map(ToString::to_string), ..Section::default() };
        let known = self.sections.entry(name).or_default();
        let mut before = std::mem::take(known);
        for (key, json) in
            rows.iter().flatten().filter_map(|row| Some((key(row), to_raw_value(row).ok()?)))
        {
            let hash = self.hasher.hash_one(json.get());
            if before.remove(&key) != Some(hash) {
                section.changed.insert(key.clone(), Some(json));
            }
            known.insert(key, hash);
        }
        section.changed.extend(before.into_keys().map(|gone| (gone, None)));
        section
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_new_changed_and_removed_rows_are_sent() {
        let mut sent = Sent::default();
        let mut send = |rows: &[(&'static str, u8)]| {
            serde_json::to_string(
                &sent.section("rows", Ok(rows.to_vec()), |row| row.0.to_owned()).changed,
            )
            .unwrap()
        };
        assert_eq!(
            send(&[("a", 1), ("b", 1), ("c", 1)]),
            r#"{"a":["a",1],"b":["b",1],"c":["c",1]}"#
        );
        assert_eq!(send(&[("a", 1), ("b", 2)]), r#"{"b":["b",2],"c":null}"#);
        assert_eq!(send(&[("a", 1), ("b", 2)]), "{}");
    }
}
