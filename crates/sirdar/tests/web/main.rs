//! The pages, in a real browser. Each test starts a server and runs one script beside this file against it.

use std::{env, fs, path::Path, process::Command};

use sirdar_testkit::{Daemon, Output, Rig, shared, skip};
use sirdar_trace::synthetic::{Fault, Job};

const BIN: &str = env!("CARGO_BIN_EXE_sirdar");
const HERE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/web");

/// A trace with markup for names, slices that overlap, an instant, a counter, and a cut-off end.
const ODD_TRACE: &str = r#"[
{"ph":"M","name":"thread_name","pid":1,"tid":1,"args":{"name":"<i>thread</i>"}},
{"ph":"X","name":"<img src=x onerror=document.title='ran'>","pid":1,"tid":1,"ts":0,"dur":600,"args":{"id":1736408883732241564}},
{"ph":"X","name":"overlaps","pid":1,"tid":1,"ts":300,"dur":700},
{"ph":"i","name":"mark","pid":1,"tid":1,"ts":500},
{"ph":"C","name":"memory","pid":1,"ts":0,"args":{"used":5}},
{"ph":"X","name":"cut"#;

/// Whether the scripts can run here. If not, the test is skipped.
fn has_browser() -> bool {
    let on_path = |program| {
        env::split_paths(&env::var_os("PATH").unwrap_or_default())
            .any(|dir| dir.join(program).exists())
    };
    let ready = Path::new(HERE).join("../../../../node_modules/playwright-core").exists()
        && on_path("node")
        && (on_path("chromium") || env::var_os("CHROMIUM").is_some());
    if !ready {
        skip("it needs Node, `npm ci`, and chromium on PATH or in CHROMIUM");
    }
    ready
}

async fn run_script(name: &str, server: &mut Daemon, variables: &[(&str, &Path)]) {
    let mut node = Command::new("node");
    node.arg(Path::new(HERE).join(name)).env("SIRDAR", BIN).envs(variables.iter().copied());
    node.env("SIRDAR_URL", server.wait_for_log("http://127.0.0.1").await);
    let Output { code, stdout, stderr } = Output::of(node).await;
    assert_eq!(code, Some(0), "{name}:\n{stdout}{stderr}\nthe server said:\n{}", server.log());
}

/// Runs a script against `sirdar trace view`.
async fn view(traces: &Path, script: &str) {
    let (scratch, mut command) = (tempfile::tempdir().unwrap(), Command::new(BIN));
    command.args(["trace", "view", "--no-open"]).arg(traces);
    let mut server = Daemon::start(command, scratch.path().join("log"));
    run_script(script, &mut server, &[("TRACES", traces), ("SCRATCH", scratch.path())]).await;
    assert!(server.stop().await.success());
}

#[tokio::test]
async fn the_timeline_leads_from_the_straggler_to_its_moment_and_aligns() {
    if has_browser() {
        let traces = tempfile::tempdir().unwrap();
        let fault = Some(Fault::SlowChip { rank: 5, factor: 1.4 });
        Job { fault, skewed: true, ..Job::of(8) }.write(traces.path()).unwrap();
        view(traces.path(), "timeline.js").await;
    }
}

#[tokio::test]
async fn names_stay_text_and_strangers_stay_out() {
    if has_browser() {
        let traces = tempfile::tempdir().unwrap();
        fs::write(traces.path().join("odd.json"), ODD_TRACE).unwrap();
        view(traces.path(), "safety.js").await;
    }
}

#[tokio::test]
async fn real_traces_open_and_insights_requests_get_insights_answers() {
    for (folder, script) in [("text-level1", "insight-json.js"), ("db-level1", "insight-db.js")] {
        let Some(traces) = shared(&format!("traces/ascend/{folder}")).filter(|_| has_browser())
        else {
            return;
        };
        view(&traces, script).await;
    }
}

#[tokio::test]
async fn the_cluster_pages_follow_a_live_lab() {
    if has_browser() {
        let mut rig = Rig::lab(BIN, "910b=3,310p:hard=1").start().await;
        for manifest in [
            include_str!("../../demo/finetune.yaml"),
            include_str!("../../demo/slices.yaml"),
            include_str!("../../demo/service.yaml"),
        ] {
            rig.apply(&manifest.replace("Ascend910: 4", "Ascend910: 16")).await;
        }
        let mut server = rig.spawn("ui", rig.command(BIN.as_ref(), &["ui", "--no-open"]));
        let lab = rig.lab_process().id().to_string();
        rig.wait_for_running(sirdar_testkit::Scope::all().label("job-name", "finetune"), 2).await;
        rig.apply(include_str!("../../demo/pretrain.yaml")).await;
        run_script("cluster.js", &mut server, &[("LAB", rig.dir()), ("LAB_PID", lab.as_ref())])
            .await;
    }
}
