//! Waits of gangs over time. A job above 8 chips is a gang of 8-chip pods.

use serde::Deserialize;
use sirdar_placement::{
    Time,
    replay::{self, Job, Options, Summary, Workload},
};

#[derive(Deserialize)]
pub struct JobRow {
    job_id: String,
    submission_time: f64,
    duration: f64,
    num_gpu: u32,
}

pub fn run(rows: &[JobRow], sizes: &[usize]) -> anyhow::Result<()> {
    let job = |row: &JobRow| Job {
        name: row.job_id.clone(),
        arrival_s: row.submission_time,
        duration_s: Some(row.duration),
        pods: row.num_gpu.div_ceil(8),
        chips: row.num_gpu.min(8),
        ..Job::default()
    };
    for &nodes in sizes {
        let workload =
            Workload { nodes: super::cluster(nodes), jobs: rows.iter().map(job).collect() };
        let summary = |fifo| {
            replay::run(&workload, &Options { fifo, ..Options::default() })
                .map(|outcomes| Summary::new(&workload, &outcomes))
        };
        let (ours, fcfs) = (summary(false)?, summary(true)?);
        println!(
            "{nodes} nodes. Utilisation {:.1}%, first come first served (FCFS) {:.1}%. Waits in hours:",
            100.0 * ours.utilisation,
            100.0 * fcfs.utilisation
        );
        println!(
            "{:>6}{:>8}{:>9}{:>9}{:>9}{:>9}{:>9}{:>9}",
            "CHIPS", "JOBS", "MEDIAN", "FCFS", "P99", "FCFS", "LONGEST", "FCFS"
        );
        for (ours, fcfs) in ours.sizes.iter().zip(&fcfs.sizes).chain([(&ours.all, &fcfs.all)]) {
            let waits = [
                ours.median_wait,
                fcfs.median_wait,
                ours.p99_wait,
                fcfs.p99_wait,
                ours.longest_wait,
                fcfs.longest_wait,
            ];
            let hours = |wait: Option<Time>| {
                format!("{:>9.2}", wait.map_or(f64::NAN, |wait| wait.as_secs_f64() / 3600.0))
            };
            println!("{:>6}{:>8}{}", ours.size, ours.jobs, waits.map(hours).concat());
        }
    }
    Ok(())
}
