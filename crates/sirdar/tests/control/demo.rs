//! The demo tells its whole story.

use std::process::Command;

use sirdar_testkit::Output;

use crate::BIN;

#[tokio::test]
async fn every_step_happens_and_nothing_is_left() {
    let scratch = tempfile::tempdir().unwrap();
    let mut demo = Command::new(BIN);
    demo.arg("demo").env("TMPDIR", scratch.path()).env("KUBECONFIG", scratch.path().join("none"));
    let story = Output::of(demo).await.success();
    let mut rest = story.as_str();
    for words in [
        "pretrain-worker-1",
        "16-23",
        "default/finetune is Waiting",
        "Succeeded",
        "Restarts: 1",
        "8C03A000",
        "vir02",
        "waits for decode",
        "rank 13",
        "marked sub-healthy",
        "Done.",
    ] {
        rest = rest
            .split_once(words)
            .unwrap_or_else(|| panic!("{words:?} is missing or early in\n{story}"))
            .1;
    }
    assert!(!story.contains("last said"), "a stale reason is quoted in\n{story}");
    assert_eq!(scratch.path().read_dir().unwrap().count(), 0);
}
