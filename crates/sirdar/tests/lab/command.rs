//! Starting, stopping, and what happens when the lab cannot start.

use std::{
    fs,
    io::{Read, Write},
    net::TcpListener,
    path::Path,
    process::Command,
    thread,
};

use sirdar_testkit::{Daemon, Kind, Output, Rig, Scope, eventually};

use crate::BIN;

fn lab(dir: &Path, args: &[&str]) -> Command {
    let mut command = Command::new(BIN);
    command.arg("lab").args(args).arg("--dir").arg(dir);
    command
}

/// The one line of a command that fails.
async fn refusal(command: Command) -> String {
    let stderr = Output::of(command).await.failure();
    let errors: Vec<_> = stderr.lines().filter(|line| !line.starts_with("Downloading")).collect();
    assert_eq!(errors.len(), 1, "{stderr}");
    errors[0].to_owned()
}

/// The ids of the processes that `parent` has started.
fn children(parent: &Daemon) -> Vec<String> {
    let processes = fs::read_dir("/proc").unwrap().flatten();
    let ids = processes.map(|entry| entry.file_name().to_string_lossy().into_owned());
    ids.filter(|id| status(id).contains(&format!("\nPPid:\t{}\n", parent.id()))).collect()
}

fn status(process: &str) -> String {
    fs::read_to_string(format!("/proc/{process}/status")).unwrap_or_default()
}

fn has_ended(process: &str) -> bool {
    let status = status(process);
    status.is_empty() || status.contains("(zombie)")
}

#[tokio::test]
async fn every_product_and_mode_comes_up_and_ctrl_c_leaves_nothing() {
    let nodes = "910,910b,910b-16,a3=3,950,310p,310p-duo,\
                 310p:static,310p:dynamic,910b:share,310p:hard,910b:soft";
    let mut rig = Rig::lab(BIN, nodes).args(&["--super-pod-size", "2"]).start().await;
    for (node, resource, count) in [
        ("910-0", "Ascend910", "8"),
        ("910b-0", "Ascend910", "8"),
        ("910b-16-0", "Ascend910", "16"),
        ("a3-0", "Ascend910", "16"),
        ("950-0", "npu", "8"),
        ("310p-0", "Ascend310P", "8"),
        ("310p-duo-0", "Ascend310P", "8"),
        ("310p-1", "Ascend310P-4c.3cpu", "2"),
        ("310p-2", "npu-core", "64"),
        ("910b-1", "Ascend910", "800"),
    ] {
        let found = rig.get(Kind::NODE, node).await.unwrap();
        let allocatable = &found["status"]["allocatable"];
        assert_eq!(allocatable[format!("huawei.com/{resource}")], count, "{node}: {allocatable}");
        assert_eq!([&allocatable["cpu"], &allocatable["memory"]], ["192", "1536Gi"]);
        assert_eq!(found["metadata"]["labels"]["host-arch"], "huawei-arm");
    }
    for (node, super_pod) in [("a3-1", "0"), ("a3-2", "1")] {
        let labels = rig.get(Kind::NODE, node).await.unwrap()["metadata"]["labels"].take();
        assert_eq!(labels["huawei.com/topotree.superpodid"], super_pod);
    }

    rig.kubectl(&["create", "deployment", "plain", "--image=none"]).await.success();
    rig.wait_for_running(Scope::all(), 1).await;

    for (args, want) in [
        (&["up"][..], "a lab already runs"),
        (&["fault", "910c-0", "0"], "no node \"910c-0\": choose from 310p-0, "),
        (&["fault", "910b-0", "8"], "no chip 8: choose from 0 to 7"),
    ] {
        let error = refusal(lab(rig.dir(), args)).await;
        assert!(error.contains(want), "{error}");
    }

    let process = rig.lab_process();
    let started = children(process);
    assert_eq!(started.len(), 4);
    process.signal(libc::SIGINT);
    assert!(process.wait().await.success());
    assert!(started.iter().all(|id| has_ended(id)));
    assert!(refusal(lab(rig.dir(), &["fault", "910b-0", "0"])).await.contains("sirdar lab up"));
}

#[tokio::test]
async fn a_crash_leaves_no_process_and_the_folder_can_be_used_again() {
    let root = tempfile::tempdir().unwrap();
    // Too long for the path of a socket.
    let dir = root.path().join("a folder with a long name ".repeat(5));
    let up = lab(&dir, &["up", "--nodes", "910b=1", "--no-control"]);
    let mut process = Daemon::start(up, root.path().join("log"));
    process.wait_for_log("The lab is up").await;
    let started = children(&process);
    process.restart();
    eventually("the orphans to end", async || started.iter().all(|id| has_ended(id)).then_some(()))
        .await;

    process.wait_for_log("The lab is up").await;
    Output::of(lab(&dir, &["fault", "910b-0", "Ascend910-3"])).await.success();

    let started = children(&process);
    let etcd = started.iter().find(|id| status(id).starts_with("Name:\tetcd")).unwrap();
    let mut kill = Command::new("sh");
    kill.args(["-c", "kill -9 $0", etcd]);
    Output::of(kill).await.success();
    assert_eq!(process.wait().await.code(), Some(1));
    assert!(process.log().contains("error: etcd stopped"), "{}", process.log());
    assert!(started.iter().all(|id| has_ended(id)));
}

#[tokio::test]
async fn a_port_in_use_or_a_missing_program_is_named() {
    let dir = tempfile::tempdir().unwrap();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, port) =
        (taken.local_addr().unwrap().to_string(), taken.local_addr().unwrap().port());
    for args in [["up", "--port", &port.to_string()], ["up", "--grpc", &address]] {
        let error = refusal(lab(dir.path(), &args)).await;
        assert!(error.contains(&address) && error.contains("choose another port"), "{error}");
    }

    let mut up = lab(dir.path(), &["up"]);
    up.env("SIRDAR_K8S_BIN", dir.path());
    assert!(refusal(up).await.contains("does not exist: put it there, or unset SIRDAR_K8S_BIN"));
}

#[cfg(target_arch = "x86_64")]
#[tokio::test]
async fn a_download_that_fails_or_is_not_the_pinned_file_is_not_kept() {
    for (reply, want) in [("404 Not Found", "404"), ("200 OK", "its SHA-256 is")] {
        let mirror = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", mirror.local_addr().unwrap());
        thread::spawn(move || {
            for mut client in mirror.incoming().flatten() {
                let _ = client.read(&mut [0; 4096]);
                let _ = write!(client, "HTTP/1.1 {reply}\r\nContent-Length: 5\r\n\r\nwrong");
            }
        });
        let dir = tempfile::tempdir().unwrap();
        let mut up = lab(dir.path(), &["up"]);
        up.env_clear().env("SIRDAR_CONDA_FORGE", &url).env("XDG_CACHE_HOME", dir.path());
        let error = refusal(up).await;
        assert!([&url, want, "try again"].iter().all(|part| error.contains(part)), "{error}");
        let mut kept = fs::read_dir(dir.path().join("sirdar/programs")).unwrap().flatten();
        assert!(!kept.any(|entry| entry.path().is_dir()));
    }
}
