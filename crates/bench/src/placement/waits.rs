//! Waits of gangs over time. A job above 8 chips is a gang of 8-chip pods.

use serde::Deserialize;
use sirdar_placement::replay::{self, Job, Options, SizeSummary, Summary, Workload};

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
            "{nodes} nodes. Utilisation {:.1}%, first come first served (FCFS) {:.1}%. Waits in minutes:",
            100.0 * ours.utilisation,
            100.0 * fcfs.utilisation
        );
        let header =
            ["MEAN", "MEDIAN", "P99", "LONGEST"].map(|name| format!("{name:>9}{:>8}", "FCFS"));
        println!("{:>6}{:>8}{}", "CHIPS", "JOBS", header.concat());
        for (ours, fcfs) in ours.sizes.iter().zip(&fcfs.sizes).chain([(&ours.all, &fcfs.all)]) {
            let cells = minutes(ours).into_iter().zip(minutes(fcfs));
            let cells: String =
                cells.map(|(ours, fcfs)| format!("{ours:>9.1}{fcfs:>8.1}")).collect();
            println!("{:>6}{:>8}{cells}", ours.size, ours.jobs);
        }
    }
    Ok(())
}

fn minutes(size: &SizeSummary) -> [f64; 4] {
    let waits = [size.mean_wait, size.median_wait, size.p99_wait, size.longest_wait];
    waits.map(|wait| wait.map_or(f64::NAN, |wait| wait.as_secs_f64() / 60.0))
}
