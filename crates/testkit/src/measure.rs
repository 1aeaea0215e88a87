//! What benchmarks measure with.

use std::{
    fs,
    net::SocketAddr,
    time::{Duration, Instant},
};

use serde_json::json;
use sirdar_api::core::{ConfigMap, Key};
use sirdar_cluster::Cluster;

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{Kind, OrFail, Rig, Scope};

/// What a running process has used so far.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    /// User and system time of all its threads, in steps of 10 ms.
    pub cpu: Duration,
    /// Resident memory now.
    pub memory_mib: f64,
    pub peak_memory_mib: f64,
}

impl Usage {
    pub fn of(process: u32) -> Self {
        let read =
            |file| fs::read_to_string(format!("/proc/{process}/{file}")).or_fail("reading /proc");
        let (stat, status) = (read("stat"), read("status"));
        // The program's name, in brackets, may hold anything; utime and stime come 12th and 13th after it.
        let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
        let ticks: u64 =
            fields.skip(11).take(2).filter_map(|field| field.parse::<u64>().ok()).sum();
        let mib = |name: &str| {
            let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default();
            line.trim_end_matches("kB").trim().parse::<f64>().or_fail("the process has ended")
                / 1024.0
        };
        Self {
            cpu: Duration::from_millis(ticks * 10),
            memory_mib: mib("VmRSS:"),
            peak_memory_mib: mib("VmHWM:"),
        }
    }
}

/// The value of one series on a server's `/metrics`, named with its labels as it is there.
pub async fn metric(server: SocketAddr, series: &str) -> Option<f64> {
    let (mut socket, mut page) =
        (tokio::net::TcpStream::connect(server).await.ok()?, String::new());
    socket.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").await.ok()?;
    socket.read_to_string(&mut page).await.ok()?;
    page.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
}

impl Rig {
    /// The median time from sending a small write to seeing it on a watch: the least in which any
    /// controller can react to anything, and so a unit that holds across machines.
    pub async fn round_trip(&self) -> Duration {
        let probe = json!({"metadata": {"generateName": "round-trip-"}});
        let probe = self.create(Kind::CONFIG_MAP, probe).await;
        let key = Key::new("default", probe["metadata"]["name"].as_str().unwrap_or_default());
        let watcher = Cluster::new((**self.cluster()).clone());
        let store = watcher.watch_in::<ConfigMap>(Scope::object(&key)).await.or_fail("watch");
        let (seen, mut arrivals) = tokio::sync::mpsc::unbounded_channel();
        store.on_change(move |old, _| {
            if old.is_some() {
                let _ = seen.send(Instant::now());
            }
        });

        let mut times = Vec::new();
        for round in 0..101 {
            let sent = Instant::now();
            self.patch(Kind::CONFIG_MAP, &key, json!({"data": {"round": round.to_string()}})).await;
            times.push(arrivals.recv().await.expect("the watch lasts") - sent);
        }
        self.delete(Kind::CONFIG_MAP, &key).await;
        times.sort();
        times[times.len() / 2]
    }
}
