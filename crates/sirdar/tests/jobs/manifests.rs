//! The Ascend projects' own manifests, unchanged, from submission to success.

use std::fs;

use sirdar_testkit::shared;

use super::*;

/// Several have the same name, so each also starts while the last one's pods and Service are still there.
#[tokio::test]
async fn every_published_job_runs_to_its_end() {
    let Some(folder) = shared("manifests") else { return };
    let files = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> = files
        .filter(|file| file.file_name().unwrap().to_string_lossy().contains("cjob-"))
        .collect();
    files.sort();
    assert!(files.len() >= 14, "{files:?}");
    let rig = Rig::lab(BIN, "910=2,910b=8,910b-16=2,a3=2,950=2,310p:dynamic=1,910b:share=1")
        .start()
        .await;
    for file in files {
        eprintln!("{}", file.display());
        let objects = rig.apply(&fs::read_to_string(&file).unwrap()).await;
        run_to_its_end(&rig, &objects).await;
    }
}

async fn run_to_its_end(rig: &Rig, objects: &[Value]) {
    let job = objects.last().unwrap();
    let roles =
        job["spec"]["replicaSpecs"].as_object().map(|roles| roles.values().collect::<Vec<_>>());
    let roles = roles.unwrap_or_else(|| job["spec"]["tasks"].as_array().unwrap().iter().collect());
    let count = roles.iter().map(|role| role["replicas"].as_u64().unwrap() as usize).sum();
    let running = pods(rig, job, count, runs).await;
    reaches(rig, job, "Running", "").await;

    let chips = |pod: &Value| {
        let limits = pod["spec"]["containers"][0]["resources"]["limits"].as_object();
        limits.and_then(|limits| text(limits.values().next()?).parse().ok()).unwrap_or(0)
    };
    let lists_all_chips = |table: &str| {
        let ranks = sirdar_api::rank_table::read(table).unwrap_or_default();
        table.contains("completed")
            && ranks.iter().map(|placed| placed.rank).eq(0..running.iter().map(chips).sum())
    };
    for map in objects.iter().filter(|object| name(object).starts_with("rings-config-")) {
        rig.wait_for(Kind::CONFIG_MAP, address(map), |map| {
            lists_all_chips(text(&map["data"]["hccl.json"]))
        })
        .await;
    }
    if job["spec"].to_string().contains(r#""name":"ranktable""#) {
        let file =
            rig.dir().join("ranktable").join(address(job).replace('/', ".")).join("hccl.json");
        eventually("the table file", async || {
            lists_all_chips(&fs::read_to_string(&file).ok()?).then_some(())
        })
        .await;
    }

    for pod in &running {
        rig.exit_pod(address(pod), 0).await;
    }
    reaches(rig, job, if kind(job) == ACJOB { "Succeeded" } else { "Completed" }, "").await;
    rig.delete(kind(job), address(job)).await;
}
